"""Resolving a name that a user typed: an IRI, a collection, a path in one, an id, or the name of a model or log.

An *item* is a resource that can be named in this way: a ticket, a case, a row, a process model or an event log.
"""

from collections.abc import Iterator

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError, StoreError
from kgstore.mapping import iris
from kgstore.mapping.joins.same_items import find_same_items
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.provenance import find_source
from kgstore.mapping.rows import TABLES, get_table_name, read_table_definitions
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.store import Generation, SourceRecord

# With their plurals.
ITEM_CLASSES = {KG.Ticket: "tickets", KG.Case: "cases", KG.Row: "rows", KG.ProcessModel: "models", KG.EventLog: "logs"}
_MAX_LISTED_CANDIDATES = 5


def find_named_sources(generation: Generation, name: str) -> list[SourceRecord]:
    """Return the sources of the collection `name`, or of a file, directory or table named as COLLECTION/PATH."""
    ledger, name = generation.ledger, name.rstrip("/")
    records = ledger.list_records(name)
    for collection, path in _iter_splits(name):
        records = records or [
            record for record in ledger.list_records(collection) if f"{record.source.path}/".startswith(f"{path}/")
        ]
        tables = read_table_definitions(generation, collection).values()
        if not records and (names := {table.name for table in tables if path in (table.name, table.path)}):
            rows = ledger.list_records(collection, TABLES)
            records = [record for record in rows if get_table_name(record.source) in names]
    return records


def find_named_resources(generation: Generation, name: str) -> list[NamedNode]:
    """Return the resource with the IRI `name`, or else the items whose id, label or path is `name`, sorted.

    A qualifier and a slash can precede the id: the item's collection, or its source.
    """
    if iris.is_iri(iri := name.removeprefix("<").removesuffix(">")):
        node = NamedNode(iri)
        if generation.has_fact(node) or generation.has_fact(value=node):
            return [node]
    items = set()
    for qualifier, local_name in [("", name), *_iter_splits(name)]:
        for predicate in (DCTERMS.identifier, RDFS.label, KG.sourcePath):
            for subject in generation.iter_subjects(predicate, Literal(local_name)):
                item_class = get_item_class(generation, subject)
                # The label of a ticket or a row is one of its values, and no name.
                is_name = item_class and not (item_class in (KG.Ticket, KG.Row) and predicate == RDFS.label)
                if is_name and (not qualifier or qualifier in _list_qualifiers(generation, subject)):
                    items.add(subject)
    return sorted(items, key=str)


def is_ambiguous(generation: Generation, resources: list[NamedNode]) -> bool:
    """Return whether `resources`, which have one name, are different things. A ticket and its case are one."""
    return len(resources) > 1 and not set(resources) <= set(find_same_items(generation, resources[0]))


def resolve_resource(generation: Generation, name: str, predicate: NamedNode | None = None) -> NamedNode:
    """Return the one item that `name` identifies, or else `name` as an IRI, whether the store has it or not.

    Of a ticket and its case, this returns the ticket, unless the domain of `predicate` is the other's class.
    """
    resources = find_named_resources(generation, name)
    if is_ambiguous(generation, resources):
        raise InputError(f"{name!r} could be any of these: {format_candidates(generation, resources)}")
    if len(resources) > 1:
        triples = load_ontology_triples() if predicate else ()
        domains = [
            triple.object for triple in triples if triple.subject == predicate and triple.predicate == RDFS.domain
        ]
        classes = [*domains, *ITEM_CLASSES]
        return min(resources, key=lambda resource: classes.index(get_item_class(generation, resource) or KG.Row))
    if not resources and ":" not in name:
        raise StoreError(f"{name!r} is not an IRI, and no ticket, case, row, model or log has that id or name.")
    return resources[0] if resources else iris.parse_user_iri(name)


def find_items_in_sources(generation: Generation, records: list[SourceRecord]) -> list[NamedNode]:
    """Return the tickets, rows, models and logs that were loaded from the sources of `records`."""
    sources = {record.source for record in records}
    collections = {Literal(source.collection) for source in sources}
    members = {member for name in collections for member in generation.iter_subjects(KG.collection, name)}
    return [
        member
        for member in members
        if get_item_class(generation, member) and find_source(generation, member.value) in sources
    ]


def find_named_instances(generation: Generation, item_class: NamedNode, name: str) -> list[NamedNode]:
    """Return the instances of `item_class` in the sources that `name` identifies, or else those that it names itself.

    A log and the model that was discovered from it have the same name, so only instances of `item_class` count.
    """

    def select_instances(items: list[NamedNode]) -> list[NamedNode]:
        return [item for item in items if get_item_class(generation, item) == item_class]

    source_items = find_items_in_sources(generation, find_named_sources(generation, name))
    return select_instances(source_items) or select_instances(find_named_resources(generation, name))


def resolve_instance(generation: Generation, item_class: NamedNode, name: str | None, option_name: str) -> str:
    """Return the IRI of the one instance of `item_class` that `name` identifies, or without a name, that the store has.

    `option_name` is "model" or "log": the noun and the option that error messages mention.
    """
    if name is None:
        instances = list(set(generation.iter_subjects(RDF.type, item_class)))
    else:
        instances = find_named_instances(generation, item_class, name)
    if not instances:
        raise StoreError(f"The store has no {option_name}" + (f" '{name}'." if name else "."))
    if len(instances) > 1:
        raise InputError(
            f"That could be any of {len(instances):,} {option_name}s. "
            f"Name one with --{option_name}: {format_candidates(generation, instances)}"
        )
    return instances[0].value


def get_item_class(generation: Generation, resource: NamedNode) -> NamedNode | None:
    """Return the first of `ITEM_CLASSES` that `resource` is an instance of, or None if it is not an item."""
    classes = {quad.object for quad in generation.iter_facts(resource, RDF.type)}
    return next((item_class for item_class in ITEM_CLASSES if item_class in classes), None)


def format_candidates(generation: Generation, items: list[NamedNode]) -> str:
    """List the first few `items` for an error message, by qualified names that distinguish them."""
    names = []
    for item in sorted(items, key=str)[:_MAX_LISTED_CANDIDATES]:
        if qualifiers := _list_qualifiers(generation, item):
            collection, source, *_ = qualifiers
            qualifier = collection if get_item_class(generation, item) == KG.Ticket else source
            identifier = generation.get_fact_value(item, DCTERMS.identifier)
            names.append(f"{qualifier}/{identifier.value}" if identifier else qualifier)
        else:
            names.append(item.value)
    return ", ".join(names) + (", ..." if len(items) > _MAX_LISTED_CANDIDATES else "")


def _list_qualifiers(generation: Generation, item: NamedNode) -> list[str]:
    """Return the names of the collection and of the source of `item`, or nothing if it has no source.

    For a row, these are the collection, COLLECTION/TABLE and the table.
    """
    source = find_source(generation, (generation.get_fact_value(item, KG.inLog) or item).value)
    if source and (table := generation.get_fact_value(item, KG.tableName)):
        return [source.collection, f"{source.collection}/{table.value}", table.value]
    return [source.collection, str(source)] if source else []


def _iter_splits(name: str) -> Iterator[tuple[str, str]]:
    """Yield the text before and after each slash in `name`."""
    return ((name[:index], name[index + 1 :]) for index, character in enumerate(name) if character == "/")
