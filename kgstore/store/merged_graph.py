"""The merged graph: a derived index that lets Oxigraph query the RDF merge of the fact graphs, and do so quickly.

Oxigraph matches a triple once for each graph that holds it, and repeats every lookup for each graph. So some named
graphs (the *members*) are queried through the reserved graph `MERGED_GRAPH` instead, which holds what they add to the
default graph. A graph becomes a member if it shares a triple with another fact graph, or if it is among the smaller of
many graphs. A store without members has no merged graph.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import batched, islice

from pyoxigraph import DefaultGraph, Quad, QuerySolutions, Store, Triple

from kgstore.store.bulk import load_blocks
from kgstore.store.generation import MERGED_GRAPH, Generation, Graph, Resource, is_reserved_graph
from kgstore.store.journal import select_for_subjects
from kgstore.store.layout import OVERLAPPING_GRAPHS_FILE
from kgstore.store.quad_block import serialize_blocks

# Each separate graph adds up to 40% to the time of a join, and each member is stored twice.
_MAX_SMALL_GRAPHS, _MAX_LARGE_GRAPHS = 3, 8
_MIN_LARGE_QUADS = 2_000
_MAX_COUNTED_QUADS = 50_000  # larger graphs count as equally large
_SUBJECTS_PER_QUERY = 20_000
_MULTI_GRAPH_SUBJECTS_QUERY = """SELECT ?s { SUBJECTS LATERAL { { ?s ?p ?o } UNION { GRAPH ?g { ?s ?p ?o } } } }
    GROUP BY ?s HAVING (COUNT(DISTINCT COALESCE(?g, 0)) > 1)"""


def apply_changes(transaction: Generation, changed_subjects: Collection[Resource] | None) -> None:
    """Update the merged graph after the facts of `changed_subjects` changed. None means those of any subject."""
    database, graphs, old_terms = transaction.rdf, transaction.fact_graphs, transaction.read_overlapping_graphs()
    members = {graph for graph in graphs if str(graph) in old_terms}
    separate_graphs = [graph for graph in graphs[1:] if graph not in members]
    new_members = _select_excess_graphs(database, separate_graphs, bool(members))
    candidates = {graph for graph in separate_graphs if graph not in new_members and _count_quads(database, graph, 1)}
    if candidates and (members or new_members or len(candidates) > 1 or _count_quads(database, DefaultGraph(), 1)):
        subjects = _iter_subjects(database, list(candidates)) if changed_subjects is None else changed_subjects
        new_members |= _find_overlapping_graphs(database, subjects, candidates)
    if members := members | new_members:
        if changed_subjects is None:
            subjects = _iter_subjects(database, [*members, MERGED_GRAPH])
        else:
            subjects = {*changed_subjects, *_iter_subjects(database, list(new_members))}
        missing_quads = (quad for subject in subjects for quad in _reconcile_subject(database, subject, members))
        load_blocks(database, serialize_blocks(missing_quads))
    elif old_terms:
        database.remove_graph(MERGED_GRAPH)
    if (new_terms := set(map(str, members))) != old_terms:
        transaction.write_index_file(OVERLAPPING_GRAPHS_FILE, json.dumps(sorted(new_terms)).encode())


def rebuild_index(transaction: Generation) -> None:
    """Recompute the merged graph for every subject of the named graphs."""
    apply_changes(transaction, None)


def _select_excess_graphs(database: Store, graphs: list[Graph], has_members: bool) -> set[Graph]:
    """Select those of `graphs` that are cheaper to copy into the merged graph than to query separately."""
    if len(graphs) <= _MAX_SMALL_GRAPHS and not has_members:
        return set()
    large_graphs = [graph for graph in graphs if _count_quads(database, graph, _MIN_LARGE_QUADS) == _MIN_LARGE_QUADS]
    if len(large_graphs) > _MAX_LARGE_GRAPHS:
        large_graphs.sort(key=lambda graph: _count_quads(database, graph, _MAX_COUNTED_QUADS), reverse=True)
        del large_graphs[_MAX_LARGE_GRAPHS // 2 :]
    return set(graphs).difference(large_graphs)


def _find_overlapping_graphs(database: Store, subjects: Iterable[Resource], candidates: set[Graph]) -> set[Graph]:
    """Return the `candidates` that share a triple about one of `subjects` with another fact graph."""
    overlapping: set[Graph] = set()
    for batch in batched(subjects, _SUBJECTS_PER_QUERY, strict=False):
        for (subject,) in select_for_subjects(database, batch, _MULTI_GRAPH_SUBJECTS_QUERY):
            for graphs in _group_graphs_by_triple(database, subject).values():
                if len(fact_graphs := [graph for graph in graphs if not is_reserved_graph(graph)]) > 1:
                    overlapping.update(candidates.intersection(fact_graphs))
            if overlapping == candidates:
                return overlapping
    return overlapping


def _reconcile_subject(database: Store, subject: Resource, members: set[Graph]) -> Iterator[Quad]:
    """Remove the obsolete quads about `subject` from the merged graph, and yield those that it lacks."""
    for triple, graphs in _group_graphs_by_triple(database, subject).items():
        is_required = DefaultGraph() not in graphs and not graphs.isdisjoint(members)
        if is_required and MERGED_GRAPH not in graphs:
            yield Quad(subject, triple.predicate, triple.object, MERGED_GRAPH)
        elif MERGED_GRAPH in graphs and not is_required:
            database.remove(Quad(subject, triple.predicate, triple.object, MERGED_GRAPH))


def _group_graphs_by_triple(database: Store, subject: Resource) -> dict[Triple, set[Graph]]:
    graphs_by_triple = defaultdict(set)
    for quad in database.quads_for_pattern(subject, None, None):
        graphs_by_triple[quad.triple].add(quad.graph_name)
    return graphs_by_triple


def _count_quads(database: Store, graph: Graph, max_count: int) -> int:
    return sum(1 for _ in islice(database.quads_for_pattern(None, None, None, graph), max_count))


def _iter_subjects(database: Store, graphs: list[Graph]) -> Iterable[Resource]:
    solutions = database.query("SELECT DISTINCT ?s { ?s ?p ?o }", default_graph=graphs)
    assert isinstance(solutions, QuerySolutions)
    return (subject for (subject,) in solutions)
