"""The selected paths of one model: fitting them, reading their values, encoding those, and citing them."""

import math
from collections.abc import Collection, Sequence
from functools import cache
from itertools import accumulate
from typing import Self

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.graph_features.candidates import explore_paths
from kgstore.completion.graph_features.cells import CellBinder, build_origins, find_cells
from kgstore.completion.graph_features.encoding import find_interval
from kgstore.completion.graph_features.evidence import PathCondition, PathEvidence, format_number
from kgstore.completion.graph_features.focus import Focus
from kgstore.completion.graph_features.linked_graph import LinkedGraph
from kgstore.completion.graph_features.paths import Path, PathValue, PathValues, Value, ValueKind
from kgstore.completion.graph_features.reader import GraphReader
from kgstore.completion.graph_features.selection import MIN_ROWS
from kgstore.completion.graph_features.training import GraphMeta, TrainingRows
from kgstore.completion.graph_features.walk import PathWalker
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.property_names import compute_property_key
from kgstore.ml.arrays import Arrays
from kgstore.ml.string_table import StringTable
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.text.labels import compute_label_key

_MIN_CITED_LIFT, _MIN_CITED_Z_SCORE = 1.1, 2.0
_PRIOR_ROW_COUNT = 10  # smooths a frequency, so that few rows say little


class GraphFeatures:
    """The paths that were selected for one target, stored as `arrays` and `meta`. It is false if there are none.

    Each code of each path is a *column*. The arrays count the training rows by context, column and label.
    """

    def __init__(self, arrays: Arrays, meta: GraphMeta) -> None:
        self.arrays, self.meta = arrays, meta
        self._records = meta["features"]
        self.paths = tuple(Path.from_json(record["path"]) for record in self._records)
        self.is_categorical = [path.kind is ValueKind.CATEGORY for path in self.paths]
        *self._offsets, self.column_count = accumulate((record["code_count"] for record in self._records), initial=0)
        self._tables: dict[str, StringTable] = {}

    def __bool__(self) -> bool:
        return bool(self.paths)

    def __reduce__(self) -> tuple[type[Self], tuple[Arrays, GraphMeta]]:
        return type(self), (self.arrays, self.meta)

    @classmethod
    def fit(
        cls,
        graph: LinkedGraph,
        foci: Sequence[Focus],
        labels: Sequence[str] | np.ndarray,
        *,
        gaps: Sequence[Focus] = (),
        targets: Collection[NamedNode] = (),
        contexts: Sequence[str] | None = None,
        direct_values: bool = True,
        skipped: Collection[NamedNode] = (),
        seed: int = 0,
    ) -> tuple[Self, list[PathValues]]:
        """Select the paths that predict `labels`, and return them with their values for each of `foci`, oldest first.

        `labels` are classes, or a float array. `gaps` are the open questions. No path starts with one of `targets`.
        Signal is measured given `contexts`, which the caller's model knows anyway. The subjects' direct values are
        candidates if `direct_values`, except for those of `skipped`.
        """
        empty = cls({}, GraphMeta(features=[], date_predicate=None, own_keys=[]))
        subjects = list(dict.fromkeys(focus.resource for focus in foci if focus.resource))
        if graph.generation is None or len(subjects) < MIN_ROWS:
            return empty, [()] * len(foci)
        with pause_garbage_collection():
            reader = GraphReader(graph.generation)
            exploration = explore_paths(reader, subjects)
            rows = TrainingRows(reader, exploration, foci, labels, contexts)
            paths = rows.select_paths(gaps, targets, skipped, direct_values, seed)
            if not paths:
                return empty, [()] * len(foci)
            arrays, meta, columns = rows.fit_paths(paths)
            wrap_values = cache(lambda *values: tuple(map(PathValue, values)))  # most rows repeat another's values
            return cls(arrays, meta), list(map(wrap_values, *columns, strict=True))

    def describe_paths(self) -> list[str]:
        """Return the sentence by which `train` reports the paths, strongest first. It is omitted if there are none."""
        return [f"Graph features: {'; '.join(dict.fromkeys(path.describe() for path in self.paths))}."] * bool(self)

    def read_values(self, graph: LinkedGraph, foci: Sequence[Focus]) -> list[PathValues]:
        """Return the values of the paths for each of `foci`."""
        if not self.paths or graph.generation is None:
            return [()] * len(foci)
        reader = GraphReader(graph.generation)
        with CellBinder(reader, self.paths) as binder:
            origins = build_origins(reader, foci, self.meta["date_predicate"], binder)
        walker = PathWalker(reader, origins)
        columns = []
        for path in self.paths:
            links = walker.read_links(path.steps[0]) if len(path.steps) > 1 else [None] * len(foci)
            column = [
                PathValue(value, link.value, reader.get_name(link)) if isinstance(link, NamedNode) else PathValue(value)
                for value, link in zip(walker.read_column(path), links, strict=True)
            ]
            last = path.steps[-1]
            is_direct = compute_property_key(last.predicate) in self.meta["own_keys"]
            if len(path.steps) > 1 and not last.is_inverse and not is_direct:
                for row, focus in enumerate(foci):
                    if focus.values and (cells := find_cells(focus, last.predicate, last.name)) is not None:
                        terms = [binder.convert_cell(cell, path, is_link=False) for cell in cells]
                        column[row] = column[row]._replace(value=walker.aggregate_terms(path.kind, terms))
            columns.append(column)
        return list(zip(*columns, strict=True))

    def to_dense(self, rows: Sequence[PathValues]) -> np.ndarray:
        """Return float32 of shape (len(rows), len(paths)): numbers, category codes, or NaN if unknown."""
        matrix = np.full((len(rows), len(self.paths)), np.nan, np.float32)
        for index, offset in enumerate(self._offsets):
            values = [row[index].value if row else None for row in rows]
            if self.is_categorical[index]:
                codes = {value: min(self._find_columns(index, value), default=np.nan) - offset for value in set(values)}
                matrix[:, index] = [codes[value] for value in values]
            else:
                matrix[:, index] = np.array(values, dtype=float)
        return matrix

    def compute_label_ratios(self, values: PathValues, labels: Sequence[str], context: str = "") -> np.ndarray:
        """Return the factor by which `values` change the frequency of each of `labels` in `context`.

        It corrects a model that reads no graph features. Paths overlap, so all but the strongest count by half.
        """
        totals = self._get_counts(context, self.column_count) + 0.5
        prior, ratios, exponent = totals / totals.sum(), np.ones(len(totals) + 1), 1.0  # the last is for other labels
        for index, item in enumerate(values):
            if columns := self._find_columns(index, item.value):
                counts = np.mean([self._get_counts(context, column) for column in columns], axis=0)
                ratios[:-1] *= ((counts / prior + _PRIOR_ROW_COUNT) / (counts.sum() + _PRIOR_ROW_COUNT)) ** exponent
                exponent = 0.5
        return ratios[[self._get_table("labels").find_index(label) for label in labels]]

    def find_evidence(self, values: PathValues, label: str, context: str = "") -> PathEvidence | None:
        """Return the condition among `values` that speaks most for `label`, or None if none does beyond chance."""
        if not values or (label_index := self._get_table("labels").find_index(label)) < 0:
            return None
        totals = self._get_counts(context, self.column_count)
        if not 0 < totals[label_index] < totals.sum():
            return None
        prior = totals[label_index] / totals.sum()
        best_score, best = 0.0, None
        for index, (value, link, link_name) in enumerate(values):
            for column in self._find_columns(index, value):
                counts = self._get_counts(context, column)
                support, body_count = int(counts[label_index]), int(counts.sum())
                excess, deviation = support - prior * body_count, math.sqrt(body_count * prior * (1 - prior))
                if excess <= _MIN_CITED_Z_SCORE * deviation or support < max(2, _MIN_CITED_LIFT * prior * body_count):
                    continue
                if (score := (support + _PRIOR_ROW_COUNT * prior) / (body_count + _PRIOR_ROW_COUNT)) > best_score:
                    condition = self._build_condition(index, column)
                    best_score, best = score, PathEvidence(condition, support, body_count, link, link_name)
        return best

    def describe_values(self, values: PathValues) -> list[str]:
        """Return a clause for each known one of `values`, such as "its age is 6.5", strongest path first."""
        clauses = []
        for index, (value, _, link_name) in enumerate(values):
            if isinstance(value, float):
                clauses.append(self.paths[index].format_clause(format_number(value), link_name))
            elif columns := self._find_columns(index, value):
                clauses.append(self.paths[index].format_clause(self._get_table("names")[min(columns)], link_name))
        return clauses

    def _get_table(self, name: str) -> StringTable:
        if name not in self._tables:
            prefix = f"{name}."
            arrays = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
            self._tables[name] = StringTable(arrays or StringTable.build_arrays([]))
        return self._tables[name]

    def _find_columns(self, index: int, value: Value) -> list[int]:
        """Return the columns that `value` of the path `index` has. A category is found by term, local name or name."""
        if value is None:
            return []
        if not isinstance(value, tuple):
            return [self._offsets[index] + find_interval(self._records[index]["thresholds"], value)]
        columns = set()
        for term in value:
            column = self._get_table("terms").find_index(f"{index} {term}")
            if column < 0 and term.startswith('"'):
                text = parse_text(term)
                column = self._get_table("terms").find_index(f"{index} <{text}>")
                if column < 0 and (namespace := self.paths[index].steps[-1].namespace):
                    column = self._get_table("terms").find_index(f"{index} <{namespace}{text}>")
                if column < 0:
                    column = self._get_table("keys").find_index(f"{index} {compute_label_key(text)}")
            columns.add(column)
        return sorted(columns - {-1})

    def _get_counts(self, context: str, column: int) -> np.ndarray:
        """Return the number of training rows of each label with `context` and `column`; `column_count` is any."""
        label_count = len(self._get_table("labels"))
        counts = np.zeros(label_count)
        if (context_index := self._get_table("contexts").find_index(context)) >= 0:
            first_key = (context_index * (self.column_count + 1) + column) * label_count
            start, end = self.arrays["count_keys"].searchsorted([first_key, first_key + label_count])
            counts[self.arrays["count_keys"][start:end] - first_key] = self.arrays["counts"][start:end]
        return counts

    def _build_condition(self, index: int, column: int) -> PathCondition:
        record, code = self._records[index], column - self._offsets[index]
        common = self.paths[index], record["hubs"], self.meta["date_predicate"]
        if self.is_categorical[index]:
            return PathCondition(
                *common, self._get_table("terms")[column].partition(" ")[2], self._get_table("names")[column]
            )
        bounds = [-math.inf, *record["thresholds"], math.inf]
        return PathCondition(*common, lower=bounds[code], upper=bounds[code + 1])
