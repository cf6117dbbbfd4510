"""The execution semantics of a process model, as a translation to a Petri net."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, combinations, product

from kgstore.mining.net import PetriNet, Transition
from kgstore.readers.models.process_model import Node, NodeRole, ProcessModel

# The alternative sets of places from which a node can consume tokens, or on which it can produce them.
type PlaceSets = list[tuple[int, ...]]

_MAX_INCLUSIVE_BRANCHES = 5  # an inclusive gateway with more branches takes either one or all of them


def build_petri_net(model: ProcessModel) -> PetriNet:
    """Translate `model`, which is a Petri net, a BPMN diagram, an event-driven process chain or a plain graph."""
    is_petri_net = any(node.kind == "place" for node in model.nodes)
    return _convert_petri_model(model) if is_petri_net else _FlowChartTranslator(model).build_net()


def _convert_petri_model(model: ProcessModel) -> PetriNet:
    """Convert a model that has places. Its source places are the initial marking, and its sinks the final one."""
    place_indices = {node.id: index for index, node in enumerate(node for node in model.nodes if node.kind == "place")}
    predecessors, successors = defaultdict(list), defaultdict(list)
    for flow in model.flows:
        predecessors[flow.target].append(flow.source)
        successors[flow.source].append(flow.target)

    def to_places(node_ids: list[str]) -> tuple[int, ...]:
        return tuple(sorted({place_indices[node_id] for node_id in node_ids if node_id in place_indices}))

    transitions = tuple(
        Transition(node.id, _get_label(node), to_places(predecessors[node.id]), to_places(successors[node.id]))
        for node in model.nodes
        if node.id not in place_indices
    )
    sources, sinks = (
        to_places([node_id for node_id in place_indices if not neighbours[node_id]])
        for neighbours in (predecessors, successors)
    )
    return PetriNet(len(place_indices), transitions, sources, sinks)


def _get_label(node: Node) -> str | None:
    return None if node.role is NodeRole.ROUTER else node.name


def _list_singletons(places: Sequence[int]) -> PlaceSets:
    """List the alternatives of an exclusive choice among `places`."""
    return [(place,) for place in places]


def _list_subsets(places: Sequence[int]) -> PlaceSets:
    """List the alternatives of an inclusive choice among `places`."""
    sizes = range(1, len(places) + 1) if len(places) <= _MAX_INCLUSIVE_BRANCHES else (1, len(places))
    return list(chain.from_iterable(combinations(places, size) for size in sizes))


class _FlowChartTranslator:
    """Translate a model that has no places.

    Each sequence flow becomes a place. Each node becomes one transition for every combination of its alternative
    inputs and outputs. Place 0 holds the initial token, and a run is complete when no token is left.
    """

    def __init__(self, model: ProcessModel) -> None:
        self._model = model
        self._place_count = 1
        self._input_places: defaultdict[str, list[int]] = defaultdict(list)  # by node id
        self._output_places: defaultdict[str, list[int]] = defaultdict(list)
        self._exit_places: dict[str, int] = {}  # by sub-process id: the place that its inner end nodes mark
        self._transitions: list[Transition] = []
        for flow in model.flows:
            if not flow.is_message:
                self._output_places[flow.source].append(place := self._add_place())
                self._input_places[flow.target].append(place)

    def build_net(self) -> PetriNet:
        nodes = {node.id: node for node in self._model.nodes}
        nodes_by_pool: defaultdict[str | None, list[Node]] = defaultdict(list)
        nodes_by_parent: defaultdict[str, list[Node]] = defaultdict(list)
        for node in nodes.values():
            (nodes_by_parent[node.parent] if node.parent else nodes_by_pool[node.pool]).append(node)
        pool_places = {pool: self._add_place() for pool in nodes_by_pool}
        # Any subset of the pools can start, because a log often covers only one of them.
        self._add_transitions("", None, [(0,)], _list_subsets(list(pool_places.values())))
        for pool, members in nodes_by_pool.items():
            self._add_transitions("", None, [(pool_places[pool],)], self._add_entry_places(members))
        entry_places = {parent: self._add_entry_places(members) for parent, members in nodes_by_parent.items()}
        self._exit_places = {parent: self._add_place() for parent in nodes_by_parent}
        for node in nodes.values():
            inputs, outputs = self._list_inputs(node), self._list_outputs(node)
            if node.host in nodes:  # a boundary event: the log may or may not record the activity that it interrupts
                host = nodes[node.host]
                inputs = self._list_inputs(host) + [places for places in self._list_outputs(host) if places]
            self._add_transitions(node.id, _get_label(node), inputs, outputs)
            if node.role is NodeRole.EVENT and node.name:  # logs seldom record events, so it can also fire silently
                self._add_transitions(node.id, None, inputs, outputs)
            if node.id in nodes_by_parent:  # a sub-process is logged either as one step or as its inner steps
                self._add_transitions(node.id, None, inputs, entry_places[node.id])
                self._add_transitions(node.id, None, [(self._exit_places[node.id],)], outputs)
        return PetriNet(self._place_count, tuple(self._transitions), (0,), ())

    def _add_entry_places(self, members: list[Node]) -> PlaceSets:
        """Add an input place to each start node among `members`, a pool or sub-process, and list the ways to start."""
        sources = [node for node in members if not self._input_places[node.id] and not node.host]
        start_events = [node for node in sources if node.kind == "startEvent"]
        places = []
        for node in start_events or sources or members[:1]:
            places.append(self._add_place())
            self._input_places[node.id].append(places[-1])
        return _list_singletons(places) if start_events or self._model.notation == "graph" else _list_subsets(places)

    def _list_inputs(self, node: Node) -> PlaceSets:
        places = self._input_places[node.id]
        return _list_gateway_branches(node, places) or _list_singletons(places)

    def _list_outputs(self, node: Node) -> PlaceSets:
        places = self._output_places[node.id]
        if not places:
            return [(self._exit_places[node.parent],) if node.parent else ()]
        is_choice = node.role is NodeRole.ROUTER or self._model.notation == "graph"
        return _list_gateway_branches(node, places) or (_list_singletons(places) if is_choice else [tuple(places)])

    def _add_transitions(self, node_id: str, name: str | None, inputs: PlaceSets, outputs: PlaceSets) -> None:
        self._transitions += [Transition(node_id, name, *places) for places in product(inputs, outputs)]

    def _add_place(self) -> int:
        self._place_count += 1
        return self._place_count - 1


def _list_gateway_branches(node: Node, places: list[int]) -> PlaceSets:
    """List the sets of `places` that a parallel or inclusive gateway can take. For any other `node`, list none."""
    if node.kind in ("parallelGateway", "and") and places:
        return [tuple(places)]
    return _list_subsets(places) if node.kind in ("inclusiveGateway", "complexGateway", "or") else []
