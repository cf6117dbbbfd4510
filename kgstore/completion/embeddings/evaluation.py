"""The filtered mean reciprocal rank (MRR) of an embedding, computed in batches so that early stopping can repeat it."""

from collections.abc import Callable, Sequence

import numpy as np

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.holdout import HoldoutQuery

type Validator = Callable[[Embedding], float]  # returns the MRR on held-out facts

MIN_VALIDATION_SIZE = 20  # with fewer queries, early stopping would follow noise
_MAX_VALIDATION_SIZE = 2000
_SCORES_PER_BATCH = 500_000  # these fit in the CPU cache


def compute_filtered_ranks(embedding: Embedding, rows: np.ndarray, true_links: Adjacency) -> np.ndarray:
    """Return the rank, from 1, of the answer in each of `rows` (entity, step, answer) among all entities.

    The other answers that `true_links` has for the entity and step are ignored. Tied entities get their mean rank.
    """
    ranks = np.empty(len(rows))
    batch_size = max(1, _SCORES_PER_BATCH // len(embedding.has_vector))
    for step in np.unique(rows[:, 1]).tolist():
        step_rows = np.flatnonzero(rows[:, 1] == step)
        for batch in np.split(step_rows, range(batch_size, len(step_rows), batch_size)):
            for row, scores in zip(batch.tolist(), embedding.score_entities(rows[batch, 0], step), strict=True):
                entity, _, answer = rows[row].tolist()
                answer_score = scores[answer]
                scores[true_links.get_neighbours(entity, step)] = -np.inf
                ranks[row] = (
                    1 + (np.count_nonzero(scores > answer_score) + np.count_nonzero(scores >= answer_score)) / 2
                )
    return ranks


def create_validator(queries: Sequence[HoldoutQuery], full_data: LinkData) -> Validator | None:
    """Return a validator on the answers of `queries`, which are triples of `full_data`; None if they are too few."""
    rows = np.array([(query.entity, query.step, answer) for query in queries for answer in query.answers.tolist()])
    if len(rows) < MIN_VALIDATION_SIZE:
        return None
    rows = np.random.default_rng(0).permutation(rows)[:_MAX_VALIDATION_SIZE]
    true_links = Adjacency.from_triples(full_data.triples, len(full_data.entities))
    return lambda embedding: float(np.mean(1 / compute_filtered_ranks(embedding, rows, true_links)))
