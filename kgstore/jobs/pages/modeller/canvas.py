"""Editing of the diagram part of a BPMN document (BPMN DI): positioning shapes and routing flows.

Coordinates are pixels, with y pointing down. `Bounds` is (x, y, width, height), and an `axis` is 0 for x or 1 for y.
"""

from collections.abc import Container, Sequence
from typing import Self

from lxml import etree

from kgstore.jobs.pages.drawing.shapes import get_centre
from kgstore.readers.models.bpmn_writer import DIAGRAM_NAMESPACES
from kgstore.readers.models.process_model import Bounds, Point
from kgstore.readers.xml import Element

_BPMNDI, _DC, _DI = (f"{{{namespace}}}" for namespace in DIAGRAM_NAMESPACES.values())
_CLEARANCE = 30
_ROW_HEIGHT = 110
_AXIS_ATTRIBUTES = (("x", "width"), ("y", "height"))


class Canvas:
    """One `BPMNPlane` element. Its shapes and edges are addressed by the ids of the model elements that they depict."""

    def __init__(self, plane: Element) -> None:
        self._plane = plane

    @classmethod
    def replace_diagrams(cls, root: Element, process_id: str) -> Self:
        """Replace all diagrams of the document `root` with an empty one for `process_id`, and return its canvas."""
        for old_diagram in root.findall("{*}BPMNDiagram"):
            root.remove(old_diagram)
        diagram = etree.SubElement(root, _BPMNDI + "BPMNDiagram", nsmap=DIAGRAM_NAMESPACES)
        if (relationship := root.find("{*}relationship")) is not None:  # the schema puts relationships last
            relationship.addprevious(diagram)
        return cls(etree.SubElement(diagram, _BPMNDI + "BPMNPlane", bpmnElement=process_id))

    def has_element(self, element_id: str) -> bool:
        """Return whether a shape or an edge depicts `element_id`."""
        return any(strip_prefix(child.get("bpmnElement")) == strip_prefix(element_id) for child in self._plane)

    def add_shape(self, element_id: str, bounds: Bounds) -> None:
        """Add a shape with `bounds` for `element_id`."""
        shape = etree.SubElement(self._plane, _BPMNDI + "BPMNShape", id=f"{element_id}_shape", bpmnElement=element_id)
        attributes = zip(("x", "y", "width", "height"), bounds, strict=True)
        etree.SubElement(shape, _DC + "Bounds", {name: f"{value:.0f}" for name, value in attributes})

    def set_edge(self, flow_id: str, waypoints: Sequence[Point]) -> None:
        """Add an edge through `waypoints` for `flow_id`, replacing any existing one."""
        for old_edge in [child for child in self._plane if child.get("bpmnElement") == flow_id]:
            self._plane.remove(old_edge)
        edge = etree.SubElement(self._plane, _BPMNDI + "BPMNEdge", id=f"{flow_id}_edge", bpmnElement=flow_id)
        for x, y in waypoints:
            etree.SubElement(edge, _DI + "waypoint", x=f"{x:.0f}", y=f"{y:.0f}")

    def insert_space(self, axis: int, threshold: float, amount: float, container_ids: Container[str]) -> None:
        """Shift all that lies beyond `threshold` on `axis` by `amount`, and grow the `container_ids` that span it."""
        position_attribute, size_attribute = _AXIS_ATTRIBUTES[axis]
        for element in self._plane.iter("{*}Bounds", "{*}waypoint"):
            try:
                position, size = float(element.get(position_attribute, "")), float(element.get(size_attribute, 0))
            except ValueError:
                continue
            shape = element.getparent()
            if position > threshold:
                element.set(position_attribute, f"{position + amount:g}")
            elif shape is not None and shape.get("bpmnElement") in container_ids and position + size > threshold:
                element.set(size_attribute, f"{size + amount:g}")


def strip_prefix(reference: str | None) -> str | None:
    """Return the id in `reference`, which is a qualified name."""
    return reference and reference.strip().rpartition(":")[2]


def find_free_bounds(anchor: Bounds, size: tuple[float, float], obstacles: Sequence[Bounds], gap: float) -> Bounds:
    """Return bounds of `size`, `gap` pixels to the right of `anchor`, moved down until they clear `obstacles`."""
    x, y = anchor[0] + anchor[2] + gap, get_centre(anchor)[1]
    while any(_are_overlapping((x, y - size[1] / 2, *size), obstacle) for obstacle in obstacles):
        y += _ROW_HEIGHT
    return x, y - size[1] / 2, *size


def route_flow(source: Bounds, target: Bounds, obstacles: Sequence[Bounds] = ()) -> list[Point]:
    """Return orthogonal waypoints from `source` to `target`. A backward or obstructed flow passes below `obstacles`."""
    (x0, y0), (x1, y1) = get_centre(source), get_centre(target)
    source_bottom, target_bottom = source[1] + source[3], target[1] + target[3]
    start, end = (source[0] + source[2], y0), (target[0], y1)
    corridor = (start[0], max(y0, y1), end[0] - start[0], 0)
    if end[0] > start[0] and not any(
        _are_overlapping(corridor, obstacle, 0) for obstacle in obstacles if obstacle not in (source, target)
    ):
        if abs(y1 - y0) < 5:
            return [start, (end[0], y0)]
        if y1 > source_bottom:
            return [(x0, source_bottom), (x0, y1), end]
        if y0 > target_bottom:
            return [start, (x1, y0), (x1, target_bottom)]
        return [start, ((start[0] + end[0]) / 2, y0), ((start[0] + end[0]) / 2, y1), end]
    passed_boxes = [box for box in obstacles if min(x0, x1) < get_centre(box)[0] < max(x0, x1) and box[1] < max(y0, y1)]
    detour_y = max(box[1] + box[3] for box in (source, target, *passed_boxes)) + _CLEARANCE
    return [(x0, source_bottom), (x0, detour_y), (x1, detour_y), (x1, target_bottom)]


def _are_overlapping(a: Bounds, b: Bounds, margin: float = _CLEARANCE / 2) -> bool:
    return all(a[axis] - margin < b[axis] + b[axis + 2] and b[axis] - margin < a[axis] + a[axis + 2] for axis in (0, 1))
