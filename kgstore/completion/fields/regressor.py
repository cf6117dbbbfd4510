"""A regressor of text and columns, which predicts a median and a prediction interval.

A robust linear model combines the scores of the `text_models`, the numeric columns, indicators of the frequent groups,
and the mean target of each group (see `columns`). A second linear model predicts the size of its error. An interval
is the range of the cross-validated errors, relative to that size, as in normalized conformal prediction (Papadopoulos
et al. 2008). Targets that are not negative are modelled on a log scale if that has the smaller error.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kgstore.completion.fields.columns import (
    STATISTIC_COUNT,
    GroupStatistics,
    encode_groups,
    select_partitions,
)
from kgstore.completion.fields.inputs import TEXT_COLUMN, Inputs
from kgstore.completion.fields.text_models import (
    SampleWeights,
    TextModels,
    TextScores,
    TextTrainer,
    Vectors,
    count_all_features,
)
from kgstore.completion.fitted import Fitted, JsonObject
from kgstore.ml.arrays import Arrays
from kgstore.ml.knn import Neighbours
from kgstore.runtime.memory import pause_garbage_collection

_ERROR_COST = 0.15
_MAX_VALIDATION_SAMPLES = 7000  # a long period, so that the level of a few months is not taken for a trend
_MIN_CALIBRATION_SAMPLES, _MAX_CALIBRATION_SAMPLES = 40, 1000
_MIN_INDICATOR_SAMPLES, _MAX_INDICATOR_COUNT = 8, 150
_FOLD_COUNT, _REWEIGHTING_COUNT = 4, 3
# Cross-validation selects the penalty of the indicators, and then that of the text scores and the group means.
_INDICATOR_PENALTIES, _SCORE_PENALTIES = (1000.0, 10.0, 0.03), (1000.0, 100.0, 10.0, 0.3)
_ERROR_TOLERANCE = 0.005  # the strongest penalty is selected whose error exceeds the least by at most this fraction
_MIN_PENALTY = 1e-4  # of the constant and the numeric columns, so that an exact linear relation is found
_MAX_STANDARD_SCORE = 10.0  # bounds the influence of an outlier in a numeric column
_MIN_LOG_SKEWNESS = 0.5  # of the targets, to try a log scale
_TEXT_FEATURE_COUNT = 5


class Regression(NamedTuple):
    """The regressor's output, with a row for each sample."""

    intervals: np.ndarray  # the median, the lower bound and the upper bound
    contributions: np.ndarray  # what the text, and then each column, adds to the standardized median
    neighbours: Neighbours
    vectors: Vectors


class _Scale(NamedTuple):
    """A monotone mapping of the targets to standardized values."""

    shift: float | None  # added before taking the logarithm; None for a linear scale
    mean: float = 0.0
    deviation: float = 1.0

    @classmethod
    def fit(cls, targets: np.ndarray, shift: float | None) -> _Scale:
        values = cls(shift).transform(targets)
        return cls(shift, float(values.mean()), float(values.std()) or 1.0)

    def transform(self, targets: np.ndarray) -> np.ndarray:
        return ((targets if self.shift is None else np.log(targets + self.shift)) - self.mean) / self.deviation

    def inverse_transform(self, values: np.ndarray) -> np.ndarray:
        values = values * self.deviation + self.mean
        return values if self.shift is None else np.exp(np.minimum(values, 700)) - self.shift


class _Stage(NamedTuple):
    """The two linear models, and their errors on the validation samples, oldest first."""

    weights: np.ndarray
    spread_weights: np.ndarray
    errors: np.ndarray
    relative_errors: np.ndarray


@pause_garbage_collection()
def fit_regressor(inputs: Inputs, targets: np.ndarray, reviewed_count: int, coverage: float, seed: int) -> Fitted:
    """Train a `Regressor` on `targets`, oldest first, of which reviewers set the last `reviewed_count`.

    `coverage` is that of the intervals that the model's quality measures.
    """
    source_count = len(targets) - reviewed_count
    order = np.arange(len(targets))
    steps = np.diff(targets[:source_count])
    if (steps >= 0).all() or (steps <= 0).all():  # an order by the target is not chronological
        order[:source_count] = np.random.default_rng(seed).permutation(source_count)
    inputs, targets = inputs.select_rows(order), targets[order]
    scales = [_Scale.fit(targets, None)]
    if targets.min() >= 0 and (scales[0].transform(targets) ** 3).mean() > _MIN_LOG_SKEWNESS:
        scales.append(_Scale.fit(targets, 0.0 if targets.min() > 0 else float(np.quantile(targets[targets > 0], 0.1))))
    # The text models are trained once, with a target for each scale.
    values = np.column_stack([scale.transform(targets) for scale in scales])
    trainer = TextTrainer(inputs.texts, inputs.tags, values.astype(np.float32), 0, _ERROR_COST, seed)
    validation_count = min(source_count - source_count // 4, _MAX_VALIDATION_SAMPLES)
    blocks = list(trainer.iter_validation_blocks(source_count, validation_count, np.ones(reviewed_count)))
    rows = np.concatenate([block_rows for block_rows, _, _ in blocks])
    models = [_fit_on_scale(inputs, values[:, index], index, blocks) for index in range(len(scales))]
    medians = [
        scale.inverse_transform(arrays["values"][rows] - arrays["errors"])
        for scale, (arrays, _) in zip(scales, models, strict=True)
    ]
    best = int(np.argmin([np.abs(median - targets[rows]).sum() for median in medians]))
    arrays, meta = models[best]
    meta |= {"scale": scales[best], "reviewed_count": reviewed_count, "is_signed": bool(targets.min() < 0)}
    quality = _measure_quality(targets, rows, medians[best], arrays["relative_errors"], coverage) if len(rows) else {}
    arrays |= trainer.arrays | {"order": order, "targets": targets}
    return Fitted(arrays, meta, len(rows) >= _MIN_CALIBRATION_SAMPLES, quality)


class Regressor:
    """Predict numbers with the model that `fit_regressor` returned."""

    def __init__(self, fitted: Fitted) -> None:
        arrays = self._arrays = {name: np.asarray(array) for name, array in fitted.arrays.items()}
        self._meta = fitted.meta
        self.targets = arrays["targets"]  # of the training samples, by their index as neighbours
        self.training_order = arrays["order"]  # for each of `targets`, its index in the training set
        self.text_models = TextModels(fitted, len(self.targets))
        self.text_target: int = fitted.meta["text_target"]  # the output of `text_models` that is used
        self._scale = _Scale(*fitted.meta["scale"])
        reviewed_count = fitted.meta["reviewed_count"]
        weights = SampleWeights.compute_weights(len(self.targets) - reviewed_count, np.ones(reviewed_count))
        self._statistics = GroupStatistics(arrays["codes"], csr_array(arrays["values"][:, None]), weights)
        self._get_stage = lru_cache(256)(self._build_stage)

    def predict_inputs(self, inputs: Inputs, coverages: Sequence[float]) -> Regression:
        """Predict each sample of `inputs`, with an interval that has its item of `coverages`."""
        vectors = self.text_models.vectorize_counts(count_all_features(inputs.texts, inputs.tags))
        scores = self.text_models.score_rows(vectors, np.arange(len(inputs.texts)))
        design = _build_design(self._arrays, self._meta, self._statistics, scores, inputs.columns)
        intervals, contributions = np.empty((len(design), 3)), np.zeros((len(design), 1 + inputs.columns.shape[1]))
        for missing_columns, rows in inputs.group_by_missing_columns(self._meta["dense_columns"]).items():
            stage = self._get_stage(missing_columns)
            terms = design[rows] * stage.weights
            centres = terms.sum(axis=1)
            spreads = _predict_spreads(_build_spread_design(design[rows], centres), stage.spread_weights)
            quantiles = _compute_quantiles(stage.relative_errors, np.array(coverages)[rows])
            intervals[rows] = self._scale.inverse_transform(centres[:, None] + spreads[:, None] * quantiles)
            for feature, columns in enumerate(self._meta["feature_columns"]):
                for column in columns:
                    contributions[rows, 1 + column] += terms[:, feature] / len(columns)
        intervals = intervals if self._meta["is_signed"] else np.maximum(intervals, 0)
        return Regression(intervals, contributions, scores.neighbours, vectors)

    def _build_stage(self, missing_columns: frozenset[int]) -> _Stage:
        if not missing_columns:
            return _Stage(*(self._arrays[name] for name in _Stage._fields))
        return _fit_stage(self._arrays, self._meta, missing_columns)


def _fit_on_scale(
    inputs: Inputs, values: np.ndarray, text_target: int, blocks: Sequence[tuple[np.ndarray, SampleWeights, TextScores]]
) -> tuple[Arrays, JsonObject]:
    """Fit the stage to the standardized `values`. Return the arrays and the metadata that depend on their scale."""
    sparse_values, columns = csr_array(values[:, None]), inputs.columns
    partitions = select_partitions(columns, inputs.is_numeric, sparse_values)
    codes = encode_groups(columns, partitions)
    rows = np.concatenate([block_rows for block_rows, _, _ in blocks])
    groups = [
        (int(size), index, code)
        for index, partition in enumerate(partitions)
        for code, size in zip(*np.unique(codes[rows, index], return_counts=True), strict=True)
        if code and size >= _MIN_INDICATOR_SAMPLES and partition["edges"] == [None]
    ]
    groups = sorted(groups, reverse=True)[:_MAX_INDICATOR_COUNT]
    numeric_columns = [
        index for index in np.flatnonzero(inputs.is_numeric).tolist() if np.isfinite(columns[:, index]).any()
    ]
    meta: JsonObject = {
        "text_target": text_target,
        "partitions": partitions,
        "dense_columns": inputs.find_dense_columns(rows),
        "numeric_columns": numeric_columns,
        "feature_columns": [  # the columns that each feature of the design matrix depends on
            [],
            *[[TEXT_COLUMN]] * (_TEXT_FEATURE_COUNT - 1),
            *([index] for index in numeric_columns),
            *(partition["columns"] for partition in partitions for _ in range(STATISTIC_COUNT)),
            *(partitions[index]["columns"] for _, index, _ in groups),
        ],
    }
    arrays = {
        "values": values,
        "codes": codes,
        "column_means": np.nanmean(columns[:, numeric_columns], axis=0),
        "column_deviations": np.maximum(np.nanstd(columns[:, numeric_columns], axis=0), 1e-12),
        "indicator_partitions": np.array([index for _, index, _ in groups], np.int64),
        "indicator_codes": np.array([code for _, _, code in groups], np.uint64),
        "validation_values": values[rows],
    }
    arrays["validation_design"] = np.concatenate(
        [
            _build_design(arrays, meta, GroupStatistics(codes, sparse_values, weights), scores, columns[block_rows])
            for block_rows, weights, scores in blocks
        ]
    )
    return arrays | _fit_stage(arrays, meta, frozenset())._asdict(), meta


def _build_design(
    arrays: Arrays, meta: JsonObject, statistics: GroupStatistics, scores: TextScores, columns: np.ndarray
) -> np.ndarray:
    """Build a constant, the two text scores, two means of the neighbours, and the features of `columns`."""
    codes, target = encode_groups(columns, meta["partitions"]), meta["text_target"]
    features = [np.ones(len(columns)), scores.long_term[:, target], scores.recent[:, target]]
    indices, cosines = scores.neighbours
    for votes in (cosines**2, cosines**8):
        features.append((arrays["values"][indices] * votes).sum(axis=1) / (votes.sum(axis=1) + 0.1))
    standard_scores = (columns[:, meta["numeric_columns"]] - arrays["column_means"]) / arrays["column_deviations"]
    features.append(np.nan_to_num(standard_scores).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE))
    features += [statistics.compute_means(codes, index)[0][:, :, 0] for index in range(codes.shape[1])]
    features.append(codes[:, arrays["indicator_partitions"]] == arrays["indicator_codes"])
    return np.column_stack(features)


def _fit_stage(arrays: Arrays, meta: JsonObject, missing_columns: frozenset[int]) -> _Stage:
    """Fit the linear models without `missing_columns`, with penalties that are selected by cross-validation."""
    is_used = np.array([missing_columns.isdisjoint(columns) for columns in meta["feature_columns"]])
    design, values = arrays["validation_design"][:, is_used], arrays["validation_values"]
    folds = np.arange(len(values)) * _FOLD_COUNT // max(len(values), 1)  # consecutive, so that they differ in time

    def build_penalties(indicator_penalty: float, score_penalty: float) -> np.ndarray:
        penalties = np.full(len(is_used), score_penalty)
        penalties[len(penalties) - len(arrays["indicator_codes"]) :] = indicator_penalty
        penalties[[0, *range(_TEXT_FEATURE_COUNT, _TEXT_FEATURE_COUNT + len(meta["numeric_columns"]))]] = _MIN_PENALTY
        return penalties[is_used]

    @cache
    def cross_validate(indicator_penalty: float, score_penalty: float) -> np.ndarray:
        errors, penalties = np.empty(len(values)), build_penalties(indicator_penalty, score_penalty)
        for in_fold in (folds == fold for fold in range(_FOLD_COUNT)):
            weights = _fit_robust_weights(design[~in_fold], values[~in_fold], penalties)
            errors[in_fold] = values[in_fold] - design[in_fold] @ weights
        return errors

    indicator_penalty = _select_penalty(_INDICATOR_PENALTIES, lambda value: cross_validate(value, _SCORE_PENALTIES[1]))
    score_penalty = _select_penalty(_SCORE_PENALTIES, partial(cross_validate, indicator_penalty))
    errors, weights = cross_validate(indicator_penalty, score_penalty), np.zeros(len(is_used))
    weights[is_used] = _fit_robust_weights(design, values, build_penalties(indicator_penalty, score_penalty))
    spread_design = _build_spread_design(arrays["validation_design"], values - errors)
    penalties = np.array([1e-6, 10, 10, 10])
    spread_weights = np.linalg.solve(
        spread_design.T @ spread_design + np.diag(penalties), spread_design.T @ abs(errors)
    )
    return _Stage(weights, spread_weights, errors, errors / _predict_spreads(spread_design, spread_weights))


def _select_penalty(penalties: Sequence[float], compute_errors: Callable[[float], np.ndarray]) -> float:
    losses = {penalty: np.abs(compute_errors(penalty)).sum() for penalty in penalties}
    return max(penalty for penalty, loss in losses.items() if loss <= (1 + _ERROR_TOLERANCE) * min(losses.values()))


def _fit_robust_weights(design: np.ndarray, values: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Minimize a Huber loss, plus `penalties` on the squared weights, by iteratively reweighted least squares."""
    weighted = design
    for _ in range(_REWEIGHTING_COUNT):
        weights = np.linalg.solve(weighted.T @ design + np.diag(penalties), weighted.T @ values)
        errors = np.abs(values - design @ weights)
        knee = errors.sum() / max(len(errors), 1) / 2 + 1e-9
        weighted = design * (knee / np.maximum(errors, knee))[:, None]
    return weights


def _build_spread_design(design: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Build the features that predict the size of an error: the prediction, and how decisive the neighbours are."""
    bounded = centres.clip(-3, 3)
    return np.column_stack([np.ones(len(centres)), bounded, np.abs(bounded), np.abs(design[:, 4])])


def _predict_spreads(spread_design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.maximum((spread_design * weights).sum(axis=1), max(abs(weights[0]) / 4, 1e-9))


def _compute_quantiles(relative_errors: np.ndarray, coverages: np.ndarray) -> np.ndarray:
    """Return the median, lower and upper quantile of the newest `relative_errors` for each of `coverages`."""
    errors = relative_errors[-_MAX_CALIBRATION_SAMPLES:]
    levels = 0.5 + np.outer(coverages, [0, -0.5, 0.5])
    # This method places the quantile p at the rank p * (n + 1), which gives a new error that coverage.
    return np.quantile(errors, levels, method="weibull") if len(errors) else np.zeros_like(levels)


def _measure_quality(
    targets: np.ndarray, rows: np.ndarray, medians: np.ndarray, relative_errors: np.ndarray, coverage: float
) -> JsonObject:
    """Measure the validation `rows`. The coverage is that of the newer half, by the errors of the older half."""
    older_errors, newer_errors = np.split(relative_errors, [len(rows) // 2])
    [[_, lower_bound, upper_bound]] = _compute_quantiles(older_errors, np.array([coverage]))
    return {
        "held_out": len(rows),
        "mae": float(np.abs(medians - targets[rows]).mean()),
        "baseline_mae": float(np.abs(np.median(targets[: rows[0]]) - targets[rows]).mean()),
        "coverage": float(((newer_errors >= lower_bound) & (newer_errors <= upper_bound)).mean()),
    }
