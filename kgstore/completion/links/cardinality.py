"""Statistics on how many values an entity should have for a predicate, judging by similar entities.

A *step* is a relation with a direction, and a *slot* is an entity and a step. The *roles* of an entity are the steps
that it has values for, plus one role for occurring in an event log. Its *cohort* is the members of its primary class
or, if it has none, the entities that share one of its roles. The *coverage* of a step is the share of a cohort that has
a value for it.
"""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from kgstore.completion.links.entity_index import EntityIndex

_MIN_CLASS_SIZE = 4
_MAX_MULTI_VALUED_SHARE = 0.03
_MAX_INCOMPLETENESS = 0.35
_MIN_ROLE_SIZE = 30  # entities, for a role to count in the estimate of incompleteness
_MIN_PLAUSIBLE_SHARE = 0.05  # if a smaller share of similar slots has one more value, confidence falls in proportion


class Coverage(NamedTuple):
    """The coverage of one step, as float32 arrays with an element for each entity."""

    in_cohort: np.ndarray  # in [0, 1)
    max_over_roles: np.ndarray  # the highest coverage among the entities that share any one role
    role_log_odds: np.ndarray  # the naive Bayes evidence of all its roles that the entity has the step


class CardinalityModel:
    """The distribution of slot sizes, and the coverage of each step, in the graph of `index`."""

    def __init__(self, index: EntityIndex) -> None:
        self._index = index
        self.get_coverage = index.cache_by_step(self._compute_coverage)
        self.get_slot_counts = cache(self._count_slots)
        self.get_mean_cardinality = cache(self._compute_mean_cardinality)
        self.get_capacities = index.cache_by_step(
            lambda step: self._estimate_capacity(step, index.get_degrees(step)).astype(np.float32)
        )

    @cached_property
    def primary_classes(self) -> np.ndarray:
        """For each entity, its smallest class of at least `_MIN_CLASS_SIZE` members, or else `unseen_entity`."""
        index = self._index
        members, classes = index.graph.find_edges(index.type_step)
        sizes = index.get_degrees(index.type_step ^ 1)[classes]
        largest_first = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _MIN_CLASS_SIZE)]
        primary_classes = np.full(index.unseen_entity + 1, index.unseen_entity)
        primary_classes[members[largest_first]] = classes[largest_first]  # the last assignment wins
        return primary_classes

    @cached_property
    def incompleteness(self) -> float:
        """An estimate of the share of triples that is missing across the graph; 0 if common predicates are complete.

        For each role whose entities mostly have some predicate, it compares the number with no value to the number with
        exactly one, and takes the lower quartile of these rates.
        """
        graph, (entities, roles) = self._index.graph, self._entity_roles
        if not len(graph.group_steps):
            return 0.0
        role_members = csr_array((np.ones(len(roles)), (entities, roles))).T
        slots = (graph.get_group_sources(), graph.group_steps)
        # Both have shape (role_count, role_count): the number of a role's entities with values for a step.
        filled_counts, single_counts = (
            role_members @ csr_array((weights, slots), role_members.shape[::-1])
            for weights in (np.ones(len(graph.group_steps)), 1.0 * (np.diff(graph.group_starts) == 1))
        )
        pairs = filled_counts.tocoo()
        role_sizes = np.bincount(roles)[pairs.row]
        is_other_predicate = (pairs.row != pairs.col) & (pairs.col % 2 == 0)
        is_common = is_other_predicate & (role_sizes >= _MIN_ROLE_SIZE) & (2 * pairs.data > role_sizes)
        if np.count_nonzero(is_common) < 2:
            return 0.0
        empty_counts = (role_sizes - pairs.data)[is_common]
        rates = empty_counts / (empty_counts + single_counts[pairs.row[is_common], pairs.col[is_common]] + 1)
        lower_quartile = np.quantile(rates, 0.25, weights=role_sizes[is_common], method="inverted_cdf")
        return min(_MAX_INCOMPLETENESS, float(lower_quartile))

    def estimate_missing_probabilities(self, step: int) -> np.ndarray:
        """Estimate, for each entity, the probability that an empty slot of `step` lacks a true value.

        The lower the coverage, the more likely the predicate is optional, unless the whole graph is incomplete. The
        estimate is rough: it only weights training examples, and is never reported.
        """
        coverage, incompleteness = self.get_coverage(step).in_cohort, self.incompleteness
        return np.clip(coverage / (1 - coverage) * incompleteness / (1 - incompleteness), coverage**1.5, 1.0)

    def is_single_valued(self, step: int) -> bool:
        """Return whether next to no entity has more than one value of `step`."""
        slot_counts = self.get_slot_counts(step)
        return bool(slot_counts[2:3].sum() <= _MAX_MULTI_VALUED_SHARE * slot_counts[1])

    def is_flag(self, step: int) -> bool:
        """Return whether all triples of `step` have the same value, so that only having it says something."""
        return bool(self.get_slot_counts(step ^ 1)[1] == 1)

    def find_cohorts(self, step: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the memberships of all cohorts for `step`: the entity, a cohort id, and whether it may represent it.

        An entity with a primary class is represented by that, and any other by its roles. For rdf:type, every entity is
        represented by its roles, and one without triples also by all entities.
        """
        index, (entities, roles) = self._index, self._entity_roles
        entities, roles = entities[roles != step], roles[roles != step]
        if step == index.type_step:
            members = np.flatnonzero(index.is_linkable)
            classes, is_primary = np.zeros_like(members), np.diff(index.graph.entity_starts)[members] == 0
        else:
            members, classes = index.graph.find_edges(index.type_step)
            is_primary = classes == self.primary_classes[members]
        uses_roles = (self.primary_classes[entities] == index.unseen_entity) | (step == index.type_step)
        cohorts = np.append(roles, roles.max(initial=0) + 1 + classes)
        return np.append(entities, members), cohorts, np.append(uses_roles, is_primary)

    def compute_plausibility(self, entity: int, step: int) -> float:
        """Return a factor in (0, 1] for the confidence of any new value of `step` for `entity`.

        A query suggests that a value is missing, so the factor is 1 unless similar slots rarely have one more value.
        """
        index = self._index
        if stored_count := index.get_degrees(step)[entity]:
            return min(1.0, float(self._estimate_capacity(step, stored_count)) / _MIN_PLAUSIBLE_SHARE)
        primary_class = self.primary_classes[entity]
        if primary_class == index.unseen_entity:
            return 1.0
        class_size = index.get_degrees(index.type_step ^ 1)[primary_class]
        return min(1.0, float(self.get_coverage(step).in_cohort[entity] + 0.05 / class_size) / _MIN_PLAUSIBLE_SHARE)

    @cached_property
    def _entity_roles(self) -> tuple[np.ndarray, np.ndarray]:
        """All pairs of an entity and one of its roles, as two arrays."""
        index = self._index
        events = np.flatnonzero(index.event_counts)
        event_roles = np.full(len(events), 2 * len(index.relations))
        return np.append(index.graph.get_group_sources(), events), np.append(index.graph.group_steps, event_roles)

    def _count_slots(self, step: int) -> np.ndarray:
        """Return an array whose element `n` is the number of entities with at least `n` values of `step`."""
        return np.cumsum(np.bincount(self._index.get_degrees(step), minlength=2)[::-1])[::-1]

    def _compute_mean_cardinality(self, step: int) -> float:
        """Return the smoothed mean number of values in the non-empty slots of `step`."""
        slot_counts = self.get_slot_counts(step)
        return float((slot_counts[1:].sum() + 1) / (slot_counts[1] + 1))

    def _estimate_capacity(self, step: int, stored_counts: np.ndarray) -> np.ndarray:
        """Estimate the probability that a slot of `step` with `stored_counts` values has another; 1 if it is empty."""
        slot_counts = self.get_slot_counts(step)
        geometric_prior = 1 - 1 / self.get_mean_cardinality(step)
        next_sizes = stored_counts + 1
        larger_counts = np.where(next_sizes < len(slot_counts), slot_counts.take(next_sizes, mode="clip"), 0)
        smoothed = (larger_counts + 3 * geometric_prior + 0.1) / (slot_counts[stored_counts] + 3.1)
        return np.where(stored_counts > 0, smoothed, 1.0)

    def _compute_coverage(self, step: int) -> Coverage:
        index, (entities, roles) = self._index, self._entity_roles
        has_step = index.get_degrees(step) > 0
        entity_count = len(has_step)
        filled_counts, role_sizes = np.bincount(roles, has_step[entities]), np.bincount(roles) + 1
        role_coverage = filled_counts / role_sizes * (np.arange(len(role_sizes)) != step)
        max_over_roles = np.zeros(entity_count, dtype=np.float32)
        np.maximum.at(max_over_roles, entities, role_coverage[roles].astype(np.float32))

        base_rate = (np.count_nonzero(has_step) + 1) / (entity_count + 2)
        smoothed = (filled_counts + base_rate) / role_sizes
        log_odds_ratios = np.log(smoothed / (1 - smoothed) / base_rate * (1 - base_rate))
        role_log_odds = np.bincount(entities, log_odds_ratios[roles] * (roles != step), entity_count)

        members, classes = index.graph.find_edges(index.type_step)
        class_sizes = index.get_degrees(index.type_step ^ 1) + 1
        class_coverage = np.bincount(classes, has_step[members], entity_count) / class_sizes
        uses_roles = (self.primary_classes == index.unseen_entity) | (step == index.type_step)
        in_cohort = np.minimum(np.where(uses_roles, max_over_roles, class_coverage[self.primary_classes]), 0.999)
        return Coverage(in_cohort.astype(np.float32), max_over_roles, role_log_odds.astype(np.float32))
