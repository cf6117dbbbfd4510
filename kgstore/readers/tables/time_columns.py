"""Read the time columns of a table. `kgstore.readers.times` parses the values; this module adds what rows show."""

import re
from collections.abc import Iterator, Sequence
from datetime import date, datetime, tzinfo
from functools import cache
from itertools import islice, pairwise

from kgstore.errors import InputError
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.table import ParsedColumn, Table
from kgstore.readers.times import TimeParser, is_date_text, localize_time, parse_iso_times
from kgstore.text.messages import format_count

_SAMPLE_SIZE = 20
_TIME_OF_DAY = re.compile(r"(\D{2,5} ?)?([01]?\d|2[0-4])(:[0-5]\d|[.h][0-5]\d(?!\d))[\d:.,]*[^\d]{0,8}([+-][\d:]+)?")
_MIDNIGHT_SUFFIX = re.compile(r"[T ]0?0:00(:00(\.0+)?)?$| 12:00(:00)? AM$")
_SPREADSHEET_DAY_ZERO = re.compile(r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]")


def _iter_values(cells: Sequence[str]) -> Iterator[str]:
    return (cell for cell in cells if cell and not is_missing_marker(cell))


def is_time_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` has values, and the first ones are all unmistakably dates."""
    sample = list(islice(_iter_values(cells), _SAMPLE_SIZE))
    return bool(sample) and all(map(is_date_text, sample))


def is_time_of_day_column(cells: Sequence[str]) -> bool:
    """Return whether `cells` has values, and the first ones are all times of day without a date."""
    sample = [_SPREADSHEET_DAY_ZERO.sub("", cell) for cell in islice(_iter_values(cells), _SAMPLE_SIZE)]
    return bool(sample) and all(_TIME_OF_DAY.fullmatch(cell) and not is_date_text(cell) for cell in sample)


def join_dates_and_times(dates: Sequence[str], times: Sequence[str]) -> list[str]:
    """Join each of `dates` with its time of day in `times`. A row without a date gets the empty string.

    >>> join_dates_and_times(["2024-03-14T00:00:00", "14.03.2024", "null"], ["09:30", "", "09:30"])
    ['2024-03-14 09:30', '14.03.2024', '']
    """
    days = {cell: _MIDNIGHT_SUFFIX.sub("", cell) for cell in _iter_values(list(set(dates)))}
    clocks = {cell: " " + _SPREADSHEET_DAY_ZERO.sub("", cell) for cell in _iter_values(list(set(times)))}
    return [days[day] + clocks.get(clock, "") if day in days else "" for day, clock in zip(dates, times, strict=True)]


class TimeColumnReader:
    """Convert columns of `table` to times. Where a column does not show its date order, the other columns decide."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table = table
        self._options = options

    def read_times(
        self, header: str, cells: Sequence[str], case_ids: Sequence[str] | None = None
    ) -> ParsedColumn[datetime]:
        """Parse `cells`, the column `header`. Raise `InputError` if it is ambiguous.

        `case_ids` has the case of each row. When daylight saving time ends, the order of a case's rows shows which of
        its times are in the second occurrence of the repeated hour.
        """
        if iso_times := parse_iso_times(cells):
            column = ParsedColumn(iso_times)
        else:
            column = self._table.parse_column(header, cells, self._create_parser(cells).parse_wall_time)
        times, zone = column.values, self._options.default_tzinfo
        if zone is not None:
            wall_times, (times, repeated_rows) = times, _localize_times(times, zone)
            if repeated_rows and case_ids:
                repeated_rows -= _resolve_repeated_hour(times, wall_times, repeated_rows, case_ids, zone)
            self._note_undecided_rows(header, sorted(repeated_rows))
        return ParsedColumn(times, column.errors)

    def infer_times(self, cells: Sequence[str]) -> dict[str, datetime] | None:
        """Map each value in `cells` to its time, or return None unless all are unambiguous dates."""
        if not is_time_column(cells):
            return None
        texts = list(_iter_values(list(dict.fromkeys(cells))))
        parser = self._create_parser(texts)
        try:
            # A number among dates would be read as a serial date or as Unix time.
            return None if any(map(str.isdecimal, texts)) else {text: parser.parse_time(text) for text in texts}
        except InputError:
            return None

    def _create_parser(self, cells: Sequence[str]) -> TimeParser:
        table_texts = (cell for column in self._table.columns if is_time_column(column) for cell in column)
        return TimeParser(self._options, cells, table_texts)

    def _note_undecided_rows(self, header: str, rows: Sequence[int]) -> None:
        if rows:
            self._table.notes.append(
                f"Column {header!r} has {format_count(len(rows), 'time')} in the hour that repeats when daylight "
                f"saving time ends, first on line {self._table.line_numbers[rows[0]]}. The row order does not show "
                "which occurrence is meant, so the first is used."
            )


def _localize_times(wall_times: Sequence[datetime | None], zone: tzinfo) -> tuple[list[datetime | None], set[int]]:
    """Apply `zone` to the naive `wall_times`. Also return the indexes of those that occur twice in it."""

    @cache
    def find_constant_offset(day: date) -> tzinfo | None:
        """Return the UTC offset of `day`, or None if it changes during that day."""
        start, end = datetime.combine(day, datetime.min.time()), datetime.combine(day, datetime.max.time())
        return (
            localize_time(start, zone).tzinfo if zone.utcoffset(start) == zone.utcoffset(end.replace(fold=1)) else None
        )

    times, repeated_rows = list(wall_times), set()
    for row, time in enumerate(wall_times):
        if time is None or time.tzinfo:
            continue
        if offset := find_constant_offset(time.date()):
            times[row] = datetime.combine(time, time.time(), offset)
        else:
            times[row] = first_occurrence = localize_time(time, zone)
            if first_occurrence < localize_time(time.replace(fold=1), zone):
                repeated_rows.add(row)
    return times, repeated_rows


def _resolve_repeated_hour(
    times: list[datetime | None],
    wall_times: Sequence[datetime | None],
    repeated_rows: set[int],
    case_ids: Sequence[str],
    zone: tzinfo,
) -> set[int]:
    """Move `times` to the second occurrence of the repeated hour, in place, where that puts a case's rows in order.

    `wall_times` are the same times without `zone`. Return the `repeated_rows` that the row order decides.
    """
    events_by_case: dict[str, list[tuple[int, datetime]]] = {}
    for row, (case_id, time) in enumerate(zip(case_ids, times, strict=True)):
        if time:
            events_by_case.setdefault(case_id, []).append((row, time))
    direction = sum(
        (later > earlier) - (later < earlier)
        for events in events_by_case.values()
        for (row, earlier), (next_row, later) in pairwise(events)
        if row not in repeated_rows or next_row not in repeated_rows
    )
    decided_rows: set[int] = set()
    for case_id in {case_ids[row] for row in repeated_rows}:
        events = events_by_case[case_id][:: -1 if direction < 0 else 1]  # oldest first
        moved_times: dict[int, datetime] = {}
        previous_time = events[0][1]
        for row, time in events:
            if time < previous_time and row in repeated_rows and (wall_time := wall_times[row]):
                time = moved_times[row] = localize_time(wall_time.replace(fold=1), zone)
            if time < previous_time:  # the rows are not sorted, so their order is no evidence
                break
            previous_time = time
        else:
            for row, time in moved_times.items():
                times[row] = time
            decided_rows.update(row for row, _ in events if moved_times)
    return decided_rows
