"""The diagram of a process model (BPMN, EPC or Petri net), from its file's coordinates or from an automatic layout."""

from collections.abc import Mapping
from dataclasses import replace
from math import dist

from kgstore.jobs.pages.drawing.shapes import (
    LINE_HEIGHT,
    Arrow,
    Figure,
    Shape,
    Text,
    format_bezier_path,
    format_polyline_path,
    get_centre,
    route_self_loop,
    wrap_text,
)
from kgstore.jobs.pages.formatting import format_percent
from kgstore.jobs.pages.list_items import PredictionItem
from kgstore.readers.models.graph_layout import compute_layout, get_default_size
from kgstore.readers.models.process_model import Bounds, Flow, Node, NodeRole, Point, ProcessModel, find_border_point

MAX_NODE_COUNT = 1500
_GATEWAY_SYMBOLS = {
    "exclusive": "×", "xor": "×", "parallel": "+", "and": "+", "inclusive": "○", "or": "○", "complex": "∗"
}  # fmt: skip
_TRIGGER_SYMBOLS = {"message": "✉", "timer": "◷", "error": "!", "signal": "△", "link": "→", "terminate": "●"}
_CAPTION_WIDTH = 110
_OVERLAP_CELL_SIZE = 30  # two nodes count as overlapping if their centres fall into the same cell of this grid
_MIN_EXPANDED_AREA = 15_000  # square pixels; a smaller sub-process is collapsed
_MAX_NESTING_DEPTH = 50


def has_coordinates(model: ProcessModel) -> bool:
    """Return whether most top-level nodes of `model` have distinct positions. Exports often omit a few of them."""
    nodes = [node for node in model.nodes if node.parent is None]
    return 2 * len({node.bounds[:2] for node in nodes if node.bounds and min(node.bounds[2:]) > 0}) > len(nodes)


def _has_overlapping_nodes(model: ProcessModel) -> bool:
    """Detect a file with several diagrams, which all start at the same origin."""
    centres = [get_centre(node.bounds) for node in model.nodes if node.bounds and not (node.parent or node.host)]
    cells = {(x // _OVERLAP_CELL_SIZE, y // _OVERLAP_CELL_SIZE) for x, y in centres}
    return len(centres) - len(cells) > 1 + len(centres) // 20


def lay_out_model(model: ProcessModel) -> ProcessModel:
    """Return a copy of `model` with computed coordinates, and without pools, lanes and nesting."""
    sizes = {node.id: get_default_size(node) for node in model.nodes}
    flows = [flow for flow in model.flows if flow.source in sizes and flow.target in sizes]
    attachments = [(node.host, node.id) for node in model.nodes if node.host in sizes]  # of boundary events
    bounds, routes = compute_layout(sizes, [*((flow.source, flow.target) for flow in flows), *attachments], (40, 36))
    return replace(
        model,
        nodes=[replace(node, bounds=bounds[node.id], parent=None) for node in model.nodes],
        flows=[
            replace(flow, waypoints=tuple(route or route_self_loop(bounds[flow.source])))
            for flow, route in zip(flows, routes, strict=False)
        ],
        pools=[],
        lanes=[],
    )


def draw_model(
    model: ProcessModel,
    predicted_names: Mapping[str, PredictionItem] | None = None,
    predicted_successors: Mapping[str, PredictionItem] | None = None,
    selected_id: str | None = None,
) -> Figure | None:
    """Draw `model`, highlighting the node `selected_id`. Return None if it has no nodes or more than `MAX_NODE_COUNT`.

    By node id, `predicted_names` has names for unnamed tasks, and `predicted_successors` has steps that may be missing.
    """
    if not 0 < len(model.nodes) <= MAX_NODE_COUNT:
        return None
    uses_file_coordinates = has_coordinates(model) and not _has_overlapping_nodes(model)
    model = model if uses_file_coordinates else lay_out_model(model)
    figure = Figure(f"Diagram of {model.name or 'the model'}")
    figure.background = [_draw_swimlane(lane.name, lane.bounds) for lane in (*model.pools, *model.lanes) if lane.bounds]
    bounds = _get_visible_bounds(model)
    expanded_ids = {node.parent for node in model.nodes if node.id in bounds}
    for node in sorted(model.nodes, key=lambda node: (node.host is not None, node.id == selected_id)):
        if node.id in bounds:
            shape = _draw_node(node, bounds[node.id], node.id in expanded_ids, (predicted_names or {}).get(node.id))
            shape.css_class += " selected" * (node.id == selected_id)
            (figure.background if node.id in expanded_ids else figure.shapes).append(shape)
            if successor := (predicted_successors or {}).get(node.id):
                figure.shapes.append(_draw_successor_marker(bounds[node.id], successor))
    bounds |= {pool.id: pool.bounds for pool in model.pools if pool.bounds}
    for flow in model.flows:
        if flow.source in bounds and flow.target in bounds:
            points = _get_waypoints(flow, bounds[flow.source], bounds[flow.target])
            is_polyline = uses_file_coordinates or flow.source == flow.target
            path = format_polyline_path(points) if is_polyline else format_bezier_path(points)
            figure.arrows.append(Arrow(path, "message" * flow.is_message, _draw_flow_label(flow, points)))
            figure.waypoints += points
    return figure


def _get_visible_bounds(model: ProcessModel) -> dict[str, Bounds]:
    """Omit the children of collapsed sub-processes, whose coordinates belong to another diagram."""
    positioned_nodes = {node.id: node for node in model.nodes if node.bounds}

    def is_visible(node: Node, depth: int = 0) -> bool:
        if node.parent is None:
            return True
        parent = positioned_nodes.get(node.parent)
        if not (parent and parent.bounds and node.bounds) or depth > _MAX_NESTING_DEPTH:
            return False
        (x, y), (left, top, width, height) = get_centre(node.bounds), parent.bounds
        is_inside = left <= x <= left + width and top <= y <= top + height and width > 1.5 * node.bounds[2]
        return is_inside and width * height > _MIN_EXPANDED_AREA and is_visible(parent, depth + 1)

    return {node.id: node.bounds for node in positioned_nodes.values() if node.bounds and is_visible(node)}


def _draw_swimlane(name: str | None, bounds: Bounds) -> Shape:
    x, y, width, height = bounds
    is_horizontal = width >= height
    position = (x + 15, y + height / 2) if is_horizontal else (x + width / 2, y + 15)
    text = Text(*position, wrap_text(name, height if is_horizontal else width, 2), is_rotated=is_horizontal)
    return Shape("box", bounds, "swimlane", [text], name or "")


def _draw_node(node: Node, bounds: Bounds, is_expanded: bool, prediction: PredictionItem | None) -> Shape:
    (x, y), (_, top, width, height) = get_centre(bounds), bounds
    shape = Shape("box", bounds, "task", title=node.name or f"unnamed {node.kind}", link_target=node.id)
    caption_lines = wrap_text(node.name, _CAPTION_WIDTH, 3)
    caption = Text(x, top + height + 5 + len(caption_lines) * LINE_HEIGHT / 2, caption_lines, "caption")
    if node.role is NodeRole.EVENT or node.kind == "place":
        shape.outline, shape.css_class = "round", "event end" if node.kind == "endEvent" else "event"
        shape.texts = [Text(x, y, [_TRIGGER_SYMBOLS.get(node.trigger or "", "")], "symbol"), caption]
    elif node.role is NodeRole.ROUTER and node.kind == "transition":
        shape.css_class = "silent"
    elif node.role is NodeRole.ROUTER:
        symbol = _GATEWAY_SYMBOLS.get(node.kind.removesuffix("Gateway").removesuffix("Connector").lower(), "")
        caption.y = top - 5 - len(caption_lines) * LINE_HEIGHT / 2
        shape.outline, shape.css_class, shape.texts = "diamond", "gateway", [Text(x, y, [symbol], "symbol"), caption]
    elif is_expanded:
        shape.css_class, shape.texts = "task expanded", [Text(x, top + 12, wrap_text(node.name, width, 1))]
    elif prediction:
        lines = wrap_text(prediction.value.text, width - 10, int(height / LINE_HEIGHT) - 1)
        shape.texts = [Text(x, y, [*lines, format_percent(prediction.confidence)], "with-note")]
        shape.css_class, shape.link_target = "task predicted", prediction.iri
        shape.title = f"Recommended: {prediction.value.text}"
    elif width < 60:  # a Petri net's transition is too narrow for its name
        shape.texts = [caption]
    else:
        shape.texts = [Text(x, y, wrap_text(node.name, width - 10, int(height / LINE_HEIGHT)) or ["?"])]
    return shape


def _draw_successor_marker(bounds: Bounds, successor: PredictionItem) -> Shape:
    x, y = bounds[0] + bounds[2], bounds[1]
    title = f"Possibly missing after this step: {successor.value.text} ({format_percent(successor.confidence)})"
    symbol = Text(x, y, ["+"], "symbol")
    return Shape("round", (x - 11, y - 11, 22, 22), "predicted", [symbol], title, successor.iri)


def _get_waypoints(flow: Flow, source: Bounds, target: Bounds) -> list[Point]:
    """Return the waypoints of `flow`. Some tools export none, or let flows end at the centres of their nodes."""
    points = [*flow.waypoints] if len(flow.waypoints) > 1 else [get_centre(source), *flow.waypoints, get_centre(target)]
    return [
        _clip_to_border(points[0], points[1], source),
        *points[1:-1],
        _clip_to_border(points[-1], points[-2], target),
    ]


def _clip_to_border(endpoint: Point, adjacent_point: Point, bounds: Bounds) -> Point:
    return find_border_point(endpoint, adjacent_point, bounds) if dist(endpoint, get_centre(bounds)) <= 3 else endpoint


def _draw_flow_label(flow: Flow, points: list[Point]) -> Text | None:
    (x0, y0), (x1, y1) = points[(len(points) - 1) // 2 :][:2]  # the middle segment
    lines = wrap_text(flow.name, _CAPTION_WIDTH, 2)
    return Text((x0 + x1) / 2, (y0 + y1) / 2 - 2 - len(lines) * LINE_HEIGHT / 2, lines, "caption") if lines else None
