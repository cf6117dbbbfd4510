"""The types that describe a join."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self
from urllib.parse import quote

from pyoxigraph import NamedNode

from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import ATTRIBUTE, DCTERMS, JOIN, KG, RDFS, SKOS
from kgstore.text.labels import tokenize_label

LOCAL_NAME = KG.localName  # stands for the end of a resource's IRI; no triple has it as its predicate


class Kind(StrEnum):
    """What the records of a set are. Between two sets with the same ids, the links point to the later kind."""

    ROWS = "rows"
    TICKETS = "tickets"
    CASES = "cases"
    EVENTS = "events"
    RESOURCES = "resources"  # of the user's own RDF
    LOG = "log"  # the activities of one log
    MODEL = "model"  # the activities of one process model


class Status(StrEnum):
    """Why a join has links, or has none. The values are part of the store format."""

    FOUND = "found"
    ADDED = "added"
    SUGGESTED = "suggested"
    REMOVED = "removed"


# In order of preference.
KEY_PREDICATES: dict[Kind, tuple[NamedNode, ...]] = {
    Kind.ROWS: (DCTERMS.identifier, RDFS.label),
    Kind.TICKETS: (DCTERMS.identifier,),
    Kind.CASES: (DCTERMS.identifier,),
    Kind.RESOURCES: (
        *(DCTERMS.identifier, SKOS.notation),
        *(NamedNode(f"{scheme}://schema.org/identifier") for scheme in ("http", "https")),
        *(LOCAL_NAME, RDFS.label, SKOS.prefLabel),
        *(NamedNode(f"{scheme}://schema.org/name") for scheme in ("http", "https")),
        *(NamedNode("http://xmlns.com/foaf/0.1/name"), DCTERMS.title),
    ),
}


class RecordSet(NamedTuple):
    """The records of `kind` that belong to `name`.

    `name` is a collection; for rows COLLECTION/TABLE; for resources their class, or "" if they have none; and for a log
    or a model its IRI.
    """

    kind: Kind
    name: str

    @classmethod
    def parse_text(cls, text: str) -> Self:
        """Invert `str()`. Raise `ValueError` for an unknown kind."""
        kind, _, name = text.partition(":")
        return cls(Kind(kind), name)

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


class Column(NamedTuple):
    """The values of `predicate` on the records of `records`."""

    records: RecordSet
    predicate: NamedNode

    @property
    def is_key(self) -> bool:
        """Whether the values are identifiers, labels or local names."""
        return self.predicate in KEY_PREDICATES.get(self.records.kind, ())

    @property
    def header(self) -> str:
        """The attribute's name, or the predicate's local name."""
        return parse_attribute_name(self.predicate.value) or get_local_name(self.predicate.value)


type ColumnPair = tuple[Column, Column]  # a source and a target


@dataclass(frozen=True)
class KeyJoin:
    """A join of `source` to `target`. Of the source's `value_count` values, `matched_count` have a target."""

    source: Column
    target: Column
    status: Status
    matched_count: int = 0
    value_count: int = 0

    @property
    def pair(self) -> ColumnPair:
        """The source and the target, which identify the join."""
        return self.source, self.target

    @property
    def is_active(self) -> bool:
        """Whether the join has links."""
        return self.status in (Status.FOUND, Status.ADDED)

    @property
    def coverage(self) -> float:
        """The share of the source's values that identify a target record, in [0, 1]."""
        return self.matched_count / self.value_count if self.value_count else 0.0

    @property
    def link_predicate(self) -> NamedNode:
        """The predicate of the join's links."""
        source, kinds = self.source, (self.source.records.kind, self.target.records.kind)
        if kinds == (Kind.LOG, Kind.MODEL):
            return KG.followsModel
        if kinds == (Kind.TICKETS, Kind.CASES) and (source.is_key or "case" in tokenize_label(source.header)):
            return KG.hasCase
        iri = source.predicate.value
        name = iri.removeprefix(ATTRIBUTE.iri) if iri.startswith(ATTRIBUTE.iri) else quote(source.header, safe="%")
        return NamedNode(JOIN.iri + name)


def is_link_predicate(predicate: NamedNode) -> bool:
    """Return whether a key join can have links with `predicate`."""
    return predicate == KG.hasCase or predicate.value.startswith(JOIN.iri)
