"""Load a table whose rows are resources of any class.

As with tickets, each row is a source of its own, identified by its collection, table and id. So a later export updates
individual rows, and a row that is absent from an export is not removed.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import get_row_identities
from kgstore.loading.context import LoadContext, ReadStatistics
from kgstore.loading.identity import VERSION_MARK
from kgstore.loading.inputs import InputFile
from kgstore.mapping import iris
from kgstore.mapping.attributes import format_attribute_predicate
from kgstore.mapping.rows import (
    TABLES,
    TableDefinition,
    get_row_source,
    get_table_name,
    mint_class_iri,
    read_ledger_row,
    read_table_definitions,
    save_table_definition,
    serialize_row,
)
from kgstore.mapping.vocabulary import KG
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.row_table import Row, RowTableReader
from kgstore.readers.tables.table import Table
from kgstore.store import Source, SourceRecord
from kgstore.store.ledger import Ledger
from kgstore.store.quad_block import QuadBlock

_MIN_CONFLICTS = 2
_SAMPLE_SIZE = 100  # rows that are looked up in other collections


def find_stored_table(context: LoadContext, file: InputFile, table: Table) -> TableDefinition | None:
    """Return the table of its collection that `file`, with the content `table`, is another export of.

    That is the one with the file's name, or for a file that the user names, the only one with most of its headers.
    """
    collection, headers = file.source.collection, {header.lower() for header in table.headers}
    if not context.ledger.has_collection(collection, TABLES):
        return None
    tables = read_table_definitions(context.transaction, collection)
    class_iri = _parse_class_option(context)
    same_file = (stored for stored in tables.values() if stored.path == file.source.path)
    if stored := next(same_file, None) or tables.get(_derive_table_name(file)):
        return stored
    candidates = [
        stored
        for stored in tables.values()
        if (collection, stored.name) not in context.loaded_rows
        and class_iri in (None, stored.class_iri)
        and headers.issuperset(stored.id_headers)
        and 2 * len(headers.intersection(stored.headers)) > len(headers)
    ]
    return candidates[0] if len(candidates) == 1 and file.is_explicit else None


def load_rows(context: LoadContext, file: InputFile, table: Table) -> Iterator[SourceContent]:
    """Yield the content of each new or changed row in `table`, which was read from `file`."""
    collection, statistics = context.get_collection(file), ReadStatistics()
    stored_table = find_stored_table(context, file, table)
    known_id_headers = stored_table.id_headers if stored_table and not context.options.replace else None
    privacy_filter = PrivacyFilter(replace(collection.read_options, id_column=context.options.id_column), is_log=False)
    reader = RowTableReader(table, privacy_filter, known_id_headers)
    rows, headers = reader.read_rows(), [header.lower() for header in table.headers]
    collection.privacy_report.merge_report(privacy_filter.report)
    name = stored_table.name if stored_table else _derive_table_name(file)
    default_class = stored_table.class_iri if stored_table else mint_class_iri(context.base_iri, name)
    definition = TableDefinition(
        collection.name,
        name,
        _parse_class_option(context) or default_class,
        reader.id_headers,
        list(dict.fromkeys([*(stored_table.headers if stored_table else ()), *headers])),
        file.source.path,
    )
    rows = context.tombstone_filter.filter_records(rows, partial(get_row_identities, collection.name, name), statistics)
    if not context.options.name and not stored_table:
        _check_duplicate_rows(context.ledger, definition, rows)
    status_counts, contents, changes = Counter[str](), [], []
    sources = context.loaded_rows.setdefault((collection.name, name), set())
    for row in rows:
        sources.add(source := get_row_source(collection.name, name, row.id))
        triples = serialize_row(row, context.base_iri, definition)
        record, carried_predicates = context.ledger.find_record(source), set[str]()
        if record and record.digest != iris.compute_digest(triples) and not context.options.replace:
            # A column that the export lacks keeps its stored value; an empty cell clears it.
            stored_row = read_ledger_row(context.ledger, source)
            changes.append((stored_row, row))
            carried = {header: value for header, value in stored_row.attributes.items() if header not in headers}
            triples = serialize_row(replace(row, attributes=carried | row.attributes), context.base_iri, definition)
            if not record.digest:  # an update's changes to those columns must stay
                carried_predicates = set(map(format_attribute_predicate, carried))
        digest = iris.compute_digest(triples)
        status_counts[status := "new" if not record else "unchanged" if record.digest == digest else "updated"] += 1
        if status != "unchanged":
            block = statistics.count_and_compress(QuadBlock.from_text(triples))
            new_record = SourceRecord(source, TABLES, "" if carried_predicates else digest, b"")
            contents.append(SourceContent(new_record, [block], carried_predicates=carried_predicates))
    known_count = status_counts["updated"] + status_counts["unchanged"]
    if stored_table and stored_table.path != file.source.path:
        _check_overwritten_rows(stored_table, changes, known_count)
    has_other_ids = bool(stored_table and stored_table.id_headers != definition.id_headers)
    if context.options.sync or has_other_ids or not (definition.id_headers or context.options.append):
        context.replaced_tables.add((collection.name, name))
    save_table_definition(context.transaction, definition)
    yield from contents
    statistics.record_counts = +(statistics.record_counts + Counter(rows=len(rows)))
    context.summary.row_counts.update(status_counts)
    context.summary.count_file(has_changes=bool(contents), is_known=bool(known_count))
    context.summary.tables.append(report := reader.build_report(file.display_path))
    context.record_file(file, f"table ({report.format_roles() or 'no id column'})", statistics)


def find_absent_rows(context: LoadContext) -> list[SourceRecord]:
    """Return the stored rows that the load's files lack, of the tables that these files replace."""
    return [
        record
        for collection, name in context.replaced_tables
        for record in context.ledger.list_records(collection, TABLES)
        if get_table_name(record.source) == name and record.source not in context.loaded_rows[collection, name]
    ]


def _derive_table_name(file: InputFile) -> str:
    """Return the name of `file` without its directory, extensions and date, or that of its collection for a stream."""
    path = file.source.collection if file.source.path in ("stdin", "dataframe") else file.source.path
    name = PurePosixPath(path).name
    return re.sub(r"^[\W_]+|[\W_]+$", "", VERSION_MARK.sub("", name.lower())) or name.partition(".")[0] or "table"


def _parse_class_option(context: LoadContext) -> str | None:
    """Return the IRI that --class names, if it is given."""
    if (text := context.options.class_) is None:
        return None
    iri = iris.parse_user_iri(text, "--class").value if ":" in text else mint_class_iri(context.base_iri, text)
    if not text.strip() or iri.startswith(KG.iri):
        raise InputError(f"--class must be a name, or an IRI outside kgstore's ontology, got {text!r}")
    return iri


def _check_duplicate_rows(ledger: Ledger, table: TableDefinition, rows: Sequence[Row]) -> None:
    """Raise `InputError` if a table of the same name in another collection has mostly the same `rows`."""
    sample = rows[:: len(rows) // _SAMPLE_SIZE + 1]
    rows_by_path = {get_row_source(table.collection, table.name, row.id).path: row for row in sample}
    comparisons = defaultdict[str, list[bool]](list)
    for path, collections in ledger.find_collections(TABLES, rows_by_path).items():
        for other in collections:
            stored, new = read_ledger_row(ledger, Source(other, path)).attributes, rows_by_path[path].attributes
            headers = (stored.keys() | new.keys()).difference(table.id_headers)
            comparisons[other].append(2 * sum(stored.get(name) == new.get(name) for name in headers) >= len(headers))
    for other, results in comparisons.items():
        if other != table.collection and 2 * sum(results) > len(results):
            raise InputError(
                f"the collection '{other}' has the same rows; use --name {shlex.quote(other)} to update them, "
                f"or --name {shlex.quote(table.collection)} to store them a second time"
            )


def _check_overwritten_rows(table: TableDefinition, changes: Sequence[tuple[Row, Row]], known_count: int) -> None:
    """Raise `InputError` if most of the `known_count` stored rows in a file would keep none of their values."""
    conflicting_ids = []
    for stored, new in changes:
        headers = (stored.attributes.keys() & new.attributes.keys()).difference(table.id_headers)
        is_comparable = 2 * (len(headers) + len(table.id_headers)) > len(stored.attributes)
        if headers and is_comparable and all(stored.attributes[name] != new.attributes[name] for name in headers):
            conflicting_ids.append(new.id)
    if len(conflicting_ids) >= _MIN_CONFLICTS and 2 * len(conflicting_ids) > known_count:
        raise InputError(
            f"the table '{table.name}' of the collection '{table.collection}' has rows with the same ids, such as "
            f"{conflicting_ids[0]!r}, but other values; use --replace to overwrite them, or --name to load into "
            "another collection"
        )
