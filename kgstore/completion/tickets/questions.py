"""Reading the new tickets that a user asks about: a table with a ticket in each row, or the text of one ticket."""

import email
import email.policy
import re
from dataclasses import replace

from kgstore.errors import InputError
from kgstore.readers.json_lines import JsonObject
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import PrivacyFilter, mask_text
from kgstore.readers.tables.columns import log_skipped_rows
from kgstore.readers.tables.headers import TICKET_HEADERS, compute_header_key
from kgstore.readers.tables.table import CSV_SEPARATORS, Table, build_table_from_records, decode_text, read_table
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_table import TicketTableReader

_TEXT_SUFFIXES = ("", ".txt", ".log", ".md", ".html", ".htm")
_BINARY_TABLE_SIGNATURES = (b"PK\x03\x04", b"PAR1")  # XLSX and Parquet
_MAX_MASKED_LENGTH = 200_000


def parse_ticket_rows(table: Table, options: ReadOptions) -> list[tuple[str, Ticket | InputError]]:
    """Return the id (or else the row number) of each row of `table`, with its ticket or its syntax error.

    Dates and efforts are not read, since a ticket can be answered without them.
    """
    if not table.headers:
        return [(str(row + 1), table.errors.get(row, Ticket(""))) for row in range(len(table.line_numbers))]
    reader = TicketTableReader(replace(table, errors={}), PrivacyFilter(options, is_log=False))
    if not (reader.roles.find_candidates("summary") or reader.roles.find_candidates("description")):
        raise reader.roles.build_missing_column_error("summary", " or --description-column")
    log_skipped_rows(table)
    tickets = reader.read_rows(include_measures=False)
    return [(ticket.id or str(row + 1), table.errors.get(row, ticket)) for row, ticket in enumerate(tickets)]


def parse_ticket_record(record: JsonObject, options: ReadOptions) -> Ticket | None:
    """Return the ticket that `record` describes, or None if it has no summary or description, as a JSON log has not."""
    try:
        [(_, ticket)] = parse_ticket_rows(build_table_from_records([(1, record)]), options)
    except InputError:
        return None
    return ticket if isinstance(ticket, Ticket) else None


def build_text_ticket(text: str, options: ReadOptions) -> Ticket:
    """Build a ticket without an id from `text`, masking personal data if `options` say so."""
    text = text.encode("utf-8", "replace").decode()
    return Ticket("", summary=mask_text(text[:_MAX_MASKED_LENGTH]) if options.mask else text)


def read_new_tickets(content: bytes, suffix: str, options: ReadOptions) -> Table | str:
    """Read `content` as a table of tickets, or as the text of one. `suffix` is the file's extension, or ""."""
    if suffix == ".eml":
        mail = email.message_from_bytes(content, policy=email.policy.default)
        body = mail.get_body(("plain", "html"))
        try:
            return f"{mail['subject'] or ''}\n{body.get_content() if body else ''}"
        except LookupError as error:
            raise InputError(f"the mail has an {error}") from None  # "unknown encoding: NAME"
    if suffix in _TEXT_SUFFIXES and not content.startswith(_BINARY_TABLE_SIGNATURES):
        text = decode_text(content, options.encoding) if content else ""
        if suffix not in ("", ".txt") or not _is_table_text(text, options):
            return text
    return read_table(content, options)


def _is_table_text(text: str, options: ReadOptions) -> bool:
    """Return whether `text` starts as JSON, or with a header row that names a summary or description column."""
    first_line, _, other_lines = text.lstrip()[:100_000].partition("\n")
    header_keys = {compute_header_key(cell[:80]) for cell in re.split(f"[{CSV_SEPARATORS}]", first_line)}
    names = {*options.get_column_names("summary_column"), *options.get_column_names("description_column")}
    text_keys = {*map(compute_header_key, names)}.union(*TICKET_HEADERS["summary"], *TICKET_HEADERS["description"])
    return first_line.startswith(("{", "[{")) or bool(other_lines and header_keys & text_keys)
