"""The events of many cases as NumPy columns, with one row for each event, case after case.

A row holds only what was known when its event happened, so features that are computed from it cannot leak the future.
"""

import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property

import numpy as np

from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.event_logs.event_log import Case

MISSING_VALUE = -1e9  # replaces NaN, which the boosted trees do not accept

_MAX_CATEGORICAL_ATTRIBUTES = 6
_MAX_NUMERIC_ATTRIBUTES = 32
_QUANTILE_BIN_COUNT = 6
_SCHEMA_SAMPLE_SIZE = 2000  # cases


@dataclass(frozen=True)
class LogSchema:
    """What the training cases record besides their activities."""

    categorical_attributes: list[str]
    numeric_bin_edges: dict[str, list[float]]  # the quantiles of each numeric attribute, by name
    has_times: bool
    has_resources: bool
    has_lifecycles: bool

    def matches_case(self, case: Case) -> bool:
        """Return False if the training cases have times and `case` has none, which makes it unlike all of them."""
        return not self.has_times or any(event.time for event in case.events)


def infer_schema(cases: Sequence[Case]) -> LogSchema:
    """Select the most frequent attributes that vary in a sample of `cases`. Text that seldom repeats is omitted."""
    sample = cases[:: 1 + len(cases) // _SCHEMA_SAMPLE_SIZE]
    counts: defaultdict[str, Counter[object]] = defaultdict(Counter)  # of cases, by attribute name and value
    for case in sample:
        pairs = {(name, value) for _, name, value in _iter_attributes(case) if not isinstance(value, list | datetime)}
        for name, value in pairs:
            counts[name][value] += 1
    names = sorted((name for name in counts if len(counts[name]) > 1), key=lambda name: (-counts[name].total(), name))
    numeric = [name for name in names if 2 * sum(isinstance(value, str) for value in counts[name]) < len(counts[name])]
    categorical = [name for name in names if name not in numeric and 3 * len(counts[name]) <= counts[name].total()]
    events = [event for case in sample for event in case.events]
    return LogSchema(
        categorical_attributes=categorical[:_MAX_CATEGORICAL_ATTRIBUTES],
        numeric_bin_edges={name: _compute_bin_edges(counts[name]) for name in numeric[:_MAX_NUMERIC_ATTRIBUTES]},
        has_times=any(event.time for event in events),
        has_resources=any(event.resource for event in events),
        has_lifecycles=any(event.lifecycle for event in events),
    )


class EventColumns:
    """The events of the non-empty `cases`. `get_activity_code` maps an activity's name to an integer.

    The parameter `processes` and the array `last_rows` have one item for each case. Every other array has one for each
    event.
    """

    def __init__(
        self, cases: Sequence[Case], get_activity_code: Callable[[str], int], processes: Sequence[int]
    ) -> None:
        self._cases = cases
        self.events = [event for case in cases for event in case.events]
        lengths = np.array([len(case.events) for case in cases])
        self.last_rows = np.cumsum(lengths) - 1
        self.case_indices = np.repeat(np.arange(len(cases)), lengths)
        self.first_rows = (self.last_rows - lengths + 1)[self.case_indices]  # the first row of the event's case
        self.processes = np.array(processes, np.int64)[self.case_indices]
        self.rows = np.arange(len(self.case_indices))
        self.positions = self.rows - self.first_rows  # the event's index in its case
        get_activity_code = cache(get_activity_code)
        self.activities = np.array([get_activity_code(event.activity) for event in self.events], np.int64)

    @cached_property
    def timestamps(self) -> np.ndarray:
        """The seconds since 1970 of the case's latest event that has a time, or NaN."""
        seconds = [to_epoch_seconds(event.time) if event.time else math.nan for event in self.events]
        return self._fill_forward(np.array(seconds))

    def shift_values(self, values: np.ndarray, lag: int, fill_value: float) -> np.ndarray:
        """Return for each row the item of `values` that is `lag` events earlier in its case, or else `fill_value`."""
        return np.where(self.positions >= lag, values[np.maximum(self.rows - lag, 0)], fill_value)

    def find_latest_rows(self, mask: np.ndarray) -> np.ndarray:
        """Return for each row the latest row of its case, up to itself, where `mask` is true, or else the first."""
        return np.maximum.accumulate(np.where(mask, self.rows, self.first_rows))

    def build_attribute_columns(self, schema: LogSchema) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the latest known value of each attribute in `schema`: the categorical ones hashed, and the numeric."""
        categorical = schema.categorical_attributes
        columns = {name: np.full(len(self.rows), np.nan) for name in (*categorical, *schema.numeric_bin_edges)}
        hash_category = cache(_hash_category)
        for case, last_row in zip(self._cases, self.last_rows.tolist(), strict=True) if columns else ():
            for position, name, value in _iter_attributes(case):
                if name in columns:
                    row = last_row - len(case.events) + 1 + position
                    columns[name][row] = hash_category(str(value)) if name in categorical else _to_number(value)
        # Each column is released as soon as it is converted.
        filled = [np.nan_to_num(self._fill_forward(columns.pop(name)), nan=MISSING_VALUE) for name in list(columns)]
        return [column.astype(np.int64) for column in filled[: len(categorical)]], filled[len(categorical) :]

    def _fill_forward(self, values: np.ndarray) -> np.ndarray:
        return values[self.find_latest_rows(~np.isnan(values))]


def find_attribute(case: Case, name: str, index: int = -1) -> str | None:
    """Return the latest value of the attribute `name` in `case`, up to the event `index`."""
    records = [*(event.attributes for event in case.events[index::-1]), case.attributes]
    return next((str(attributes[name]) for attributes in records if name in attributes), None)


def hash_categories(values: Iterable[str | None]) -> np.ndarray:
    """Return an integer code for each of `values`, which is 0 for a missing one."""
    return np.array(list(map(cache(_hash_category), values)), np.int64)


def _hash_category(value: str | None) -> int:
    """Hash `value` to 24 bits, which a float32 holds exactly."""
    return zlib.crc32(value.encode("utf-8", "surrogatepass")) >> 8 if value else 0


def _to_number(value: object) -> float:
    """Convert `value` to a float that fits a float32, or to NaN if it is not numeric."""
    try:
        return max(-1e30, min(float(value), 1e30)) if isinstance(value, (int, float, str)) else math.nan
    except ValueError, OverflowError:
        return math.nan


def _compute_bin_edges(value_counts: Counter[object]) -> list[float]:
    numbers = np.nan_to_num([_to_number(value) for value in value_counts.elements()])
    return np.unique(np.quantile(numbers, np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT)).tolist()


def _iter_attributes(case: Case) -> Iterator[tuple[int, str, object]]:
    """Yield the attributes of `case` and of its events, as (position from which it is known, name, value)."""
    for name, value in case.attributes.items():
        yield 0, name, value
    for position, event in enumerate(case.events):
        for name, value in event.attributes.items():
            yield position, name, value
