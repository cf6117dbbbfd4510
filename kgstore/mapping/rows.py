"""Serialising the rows of a table as triples, and the definitions by which a later file is recognised as that table."""

import json
from dataclasses import dataclass

from kgstore.mapping import iris
from kgstore.mapping.attributes import parse_attribute_name, serialize_attributes
from kgstore.mapping.ntriples import Statement, format_optional, format_statements, format_string, parse_value
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.attributes import add_attribute
from kgstore.runtime.record_layout import RecordLayout
from kgstore.store import Generation, Source, Transaction
from kgstore.store.ledger import Ledger
from kgstore.store.quad_block import QuadBlock
lazy from kgstore.readers.row_table import Row, find_label

TABLES = "tables"  # a kind of source, and of fact

_DEFINITIONS_TOPIC = "tables"  # of the ledger's metadata: by collection, a JSON list of its tables
_DEFINITION_LAYOUT = RecordLayout(
    collection="collection", name="name", class_iri="class", id_headers="id", headers="headers", path="path"
)
_PATH_PREFIX = "row:"


@dataclass
class TableDefinition:
    """The table `name`, which has no slash, in `collection`."""

    collection: str
    name: str
    class_iri: str
    id_headers: list[str]  # in lower case; empty if a row's id is a hash of its values
    headers: list[str]  # in lower case
    path: str  # of the file that it was last loaded from, inside the collection


def get_row_source(collection: str, table: str, row_id: str) -> Source:
    """Return the source of a row. Each row is a source of its own, whichever file it was loaded from."""
    return Source(collection, f"{_PATH_PREFIX}{table}/{row_id}")


def get_table_name(source: Source) -> str:
    """Return the name of the table of the row `source`."""
    return source.path.removeprefix(_PATH_PREFIX).partition("/")[0]


def mint_class_iri(base: str, name: str) -> str:
    """Return the IRI of the class `name`. An IRI stays as it is."""
    return iris.mint_named_iri(base, "class", "_".join(name.split()))


def serialize_row(row: Row, base: str, table: TableDefinition) -> str:
    """Return N-Triples for `row` of `table`, with IRIs under `base`."""
    subject = f"<{iris.mint_iri(base, 'row', row.id, table.collection, table.name, row.id)}>"
    statements: list[Statement] = [
        (RDF.type, KG.Row),
        (RDF.type, f"<{table.class_iri}>"),
        (DCTERMS.identifier, format_string(row.id)),
        (KG.collection, format_string(table.collection)),
        (KG.tableName, format_string(table.name)),
        (RDFS.label, format_optional(find_label(row, table.name))),
    ]
    return format_statements(subject, statements) + serialize_attributes(subject, dict(sorted(row.attributes.items())))


def parse_row(block: QuadBlock) -> Row:
    """Invert `serialize_row`."""
    row = Row("")
    for _, predicate, term in block.iter_rows():
        if (name := parse_attribute_name(predicate)) is not None:
            add_attribute(row.attributes, name, parse_value(term))
        elif predicate == str(DCTERMS.identifier):
            row.id = str(parse_value(term))
    return row


def read_ledger_row(ledger: Ledger, source: Source) -> Row:
    """Return the row `source` as its exports stated it, without the changes of updates."""
    return parse_row(QuadBlock.concatenate(ledger.read_blocks(source)))


def read_table_definitions(generation: Generation, collection: str) -> dict[str, TableDefinition]:
    """Return the tables that have been loaded into `collection`, by name."""
    records = json.loads(generation.ledger.get_metadata(_DEFINITIONS_TOPIC, collection) or "[]")
    return {record["name"]: _DEFINITION_LAYOUT.from_stored(TableDefinition, record) for record in records}


def save_table_definition(transaction: Transaction, table: TableDefinition) -> None:
    """Store `table`, in place of any of the same name."""
    tables = read_table_definitions(transaction, table.collection) | {table.name: table}
    records: list[dict[str, object]] = list(map(_DEFINITION_LAYOUT.to_stored, tables.values()))
    transaction.ledger.set_metadata(_DEFINITIONS_TOPIC, table.collection, json.dumps(records))


def delete_unused_definitions(transaction: Transaction) -> None:
    """Forget the tables of each collection that has no rows."""
    for collection in transaction.ledger.list_metadata_keys(_DEFINITIONS_TOPIC):
        if not transaction.ledger.has_collection(collection, TABLES):
            transaction.ledger.set_metadata(_DEFINITIONS_TOPIC, collection, None)
