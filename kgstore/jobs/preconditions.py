"""Conditional writes (If-Match, If-None-Match), which are checked while the write lock is held.

A client identifies the state that it has read by its *generation tag*: the start of a generation's token.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, override

from kgstore.errors import PreconditionError, StoreError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.graph_store import DEFAULT_GRAPH_NAME
from kgstore.mapping.iris import parse_iri
from kgstore.store import StoreDirectory, Transaction
from kgstore.store.generation import Snapshot

ANY_TAG = "*"
GENERATION_TAG_LENGTH = 16


class Precondition(NamedTuple):
    """The generation tags, or `ANY_TAG`, of a request's two headers. None stands for an absent header."""

    graph_name: str | None  # None for the whole dataset
    if_match: frozenset[str] | None
    if_none_match: frozenset[str] | None


def run_conditionally[*Args, Result](
    context: WorkerContext,
    precondition: Precondition,
    job: Callable[[WorkerContext, *Args], Result],
    arguments: tuple[*Args],
) -> Result:
    """Run the write `job(context, *arguments)`. Raise `PreconditionError` unless `precondition` holds at its start."""
    context = copy.copy(context)
    context.directory = _ConditionalDirectory(context.directory, precondition)
    return job(context, *arguments)


class _ConditionalDirectory(StoreDirectory):
    def __init__(self, directory: StoreDirectory, precondition: Precondition) -> None:
        super().__init__(directory.path)
        self._precondition = precondition

    @override
    @contextmanager
    def open_transaction(
        self, action: str, description: str = "", parent: Snapshot | None = None
    ) -> Iterator[Transaction]:
        graph_name, if_match, if_none_match = self._precondition
        target = "the dataset" if graph_name is None else f"the graph {graph_name}"
        with super().open_transaction(action, description, parent) as transaction:
            if if_match is not None and not self._matches_tags(if_match):
                raise PreconditionError(f"Nothing was written: If-Match lists no current ETag of {target}.")
            if if_none_match is not None and self._matches_tags(if_none_match):
                raise PreconditionError(f"Nothing was written: {target} exists, and matches If-None-Match.")
            yield transaction

    def _matches_tags(self, tags: frozenset[str]) -> bool:
        """Return whether the target exists, and has the content that it had in one of the generations `tags`.

        A named graph is compared with that generation, if it is retained, so writes to other graphs do not conflict.
        """
        name = self._precondition.graph_name
        graph = None if name is None or name == DEFAULT_GRAPH_NAME else parse_iri(name)
        with self.open_snapshot() as current:
            if graph and not current.rdf.contains_named_graph(graph):
                return False
            if ANY_TAG in tags or current.manifest.token[:GENERATION_TAG_LENGTH] in tags:
                return True
            for manifest in self.read_history() if graph else ():
                if manifest.token[:GENERATION_TAG_LENGTH] in tags:
                    with suppress(StoreError), self.open_snapshot(manifest.id) as earlier:
                        if all(
                            quad in other.rdf
                            for snapshot, other in ((current, earlier), (earlier, current))
                            for quad in snapshot.rdf.quads_for_pattern(None, None, None, graph)
                        ):
                            return True
        return False
