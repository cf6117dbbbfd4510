"""Read cases from XES, MXML, JSON or a table in memory, such as the input of `predict` or of a SPARQL function."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace

from kgstore.errors import InputError
from kgstore.readers.attributes import Attributes
from kgstore.readers.event_logs.event_log import Case, EventLog
from kgstore.readers.event_logs.log_table import LogTableReader
from kgstore.readers.event_logs.xes import deduplicate_case_ids, iter_log_chunks, read_xes
from kgstore.readers.file_signatures import has_markup_table, has_xml_signature, normalize_file_head
from kgstore.readers.json_lines import read_json_lines
from kgstore.readers.options import DEFAULT_READ_OPTIONS, ReadOptions
from kgstore.readers.privacy import PrivacyFilter, PrivacyReport
from kgstore.readers.tables.columns import log_skipped_rows
from kgstore.readers.tables.table import build_table_from_records, format_cell, read_table


def has_json_cases(content: bytes) -> bool:
    """Return whether `content` appears to be JSON with one case per record, as opposed to one event per record."""
    is_json = normalize_file_head(content[:400]).startswith((b"{", b"["))
    return is_json and re.search(rb'"events"\s*:', content) is not None


def read_cases(
    content: bytes,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    report: PrivacyReport | None = None,
    with_attributes: bool = True,
) -> list[tuple[str, Case | InputError]]:
    """Detect the format of `content`, and return each case's id with the case or the error that invalidates it.

    The privacy options in `options` are applied, and their observations are added to `report`. `with_attributes`
    is passed to `parse_json_case`.
    """
    if has_xml_signature(content) and not has_markup_table(content):
        privacy_filter = PrivacyFilter(options, report=report)
        chunks = iter_log_chunks(io.BytesIO(content))
        cases = [case for chunk in chunks for case in read_xes(chunk, privacy_filter).cases]
        deduplicate_case_ids(cases)
        return [(case.id, case) for case in cases]
    if has_json_cases(content):
        return list(_iter_json_cases(content, options, report, with_attributes))
    table = read_table(content, options)
    results = LogTableReader(table, PrivacyFilter(options, report=report)).read_cases() if table.line_numbers else []
    log_skipped_rows(table)
    return results


def read_log(
    content: bytes, options: ReadOptions = DEFAULT_READ_OPTIONS, report: PrivacyReport | None = None
) -> EventLog:
    """Read `content` like `read_cases`, but raise the first error, and make the case ids unique."""
    cases = require_valid_cases(read_cases(content, options, report, with_attributes=False))
    deduplicate_case_ids(cases)
    return EventLog(cases)


def require_valid_cases(results: list[tuple[str, Case | InputError]]) -> list[Case]:
    """Return the cases in `results`, the output of `read_cases`. Raise the first error among them."""
    for _, case in results:
        if isinstance(case, InputError):
            raise case
    return [case for _, case in results if isinstance(case, Case)]


def parse_json_case(
    value: object,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    report: PrivacyReport | None = None,
    with_attributes: bool = True,
) -> Case:
    """Convert a decoded JSON `value` to a case. It is a list of events, or an object with `events` and optionally `id`.

    An event is an activity name, or an object with the same keys as the columns of a log table. If
    `with_attributes`, the other keys of `value` that have a text, a number or a Boolean are the case's attributes.

    >>> [event.activity for event in parse_json_case({"id": 7, "events": ["Order", {"activity": "Pay"}]}).events]
    ['Order', 'Pay']
    """
    case_id, events = (format_cell(value.get("id")), value.get("events")) if isinstance(value, dict) else ("", value)
    if not isinstance(events, list):
        raise InputError('expected a list of events, as in ["Order", "Pay"] or [{"activity": "Order"}]')
    if not events:
        return Case(case_id)
    table = build_table_from_records((0, {"activity": event} if isinstance(event, str) else event) for event in events)
    table.raise_first_error()
    privacy_filter = PrivacyFilter(replace(options, case_gap=None, case_window=None), report=report)
    cases = require_valid_cases(LogTableReader(table, privacy_filter).read_cases(default_case_id=case_id or "1"))
    if not cases:  # all of its rows only recorded routing
        return Case(case_id)
    if len(cases) > 1:
        raise InputError(f"the events belong to several cases ({cases[0].id!r}, {cases[1].id!r}); pass one at a time")
    if with_attributes and isinstance(value, dict):
        attributes: Attributes = {
            name: cell for name, cell in value.items() if name != "id" and isinstance(cell, str | int | float)
        }
        cases[0].attributes |= privacy_filter.filter_attributes(attributes, "case:")
    return cases[0]


def _iter_json_cases(
    content: bytes, options: ReadOptions, report: PrivacyReport | None, with_attributes: bool
) -> Iterator[tuple[str, Case | InputError]]:
    for position, (line_number, value) in enumerate(read_json_lines(content), 1):
        case_id = (format_cell(value.get("id")) if isinstance(value, dict) else "") or str(position)
        try:
            case = (
                value
                if isinstance(value, InputError)
                else replace(parse_json_case(value, options, report, with_attributes), id=case_id)
            )
        except InputError as error:
            case = InputError(error.cause, line_number)
        yield case_id, case
