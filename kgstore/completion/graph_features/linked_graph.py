"""The handle on the store that a task's training data carries, and the kinds of fact that its graph features read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from kgstore.completion.graph_features.candidates import explore_paths
from kgstore.completion.graph_features.reader import GraphReader
from kgstore.mapping.fact_kinds import JOINS, LOG_OUTLINES, MAPPED_KINDS, PLAIN_RDF, find_mentioned_kinds
from kgstore.mapping.logs import LOGS
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import Generation

_CLASSES_BY_KIND = {TICKETS: KG.Ticket, LOGS: KG.Case}
_SAMPLED_SUBJECTS = 200


@dataclass(frozen=True)
class LinkedGraph:
    """The facts of `generation`. A copy that is sent to a worker has none, since a worker cannot access the store."""

    generation: Generation | None = None

    @classmethod
    def open(cls, generation: Generation) -> Self:
        """Return the graph of `generation`. Nothing is read yet."""
        return cls(generation)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def get_input_kinds(self, kind: str) -> Sequence[str]:
        """Return the kinds of fact that paths can reach from the subjects of `kind`, such as `TICKETS`."""
        if self.generation is None or kind not in _CLASSES_BY_KIND:
            return (JOINS, PLAIN_RDF, *MAPPED_KINDS)
        subjects = list(islice(self.generation.iter_subjects(RDF.type, _CLASSES_BY_KIND[kind]), _SAMPLED_SUBJECTS))
        kinds = {kind, JOINS}
        for iri in set(explore_paths(GraphReader(self.generation), subjects).reached_iris):
            kinds |= find_mentioned_kinds(self.generation.manifest.base, iri) or {PLAIN_RDF}
        return sorted(kinds - {LOG_OUTLINES})
