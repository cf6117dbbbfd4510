"""Holdout splits and evaluation metrics."""

import numpy as np
import pytest
from sklearn.calibration import calibration_curve

from kgstore.ml.holdout import assign_folds, assign_group_folds, split_newest
from kgstore.ml.metrics import compute_bootstrap_interval, compute_calibration_metrics, compute_ranking_metrics


def test_folds_are_balanced():
    assert np.bincount(assign_folds(11, 3, np.random.default_rng(0))).tolist() == [4, 4, 3]


def test_group_folds_keep_groups_whole():
    folds = assign_group_folds(np.tile([5, 9, 70, 71], 3), 2, seed=0)
    assert folds.tolist() == folds[:4].tolist() * 3
    assert np.bincount(folds).tolist() == [6, 6]


def test_split_newest_allows_empty_holdout():
    assert split_newest("abc", 1) == (["a", "b"], ["c"])
    assert split_newest("abc", 0) == (["a", "b", "c"], [])


def test_ranking_metrics_count_infinite_rank_as_miss():
    metrics = compute_ranking_metrics(np.array([1, 2, 4, np.inf]))
    assert metrics == {"mrr": 1.75 / 4, "hits@1": 0.25, "hits@3": 0.5, "hits@10": 0.75}


def test_calibration_error_and_brier_skill():
    metrics = compute_calibration_metrics(np.array([0.95, 0.95, 0.15, 0.15]), np.array([True, True, False, False]))
    assert (metrics["ece"], metrics["brier_skill"]) == pytest.approx((0.1, 0.95))


def test_reliability_bins_match_scikit_learn():
    confidences, draws = np.random.default_rng(0).random((2, 500))
    is_correct = draws < confidences**2
    bins = compute_calibration_metrics(confidences, is_correct)["reliability"]
    accuracies, mean_confidences = calibration_curve(is_correct, confidences, n_bins=10, strategy="uniform")
    assert [bin_["right"] for bin_ in bins] == pytest.approx(accuracies)
    assert [bin_["confidence"] for bin_ in bins] == pytest.approx(mean_confidences)


def test_bootstrap_interval_is_wider_for_clustered_scores():
    scores = np.repeat(np.random.default_rng(0).random(10), 50)
    independent = compute_bootstrap_interval(scores, np.arange(500), 0)
    clustered = compute_bootstrap_interval(scores, np.arange(500) // 50, 0)
    assert np.ptp(clustered) > 4 * np.ptp(independent)
