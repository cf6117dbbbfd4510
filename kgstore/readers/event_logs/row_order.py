"""Find the time column of a log table by its content, and decide the order of events that have equal times."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.tables.columns import ColumnRoles
from kgstore.readers.tables.numbers import parse_numbers
from kgstore.readers.tables.time_columns import is_time_column, is_time_of_day_column

# Headers of dates that are not the time of an event.
_OTHER_DATE_HEADER = re.compile(
    r"^case:|\bdue|due(\b|_|date)|deadline|birth|planned|expir|fällig|geburt", re.IGNORECASE
)
_MIN_AGREEMENT = 0.9  # the fraction of a file's steps in one direction, from which it counts as sorted that way


def infer_time_columns(roles: ColumnRoles, case_ids: Sequence[str]) -> list[list[int]]:
    """Return the date columns that could be the time of the events, each with its time-of-day column if it has one.

    A date that is the same throughout each of `case_ids` describes the case, and is not returned.
    """
    headers, columns = roles.table.headers, roles.table.columns
    reserved = {index for indexes in roles.explicit_columns.values() for index in indexes}
    candidates = [
        roles.add_time_partner([index])
        for index, header in enumerate(headers)
        if index not in reserved and not _OTHER_DATE_HEADER.search(header) and is_time_column(columns[index])
    ]
    # A time of day that directly follows a date belongs to it, whatever their headers are.
    for indexes in candidates:
        following = indexes[0] + 1
        is_clock = len(indexes) == 1 and following < len(headers) and is_time_of_day_column(columns[following])
        if is_clock and roles.is_date_only(indexes[0]) and any(":" in cell for cell in columns[following]):
            indexes.append(following)
    if (case_count := len(set(case_ids))) == len(case_ids):
        return candidates if len(candidates) == 1 else []
    return [
        indexes
        for indexes in candidates
        if len(set(zip(case_ids, *(columns[index] for index in indexes), strict=True))) > case_count
    ]


def compute_row_order(roles: ColumnRoles, case_ids: Sequence[str], times: Sequence[datetime | None]) -> Sequence[int]:
    """Return the row indexes in the order that breaks ties between equal `times` within each of `case_ids`.

    That is the order of --order-column, or else of a counter that grows with time, or else of the start times, or else
    of the rows, which are reversed in a newest-first file. In an oldest-first file, only an engine's counter is used.
    """
    rows: Sequence[int] = range(len(times))
    if roles.explicit_columns["order"]:
        return sorted(rows, key=_read_positions(roles).__getitem__)
    steps = _count_steps(rows, case_ids, times)
    is_counter_used = steps[-1] or roles.find_candidates("node_type")
    if not (is_counter_used or roles.find_candidates("start")) or not _has_ties(case_ids, times):
        return rows
    if steps[-1] and steps[-1] >= _MIN_AGREEMENT * steps.total():
        rows = rows[::-1]
    for index in roles.find_candidates("order")[:1] if is_counter_used else ():
        if all(map(str.isdecimal, cells := roles.table.columns[index])):
            counted_rows = sorted(rows, key=lambda row: (len(cells[row]), cells[row]))
            counted_steps = _count_steps(counted_rows, case_ids, times)
            if counted_steps[1] >= _MIN_AGREEMENT * counted_steps.total():
                roles.assigned_columns["order"] = [index]
                return counted_rows
    for index in roles.find_candidates("start")[:1]:
        if starts := roles.time_reader.infer_times(cells := roles.table.columns[index]):
            seconds = {cell: to_epoch_seconds(start) for cell, start in starts.items()}
            return sorted(rows, key=lambda row: seconds.get(cells[row], float("inf")))
    return rows


def _has_ties(case_ids: Sequence[str], times: Sequence[datetime | None]) -> bool:
    timed_events = [(case_id, time) for case_id, time in zip(case_ids, times, strict=True) if time]
    return len(set(timed_events)) < len(timed_events)


def _read_positions(roles: ColumnRoles) -> list[float]:
    """Return the numbers in the column that --order-column names, and reject the rows that have none."""
    cells = roles.select_cells("order") or []
    roles.keep_as_attribute("order")
    texts = set(filter(None, cells))
    numbers = parse_numbers(texts) or {text: int(text) for text in texts if text.isdecimal() and len(text) < 30}
    for row, cell in enumerate(cells):
        if cell not in numbers:
            roles.reject_cell(row, "order", f"expected a number, got {cell[:40]!r}")
    return [numbers.get(cell, 0) for cell in cells]


def _count_steps(rows: Sequence[int], case_ids: Sequence[str], times: Sequence[datetime | None]) -> Counter[int]:
    """Count how often the time rises (key 1) and falls (key -1) between the successive `rows` of a case."""
    rise_count = fall_count = 0
    previous_times: dict[str, datetime] = {}
    for row in rows:
        if time := times[row]:
            previous_time = previous_times.get(case_ids[row], time)
            previous_times[case_ids[row]] = time
            if (time.tzinfo is None) == (previous_time.tzinfo is None):  # sorting reports a mixture as an error
                rise_count += time > previous_time
                fall_count += time < previous_time
    return Counter({1: rise_count, -1: fall_count})
