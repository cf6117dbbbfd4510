"""Encoding the values of one path as *codes*: the index of a category, or of the interval that holds a number."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

import numpy as np
lazy from scipy.sparse import csr_array
lazy from sklearn.tree import DecisionTreeClassifier

from kgstore.completion.graph_features.paths import Value

_QUANTILE_COUNT = 8
_MAX_INTERVALS = 6
_MAX_THRESHOLD_ROWS = 20_000


def list_categories(values: Sequence[Value]) -> list[str]:
    """Return the terms that at least two of `values` have, most frequent first. No rule can name a blank node."""
    counts = Counter(term for value in values if isinstance(value, tuple) for term in value)
    return sorted(
        (term for term, count in counts.items() if count > 1 and term[0] != "_"), key=lambda term: (-counts[term], term)
    )


def compute_quantile_thresholds(
    values: Sequence[Value] | np.ndarray, quantile_count: int = _QUANTILE_COUNT
) -> list[float]:
    """Return ascending thresholds that split the numbers among `values` into intervals of about equal frequency."""
    numbers = np.array([value for value in values if isinstance(value, float)])
    if not numbers.size:
        return []
    quantiles = np.quantile(numbers, np.arange(1, quantile_count) / quantile_count, method="lower")
    return _round_thresholds(np.unique(numbers), quantiles)


def fit_thresholds(values: Sequence[Value], classes: np.ndarray) -> list[float]:
    """Return ascending thresholds that best separate `classes`, shape (len(values),), by the numbers among `values`."""
    rows = [row for row, value in enumerate(values) if value is not None]
    rows = rows[:: len(rows) // _MAX_THRESHOLD_ROWS + 1]
    distinct_numbers, ranks = np.unique(np.array([values[row] for row in rows], dtype=float), return_inverse=True)
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=_MAX_INTERVALS,
        min_samples_leaf=max(5, len(rows) // 50),
        min_impurity_decrease=max(0.005, 8 / len(rows)),
        random_state=0,
    ).fit(ranks[:, None], classes[rows])
    split_ranks = tree.tree_.threshold[tree.tree_.feature >= 0].astype(int)
    return _round_thresholds(distinct_numbers, distinct_numbers[split_ranks]) or compute_quantile_thresholds(values)


def find_interval(thresholds: Sequence[float], number: float) -> int:
    """Return the code of `number`. Interval i is (thresholds[i - 1], thresholds[i]]."""
    return bisect_left(thresholds, number)


def encode_column(values: Sequence[Value], categories: Sequence[str], thresholds: Sequence[float]) -> list[list[int]]:
    """Return the codes of each of `values`. An unknown value, or one that is not among `categories`, has none."""
    codes = {term: code for code, term in enumerate(categories)}
    codes_by_value = {
        value: [codes[term] for term in value if term in codes]
        if isinstance(value, tuple)
        else ([] if value is None else [find_interval(thresholds, value)])
        for value in set(values)
    }
    return list(map(codes_by_value.__getitem__, values))


def build_indicators(codes: Sequence[Sequence[int]], code_count: int) -> csr_array:
    """Return the float32 indicator matrix of `codes`, of shape (len(codes), code_count)."""
    indices = np.array([code for row in codes for code in row], dtype=np.int32)
    offsets = np.cumsum([0, *map(len, codes)], dtype=np.int32)
    return csr_array((np.ones(len(indices), np.float32), indices, offsets), shape=(len(codes), code_count))


def _round_thresholds(distinct_numbers: np.ndarray, lower_ends: np.ndarray) -> list[float]:
    """Replace each of `lower_ends` by the shortest decimal that is below the next of the sorted `distinct_numbers`."""
    thresholds = []
    for index in np.unique(distinct_numbers.searchsorted(lower_ends)):
        if index + 1 < len(distinct_numbers):
            low, high = float(distinct_numbers[index]), float(distinct_numbers[index + 1])
            first_digit = -math.floor(math.log10(max(abs(low), abs(high))))
            rounded = (round((low + high) / 2, digits) for digits in range(first_digit, first_digit + 17))
            thresholds.append(next((number for number in rounded if low <= number < high), low))
    return thresholds
