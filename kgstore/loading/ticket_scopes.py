"""Match the tickets of an export with the stored ones when ids are counted per project."""

from collections.abc import Sequence

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.facts.tombstones import get_ticket_identities
from kgstore.loading.context import LoadContext
from kgstore.loading.ticket_identity import read_ledger_ticket
from kgstore.mapping.attributes import format_attribute_predicate
from kgstore.mapping.tickets import TICKETS, get_ticket_source, mint_ticket_iri
from kgstore.mapping.vocabulary import KG
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_ids import list_scope_attributes, resolve_stored_ids


class _LedgerTickets:
    """The `StoredTickets` of `collection`, as the ledger and the tombstones of `context` have them."""

    def __init__(self, context: LoadContext, collection: str) -> None:
        self._transaction = context.transaction
        self._ledger = context.ledger
        self._matcher = context.tombstones.matcher
        self._collection = collection

    def has_id(self, ticket_id: str) -> bool:
        source = get_ticket_source(self._collection, ticket_id)
        return bool(self._find_tombstones(Ticket(ticket_id)) or self._ledger.find_record(source))

    def read_ticket(self, ticket_id: str) -> Ticket | None:
        source = get_ticket_source(self._collection, ticket_id)
        return read_ledger_ticket(self._ledger, source) if self._ledger.find_record(source) else None

    def has_same_scope(self, ticket: Ticket) -> bool:
        subject = NamedNode(mint_ticket_iri(self._transaction.manifest.base, self._collection, ticket.id))
        facts = [(KG.project, ticket.project)] if ticket.project else []
        facts += (
            (NamedNode(format_attribute_predicate(name)[1:-1]), str(ticket.attributes[name]))
            for name in list_scope_attributes(ticket)
        )
        return all(Quad(subject, predicate, Literal(text)) in self._transaction.rdf for predicate, text in facts)

    def was_purged(self, ticket: Ticket) -> bool:
        return bool(self._find_tombstones(ticket) - self._find_tombstones(Ticket(ticket.id)))

    def _find_tombstones(self, ticket: Ticket) -> set[str]:
        return self._matcher.find_hashes(get_ticket_identities(self._collection, ticket))


def resolve_ticket_ids(context: LoadContext, collection: str, tickets: Sequence[Ticket]) -> None:
    """Change the ids of `tickets`, in place, so that each updates the same ticket of `collection` and no other."""
    if context.tombstones or context.ledger.has_collection(collection, TICKETS):
        resolve_stored_ids(tickets, _LedgerTickets(context, collection))
