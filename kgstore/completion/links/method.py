"""The base class of all link prediction methods, and the ranking that they return.

A subclass only scores candidates. `LinkMethod` filters them by the ontology, sorts them, calibrates their scores, and
adds entailed and frequent values. A *slot* is an entity and a *step*, which is a relation with a direction; `step ^ 1`
is the inverse step.
"""

import difflib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, overload, override

import numpy as np

from kgstore.completion.fitted import Fitted
from kgstore.completion.links import layout
from kgstore.completion.links.cardinality import CardinalityModel
from kgstore.completion.links.confidence import FREQUENCY_ONLY, ConfidenceModel, HoldoutRanking, compute_score_features
from kgstore.completion.links.constant_rules import find_body_patterns
from kgstore.completion.links.data import BLANK, LinkData, LinkQuery
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.explanation import (
    explain_by_entailment,
    explain_by_frequency,
    mark_conflict,
    mark_unseen_entity,
)
from kgstore.completion.links.gaps import ANY_VALUE, GapTable
from kgstore.completion.links.holdout import HoldoutQuery, estimate_missing_per_held_out
from kgstore.completion.links.identity import IdentityModel
from kgstore.completion.links.ontology import Axioms, Constraints, Entailment
from kgstore.completion.links.pu_learning import pool_probabilities
from kgstore.completion.links.what_if import Overlay
from kgstore.completion.parallel_ranking import EvidenceLookup, RankingFactory
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import Method
from kgstore.errors import InputError
from kgstore.mapping.vocabulary import OWL

_MAX_REPORTED_ENTAILED = 100
_CALIBRATION_DEPTH = 10  # candidates of each held-out ranking
_FALLBACK_PROBABILITY = 0.01  # that the answer is among the values which the method did not score
_MAX_UNEXPECTED_PROBABILITY = 0.45  # that a slot lacks a value although neither its cohort nor a rule expects one
_FALLBACK_SCORE_PENALTY = 1e3  # ranks those values below every scored one


class ScoredCandidates(NamedTuple):
    """A method's scores for one slot."""

    entities: np.ndarray  # distinct, in any order
    scores: np.ndarray  # logits: their softmax, with a 0 added for "no answer", should approximate the probabilities
    explain: Callable[[int], Evidence]  # takes one of `entities`


@dataclass(frozen=True, eq=False)
class Ranking(Sequence[Prediction]):
    """A sequence of predictions that is held as arrays. Each `Prediction` is built only when it is accessed."""

    entity_index: EntityIndex
    entities: np.ndarray
    scores: np.ndarray  # equal for tied candidates
    confidences: np.ndarray
    explain: Callable[[int], Evidence]  # takes one of `entities`

    def __len__(self) -> int:
        return len(self.entities)

    @overload
    def __getitem__(self, key: int) -> Prediction: ...
    @overload
    def __getitem__(self, key: slice | np.ndarray) -> Self: ...
    def __getitem__(self, key: int | slice | np.ndarray) -> Prediction | Self:
        if isinstance(key, int):
            return self._build_prediction(int(self.entities[key]), float(self.confidences[key]))
        return replace(self, entities=self.entities[key], scores=self.scores[key], confidences=self.confidences[key])

    def __iter__(self) -> Iterator[Prediction]:
        return map(self._build_prediction, self.entities.tolist(), self.confidences.tolist(), strict=True)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __add__(self, other: Ranking) -> Ranking:
        return Ranking(
            self.entity_index,
            np.append(self.entities, other.entities),
            np.append(self.scores, other.scores),
            np.append(self.confidences, other.confidences),
            lambda entity: (self if entity in self.entities else other).explain(entity),
        )

    def as_json(self) -> list[dict[str, str | float]]:
        """Return the predictions as JSON without evidence, several times faster than one at a time."""
        terms = map(self.entity_index.get_term, self.entities.tolist())
        pairs = zip(terms, self.confidences.round(6).tolist(), strict=True)
        return [{"value": term.value, "confidence": confidence} for term, confidence in pairs]

    def to_factory(self) -> RankingFactory:
        """Return a picklable function that rebuilds this ranking from its arrays in another process."""
        return partial(_rebuild_ranking, self.entities, self.scores, self.confidences)

    def _build_prediction(self, entity: int, confidence: float) -> Prediction:
        term = self.entity_index.get_term(entity)
        return Prediction(term.value, term, confidence, partial(self.explain, entity))


class LinkMethod(Method[LinkData, LinkQuery]):
    """A fitted link prediction model. Its arrays must include those of `build_index_arrays`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.index = EntityIndex(fitted)
        self.axioms = Axioms(self.index)
        self.constraints = Constraints(self.index, self.axioms)
        self.entailment = Entailment(self.index, self.axioms)
        self.cardinality = CardinalityModel(self.index)
        self.identity = IdentityModel(self.index, fitted)
        self.get_frequent_values = self.index.cache_by_step(self._sort_values_by_frequency)
        self._confidence_model = layout.CONFIDENCE_MODEL.from_stored(ConfidenceModel, fitted.meta.get("confidence", {}))

    @abstractmethod
    def score_candidates(self, entity: int, step: int) -> ScoredCandidates | None:
        """Score values of `step` for `entity`, which may be `index.unseen_entity`.

        Return None to have the predicate's values ranked by frequency instead.
        """

    @cached_property
    def gaps(self) -> GapTable:
        """The gaps that training found. A fold model has none."""
        return layout.GAPS.load_record(GapTable, self.fitted)

    def find_gaps(self) -> GapTable:
        """Find the empty slots and the absent triples that are probably missing."""
        patterns = find_body_patterns(self.index.graph, self.index.type_step, self.index.kinds != BLANK)
        return GapTable.build(self.index, self.cardinality, patterns, rules=None)

    def iter_derived_edges(self) -> Iterable[tuple[int, int, int]]:
        """Yield the subject, step and object of each triple that evidence may cite although it is not a fact."""
        return ()

    def apply_overlay(self, overlay: Overlay) -> Self:
        """Return a copy of this model in which one entity has the values of `overlay`."""
        raise InputError("An embedding knows only stored resources and values. Use --method ranker or rules.")

    @override
    def rank(self, query: LinkQuery, top: int) -> Sequence[Prediction]:
        """Return the `top` best answers to `query`, both entailed and predicted, given that a value is missing."""
        return self.answer_query(query, top, assumes_gap=True)

    def answer_query(self, query: LinkQuery, top: int, assumes_gap: bool) -> Sequence[Prediction]:
        """Return the `top` best answers to `query`. Unless it `assumes_gap`, confidences allow for a complete slot."""
        if query.is_hypothetical:
            if self.is_identity(query.predicate):
                raise InputError("owl:sameAs is proposed only between stored resources, with their stored keys.")
            overlay = Overlay.from_query(self.index, query)
            stored_query = LinkQuery(self.index.names[overlay.entity], query.predicate, query.inverse)
            return list(self.apply_overlay(overlay).rank(stored_query, top))
        entity = self.index.get_entity_id(query.known)
        if self.is_identity(query.predicate):
            return self.identity.rank(entity)[:top]
        step = self.resolve_step(query.predicate, query.inverse)
        predicted = (self.rank_candidates if assumes_gap else self.rank_unconditionally)(entity, step, top)
        if not self.entailment.get_entailed_values(entity, step):
            return predicted
        entailed = self.rank_entailed(entity, step)
        # Entailed values take at most half of the positions that predicted ones could fill.
        leading_count = max(1, top // 2, top - len(predicted)) if self.prefers_entailed(entity, step) else 0
        return (entailed[:leading_count] + predicted + entailed[leading_count:])[:top]

    @override
    def get_notes(self, query: LinkQuery) -> dict[str, object]:
        """Return the extra JSON keys of the answer to `query`, which say what is known about its entity and slot."""
        if query.is_hypothetical:
            unknown_values = Overlay.from_query(self.index, query).unknown_values
            return {"unknown_values": unknown_values} if unknown_values else {}
        if (entity := self.index.get_entity_id(query.known)) == self.index.unseen_entity:
            return {"unseen": True}
        if self.is_identity(query.predicate):
            return {}
        step = self.resolve_step(query.predicate, query.inverse)
        entailed = list(self.entailment.get_entailed_values(entity, step))[:_MAX_REPORTED_ENTAILED]
        stored = self.index.graph.get_neighbours(entity, step).tolist() if self.is_full(entity, step) else []
        values_by_key = {"entailed": entailed, "conflicts_with": stored}
        return {key: [self.index.names[value] for value in values] for key, values in values_by_key.items() if values}

    def is_identity(self, predicate: str) -> bool:
        """Return whether `predicate` is owl:sameAs, and is proposed from keys rather than learned as a relation."""
        return predicate == OWL.sameAs.value and self.index.get_step(predicate) < 0

    def is_full(self, entity: int, step: int) -> bool:
        """Return whether the slot has a value, and `step` has only one for next to every entity."""
        return bool(self.index.get_degrees(step)[entity]) and self.cardinality.is_single_valued(step)

    def resolve_step(self, predicate: str, inverse: bool) -> int:
        """Return the step of the IRI `predicate` in one direction. Raise InputError if the model lacks it."""
        if (step := self.index.get_step(predicate, inverse)) >= 0:
            return step
        hint = "It learns only predicates whose objects are resources or recurring literals."
        if matches := difflib.get_close_matches(predicate, self.index.relations, n=1, cutoff=0.9):
            hint = f"Did you mean <{matches[0]}>?"
        raise InputError(f"The link model has learned nothing about the predicate <{predicate}>. {hint}")

    def prefers_entailed(self, entity: int, step: int) -> bool:
        """Return whether entailed values rank first: the slot is empty, or the graph usually stores such triples."""
        return not self.index.get_degrees(step)[entity] or self.entailment.is_materialised(step)

    def rank_entailed(self, entity: int, step: int) -> Ranking:
        """Return the values of the slot that the ontology entails, each with confidence 1."""
        derivations = self.entailment.get_entailed_values(entity, step)
        return Ranking(
            self.index,
            entities=np.array(list(derivations), dtype=np.int32),
            scores=np.full(len(derivations), np.inf),
            confidences=np.ones(len(derivations)),
            explain=lambda value: explain_by_entailment(self.index, derivations[value]),
        )

    def rank_candidates(self, entity: int, step: int, top: int) -> Ranking:
        """Return the `top` best values of the slot that are not entailed, padded with frequent values if necessary."""
        index, slot_counts = self.index, self.cardinality.get_slot_counts(step)
        scored, calibration_group = self._sort_candidates(entity, step, self.score_candidates(entity, step))
        entities, scores = scored.entities, scored.scores
        stored_count = int(index.get_degrees(step)[entity])
        features = self._compute_score_features(entity, step, scored)
        is_exclusive = len(slot_counts) <= 2 or self.constraints.is_functional(step)  # a slot has at most one value
        confidences = self._confidence_model.compute_confidences(features, step, calibration_group, is_exclusive)
        confidences = confidences * self.cardinality.compute_plausibility(entity, step)
        if len(entities) < top:
            padding = self._filter_frequent_values(entity, step, limit=top + len(entities) + stored_count + 1)
            if len(padding) < top + len(entities):
                padding = self._filter_frequent_values(entity, step)
            padding = padding[~np.isin(padding, entities)]
            frequencies = index.get_degrees(step ^ 1)[padding] / max(slot_counts[1:].sum(), 1)
            unassigned = max(0.0, 1 - confidences.sum()) if is_exclusive else 1.0
            confidences = np.append(confidences, min(_FALLBACK_PROBABILITY, unassigned) * frequencies)
            entities, confidences = np.append(entities, padding), np.minimum.accumulate(confidences)
            scores = np.append(scores, np.log(frequencies) - _FALLBACK_SCORE_PENALTY)

        def explain_value(value: int) -> Evidence:
            evidence = scored.explain(value) if value in scored.entities else explain_by_frequency(index, step, value)
            if self.is_full(entity, step):
                return mark_conflict(index, evidence, entity, step)
            return mark_unseen_entity(evidence) if entity == index.unseen_entity else evidence

        return Ranking(index, entities[:top].copy(), scores[:top].copy(), confidences[:top].copy(), explain_value)

    def estimate_slot_probability(self, entity: int, step: int) -> float:
        """Estimate the probability that the slot lacks a true value, if no rule concludes one."""
        if entity == self.index.unseen_entity:
            return 1.0
        stored_count = self.index.get_degrees(step)[entity] + len(self.entailment.get_entailed_values(entity, step))
        if not stored_count and (probability := self.gaps.look_up(entity, step, np.array([ANY_VALUE]))[0]):
            return float(probability)
        rate = self.gaps.relation_rates[step >> 1]
        return min(_MAX_UNEXPECTED_PROBABILITY, float(1 - (1 - rate) ** max(stored_count, 1)))

    def rank_unconditionally(self, entity: int, step: int, top: int) -> Ranking:
        """Return `rank_candidates` with the probabilities that the triples are true, even if nothing is missing."""
        ranking = self.rank_candidates(entity, step, top)
        confidences, by_rule = ranking.confidences, self.gaps.look_up(entity, step, ranking.entities)
        if self.cardinality.is_single_valued(step):
            by_rule = by_rule * confidences
        elif stored_count := self.index.get_degrees(step)[entity]:
            slot_prior = 1 - (1 - self.gaps.relation_rates[step >> 1]) ** (stored_count + 1)
            by_rule = pool_probabilities(by_rule, confidences, slot_prior)
        else:  # a confident candidate does not show that an empty slot should have a value
            by_rule = np.minimum(by_rule, pool_probabilities(by_rule, confidences, slot_prior=1.0))
        probabilities = np.maximum(by_rule, confidences * self.estimate_slot_probability(entity, step))
        return replace(ranking, confidences=np.minimum.accumulate(probabilities))

    def rank_holdout_query(self, query: HoldoutQuery) -> HoldoutRanking:
        """Rank and label the top candidates of `query`. The model must have been fitted without its answers."""
        entity, step, answers = query
        scored = self.score_candidates(entity if self.index.is_seen[entity] else self.index.unseen_entity, step)
        scored, calibration_group = self._sort_candidates(entity, step, scored)
        features = self._compute_score_features(entity, step, scored)
        is_correct = (scored.entities[:_CALIBRATION_DEPTH, None] == answers).any(axis=1)
        # True values that the store lacks would make more candidates correct. Further held-out values represent them.
        positive_weight = 1 + (len(answers) > 1) * estimate_missing_per_held_out(self.cardinality.incompleteness)
        return HoldoutRanking(
            features[:_CALIBRATION_DEPTH].copy(), is_correct, step, calibration_group, positive_weight
        )

    def drop_entailed_answers(self, queries: Iterable[HoldoutQuery]) -> Iterator[HoldoutQuery]:
        """Yield those `queries` that have answers which are not entailed, with only those answers.

        They are sorted by step, which keeps the per-step caches effective.
        """
        for query in sorted(queries, key=lambda query: query.step):
            entailed = self.entailment.get_entailed_values(query.entity, query.step)
            answers = np.setdiff1d(query.answers, list(entailed)) if entailed else query.answers
            if len(answers):
                yield query._replace(answers=answers)

    def get_candidate_mask(self, entity: int, step: int, candidates: np.ndarray) -> np.ndarray:
        """Return, for each of `candidates`, whether the constraints allow it and entailment leaves it undecided."""
        is_allowed = self.constraints.get_allowed_mask(entity, step, candidates)
        if entailed := self.entailment.get_entailed_values(entity, step):
            is_allowed &= ~np.isin(candidates, list(entailed)) & (not self.constraints.is_functional(step))
        return is_allowed

    def _sort_candidates(self, entity: int, step: int, scored: ScoredCandidates | None) -> tuple[ScoredCandidates, str]:
        """Return the allowed candidates by descending score, and the slot's calibration group.

        If `scored` has no allowed candidate, the predicate's values are scored by their frequency.
        """
        index = self.index
        if scored is None or not len(rows := np.flatnonzero(self.get_candidate_mask(entity, step, scored.entities))):
            values = self._filter_frequent_values(entity, step)
            scores = np.log(index.get_degrees(step ^ 1)[values] / (self.cardinality.get_slot_counts(step)[1] + 1))
            return ScoredCandidates(values, scores, partial(explain_by_frequency, index, step)), FREQUENCY_ONLY
        rows = rows[np.argsort(-scored.scores[rows], kind="stable")]
        # These names are stored, as the keys of the calibration curves.
        calibration_group = "filled" if index.get_degrees(step)[entity] else "empty"
        if index.graph.entity_starts[entity] == index.graph.entity_starts[entity + 1]:
            calibration_group = "no triples"
        return ScoredCandidates(scored.entities[rows], scored.scores[rows], scored.explain), calibration_group

    def _compute_score_features(self, entity: int, step: int, scored: ScoredCandidates) -> np.ndarray:
        stored_count = int(self.index.get_degrees(step)[entity])
        return compute_score_features(scored.scores, stored_count, self.cardinality.get_mean_cardinality(step))

    def _filter_frequent_values(self, entity: int, step: int, limit: int | None = None) -> np.ndarray:
        """Return those of the `limit` most frequent values of `step` that are candidates for `entity`."""
        values = self.get_frequent_values(step)[:limit]
        return values[self.get_candidate_mask(entity, step, values)]

    def _sort_values_by_frequency(self, step: int) -> np.ndarray:
        """Return every entity that is a value of `step`, the most frequent first."""
        counts = self.index.get_degrees(step ^ 1)
        values = np.flatnonzero(counts).astype(np.int32)
        return values[np.argsort(-counts[values], kind="stable")]


def _rebuild_ranking(
    entities: np.ndarray, scores: np.ndarray, confidences: np.ndarray, method: object, get_evidence: EvidenceLookup
) -> Ranking:
    assert isinstance(method, LinkMethod)

    def explain_entity(entity: int) -> Evidence:
        return get_evidence(int(np.argmax(entities == entity)), method.index.get_term(entity))

    return Ranking(method.index, entities, scores, confidences, explain_entity)
