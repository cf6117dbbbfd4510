"""Reading the training data of link prediction from the store: the user's graph, its ontology and its event logs.

An entity's *name* is its IRI, or the N-Triples form of a literal or a blank node.
"""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from sys import intern

from pyoxigraph import Literal, NamedNode, Quad, RdfFormat, Triple, parse

from kgstore.completion.links.data import (
    INPUT_ENTITY,
    IRI,
    LITERAL,
    ActivityLink,
    KeyData,
    LinkData,
    NamedTriple,
    get_term_kind,
    term_to_name,
)
from kgstore.completion.links.key_rules import MAX_KEY_LENGTH
from kgstore.completion.links.literals import (
    HAS_VALUE_CONDITION,
    get_literal_text,
    is_learnable,
    is_placeholder,
    read_numbers,
)
from kgstore.completion.links.log_linking import EntityMatcher, link_logs
from kgstore.completion.spec import Settings, as_list
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.iris import parse_user_iri
from kgstore.mapping.property_names import is_name_property
from kgstore.mapping.vocabulary import ATTRIBUTE, DCTERMS, JOIN, KG, OWL, RDF, RDFS, SH, SKOS
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import Generation
from kgstore.store.statistics import get_term_counts, get_triple_count
from kgstore.text.messages import format_flag

_LABEL_PREDICATES = (  # in order of preference
    RDFS.label.value,
    SKOS.prefLabel.value,
    "http://schema.org/name",
    "https://schema.org/name",
    "http://xmlns.com/foaf/0.1/name",
    DCTERMS.title.value,
    SKOS.altLabel.value,
)
_ANNOTATION_PREDICATES = {*_LABEL_PREDICATES, DCTERMS.identifier.value, DCTERMS.description.value}
_CLASS_PREDICATES = (RDF.type.value, RDFS.subClassOf.value)
_RESERVED_NAMESPACES = (RDF.iri, RDFS.iri, OWL.iri, SH.iri, "urn:kgstore:")
_MEASUREMENT = re.compile(
    r"XMLSchema#(decimal|double|float|date|time|g[A-Z]|\w*[dD]uration|boolean)\w*>$"
)  # never a key

_AXIOM_PREDICATES = (
    RDFS.domain,
    RDFS.range,
    RDFS.subPropertyOf,
    OWL.inverseOf,
    OWL.equivalentProperty,
    OWL.equivalentClass,
    OWL.disjointWith,
)
_LIST_AXIOM_PREDICATES = (OWL.unionOf, OWL.members, OWL.disjointUnionOf)  # their objects are RDF lists
_DECLARED_TYPES = (
    OWL.Ontology,
    OWL.FunctionalProperty,
    OWL.InverseFunctionalProperty,
    OWL.SymmetricProperty,
    OWL.AsymmetricProperty,
    OWL.TransitiveProperty,
    OWL.ReflexiveProperty,
    OWL.IrreflexiveProperty,
)

# The SPARQL condition under which ?o is a class of the user's: not a restriction, owl:Class or kg:Event.
_CLASS_CONDITION = f'isIRI(?o) && !REGEX(STR(?o), "^({"|".join(_RESERVED_NAMESPACES)})")'
_ROW_CONDITION = f"EXISTS {{ ?s a {KG.Row} }}"  # tickets and events have the same attributes as rows


def has_links(generation: Generation) -> bool:
    """Return whether `generation` has a predicate that link prediction could learn from."""
    predicates = list(_iter_default_predicates(generation))
    values = (value for predicate in predicates for _, _, value in _iter_triples(generation, predicate))
    return any(get_term_kind(value) != LITERAL for value in values) or any(
        is_learnable(list(_iter_triples(generation, predicate))) for predicate in predicates
    )


def read_link_data(generation: Generation, settings: Settings) -> LinkData:
    """Read the triples, numbers, keys, labels, axioms and event logs of `generation` that `settings` select."""
    added, skipped = (_parse_predicates(generation, settings, name) for name in ("also_predicate", "skip_predicate"))
    with pause_garbage_collection():
        facts, conditions = _read_facts(generation, added, skipped)
        learned = {predicate for predicate, triples in facts.items() if is_learnable(triples)}
        if not learned:
            raise NotTrainedError(
                "The task link has no predicate to learn from. Check --skip-predicate, or use --also-predicate."
            )
        axioms = _read_axioms(generation)
        name_predicates = _find_name_predicates(facts.keys() - learned, axioms)
        numbers = {predicate: rows for predicate, triples in facts.items() if (rows := read_numbers(triples))}
        entities = {
            name for predicate in learned for subject, _, value in facts[predicate] for name in (subject, value)
        }
        entities.update(subject for triples in facts.values() for subject, _, _ in triples)
        is_user_resource, resource_condition = _build_resource_test(generation.manifest.base)
        labels = _read_literals(
            generation,
            [*name_predicates, DCTERMS.identifier.value],
            lambda name: name in entities or is_user_resource(name),
        )
        # A resource that has only a label is an entity too, unless it is a term of the ontology.
        declared = {*facts, *(name for axiom in axioms for name in axiom)}
        entities.update(
            name for name in labels.keys() - entities - declared if not generation.has_fact(NamedNode(name), RDF.type)
        )
        keys = KeyData()
        if OWL.sameAs.value not in skipped | learned:
            key_facts = {predicate: facts[predicate] for predicate in facts.keys() - learned}
            for predicate in {*_LABEL_PREDICATES, DCTERMS.identifier.value} - skipped:
                key_facts[predicate] = list(_iter_triples(generation, predicate))
            # Namesakes are common, and a column that two tables share is usually a foreign key.
            columns = [predicate for predicate in key_facts if predicate.startswith(ATTRIBUTE.iri)]
            weak_predicates = [*name_predicates, *columns, *[DCTERMS.identifier.value] * bool(columns)]
            keys = _read_keys(generation, key_facts, is_user_resource)
            keys = keys._replace(weak_predicates=weak_predicates, condition=resource_condition)
        cases: list[list[str]] = []
        links: list[ActivityLink] = []
        if settings["events"]:
            event_predicates = _parse_predicates(generation, settings, "event_property")
            event_keys = _read_literals(generation, event_predicates, entities.__contains__)
            cases, links = link_logs(generation, EntityMatcher(entities, event_keys, labels))
        preferred_labels = {
            link.entities[0]: link.activity for link in links if link.is_new and link.entities[0] != link.activity
        } | {entity: texts[0] for entity, texts in labels.items()}
        entities.update(subject for pairs in keys.texts.values() for subject, _ in pairs if subject not in declared)
        triples = [triple for predicate in sorted(learned) for triple in facts[predicate]]
        data = LinkData.from_triples(triples, cases, preferred_labels, axioms, numbers, [*entities, INPUT_ENTITY])
        reviewed = StoredDecisions(generation).find_asserted_triples()
        return replace(
            data,
            activities=links,
            keys=keys,
            conditions=conditions,
            predicate_labels={predicate: labels.get(predicate, [""])[0] for predicate in (*facts, RDFS.label.value)},
            reviewed_triples=sorted((term_to_name(s), p.value, term_to_name(o)) for s, p, o in reviewed),
        )


def read_test_triples(content: bytes) -> list[NamedTriple]:
    """Parse `content`, a test file in N-Triples or Turtle."""
    try:
        quads = list(parse(content.removeprefix(codecs.BOM_UTF8), RdfFormat.TRIG))
    except SyntaxError as error:
        raise InputError(f"the test file must be N-Triples or Turtle: {error.msg}", error.lineno) from None
    return [(term_to_name(quad.subject), quad.predicate.value, term_to_name(quad.object)) for quad in quads]


def _read_facts(
    generation: Generation, added: set[str], skipped: set[str]
) -> tuple[dict[str, list[NamedTriple]], dict[str, str]]:
    """Return the triples of each predicate, and `LinkData.conditions`, which say what was left out of them."""
    facts, conditions = {}, {}
    for predicate in sorted({*_iter_default_predicates(generation), *added} - skipped):
        triples = list(_iter_triples(generation, predicate))
        facts[predicate] = [triple for triple in triples if not is_placeholder(triple[2])]
        if predicate in _CLASS_PREDICATES:
            conditions[predicate] = _CLASS_CONDITION
        elif len(facts[predicate]) < len(triples):
            conditions[predicate] = HAS_VALUE_CONDITION
    for predicate, triples in _read_columns(generation).items():
        if predicate not in facts.keys() | skipped:
            facts[predicate] = [triple for triple in triples if not is_placeholder(triple[2])]
            has_placeholders = len(facts[predicate]) < len(triples)
            conditions[predicate] = " && ".join([_ROW_CONDITION] + [HAS_VALUE_CONDITION] * has_placeholders)
    return facts, conditions


def _read_columns(generation: Generation) -> dict[str, list[NamedTriple]]:
    """Return the cells of the loaded tables, by predicate. A column that a join mirrors is read as the join's links."""
    columns = defaultdict(list)
    for row in {quad.subject for quad in generation.iter_facts(None, RDF.type, KG.Row)}:
        for quad in generation.iter_facts(row):
            if (predicate := quad.predicate.value).startswith((ATTRIBUTE.iri, JOIN.iri)):
                columns[predicate].append((intern(term_to_name(row)), predicate, intern(term_to_name(quad.object))))
    joined = {predicate.replace(JOIN.iri, ATTRIBUTE.iri) for predicate in columns if predicate.startswith(JOIN.iri)}
    return {predicate: triples for predicate, triples in sorted(columns.items()) if predicate not in joined}


def _find_name_predicates(predicates: Iterable[str], axioms: Sequence[NamedTriple]) -> list[str]:
    """Return the standard label predicates, and then those of `predicates` that are declared or called like one."""
    declared = {
        left for left, axiom, right in axioms if axiom == RDFS.subPropertyOf.value and right in _LABEL_PREDICATES
    }
    custom_predicates = [predicate for predicate in predicates if predicate in declared or is_name_property(predicate)]
    return list(dict.fromkeys([*_LABEL_PREDICATES, *sorted(custom_predicates)]))


def _build_resource_test(base: str) -> tuple[Callable[[str], bool], str]:
    """Return a test for IRIs that are not those of a model, log or ticket, and the same as a SPARQL condition on ?s."""
    minted, of_user = (f"^{re.escape(base)}{segment}/" for segment in ("[a-z-]+", "(entity|row)"))
    is_minted, is_of_user = re.compile(f"{minted}|^urn:kgstore:").match, re.compile(of_user).match
    condition = (
        f"isIRI(?s) && (!REGEX(STR(?s), {Literal(f'{minted}|^urn:kgstore:')}) || REGEX(STR(?s), {Literal(of_user)}))"
    )
    return lambda name: get_term_kind(name) == IRI and bool(not is_minted(name) or is_of_user(name)), condition


def _read_keys(
    generation: Generation, facts: Mapping[str, list[NamedTriple]], is_user_resource: Callable[[str], bool]
) -> KeyData:
    """Return the short literals of `facts` that may identify their subjects, and the stated identities."""
    texts = {
        predicate: sorted(
            (subject, text)
            for subject, _, value in set(triples)
            if get_term_kind(value) == LITERAL
            and is_user_resource(subject)
            and len(text := get_literal_text(value)) <= MAX_KEY_LENGTH
        )
        for predicate, triples in sorted(facts.items())
        if not any(_MEASUREMENT.search(value) for _, _, value in triples)
    }
    same_pairs, different_pairs = (
        sorted({(subject, value) for subject, _, value in _iter_triples(generation, predicate.value)})
        for predicate in (OWL.sameAs, OWL.differentFrom)
    )
    return KeyData({predicate: pairs for predicate, pairs in texts.items() if pairs}, same_pairs, different_pairs)


def _parse_predicates(generation: Generation, settings: Settings, option: str) -> set[str]:
    """Return the IRIs that the option `option` lists. Raise InputError for one that no fact has as its predicate."""
    flag = format_flag(option)
    iris = {parse_user_iri(text, flag).value for text in as_list(settings[option] or ())}
    for iri in sorted(iris):
        if not generation.has_fact(None, NamedNode(iri)):
            raise InputError(f"{flag}: no fact has the predicate <{iri}>.")
    return iris


def _iter_default_predicates(generation: Generation) -> Iterator[str]:
    """Yield the predicates of `generation`, except those of axioms and annotations and those that kgstore writes."""
    if get_triple_count(generation) is not None:  # the statistics are available
        iris = (predicate.value for predicate in get_term_counts(generation, "properties"))
    else:
        iris = (row[0].value for row in generation.run_select("SELECT DISTINCT ?p { ?s ?p ?o }"))
    return (
        iri
        for iri in iris
        if iri in _CLASS_PREDICATES or not (iri.startswith(_RESERVED_NAMESPACES) or iri in _ANNOTATION_PREDICATES)
    )


def _iter_triples(generation: Generation, predicate: str) -> Iterator[NamedTriple]:
    """Yield the facts of `predicate` without triple terms and, for a class, only if it passes `_CLASS_CONDITION`."""
    quads: Iterable[Quad]
    if predicate in _CLASS_PREDICATES:
        # The filters run once for each class, and not once for each of a log's many events.
        classes = f"{{ SELECT DISTINCT ?o {{ ?s <{predicate}> ?o }} }}"
        if predicate == RDF.type.value:
            iris = (str(term) for term in get_term_counts(generation, "classes") if isinstance(term, NamedNode))
            classes = f"VALUES ?o {{ {' '.join(iris)} }}"
        rows = list(generation.run_select(f"SELECT ?o {{ {classes} FILTER({_CLASS_CONDITION}) }}"))
        quads = (quad for row in rows for quad in generation.iter_facts(None, NamedNode(predicate), row[0]))
    else:
        quads = generation.iter_facts(None, NamedNode(predicate))
    for quad in quads:
        if not isinstance(quad.object, Triple):
            yield intern(term_to_name(quad.subject)), predicate, intern(term_to_name(quad.object))


def _read_literals(
    generation: Generation, predicates: Iterable[str], is_selected: Callable[[str], bool]
) -> dict[str, list[str]]:
    """Map each selected subject to its literals, in the order of `predicates`. English or untagged ones come first."""
    texts_by_entity = defaultdict(list)
    for predicate in predicates:
        rows = [
            (not (literal.language or "en").startswith("en"), literal.value, entity)
            for quad in generation.iter_facts(None, NamedNode(predicate))
            if isinstance(literal := quad.object, Literal)
            and is_selected(entity := term_to_name(quad.subject))
            and literal.value.strip()
        ]
        for _, text, entity in sorted(rows):
            texts_by_entity[entity].append(text)
    return dict(texts_by_entity)


def _read_axioms(generation: Generation) -> list[NamedTriple]:
    def read_triples(*predicates: NamedNode) -> list[NamedTriple]:
        return [triple for predicate in predicates for triple in _iter_triples(generation, predicate.value)]

    property_types = [
        (term_to_name(quad.subject), RDF.type.value, property_type.value)
        for property_type in _DECLARED_TYPES
        for quad in generation.iter_facts(None, RDF.type, property_type)
    ]
    list_axioms = read_triples(*_LIST_AXIOM_PREDICATES)
    list_cells = read_triples(RDF.first, RDF.rest) if list_axioms else []
    return property_types + read_triples(*_AXIOM_PREDICATES) + list_axioms + list_cells
