"""Log summaries: a derived index with the variants and the directly-follows counts of each large event log.

A *variant* is a distinct sequence of activities. An activity's id is its rank by frequency, from 0.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain, islice, pairwise
from typing import NamedTuple

from kgstore.mapping.iris import compute_digest
from kgstore.mapping.logs import mint_log_iri
from kgstore.mapping.stored_logs import Trace, iter_source_traces, iter_traces
from kgstore.store import Generation, Source
from kgstore.store.layout import EDITED_LOGS_TOPIC, LOG_SUMMARY_FILE

MAP_SIZES = (10, 18, 40)  # the numbers of most frequent activities that a process map can show
START_NODE, END_NODE = -1, -2  # distinct from every activity id
_MIN_STORED_EVENTS = 3000  # a smaller log is summarised on demand, in a few milliseconds


class Variant(NamedTuple):
    """A sequence of activities, with the number of cases that follow it and the IRI of the first of them."""

    case_count: int
    example_case: str
    activity_ids: list[int]


class LogSummary:
    """A summary, whose `content` is JSON Lines: a header, and then each variant, the most frequent first."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        header = json.loads(BytesIO(content).readline())
        self.case_count: int = header["cases"]
        self.variant_count: int = header["variants"]
        self.activity_counts: list[tuple[str, int]] = header["activities"]  # (name, event count), by activity id
        self.event_count = sum(count for _, count in self.activity_counts)
        self._edges_by_map_size = dict(zip(MAP_SIZES, header["maps"], strict=True))

    def get_variants(self, start: int, stop: int) -> list[Variant]:
        """Return the variants whose rank by frequency is in [`start`, `stop`)."""
        return [Variant(*json.loads(line)) for line in islice(BytesIO(self.content), start + 1, stop + 1)]

    def get_directly_follows(self, map_size: int) -> Counter[tuple[int, int]]:
        """Count the pairs of consecutive activity ids, skipping the ids from `map_size` (one of `MAP_SIZES`) on."""
        return Counter({(source, target): count for source, target, count in self._edges_by_map_size[map_size]})


def read_log_summary(generation: Generation, log_iri: str) -> LogSummary:
    """Return the summary of the log `log_iri`, computing it from the facts if none is stored."""
    content = generation.read_index_file(_get_file_name(log_iri))
    return LogSummary(content or _summarize_traces(iter_traces(generation, log_iri)))


def apply_changes(transaction: Generation, changed_sources: Iterable[Source]) -> None:
    """Update the summaries after the logs of `changed_sources` were loaded or removed."""
    for source in changed_sources:
        rebuild_index(transaction, source)


def rebuild_index(transaction: Generation, source: Source) -> None:
    """Store the summary of the log of `source`, or delete it if the log is small, removed or edited by an update."""
    log_iri = mint_log_iri(transaction.manifest.base, source)
    is_edited = transaction.ledger.get_metadata(EDITED_LOGS_TOPIC, log_iri) is not None
    summary = LogSummary(_summarize_traces(() if is_edited else iter_source_traces(transaction, source)))
    content = summary.content if summary.event_count >= _MIN_STORED_EVENTS else None
    transaction.write_index_file(_get_file_name(log_iri), content)


def delete_summary(transaction: Generation, log_iri: str) -> None:
    """Delete the stored summary of the log `log_iri`, so that readers compute it from the facts."""
    transaction.write_index_file(_get_file_name(log_iri), None)


def _summarize_traces(traces: Iterable[Trace]) -> bytes:
    case_counts: Counter[tuple[str, ...]] = Counter()
    example_cases: dict[tuple[str, ...], str] = {}
    for case_iri, activities in traces:
        case_counts[sequence := tuple(activities)] += 1
        example_cases.setdefault(sequence, case_iri)
    activity_counts = Counter(chain.from_iterable(case_counts.elements())).most_common()
    ids_by_activity = {activity: rank for rank, (activity, _) in enumerate(activity_counts)}
    variants = [
        Variant(case_count, example_cases[sequence], [ids_by_activity[activity] for activity in sequence])
        for sequence, case_count in case_counts.most_common()
    ]
    maps = [[(*edge, count) for edge, count in Counter(_iter_edges(variants, size)).items()] for size in MAP_SIZES]
    header = {"cases": case_counts.total(), "variants": len(variants), "activities": activity_counts, "maps": maps}
    return "\n".join(map(json.dumps, [header, *variants])).encode()


def _iter_edges(variants: list[Variant], map_size: int) -> Iterator[tuple[int, int]]:
    """Yield each directly-follows pair of activity ids below `map_size`, once for each occurrence in a case."""
    return chain.from_iterable(
        list(pairwise([START_NODE, *(rank for rank in activity_ids if rank < map_size), END_NODE])) * case_count
        for case_count, _, activity_ids in variants
    )


def _get_file_name(log_iri: str) -> str:
    return LOG_SUMMARY_FILE.format(digest=compute_digest(log_iri))
