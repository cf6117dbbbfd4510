"""Read event-driven process chains (EPCs) in EPML. One file can contain a directory tree of many EPCs."""

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_MODEL_ELEMENTS
from kgstore.readers.models.process_model import (
    ModelBuilder,
    Node,
    NodeRole,
    ProcessModel,
    assign_model_keys,
    parse_bounds,
)
from kgstore.readers.xml import Element, get_local_name, parse_xml
from kgstore.text.labels import normalize_whitespace

_ROLES_BY_KIND = {
    **dict.fromkeys(("function", "processInterface"), NodeRole.TASK),
    **dict.fromkeys(("and", "or", "xor"), NodeRole.ROUTER),
    "event": NodeRole.EVENT,
}


def read_epml(content: bytes) -> list[ProcessModel]:
    """Return one model for each <epc> in the EPML file `content`."""
    root = parse_xml(content, max_elements=MAX_MODEL_ELEMENTS)
    epcs = list(root.iter("{*}epc"))
    if get_local_name(root) != "epml" or not epcs:
        raise InputError("not an EPML file: expected an <epc> inside <epml>")
    definition_names = {
        definition.get("defId"): definition.findtext("{*}name")
        for definition in root.iter("{*}definition")
        if definition.get("defId")
    }
    return assign_model_keys(
        [(epc.get("epcId") or epc.get("EpcId") or "", _read_epc(epc, definition_names)) for epc in epcs]
    )


def _read_epc(epc: Element, definition_names: dict[str | None, str | None]) -> ProcessModel:
    """Read one EPC. A node without a name takes that of the file-level definition to which its `defRef` refers."""
    builder = ModelBuilder("epc", normalize_whitespace(epc.get("name")))
    for element in epc:
        if role := _ROLES_BY_KIND.get(kind := get_local_name(element)):
            name = normalize_whitespace(element.findtext("{*}name") or definition_names.get(element.get("defRef")))
            position = element.find("{*}graphics/{*}position")
            bounds = None if position is None else parse_bounds(*map(position.get, ("x", "y", "width", "height")))
            builder.add_node(Node(element.get("id", ""), role, kind, name, bounds=bounds))
    for arc in epc.iterchildren("{*}arc"):
        for flow in arc.iterchildren("{*}flow"):
            builder.add_flow(arc.get("id", ""), flow.get("source", ""), flow.get("target", ""))
    return builder.model
