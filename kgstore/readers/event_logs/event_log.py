"""The records that every event-log reader produces.

An event log records executions of a business process. Each execution is a *case* (a trace, in XES): a sequence of
events, each of which is an occurrence of an activity. A *desktop recording* is a log of user-interface actions, and a
*connector* is the software integration that could automate such an action.
"""

from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter

from kgstore.errors import InputError
from kgstore.readers.attributes import Attributes
from kgstore.readers.passwords import redact_event_passwords, redact_password_attributes
from kgstore.text.labels import compute_label_key

# The attributes in which a desktop recording has the description of an action and the title of its window.
DESCRIPTION_ATTRIBUTE = "description"
WINDOW_ATTRIBUTE = "window"


@dataclass(slots=True)
class Event:
    """One occurrence of an activity."""

    activity: str  # verbatim from the log
    time: datetime | None = None  # naive if the file gave no UTC offset
    resource: str | None = None  # the person or system that performed it
    lifecycle: str | None = None  # the XES lifecycle transition, such as "start" or "complete"
    connector: str | None = None  # None means unknown
    attributes: Attributes = field(default_factory=dict)
    objects: tuple[tuple[str, str], ...] = ()  # in an object-centric log: (case id, qualifier) of each related object
    iri: str | None = field(default=None, compare=False)  # set only on a stored event


@dataclass(slots=True)
class Case:
    """One execution of a process, or one object of an object-centric log."""

    id: str
    events: list[Event] = field(default_factory=list)  # in chronological order
    attributes: Attributes = field(default_factory=dict)
    connector: str | None = None  # set if all events that have a connector have the same one
    object_type: str | None = None  # set only in an object-centric log
    objects: tuple[tuple[str, str], ...] = ()  # as in `Event`
    iri: str | None = None  # set only on a stored case


@dataclass(slots=True)
class EventLog:
    """The cases of one process, with log-level attributes."""

    cases: list[Case] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)
    name: str | None = None
    iri: str | None = None  # set only on a stored log


def finalize_case(case: Case, redact_passwords: bool = True) -> Case:
    """Sort the events of `case`, redact passwords and derive its connector, in place. Return `case`.

    Pass `redact_passwords=False` only if the input is known to contain none; it saves time.
    """
    case.events = sort_events(case.events, f"case {case.id!r}")
    if redact_passwords:
        redact_password_attributes(case.attributes)
        redact_event_passwords(case.events)
    if connectors := [event.connector for event in case.events if event.connector]:
        case.connector = connectors[0] if len(set(map(compute_label_key, connectors))) == 1 else None
    return case


def sort_events(events: list[Event], owner_name: str) -> list[Event]:
    """Return `events` stably sorted by time. An event without a time stays directly after its predecessor.

    Raise `InputError`, which mentions `owner_name`, if naive and aware times are mixed.
    """
    try:
        if all(event.time for event in events):
            return sorted(events, key=attrgetter("time"))
        if time := min((event.time for event in events if event.time), default=None):
            forward_filled_times = [time := event.time or time for event in events]
            return [events[index] for index in sorted(range(len(events)), key=forward_filled_times.__getitem__)]
    except TypeError:
        raise InputError(
            f"{owner_name} has times both with and without a time zone; specify the missing zone with --timezone"
        ) from None
    return events
