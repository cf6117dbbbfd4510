"""Serialize an object-centric log in the JSON encoding of OCEL 2.0."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from kgstore.readers.attributes import NESTING_SEPARATOR, AttributeValue, to_value_list
from kgstore.readers.event_logs.event_log import Case, Event
from kgstore.readers.event_logs.object_centric import UNKNOWN_OBJECT_TYPE, ObjectCentricLog, iter_history
from kgstore.readers.event_logs.xes_writer import format_value
from kgstore.readers.json_lines import JsonObject

_TYPES_BY_CLASS = {str: "string", int: "integer", float: "float", bool: "boolean", datetime: "time"}
_INITIAL_TIME = "1970-01-01T00:00:00Z"  # of the initial value of an object's attribute

type _Declarations = dict[str, dict[str, str]]  # the type of each attribute, by event or object type


def serialize_ocel(log: ObjectCentricLog) -> Iterator[str]:
    """Yield the JSON document of `log` in fragments. Values are strings with a declared type, as in the standard."""
    event_types: _Declarations = {}
    object_types: _Declarations = {}
    objects = [_convert_object(case, object_types) for case in log.objects]
    events = [_convert_event(event_id, event, event_types) for event_id, event in log.events.items()]
    document = {
        "objectTypes": _convert_declarations(object_types),
        "eventTypes": _convert_declarations(event_types),
        "objects": objects,
        "events": events,
    }
    yield from json.JSONEncoder(ensure_ascii=False, indent=1).iterencode(document)
    yield "\n"


def _convert_event(event_id: str, event: Event, declarations: _Declarations) -> JsonObject:
    types = declarations.setdefault(event.activity, {})
    return {
        "id": event_id,
        "type": event.activity,
        "time": event.time and event.time.isoformat(),
        "attributes": [
            _convert_attribute(name, value, types)
            for name, values in event.attributes.items()
            for value in to_value_list(values)
        ],
        "relationships": _convert_links(event.objects),
    }


def _convert_object(case: Case, declarations: _Declarations) -> JsonObject:
    types = declarations.setdefault(object_type := case.object_type or UNKNOWN_OBJECT_TYPE, {})
    attributes = [
        _convert_attribute(name, value, types) | {"time": format_value(to_value_list(time or _INITIAL_TIME)[0])}
        for name in case.attributes
        if NESTING_SEPARATOR not in name or name.partition(NESTING_SEPARATOR)[0] not in case.attributes
        for time, values in iter_history(case.attributes, name)
        for value in to_value_list(values)
    ]
    return {"id": case.id, "type": object_type, "attributes": attributes, "relationships": _convert_links(case.objects)}


def _convert_attribute(name: str, value: AttributeValue, types: dict[str, str]) -> JsonObject:
    """Convert one value, and declare its type in `types`. A value of another than the declared type has its own."""
    value_type = _TYPES_BY_CLASS[type(value)]
    has_declared_type = types.setdefault(name, value_type) == value_type
    return {"name": name, "value": format_value(value), **({} if has_declared_type else {"type": value_type})}


def _convert_links(links: Iterable[tuple[str, str]]) -> list[JsonObject]:
    return [{"objectId": object_id, "qualifier": qualifier} for object_id, qualifier in links]


def _convert_declarations(declarations: _Declarations) -> list[JsonObject]:
    return [
        {"name": type_name, "attributes": [{"name": name, "type": value_type} for name, value_type in types.items()]}
        for type_name, types in declarations.items()
    ]
