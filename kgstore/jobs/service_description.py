"""Jobs that describe the SPARQL endpoint in RDF: its SPARQL 1.1 Service Description, and VoID statistics of the store.

`root_url` is the server's URL, ending in a slash. `format_` is a key of `kgstore.jobs.query.GRAPH_FORMATS`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Triple

from kgstore.jobs.context import WorkerContext
from kgstore.jobs.query import GRAPH_FORMATS, SOLUTION_FORMATS, write_graph
from kgstore.mapping.vocabulary import DCTERMS, KGF, RDF, RDFS, VOID, XSD, Namespace
from kgstore.sparql.functions import AGGREGATES, FUNCTIONS
from kgstore.store.generation import MERGED_GRAPH, Generation, Graph, Resource, Term, is_reserved_graph
from kgstore.store.statistics import get_term_counts, get_triple_count

SD = Namespace("http://www.w3.org/ns/sparql-service-description#")

# Some clients fetch the service description before every query, so it includes statistics only for a small store.
_MAX_TRIPLES_FOR_STATISTICS = 100_000


class Capabilities(NamedTuple):
    """The server's settings that the description reports."""

    allows_updates: bool
    has_union_default_graph: bool  # the default graph includes the user's named graphs
    allows_federation: bool


def write_service_description(
    context: WorkerContext, root_url: str, capabilities: Capabilities, format_: str | None
) -> None:
    """Write the service description to the job's output, with the VoID statistics if the store is small."""
    triples = list(_describe_service(root_url, capabilities))
    if (triple_count := get_triple_count(context.snapshot)) is not None and triple_count <= _MAX_TRIPLES_FOR_STATISTICS:
        triples += _describe_statistics(context.snapshot, root_url, capabilities)
    write_graph(context, dict.fromkeys(triples), format_)


def write_statistics(context: WorkerContext, root_url: str, capabilities: Capabilities, format_: str | None) -> None:
    """Write the VoID statistics to the job's output: counts by property, class and named graph."""
    write_graph(context, _describe_statistics(context.snapshot, root_url, capabilities), format_)


def _describe_service(root_url: str, capabilities: Capabilities) -> Iterator[Triple]:
    endpoint, (dataset, facts) = NamedNode(root_url + "sparql"), _mint_dataset_nodes(root_url)
    yield from _build_triples(
        endpoint,
        (RDF.type, SD.Service),
        (SD.endpoint, endpoint),
        (SD.defaultDataset, dataset),
        (SD.supportedLanguage, SD.SPARQL11Query),
        *([(SD.supportedLanguage, SD.SPARQL11Update)] if capabilities.allows_updates else []),
        *([(SD.feature, SD.BasicFederatedQuery)] if capabilities.allows_federation else []),
        (SD.feature, SD.EmptyGraphs),
        *((SD.resultFormat, NamedNode(format_.iri)) for format_ in (SOLUTION_FORMATS | GRAPH_FORMATS).values()),
        *((SD.extensionFunction, getattr(KGF, name)) for name in FUNCTIONS),
        *((SD.extensionAggregate, getattr(KGF, name)) for name in AGGREGATES),
    )
    for name, (parameters, result) in (FUNCTIONS | AGGREGATES).items():
        comment = Literal(f"kgf:{name}({', '.join(parameters)}) returns {result}.")
        rdf_class = SD.Aggregate if name in AGGREGATES else SD.Function
        yield from _build_triples(getattr(KGF, name), (RDF.type, rdf_class), (RDFS.comment, comment))
    yield from _build_triples(dataset, (RDF.type, SD.Dataset), (SD.defaultGraph, facts))
    yield from _build_triples(facts, (RDF.type, SD.Graph), (RDFS.seeAlso, NamedNode(root_url + ".well-known/void")))


def _describe_statistics(generation: Generation, root_url: str, capabilities: Capabilities) -> Iterator[Triple]:
    counts_all_graphs = capabilities.has_union_default_graph or len(generation.fact_graphs) == 1
    graphs: list[Graph] | None = None if counts_all_graphs else [DefaultGraph()]
    property_counts, class_counts = (get_term_counts(generation, kind, graphs) for kind in ("properties", "classes"))
    dataset, facts = _mint_dataset_nodes(root_url)
    yield from _build_triples(
        facts,
        (RDF.type, VOID.Dataset),
        (DCTERMS.modified, Literal(generation.manifest.time, datatype=XSD.dateTime)),
        (VOID.sparqlEndpoint, NamedNode(root_url + "sparql")),
        (VOID.dataDump, NamedNode(root_url + "store")),
        (VOID.uriSpace, Literal(generation.manifest.base)),
        (VOID.triples, Literal(property_counts.total())),
        (VOID.properties, Literal(len(property_counts))),
        (VOID.classes, Literal(len(class_counts))),
    )
    for partition_predicate, term_predicate, count_predicate, counts in (
        (VOID.propertyPartition, VOID.property, VOID.triples, property_counts),
        (VOID.classPartition, getattr(VOID, "class"), VOID.entities, class_counts),
    ):
        for term, count in counts.most_common():
            yield Triple(facts, partition_predicate, partition := BlankNode())
            yield from _build_triples(partition, (term_predicate, term), (count_predicate, Literal(count)))
    graph_sizes = get_term_counts(generation, "graphs")
    for name in (name for name in generation.rdf.named_graphs() if name != MERGED_GRAPH):
        yield Triple(dataset, SD.namedGraph, named_graph := BlankNode())
        yield from _build_triples(named_graph, (RDF.type, SD.NamedGraph), (SD.name, name))
        if not is_reserved_graph(name):
            yield Triple(named_graph, SD.graph, graph := BlankNode())
            yield from _build_triples(graph, (RDF.type, SD.Graph), (VOID.triples, Literal(graph_sizes[name])))


def _mint_dataset_nodes(root_url: str) -> tuple[NamedNode, NamedNode]:
    """Return the IRIs of the endpoint's dataset and of its default graph."""
    return NamedNode(f"{root_url}.well-known/void#dataset"), NamedNode(f"{root_url}.well-known/void#facts")


def _build_triples(subject: Resource, *statements: tuple[NamedNode, Term]) -> Iterator[Triple]:
    return (Triple(subject, predicate, value) for predicate, value in statements)
