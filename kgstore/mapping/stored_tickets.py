"""Reading stored tickets and templates back into `Ticket` and `Template` records."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import compress

from pyoxigraph import NamedNode, Quad

from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.ntriples import parse_value
from kgstore.mapping.saved_options import read_closed_conditions
from kgstore.mapping.tickets import FIELD_PREDICATES
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF
from kgstore.readers.attributes import add_attribute
from kgstore.readers.ticket import TIME_FIELDS, Template, Ticket
from kgstore.readers.ticket_state import detect_closed, is_state_attribute
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import RESERVED_GRAPH_PREFIX, Generation
from kgstore.store.generation import Resource

COMPLEXITY_GRAPH = NamedNode(f"{RESERVED_GRAPH_PREFIX}derived:complexity")  # it says which tickets are open

_FIELDS_BY_PREDICATE = {predicate: name for name, predicate in FIELD_PREDICATES.items()} | {
    DCTERMS.identifier: "id",
    KG.collection: "collection",
    KG.templateName: "template",
}
_REVIEWED_FIELDS = {KG.complexity: "complexity", KG.template: "template"}
# A reviewer can set these through the task `field`. A ticket is read without such a value, so it keeps its state.
_OUTCOME_PREDICATES = (KG.status, KG.resolved, KG.resolution, KG.effort)
# The fields that `detect_closed` reads.
_STATE_PREDICATES = {DCTERMS.identifier, KG.collection, *_OUTCOME_PREDICATES, *_REVIEWED_FIELDS}
_PADDED_DIGIT_COUNT = 20


@pause_garbage_collection()
def read_stored_tickets(generation: Generation, include_attributes: bool = True) -> list[Ticket]:
    """Return all tickets, sorted by collection and then by id in natural order (T-2 before T-10)."""
    subjects = set(generation.iter_subjects(RDF.type, KG.Ticket))
    return sorted(read_tickets_by_subject(generation, subjects, include_attributes), key=_compute_sort_key)


def read_stored_ticket(generation: Generation, iri: str) -> Ticket | None:
    """Return the ticket `iri`, or None if there is none."""
    if not generation.has_fact(NamedNode(iri), RDF.type, KG.Ticket):
        return None
    return read_tickets_by_subject(generation, [NamedNode(iri)])[0]


def read_tickets_by_subject(
    generation: Generation, subjects: Iterable[Resource], include_attributes: bool = True
) -> list[Ticket]:
    """Return the tickets `subjects`, each with the values that reviewers set moved to its `reviewed_values`."""
    get_template_name = cache(partial(get_display_name, generation))
    tickets = {
        subject: build_ticket(subject.value, generation.iter_facts(subject), get_template_name, include_attributes)
        for subject in subjects
    }
    return _separate_reviewed_values(generation, tickets)


@pause_garbage_collection()
def read_ticket_states(generation: Generation, subjects: Iterable[Resource]) -> list[Ticket]:
    """Return the tickets `subjects` with only the columns that decide their state, given no conditions."""
    solutions = generation.run_select(f"SELECT DISTINCT ?p {{ ?ticket a {KG.Ticket} LATERAL {{ ?ticket ?p [] }} }}")
    predicates = [
        predicate
        for (predicate,) in solutions
        if predicate in _STATE_PREDICATES or is_state_attribute(parse_attribute_name(predicate.value) or "")
    ]
    quads_by_subject: dict[Resource, list[Quad]] = {subject: [] for subject in subjects}
    for quad in (quad for predicate in predicates for quad in generation.iter_facts(None, predicate)):
        if isinstance(subject := quad.subject, NamedNode) and (quads := quads_by_subject.get(subject)) is not None:
            quads.append(quad)
    tickets = {subject: build_ticket(subject.value, quads, str) for subject, quads in quads_by_subject.items()}
    return _separate_reviewed_values(generation, tickets)


def _separate_reviewed_values(generation: Generation, tickets: dict[Resource, Ticket]) -> list[Ticket]:
    stored = StoredDecisions(generation)
    for subject, ticket in tickets.items() if stored else ():
        for decision in stored.find_by_property(RDF.subject, subject):
            if decision.asserts_fact and (field := _REVIEWED_FIELDS.get(decision.predicate)):
                ticket.reviewed_values[field] = ticket.reviewed_values.get(field) or getattr(ticket, field)
                setattr(ticket, field, None)
            elif decision.asserts_fact and decision.predicate in _OUTCOME_PREDICATES:
                setattr(ticket, _FIELDS_BY_PREDICATE[decision.predicate], None)
    return list(tickets.values())


def find_closed_tickets(generation: Generation) -> set[str]:
    """Return the IRIs of all closed tickets."""
    conditions = read_effective_conditions(generation)
    tickets = read_stored_tickets(generation, include_attributes=bool(conditions))
    return {ticket.iri or "" for ticket in compress(tickets, detect_closed(tickets, conditions))}


def read_effective_conditions(generation: Generation) -> Mapping[str | None, Sequence[str]]:
    """Return the values of --closed-when by collection. Those of the trained complexity model override a load's."""
    quads = generation.rdf.quads_for_pattern(None, KG.closedWhen, None, COMPLEXITY_GRAPH)
    if conditions := [str(parse_value(str(quad.object))) for quad in quads]:
        return dict.fromkeys([None, *(name for name, _, _ in generation.ledger.list_collections())], conditions)
    return read_closed_conditions(generation)


def read_stored_templates(generation: Generation) -> list[Template]:
    """Return all templates, sorted by name. A template's text joins the distinct descriptions of its definitions."""
    templates = []
    for concept in set(generation.iter_subjects(RDF.type, KG.Template)):
        subjects = [concept, *(quad.subject for quad in generation.iter_facts(None, KG.defines, concept))]
        descriptions = (generation.get_fact_value(subject, KG.description) for subject in subjects)
        text = "\n".join(sorted({description.value for description in descriptions if description})) or None
        templates.append(Template(get_display_name(generation, concept), text, concept.value))
    return sorted(templates, key=lambda template: (template.name, template.iri))


def build_ticket(
    iri: str,
    quads: Iterable[Quad],
    get_template_name: Callable[[NamedNode], str] | None = None,
    include_attributes: bool = True,
) -> Ticket:
    """Build the ticket `iri` from the `quads` about it.

    `get_template_name` names the template's concept. Without it, the template has the name that the ticket's file used.
    Without `include_attributes`, the ticket has only the attributes that say whether it is closed.
    """
    ticket = Ticket(iri, iri=iri)
    template = None
    for quad in quads:
        predicate, term = quad.predicate, quad.object
        if field := _FIELDS_BY_PREDICATE.get(predicate):
            setattr(ticket, field, _parse_field(field, term))
        elif predicate == KG.template and isinstance(term, NamedNode):
            template = term
        elif predicate == KG.duplicateId:
            ticket.duplicates = sorted({*ticket.duplicates, str(parse_value(str(term)))})
        elif (name := parse_attribute_name(predicate.value)) is not None and (
            include_attributes or is_state_attribute(name)
        ):
            add_attribute(ticket.attributes, name, parse_value(str(term)))
    if get_template_name:
        ticket.template = get_template_name(template) if template else None
    return ticket


def _parse_field(field: str, term: object) -> str | float | datetime | None:
    """Convert `term` to the type of `field`. An update can store any type; a term that does not fit gives None."""
    if field == "effort":
        return float(value) if isinstance(value := parse_value(str(term)), int | float) else None
    if field in TIME_FIELDS:
        return value if isinstance(value := parse_value(str(term)), datetime) else None
    text = getattr(term, "value", "")
    return text.lower() if field == "complexity" else text


def _compute_sort_key(ticket: Ticket) -> tuple[str, str, str]:
    padded_id = re.sub(r"\d+", lambda digits: digits[0].zfill(_PADDED_DIGIT_COUNT), ticket.id)
    return ticket.collection or "", padded_id, ticket.iri or ""
