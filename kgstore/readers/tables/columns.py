"""Assign roles to the columns of a table, and convert their cells to typed values.

A *role* is the meaning of a column, such as "case" or "summary". A column gets one from an option such as
--case-column, or else from a conventional header. Columns without a role become attributes, with an inferred type.
"""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, filterfalse, islice

from kgstore.errors import InputError
from kgstore.readers.attributes import AttributeValue
from kgstore.readers.missing_values import blank_missing_values, is_missing_marker
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.durations import strip_time_unit
from kgstore.readers.tables.headers import RoleHeaders, compute_header_key
from kgstore.readers.tables.numbers import parse_numbers
from kgstore.readers.tables.table import ParsedColumn, SkippedRow, Table
from kgstore.readers.tables.time_columns import (
    TimeColumnReader,
    is_time_column,
    is_time_of_day_column,
    join_dates_and_times,
)
from kgstore.text.messages import format_truncated_list

logger = logging.getLogger(__name__)

_TIME_ROLES = ("time", "start", "created", "updated", "resolved")
# For these roles, a wrong choice between two equally good columns would corrupt identity, order or training labels.
_STRICT_ROLES = (
    *("case", "activity", "time", "resource", "connector"),
    *("id", "summary", "description", "template", "effort", "complexity"),
)
_VERSION_HEADER = re.compile(r"version|release|build", re.IGNORECASE)  # in such a column, 1.10 is not 1.1
# The words by which the header keys of a date and of its time of day differ, as in `Start Date` and `Start Time`.
_DATE_OR_TIME_WORD = re.compile(r"dat(um|e|a)|day|fecha|time|uhrzeit|zeit|heure|hora|tijd")
_DURATION_HEADER_KEYS = ("resolutiontime", "lösungszeit")  # an elapsed time, even beside `Resolution Date`
_NONZERO_CLOCK = re.compile(r"(?<![\d:+-])(?!0?0:00(?!:\d*[1-9]))\d\d?:\d\d")
_NUMERIC_FLAG = re.compile(r"[01]([.,]0+)?")
_SAMPLE_SIZE = 50
_MAX_LISTED_LINES = 20


@dataclass(frozen=True)
class TableReport:
    """How the table in `file` was read."""

    file: str
    kind: str  # "log", "tickets" or "table"
    roles: dict[str, list[str]]  # the headers of the columns that took each role
    missing_roles: list[str]  # the expected roles that found no column
    skipped_rows: list[SkippedRow]  # by line
    notes: list[str]

    def format_roles(self) -> str:
        """Format the roles and their headers, as in `case: Order, activity: Unit + Code`."""
        return ", ".join(f"{role}: {' + '.join(headers)}" for role, headers in self.roles.items())


def format_skipped_rows(skipped_rows: Sequence[SkippedRow]) -> Iterator[str]:
    """Yield a phrase for each reason in `skipped_rows`, such as `lines 2, 9: a repeated header`."""
    lines_by_reason: dict[str, list[str]] = {}
    for line, reason in skipped_rows:
        lines_by_reason.setdefault(reason, []).append(str(line))
    for reason, lines in lines_by_reason.items():
        yield f"line{'s' * (len(lines) > 1)} {format_truncated_list(lines, _MAX_LISTED_LINES)}: {reason}"


def log_skipped_rows(table: Table) -> None:
    """Warn of the rows that were left out of `table`, for a command that has no load summary."""
    for phrase in format_skipped_rows(sorted(table.skipped_rows)):
        logger.warning("Left out %s.", phrase)


class ColumnRoles:
    """The columns of `table` by role, for the roles in `role_headers`.

    Reading a role records its column indexes in `assigned_columns`. The constructor raises `InputError` if `options`
    names a column that the table lacks.
    """

    def __init__(self, table: Table, role_headers: RoleHeaders, options: ReadOptions) -> None:
        self.table = table
        self._kind = role_headers.kind
        self._options = options
        self.header_keys = [compute_header_key(header) for header in table.headers]
        self._groups_by_role = role_headers.select_groups(self.header_keys)
        self.explicit_columns = {role: self._find_explicit_columns(role) for role in self._groups_by_role}
        self.assigned_columns: dict[str, list[int]] = {}
        self._consumed_columns: set[int] = set()  # these do not become attributes
        self.time_reader = TimeColumnReader(table, options)

    def find_candidates(self, role: str) -> list[int]:
        """Return the indexes of the columns that the option of `role` names, or else of its best-matching headers.

        For a time, the result has a date and its time of day if they are in two columns.
        """
        if indexes := self.explicit_columns[role]:
            is_incomplete = role in _TIME_ROLES and is_time_of_day_column(self.table.columns[indexes[0]])
            return self.add_time_partner(indexes) if is_incomplete else indexes
        reserved = set(chain.from_iterable(self.explicit_columns.values()))
        present_keys = set(self.header_keys)
        for group in filterfalse(present_keys.isdisjoint, self._groups_by_role[role]):
            indexes = [index for index, key in enumerate(self.header_keys) if key in group and index not in reserved]
            if role in _TIME_ROLES:
                indexes = self.add_time_partner([index for index in indexes if self._can_hold_times(index)])
            if indexes:
                return indexes
        if role == "effort":
            keys = frozenset().union(*self._groups_by_role[role])
            for index, header in enumerate(self.table.headers):
                # The prefix test comes first, because looking up a unit can load locale data.
                is_candidate = index not in reserved and self.header_keys[index].startswith(tuple(keys))
                if is_candidate and compute_header_key(strip_time_unit(header)) in keys:
                    return [index]
        return []

    def add_time_partner(self, indexes: list[int]) -> list[int]:
        """Complete a single date column with its time-of-day column, or the reverse. Return other `indexes` as is."""
        if len(indexes) != 1:
            return indexes
        columns, stems = self.table.columns, [_DATE_OR_TIME_WORD.sub("", key) for key in self.header_keys]
        (index,) = indexes
        siblings = [
            other
            for other, key in enumerate(self.header_keys)
            if other != index and stems[other] == stems[index] and key not in _DURATION_HEADER_KEYS
        ]
        if is_time_of_day_column(columns[index]):
            partners = [other for other in (*siblings, max(index - 1, 0)) if is_time_column(columns[other])]
        else:
            partners = [
                other for other in siblings if is_time_of_day_column(columns[other]) and self.is_date_only(index)
            ]
        return sorted([index, *partners[:1]])

    def is_date_only(self, index: int) -> bool:
        """Return whether the first dates in the column at `index` have no time of day other than midnight."""
        return not any(map(_NONZERO_CLOCK.search, _sample_values(self.table.columns[index])))

    def select_cells(self, role: str, separator: str = " ") -> list[str] | None:
        """Assign `role` to its column and return the cells, or None if it has no column.

        Several columns that an option names are joined with `separator`.
        """
        return self._select_among(role, self.find_candidates(role), separator)

    def select_time_cells(self, role: str, indexes: list[int]) -> list[str] | None:
        """Assign `role` to the candidates `indexes` and return the cells, joining a date with its time of day."""
        columns = [self.table.columns[index] for index in indexes]
        if len(indexes) == 2 and sum(clock_flags := list(map(is_time_of_day_column, columns))) == 1:
            step = -1 if clock_flags[0] else 1
            self.assigned_columns[role] = indexes[::step]
            self._consumed_columns.update(indexes)
            return join_dates_and_times(*columns[::step])
        cells = self._select_among(role, indexes, " ")
        self._consumed_columns.update(self.assigned_columns.get(role, ()))
        return cells

    def assign_columns(self, role: str, indexes: list[int], separator: str = " ") -> list[str] | None:
        """Assign `role` to the columns at `indexes`, and return each row's non-empty cells joined with `separator`.

        Joined text columns also become attributes, because the joined text cannot be split again.
        """
        if not indexes:
            return None
        self.assigned_columns[role] = indexes
        columns = [self.table.columns[index] for index in indexes]
        if len(indexes) == 1 or role == "duplicates":
            self._consumed_columns.update(indexes)
        if len(columns) == 1:
            return columns[0]
        return [separator.join(filter(None, cells)) for cells in zip(*columns, strict=True)]

    def keep_as_attribute(self, role: str) -> None:
        """Let the columns of `role`, which has no field of its own, also become attributes."""
        others = (indexes for other_role, indexes in self.assigned_columns.items() if other_role != role)
        self._consumed_columns -= set(self.assigned_columns.get(role, ())).difference(*others)

    def read_texts(self, role: str, separator: str = " ") -> list[str | None]:
        """Select the column of `role` and return its cells, with None for empty cells or a missing column."""
        return [cell or None for cell in self.select_cells(role, separator) or self._get_empty_cells()]

    def read_names(self, role: str, parse: Callable[[str], str | None] = str, separator: str = " ") -> list[str | None]:
        """Like `read_texts`, but a missing-value marker gives None too, and `parse` converts the other cells."""
        if (cells := self.select_cells(role, separator)) is None:
            return [None] * len(self.table.line_numbers)
        cells = blank_missing_values(cells, self.join_headers(role))
        return list(map({cell: parse(cell) for cell in set(cells) if cell}.get, cells))

    def parse_times(
        self, role: str, cells: Sequence[str] | None, case_ids: Sequence[str] | None = None
    ) -> list[datetime | None]:
        """Convert the `cells` of `role` to times, and reject the invalid rows. None stands for a missing column."""
        if cells is None:
            return [None] * len(self.table.line_numbers)
        return self.reject_errors(role, self.time_reader.read_times(self.join_headers(role), cells, case_ids))

    def reject_errors[T](self, role: str, column: ParsedColumn[T]) -> list[T | None]:
        """Reject each row that has an error in the `column` of `role`, and return the column's values."""
        for row, cause in column.errors.items():
            self.reject_cell(row, role, cause)
        return column.values

    def iter_attribute_columns(self) -> Iterator[tuple[str, list[AttributeValue | None]]]:
        """Yield the lower-case header and the typed values of each column that no role has consumed."""
        for index, name in enumerate(map(str.lower, self.table.headers)):
            if index not in self._consumed_columns:
                yield name, self._infer_values(name, self.table.columns[index])

    def reject_cell(self, row: int, role: str, cause: str) -> None:
        """Reject `row` with `cause`, naming the column of `role` and the option that selects a different one."""
        column = f"column {self.join_headers(role)!r}: " if role in self.assigned_columns else ""
        self.table.reject_row(row, f"{column}{cause}; correct it, or select another column with --{role}-column")

    def build_missing_column_error(self, role: str, advice: str = "") -> InputError:
        """Return the error for a required `role` without a column. `advice` is appended to its message."""
        headers = self.table.format_headers()
        return InputError(f"found no {role} column (the headers are: {headers}); name it with --{role}-column{advice}")

    def build_ambiguity_error(self, role: str, indexes: Sequence[int]) -> InputError:
        """Return the error for a `role` that each of the columns at `indexes` could have."""
        headers = " and ".join(repr(self.table.headers[index]) for index in indexes)
        return InputError(f"{headers} could each be the {role} column; select one with --{role}-column")

    def build_report(self, file: str, expected_roles: Sequence[str]) -> TableReport:
        """Report the roles that have been read from `file`, and those of `expected_roles` that have no column."""
        table = self.table
        return TableReport(
            file,
            self._kind,
            {role: [table.headers[index] for index in indexes] for role, indexes in self.assigned_columns.items()},
            [role for role in expected_roles if role not in self.assigned_columns],
            sorted(table.skipped_rows),
            list(dict.fromkeys(table.notes)),
        )

    def join_headers(self, role: str) -> str:
        """Return the headers of the columns that are assigned to `role`, as in `Date + Time`."""
        return " + ".join(self.table.headers[index] for index in self.assigned_columns[role])

    def _get_empty_cells(self) -> list[str]:
        return [""] * len(self.table.line_numbers)

    def _select_among(self, role: str, indexes: list[int], separator: str) -> list[str] | None:
        """Assign `role` to one of the candidates `indexes`, or to all of them if no row fills more than one.

        Raise `InputError` if the candidates for one of `_STRICT_ROLES` conflict. Other roles take the first.
        """
        if len(indexes) > 1 and not self.explicit_columns[role]:
            indexes = [index for index in indexes if any(self.table.columns[index])] or indexes[:1]
            columns = [self.table.columns[index] for index in indexes]
            if all(sum(map(bool, cells)) <= 1 for cells in zip(*columns, strict=True)):  # such as `Title 1`, `Title 2`
                self._consumed_columns.update(indexes)
            elif role in _STRICT_ROLES and any(column != columns[0] for column in columns):
                raise self.build_ambiguity_error(role, indexes)
            else:
                indexes = indexes[:1]
        return self.assign_columns(role, indexes, separator)

    def _can_hold_times(self, index: int) -> bool:
        """Return False for a column of flags or words, such as `Closed` with 1 and 0, whose header suggests a time."""
        sample = _sample_values(self.table.columns[index])
        return not sample or any(not _NUMERIC_FLAG.fullmatch(cell) and any(map(str.isdigit, cell)) for cell in sample)

    def _find_explicit_columns(self, role: str) -> list[int]:
        """Return the indexes of the columns that the option of `role` names. An exact header match takes precedence."""
        indexes, option = [], f"{role}_column"
        for name in self._options.get_column_names(option):
            if name in self.table.headers:
                indexes.append(self.table.headers.index(name))
            elif compute_header_key(name) in self.header_keys:
                indexes.append(self.header_keys.index(compute_header_key(name)))
            elif (option, name) not in self._options.inherited:
                headers = ", ".join(self.table.headers[:40])
                raise InputError(f"there is no column {name!r} for --{role}-column; the headers are: {headers}")
        return indexes

    def _infer_values(self, header: str, cells: Sequence[str]) -> list[AttributeValue | None]:
        """Convert `cells` to numbers, booleans or times if all of them have that type, and else leave them as text.

        Empty cells and missing-value markers become None.
        """
        distinct_cells = list(dict.fromkeys(filter(None, cells)))
        texts = list(filterfalse(is_missing_marker, distinct_cells))
        values: dict[str, AttributeValue] = {}
        if numbers := parse_numbers(texts):
            if not _VERSION_HEADER.search(header) or all(text.isdigit() for text in texts):
                values.update(numbers)
        elif all(text.lower() in ("true", "false") for text in texts):
            values.update({text: text.lower() == "true" for text in texts})
        else:
            values.update(self.time_reader.infer_times(texts) or {})
        if not values:
            has_markers = len(texts) < len(distinct_cells)
            values.update(
                {
                    text: text
                    for text in (blank_missing_values(distinct_cells, header) if has_markers else texts)
                    if text
                }
            )
        return list(map(values.get, cells))


def _sample_values(cells: Sequence[str]) -> list[str]:
    return list(islice(filterfalse(is_missing_marker, filter(None, cells)), _SAMPLE_SIZE))
