"""Forward selection of paths on validation data.

The model is log-linear: each path multiplies a row's class probabilities by the smoothed ratio of observed to expected
counts among the training rows with its value. It is fitted on the older rows, and scored on the newer ones.
"""

from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import csr_array

MIN_ROWS = 30

_MAX_PATHS = 8
_MAX_CLASSES = 30  # the rarer ones are merged
_TRAINING_FRACTION = 0.6
_PRIOR_WEIGHTS = (3.0, 30.0)  # in rows; the larger suits weak signals
_CONTEXT_ITERATIONS = 5  # otherwise a path that is constant in each context is credited with undoing their smoothing
_MIN_Z_SCORE = 2.5
_MIN_RELATIVE_GAIN = 0.005  # of the log loss without any path
_LENGTH_PENALTY = 0.03  # of the gain for each step, so that a shorter path wins a near tie


def select_paths(
    indicators: Sequence[csr_array],
    lengths: Sequence[int],
    classes: np.ndarray,
    contexts: np.ndarray,
    groups: np.ndarray,
) -> list[int]:
    """Return the indices of the paths that predict `classes` beyond `contexts`, strongest first.

    Each path has a number of steps in `lengths`, and a matrix of shape (row_count, code_count) in `indicators`. The
    other arrays hold integers from 0, have shape (row_count,), and are oldest first. Rows of one of `groups` are about
    the same subject, so they fall on the same side of the split, and count as one observation.
    """
    frequency_ranks = np.argsort(np.argsort(-np.bincount(classes), kind="stable"))
    classes = np.minimum(frequency_ranks[classes], _MAX_CLASSES)
    validation = _Validation(classes, groups)
    context_cells = _build_cells(csr_array(np.ones((len(classes), 1))), contexts)
    probabilities = np.tile(validation.prior, (len(classes), 1))
    for _ in range(_CONTEXT_ITERATIONS):
        probabilities = validation.apply_path(context_cells, probabilities, _PRIOR_WEIGHTS[0])
    min_gain = _MIN_RELATIVE_GAIN * validation.compute_losses(probabilities).mean()
    cells = {index: _build_cells(matrix, contexts) for index, matrix in enumerate(indicators)}
    # Any path also corrects the class frequencies. An unreported constant one competes for that gain, and wins a tie.
    constant_index, lengths = len(indicators), [*lengths, 0]
    cells[constant_index] = context_cells
    selected: list[int] = []
    while len(selected) < _MAX_PATHS:
        losses = validation.compute_losses(probabilities)
        best_score, best = 0.0, None
        for index in list(cells):
            trials = [validation.apply_path(cells[index], probabilities, weight) for weight in _PRIOR_WEIGHTS]
            gains, updated = max(
                ((losses - validation.compute_losses(trial), trial) for trial in trials), key=lambda pair: pair[0].sum()
            )
            if gains.mean() <= 0:
                del cells[index]
            elif gains.mean() >= min_gain and validation.is_significant(gains):
                score = float(gains.mean()) * (1 - _LENGTH_PENALTY * lengths[index])
                if score > best_score * (1 + 1e-6):
                    best_score, best = score, (index, updated)
        if best is None:
            break
        if best[0] == constant_index:
            probabilities = best[1]
            continue
        selected.append(best[0])
        # A second correction removes what smoothing left, which a redundant path would otherwise be credited with.
        refined = validation.apply_path(cells.pop(best[0]), best[1], _PRIOR_WEIGHTS[0])
        probabilities = min(best[1], refined, key=lambda trial: validation.compute_losses(trial).sum())
    return selected


class _Validation:
    """The split of the rows by the first appearance of their group."""

    def __init__(self, classes: np.ndarray, groups: np.ndarray) -> None:
        self._is_training = groups < _TRAINING_FRACTION * (groups.max() + 1)
        self._rows = np.flatnonzero(~self._is_training)
        self._classes, self._groups = classes[self._rows], groups[self._rows] - groups[self._rows].min()
        self._observed = np.eye(classes.max() + 1)[classes] * self._is_training[:, None]
        counts = self._observed.sum(axis=0) + 0.5
        self.prior = counts / counts.sum()

    def apply_path(self, cells: csr_array, probabilities: np.ndarray, prior_weight: float) -> np.ndarray:
        """Return `probabilities`, shape (row_count, class_count), corrected by the path with indicators `cells`."""
        observed = cells.T @ self._observed
        expected = cells.T @ (probabilities * self._is_training[:, None])
        # A rare class needs as many observations as a frequent one to move its ratio.
        smoothing = prior_weight * np.maximum(self.prior, 0.1)
        log_ratios = np.log((observed + smoothing) / (expected + smoothing))
        scores = probabilities * np.exp((cells @ log_ratios) / np.sqrt(np.maximum(np.diff(cells.indptr), 1))[:, None])
        return np.asarray(scores / scores.sum(axis=1, keepdims=True))

    def compute_losses(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the log loss of each validation row."""
        return np.asarray(-np.log(probabilities[self._rows, self._classes] + 1e-6))

    def is_significant(self, gains: np.ndarray) -> bool:
        """Return whether the `gains` of the validation rows are beyond chance, and hold in their newer half."""
        totals = np.bincount(self._groups, gains)
        return bool(
            totals.sum() > _MIN_Z_SCORE * totals.std() * len(totals) ** 0.5 and totals[len(totals) // 2 :].sum() > 0
        )


def _build_cells(indicators: csr_array, contexts: np.ndarray) -> csr_array:
    """Return the indicators of the pairs of a context and a code that occur."""
    keys = np.repeat(contexts.astype(np.int64), np.diff(indicators.indptr)) * indicators.shape[1] + indicators.indices
    distinct_keys, columns = np.unique(keys, return_inverse=True)
    return csr_array((np.ones(len(keys)), columns, indicators.indptr), shape=(len(contexts), len(distinct_keys)))
