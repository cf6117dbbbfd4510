"""Selecting what a removal deletes: whole sources, and single resources such as one case of a log."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import MAXYEAR, MINYEAR, date, datetime, timedelta
from os import PathLike

from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.errors import InputError
from kgstore.facts.name_resolution import (
    ITEM_CLASSES,
    find_items_in_sources,
    find_named_resources,
    find_named_sources,
    format_candidates,
    get_item_class,
    is_ambiguous,
)
from kgstore.mapping.ntriples import parse_value
from kgstore.mapping.provenance import find_source
from kgstore.mapping.stored_tickets import find_closed_tickets
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF
from kgstore.store import Generation, SourceRecord
from kgstore.store.generation import Resource

_MODEL_MEMBERSHIP_PREDICATES = (KG.inProcess, KG.inModel)
_DAYS_PER_UNIT = {"d": 1, "day": 1, "w": 7, "week": 7, "mo": 30.4375, "month": 30.4375, "y": 365.25, "year": 365.25}


@dataclass
class Selection:
    """The data that some names and an age limit select."""

    sources: set[SourceRecord] = field(default_factory=set)
    # With the class of each, if that is one of `ITEM_CLASSES`. It includes the items of `sources`.
    resources: dict[NamedNode, NamedNode | None] = field(default_factory=dict)
    unknown_names: set[str] = field(default_factory=set)
    undated_count: int = 0  # tickets and cases that are not selected because they have no timestamp
    open_count: int = 0  # tickets that are old enough, but are not selected because they are open


def select_data(generation: Generation, names: Sequence[str], cutoff: datetime | None = None) -> Selection:
    """Select the sources and resources that `names` identify. The id of a ticket and its case selects both.

    With `cutoff`, select only the tickets and cases that ended before it: among those named, or else among all.
    A ticket has ended if it is closed, and a case ends with its last event.
    """
    selection = Selection()
    for name in names:
        _reject_incomplete_name(generation, name)
        records = find_named_sources(generation, unicodedata.normalize("NFC", name))
        resources = [] if records else find_named_resources(generation, name) or _find_iri(generation, name)
        if is_ambiguous(generation, resources):
            raise InputError(
                f"'{name}' could be any of {len(resources):,} resources. "
                f"Name one: {format_candidates(generation, resources)}"
            )
        if not records and not resources:
            selection.unknown_names.add(name)
        selection.sources.update(records)
        resources += find_items_in_sources(generation, records)
        selection.resources |= {resource: get_item_class(generation, resource) for resource in resources}
    for log in [resource for resource, item_class in selection.resources.items() if item_class == KG.EventLog]:
        members = generation.iter_subjects(KG.inLog, log)
        selection.resources |= {member: KG.Case for member in members if get_item_class(generation, member)}
    if cutoff is None:
        return selection
    items = (
        selection.resources
        if names
        else {
            item: item_class for item_class in ITEM_CLASSES for item in generation.iter_subjects(RDF.type, item_class)
        }
    )
    end_times = {item: _find_end_time(generation, item) for item in items if items[item] in (KG.Ticket, KG.Case)}
    old_items = {item: items[item] for item, end_time in end_times.items() if end_time and end_time < cutoff}
    closed_tickets = find_closed_tickets(generation) if KG.Ticket in old_items.values() else set()
    expired_items = {
        item: item_class
        for item, item_class in old_items.items()
        if item_class == KG.Case or item.value in closed_tickets
    }
    return Selection(
        resources=expired_items,
        unknown_names=selection.unknown_names,
        undated_count=list(end_times.values()).count(None),
        open_count=len(old_items) - len(expired_items),
    )


def normalize_names(names: Sequence[object]) -> list[str]:
    """Return `names` as a load stores them. Raise `InputError` for one that is not text, or is blank."""
    for name in names:
        if not isinstance(name, str | PathLike) or not str(name).strip():
            raise InputError(f"A name to remove must be text that is not blank, got {name!r}.")
    return [str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace") for name in names]


def parse_cutoff(older_than: str | date) -> datetime:
    """Parse `older_than`, which is an ISO 8601 date or a duration before now such as "90d", into a local time."""
    text = older_than.isoformat() if isinstance(older_than, date) else str(older_than).strip()
    match = re.fullmatch(r"(\d{1,4}) ?([a-z]+?)s?", text.lower())
    try:
        if match and match[2] in _DAYS_PER_UNIT:
            return datetime.now().astimezone() - timedelta(days=int(match[1]) * _DAYS_PER_UNIT[match[2]])
        return datetime.fromisoformat(text).astimezone()
    except ValueError, OverflowError:
        raise InputError(
            f"--older-than takes a date such as 2024-12-31, or 90d, 8w, 18mo or 2y, not {older_than!r}."
        ) from None


def expand_to_parts(generation: Generation, resources: Sequence[NamedNode]) -> set[Resource]:
    """Return `resources` with their nodes, cases and events, and the blank nodes reachable from `resources`."""
    parts: set[Resource] = set(resources)
    for predicate in (*_MODEL_MEMBERSHIP_PREDICATES, KG.inLog):
        parts.update(part for resource in resources for part in generation.iter_subjects(predicate, resource))
    events = {event for case in parts for event in generation.iter_subjects(KG.inCase, case)}
    if generation.has_fact(None, KG.objectType):  # an event of several objects is removed with the last of them
        events = {
            event for event in events if all(quad.object in parts for quad in generation.iter_facts(event, KG.inCase))
        }
    parts |= events
    unvisited: list[Resource] = list(resources)
    while unvisited:
        values = {quad.object for quad in generation.iter_facts(unvisited.pop())}
        unvisited += (blank_nodes := {value for value in values if isinstance(value, BlankNode)} - parts)
        parts |= blank_nodes
    return parts


def find_source_records(generation: Generation, resources: Sequence[NamedNode]) -> set[SourceRecord]:
    """Return the records of the sources that `resources`, or their logs or models, were loaded from."""
    roots = {generation.get_fact_value(resource, KG.inLog) or resource for resource in resources} | {
        generation.get_fact_value(resource, predicate)
        for resource in resources
        for predicate in _MODEL_MEMBERSHIP_PREDICATES
    }
    sources = filter(None, (find_source(generation, root.value) for root in roots if root))
    return set(filter(None, map(generation.ledger.find_record, sources)))


def _find_iri(generation: Generation, name: str) -> list[NamedNode]:
    """Return the resource `name` if that is a subject or object of any IRI scheme, such as `mailto:`."""
    try:
        node = NamedNode(name.removeprefix("<").removesuffix(">"))
    except ValueError:
        return []
    return [node] if generation.has_fact(node) or generation.has_fact(value=node) else []


def _reject_incomplete_name(generation: Generation, name: str) -> None:
    """Raise `InputError` for a name such as "desk/", which is what `desk/$ID` gives if the variable is unset."""
    is_incomplete = name.startswith("/") or (name.endswith("/") and "://" not in name)
    if is_incomplete and not (
        _find_iri(generation, name) or generation.has_fact(None, DCTERMS.identifier, Literal(name))
    ):
        raise InputError(
            f"The name '{name}' has nothing on one side of a slash. Write COLLECTION/ID for one item, or the "
            "collection or directory without the slash for all of it."
        )


def _find_end_time(generation: Generation, item: NamedNode) -> datetime | None:
    """Return the latest timestamp of the ticket or case `item`. One without a time zone counts as local time."""
    patterns = [(item, predicate) for predicate in (KG.created, KG.updated, KG.resolved)]
    patterns += [(event, KG.time) for event in generation.iter_subjects(KG.inCase, item)]
    times = (parse_value(str(quad.object)) for pattern in patterns for quad in generation.iter_facts(*pattern))
    # `astimezone` can overflow in the first and the last representable year.
    valid_times = (time for time in times if isinstance(time, datetime) and MINYEAR < time.year < MAXYEAR)
    return max((time.astimezone() for time in valid_times), default=None)
