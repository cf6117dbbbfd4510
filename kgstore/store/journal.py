"""The subjects whose facts a write has changed, so that the derived indexes need to read no others."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from pyoxigraph import BlankNode, NamedNode, QuerySolutions, Store

from kgstore.store.generation import RESERVED_GRAPH_PREFIX, Graph, Resource, Subject
from kgstore.store.quad_block import QuadBlock

_MAX_JOURNAL_BYTES = 32 << 20  # after a larger write, rebuilding the indexes is faster than updating them
_SUBJECT_FUNCTION = NamedNode("urn:kgstore:journal:subject")


class Journal:
    """Records the blocks of facts that a transaction adds or removes, one entry for each operation."""

    def __init__(self) -> None:
        self._entries: list[_JournalEntry | None] = []  # None marks an overflow: the operation was too large to record
        self._byte_count = 0
        self.rederived_subjects: set[Subject] = set()  # those whose quads in reserved graphs have changed

    def __len__(self) -> int:
        return len(self._entries)

    def record_blocks(self, blocks: Iterable[QuadBlock]) -> Iterator[QuadBlock]:
        """Yield `blocks`, and record them as one entry. Each holds either facts only, or reserved graphs only."""
        fact_blocks: list[QuadBlock] = []
        initial_byte_count = self._byte_count
        for block in blocks:
            if not block.starts_in_graph(RESERVED_GRAPH_PREFIX):
                fact_blocks.append(block)
                self._byte_count += block.byte_count
                if self._byte_count > _MAX_JOURNAL_BYTES:
                    fact_blocks.clear()
            yield block
        if self._byte_count > initial_byte_count:
            self._entries.append(_JournalEntry(fact_blocks) if fact_blocks else None)

    def mark_overflow(self) -> None:
        """Record that any subject may have changed."""
        self._entries.append(None)

    def get_changed_subjects(self, start: int = 0) -> set[Resource] | None:
        """Return the subjects whose facts changed since the journal had `start` entries, or None if any may have."""
        entries = self._entries[start:]
        return None if None in entries else set().union(*(entry.subjects for entry in entries if entry))

    def get_affected_subjects(self) -> set[Subject] | None:
        """Return the subjects whose facts or derived quads changed, or None if any may have."""
        subjects = self.get_changed_subjects()
        return None if subjects is None else self.rederived_subjects | subjects


class _JournalEntry:
    """The blocks of one operation. Their subjects are computed once, and only if an index asks for them."""

    def __init__(self, blocks: list[QuadBlock]) -> None:
        self._blocks = blocks

    @cached_property
    def subjects(self) -> set[Resource]:
        terms = set().union(*(block.subject_terms for block in self._blocks))
        return {BlankNode(term[2:]) if term[0] == "_" else NamedNode(term[1:-1]) for term in terms}


def select_for_subjects(
    database: Store,
    subjects: Sequence[Resource],
    query: str,
    default_graph: list[Graph] | None = None,
    named_graphs: list[Graph] | None = None,
) -> QuerySolutions:
    """Run the SELECT `query`, in which the placeholder `SUBJECTS` binds `?s` to each of `subjects`."""
    # VALUES cannot hold blank nodes, so it lists indices, which a custom function turns into the subjects.
    indices = " ".join(map(str, range(len(subjects))))
    solutions = database.query(
        query.replace("SUBJECTS", f"VALUES ?index {{ {indices} }} BIND ({_SUBJECT_FUNCTION}(?index) AS ?s)"),
        custom_functions={_SUBJECT_FUNCTION: lambda index: subjects[int(index.value)]},
        default_graph=default_graph,
        named_graphs=named_graphs,  # type: ignore[arg-type]
    )
    assert isinstance(solutions, QuerySolutions)
    return solutions
