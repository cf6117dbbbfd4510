"""Serialize a `ProcessModel` of any notation as BPMN 2.0 XML without vendor extensions."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from lxml import etree

from kgstore.readers.models.graph_layout import compute_layout, get_default_size
from kgstore.readers.models.process_model import (
    Bounds,
    Container,
    Flow,
    Node,
    NodeRole,
    Point,
    ProcessModel,
    find_border_point,
)
from kgstore.readers.xml import Element, serialize_xml

type _XmlIds = dict[str | None, str]  # by model id, which is not necessarily a valid XML id

DIAGRAM_NAMESPACES = {
    "bpmndi": "http://www.omg.org/spec/BPMN/20100524/DI",
    "dc": "http://www.omg.org/spec/DD/20100524/DC",
    "di": "http://www.omg.org/spec/DD/20100524/DI",
}
_NAMESPACES = {"bpmn": "http://www.omg.org/spec/BPMN/20100524/MODEL", **DIAGRAM_NAMESPACES}
# The BPMN equivalents of EPC connectors, silent transitions and places.
_GATEWAYS_BY_KIND = {
    **dict.fromkeys(("and", "transition"), "parallelGateway"),
    **dict.fromkeys(("xor", "place"), "exclusiveGateway"),
    "or": "inclusiveGateway",
}
_TRIGGERS = ("message", "timer", "error", "escalation", "cancel", "conditional", "link", "signal", "terminate")
_INSERTED_OFFSET, _INSERTED_SIZE = 50, 30  # an inserted node is drawn this far left of its successor, with this size
_LOOP_HEIGHT = 20  # of a flow from a node to itself


def serialize_bpmn(model: ProcessModel) -> bytes:
    """Return `model` as a BPMN document with generated ids. Unless every node has coordinates, it is laid out."""
    model = model if model.notation == "bpmn" else _convert_to_bpmn(model)
    model = model if all(node.bounds for node in model.nodes) else _assign_coordinates(model)
    records: list[Node | Flow | Container] = [*model.pools, *model.lanes, *model.nodes, *model.flows]
    xml_ids: _XmlIds = {record.id: f"id{number}" for number, record in enumerate(records, 1)}
    root = etree.Element(f"{{{_NAMESPACES['bpmn']}}}definitions", nsmap=_NAMESPACES)
    root.attrib.update({"id": "definitions", "name": model.name or "", "targetNamespace": "urn:kgstore:bpmn"})
    collaboration = _add_element(root, "collaboration", id="collaboration") if model.pools else None
    processes = {  # by pool id; the nodes outside any pool are under None
        pool_id: _add_element(root, "process", id=f"process_{xml_ids.get(pool_id, 0)}")
        for pool_id in list(dict.fromkeys(node.pool for node in model.nodes)) or [None]
    }
    members: defaultdict[str | None, list[Node | Container]] = defaultdict(list)  # by the id of a pool or lane
    for node in model.nodes:
        members[None if node.parent else node.lane].append(node)
    for lane in model.lanes:
        members[lane.parent].append(lane)
    for pool in model.pools:
        process_id = processes[pool.id].get("id") if pool.id in processes else None
        _add_element(collaboration, "participant", id=xml_ids[pool.id], name=pool.name, processRef=process_id)
        if process_id:
            _add_lanes(members, xml_ids, processes[pool.id], "laneSet", pool.id)
    node_elements = {node.id: _add_node(xml_ids, processes[node.pool], node) for node in model.nodes}
    for node in model.nodes:
        if node.parent in node_elements:
            node_elements[node.parent].append(node_elements[node.id])  # moves it into its sub-process
    for flow in model.flows:
        scope = collaboration if flow.is_message else node_elements[flow.source].getparent()
        if scope is not None:
            _add_element(
                scope,
                "messageFlow" if flow.is_message else "sequenceFlow",
                id=xml_ids[flow.id],
                name=flow.name,
                sourceRef=xml_ids[flow.source],
                targetRef=xml_ids[flow.target],
            )
    if model.nodes:
        _add_diagram(model, xml_ids, root)
    etree.indent(root)
    return serialize_xml(root)


def _convert_to_bpmn(model: ProcessModel) -> ProcessModel:
    """Replace the node kinds of an EPC, Petri net or plain graph with BPMN element types."""
    in_degrees = Counter(flow.target for flow in model.flows)
    out_degrees = Counter(flow.source for flow in model.flows)

    def select_kind(node: Node) -> str:
        if node.role is NodeRole.TASK:
            return "task"
        if node.role is NodeRole.EVENT or node.kind == "place":
            if not out_degrees[node.id]:
                return "endEvent"
            if not in_degrees[node.id] and (node.role is NodeRole.EVENT or out_degrees[node.id] == 1):
                return "startEvent"
        return _GATEWAYS_BY_KIND.get(node.kind, "intermediateThrowEvent")

    nodes: list[Node] = []
    inserted_flows: list[Flow] = []
    join_ids: dict[str, str] = {}
    for node in model.nodes:
        kind = select_kind(node)
        if node.kind == "place" and kind.endswith("Event"):  # with a name, it would be an activity
            node = replace(node, role=NodeRole.EVENT, name=None)
        nodes.append(replace(node, kind=kind, parent=None))
        if node.kind == "transition" and node.role is NodeRole.TASK and in_degrees[node.id] > 1:
            # A transition waits for all its inputs, whereas a BPMN task starts on each one.
            predecessor = Node(f"{node.id} join", NodeRole.ROUTER, "parallelGateway")
            join_ids[node.id] = predecessor.id
        elif kind.endswith("Gateway") and not in_degrees[node.id]:  # the model starts with a choice or a fork
            predecessor = Node(f"{node.id} start", NodeRole.EVENT, "startEvent")
        else:
            continue
        nodes.append(replace(predecessor, pool=node.pool, bounds=node.bounds and _get_inserted_bounds(node.bounds)))
        inserted_flows.append(Flow(f"{predecessor.id} flow", predecessor.id, node.id))
    flows = [
        replace(flow, target=join_ids[flow.target], waypoints=()) if flow.target in join_ids else flow
        for flow in model.flows
    ]
    return replace(model, nodes=nodes, flows=flows + inserted_flows)


def _get_inserted_bounds(successor: Bounds) -> Bounds:
    left, top, _, height = successor
    return left - _INSERTED_OFFSET, top + (height - _INSERTED_SIZE) / 2, _INSERTED_SIZE, _INSERTED_SIZE


def _assign_coordinates(model: ProcessModel) -> ProcessModel:
    """Return a copy of `model` with a layered layout of its nodes. Pools and lanes get no coordinates."""
    sizes = {node.id: get_default_size(node) for node in model.nodes}
    flows = [flow for flow in model.flows if flow.source in sizes and flow.target in sizes]
    attachments = [(node.host, node.id) for node in model.nodes if node.host in sizes]
    bounds, routes = compute_layout(sizes, [*((flow.source, flow.target) for flow in flows), *attachments])
    waypoints = {flow.id: tuple(route) for flow, route in zip(flows, routes, strict=False)}
    return replace(
        model,
        nodes=[replace(node, bounds=bounds[node.id]) for node in model.nodes],
        flows=[replace(flow, waypoints=waypoints.get(flow.id, ())) for flow in model.flows],
        pools=[replace(pool, bounds=None) for pool in model.pools],
        lanes=[replace(lane, bounds=None) for lane in model.lanes],
    )


def _add_lanes(
    members: Mapping[str | None, list[Node | Container]],
    xml_ids: _XmlIds,
    parent: Element,
    lane_set_tag: str,
    container_id: str,
) -> None:
    """Add the lanes of the pool or lane `container_id` to `parent`, recursively. `members` is by container id."""
    lanes = [member for member in members[container_id] if isinstance(member, Container)]
    lane_set = _add_element(parent, lane_set_tag) if lanes else None
    for lane in lanes:
        element = _add_element(lane_set, "lane", id=xml_ids[lane.id], name=lane.name)
        for member in members[lane.id]:
            if isinstance(member, Node):
                _add_element(element, "flowNodeRef").text = xml_ids[member.id]
        _add_lanes(members, xml_ids, element, "childLaneSet", lane.id)


def _add_node(xml_ids: _XmlIds, process: Element, node: Node) -> Element:
    element = _add_element(
        process, node.kind, id=xml_ids[node.id], name=node.name, attachedToRef=xml_ids.get(node.host)
    )
    if node.trigger in _TRIGGERS:
        _add_element(element, f"{node.trigger}EventDefinition", name=node.name if node.trigger == "link" else None)
    return element


def _add_diagram(model: ProcessModel, xml_ids: _XmlIds, root: Element) -> None:
    """Add the diagram of the first child of `root`, which is the collaboration or else a process."""
    diagram = _add_element(root, "bpmndi:BPMNDiagram")
    plane = _add_element(diagram, "bpmndi:BPMNPlane", bpmnElement=root[0].get("id"))
    records: list[Node | Container] = [*model.pools, *model.lanes, *model.nodes]
    boxes = {record.id: record.bounds for record in records if record.bounds}
    sub_process_ids = {node.parent for node in model.nodes}
    for record_id, (x, y, width, height) in boxes.items():
        shape = _add_element(
            plane,
            "bpmndi:BPMNShape",
            id=f"{xml_ids[record_id]}_di",
            bpmnElement=xml_ids[record_id],
            isExpanded="true" if record_id in sub_process_ids else None,
        )
        _add_element(shape, "dc:Bounds", x=f"{x:g}", y=f"{y:g}", width=f"{width:g}", height=f"{height:g}")
    for flow in (flow for flow in model.flows if flow.source in boxes and flow.target in boxes):
        edge = _add_element(plane, "bpmndi:BPMNEdge", id=f"{xml_ids[flow.id]}_di", bpmnElement=xml_ids[flow.id])
        for x, y in flow.waypoints or _route_flow(boxes[flow.source], boxes[flow.target]):
            _add_element(edge, "di:waypoint", x=f"{x:g}", y=f"{y:g}")


def _route_flow(source: Bounds, target: Bounds) -> list[Point]:
    """Return a straight line between the borders of `source` and `target`, or a loop above them if they are equal."""
    start, end = ((x + width / 2, y + height / 2) for x, y, width, height in (source, target))
    if source != target:
        return [find_border_point(start, end, source), find_border_point(end, start, target)]
    left, right, top = start[0] - source[2] / 4, start[0] + source[2] / 4, source[1]
    return [(right, top), (right, top - _LOOP_HEIGHT), (left, top - _LOOP_HEIGHT), (left, top)]


def _add_element(parent: Element | None, tag: str, /, **attributes: str | None) -> Element:
    """Append a child to `parent`, omitting `attributes` that are None. The default prefix of `tag` is `bpmn`."""
    assert parent is not None
    prefix, _, local_name = tag.rpartition(":")
    defined_attributes = {name: value for name, value in attributes.items() if value is not None}
    return etree.SubElement(parent, f"{{{_NAMESPACES[prefix or 'bpmn']}}}{local_name}", defined_attributes)
