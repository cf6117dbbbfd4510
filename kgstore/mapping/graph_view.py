"""A view that lets code which reads facts read other graphs, such as those that a task derived."""

from collections.abc import Iterator, Sequence
from typing import override

from pyoxigraph import NamedNode, Quad, Store

from kgstore.store import Generation
from kgstore.store.generation import Graph, Subject, Term


class GraphView(Generation):
    """A view of `generation` whose facts are `graphs`, read from `rdf` if given, or else from its own database."""

    def __init__(self, generation: Generation, graphs: Sequence[Graph], rdf: Store | None = None) -> None:
        self.path, self.artifact_directory = generation.path, generation.artifact_directory
        self.manifest, self.ledger = generation.manifest, generation.ledger
        self.rdf = generation.rdf if rdf is None else rdf
        self._graphs = list(graphs)

    @property
    @override
    def fact_graphs(self) -> list[Graph]:
        return self._graphs

    @override
    def get_merged_graphs(self) -> list[Graph]:
        return self._graphs

    @override
    def iter_facts(
        self, subject: Subject | None = None, predicate: NamedNode | None = None, value: Term | None = None
    ) -> Iterator[Quad]:
        return (quad for graph in self._graphs for quad in self.rdf.quads_for_pattern(subject, predicate, value, graph))
