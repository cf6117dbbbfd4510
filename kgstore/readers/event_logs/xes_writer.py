"""Serialize event logs as XES (IEEE 1849). Flattened attributes such as `cost›unit` become nested elements again."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from xml.sax.saxutils import quoteattr

from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes, AttributeValue, to_value_list
from kgstore.readers.event_logs.event_log import Case, Event, EventLog
from kgstore.readers.event_logs.xes_header import (
    ACTIVITY_KEY,
    CONNECTOR_KEY,
    ITEM_KEY,
    LIFECYCLE_KEY,
    NAME_KEY,
    RESOURCE_KEY,
    SHADOWED_KEY_PREFIX,
    STANDARD_EXTENSIONS,
    TIME_KEY,
    Classifier,
    find_default_classifier,
    format_declaration_name,
    iter_declarations,
)

_SPECIAL_FLOATS = {"inf": "INF", "-inf": "-INF", "nan": "NaN"}
_DECLARATION_PREFIXES = tuple(format_declaration_name(tag, "") for tag in ("extension", "global", "classifier"))
_TAGS_BY_TYPE = {str: "string", int: "int", float: "float", bool: "boolean", datetime: "date"}
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def serialize_xes(log: EventLog, cases: Iterable[Case]) -> Iterator[str]:
    """Yield an XES document in fragments, with the name and attributes of `log` and one trace for each of `cases`.

    `log.cases` is ignored, so that the caller can stream the cases.
    """
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<log xes.version="1849-2016" xes.features="nested-attributes">\n'
    yield from _format_declarations(log.attributes)
    attributes = {name: value for name, value in log.attributes.items() if not name.startswith(_DECLARATION_PREFIXES)}
    yield _format_attributes({NAME_KEY: log.name or "", **attributes}, " ")
    classifier = find_default_classifier(log.attributes)
    for case in cases:
        fields: Attributes = {NAME_KEY: case.id, **({"ocel:type": case.object_type} if case.object_type else {})}
        events = "".join([_format_event(event, classifier) for event in case.events])
        yield f" <trace>\n{_format_attributes(fields | case.attributes, '  ')}{events} </trace>\n"
    yield "</log>\n"


def _format_declarations(attributes: Attributes) -> Iterator[str]:
    """Yield the extensions, global attributes and classifiers among a log's `attributes`, in the standard's order."""
    for prefix, name in STANDARD_EXTENSIONS.items():
        yield f' <extension name="{name}" prefix="{prefix}" uri="http://www.xes-standard.org/{prefix}.xesext"/>\n'
    yield from (_format_declaration("extension", fields) for fields in iter_declarations(attributes, "extension"))
    for scope in ("trace", "event"):
        prefix = format_declaration_name("global", scope, "")
        if values := {
            name.removeprefix(prefix): value for name, value in attributes.items() if name.startswith(prefix)
        }:
            yield f' <global scope="{scope}">\n{_format_attributes(values, "  ")} </global>\n'
    yield from (_format_declaration("classifier", fields) for fields in iter_declarations(attributes, "classifier"))


def _format_declaration(tag: str, fields: dict[str, str]) -> str:
    return f" <{tag} {' '.join(f'{name}={_quote_attribute(value)}' for name, value in fields.items())}/>\n"


def _format_event(event: Event, classifier: Classifier | None) -> str:
    """Format `event` so that reading it with the log's default `classifier` gives the same activity and attributes."""
    optional_fields = {
        NAME_KEY: event.activity,
        TIME_KEY: event.time,
        RESOURCE_KEY: event.resource,
        LIFECYCLE_KEY: event.lifecycle,
        CONNECTOR_KEY: event.connector,
    }
    fields: Attributes = {key: value for key, value in optional_fields.items() if value is not None}
    attributes = dict(fields)
    if classifier:
        original = fields | event.attributes
        if NAME_KEY in event.attributes and classifier.classify_event(original) == event.activity != original[NAME_KEY]:
            del fields[NAME_KEY]  # the classifier derives it from the original name
        elif classifier.classify_event(original | fields) not in ("", event.activity):
            attributes[ACTIVITY_KEY] = True
    for name, value in event.attributes.items():
        attributes[SHADOWED_KEY_PREFIX + name if name in fields else name] = value
    return f"  <event>\n{_format_attributes(attributes, '   ')}  </event>\n"


def _format_attributes(attributes: Attributes, indent: str) -> str:
    children_by_name: defaultdict[str, Attributes] = defaultdict(dict)
    for path, value in attributes.items():
        name, separator, child_path = path.partition(NESTING_SEPARATOR)
        children_by_name[name].update({child_path: value} if separator else {})
    return "".join(
        [
            _format_attribute(name, to_value_list(attributes.get(name, [])), children, indent)
            for name, children in children_by_name.items()
        ]
    )


def _format_attribute(name: str, values: list[AttributeValue], children: Attributes, indent: str) -> str:
    """Format one attribute as a typed element if it has exactly one value, and else as a <list> or <container>."""
    key, child_indent = _quote_attribute(name), indent + " "
    if len(values) == 1:
        tag = _TAGS_BY_TYPE[type(values[0])]
        start = f"{indent}<{tag} key={key} value={_quote_attribute(format_value(values[0]))}"
        return (
            f"{start}>\n{_format_attributes(children, child_indent)}{indent}</{tag}>\n" if children else f"{start}/>\n"
        )
    items: list[Attributes] = [{ITEM_KEY: value} for value in values]
    if not values:
        items, children = _split_list_items(children)
    children_xml = _format_attributes(children, child_indent)
    if not items:
        return f"{indent}<container key={key}>\n{children_xml}{indent}</container>\n"
    items_xml = "".join(_format_attributes(item, child_indent + " ") for item in items)
    values_xml = f"{child_indent}<values>\n{items_xml}{child_indent}</values>\n"
    return f"{indent}<list key={key}>\n{values_xml}{children_xml}{indent}</list>\n"


def _split_list_items(children: Attributes) -> tuple[list[Attributes], Attributes]:
    """Return the items `1›key`, `2›key`, ... among `children`, and the other children.

    There are no items unless the numbers are consecutive and each has one key, because a reader numbers them again.
    """
    items_by_position: defaultdict[str, Attributes] = defaultdict(dict)
    other_children: Attributes = {}
    for path, value in children.items():
        position, _, item_path = path.partition(NESTING_SEPARATOR)
        if item_path and position.isdigit():
            items_by_position[position][item_path] = value
        else:
            other_children[path] = value
    items = [items_by_position.get(str(position), {}) for position in range(1, len(items_by_position) + 1)]
    is_list = all(len({path.partition(NESTING_SEPARATOR)[0] for path in item}) == 1 for item in items)
    return (items, other_children) if is_list else ([], children)


def format_value(value: AttributeValue) -> str:
    """Return the lexical form of `value` in XML Schema."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, float):
        return _SPECIAL_FLOATS.get(text := repr(value), text)
    return str(value).lower() if isinstance(value, bool) else str(value)


@lru_cache(maxsize=1 << 12)
def _quote_attribute(text: str) -> str:
    return quoteattr(_INVALID_XML_CHARACTER.sub("\ufffd", text))
