"""The link method `ranker`: boosted trees over features from rules, event logs, names and cardinalities.

A *slot* is an entity and a *step*, which is a relation with a direction; `step ^ 1` is the inverse step. An *event* is
an entity that occurs as an activity in an event log.
"""

from functools import partial
from importlib import import_module
from typing import override

import numpy as np

from kgstore.completion.embeddings.methods import train_on_holdout
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.links import layout
from kgstore.completion.links.ablation import AblationExplainer
from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.calibration import ValidationFold, calibrate_link_model
from kgstore.completion.links.cooccurrence import CooccurrenceTrainer, find_event_neighbours
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.features import (
    MONOTONE_COLUMNS,
    NAME_MEASURES,
    PRIOR_ODDS,
    EaseModel,
    FeatureExtractor,
)
from kgstore.completion.links.holdout import HoldoutQuery, compute_fold_count, map_folds, split_fold
from kgstore.completion.links.learning_to_rank import QueryGroup, fit_boosted_ranker, sample_query_group
from kgstore.completion.links.method import ScoredCandidates
from kgstore.completion.links.neighbours import NameIndex, NeighbourIndex, NeighbourPairs, vectorize_names
from kgstore.completion.links.rule_set import RuleSet
from kgstore.completion.links.rules import RuleBasedMethod, build_rule_arrays
from kgstore.completion.links.what_if import Overlay
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import Settings
from kgstore.ml.arrays import Arrays
from kgstore.ml.boosting import score_forest
from kgstore.ml.knn import select_top_k
from kgstore.ml.string_table import StringTable
from kgstore.runtime.parallel import use_single_blas_thread

_TARGET_HOLDOUT_COUNT = 6000  # triples, over all folds
_MAX_QUERIES = 14_000  # over all folds
_CALIBRATION_SHARE = 0.15  # of a fold's queries; the others train the trees
_LARGE_SLOT_SIZE = 20  # values; in a slot of this size, the negative examples are reweighted

# Scoring is a cascade: the first trees select a shortlist, and only that is scored by all trees.
_FIRST_STAGE_TREE_COUNT = 25
_SHORTLIST_SIZE = 150


class Ranker(RuleBasedMethod):
    """Scores a candidate by the log of its heuristic prior odds plus a correction from boosted trees."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.feature_extractor = FeatureExtractor(self)
        self._forest = fitted.get_arrays("trees")

    @classmethod
    @override
    def fit(cls, data: LinkData, settings: Settings) -> Fitted:
        """Fit the feature models to `data`, then train the trees and calibrate them on out-of-fold features."""
        fold_count, seed = compute_fold_count(data, _TARGET_HOLDOUT_COUNT), settings["seed"]
        trainer = _FeatureTrainer(data, settings, fold_count)
        arrays = trainer.fit(data)
        full_graph = layout.FACT_GRAPH.load_record(Adjacency, Fitted(arrays))

        def fit_fold(fold: int) -> tuple[list[QueryGroup], ValidationFold]:
            training_data, queries = split_fold(data, seed, fold)
            fold_model, used_queries = cls(Fitted(trainer.fit(training_data))), queries[: _MAX_QUERIES // fold_count]
            calibration_count, rng = int(_CALIBRATION_SHARE * len(used_queries)), np.random.default_rng([seed, fold])
            groups = fold_model._sample_groups(used_queries[calibration_count:], full_graph, rng)
            return groups, ValidationFold(fold_model.fitted.arrays, queries, calibration_count)

        fold_groups, folds = zip(*map_folds(fit_fold, fold_count, uses_torch=bool(settings["embedding"])), strict=True)
        all_groups = [group for groups in fold_groups for group in groups]
        forest = add_prefix("trees", fit_boosted_ranker(all_groups, MONOTONE_COLUMNS, seed))
        return calibrate_link_model(cls, data, arrays | forest, [fold.add_arrays(forest) for fold in folds])

    @override
    def score_candidates(self, entity: int, step: int) -> ScoredCandidates | None:
        """Generate and score values of `step` for `entity`. Return None for an unseen entity."""
        if entity == self.index.unseen_entity:
            return None
        candidates = self.feature_extractor.extract_features(entity, step)
        shortlist_size = _SHORTLIST_SIZE + int(self.index.get_degrees(step)[entity])
        if len(candidates.entities) <= shortlist_size:
            scores = self.score_features(candidates.features)
        else:
            scores = self.score_features(candidates.features, _FIRST_STAGE_TREE_COUNT)
            shortlist = select_top_k(scores, shortlist_size)
            final_scores = self.score_features(candidates.features[shortlist])
            scores += min(0.0, final_scores.min() - scores[shortlist].min())  # the others stay below the shortlist
            scores[shortlist] = final_scores

        def explain_candidate(candidate: int) -> Evidence:
            edge = (entity, step, candidate)
            return AblationExplainer(self, self.feature_extractor, edge, candidates).build_evidence(self.score_features)

        return ScoredCandidates(candidates.entities, scores, explain_candidate)

    def score_features(self, features: np.ndarray, tree_count: int | None = None) -> np.ndarray:
        """Return the score of each row of `features`, using the first `tree_count` trees (by default all)."""
        scores = np.log(features[:, PRIOR_ODDS], dtype=np.float64)
        if self._forest:
            scores += score_forest(self._forest | {"roots": self._forest["roots"][:tree_count]}, features)
        return scores

    @override
    def _build_overlay_arrays(self, overlay: Overlay) -> Arrays:
        arrays = super()._build_overlay_arrays(overlay)
        if overlay.label is None:
            return arrays
        tokens = StringTable(self.fitted.get_arrays(layout.NAME_TOKENS))
        name_index = self.feature_extractor.name_index.replace_name(overlay.entity, overlay.label, tokens)
        similar = name_index.find_similar(overlay.entity)
        neighbours = self.feature_extractor.neighbours.replace_neighbours(overlay.entity, NAME_MEASURES[0], *similar)
        return arrays | layout.NAME_TFIDF.to_arrays(name_index.vectors) | layout.NEIGHBOURS.to_arrays(neighbours)

    def _sample_groups(
        self, queries: list[HoldoutQuery], full_graph: Adjacency, rng: np.random.Generator
    ) -> list[QueryGroup]:
        """Return the training groups of `queries`. `full_graph` includes the triples that were held out."""
        get_negative_weights = self.index.cache_by_step(partial(self._compute_negative_weights, full_graph))
        groups = []
        for entity, step, answers in self.drop_entailed_answers(queries):
            if self.index.is_seen[entity]:
                entities, features, _ = self.feature_extractor.extract_features(entity, step)
                is_large_slot = self.index.get_degrees(step)[entity] >= _LARGE_SLOT_SIZE
                weights = get_negative_weights(step)[entities] if is_large_slot else np.ones(len(entities))
                is_correct = np.isin(entities, answers)
                groups.append(
                    sample_query_group(features, features[:, PRIOR_ODDS], is_correct, len(answers), weights, rng)
                )
        return groups

    def _compute_negative_weights(self, full_graph: Adjacency, step: int) -> np.ndarray:
        """Return the weight of each entity as a negative example for `step`.

        A candidate whose inverse slot is empty even in `full_graph` may be a true but missing value, so it counts less.
        Its weight goes to the candidates whose slot is empty only in this fold, which are known to be wrong.
        """
        is_empty = self.index.get_degrees(step ^ 1) == 0
        is_held_out = is_empty & (full_graph.compute_degrees(step ^ 1) > 0)
        discounts = np.where(is_empty & ~is_held_out, self.cardinality.estimate_missing_probabilities(step ^ 1), 0)
        return 1 - discounts + is_held_out * min(4.0, discounts.sum() / max(is_held_out.sum(), 1))


class _FeatureTrainer:
    """Fits everything but the trees. The constructor does the work that all folds of `data` share."""

    def __init__(self, data: LinkData, settings: Settings, fold_count: int) -> None:
        event_neighbours, (name_vectors, name_tokens) = find_event_neighbours(data), vectorize_names(data)
        pairs_by_measure = [*event_neighbours, NeighbourPairs.from_vectors(name_vectors)]
        name_index = NameIndex.from_vectors(name_vectors)
        self._shared_arrays = (
            layout.NEIGHBOURS.to_arrays(NeighbourIndex.from_pairs(pairs_by_measure, len(data.entities)))
            | layout.NAME_TFIDF.to_arrays(name_index.vectors)
            | layout.NAME_POSTINGS.to_arrays(name_index.postings)
            | add_prefix(layout.NAME_TOKENS, StringTable.build_arrays(name_tokens))
        )
        derived_triples = event_neighbours.derive_triples(len(data.relations))
        self._build_rule_arrays = partial(
            build_rule_arrays, derived_triples=derived_triples, settings=settings, fold_count=fold_count
        )
        self._cooccurrence_trainer = CooccurrenceTrainer(data)
        # An embedding of all triples would leak those that a fold holds out, so each fold trains its own.
        embedding_method = settings["embedding"]
        self._embedding_config = train_on_holdout(embedding_method, data, settings)[0] if embedding_method else None

    def fit(self, data: LinkData) -> Arrays:
        """Return the arrays that `FeatureExtractor` needs. `data` may lack some of the constructor's triples."""
        import_module("scipy.optimize")  # loads SciPy's own BLAS, which the thread limit below must also cover
        fitted = Fitted(self._build_rule_arrays(data))
        with use_single_blas_thread():  # on matrices this small, more threads only add synchronisation
            ease_model = EaseModel.fit(RuleSet.from_fitted(fitted).patterns)
            cooccurrence = self._cooccurrence_trainer.fit(layout.FACT_GRAPH.load_record(Adjacency, fitted))
        arrays = {layout.EASE_WEIGHTS: ease_model.weights} | layout.COOCCURRENCE.to_arrays(cooccurrence)
        if self._embedding_config:
            arrays |= self._embedding_config.train_embedding(data).to_arrays()
        return fitted.arrays | self._shared_arrays | arrays
