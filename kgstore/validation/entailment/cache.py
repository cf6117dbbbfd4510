"""The entailed graph of a generation, computed when it is first read and then cached in the generation's directory.

The cache holds a checkpoint of the generation's database, which shares its files through hard links, with
`ENTAILED_GRAPH` added. A write creates a generation without a cache. So the graph is never stale, writes do no work
for it, it is absent from the history, and it is deleted with its generation, as a purge does.
"""

import copy
import errno
import fcntl
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pyoxigraph import Quad, Store

from kgstore.mapping.vocabulary import ENTAILED_GRAPH, INFERRED_GRAPH
from kgstore.store.bulk import copy_database, load_blocks
from kgstore.store.disk import report_disk_full, sync_tree, try_lock_exclusive
from kgstore.store.generation import Generation, Snapshot
from kgstore.store.layout import ENTAILMENT_DIRECTORY
from kgstore.store.quad_block import serialize_blocks
from kgstore.store.transaction import Transaction
lazy from kgstore.validation.entailment.reasoner import Statement, derive_triples, is_intermediate

_CACHE_VERSION = "1"  # the name of the complete cache; raise it when the rules or the files change
_DATABASE_DIRECTORY = "graph"
_DERIVATIONS_FILE = "derivations.sqlite"
# Terms and premises are in N-Triples syntax. A query does not see an intermediate triple.
_DERIVATIONS_SCHEMA = """CREATE TABLE derivation (
    subject TEXT, predicate TEXT, object TEXT, rule TEXT, premises TEXT, is_intermediate INTEGER
)"""
_READ_ONLY_CODES = (errno.EROFS, errno.EACCES, errno.EPERM)


class Entailment(NamedTuple):
    """A generation's database with `ENTAILED_GRAPH` added, and the table of the derivations of its triples."""

    rdf: Store
    derivations: sqlite3.Connection


_entailments: WeakKeyDictionary[Generation, Entailment] = WeakKeyDictionary()


def open_entailed_generation[G: Generation](generation: G) -> G:
    """Return a view of `generation`, only for reading, whose database also holds `ENTAILED_GRAPH`.

    That graph shares no triple with the facts, nor with the view's inferred graph.
    """
    generation.get_merged_graphs()  # a transaction updates its merged graph here, before the database is copied
    view = copy.copy(generation)
    view.rdf = open_entailment(generation).rdf
    return view


def open_entailment(generation: Generation) -> Entailment:
    """Return what the facts of `generation` entail. Once a transaction has changed them, each call recomputes it."""
    if isinstance(generation, Transaction) and generation.parent and not len(generation.journal):
        generation = generation.parent
    if not isinstance(generation, Snapshot):
        return _compute_in_memory(generation)
    if generation not in _entailments:
        try:
            _entailments[generation] = _open_cache(generation)
        except OSError as error:
            if error.errno not in _READ_ONLY_CODES:
                raise
            _entailments[generation] = _compute_in_memory(generation)
    return _entailments[generation]


def _open_cache(snapshot: Snapshot) -> Entailment:
    directory = snapshot.path / ENTAILMENT_DIRECTORY
    path = directory / _CACHE_VERSION
    if not path.exists():
        with report_disk_full(directory), _lock_directory(directory):
            if not path.exists():  # another process may have held the lock to write it
                _delete_unused_caches(snapshot)
                _write_cache(snapshot, path)
    uri = f"{(path / _DERIVATIONS_FILE).as_uri()}?immutable=1"
    return Entailment(
        Store.read_only(str(path / _DATABASE_DIRECTORY)), sqlite3.connect(uri, uri=True, check_same_thread=False)
    )


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if it is missing, and hold an exclusive lock on it."""
    directory.mkdir(exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _delete_unused_caches(snapshot: Snapshot) -> None:
    """Delete the caches of the generations that no process has open, and what a killed process left in `snapshot`."""
    for path in (snapshot.path / ENTAILMENT_DIRECTORY).iterdir():
        shutil.rmtree(path)
    for path in snapshot.path.parent.glob(f"*/{ENTAILMENT_DIRECTORY}/{_CACHE_VERSION}"):
        with suppress(FileNotFoundError), try_lock_exclusive(path.parent.parent) as is_unused:
            if is_unused:
                shutil.rmtree(path.rename(path.with_suffix(".retired")))


def _write_cache(snapshot: Snapshot, path: Path) -> None:
    staging_path, work_path = path.with_name("staging"), path.with_name("work")
    try:
        staging_path.mkdir()
        snapshot.rdf.backup(work_path)
        database = Store(work_path)
        with closing(sqlite3.connect(staging_path / _DERIVATIONS_FILE)) as derivations:
            _add_entailed_graph(snapshot, database, derivations)
        database.flush()
        database.backup(staging_path / _DATABASE_DIRECTORY)  # Oxigraph has no close(), so publish a checkpoint
        del database
        sync_tree(staging_path)
        staging_path.rename(path)
    finally:
        shutil.rmtree(work_path, ignore_errors=True)
        shutil.rmtree(staging_path, ignore_errors=True)


def _compute_in_memory(generation: Generation) -> Entailment:
    entailment = Entailment(Store(), sqlite3.connect(":memory:", check_same_thread=False))
    copy_database(generation.rdf, entailment.rdf)
    _add_entailed_graph(generation, *entailment)
    return entailment


def _add_entailed_graph(generation: Generation, database: Store, derivations: sqlite3.Connection) -> None:
    """Add what `generation` entails to `database`, which is a copy of its database, and to the empty `derivations`."""
    derived = derive_triples(generation)
    entailed = {statement for statement in derived if not is_intermediate(statement)}
    database.add_graph(ENTAILED_GRAPH)
    load_blocks(database, serialize_blocks(Quad(*statement, ENTAILED_GRAPH) for statement in entailed))  # type: ignore[arg-type, call-arg]
    for quad in generation.rdf.quads_for_pattern(None, None, None, INFERRED_GRAPH):
        if (quad.subject, quad.predicate, quad.object) in entailed:
            database.remove(quad)  # otherwise it would match twice in a query that reads both graphs
    rows = (
        (*map(str, statement), rule, _serialize_statements(premises), statement not in entailed)
        for statement, (rule, premises) in derived.items()
    )
    with derivations:
        derivations.execute(_DERIVATIONS_SCHEMA)
        derivations.executemany("INSERT INTO derivation VALUES (?, ?, ?, ?, ?, ?)", rows)
        derivations.execute("CREATE INDEX derivation_by_subject ON derivation (subject)")


def _serialize_statements(statements: Iterable[Statement]) -> str:
    return "".join(f"{subject} {predicate} {value} .\n" for subject, predicate, value in statements)
