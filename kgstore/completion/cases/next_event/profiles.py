"""The properties by which drift detection compares the open cases with past ones.

Each open case is compared with recent cases at the same activity, so the step at which cases wait is no drift. Only
what was known at the last event is compared: the time since then is longer for open cases by nature.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil

from kgstore.completion.cases.next_event.columns import find_attribute, infer_schema
from kgstore.completion.cases.next_event.history import CaseHistory
from kgstore.completion.cases.queries import sort_by_start_time
from kgstore.completion.drift import PropertyValues, QuestionProfiles
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.event_logs.event_log import Case

_NEWEST_SHARE = 0.3  # of each process's cases; an older open case is calibrated on its own period
_MAX_NEWEST_COUNT = 5000
_MIN_HELD_OUT_COUNT = 300

type _Prefix = tuple[Case, int]  # a case, and the index of the event at which the question is asked


def build_question_profiles(history: CaseHistory) -> QuestionProfiles:
    """Describe the newest open cases of `history`, and the newest past prefixes with the same last activities."""
    cases_by_process = defaultdict[int, list[Case]](list)
    for case, process in zip(history.cases, history.list_processes(), strict=True):
        cases_by_process[process].append(case)
    held_out: list[_Prefix] = []
    open_prefixes: list[_Prefix] = []
    for cases in map(sort_by_start_time, cases_by_process.values()):
        newest_cases = cases[-min(ceil(_NEWEST_SHARE * len(cases)), _MAX_NEWEST_COUNT) :]
        open_cases = [case for case in newest_cases if not history.has_ended(case)]
        open_prefixes += [(case, len(case.events) - 1) for case in open_cases]
        held_out += _iter_matching_prefixes(filter(history.has_ended, reversed(cases)), open_cases)
    attributes = infer_schema([case for case, _ in held_out]).categorical_attributes
    return QuestionProfiles(_describe_prefixes(held_out, attributes), _describe_prefixes(open_prefixes, attributes))


def _iter_matching_prefixes(cases: Iterable[Case], open_cases: Sequence[Case]) -> Iterator[_Prefix]:
    """Yield the first prefixes of `cases` that continue, with the last activities of `open_cases` in equal shares."""
    quotas = Counter(
        [(case.events[-1].activity, case.events[-1].lifecycle) for case in open_cases]
        * ceil(_MIN_HELD_OUT_COUNT / max(len(open_cases), 1))
    )
    for case in cases:
        if not quotas.total():
            return
        for index, event in enumerate(case.events[:-1]):
            if quotas[event.activity, event.lifecycle]:
                quotas[event.activity, event.lifecycle] -= 1
                yield case, index


def _describe_prefixes(prefixes: Sequence[_Prefix], attributes: Sequence[str]) -> dict[str, PropertyValues]:
    return {
        "the resource of the last event": [case.events[index].resource for case, index in prefixes],
        "the wait before the last event, in hours": [_compute_wait_hours(*prefix) for prefix in prefixes],
        **{f"“{name}”": [find_attribute(case, name, index) for case, index in prefixes] for name in attributes},
    }


def _compute_wait_hours(case: Case, index: int) -> float | None:
    start, end = case.events[index - 1].time, case.events[index].time
    return (to_epoch_seconds(end) - to_epoch_seconds(start)) / 3600 if index and start and end else None
