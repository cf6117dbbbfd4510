"""Read event logs in XES (IEEE 1849), one chunk at a time. See `kgstore.readers.event_logs.xes_chunks`."""

import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import IO

from kgstore.errors import InputError
from kgstore.readers.attributes import (
    NESTING_SEPARATOR,
    XSD_BOOLEANS,
    Attributes,
    AttributeValue,
    add_attribute,
    to_value_list,
)
from kgstore.readers.event_logs.event_log import Case, Event, EventLog, finalize_case
from kgstore.readers.event_logs.mxml import MXML_ROOT, convert_mxml
from kgstore.readers.event_logs.xes_chunks import XesChunk, split_xes
from kgstore.readers.event_logs.xes_header import (
    ACTIVITY_KEY,
    CONNECTOR_KEY,
    DECLARATION_FIELDS,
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
    list_classifiers,
)
from kgstore.readers.limits import MAX_CLASSIFIER_LENGTH, MAX_NESTED_NAME_LENGTH, translate_memory_error
from kgstore.readers.missing_values import is_export_marker, is_missing_marker
from kgstore.readers.passwords import can_contain_password
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.headers import compute_header_key
from kgstore.readers.times import TimeParser
from kgstore.readers.xml import Element, find_root_name, get_line_number, get_local_name, parse_xml

_HEAD_BYTES = 1 << 16
# The header keys of the attributes that identify the case of an event outside a trace.
_CASE_HEADER_KEYS = ("caseconceptname", "caseid", "case", "traceid", "trace")
_DEFAULT_CASE_ID = "events"  # for the events outside traces that identify no case


def iter_log_chunks(stream: IO[bytes]) -> Iterator[XesChunk]:
    """Yield the XES or MXML log in `stream`, which must be seekable and at its start, as chunks of XES."""
    root_name = find_root_name(stream.read(_HEAD_BYTES))
    stream.seek(0)
    return convert_mxml(stream) if root_name == MXML_ROOT else split_xes(stream)


@translate_memory_error()
def read_xes(chunk: XesChunk, privacy_filter: PrivacyFilter) -> EventLog:
    """Parse `chunk`, applying `privacy_filter`. Errors have the line numbers of the entire file.

    The id of a case is the name of its trace, or else its 1-based position. See `deduplicate_case_ids`.
    """
    try:
        return _ChunkReader(chunk, privacy_filter).read_log()
    except InputError as error:
        cause = re.sub(r"(?<= line )\d+", lambda number: str(int(number[0]) + chunk.line_offset), error.cause)
        raise InputError(cause, error.line and error.line + chunk.line_offset) from None


def deduplicate_case_ids(cases: list[Case], used_ids: Container[str] = (), trace_offset: int = 0) -> None:
    """Rename each case whose id occurred before, or is in `used_ids`, to `id~position`, in place.

    Positions start at `trace_offset` + 1. The original id is preserved as the attribute `concept:name`.
    """
    seen_ids = set()
    for position, case in enumerate(cases, trace_offset + 1):
        if case.id in seen_ids or case.id in used_ids:
            case.attributes[NAME_KEY] = case.id
            case.id += f"~{position}"
        seen_ids.add(case.id)


class _ChunkReader:
    def __init__(self, chunk: XesChunk, privacy_filter: PrivacyFilter) -> None:
        self._chunk = chunk
        self._privacy_filter = privacy_filter
        self._root = parse_xml(chunk.document)
        if get_local_name(self._root) != "log":
            raise InputError(f"not an XES file: the root element is <{get_local_name(self._root)}>, expected <log>")
        self._namespace = namespace = self._root.tag.removesuffix("log")
        self._parse_time = TimeParser(privacy_filter.options).parse_time
        parsers: dict[str, Callable[[str], AttributeValue]] = {
            **{"string": str, "id": str, "int": int, "long": int, "float": float, "double": float},
            "boolean": lambda text: XSD_BOOLEANS[text.lower()],
            "date": self._parse_time,
        }
        self._parsers_by_tag = {namespace + name: parse for name, parse in parsers.items()}
        self._list_tag, self._container_tag = namespace + "list", namespace + "container"
        # The attribute keys that options such as --activity-column select instead of the standard ones.
        self._custom_keys = {
            role: privacy_filter.options.get_column_names(f"{role}_column")
            for role in ("activity", "time", "resource", "connector")
        }
        self._declarations = self._read_declarations()
        self._classifier = self._select_classifier()
        self._has_export_keys = b'"kgstore:' in chunk.document

    def read_log(self) -> EventLog:
        root, namespace, privacy_filter = self._root, self._namespace, self._privacy_filter
        text = b" ".join(set(self._chunk.document.split(b"\n")))  # most lines are duplicates
        # Non-ASCII text, UTF-16 and character references could hide a password from the text search.
        has_passwords = not text.isascii() or b"\0" in text or b"&#" in text or can_contain_password(text.decode())
        log = EventLog(
            attributes=privacy_filter.filter_log_attributes(self._read_attributes(root) | self._declarations)
        )
        log.name = _pop_text(log.attributes, NAME_KEY)
        self._check_custom_keys()
        for position, trace in enumerate(root.iterchildren(namespace + "trace"), self._chunk.trace_offset + 1):
            attributes = privacy_filter.filter_attributes(self._read_attributes(trace), "case:")
            events = [self._read_event(element) for element in trace.iterchildren(namespace + "event")]
            case = Case(_pop_text(attributes, NAME_KEY) or str(position), events, attributes)
            log.cases.append(finalize_case(case, has_passwords))
        log.cases += [finalize_case(case, has_passwords) for case in self._group_events_outside_traces()]
        return log

    def _read_declarations(self) -> Attributes:
        """Return the extensions, classifiers and global attributes as attributes of the log."""
        classifiers = self._root.iterchildren(self._namespace + "classifier")
        if sum(len(str(element.attrib)) for element in classifiers) > MAX_CLASSIFIER_LENGTH:
            raise InputError(f"the classifiers exceed the limit of {MAX_CLASSIFIER_LENGTH:,} characters in total")
        declarations: Attributes = {}
        for tag, fields in DECLARATION_FIELDS.items():
            elements = self._root.iterchildren(self._namespace + tag)
            retained = (element for element in elements if element.get("prefix") not in STANDARD_EXTENSIONS)
            for number, element in enumerate(retained, 1):
                for field in fields:
                    if value := element.get(field):
                        declarations[format_declaration_name(tag, number, field)] = value
        for element in self._root.iterchildren(self._namespace + "global"):
            prefix = format_declaration_name("global", element.get("scope", "event"), "")
            with suppress(InputError):  # some tools declare a placeholder that is not a valid date
                declarations |= self._read_attributes(element, prefix)
        return declarations

    def _select_classifier(self) -> Classifier | None:
        """Return the classifier that --classifier names, or else the default one. None stands for `concept:name`."""
        options = self._privacy_filter.options
        if not options.classifier:
            return find_default_classifier(self._declarations)
        declared = list_classifiers(self._declarations, "event")
        names = (name for name in declared if name.casefold() == options.classifier.casefold())
        if (name := next(names, None)) is not None:
            return Classifier(declared[name])
        classifier = Classifier(options.classifier)
        if not self._chunk.trace_offset and ("classifier", options.classifier) not in options.inherited:
            keys = self._collect_event_keys()
            if keys and options.classifier not in keys and not keys.issuperset(classifier.keys):
                raise InputError(
                    f"--classifier {options.classifier!r} is neither a classifier of the log nor a list of attribute "
                    f"keys; the classifiers are: {', '.join(map(repr, declared)) or 'none'}; "
                    f"the keys are: {', '.join(sorted(keys)[:40])}"
                )
        return classifier

    def _collect_event_keys(self) -> set[str]:
        return {child.get("key", "") for event in self._root.iter(self._namespace + "event") for child in event}

    def _group_events_outside_traces(self) -> list[Case]:
        """Group the events directly under <log> by --case-column, a trace classifier, or a usual key for a case id."""
        if not (elements := list(self._root.iterchildren(self._namespace + "event"))):
            return []
        event_keys = sorted({child.get("key", "") for element in elements for child in element})
        custom_keys = self._privacy_filter.options.get_column_names("case_column")
        self._require_keys("case", custom_keys, set(event_keys))
        key_lists = [
            *([" ".join(f"'{key}'" for key in custom_keys)] if custom_keys else []),
            *list_classifiers(self._declarations, "trace").values(),
            *(key for case_key in _CASE_HEADER_KEYS for key in event_keys if compute_header_key(key) == case_key),
        ]
        classifier = Classifier(key_lists[0] if key_lists else "")
        cases: dict[str, Case] = {}
        for element in elements:
            event = self._read_event(element)
            fields = {NAME_KEY: event.activity, RESOURCE_KEY: event.resource or ""}
            case_id = classifier.classify_event({**fields, **event.attributes}) or _DEFAULT_CASE_ID
            cases.setdefault(case_id, Case(case_id)).events.append(event)
        return list(cases.values())

    def _check_custom_keys(self) -> None:
        """Raise `InputError` if an option of this load names a key that no event in the first chunk has."""
        if any(self._custom_keys.values()) and not self._chunk.trace_offset:
            event_keys = self._collect_event_keys()
            for role, keys in self._custom_keys.items():
                self._require_keys(role, keys, event_keys)

    def _require_keys(self, role: str, keys: Iterable[str], event_keys: set[str]) -> None:
        for key in keys:
            if (
                event_keys
                and key not in event_keys
                and (f"{role}_column", key) not in self._privacy_filter.options.inherited
            ):
                raise InputError(
                    f"the events have no attribute {key!r} for --{role}-column; "
                    f"their attributes are: {', '.join(sorted(event_keys)[:40])}"
                )

    def _read_event(self, element: Element) -> Event:
        attributes = self._privacy_filter.filter_attributes(self._read_attributes(element))
        activity = self._extract_activity(attributes)
        if activity is None:
            raise InputError(
                f"the event has no {NAME_KEY}; select the attribute for its activity with --activity-column",
                get_line_number(element),
            )
        time_keys = self._custom_keys["time"]
        time = attributes.pop(time_keys[0] if time_keys and time_keys[0] in attributes else TIME_KEY, None)
        if time is not None and not isinstance(time, datetime):
            time = self._parse_time(str(to_value_list(time)[0]))
        resource = self._extract_field(attributes, "resource", RESOURCE_KEY)
        connector = self._extract_field(attributes, "connector", CONNECTOR_KEY)
        lifecycle = _pop_text(attributes, LIFECYCLE_KEY)
        if self._has_export_keys:
            attributes = {name.removeprefix(SHADOWED_KEY_PREFIX): value for name, value in attributes.items()}
        return Event(activity, time, resource, lifecycle, connector, attributes)

    def _extract_activity(self, attributes: Attributes) -> str | None:
        """Return the activity of an event. Its `concept:name` stays among `attributes` only if that differs."""
        is_named = self._has_export_keys and attributes.pop(ACTIVITY_KEY, None) is not None
        if self._classifier and not self._custom_keys["activity"] and not is_named:
            activity = self._classifier.classify_event(attributes)
            if activity and activity != attributes.get(NAME_KEY):
                return activity
        return self._extract_field(attributes, "activity", NAME_KEY)

    def _extract_field(self, attributes: Attributes, role: str, standard_key: str) -> str | None:
        """Return the joined values of the custom keys of `role`, or else pop the value of `standard_key`."""
        keys = self._custom_keys[role]
        custom_value = keys and " ".join(str(attributes[key]) for key in keys if key in attributes)
        return custom_value or _pop_text(attributes, standard_key)

    def _read_attributes(self, parent: Element, prefix: str = "", is_list: bool = False) -> Attributes:
        """Read the attribute elements in `parent`, flattened to names such as `outer›inner` and `list›1›item`."""
        attributes: Attributes = {}
        parsers_by_tag = self._parsers_by_tag
        if len(prefix) > MAX_NESTED_NAME_LENGTH:
            raise InputError(
                f"the keys of a nested attribute exceed the limit of {MAX_NESTED_NAME_LENGTH:,} characters in total",
                get_line_number(parent),
            )
        for position, element in enumerate(parent, 1):
            parse = parsers_by_tag.get(element.tag)
            if parse is None and element.tag not in (self._list_tag, self._container_tag):
                if prefix and get_local_name(element) == "values":
                    attributes |= self._read_attributes(element, prefix, is_list=True)
                continue
            name, text = element.get("key", ""), element.get("value")
            if is_list and name == ITEM_KEY:
                name = prefix.removesuffix(NESTING_SEPARATOR)
            elif prefix:
                name = f"{prefix}{position}{NESTING_SEPARATOR}{name}" if is_list else prefix + name
            if text and is_export_marker(text) and name != NAME_KEY and not (text == "NaN" and parse is float):
                text = None  # pandas writes `nan` for no value, whereas `NaN` is a float of the standard
            if parse and text is not None and (text or parse is str):
                try:
                    value = parse(text)
                except ValueError, KeyError, InputError:
                    if is_missing_marker(text):
                        continue
                    if name == TIME_KEY or (parse is self._parse_time and not text[:1].isalpha()):
                        raise InputError(
                            f"{text[:60]!r} in the attribute {name!r} is not a valid date", get_line_number(element)
                        ) from None
                    value = text  # such as <int value="n/a">
                if name in attributes:
                    add_attribute(attributes, name, value)
                else:  # the common case, without the cost of a call
                    attributes[name] = value
            if len(element):
                has_direct_items = element.tag == self._list_tag and element.find("{*}values") is None
                attributes |= self._read_attributes(element, name + NESTING_SEPARATOR, has_direct_items)
        return attributes


def _pop_text(attributes: Attributes, name: str) -> str | None:
    """Remove the attribute `name`, and return its last value as text."""
    value = attributes.pop(name, None)
    return value if value is None or isinstance(value, str) else str(to_value_list(value)[-1])
