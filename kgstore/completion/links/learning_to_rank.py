"""Learning to rank the candidates of held-out queries, with a linear model or with boosted trees.

Each candidate has *prior odds*, a heuristic estimate. A model learns a correction to add to their logarithm.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgstore.ml.arrays import Arrays
from kgstore.ml.boosting import Objective, sample_negatives, train_forest
from kgstore.ml.linear import minimize_newton

_HARD_NEGATIVE_COUNT = 8  # the top negatives of a query, which are always sampled, plus two for each answer
_MIN_POSITIVES = 30
_MAX_BOOSTING_ROUNDS = 200
_L2_PENALTY = 10.0


class QueryGroup(NamedTuple):
    """The training rows of one query: its correct candidates, and a sample of the wrong ones."""

    features: np.ndarray  # shape (row_count, feature_count)
    is_correct: np.ndarray
    initial_scores: np.ndarray  # the log of the prior odds, times the number of candidates that the row represents
    missed_count: int  # answers that were not among the candidates


def sample_query_group(
    features: np.ndarray,
    prior_odds: np.ndarray,
    is_correct: np.ndarray,
    answer_count: int,
    negative_weights: np.ndarray,
    rng: np.random.Generator,
) -> QueryGroup:
    """Select the training rows of a query that has `answer_count` answers. The arrays have a row for each candidate.

    A wrong candidate is sampled with a probability inversely proportional to its rank by `prior_odds`. Its element of
    `negative_weights` is its weight as a negative example, and 0 excludes it.
    """
    negatives = np.argsort(-prior_odds, kind="stable")
    negatives = negatives[(negative_weights[negatives] > 0) & ~is_correct[negatives]]
    probabilities = np.minimum(1, (_HARD_NEGATIVE_COUNT + 2 * answer_count) / np.arange(1, len(negatives) + 1))
    is_sampled = sample_negatives(is_correct[negatives], probabilities, rng)
    rows = np.append(np.flatnonzero(is_correct), negatives[is_sampled])
    weights = np.append(np.ones(is_correct.sum()), negative_weights[negatives[is_sampled]] / probabilities[is_sampled])
    missed_count = answer_count - int(is_correct.sum())
    return QueryGroup(features[rows], is_correct[rows], np.log(prior_odds[rows] * weights), missed_count)


def fit_linear_ranker(groups: Sequence[QueryGroup], feature_count: int) -> np.ndarray:
    """Return float32 weights whose product with the features is the correction. They are 0 if `groups` is too small."""
    if not _has_enough_positives(groups):
        return np.zeros(feature_count, dtype=np.float32)
    features, is_correct, initial_scores = _concatenate_groups(groups)
    objective, features = _build_filtered_softmax_objective(groups, is_correct), features.astype(np.float64)

    def compute_derivatives(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gradient, curvature = objective(initial_scores + features @ weights, None)
        hessian = (features.T * curvature) @ features + _L2_PENALTY * np.eye(feature_count)
        return gradient @ features + _L2_PENALTY * weights, hessian

    weights = minimize_newton(compute_derivatives, np.zeros(feature_count), max_iterations=20, max_step=0.5)
    return weights.astype(np.float32)


def fit_boosted_ranker(groups: Sequence[QueryGroup], monotone_columns: Sequence[int], seed: int) -> Arrays:
    """Return a forest whose score is the correction, or no arrays if `groups` is too small.

    The score never falls as a feature in `monotone_columns` rises.
    """
    if not _has_enough_positives(groups):
        return {}
    features, is_correct, initial_scores = _concatenate_groups(groups)
    return train_forest(
        features,
        is_correct,
        rounds=min(_MAX_BOOSTING_ROUNDS, 50 + len(groups) // 20),
        seed=seed,
        initial_scores=initial_scores,
        objective=_build_filtered_softmax_objective(groups, is_correct),
        monotone_constraints=[int(column in monotone_columns) for column in range(features.shape[1])],
        learning_rate=0.06,
        num_leaves=24,
        min_data_in_leaf=40,
        lambda_l2=10.0,
        feature_fraction=0.4,
        max_bin=127,
        max_delta_step=2.0,
    )


def _has_enough_positives(groups: Sequence[QueryGroup]) -> bool:
    return sum(group.is_correct.sum() for group in groups) >= _MIN_POSITIVES


def _concatenate_groups(groups: Sequence[QueryGroup]) -> list[np.ndarray]:
    columns = zip(*((group.features, group.is_correct, group.initial_scores) for group in groups), strict=True)
    return [np.concatenate(arrays) for arrays in columns]


def _build_filtered_softmax_objective(groups: Sequence[QueryGroup], is_correct: np.ndarray) -> Objective:
    """Build a cross-entropy with one softmax for each answer, as in a filtered ranking.

    It runs over that answer, the query's wrong candidates, and a "no answer" option with score 0. For an answer that
    was not a candidate, that option is the correct one.
    """
    group_ids = np.repeat(np.arange(len(groups)), [len(group.is_correct) for group in groups])
    missed_counts, positives = np.array([group.missed_count for group in groups]), np.flatnonzero(is_correct)
    positive_groups = group_ids[positives]

    def compute_derivatives(scores: np.ndarray, _dataset: object) -> tuple[np.ndarray, np.ndarray]:
        odds = np.exp(np.minimum(scores, 30.0))
        negative_odds = 1 + np.bincount(group_ids, odds * ~is_correct, len(groups))
        normalizers = 1 / (odds[positives] + negative_odds[positive_groups])
        # A negative takes part in every softmax of its query, so its derivatives sum over their normalizers.
        normalizer_sums, squared_sums = (
            np.bincount(positive_groups, normalizers**power, len(groups)) + missed_counts / negative_odds**power
            for power in (1, 2)
        )
        gradient = odds * normalizer_sums[group_ids]
        curvature = gradient - odds * odds * squared_sums[group_ids]
        probabilities = odds[positives] * normalizers
        gradient[positives], curvature[positives] = probabilities - 1, probabilities * (1 - probabilities)
        return gradient, np.maximum(curvature, 1e-9)

    return compute_derivatives
