"""Serialising tickets, and the definitions of the templates that resolve them, as triples."""

from pyoxigraph import NamedNode

from kgstore.mapping import iris
from kgstore.mapping.attributes import serialize_attributes
from kgstore.mapping.ntriples import Statement, format_optional, format_statements, format_string
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.ticket import Template, Ticket
from kgstore.store import Source
from kgstore.text.labels import compute_label_key

TICKETS = "tickets"  # a kind of source, and of fact

# The fields of `Ticket` that are stored as one literal each.
FIELD_PREDICATES: dict[str, NamedNode] = {
    "summary": RDFS.label,
    "description": KG.description,
    "type": KG.ticketType,
    "priority": KG.priority,
    "project": KG.project,
    "reporter": KG.reporter,
    "status": KG.status,
    "created": KG.created,
    "updated": KG.updated,
    "resolved": KG.resolved,
    "effort": KG.effort,
    "resolution": KG.resolution,
    "complexity": KG.complexity,
}
_FIELD_TERMS = [(name, str(predicate)) for name, predicate in FIELD_PREDICATES.items()]


def get_ticket_source(collection: str, ticket_id: str) -> Source:
    """Return the source of a ticket. Each ticket is a source of its own, whichever file it was loaded from."""
    return Source(collection, f"ticket:{ticket_id}")


def mint_ticket_iri(base: str, collection: str, ticket_id: str) -> str:
    """Return the IRI, under `base`, of the ticket `ticket_id` in `collection`."""
    return iris.mint_iri(base, "ticket", ticket_id, collection, ticket_id)


def serialize_ticket(ticket: Ticket, base: str, collection: str) -> str:
    """Return N-Triples for `ticket` in `collection`, with IRIs under `base`."""
    subject = f"<{mint_ticket_iri(base, collection, ticket.id)}>"
    statements: list[Statement] = [
        (RDF.type, KG.Ticket),
        (DCTERMS.identifier, format_string(ticket.id)),
        (KG.collection, format_string(collection)),
        *((predicate, format_optional(getattr(ticket, name))) for name, predicate in _FIELD_TERMS),
        *(_describe_template_reference(base, ticket.template, KG.template) if ticket.template else ()),
        *((KG.duplicateId, format_string(duplicate_id)) for duplicate_id in ticket.duplicates),
    ]
    sorted_attributes = dict(sorted(ticket.attributes.items()))
    return format_statements(subject, statements) + serialize_attributes(subject, sorted_attributes)


def serialize_template(template: Template, base: str, source: Source) -> str:
    """Return N-Triples for the definition of `template` in `source`, with IRIs under `base`."""
    iri = iris.mint_iri(base, "definition", template.name, *source, compute_label_key(template.name))
    statements: list[Statement] = [
        (RDF.type, KG.TemplateDefinition),
        (KG.collection, format_string(source.collection)),
        (KG.sourcePath, format_string(source.path)),
        (KG.description, format_optional(template.text)),
        *_describe_template_reference(base, template.name, KG.defines),
    ]
    return format_statements(f"<{iri}>", statements)


def _describe_template_reference(base: str, name: str, predicate: NamedNode) -> list[Statement]:
    return [(KG.templateName, format_string(name)), (predicate, f"<{iris.mint_concept_iri(base, 'template', name)}>")]
