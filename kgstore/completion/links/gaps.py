"""The gaps of a graph: the empty slots and the absent triples that are probably missing, each with its probability.

A *slot* is an entity and a *step*, which is a relation with a direction. An empty slot is a gap if much of the entity's
*cohort* (its class, or the entities that share a role with it) has a value. An absent triple is a gap if a strong rule
concludes it. Each cohort and each rule's matches are split into kinds by `split_population`, and `estimate_missing`
turns the counts of each kind into a probability.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.links.cardinality import CardinalityModel
from kgstore.completion.links.constant_rules import BodyPatterns
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.path_rules import count_groundings
from kgstore.completion.links.pu_learning import Expectation, ExpectationType, estimate_missing
from kgstore.completion.links.rule_set import RuleSet
from kgstore.completion.links.subgroups import split_population
from kgstore.completion.links.walks import EDGES_PER_STEP, Walk, follow_body, start_walk

ANY_VALUE = -1  # the value of a gap that is an empty slot

_MIN_COHORT_COVERAGE = 0.4
_MIN_RULE_CONFIDENCE = 0.4
_MAX_PATH_RULES = 30  # of each head
_MAX_CONSTANT_RULES = 2000  # of each head
_EDGE_BUDGET = 5_000_000  # for applying one path rule to the whole graph
_SELECTION_Z_SCORE = 3.0  # the best of many groups is selected by a lower confidence bound, so a large one wins
_MIN_INFORMATIVE_SIZE = 20  # a smaller rule without failures may have been selected for just that
_MIN_PROBABILITY, _MAX_PROBABILITY = 0.02, 0.995
_MIN_RULE_PROBABILITY = 0.1


class GapTable(NamedTuple):
    """The gaps, sorted by slot and value, and the missing rate of each relation."""

    slot_keys: np.ndarray  # step << 32 | entity
    values: np.ndarray  # an entity, or `ANY_VALUE`
    probabilities: np.ndarray  # that the slot lacks a true value, or that the triple is true
    missing_shares: np.ndarray  # of the true triples that are expected of the entity's kind
    relation_rates: np.ndarray

    @classmethod
    def build(
        cls, index: EntityIndex, cardinality: CardinalityModel, patterns: BodyPatterns, rules: RuleSet | None
    ) -> Self:
        """Find the gaps of the graph of `index`. `patterns` define the kinds, and `rules` conclude triples."""
        finder = _GapFinder(index, cardinality, patterns)
        groups = [group for step in range(2 * len(index.relations)) for group in finder.iter_slot_groups(step)]
        for step in range(0, 2 * len(index.relations), 2) if rules else ():
            assert rules
            groups += [*finder.iter_path_groups(rules, step), *finder.iter_constant_groups(rules, step)]
        estimate = estimate_missing([group.expectation for group in groups], len(index.relations))
        tables = [np.zeros((0, 4))]
        for group, probability in zip(groups, estimate.probabilities.clip(max=_MAX_PROBABILITY).tolist(), strict=True):
            is_slot = group.path is None and group.value == ANY_VALUE
            if len(group.entities) and probability >= (_MIN_PROBABILITY if is_slot else _MIN_RULE_PROBABILITY):
                entities, values = group.find_gaps(rules)
                _, _, stored_count, absent_count, _ = group.expectation
                share = probability * absent_count / (stored_count + probability * absent_count)
                keys = group.step << 32 | entities.astype(np.int64)
                tables.append(np.column_stack(np.broadcast_arrays(keys, values, probability, share)))
        table = np.vstack(tables)
        table = table[np.lexsort((-table[:, 2], table[:, 1], table[:, 0]))]
        keys, values, probabilities, shares = table[np.diff(table[:, :2], axis=0, prepend=-2).any(axis=1)].T
        return cls(keys.astype(np.int64), values.astype(np.int32), probabilities.copy(), shares.copy(), estimate.rates)

    def find_rows(self, entity: int, step: int) -> slice:
        """Return the rows of the slot's gaps."""
        key = step << 32 | entity
        return slice(*self.slot_keys.searchsorted([key, key + 1]).tolist())

    def look_up(self, entity: int, step: int, values: np.ndarray) -> np.ndarray:
        """Return the probability of the slot's gap for each of `values`, or 0 where there is none."""
        rows = self.find_rows(entity, step)
        stored_values, probabilities = np.append(self.values[rows], -2), np.append(self.probabilities[rows], 0.0)
        positions = stored_values[:-1].searchsorted(values)
        return probabilities[positions] * (stored_values[positions] == values)


class _Group(NamedTuple):
    """One kind of entity under one expectation."""

    expectation: Expectation
    step: int
    entities: np.ndarray  # those that lack an expected value
    value: int = ANY_VALUE
    path: np.ndarray | None = None  # a rule body of shape (1, MAX_BODY_LENGTH), whose ends are the expected values

    def find_gaps(self, rules: RuleSet | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the entity and the value of each gap."""
        if rules is None or self.path is None:
            return self.entities, np.full(len(self.entities), self.value)
        graph, walk, ends = rules.graph, Walk.allocate(rules.graph), []
        for entity in self.entities.tolist():
            start_walk(walk, entity)
            depth, _ = follow_body(graph, walk, self.path, 0, EDGES_PER_STEP, True)
            stored_values = set(graph.get_neighbours(entity, self.step).tolist())
            ends.append([end for end in walk.entities[depth, : walk.sizes[depth]].tolist() if end not in stored_values])
        return np.repeat(self.entities, list(map(len, ends))), np.concatenate(ends)


class _GapFinder:
    def __init__(self, index: EntityIndex, cardinality: CardinalityModel, patterns: BodyPatterns) -> None:
        self._index, self._cardinality, self._patterns = index, cardinality, patterns

    def iter_slot_groups(self, step: int) -> Iterator[_Group]:
        """Yield the kinds within each cohort in which many entities have a value of `step`."""
        index, degrees = self._index, self._index.get_degrees(step)
        expectation_type = ExpectationType.SOME_VALUE
        if is_flag := self._cardinality.is_flag(step):
            expectation_type = ExpectationType.FLAG
        elif self._cardinality.is_single_valued(step) or step == index.type_step:  # everything has some class
            expectation_type = ExpectationType.ONE_VALUE
        entities, cohorts, is_eligible = self._cardinality.find_cohorts(step)
        sizes, filled_counts = np.bincount(cohorts), np.bincount(cohorts, degrees[entities] > 0)
        bounds = _compute_lower_bounds(filled_counts, sizes)
        is_eligible &= (filled_counts >= _MIN_COHORT_COVERAGE * (sizes + 1))[cohorts]
        is_assigned = _select_best(entities, np.where(is_eligible, bounds[cohorts], -1)) & is_eligible
        for cohort in np.unique(cohorts[is_assigned]).tolist():
            # Only a slot with one value would be emptied by one missing triple.
            is_member = (cohorts == cohort) & (degrees[entities] <= 1)
            members, is_gap = entities[is_member], is_assigned[is_member] & self._index.is_linkable[entities[is_member]]
            is_empty = degrees[members] == 0
            is_representative = is_assigned[is_member].sum() > len(members) / 2
            informs_rate = is_representative and not is_flag and is_member.sum() > 0.9 * sizes[cohort]
            for part in split_population(self._patterns, index.type_step, members, 1.0 * is_empty):
                counts = (int((~is_empty[part]).sum()), int(is_empty[part].sum()))
                expectation = Expectation(step >> 1, expectation_type, *counts, informs_rate)
                yield _Group(expectation, step, members[part][(is_gap & is_empty)[part]])

    def iter_path_groups(self, rules: RuleSet, step: int) -> Iterator[_Group]:
        """Yield the kinds among the subjects of each strong path rule of `step`."""
        graph, path_rules, walk = rules.graph, rules.path_rules, Walk.allocate(rules.graph)
        expectation_type = ExpectationType.FLAG if self._cardinality.is_flag(step) else ExpectationType.PATH
        low, high = path_rules.head_starts[step : step + 2]
        for rank, rule in enumerate(low + np.argsort(-path_rules.confidences[low:high], kind="stable")):
            if rank == _MAX_PATH_RULES or path_rules.confidences[rule] < _MIN_RULE_CONFIDENCE:
                break
            body = path_rules.bodies[rule : rule + 1]
            subjects = graph.find_sources(body[0, 0])
            end_counts, hit_counts = count_groundings(graph, walk, body, step, subjects, _EDGE_BUDGET)
            counts = (hit_counts.clip(0), end_counts - hit_counts)
            for expectation, entities in self._split_matches(expectation_type, step, subjects, *counts, rank == 0):
                yield _Group(expectation, step, entities, path=body)

    def iter_constant_groups(self, rule_set: RuleSet, step: int) -> Iterator[_Group]:
        """Yield the kinds among the members of strong constant rules of `step`. Each entity has its best rule."""
        graph, patterns, rules = rule_set.graph, rule_set.patterns, rule_set.constant_rules
        is_single_valued, degrees = self._cardinality.is_single_valued(step), self._index.get_degrees(step)
        low, high = rules.head_starts[step : step + 2]
        strong_rules = low + np.flatnonzero(rules.confidences[low:high] >= _MIN_RULE_CONFIDENCE)
        sizes = np.diff(patterns.member_starts)[rules.patterns[strong_rules]]
        bounds = _compute_lower_bounds(rules.get_supports(strong_rules, sizes), sizes)
        rules_by_constant = defaultdict(list)
        for rule in strong_rules[np.argsort(-bounds, kind="stable")[:_MAX_CONSTANT_RULES]].tolist():
            rules_by_constant[int(rules.constants[rule])].append(rule)
        for constant, constant_rules in rules_by_constant.items():
            is_absent = np.ones(len(degrees), dtype=bool)
            is_absent[graph.get_neighbours(constant, step ^ 1)] = False
            is_open = is_absent & self._index.is_linkable & ((degrees == 0) | (not is_single_valued))
            for rank, rule in enumerate(constant_rules):
                members = patterns.get_members(rules.patterns[rule])
                informs_rate = rank == 0 and not is_single_valued
                if not (informs_rate or is_open[members].any()):
                    continue
                counts = (1 - is_absent[members], 1 * is_absent[members])
                groups = self._split_matches(ExpectationType.FLAG, step, members, *counts, informs_rate)
                for expectation, entities in groups:
                    yield _Group(expectation, step, entities[is_open[entities]], constant)
                is_open[members] = False

    def _split_matches(
        self,
        expectation_type: ExpectationType,
        step: int,
        subjects: np.ndarray,
        stored_counts: np.ndarray,
        absent_counts: np.ndarray,
        informs_rate: bool,
    ) -> Iterator[tuple[Expectation, np.ndarray]]:
        """Split the `subjects` of a rule into kinds. Yield the counts of each, and its subjects that lack a conclusion.

        A conclusion that is, or would be, the only value of its slot is counted apart from a further value. It never
        `informs_rate`, because the cohorts count the same empty slots.
        """
        degrees = self._index.get_degrees(step)[subjects]
        for is_further in (False, True):
            stored, absent = (
                stored_counts * ((degrees > 1) == is_further),
                absent_counts * ((degrees > 0) == is_further),
            )
            if not stored.any():
                continue
            members, stored, absent = (array[stored + absent > 0] for array in (subjects, stored, absent))
            is_gap = (absent > 0) & self._index.is_linkable[members]
            for part in split_population(self._patterns, self._index.type_step, members, absent / (stored + absent)):
                counts = (int(stored[part].sum()), int(absent[part].sum()))
                is_informative = informs_rate and is_further and sum(counts) >= _MIN_INFORMATIVE_SIZE
                expectation = Expectation(step >> 1, expectation_type, *counts, is_informative)
                yield expectation, members[part][is_gap[part]]


def _compute_lower_bounds(success_counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the lower end of the Wilson score interval of each share."""
    z_squared, sizes = _SELECTION_Z_SCORE**2, np.maximum(sizes, 1)
    spreads = np.sqrt(z_squared * (success_counts * (1 - success_counts / sizes).clip(0) + z_squared / 4))
    return (success_counts + z_squared / 2 - spreads) / (sizes + z_squared)


def _select_best(keys: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Mark, for each distinct element of `keys`, the position with the highest of `scores`."""
    order = np.lexsort((-scores, keys))
    is_best = np.zeros(len(keys), dtype=bool)
    is_best[order[np.diff(keys[order], prepend=-1) != 0]] = True
    return is_best
