"""Read an event log from a table with one event per row.

Rows are grouped into cases by a case column, or by time with --case-gap or --case-window.
"""

import re
import sys
from datetime import UTC, datetime
from itertools import chain
from operator import attrgetter

from kgstore.errors import InputError
from kgstore.readers.attributes import AttributeValue, add_attribute
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE, Case, Event, finalize_case
from kgstore.readers.event_logs.row_order import compute_row_order, infer_time_columns
from kgstore.readers.missing_values import is_export_marker, is_missing_marker
from kgstore.readers.options import ReadOptions
from kgstore.readers.passwords import can_contain_password
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.columns import ColumnRoles, TableReport
from kgstore.readers.tables.headers import LOG_HEADERS, compute_header_key
from kgstore.readers.tables.table import SkippedRow, Table

_ESSENTIAL_ROLES = ("case", "activity", "time", "lifecycle")  # --keep retains these columns implicitly
_END_HEADER = re.compile(r"(?<!cal)end|complet|finish|stop|^fin|fin$")  # matches header keys
# In the history of a process engine, the types of the nodes that are work, and need no name to be an event.
_WORK_NODE_TYPE = re.compile(r"task|activity", re.IGNORECASE)


class LogTableReader:
    """Read the rows of `table` as events, after applying `privacy_filter` to it.

    The rows of an engine's history that only record routing are removed from `table`, and added to its `skipped_rows`.
    """

    def __init__(self, table: Table, privacy_filter: PrivacyFilter) -> None:
        self._options = privacy_filter.options
        unfiltered_roles = ColumnRoles(table, LOG_HEADERS, self._options)
        _resolve_engine_nodes(unfiltered_roles)
        essential_columns = set(chain.from_iterable(map(unfiltered_roles.find_candidates, _ESSENTIAL_ROLES)))
        case_columns = unfiltered_roles.find_candidates("case")
        if self._options.keep and not unfiltered_roles.find_candidates("time"):
            case_ids = table.columns[case_columns[0]] if case_columns else [""] * len(table.line_numbers)
            if len(candidates := infer_time_columns(unfiltered_roles, case_ids)) == 1:
                essential_columns.update(*candidates)
        self._table = privacy_filter.filter_table(table, essential_columns, case_columns)
        self.roles = ColumnRoles(self._table, LOG_HEADERS, self._options)

    def build_report(self, file: str) -> TableReport:
        """Report how `read_cases` has read the table of `file`."""
        return self.roles.build_report(file, ("time", "resource"))

    def read_cases(self, default_case_id: str | None = None) -> list[tuple[str, Case | InputError]]:
        """Return each case's id with the case or its first error, in the order of the cases' first rows.

        Invalid rows are also recorded in the table's `errors`. Without a case column, all rows belong to
        `default_case_id`.
        """
        table, is_split_by_time = self._table, bool(self._options.case_interval)
        case_ids = None if is_split_by_time else self.roles.select_cells("case")
        if case_ids is None and default_case_id is not None:
            case_ids = [default_case_id] * len(table.line_numbers)
        row_case_ids = case_ids or [""] * len(table.line_numbers)
        events = self._read_events(row_case_ids, is_case_column_missing=case_ids is None and not is_split_by_time)
        rows = compute_row_order(self.roles, row_case_ids, [event.time for event in events])
        case_columns = self._add_event_attributes(events, has_case_ids=case_ids is not None)
        has_passwords = any(can_contain_password("\n".join(cells)) for cells in (table.headers, *table.columns))
        if case_ids is None:
            for row in (row for row, event in enumerate(events) if event.time is None):
                self.roles.reject_cell(row, "time", "the event has no time, which --case-gap and --case-window need")
            table.raise_first_error()
            return [
                (case.id, finalize_case(case, has_passwords))
                for case in split_into_cases([events[row] for row in rows], self._options)
            ]

        cases = {case_id: Case(case_id) for case_id in dict.fromkeys(case_ids)}
        for row in rows:
            cases[case_ids[row]].events.append(events[row])
        for name, values in case_columns:
            for case_id, value in dict.fromkeys(zip(case_ids, values, strict=True)):
                if value is not None:
                    add_attribute(cases[case_id].attributes, name, value)
        self._reject_empty_cells("case", case_ids)
        first_errors = {case_ids[row]: table.errors[row] for row in sorted(table.errors, reverse=True)}
        return [
            (case_id, first_errors.get(case_id) or _try_finalize_case(case, has_passwords))
            for case_id, case in cases.items()
        ]

    def _read_events(self, case_ids: list[str], is_case_column_missing: bool) -> list[Event]:
        """Return one event per row, without attributes."""
        roles = self.roles
        indexes = roles.find_candidates("activity")
        if [roles.header_keys[index] for index in indexes] == ["stepname"] and not roles.explicit_columns["activity"]:
            # In a desktop recording, a step name such as "Click" identifies an activity only with its application.
            activities = roles.assign_columns("activity", roles.find_candidates("application")[:1] + indexes)
        else:
            activities = roles.select_cells("activity")
        if activities is None:
            raise roles.build_missing_column_error("activity")
        if is_case_column_missing:
            raise roles.build_missing_column_error("case", ", or split the log with --case-gap or --case-window")
        self._reject_empty_cells("activity", activities)
        times = roles.parse_times("time", self._select_time_cells(case_ids), case_ids)
        optional_fields = map(roles.read_names, ("resource", "lifecycle", "connector"))
        return list(map(Event, map(sys.intern, activities), times, *optional_fields, strict=True))

    def _select_time_cells(self, case_ids: list[str]) -> list[str] | None:
        """Return the timestamp of each row as text. A step that has not ended has its start time."""
        roles = self.roles
        if not (indexes := roles.find_candidates("time") or roles.explicit_columns["start"]):
            candidates = infer_time_columns(roles, case_ids)
            if len(candidates) > 1:
                raise roles.build_ambiguity_error("time", [indexes[0] for indexes in candidates])
            indexes = candidates[0] if candidates else []
        if (cells := roles.select_time_cells("time", indexes)) is None:
            if self._options.case_interval:
                raise roles.build_missing_column_error("time")
            return None
        if not (roles.explicit_columns["start"] or _END_HEADER.search(roles.header_keys[indexes[0]])):
            return cells
        missing_cells = {cell for cell in set(cells) if not cell or is_missing_marker(cell)}
        if missing_cells and (starts := roles.select_time_cells("start", roles.find_candidates("start"))):
            roles.keep_as_attribute("start")
            return [start if cell in missing_cells else cell for cell, start in zip(cells, starts, strict=True)]
        return cells

    def _add_event_attributes(
        self, events: list[Event], has_case_ids: bool
    ) -> list[tuple[str, list[AttributeValue | None]]]:
        """Add the remaining columns to `events`. With `has_case_ids`, return the `case:NAME` columns instead."""
        event_columns: list[tuple[str, list]] = [
            (role, [cell or None for cell in cells])
            for role in (DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE)
            if (cells := self.roles.select_cells(role))
        ]
        case_columns = []
        for name, values in self.roles.iter_attribute_columns():
            if has_case_ids and name.startswith("case:"):
                case_columns.append((name.removeprefix("case:"), values))
            else:
                event_columns.append((name, values))
        for name, values in event_columns:
            for event, value in zip(events, values, strict=True):
                if value is not None:
                    add_attribute(event.attributes, name, value)
        return case_columns

    def _reject_empty_cells(self, role: str, cells: list[str]) -> None:
        if "" in cells:  # much faster than the loop, which is rarely needed
            for row in (row for row, cell in enumerate(cells) if not cell):
                self.roles.reject_cell(row, role, f"the row has no {role}")


def _resolve_engine_nodes(roles: ColumnRoles) -> None:
    """Name the unnamed tasks of an engine's history by their ids, and skip its flows and other unnamed nodes."""
    table = roles.table
    activities, node_ids, node_types = map(roles.find_candidates, ("activity", "node_id", "node_type"))
    if len(activities) != 1 or not (node_ids or node_types):
        return
    names, empty_cells = table.columns[activities[0]], [""] * len(table.line_numbers)
    ids, types = (table.columns[indexes[0]] if indexes else empty_cells for indexes in (node_ids, node_types))
    reasons: dict[int, str] = {}
    for row, (name, node_id, node_type) in enumerate(zip(names, ids, types, strict=True)):
        if row in table.errors:
            continue
        if compute_header_key(node_type) == "sequenceflow":
            reasons[row] = "a sequence flow"
        elif not name or is_export_marker(name):
            if node_id and node_type and not _WORK_NODE_TYPE.search(node_type):
                reasons[row] = "an unnamed gateway, event or sub-process"
            else:
                names[row] = node_id or name
    if reasons:
        table.skipped_rows += (SkippedRow(table.line_numbers[row], reason) for row, reason in reasons.items())
        rows = [row for row in range(len(names)) if row not in reasons]
        table.errors = {index: table.errors[row] for index, row in enumerate(rows) if row in table.errors}
        table.line_numbers = [table.line_numbers[row] for row in rows]
        table.columns = [[cells[row] for row in rows] for cells in table.columns]


def _try_finalize_case(case: Case, redact_passwords: bool) -> Case | InputError:
    try:
        return finalize_case(case, redact_passwords)
    except InputError as error:
        return error


def split_into_cases(events: list[Event], options: ReadOptions) -> list[Case]:
    """Group `events`, which must all have a time, into cases. The id of a case is its start time in ISO 8601.

    With `options.case_gap`, a case starts after each longer pause. With `options.case_window`, each fixed window of
    that length is a case.
    """
    interval = options.case_interval
    assert interval is not None
    try:
        events = sorted(events, key=attrgetter("time"))
    except TypeError:
        raise InputError(
            "the log has times both with and without a time zone; specify the missing zone with --timezone"
        ) from None
    cases: list[Case] = []
    latest_time = None
    for event in events:
        time = event.time
        assert time is not None
        if options.case_window:
            # Windows are aligned to the wall clock of --timezone or UTC, so that a change of offset splits none.
            wall_time = time.astimezone(options.default_tzinfo or UTC).replace(tzinfo=None) if time.tzinfo else time
            time = wall_time - (wall_time - datetime.min) % interval
        if latest_time is None or (time > latest_time if options.case_window else time - latest_time > interval):
            cases.append(Case(time.isoformat()))
        cases[-1].events.append(event)
        latest_time = max(time, latest_time or time)
    return cases
