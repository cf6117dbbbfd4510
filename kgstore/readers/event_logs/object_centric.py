"""The records of an object-centric event log, and how two exports of such a log are merged.

In an object-centric log, an event refers to any number of objects, such as an order and its items. Each object is
represented as a `Case`. An object's attribute can change over time: `size` then has the latest value, and its
history is flattened into the attributes `size›1›value`, `size›2›value`, `size›2›time` and so on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count
from math import inf
from typing import NamedTuple, Self

from kgstore.errors import InputError
from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes, AttributeValue, to_epoch_seconds
from kgstore.readers.event_logs.event_log import Case, Event, sort_events

UNKNOWN_OBJECT_TYPE = "unknown"  # for an object that a log refers to but does not list


class HistoryEntry(NamedTuple):
    """One value of an object's attribute, and the time from which it is valid."""

    time: AttributeValue | list[AttributeValue] | None  # None for the initial value; text if it is pseudonymised
    value: AttributeValue | list[AttributeValue]


@dataclass
class ObjectCentricLog:
    """Objects and events, linked by their `objects` fields. The `events` list of each object is not used."""

    objects: list[Case]
    events: dict[str, Event]  # by event id, in chronological order
    notes: list[str] = field(default_factory=list)  # defects of the file, each the predicate of a sentence about it

    @classmethod
    def from_unsorted_events(cls, objects: list[Case], events: Mapping[str, Event]) -> Self:
        """Create a log with `events`, a mapping from event id to event, sorted by time."""
        event_ids = {id(event): event_id for event_id, event in events.items()}
        return cls(objects, {event_ids[id(event)]: event for event in sort_events(list(events.values()), "the log")})

    def retain_objects(self, objects: list[Case]) -> None:
        """Remove all objects except `objects`, the links to them, and the events that thereby lose all their links."""
        self.objects, object_ids = objects, {case.id for case in objects}
        self.events = {
            event_id: event
            for event_id, event in self.events.items()
            if not event.objects or any(object_id in object_ids for object_id, _ in event.objects)
        }
        for record in self.list_records():
            record.objects = tuple(
                (object_id, qualifier) for object_id, qualifier in record.objects if object_id in object_ids
            )

    def list_records(self) -> list[Event | Case]:
        """Return everything that can link to an object: the events, and then the objects."""
        return [*self.events.values(), *self.objects]

    def merge_log(self, newer: Self) -> Self:
        """Return the union of this log and a `newer` export of it. Events and objects are matched by id."""
        objects, events = {case.id: case for case in self.objects}, dict(self.events)
        for case in newer.objects:
            objects[case.id] = _merge_objects(objects[case.id], case) if case.id in objects else case
        for event_id, event in newer.events.items():
            events[event_id] = _merge_events(event_id, events[event_id], event) if event_id in events else event
        return self.from_unsorted_events(list(objects.values()), events)


def flatten_history(name: str, history: list[HistoryEntry]) -> Attributes:
    """Return the attribute `name` with its latest value, and the flattened `history` if any entry has a time."""
    history = sorted(history, key=_compute_sort_key)
    attributes: Attributes = {name: history[-1].value}
    for number, entry in enumerate(history if history[-1].time else (), 1):
        attributes[_format_entry_name(name, number, "value")] = entry.value
        if entry.time:
            attributes[_format_entry_name(name, number, "time")] = entry.time
    return attributes


def _compute_sort_key(entry: HistoryEntry) -> float:
    """Sort the initial value first. Pseudonymised times are text, and keep their relative order at the end."""
    if isinstance(entry.time, datetime):
        return to_epoch_seconds(entry.time)
    return inf if entry.time else -inf


def _format_entry_name(name: str, number: int, field_name: str) -> str:
    return NESTING_SEPARATOR.join((name, str(number), field_name))


def iter_history(attributes: Attributes, name: str) -> Iterator[HistoryEntry]:
    """Yield the history of the attribute `name`. This is the inverse of `flatten_history`."""
    if _format_entry_name(name, 1, "value") not in attributes:
        yield HistoryEntry(None, attributes[name])
    for number in count(1):
        if (value_name := _format_entry_name(name, number, "value")) not in attributes:
            return
        yield HistoryEntry(attributes.get(_format_entry_name(name, number, "time")), attributes[value_name])


def _merge_objects(older: Case, newer: Case) -> Case:
    """Merge two versions of one object. Where both have a history entry for the same time, `newer` wins."""
    names = dict.fromkeys(
        name for name in newer.attributes if name in older.attributes and NESTING_SEPARATOR not in name
    )
    attributes = {
        key: value
        for key, value in (older.attributes | newer.attributes).items()
        if key in names or key.partition(NESTING_SEPARATOR)[0] not in names
    }
    for name in names:
        new_entries = list(iter_history(newer.attributes, name))
        new_times = {entry.time for entry in new_entries}
        old_entries = [entry for entry in iter_history(older.attributes, name) if entry.time not in new_times]
        attributes |= flatten_history(name, old_entries + new_entries)
    object_type = older.object_type if newer.object_type == UNKNOWN_OBJECT_TYPE else newer.object_type
    return Case(older.id, attributes=attributes, object_type=object_type, objects=older.objects + newer.objects)


def _merge_events(event_id: str, older: Event, newer: Event) -> Event:
    if (older.activity, older.time) != (newer.activity, newer.time):
        raise InputError(
            f"the log has an event {event_id!r} already, with a different activity or time; --append needs event ids "
            "that are stable across exports, so use --replace instead"
        )
    return replace(older, attributes=older.attributes | newer.attributes, objects=older.objects + newer.objects)
