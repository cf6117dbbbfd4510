"""Read event logs in MXML, the format of ProM before XES, by converting them to XES as a stream.

The conversion keeps each element on its original line, so that errors have the line numbers of the MXML file.
"""

import re
from collections.abc import Iterator
from typing import IO
from xml.sax.saxutils import quoteattr

from kgstore.errors import InputError
from kgstore.readers.event_logs.xes_chunks import CHUNK_BYTES, XesChunk
from kgstore.readers.event_logs.xes_header import LIFECYCLE_KEY, NAME_KEY, RESOURCE_KEY, TIME_KEY
from kgstore.readers.xml import Element, get_line_number, get_local_name, iter_xml_elements

MXML_ROOT = "WorkflowLog"
_KEYS_BY_TAG = {
    "WorkflowModelElement": NAME_KEY,
    "EventType": LIFECYCLE_KEY,
    "Timestamp": TIME_KEY,
    "Originator": RESOURCE_KEY,
}
# MXML has no types. Only a number in its canonical spelling counts as one, so that an id such as 007 stays text.
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?P<fraction>\.[0-9]+)?")


def convert_mxml(stream: IO[bytes]) -> Iterator[XesChunk]:
    """Convert the MXML in `stream` to chunks of XES. A case has the id of its <Process> as the attribute `process`."""
    fragments: list[str] = []
    line_offset = trace_offset = character_count = 0
    line_number = 1
    for trace_count, instance in enumerate(iter_xml_elements(stream, "ProcessInstance", MXML_ROOT), 1):
        process = instance.getparent()
        fields = {"process": None if process is None else process.get("id"), "description": instance.get("description")}
        fields = {**fields, **_read_data(instance), NAME_KEY: instance.get("id")}
        fragments.append(f"<trace>{_format_fields(fields)}")
        for entry in instance.iterchildren("{*}AuditTrailEntry"):
            line_gap = max((get_line_number(entry) or 0) - line_number, 0)
            fragments.append(fragment := "\n" * line_gap + _convert_entry(entry))
            line_number += line_gap
            character_count += len(fragment)
        fragments.append("</trace>")
        character_count += len(str(fields))
        if character_count >= CHUNK_BYTES:
            yield XesChunk(f"<log>{''.join(fragments)}</log>".encode(), line_offset, trace_offset)
            fragments, line_offset, trace_offset, character_count = [], line_number - 1, trace_count, 0
    yield XesChunk(f"<log>{''.join(fragments)}</log>".encode(), line_offset, trace_offset)


def _convert_entry(entry: Element) -> str:
    fields = _read_data(entry)
    for child in entry:
        if (key := _KEYS_BY_TAG.get(get_local_name(child))) and (text := (child.text or "").strip()):
            fields[key] = child.get("unknowntype") or text
    if not fields.get(NAME_KEY):
        raise InputError("the <AuditTrailEntry> has no <WorkflowModelElement>", get_line_number(entry))
    return f"<event>{_format_fields(fields)}</event>"


def _read_data(parent: Element) -> dict[str, str | None]:
    """Return the <Attribute> values in the <Data> of `parent`, by name."""
    return {
        attribute.get("name", ""): (attribute.text or "").strip()
        for data in parent.iterchildren("{*}Data")
        for attribute in data.iterchildren("{*}Attribute")
    }


def _format_fields(fields: dict[str, str | None]) -> str:
    return "".join(
        f"<{_select_tag(key, text)} key={quoteattr(key)} value={quoteattr(text)}/>"
        for key, text in fields.items()
        if text
    )


def _select_tag(key: str, text: str) -> str:
    """Return the XES type of the attribute `key` with the value `text`."""
    if key == TIME_KEY:
        return "date"
    number = None if key in (NAME_KEY, RESOURCE_KEY, "process") else _NUMBER.fullmatch(text)
    return "string" if not number else "float" if number["fraction"] else "int"
