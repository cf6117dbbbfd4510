"""What-if inputs: a stored resource with some of its values replaced.

A *record* is a JSON object, or a row of a table. Its key "@id" names the resource, and each other key is the header,
local name, label or IRI of a property. A null, or a marker such as "N/A", removes the property's value.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from itertools import islice

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError
from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.iris import get_local_name, is_iri
from kgstore.mapping.logs import LOGS
from kgstore.mapping.ntriples import parse_value
from kgstore.mapping.property_names import compute_property_key, split_local_name
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.stored_logs import read_stored_case
from kgstore.mapping.stored_tickets import read_stored_ticket
from kgstore.mapping.tickets import FIELD_PREDICATES, TICKETS
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.attributes import Attributes, AttributeValue, add_attribute
from kgstore.readers.event_logs.cases import parse_json_case
from kgstore.readers.event_logs.event_log import Case
from kgstore.readers.file_signatures import normalize_file_head
from kgstore.readers.json_lines import JsonObject, read_json_lines
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.columns import ColumnRoles
from kgstore.readers.tables.headers import TICKET_HEADERS
from kgstore.readers.tables.table import Table, build_table_from_records, format_cell, read_table
from kgstore.readers.ticket import ARRIVAL_FIELDS, Ticket
from kgstore.store import Generation
from kgstore.store.statistics import get_term_counts

ID_KEY = "@id"

type ReplacedValues = dict[str, list[AttributeValue]]  # by the IRI of a predicate

_SAMPLED_VALUE_COUNT = 20
_TEXT_FIELDS = ("summary", "description")


@dataclass(slots=True)
class ModifiedTicket(Ticket):
    """A stored ticket whose fields and attributes include `replaced_values`."""

    replaced_values: ReplacedValues = field(default_factory=dict)


@dataclass(slots=True)
class ModifiedCase(Case):
    """A stored case whose attributes include `replaced_values`."""

    replaced_values: ReplacedValues = field(default_factory=dict)


def parse_record(term: object) -> JsonObject | None:
    """Return the JSON object in the literal `term`, or None if it holds none."""
    if not (isinstance(term, Literal) and term.value.lstrip().startswith("{")):
        return None
    try:
        record: JsonObject = json.loads(term.value)
    except ValueError, RecursionError:
        return None
    return record


def read_records(content: bytes, options: ReadOptions) -> list[JsonObject | InputError]:
    """Return the records of `content`, which is JSON or a table. The result is empty unless one has the key "@id"."""
    if ID_KEY.encode() not in content:
        return []
    head = normalize_file_head(content[:400])
    if head.startswith((b"{", b"[")):
        records = [
            value if isinstance(value, dict | InputError) else InputError("expected a JSON object", line_number)
            for line_number, value in read_json_lines(content)
        ]
    else:
        records = [] if head.startswith(b"<") else list_table_records(read_table(content, options))
    return records if any(isinstance(record, dict) and ID_KEY in record for record in records) else []


def list_table_records(table: Table) -> list[JsonObject | InputError]:
    """Return each row of `table` as a record of its non-empty cells, or its error."""
    records: list[JsonObject | InputError] = []
    for row in range(len(table.line_numbers)):
        record: Attributes = {}
        for header, column in zip(table.headers, table.columns, strict=True):
            if column[row]:
                add_attribute(record, header, column[row])
        records.append(table.errors.get(row, record))
    return records


def get_record_id(record: JsonObject | InputError, position: int) -> str:
    """Return the id that the answer to `record` has: its "id", its "@id", or else its `position`."""
    ids = () if isinstance(record, InputError) else (format_cell(record.get(key)) for key in ("id", ID_KEY))
    return next(filter(None, ids), str(position))


def find_resource(generation: Generation, record: JsonObject, classes: Sequence[NamedNode] = ()) -> NamedNode:
    """Return the stored resource whose IRI, id or label is the "@id" of `record`. Raise `InputError` unless one has.

    Instances of `classes` take precedence, in that order, since a ticket and its case have the same id.
    """
    name = format_cell(record[ID_KEY]).strip()
    if is_iri(iri := name.strip("<>")) and generation.has_fact(NamedNode(iri)):
        return NamedNode(iri)
    for predicate in (DCTERMS.identifier, RDFS.label):
        matches = sorted(set(generation.iter_subjects(predicate, Literal(name))), key=str)
        instances = ([node for node in matches if generation.has_fact(node, RDF.type, term)] for term in classes)
        matches = next(filter(None, instances), matches)
        if len(matches) > 1:
            choices = " or ".join(node.value for node in matches[:5])
            raise InputError(f'"{ID_KEY}": {name!r} names several resources. Give the IRI of one: {choices}.')
        if matches:
            return matches[0]
    for term in classes:  # a local name, in the namespace of the class
        iri = term.value.removesuffix(get_local_name(term.value)) + name
        if is_iri(iri) and generation.has_fact(NamedNode(iri), RDF.type):
            return NamedNode(iri)
    raise InputError(f'"{ID_KEY}": no stored resource has the IRI, id or label {name!r}. Omit it for an unsaved one.')


def read_replaced_values(generation: Generation, record: JsonObject, kind: str) -> ReplacedValues:
    """Return the values of `record`, read with the load options of the sources of `kind`, such as `TICKETS`.

    Raise `InputError` for a key that names no stored property, which could otherwise change nothing unnoticed.
    """
    options = get_input_options(generation, kind)
    values: ReplacedValues = {}
    for name, cell in record.items():
        if name in (ID_KEY, "id"):
            continue
        is_removed = cell in (None, "", [])
        table = build_table_from_records([(1, {name: "?" if is_removed else cell})])
        table = PrivacyFilter(options, is_log=kind == LOGS).filter_table(table, set())
        roles = ColumnRoles(table, TICKET_HEADERS, options)
        role = next((role for role in (*_TEXT_FIELDS, *ARRIVAL_FIELDS) if roles.find_candidates(role)), None)
        predicates = _find_predicates(generation, name)
        if role and (kind == TICKETS or not predicates):
            predicates = [FIELD_PREDICATES[role]]
        if not predicates and table.headers:
            raise _build_unknown_key_error(generation, name)
        cells = [] if is_removed else [column[0] for _, column in roles.iter_attribute_columns()]
        if any(isinstance(value, str) for value in cells) and predicates and _is_numeric(generation, predicates):
            raise InputError(f"{name!r} must be a number, got {cell!r}.")
        values |= {predicate.value: [cell for cell in cells if cell is not None] for predicate in predicates}
    return values


def build_modified_ticket(generation: Generation, record: JsonObject) -> ModifiedTicket:
    """Return the stored ticket that `record` names, with its values replaced. May raise `InputError`."""
    stored = read_stored_ticket(generation, find_resource(generation, record, [KG.Ticket]).value)
    if stored is None:
        raise InputError(f'"{ID_KEY}": {record[ID_KEY]!r} is not a ticket.')
    ticket = ModifiedTicket(**{item.name: getattr(stored, item.name) for item in fields(Ticket)})
    ticket.replaced_values = read_replaced_values(generation, record, TICKETS)
    for name in (*_TEXT_FIELDS, *ARRIVAL_FIELDS):
        if (cells := ticket.replaced_values.get(FIELD_PREDICATES[name].value)) is not None:
            setattr(ticket, name, " ".join(map(str, cells)) or None)
    _replace_attributes(ticket.attributes, ticket.replaced_values)
    return ticket


def build_modified_case(generation: Generation, record: JsonObject) -> ModifiedCase:
    """Return the stored case that `record` names, with its values and any "events" replaced."""
    stored = read_stored_case(generation, find_resource(generation, record, [KG.Case]).value)
    if stored is None:
        raise InputError(f'"{ID_KEY}": {record[ID_KEY]!r} is not a case.')
    case = ModifiedCase(**{item.name: getattr(stored, item.name) for item in fields(Case)})
    if "events" in record:
        case.events = parse_json_case(record["events"], get_input_options(generation, LOGS)).events
    case.replaced_values = read_replaced_values(generation, {k: v for k, v in record.items() if k != "events"}, LOGS)
    _replace_attributes(case.attributes, case.replaced_values)
    return case


def _replace_attributes(attributes: Attributes, values: ReplacedValues) -> None:
    for iri, cells in values.items():
        if (name := parse_attribute_name(iri)) is not None:
            attributes.pop(name, None)
            if cells:
                attributes[name] = cells if len(cells) > 1 else cells[0]


def _list_predicates(generation: Generation) -> list[NamedNode]:
    return [predicate for predicate, count in get_term_counts(generation, "properties").items() if count > 0]


def _find_predicates(generation: Generation, name: str) -> list[NamedNode]:
    """Return the stored predicates that have the IRI, or else the local name or else the label, `name`."""
    predicates, key = _list_predicates(generation), compute_property_key(name)
    return (
        [predicate for predicate in predicates if predicate.value == name]
        or [predicate for predicate in predicates if compute_property_key(predicate.value) == key]
        or [
            predicate
            for predicate in predicates
            for quad in generation.iter_facts(predicate, RDFS.label)
            if isinstance(quad.object, Literal) and compute_property_key(quad.object.value) == key
        ]
    )


def _is_numeric(generation: Generation, predicates: Sequence[NamedNode]) -> bool:
    """Return whether a sample of the stored values of `predicates` has only numbers."""
    quads = [quad for term in predicates for quad in islice(generation.iter_facts(None, term), _SAMPLED_VALUE_COUNT)]
    return bool(quads) and all(type(parse_value(str(quad.object))) in (int, float) for quad in quads)


def _build_unknown_key_error(generation: Generation, name: str) -> InputError:
    names = {split_local_name(predicate.value) for predicate in _list_predicates(generation)}
    close_names = get_close_matches(get_local_name(name).lower(), sorted(names))
    advice = f" Did you mean {close_names[0]!r}?" if close_names else ""
    return InputError(f"{name!r} is none of the stored columns and properties.{advice}")
