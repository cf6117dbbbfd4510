"""Solvers for linear models with few, dense features: Newton's method, logistic regression and conditional logit."""

from collections.abc import Callable

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

from kgstore.ml.logistic import sigmoid

_MIN_LINE_SEARCH_STEP = 1e-4


def minimize_newton(
    compute_derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    initial_weights: np.ndarray,
    *,
    max_iterations: int,
    max_step: float = np.inf,
    compute_loss: Callable[[np.ndarray], float] | None = None,
    step_tolerance: float = 0.0,
    decrement_tolerance: float = -np.inf,
) -> np.ndarray:
    """Minimize a convex loss by Newton's method from `initial_weights`, and return the final weights.

    `compute_derivatives(weights)` returns the gradient and the Hessian. A step is scaled down so that no weight changes
    by more than `max_step`. With `compute_loss`, it is also halved until the loss does not rise.

    Iteration stops after a full Newton step whose largest component is below `step_tolerance`, or before one whose
    squared Newton decrement (step · gradient) is below `decrement_tolerance`.
    """
    weights = initial_weights
    loss = compute_loss(weights) if compute_loss else np.inf
    for _ in range(max_iterations):
        gradient, hessian = compute_derivatives(weights)
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < decrement_tolerance:
            break
        step_size = np.abs(step).max()
        step /= max(1.0, step_size / max_step)
        if compute_loss:
            previous_loss = loss
            while (loss := compute_loss(weights - step)) > previous_loss and np.abs(step).max() > _MIN_LINE_SEARCH_STEP:
                step /= 2
        weights = weights - step
        if step_size < step_tolerance:
            break
    return weights


def fit_logistic_regression(
    features: np.ndarray,
    labels: np.ndarray,
    prior_weights: np.ndarray,
    penalty: np.ndarray,
    *,
    sample_weights: np.ndarray | float = 1.0,
    max_iterations: int,
    step_tolerance: float = 0.0,
) -> np.ndarray:
    """Fit a logistic regression with a Gaussian prior and no intercept, and return its weights.

    `features` has shape (sample_count, feature_count). `labels` and `sample_weights` have one value for each sample.
    The loss is the weighted log loss plus d · `penalty` · d / 2, where d = weights - `prior_weights` and `penalty` is a
    square matrix. See `minimize_newton` for `max_iterations` and `step_tolerance`.
    """

    def compute_derivatives(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        probabilities = sigmoid(features @ weights)
        gradient = features.T @ (sample_weights * (probabilities - labels)) + penalty @ (weights - prior_weights)
        hessian = (features.T * (sample_weights * probabilities * (1 - probabilities))) @ features + penalty
        return gradient, hessian

    return minimize_newton(
        compute_derivatives, prior_weights, max_iterations=max_iterations, max_step=1.0, step_tolerance=step_tolerance
    )


def fit_conditional_logit(
    features: np.ndarray, labels: np.ndarray, *, l2_penalty: float, max_iterations: int
) -> np.ndarray:
    """Fit a softmax regression whose classes share one weight vector, by L-BFGS, and return the float32 weights.

    `features` has shape (feature_count, sample_count, class_count), and `labels` has each sample's class index. The
    loss is the cross-entropy plus `l2_penalty` * |weights|² / 2.
    """
    flat_features, samples = features.reshape(len(features), -1), np.arange(len(labels))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = (weights.astype(np.float32) @ flat_features).reshape(features.shape[1:])
        log_probabilities = log_softmax(scores, axis=1)
        residuals = np.exp(log_probabilities)
        residuals[samples, labels] -= 1
        loss = l2_penalty / 2 * weights @ weights - log_probabilities[samples, labels].sum()
        return loss, l2_penalty * weights + flat_features @ residuals.ravel()

    options = {"maxiter": max_iterations}
    result = minimize(compute_loss_and_gradient, np.zeros(len(features)), jac=True, method="L-BFGS-B", options=options)
    return result.x.astype(np.float32)
