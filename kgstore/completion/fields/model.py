"""The model of one property, which the tasks `field`, `template` and `complexity` share: training and encoding.

`class_model` and `number_model` turn its output into predictions with evidence.
"""

import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations
from typing import cast

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.fields.inputs import Inputs
from kgstore.completion.fields.sample import Sample, Target
from kgstore.completion.fields.text import clean_text
from kgstore.completion.fields.tfidf import Channel
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.graph_features import Focus, GraphFeatures, LinkedGraph
from kgstore.ml.knn import Neighbours
from kgstore.ml.string_table import StringTable
from kgstore.text.labels import tokenize_label
from kgstore.text.messages import format_count

# Evidence counts the nearest training samples that reach a minimum cosine, and names a few of them.
_MAX_COUNTED_NEIGHBOURS, _MIN_NEIGHBOUR_COSINE = 10, 0.1
MAX_PRECEDENTS = 3


@dataclass
class TrainingSet:
    """The `samples` that sources label, oldest first, followed by `reviewed_count` that reviewers labelled."""

    target: Target
    samples: Sequence[Sample]
    reviewed_count: int
    graph: LinkedGraph
    gaps: Sequence[Focus]  # the open questions, which show what is known when one is asked
    unknown_predicates: Collection[NamedNode] = ()  # no graph feature starts with these, nor with the target's
    uses_direct_values: bool = True  # whether graph features include a subject's other values
    counts_reviews: bool = True  # whether `Target.population` matches the reviewed samples

    @property
    def counted_count(self) -> int:
        """The number of `samples` that rules count, which are the first."""
        return len(self.samples) - self.reviewed_count * (not self.counts_reviews)

    def select_features(self, labels: Sequence[str] | np.ndarray, seed: int) -> tuple[GraphFeatures, Inputs]:
        """Select the graph features that predict `labels`. Return them, and all features of the samples."""
        target, foci = self.target, [sample.focus for sample in self.samples]
        features, rows = GraphFeatures.fit(
            self.graph,
            foci[: self.counted_count],
            labels[: self.counted_count],
            gaps=self.gaps,
            targets=[NamedNode(target["predicate"]), *self.unknown_predicates],
            direct_values=self.uses_direct_values,
            skipped=list(map(NamedNode, (*target["value_names"], *target["text_predicates"]))),
            seed=seed,
        )
        rows = [*rows, *features.read_values(self.graph, foci[self.counted_count :])]
        samples = [replace(sample, path_values=row) for sample, row in zip(self.samples, rows, strict=True) if features]
        return features, encode_samples(target, features, samples or self.samples)

    def add_metadata(self, fitted: Fitted, features: GraphFeatures) -> Fitted:
        """Return `fitted` with all that a `FieldModel` needs, and with the notes that `train` prints."""
        arrays = fitted.arrays | add_prefix("graph", features.arrays)
        arrays |= add_prefix("ids", StringTable.build_arrays([sample.name for sample in self.samples]))
        arrays |= add_prefix("iris", StringTable.build_arrays([sample.iri for sample in self.samples]))
        notes = [*features.describe_paths()]
        if self.reviewed_count:
            reviews = format_count(self.reviewed_count, "review")
            notes.append(f"Also trained on {reviews}, which no metric or confidence is measured on.")
        meta = fitted.meta | {"target": self.target, "graph": features.meta}
        return Fitted(arrays, meta, fitted.calibrated, fitted.quality | {"about": notes})


class FieldModel:
    """What the models of a class and of a number share."""

    def __init__(self, fitted: Fitted) -> None:
        self.target = cast(Target, fitted.meta["target"])
        self.features = GraphFeatures(fitted.get_arrays("graph"), fitted.meta["graph"])
        self._ids, self._iris = StringTable(fitted.get_arrays("ids")), StringTable(fitted.get_arrays("iris"))
        self._is_calibrated = fitted.calibrated

    def _find_similar_samples(self, neighbours: Neighbours, row: int, sample: Sample) -> np.ndarray:
        """Return the indices, as neighbours, of the training samples that evidence compares with `sample`."""
        is_similar = (neighbours.similarities[row] >= _MIN_NEIGHBOUR_COSINE) & bool(sample.text)
        return neighbours.indices[row][is_similar][:_MAX_COUNTED_NEIGHBOURS]


def encode_samples(target: Target, features: GraphFeatures, samples: Sequence[Sample]) -> Inputs:
    """Return the features of `samples`. The columns are those of the target's `value_names`, and then the paths."""
    names = target["value_names"]
    values = [{iri: _normalize_value(value) for iri, value in sample.values.items()} for sample in samples]
    tags = {Channel.FIELDS: [[f"{names[iri]} {value}" for iri, value in row.items()] for row in values]}
    for row in tags[Channel.FIELDS]:
        row += map(" + ".join, combinations(tuple(row), 2))
    for index, sample in enumerate(samples):
        for channel, sample_tags in sample.tags.items():
            if channel not in tags:
                tags[channel] = [[] for _ in samples]
            tags[channel][index] += sample_tags
    codes = [[zlib.crc32(row[iri].encode()) if iri in row else np.nan for iri in names] for row in values]
    path_columns = features.to_dense([sample.path_values for sample in samples])
    return Inputs(
        [clean_text(sample.text) for sample in samples],
        tags,
        np.column_stack([np.array(codes, np.float64).reshape(len(samples), len(names)), path_columns]),
        [*[False] * len(names), *(not is_categorical for is_categorical in features.is_categorical)],
    )


@lru_cache(1 << 12)
def _normalize_value(value: str) -> str:
    return " ".join(tokenize_label(value[:200]))
