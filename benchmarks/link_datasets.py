"""Link prediction data sets in memory, for benchmarks that train a method without a store."""

import csv
import gzip
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.data_files import read_triples
from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import Validator, compute_filtered_ranks
from kgstore.completion.links.adjacency import Adjacency, add_inverse_edges
from kgstore.completion.links.data import LinkData

_MAX_VALIDATION_QUERIES = 1500


class LinkDataset(NamedTuple):
    """A graph split into training, validation and test triples."""

    data: LinkData  # the training triples, with the entities of all three splits
    validation: np.ndarray  # (triple_count, 3): subject, relation and object ids
    test: np.ndarray  # (triple_count, 3)

    def compute_test_ranks(self, embedding: Embedding) -> np.ndarray:
        """Return the rank among all entities of each test object, then of each subject, filtered by all splits."""
        return compute_filtered_ranks(
            embedding, add_inverse_edges(self.test), self._build_filter(self.validation, self.test)
        )

    def create_validator(self, use_mean_rank: bool = False) -> Validator:
        """Return a function that gives an embedding's validation MRR, or 1 / mean rank with `use_mean_rank`.

        It does not use the test triples, even for filtering.
        """
        queries = np.random.default_rng(0).permutation(add_inverse_edges(self.validation))[:_MAX_VALIDATION_QUERIES]
        known_triples = self._build_filter(self.validation)

        def score_embedding(embedding: Embedding) -> float:
            ranks = compute_filtered_ranks(embedding, queries, known_triples)
            return float(1 / ranks.mean() if use_mean_rank else np.mean(1 / ranks))

        return score_embedding

    def _build_filter(self, *splits: np.ndarray) -> Adjacency:
        return Adjacency.from_triples(np.vstack([self.data.triples, *splits]), len(self.data.entities))


def read_link_dataset(directory: Path) -> LinkDataset:
    """Read the three splits in `directory`, and its event log if it has one."""
    splits = [
        [(s[1:-1], p[1:-1], o[1:-1]) for s, p, o in read_triples(directory / f"{name}.nt.gz")]
        for name in ("train", "valid", "test")
    ]
    cases = []
    for log in directory.glob("events.csv.gz"):
        with gzip.open(log, "rt") as lines:
            rows = list(csv.reader(lines))[1:]
        cases = [[activity for _, activity in case] for _, case in groupby(rows, lambda row: row[0])]
    data = LinkData.from_triples([triple for split in splits for triple in split], cases)
    entity_ids = {name: index for index, name in enumerate(data.entities)}
    train, validation, test = (
        np.array([(entity_ids[s], data.get_relation_id(p), entity_ids[o]) for s, p, o in split]) for split in splits
    )
    return LinkDataset(replace(data, triples=train), validation, test)
