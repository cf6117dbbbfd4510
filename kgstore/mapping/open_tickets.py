"""Keeping `kg:open` in the derived graph equal to the tickets that `kgstore.readers.ticket_state` counts as open."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import compress

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.mapping.stored_tickets import COMPLEXITY_GRAPH, read_ticket_states, read_tickets_by_subject
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.readers.ticket_state import detect_closed, detect_status_state
from kgstore.store import Generation, Transaction
from kgstore.store.generation import Subject
from kgstore.store.quad_block import QuadBlock

type ClosedConditions = Mapping[str | None, Sequence[str]]  # the values of --closed-when, by collection

_MAX_POINT_LOOKUPS = 2000  # for more subjects, one scan of the tickets is faster
_RESOLUTION_PREDICATES = (KG.resolved, KG.resolution)


def iter_marked_tickets(generation: Generation) -> Iterator[NamedNode]:
    """Yield the tickets that are marked as open."""
    quads = generation.rdf.quads_for_pattern(None, KG.open, Literal(True), COMPLEXITY_GRAPH)
    return (quad.subject for quad in quads if isinstance(quad.subject, NamedNode))


def mark_open_tickets(transaction: Transaction, open_tickets: set[NamedNode]) -> None:
    """Mark exactly `open_tickets` as open."""
    _replace_marks(transaction, set(iter_marked_tickets(transaction)), open_tickets)


def update_open_tickets(
    transaction: Transaction, subjects: Collection[Subject] | None, conditions: ClosedConditions
) -> set[NamedNode] | None:
    """Mark the open tickets among the changed `subjects`, or with None among all tickets.

    Return the tickets that were or are open, or None if all tickets were evaluated.
    """
    if subjects is not None:
        tickets, marked = _select_tickets(transaction, subjects)
        if not _has_changed_resolutions(transaction, subjects, tickets):
            open_tickets = _find_open_tickets(transaction, tickets, conditions)
            _replace_marks(transaction, marked, open_tickets)
            return marked | open_tickets
    tickets = set(transaction.iter_subjects(RDF.type, KG.Ticket))
    mark_open_tickets(transaction, _find_open_tickets(transaction, tickets, conditions))
    return None


def _build_mark(ticket: NamedNode) -> Quad:
    return Quad(ticket, KG.open, Literal(True), COMPLEXITY_GRAPH)


def _replace_marks(transaction: Transaction, old_tickets: set[NamedNode], new_tickets: set[NamedNode]) -> None:
    if removed := old_tickets - new_tickets:
        transaction.remove_block(QuadBlock.from_quads(map(_build_mark, removed)))
    if added := new_tickets - old_tickets:
        transaction.add_blocks([QuadBlock.from_quads(map(_build_mark, added))])


def _select_tickets(generation: Generation, subjects: Collection[Subject]) -> tuple[set[NamedNode], set[NamedNode]]:
    """Return the `subjects` that are tickets, and those that are marked as open."""
    nodes = {subject for subject in subjects if isinstance(subject, NamedNode)}
    if len(nodes) > _MAX_POINT_LOOKUPS:
        all_tickets = generation.iter_subjects(RDF.type, KG.Ticket)
        return nodes.intersection(all_tickets), nodes.intersection(iter_marked_tickets(generation))
    tickets = {node for node in nodes if generation.has_fact(node, RDF.type, KG.Ticket)}
    return tickets, {node for node in nodes if _build_mark(node) in generation.rdf}


def _find_open_tickets(generation: Generation, tickets: set[NamedNode], conditions: ClosedConditions) -> set[NamedNode]:
    """Return the open ones of `tickets`. Of many, only those are read whose status does not decide it."""
    states: dict[NamedNode, bool | None] = {}
    has_conditions = any(conditions.values())
    if len(tickets) > _MAX_POINT_LOOKUPS and not has_conditions:
        detect_cached_state = cache(detect_status_state)
        for quad in generation.iter_facts(None, KG.status):
            if isinstance(ticket := quad.subject, NamedNode) and isinstance(status := quad.object, Literal):
                states[ticket] = None if ticket in states else detect_cached_state(status.value)
    undecided = [ticket for ticket in tickets if states.get(ticket) is None]
    is_large = len(undecided) > _MAX_POINT_LOOKUPS and not has_conditions
    if is_large and 2 * len(undecided) > sum(1 for _ in generation.iter_subjects(RDF.type, KG.Ticket)):
        records = read_ticket_states(generation, undecided)
    else:
        records = read_tickets_by_subject(generation, undecided, include_attributes=has_conditions)
    is_closed = detect_closed(records, conditions, cache(partial(_has_resolutions, generation)))
    closed_tickets = set(compress(undecided, is_closed))
    return {ticket for ticket in tickets if not states.get(ticket)} - closed_tickets


def _has_resolutions(generation: Generation, collection: str | None) -> bool:
    """Return whether a ticket of `collection` has a resolution, or the time of one."""
    membership = f"?ticket {KG.collection} {Literal(collection)}" if collection else f"?ticket a {KG.Ticket}"
    has_no_collection = "" if collection else f"FILTER NOT EXISTS {{ ?ticket {KG.collection} [] }}"
    return any(
        list(
            generation.run_select(
                f"SELECT ?ticket {{ ?ticket {predicate} [] LATERAL {{ {membership} }} {has_no_collection} }} LIMIT 1"
            )
        )
        for predicate in _RESOLUTION_PREDICATES
    )


def _has_changed_resolutions(transaction: Transaction, subjects: Collection[Subject], tickets: set[NamedNode]) -> bool:
    """Return whether a collection gained its first resolution or lost its last, which can open or close any ticket.

    `tickets` are the tickets among the changed `subjects`.
    """
    if not (parent := transaction.parent):
        return True
    if not any(state.has_fact(None, name) for state in (parent, transaction) for name in _RESOLUTION_PREDICATES):
        return False
    collections = {
        value.value if (value := generation.get_fact_value(ticket, KG.collection)) else None
        for generation, candidates in ((parent, _select_tickets(parent, subjects)[0]), (transaction, tickets))
        for ticket in candidates
        if any(generation.has_fact(ticket, predicate) for predicate in _RESOLUTION_PREDICATES)
    }
    return any(_has_resolutions(parent, name) != _has_resolutions(transaction, name) for name in collections)
