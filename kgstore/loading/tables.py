"""Load a tabular file, whose columns decide whether it has events, tickets or ticket templates, or is any table.

Each ticket is a source of its own, identified by its collection and id. So a later export updates individual tickets,
and a ticket that is absent from an export is not removed.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import get_ticket_identities
from kgstore.loading.context import LoadContext, ReadStatistics
from kgstore.loading.event_logs import load_log
from kgstore.loading.formats import ANY_TABLE, TABLE_SUFFIXES, detect_table_format, get_suffix
from kgstore.loading.inputs import InputFile
from kgstore.loading.rows import find_stored_table, load_rows
from kgstore.loading.sketch import compute_sketch
from kgstore.loading.ticket_identity import (
    check_duplicate_tickets,
    check_id_column,
    check_overwritten_tickets,
    read_ledger_ticket,
)
from kgstore.loading.ticket_scopes import resolve_ticket_ids
from kgstore.mapping import iris
from kgstore.mapping.saved_options import get_inherited_names
from kgstore.mapping.tickets import TICKETS, get_ticket_source, serialize_template, serialize_ticket
from kgstore.readers.event_logs.cases import has_json_cases, read_log, require_valid_cases
from kgstore.readers.event_logs.event_log import EventLog
from kgstore.readers.event_logs.log_table import LogTableReader
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.table import Table, read_table
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_table import TicketTableReader, is_older_version, read_templates
from kgstore.store import SourceRecord
from kgstore.store.quad_block import QuadBlock
from kgstore.text.labels import compute_label_key


def load_table(context: LoadContext, file: InputFile, format_name: str | None) -> Iterator[SourceContent]:
    """Yield the sources in `file`. `format_name` is one of `TABLE_FORMATS`, or `ANY_TABLE` to detect it.

    A file that was found in a directory or archive is skipped if its format cannot be detected.
    """
    collection, content = context.get_collection(file), file.read_content()
    options = collection.read_options
    if format_name == "log" and has_json_cases(content):
        yield from load_log(
            context, file, lambda privacy_filter: ("cases as JSON", read_log(content, options, privacy_filter.report))
        )
        return
    is_intended_as_table = (
        file.is_explicit or format_name != ANY_TABLE or get_suffix(file.source.path) in TABLE_SUFFIXES
    )
    try:
        table = read_table(content, options)
    except InputError:
        if is_intended_as_table:
            raise
        table = Table()
    if format_name == ANY_TABLE and table.headers:
        has_class = file.is_explicit and context.options.class_ is not None
        format_name = "table" if has_class or find_stored_table(context, file, table) else ANY_TABLE
    if format_name == ANY_TABLE:
        if not file.is_explicit:  # the column options may be intended for another file of the same directory
            options = replace(options, inherited=get_inherited_names(collection.effective_options))
        row_count = len(table.line_numbers)
        is_plausible_table = len(table.headers) > 1 and row_count > 1 and 2 * len(table.errors) < row_count
        format_name = detect_table_format(table, options) if is_intended_as_table or is_plausible_table else None
    if format_name is None and not file.is_explicit:
        context.summary.skipped_files.append(file.display_path)
    elif format_name is None or not table.line_numbers:
        _raise_unusable_table(table)
    elif format_name == "log":
        yield from load_log(context, file, partial(_read_log_table, context, file, table))
    elif format_name == "table":
        yield from load_rows(context, file, table)
    else:
        yield from (_load_tickets if format_name == "tickets" else _load_templates)(context, file, table)


def _read_log_table(
    context: LoadContext, file: InputFile, table: Table, privacy_filter: PrivacyFilter
) -> tuple[str, EventLog]:
    reader = LogTableReader(table, privacy_filter)
    cases = reader.read_cases()
    table.raise_first_error()
    context.summary.tables.append(report := reader.build_report(file.display_path))
    return f"event log ({report.format_roles()})", EventLog(require_valid_cases(cases))


def _raise_unusable_table(table: Table) -> None:
    if not table.headers:
        table.raise_first_error()
        raise InputError("the file is empty")
    if not table.line_numbers:
        raise InputError(f"the table has no row below its header ({table.format_headers()})")
    raise InputError(
        f"the format is not recognised. Read as a table, the file has the headers: {table.format_headers()}. "
        "To load each row as a resource, pass --as table. For an event log, pass --case-column and "
        "--activity-column; for tickets, pass --summary-column"
    )


def _load_tickets(context: LoadContext, file: InputFile, table: Table) -> Iterator[SourceContent]:
    """Yield the content of each new or changed ticket in `table`, which was read from `file`.

    Raise `InputError` if they would overwrite other tickets with the same ids, or repeat those of another collection.
    """
    collection, statistics = context.get_collection(file), ReadStatistics()
    reader = TicketTableReader(table, privacy_filter := PrivacyFilter(collection.read_options, is_log=False))
    get_identities = partial(get_ticket_identities, collection.name)
    resolve_ticket_ids(context, collection.name, tickets := reader.read_unique_tickets())
    tickets = context.tombstone_filter.filter_records(tickets, get_identities, statistics)
    reader.skip_other_tickets(tickets, "the ticket was purged")
    collection.privacy_report.merge_report(privacy_filter.report)
    statistics.record_counts["tickets"] = len(tickets)
    status_counts: Counter[str] = Counter()
    contents, changes = [], []
    if not context.options.name and not context.ledger.has_collection(collection.name, TICKETS):
        check_duplicate_tickets(context.ledger, collection.name, tickets)
    for ticket in tickets:
        if context.tombstones and not context.options.revive:
            ticket.duplicates = [
                duplicate_id
                for duplicate_id in ticket.duplicates
                if not context.tombstones.matcher.find_hashes(get_identities(Ticket(duplicate_id)))
            ]
        source = get_ticket_source(collection.name, ticket.id)
        triples = serialize_ticket(ticket, context.base_iri, collection.name)
        record = context.ledger.find_record(source)
        carried_predicates = set[str]()
        if record and record.digest != iris.compute_digest(triples) and not context.options.replace:
            changes.append((stored := read_ledger_ticket(context.ledger, source), ticket))
            if is_older_version(ticket, stored):
                reader.skip_ticket(ticket, "the stored ticket was updated later")
                status_counts["unchanged"] += 1
                continue
            exported_triples = triples
            triples = serialize_ticket(_merge_ticket(stored, ticket, reader), context.base_iri, collection.name)
            if not record.digest:  # an update's changes to the columns that this export lacks must stay
                carried_predicates = _collect_predicates(triples) - _collect_predicates(exported_triples)
        digest = iris.compute_digest(triples)
        status = "new" if not record else "unchanged" if record.digest == digest else "updated"
        status_counts[status] += 1
        if status != "unchanged":
            block = statistics.count_and_compress(QuadBlock.from_text(triples))
            new_record = SourceRecord(source, TICKETS, "" if carried_predicates else digest, b"")
            contents.append(SourceContent(new_record, [block], carried_predicates=carried_predicates))
    known_count = status_counts["updated"] + status_counts["unchanged"]
    if not known_count and context.ledger.has_collection(collection.name, TICKETS):
        check_id_column(context.transaction, collection.name, tickets)
    check_overwritten_tickets(context, file, changes, known_count)
    yield from contents
    context.summary.ticket_counts.update(status_counts)
    context.summary.count_file(has_changes=bool(contents), is_known=bool(known_count))
    statistics.record_counts = +statistics.record_counts  # drops zero counts
    context.summary.tables.append(report := reader.build_report(file.display_path))
    context.record_file(file, f"tickets ({report.format_roles()})", statistics)


def _collect_predicates(triples: str) -> set[str]:
    return set(QuadBlock.from_text(triples).group_by_predicate())


def _merge_ticket(stored: Ticket, new: Ticket, reader: TicketTableReader) -> Ticket:
    """Update `stored` with `new`. A column that the export lacks keeps its stored value; an empty cell clears it."""
    exported_values = {name: getattr(new, name) for name in reader.exported_fields}
    attributes = {name: value for name, value in stored.attributes.items() if name not in reader.exported_attributes}
    return replace(stored, **exported_values, attributes=attributes | new.attributes)


def _load_templates(context: LoadContext, file: InputFile, table: Table) -> Iterator[SourceContent]:
    """Yield the templates in `table` as the content of `file`, unless the file is unchanged."""
    collection, statistics = context.get_collection(file), ReadStatistics()
    digest = collection.compute_digest(file.compute_content_hash())
    if source := context.resolve_source(file, digest, keep_existing=context.options.append):
        templates = read_templates(table, privacy_filter := PrivacyFilter(collection.read_options, is_log=False))
        collection.privacy_report.matched_options |= privacy_filter.report.matched_options
        statistics.record_counts["templates"] = len(templates)
        triples = "".join(serialize_template(template, context.base_iri, source) for template in templates)
        sketch = compute_sketch(compute_label_key(template.name) for template in templates)
        blocks = [statistics.count_and_compress(QuadBlock.from_text(triples))]
        content = SourceContent(SourceRecord(source, TICKETS, digest, sketch), blocks)
        yield from context.emit_content(file, "templates", content, statistics)
