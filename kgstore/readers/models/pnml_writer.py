"""Serialize a Petri net as PNML, with the conventions of ProM and pm4py for silent transitions and final markings."""

from lxml import etree

from kgstore.readers.models.process_model import Node, NodeRole, ProcessModel
from kgstore.readers.xml import Element, serialize_xml

_NET_TYPE = "http://www.pnml.org/version-2009/grammar/pnmlcoremodel"


def serialize_pnml(model: ProcessModel) -> bytes:
    """Return the Petri net `model`, whose element ids are IRIs, as a PNML document.

    A `ProcessModel` has no markings. As in a workflow net, the initial marking has a token in each place without an
    incoming arc, and the final marking in each place without an outgoing one.
    """
    root = etree.Element("pnml")
    net = etree.SubElement(root, "net", id="net", type=_NET_TYPE)
    _add_text(net, "name", model.name)
    # The content of a refined transition is on a nested page that has the transition's id.
    pages = {None: etree.SubElement(net, "page", id="page")} | {
        node.parent: etree.Element("page", id=_get_xml_id(node.parent)) for node in model.nodes if node.parent
    }
    source_ids, target_ids = {flow.source for flow in model.flows}, {flow.target for flow in model.flows}
    final_marking = etree.SubElement(etree.SubElement(net, "finalmarkings"), "marking")
    for node in model.nodes:
        element = _add_node(pages[node.parent], node)
        if node.id in pages:
            pages[node.parent].append(pages[node.id])
        if node.kind == "place" and node.id not in target_ids:
            _add_text(element, "initialMarking", "1")
        if node.kind == "place" and node.id not in source_ids:
            _add_text(final_marking, "place", "1", idref=_get_xml_id(node.id))
    for flow in model.flows:
        ids = {"id": flow.id, "source": flow.source, "target": flow.target}
        etree.SubElement(pages[None], "arc", {name: _get_xml_id(iri) for name, iri in ids.items()})
    etree.indent(root)
    return serialize_xml(root)


def _add_node(page: Element, node: Node) -> Element:
    element = etree.SubElement(page, "place" if node.kind == "place" else "transition", id=_get_xml_id(node.id))
    _add_text(element, "name", node.name)
    if node.kind != "place" and node.role is NodeRole.ROUTER:
        etree.SubElement(element, "toolspecific", tool="ProM", version="6.4", activity="$invisible$")
    if node.bounds:
        left, top, width, height = node.bounds
        graphics = etree.SubElement(element, "graphics")
        etree.SubElement(graphics, "position", x=str(left + width / 2), y=str(top + height / 2))
        etree.SubElement(graphics, "dimension", x=str(width), y=str(height))
    return element


def _add_text(parent: Element, tag: str, text: str | None, idref: str | None = None) -> None:
    if text:
        etree.SubElement(etree.SubElement(parent, tag, {"idref": idref} if idref else {}), "text").text = text


def _get_xml_id(iri: str) -> str:
    """Return the last segment of an element's `iri`, which is its id in the file that the model was loaded from."""
    return iri.rpartition("/")[2]
