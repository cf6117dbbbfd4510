"""Read Signavio's JSON diagrams, as found in SGX exports, the BPMAI collection and the CSV files of SAP-SAM.

A diagram is a tree of *shapes*. The *stencil* of a shape is its element type, and the *stencil set* of a diagram is its
notation. Flows are shapes too: a node lists its flows as `outgoing`, and a flow its target. Only BPMN diagrams, EPCs
and Petri nets are process models; other notations, such as class diagrams, are skipped.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.readers.json_lines import JsonObject, read_json
from kgstore.readers.limits import check_json_density, translate_memory_error
from kgstore.readers.models.process_model import (
    Bounds,
    Container,
    Flow,
    IdAllocator,
    Node,
    NodeRole,
    Point,
    ProcessModel,
    find_border_point,
    parse_bounds,
)
from kgstore.readers.options import DEFAULT_READ_OPTIONS
from kgstore.readers.tables.headers import compute_header_key
from kgstore.readers.tables.table import format_cell, read_table
from kgstore.text.labels import normalize_whitespace

# The first keyword that occurs in the name of the stencil set decides. BPMN conversations are not process models.
_NOTATIONS_BY_KEYWORD = {"conversation": None, "bpmn": "bpmn", "epc": "epc", "petri": "pnml"}
_TASK_KINDS_BY_STENCIL = {
    "Task": "task",
    "ChoreographyTask": "choreographyTask",
    "Function": "function",
    "ProcessInterface": "processInterface",
    "Transition": "transition",
}
_ROUTER_KINDS_BY_STENCIL = {
    "Exclusive_Databased_Gateway": "exclusiveGateway",
    "Exclusive_Eventbased_Gateway": "eventBasedGateway",
    "EventbasedGateway": "eventBasedGateway",
    "ParallelGateway": "parallelGateway",
    "AND_Gateway": "parallelGateway",
    "InclusiveGateway": "inclusiveGateway",
    "OR_Gateway": "inclusiveGateway",
    "ComplexGateway": "complexGateway",
    "Complex_Gateway": "complexGateway",
    "AndConnector": "and",
    "OrConnector": "or",
    "XorConnector": "xor",
    "Place": "place",
    "VerticalEmptyTransition": "transition",
}
_KINDS_BY_TASK_TYPE = {
    **{task_type: f"{task_type}Task" for task_type in ("user", "manual", "service", "script", "send", "receive")},
    "business rule": "businessRuleTask",
}
_FLOW_STENCILS = ("SequenceFlow", "MessageFlow", "ControlFlow", "Arc")
_BPMN_EVENT_STENCIL = re.compile(r"(Start|Intermediate|End)(\w*?)Event(Catching|Throwing)?")


class _Shape(NamedTuple):
    """A shape with absolute coordinates, and the ids of its enclosing pool, lane and sub-process."""

    id: str  # unique in the model
    stencil: str
    json: JsonObject
    bounds: Bounds | None = None
    pool: str | None = None
    lane: str | None = None
    parent: str | None = None

    @property
    def name(self) -> str | None:
        return _get_name(self.json)

    @property
    def outgoing_ids(self) -> list[str]:
        return [format_cell(reference.get("resourceId")) for reference in self.json.get("outgoing") or ()]


@translate_memory_error()
def read_signavio(content: bytes) -> list[ProcessModel]:
    """Return the model in the JSON diagram `content`, or an empty list if the diagram is not a process model."""
    check_json_density(content)
    diagram = read_json(content)
    try:
        model = _read_diagram(diagram)
    except AttributeError, KeyError, TypeError, ValueError, RecursionError:
        raise InputError("not a Signavio diagram: a field of a shape is missing or has the wrong type") from None
    return [model] if model else []


def read_sap_sam(content: bytes) -> list[ProcessModel]:
    """Read a CSV file of SAP-SAM, which has one revision per row. Return the latest revision of each model."""
    table = read_table(content, DEFAULT_READ_OPTIONS)
    table.raise_first_error()
    columns = dict(zip(map(compute_header_key, table.headers), table.columns, strict=True))
    if "modeljson" not in columns:
        raise InputError(
            f"not a SAP-SAM file: there is no column 'Model JSON'; the headers are: {table.format_headers()}"
        )
    ids, times, names = (columns.get(key, [""] * len(table.line_numbers)) for key in ("modelid", "datetime", "name"))
    latest_rows = {ids[row] or str(row + 1): row for row in sorted(range(len(ids)), key=times.__getitem__)}
    models = []
    for key, row in latest_rows.items():
        try:
            row_models = read_signavio(columns["modeljson"][row].encode())
        except InputError as error:
            raise InputError(f"column 'Model JSON': {error.cause}", table.line_numbers[row]) from None
        models += [replace(model, key=key, name=normalize_whitespace(names[row]) or model.name) for model in row_models]
    return models


def _read_diagram(diagram: JsonObject) -> ProcessModel | None:
    stencil_set = diagram.get("stencilset") or {}
    namespace = (stencil_set.get("namespace") or stencil_set.get("url") or diagram["stencil"]["id"]).lower()
    notation = next((notation for keyword, notation in _NOTATIONS_BY_KEYWORD.items() if keyword in namespace), None)
    if notation is None:
        return None
    model, ids = ProcessModel(notation, name=_get_name(diagram)), IdAllocator()
    shapes = {shape.id: shape for shape in _walk_shapes(_Shape("", "", diagram), ids)}
    nodes = {shape.id: node for shape in shapes.values() if (node := _build_node(shape))}
    unconnected_flows = {shape.id: shape for shape in shapes.values() if shape.stencil in _FLOW_STENCILS}
    pools = {shape.id: shape for shape in shapes.values() if shape.stencil.endswith("Pool")}
    for source in (shape for shape in shapes.values() if shape.id in nodes or shape.id in pools):
        for next_id in source.outgoing_ids:
            if next_id in nodes and source.id in nodes and nodes[next_id].kind.startswith("intermediate"):
                # An event that follows a node directly, with no flow in between, is attached to its boundary.
                nodes[next_id] = replace(nodes[next_id], kind="boundaryEvent", host=source.id)
            elif flow := unconnected_flows.pop(next_id, None):
                is_message = flow.stencil == "MessageFlow"
                target_ids = (
                    end_id for end_id in flow.outgoing_ids if end_id in nodes or (is_message and end_id in pools)
                )
                if (target_id := next(target_ids, None)) and (is_message or source.id in nodes):
                    waypoints = _compute_waypoints(flow, source.bounds, shapes[target_id].bounds)
                    model.flows.append(Flow(flow.id, source.id, target_id, flow.name, is_message, waypoints))
                else:
                    model.record_dangling_flow(flow.id, source.id, next(iter(flow.outgoing_ids), None))
    for flow in unconnected_flows.values():
        model.record_dangling_flow(flow.id, None, next(iter(flow.outgoing_ids), None))
    model.nodes = list(nodes.values())
    model.pools = [Container(pool.id, pool.name, None, pool.bounds) for pool in pools.values()]
    model.lanes = [
        Container(shape.id, shape.name, shape.lane or shape.pool, shape.bounds)
        for shape in shapes.values()
        if shape.stencil.endswith("Lane")
    ]
    model.flows += _iter_link_flows(model.nodes, ids)
    return model


def _walk_shapes(parent: _Shape, ids: IdAllocator) -> Iterator[_Shape]:
    """Yield the descendants of `parent`, depth first. In the file, coordinates are relative to the parent's corner."""
    origin_x, origin_y = parent.bounds[:2] if parent.bounds else (0, 0)
    for json in parent.json.get("childShapes") or ():
        corners = [(json.get("bounds") or {}).get(corner) or {} for corner in ("upperLeft", "lowerRight")]
        if bounds := parse_bounds(*(corner.get(axis) for corner in corners for axis in "xy")):
            left, top, right, bottom = bounds
            bounds = origin_x + left, origin_y + top, right - left, bottom - top
        stencil = format_cell((json.get("stencil") or {}).get("id"))
        shape_id = ids.allocate_id(format_cell(json.get("resourceId")))
        yield (shape := parent._replace(id=shape_id, stencil=stencil, json=json, bounds=bounds))
        if stencil.endswith("Pool"):
            shape = shape._replace(pool=shape_id)
        elif stencil.endswith("Lane"):
            shape = shape._replace(lane=shape_id)
        elif "Subprocess" in stencil:
            shape = shape._replace(parent=shape_id)
        yield from _walk_shapes(shape, ids)


def _build_node(shape: _Shape) -> Node | None:
    """Convert `shape` to a node. Return None for other shapes, such as flows, lanes and annotations."""
    stencil, trigger = shape.stencil, None
    if stencil in _ROUTER_KINDS_BY_STENCIL:
        role, kind = NodeRole.ROUTER, _ROUTER_KINDS_BY_STENCIL[stencil]
    elif stencil in _TASK_KINDS_BY_STENCIL or "Subprocess" in stencil:
        properties = shape.json.get("properties") or {}
        task_type = format_cell(properties.get("tasktype")).lower()
        kind = _KINDS_BY_TASK_TYPE.get(task_type) or _TASK_KINDS_BY_STENCIL.get(stencil, "subProcess")
        kind = "callActivity" if format_cell(properties.get("callacitivity")) == "true" else kind  # Signavio's typo
        role = NodeRole.ROUTER if kind == "transition" and not shape.name else NodeRole.TASK
    elif match := _BPMN_EVENT_STENCIL.fullmatch(stencil):
        position, trigger_name, direction = match.groups()
        intermediate_kind = "intermediateThrowEvent" if direction == "Throwing" else "intermediateCatchEvent"
        role, kind = NodeRole.EVENT, intermediate_kind if position == "Intermediate" else f"{position.lower()}Event"
        trigger = None if trigger_name in ("", "None") else trigger_name[0].lower() + trigger_name[1:]
    elif stencil == "Event":
        role, kind = NodeRole.EVENT, "event"
    else:
        return None
    return Node(shape.id, role, kind, shape.name, trigger, shape.pool, shape.lane, shape.parent, bounds=shape.bounds)


def _get_name(json: JsonObject) -> str | None:
    properties = json.get("properties") or {}
    return normalize_whitespace(format_cell(properties.get("name") or properties.get("title")))


def _iter_link_flows(nodes: list[Node], ids: IdAllocator) -> Iterator[Flow]:
    """Yield a flow from each throwing link event to the last catching one with the same name and sub-process."""
    links = [(node, (node.parent, node.name.casefold())) for node in nodes if node.trigger == "link" and node.name]
    target_ids = {key: node.id for node, key in links if node.kind == "intermediateCatchEvent"}
    for node, key in links:
        if node.kind == "intermediateThrowEvent" and key in target_ids:
            yield Flow(ids.allocate_id(f"{node.id}~link"), node.id, target_ids[key])


def _compute_waypoints(flow: _Shape, source: Bounds | None, target: Bounds | None) -> tuple[Point, ...]:
    """Convert the `dockers` (bend points) of `flow` to waypoints that start and end on the borders of its nodes.

    The first docker is relative to the corner of `source`, and the last one to the corner of `target`.
    """
    dockers = (parse_bounds(docker.get("x"), docker.get("y"), 0, 0) for docker in flow.json.get("dockers") or ())
    points = [(x, y) for x, y, _, _ in filter(None, dockers)]
    if not source or not target or len(points) < 2:
        return ()
    for index, (left, top, _, _) in ((0, source), (-1, target)):
        points[index] = left + points[index][0], top + points[index][1]
    return (
        find_border_point(points[0], points[1], source),
        *points[1:-1],
        find_border_point(points[-1], points[-2], target),
    )
