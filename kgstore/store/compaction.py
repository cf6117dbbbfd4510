"""Deciding when to compact the database.

Oxigraph stores its indexes in RocksDB, which merges its sorted files only while it is open for writing. A published
generation never is, so some writes must compact before they publish.
"""

import time
from contextlib import suppress
from pathlib import Path

from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad, Store, Triple

from kgstore.store.generation import RESERVED_GRAPH_PREFIX, Manifest

COMPACT_ACTION = "compact"  # the action of a write that does nothing else
LONG_RUNNING_ACTIONS = (COMPACT_ACTION, "train", "complete", "purge")

# Bulk loads leave overlapping files, which slow queries down. Compacting adds an eighth to a quarter to the time of a
# load, so all but the largest loads leave it to a write that takes long anyway, or to the start of the server.
_LARGE_LOAD_QUADS = 8_000_000
_MIN_UNCOMPACTED_QUADS = 500_000
# Compacting rewrites the whole database, so about a tenth of it must be uncompacted.
_MAX_BYTES_PER_UNCOMPACTED_QUAD = 2000
_SMALL_FILE_BYTES = 1 << 20
_MAX_NEW_SMALL_FILES = 20  # beyond those that the last merge left; Oxigraph has eleven indexes
_MERGE_TIMEOUT_SECONDS = 10  # well within the server's time limit
_MERGE_IDLE_SECONDS = 0.5
_DUMMY_IRI_COUNT = 256


def needs_compaction(manifest: Manifest, database_path: Path) -> bool:
    """Return whether enough of the database at `database_path` is uncompacted to justify rewriting all of it."""
    quad_count = manifest.uncompacted_quad_count
    return quad_count >= _MIN_UNCOMPACTED_QUADS and (
        quad_count * _MAX_BYTES_PER_UNCOMPACTED_QUAD >= sum(_list_file_sizes(database_path))
    )


def compact_before_publishing(database: Store, database_path: Path, manifest: Manifest) -> None:
    """Compact `database` as far as the write that `manifest` describes can afford, and update its counters.

    Each write adds a small file to the indexes that it touches, and RocksDB merges those in the background. A short
    write ends before that, so once small files accumulate, one write waits for the merge. Only a long-running write
    compacts everything, since that takes a minute in a large store.
    """
    is_long_running = manifest.action in LONG_RUNNING_ACTIONS or (
        manifest.action == "load" and manifest.uncompacted_quad_count >= _LARGE_LOAD_QUADS
    )
    if manifest.action == COMPACT_ACTION or (is_long_running and needs_compaction(manifest, database_path)):
        database.optimize()
        manifest.uncompacted_quad_count = 0
        manifest.small_file_count = _count_small_files(_list_file_sizes(database_path))
    elif _count_small_files(_list_file_sizes(database_path)) > manifest.small_file_count + _MAX_NEW_SMALL_FILES:
        _trigger_merges(database)
        remaining_count = _wait_for_merges(database_path, manifest.small_file_count + _MAX_NEW_SMALL_FILES // 4)
        if remaining_count is not None:
            manifest.small_file_count = remaining_count
    elif is_long_running and manifest.uncompacted_quad_count >= _MIN_UNCOMPACTED_QUADS:
        _wait_for_merges(database_path, -1)  # pending merges of large files would delay those of the small ones


def _wait_for_merges(database_path: Path, target_count: int) -> int | None:
    """Wait until at most `target_count` small files are left. If merging stalls or times out, return their number."""
    start_time = last_change_time = time.monotonic()
    previous_sizes: list[int] = []
    while _count_small_files(sizes := _list_file_sizes(database_path)) > target_count:
        now = time.monotonic()
        if sizes != previous_sizes:
            previous_sizes, last_change_time = sizes, now
        if now - last_change_time > _MERGE_IDLE_SECONDS or now - start_time > _MERGE_TIMEOUT_SECONDS:
            return _count_small_files(sizes)
        time.sleep(0.01)
    return None


def _trigger_merges(database: Store) -> None:
    """Write and delete dummy quads, whose files overlap nearly all others.

    RocksDB merges only files whose key ranges overlap, which those of single quads never do. Keys start with the hash
    or the type of a term, so many IRIs, a blank node and a duration span nearly the whole key space.
    """
    iris = [NamedNode(f"{RESERVED_GRAPH_PREFIX}compaction:{number}") for number in range(_DUMMY_IRI_COUNT)]
    duration = Literal("PT1S", datatype=NamedNode("http://www.w3.org/2001/XMLSchema#dayTimeDuration"))
    triples = [*(Triple(iri, iri, iri) for iri in iris), Triple(BlankNode(), iris[0], duration)]
    quads = [
        Quad(triple.subject, triple.predicate, triple.object, graph)
        for triple in triples
        for graph in (DefaultGraph(), triple.predicate)
    ]
    database.extend(quads)
    database.flush()
    for quad in quads:
        database.remove(quad)
    for iri in iris:
        database.remove_graph(iri)
    database.flush()


def _count_small_files(sizes: list[int]) -> int:
    return sum(size < _SMALL_FILE_BYTES for size in sizes)


def _list_file_sizes(database_path: Path) -> list[int]:
    sizes = []
    for path in database_path.glob("*.sst"):
        with suppress(FileNotFoundError):  # a background merge has just deleted it
            sizes.append(path.stat().st_size)
    return sizes
