"""Human-readable names for RDF terms.

A resource's *source* is the set of graphs that describes it: the facts (the user's data), the ontology, or the reserved
graphs, which hold what kgstore derives, such as predictions and decisions.
"""

import re
from functools import cache, lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad, Store, Triple

from kgstore.jobs.context import WorkerContext
from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.graph_view import GraphView
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.ontology import load_ontology_triples, load_shape_triples
from kgstore.mapping.property_names import is_name_property
from kgstore.mapping.vocabulary import DCTERMS, INFERRED_GRAPH, KG, PREFIXES, RDF, RDFS, SKOS, XSD
from kgstore.store.generation import Generation, Resource, Term, is_reserved_graph

_MAX_LITERAL_LENGTH = 5000
_MAX_NAME_LENGTH = 300
_NAME_PREDICATES = (SKOS.prefLabel, RDFS.label, DCTERMS.title, DCTERMS.identifier)  # in order of preference
_NAME_CACHE_SIZE = 20_000


class DisplayName(NamedTuple):
    """How a page shows a term."""

    text: str
    iri: str | None = None  # the link target; None for a literal
    note: str = ""  # a language, a datatype, or the name of the log or model that contains the resource


class NameResolver:
    """Finds and caches the display names of the terms of `generation`."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self.ontology = GraphView(generation, [DefaultGraph()], _load_ontology_store())
        self._reserved_graphs = [
            graph for graph in generation.rdf.named_graphs() if is_reserved_graph(graph) and graph != INFERRED_GRAPH
        ]
        self._get_resource_name = lru_cache(_NAME_CACHE_SIZE)(self._compute_resource_name)

    def get_name(self, term: Term | Triple) -> DisplayName:
        """Return the display name of `term`."""
        if isinstance(term, NamedNode | BlankNode):
            return self._get_resource_name(term)
        text, note = f"<<( {term} )>>", ""
        if isinstance(term, Literal):
            is_standard_type = term.datatype.value.startswith((XSD.iri, RDF.iri))
            text, note = term.value, term.language or ("" if is_standard_type else _humanize_iri(term.datatype.value))
        return DisplayName(text[:_MAX_LITERAL_LENGTH] + "…" * (len(text) > _MAX_LITERAL_LENGTH), None, note)

    def find_source(self, resource: Resource) -> Generation | None:
        """Return the first of the facts, the ontology and the reserved graphs that has `resource` as a subject."""
        sources = (self._generation, self.ontology, GraphView(self._generation, self._reserved_graphs))
        return next((source for source in sources if source.has_fact(resource)), None)

    def _compute_resource_name(self, resource: Resource) -> DisplayName:
        iri = resource.value if isinstance(resource, NamedNode) else str(resource)
        source = self.find_source(resource)
        if source is None:
            return DisplayName(parse_attribute_name(iri) or _humanize_iri(iri), iri)
        label = next(filter(None, (_select_label(source, resource, predicate) for predicate in _NAME_PREDICATES)), None)
        text, note = self._describe_by_class(source, resource, label)
        text = text or label or _select_custom_name(source, resource) or parse_attribute_name(iri) or _humanize_iri(iri)
        return DisplayName(text[:_MAX_NAME_LENGTH], iri, note)

    def _describe_by_class(self, source: Generation, resource: Resource, label: str | None) -> tuple[str | None, str]:
        """Return the text and the note of `resource`, for the classes whose `label` is missing or ambiguous."""

        def get_text(predicate: NamedNode) -> str:
            value = source.get_fact_value(resource, predicate)
            if isinstance(value, NamedNode):
                return _select_label(source, value, RDFS.label) or ""
            return getattr(value, "value", "")

        rdf_class = source.get_fact_value(resource, RDF.type)
        if rdf_class == KG.Ticket:
            return label, identifier if (identifier := get_text(DCTERMS.identifier)) != label else ""
        if rdf_class == KG.Case:
            return f"{get_text(KG.objectType) or 'Case'} {label or ''}", get_text(KG.inLog)
        if rdf_class == KG.Event:
            return get_text(KG.eventType), f"step {get_text(KG.position)}"
        if rdf_class == KG.EventType:
            return label, get_text(KG.inLog)
        if rdf_class in (KG.Activity, KG.RoutingNode):
            element_kind = re.sub("([A-Z])", r" \1", get_text(KG.elementKind)).lower() or "node"
            return label or f"unnamed {element_kind}", get_text(KG.inProcess) or get_text(KG.inModel)
        if rdf_class in (KG.SequenceFlow, KG.MessageFlow):
            return label or f"{get_text(KG.flowsFrom) or '…'} → {get_text(KG.flowsTo) or '…'}", get_text(KG.inModel)
        if source is not self._generation and rdf_class in (KG.Prediction, RDF.Statement):
            return self.get_name(source.get_fact_value(resource, RDF.object)).text, "prediction"
        if rdf_class == KG.Decision and (decision := StoredDecisions(self._generation).read_decision(resource)):
            return decision.surface_form or self.get_name(decision.value).text, decision.verdict.value
        return "evidence" if rdf_class == KG.Evidence else label, ""


def get_name_resolver(context: WorkerContext) -> NameResolver:
    """Return the resolver for the snapshot of `context`, which all jobs of that worker share."""
    return context.get_or_compute(NameResolver, lambda: NameResolver(context.snapshot))


@cache
def _load_ontology_store() -> Store:
    store = Store()
    store.extend(Quad(*triple) for triple in (*load_ontology_triples(), *load_shape_triples()))
    return store


def _select_label(source: Generation, resource: Resource, predicate: NamedNode) -> str | None:
    """Return the first literal value of `predicate` in sort order, preferring English and untagged ones."""
    labels = [quad.object for quad in source.iter_facts(resource, predicate) if isinstance(quad.object, Literal)]
    label = min(labels, key=lambda label: (not (label.language or "en").startswith("en"), label.value), default=None)
    return label.value.strip() if label else None


def _select_custom_name(source: Generation, resource: Resource) -> str | None:
    """Return the value of a name property of the resource's own vocabulary, such as foaf:name."""
    iris = sorted(filter(is_name_property, {quad.predicate.value for quad in source.iter_facts(resource)}))
    return next(filter(None, (_select_label(source, resource, NamedNode(iri)) for iri in iris)), None)


def _humanize_iri(iri: str) -> str:
    """Return the local name of `iri`. In a known namespace, its camel case is split into words."""
    for namespace in PREFIXES.values():
        if iri.startswith(namespace) and iri != namespace:
            name = unquote(iri.removeprefix(namespace))
            return re.sub("(?<=[a-z])([A-Z])", lambda match: " " + match[0].lower(), name)
    return unquote(get_local_name(iri)) or iri
