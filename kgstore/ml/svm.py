"""Linear support vector machines and ridge regressions on sparse features, for many targets in the same pass."""

import numpy as np

from kgstore.ml.arrays import as_read_only
from kgstore.ml.sparse import CsrMatrix
from kgstore.runtime.kernels import compile_kernel


class DualCoordinateDescent:
    """Fit one linear model without intercept for each target, by dual coordinate descent (Hsieh et al. 2008).

    `features` has shape (sample_count, `feature_count`), and `targets` (sample_count, target_count). The first
    `class_count` targets are ±1 and get the squared hinge loss; the others get the squared loss. `seed` sets the order
    in which samples are visited. The result is `weights`, of shape (feature_count, target_count), updated in place.
    """

    def __init__(
        self, features: CsrMatrix, feature_count: int, targets: np.ndarray, class_count: int, seed: int
    ) -> None:
        self._features, self._targets, self._class_count = features, targets, class_count
        self._duals = np.zeros_like(targets)
        self._rng = np.random.default_rng(seed)
        self.weights = np.zeros((feature_count, targets.shape[1]), np.float32)

    def run_epochs(self, costs: np.ndarray, epoch_count: int) -> None:
        """Continue training for `epoch_count` passes, from the current solution.

        `costs` has the weight of each sample's loss (the C of an SVM). Samples whose cost is 0 are skipped.
        """
        samples = np.flatnonzero(costs)
        order = np.concatenate([self._rng.permutation(samples) for _ in range(epoch_count)])
        _update_coordinates(*self._features, self._targets, self._class_count, costs, order, self._duals, self.weights)


def compute_linear_scores(features: CsrMatrix, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Compute `features[rows] @ weights`, as float32 of shape (len(rows), target_count)."""
    scores = np.zeros((len(rows), weights.shape[1]), np.float32)
    _multiply_rows(*features, rows, as_read_only(weights), scores)
    return scores


@compile_kernel
def _multiply_rows(
    indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rows: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    for position in range(len(rows)):
        row_scores = scores[position]
        for entry in range(indptr[rows[position]], indptr[rows[position] + 1]):
            value, feature_weights = data[entry], weights[indices[entry]]
            for target in range(len(row_scores)):
                row_scores[target] += value * feature_weights[target]


@compile_kernel
def _update_coordinates(
    indptr: np.ndarray,
    indices: np.ndarray,
    data: np.ndarray,
    targets: np.ndarray,
    class_count: int,
    costs: np.ndarray,
    order: np.ndarray,
    duals: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Optimize the `duals` of each sample in `order`, and keep `weights` equal to features.T @ duals."""
    step = np.empty(weights.shape[1], np.float32)  # holds first the sample's residuals, then the change of its duals
    for row in order:
        squared_norm, diagonal = 0.0, 0.5 / costs[row]
        for target in range(len(step)):
            step[target] = -targets[row, target]
        for entry in range(indptr[row], indptr[row + 1]):
            value, feature_weights = data[entry], weights[indices[entry]]
            squared_norm += value * value
            for target in range(len(step)):
                step[target] += value * feature_weights[target]
        for target in range(len(step)):
            dual = duals[row, target]
            new_dual = dual - (step[target] + diagonal * dual) / (squared_norm + diagonal)
            if target < class_count and new_dual * targets[row, target] < 0:  # the hinge: a dual has its target's sign
                new_dual = 0.0
            step[target], duals[row, target] = new_dual - dual, new_dual
        for entry in range(indptr[row], indptr[row + 1]):
            value, feature_weights = data[entry], weights[indices[entry]]
            for target in range(len(step)):
                feature_weights[target] += value * step[target]
