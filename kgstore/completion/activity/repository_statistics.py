"""What the searches for missing steps and for equivalent labels need of the repository, independent of any method."""

from collections.abc import Iterable

import numpy as np

from kgstore.completion.activity.draft import ModelGraph
from kgstore.completion.activity.ngrams import build_vocabulary, compute_cosines, encode_texts
from kgstore.completion.activity.repository import Repository, find_families, list_label_names


class RepositoryStatistics:
    """The distinct models of `repository`, their families (groups of near-duplicates), and their labels' vectors.

    A model is an index into `graphs`, and a label is an index into `label_names`.
    """

    def __init__(self, repository: Repository) -> None:
        self.label_iris = repository.label_iris
        self.copies = repository.group_duplicates()  # the stored models that equal each distinct one
        self.graphs = [copies[0] for copies in self.copies]
        self.families: list[int] = find_families(self.graphs).tolist()
        self.label_names = list_label_names(self.graphs)
        vocabulary = build_vocabulary(self.label_names)
        self.label_vectors, self.ngram_count = encode_texts(vocabulary, self.label_names), len(vocabulary.hashes)
        self._label_ids = {name: label for label, name in enumerate(self.label_names)}
        self._scratch = np.zeros(self.ngram_count, np.float32)

    def get_families(self, models: Iterable[int]) -> set[int]:
        """Return the distinct families of `models`."""
        return {self.families[model] for model in models}

    def compute_max_similarity(self, name: str, graph: ModelGraph) -> float:
        """Return the highest n-gram cosine, in [0, 1], between the label `name` and a label of `graph`."""
        labels = np.array([self._label_ids[other] for other in graph.names if other is not None], dtype=np.int32)
        cosines = compute_cosines(self.label_vectors, self._label_ids[name], labels, self._scratch)
        return min(float(cosines.max(initial=0)), 1.0)
