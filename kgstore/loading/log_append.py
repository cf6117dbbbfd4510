"""`load --append`, which merges a new export into a stored log without duplicating events.

The store keeps a log's quads in blocks of whole cases, and only the blocks that contain a changed case are rewritten.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import chain

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.loading.context import LoadContext, ReadStatistics
from kgstore.loading.inputs import InputFile
from kgstore.loading.sketch import merge_sketches
from kgstore.mapping import iris
from kgstore.mapping.event_identity import preserve_event_iris
from kgstore.mapping.ledger_logs import LedgerLog
from kgstore.mapping.logs import LOGS, LogWriter, mint_case_iri
from kgstore.mapping.privacy_state import read_privacy_state
from kgstore.readers.attributes import AttributeValue, to_value_list
from kgstore.readers.event_logs.event_log import Case, Event, finalize_case
from kgstore.readers.event_logs.log_table import split_into_cases
from kgstore.readers.event_logs.object_centric import ObjectCentricLog
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.numbers import MAX_EXACT_FLOAT
from kgstore.store import SourceRecord
from kgstore.store.quad_block import QuadBlock

_ROW_NUMBER_HEADER = re.compile(r"column 1|unnamed: 0|index|row")  # row numbers differ between exports
_MIN_UNRELATED_ACTIVITIES = 3  # an export with fewer could continue any log


def find_append_target(context: LoadContext, file: InputFile) -> SourceRecord | None:
    """Return the stored log with the name of `file`, or else the only log in its collection.

    Return None if there is none, or if --append is neither passed nor saved. Passing it saves it for the collection.
    """
    collection = context.get_collection(file)
    if not collection.appends_logs:
        return None
    collection.effective_options["append"] = True
    logs = context.ledger.list_records(collection.name, LOGS)
    targets = [record for record in logs if record.source == file.source] or logs
    if len(targets) > 1:
        paths = ", ".join(record.source.path for record in targets[:5])
        raise InputError(
            f"the collection '{collection.name}' has several logs ({paths}); "
            "for --append, give the file the name of the log to append to"
        )
    if not targets and not context.options.name and context.ledger.list_records(kind=LOGS):
        context.summary.notes.append(
            f"'{collection.name}' is a new log. To append to an existing log, pass its collection as --name."
        )
    return targets[0] if targets else None


def _update_record(record: SourceRecord, sketch: bytes) -> SourceRecord:
    """Return the `record` of a log after appending an export with `sketch`. Its digest then matches no single file."""
    digest = record.digest and iris.compute_digest(record.digest, "appended")
    return replace(record, digest=digest, sketch=merge_sketches(record.sketch, sketch))


def append_cases(
    context: LoadContext,
    record: SourceRecord,
    sketch: bytes,
    cases: list[Case],
    options: ReadOptions,
    statistics: ReadStatistics,
) -> SourceContent | None:
    """Return the blocks that merge `cases`, with their `sketch`, into the log of `record`, or None if none is new."""
    writer, stored_log = LogWriter(context.base_iri, record.source), LedgerLog(context.transaction, record.source)
    if stored_log.is_object_centric:
        raise InputError(f"'{record.source}' is an object-centric log, so only OCEL can be appended to it")
    activities, stored_activities = collect_activities(cases), set(stored_log.activities_by_type.values())
    is_unrelated = len(activities) >= _MIN_UNRELATED_ACTIVITIES and activities.isdisjoint(stored_activities)
    if stored_activities and is_unrelated and not context.options.append:
        raise InputError(
            f"the collection appends to '{record.source}', which has none of this log's activities; "
            "use --name to load into another collection, or --append to append it nevertheless"
        )
    cases_by_block = stored_log.read_cases_by_block(
        None if options.case_interval else {mint_case_iri(writer.iri, case.id) for case in cases}
    )
    stored_cases = {case.id: case for block_cases in cases_by_block.values() for case in block_cases}
    stored_events = [event for case in stored_cases.values() for event in case.events]
    ignored = read_privacy_state(context.transaction, record.source.collection).inexact_columns
    if options.case_interval:  # new events can extend a stored case or bridge the gap between two, so split again
        events = _merge_events(stored_events, [event for case in cases for event in case.events], ignored)
        merged_cases = {case.id: case for case in split_into_cases(events, options)}
    else:
        ignored |= _find_case_columns(cases)
        merged_cases = stored_cases | {
            case.id: _merge_cases(stored_cases.get(case.id), case, ignored) for case in cases
        }
    stale_block_ids = {
        block_id
        for block_id, block_cases in cases_by_block.items()
        if any(_has_changed(case, merged_cases.get(case.id)) for case in block_cases)
    }
    retained_ids = {
        case.id for block_id in cases_by_block.keys() - stale_block_ids for case in cases_by_block[block_id]
    }
    if not (cases_to_write := [case for case in merged_cases.values() if case.id not in retained_ids]):
        return None
    statistics.record_counts["new cases"] = len(merged_cases.keys() - stored_cases.keys())
    statistics.record_counts["new events"] = sum(len(case.events) for case in merged_cases.values()) - len(
        stored_events
    )
    stale_blocks = [stored_log.blocks[block_id] for block_id in stale_block_ids]
    blocks = list(preserve_event_iris(map(QuadBlock.compress, writer.serialize_cases(cases_to_write)), stale_blocks))
    if new_activities := activities - stored_activities:
        blocks.append(QuadBlock.from_text(writer.serialize_event_types(new_activities)).compress())
    return SourceContent(_update_record(record, sketch), blocks, replaced_block_ids=stale_block_ids)


def append_object_log(
    context: LoadContext, record: SourceRecord, sketch: bytes, log: ObjectCentricLog, statistics: ReadStatistics
) -> SourceContent | None:
    """Return the blocks that merge `log` into the stored log of `record`, or None if it adds nothing.

    All blocks are rewritten, because the position of an event is counted from the start of the entire log.
    """
    ledger_log = LedgerLog(context.transaction, record.source)
    if not ledger_log.is_object_centric:
        raise InputError(f"'{record.source}' is not object-centric, so OCEL cannot be appended to it")
    stored_log = ledger_log.read_object_log()
    merged_log = stored_log.merge_log(log)
    blocks = LogWriter(context.base_iri, record.source).serialize_object_log(merged_log)
    if QuadBlock.concatenate(blocks).has_same_lines(ledger_log.read_quads()):
        return None
    statistics.record_counts["new objects"] = len(merged_log.objects) - len(stored_log.objects)
    statistics.record_counts["new events"] = len(merged_log.events) - len(stored_log.events)
    return SourceContent(_update_record(record, sketch), blocks, replaced_block_ids=ledger_log.blocks.keys())


def collect_activities(cases: list[Case]) -> set[str]:
    """Return the distinct activities of `cases`."""
    return {event.activity for case in cases for event in case.events}


def _find_case_columns(cases: list[Case]) -> set[str]:
    """Return the event attributes that are constant within each of `cases`, such as an order's current status.

    They can change between exports, so they do not identify an event. The result is empty if no case has several
    activities, which would show that, or if an event has no time to identify it instead.
    """
    events = [event for case in cases for event in case.events]
    if not all(event.time for event in events) or all(len(collect_activities([case])) < 2 for case in cases):
        return set()
    return {
        name
        for name in _collect_attribute_names(events)
        if all(
            event.attributes.get(name) == case.events[0].attributes.get(name) for case in cases for event in case.events
        )
    }


def _has_changed(stored: Case, merged: Case | None) -> bool:
    """Compare attributes by `repr`, so that NaN equals itself, and 1 differs from 1.0 and True."""
    return (
        merged is None
        or set(map(id, merged.events)) != set(map(id, stored.events))
        or repr(merged.attributes) != repr(stored.attributes)
    )


def _merge_cases(stored: Case | None, new: Case, ignored_columns: frozenset[str]) -> Case:
    if stored is None:
        return new
    merged = Case(new.id, _merge_events(stored.events, new.events, ignored_columns), stored.attributes | new.attributes)
    return finalize_case(merged, redact_passwords=False)  # both were redacted when they were read


def _merge_events(stored_events: list[Event], new_events: list[Event], ignored_columns: frozenset[str]) -> list[Event]:
    """Return the multiset union: an event that is stored twice and occurs three times in `new_events` is added once.

    Only the attributes that occur on both sides are compared, because exports can have different columns.
    """
    shared_names = _collect_attribute_names(stored_events) & _collect_attribute_names(new_events)
    attribute_names = sorted(shared_names - ignored_columns)

    def compute_event_key(event: Event) -> Hashable:
        values = (
            frozenset(map(_normalize_value, to_value_list(event.attributes.get(name, [])))) for name in attribute_names
        )
        resource = None if "resource" in ignored_columns else event.resource
        return event.activity, event.time, resource, event.lifecycle, *values

    unmatched_events = defaultdict(list)
    for event in stored_events:
        unmatched_events[compute_event_key(event)].append(event)
    added_events = []
    for event in new_events:
        if matches := unmatched_events.get(compute_event_key(event)):
            matches.pop()
        else:
            added_events.append(event)
    # A step that was running in one export and has ended in the other is one event, whichever export came first.
    remaining_events = list(chain.from_iterable(unmatched_events.values()))
    superseded_ids = _find_finished_steps(remaining_events, added_events) | _find_finished_steps(
        added_events, remaining_events
    )
    return [event for event in (*stored_events, *added_events) if id(event) not in superseded_ids]


def _find_finished_steps(events: list[Event], later_events: list[Event]) -> set[int]:
    """Return the `id()` of each of `events` that is a running step, and has its end time in one of `later_events`.

    A running step has no time, or has its start, which is an attribute, as its time. Its start identifies it.
    """

    def iter_starts(event: Event) -> Iterator[tuple[tuple[str, str | None, str], datetime | None]]:
        starts = {name: value for name, value in event.attributes.items() if isinstance(value, datetime)}
        return (((event.activity, event.lifecycle, name), starts.get(name)) for name in starts or [""])

    finished_counts = Counter(
        (step, start) for event in later_events for step, start in iter_starts(event) if event.time not in (None, start)
    )
    finished_ids = set()
    for event in events:
        for step, start in iter_starts(event):
            if event.time in (None, start) and finished_counts[step, start] > 0 and id(event) not in finished_ids:
                finished_counts[step, start] -= 1
                finished_ids.add(id(event))
    return finished_ids


def _collect_attribute_names(events: list[Event]) -> set[str]:
    return {name for event in events for name in event.attributes if not _ROW_NUMBER_HEADER.fullmatch(name)}


def _normalize_value(value: AttributeValue) -> Hashable:
    """Make a number equal to its text, because a single other cell can turn a numeric column into text."""
    if isinstance(value, datetime):
        return value
    try:
        return repr(float(value)) if abs(float(value)) < MAX_EXACT_FLOAT else str(value)
    except ValueError:
        return value
