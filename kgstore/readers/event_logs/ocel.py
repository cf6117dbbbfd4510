"""Read object-centric event logs in OCEL 2.0 (JSON, XML and SQLite) and OCEL 1.0 (JSON and XML).

Every encoding is first converted to a *document* with the structure of OCEL 2.0's JSON, so one reader serves all.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import date

from kgstore.errors import InputError
from kgstore.readers.attributes import XSD_BOOLEANS, Attributes, AttributeValue, add_attribute
from kgstore.readers.event_logs.event_log import Case, Event
from kgstore.readers.event_logs.object_centric import (
    UNKNOWN_OBJECT_TYPE,
    HistoryEntry,
    ObjectCentricLog,
    flatten_history,
)
from kgstore.readers.event_logs.ocel_1 import convert_ocel_1_json, convert_ocel_1_xml, is_ocel_1_xml
from kgstore.readers.event_logs.xes_header import NAME_KEY
from kgstore.readers.file_signatures import SQLITE_SIGNATURE, has_xml_signature
from kgstore.readers.json_lines import JsonObject, read_json
from kgstore.readers.limits import MAX_VALUE_BYTES, check_json_density, translate_memory_error
from kgstore.readers.missing_values import is_export_marker
from kgstore.readers.passwords import redact_event_passwords, redact_password_attributes
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.table import format_cell
from kgstore.readers.times import TimeParser
from kgstore.readers.unsupported_formats import UnsupportedFormat
from kgstore.readers.xml import Element, parse_xml
from kgstore.text.messages import format_count, format_truncated_list

_TYPES_BY_SQL_TYPE = {
    "INTEGER": "integer",
    "BIGINT": "integer",
    "REAL": "float",
    "BOOLEAN": "boolean",
    "TIMESTAMP": "time",
}
_SKIPPED_ROWS_KEY = "kgstore:skippedRows"  # in a document: the number of SQLite rows whose event or object is missing
_INITIAL_VALUE_DATE = date(1970, 1, 1)  # the standard dates the initial value of an object's attribute with it


@translate_memory_error()
def read_ocel(content: bytes, privacy_filter: PrivacyFilter) -> ObjectCentricLog:
    """Detect the encoding of the OCEL file `content` and read it, applying `privacy_filter`."""
    try:
        if content.startswith(SQLITE_SIGNATURE):
            document = _convert_sqlite(content)
        elif has_xml_signature(content):
            document = _convert_xml(parse_xml(content))
        else:
            check_json_density(content)
            document = read_json(content)
        if "ocel:events" in document:
            document = convert_ocel_1_json(document)
        return _DocumentReader(document, privacy_filter).read_log()
    except sqlite3.Error as error:
        raise InputError(f"not an OCEL 2.0 database: {error}") from None
    except KeyError as error:
        raise InputError(f"not an OCEL log: {error} is missing") from None
    except AttributeError, TypeError:
        raise InputError("not an OCEL log: a field of an event or object has the wrong type") from None


class _DocumentReader:
    """Convert a document to records. Malformed input raises KeyError, AttributeError or TypeError."""

    def __init__(self, document: JsonObject, privacy_filter: PrivacyFilter) -> None:
        self._document = document
        self._privacy_filter = privacy_filter
        self._parse_time = TimeParser(privacy_filter.options).parse_time
        self._declared_types = {
            (kind, format_cell(declaration["name"]), attribute["name"]): attribute.get("type")
            for kind in ("event", "object")
            for declaration in document.get(f"{kind}Types") or ()
            for attribute in declaration.get("attributes") or ()
        }

    def read_log(self) -> ObjectCentricLog:
        objects = {case.id: case for case in map(self._read_object, self._index_entries("objects").values())}
        events = {event_id: self._read_event(entry) for event_id, entry in self._index_entries("events").items()}
        log = ObjectCentricLog.from_unsorted_events(list(objects.values()), events)
        listed_count = len(objects)
        for record in log.list_records():
            for object_id, _ in record.objects:  # real logs refer to objects that they do not list
                objects.setdefault(object_id, Case(object_id, object_type=UNKNOWN_OBJECT_TYPE))
        log.objects = list(objects.values())
        if unlisted_ids := [repr(object_id[:60]) for object_id in list(objects)[listed_count:]]:
            log.notes.append(
                f"refers to {format_count(len(unlisted_ids), 'object')} that it does not list, stored with the type "
                f"'{UNKNOWN_OBJECT_TYPE}': {format_truncated_list(unlisted_ids, 5)}"
            )
        if skipped_count := self._document.get(_SKIPPED_ROWS_KEY):
            log.notes.append(f"has {format_count(skipped_count, 'row')} for an unlisted event or object, left out")
        return log

    def _index_entries(self, section: str) -> dict[str, JsonObject]:
        """Return the entries of `section` ("events" or "objects") by id. Identical duplicates are tolerated."""
        entries: dict[str, JsonObject] = {}
        for entry in self._document[section]:
            if entries.setdefault(entry_id := format_cell(entry["id"]), entry) != entry:
                raise InputError(f"two different {section} have the id {entry_id!r}")
        return entries

    def _read_event(self, entry: JsonObject) -> Event:
        attributes: Attributes = {}
        for attribute in entry.get("attributes") or ():
            if _has_value(attribute):
                add_attribute(attributes, format_cell(attribute["name"]), self._parse_value("event", entry, attribute))
        time = self._parse_time(format_cell(entry["time"])) if entry.get("time") else None
        event = Event(self._filter_name(entry["type"], ""), time, objects=self._read_relationships(entry))
        event.attributes = self._privacy_filter.filter_attributes(attributes)
        redact_event_passwords([event])
        return event

    def _read_object(self, entry: JsonObject) -> Case:
        histories: defaultdict[str, list[HistoryEntry]] = defaultdict(list)
        for attribute in entry.get("attributes") or ():
            if _has_value(attribute):
                has_time = attribute.get("time") not in (None, "", "0")
                time = self._parse_time(format_cell(attribute["time"])) if has_time else None
                valid_from = time if time and time.date() > _INITIAL_VALUE_DATE else None
                histories[format_cell(attribute["name"])].append(
                    HistoryEntry(valid_from, self._parse_value("object", entry, attribute))
                )
        attributes: Attributes = {}
        for name, history in histories.items():
            attributes |= flatten_history(name, history)
        attributes = self._privacy_filter.filter_attributes(attributes, "case:")
        redact_password_attributes(attributes)
        return Case(
            self._filter_name(entry["id"], "case:"),
            attributes=attributes,
            object_type=format_cell(entry["type"]) or UNKNOWN_OBJECT_TYPE,
            objects=self._read_relationships(entry),
        )

    def _read_relationships(self, entry: JsonObject) -> tuple[tuple[str, str], ...]:
        return tuple(
            (self._filter_name(link["objectId"], "case:"), format_cell(link.get("qualifier")))
            for link in entry.get("relationships") or ()
        )

    def _filter_name(self, name: object, prefix: str) -> str:
        """Apply the privacy options to an activity or, with `prefix` "case:", an object id, as they apply in XES."""
        return str(self._privacy_filter.filter_attributes({NAME_KEY: format_cell(name)}, prefix)[NAME_KEY])

    def _parse_value(self, kind: str, entry: JsonObject, attribute: JsonObject) -> AttributeValue:
        """Convert the value of `attribute` to its declared type. A value that does not fit that type stays text."""
        declared_type = attribute.get("type") or self._declared_types.get(
            (kind, format_cell(entry["type"]), attribute["name"])
        )
        text = format_cell(value := attribute["value"])
        with suppress(ValueError, KeyError, InputError):
            if declared_type in ("time", "date"):
                return self._parse_time(text)
            if declared_type == "boolean":
                return XSD_BOOLEANS[text.lower()]
            if declared_type in ("integer", "float"):
                return int(text) if declared_type == "integer" else float(text)
        return value if declared_type is None and isinstance(value, int | float) else text


def _has_value(attribute: JsonObject) -> bool:
    """Return whether `attribute` has a value other than null, NaN, or the text that pandas writes for those."""
    value = attribute.get("value")
    return value is not None and value == value and not (isinstance(value, str) and is_export_marker(value))


def _convert_xml(root: Element) -> JsonObject:
    if is_ocel_1_xml(root):
        return convert_ocel_1_xml(root)
    tags = {"eventTypes": "event-type", "objectTypes": "object-type", "events": "event", "objects": "object"}
    return {
        section: list(map(_convert_xml_entry, root.iterfind(f"{{*}}{tag}s/{{*}}{tag}")))
        for section, tag in tags.items()
    }


def _convert_xml_entry(element: Element) -> JsonObject:
    attributes = [{**child.attrib, "value": child.text} for child in element.iterfind("{*}attributes/{*}attribute")]
    relationships = [
        {"objectId": link.attrib["object-id"], "qualifier": link.get("qualifier")}
        for link in element.iterfind("{*}objects/*")
    ]
    return {**element.attrib, "attributes": attributes, "relationships": relationships}  # type: ignore[dict-item]


def _convert_sqlite(content: bytes) -> JsonObject:
    with closing(sqlite3.connect(":memory:")) as database:
        # Bytes 18 and 19 of the header select the journal mode. An in-memory database cannot be in WAL mode.
        database.deserialize(content[:18] + b"\1\1" + content[20:])
        database.execute("PRAGMA trusted_schema = OFF")
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)  # a generated column can have any size
        database.row_factory = sqlite3.Row
        tables = {name.lower() for (name,) in database.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}
        if {"events", "objects", "relations"} <= tables:
            raise UnsupportedFormat("pm4py's SQLite encoding of OCEL 1.0", "export it as JSON or XML").create_error()

        def iter_rows(table: str) -> Iterator[JsonObject]:
            if table.lower() not in tables:  # views are excluded, because their queries might not terminate
                raise sqlite3.Error(f"it has no table {table!r}")
            return map(dict, database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""'))))

        document: JsonObject = {_SKIPPED_ROWS_KEY: 0}
        for kind, link_source, link_target in (("event", "event", "object"), ("object", "source", "target")):
            entries = {
                row["ocel_id"]: {"id": row["ocel_id"], "type": row["ocel_type"], "attributes": [], "relationships": []}
                for row in iter_rows(kind)
            }
            document |= {f"{kind}s": list(entries.values()), f"{kind}Types": []}
            # Each type has a table for its attributes.
            type_rows = {str(row["ocel_type_map"]).lower(): row for row in iter_rows(f"{kind}_map_type")}
            for type_row in type_rows.values():
                table = f"{kind}_{type_row['ocel_type_map']}"
                declarations = [
                    {"name": name, "type": _TYPES_BY_SQL_TYPE.get(sql_type.upper())}
                    for name, sql_type in database.execute("SELECT name, type FROM pragma_table_info(?)", (table,))
                ]
                document[f"{kind}Types"].append({"name": type_row["ocel_type"], "attributes": declarations})
                for row in iter_rows(table):
                    if entry := entries.get(row["ocel_id"]):
                        _add_attribute_row(entry, row)
                    else:
                        document[_SKIPPED_ROWS_KEY] += 1
            for row in iter_rows(f"{kind}_object"):
                if entry := entries.get(row[f"ocel_{link_source}_id"]):
                    link = {"objectId": row[f"ocel_{link_target}_id"], "qualifier": row["ocel_qualifier"]}
                    entry["relationships"].append(link)
                else:
                    document[_SKIPPED_ROWS_KEY] += 1
        return document


def _add_attribute_row(entry: JsonObject, row: JsonObject) -> None:
    """Add the values in `row` to `entry`. A row with `ocel_changed_field` updates only that attribute."""
    entry["time"], changed_field = row.get("ocel_time"), row.get("ocel_changed_field")
    names = [changed_field] if changed_field else [name for name in row if not name.startswith("ocel_")]
    entry["attributes"] += [{"name": name, "time": entry["time"], "value": row[name]} for name in names]
