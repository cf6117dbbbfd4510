"""The notation-independent records that every process-model reader produces, and the helpers that build them.

A process model is a diagram of a business process: nodes connected by flows, optionally grouped into pools
(participants) and lanes (their subdivisions). The notations are BPMN, event-driven process chains (EPCs), Petri nets
and plain graphs. `ModelBuilder` makes a consistent model from a file with duplicate ids or dangling flows.
"""

from dataclasses import dataclass, field, replace
from enum import Enum
from math import isfinite
from typing import Any

from kgstore.text.messages import format_count, format_truncated_list

type Point = tuple[float, float]  # x, y
type Bounds = tuple[float, float, float, float]  # x and y of the top left corner, width, height


class NodeRole(Enum):
    """The function of a node in the process graph, in any notation."""

    TASK = "task"  # always an activity: tasks, sub-processes, call activities, visible transitions, EPC functions
    EVENT = "event"  # an activity if it has a name
    ROUTER = "router"  # only routes control flow: gateways, places, silent transitions, EPC connectors


@dataclass(frozen=True, slots=True)
class Node:
    """A task, event or routing element. `pool`, `lane`, `parent` and `host` are ids."""

    id: str
    role: NodeRole
    kind: str  # the element type in its notation, such as "userTask", "exclusiveGateway" or "place"
    name: str | None = None
    trigger: str | None = None  # of an event, such as "message", "timer" or "link"
    pool: str | None = None
    lane: str | None = None
    parent: str | None = None  # the enclosing sub-process
    host: str | None = None  # the activity that a boundary event is attached to
    bounds: Bounds | None = None


@dataclass(frozen=True, slots=True)
class Flow:
    """A directed edge between the nodes with the ids `source` and `target`."""

    id: str
    source: str
    target: str
    name: str | None = None
    is_message: bool = False  # a message flow can also start or end at a pool
    waypoints: tuple[Point, ...] = ()


@dataclass(frozen=True, slots=True)
class Container:
    """A pool or a lane."""

    id: str
    name: str | None = None
    parent: str | None = None  # of a lane: the id of the enclosing pool or lane
    bounds: Bounds | None = None


@dataclass(slots=True)
class ProcessModel:
    """One model with all its pools. Element ids are unique within it, and every referenced id exists."""

    notation: str  # "bpmn", "epc", "pnml" or "graph"
    key: str = ""  # distinguishes the models of a file that contains several
    name: str | None = None
    nodes: list[Node] = field(default_factory=list)
    flows: list[Flow] = field(default_factory=list)
    pools: list[Container] = field(default_factory=list)
    lanes: list[Container] = field(default_factory=list)
    dangling_flows: list[str] = field(default_factory=list)  # describes each flow that was dropped for a missing end

    def record_dangling_flow(self, flow_id: str | None, source_id: str | None, target_id: str | None) -> None:
        """Record that the flow with these ids from the file was dropped, because one of its ends does not exist."""
        ends = (
            f"{direction} {node_id!r}" if node_id else f"{direction} nothing"
            for direction, node_id in (("from", source_id), ("to", target_id))
        )
        self.dangling_flows.append(" ".join([*([repr(flow_id)] if flow_id else []), *ends]))


@dataclass(slots=True)
class ProcessGraph:
    """The activities of a model and their directly-follows relation, without routing elements."""

    names: dict[str, str | None]  # by node id; None for an unnamed task
    edges: list[tuple[str, str]]  # (source id, target id)


def find_border_point(inside: Point, outside: Point, box: Bounds) -> Point:
    """Return the point at which the segment from `inside` to `outside` leaves `box`.

    >>> find_border_point((50, 40), (250, 40), (0, 0, 100, 80))
    (100.0, 40.0)
    """
    (x, y), (left, top, width, height) = inside, box
    delta_x, delta_y = outside[0] - x, outside[1] - y
    exit_fractions = [
        (low + (size if delta > 0 else 0) - start) / delta
        for start, delta, low, size in ((x, delta_x, left, width), (y, delta_y, top, height))
        if delta
    ]
    fraction = max(0, min([1.0, *exit_fractions]))
    return x + fraction * delta_x, y + fraction * delta_y


class IdAllocator:
    """Allocate ids that are unique within one model or file."""

    def __init__(self) -> None:
        self._used_ids: set[str] = set()
        self._rename_count = 0

    def allocate_id(self, requested_id: str) -> str:
        """Return `requested_id`, with a suffix such as `~1` if it is empty or already allocated."""
        unique_id = requested_id
        while not unique_id or unique_id in self._used_ids:
            self._rename_count += 1
            unique_id = f"{requested_id}~{self._rename_count}"
        self._used_ids.add(unique_id)
        return unique_id


class ModelBuilder:
    """Collect nodes and flows, which have the ids of the file, into `model`, which has unique ids."""

    def __init__(self, notation: str, name: str | None = None) -> None:
        self.model = ProcessModel(notation, name=name)
        self.nodes_by_file_id: dict[str, Node] = {}  # a duplicate id refers to its first node
        self._ids = IdAllocator()

    def add_node(self, node: Node) -> None:
        """Add `node` under a unique id. Add all nodes before any flow, so that the nodes keep their ids."""
        self.model.nodes.append(unique_node := replace(node, id=self._ids.allocate_id(node.id)))
        if node.id:
            self.nodes_by_file_id.setdefault(node.id, unique_node)

    def add_flow(self, flow_id: str, source_id: str, target_id: str) -> None:
        """Add a flow between two nodes, unless either of them does not exist."""
        if (source := self.nodes_by_file_id.get(source_id)) and (target := self.nodes_by_file_id.get(target_id)):
            self.model.flows.append(Flow(self._ids.allocate_id(flow_id), source.id, target.id))
        else:
            self.model.record_dangling_flow(flow_id, source_id, target_id)


def describe_dangling_flows(models: list[ProcessModel]) -> list[str]:
    """Return a note on the flows that were dropped from `models`, if any, as the predicate of a sentence."""
    flows = [flow for model in models for flow in model.dangling_flows]
    return (
        [f"has {format_count(len(flows), 'flow')} with a missing end, left out: {format_truncated_list(flows, 3)}"]
        if flows
        else []
    )


def parse_bounds(*values: Any) -> Bounds | None:
    """Convert the unvalidated `values` x, y, width and height to floats. Return None unless all are finite numbers."""
    try:
        x, y, width, height = map(float, values)
    except TypeError, ValueError, OverflowError:
        return None
    return (x, y, width, height) if isfinite(x + y + width + height) else None


def assign_model_keys(models: list[tuple[str, ProcessModel]]) -> list[ProcessModel]:
    """Return the models of one file, from `(id, model)` pairs. If there are several, give each a unique `key`."""
    keys = IdAllocator()
    for position, (model_id, model) in enumerate(models if len(models) > 1 else (), 1):
        model.key = keys.allocate_id(model_id or str(position))
    return [model for _, model in models]
