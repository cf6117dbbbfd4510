"""Intervals of numeric properties, which the body of a rule can test, as in X risk "high" if X age > 5.

The thresholds come from supervised discretisation (Fayyad and Irani, 1993): for each relation, a property's range is
cut recursively where the relation's values change significantly. A number that predicts nothing gets no intervals.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import LinkData, Numbers
from kgstore.completion.links.subgroups import compute_log_likelihood

_MAX_DEPTH = 3
_MAX_VALUES = 30  # the most frequent values of a relation that a cut is judged by
_MIN_VALUE_COUNT = 3
_MAX_SAMPLE_SIZE = 5000
_MAX_INTERVALS = 2000
_SIGNIFICANCE_MARGIN = 4.0  # in log-likelihood, beyond the correction for the number of cuts and values


class Intervals(NamedTuple):
    """Conditions `lower_bound < number <= upper_bound` on a numeric predicate. A bound may be infinite."""

    predicates: np.ndarray  # indices into `LinkData.numeric_predicates`
    lower_bounds: np.ndarray
    upper_bounds: np.ndarray

    @classmethod
    def learn(cls, data: LinkData, graph: Adjacency) -> Self:
        """Find the intervals that tell apart the values of some relation of `data`, whose triples are in `graph`."""
        found: dict[tuple[int, float, float], None] = {}
        for relation, name in enumerate(data.relations if data.numeric_predicates else ()):
            subjects, values = graph.find_edges(2 * relation)
            distinct_values, counts = np.unique(values, return_counts=True)
            frequent = np.argsort(-counts, kind="stable")[: min(_MAX_VALUES, int((counts >= _MIN_VALUE_COUNT).sum()))]
            for predicate, predicate_name in enumerate(data.numeric_predicates if len(frequent) > 1 else ()):
                rows = np.flatnonzero((data.numbers.predicates == predicate) & np.isin(data.numbers.entities, subjects))
                if predicate_name == name or not len(rows):
                    continue
                rows = rows[:: 1 + len(rows) // _MAX_SAMPLE_SIZE]
                rows = rows[np.argsort(data.numbers.values[rows], kind="stable")]
                entities = data.numbers.entities[rows]
                labels = np.column_stack(
                    [np.isin(entities, subjects[values == value]) for value in distinct_values[frequent]]
                )
                if cuts := list(_find_cuts(data.numbers.values[rows], labels, _MAX_DEPTH)):
                    bounds = zip([-np.inf, *cuts], [*cuts, np.inf], strict=True)
                    found |= dict.fromkeys((predicate, *pair) for pair in bounds)
        table = np.array(list(found)[:_MAX_INTERVALS], dtype=np.float64).reshape(-1, 3)
        return cls(table[:, 0].astype(np.int32), table[:, 1].copy(), table[:, 2].copy())

    def get_mask(self, interval: int, numbers: Numbers) -> np.ndarray:
        """Mark those of `numbers` that satisfy `interval`."""
        predicate, lower_bound, upper_bound = (column[interval] for column in self)
        return (numbers.predicates == predicate) & (numbers.values > lower_bound) & (numbers.values <= upper_bound)

    def find_members(self, numbers: Numbers) -> list[np.ndarray]:
        """Return, for each interval, the sorted entities that have one of `numbers` in it."""
        masks = (self.get_mask(interval, numbers) for interval in range(len(self.predicates)))
        return [np.unique(numbers.entities[mask]) for mask in masks]


def _find_cuts(numbers: np.ndarray, labels: np.ndarray, depth: int) -> Iterator[float]:
    """Yield, in order, the significant cuts of the sorted `numbers`. `labels` has a boolean row for each of them."""
    positions = np.flatnonzero(np.diff(numbers)) + 1
    if not depth or not len(positions):
        return
    totals, left_counts = labels.sum(axis=0), labels.cumsum(axis=0)[positions - 1]
    gains = (
        compute_log_likelihood(left_counts, positions[:, None])
        + compute_log_likelihood(totals - left_counts, len(numbers) - positions[:, None])
        - compute_log_likelihood(totals, np.array(len(numbers)))
    )
    best = int(gains.sum(axis=1).argmax())
    if gains[best].max() > np.log(gains.size) + _SIGNIFICANCE_MARGIN:
        position = positions[best]
        yield from _find_cuts(numbers[:position], labels[:position], depth - 1)
        yield _round_between(float(numbers[position - 1]), float(numbers[position]))
        yield from _find_cuts(numbers[position:], labels[position:], depth - 1)


def _round_between(low: float, high: float) -> float:
    """Return a number in [`low`, `high`) near their midpoint, with as few significant digits as possible.

    >>> _round_between(4.97, 5.08), _round_between(3.0, 4.0)
    (5.0, 3.0)
    """
    candidates = (float(f"{number:.{digits}g}") for digits in range(1, 16) for number in ((low + high) / 2, low))
    return next((number for number in candidates if low <= number < high), low)
