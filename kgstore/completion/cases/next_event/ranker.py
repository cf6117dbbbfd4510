"""The next-event method `ranker`: boosted trees that correct the probabilities of the n-gram model.

The trees score the likeliest outcomes of a case from its history, times, resources, attributes and graph features. Each
score is added to the log of the outcome's n-gram probability. If the trees do not lower the log loss on held-out folds,
or there is too little data, the model has no trees and only its graph features correct the probabilities.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, override

import numpy as np

from kgstore.completion.calibration import Calibration
from kgstore.completion.cases.layout import SCHEMA_LAYOUT
from kgstore.completion.cases.next_event.columns import EventColumns, LogSchema, infer_schema
from kgstore.completion.cases.next_event.explanation import Forecast
from kgstore.completion.cases.next_event.features import ContextDescription, FeatureExtractor
from kgstore.completion.cases.next_event.history import CaseHistory, CaseQuery, format_step_context
from kgstore.completion.cases.next_event.holdout import CrossValidation, FoldPredictions
from kgstore.completion.cases.next_event.linked import fit_graph_features
from kgstore.completion.cases.next_event.ngrams import ContextCounts, NgramEstimate
from kgstore.completion.cases.next_event.rules import RulesMethod
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.graph_features import Focus, GraphFeatures, LinkedGraph, PathValues
from kgstore.completion.spec import Settings
from kgstore.ml.arrays import Arrays
from kgstore.ml.boosting import score_forest, train_forest
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import Generation

_MAX_TRAINING_QUERIES = 30_000
_MIN_TRAINING_QUERIES = 300
_LARGE_QUERY_COUNT = 25_000  # with more, fewer folds train the trees, which saves time and loses little
_VALIDATION_FOLD_COUNT = 2
_LARGE_TRAINING_FOLD_COUNT = 2  # for the trees that are validated
# The trees score only outcomes within both limits. The others keep their n-gram probability before normalisation.
_MAX_CANDIDATES = 10
_MIN_CANDIDATE_PROBABILITY = 0.002


class _Candidates(NamedTuple):
    """The likely outcomes of some queries. The last three fields have one row for each candidate."""

    query_rows: np.ndarray  # the event of each query
    ngram_probabilities: np.ndarray  # (query, outcome)
    query_indices: np.ndarray
    outcomes: np.ndarray
    features: np.ndarray

    def select_queries(self, is_selected_row: np.ndarray) -> _Candidates:
        """Keep the queries whose event is marked in `is_selected_row`."""
        is_kept = is_selected_row[self.query_rows]
        rows = is_kept[self.query_indices]
        query_indices = (is_kept.cumsum() - 1)[self.query_indices[rows]]
        return _Candidates(
            self.query_rows[is_kept],
            self.ngram_probabilities[is_kept],
            query_indices,
            self.outcomes[rows],
            self.features[rows],
        )

    def predict_probabilities(self, trees: Arrays) -> np.ndarray:
        """Return `ngram_probabilities` as `trees` correct them."""
        probabilities = self.ngram_probabilities.astype(np.float64)
        probabilities[self.query_indices, self.outcomes] *= np.exp(score_forest(trees, self.features))
        return probabilities / probabilities.sum(axis=1, keepdims=True)


class Ranker(RulesMethod):
    """The n-gram model with boosted trees. A case that is unlike the training data is scored without the trees."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._graph_features = GraphFeatures(fitted.get_arrays("graph"), fitted.meta["graph"])
        self._trees = fitted.get_arrays("trees")
        if self._trees:
            self._schema = SCHEMA_LAYOUT.from_stored(LogSchema, fitted.meta["schema"])
            self._tree_calibration = Calibration(fitted.meta["ranker_calibration"])

    @classmethod
    @override
    @pause_garbage_collection()
    def fit(cls, data: CaseHistory, settings: Settings) -> Fitted:
        validation, schema = CrossValidation(data, settings["seed"]), infer_schema(data.cases)
        graph_features, path_matrix = fit_graph_features(data, validation, settings["seed"])
        extractor = FeatureExtractor(validation.columns, schema, path_matrix, graph_features.is_categorical)
        validation.contexts += extractor.all_contexts
        folds = [_select_candidates(extractor, *fold) for fold in validation.iter_folds(_MAX_TRAINING_QUERIES)]
        newest_folds = [_select_candidates(extractor, *fold) for fold in validation.iter_newest_fold()]
        ngram_model = validation.build_ngram_model(_predict_folds(folds), _predict_folds(newest_folds))
        about = {"about": list(graph_features.describe_paths())}
        ngram_model = replace(
            ngram_model,
            arrays=ngram_model.arrays | add_prefix("graph", graph_features.arrays),
            meta=ngram_model.meta | {"graph": graph_features.meta},
            quality=ngram_model.quality | about,
        )
        older_folds = [fold.select_queries(~validation.is_newest) for fold in folds]
        older_folds = [fold for fold in older_folds if len(fold.query_rows)]
        query_count = sum(len(fold.query_rows) for fold in folds)
        if query_count < _MIN_TRAINING_QUERIES or len(older_folds) <= _VALIDATION_FOLD_COUNT:
            return ngram_model

        is_large = query_count > _LARGE_QUERY_COUNT
        validation_folds, training_folds = older_folds[:_VALIDATION_FOLD_COUNT], older_folds[_VALIDATION_FOLD_COUNT:]
        train_trees = partial(_train_trees, labels=validation.labels, seed=settings["seed"])
        trees = train_trees(training_folds[:_LARGE_TRAINING_FOLD_COUNT] if is_large else training_folds)
        predictions = _predict_folds(validation_folds, trees)
        if validation.compute_log_loss(predictions) >= validation.compute_log_loss(_predict_folds(validation_folds)):
            return ngram_model
        calibration_folds = folds[:_VALIDATION_FOLD_COUNT] if is_large else folds  # these trees saw no newest case
        predictions += _predict_folds([fold.select_queries(validation.is_newest) for fold in calibration_folds], trees)
        calibration, quality = validation.fit_calibration(predictions, _predict_folds(newest_folds, trees))
        final_trees = train_trees(folds[_VALIDATION_FOLD_COUNT:] if is_large else folds)
        meta = ngram_model.meta | {"schema": SCHEMA_LAYOUT.to_stored(schema), "ranker_calibration": calibration.curves}
        return Fitted(
            ngram_model.arrays | add_prefix("trees", final_trees), meta, calibration.is_fitted, quality | about
        )

    @override
    def attach_graph(self, generation: Generation, queries: Sequence[CaseQuery]) -> Sequence[CaseQuery]:
        if not self._graph_features:
            return queries
        foci = [Focus.from_case(query.case) for query in queries]
        rows = self._graph_features.read_values(LinkedGraph.open(generation), foci)
        return [replace(query, path_values=values) for query, values in zip(queries, rows, strict=True)]

    @override
    def compute_forecasts(self, queries: Sequence[CaseQuery], columns: EventColumns) -> list[Forecast]:
        forecasts = super().compute_forecasts(queries, columns)
        if not self._trees:
            return list(
                map(self._apply_graph_features, forecasts, [query.path_values for query in queries], strict=True)
            )
        graph_features, rows = self._graph_features, columns.last_rows
        path_matrix = graph_features.to_dense([query.path_values for query in queries])[columns.case_indices]
        extractor = FeatureExtractor(columns, self._schema, path_matrix, graph_features.is_categorical)
        estimate = NgramEstimate(*map(np.array, zip(*(forecast.ngram_estimate for forecast in forecasts), strict=True)))
        probabilities = _select_candidates(extractor, rows, self.counts, estimate).predict_probabilities(self._trees)

        @cache
        def get_batch_counts() -> dict[ContextDescription, np.ndarray]:
            return {
                description: self.counts.get_counts(context[rows], self.vocabulary.size)
                for description, context in extractor.contexts.items()
            }

        def get_context_counts(index: int) -> dict[str, np.ndarray]:
            return {
                description if isinstance(description, str) else description(queries[index].case): counts[index]
                for description, counts in get_batch_counts().items()
            }

        return [
            replace(
                forecast,
                probabilities=probabilities[index],
                calibration=self._tree_calibration,
                get_context_counts=partial(get_context_counts, index),
                find_path_evidence=partial(graph_features.find_evidence, queries[index].path_values),
            )
            if forecast.is_last_activity_known and self._schema.matches_case(forecast.case)
            else self._apply_graph_features(forecast, queries[index].path_values)
            for index, forecast in enumerate(forecasts)
        ]

    def _apply_graph_features(self, forecast: Forecast, values: PathValues) -> Forecast:
        """Correct the n-gram `forecast` of a case that the trees cannot score, such as one without times."""
        if not (forecast.is_last_activity_known and any(item.value is not None for item in values)):
            return forecast
        vocabulary, features = self.vocabulary, self._graph_features
        context = format_step_context(forecast.process, vocabulary.get_code(forecast.case.events[-1].activity))
        names = list(map(vocabulary.get_name, range(vocabulary.size)))
        scores = forecast.probabilities * features.compute_label_ratios(values, names, context)
        return replace(
            forecast,
            probabilities=scores / scores.sum(),
            get_context_counts=dict,
            find_path_evidence=partial(features.find_evidence, values),
        )


def _select_candidates(
    extractor: FeatureExtractor, query_rows: np.ndarray, counts: ContextCounts, estimate: NgramEstimate
) -> _Candidates:
    """Select the likely outcomes of each query in `estimate`, at least one, and compute their features."""
    top_outcomes = np.argsort(-estimate.probabilities, axis=1, kind="stable")[:, :_MAX_CANDIDATES]
    is_selected = np.take_along_axis(estimate.probabilities, top_outcomes, axis=1) >= _MIN_CANDIDATE_PROBABILITY
    is_selected[:, 0] = True
    query_indices, outcomes = np.nonzero(is_selected)[0], top_outcomes[is_selected]
    features = extractor.compute_features(counts, estimate, query_rows, query_indices, outcomes)
    return _Candidates(query_rows, estimate.probabilities, query_indices, outcomes, features)


def _predict_folds(folds: Sequence[_Candidates], trees: Arrays | None = None) -> list[FoldPredictions]:
    """Return the probabilities of the queries of `folds`: those of the n-gram model, corrected by any `trees`."""
    return [
        (fold.query_rows, fold.predict_probabilities(trees) if trees else fold.ngram_probabilities) for fold in folds
    ]


def _train_trees(folds: Sequence[_Candidates], labels: np.ndarray, seed: int) -> Arrays:
    """Train with a softmax over each query's candidates and a null class, which stands for all other outcomes."""
    is_correct, initial_scores = [], []
    for query_rows, ngram_probabilities, query_indices, outcomes, _ in folds:
        probabilities = ngram_probabilities[query_indices, outcomes].astype(np.float64)
        null_probabilities = np.maximum(1 - np.bincount(query_indices, probabilities), 1e-6)
        is_correct.append(outcomes == labels[query_rows][query_indices])
        initial_scores.append(np.log(probabilities / null_probabilities[query_indices]))
    return train_forest(
        np.concatenate([fold.features for fold in folds]),
        np.concatenate(is_correct),
        group_sizes=np.concatenate([np.bincount(fold.query_indices) for fold in folds]),
        initial_scores=np.concatenate(initial_scores),
        seed=seed,
        rounds=150,
        learning_rate=0.07,
        num_leaves=31,
        min_sum_hessian_in_leaf=2,
        lambda_l2=10,
        feature_fraction=0.5,
        max_bin=63,
    )
