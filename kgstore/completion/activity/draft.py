"""Process models as graphs over node indices, and drafts: graphs with one target node whose label is requested."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from kgstore.readers.models.process_graph import bypass_nodes
from kgstore.readers.models.process_model import ProcessGraph
from kgstore.text.labels import is_label


@dataclass(frozen=True)
class ModelGraph:
    """The control flow of a process model. A node is an index into `names`."""

    names: tuple[str | None, ...]  # None for an unnamed node
    edges: tuple[tuple[int, int], ...]
    node_iris: tuple[str, ...] = ()  # empty unless the model is stored
    iri: str | None = None
    title: str = ""
    reviewed_names: frozenset[str | None] = frozenset()  # set by reviewers: trained on, but never held out

    @classmethod
    def from_process_graph(cls, graph: ProcessGraph) -> Self:
        """Number the nodes of `graph` in order. A placeholder name such as "Task 1" becomes None."""
        node_indices = {node_id: index for index, node_id in enumerate(graph.names)}
        names = tuple(name if is_label(name) else None for name in graph.names.values())
        return cls(names, tuple((node_indices[source], node_indices[target]) for source, target in graph.edges))

    @cached_property
    def successors(self) -> list[list[int]]:
        """The direct successors of each node."""
        return _build_adjacency_lists(len(self.names), self.edges)

    @cached_property
    def predecessors(self) -> list[list[int]]:
        """The direct predecessors of each node."""
        return _build_adjacency_lists(len(self.names), ((target, source) for source, target in self.edges))

    def select_nodes(self, nodes: Iterable[int]) -> Self:
        """Return the subgraph that `nodes` induce, renumbered in their order."""
        new_indices = {node: index for index, node in enumerate(nodes)}
        return replace(
            self,
            names=tuple(self.names[node] for node in new_indices),
            edges=tuple(
                (new_indices[source], new_indices[target])
                for source, target in self.edges
                if source in new_indices and target in new_indices
            ),
            node_iris=tuple(self.node_iris[node] for node in new_indices) if self.node_iris else (),
        )

    def bypass_unnamed_nodes(self, except_node: int = -1) -> Self:
        """Connect the predecessors of each unnamed node, other than `except_node`, directly to its successors.

        The bypassed nodes stay in the graph without edges, so node indices do not change.
        """
        unnamed_ids = {str(node) for node, name in enumerate(self.names) if name is None and node != except_node}
        if not unnamed_ids:
            return self
        process_graph = ProcessGraph(
            dict.fromkeys(map(str, range(len(self.names)))),
            [(str(source), str(target)) for source, target in self.edges],
        )
        edges = bypass_nodes(process_graph, unnamed_ids).edges
        return replace(self, edges=tuple((int(source), int(target)) for source, target in edges))

    def compute_depths(self) -> dict[int, int]:
        """Return the number of edges from a start node to each node that is reachable from one."""
        start_nodes = (node for node, predecessors in enumerate(self.predecessors) if not predecessors)
        return compute_distances(start_nodes, self.successors)

    def compute_undirected_distances(self, node: int) -> dict[int, int]:
        """Return the number of edges, followed in either direction, from `node` to each connected node."""
        neighbours = [before + after for before, after in zip(self.predecessors, self.successors, strict=True)]
        return compute_distances([node], neighbours)


@dataclass(frozen=True)
class Draft:
    """A graph and the `target` node whose label is requested. The target's name is None."""

    graph: ModelGraph
    target: int

    @classmethod
    def from_masked_node(cls, graph: ModelGraph, target: int) -> Self:
        """Create the draft that is `graph` with the name of node `target` removed."""
        return cls(replace(graph, names=(*graph.names[:target], None, *graph.names[target + 1 :])), target)

    @property
    def calibration_group(self) -> str:
        """The target's position in the control flow. Each of the three has its own calibration curves."""
        if not self.graph.predecessors[self.target]:
            return "start"
        return "middle" if self.graph.successors[self.target] else "end"

    def select_nearest_nodes(self, max_nodes: int) -> Draft:
        """Return the draft reduced to the `max_nodes` nodes nearest to the target, which is one of them."""
        graph = self.graph
        if len(graph.names) <= max_nodes:
            return self
        nearest_first = dict.fromkeys([*graph.compute_undirected_distances(self.target), *range(len(graph.names))])
        return Draft(graph.select_nodes(list(nearest_first)[:max_nodes]), 0)


def compute_distances(start_nodes: Iterable[int], neighbours: Sequence[Sequence[int]]) -> dict[int, int]:
    """Return the distance from `start_nodes` to each reachable node, in breadth-first order."""
    distances = dict.fromkeys(start_nodes, 0)
    queue = list(distances)
    for node in queue:  # grows during the loop
        for neighbour in neighbours[node]:
            if neighbour not in distances:
                distances[neighbour] = distances[node] + 1
                queue.append(neighbour)
    return distances


def _build_adjacency_lists(node_count: int, edges: Iterable[tuple[int, int]]) -> list[list[int]]:
    adjacency_lists: list[list[int]] = [[] for _ in range(node_count)]
    for source, target in edges:
        adjacency_lists[source].append(target)
    return adjacency_lists
