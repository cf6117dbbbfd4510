"""The link method `rules`, which ranks candidates by the mined rules that predict them.

The rule language is that of AnyBURL (Meilicke et al., Anytime Bottom-Up Rule Learning for Knowledge Graph Completion).
A *step* is a relation with a direction, and `step ^ 1` is its inverse.
"""

from collections.abc import Iterator
from typing import Self, override

import numpy as np

from kgstore.completion.fitted import Fitted
from kgstore.completion.links import layout
from kgstore.completion.links.calibration import ValidationFold, calibrate_link_model
from kgstore.completion.links.cooccurrence import find_event_neighbours
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.entity_index import build_index_arrays
from kgstore.completion.links.explanation import explain_by_frequency
from kgstore.completion.links.gaps import GapTable
from kgstore.completion.links.holdout import HoldoutQuery, compute_fold_count, map_folds, split_fold
from kgstore.completion.links.learning_to_rank import QueryGroup, fit_linear_ranker, sample_query_group
from kgstore.completion.links.method import LinkMethod, ScoredCandidates
from kgstore.completion.links.rule_evidence import RuleCounter, RuleExplainer
from kgstore.completion.links.rule_set import RULE_COLUMN_COUNT, Candidates, RuleSet, aggregate_rule_confidences
from kgstore.completion.links.what_if import Overlay
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import Settings
from kgstore.ml.arrays import Arrays
from kgstore.runtime.parallel import use_single_blas_thread

_MAX_QUERIES_PER_FOLD = 1500
_CALIBRATION_SHARE = 0.4  # of a fold's queries; the others train the weights
_CAPACITY, _FREQUENCY, _PRIOR_ODDS, _FEATURE_COUNT = range(RULE_COLUMN_COUNT, RULE_COLUMN_COUNT + 4)
_LOG_OFFSET = np.float32(0.01)  # added to each feature before its logarithm is taken


class RuleBasedMethod(LinkMethod):
    """A link method with mined rules. Its arrays must include those of `build_rule_arrays`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.rule_set = RuleSet.from_fitted(fitted)
        self.rule_explainer = RuleExplainer(
            self.index, self.rule_set, RuleCounter(self.index, self.cardinality, self.rule_set)
        )

    @override
    def apply_overlay(self, overlay: Overlay) -> Self:
        model = type(self)(Fitted(self.fitted.arrays | self._build_overlay_arrays(overlay), self.fitted.meta))
        model.rule_explainer.counter = self.rule_explainer.counter  # rules are counted on the stored facts
        return model

    def _build_overlay_arrays(self, overlay: Overlay) -> Arrays:
        """Return the arrays that `overlay` changes."""
        numbers, is_described = overlay.apply_to_numbers(self.index.numbers), self.fitted.arrays["is_described"].copy()
        is_described[overlay.entity] = True
        return (
            overlay.apply_to_rules(self.rule_set, numbers, self.index.type_step).to_arrays()
            | layout.FACT_GRAPH.to_arrays(overlay.apply_to_graph(self.index.graph))
            | layout.NUMBERS.to_arrays(numbers)
            | {"is_described": is_described}
        )

    @override
    def find_gaps(self) -> GapTable:
        return GapTable.build(self.index, self.cardinality, self.rule_set.patterns, self.rule_set)

    @override
    def iter_derived_edges(self) -> Iterator[tuple[int, int, int]]:
        """Yield the subject, step and object of each triple that was derived from the event logs."""
        steps = np.unique(self.rule_set.graph.group_steps)
        for step in steps[(steps >= 2 * len(self.index.relations)) & (steps % 2 == 0)].tolist():
            subjects, values = (entities.tolist() for entities in self.rule_set.graph.find_edges(step))
            yield from ((subject, step, value) for subject, value in zip(subjects, values, strict=True))


class RulesMethod(RuleBasedMethod):
    """A log-linear model over the rules' confidences.

    It has two weight vectors: one for the "to one" direction of a relation, and one for the "to many" direction.
    """

    @classmethod
    @override
    def fit(cls, data: LinkData, settings: Settings) -> Fitted:
        """Mine rules from `data`, then learn the weights and calibrate them by cross-validation."""
        derived_triples = find_event_neighbours(data).derive_triples(len(data.relations))
        fold_count, seed = compute_fold_count(data, _MAX_QUERIES_PER_FOLD // 2), settings["seed"]

        def fit_fold(fold: int) -> tuple[tuple[list[QueryGroup], ...], ValidationFold]:
            training_data, queries = split_fold(data, seed, fold)
            fold_model = cls(Fitted(build_rule_arrays(training_data, derived_triples, settings, fold_count)))
            used_queries = queries[:_MAX_QUERIES_PER_FOLD]
            calibration_count = int(_CALIBRATION_SHARE * len(used_queries))
            groups = fold_model._sample_groups(used_queries[calibration_count:], np.random.default_rng([seed, fold]))
            return groups, ValidationFold(fold_model.fitted.arrays, queries, calibration_count)

        arrays = build_rule_arrays(data, derived_triples, settings, fold_count)
        fold_groups, folds = zip(*map_folds(fit_fold, fold_count), strict=True)
        groups_by_direction = ([group for groups in fold_groups for group in groups[to_many]] for to_many in (0, 1))
        with use_single_blas_thread():
            weights = {
                "weights": np.array([fit_linear_ranker(groups, _FEATURE_COUNT) for groups in groups_by_direction])
            }
        return calibrate_link_model(cls, data, arrays | weights, [fold.add_arrays(weights) for fold in folds])

    @override
    def score_candidates(self, entity: int, step: int) -> ScoredCandidates | None:
        """Score the values of `step` that rules predict for `entity`. Return None for an unseen entity."""
        if entity == self.index.unseen_entity:
            return None
        (entities, features, top_rules), prior_odds = self._extract_features(entity, step)

        def explain_candidate(candidate: int) -> Evidence:
            evidence = self.rule_explainer.explain_by_rules(
                entity, step, candidate, top_rules[entities == candidate][0]
            )
            return evidence or explain_by_frequency(self.index, step, candidate)

        corrections = np.einsum("ij,j", features, self.fitted.arrays["weights"][self._get_weight_row(step)])
        return ScoredCandidates(entities, np.log(prior_odds) + corrections, explain_candidate)

    def _sample_groups(self, queries: list[HoldoutQuery], rng: np.random.Generator) -> tuple[list[QueryGroup], ...]:
        """Return the training groups of `queries`, in one list for each weight vector."""
        groups: tuple[list[QueryGroup], ...] = ([], [])
        for entity, step, answers in self.drop_entailed_answers(queries):
            (entities, features, _), prior_odds = self._extract_features(entity, step)
            negative_weights = 1.0 * self.get_candidate_mask(entity, step, entities)
            group = sample_query_group(
                features, prior_odds, np.isin(entities, answers), len(answers), negative_weights, rng
            )
            groups[self._get_weight_row(step)].append(group)
        return groups

    def _extract_features(self, entity: int, step: int) -> tuple[Candidates, np.ndarray]:
        """Return the candidates with logarithmic features, and a heuristic estimate of their odds."""
        entities, raw_features, top_rules = self.rule_set.apply_rules(entity, step, _FEATURE_COUNT).get_candidates()
        capacities = self.cardinality.get_capacities(step ^ 1)[entities]
        prior_odds = (aggregate_rule_confidences(raw_features) + np.float32(1e-5)) * capacities
        raw_features[:, _CAPACITY], raw_features[:, _PRIOR_ODDS] = capacities, prior_odds
        raw_features[:, _FREQUENCY] = self.index.get_degrees(step ^ 1)[entities] + 1
        features = np.log(raw_features + _LOG_OFFSET)
        # A column that no rule filled becomes 0, so that queries with and without such rules have comparable scores.
        features[:, :RULE_COLUMN_COUNT] -= np.log(_LOG_OFFSET)
        return Candidates(entities, features, top_rules), prior_odds

    def _get_weight_row(self, step: int) -> int:
        """Return 1 if `step` has more values on average than its inverse, and otherwise 0."""
        return int(self.cardinality.get_mean_cardinality(step) > self.cardinality.get_mean_cardinality(step ^ 1))


def build_rule_arrays(data: LinkData, derived_triples: np.ndarray, settings: Settings, fold_count: int) -> Arrays:
    """Index `data` and mine its rules, whose bodies may also use `derived_triples`.

    The time budget in `settings` is divided equally among `fold_count` folds and the final model.
    """
    arrays = build_index_arrays(data)
    time_budget = settings["time_budget"] / (fold_count + 1)
    return arrays | RuleSet.mine(data, derived_triples, arrays["kinds"], settings, time_budget).to_arrays()
