"""A conditional logit with a null outcome ("no candidate is correct"), which combines the features of candidates.

A design matrix has shape (sample_count, candidate_count, feature_count).
"""

from functools import cache

import numpy as np

from kgstore.ml.linear import minimize_newton
from kgstore.ml.logistic import compute_softmax_with_null

SMALL_SAMPLE_COUNT = 1000  # the stacker overfits fewer samples

_FOLD_COUNT = 4
_get_pair_indices = cache(np.triu_indices)


def expand_features(features: np.ndarray) -> np.ndarray:
    """Append the pairwise products of `features`, and a constant, along the last axis."""
    bounded = np.tanh(features)  # so that an outlier cannot make a product explode
    left, right = _get_pair_indices(features.shape[2])
    constant = np.ones_like(features[..., :1])
    return np.concatenate([features, bounded.take(left, 2) * bounded.take(right, 2), constant], axis=2)


def compute_log_odds(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each candidate's log-odds. Unlike a BLAS product, a row's result does not depend on the other rows."""
    return np.einsum("scf,f->sc", design, weights.astype(np.float32))


def fit_stacker(
    design: np.ndarray, is_correct: np.ndarray, prior: np.ndarray, l2_penalty: float, offset: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights, and the log-odds of `design` without `offset`, which a small sample has cross-validated.

    `is_correct` has shape (sample_count, candidate_count). `l2_penalty` applies to the distance of the weights from
    `prior`. `offset` is added to every candidate's log-odds.
    """
    weights = _fit_weights(design, is_correct, prior, l2_penalty, offset)
    log_odds = compute_log_odds(design, weights)
    for fold in range(_FOLD_COUNT if len(design) < SMALL_SAMPLE_COUNT else 0):
        in_fold = np.arange(len(design)) % _FOLD_COUNT == fold
        fold_weights = _fit_weights(design[~in_fold], is_correct[~in_fold], prior, l2_penalty, offset)
        log_odds[in_fold] = compute_log_odds(design[in_fold], fold_weights)
    return weights, log_odds


def _fit_weights(
    design: np.ndarray, is_correct: np.ndarray, prior: np.ndarray, l2_penalty: float, offset: float
) -> np.ndarray:
    matrix = design.reshape(-1, design.shape[2])

    def compute_scores(weights: np.ndarray) -> np.ndarray:
        return (matrix @ weights.astype(np.float32)).reshape(is_correct.shape).astype(np.float64) + offset

    def compute_loss(weights: np.ndarray) -> float:
        scores = compute_scores(weights)
        log_loss = np.logaddexp.reduce(scores, axis=1, initial=0).sum() - scores[is_correct].sum()
        return log_loss + l2_penalty / 2 * ((weights - prior) ** 2).sum()

    def compute_derivatives(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = compute_softmax_with_null(compute_scores(weights)).astype(np.float32)
        expected_features = (probabilities[:, None, :] @ design)[:, 0]
        weighted = matrix * np.sqrt(probabilities).reshape(-1, 1)
        hessian = weighted.T @ weighted - expected_features.T @ expected_features + l2_penalty * np.eye(len(prior))
        return (probabilities - is_correct).ravel() @ matrix + l2_penalty * (weights - prior), hessian

    return minimize_newton(
        compute_derivatives, prior, max_iterations=20, compute_loss=compute_loss, decrement_tolerance=1
    )
