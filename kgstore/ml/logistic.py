"""Conversions between scores (log-odds) and probabilities: logit, sigmoid and softmax.

A softmax "with a null outcome" adds one outcome with the fixed score 0, which stands for "no candidate is correct".
The candidates' probabilities then sum to less than 1.
"""

from collections.abc import Sequence

import numpy as np

_MAX_LOG_ODDS = 60.0  # its exponential still fits a float32
_MAX_GROUP_SCORE = 50.0
_MIN_PROBABILITY = 1e-6


def logit(probabilities: np.ndarray) -> np.ndarray:
    """Convert `probabilities` to float64 log-odds. They are clipped to [1e-6, 1 - 1e-6], so the result is finite."""
    probabilities = np.clip(probabilities.astype(np.float64), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(probabilities / (1 - probabilities))


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """Convert `log_odds` to probabilities, without overflow for large negative values."""
    return 1 / (1 + np.exp(-np.maximum(log_odds, -_MAX_LOG_ODDS)))


def compute_log_softmax(scores: np.ndarray) -> np.ndarray:
    """Compute the float64 log-softmax of the vector `scores`, which may be empty."""
    shifted = scores.astype(np.float64) - scores.max(initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum() or 1.0)


def compute_softmax_with_null(log_odds: np.ndarray) -> np.ndarray:
    """Compute the float64 softmax with a null outcome along the last axis of `log_odds`."""
    odds = np.exp(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS), dtype=np.float64)
    return odds / (1 + odds.sum(axis=-1, keepdims=True))


def compute_group_softmax(scores: np.ndarray, group_sizes: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """Compute the softmax with a null outcome within each group of the vector `scores`.

    The groups are consecutive and have the lengths `group_sizes`. By default all scores form one group.
    """
    sizes = np.asarray([len(scores)] if group_sizes is None else group_sizes)
    return compute_softmax_by_id(scores, np.repeat(np.arange(len(sizes)), sizes))


def compute_softmax_by_id(scores: np.ndarray, group_ids: np.ndarray) -> np.ndarray:
    """Compute the softmax with a null outcome among the `scores` that have equal `group_ids` (integers from 0)."""
    odds = np.exp(np.minimum(scores, _MAX_GROUP_SCORE))
    return odds / (1 + np.bincount(group_ids, odds))[group_ids]
