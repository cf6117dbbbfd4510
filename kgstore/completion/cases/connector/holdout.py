"""Cross-validation of the connector ranker, which provides the data for its softmax scale and its calibration.

A new recording can be another run of a known process, the first run of a new process, or belong to no known connector.
So each labelled recording is held out in three ways: in a random fold, with the cluster of recordings that are most
similar to it, and with all recordings of its connector. Each result is weighted by the frequency of its kind.
Recordings that were left without a label, and are unlike the labelled ones, are further examples of the third kind.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import minimize
from scipy.sparse import csr_array, vstack
from scipy.spatial.distance import squareform
lazy from scipy.stats import mannwhitneyu

from kgstore.completion.cases.connector.recordings import Recordings
from kgstore.completion.cases.connector.scorer import LinearScorer
from kgstore.completion.cases.connector.segmentation import Segmentation, SoftmaxScale, segment_recording
from kgstore.ml.holdout import assign_folds

_FOLD_COUNT = 8
_MAX_QUERIES_PER_FOLD = 60
_NEW_PROCESS_WEIGHT = 0.15  # low, because holding out a whole cluster is harder than most new processes are
_CONCATENATION_WEIGHT = 0.2
_BLANK_SIGNIFICANCE = 0.01
_MIN_SCALE_SAMPLES = 20
# The weight of a result without labels in fitting the scale. It exceeds their frequency, so that a recording that is
# unlike every example gets a low estimate, where there are too few trials for the calibration to lower it.
_NULL_CLASS_WEIGHT = 0.3
_SCALE_PENALTY = 5  # on the squared log of each parameter's ratio to its default


class HeldOutResult(NamedTuple):
    """The segmentation of a recording by a scorer that was trained without it."""

    segmentation: Segmentation
    labels: list[int]  # the correct connectors; empty if the scorer knows none of them
    weight: float


class CrossValidation:
    """Holds out labelled recordings. The three methods share a random generator, so the order of calls matters.

    `examples` has the term counts of each projection of `data`, and `step_matrices` has a matrix for each case.
    """

    def __init__(
        self,
        data: Recordings,
        examples: csr_array,
        step_matrices: Sequence[csr_array],
        boundary_weights: np.ndarray,
        seed: int,
    ) -> None:
        self._examples, self._step_matrices, self._boundary_weights = examples, step_matrices, boundary_weights
        self._case_indices = np.array([projection.case_index for projection in data.projections])
        self._labels = np.array([projection.connector for projection in data.projections])
        self._unknown_rate = data.unknown_rate
        self._reviewed_cases = np.flatnonzero([case.iri in data.reviewed_iris for case in data.cases])
        self._connector_count = self._labels.max() + 1
        self._rng = np.random.default_rng(seed)
        # Pairs of held-out recordings, concatenated to simulate long ones. The first two methods add to it.
        self.concatenated_results: list[HeldOutResult] = []

    def hold_out_clusters(self, vectors: csr_array) -> list[HeldOutResult]:
        """Simulate new processes, whose runs are near duplicates, by clustering each connector's example `vectors`."""
        case_folds = np.zeros(len(self._step_matrices), np.int64)
        for connector in range(self._connector_count):
            rows = np.flatnonzero(self._labels == connector)
            clusters = np.ones(1, np.int64)
            if len(rows) > 1:
                distances = squareform(1 - (vectors[rows] @ vectors[rows].T).toarray(), checks=False)
                clusters = fcluster(linkage(distances, "average"), np.clip(len(rows) // 3, 2, _FOLD_COUNT), "maxclust")
            case_folds[self._case_indices[rows]] = (clusters + connector) % _FOLD_COUNT
        return list(self._hold_out_folds(case_folds, _NEW_PROCESS_WEIGHT))

    def hold_out_recordings(self) -> list[HeldOutResult]:
        """Simulate new runs of known processes, with random folds."""
        case_folds = assign_folds(len(self._step_matrices), _FOLD_COUNT, self._rng)
        return list(self._hold_out_folds(case_folds, 1 - _NEW_PROCESS_WEIGHT))

    def hold_out_connectors(self) -> list[HeldOutResult]:
        """Simulate recordings of unknown connectors. There are no results if the data has only one connector."""
        results = []
        for fold in range(min(_FOLD_COUNT, self._connector_count) if self._connector_count > 1 else 0):
            is_training = self._labels % _FOLD_COUNT != fold
            scorer = self._fit_scorer(is_training)
            cases = self._sample_cases(np.setdiff1d(self._case_indices[~is_training], self._case_indices[is_training]))
            results += [
                self._evaluate_recording(scorer, self._step_matrices[case], [], self._unknown_rate) for case in cases
            ]
        return results

    def _hold_out_folds(self, case_folds: np.ndarray, weight: float) -> Iterator[HeldOutResult]:
        for fold in np.unique(case_folds):
            is_training = case_folds[self._case_indices] != fold
            # A recording is skipped if the training folds lack one of its connectors.
            skipped_cases = self._case_indices[~np.isin(self._labels, self._labels[is_training])]
            cases = self._sample_cases(np.setdiff1d(self._case_indices[~is_training], skipped_cases))
            if not len(cases):
                continue
            scorer = self._fit_scorer(is_training)
            case_labels = [self._labels[self._case_indices == case].tolist() for case in cases]
            for case, labels in zip(cases, case_labels, strict=True):
                yield self._evaluate_recording(
                    scorer, self._step_matrices[case], labels, (1 - self._unknown_rate) * weight
                )
            for index in range(0, len(cases) - 1, 2):
                steps = vstack([self._step_matrices[case] for case in cases[index : index + 2]], format="csr")
                labels = case_labels[index] + case_labels[index + 1]
                self.concatenated_results.append(self._evaluate_recording(scorer, steps, labels, _CONCATENATION_WEIGHT))

    def _evaluate_recording(
        self, scorer: LinearScorer, steps: csr_array, labels: list[int], weight: float
    ) -> HeldOutResult:
        return HeldOutResult(segment_recording(scorer, self._boundary_weights, steps), labels, weight)

    def _fit_scorer(self, is_training: np.ndarray) -> LinearScorer:
        return LinearScorer.fit(self._examples[is_training], self._labels[is_training], self._connector_count)

    def _sample_cases(self, cases: np.ndarray) -> np.ndarray:
        return self._rng.permutation(np.setdiff1d(cases, self._reviewed_cases))[:_MAX_QUERIES_PER_FOLD]


def select_blank_results(blanks: Sequence[Segmentation], known_results: Sequence[HeldOutResult]) -> list[HeldOutResult]:
    """Return `blanks` as recordings of no connector if they score significantly lower than `known_results`.

    Otherwise they are like the labelled recordings, so they were merely not labelled, and the result is empty.
    """
    if not (blanks and known_results):
        return []
    blank_scores = [segmentation.recording_scores.max() for segmentation in blanks]
    known_scores = [result.segmentation.recording_scores.max() for result in known_results]
    if mannwhitneyu(blank_scores, known_scores, alternative="less").pvalue >= _BLANK_SIGNIFICANCE:
        return []
    return [HeldOutResult(segmentation, [], 1.0) for segmentation in blanks]


def fit_softmax_scale(results: Sequence[HeldOutResult]) -> SoftmaxScale:
    """Fit the scale to the `results` that have at most one label, by maximum likelihood with a prior at the default."""
    default_scale = SoftmaxScale()
    results = [result for result in results if len(result.labels) <= 1]
    scores = np.array([result.segmentation.recording_scores for result in results])
    labels = np.array([result.labels[0] if result.labels else -1 for result in results])  # -1 is the null class
    weights = np.array([result.weight if result.labels else _NULL_CLASS_WEIGHT for result in results])

    def compute_loss(log_ratios: np.ndarray) -> float:
        probabilities = SoftmaxScale(*(default_scale * np.exp(log_ratios))).compute_probabilities(scores)
        likelihoods = np.column_stack([probabilities, 1 - probabilities.sum(axis=1)])[np.arange(len(results)), labels]
        return float(_SCALE_PENALTY * log_ratios @ log_ratios - weights @ np.log(np.maximum(likelihoods, 1e-3)))

    if (labels >= 0).sum() < _MIN_SCALE_SAMPLES:
        return default_scale
    return SoftmaxScale(*(default_scale * np.exp(minimize(compute_loss, np.zeros(2), method="Nelder-Mead").x)).tolist())
