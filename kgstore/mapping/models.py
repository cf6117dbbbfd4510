"""Serialising process models as triples.

The triples hold both the diagram (nodes, flows, pools and lanes) and its *process graph*: the activities alone, linked
by kg:followedBy across gateways and other routing nodes.
"""

from collections.abc import Sequence
from pathlib import PurePosixPath

from pyoxigraph import NamedNode

from kgstore.mapping import iris
from kgstore.mapping.ntriples import Statement, format_optional, format_statements, format_string
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import Container, Flow, Node, ProcessModel
from kgstore.store import Source
from kgstore.text.labels import is_label

MODELS = "models"  # a kind of source, and of fact
ORIGINAL_FILE_ROLE = "original"  # the role of the ledger block that holds a BPMN file as it was loaded

type _TermsById = dict[str | None, str]  # the N-Triples term of each element of a model


def mint_model_iri(base: str, source: Source, key: str = "") -> str:
    """Return the IRI of a model from `source`. `key` distinguishes the models of a file that holds several."""
    return iris.mint_iri(base, "model", key or PurePosixPath(source.path).stem, *source, key)


def serialize_model(model: ProcessModel, base: str, source: Source) -> str:
    """Return N-Triples for `model`, which was read from `source`, with IRIs under `base`."""
    iri = mint_model_iri(base, source, model.key)
    elements: list[Node | Flow | Container] = [*model.nodes, *model.flows, *model.pools, *model.lanes]
    terms: _TermsById = {element.id: f"<{iris.mint_part_iri(iri, element.id)}>" for element in elements}
    graph = build_process_graph(model)
    texts = [format_statements(f"<{iri}>", _describe_model(model, source))]
    texts += (
        format_statements(terms[node.id], _describe_node(node, node.id in graph.names, base, iri, terms))
        for node in model.nodes
    )
    texts += (f"{terms[source_id]} {KG.followedBy} {terms[target_id]} .\n" for source_id, target_id in graph.edges)
    if model.notation != "graph":  # the flows of a graph add nothing to kg:followedBy
        texts += (format_statements(terms[flow.id], _describe_flow(flow, iri, terms)) for flow in model.flows)
        texts += (
            format_statements(terms[container.id], _describe_container(container, rdf_class, iri, terms))
            for rdf_class, containers in ((KG.Pool, model.pools), (KG.Lane, model.lanes))
            for container in containers
        )
    return "".join(texts)


def _describe_model(model: ProcessModel, source: Source) -> list[Statement]:
    return [
        (RDF.type, KG.ProcessModel),
        (RDFS.label, format_string(model.name or model.key or PurePosixPath(source.path).stem)),
        (KG.notation, format_string(model.notation)),
        (KG.collection, format_string(source.collection)),
        (KG.sourcePath, format_string(source.path)),
        (DCTERMS.identifier, format_optional(model.key)),
    ]


def _describe_node(node: Node, is_activity: bool, base: str, model_iri: str, terms: _TermsById) -> list[Statement]:
    has_label = is_activity and is_label(node.name)
    return [
        (RDF.type, KG.Activity if is_activity else KG.RoutingNode),
        (KG.inProcess if is_activity else KG.inModel, f"<{model_iri}>"),
        (KG.elementKind, format_string(node.kind)),
        (RDFS.label, format_optional(node.name)),  # `ConceptTracker` expects it just before kg:hasLabel
        (KG.hasLabel, f"<{iris.mint_concept_iri(base, 'label', node.name or '')}>" if has_label else None),
        (KG.trigger, format_optional(node.trigger)),
        (KG.inPool, terms.get(node.pool)),
        (KG.inLane, terms.get(node.lane)),
        (KG.within, terms.get(node.parent)),
        (KG.attachedTo, terms.get(node.host)),
        (KG.bounds, _format_coordinates(node.bounds or ())),
    ]


def _describe_flow(flow: Flow, model_iri: str, terms: _TermsById) -> list[Statement]:
    return [
        (RDF.type, KG.MessageFlow if flow.is_message else KG.SequenceFlow),
        (KG.inModel, f"<{model_iri}>"),
        (KG.flowsFrom, terms[flow.source]),
        (KG.flowsTo, terms[flow.target]),
        (RDFS.label, format_optional(flow.name)),
        (KG.waypoints, _format_coordinates([coordinate for point in flow.waypoints for coordinate in point])),
    ]


def _describe_container(
    container: Container, rdf_class: NamedNode, model_iri: str, terms: _TermsById
) -> list[Statement]:
    return [
        (RDF.type, rdf_class),
        (KG.inModel, f"<{model_iri}>"),
        (RDFS.label, format_optional(container.name)),
        (KG.within, terms.get(container.parent)),
        (KG.bounds, _format_coordinates(container.bounds or ())),
    ]


def _format_coordinates(values: Sequence[float]) -> str | None:
    """Return a string literal with `values` separated by spaces, or None if there are none."""
    return f'"{("%g " * len(values) % tuple(values))[:-1]}"' if values else None
