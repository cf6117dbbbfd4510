"""Turning the cells of an unsaved or modified resource into the terms and links that storing it would give."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property
from typing import override

from pyoxigraph import Literal, NamedNode

from kgstore.completion.graph_features.focus import Focus
from kgstore.completion.graph_features.paths import MAX_LINKS, Path, ValueKind
from kgstore.completion.graph_features.reader import Edge, GraphReader
from kgstore.completion.graph_features.walk import Origin
from kgstore.mapping.iris import is_iri
from kgstore.mapping.joins.index import KeyIndex
from kgstore.mapping.joins.links import find_records, find_targets
from kgstore.mapping.joins.model import KeyJoin, is_link_predicate
from kgstore.mapping.joins.records import RecordReader, index_terms_by_key
from kgstore.mapping.joins.stored import read_joins
from kgstore.mapping.ntriples import format_string
from kgstore.mapping.property_names import compute_property_key, is_name_property
from kgstore.mapping.vocabulary import DCTERMS, RDFS, SKOS
from kgstore.readers.attributes import AttributeValue
from kgstore.store.generation import Term


class CellBinder(AbstractContextManager["CellBinder"]):
    """Binds cells to the first steps of `paths`. It opens the index of the joins when a cell needs it."""

    def __init__(self, reader: GraphReader, paths: Sequence[Path]) -> None:
        self._reader = reader
        # A step that some path continues from leads to resources, so the longest path represents it.
        longest_last = sorted(paths, key=lambda path: (len(path.steps), path.kind is ValueKind.NUMBER))
        self._paths_by_edge = {(path.steps[0].predicate, path.steps[0].is_inverse): path for path in longest_last}
        self._resources = ExitStack()

    @override
    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def bind_cells(self, focus: Focus) -> dict[Edge, Sequence[Term]]:
        """Return the neighbours of `focus` along each first step that its cells determine."""
        neighbors: dict[Edge, Sequence[Term]] = {}
        for edge, path in self._paths_by_edge.items():
            step = path.steps[0]
            joins = self._joins_by_link.get(step.predicate) if is_link_predicate(NamedNode(step.predicate)) else None
            if joins:
                if (terms := self._follow_joins(focus, joins, step.is_inverse)) is not None:
                    neighbors[edge] = terms
            elif not step.is_inverse and (cells := find_cells(focus, step.predicate, step.name)) is not None:
                neighbors[edge] = [self.convert_cell(cell, path, is_link=len(path.steps) > 1) for cell in cells]
        return neighbors

    def convert_cell(self, cell: AttributeValue, path: Path, is_link: bool) -> Term:
        """Return the term for `cell`: a number if `path` needs one, or the resource that it names if `is_link`."""
        text = _format_cell(cell)
        if is_link:
            if is_iri(text):
                return NamedNode(text)
            for predicate in (DCTERMS.identifier, RDFS.label, SKOS.prefLabel):
                for resource in self._reader.generation.iter_subjects(predicate, Literal(text)):
                    return resource
            for quad in self._reader.generation.iter_facts(None, None, Literal(text)):
                if isinstance(quad.subject, NamedNode) and is_name_property(quad.predicate.value):
                    return quad.subject
            namespace = path.steps[0].namespace
            if namespace and is_iri(namespace + text):
                return NamedNode(namespace + text)
        elif path.kind is ValueKind.NUMBER:
            with suppress(ValueError):
                return Literal(float(text))
        return Literal(text)

    @cached_property
    def _joins_by_link(self) -> dict[str, list[KeyJoin]]:
        joins = defaultdict(list)
        for join in read_joins(self._reader.generation):
            if join.is_active:
                joins[join.link_predicate.value].append(join)
        return joins

    @cached_property
    def _key_lookup(self) -> tuple[RecordReader, KeyIndex]:
        generation = self._reader.generation
        return RecordReader(generation), self._resources.enter_context(KeyIndex(generation))

    def _follow_joins(self, focus: Focus, joins: list[KeyJoin], is_inverse: bool) -> list[Term] | None:
        """Return what `joins` would link `focus` to, or None if it has no cell for their columns."""
        find_terms, terms, has_cells = find_records if is_inverse else find_targets, set(), False
        for join in joins:
            near, far = join.pair[::-1] if is_inverse else join.pair
            if (cells := find_cells(focus, near.predicate.value)) is not None:
                has_cells = True
                for key in index_terms_by_key(format_string(_format_cell(cell)) for cell in cells):
                    terms |= find_terms(*self._key_lookup, far, key)
        return [NamedNode(term[1:-1]) for term in sorted(terms)[:MAX_LINKS]] if has_cells else None


def find_cells(focus: Focus, predicate: str, label: str | None = None) -> Sequence[AttributeValue] | None:
    """Return the cells that `focus` gives for the IRI `predicate`, or None if it does not mention it."""
    if predicate in focus.values:
        return focus.values[predicate]
    keys = {compute_property_key(predicate), compute_property_key(label or predicate)}
    return next((cells for name, cells in focus.values.items() if compute_property_key(name) in keys), None)


def build_origins(
    reader: GraphReader, foci: Sequence[Focus], date_predicate: str | None, binder: CellBinder | None = None
) -> list[Origin]:
    """Return the start of the walks for each of `foci`. `date_predicate` dates a focus that has no time."""
    if date_predicate:
        reader.prefetch_edge((date_predicate, False), sum(focus.time is None for focus in foci))
    origins = []
    for focus in foci:
        time = focus.time
        if time is None and focus.resource and date_predicate:
            time = reader.get_date(focus.resource, date_predicate)
        neighbors = binder.bind_cells(focus) if binder and focus.values else None
        origins.append(Origin(focus.resource, math.inf if time is None or time == -math.inf else time, neighbors))
    return origins


def _format_cell(cell: AttributeValue) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # a column with gaps makes an id a float
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
