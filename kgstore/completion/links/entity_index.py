"""The copy of the facts that every fitted link model holds: entity names, labels, the graph and the ontology's axioms.

A *step* is a relation with a direction: `2 * r` leads from subject to object, and `2 * r + 1` leads back.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from urllib.parse import unquote

import numpy as np

from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.links import layout
from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import (
    BLANK,
    INPUT_ENTITY,
    IRI,
    LITERAL,
    LinkData,
    NamedTriple,
    Numbers,
    get_term_kind,
    name_to_term,
)
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import OWL, RDF
from kgstore.ml.arrays import Arrays
from kgstore.ml.string_table import StringTable

_MAX_CACHED_ELEMENTS = 4_000_000  # in each cache of per-entity arrays
_MAX_CACHED_TERMS = 100_000


def build_index_arrays(data: LinkData) -> Arrays:
    """Build the arrays from which `EntityIndex` reads `data`."""
    entity_count = len(data.entities)
    labels = [data.labels.get(entity, "") for entity in range(entity_count)]
    is_described = np.zeros(entity_count + 1, dtype=bool)
    keyed = {subject for pairs in data.keys.texts.values() for subject, _ in pairs}
    is_described[[entity for entity, name in enumerate(data.entities) if labels[entity] or name in keyed]] = True
    is_described[data.numbers.entities] = True
    predicate_notes = [
        text
        for predicate in sorted({*data.predicate_labels, *data.conditions})
        for text in (predicate, data.predicate_labels.get(predicate, ""), data.conditions.get(predicate, ""))
    ]
    return {
        **add_prefix("predicate_notes", StringTable.build_arrays(predicate_notes)),
        **add_prefix("numeric_predicates", StringTable.build_arrays(data.numeric_predicates)),
        **layout.NUMBERS.to_arrays(data.numbers),
        "is_described": is_described,
        **add_prefix("names", StringTable.build_arrays(data.entities)),
        **add_prefix("labels", StringTable.build_arrays(labels)),
        **add_prefix("relations", StringTable.build_arrays(data.relations)),
        **add_prefix("axioms", StringTable.build_arrays([name for axiom in data.axioms for name in axiom])),
        **layout.FACT_GRAPH.to_arrays(Adjacency.from_triples(data.triples, entity_count)),
        "kinds": np.array([*map(get_term_kind, data.entities), BLANK], dtype=np.int8),
        "event_counts": np.append(data.event_counts, 0).astype(np.int32),
    }


class EntityIndex:
    """Lookups between names and ids, and the graph of facts.

    Per-entity arrays have one extra, last element for `unseen_entity`, the id of any entity that is not in the data.
    """

    def __init__(self, fitted: Fitted) -> None:
        self.names = StringTable(fitted.get_arrays("names"))
        self.relations = list(StringTable(fitted.get_arrays("relations")))
        self.graph = layout.FACT_GRAPH.load_record(Adjacency, fitted)
        self.kinds = fitted.arrays["kinds"]  # IRI, LITERAL or BLANK
        self.event_counts = fitted.arrays["event_counts"]  # occurrences in the event logs
        self.numeric_predicates = list(StringTable(fitted.get_arrays("numeric_predicates")))
        self.numbers = layout.NUMBERS.load_record(Numbers, fitted)
        self._is_described = fitted.arrays["is_described"]  # by a label, a key or a number
        notes = list(StringTable(fitted.get_arrays("predicate_notes")))
        self._predicate_labels = dict(zip(notes[::3], notes[1::3], strict=True))
        self.predicates = sorted({*self._predicate_labels, *self.relations, *self.numeric_predicates})
        self.conditions = dict(zip(notes[::3], notes[2::3], strict=True))  # see `LinkData.conditions`
        self.unseen_entity = self.graph.unseen_entity
        self.get_degrees = self.cache_by_step(self.graph.compute_degrees)
        self.get_term = lru_cache(_MAX_CACHED_TERMS)(lambda entity: name_to_term(self.names[entity]))
        self._labels = StringTable(fitted.get_arrays("labels"))
        self._axioms = StringTable(fitted.get_arrays("axioms"))
        self._relation_ids = {name: relation for relation, name in enumerate(self.relations)}
        self.type_step = self.get_step(RDF.type.value)  # from an entity to its classes

    @cached_property
    def is_seen(self) -> np.ndarray:
        """Whether anything is known of each entity. Holding out triples leaves some entities unmentioned."""
        return (np.diff(self.graph.entity_starts) > 0) | (self.event_counts > 0) | self._is_described

    @cached_property
    def is_linkable(self) -> np.ndarray:
        """Whether each entity can be the end of a new link: it is a known IRI, and not the header of an ontology."""
        is_linkable = (self.kinds == IRI) & self.is_seen
        headers = [name for name, _, declared_type in self.read_axioms() if declared_type == OWL.Ontology.value]
        is_linkable[list(map(self.get_entity_id, headers))] = False
        return is_linkable

    def cache_by_step[Result](self, compute: Callable[[int], Result]) -> Callable[[int], Result]:
        """Memoize `compute(step)`, which returns per-entity arrays, in an LRU cache of bounded total size."""
        return lru_cache(max(4, _MAX_CACHED_ELEMENTS // (self.unseen_entity + 1)))(compute)

    def get_entity_id(self, name: str) -> int:
        """Return the id of the entity `name`, or `unseen_entity` if nothing mentions it."""
        entity = self.names.find_index(name)
        return entity if entity >= 0 and self.is_seen[entity] else self.unseen_entity

    def get_step(self, predicate: str, inverse: bool = False) -> int:
        """Return the step of the IRI `predicate` in one direction. It is negative if the predicate is unknown."""
        return 2 * self._relation_ids.get(predicate, -1) + inverse

    def read_axioms(self) -> list[NamedTriple]:
        """Return the ontology's RDFS and OWL declarations."""
        names = list(self._axioms)
        return list(zip(names[::3], names[1::3], names[2::3], strict=True))

    def get_text(self, entity: int) -> str:
        """Return the literal value, label or local name of `entity`."""
        name = self.names[entity]
        return (
            self.get_term(entity).value
            if self.kinds[entity] == LITERAL
            else self._labels[entity] or get_local_name(name)
        )

    def format_entity(self, entity: int) -> str:
        """Return the text for `entity` in a sentence."""
        if self.names[entity] == INPUT_ENTITY:
            return "“the input”"
        return "a blank node" if self.kinds[entity] == BLANK else f"“{self.get_text(entity)}”"

    def format_predicate(self, predicate: str) -> str:
        """Return the label or the local name of the IRI `predicate`."""
        return self._predicate_labels.get(predicate) or unquote(get_local_name(predicate))

    def get_iris(self, entities: list[int]) -> tuple[str, ...]:
        """Return the distinct IRIs of `entities` that are stored resources, in order."""
        iris = (self.names[entity] for entity in dict.fromkeys(entities) if self.kinds[entity] == IRI)
        return tuple(iri for iri in iris if iri != INPUT_ENTITY)
