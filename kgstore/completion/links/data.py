"""The inputs of link prediction: the training data as integer arrays, and a query.

The *name* of an entity is its IRI, or the N-Triples form of a literal or a blank node. An *event* is an entity that
occurs as an activity in an event log.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from pyoxigraph import BlankNode, NamedNode, RdfFormat, Triple, parse

from kgstore.mapping.vocabulary import OWL
from kgstore.store.generation import Term

type NamedTriple = tuple[str, str, str]  # the names of the subject, the predicate and the object

IRI, LITERAL, BLANK = range(3)  # the kinds of RDF term
INPUT_ENTITY = "urn:kgstore:input"  # an entity without facts, which stands for a resource that is not stored


class LinkQuery(NamedTuple):
    """A triple whose subject or object is to be predicted."""

    known: str  # the name of the entity at the other end
    predicate: str
    inverse: bool = False  # if true, `known` is the object and the subject is predicted
    # For a what-if query, the properties of `known` with their new values. All three are named as the user typed them.
    replacements: tuple[tuple[str, tuple[str, ...]], ...] | None = None

    @property
    def is_hypothetical(self) -> bool:
        """Whether the query is about a resource that is not stored, or has other values than the stored ones."""
        return self.replacements is not None


class ActivityLink(NamedTuple):
    """The result of linking one activity of a stored event log to the graph's entities."""

    event_type: str  # the IRI of the activity's kg:EventType
    activity: str
    entities: tuple[str, ...]  # more than one if the match is ambiguous
    is_new: bool  # no entity matched, so `entities` holds a new one


class Numbers(NamedTuple):
    """The numeric values of entities, as parallel arrays."""

    predicates: np.ndarray = np.zeros(0, dtype=np.int32)  # indices into `LinkData.numeric_predicates`
    entities: np.ndarray = np.zeros(0, dtype=np.int32)
    values: np.ndarray = np.zeros(0)


class KeyData(NamedTuple):
    """The literals that may identify their subjects, and the identities that the graph states."""

    texts: Mapping[str, list[tuple[str, str]]] = {}  # by predicate: each subject's name and its text
    same_pairs: Sequence[tuple[str, str]] = ()
    different_pairs: Sequence[tuple[str, str]] = ()
    weak_predicates: Sequence[str] = ()  # equal texts of these suggest nothing, unless `same_pairs` confirm them
    condition: str = "true"  # in SPARQL: the subject ?s is among those of `texts`


@dataclass(frozen=True, eq=False)
class LinkData:
    """A graph and its event logs. The id of an entity or a relation is its index in the sorted list of names."""

    entities: Sequence[str]  # includes the events that occur only in a log
    relations: Sequence[str]
    triples: np.ndarray  # shape (triple_count, 3): distinct rows of subject, relation and object ids
    events: np.ndarray  # the entity id of each event occurrence, with all cases concatenated
    case_starts: np.ndarray  # shape (case_count + 1,): the offsets of the cases in `events`
    labels: Mapping[int, str] = field(default_factory=dict)
    axioms: Sequence[NamedTriple] = ()  # the RDFS and OWL declarations
    activities: Sequence[ActivityLink] = ()
    numeric_predicates: Sequence[str] = ()
    numbers: Numbers = field(default_factory=Numbers)
    keys: KeyData = field(default_factory=KeyData)
    predicate_labels: Mapping[str, str] = field(default_factory=dict)  # "" if a predicate that was read has none
    # By predicate: the SPARQL condition on ?s and ?o that its triples had to pass. Rules repeat it, to count the same.
    conditions: Mapping[str, str] = field(default_factory=dict)
    reviewed_triples: Sequence[NamedTriple] = ()  # accepted predictions, which are a biased sample

    @classmethod
    def from_triples(
        cls,
        triples: Iterable[NamedTriple],
        cases: Iterable[Sequence[str]] = (),
        labels: Mapping[str, str] | None = None,
        axioms: Iterable[NamedTriple] = (),
        numbers: Mapping[str, Sequence[tuple[str, float]]] | None = None,
        extra_entities: Iterable[str] = (),
    ) -> Self:
        """Encode `triples`, `cases` and `numbers` as ids.

        A case lists the entity names of its events, in order. `numbers` has each predicate's subjects and values.
        """
        triples, cases, numbers = list(triples), list(cases), dict(sorted((numbers or {}).items()))
        number_rows = [row for rows in numbers.values() for row in sorted(rows)]
        measured = [subject for subject, _ in number_rows]
        subjects, predicates, objects = zip(*triples, strict=True) if triples else ((), (), ())
        events = [event for case in cases for event in case]
        axioms, used_predicates = sorted(set(axioms)), set(predicates)
        for left, predicate, right in axioms:  # an inverse property can be queried even if no triple uses it
            if predicate == OWL.inverseOf.value and (left in used_predicates or right in used_predicates):
                used_predicates.update(name for name in (left, right) if get_term_kind(name) != BLANK)
        entities, relations = (
            sorted({*subjects, *objects, *events, *measured, *extra_entities}),
            sorted(used_predicates),
        )
        entity_ids = {name: index for index, name in enumerate(entities)}
        relation_ids = {name: index for index, name in enumerate(relations)}
        columns = ((subjects, entity_ids), (predicates, relation_ids), (objects, entity_ids))
        rows = np.column_stack([_encode_names(names, ids) for names, ids in columns])
        rows = rows[np.lexsort(rows.T[::-1])]
        return cls(
            entities=entities,
            relations=relations,
            triples=rows[np.diff(rows, axis=0, prepend=-1).any(axis=1)],  # without duplicates
            events=_encode_names(events, entity_ids),
            case_starts=np.cumsum([0, *map(len, cases)]),
            labels={entity_ids[name]: label for name, label in (labels or {}).items() if name in entity_ids},
            axioms=axioms,
            numeric_predicates=list(numbers),
            numbers=Numbers(
                np.repeat(np.arange(len(numbers), dtype=np.int32), list(map(len, numbers.values()))),
                _encode_names(measured, entity_ids),
                np.array([value for _, value in number_rows], dtype=np.float64),
            ),
        )

    def drop_triples(self, rows: np.ndarray) -> Self:
        """Return a copy without these `rows` of `triples`. Ids do not change, so an entity may end up unused."""
        return replace(self, triples=np.delete(self.triples, rows, axis=0))

    def drop_reviewed(self, rows: np.ndarray) -> np.ndarray:
        """Return those `rows` of `triples` that may be held out, because no reviewer asserted them."""
        if not (reviewed := set(self.reviewed_triples)):
            return rows
        names = ((self.entities[s], self.relations[p], self.entities[o]) for s, p, o in self.triples[rows].tolist())
        return rows[np.array([triple not in reviewed for triple in names], dtype=bool)]

    def get_relation_id(self, iri: str) -> int:
        """Return the id of the relation `iri`, or -1 if there is none."""
        return self.relations.index(iri) if iri in self.relations else -1

    @cached_property
    def event_counts(self) -> np.ndarray:
        """The number of occurrences of each entity in the logs."""
        return np.bincount(self.events, minlength=len(self.entities))

    @cached_property
    def positions(self) -> np.ndarray:
        """The position of each element of `events` within its case, from 0."""
        case_offsets = np.repeat(self.case_starts[:-1], np.diff(self.case_starts))
        return (np.arange(len(self.events)) - case_offsets).astype(np.int32)


def term_to_name(term: Term | Triple) -> str:
    """Return the entity name of the RDF `term`."""
    return term.value if isinstance(term, NamedNode) else str(term)


def name_to_term(name: str) -> Term:
    """Return the RDF term that has the entity name `name`."""
    kind = get_term_kind(name)
    return NamedNode(name) if kind == IRI else BlankNode(name[2:]) if kind == BLANK else parse_term(name)


def get_term_kind(name: str) -> int:
    """Return `IRI`, `LITERAL` or `BLANK` for the entity name `name`."""
    return LITERAL if name.startswith('"') else BLANK if name.startswith("_:") else IRI


def parse_term(turtle: str) -> Term:
    """Parse one term in Turtle syntax. Raise SyntaxError if `turtle` is not one."""
    return next(parse(f"<urn:s> <urn:p> {turtle} .", RdfFormat.TURTLE, lenient=True)).object


def _encode_names(names: Sequence[str], ids: Mapping[str, int]) -> np.ndarray:
    return np.fromiter(map(ids.__getitem__, names), dtype=np.int32, count=len(names))
