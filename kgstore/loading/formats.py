"""Detect the format of an input file from its content. The file name's suffix is used only to resolve ambiguity.

The format names are the values of `kgstore load --as`. Tables take two steps: `detect_format` returns `ANY_TABLE`, and
after parsing, `detect_table_format` decides from the columns whether the table has events, tickets or templates.
"""

import re
from pathlib import PurePosixPath

from kgstore.readers.delimited_triples import find_triple_header
from kgstore.readers.event_logs.mxml import MXML_ROOT
from kgstore.readers.file_signatures import PARQUET_SIGNATURE, SQLITE_SIGNATURE, has_markup_table, normalize_file_head
from kgstore.readers.options import ReadOptions
from kgstore.readers.rdf import RDF_SYNTAXES
from kgstore.readers.tables.columns import ColumnRoles
from kgstore.readers.tables.headers import (
    LOG_HEADERS,
    TEMPLATE_HEADERS,
    TICKET_HEADERS,
    collect_known_header_keys,
    compute_header_key,
)
from kgstore.readers.tables.table import Table
from kgstore.readers.times import is_date_text
from kgstore.readers.unsupported_formats import find_unsupported_binary_format, find_unsupported_text_format
from kgstore.readers.xml import find_root_name

MODEL_FORMATS = ("bpmn", "pnml", "epml", "signavio", "sap-sam", "graphs")
TABLE_FORMATS = ("log", "tickets", "templates", "table")
FORMATS = (*MODEL_FORMATS, "xes", "mxml", "ocel", *TABLE_FORMATS, "triples", *RDF_SYNTAXES)
ANY_TABLE = "any table"

TABLE_SUFFIXES = ("csv", "tsv", "xlsx", "xlsm", "xls", "parquet", "jsonl", "ndjson")
_GENERIC_SUFFIXES = ("", "txt", "tab", "dat", "del", "log", "json")  # a file with one of these might be a table
_FORMATS_BY_SUFFIX = {
    **{name: name for name in ("bpmn", "pnml", "epml", "xes", "mxml", *RDF_SYNTAXES)},
    **{"bpmn2": "bpmn", "owl": "rdf", "jsonocel": "ocel", "xmlocel": "ocel"},
}
_FORMATS_BY_XML_ROOT = {"pnml": "pnml", "epml": "epml", "RDF": "rdf", MXML_ROOT: "mxml"}
_JSON_PATTERNS_BY_FORMAT = {  # the first match wins
    "jsonld": r'"@(context|id|graph)"\s*:',
    "signavio": r'"childShapes"\s*:|"stencil"\s*:\s*\{',
    "ocel": r'"(objectTypes|eventTypes|ocel:[\w-]+|objectId)"\s*:',
    "graphs": r'"nodes"\s*:\s*\{',
    "log": r'"events"\s*:\s*\[',
}
_RESOURCE = r"(?:<[^<>\n]*+>|_:[^\s<]++)"  # an IRI or a blank node
_QUAD_LINE = re.compile(rf'{_RESOURCE}\s*<[^<>]*+>\s*(?:{_RESOURCE}|"(?:[^"\\]|\\.)*+"\S*+)\s*{_RESOURCE}?\s*\.?\s*')
_TURTLE_START = re.compile(
    rf"(?:@prefix|prefix)\s+\S*:\s*<|(?:@base|base|graph)\s*<|@?version\s+\"|{_RESOURCE}\s*(?:<[^<>\s]*:|[a{{]\s)",
    re.IGNORECASE,
)


def get_suffix(name: str) -> str:
    """Return the lower-case suffix of the file `name`, ignoring a compression suffix.

    >>> get_suffix("Orders.CSV.gz")
    'csv'
    """
    return PurePosixPath(re.sub(r"\.(gz|bz2|xz|zst)$", "", name.lower())).suffix[1:]


def detect_format(name: str, head: bytes, is_explicit: bool, options: ReadOptions) -> str | None:
    """Return one of `FORMATS`, `ANY_TABLE` or None for the file `name`, whose decompressed content starts with `head`.

    `is_explicit` means that the user named this file, so it is assumed to be data even without clear evidence. A format
    that is recognised and not supported raises `InputError` if the file is explicit or has the suffix of a data file.
    """
    suffix = get_suffix(name)
    if head.startswith(SQLITE_SIGNATURE):
        return "ocel" if is_explicit or b"event_map_type" in head or suffix == "sqlite" else None
    if head.startswith(PARQUET_SIGNATURE):
        return ANY_TABLE if is_explicit or suffix in (*TABLE_SUFFIXES, *_GENERIC_SUFFIXES) else None
    text, root_name = normalize_file_head(head).decode(errors="replace"), find_root_name(head)
    if format_name := _detect_xml_format(root_name, text, suffix):
        return format_name
    if has_markup_table(head) and (is_explicit or suffix in TABLE_SUFFIXES):
        return ANY_TABLE
    if unsupported := find_unsupported_binary_format(head, suffix) or find_unsupported_text_format(head):
        if is_explicit or suffix in _FORMATS_BY_SUFFIX or suffix in TABLE_SUFFIXES:
            raise unsupported.create_error()
        return None
    format_name = _detect_json_format(text) or _detect_text_format(text, suffix, options)
    if format_name in ("signavio", "graphs") and suffix in ("js", "html", "md"):
        return None
    if format_name or suffix in _FORMATS_BY_SUFFIX:
        return format_name or _FORMATS_BY_SUFFIX[suffix]
    could_be_table = is_explicit or suffix in (*TABLE_SUFFIXES, *_GENERIC_SUFFIXES)
    return ANY_TABLE if could_be_table and not root_name else None


def _detect_xml_format(root_name: str | None, text: str, suffix: str) -> str | None:
    if root_name == "definitions":  # also the root of WSDL, DMN and CMMN
        return "bpmn" if re.search(r"(?i)xmlns[^=]*=.[^\"']*bpmn|<process\b", text) and suffix != "dmn" else None
    if root_name == "log":
        if re.search(r"<(object-types|event-types|objects|events)\b|<global scope=.(log|object)\b", text):
            return "ocel"
        return "xes" if re.search(r"xes|<(\w+:)?(trace|classifier)\b|key=.concept:name", text) else None
    return _FORMATS_BY_XML_ROOT.get(root_name or "")


def _detect_json_format(text: str) -> str | None:
    matching_formats = (name for name, pattern in _JSON_PATTERNS_BY_FORMAT.items() if re.search(pattern, text))
    return next(matching_formats, None) if text.startswith(("{", "[")) else None


def _detect_text_format(text: str, suffix: str, options: ReadOptions) -> str | None:
    """Detect the Turtle family of RDF syntaxes, SAP-SAM's CSV, and delimited triples."""
    lines = [line for line in map(str.strip, re.split("[\r\n]", text)[:-1] or [text]) if line]  # the last is truncated
    if not lines:
        return None
    statements = [line for line in lines[:500] if not line.startswith("#")]
    if statements and _TURTLE_START.match(statements[0]) and suffix not in ("rq", "ru", "sparql"):
        if suffix in ("ttl", "trig", "n3"):
            return suffix
        if all(map(_QUAD_LINE.fullmatch, statements)):
            return "nq" if statements[0].endswith(".") else "triples"
        return suffix if suffix in ("nt", "nq") and not re.match("(?i)@|prefix|base", statements[0]) else "trig"
    if "modeljson" in map(compute_header_key, re.split("[,;\t]", lines[0][:1000])):
        return "sap-sam"
    if find_triple_header("\n".join(lines)) and not options.get_column_names("activity_column"):
        return "triples"
    # Three tab-separated columns are triples, unless there is evidence of an event log or a table of tickets.
    rows = [line.split("\t") for line in lines[:50]]
    if all(len(row) == 3 for row in rows[:5]) and suffix in (*_GENERIC_SUFFIXES, "tsv", "csv", "triples"):
        has_header = sum(compute_header_key(cell) in collect_known_header_keys(options) for cell in rows[0]) >= 2
        has_dates = all(any(map(is_date_text, row)) for row in rows[1:] or rows)
        if not has_header and not has_dates and not options.get_column_names("activity_column"):
            return "triples"
    return None


def detect_table_format(table: Table, options: ReadOptions) -> str | None:
    """Return the one of `TABLE_FORMATS` that the columns of `table` and `options` indicate, or None."""
    log_roles, ticket_roles, template_roles = (
        ColumnRoles(table, role_headers, options) for role_headers in (LOG_HEADERS, TICKET_HEADERS, TEMPLATE_HEADERS)
    )
    if options.case_interval or any(log_roles.explicit_columns[role] for role in ("case", "activity", "time")):
        return "log"
    # Each of these is a list of column indexes.
    ids, summaries, descriptions = map(ticket_roles.find_candidates, ("id", "summary", "description"))
    cases, activities = map(log_roles.find_candidates, ("case", "activity"))
    names, texts = map(template_roles.find_candidates, ("template", "description"))
    if cases and activities and not (summaries and _has_unique_values(table, cases[0])):
        return "log"
    if names and texts and not summaries and len(table.headers) <= 3 and _has_unique_values(table, names[0]):
        # Tickets can have a template and a description too, but then the description usually comes first.
        keys = template_roles.header_keys
        has_template_layout = any(keys[index] != "description" for index in texts) or names < texts
        if "templatetext" in keys or (not ids and has_template_layout):
            return "templates"
    if summaries or (descriptions and not activities):
        return "tickets"
    if activities or (cases and cases != ids):
        return "log"
    return "tickets" if ids and sum(bool(ticket_roles.find_candidates(role)) for role in TICKET_HEADERS) > 1 else None


def _has_unique_values(table: Table, column_index: int) -> bool:
    return len(set(table.columns[column_index])) == len(table.line_numbers)
