"""Resolving the values of `--field` to predicates."""

from contextlib import suppress
from difflib import get_close_matches
from urllib.parse import unquote

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError
from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.iris import get_local_name, is_iri, parse_user_iri
from kgstore.mapping.property_names import compute_property_key
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.tickets import FIELD_PREDICATES, TICKETS
from kgstore.mapping.vocabulary import JOIN, KG, RDF, RDFS
from kgstore.readers.tables.headers import TICKET_HEADERS, compute_header_key, compute_header_keys
from kgstore.store import Generation
from kgstore.store.statistics import get_term_counts
from kgstore.text.messages import format_truncated_list

ROLE_PREDICATES = FIELD_PREDICATES | {"template": KG.template}


def resolve_field(generation: Generation, name: str) -> NamedNode:
    """Return the predicate that `name` stands for, among those of the facts.

    `name` is an IRI, a column's header, or a property's local name or label. Raise `InputError` unless one matches.
    """
    counts = get_term_counts(generation, "properties")
    candidates = sorted((term for term in +counts if not term.value.startswith(JOIN.iri)), key=str)
    if not (matches := find_matching_predicates(generation, name, candidates)):
        names = sorted({get_field_name(term) for term in candidates if not _is_bookkeeping(term)})
        close_names = get_close_matches(name.lower(), names)
        advice = (
            f"Did you mean {close_names[0]!r}?" if close_names else f"They are: {format_truncated_list(names, 40)}."
        )
        raise InputError(f"--field {name!r} is none of the stored columns and properties. {advice}")
    if len(matches) > 1:
        choices = " or ".join(term.value for term in matches)
        raise InputError(f"--field {name!r} matches several properties. Give its IRI: {choices}.")
    return matches[0]


def find_matching_predicates(generation: Generation, name: str, candidates: list[NamedNode]) -> list[NamedNode]:
    """Return those of `candidates` that `name` stands for. An exact header or local name wins over a ticket's role."""
    with suppress(InputError):  # most names are no IRIs
        if (predicate := parse_user_iri(name)) in candidates or is_iri(predicate.value):
            return [predicate] if predicate in candidates else []
    key, options = compute_property_key(name), get_input_options(generation, TICKETS)

    def list_names(predicate: NamedNode) -> list[str]:
        labels = (quad.object for quad in generation.iter_facts(predicate, RDFS.label))
        return [predicate.value, *(label.value for label in labels if isinstance(label, Literal))]

    named = [predicate for predicate in candidates if key in map(compute_property_key, list_names(predicate))]
    if matches := [predicate for predicate in named if predicate != RDF.type and not _is_bookkeeping(predicate)]:
        return matches
    header_key = compute_header_key(name)
    roles = [
        predicate
        for role, predicate in ROLE_PREDICATES.items()
        if predicate in candidates
        and header_key
        in compute_header_keys(options.get_column_names(f"{role}_column")) | TICKET_HEADERS.collect_keys(role)
    ]
    return roles or named


def get_field_name(predicate: NamedNode) -> str:
    """Return the header, the ticket's role, or the local name of `predicate`."""
    role = next((role for role, term in ROLE_PREDICATES.items() if term == predicate and term != RDFS.label), None)
    return role or parse_attribute_name(predicate.value) or unquote(get_local_name(predicate.value))


def _is_bookkeeping(predicate: NamedNode) -> bool:
    return predicate.value.startswith(KG.iri) and predicate not in ROLE_PREDICATES.values()
