"""Evaluation metrics: ranking quality, calibration of confidences, and bootstrap confidence intervals."""

from typing import TypedDict

import numpy as np

_BIN_COUNT = 10
_RESAMPLE_COUNT = 1000


class ReliabilityBin(TypedDict):
    """One non-empty bin of a reliability diagram."""

    count: int
    confidence: float  # the mean confidence
    right: float  # the fraction of correct predictions


class CalibrationMetrics(TypedDict):
    """How well confidences match accuracy. The scores are None if there are no predictions."""

    ece: float | None  # expected calibration error
    brier_skill: float | None  # 1 is perfect, and 0 is no better than a constant confidence
    reliability: list[ReliabilityBin]


def compute_rank_scores(ranks: np.ndarray) -> dict[str, np.ndarray]:
    """Compute each query's reciprocal rank and hits at 1, 3 and 10. `ranks` start at 1; a miss is infinite."""
    return {"mrr": 1 / ranks, **{f"hits@{k}": (ranks <= k).astype(float) for k in (1, 3, 10)}}


def compute_ranking_metrics(ranks: np.ndarray) -> dict[str, float]:
    """Compute the mean reciprocal rank (MRR) and Hits@k of `ranks`: the means of `compute_rank_scores`."""
    return {name: float(scores.mean()) for name, scores in compute_rank_scores(ranks).items()}


def compute_calibration_metrics(confidences: np.ndarray, is_correct: np.ndarray) -> CalibrationMetrics:
    """Compute the expected calibration error, the Brier skill score and the reliability bins.

    `confidences` (in [0, 1]) and `is_correct` have shape (prediction_count,). The ten bins have equal width.
    """
    if not len(confidences):
        return {"ece": None, "brier_skill": None, "reliability": []}
    bins = np.minimum((confidences * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    bin_counts, confidence_sums, correct_counts = (
        np.bincount(bins, weights, _BIN_COUNT) for weights in (None, confidences, is_correct.astype(float))
    )
    accuracy, brier_score = is_correct.mean(), ((confidences - is_correct) ** 2).mean()
    return {
        "ece": float(np.abs(confidence_sums - correct_counts).sum() / len(confidences)),
        "brier_skill": float(1 - brier_score / (accuracy * (1 - accuracy))) if 0 < accuracy < 1 else 0.0,
        "reliability": [
            {"count": int(count), "confidence": float(confidence_sum / count), "right": float(correct_count / count)}
            for count, confidence_sum, correct_count in zip(bin_counts, confidence_sums, correct_counts, strict=True)
            if count
        ],
    }


def compute_bootstrap_interval(scores: np.ndarray, groups: np.ndarray, seed: int) -> tuple[float, float]:
    """Compute the 95% percentile interval of the mean of `scores`, by a cluster bootstrap.

    `groups` has each score's cluster, numbered from 0. Clusters are resampled whole, as their scores are correlated.
    """
    group_sums, group_sizes = np.bincount(groups, scores), np.bincount(groups)
    rng = np.random.default_rng(seed)
    resamples = (rng.integers(len(group_sizes), size=len(group_sizes)) for _ in range(_RESAMPLE_COUNT))
    means = [group_sums[resample].sum() / group_sizes[resample].sum() for resample in resamples]
    lower_bound, upper_bound = np.percentile(means, [2.5, 97.5])
    return float(lower_bound), float(upper_bound)
