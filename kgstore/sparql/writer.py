"""Direct writes to the facts, as made by SPARQL Update and the Graph Store Protocol.

Unlike a load, a direct write belongs to no file. Every change is recorded, so that the store can drop the
predictions that it invalidates and mark fitted models as stale. Reserved graphs, which hold what kgstore derives from
the facts, are read-only.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import batched

from pyoxigraph import DefaultGraph, Quad, Triple

from kgstore.errors import InputError, RefusedError
from kgstore.facts.change import FactChange, change_facts
from kgstore.store import RESERVED_GRAPH_PREFIX, StoreDirectory
from kgstore.store.generation import Graph, is_reserved_graph
from kgstore.store.quad_block import QuadBlock

_BATCH_SIZE = 50_000  # quads


class FactWriter:
    """Writes quads and graphs within the transaction of `change`."""

    def __init__(self, change: FactChange) -> None:
        self._change = change
        self.transaction = change.transaction
        self.inserted_count = self.deleted_count = 0  # of the quads that were really added and removed

    def has_graph(self, graph: Graph) -> bool:
        """Return whether `graph` exists, even if it is empty."""
        return self.transaction.rdf.contains_named_graph(graph)

    def iter_quads(self, graph: Graph) -> Iterator[Quad]:
        """Iterate over the quads that `graph` has at the time of the call. Later writes do not affect the iterator."""
        return self.transaction.rdf.quads_for_pattern(None, None, None, graph)

    def add_quads(self, quads: Iterable[Quad]) -> None:
        """Insert `quads`. One that a file states too stays in the store when that file drops it."""
        for batch in _iter_writable_batches(quads):
            if any(isinstance(quad.object, Triple) for quad in batch):
                raise InputError("Triple terms cannot be stored, because SPARQL 1.1 clients cannot read them.")
            quads_by_presence: tuple[list[Quad], list[Quad]] = [], []
            for quad in dict.fromkeys(batch):
                quads_by_presence[quad in self.transaction.rdf].append(quad)
            new_block, stored_block = map(QuadBlock.from_quads, quads_by_presence)
            if new_block:
                self.transaction.add_blocks([new_block])
                self._change.record_direct_change(added=new_block)
                self.inserted_count += new_block.quad_count
            self._change.record_repeated_insertion(stored_block)

    def remove_quads(self, quads: Iterable[Quad]) -> None:
        """Remove those of `quads` that are in the store."""
        for batch in _iter_writable_batches(quads):
            if stored_quads := [quad for quad in batch if quad in self.transaction.rdf]:
                self.deleted_count += len(stored_quads)
                block = QuadBlock.from_quads(stored_quads)
                self._change.record_direct_change(removed=block)
                self.transaction.remove_block(block)

    def replace_graph(self, graph: Graph, quads: Iterable[Quad]) -> None:
        """Make `graph` contain exactly `quads`. Only the difference is written, so unaffected predictions remain."""
        new_quads = set(quads)
        self.remove_quads(quad for quad in self.iter_quads(graph) if quad not in new_quads)
        self.add_quads(quad for quad in new_quads if quad not in self.transaction.rdf)

    def create_graph(self, graph: Graph) -> None:
        """Create `graph` unless it exists."""
        _check_writable(graph)
        if not self.has_graph(graph):
            self.transaction.rdf.add_graph(graph)
            self._change.record_direct_change()

    def clear_graph(self, graph: Graph) -> None:
        """Remove all quads of `graph`."""
        _check_writable(graph)
        self.remove_quads(self.iter_quads(graph))

    def drop_graph(self, graph: Graph) -> None:
        """Delete `graph`. The default graph is only cleared."""
        self.clear_graph(graph)
        if graph != DefaultGraph() and self.has_graph(graph):
            self.transaction.rdf.remove_graph(graph)
            self._change.record_direct_change()


@contextmanager
def open_writer(directory: StoreDirectory, description: str) -> Iterator[FactWriter]:
    """Open one atomic write to the store in `directory`. `description` appears in the store's history."""
    with change_facts(directory, "update", description) as change:
        yield FactWriter(change)


def assign_graph(graph: Graph, quads: Iterable[Quad]) -> Iterator[Quad]:
    """Yield `quads` with their graph name replaced by `graph`."""
    return (Quad(quad.subject, quad.predicate, quad.object, graph) for quad in quads)


def _iter_writable_batches(quads: Iterable[Quad]) -> Iterator[tuple[Quad, ...]]:
    for batch in batched(quads, _BATCH_SIZE, strict=False):
        for graph in {quad.graph_name for quad in batch}:
            _check_writable(graph)
        yield batch


def _check_writable(graph: Graph) -> None:
    if is_reserved_graph(graph):
        raise RefusedError(f"{graph} is read-only: graphs under {RESERVED_GRAPH_PREFIX} are kgstore's own.")
