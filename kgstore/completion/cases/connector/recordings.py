"""The training data of the connector task: desktop recordings whose steps are labelled with connectors."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kgstore.completion.cases.queries import sort_by_start_time
from kgstore.readers.event_logs.event_log import Case, Event
from kgstore.text.labels import compute_label_key

_MIN_UNKNOWN_RATE = 0.02
_MAX_UNKNOWN_RATE = 0.3


class Projection(NamedTuple):
    """The steps of one recording that are labelled with one connector. It is one training example."""

    case_index: int
    connector: int
    events: list[Event]


@dataclass(frozen=True)
class Recordings:
    """The stored recordings. A connector is identified by its index in `connectors`."""

    cases: list[Case]  # the recordings that have labels
    unlabelled: list[Case]  # the recordings to predict for
    base: str  # the store's base IRI
    blank_cases: Sequence[Case] = ()  # see `find_blank_recordings`
    reviewed_iris: frozenset[str] = frozenset()  # of those labelled by a review, which are never held out

    @cached_property
    def unknown_rate(self) -> float:
        """The Good-Turing estimate of the fraction of new recordings whose connector has no example yet."""
        example_counts = Counter(projection.connector for projection in self.projections)
        rate = (list(example_counts.values()).count(1) + 1) / (example_counts.total() + 1)
        return min(max(rate, _MIN_UNKNOWN_RATE), _MAX_UNKNOWN_RATE)

    @cached_property
    def connectors(self) -> list[str]:
        """The names of the connectors, with one spelling of each, sorted by their normalised form."""
        names = {compute_label_key(name): name for case in self.cases for name in group_steps_by_connector(case)}
        return [names[key] for key in sorted(names)]

    @cached_property
    def projections(self) -> list[Projection]:
        """The projection of each labelled recording on each of its connectors."""
        indices = {compute_label_key(name): index for index, name in enumerate(self.connectors)}
        return [
            Projection(case_index, indices[compute_label_key(name)], events)
            for case_index, case in enumerate(self.cases)
            for name, events in group_steps_by_connector(case).items()
        ]


def find_blank_recordings(log: Sequence[Case]) -> list[Case]:
    """Return the recordings of `log` that may have no label because no connector applies to them.

    They are older than a labelled recording, in a log in which most labelled recordings also have unlabelled steps.
    """
    cases = sort_by_start_time([case for case in log if case.events])
    step_labelled = [index for index, case in enumerate(cases) if any(event.connector for event in case.events)]
    partial_count = sum(not all(event.connector for event in cases[index].events) for index in step_labelled)
    if 2 * partial_count <= len(step_labelled):
        return []
    return [case for case in cases[: step_labelled[-1]] if not group_steps_by_connector(case)]


def group_steps_by_connector(case: Case) -> dict[str, list[Event]]:
    """Group the labelled steps of `case` by connector name. If only the case has a label, it applies to all steps."""
    steps = defaultdict(list)
    for event in case.events:
        if event.connector and compute_label_key(event.connector):
            steps[event.connector].append(event)
    return steps or ({case.connector: case.events} if case.connector and case.events else {})
