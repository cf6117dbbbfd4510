"""Parsing and validation of what a reviewer types to correct a prediction: the property, the subject and the value.

A *concept* is a resource that is identified by its name and shared by all that use it: a label, a template or a
connector. Its *surface form* is the name as the reviewer spelled it. A *generation* is one state of the store.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from urllib.parse import quote, unquote

from pyoxigraph import Literal, NamedNode, Quad, Store
lazy from rdflib import Literal as ValidatedLiteral

from kgstore.completion.registry import get_single_valued_predicates
from kgstore.errors import InputError
from kgstore.jobs.pages.display_names import NameResolver
from kgstore.jobs.review_constraints import OntologyConstraints
from kgstore.mapping import iris
from kgstore.mapping.concept_values import get_concept_kind, get_property_ranges, to_stored_term
from kgstore.mapping.concepts import ConceptKind, get_display_name
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.property_names import is_name_property
from kgstore.mapping.vocabulary import KG, RDF, XSD
from kgstore.store.generation import Generation, Resource, Term
from kgstore.store.label_index import LABEL_PREDICATES, open_label_segments, search_labels
from kgstore.text.labels import compute_label_key, is_label, normalize_whitespace

_MAX_VALUE_LENGTH = 1000

# The built-in properties that a reviewer can set without a prediction: task name -> (predicate, class of the subject).
EDITABLE_PROPERTIES = {
    "activity": (KG.hasLabel, KG.Activity),
    "next-event": (KG.nextActivity, KG.Case),
    "connector": (KG.automatedBy, KG.Case),
    "complexity": (KG.complexity, KG.Ticket),
    "template": (KG.template, KG.Ticket),
    "similar": (KG.similarTo, KG.Ticket),
}


def parse_property(text: str) -> NamedNode:
    """Return the predicate for `text`, which is a key of `EDITABLE_PROPERTIES`, an IRI or a prefixed name."""
    if text in EDITABLE_PROPERTIES:
        return EDITABLE_PROPERTIES[text][0]
    if ":" not in text:
        raise InputError(f"The property must be an IRI or one of {', '.join(EDITABLE_PROPERTIES)}, got {text!r}.")
    return iris.parse_user_iri(text)


def check_subject(generation: Generation, subject: NamedNode, predicate: NamedNode) -> None:
    """Raise `InputError` unless a reviewer may set `predicate`, and `subject` exists and has the required class."""
    subject_class = dict([*EDITABLE_PROPERTIES.values(), (KG.possibleDuplicate, KG.Ticket)]).get(predicate)
    is_built_in = subject_class is None and predicate.value.startswith(KG.iri)
    if is_built_in and predicate not in get_single_valued_predicates(generation):  # these include the trained fields
        raise InputError(f"{predicate} cannot be set in a review.")
    if subject_class and not generation.has_fact(subject, RDF.type, subject_class):
        raise InputError(f"{subject} is not a stored {subject_class.value.removeprefix(KG.iri).lower()}.")
    if not _is_known_resource(generation, subject):
        raise InputError(f"The store has no fact about {subject}.")


def parse_value(
    generation: Generation, subject: Resource, predicate: NamedNode, text: str, predicted_value: Term | None = None
) -> tuple[Term, str | None]:
    """Convert `text` to an object for `subject` and `predicate`. Also return its surface form if it is a concept.

    A stored value with that name, in any letter case, is preferred. A new literal gets the datatype of the property's
    range, or else that of `predicted_value`, the object being corrected, or else that of a stored value.
    """
    if len(text) > _MAX_VALUE_LENGTH:
        raise InputError(f"A value may have at most {_MAX_VALUE_LENGTH:,} characters, got {len(text):,}.")
    if not (name := normalize_whitespace(text.encode(errors="replace").decode())):
        raise InputError("The value is empty.")
    if concept_kind := get_concept_kind(predicate):
        return _parse_concept(generation, predicate, concept_kind, name)
    if predicate == KG.complexity:
        return _parse_complexity(generation, name.lower()), None
    constraints = OntologyConstraints(generation)
    example = predicted_value or next((quad.object for quad in generation.iter_facts(None, predicate)), None)
    datatype = constraints.get_range_datatype(predicate)
    if datatype or isinstance(example, Literal):
        example = example if isinstance(example, Literal) and datatype in (None, example.datatype) else None
        return _parse_literal(generation, predicate, name, example or Literal("", datatype=datatype)), None
    resource = _find_resource(generation, constraints, subject, predicate, name)
    if resource == subject and predicate in (KG.similarTo, KG.possibleDuplicate):
        raise InputError("A ticket cannot be similar to itself.")
    return resource, None


def _parse_concept(generation: Generation, predicate: NamedNode, kind: ConceptKind, name: str) -> tuple[Term, str]:
    """Return the concept with the name or IRI `name`, and its surface form. Only some predicates may create one."""
    if iris.is_iri(name) and generation.has_fact(NamedNode(name), RDF.type, kind.rdf_class):
        name = get_display_name(generation, NamedNode(name))
    if not (is_label(name) if predicate == KG.hasLabel else compute_label_key(name)):
        raise InputError(f"“{name}” cannot be a {kind.path_segment}: it is a placeholder, or has no letter or digit.")
    concept = to_stored_term(generation, predicate, Literal(name))
    if predicate not in kind.referencing_predicates and not generation.has_fact(concept):  # type: ignore[arg-type]
        raise InputError(f"No stored step is named “{name}”.")
    is_stored = isinstance(concept, NamedNode) and generation.has_fact(concept)
    return concept, get_display_name(generation, NamedNode(concept.value)) if is_stored else name


def _parse_complexity(generation: Generation, name: str) -> Literal:
    """Accept only a standard class or one that a stored ticket has, so that a typo does not create a new class."""
    if stored_class := _find_stored_literal(generation, KG.complexity, Literal(name)):
        return stored_class
    if name not in ("low", "medium", "high"):
        raise InputError(f"The complexity must be low, medium, high or a class that your tickets have, got “{name}”.")
    return Literal(name)


def _parse_literal(generation: Generation, predicate: NamedNode, text: str, example: Literal) -> Literal:
    """Return the stored value of `predicate` that `text` names, or else `text` with the type of `example`."""
    if example.language or example.datatype == XSD.string:
        literal = Literal(text, language=example.language)
        return _find_stored_literal(generation, predicate, literal) or literal
    lexical_form = text.lower() if example.datatype == XSD.boolean else text
    if ValidatedLiteral(lexical_form, datatype=example.datatype.value).ill_typed:
        such_as = f", such as {example.value}" if example.value else ""
        raise InputError(f"“{text}” must have the datatype {iris.get_local_name(example.datatype.value)}{such_as}.")
    # The database normalizes literals, and a decision must equal its stored form: "07" becomes "7".
    (database := Store()).add(Quad(predicate, predicate, Literal(lexical_form, datatype=example.datatype)))
    return next(quad.object for quad in database if isinstance(quad.object, Literal))


def _find_stored_literal(generation: Generation, predicate: NamedNode, literal: Literal) -> Literal | None:
    """Return `literal` if it is a value of `predicate`, or else the most frequent one that differs only in case."""
    if generation.has_fact(None, predicate, literal):
        return literal
    solutions = generation.run_select(f"""
        SELECT ?value {{
            {{ SELECT ?value (COUNT(*) AS ?count) {{ [] {predicate} ?value }} GROUP BY ?value }}
            FILTER (isLiteral(?value) && LCASE(STR(?value)) = LCASE(STR({literal})))
        }} ORDER BY DESC(?count) ?value LIMIT 1""")
    return next((solution["value"] for solution in solutions), None)


def _find_resource(
    generation: Generation, constraints: OntologyConstraints, subject: Resource, predicate: NamedNode, name: str
) -> Resource:
    """Find the one resource that `name` identifies and that fits the range of `predicate`.

    Of several, prefer one in the collection of `subject`, a value that `predicate` already has, and the same case.
    """
    names, rdf_class = NameResolver(generation), get_property_ranges().get(predicate)
    is_name = cache(is_name_property)

    def list_names(resource: NamedNode) -> set[str]:
        facts = generation.iter_facts(resource)
        labels = (quad.object for quad in facts if quad.predicate in LABEL_PREDICATES or is_name(quad.predicate.value))
        texts = (label.value for label in labels if isinstance(label, Literal))
        own_names = (names.get_name(resource).text, unquote(iris.get_local_name(resource.value)))
        return {normalize_whitespace(text) or "" for text in (*own_names, *texts)}

    def is_in_range(resource: NamedNode) -> bool:
        has_class = rdf_class is None or generation.has_fact(resource, RDF.type, rdf_class)
        return has_class and not constraints.describe_range_violation(predicate, resource, subject=subject)

    matches: list[NamedNode] = []
    for candidates, needs_name in _iter_candidate_sets(generation, predicate, name):
        matches += [
            candidate
            for candidate in candidates
            if not needs_name or name.casefold() in map(str.casefold, list_names(candidate))
        ]
        if any(map(is_in_range, matches)):
            break
    else:
        violation = constraints.describe_range_violation(predicate, matches[0], subject=subject) if matches else None
        raise InputError(
            violation or f"No resource of the required class has the id or name “{name}”. Give an IRI instead."
        )
    collection = generation.get_fact_value(subject, KG.collection)
    preferences: list[Callable[[NamedNode], bool]] = [
        is_in_range,
        lambda match: bool(collection) and generation.has_fact(match, KG.collection, collection),
        lambda match: generation.has_fact(None, predicate, match),
        lambda match: name in list_names(match),
    ]
    for is_preferred in preferences:
        matches = list(filter(is_preferred, matches)) or matches
    if len(distinct_matches := sorted(set(matches), key=str)) > 1:
        examples = ", ".join(map(str, distinct_matches[:3]))
        raise InputError(f"Several resources have the id or name “{name}”. Give an IRI instead, such as {examples}.")
    return matches[0]


def _iter_candidate_sets(
    generation: Generation, predicate: NamedNode, name: str
) -> Iterator[tuple[set[NamedNode], bool]]:
    """Yield sets of resources that `name` may identify, cheapest first, each with whether to compare their names."""
    if ":" in name and " " not in name:
        with suppress(InputError):
            if _is_known_resource(generation, iri := iris.parse_user_iri(name)):
                yield {iri}, False
    literals = [Literal(name), *search_labels(open_label_segments(generation), name)]
    subjects = (
        quad.subject
        for literal in literals
        if (normalize_whitespace(literal.value) or "").casefold() == name.casefold()
        for quad in generation.iter_facts(value=literal)
    )
    yield {subject for subject in subjects if isinstance(subject, NamedNode)}, True
    if predicate.value.startswith(KG.iri):  # the range of a built-in property has labels
        return
    # A resource without a label is known by a name property of its graph, or by the end of its IRI.
    text, escaped = Literal(name.lower()), Literal(quote(name).lower())
    word = Literal(max(re.findall("[a-z0-9]+", name.lower()), key=len, default=name.lower()))
    solutions = generation.run_select(f"""
        SELECT DISTINCT ?resource {{
            {{ ?resource ?p ?name FILTER (isLiteral(?name) && LCASE(STR(?name)) = {text}) }}
            UNION {{
                {{ SELECT DISTINCT ?resource {{ {{ ?resource ?p [] }} UNION {{ [] ?p ?resource }} }} }}
                FILTER (isIRI(?resource))
                FILTER (CONTAINS(LCASE(STR(?resource)), {word}) || CONTAINS(LCASE(STR(?resource)), {escaped}))
            }}
        }}""")
    resources = [solution[0] for solution in solutions if isinstance(solution[0], NamedNode)]
    yield set(resources), True


def _is_known_resource(generation: Generation, resource: NamedNode) -> bool:
    """Return whether `resource` is the subject or object of a fact, or is defined by the built-in ontology."""
    return (
        generation.has_fact(resource)
        or generation.has_fact(value=resource)
        or any(triple.subject == resource for triple in load_ontology_triples())
    )
