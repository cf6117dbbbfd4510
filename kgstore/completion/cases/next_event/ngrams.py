"""An n-gram model of the next outcome (an activity, or the end of the case), and the count table that it uses.

A *context* is a 64-bit hash of something that is known about a case at one event, such as its last two activities. The
table counts how often each outcome followed each context. The n-gram model's contexts are the *suffixes* of the case:
its last 0 to 5 activities. Its estimate for a suffix is interpolated with that for the next shorter one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.cases.next_event.columns import EventColumns
from kgstore.ml.sparse import expand_ranges

_MAX_SUFFIX_LENGTH = 5
_BACKOFF_WEIGHT = 8.0  # the shorter suffix counts as this many observations for each distinct outcome of a suffix
_OUTCOME_MASK = np.uint64((1 << 20) - 1)


@dataclass(frozen=True)
class ContextCounts:
    """The number of times that each outcome followed each context.

    A key is a context with its low 20 bits replaced by an outcome, so the keys of one context sort together.
    """

    keys: np.ndarray  # sorted and distinct
    cumulative_counts: np.ndarray  # the count of key i is cumulative_counts[i + 1] - cumulative_counts[i]
    excluded: ContextCounts | None = None  # subtracted from each lookup, so that a fold is held out without recounting

    @classmethod
    def from_rows(cls, contexts: Sequence[np.ndarray], outcomes: np.ndarray, rows: np.ndarray) -> Self:
        """Count the events `rows` under each of `contexts`. `outcomes` and each context have an item for each event."""
        row_outcomes = outcomes[rows].astype(np.uint64)
        keys = np.empty(len(contexts) * len(rows), np.uint64)
        for context_keys, context in zip(keys.reshape(len(contexts), len(rows)), contexts, strict=True):
            context_keys[:] = (context[rows] & ~_OUTCOME_MASK) | row_outcomes
        keys.sort()
        run_starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
        return cls(keys[run_starts], np.append(run_starts, len(keys)).astype(np.uint32))

    def get_counts(self, contexts: np.ndarray, outcome_count: int) -> np.ndarray:
        """Return the counts of the hashes `contexts`, as float32 of shape (len(contexts), `outcome_count`)."""
        distinct, inverse = np.unique(contexts & ~_OUTCOME_MASK, return_inverse=True)
        return self._get_distinct_counts(distinct, outcome_count)[inverse]

    def _get_distinct_counts(self, contexts: np.ndarray, outcome_count: int) -> np.ndarray:
        indices, rows = expand_ranges(*map(self.keys.searchsorted, (contexts, contexts | _OUTCOME_MASK)))
        counts = np.zeros((len(contexts), outcome_count), np.float32)
        outcomes = (self.keys[indices] & _OUTCOME_MASK).astype(np.int64)
        counts[rows, outcomes] = self.cumulative_counts[indices + 1] - self.cumulative_counts[indices]
        return counts - self.excluded._get_distinct_counts(contexts, outcome_count) if self.excluded else counts


class NgramEstimate(NamedTuple):
    """The output of the n-gram model. The shapes are those for many events; `get_row` removes the first axis."""

    probabilities: np.ndarray  # (event, outcome)
    counts: np.ndarray  # (event, suffix length, outcome)
    interpolation_weights: np.ndarray  # (event, suffix length): the weight of that suffix against all shorter ones

    def get_row(self, index: int) -> NgramEstimate:
        """Return the estimate for the event at `index`."""
        return NgramEstimate(self.probabilities[index], self.counts[index], self.interpolation_weights[index])


def hash_columns(*columns: np.ndarray | int) -> np.ndarray:
    """Combine the integer `columns` row by row into a 64-bit hash, with a multiply-xorshift mixer."""
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = (hashes + np.asarray(column).astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        hashes = (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        hashes ^= hashes >> np.uint64(32)
    return hashes


def hash_suffixes(columns: EventColumns) -> list[np.ndarray]:
    """Return the context of each event for each suffix length from 0. The start of a case counts as one element."""
    contexts = [hash_columns(columns.processes)]
    for lag in range(_MAX_SUFFIX_LENGTH):
        contexts.append(hash_columns(contexts[-1], columns.shift_values(columns.activities, lag, -1)))
    return contexts


def estimate_outcomes(
    counts: ContextCounts, suffixes: Sequence[np.ndarray], positions: np.ndarray, is_possible: np.ndarray
) -> NgramEstimate:
    """Estimate the distribution of the outcome after each of some events, with Witten-Bell interpolation.

    `suffixes` has the events' contexts for each suffix length, and `positions` has each event's index in its case.
    `is_possible` has shape (event, outcome), and marks the outcomes of each event's process.
    """
    outcome_count = is_possible.shape[1]
    probabilities = is_possible / is_possible.sum(axis=1, keepdims=True, dtype=np.float32)
    counts_by_length, weights_by_length = [], []
    for length, contexts in enumerate(suffixes):
        suffix_counts = counts.get_counts(contexts, outcome_count)
        suffix_counts[length > positions + 2] = 0  # the suffix extends past the start, so it repeats a shorter one
        totals = suffix_counts.sum(axis=1, keepdims=True)
        distinct_counts = (suffix_counts > 0).sum(axis=1, keepdims=True, dtype=np.float32)
        pseudo_counts = _BACKOFF_WEIGHT * np.maximum(distinct_counts, 1)
        probabilities = (suffix_counts + pseudo_counts * probabilities) / (totals + pseudo_counts)
        counts_by_length.append(suffix_counts)
        weights_by_length.append((totals / (totals + pseudo_counts))[:, 0])
    return NgramEstimate(probabilities, np.stack(counts_by_length, axis=1), np.stack(weights_by_length, axis=1))
