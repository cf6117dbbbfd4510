"""Reduce a process model to its *process graph*: the activities, and which of them can directly follow which."""

from collections import defaultdict
from collections.abc import Iterable

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_PROCESS_GRAPH_EDGES
from kgstore.readers.models.process_model import NodeRole, ProcessGraph, ProcessModel
from kgstore.text.labels import compute_label_key

_MAX_INLINE_SET_SIZE = 32


def build_process_graph(model: ProcessModel) -> ProcessGraph:
    """Return the tasks and named events of `model`, with an edge wherever a path has only other nodes between two.

    A boundary event follows its host, and message flows are ignored. Nodes and edges are in the model's node order.
    """
    names: dict[str, str | None] = {}
    for node in model.nodes:
        if node.role is not NodeRole.ROUTER:
            name = node.name if node.name and compute_label_key(node.name) else None
            if name or node.role is NodeRole.TASK:
                names[node.id] = name
    edges = [(flow.source, flow.target) for flow in model.flows if not flow.is_message]
    edges += [(node.host, node.id) for node in model.nodes if node.host is not None]
    return _contract_graph(names, edges)


def bypass_nodes(graph: ProcessGraph, node_ids: set[str]) -> ProcessGraph:
    """Return `graph` without the nodes in `node_ids`, with their predecessors connected to their successors."""
    names = {node_id: name for node_id, name in graph.names.items() if node_id not in node_ids}
    return _contract_graph(names, graph.edges)


def _contract_graph(names: dict[str, str | None], edges: Iterable[tuple[str, str]]) -> ProcessGraph:
    """Return the graph on the nodes in `names`, with an edge for each path in `edges` through other nodes only."""
    retained_ids = list(names)
    reachability = _Reachability(retained_ids, edges)
    contracted_edges: list[tuple[str, str]] = []
    for source in retained_ids:
        contracted_edges += [(source, retained_ids[index]) for index in reachability.find_retained_successors(source)]
        if len(contracted_edges) > MAX_PROCESS_GRAPH_EDGES:
            raise InputError(f"the model's process graph exceeds the limit of {MAX_PROCESS_GRAPH_EDGES:,} edges")
    return ProcessGraph(names, contracted_edges)


class _Reachability:
    """Find the first retained nodes on the paths from a node, visiting each non-retained node only once.

    `_reachable` maps a node to a set of entries. An entry `i >= 0` is an index into `retained_ids`. An entry `~i` is
    negative, and stands for all entries of `_shared_sets[i]`. Without this sharing, a long chain of gateways that each
    lead to a task would take quadratic time and memory.
    """

    def __init__(self, retained_ids: list[str], edges: Iterable[tuple[str, str]]) -> None:
        self._successors: defaultdict[str, list[str]] = defaultdict(list)
        for source, target in edges:
            self._successors[source].append(target)
        self._reachable = {node: {index} for index, node in enumerate(retained_ids)}
        self._shared_sets: list[set[int]] = []

    def find_retained_successors(self, source: str) -> list[int]:
        """Return the sorted indexes of the retained nodes that `source` reaches through non-retained nodes only."""
        entries: set[int] = set()
        for target in self._successors[source]:
            if target not in self._reachable:
                self._resolve_components(target)
            entries |= self._reachable[target]
        references = [entry for entry in entries if entry < 0]
        while references:
            new_entries = self._shared_sets[~references.pop()] - entries
            entries |= new_entries
            references += [entry for entry in new_entries if entry < 0]
        return sorted(entry for entry in entries if entry >= 0)

    def _resolve_components(self, start: str) -> None:
        """Fill `_reachable` for the non-retained nodes that `start` leads to.

        All nodes of a strongly connected component reach the same nodes. The components are found with Gabow's
        path-based algorithm, without recursion.
        """
        node_stack = [start]  # the visited nodes that belong to no finished component
        stack_indexes = {start: 0}
        component_starts = [0]  # indexes into `node_stack`
        search_path = [(start, iter(self._successors[start]))]
        while search_path:
            node, remaining_targets = search_path[-1]
            for target in remaining_targets:
                if target in self._reachable:
                    continue
                if target not in stack_indexes:
                    stack_indexes[target] = len(node_stack)
                    component_starts.append(len(node_stack))
                    node_stack.append(target)
                    search_path.append((target, iter(self._successors[target])))
                    break
                while component_starts[-1] > stack_indexes[target]:  # a cycle merges the components on it
                    component_starts.pop()
            else:
                search_path.pop()
                if component_starts[-1] == stack_indexes[node]:
                    self._finalize_component(node_stack[component_starts[-1] :])
                    del node_stack[component_starts.pop() :]

    def _finalize_component(self, component: list[str]) -> None:
        targets = (target for node in component for target in self._successors[node])
        entries = {entry for target in targets for entry in self._reachable.get(target, ())}
        if len(entries) > _MAX_INLINE_SET_SIZE:
            self._shared_sets.append(entries)
            entries = {~(len(self._shared_sets) - 1)}
        self._reachable.update(dict.fromkeys(component, entries))
