"""Labelled Petri nets and their reachability graphs.

Places are numbered from 0. A *marking* is the set of places that hold a token: only safe nets, with at most one token
on a place, are supported. A transition without a name is *silent*: it routes tokens and matches no event.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgstore.readers.models.process_model import Flow, Node, NodeRole, ProcessModel

_MAX_MARKINGS = 30_000


class Transition(NamedTuple):
    """A transition that consumes a token from each place in `inputs`, and produces one on each place in `outputs`."""

    id: str  # of the node of the process model that it represents
    name: str | None  # the activity, or None if it is silent
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class PetriNet:
    """A labelled Petri net. A complete run leads from `initial_marking` to `final_marking`."""

    place_count: int
    transitions: tuple[Transition, ...]
    initial_marking: tuple[int, ...]
    final_marking: tuple[int, ...]

    @property
    def arc_count(self) -> int:
        """The number of arcs between places and transitions."""
        return sum(len(transition.inputs) + len(transition.outputs) for transition in self.transitions)

    def to_process_model(self, name: str) -> ProcessModel:
        """Convert the net to a process model called `name`, with a node for each place and each transition."""
        nodes = [Node(f"p{place}", NodeRole.ROUTER, "place") for place in range(self.place_count)]
        arcs = []
        for node_id, label, inputs, outputs in self.transitions:
            nodes.append(Node(node_id, NodeRole.ROUTER if label is None else NodeRole.TASK, "transition", label))
            arcs += [(f"p{place}", node_id) for place in inputs] + [(node_id, f"p{place}") for place in outputs]
        flows = [Flow(f"{source}-{target}", source, target) for source, target in arcs]
        return ProcessModel("pnml", name=name, nodes=nodes, flows=flows)


class ReachabilityGraph(NamedTuple):
    """The reachable markings of a net, numbered from the initial marking 0, as a graph in CSR form.

    The edges that leave marking m have the indices from `edge_starts[m]` up to `edge_starts[m + 1]`.
    """

    edge_starts: np.ndarray
    edge_targets: np.ndarray  # the marking that each edge leads to
    edge_transitions: np.ndarray  # the transition that each edge fires
    final_marking: int  # -1 if it is not reachable

    @property
    def marking_count(self) -> int:
        """The number of reachable markings."""
        return len(self.edge_starts) - 1


def build_reachability_graph(net: PetriNet) -> ReachabilityGraph | None:
    """Explore the markings of `net` breadth-first. Return None if the net is not safe or has too many markings."""
    # A marking is a bit mask of places. Each transition is indexed under its lowest input bit, so it is tried once.
    transitions_by_bit = defaultdict(list)
    for index, transition in enumerate(net.transitions):
        consumed = _to_bit_mask(transition.inputs)
        transitions_by_bit[consumed & -consumed].append((index, consumed, _to_bit_mask(transition.outputs)))
    if 0 in transitions_by_bit:  # a transition without inputs can fire forever
        return None
    markings = [_to_bit_mask(net.initial_marking)]
    marking_indices = {markings[0]: 0}
    edge_starts, edge_targets, edge_transitions = [0], [], []
    for marking in markings:  # the list grows during the iteration
        unvisited_bits = marking
        while bit := unvisited_bits & -unvisited_bits:
            unvisited_bits ^= bit
            for index, consumed, produced in transitions_by_bit[bit]:
                if marking & consumed != consumed:
                    continue
                if (remaining := marking ^ consumed) & produced:
                    return None
                edge_targets.append(marking_indices.setdefault(remaining | produced, len(markings)))
                edge_transitions.append(index)
                if len(marking_indices) > len(markings):
                    markings.append(remaining | produced)
        edge_starts.append(len(edge_targets))
        if len(markings) > _MAX_MARKINGS:
            return None
    return ReachabilityGraph(
        np.array(edge_starts, np.int32),
        np.array(edge_targets, np.int32),
        np.array(edge_transitions, np.int32),
        marking_indices.get(_to_bit_mask(net.final_marking), -1),
    )


def _to_bit_mask(places: tuple[int, ...]) -> int:
    return sum(1 << place for place in set(places))
