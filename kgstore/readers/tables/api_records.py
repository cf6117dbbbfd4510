"""Extract the records from the JSON that an API returns, such as `{"total": 2, "issues": [...]}`."""

import re
from collections.abc import Iterable, Iterator, Set
from itertools import chain

from kgstore.readers.attributes import NESTING_SEPARATOR
from kgstore.readers.limits import MAX_NESTING_DEPTH
from kgstore.readers.tables.headers import compute_header_key

type _JsonObject = dict[str, object]

# The keys under which APIs list their records, in descending priority.
_RECORD_LIST_KEYS = (
    *("issues", "tickets", "incidents", "requests", "workItems", "result", "results", "records", "value", "values"),
    *("data", "items", "nodes", "edges", "hits", "rows", "entries", "content", "elements", "list", "Ticket"),
)
_SINGLE_RECORD_KEYS = ("ticket", "issue", "incident", "request", "result", "data")
# The header keys of paging and status fields, which do not make a wrapper a record.
_METADATA_KEY = re.compile(
    r".*(count|total|page|cursor|token|size|limit|offset|results|link|links|url).*|start|startat|end|endtime|sort|order"
    r"|status|code|message|success|ok|done|expand|self|next|previous|islast|hasmore|endofstream|kind|object|took|query"
)
_TOTAL_KEYS = ("total", "totalSize", "total_count", "totalCount", "count")
_FIELD_CONTAINER_KEYS = ("fields", "_source", "node")  # of Jira and Azure DevOps, Elasticsearch, and GraphQL
_DISPLAY_KEYS = ("displayName", "name", "value")
_LINK_KEYS = frozenset({"self", "expand", "avatarUrls", "iconUrl", "imageUrl", "_links"})
_AZURE_PREFIX = re.compile(r"^(System|Custom|Microsoft\.VSTS\.\w+)\.")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MAX_WRAPPER_DEPTH = 6


def unwrap_records(
    values: Iterable[tuple[int, object]], known_keys: Set[str], notes: list[str]
) -> Iterator[tuple[int, object]]:
    """Yield the records in `values`, the top-level JSON values with their line numbers.

    The records of a wrapper have their position in the file instead of a line number. `known_keys` are the header keys
    that identify a record. What the user should know about the wrappers is appended to `notes`.
    """
    # An option that names a column such as `fields›summary` requires the nesting as it is.
    keeps_fields = any(key.startswith("fields") and key != "fields" for key in known_keys)
    record_count, list_name, declared_total = 0, "", 0
    for line_number, value in values:
        if not isinstance(value, dict) or not (wrapped := _find_records(value, known_keys)):
            yield line_number, _simplify_record(value, keeps_fields)
            continue
        list_name, records = wrapped
        totals = (total for key in _TOTAL_KEYS if isinstance(total := value.get(key), int))
        declared_total = max(declared_total, next(totals, 0))
        for record in records:
            record_count += 1
            yield record_count, _simplify_record(record, keeps_fields)
    if list_name:
        notes.append(
            f"The records are those under {list_name!r}."
            + (f" The file has {record_count:,} of {declared_total:,}." if declared_total > record_count else "")
        )


def _find_records(wrapper: _JsonObject, known_keys: Set[str], depth: int = 0) -> tuple[str, list[object]] | None:
    """Return the path and the items of the list of records in `wrapper`, or None if it is itself a record."""
    containers = {key: value for key, value in wrapper.items() if isinstance(value, dict | list)}
    if not containers or depth > _MAX_WRAPPER_DEPTH:
        return None
    header_keys = map(compute_header_key, wrapper.keys() - containers.keys())
    field_keys = [key for key in header_keys if not _METADATA_KEY.fullmatch(key)]
    if not known_keys.isdisjoint(field_keys):
        return None
    lists = {
        key: value
        for key, value in containers.items()
        if isinstance(value, list) and (isinstance(value[0], dict) if value else key in _RECORD_LIST_KEYS)
    }
    if key := next((key for key in _RECORD_LIST_KEYS if key in lists), None):
        return key, lists[key]
    if field_keys:
        return None
    if len(lists) == 1:
        return next(iter(lists.items()))
    for key, child in containers.items():
        if isinstance(child, dict):
            if wrapped := _find_records(child, known_keys, depth + 1):
                return f"{key}{NESTING_SEPARATOR}{wrapped[0]}", wrapped[1]
            if key in _SINGLE_RECORD_KEYS and len(wrapper) == 1:
                return key, [child]
    return None


def _simplify_record(record: object, keeps_fields: bool) -> object:
    """Give `record` the columns that the same application's CSV export has."""
    if not isinstance(record, dict) or dict not in map(type, record.values()):
        return record
    metadata = record.get("attributes")
    if isinstance(metadata, dict) and metadata.keys() == {"type", "url"}:  # Salesforce's, also in nested records
        record = {key: _simplify_record(value, keeps_fields) for key, value in record.items() if key != "attributes"}
    containers = ((key, child) for key in _FIELD_CONTAINER_KEYS if isinstance(child := record.get(key), dict))
    container_key, fields = next(containers, ("", {}))
    is_envelope = container_key != "node" or record.keys() <= {"node", "cursor"}
    if not container_key or not is_envelope or keeps_fields:
        return {key: _select_display_value(value) for key, value in record.items()}
    simplified = {key: value for key, value in record.items() if key != container_key and key not in _LINK_KEYS}
    for key, value in fields.items():
        name = _AZURE_PREFIX.sub("", key)
        if container_key == "fields":
            value = _simplify_field(value)
        if name == "Id" and value == record.get("id"):
            continue
        simplified[f"{container_key}{NESTING_SEPARATOR}{key}" if name in simplified else name] = value
    return simplified


def _select_display_value(value: object) -> object:
    """Reduce a field of ServiceNow, such as `{"display_value": "Closed", "value": "7"}`, to one value."""
    if not isinstance(value, dict) or len(value) < 2 or not value.keys() <= {"display_value", "value", "link"}:
        return value
    stored_value = value.get("value")
    is_time = isinstance(stored_value, str) and _ISO_DATE.match(stored_value)  # its display depends on the locale
    return stored_value if is_time else value.get("display_value") or stored_value


def _simplify_field(value: object, depth: int = 0) -> object:
    """Give each object in a field of Jira or Azure DevOps its name as its own value, and drop its links."""
    if depth > MAX_NESTING_DEPTH:  # `flatten_value` reports it
        return value
    if isinstance(value, list):
        return [_simplify_field(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "doc" and "content" in value:
        return "".join(_iter_document_text(value)).strip()
    display_key = next((key for key in _DISPLAY_KEYS if isinstance(value.get(key), str)), None)
    return {
        "" if key == display_key else key: _simplify_field(child, depth + 1)
        for key, child in value.items()
        if key not in _LINK_KEYS
    }


def _iter_document_text(document: _JsonObject) -> Iterator[str]:
    """Yield the text of a rich-text field in the Atlassian Document Format, with a line break after each block."""
    pending: list[object] = [document]
    while pending:
        if isinstance(node := pending.pop(), str):
            yield node
        elif isinstance(node, dict):
            attributes = node["attrs"] if isinstance(node.get("attrs"), dict) else {}
            children = node["content"] if isinstance(node.get("content"), list) else []
            line_break = "\n" if node.get("type") in ("paragraph", "heading", "codeBlock", "hardBreak") else ""
            text = node.get("text") or attributes.get("text") or attributes.get("url")
            pending.extend(chain([line_break], reversed(children), [text]))
