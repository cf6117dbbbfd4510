"""Detecting target leakage: paths whose training values the open questions could not have had.

The *gaps* are the subjects whose answer is missing. They show what is known when a question is asked.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy.special import bdtr

from kgstore.completion.graph_features.candidates import Candidate
from kgstore.completion.graph_features.paths import Value, ValueKind
from kgstore.mapping.vocabulary import RDF
from kgstore.text.labels import compute_label_key

_SIGNIFICANCE = 0.01
_MIN_COVERAGE_RATIO = 0.75  # of the gaps, relative to the newest training rows
_MIN_DISTRIBUTION_DISTANCE = 0.3  # Kolmogorov-Smirnov
_MIN_PLACEHOLDER_SHARE, _MAX_PLACEHOLDER_TRAINING_SHARE = 0.8, 0.2
_MIN_GAPS = 5  # with fewer, a leak is also recognised by its name and by its values
_MIN_COPY_SHARE = 0.95
_OUTCOME_PATTERN = re.compile(
    r"clos(?:e|ing|ur)|resol|solv|solution|outcome|result|final|actual|spent|elapsed|duration|root cause|reopen"
    r"|reassign|satisf|\bstat(?:e|us)\b|\bended\b|finish|complet"
)


def is_unknown_to_gaps(
    candidate: Candidate, values: Sequence[Value], gap_values: Sequence[Value], is_dated: bool
) -> bool:
    """Return whether `gap_values` are missing, placeholders or unfinished where the training `values` are not.

    `values` are oldest first if `is_dated`.
    """
    if not gap_values:
        return False
    split = 2 * len(values) // 3
    older, newest = values[:split], values[split:]
    if _is_rarer(_compute_coverage(gap_values, values), _compute_coverage(newest, older), len(gap_values)):
        return True
    path = candidate.path
    if candidate.is_shared or path.steps[-1].predicate == RDF.type.value:
        return False  # a subject's progress does not change these, but the gaps may well be all of one kind
    commonest, count = Counter(gap_values).most_common(1)[0]
    training_share = newest.count(commonest) / len(newest)
    if (
        count >= _MIN_PLACEHOLDER_SHARE * len(gap_values)
        and training_share <= _MAX_PLACEHOLDER_TRAINING_SHARE
        and _is_rarer(1 - count / len(gap_values), 1 - training_share, len(gap_values))
    ):
        return True
    can_grow = path.kind is ValueKind.COUNT or (path.kind is ValueKind.NUMBER and (is_dated or len(path.steps) > 1))
    return can_grow and _are_smaller(gap_values, newest)


def is_outcome_or_copy(
    candidate: Candidate,
    values: Sequence[Value],
    labels: Sequence[str] | None,
    gap_count: int,
    get_name: Callable[[str], str],
) -> bool:
    """Return whether the path is named like an outcome or copies `labels`, if too few gaps exist to test it on.

    `get_name` returns the display name of a category.
    """
    if gap_count >= _MIN_GAPS or candidate.is_shared:
        return False
    if any(_OUTCOME_PATTERN.search(step.name) for step in candidate.path.steps):
        return True
    if labels is None:
        return False
    matches = [
        any(f"<{label}>" == term or label == term or _contains_name(get_name(term), label) for term in value)
        if isinstance(value, tuple)
        else f"{value:g}" == label
        for value, label in zip(values, labels, strict=True)
        if value is not None
    ]
    return bool(matches) and sum(matches) >= _MIN_COPY_SHARE * len(matches)


def _contains_name(text: str, name: str) -> bool:
    return compute_label_key(name) in compute_label_key(text)


def _compute_coverage(values: Sequence[Value], reference: Sequence[Value]) -> float:
    """Return the fraction of `values` that are numbers, or that have a category which occurs in `reference`."""
    known_terms = {term for value in reference if isinstance(value, tuple) for term in value}
    usable = (not known_terms.isdisjoint(value) if isinstance(value, tuple) else value is not None for value in values)
    return sum(usable) / len(values)


def _is_rarer(share: float, expected_share: float, sample_size: int) -> bool:
    if share >= _MIN_COVERAGE_RATIO * expected_share:
        return False
    return bool(bdtr(round(share * sample_size), sample_size, expected_share) < _SIGNIFICANCE)


def _are_smaller(values: Sequence[Value], reference: Sequence[Value]) -> bool:
    """Apply the one-sided Kolmogorov-Smirnov test to the numbers among `values` and `reference`."""
    first, second = (np.sort([value for value in column if isinstance(value, float)]) for column in (values, reference))
    if not (first.size and second.size):
        return False
    distance = (
        first.searchsorted(first, "right") / first.size - second.searchsorted(first, "right") / second.size
    ).max()
    p_value = math.exp(-2 * distance**2 * first.size * second.size / (first.size + second.size))
    return bool(distance >= _MIN_DISTRIBUTION_DISTANCE and p_value < _SIGNIFICANCE)
