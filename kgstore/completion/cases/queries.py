"""Helpers for the tasks whose queries are the cases of event logs."""

import math
from collections.abc import Iterable, Iterator, Sequence

from pyoxigraph import NamedNode

from kgstore.completion.parallel_ranking import EvidenceSelection, rank_parallel
from kgstore.completion.prediction import RankedSlot, Slot
from kgstore.completion.task import Method, Settings
from kgstore.errors import InputError
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.event_logs.cases import read_cases
from kgstore.readers.event_logs.event_log import Case

_MIN_STORED_CONFIDENCE = 0.01


def read_input_cases(content: bytes, settings: Settings) -> Iterator[tuple[str, Case | InputError]]:
    """Yield the id of each case in `content` with the case, or with an error if it is unreadable or empty."""
    for case_id, case in read_cases(content, settings["reading"]):
        is_empty = isinstance(case, Case) and not case.events
        yield case_id, InputError("the case has no events") if is_empty else case


def rank_case_slots[Data, Query](
    method: Method[Data, Query], cases: Iterable[Case], queries: Sequence[Query], predicate: NamedNode, top: int
) -> Iterator[RankedSlot]:
    """Yield the slot `predicate` of each of the stored `cases`, with the ranking of its item of `queries`.

    A ranking keeps its top prediction, and the others that are likely enough to justify storing them.
    """
    rankings = rank_parallel(method, queries, top, EvidenceSelection(1, _MIN_STORED_CONFIDENCE))
    for case, ranking in zip(cases, rankings, strict=True):
        likely = [prediction for prediction in ranking if prediction.confidence >= _MIN_STORED_CONFIDENCE]
        yield Slot(NamedNode(case.iri or ""), predicate), likely or ranking[:1]


def get_event_iris(case: Case, steps: Iterable[int]) -> tuple[str, ...]:
    """Return the IRIs of the events of `case` at the indices `steps`, or none if the case is not stored.

    In an object-centric log, events are shared between cases, so the IRI of the case represents them.
    """
    if case.iri is None:
        return ()
    return (case.iri,) if case.object_type else tuple(case.events[step].iri or case.iri for step in steps)


def sort_by_start_time(cases: Sequence[Case]) -> list[Case]:
    """Sort `cases`, oldest first. Cases without times come first, in their original order."""

    def get_start_time(case: Case) -> float:
        return next((to_epoch_seconds(event.time) for event in case.events if event.time), -math.inf)

    return sorted(cases, key=get_start_time)
