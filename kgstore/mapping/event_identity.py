"""Keeping the IRIs of events when a stored log is loaded again or appended to.

The IRI of an event is that of its case and a number. `LogWriter` uses the event's position as the number. If the case
is already stored with other events, that would move an IRI to another event, together with whatever a user stated about
it. So the events of a changed case are matched with the stored ones and take their numbers, and new events get unused
numbers. The order of a case is in kg:position, never in the IRIs.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import NamedTuple

from kgstore.mapping.stored_logs import has_objects
from kgstore.mapping.vocabulary import KG
from kgstore.store.quad_block import CompressedBlock, QuadBlock

_ORDER_PREDICATES = {str(KG.position), str(KG.nextEvent)}
_EVENT_TYPE, _TIME = str(KG.eventType), str(KG.time)


class _EventSignature(NamedTuple):
    """An event's IRI, with hashes of what identifies it."""

    iri: str
    content: int  # all its statements, apart from those about the order
    activity: int
    time: int | None


def preserve_event_iris(
    blocks: Iterable[CompressedBlock], stored_blocks: Collection[CompressedBlock]
) -> Iterator[CompressedBlock]:
    """Yield the `blocks` of a log, in which each event that is also in `stored_blocks` has its stored IRI."""
    if not stored_blocks:
        yield from blocks
        return
    stored_hashes = {iri: hash(bytes(case)) for iri, case in _iter_cases(stored_blocks)}
    changed_iris: set[str] = set()
    new_blocks = list(blocks)
    for iri, case in _iter_cases(new_blocks):
        if stored_hashes.get(iri, case_hash := hash(bytes(case))) != case_hash:
            changed_iris.add(iri)
    stored_events = {iri: _compute_signatures(case) for iri, case in _iter_cases(stored_blocks) if iri in changed_iris}
    for block in new_blocks:
        cases = block.decompress().split_instances(KG.Case)
        if changed_iris.isdisjoint(cases):
            yield block
            continue
        for iri in changed_iris.intersection(cases):
            if replacements := _match_events(iri, _compute_signatures(cases[iri]), stored_events[iri]):
                cases[iri] = cases[iri].replace_iris(replacements, (iri.rpartition("/")[0],))
        yield QuadBlock.concatenate(cases.values()).compress()


def _iter_cases(blocks: Iterable[CompressedBlock]) -> Iterator[tuple[str, QuadBlock]]:
    """Yield the IRI and the quads of each case. Objects are left out, because their events have ids of their own."""
    for block in map(CompressedBlock.decompress, blocks):
        if not has_objects(block):
            yield from (item for item in block.split_instances(KG.Case).items() if item[0])


def _compute_signatures(case: QuadBlock) -> list[_EventSignature]:
    """Return the signatures of the events of `case`, in order."""
    statements_by_subject = defaultdict(list)
    for subject, predicate, value in case.iter_rows():
        if predicate not in _ORDER_PREDICATES:
            statements_by_subject[subject].append((predicate, value))
    signatures = []
    for subject, statements in statements_by_subject.items():
        if _EVENT_TYPE in (values := dict(statements)):
            time = hash(values[_TIME]) if _TIME in values else None
            signatures.append(
                _EventSignature(subject[1:-1], hash(frozenset(statements)), hash(values[_EVENT_TYPE]), time)
            )
    return signatures


def _match_events(case_iri: str, events: list[_EventSignature], stored_events: list[_EventSignature]) -> dict[str, str]:
    """Return the final IRI, by the present one, of each of `events` whose IRI must change.

    Events match if they are equal, or else if they have the same activity and time. Failing that, an event at the same
    position with the same activity or time is a correction, such as a running step that has received its end time.
    """
    unmatched = {event.iri: event for event in stored_events}
    matches: dict[str, str] = {}
    for get_key in (lambda event: event.content, lambda event: (event.activity, event.time)):
        candidates = defaultdict[object, deque[str]](deque)
        for stored in unmatched.values():
            candidates[get_key(stored)].append(stored.iri)
        for event in events:
            if event.iri not in matches and (iris := candidates.get(get_key(event))):
                matches[event.iri] = unmatched.pop(iris.popleft()).iri
    for event, stored in zip(events, stored_events, strict=False):
        is_similar = event.activity == stored.activity or (event.time is not None and event.time == stored.time)
        if is_similar and event.iri not in matches and stored.iri in unmatched:
            matches[event.iri] = stored.iri
    unused_numbers = count(max((int(event.iri.rpartition("/")[2]) for event in stored_events), default=0) + 1)
    final_iris = ((event.iri, matches.get(event.iri) or f"{case_iri}/{next(unused_numbers)}") for event in events)
    return {iri: final_iri for iri, final_iri in final_iris if iri != final_iri}
