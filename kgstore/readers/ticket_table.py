"""Read tickets from tables exported by a ticket system or a spreadsheet, and ticket templates from a table."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from hashlib import sha256

from kgstore.readers.attributes import add_attribute
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.options import DEFAULT_READ_OPTIONS, ReadOptions
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.columns import ColumnRoles, TableReport
from kgstore.readers.tables.durations import read_durations
from kgstore.readers.tables.headers import (
    TEMPLATE_HEADERS,
    TICKET_HEADERS,
    compute_header_key,
    compute_header_keys,
    load_role_table,
)
from kgstore.readers.tables.table import SkippedRow, Table, read_table
from kgstore.readers.ticket import TIME_FIELDS, Template, Ticket
from kgstore.readers.ticket_ids import qualify_colliding_ids
from kgstore.readers.ticket_state import describe_unmatched_condition
from kgstore.text.labels import compute_label_key, normalize_whitespace

_TEXT_FIELDS = ("type", "priority", "project", "reporter", "status", "resolution")
_EXPECTED_ROLES = ("id", "summary", "description", "status", "created", "updated", "resolved", "effort", "template")


class TicketTableReader:
    """Read the rows of `table` as tickets, after applying `privacy_filter` to it.

    `exported_fields` and `exported_attributes` name what the unfiltered table has a column for, even an empty or
    dropped one. When a stored ticket is updated, all of its other values are preserved.
    """

    def __init__(self, table: Table, privacy_filter: PrivacyFilter) -> None:
        self._options = privacy_filter.options
        unfiltered_roles = ColumnRoles(table, TICKET_HEADERS, self._options)
        id_columns, duplicate_columns = map(unfiltered_roles.find_candidates, ("id", "duplicates"))
        self.table = privacy_filter.filter_table(table, set(id_columns), id_columns + duplicate_columns)
        self.roles = ColumnRoles(self.table, TICKET_HEADERS, self._options)
        self.exported_fields = {
            field.name
            for field in fields(Ticket)
            if field.name in TICKET_HEADERS and unfiltered_roles.find_candidates(field.name)
        }
        self._rows_by_ticket: dict[int, int] = {}  # by `id()` of each ticket that `read_unique_tickets` returned
        self.exported_attributes = {header.lower() for header in table.headers}

    def read_rows(self, include_measures: bool = True) -> list[Ticket]:
        """Return one ticket per row, and record invalid rows in `table.errors`. Without an id column, ids are "".

        Without `include_measures`, the times and the effort are not read.
        """
        roles, empty_cells = self.roles, [""] * len(self.table.line_numbers)
        ids = roles.select_cells("id")
        columns: dict[str, list] = {
            "id": ids or empty_cells,
            "summary": roles.read_texts("summary"),
            "description": roles.read_texts("description", separator="\n"),
        }
        has_text = roles.assigned_columns.keys() & {"summary", "description"}
        if not has_text and (ids is None or len(self.table.headers) < 2):
            raise roles.build_missing_column_error("summary", " or --description-column")
        columns |= {role: roles.read_names(role) for role in _TEXT_FIELDS}
        for role in TIME_FIELDS:
            cells = roles.select_time_cells(role, roles.find_candidates(role))
            columns[role] = roles.parse_times(role, cells if include_measures else None)
        columns["template"] = roles.read_names("template", _normalize_template_name, separator=" / ")
        columns["complexity"] = roles.read_names("complexity", str.lower)
        if (cells := roles.select_cells("effort")) and include_measures:
            columns["effort"] = self._parse_efforts(cells)
        columns["duplicates"] = [
            sorted({ticket_id.strip() for ticket_id in re.split("[,;]", cell) if not is_missing_marker(cell)} - {""})
            if cell
            else []
            for cell in roles.assign_columns("duplicates", roles.find_candidates("duplicates"), ",") or empty_cells
        ]
        tickets = [Ticket(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
        for name, values in roles.iter_attribute_columns():
            for ticket, value in zip(tickets, values, strict=True):
                if value is not None:
                    add_attribute(ticket.attributes, name, value)
        qualify_colliding_ids(tickets)
        return tickets

    def read_unique_tickets(self) -> list[Ticket]:
        """Return the most recently updated ticket of each id. Raise `InputError` if any row is invalid.

        Without an id column, the id is a hash of the text and the creation time, so that it is stable across exports.
        """
        hash_counts: Counter[str] = Counter()
        latest_by_id: dict[str, tuple[int, Ticket]] = {}
        for row, ticket in enumerate(self.read_rows()):
            if "id" not in self.roles.assigned_columns:
                text_hash = compute_content_id(ticket)
                hash_counts[text_hash] += 1
                ticket.id = text_hash if hash_counts[text_hash] == 1 else f"{text_hash}-{hash_counts[text_hash]}"
            elif not ticket.id:
                self.roles.reject_cell(row, "id", "the ticket has no id")
            previous_row, previous = latest_by_id.get(ticket.id, (row, ticket))
            if previous != ticket and not (is_older_version(previous, ticket) or is_older_version(ticket, previous)):
                line_number = self.table.line_numbers[previous_row]
                self.roles.reject_cell(
                    row, "id", f"the id {ticket.id!r} is also on line {line_number}, with other values"
                )
            is_latest = not is_older_version(ticket, previous)
            if is_latest:
                latest_by_id[ticket.id] = row, ticket
            if previous is not ticket:
                reason = "a repeated row" if previous == ticket else "another row has a later version of the ticket"
                self._skip_row(previous_row if is_latest else row, reason)
        self.table.raise_first_error()
        self._rows_by_ticket = {id(ticket): row for row, ticket in latest_by_id.values()}
        tickets = [ticket for _, ticket in latest_by_id.values()]
        if message := describe_unmatched_condition(tickets, self._options.get_column_names("closed_when")):
            self.table.notes.append(message)
        return tickets

    def skip_ticket(self, ticket: Ticket, reason: str) -> None:
        """Report the row of `ticket`, a result of `read_unique_tickets`, as left out for `reason`."""
        self._skip_row(self._rows_by_ticket[id(ticket)], reason)

    def skip_other_tickets(self, retained_tickets: Sequence[Ticket], reason: str) -> None:
        """Report the results of `read_unique_tickets` that are not among `retained_tickets` as left out."""
        for key in self._rows_by_ticket.keys() - set(map(id, retained_tickets)):
            self._skip_row(self._rows_by_ticket[key], reason)

    def build_report(self, file: str) -> TableReport:
        """Report how the table of `file` has been read."""
        return self.roles.build_report(file, _EXPECTED_ROLES)

    def _skip_row(self, row: int, reason: str) -> None:
        self.table.skipped_rows.append(SkippedRow(self.table.line_numbers[row], reason))

    def _parse_efforts(self, cells: list[str]) -> list[float | None]:
        """Convert `cells` to hours. The product that the headers suggest gives the defaults for the units."""
        header, role_table = self.roles.join_headers("effort"), load_role_table()
        is_in_seconds = compute_header_key(header) in compute_header_keys(role_table.effort_units["second"])
        day_hours = (
            entry["hours"]
            for entry in role_table.effort_days
            if not compute_header_keys(entry["headers"]).isdisjoint(self.roles.header_keys)
        )
        column = read_durations(
            self.table,
            header,
            cells,
            unit=self._options.effort_unit,
            default_unit="second" if is_in_seconds else "hour",
            hours_per_day=self._options.hours_per_day or next(day_hours, None),
        )
        return self.roles.reject_errors("effort", column)


def compute_content_id(ticket: Ticket) -> str:
    """Return the id of a `ticket` whose table has no id column: a hash of its text and its creation time."""
    return sha256(f"{ticket.text}\0{ticket.created or ''}".encode()).hexdigest()[:12]


def _normalize_template_name(name: str) -> str | None:
    return normalize_whitespace(name) if compute_label_key(name) else None


def is_older_version(ticket: Ticket, other: Ticket) -> bool:
    """Return whether `ticket` was last updated before `other`. False if the times are missing or not comparable."""
    time, other_time = ticket.updated, other.updated
    return bool(time and other_time and bool(time.tzinfo) == bool(other_time.tzinfo) and time < other_time)


def read_tickets(content: bytes, options: ReadOptions = DEFAULT_READ_OPTIONS) -> list[Ticket]:
    """Read one ticket per row of the table file `content`. Raise the error of the first invalid row.

    A ticket without an id gets its 1-based row number.
    """
    table = read_table(content, options)
    if table.headers:
        tickets = TicketTableReader(table, PrivacyFilter(options, is_log=False)).read_rows()
    else:
        tickets = [Ticket("") for _ in table.line_numbers]
    if table.errors:
        raise table.errors[min(table.errors)]
    for row_number, ticket in enumerate(tickets, 1):
        ticket.id = ticket.id or str(row_number)
    return tickets


def read_templates(table: Table, privacy_filter: PrivacyFilter) -> list[Template]:
    """Read a `table` of template names and texts. Raise `InputError` if one name has two different texts."""
    table = privacy_filter.filter_table(table, set(range(len(table.headers))))
    roles = ColumnRoles(table, TEMPLATE_HEADERS, privacy_filter.options)
    if (names := roles.select_cells("template")) is None:
        raise roles.build_missing_column_error("template")
    templates: dict[str, Template] = {}
    for row, (name, text) in enumerate(zip(names, roles.read_texts("description", separator="\n"), strict=True)):
        if not (key := compute_label_key(name)):
            roles.reject_cell(row, "template", f"the template has no name, got {name!r}")
        elif templates.setdefault(key, Template(normalize_whitespace(name) or "", text)).text != text:
            table.reject_row(
                row,
                f"the template {name!r} has a different text in a previous row; "
                "if the rows are tickets, pass --as tickets",
            )
    table.raise_first_error()
    return list(templates.values())
