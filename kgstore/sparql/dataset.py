"""The dataset model: which graphs a query reads, and which graphs an update writes.

- The default graph is the RDF merge of the *facts*: the store's default graph and the user's named graphs. FROM, USING
  and the protocol's parameters replace it with the merge of their graphs. Either way, each triple matches once.
- `GRAPH ?g` ranges over the user's named graphs. A reserved graph is read only by a query that names it.
- An update without GRAPH changes a triple of the default graph in the graphs that store it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad, QuerySolutions, QueryTriples, Store

from kgstore.mapping.vocabulary import ENTAILED_GRAPH, INFERRED_GRAPH
from kgstore.sparql.rewriting import QueryOutline
from kgstore.store import Generation, Snapshot
from kgstore.store.generation import Graph, Resource, Subject, is_reserved_graph
lazy from kgstore.validation.entailment import open_entailed_generation

SOLUTION_GRAPH_PREFIX = "urn:kgstore:update:solution:"  # see `GraphRouter`
# Oxigraph repeats each lookup for every graph of a list. For more graphs, searching all and filtering is faster.
_MAX_LISTED_GRAPHS = 4


class DatasetRequest(NamedTuple):
    """What a query or update asks for. A list that is None leaves that part of the dataset at its default."""

    default_graphs: Sequence[Graph] | None = None
    named_graphs: Sequence[Resource] | None = None
    infer: bool = False  # add `INFERRED_GRAPH` to the default graph
    entail: bool = False  # add `ENTAILED_GRAPH` to the default graph


class Dataset(NamedTuple):
    """The arguments with which Oxigraph evaluates a query."""

    database: Store
    default_graphs: list[Graph]
    named_graphs: list[Resource] | None  # None means every graph of `database`
    hidden_graphs: Sequence[Resource] = ()  # named graphs that `GRAPH ?g` must not match


# Caches for snapshots. A transaction changes between operations, so it has no entry.
_partitions = WeakKeyDictionary[Generation, tuple[list[Resource], list[Resource]]]()
_last_merges = WeakKeyDictionary[Generation, tuple[Dataset, Dataset]]()  # the requested dataset and the merged one


def build_dataset(generation: Generation, request: DatasetRequest, outline: QueryOutline) -> Dataset:
    """Build the dataset that `request` selects in `generation`, for the query with `outline`."""
    derived_graphs = list(compress((INFERRED_GRAPH, ENTAILED_GRAPH), (request.infer, request.entail)))
    mentioned_graphs = chain(outline.reserved_graphs, request.default_graphs or (), request.named_graphs or ())
    view = open_entailed_generation(generation) if request.entail or ENTAILED_GRAPH in mentioned_graphs else generation
    named_graphs, hidden_graphs = _select_named_graphs(view, request, outline)
    if request.default_graphs is None:
        return Dataset(view.rdf, [*view.get_merged_graphs(), *derived_graphs], named_graphs, hidden_graphs)
    default_graphs = list(dict.fromkeys([*request.default_graphs, *derived_graphs]))
    dataset = Dataset(view.rdf, default_graphs, named_graphs, hidden_graphs)
    if len(default_graphs) < 2:
        return dataset
    if not isinstance(generation, Snapshot):
        return _merge_default_graphs(view, dataset)
    if generation not in _last_merges or _last_merges[generation][0] != dataset:
        _last_merges[generation] = dataset, _merge_default_graphs(view, dataset)
    return _last_merges[generation][1]


def _select_named_graphs(
    generation: Generation, request: DatasetRequest, outline: QueryOutline
) -> tuple[list[Resource] | None, list[Resource]]:
    """Return `Dataset.named_graphs` and `Dataset.hidden_graphs`."""
    if request.named_graphs is not None:
        return list(dict.fromkeys(request.named_graphs)), []
    if not outline.graph_patterns:
        return None, []
    user_graphs, reserved_graphs = _partition_named_graphs(generation)
    hidden_graphs = [graph for graph in reserved_graphs if graph not in outline.reserved_values]
    has_subquery = any(pattern.has_subquery for pattern in outline.graph_patterns)  # which no filter can restrict
    if not hidden_graphs or (len(user_graphs) > _MAX_LISTED_GRAPHS and not has_subquery):
        return None, hidden_graphs
    mentioned_graphs = [graph for graph in reserved_graphs if graph in outline.reserved_graphs]
    return [*user_graphs, *mentioned_graphs], [graph for graph in hidden_graphs if graph in mentioned_graphs]


def _partition_named_graphs(generation: Generation) -> tuple[list[Resource], list[Resource]]:
    """Return the user's named graphs and the reserved graphs."""
    if partition := _partitions.get(generation):
        return partition
    partition = [], []
    for graph in generation.rdf.named_graphs():
        partition[is_reserved_graph(graph)].append(graph)
    if isinstance(generation, Snapshot):
        _partitions[generation] = partition
    return partition


def _merge_default_graphs(generation: Generation, dataset: Dataset) -> Dataset:
    """Return `dataset`, or a copy in memory if its default graphs share a triple, which would match once for each."""
    if not _has_shared_triple(generation, dataset.default_graphs):
        return dataset
    database = Store()
    triples = dataset.database.query("CONSTRUCT WHERE { ?s ?p ?o }", default_graph=dataset.default_graphs)
    assert isinstance(triples, QueryTriples)
    database.bulk_extend(Quad(*triple) for triple in triples)
    for graph in dataset.named_graphs or ():
        database.bulk_extend(dataset.database.quads_for_pattern(None, None, None, graph))
    return dataset._replace(database=database, default_graphs=[DefaultGraph()])


def _has_shared_triple(generation: Generation, graphs: Sequence[Graph]) -> bool:
    derived_graphs = (INFERRED_GRAPH, ENTAILED_GRAPH)  # which share no triple with the facts or each other
    if all(graph in derived_graphs or not is_reserved_graph(graph) for graph in graphs):
        # The merged graph replaces every named graph that shares a triple with another fact graph.
        disjoint_graphs = {*generation.get_merged_graphs(), *derived_graphs} - {DefaultGraph()}
        graphs = [graph for graph in graphs if graph not in disjoint_graphs]
    if len(graphs) < 2:
        return False
    query = "SELECT (COUNT(*) > COUNT(DISTINCT *) AS ?shared) { ?s ?p ?o }"
    solutions = generation.rdf.query(query, default_graph=list(graphs))
    assert isinstance(solutions, QuerySolutions)
    return bool(next(solutions)[0] == Literal(True))


class GraphRouter:
    """Assigns graphs to the triples that one update request deletes from, or inserts into, the default graph.

    The `graph_name` of such a triple's quad is `DefaultGraph()`. If a template produced it, it is instead
    `SOLUTION_GRAPH_PREFIX` followed by the number of its solution.
    """

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        # The graphs that lost a triple, by (solution, subject, predicate) and by each prefix of that key.
        self._graphs_by_solution: dict[tuple[Graph | Subject, ...], set[Graph]] = defaultdict(set)
        self._graphs_by_property: dict[tuple[Subject, NamedNode], set[Graph]] = defaultdict(set)

    def start_operation(self) -> None:
        """Discard what is known about the solutions of the previous operation."""
        self._graphs_by_solution.clear()

    def route_deletions(self, quads: Iterable[Quad], graphs: Sequence[Graph] | None) -> Iterator[Quad]:
        """Yield the stored facts that `quads` denote: those in `graphs` and the store's default graph, or else all."""
        for quad in quads:
            subject, predicate, value, solution = quad
            if not _is_unrouted(solution):
                yield quad
                continue
            for fact in self._generation.iter_facts(subject, predicate, value):
                if graphs is None or fact.graph_name in (*graphs, DefaultGraph()):
                    for key in ((solution, subject, predicate), (solution, subject), (solution,)):
                        self._graphs_by_solution[key].add(fact.graph_name)
                    self._graphs_by_property[subject, predicate].add(fact.graph_name)
                    yield fact

    def route_insertions(self, quads: Iterable[Quad]) -> Iterator[Quad]:
        """Yield each of `quads` in the graphs of the triples that it replaces, or else in the store's default graph.

        It replaces what its solution deleted with the same subject and predicate, or else the same subject, or else at
        all. Failing that, it replaces what the request deleted with the same subject and predicate.
        """
        for quad in quads:
            subject, predicate, value, solution = quad
            if not _is_unrouted(solution):
                yield quad
                continue
            graphs = (
                self._graphs_by_solution.get((solution, subject, predicate))
                or self._graphs_by_solution.get((solution, subject))
                or self._graphs_by_solution.get((solution,))
                or self._graphs_by_property.get((subject, predicate))
                or {DefaultGraph()}
            )
            yield from (Quad(subject, predicate, value, graph) for graph in graphs)


def _is_unrouted(graph: Graph) -> bool:
    return isinstance(graph, DefaultGraph) or graph.value.startswith(SOLUTION_GRAPH_PREFIX)
