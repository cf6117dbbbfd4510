"""Selecting paths for the labelled questions of a task, and counting the labels for each of their values."""

import math
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import TypedDict

import numpy as np
from pyoxigraph import NamedNode
lazy from scipy.sparse import csr_array, hstack
lazy from scipy.sparse.linalg import lsqr

from kgstore.completion.fitted import add_prefix
from kgstore.completion.graph_features.candidates import Exploration, sample_evenly
from kgstore.completion.graph_features.cells import build_origins
from kgstore.completion.graph_features.encoding import (
    build_indicators,
    compute_quantile_thresholds,
    encode_column,
    fit_thresholds,
    list_categories,
)
from kgstore.completion.graph_features.focus import Focus
from kgstore.completion.graph_features.leakage import is_outcome_or_copy, is_unknown_to_gaps
from kgstore.completion.graph_features.paths import Path, PathRecord, Value, ValueKind
from kgstore.completion.graph_features.reader import GraphReader
from kgstore.completion.graph_features.selection import select_paths
from kgstore.completion.graph_features.walk import PathWalker
from kgstore.mapping.property_names import compute_property_key
from kgstore.mapping.vocabulary import KG
from kgstore.ml.arrays import Arrays
from kgstore.ml.string_table import StringTable
from kgstore.text.labels import compute_label_key

_MAX_SELECTION_SUBJECTS, _MAX_SELECTION_ROWS, _MAX_SELECTION_GAPS = 2000, 6000, 500
_MAX_CANDIDATES = 400
_TARGET_QUANTILE_COUNT = 5  # the classes by which paths are selected for a number
_MIN_DATED_FRACTION = 0.9
_MIN_CLASS_OVERLAP = 0.6


class FeatureRecord(TypedDict):
    """The stored form of one selected path."""

    path: PathRecord
    thresholds: list[float]
    code_count: int
    hubs: list[list[str]]


class GraphMeta(TypedDict):
    """The JSON part of `GraphFeatures`."""

    features: list[FeatureRecord]
    date_predicate: str | None  # dates a subject
    own_keys: list[str]  # of the subjects' own properties


class TrainingRows:
    """The labelled questions of `GraphFeatures.fit`."""

    def __init__(
        self,
        reader: GraphReader,
        exploration: Exploration,
        foci: Sequence[Focus],
        labels: Sequence[str] | np.ndarray,
        contexts: Sequence[str] | None,
    ) -> None:
        self._reader, self._exploration = reader, exploration
        self._origins = build_origins(reader, foci, exploration.date_predicate)
        self._label_names: list[str] | None = None
        self._numbers: np.ndarray | None = None
        if isinstance(labels, np.ndarray) and labels.dtype.kind == "f":
            self._numbers = labels.astype(float)
            self._classes = _bin_by_quantile(self._numbers)
        else:
            self._label_names, self._classes = _factorize(labels)
        self._context_names, self._contexts = _factorize([""] * len(foci) if contexts is None else contexts)

    def select_paths(
        self,
        gaps: Sequence[Focus],
        targets: Collection[NamedNode],
        skipped: Collection[NamedNode],
        direct_values: bool,
        seed: int,
    ) -> list[Path]:
        """Select paths on a sample of the rows. The parameters are those of `GraphFeatures.fit`."""
        subjects = list(dict.fromkeys(origin.resource for origin in self._origins))
        sampled_subjects = set(sample_evenly(subjects, _MAX_SELECTION_SUBJECTS))
        rows = [row for row, origin in enumerate(self._origins) if origin.resource in sampled_subjects]
        rows = sample_evenly(rows, _MAX_SELECTION_ROWS)
        is_dated = sum(self._origins[row].time < math.inf for row in rows) >= _MIN_DATED_FRACTION * len(rows)
        if not is_dated and _is_sorted_by_class(self._classes[rows]):  # otherwise, ids are taken to be chronological
            rows = np.random.default_rng(seed).permutation(rows).tolist()
        origins = [self._origins[row] for row in rows]
        target_keys = {compute_property_key(target.value) for target in targets}
        target_keys |= {compute_property_key(KG.templateName.value)} if KG.template in targets else set()
        skipped_iris = {predicate.value for predicate in skipped}

        def is_allowed(path: Path) -> bool:
            first = path.steps[0]
            if not first.is_inverse and compute_property_key(first.predicate) in target_keys:
                return False
            if len(path.steps) == 1 and not first.is_inverse and (not direct_values or first.predicate in skipped_iris):
                return False
            return is_dated or all(step.date_predicate != KG.time.value for step in path.steps)

        candidates = [candidate for candidate in self._exploration.candidates if is_allowed(candidate.path)]
        if not candidates:
            return []
        gap_origins = build_origins(
            self._reader, sample_evenly(gaps, _MAX_SELECTION_GAPS), self._exploration.date_predicate
        )
        walker = PathWalker(self._reader, origins + gap_origins)
        labels = self._label_names and [self._label_names[index] for index in self._classes[rows]]
        paths, indicators, leaking_paths = [], [], set()
        for candidate in candidates[:_MAX_CANDIDATES]:
            path = candidate.path
            if any(path.steps[:length] in leaking_paths for length in range(1, len(path.steps))):
                continue
            column = walker.read_column(path)
            values, gap_values = column[: len(rows)], column[len(rows) :]
            if is_outcome_or_copy(
                candidate, values, labels, len(gaps), lambda term: self._reader.get_name(walker.terms[term])
            ):
                leaking_paths.add(path.steps)
            elif len(set(values)) > 1 and not is_unknown_to_gaps(candidate, values, gap_values, is_dated):
                categories, thresholds = list_categories(values), compute_quantile_thresholds(values)
                codes = encode_column(values, categories, thresholds)
                paths.append(path)
                indicators.append(build_indicators(codes, len(categories) + len(thresholds) + 1))
        group_indices: dict[object, int] = {}
        groups = np.array([group_indices.setdefault(origin.resource, len(group_indices)) for origin in origins])
        lengths = [len(path.steps) for path in paths]
        selected = select_paths(indicators, lengths, self._classes[rows], self._contexts[rows], groups)
        if self._numbers is not None and selected:  # a strong path hides weaker ones from the number's quantiles
            design, numbers = hstack([indicators[index] for index in selected], dtype=float), self._numbers[rows]
            numbers = numbers - numbers.mean()
            residual_classes = _bin_by_quantile(numbers - design @ lsqr(design, numbers, damp=0.1)[0])
            selected += select_paths(indicators, lengths, residual_classes, self._contexts[rows], groups)
        return [paths[index] for index in dict.fromkeys(selected)]

    def fit_paths(self, paths: list[Path]) -> tuple[Arrays, GraphMeta, list[list[Value]]]:
        """Return the stored form of `paths`, and the value of each for every row."""
        walker = PathWalker(self._reader, self._origins)
        columns = [walker.read_column(path) for path in paths]
        records, indicators = [], []
        strings: dict[str, list[str]] = {"terms": [], "keys": [], "names": []}
        for index, (path, values) in enumerate(zip(paths, columns, strict=True)):
            if path.kind is ValueKind.CATEGORY:
                categories, thresholds = list_categories(values), []
                names = [self._reader.get_name(walker.terms[term]) for term in categories]
            else:
                categories, thresholds = [], fit_thresholds(values, self._classes)
                names = [""] * (len(thresholds) + 1)
            strings["terms"] += [f"{index} {term}" for term in categories or names]
            strings["keys"] += [f"{index} {compute_label_key(name)}" for name in names]
            strings["names"] += names
            hubs = [sorted(str(hub) for hub in walker.hubs[step] if isinstance(hub, NamedNode)) for step in path.steps]
            records.append(FeatureRecord(path=path.as_json(), thresholds=thresholds, code_count=len(names), hubs=hubs))
            indicators.append(build_indicators(encode_column(values, categories, thresholds), len(names)))
        strings |= {"labels": self._label_names or [], "contexts": self._context_names}
        arrays = self._count_labels(indicators) if self._label_names else {}
        for name, texts in strings.items():
            arrays |= add_prefix(name, StringTable.build_arrays(texts)) if texts else {}
        meta = GraphMeta(
            features=records,
            date_predicate=self._exploration.date_predicate,
            own_keys=sorted(set(map(compute_property_key, self._exploration.subject_predicates))),
        )
        return arrays, meta, columns

    def _count_labels(self, indicators: list[csr_array]) -> Arrays:
        """Count the rows by context, column and label. The column after the last one stands for all rows."""
        row_count, label_count = len(self._classes), len(self._label_names or ())
        matrices = [*indicators, build_indicators([[0]] * row_count, 1)]
        *offsets, column_count = accumulate((matrix.shape[1] for matrix in matrices), initial=0)
        keys = []
        for matrix, offset in zip(matrices, offsets, strict=True):
            rows = np.repeat(np.arange(row_count), np.diff(matrix.indptr))
            cells = self._contexts[rows] * column_count + offset + matrix.indices
            keys.append(cells * label_count + self._classes[rows])
        count_keys, counts = np.unique(np.concatenate(keys), return_counts=True)
        return {"count_keys": count_keys, "counts": counts.astype(np.int32)}


def _bin_by_quantile(numbers: np.ndarray) -> np.ndarray:
    return np.searchsorted(compute_quantile_thresholds(numbers, _TARGET_QUANTILE_COUNT), numbers)


def _factorize(names: Sequence[str] | np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the distinct `names`, sorted, and the index of each name among them."""
    distinct_names = sorted(set(map(str, names)))
    indices = {name: index for index, name in enumerate(distinct_names)}
    return distinct_names, np.array([indices[str(name)] for name in names], dtype=np.int64)


def _is_sorted_by_class(classes: np.ndarray) -> bool:
    """Return whether the two halves of `classes` have so little in common that one cannot validate the other."""
    first, second = (np.bincount(half, minlength=classes.max() + 1) / len(half) for half in np.array_split(classes, 2))
    return bool(np.minimum(first, second).sum() < _MIN_CLASS_OVERLAP)
