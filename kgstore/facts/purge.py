"""Purging: a removal that leaves no byte of the removed data anywhere in the store's directory.

Beyond a removal, it deletes what other sources and decisions say about the data, the models and predictions that may
contain it, and all earlier generations. It rewrites the database, and leaves tombstones against a later load.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from pyoxigraph import Literal, NamedNode

from kgstore.completion.registry import TASKS
from kgstore.errors import DiskFullError, InputError, KgstoreError, StoreError
from kgstore.facts.change import FactChange, SourceContent
from kgstore.facts.remove import (
    Removal,
    erase_unreferenced_bytes,
    find_event_types,
    find_mentions,
    reject_unknown_names,
    remove_from_sources,
    remove_quads_directly,
    remove_selection,
)
from kgstore.facts.selection import (
    Selection,
    expand_to_parts,
    find_source_records,
    normalize_names,
    parse_cutoff,
    select_data,
)
from kgstore.facts.tombstones import (
    Identity,
    Tombstones,
    get_case_identities,
    get_model_identities,
    get_row_identities,
    get_ticket_identities,
)
from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.concepts import CONCEPT_KINDS
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.rows import delete_unused_definitions, get_table_name, parse_row
from kgstore.mapping.saved_options import get_or_create_secret, read_saved_options, save_options
from kgstore.mapping.stored_logs import read_case_start
from kgstore.mapping.stored_tickets import read_stored_ticket
from kgstore.mapping.vocabulary import DCTERMS, KG, PROV, RDF
from kgstore.predictions.invalidation import drop_run
from kgstore.predictions.model_store import drop_models, find_card, has_stale_model, list_trained_tasks
from kgstore.predictions.run_provenance import erase_removed_sources
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.readers.attributes import NESTING_SEPARATOR
from kgstore.readers.privacy import mask_identifier, mask_text
from kgstore.readers.pseudonyms import compute_pseudonym
from kgstore.readers.ticket_table import compute_content_id
from kgstore.store import Generation, SourceRecord, StoreDirectory, Transaction
from kgstore.store.directory import PURGE_ACTION
from kgstore.store.generation import Graph, Resource
from kgstore.store.layout import EDITED_LOGS_TOPIC, SAVED_OPTIONS_TOPIC
from kgstore.store.quad_block import QuadBlock

type _StatementPattern = tuple[str, str | None]  # a predicate and an object as N-Triples terms; None is any object


def purge_data(
    directory: StoreDirectory, names: Sequence[str], older_than: str | None = None, dry_run: bool = False
) -> Removal:
    """Purge what `names` and `older_than` select (see `select_data`). `dry_run` only counts it.

    With neither, this erases only the history, and with it whatever was removed or replaced before.
    """
    names, cutoff = normalize_names(names), None if older_than is None else parse_cutoff(older_than)
    previous_purge_id = directory.find_last_purge()
    try:
        with directory.open_transaction(PURGE_ACTION, "erased data, and the history before it") as transaction:
            selection, resources, identities = _select_in_history(
                directory, names, cutoff, get_or_create_secret(transaction)
            )
            removal = Removal.from_selection(selection)
            if dry_run or (cutoff and not selection.resources):
                transaction.abandon()
                return removal
            Tombstones(transaction).add_identities(identities)
            _erase_facts(transaction, select_data(transaction, names, cutoff), resources)
            _erase_emptied_graphs(directory, transaction)
            _erase_metadata(transaction)
            removal.untrained = _drop_stale_models_and_runs(transaction)
            erase_removed_sources(transaction)
            transaction.manifest.rollback_target = None
            erase_unreferenced_bytes(transaction)
    except (KgstoreError, OSError, MemoryError) as error:
        cause = str(error).rstrip(".") or "Out of memory"
        if directory.find_last_purge() != previous_purge_id:
            raise StoreError(
                f"{cause}. The data was removed from the facts, but older generations that hold it are still on disk. "
                "Run 'kgstore remove --purge' again."
            ) from None
        error_type = type(error) if isinstance(error, InputError | DiskFullError) else StoreError
        raise error_type(f"{cause}. Nothing was erased.") from None
    return removal


def _select_in_history(
    directory: StoreDirectory, names: Sequence[str], cutoff: datetime | None, secret: bytes
) -> tuple[Selection, set[Resource], set[Identity]]:
    """Look each name up in the newest generation that has it, so that data which was only removed can be purged.

    Return the selection, its resources with their parts, and their identities. `cutoff` applies to the current
    generation alone, since only that tells an item's age.
    """
    total, resources, identities = Selection(unknown_names=set(names)), set[Resource](), set[Identity]()
    for manifest in reversed(directory.read_history()):
        with directory.open_snapshot(manifest.id) as snapshot:
            selection = select_data(snapshot, sorted(total.unknown_names), cutoff)
            resources |= expand_to_parts(snapshot, list(selection.resources))
            resources |= _find_template_definitions(snapshot, selection)
            for resource, item_class in selection.resources.items():
                identities.update(_iter_identities(snapshot, resource, item_class, secret))
        total = replace(
            selection, sources=total.sources | selection.sources, resources=total.resources | selection.resources
        )
        if cutoff or not total.unknown_names:
            break
    reject_unknown_names(total.unknown_names)
    return total, resources, identities


def _find_template_definitions(generation: Generation, selection: Selection) -> set[NamedNode]:
    definitions = generation.iter_subjects(RDF.type, KG.TemplateDefinition) if selection.sources else ()
    return {node for node in definitions if not selection.sources.isdisjoint(find_source_records(generation, [node]))}


def _iter_identities(
    generation: Generation, resource: NamedNode, item_class: NamedNode | None, secret: bytes
) -> Iterator[Identity]:
    """Yield the identities of `resource`, with those that a later privacy option would give it under `secret`."""
    yield "resource", resource.value
    for record in find_source_records(generation, [resource]):
        if item_class == KG.Ticket and (ticket := read_stored_ticket(generation, resource.value)):
            ticket_ids = _list_id_variants(ticket.id, secret)
            if ticket.id == compute_content_id(ticket):
                ticket_ids.add(compute_content_id(replace(ticket, summary=mask_text(ticket.text), description=None)))
            for ticket_id in ticket_ids:
                yield from get_ticket_identities(record.source.collection, replace(ticket, id=ticket_id))
        elif item_class == KG.Case:
            case = read_case_start(generation, resource.value)
            for case_id in _list_id_variants(case.id, secret):
                yield from get_case_identities(record.source.collection, replace(case, id=case_id))
        elif item_class == KG.Row:
            row = parse_row(QuadBlock.concatenate(generation.ledger.read_blocks(record.source)))
            table = get_table_name(record.source)
            for row_id in _list_id_variants(row.id, secret):
                yield from get_row_identities(record.source.collection, table, replace(row, id=row_id))
        elif item_class == KG.ProcessModel:
            key = generation.get_fact_value(resource, DCTERMS.identifier)
            yield from get_model_identities(record.source, key.value if key else "", record.digest)


def _list_id_variants(item_id: str, secret: bytes) -> set[str]:
    return {item_id, mask_identifier(secret, item_id), compute_pseudonym(secret, item_id)}


def _erase_emptied_graphs(directory: StoreDirectory, transaction: Transaction) -> None:
    """Drop each named graph that is empty and had quads in an earlier generation, since its name was removed data."""
    graphs = {graph for graph in transaction.fact_graphs[1:] if not _has_quads(transaction, graph)}
    for manifest in directory.read_history() if graphs else ():
        with directory.open_snapshot(manifest.id) as snapshot:
            for graph in [graph for graph in graphs if _has_quads(snapshot, graph)]:
                transaction.rdf.remove_graph(graph)
                graphs.remove(graph)


def _has_quads(generation: Generation, graph: Graph) -> bool:
    return next(generation.rdf.quads_for_pattern(None, None, None, graph), None) is not None


def _erase_metadata(transaction: Transaction) -> None:
    """Delete the ledger's notes about logs and columns that are gone. A collection's load options stay."""
    ledger = transaction.ledger
    delete_unused_definitions(transaction)
    for log_iri in ledger.list_metadata_keys(EDITED_LOGS_TOPIC):
        if not transaction.has_fact(NamedNode(log_iri)):
            ledger.set_metadata(EDITED_LOGS_TOPIC, log_iri, None)
    for collection in ledger.list_metadata_keys(SAVED_OPTIONS_TOPIC):
        if not ledger.has_collection(collection):
            options = read_saved_options(transaction, collection)
            save_options(transaction, collection, {name: options[name] for name in options if name != "personal"})


def _erase_facts(transaction: Transaction, selection: Selection, resources: set[Resource]) -> None:
    """Remove `selection`, and every quad and decision that mentions one of `resources`."""
    source_change = FactChange(transaction)
    source_change.force_publish()
    source_change.decisions.delete_mentioning(resource for resource in resources if isinstance(resource, NamedNode))
    indirect_mentions = _find_indirect_mentions(transaction, selection)
    concept_predicates = {predicate for kind in CONCEPT_KINDS for predicate in kind.referencing_predicates}
    concepts = {
        quad.object
        for resource in resources | find_event_types(transaction, resources)
        for quad in transaction.iter_facts(resource)
        if quad.predicate in concept_predicates and isinstance(quad.object, NamedNode)
    }
    sources = selection.sources | _find_discovered_models(transaction, selection)
    remove_selection(source_change, replace(selection, sources=sources))
    remove_from_sources(source_change, transaction.ledger.list_records(kind=PLAIN_RDF), resources)
    for subject, patterns in indirect_mentions.items():
        _remove_statements(source_change, subject, patterns)
    source_change.apply_changes()

    direct_change = FactChange(transaction)  # for what updates stated, which belongs to no source
    direct_change.force_publish()
    # For example, the rejection of a label that only the purged data had.
    direct_change.decisions.delete_mentioning(concept for concept in concepts if not transaction.has_fact(concept))
    remove_quads_directly(direct_change, find_mentions(transaction, resources))
    direct_change.apply_changes()


def _find_discovered_models(generation: Generation, selection: Selection) -> set[SourceRecord]:
    """Return the sources of the process models that `discover` mined from a log with selected cases."""
    logs = {generation.get_fact_value(resource, KG.inLog) or resource for resource in selection.resources}
    models = (quad.subject for quad in generation.iter_facts(None, KG.discoveredFrom) if quad.object in logs)
    return find_source_records(generation, [model for model in models if isinstance(model, NamedNode)])


def _find_indirect_mentions(generation: Generation, selection: Selection) -> dict[NamedNode, set[_StatementPattern]]:
    """Return, by subject, the statements that repeat purged data in a literal.

    These are a ticket's id, given as the duplicate of another, and a log's nested attributes, which hold statistics.
    """
    patterns = defaultdict[NamedNode, set[_StatementPattern]](set)
    for resource, item_class in selection.resources.items():
        if item_class == KG.Ticket and (ticket_id := generation.get_fact_value(resource, DCTERMS.identifier)):
            collection = generation.get_fact_value(resource, KG.collection)
            for duplicate in generation.iter_subjects(KG.duplicateId, ticket_id):
                if generation.has_fact(duplicate, KG.collection, collection):
                    patterns[duplicate].add((str(KG.duplicateId), str(ticket_id)))
    for log in {generation.get_fact_value(resource, KG.inLog) for resource in selection.resources} - {None}:
        for quad in generation.iter_facts(log):
            if NESTING_SEPARATOR in (parse_attribute_name(quad.predicate.value) or ""):
                patterns[log].add((str(quad.predicate), None))
    return {subject: patterns[subject] for subject in patterns if subject not in selection.resources}


def _remove_statements(change: FactChange, resource: NamedNode, patterns: set[_StatementPattern]) -> None:
    """Remove the statements about `resource` that match `patterns` from its source."""
    term, ledger = str(resource), change.transaction.ledger

    def is_retained(subject: str, predicate: str, value: str) -> bool:
        return subject != term or patterns.isdisjoint([(predicate, value), (predicate, None)])

    for record in find_source_records(change.transaction, [resource]):
        replacements = {
            block_id: block.filter_rows(is_retained)
            for block_id, compressed_block in ledger.read_compressed_blocks(record.source).items()
            if term in (block := compressed_block.decompress()).subject_terms
        }
        content = SourceContent(replace(record, digest=""), replacements.values(), replaced_block_ids=replacements)
        change.put_sources([content])


def _drop_stale_models_and_runs(transaction: Transaction) -> list[str]:
    """Drop what was computed from other facts than the current ones, since it may hold any data that has gone since.

    Return the names of the affected tasks.
    """
    task_names = []
    for name in dict.fromkeys([*TASKS, *list_trained_tasks(transaction)]):
        # The models of a task whose plug-in is not installed cannot be checked, so they count as stale.
        is_stale = name not in TASKS or has_stale_model(transaction, TASKS[name])
        if is_stale or _has_run_older_than_model(transaction, name):
            drop_run(transaction, name)
            task_names.append(name)
        if is_stale:
            drop_models(transaction, name)
    return task_names


def _has_run_older_than_model(generation: Generation, task: str) -> bool:
    """Return whether the stored predictions of `task` come from a model that has been replaced or dropped."""
    stored, card = StoredPredictions(generation), find_card(generation, task)
    start_times = (
        stored.get_value(run, PROV.startedAtTime).value for run in stored.get_subjects(KG.task, Literal(task))
    )
    return any(
        card is None or datetime.fromisoformat(start_time) < datetime.fromisoformat(card.trained)
        for start_time in start_times
    )
