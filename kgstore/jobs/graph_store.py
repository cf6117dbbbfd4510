"""The jobs of the SPARQL 1.1 Graph Store HTTP Protocol.

A `graph_name` is an IRI or `DEFAULT_GRAPH_NAME`. A `format_` is a key of `GRAPH_FORMATS`, or None if the client accepts
none of them. Each write is atomic.
"""

import io
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyoxigraph import DefaultGraph, Quad

from kgstore.errors import InputError, NotFoundError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.query import GRAPH_FORMATS, write_graph
from kgstore.mapping.iris import parse_iri
from kgstore.sparql.writer import assign_graph, open_writer
from kgstore.store.generation import Generation, Graph
lazy from kgstore.readers.rdf import parse_rdf

DEFAULT_GRAPH_NAME = "default"


class RdfDocument(NamedTuple):
    """Serialised RDF from the body of a request."""

    content: bytes
    format: str  # a key of GRAPH_FORMATS


def read_graph(context: WorkerContext, graph_name: str, format_: str | None) -> None:
    """Write the triples of `graph_name` to the job's output (GET). Raise `NotFoundError` if it does not exist."""
    quads = context.snapshot.rdf.quads_for_pattern(None, None, None, _get_existing_graph(context.snapshot, graph_name))
    write_graph(context, (quad.triple for quad in quads), format_)


def read_facts(context: WorkerContext, format_: str | None) -> None:
    """Write all graphs except kgstore's reserved ones to the job's output, as one graph if `format_` has no quads."""
    facts = context.snapshot.iter_facts()
    has_graph_names = format_ is not None and GRAPH_FORMATS[format_].supports_datasets
    write_graph(context, facts if has_graph_names else (quad.triple for quad in facts), format_)


def put_graph(context: WorkerContext, graph_name: str, documents: Sequence[RdfDocument], replace: bool) -> bool:
    """Add `documents` to `graph_name` (POST), or `replace` its content (PUT). Return whether the graph is new."""
    graph = _parse_graph_name(graph_name)
    base_iri = context.snapshot.manifest.base if graph_name == DEFAULT_GRAPH_NAME else graph_name
    with open_writer(context.directory, f"{'PUT' if replace else 'POST'} {graph_name}") as writer:
        is_new = not writer.has_graph(graph)
        writer.create_graph(graph)
        quads = assign_graph(graph, map(_require_default_graph, _parse_documents(documents, base_iri)))
        if replace:
            writer.replace_graph(graph, quads)
        else:
            writer.add_quads(quads)
    return is_new


def add_dataset(context: WorkerContext, documents: Sequence[RdfDocument]) -> None:
    """Add each quad of `documents` to the graph that it names (POST with no graph)."""
    with open_writer(context.directory, "POST a dataset") as writer:
        writer.add_quads(_parse_documents(documents, context.snapshot.manifest.base))


def has_named_graphs(context: WorkerContext, documents: Sequence[RdfDocument]) -> bool:
    """Return whether any quad of `documents` is outside the default graph."""
    quads = _parse_documents(documents, context.snapshot.manifest.base)
    return any(quad.graph_name != DefaultGraph() for quad in quads)


def delete_graph(context: WorkerContext, graph_name: str) -> None:
    """Delete `graph_name` (DELETE). Raise `NotFoundError` if it does not exist."""
    with open_writer(context.directory, f"DELETE {graph_name}") as writer:
        writer.drop_graph(_get_existing_graph(writer.transaction, graph_name))


def _parse_graph_name(graph_name: str) -> Graph:
    return DefaultGraph() if graph_name == DEFAULT_GRAPH_NAME else parse_iri(graph_name)


def _get_existing_graph(generation: Generation, graph_name: str) -> Graph:
    if not generation.rdf.contains_named_graph(graph := _parse_graph_name(graph_name)):
        raise NotFoundError(f"The graph {graph} does not exist.")
    return graph


def _parse_documents(documents: Sequence[RdfDocument], base_iri: str) -> Iterator[Quad]:
    for document in documents:
        yield from parse_rdf(io.BytesIO(document.content), GRAPH_FORMATS[document.format], base_iri)


def _require_default_graph(quad: Quad) -> Quad:
    if quad.graph_name != DefaultGraph():
        raise InputError(
            f"The request body names the graph {quad.graph_name}. To write named graphs, POST the body to /store "
            "without the parameters 'graph' and 'default'."
        )
    return quad
