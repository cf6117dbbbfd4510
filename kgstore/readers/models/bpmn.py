"""Read BPMN 2.0 XML from any vendor, with its diagram coordinates (BPMN DI).

Real exports have duplicate ids, missing ids and dangling references. An element with a duplicate or missing *file id*
gets a new, unique *model id*, and a flow with a dangling reference is dropped and recorded.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from math import isfinite

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_MODEL_ELEMENTS
from kgstore.readers.models.process_model import (
    Bounds,
    Container,
    Flow,
    IdAllocator,
    Node,
    NodeRole,
    Point,
    ProcessModel,
    parse_bounds,
)
from kgstore.readers.xml import Element, get_local_name, parse_xml
from kgstore.text.labels import normalize_whitespace

_SUB_PROCESS_KINDS = frozenset({"subProcess", "adHocSubProcess", "transaction", "subChoreography"})
_KINDS_BY_ROLE = {
    NodeRole.TASK: (
        *("task", "userTask", "manualTask", "serviceTask", "scriptTask", "businessRuleTask", "sendTask", "receiveTask"),
        *("callActivity", "choreographyTask", "callChoreography", *_SUB_PROCESS_KINDS),
    ),
    NodeRole.EVENT: ("startEvent", "endEvent", "intermediateCatchEvent", "intermediateThrowEvent", "boundaryEvent"),
    NodeRole.ROUTER: ("exclusiveGateway", "inclusiveGateway", "parallelGateway", "eventBasedGateway", "complexGateway"),
}
_ROLES_BY_KIND = {kind: role for role, kinds in _KINDS_BY_ROLE.items() for kind in kinds}


def read_bpmn(content: bytes) -> ProcessModel:
    """Read the BPMN file `content` as one model. A jump between two link events becomes a flow without waypoints."""
    return _BpmnReader(parse_xml(content, max_elements=MAX_MODEL_ELEMENTS)).read_model()


def find_node_elements(root: Element) -> dict[str, Element]:
    """Map the id that `read_bpmn` gives each node to its element in the document `root`."""
    reader = _BpmnReader(root)
    reader.read_model()
    return reader.node_elements


class _BpmnReader:
    def __init__(self, root: Element) -> None:
        namespace, _, tag = root.tag.rpartition("}")
        if tag != "definitions" or (namespace and "bpmn" not in namespace.lower()):
            raise InputError(f"not a BPMN 2.0 file: the root element is <{root.tag}>, expected BPMN's <definitions>")
        self._root = root
        self._namespace = namespace and namespace + "}"
        self._kinds_by_tag = {self._namespace + kind: kind for kind in _ROLES_BY_KIND}
        self._global_event_definitions = {
            element.get("id", ""): element for element in root if element.tag.endswith("EventDefinition")
        }
        self._diagram = _Diagram(root)
        self._model = ProcessModel("bpmn")
        self._allocate_id = IdAllocator().allocate_id
        # These two map a file id to the model id of its first occurrence.
        self._node_ids: dict[str, str] = {}
        self._pool_ids: dict[str, str] = {}
        self.node_elements: dict[str, Element] = {}  # by model id

    def read_model(self) -> ProcessModel:
        namespace = self._namespace
        collaborations = list(self._root.iterchildren(namespace + "collaboration", namespace + "choreography"))
        processes = list(self._root.iterchildren(namespace + "process", namespace + "choreography"))
        pool_ids = self._read_pools(collaborations, processes)
        # All nodes are read before any flow, because a flow can refer to a node of a later process.
        node_ids = {process: self._read_nodes(process, pool_ids.get(process)) for process in processes}
        for process in processes:
            for element in process.iter(namespace + "sequenceFlow"):
                self._read_flow(element, node_ids[process], is_message=False)
        for collaboration in collaborations:
            for element in collaboration.iterchildren(namespace + "messageFlow"):
                self._read_flow(element, self._pool_ids, is_message=True)
        # The name of a process names the model only if there is no other process.
        named_elements = [self._root, *collaborations, *(processes if len(processes) == 1 else ())]
        self._model.name = next(filter(None, map(_get_name, named_elements)), None)
        return self._model

    def _read_pools(self, collaborations: list[Element], processes: list[Element]) -> dict[Element, str]:
        """Add the pools to the model, and return the id of each process's pool."""
        processes_by_id = {process.get("id", ""): [process] for process in processes}  # an empty element is falsy
        pool_ids: dict[Element, str] = {}
        for collaboration in collaborations:
            for element in collaboration.iterchildren(self._namespace + "participant"):
                self._model.pools.append(pool := self._read_container(element, None))
                self._pool_ids.setdefault(element.get("id", ""), pool.id)
                for process in _resolve_reference(processes_by_id, element.get("processRef")) or ():
                    pool_ids.setdefault(process, pool.id)
        return pool_ids

    def _read_lanes(self, scope: Element, parent_id: str | None, lane_ids: dict[str, str]) -> None:
        """Add the lanes in `scope` to the model. Record each member node's innermost lane in `lane_ids`, by file id."""
        namespace = self._namespace
        for lane_set in scope.iterchildren(namespace + "laneSet", namespace + "childLaneSet"):
            for element in lane_set.iterchildren(namespace + "lane"):
                self._model.lanes.append(lane := self._read_container(element, parent_id))
                for member in element.iterchildren(namespace + "flowNodeRef"):
                    lane_ids[(member.text or "").strip()] = lane.id
                self._read_lanes(element, lane.id, lane_ids)

    def _read_container(self, element: Element, parent_id: str | None) -> Container:
        file_id = element.get("id", "")
        return Container(self._allocate_id(file_id), _get_name(element), parent_id, self._diagram.get_bounds(file_id))

    def _walk_nodes(
        self,
        scope: Element,
        parent_id: str | None,
        pool_id: str | None,
        scope_lane_id: str | None,
        lane_ids: dict[str, str],
    ) -> Iterator[tuple[Element, Node]]:
        """Yield the nodes of the process or sub-process `scope`, depth first, without their `trigger` and `host`."""
        self._read_lanes(scope, scope_lane_id or pool_id, lane_ids)
        for element in scope.iterchildren():
            if kind := self._kinds_by_tag.get(element.tag):
                file_id = element.get("id", "")
                node = Node(
                    self._allocate_id(file_id),
                    _ROLES_BY_KIND[kind],
                    kind,
                    _get_name(element),
                    pool=pool_id,
                    lane=lane_ids.get(file_id, scope_lane_id),
                    parent=parent_id,
                    bounds=self._diagram.get_bounds(file_id),
                )
                yield element, node
                if kind in _SUB_PROCESS_KINDS:
                    yield from self._walk_nodes(element, node.id, pool_id, node.lane, lane_ids)

    def _read_nodes(self, process: Element, pool_id: str | None) -> dict[str, str]:
        """Add the nodes of `process` to the model, and return their model ids by file id."""
        node_elements = list(self._walk_nodes(process, None, pool_id, None, {}))
        local_ids: dict[str, str] = {}
        for element, node in node_elements:
            if file_id := element.get("id"):
                local_ids.setdefault(file_id, node.id)
                self._node_ids.setdefault(file_id, node.id)
        link_events: defaultdict[tuple[str | None, str], list[Node]] = defaultdict(list)  # by scope and link name
        for element, node in node_elements:
            if node.role is NodeRole.EVENT:
                definitions = self._find_event_definitions(element)
                host_id = _resolve_reference(local_ids, element.get("attachedToRef"))
                if definitions or host_id:  # copying every event would slow down reading
                    node = replace(node, trigger=_get_trigger(element, definitions), host=host_id)
                if node.trigger == "link" and (link_name := _get_name(definitions[0]) or node.name):
                    link_events[node.parent, link_name.casefold()].append(node)
            self._model.nodes.append(node)
            self.node_elements[node.id] = element
        for events in link_events.values():
            self._add_link_flows(events)
        return local_ids

    def _find_event_definitions(self, event: Element) -> list[Element]:
        definitions = []
        for child in event:
            if child.tag.endswith("EventDefinition"):
                definitions.append(child)
            elif child.tag.endswith("eventDefinitionRef"):
                definition = self._global_event_definitions.get((child.text or "").strip().rpartition(":")[2])
                if definition is not None:
                    definitions.append(definition)
        return definitions

    def _add_link_flows(self, events: list[Node]) -> None:
        """Connect each throwing event among the `events` of one link to the first catching event."""
        target = next((event for event in events if event.kind == "intermediateCatchEvent"), None)
        for event in events:
            if target and event.kind == "intermediateThrowEvent":
                self._model.flows.append(Flow(self._allocate_id(f"{event.id}~link"), event.id, target.id))

    def _read_flow(self, element: Element, local_ids: dict[str, str], is_message: bool) -> None:
        """Add a flow. Its ends are resolved in `local_ids` first, because two processes can use the same file id."""
        source_id, target_id = (
            _resolve_reference(local_ids, reference) or _resolve_reference(self._node_ids, reference)
            for reference in (element.get("sourceRef"), element.get("targetRef"))
        )
        if source_id and target_id:
            file_id = element.get("id", "")
            flow_id, waypoints = self._allocate_id(file_id), self._diagram.get_waypoints(file_id)
            self._model.flows.append(Flow(flow_id, source_id, target_id, _get_name(element), is_message, waypoints))
        elif not is_message or not self._has_known_ends(
            element
        ):  # a message flow can end at an element that is not read
            self._model.record_dangling_flow(*map(element.get, ("id", "sourceRef", "targetRef")))

    def _has_known_ends(self, flow: Element) -> bool:
        return all(_resolve_reference(self._tags_by_id, flow.get(end)) for end in ("sourceRef", "targetRef"))

    @cached_property
    def _tags_by_id(self) -> dict[str, str]:
        return {element.get("id", ""): element.tag for element in self._root.iterfind(".//*[@id]")}


class _Diagram:
    """The coordinates of elements, by file id. Coordinates that are not finite numbers count as missing."""

    def __init__(self, root: Element) -> None:
        self._shapes: dict[str, Element] = {}
        for plane in root.iterfind("{*}BPMNDiagram/{*}BPMNPlane"):
            for shape in plane:
                # Later diagrams can show an element again; the first diagram is the main one.
                if reference := shape.get("bpmnElement"):
                    self._shapes.setdefault(reference, shape)
                    if ":" in reference:
                        self._shapes.setdefault(reference.partition(":")[2], shape)

    def get_bounds(self, file_id: str) -> Bounds | None:
        for child in self._shapes.get(file_id, ()):
            if child.tag.endswith("Bounds"):
                return parse_bounds(child.get("x"), child.get("y"), child.get("width"), child.get("height"))
        return None

    def get_waypoints(self, file_id: str) -> tuple[Point, ...]:
        try:
            points = [
                (float(child.get("x", "")), float(child.get("y", "")))
                for child in self._shapes.get(file_id, ())
                if child.tag.endswith("waypoint")
            ]
        except ValueError:
            return ()
        return tuple(points) if all(map(isfinite, map(sum, points))) else ()


def _get_name(element: Element) -> str | None:
    return normalize_whitespace(element.get("name"))


def _resolve_reference[T](targets: Mapping[str, T], reference: str | None) -> T | None:
    """Look up `reference` in `targets`. A reference is a qualified name, so it can have a prefix that the id lacks."""
    if not reference:
        return None
    reference = reference.strip()
    return targets.get(reference) or targets.get(reference.partition(":")[2])


def _get_trigger(event: Element, definitions: list[Element]) -> str | None:
    if len(definitions) > 1:
        return "parallelMultiple" if event.get("parallelMultiple") in ("true", "1") else "multiple"
    return get_local_name(definitions[0]).removesuffix("EventDefinition") if definitions else None
