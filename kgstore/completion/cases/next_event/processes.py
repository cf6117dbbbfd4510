"""Grouping event logs into *processes*, so that a case is predicted only from logs like its own.

Logs of one process, such as monthly exports, or a file of running cases and a file of finished ones, share their counts
and their candidates. Logs of different processes share neither, even where an activity has the same name.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from kgstore.mining.activities import normalize_activity
from kgstore.readers.event_logs.event_log import Case

_MIN_ENDED_COUNT = 10  # a log with fewer ended cases cannot show the whole of its process
_MIN_SHARED_EVENT_SHARE = 0.95


def group_logs(logs: Mapping[str, Sequence[Case]], has_ended: Callable[[Case], bool]) -> list[list[str]]:
    """Return the IRIs of the logs of each process. `logs` has the cases of each log, by IRI.

    A complete log joins a process if nearly all events of each have an activity of the other. A log that is small, or
    mostly running, joins the process that has most of its events' activities.
    """
    is_complete = {
        iri: sum(map(has_ended, cases)) >= max(_MIN_ENDED_COUNT, len(cases) / 2) for iri, cases in logs.items()
    }
    event_counts = {iri: _count_activities(cases) for iri, cases in logs.items()}
    processes: list[list[str]] = []
    process_counts: list[Counter[str]] = []
    for iri in sorted(logs, key=lambda iri: (not is_complete[iri], -event_counts[iri].total())):
        counts = event_counts[iri]
        shares = [
            min(_compute_shared_share(counts, other), _compute_shared_share(other, counts) if is_complete[iri] else 1)
            for other in process_counts
        ]
        if shares and (max(shares) >= _MIN_SHARED_EVENT_SHARE if is_complete[iri] else max(shares) > 0.5):
            processes[index := shares.index(max(shares))].append(iri)
            process_counts[index] += counts
        else:
            processes.append([iri])
            process_counts.append(counts)
    return processes


def _count_activities(cases: Sequence[Case]) -> Counter[str]:
    counts = Counter[str]()
    for name, count in Counter(event.activity for case in cases for event in case.events).items():
        counts[normalize_activity(name)] += count
    return counts


def _compute_shared_share(counts: Counter[str], other_counts: Counter[str]) -> float:
    """Return the share of the events in `counts` whose activity is in `other_counts`."""
    return sum(count for activity, count in counts.items() if activity in other_counts) / counts.total()
