"""Immutable generations of an Oxigraph database, and the transaction that creates the next one.

A *generation* is the complete state of the store after one write. `layout` describes the files on disk.
"""

from kgstore.store.directory import DEFAULT_BASE, StoreDirectory
from kgstore.store.generation import RESERVED_GRAPH_PREFIX, Generation, Manifest, Snapshot
from kgstore.store.ledger import Source, SourceRecord
from kgstore.store.transaction import Transaction

__all__ = [
    "DEFAULT_BASE",
    "RESERVED_GRAPH_PREFIX",
    "Generation",
    "Manifest",
    "Snapshot",
    "Source",
    "SourceRecord",
    "StoreDirectory",
    "Transaction",
]
