"""A generation: the state of the store after one write, with its database, ledger, artifacts and manifest.

*Facts* are the quads of the default graph and of the user's own named graphs. Graphs under `RESERVED_GRAPH_PREFIX`
hold what kgstore derives from the facts, such as predictions.
"""

import json
import mmap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, override

from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad, QuerySolutions, Store, Triple

from kgstore.store import layout, migrations
from kgstore.store.disk import lock_shared
from kgstore.store.ledger import Ledger

RESERVED_GRAPH_PREFIX = "urn:kgstore:graph:"
MERGED_GRAPH = NamedNode(f"{RESERVED_GRAPH_PREFIX}merged")  # see `kgstore.store.merged_graph`

Graph = NamedNode | BlankNode | DefaultGraph
Resource = NamedNode | BlankNode
Term = NamedNode | BlankNode | Literal
Subject = Resource | Triple  # the type of `Quad.subject`, although the store holds no triple terms


def is_reserved_graph(graph: Graph) -> bool:
    """Return whether `graph` holds derived data, and so no facts."""
    return isinstance(graph, NamedNode) and graph.value.startswith(RESERVED_GRAPH_PREFIX)


@dataclass
class Manifest:
    """The description of a generation."""

    id: int
    token: str  # random, so that it differs between stores whose ids are equal
    time: str  # ISO 8601
    action: str  # the kind of write that created it, such as "load"
    description: str
    base: str  # the prefix of every IRI that the store mints
    rollback_target: int | None = None  # the generation that a rollback without an id returns to
    # For each kind of fact, a token that changes whenever such facts do. Fitted models record those of their inputs.
    revisions: dict[str, str] = field(default_factory=dict)
    uncompacted_quad_count: int = 0  # bulk-loaded or removed since the database was last compacted
    small_file_count: int = 0  # the small database files that the last compaction left

    @classmethod
    def read(cls, generation_path: Path) -> Self:
        """Read the manifest of the generation at `generation_path`, of any format."""
        return layout.MANIFEST_LAYOUT.from_stored(cls, json.loads(migrations.read_manifest(generation_path)))

    def write(self, generation_path: Path) -> None:
        """Write the manifest into the generation at `generation_path`."""
        (generation_path / layout.MANIFEST_FILE).write_text(
            json.dumps(layout.MANIFEST_LAYOUT.to_stored(self), indent=1)
        )


class Generation:
    """The read interface that a published `Snapshot` and an open `Transaction` share."""

    path: Path
    # Its files are hard links shared with other generations: add or delete them, but never write into one.
    artifact_directory: Path
    manifest: Manifest
    rdf: Store
    ledger: Ledger

    @property
    def fact_graphs(self) -> list[Graph]:
        """The default graph, followed by the user's own named graphs."""
        return [DefaultGraph(), *(graph for graph in self.rdf.named_graphs() if not is_reserved_graph(graph))]

    def get_merged_graphs(self) -> list[Graph]:
        """Return graphs that together hold each triple of the facts exactly once."""
        if not (overlapping_terms := self.read_overlapping_graphs()):
            return self.fact_graphs
        return [*(graph for graph in self.fact_graphs if str(graph) not in overlapping_terms), MERGED_GRAPH]

    def read_overlapping_graphs(self) -> set[str]:
        """Return the named graphs that `MERGED_GRAPH` replaces, as N-Triples terms."""
        return set(json.loads(self.read_index_file(layout.OVERLAPPING_GRAPHS_FILE) or b"[]"))

    def get_index_path(self, name: str) -> Path:
        """Return the path of an index file: data that a write derives so that readers need not scan the facts."""
        return self.artifact_directory / layout.INDEX_DIRECTORY / name

    def read_index_file(self, name: str) -> bytes:
        """Return the content of the index file `name`, which is empty if there is no such file."""
        return self.map_index_file(name)[:]

    def map_index_file(self, name: str) -> mmap.mmap | bytes:
        """Return what `read_index_file` returns, as a memory map."""
        try:
            with self.get_index_path(name).open("rb") as file:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except FileNotFoundError:
            return b""

    def write_index_file(self, name: str, content: bytes | None) -> None:
        """Replace the index file `name`, or delete it if `content` is empty. Only for an open transaction."""
        path = self.get_index_path(name)
        path.unlink(missing_ok=True)
        if content:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)

    def iter_facts(
        self, subject: Subject | None = None, predicate: NamedNode | None = None, value: Term | None = None
    ) -> Iterator[Quad]:
        """Yield the facts that match a pattern, in which None matches any term. A triple comes once for each graph."""
        match_quads = self.rdf.quads_for_pattern
        if subject is None and value is None:
            return (quad for graph in self.fact_graphs for quad in match_quads(None, predicate, None, graph))
        return (quad for quad in match_quads(subject, predicate, value) if not is_reserved_graph(quad.graph_name))

    def iter_subjects(self, predicate: NamedNode, value: Term | None = None) -> Iterator[NamedNode]:
        """Yield the subject of each fact with `predicate` and the object `value`, unless it is a blank node."""
        return (quad.subject for quad in self.iter_facts(None, predicate, value) if isinstance(quad.subject, NamedNode))

    def has_fact(
        self, subject: Subject | None = None, predicate: NamedNode | None = None, value: Term | None = None
    ) -> bool:
        """Return whether a fact matches a pattern, in which None matches any term."""
        return next(self.iter_facts(subject, predicate, value), None) is not None

    def get_fact_value(self, subject: Subject, predicate: NamedNode) -> Any:
        """Return the object of one fact with `subject` and `predicate`, or None if there is none."""
        return next((quad.object for quad in self.iter_facts(subject, predicate)), None)

    def run_select(self, sparql: str, **options: Any) -> QuerySolutions:
        """Run a trusted SELECT query with the facts as its default graph. `options` go to `Store.query`."""
        solutions = self.rdf.query(sparql, default_graph=self.get_merged_graphs(), **options)
        assert isinstance(solutions, QuerySolutions)
        return solutions


class Snapshot(Generation, AbstractContextManager["Snapshot"]):
    """A published generation, opened read-only. The generation is not deleted until this is closed."""

    def __init__(self, path: Path, on_close: Callable[[], None] = lambda: None) -> None:
        """Open the generation at `path`. Raise `FileNotFoundError` if it has been deleted.

        `on_close` is called after the generation's lock is released.
        """
        self.path = path
        with ExitStack() as resources:
            resources.callback(on_close)
            resources.enter_context(lock_shared(path))
            # This read fails if the generation was deleted before the lock was acquired.
            self.manifest = Manifest.read(path)
            self.artifact_directory = resources.enter_context(migrations.open_artifacts(path))
            self.rdf = Store.read_only(str(path / layout.DATABASE_DIRECTORY))
            self.ledger = Ledger(path, self.artifact_directory, writable=False)
            self._resources = resources.pop_all()
        self._merged_graphs: list[Graph] = []

    @cached_property
    @override
    def fact_graphs(self) -> list[Graph]:
        return super().fact_graphs

    @override
    def get_merged_graphs(self) -> list[Graph]:
        self._merged_graphs = self._merged_graphs or super().get_merged_graphs()
        return self._merged_graphs

    def close(self) -> None:
        """Release the database, the ledger and the lock."""
        self.ledger.close()
        self.__dict__.pop("rdf", None)  # Oxigraph has no close()
        self._resources.close()

    @override
    def __exit__(self, *_: object) -> None:
        self.close()
