"""In-place editing of the XML of a BPMN document, which preserves what the modeller ignores, such as extensions."""

from itertools import count

from lxml import etree

from kgstore.errors import InputError
from kgstore.jobs.pages.drawing.diagram import MAX_NODE_COUNT, has_coordinates, lay_out_model
from kgstore.jobs.pages.modeller.canvas import Canvas, find_free_bounds, route_flow, strip_prefix
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.graph_layout import get_default_size
from kgstore.readers.models.process_model import Bounds, Container, Node, NodeRole
from kgstore.readers.xml import Element, get_local_name, parse_xml, serialize_xml
from kgstore.text.labels import normalize_whitespace

# For each BPMN element that the modeller can add, the label of its button and its role.
ADDABLE_KINDS = {
    "task": ("Task", NodeRole.TASK),
    "exclusiveGateway": ("Choice", NodeRole.ROUTER),
    "parallelGateway": ("Parallel", NodeRole.ROUTER),
    "endEvent": ("End", NodeRole.EVENT),
}
_NODE_GAP = 50  # pixels
_MAX_NAME_LENGTH = 1000
# The children of a node that the BPMN schema puts before its <outgoing> elements.
_LEADING_TAGS = ("documentation", "extensionElements", "auditing", "monitoring", "categoryValueRef", "incoming")
# An element is deleted with the element whose id it has in one of these attributes, or as the text of these tags.
_REFERENCE_ATTRIBUTES = ("sourceRef", "targetRef", "attachedToRef", "bpmnElement")
_REFERENCE_TAGS = ("incoming", "outgoing", "flowNodeRef")


class BpmnDocument:
    """The editable BPMN file `content`. `model` is its parsed state, and `bytes(document)` its XML.

    A file without coordinates is laid out. An invalid edit raises `InputError`, and may leave the document half edited.
    """

    def __init__(self, content: bytes) -> None:
        self.model = read_bpmn(content)
        if not 0 < len(self.model.nodes) <= MAX_NODE_COUNT:
            raise InputError(
                f"The modeller opens models of 1 to {MAX_NODE_COUNT:,} nodes; this one has {len(self.model.nodes):,}."
            )
        self._root = parse_xml(content, strip_formatting=False)
        self._namespace = self._root.tag.removesuffix("definitions")
        if not has_coordinates(self.model):
            self._generate_diagram()

    def __bytes__(self) -> bytes:
        return serialize_xml(self._root)

    def get_node(self, node_id: str) -> Node:
        """Return the node `node_id`, or raise `InputError`."""
        if node := next((node for node in self.model.nodes if node.id == node_id), None):
            return node
        raise InputError("Select a node of the diagram first.")

    def rename_node(self, node_id: str, name: str) -> None:
        """Set the name of `node_id` to `name`, with normalised whitespace."""
        if len(name) > _MAX_NAME_LENGTH:
            raise InputError(f"A name may have at most {_MAX_NAME_LENGTH:,} characters.")
        self._get_element(node_id).set("name", normalize_whitespace(name) or "")
        self._reparse_model()

    def add_node_after(self, node_id: str, kind: str) -> str:
        """Add a node of `kind` (a key of `ADDABLE_KINDS`) after `node_id`, and return its id.

        If `node_id` is no gateway and has one outgoing flow, the node is inserted there; otherwise it starts a branch.
        """
        predecessor = self._get_source_node(node_id)
        if kind not in ADDABLE_KINDS:
            raise InputError(f"The modeller can add one of: {', '.join(ADDABLE_KINDS)}; not {kind!r}.")
        new_node = Node(self._generate_id(kind), ADDABLE_KINDS[kind][1], kind)
        outgoing_flows = [flow for flow in self.model.flows if flow.source == node_id and not flow.is_message]
        is_insertion = len(outgoing_flows) == 1 and predecessor.role is not NodeRole.ROUTER and kind != "endEvent"
        self._add_shape_after(new_node, predecessor, is_insertion)
        self._get_element(node_id).addnext(etree.Element(self._namespace + kind, id=new_node.id))
        for lane_member in list(self._root.iter(self._namespace + "flowNodeRef")):
            if (lane_member.text or "").strip() == node_id:
                lane_member.addnext(new_member := etree.Element(lane_member.tag))
                new_member.text = new_node.id
        self._reparse_model()
        if is_insertion:
            self._redirect_flow(outgoing_flows[0].id, new_node.id)
            self.connect_nodes(new_node.id, outgoing_flows[0].target)
        else:
            self.connect_nodes(node_id, new_node.id)
        return new_node.id

    def connect_nodes(self, source_id: str, target_id: str) -> None:
        """Add a sequence flow from `source_id` to `target_id`."""
        if not self.can_connect(self._get_source_node(source_id), self.get_node(target_id)):
            raise InputError(
                "Cannot add this flow: its target is the source itself, a start or boundary event, "
                "in another pool or sub-process, or already connected."
            )
        flow_id = self._generate_id("flow")
        element = etree.Element(self._namespace + "sequenceFlow", id=flow_id, sourceRef=source_id, targetRef=target_id)
        self._get_element(source_id).addnext(element)
        self._add_flow_reference(source_id, "outgoing", flow_id)
        self._add_flow_reference(target_id, "incoming", flow_id)
        self._draw_flow(flow_id, source_id, target_id)

    def can_connect(self, source: Node, target: Node) -> bool:
        """Return whether a sequence flow from `source` to `target` would be valid and new."""
        return (
            (source.pool, source.parent) == (target.pool, target.parent)
            and source != target
            and source.kind != "endEvent"
            and target.kind not in ("startEvent", "boundaryEvent")
            and not any((flow.source, flow.target) == (source.id, target.id) for flow in self.model.flows)
        )

    def remove_node(self, node_id: str) -> str:
        """Remove `node_id`, and return the id of a predecessor, or else of the first remaining node.

        If it has exactly one predecessor and one successor, they are connected.
        """
        if all(node_id in (node.id, node.parent, node.host) for node in self.model.nodes):
            raise InputError("The last node cannot be removed. Start a new model instead.")
        incoming_flows = [flow for flow in self.model.flows if flow.target == node_id and not flow.is_message]
        successor_ids = [flow.target for flow in self.model.flows if flow.source == node_id and not flow.is_message]
        if len(incoming_flows) == len(successor_ids) == 1 and self.can_connect(
            self.get_node(incoming_flows[0].source), self.get_node(successor_ids[0])
        ):
            self._redirect_flow(incoming_flows[0].id, successor_ids[0])
        self._delete_elements([self._get_element(node_id)])
        self._reparse_model()
        remaining_ids = [node.id for node in self.model.nodes]
        return next((flow.source for flow in incoming_flows if flow.source in remaining_ids), remaining_ids[0])

    def _get_source_node(self, node_id: str) -> Node:
        if (node := self.get_node(node_id)).kind == "endEvent":
            raise InputError("Nothing can follow an end event.")
        return node

    def _get_element(self, element_id: str) -> Element:
        matches = [element for element in self._root.iter(self._namespace + "*") if element.get("id") == element_id]
        if len(matches) != 1:
            raise InputError(f"The element {element_id!r} has no unique id in the file, so it cannot be edited here.")
        return matches[0]

    def _generate_id(self, prefix: str) -> str:
        used_ids = {element.get("id") for element in self._root.iter("{*}*")}
        candidates = (f"{prefix}_{number}" for number in count(1))
        return next(id_ for id_ in candidates if not used_ids & {id_, f"{id_}_shape", f"{id_}_edge"})

    def _reparse_model(self) -> None:
        self.model = read_bpmn(bytes(self))

    def _get_bounds(self, node_id: str) -> Bounds:
        if bounds := self.get_node(node_id).bounds:
            return bounds
        raise InputError(f"The node {node_id!r} has no shape in the diagram, so it cannot be edited here.")

    def _find_canvas(self, node_id: str) -> Canvas:
        canvases = map(Canvas, self._root.iterfind("{*}BPMNDiagram/{*}BPMNPlane"))
        return next(canvas for canvas in canvases if canvas.has_element(node_id))

    def _get_sibling_bounds(self, node: Node) -> list[Bounds]:
        return [sibling.bounds for sibling in self.model.nodes if sibling.bounds and sibling.parent == node.parent]

    def _add_shape_after(self, new_node: Node, predecessor: Node, is_insertion: bool) -> None:
        """Position `new_node` to the right of `predecessor`, and grow the enclosing pool, lane and sub-process."""
        anchor, size = self._get_bounds(predecessor.id), get_default_size(new_node)
        canvas = self._find_canvas(predecessor.id)
        enclosing_ids = {
            id_ for id_ in (predecessor.pool, predecessor.lane, predecessor.parent) if id_ and canvas.has_element(id_)
        }
        container_ids = {lane.id for lane in (*self.model.pools, *self.model.lanes)}
        container_ids = (container_ids | {node.parent or "" for node in self.model.nodes}) - {predecessor.id}
        if is_insertion:
            canvas.insert_space(0, anchor[0] + anchor[2] + 3, size[0] + _NODE_GAP, container_ids)
            self._reparse_model()
        bounds = find_free_bounds(anchor, size, self._get_sibling_bounds(predecessor), _NODE_GAP)
        elements: list[Container | Node] = [*self.model.pools, *self.model.lanes, *self.model.nodes]
        for axis in (0, 1):
            limits = [
                element.bounds[axis] + element.bounds[axis + 2]
                for element in elements
                if element.id in enclosing_ids and element.bounds
            ]
            if limits and (overflow := bounds[axis] + size[axis] + _NODE_GAP / 2 - min(limits)) > 0:
                canvas.insert_space(axis, min(limits) - 3, overflow, container_ids)
        canvas.add_shape(new_node.id, bounds)

    def _redirect_flow(self, flow_id: str, target_id: str) -> None:
        flow_element = self._get_element(flow_id)
        self._delete_elements(
            [
                element
                for element in self._root.iter(self._namespace + "incoming")
                if strip_prefix(element.text) == flow_id
            ]
        )
        flow_element.set("targetRef", target_id)
        self._add_flow_reference(target_id, "incoming", flow_id)
        self._draw_flow(flow_id, next(flow.source for flow in self.model.flows if flow.id == flow_id), target_id)

    def _draw_flow(self, flow_id: str, source_id: str, target_id: str) -> None:
        waypoints = route_flow(
            self._get_bounds(source_id), self._get_bounds(target_id), self._get_sibling_bounds(self.get_node(source_id))
        )
        self._find_canvas(source_id).set_edge(flow_id, waypoints)
        self._reparse_model()

    def _add_flow_reference(self, node_id: str, tag: str, flow_id: str) -> None:
        """Add an <incoming> or <outgoing> child to `node_id`, at the position that the schema requires."""
        node, reference = self._get_element(node_id), etree.Element(self._namespace + tag)
        reference.text = flow_id
        preceding = [child for child in node.iterchildren("{*}*") if get_local_name(child) in (*_LEADING_TAGS, tag)]
        node.insert(node.index(preceding[-1]) + 1 if preceding else 0, reference)

    def _delete_elements(self, elements: list[Element]) -> None:
        """Delete `elements`, and transitively what refers to them: flows, boundary events, associations and shapes."""
        while elements:
            deleted_ids = {descendant.get("id") for element in elements for descendant in element.iter("{*}*")} - {None}
            for element in elements:
                if (parent := element.getparent()) is not None:
                    parent.remove(element)
                    if get_local_name(element) == "BPMNPlane":
                        self._root.remove(parent)
            elements = []
            for element in self._root.iter("{*}*") if deleted_ids else ():
                text_reference = strip_prefix(element.text) if get_local_name(element) in _REFERENCE_TAGS else None
                if deleted_ids & {text_reference, *(strip_prefix(element.get(name)) for name in _REFERENCE_ATTRIBUTES)}:
                    elements.append(element)
                if element.get("default") in deleted_ids:
                    del element.attrib["default"]

    def _generate_diagram(self) -> None:
        process = next(self._root.iterchildren(self._namespace + "process", self._namespace + "choreography"))
        if not process.get("id"):
            process.set("id", self._generate_id("process"))
        canvas, positioned_model = Canvas.replace_diagrams(self._root, process.get("id", "")), lay_out_model(self.model)
        element_ids = {element.get("id") for element in self._root.iter(self._namespace + "*")}
        for node in positioned_model.nodes:
            if node.id in element_ids and node.bounds:
                canvas.add_shape(node.id, node.bounds)
        for flow in positioned_model.flows:
            if flow.id in element_ids:
                canvas.set_edge(flow.id, flow.waypoints)
        self._reparse_model()
