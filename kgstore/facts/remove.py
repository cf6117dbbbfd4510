"""Removing sources, or single resources of them, from the facts. Earlier generations still hold them; see `purge`."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from pyoxigraph import Quad

from kgstore.errors import InputError, StoreError
from kgstore.facts.change import FactChange, SourceContent, change_facts
from kgstore.facts.edits import erase_deleted_quads
from kgstore.facts.name_resolution import ITEM_CLASSES
from kgstore.facts.selection import (
    Selection,
    expand_to_parts,
    find_source_records,
    normalize_names,
    parse_cutoff,
    select_data,
)
from kgstore.mapping import ticket_queue
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.models import ORIGINAL_FILE_ROLE
from kgstore.mapping.vocabulary import KG
from kgstore.store import Generation, SourceRecord, StoreDirectory, Transaction
from kgstore.store.generation import Resource, is_reserved_graph
from kgstore.store.quad_block import QuadBlock


@dataclass
class Removal:
    """What a removal or a purge deleted, or with `dry_run` would delete."""

    # By "tickets", "cases", "rows", "models", "logs", "resources", "RDF files" and "files", unless the count is zero.
    counts: Counter[str] = field(default_factory=Counter)
    undated: int = 0  # tickets and cases that `older_than` left in place because they have no timestamp
    untrained: list[str] = field(default_factory=list)  # the tasks whose models and predictions a purge dropped
    still_open: int = 0  # tickets that `older_than` left in place because they are open

    @classmethod
    def from_selection(cls, selection: Selection) -> Self:
        """Count what `selection` holds."""
        classes = selection.resources.values()
        counts = Counter(ITEM_CLASSES[item_class] if item_class else "resources" for item_class in classes)
        counts["RDF files"] = sum(record.kind == PLAIN_RDF for record in selection.sources)
        return cls(
            +counts or +Counter(files=len(selection.sources)), selection.undated_count, still_open=selection.open_count
        )


def remove_data(
    directory: StoreDirectory, names: Sequence[str], older_than: str | None = None, dry_run: bool = False
) -> Removal:
    """Remove what `names` and `older_than` select (see `select_data`) in one write. `dry_run` only counts it."""
    if not names and older_than is None:
        raise InputError("Name what to remove, or give --older-than.")
    names, cutoff = normalize_names(names), None if older_than is None else parse_cutoff(older_than)
    with change_facts(directory, "remove", ", ".join(names) or f"older than {older_than}") as change:
        selection = select_data(change.transaction, names, cutoff)
        reject_unknown_names(selection.unknown_names)
        if not dry_run:
            remove_selection(change, selection)
    return Removal.from_selection(selection)


def reject_unknown_names(unknown_names: Collection[str]) -> None:
    """Raise `StoreError` for the first of `unknown_names`, if there are any."""
    if unknown_names:
        raise StoreError(
            f"The store has no collection or source '{min(unknown_names)}', and no ticket, case, row or model of that "
            "name. 'kgstore info' lists the collections."
        )


def remove_selection(change: FactChange, selection: Selection) -> None:
    """Remove `selection`. A source that loses only some of its resources is read in full when it is next loaded."""
    transaction = change.transaction
    removed_sources = {record.source for record in selection.sources}
    resources = [  # those that are not removed with their whole source
        resource
        for resource in selection.resources
        if not removed_sources or selection.sources.isdisjoint(find_source_records(transaction, [resource]))
    ]
    parts = expand_to_parts(transaction, resources)
    parts |= _find_orphaned_event_types(transaction, parts)
    records = find_source_records(transaction, resources)
    records.update(transaction.ledger.list_records(kind=PLAIN_RDF) if resources else ())
    sourceless_resources = [resource for resource in resources if not find_source_records(transaction, [resource])]
    for record in selection.sources:
        change.remove_source(record)
    remove_from_sources(change, [record for record in records if record.source not in removed_sources], parts)
    mentions = find_mentions(transaction, sourceless_resources)
    remove_quads_directly(change, (quad for quad in mentions if not is_reserved_graph(quad.graph_name)))


def remove_from_sources(change: FactChange, records: Iterable[SourceRecord], resources: Iterable[Resource]) -> None:
    """Remove each quad whose subject or object is among `resources` from the sources of `records`."""
    ledger, terms = change.transaction.ledger, set(map(str, resources))
    for record in records:
        replacements, has_remaining_quads = {}, False
        for block_id, compressed_block in ledger.read_compressed_blocks(record.source).items():
            block = compressed_block.decompress()
            remainder = block.drop_mentions(terms)
            has_remaining_quads |= bool(remainder)
            if remainder.byte_count < block.byte_count:
                replacements[block_id] = remainder
        if replacements and has_remaining_quads:
            # The original file holds the removed resources too.
            block_ids = {*replacements, *ledger.read_compressed_blocks(record.source, ORIGINAL_FILE_ROLE)}
            blocks = filter(None, replacements.values())
            change.put_sources([SourceContent(replace(record, digest=""), blocks, replaced_block_ids=block_ids)])
        elif replacements:
            change.remove_source(record)


def find_mentions(generation: Generation, resources: Iterable[Resource]) -> set[Quad]:
    """Return the quads, in any graph, whose subject or object is among `resources`."""
    match_quads = generation.rdf.quads_for_pattern
    return {quad for node in resources for quad in (*match_quads(node, None, None), *match_quads(None, None, node))}


def remove_quads_directly(change: FactChange, quads: Iterable[Quad]) -> None:
    """Remove `quads` from the database, without changing the blocks of any source."""
    if block := QuadBlock.from_quads(quads):
        change.record_direct_change(removed=block)
        change.transaction.remove_block(block)


def erase_unreferenced_bytes(transaction: Transaction) -> None:
    """Rewrite the database, the ledger and the indexes, so that they keep no byte of what is not a fact any more."""
    erase_deleted_quads(transaction)
    ticket_queue.rebuild_index(transaction)
    transaction.rebuild_database()


def find_event_types(generation: Generation, resources: Iterable[Resource]) -> set[Resource]:
    """Return the event types of the events among `resources`."""
    values = {quad.object for resource in resources for quad in generation.iter_facts(resource, KG.eventType)}
    return {value for value in values if isinstance(value, Resource)}


def _find_orphaned_event_types(generation: Generation, removed_resources: set[Resource]) -> set[Resource]:
    return {
        event_type
        for event_type in find_event_types(generation, removed_resources)
        if all(quad.subject in removed_resources for quad in generation.iter_facts(None, KG.eventType, event_type))
    }
