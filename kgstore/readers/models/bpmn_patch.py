"""Rename nodes in a BPMN file while preserving every other byte, including formatting and vendor extensions."""

import codecs
import re
from collections.abc import Mapping
from typing import Any
from xml.sax.saxutils import escape

from lxml import etree

from kgstore.readers.models.bpmn import find_node_elements
from kgstore.readers.xml import parse_xml, serialize_xml

_QUOTED_VALUE = r""""[^"]*"|'[^']*'"""
# A start tag; or a comment, CDATA section or processing instruction, in which text that resembles a tag is skipped.
_MARKUP = re.compile(
    rf"""<!--.*?-->|<!\[CDATA\[.*?\]\]>|<\?.*?\?>|<[^\s/>!]++(?P<attributes>(?:[^>"']|{_QUOTED_VALUE})*+)>""", re.DOTALL
)
_ATTRIBUTE = re.compile(rf"\s+(?P<name>[^\s=]+)\s*=\s*(?P<value>{_QUOTED_VALUE})")


def patch_node_names(content: bytes, names: Mapping[str, str]) -> bytes:
    """Return the BPMN file `content` with new node names. The keys of `names` are the node ids of `read_bpmn`."""
    if not names:
        return content
    root = parse_xml(content)
    new_names = {element: names[node_id] for node_id, element in find_node_elements(root).items() if node_id in names}
    document_info: Any = root.getroottree().docinfo
    if document_info.doctype:  # entities can expand to elements that have no tag in the text, so serialize the tree
        for element, name in new_names.items():
            element.set("name", name)
        return serialize_xml(root)
    # With an explicit byte order, the byte-order mark survives decoding and encoding.
    utf16_encodings = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
    encoding = utf16_encodings.get(content[:2]) or document_info.encoding
    elements = root.iter(etree.Element)  # in document order, like the start tags

    def patch_start_tag(tag: re.Match[str]) -> str:
        if tag["attributes"] is None or (element := next(elements)) not in new_names:
            return tag[0]
        replacement = '"{}"'.format(escape(new_names[element], {'"': "&quot;", "\n": "&#10;"}))
        attributes = list(_ATTRIBUTE.finditer(tag.string, *tag.span("attributes")))
        if name_attribute := next((attribute for attribute in attributes if attribute["name"] == "name"), None):
            start, end = name_attribute.span("value")
        else:
            start = end = attributes[-1].end() if attributes else tag.start("attributes")
            replacement = f" name={replacement}"
        return tag.string[tag.start() : start] + replacement + tag.string[end : tag.end()]

    return _MARKUP.sub(patch_start_tag, content.decode(encoding)).encode(encoding, "xmlcharrefreplace")
