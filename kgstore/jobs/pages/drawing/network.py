"""A figure of labelled boxes and edges with an automatic layout, such as a directly-follows map or an RDF subgraph."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from kgstore.jobs.pages.drawing.shapes import (
    CHARACTER_WIDTH,
    LINE_HEIGHT,
    Arrow,
    Figure,
    Shape,
    Text,
    format_bezier_path,
    get_centre,
    wrap_text,
)
from kgstore.readers.models.graph_layout import compute_layout
from kgstore.readers.models.process_model import Bounds, Point

_MAX_TEXT_WIDTH = 170  # pixels
_MAX_LABEL_LENGTH = 24  # characters


class Box(NamedTuple):
    """A node. Its `note` is a bold line below its `name`."""

    name: str
    note: str = ""
    iri: str | None = None  # the link target
    css_class: str = ""


class Edge(NamedTuple):
    """A directed edge between the boxes with the keys `source` and `target`."""

    source: Hashable
    target: Hashable
    label: str = ""
    css_class: str = ""
    stroke_width: float = 1.3

    @property
    def endpoints(self) -> tuple[Hashable, Hashable]:
        """The source and the target."""
        return self.source, self.target


def draw_network[Key](title: str, boxes: Mapping[Key, Box], edges: Sequence[Edge], is_vertical: bool = False) -> Figure:
    """Draw `boxes` and `edges` from left to right, or from top to bottom if `is_vertical`. Self-loops are omitted."""
    lines_by_key = {
        key: [*wrap_text(box.name, _MAX_TEXT_WIDTH, 3), *wrap_text(box.note, _MAX_TEXT_WIDTH, 1)]
        for key, box in boxes.items()
    }
    sizes: dict[Hashable, tuple[float, float]] = {
        key: (max(map(len, lines), default=3) * CHARACTER_WIDTH + 24, len(lines) * LINE_HEIGHT + 16)
        for key, lines in lines_by_key.items()
    }
    label_length = min(max((len(edge.label) for edge in edges), default=0), _MAX_LABEL_LENGTH)
    spacing = (40, 26) if is_vertical else (label_length * CHARACTER_WIDTH + 40, 26)
    bounds, routes = compute_layout(sizes, [edge.endpoints for edge in edges], spacing, is_vertical)
    figure = Figure(title)
    for key, box in boxes.items():
        text = Text(*get_centre(bounds[key]), lines_by_key[key], "with-note" if box.note else "")
        figure.shapes.append(Shape("box", bounds[key], box.css_class, [text], box.name, box.iri))
    _distribute_ports(edges, routes, bounds, axis=0 if is_vertical else 1)
    for edge, route in zip(edges, routes, strict=True):
        if route:
            (x0, y0), (x1, y1) = route[:2]
            label_lines = wrap_text(edge.label, _MAX_LABEL_LENGTH * CHARACTER_WIDTH, 1)
            label = Text((x0 + x1) / 2, (y0 + y1) / 2, label_lines, "caption")
            figure.arrows.append(
                Arrow(format_bezier_path(route, is_vertical), edge.css_class, label, edge.stroke_width)
            )
            figure.waypoints += route
    return figure


def _distribute_ports(
    edges: Sequence[Edge], routes: list[list[Point]], bounds: Mapping[Hashable, Bounds], axis: int
) -> None:
    """Shift the ends of `routes` that meet at one side of a box apart along `axis` (0 for x, 1 for y), in place.

    They are ordered by their adjacent waypoints, so that they do not cross.
    """
    ends_by_side = defaultdict(list)
    for edge_index, (edge, route) in enumerate(zip(edges, routes, strict=True)):
        for key, end_index, adjacent_index in ((edge.source, 0, 1), (edge.target, -1, -2)) if route else ():
            ends_by_side[key, route[end_index]].append((route[adjacent_index][axis], edge_index, end_index))
    for (key, (x, y)), ends in ends_by_side.items():
        step = bounds[key][axis + 2] / len(ends)
        for port_index, (_, edge_index, end_index) in enumerate(sorted(ends)):
            shift = (port_index - (len(ends) - 1) / 2) * step * 0.9
            routes[edge_index][end_index] = (x, y + shift) if axis else (x + shift, y)
