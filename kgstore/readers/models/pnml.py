"""Read Petri nets in PNML.

All pages of a net form one model; they are connected by reference nodes or by places with the same id. A *silent*
transition represents no activity, and only routes tokens.
"""

import re
from collections.abc import Iterator

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_MODEL_ELEMENTS
from kgstore.readers.models.process_model import (
    Bounds,
    ModelBuilder,
    Node,
    NodeRole,
    ProcessModel,
    assign_model_keys,
    parse_bounds,
)
from kgstore.readers.xml import Element, get_local_name, parse_xml
from kgstore.text.labels import compute_label_key, normalize_whitespace

# The names that process-mining tools give to silent transitions.
_SILENT_NAME = re.compile(
    r"(tau|τ|silent|invisible|\$invisible\$|hidden)([ _-]?(\d+|split|join|start|end|from tree|loop))*"
    r"|(skip|init_loop|loop|hid)_\d+",
    re.IGNORECASE,
)
_DEFAULT_NAME = re.compile(r"(t|tr|trans|transition)[ _]?\d+", re.IGNORECASE)  # editors assign t1, t2, ...
_DEFAULT_NODE_SIZE = {"x": 40, "y": 40}


def read_pnml(content: bytes) -> list[ProcessModel]:
    """Return one model for each <net> in the PNML file `content`."""
    root = parse_xml(content, max_elements=MAX_MODEL_ELEMENTS)
    nets = list(root.iterchildren("{*}net"))
    if get_local_name(root) != "pnml" or not nets:
        raise InputError("not a PNML file: expected a <net> inside <pnml>")
    return assign_model_keys([(net.get("id", ""), _read_net(net)) for net in nets])


def _read_net(net: Element) -> ProcessModel:
    builder = ModelBuilder("pnml", _get_name(net))
    elements = list(_walk_pages(net, None))
    # If the modeller renamed any visible transition, those that still have a default name are silent.
    has_custom_names = not all(
        _DEFAULT_NAME.fullmatch(_get_name(element) or "")
        for element, kind, _ in elements
        if kind == "transition" and not _is_silent(element)
    )
    references: dict[str, str] = {}
    for element, kind, page_id in elements:
        file_id, name = element.get("id", ""), _get_name(element)
        page_node = builder.nodes_by_file_id.get(page_id or "")
        parent_id = page_id if page_node and page_node.kind == "transition" else None  # the page refines it
        if kind == "place" and file_id not in builder.nodes_by_file_id:
            builder.add_node(Node(file_id, NodeRole.ROUTER, kind, name, parent=parent_id, bounds=_read_bounds(element)))
        elif kind == "transition":
            is_silent = _is_silent(element) or (has_custom_names and _DEFAULT_NAME.fullmatch(name or ""))
            role, name = (NodeRole.ROUTER, None) if is_silent else (NodeRole.TASK, name)
            builder.add_node(Node(file_id, role, kind, name, parent=parent_id, bounds=_read_bounds(element)))
        elif kind.startswith("reference"):
            references[file_id] = element.get("ref", "")
    for arc in (element for element, kind, _ in elements if kind == "arc"):
        type_attributes = (type_element.get("value") for type_element in arc.iterfind("{*}type"))
        arc_type = arc.findtext("{*}arctype/{*}text") or next(type_attributes, None)
        if arc_type not in ("inhibitor", "reset"):  # these move no token
            source_id, target_id = (_resolve_reference(arc.get(end, ""), references) for end in ("source", "target"))
            builder.add_flow(arc.get("id", ""), source_id, target_id)
    return builder.model


def _walk_pages(page: Element, page_id: str | None) -> Iterator[tuple[Element, str, str | None]]:
    """Yield `(element, local name, page id)` for the children of `page`, and then for those of its nested pages."""
    yield from ((child, get_local_name(child), page_id) for child in page)
    for nested_page in page.iterchildren("{*}page", "{*}net"):
        yield from _walk_pages(nested_page, nested_page.get("id") or page_id)


def _resolve_reference(node_id: str, references: dict[str, str]) -> str:
    """Follow `references` from `node_id` to a real node, stopping at a cycle. Compress the path in `references`."""
    visited_ids: set[str] = set()
    while node_id in references and node_id not in visited_ids:
        visited_ids.add(node_id)
        node_id = references[node_id]
    references.update(dict.fromkeys(visited_ids, node_id))
    return node_id


def _get_name(element: Element) -> str | None:
    return normalize_whitespace(element.findtext("{*}name/{*}text") or element.findtext("{*}name/{*}value"))


def _is_silent(transition: Element) -> bool:
    """Return whether `transition` has ProM's invisibility marker, no name, or a conventional name such as `tau`."""
    name = _get_name(transition) or ""
    has_marker = any(tool.get("activity") == "$invisible$" for tool in transition.iterfind("{*}toolspecific"))
    return has_marker or not compute_label_key(name) or _SILENT_NAME.fullmatch(name) is not None


def _read_bounds(element: Element) -> Bounds | None:
    """Return the bounds of a node. Its PNML position is its centre."""
    centre, dimension = element.find("{*}graphics/{*}position"), element.find("{*}graphics/{*}dimension")
    size = _DEFAULT_NODE_SIZE if dimension is None else dimension
    if centre is None or not (box := parse_bounds(centre.get("x"), centre.get("y"), size.get("x"), size.get("y"))):
        return None
    x, y, width, height = box
    return x - width / 2, y - height / 2, width, height
