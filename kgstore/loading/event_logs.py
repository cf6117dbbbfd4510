"""Load event logs. XES is streamed in chunks that are read in parallel; the other formats are read into memory."""

from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import get_case_identities
from kgstore.loading.context import LoadContext, ReadStatistics, TombstoneFilter, create_streamed_content
from kgstore.loading.inputs import InputFile
from kgstore.loading.log_append import append_cases, append_object_log, collect_activities, find_append_target
from kgstore.loading.sketch import compute_sketch
from kgstore.mapping.event_identity import preserve_event_iris
from kgstore.mapping.logs import LOGS, LogWriter
from kgstore.readers.attributes import NESTING_SEPARATOR
from kgstore.readers.event_logs.event_log import Case, EventLog
from kgstore.readers.event_logs.object_centric import ObjectCentricLog
from kgstore.readers.event_logs.ocel import read_ocel
from kgstore.readers.event_logs.xes import deduplicate_case_ids, iter_log_chunks, read_xes
from kgstore.readers.event_logs.xes_chunks import XesChunk
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import PrivacyFilter, PrivacyReport
from kgstore.runtime.parallel import map_parallel
from kgstore.store import Source, SourceRecord
from kgstore.store.quad_block import CompressedBlock, QuadBlock


def load_log(
    context: LoadContext, file: InputFile, read_log: Callable[[PrivacyFilter], tuple[str, EventLog | ObjectCentricLog]]
) -> Iterator[SourceContent]:
    """Yield the content that adds, replaces or appends to the log in `file`, unless the file is unchanged.

    `read_log` parses the file into memory, and returns a description of its format with the log.
    """
    collection, statistics = context.get_collection(file), ReadStatistics()
    digest = collection.compute_digest(file.compute_content_hash())
    target = find_append_target(context, file)
    if not target and not context.resolve_source(file, digest):
        return
    description, log = read_log(privacy_filter := PrivacyFilter(collection.read_options))
    collection.privacy_report.merge_report(privacy_filter.report)
    cases = context.tombstone_filter.filter_records(
        log.cases if isinstance(log, EventLog) else log.objects,
        partial(get_case_identities, collection.name),
        statistics,
    )
    if isinstance(log, EventLog):
        log.cases, sketch = cases, _compute_case_sketch(cases)
    else:
        context.summary.notes += [f"{file.display_path} {note}." for note in log.notes]
        log.retain_objects(cases)
        sketch = compute_sketch(f"{event_id} {event.activity}" for event_id, event in log.events.items())

    content: SourceContent | None
    if not target:
        blocks = _serialize_log(LogWriter(context.base_iri, file.source), log, statistics)
        blocks = preserve_event_iris(blocks, context.ledger.read_compressed_blocks(file.source).values())
        content = SourceContent(SourceRecord(file.source, LOGS, digest, sketch), blocks)
    elif isinstance(log, EventLog):
        content = append_cases(context, target, sketch, cases, collection.read_options, statistics)
    else:
        content = append_object_log(context, target, sketch, log, statistics)
    if content:
        yield from context.emit_content(file, description, content, statistics)
    else:
        context.summary.unchanged += 1
        context.record_file(file, f"{description}; no new event", statistics)


def load_ocel(context: LoadContext, file: InputFile) -> Iterator[SourceContent]:
    """Yield the content of the object-centric log in `file`, unless the file is unchanged."""
    return load_log(context, file, lambda privacy_filter: ("OCEL", read_ocel(file.read_content(), privacy_filter)))


def load_xes(context: LoadContext, file: InputFile, description: str = "XES") -> Iterator[SourceContent]:
    """Yield the content of the XES or MXML `file`, unless it is unchanged. It is streamed, unless it is appended."""
    if find_append_target(context, file):
        yield from load_log(context, file, lambda privacy_filter: (description, _read_entire_xes(file, privacy_filter)))
        return
    digest = context.get_collection(file).compute_digest(file.compute_content_hash())
    if context.resolve_source(file, digest):
        record, statistics = SourceRecord(file.source, LOGS, digest, b""), ReadStatistics()
        stored_blocks = context.ledger.read_compressed_blocks(file.source).values()
        blocks = preserve_event_iris(_stream_xes_blocks(context, file, statistics), stored_blocks)
        content = create_streamed_content(record, blocks, statistics)
        yield from context.emit_content(file, description, content, statistics)


def _serialize_log(
    writer: LogWriter, log: EventLog | ObjectCentricLog, statistics: ReadStatistics
) -> Iterator[CompressedBlock]:
    if isinstance(log, ObjectCentricLog):
        statistics.record_counts.update(objects=len(log.objects), events=len(log.events))
        return map(statistics.count_and_compress, writer.serialize_object_log(log))
    _count_cases(log.cases, statistics)
    header = QuadBlock.from_text(writer.serialize_header(log, collect_activities(log.cases)))
    return map(statistics.count_and_compress, chain([header], writer.serialize_cases(log.cases)))


def _read_entire_xes(file: InputFile, privacy_filter: PrivacyFilter) -> EventLog:
    cases = [case for chunk in iter_log_chunks(file.rewind_stream()) for case in read_xes(chunk, privacy_filter).cases]
    deduplicate_case_ids(cases)
    return EventLog(cases)


@dataclass
class _ChunkResult:
    """The quads of one XES chunk, and what must be combined across chunks."""

    blocks: list[CompressedBlock]
    header: EventLog  # the log's name and attributes, without cases
    case_ids: list[str]  # including purged cases
    activities: set[str]
    statistics: ReadStatistics
    privacy_report: PrivacyReport


def _stream_xes_blocks(context: LoadContext, file: InputFile, statistics: ReadStatistics) -> Iterator[CompressedBlock]:
    """Yield the blocks of the cases in `file` and then the log's header block, updating `statistics`."""
    collection = context.get_collection(file)
    options = collection.read_options
    if not (options.pseudonymise or options.mask):  # send the secret key to workers only if they need it
        options = replace(options, secret=b"")
    read_chunk = partial(_read_xes_chunk, context.base_iri, file.source, options, context.tombstone_filter)
    header, activities, case_ids = EventLog(), set[str](), set[str]()
    pending_chunks: deque[XesChunk] = deque()

    def iter_chunks() -> Iterator[XesChunk]:
        for chunk in iter_log_chunks(file.rewind_stream()):
            pending_chunks.append(chunk)
            yield chunk

    for result in map_parallel(read_chunk, iter_chunks()):
        chunk = pending_chunks.popleft()
        if not case_ids.isdisjoint(result.case_ids):  # a worker does not know the ids in preceding chunks
            result = read_chunk(chunk, case_ids)
        case_ids.update(result.case_ids)
        activities |= result.activities
        header.name = header.name or result.header.name
        header.attributes |= result.header.attributes
        statistics.merge_statistics(result.statistics)
        collection.privacy_report.merge_report(result.privacy_report)
        yield from result.blocks
    if statistics.matched_tombstones and not context.options.revive:
        # Nested log attributes are statistics over all cases, so they can reveal purged data.
        header.attributes = {name: value for name, value in header.attributes.items() if NESTING_SEPARATOR not in name}
    header_text = LogWriter(context.base_iri, file.source).serialize_header(header, activities)
    yield statistics.count_and_compress(QuadBlock.from_text(header_text))


def _read_xes_chunk(
    base_iri: str,
    source: Source,
    options: ReadOptions,
    tombstone_filter: TombstoneFilter,
    chunk: XesChunk,
    used_case_ids: Container[str] = (),
) -> _ChunkResult:
    """Convert `chunk` to compressed quads, renaming cases whose id is in `used_case_ids`. This runs in a worker."""
    privacy_filter, statistics = PrivacyFilter(options), ReadStatistics()
    log = read_xes(chunk, privacy_filter)
    deduplicate_case_ids(log.cases, used_case_ids, chunk.trace_offset)
    cases = tombstone_filter.filter_records(log.cases, partial(get_case_identities, source.collection), statistics)
    _count_cases(cases, statistics)
    statistics.sketch = _compute_case_sketch(cases)
    return _ChunkResult(
        blocks=list(map(statistics.count_and_compress, LogWriter(base_iri, source).serialize_cases(cases))),
        header=replace(log, cases=[]),
        case_ids=[case.id for case in log.cases],
        activities=collect_activities(cases),
        statistics=statistics,
        privacy_report=privacy_filter.report,
    )


def _count_cases(cases: list[Case], statistics: ReadStatistics) -> None:
    statistics.record_counts.update(cases=len(cases), events=sum(len(case.events) for case in cases))


def _compute_case_sketch(cases: list[Case]) -> bytes:
    """Sketch each case's id with its start date or first activity, since unrelated logs share ids such as 1 and 2."""
    first_events = ((case.id, case.events[0]) for case in cases if case.events)
    return compute_sketch(
        f"{case_id} {event.time.date() if event.time else event.activity}" for case_id, event in first_events
    )
