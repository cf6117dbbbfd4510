"""The features of the next-event ranker: a case's whole history, its times, its resources and its attributes.

There are two kinds. A numeric column describes the case at an event. A *context* is a hash of the event's activity and
one other property, such as its resource; its feature is how often a candidate outcome followed that context in
training, relative to the n-gram model's probability. A *batch* is a run of consecutive events with the same time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from kgstore.completion.cases.next_event.columns import (
    MISSING_VALUE,
    EventColumns,
    LogSchema,
    find_attribute,
    hash_categories,
)
from kgstore.completion.cases.next_event.ngrams import ContextCounts, NgramEstimate, hash_columns
from kgstore.readers.event_logs.event_log import Case

type ContextDescription = str | Callable[[Case], str]

_HOUR, _DAY = 3600, 86_400  # seconds
_FIRST_CONTEXT_ID = 1 << 32  # above every process index, with which the hash of a suffix starts
_MAX_BINNED_ATTRIBUTES = 8  # the numeric attributes whose quantile bin is also a context
_PRIOR_COUNT = 3.0  # the n-gram probability counts as this many observations of a context


class FeatureExtractor:
    """Computes features for the events in `columns`, from the properties that `schema` lists.

    `path_matrix` has the graph features of each event, and `is_categorical` has an item for each of its columns.
    """

    def __init__(
        self, columns: EventColumns, schema: LogSchema, path_matrix: np.ndarray, is_categorical: Sequence[bool]
    ) -> None:
        self._columns = columns
        self._schema = schema
        activities = columns.activities
        self._activity_row_keys = np.sort(activities * len(activities) + columns.rows)
        # Each key gives a phrase for the evidence, which completes: Where “ACTIVITY” came ...
        self.contexts: dict[ContextDescription, np.ndarray] = {}
        self.all_contexts: list[np.ndarray] = []  # also those of graph features, which have their own evidence
        self._numeric_columns = [columns.positions, *(columns.shift_values(activities, lag, -1) for lag in range(3))]
        repeat_counts = self._count_occurrences(columns.rows, activities)[0]
        self._add_context(
            "after the same activities in any order", _sum_from(columns.first_rows, hash_columns(activities))
        )
        self._add_context(
            "after the same set of activities",
            _sum_from(columns.first_rows, hash_columns(activities) * (repeat_counts == 1)),
        )
        self._numeric_columns.append(repeat_counts)
        if schema.has_times:
            self._add_time_features()
        if schema.has_resources:
            resources = hash_categories(event.resource for event in columns.events)
            self._add_context(_describe_resource, resources)
            self._numeric_columns += [resources, columns.shift_values(resources, 1, -1) == resources]
        if schema.has_lifecycles:
            states = hash_categories(event.lifecycle for event in columns.events)
            self._add_context("in the same lifecycle state", states)
            self._add_context(
                "in the same state after the same activity", states, columns.shift_values(activities, 1, -1)
            )
            self._numeric_columns.append(states)
        self._add_attribute_features()
        self._numeric_columns += list(path_matrix.T)
        for values in compress(path_matrix.T, is_categorical):
            codes = np.nan_to_num(values, nan=-1).astype(np.int64)
            self._add_context(None, codes)
            self._add_context(None, codes, columns.shift_values(activities, 1, -1))
        for index, values in enumerate(self._numeric_columns):  # one at a time, to limit the peak memory
            self._numeric_columns[index] = values.astype(np.float32)

    def compute_features(
        self,
        counts: ContextCounts,
        estimate: NgramEstimate,
        query_rows: np.ndarray,
        query_indices: np.ndarray,
        outcomes: np.ndarray,
    ) -> np.ndarray:
        """Return a float32 matrix with one row for each candidate.

        Candidate i proposes `outcomes[i]` for the query `query_indices[i]`. `query_rows` has the event of each query,
        and `estimate` has the n-gram model's output for each.
        """
        rows, probabilities = query_rows[query_indices], estimate.probabilities[query_indices, outcomes]
        features = [probabilities, outcomes, *(values[rows] for values in self._numeric_columns)]
        for table in estimate.counts.swapaxes(0, 1)[1:4]:  # the suffixes of length 1 to 3
            features.append((table[query_indices, outcomes] + probabilities) / (table.sum(axis=1)[query_indices] + 1))
        for context in self.all_contexts:
            table = counts.get_counts(context[query_rows], estimate.probabilities.shape[1])
            smoothed_counts = table[query_indices, outcomes] + _PRIOR_COUNT * probabilities
            features.append(smoothed_counts / (table.sum(axis=1)[query_indices] + _PRIOR_COUNT) / probabilities)
        occurrence_counts, latest_rows = self._count_occurrences(rows, outcomes)
        features += [
            occurrence_counts,
            np.where(occurrence_counts, rows - latest_rows, MISSING_VALUE),
            occurrence_counts - self._count_occurrences(rows, self._columns.activities[rows])[0],
        ]
        if self._schema.has_times:
            features += self._compute_recency_features(rows, outcomes, occurrence_counts, latest_rows)
        return np.nan_to_num(np.array(features, np.float32).T, nan=MISSING_VALUE)

    def _compute_recency_features(
        self, rows: np.ndarray, activities: np.ndarray, occurrence_counts: np.ndarray, latest_rows: np.ndarray
    ) -> list[np.ndarray]:
        """Describe when each of `activities` occurred earlier in the case of the matching item of `rows`."""
        timestamps, first_rows = self._columns.timestamps, self._columns.first_rows[rows]
        batch_ids = np.cumsum(self._batch_starts == self._columns.rows)
        second_latest_rows = self._count_occurrences(np.maximum(latest_rows - 1, first_rows), activities)[1]
        latest_occurrence_features = (
            timestamps[rows] - timestamps[latest_rows],
            latest_rows - self._batch_starts[rows],
            batch_ids[rows] - batch_ids[latest_rows],
            timestamps[latest_rows] % _DAY,
        )
        return [
            *(np.where(occurrence_counts, values, MISSING_VALUE) for values in latest_occurrence_features),
            np.where(occurrence_counts > 1, timestamps[latest_rows] - timestamps[second_latest_rows], MISSING_VALUE),
            occurrence_counts / (batch_ids[rows] - batch_ids[first_rows] + 1),
        ]

    def _add_time_features(self) -> None:
        columns, timestamps = self._columns, self._columns.timestamps
        delays = timestamps - columns.shift_values(timestamps, 1, np.nan)
        self._batch_starts = columns.find_latest_rows(delays != 0)
        delay_bins = np.nan_to_num(np.log1p(np.abs(delays)) / 1.5, nan=-1).astype(np.int64)
        self._add_context(
            "together with the same activities", _sum_from(self._batch_starts, hash_columns(columns.activities))
        )
        self._add_context("after a similar wait", delay_bins, columns.shift_values(columns.activities, 1, -1))
        self._add_context("in the same month", np.nan_to_num(timestamps // (30 * _DAY)).astype(np.int64))
        self._numeric_columns += [
            timestamps - timestamps[columns.first_rows],
            delays,
            delays[self._batch_starts],
            columns.shift_values(delays, 1, np.nan),
            columns.rows - self._batch_starts,
            timestamps / _DAY,
            timestamps % _DAY,
            timestamps % _HOUR,
            (timestamps // _DAY + 3) % 7,  # the day of the week: 1 January 1970 was a Thursday
        ]

    def _add_attribute_features(self) -> None:
        schema = self._schema
        categorical_columns, numeric_columns = self._columns.build_attribute_columns(schema)
        for name, values in zip(schema.categorical_attributes, categorical_columns, strict=True):
            self._add_context(partial(_describe_attribute, name), values)
        binned = zip(schema.numeric_bin_edges.items(), numeric_columns[:_MAX_BINNED_ATTRIBUTES], strict=False)
        for (name, bin_edges), values in binned:
            self._add_context(f"with a similar value of “{name}”", np.searchsorted([MISSING_VALUE, *bin_edges], values))
        self._numeric_columns += numeric_columns

    def _add_context(self, description: ContextDescription | None, *values: np.ndarray) -> None:
        context_id = _FIRST_CONTEXT_ID + len(self.all_contexts)
        self.all_contexts.append(hash_columns(context_id, self._columns.processes, *values, self._columns.activities))
        if description:
            self.contexts[description] = self.all_contexts[-1]

    def _count_occurrences(self, rows: np.ndarray, activities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how often each of `activities` occurred in the case up to its item of `rows`, and the latest row."""
        offsets = activities * len(self._columns.rows)
        ends = self._activity_row_keys.searchsorted(offsets + rows, "right")
        counts = ends - self._activity_row_keys.searchsorted(offsets + self._columns.first_rows[rows])
        return counts, np.where(counts, self._activity_row_keys[ends - 1] - offsets, rows)


def _describe_resource(case: Case) -> str:
    return f"from “{resource}”" if (resource := case.events[-1].resource) else "without a resource"


def _describe_attribute(name: str, case: Case) -> str:
    return f"with the {name} “{value}”" if (value := find_attribute(case, name)) else f"without a value of “{name}”"


def _sum_from(start_rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each row i the sum of `values` from `start_rows[i]` to i. A sum of hashes is a hash of a multiset."""
    cumulative = np.cumsum(values)
    return cumulative - cumulative[start_rows] + values[start_rows]
