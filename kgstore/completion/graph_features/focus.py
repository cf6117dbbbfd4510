"""The subject of a question: a stored resource, an unsaved one, or a stored one with some values replaced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pyoxigraph import NamedNode

from kgstore.mapping.tickets import FIELD_PREDICATES
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF
from kgstore.mapping.what_if import ModifiedCase, ModifiedTicket
from kgstore.readers.attributes import AttributeValue, to_epoch_seconds, to_value_list
from kgstore.readers.event_logs.event_log import Case
from kgstore.readers.ticket import ARRIVAL_FIELDS, Ticket
from kgstore.store.generation import Resource

type Cells = Mapping[str, Sequence[AttributeValue]]  # by a property's header, local name or IRI


@dataclass(frozen=True, slots=True)
class Focus:
    """What a question is about, and when it is asked."""

    resource: Resource | None = None  # None if it is not stored
    time: float | None = None  # in Unix time; None selects the resource's own date, or else the present
    values: Cells = field(default_factory=dict)  # replace the stored ones; an empty sequence removes a property

    @classmethod
    def from_ticket(cls, ticket: Ticket) -> Self:
        """Return the focus on `ticket` at the time of its creation."""
        time = to_epoch_seconds(ticket.created) if ticket.created else None
        if ticket.iri:
            return cls(
                NamedNode(ticket.iri), time, ticket.replaced_values if isinstance(ticket, ModifiedTicket) else {}
            )
        values = {name: to_value_list(cell) for name, cell in ticket.attributes.items()}
        for name in ARRIVAL_FIELDS:
            if value := getattr(ticket, name):
                values[FIELD_PREDICATES[name].value] = [value]
        return cls(None, time, values | _describe_identity(KG.Ticket, ticket.id))

    @classmethod
    def from_case(cls, case: Case) -> Self:
        """Return the focus on `case` at the time of its last event."""
        time = next((to_epoch_seconds(event.time) for event in reversed(case.events) if event.time), None)
        if case.iri:
            return cls(NamedNode(case.iri), time, case.replaced_values if isinstance(case, ModifiedCase) else {})
        values = {name: to_value_list(cell) for name, cell in case.attributes.items()}
        return cls(None, time, values | _describe_identity(KG.Case, case.id))


def _describe_identity(rdf_class: NamedNode, identifier: str) -> dict[str, list[AttributeValue]]:
    return {RDF.type.value: [rdf_class.value], DCTERMS.identifier.value: [identifier] if identifier else []}
