"""Selecting the confidence from which a run's predictions also enter the inferred graph."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from kgstore.errors import InputError

_MIN_SELECTED_THRESHOLD = 0.5  # a triple below it is more probably false than true
_Z_SCORE = 1.645  # of a one-sided 95% confidence bound


@dataclass(frozen=True)
class InferenceCriterion:
    """A fixed confidence `threshold`, or else the `precision` that the inferred triples of each task must reach."""

    threshold: float
    precision: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be in [0, 1], got {self.threshold}.")
        if self.precision is not None and not 0 < self.precision <= 1:
            raise InputError(f"--precision must be above 0 and at most 1, such as 0.95, got {self.precision}.")

    def select_threshold(self, confidences: Iterable[float], held_out_count: int) -> float:
        """Return `threshold`, or the lowest one at which the calibrated `confidences` reach `precision`.

        The expected precision of some predictions is their mean confidence. It must exceed `precision` by a margin for
        the sampling error of the predictions and of the `held_out_count` questions that calibrated them. A prediction
        whose own confidence reaches `precision` always passes.
        """
        if self.precision is None:
            return float(self.threshold)
        threshold, count, confidence_sum = float(self.precision), 0, 0.0
        variance = self.precision * (1 - self.precision)
        for confidence, ties in groupby(sorted(confidences, reverse=True)):
            if confidence < _MIN_SELECTED_THRESHOLD:
                break
            tie_count = sum(1 for _ in ties)
            count, confidence_sum = count + tie_count, confidence_sum + tie_count * confidence
            margin = _Z_SCORE * math.sqrt(variance * (1 / count + 1 / max(held_out_count, 1)))
            if confidence_sum / count - margin >= self.precision:
                threshold = min(threshold, confidence)
        return threshold
