"""Tombstones: keyed hashes of purged data, by which a later load recognises that data and leaves it out.

A ticket, case, row or model has several *identities*, each of which is hashed: its id within its collection, and a
sample of its content, which identifies it in any collection.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from kgstore.mapping.saved_options import get_or_create_secret
from kgstore.readers.event_logs.event_log import Case
from kgstore.readers.row_table import Row, format_row_values
from kgstore.readers.ticket import Ticket
from kgstore.store import Source, Transaction
from kgstore.store.layout import TOMBSTONES_TOPIC

type Identity = tuple[str, ...]


def get_ticket_identities(collection: str, ticket: Ticket) -> list[Identity]:
    """Return the identities of `ticket`: its id in `collection`, and its id with its summary or description."""
    text = ticket.summary or ticket.description
    return [("ticket", collection, ticket.id), *([("ticket text", ticket.id, text)] if text else [])]


def get_row_identities(collection: str, table: str, row: Row) -> list[Identity]:
    """Return the identities of `row`: its id in `table` of `collection`, and its id with all its values."""
    return [("row", collection, table, row.id), ("row values", row.id, format_row_values(row))]


def get_case_identities(collection: str, case: Case) -> list[Identity]:
    """Return the identities of `case`: its id in `collection`, and its id with its first activity and time."""
    identities: list[Identity] = [("case", collection, case.id)]
    if case.events and (first_event := case.events[0]).time:
        identities.append(("case start", case.id, first_event.activity, first_event.time.isoformat()))
    return identities


def get_model_identities(source: Source, key: str, digest: str) -> list[Identity]:
    """Return the identities of the model `key`: in `source`, and in the file whose hash starts `digest`."""
    return [("model", *source, key), *([("model file", digest.partition(":")[0], key)] if digest else [])]


@dataclass(frozen=True)
class TombstoneMatcher:
    """Recognises purged data without access to the store, so that it can be sent to a worker."""

    hashes: frozenset[str]
    secret: bytes = field(repr=False)

    def find_hashes(self, identities: Iterable[Identity]) -> set[str]:
        """Return the tombstones of `identities`. There are none unless the data was purged."""
        return (
            {digest for digest in map(self.compute_hash, identities) if digest in self.hashes} if self.hashes else set()
        )

    def compute_hash(self, identity: Identity) -> str:
        """Return the tombstone that `identity` has once it is purged."""
        return hashlib.blake2b("\0".join(identity).encode(), key=self.secret, digest_size=16).hexdigest()


class Tombstones:
    """The tombstones of `transaction`. `matcher` and the truth value reflect those that existed at construction."""

    def __init__(self, transaction: Transaction) -> None:
        self._ledger = transaction.ledger
        hashes = frozenset(self._ledger.list_metadata_keys(TOMBSTONES_TOPIC))
        self.matcher = TombstoneMatcher(hashes, get_or_create_secret(transaction))

    def __bool__(self) -> bool:
        return bool(self.matcher.hashes)

    def add_identities(self, identities: Iterable[Identity]) -> None:
        """Store a tombstone for each of `identities`."""
        for identity in identities:
            self._ledger.set_metadata(TOMBSTONES_TOPIC, self.matcher.compute_hash(identity), "")

    def delete_hashes(self, hashes: Iterable[str]) -> None:
        """Delete the tombstones `hashes`, so that their data can be loaded again."""
        for digest in hashes:
            self._ledger.set_metadata(TOMBSTONES_TOPIC, digest, None)
