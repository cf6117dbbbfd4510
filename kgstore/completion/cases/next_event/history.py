"""The training data and the queries of next-event prediction, and the outcomes that it predicts.

An *outcome* is what can follow an event: an activity of the stored logs, or the end of the case. Logs do not mark which
cases have ended, so that is inferred from each case's last activity.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.cases.next_event.processes import group_logs
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.graph_features import LinkedGraph, PathValues
from kgstore.errors import InputError
from kgstore.mapping import iris
from kgstore.mapping.vocabulary import KG
from kgstore.mining.activities import map_to_canonical_names, normalize_activity
from kgstore.ml.string_table import StringTable
from kgstore.readers.event_logs.event_log import Case
from kgstore.text.labels import compute_label_key

END_OF_CASE = "(end of case)"

_MIN_RELATIVE_STOP_RATE = 0.25  # of an end activity, relative to the highest stop rate in its log
_PRIOR_CASE_COUNT = 20  # shrinks the mean number of activities of a small log towards 0


@dataclass(frozen=True)
class CaseHistory:
    """The stored cases, each with at least one event."""

    cases: list[Case]
    end_activities: frozenset[str]  # normalised names
    base: str  # the store's base IRI
    log_iris: Mapping[str | None, str]  # by case IRI
    process_logs: Sequence[Sequence[str]] = ()  # the IRIs of the logs of each process
    running_iris: frozenset[str] = frozenset()  # of the cases that another source states to be running
    graph: LinkedGraph = field(default_factory=LinkedGraph)  # empty unless something is linked to the cases

    def list_processes(self) -> list[int]:
        """Return the index of the process of each of `cases`."""
        processes = {iri: process for process, iris in enumerate(self.process_logs) for iri in iris}
        return [processes[self.log_iris[case.iri]] for case in self.cases]

    def has_ended(self, case: Case) -> bool:
        """Return whether the last event of `case` is an end activity."""
        return normalize_activity(case.events[-1].activity) in self.end_activities


@dataclass(frozen=True, eq=False)
class CaseQuery:
    """A case to predict for. If `rank_end` is true, the end of the case is ranked among the activities."""

    case: Case
    rank_end: bool = False
    log_iri: str | None = None  # None for a case that is not stored
    is_running: bool = True  # false if the case may have been abandoned since its last event
    path_values: PathValues = ()  # set by `Method.attach_graph`


def build_case_history(logs: Mapping[str, Sequence[Case]], end_activity_names: Sequence[str], base: str) -> CaseHistory:
    """Merge the cases of `logs` (by IRI), and determine their processes and the activities that end a case.

    A log that contains any of `end_activity_names` uses those. The end activities of other logs are inferred from where
    their cases stop. Raise InputError for a name that no log contains.
    """
    nonempty_logs = {iri: cases for iri, log in logs.items() if (cases := [case for case in log if case.events])}
    explicit_ends = set(map(normalize_activity, end_activity_names))
    end_activities, seen_activities = set(explicit_ends), set[str]()
    for statistics in sorted(map(_LogStatistics, nonempty_logs.values()), key=lambda log: -log.mean_activity_count):
        activities = set(statistics.case_counts)
        if not activities & explicit_ends:
            # If a log with longer cases covers the same process, this one may hold running cases, so it adds no end
            # activity that the other log contains.
            is_same_process = 2 * len(activities & seen_activities) > len(activities)
            end_activities |= statistics.infer_end_activities() - (seen_activities if is_same_process else set())
        seen_activities |= activities
    for name in end_activity_names:
        if normalize_activity(name) not in seen_activities:
            raise InputError(f"--end-activity: no stored event has the activity {name!r}.")
    log_iris = {case.iri: iri for iri, cases in nonempty_logs.items() for case in cases}
    all_cases = [case for cases in nonempty_logs.values() for case in cases]
    history = CaseHistory(all_cases, frozenset(end_activities), base, log_iris)
    return replace(history, process_logs=group_logs(nonempty_logs, history.has_ended))


class _LogStatistics:
    """For each activity of one log, the number of `cases` that contain it and the number that stop at it."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self.case_counts = Counter(
            activity for case in cases for activity in {normalize_activity(event.activity) for event in case.events}
        )
        self._stop_counts = Counter(normalize_activity(case.events[-1].activity) for case in cases)
        self.mean_activity_count = self.case_counts.total() / (len(cases) + _PRIOR_CASE_COUNT)  # distinct, per case

    def infer_end_activities(self) -> set[str]:
        rates = {activity: count / (self.case_counts[activity] + 1) for activity, count in self._stop_counts.items()}
        min_rate = _MIN_RELATIVE_STOP_RATE * max(rates.values())
        return {activity for activity, rate in rates.items() if rate >= min_rate}


class OutcomeVocabulary:
    """The integer codes of the outcomes in the model `fitted`: activities count from 0, and the end is the last."""

    def __init__(self, fitted: Fitted) -> None:
        self._names, self._keys = StringTable(fitted.get_arrays("names")), StringTable(fitted.get_arrays("keys"))
        self._base = fitted.meta["base"]
        self.has_shared_events: bool = fitted.meta["shares_events"]  # some log is object-centric
        self.end_code = len(self._names)
        self.size = self.end_code + 1
        self.process_logs: list[list[str]] = fitted.meta["process_logs"]
        self.process_outcomes = fitted.arrays["process_outcomes"]  # whether each (process, outcome) is possible
        self._processes_by_log = {iri: process for process, logs in enumerate(self.process_logs) for iri in logs}

    @staticmethod
    def fit(history: CaseHistory) -> Fitted:
        """Collect the activities of `history`, each in its most frequent spelling."""
        process_name_counts = [Counter[str]() for _ in history.process_logs]
        for case, process in zip(history.cases, history.list_processes(), strict=True):
            process_name_counts[process].update([event.activity for event in case.events])
        names = sorted(set(map_to_canonical_names(sum(process_name_counts, Counter[str]())).values()))
        keys = list(map(normalize_activity, names))
        process_keys = (set(map(normalize_activity, counts)) for counts in process_name_counts)
        process_outcomes = [[*map(known_keys.__contains__, keys), True] for known_keys in process_keys]
        arrays = {
            **add_prefix("names", StringTable.build_arrays(names)),
            **add_prefix("keys", StringTable.build_arrays(keys)),
            "process_outcomes": np.array(process_outcomes),
        }
        shares_events = any(case.object_type for case in history.cases)
        return Fitted(
            arrays, {"base": history.base, "shares_events": shares_events, "process_logs": history.process_logs}
        )

    def find_process(self, query: CaseQuery) -> int:
        """Return the process of the log of `query`, or else the one that has the activities of most of its events."""
        if query.log_iri in self._processes_by_log or len(self.process_logs) == 1:
            return self._processes_by_log.get(query.log_iri or "", 0)
        codes = [code for event in query.case.events if (code := self.get_code(event.activity)) < self.size]
        return int(self.process_outcomes[:, codes].sum(axis=1).argmax())

    def get_code(self, activity: str) -> int:
        """Return the code of `activity`. All unknown activities share the code `size`, which is not an outcome."""
        index = self._keys.find_index(normalize_activity(activity))
        return self.size if index < 0 else index

    def get_name(self, outcome: int) -> str:
        """Return the display name of the code `outcome`."""
        return END_OF_CASE if outcome == self.end_code else self._names[outcome]

    def get_term(self, outcome: int) -> NamedNode | Literal:
        """Return the RDF term of the code `outcome`. An activity of only punctuation has no IRI, and is a literal."""
        if outcome == self.end_code:
            return KG.EndOfCase
        name = self._names[outcome]
        return NamedNode(iris.mint_concept_iri(self._base, "label", name)) if compute_label_key(name) else Literal(name)


def format_step_context(process: int, activity: int) -> str:
    """Return the context under which graph features count an event of `process` with the code `activity`."""
    return f"{process} {activity}"


def condition_on_continuing(probabilities: np.ndarray) -> np.ndarray:
    """Drop the end of the case from the last axis of `probabilities`, and normalise the activities to sum to 1."""
    activity_probabilities = probabilities[..., :-1].astype(np.float64) + 1e-30
    return activity_probabilities / activity_probabilities.sum(axis=-1, keepdims=True)
