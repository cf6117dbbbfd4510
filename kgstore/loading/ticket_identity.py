"""The checks that a table of tickets neither overwrites others with the same ids, nor is stored twice."""

import shlex
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from operator import attrgetter

from pyoxigraph import Literal

from kgstore.errors import InputError
from kgstore.loading.context import LoadContext, get_origin
from kgstore.loading.inputs import InputFile
from kgstore.mapping.iris import compute_digest
from kgstore.mapping.stored_tickets import build_ticket
from kgstore.mapping.tickets import TICKETS, get_ticket_source, mint_ticket_iri
from kgstore.mapping.vocabulary import RDFS
from kgstore.readers.ticket import Ticket
from kgstore.store import Generation, Source
from kgstore.store.layout import TICKET_ORIGINS_TOPIC
from kgstore.store.ledger import Ledger
from kgstore.store.quad_block import QuadBlock
from kgstore.text.labels import tokenize_label

_MIN_SAME_FILE_CONFLICTS = 4  # in one file, fewer tickets than this could all have been rewritten
_MAX_TIME_ZONE_DIFFERENCE = timedelta(hours=26)
_SAMPLE_SIZE = 100  # tickets of each other collection that are compared
_MAX_COLLECTIONS = 20  # others that are compared, for each id


def read_ledger_ticket(ledger: Ledger, source: Source) -> Ticket:
    """Return the ticket `source` as its exports stated it, without the changes of updates."""
    return build_ticket("", QuadBlock.concatenate(ledger.read_blocks(source)))


def check_overwritten_tickets(
    context: LoadContext, file: InputFile, changes: Sequence[tuple[Ticket, Ticket]], known_count: int
) -> None:
    """Raise `InputError` if `changes`, which are (stored, new) pairs with one id, appear to be different tickets.

    `known_count` is the number of ids in `file` that its collection has. This also records the origin of `file`.
    """
    key, origin = compute_digest(*file.source), compute_digest(get_origin(file))
    stored_origin = context.ledger.get_metadata(TICKET_ORIGINS_TOPIC, key)
    context.ledger.set_metadata(TICKET_ORIGINS_TOPIC, key, origin)
    is_same_file = stored_origin == origin
    is_other_directory = stored_origin is not None and not is_same_file
    conflicting_ids, certain_ids = [], []
    for stored, new in changes:
        has_other_text, has_other_time = _has_other_text(stored, new), _has_other_creation_time(stored, new)
        is_rewritten = stored.created is not None and stored.created == new.created and not is_other_directory
        if has_other_text and has_other_time:
            certain_ids.append(new.id)
        elif (has_other_text and not is_rewritten) or (has_other_time and not is_same_file):
            conflicting_ids.append(new.id)
    min_count = _MIN_SAME_FILE_CONFLICTS if is_same_file else 1 if is_other_directory else 2
    if certain_ids or (len(conflicting_ids) >= min_count and 2 * len(conflicting_ids) > known_count):
        raise InputError(
            f"the collection '{file.source.collection}' has tickets with the same ids, such as "
            f"{(certain_ids or conflicting_ids)[0]!r}, but unrelated text or another creation time; "
            "use --replace to overwrite them, or --name to load into another collection"
        )


def check_id_column(transaction: Generation, collection: str, new_tickets: Sequence[Ticket]) -> None:
    """Raise `InputError` if `collection` has `new_tickets` under other ids, and their present ids as an attribute."""
    sample, stored_ids = new_tickets[:_SAMPLE_SIZE], []
    for ticket in filter(attrgetter("summary"), sample):
        for subject in islice(transaction.iter_subjects(RDFS.label, Literal(ticket.summary or "")), _MAX_COLLECTIONS):
            stored = build_ticket("", transaction.iter_facts(subject))
            if subject.value == mint_ticket_iri(transaction.manifest.base, collection, stored.id) and ticket.id in map(
                str, stored.attributes.values()
            ):
                stored_ids.append((ticket.id, stored.id))
                break
    if 2 * len(stored_ids) > len(sample):
        raise InputError(
            f"the collection '{collection}' has these tickets under other ids, such as {stored_ids[0][0]!r} under "
            f"{stored_ids[0][1]!r}; pass the column of those ids as --id-column, "
            f"or first run 'kgstore remove {shlex.quote(collection)}'"
        )


def check_duplicate_tickets(ledger: Ledger, collection: str, tickets: Sequence[Ticket]) -> None:
    """Raise `InputError` if another collection has some ids of `tickets`, and mostly for the same tickets."""
    tickets_by_path = {get_ticket_source(collection, ticket.id).path: ticket for ticket in tickets}
    shared_counts, same_ids = Counter[str](), dict[str, list[str]]()
    for path, collections in ledger.find_collections(TICKETS, tickets_by_path).items():
        for other in islice(collections, _MAX_COLLECTIONS):
            if shared_counts[other] < _SAMPLE_SIZE:
                shared_counts[other] += 1
                stored, new = read_ledger_ticket(ledger, Source(other, path)), tickets_by_path[path]
                if _tokenize_title(stored) == _tokenize_title(new) and not _has_other_creation_time(stored, new):
                    same_ids.setdefault(other, []).append(new.id)
    for other, ids in same_ids.items():
        if 2 * len(ids) > shared_counts[other]:
            raise InputError(
                f"the collection '{other}' has the same tickets, such as {ids[0]!r}; use --name {shlex.quote(other)} "
                f"to update them, or --name {shlex.quote(collection)} to store them a second time"
            )


def _tokenize_title(ticket: Ticket) -> list[str]:
    return (ticket.summary or ticket.text).casefold().split()


def _has_other_text(stored: Ticket, new: Ticket) -> bool:
    """Return whether two tickets share less than half of the words of the shorter text."""
    stored_words, new_words = set(tokenize_label(stored.text)), set(tokenize_label(new.text))
    return 2 * len(stored_words & new_words) < min(len(stored_words), len(new_words))


def _has_other_creation_time(stored: Ticket, new: Ticket) -> bool:
    """Return whether both tickets have a creation time, and the two differ by more than a time zone explains."""
    if stored.created is None or new.created is None:
        return False
    return abs(stored.created.replace(tzinfo=None) - new.created.replace(tzinfo=None)) > _MAX_TIME_ZONE_DIFFERENCE
