"""A calibrated classifier of text and columns, in two stages that are each a `stacker`.

The *text stage* combines the scores of the `text_models`, and their pairwise products. The *column stage* adds to its
log-odds how much more frequent each class is in the sample's groups (see `columns`) than overall.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.fields.columns import (
    STATISTIC_COUNT,
    GroupStatistics,
    Partition,
    encode_groups,
    select_partitions,
)
from kgstore.completion.fields.inputs import TEXT_COLUMN, Inputs
from kgstore.completion.fields.stacker import SMALL_SAMPLE_COUNT, compute_log_odds, expand_features, fit_stacker
from kgstore.completion.fields.text_models import (
    SampleWeights,
    TextModels,
    TextScores,
    TextTrainer,
    Vectors,
    count_all_features,
)
from kgstore.completion.fields.tfidf import Channel, FeatureCounts, TextIndex
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.ml.knn import Neighbours
from kgstore.ml.logistic import compute_softmax_with_null
from kgstore.ml.string_table import StringTable
from kgstore.runtime.memory import pause_garbage_collection

# The C of the SVMs. Noisier labels need a lower one, and ordinal classes are noisy.
_ERROR_COST, _ORDINAL_ERROR_COST = 0.5, 0.07
# The reviews of a class may together weigh as much as this many samples, or as this fraction of the class's samples.
_REVIEW_WEIGHT_LIMIT, _REVIEW_FRACTION_LIMIT = 5, 0.05
_MAX_VALIDATION_SAMPLES = 2500
_CANDIDATE_COUNT, _TRAINING_CANDIDATE_COUNT = 20, 10  # the classes of each sample that the stages score
_COLUMN_SELECTION_WEIGHT = 0.5  # of a class's largest log-ratio in a group, when candidates are selected

# The text stage's prior mean, which is its result without training data: the weight of the long-term SVM's score, and
# the intercept. All other weights have the prior mean 0.
_PRIOR_SCORE_WEIGHT, _PRIOR_INTERCEPT = 4.0, 3.0
# The text stage's penalty is strong for a small validation set or for noisy ordinal classes, and weak otherwise.
_STRONG_L2_PENALTY, _WEAK_L2_PENALTY = 6.0, 1.0
# More samples do not make the columns' effects more stable over time, so this penalty grows with their number.
_MIN_COLUMN_L2_PENALTY, _COLUMN_L2_PENALTY_PER_SAMPLE = 15.0, 0.04
_FIRST_GROUP_FEATURE = 3  # in the column stage, after the text stage's log-odds, the class's log prior and a constant
# The log-ratios, and the novelty of the group. A new project, say, makes it likely that no known class is correct.
_PARTITION_FEATURE_COUNT = STATISTIC_COUNT + 1
_NOVELTY_SCALE = 3.0
# The stages were fitted on a shorter history, in which rare classes scored lower than they do in the final models.
_RARE_CLASS_BONUS = 0.05
_EXHAUSTIVE_LOG_ODDS = 25.0  # suppresses the null outcome where the candidates are all possible classes

# A class with few samples is also recognized by its description. Without any sample, it gains up to
# _MAX_DESCRIPTION_LOG_ODDS, and three quarters of that at the cosine _DESCRIPTION_COSINE_SCALE.
_MIN_ESTABLISHED_CLASS_SIZE = 4
_DESCRIPTION_CHANNEL_WEIGHTS = {Channel.TERMS: 0.8, Channel.HEAD_NGRAMS: 0.2}
_MAX_DESCRIPTION_LOG_ODDS, _DESCRIPTION_COSINE_SCALE = 12.0, 0.25
# A class without samples cannot be calibrated. This is below the confidence at which triage offers a template alone.
_MAX_UNSEEN_CLASS_CONFIDENCE = 0.75


@dataclass
class ClassLabels:
    """The classes of the training samples."""

    indices: np.ndarray  # each sample's index into `names`
    names: Sequence[str]
    magnitudes: np.ndarray | None = None  # for ordinal classes: each sample's standardized value on their scale
    descriptions: Sequence[str] = ()  # a text for each class, or none


class Classification(NamedTuple):
    """The classifier's output, with a row for each sample."""

    classes: np.ndarray  # the candidate classes, most probable first
    confidences: np.ndarray
    # What the text stage, and then each column, adds to a candidate's log-odds beyond its class's frequency.
    contributions: np.ndarray  # of shape (sample_count, candidate_count, 1 + column_count)
    neighbours: Neighbours
    vectors: Vectors


@pause_garbage_collection()
def fit_classifier(inputs: Inputs, labels: ClassLabels, reviewed_count: int, seed: int) -> Fitted:
    """Train a `Classifier` on `inputs`, oldest first, of which reviewers labelled the last `reviewed_count`."""
    sample_count, class_count = len(labels.indices), len(labels.names)
    source_count = sample_count - reviewed_count
    order = np.append(_choose_order(labels.indices[:source_count], seed), np.arange(source_count, sample_count))
    inputs, classes = inputs.select_rows(order), labels.indices[order].astype(np.int32)
    trainer, arrays = _build_text_trainer(inputs, labels, order, seed)
    one_hot = _encode_one_hot(classes, class_count)
    partitions = select_partitions(inputs.columns[:source_count], inputs.is_numeric, one_hot[:source_count])
    codes, review_weights = encode_groups(inputs.columns, partitions), _compute_review_weights(labels, source_count)
    arrays |= {"classes": classes, "order": order, "codes": codes, "review_weights": review_weights}
    validation_count = min(source_count - source_count // (2 if source_count > 400 else 3), _MAX_VALIDATION_SAMPLES)
    blocks = [
        _CandidateBuilder(arrays, one_hot, weights).build_candidates(scores, codes[rows], _TRAINING_CANDIDATE_COUNT)
        for rows, weights, scores in trainer.iter_validation_blocks(source_count, validation_count, review_weights)
    ]
    candidates = _Candidates(*map(np.concatenate, zip(*blocks, strict=True)))
    validation_rows = np.arange(source_count - len(candidates.classes), source_count)
    is_correct = candidates.classes == classes[validation_rows, None]

    is_exhaustive = labels.magnitudes is not None and class_count <= _TRAINING_CANDIDATE_COUNT
    offset = _EXHAUSTIVE_LOG_ODDS * is_exhaustive
    prior = np.zeros(candidates.text_design.shape[2])
    prior[[0, -1]] = _PRIOR_SCORE_WEIGHT, _PRIOR_INTERCEPT
    l2_penalty = _STRONG_L2_PENALTY if len(is_correct) < SMALL_SAMPLE_COUNT or is_exhaustive else _WEAK_L2_PENALTY
    arrays["text_weights"], candidates.column_design[:, :, 0] = fit_stacker(
        candidates.text_design, is_correct, prior, l2_penalty, offset
    )
    arrays |= {"validation_design": candidates.column_design, "validation_is_correct": is_correct}
    arrays["column_weights"], trials = _fit_column_stage(arrays, partitions, offset, frozenset())
    calibration = Calibration.fit(trials)
    answered_trials = [
        Trial(trial.estimates, trial.correct, time=trial.time, answer=labels.names[index])
        for trial, index in zip(trials, classes[validation_rows].tolist(), strict=True)
    ]
    arrays |= trainer.arrays | add_prefix("names", StringTable.build_arrays(labels.names))
    meta = {
        "curves": calibration.curves,
        "is_exhaustive": is_exhaustive,
        "partitions": partitions,
        "dense_columns": inputs.find_dense_columns(validation_rows),
    }
    return Fitted(arrays, meta, calibration.is_fitted, calibration.quality(answered_trials))


class Classifier:
    """Classify samples with the model that `fit_classifier` returned."""

    def __init__(self, fitted: Fitted) -> None:
        arrays = self._arrays = {name: np.asarray(array) for name, array in fitted.arrays.items()}
        self._meta = fitted.meta
        self.class_names = list(StringTable(fitted.get_arrays("names")))
        self.labels = arrays["classes"]  # of the training samples, by their index as neighbours
        self.training_order = arrays["order"]  # for each of `labels`, its index in the training set
        self.class_sizes = np.bincount(self.labels, minlength=len(self.class_names))
        self.is_new_class = self.class_sizes < _MIN_ESTABLISHED_CLASS_SIZE
        index_arrays = fitted.get_arrays("description_index")
        self.description_index = TextIndex(index_arrays) if index_arrays else None
        self.text_models = TextModels(fitted, len(self.labels))
        log_sizes = np.log1p(self.class_sizes)
        self._class_bonuses = _RARE_CLASS_BONUS * (np.average(log_sizes, weights=self.class_sizes + 1) - log_sizes)
        weights = SampleWeights.compute_weights(
            len(self.labels) - len(arrays["review_weights"]), arrays["review_weights"]
        )
        self._builder = _CandidateBuilder(arrays, _encode_one_hot(self.labels, len(self.class_names)), weights)
        self._offset = _EXHAUSTIVE_LOG_ODDS * fitted.meta["is_exhaustive"]
        self._get_column_stage = lru_cache(256)(self._build_column_stage)

    def classify_inputs(self, inputs: Inputs) -> Classification:
        """Rank up to 20 classes for each sample of `inputs`."""
        counts, partitions = count_all_features(inputs.texts, inputs.tags), self._meta["partitions"]
        vectors, offsets = self.text_models.vectorize_counts(counts), self._compute_offsets(counts, len(inputs.texts))
        scores = self.text_models.score_rows(vectors, np.arange(len(inputs.texts)))
        codes = encode_groups(inputs.columns, partitions)
        classes, text_design, design = self._builder.build_candidates(scores, codes, _CANDIDATE_COUNT, offsets)
        design[:, :, 0] = compute_log_odds(text_design, self._arrays["text_weights"])
        log_odds = np.take_along_axis(offsets, classes, 1) + self._offset
        confidences, contributions = np.empty(classes.shape), np.empty((*classes.shape, 1 + inputs.columns.shape[1]))
        for missing_columns, rows in inputs.group_by_missing_columns(self._meta["dense_columns"]).items():
            weights, calibration = self._get_column_stage(missing_columns)
            estimates = compute_softmax_with_null(compute_log_odds(design[rows], weights) + log_odds[rows])
            order = np.argsort(-estimates, axis=1, kind="stable")
            classes[rows] = np.take_along_axis(classes[rows], order, 1)
            confidences[rows] = calibration.confidences(np.take_along_axis(estimates, order, 1))
            parts = _split_log_odds(design[rows], weights, partitions, inputs.columns.shape[1])
            contributions[rows] = np.take_along_axis(parts, order[:, :, None], 1)
        max_confidences = np.where(self.class_sizes[classes] == 0, _MAX_UNSEEN_CLASS_CONFIDENCE, 1)
        confidences = np.minimum.accumulate(np.minimum(confidences, max_confidences), axis=1)
        if self._offset:
            confidences /= confidences.sum(axis=1, keepdims=True)
        return Classification(classes, confidences, contributions, scores.neighbours, vectors)

    def _build_column_stage(self, missing_columns: frozenset[int]) -> tuple[np.ndarray, Calibration]:
        if not missing_columns:
            return self._arrays["column_weights"], Calibration(self._meta["curves"])
        weights, trials = _fit_column_stage(self._arrays, self._meta["partitions"], self._offset, missing_columns)
        return weights, Calibration.fit(trials)

    def _compute_offsets(self, counts: Sequence[FeatureCounts], text_count: int) -> np.ndarray:
        """Compute the log-odds to add for each text and class.

        The text models know little of a new class, so it gains by the similarity of its description to the text.
        """
        offsets = np.tile(self._class_bonuses.astype(np.float32), (text_count, 1))
        if index := self.description_index:
            rows = np.arange(text_count)
            classes, cosines = index.find_neighbours(index.vectorizer.transform(counts), rows, 5, self.is_new_class)
            gains = _MAX_DESCRIPTION_LOG_ODDS * np.tanh(cosines / _DESCRIPTION_COSINE_SCALE)
            np.add.at(offsets, (rows[:, None], classes), gains / (1 + self.class_sizes[classes]) ** 2)
        return offsets


class _Candidates(NamedTuple):
    classes: np.ndarray  # of shape (sample_count, candidate_count)
    text_design: np.ndarray
    column_design: np.ndarray  # its first feature, the text stage's log-odds, is the caller's to set


class _CandidateBuilder:
    """Selects candidate classes and builds their features, from the training samples that `weights` has."""

    def __init__(self, arrays: Arrays, one_hot: csr_array, weights: SampleWeights) -> None:
        self._class_count = class_count = one_hot.shape[1]
        self._class_magnitudes = arrays.get("class_magnitudes")
        # The index also holds the class descriptions, which are never returned as neighbours.
        self._labels = np.append(arrays["classes"], np.full(class_count, -1))
        self._statistics = GroupStatistics(arrays["codes"], one_hot, weights)
        self._log_priors = [
            np.log((one_hot[: len(values)].T @ values + 0.3) / (values.sum() + 0.3 * class_count))
            for values in (weights.long_term, weights.recent)
        ]

    def build_candidates(
        self, scores: TextScores, codes: np.ndarray, candidate_count: int, offsets: np.ndarray | float = 0.0
    ) -> _Candidates:
        """Select the classes with the highest SVM scores, log-ratios in the groups of `codes`, and `offsets`."""
        compute_log_ratios = partial(self._compute_log_ratios, codes)
        selection_scores = (2 * scores.long_term + scores.recent)[:, : self._class_count] + offsets
        max_log_ratios = np.zeros_like(selection_scores)
        for partition in range(codes.shape[1]):
            np.maximum(max_log_ratios, compute_log_ratios(partition).max(axis=1), out=max_log_ratios)
        selection_scores += _COLUMN_SELECTION_WEIGHT * max_log_ratios
        classes = np.argsort(-selection_scores, axis=1, kind="stable")[:, :candidate_count]
        features = [np.zeros(classes.shape), self._log_priors[0][classes], np.ones(classes.shape)]
        for partition in range(codes.shape[1]):
            features += list(np.take_along_axis(compute_log_ratios(partition), classes[:, None], 2).swapaxes(0, 1))
            novelty = _NOVELTY_SCALE * self._statistics.compute_novelty(codes, partition)
            features.append(np.broadcast_to(novelty[:, None], classes.shape))
        return _Candidates(classes, self._build_text_design(scores, classes), np.stack(features, 2, dtype=np.float32))

    def _compute_log_ratios(self, codes: np.ndarray, partition: int) -> np.ndarray:
        return np.log(np.divide(*self._statistics.compute_means(codes, partition)), dtype=np.float32)

    def _build_text_design(self, scores: TextScores, classes: np.ndarray) -> np.ndarray:
        """Build the design matrix of the text stage for the candidate `classes`.

        The features are the two SVM scores; a soft and a sharp vote of the neighbours; the similarity of the class's
        nearest neighbour and of the nearest of all; and the long-term and recent log priors. Ordinal classes add the
        class's mean magnitude, its square, and its products with the two predicted magnitudes.
        """
        long_term, recent, neighbours = scores
        # These two broadcast to (sample_count, candidate_count, neighbour_count).
        cosines = neighbours.similarities[:, None, :]
        has_class = self._labels[neighbours.indices][:, None, :] == classes[:, :, None]
        max_cosine = cosines[:, :, 0]
        features = [np.take_along_axis(values, classes, 1) for values in (long_term, recent)]
        for votes in (cosines**2, cosines * (cosines / np.maximum(max_cosine[:, :, None], 1e-6)) ** 8):
            features.append((has_class * votes).sum(axis=2) / (votes.sum(axis=2) + 0.02))
        features += [(has_class * cosines).max(axis=2), max_cosine, *(prior[classes] / 4 for prior in self._log_priors)]
        if self._class_magnitudes is not None:
            magnitudes = self._class_magnitudes[classes]
            features += [magnitudes, magnitudes**2, magnitudes * long_term[:, -1:], magnitudes * recent[:, -1:]]
        return expand_features(np.stack(np.broadcast_arrays(*features), axis=2, dtype=np.float32))


def _build_text_trainer(
    inputs: Inputs, labels: ClassLabels, order: np.ndarray, seed: int
) -> tuple[TextTrainer, Arrays]:
    """Return the trainer of `inputs`, which are in `order`, and the arrays for the magnitudes and the descriptions."""
    classes, class_count, descriptions = labels.indices[order], len(labels.names), labels.descriptions
    # Each description is one more sample of its class.
    texts = [*inputs.texts, *descriptions]
    tags = {channel: [*rows, *[()] * len(descriptions)] for channel, rows in inputs.tags.items()}
    targets = np.full((len(texts), class_count), -1, np.float32)
    targets[np.arange(len(texts)), np.append(classes, np.arange(len(descriptions)))] = 1
    arrays: Arrays = {}
    if labels.magnitudes is not None:  # one more target, which gets a ridge regression
        magnitudes = labels.magnitudes[order]
        targets = np.column_stack([targets, magnitudes.astype(np.float32)])
        class_means = np.bincount(classes, magnitudes, class_count) / np.bincount(classes, minlength=class_count)
        arrays["class_magnitudes"] = class_means.astype(np.float32)
    if descriptions:
        index_arrays, _ = TextIndex.fit(count_all_features(descriptions, {}), _DESCRIPTION_CHANNEL_WEIGHTS)
        arrays |= add_prefix("description_index", index_arrays)
    error_cost = _ERROR_COST if labels.magnitudes is None else _ORDINAL_ERROR_COST
    return TextTrainer(texts, tags, targets, class_count, error_cost, seed), arrays


def _fit_column_stage(
    arrays: Arrays, partitions: Sequence[Partition], offset: float, missing_columns: frozenset[int]
) -> tuple[np.ndarray, list[Trial]]:
    """Return the stage's weights without `missing_columns`, and its rankings of the validation samples."""
    is_known = np.array([missing_columns.isdisjoint(partition["columns"]) for partition in partitions], bool)
    is_used = np.append([TEXT_COLUMN not in missing_columns, True, True], is_known.repeat(_PARTITION_FEATURE_COUNT))
    design, is_correct = arrays["validation_design"][:, :, is_used], arrays["validation_is_correct"]
    weights, prior = np.zeros(len(is_used)), np.eye(is_used.sum())[0]
    if is_known.any() or not is_used[0]:
        l2_penalty = max(_MIN_COLUMN_L2_PENALTY, _COLUMN_L2_PENALTY_PER_SAMPLE * len(design))
        weights[is_used], log_odds = fit_stacker(design, is_correct, prior, l2_penalty, offset)
    else:
        weights[is_used], log_odds = prior, design[:, :, 0]
    estimates = compute_softmax_with_null(log_odds + offset)
    orders = np.argsort(-estimates, axis=1, kind="stable")
    return weights, [Trial(estimates[row, order], is_correct[row, order], time=row) for row, order in enumerate(orders)]


def _split_log_odds(
    design: np.ndarray, weights: np.ndarray, partitions: Sequence[Partition], column_count: int
) -> np.ndarray:
    """Return `Classification.contributions`. The columns of a pair share its part equally."""
    parts = np.zeros((*design.shape[:2], 1 + column_count))
    parts[:, :, 0] = weights[0] * (design[:, :, 0] - design[:, :, 1])
    terms = (
        (design * weights)[:, :, _FIRST_GROUP_FEATURE:]
        .reshape(*design.shape[:2], -1, _PARTITION_FEATURE_COUNT)
        .sum(axis=3)
    )
    for index, partition in enumerate(partitions):
        for column in partition["columns"]:
            parts[:, :, 1 + column] += terms[:, :, index] / len(partition["columns"])
    return parts


def _encode_one_hot(classes: np.ndarray, class_count: int) -> csr_array:
    return csr_array((np.ones(len(classes)), classes, np.arange(len(classes) + 1)), (len(classes), class_count))


def _compute_review_weights(labels: ClassLabels, source_count: int) -> np.ndarray:
    """Weight each reviewed sample in (0, 1], so that reviews that favour a class hardly change its frequency.

    A class's reviews have full weight up to the limits, or up to the number that a representative sample would have.
    """
    source_labels, reviewed_labels = np.split(labels.indices, [source_count])
    class_sizes = np.bincount(source_labels, minlength=len(labels.names))
    representative_counts = len(reviewed_labels) * (class_sizes + 1) / (class_sizes + 1).sum()
    limits = np.maximum(representative_counts, _REVIEW_FRACTION_LIMIT * class_sizes).clip(_REVIEW_WEIGHT_LIMIT)
    return np.minimum(1, limits[reviewed_labels] / np.bincount(reviewed_labels)[reviewed_labels])


def _choose_order(labels: np.ndarray, seed: int) -> np.ndarray:
    """Keep the samples' order, or shuffle them if `labels` look sorted by class: such an order is not chronological."""
    frequencies = np.bincount(labels) / max(1, len(labels))
    change_count, expected_change_count = (np.diff(labels) != 0).sum(), len(labels) * (1 - (frequencies**2).sum())
    is_sorted = change_count < max(0.3 * expected_change_count, len(frequencies))
    return np.random.default_rng(seed).permutation(len(labels)) if is_sorted else np.arange(len(labels))
