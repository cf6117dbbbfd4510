"""Subgroup discovery: separating the exceptions to a pattern that are a kind of their own from the random ones.

Triples that are missing at random are spread evenly over a population. If the failures concentrate among the entities
that share some fact, such as a class, those entities differ in kind. Only facts that an entity has count: an
incomplete record lacks several values at once, which does not make it another kind.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy.special import xlogy

from kgstore.completion.links.constant_rules import BodyPatterns
from kgstore.ml.sparse import expand_rows

_MAX_SUBGROUPS = 16
_SIGNIFICANCE_MARGIN = 1.5  # in log-likelihood, beyond the Bonferroni correction


def split_population(
    patterns: BodyPatterns, type_step: int, entities: np.ndarray, failure_shares: np.ndarray
) -> Iterator[np.ndarray]:
    """Partition `entities`, and yield the positions of each part. The last part is what remains of the population.

    `failure_shares` has, for each entity, the share of its expected values that is absent. Each part but the last
    matches one of `patterns`, and fails significantly more often than the rest, by a likelihood-ratio test.
    """
    is_remaining = np.ones(len(entities), dtype=bool)
    if failure_shares.any():
        entries, positions = expand_rows(patterns.entity_starts, entities)
        pattern_ids, columns = np.unique(patterns.entity_patterns[entries], return_inverse=True)
        # There are few classes, and they are the likeliest kinds, so they are corrected for separately.
        is_class = (patterns.first_steps[pattern_ids] == type_step) & (patterns.second_steps[pattern_ids] < 0)
        is_tested = np.bincount(columns) >= 2
        test_counts = np.where(is_class, is_class.sum(), is_tested.sum())
        thresholds = np.where(is_class | is_tested, np.log(test_counts + 1) + _SIGNIFICANCE_MARGIN, np.inf)
        for _ in range(_MAX_SUBGROUPS if len(pattern_ids) else 0):
            failures = failure_shares * is_remaining
            sizes, failure_counts = (np.bincount(columns, weights[positions]) for weights in (is_remaining, failures))
            size, failure_count = is_remaining.sum(), failures.sum()
            gains = (
                compute_log_likelihood(failure_counts, sizes)
                + compute_log_likelihood(failure_count - failure_counts, size - sizes)
                - compute_log_likelihood(failure_count, size)
            )
            margins = np.where(failure_counts * size > failure_count * sizes, gains - thresholds, 0.0)
            if margins.max() <= 0:
                break
            members = positions[(columns == margins.argmax()) & is_remaining[positions]]
            is_remaining[members] = False
            yield members
    yield np.flatnonzero(is_remaining)


def compute_log_likelihood(failure_counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the maximum Bernoulli log-likelihood of `failure_counts` among `sizes` trials."""
    rates = np.clip(failure_counts / np.maximum(sizes, 1), 1e-12, 1 - 1e-12)
    return xlogy(failure_counts, rates) + xlogy(sizes - failure_counts, 1 - rates)
