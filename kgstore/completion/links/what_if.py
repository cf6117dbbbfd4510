"""What-if queries: a copy of a fitted model in which one entity has other values, and nothing is learned again.

A *step* is a relation with a direction, and `step ^ 1` is its inverse.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from pyoxigraph import Literal

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.constant_rules import IN_INTERVAL, NO_CONSTANT, BodyPatterns
from kgstore.completion.links.data import INPUT_ENTITY, LITERAL, LinkQuery, Numbers
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.literals import parse_number
from kgstore.completion.links.rule_set import RuleSet
from kgstore.errors import InputError
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.property_names import is_name_property
from kgstore.mapping.vocabulary import PREFIXES, RDF
from kgstore.text.labels import compute_label_key
from kgstore.text.messages import format_truncated_list

_MAX_LISTED_NAMES = 12


class Overlay(NamedTuple):
    """The values that replace those of one entity, as ids of a model."""

    entity: int
    values_by_step: dict[int, list[int]]
    numbers_by_predicate: dict[int, list[float]]  # by index into `EntityIndex.numeric_predicates`
    label: str | None
    unknown_values: list[str]  # these never occur in the graph, so nothing was learned about them

    @classmethod
    def from_query(cls, index: EntityIndex, query: LinkQuery) -> Self:
        """Resolve the names in `query.replacements`. Raise InputError for an unknown property or resource."""
        entity = index.names.find_index(query.known)
        if entity < 0 and query.known != INPUT_ENTITY:
            entity = _find_entity(index, np.flatnonzero(index.is_linkable).tolist(), query.known)
        if entity < 0:
            raise InputError(f'"@id": the link model knows no resource {query.known!r}.')
        values_by_step, numbers_by_predicate, label, unknown_values = {}, {}, None, []
        for key, texts in query.replacements or ():
            predicate = _find_predicate(index, key)
            if predicate in index.numeric_predicates:
                numbers = [parse_number(str(Literal(text))) for text in texts]
                if None in numbers:
                    raise InputError(f'"{key}" must be a number, got {texts[numbers.index(None)]!r}.')
                numbers_by_predicate[index.numeric_predicates.index(predicate)] = [x for x in numbers if x is not None]
            if (step := index.get_step(predicate)) >= 0:
                values = {text: _find_value(index, step, text) for text in texts}
                values_by_step[step] = sorted({value for value in values.values() if value >= 0})
                if predicate not in index.numeric_predicates:
                    unknown_values += [text for text, value in values.items() if value < 0]
            elif is_name_property(predicate):
                label = " ".join(texts)
        return cls(entity, values_by_step, numbers_by_predicate, label, unknown_values)

    def apply_to_graph(self, graph: Adjacency) -> Adjacency:
        """Return `graph` with the entity's edges replaced."""
        sizes = np.diff(graph.group_starts)
        sources, steps = np.repeat(graph.get_group_sources(), sizes), np.repeat(graph.group_steps, sizes)
        is_kept = (steps % 2 == 0) & ~((sources == self.entity) & np.isin(steps, list(self.values_by_step)))
        added = [(self.entity, step >> 1, value) for step, values in self.values_by_step.items() for value in values]
        kept = np.column_stack([sources, steps >> 1, graph.targets])[is_kept]
        return Adjacency.from_triples(np.vstack([kept, *added]), graph.unseen_entity)

    def apply_to_numbers(self, numbers: Numbers) -> Numbers:
        """Return `numbers` with those of the entity replaced."""
        is_kept = (numbers.entities != self.entity) | ~np.isin(numbers.predicates, list(self.numbers_by_predicate))
        added = [(key, self.entity, value) for key, values in self.numbers_by_predicate.items() for value in values]
        columns = zip(numbers, np.array(added).reshape(-1, 3).T, strict=True)
        return Numbers(*(np.append(old[is_kept], new.astype(old.dtype)) for old, new in columns))

    def apply_to_rules(self, rule_set: RuleSet, numbers: Numbers, type_step: int) -> RuleSet:
        """Return `rule_set` with the entity's edges and body patterns replaced. `numbers` are the replaced ones."""
        graph, patterns = self.apply_to_graph(rule_set.graph), rule_set.patterns
        intervals = [self.entity in members for members in rule_set.intervals.find_members(numbers)]
        is_match = (patterns.second_steps == IN_INTERVAL) & np.isin(patterns.constants, np.flatnonzero(intervals))
        for step in graph.group_steps[slice(*graph.entity_starts[self.entity : self.entity + 2])].tolist():
            values = graph.get_neighbours(self.entity, step)
            values = values[values != self.entity]
            classes = [name for value in values.tolist() for name in graph.get_neighbours(value, type_step).tolist()]
            has_value = (patterns.second_steps < 0) & np.isin(patterns.constants, [*values, NO_CONSTANT])
            has_class = (patterns.second_steps == type_step) & np.isin(patterns.constants, classes)
            is_match |= (patterns.first_steps == step) & (has_value | has_class) & bool(len(values))
        return rule_set._replace(graph=graph, patterns=_replace_patterns(patterns, self.entity, is_match))


def _replace_patterns(patterns: BodyPatterns, entity: int, is_match: np.ndarray) -> BodyPatterns:
    """Return `patterns` in which `entity` has those of `is_match`. Their members, which are counted, do not change."""
    (start, end), matches = patterns.entity_starts[entity : entity + 2], np.flatnonzero(is_match).astype(np.int32)
    starts = patterns.entity_starts.copy()
    starts[entity + 1 :] += len(matches) - (end - start)
    entries = np.concatenate([patterns.entity_patterns[:start], matches, patterns.entity_patterns[end:]])
    return patterns._replace(entity_starts=starts, entity_patterns=entries)


def _find_predicate(index: EntityIndex, key: str) -> str:
    """Return the predicate that `key` names by its IRI, prefixed name, label or local name."""
    prefix, _, local_name = key.partition(":")
    iri = RDF.type.value if key == "@type" else PREFIXES[prefix] + local_name if prefix in PREFIXES else key
    if iri in index.predicates or key == "@type":
        return iri
    matches = [
        predicate
        for predicate in index.predicates
        if compute_label_key(key)
        in map(compute_label_key, (get_local_name(predicate), index.format_predicate(predicate)))
    ]
    if len(matches) == 1 or (matches and all(map(is_name_property, matches))):
        return matches[0]
    if matches:
        raise InputError(f'"{key}" names several properties, so use one of their IRIs: {", ".join(matches)}.')
    names = sorted(set(map(index.format_predicate, index.predicates)))
    raise InputError(f'The graph has no property "{key}". It has {format_truncated_list(names, _MAX_LISTED_NAMES)}.')


def _find_value(index: EntityIndex, step: int, text: str) -> int:
    """Return the entity that `text` names, preferring the present values of `step`, or -1."""
    if (entity := index.names.find_index(text)) >= 0:
        return entity
    values = np.flatnonzero(index.get_degrees(step ^ 1))
    if (entity := _find_entity(index, values.tolist(), text)) >= 0 or (index.kinds[values] == LITERAL).all():
        return entity
    return _find_entity(index, np.flatnonzero(index.is_linkable).tolist(), text)


def _find_entity(index: EntityIndex, entities: Iterable[int], text: str) -> int:
    """Return the one of `entities` whose label, local name or literal value is `text`, or -1."""

    def get_texts(entity: int) -> Sequence[str]:
        name = index.names[entity]
        return (
            [index.get_text(entity)]
            if index.kinds[entity] == LITERAL
            else [index.get_text(entity), get_local_name(name)]
        )

    key, number = compute_label_key(text), parse_number(str(Literal(text)))
    matches = [
        entity
        for entity in entities
        if key in map(compute_label_key, get_texts(entity))
        or (number is not None and parse_number(index.names[entity]) == number)
    ]
    matches = [entity for entity in matches if text in get_texts(entity)] or matches
    if len(matches) > 1 and index.kinds[matches[0]] != LITERAL:
        iris = format_truncated_list(index.get_iris(matches), 3)
        raise InputError(f"{text!r} names several resources, so use one of their IRIs: {iris}.")
    return matches[0] if matches else -1
