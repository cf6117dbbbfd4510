"""Cross-validation folds over the stored triples, on which a link method learns to rank and is calibrated."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import LinkData
from kgstore.runtime.parallel import LocalMode, map_parallel, use_single_blas_thread
from kgstore.runtime.progress import track_progress

FOLD_COUNT = 10
_MAX_TRIPLES_PER_FOLD = 20_000
# The share of the events, or else of the labelled entities, that lose all their triples. They stand for an event that
# occurs only in a log, or a resource that has only a label.
_ZERO_SHOT_SHARE = 0.02
_MAX_ZERO_SHOT_DEGREE = 15


class HoldoutQuery(NamedTuple):
    """A query for the held-out values of one entity and one relation."""

    entity: int
    step: int  # 2 * relation to ask for objects, and 2 * relation + 1 to ask for subjects
    answers: np.ndarray  # sorted entity ids


def split_fold(data: LinkData, seed: int, fold: int = 0) -> tuple[LinkData, list[HoldoutQuery]]:
    """Hold out the triples of `fold`, about a tenth of `data`.

    Return the remaining data, and shuffled queries that ask for each held-out triple from both ends.
    """
    rng = np.random.default_rng([seed, FOLD_COUNT])
    rows = rng.permutation(len(data.triples))[fold::FOLD_COUNT][:_MAX_TRIPLES_PER_FOLD]
    sample_triples = sample_event_triples if len(data.events) else _sample_labelled_triples
    rows = np.union1d(rows, sample_triples(data, _ZERO_SHOT_SHARE, np.random.default_rng([seed, fold])))
    rows = data.drop_reviewed(rows)
    held_out = Adjacency.from_triples(data.triples[rows], len(data.entities))
    answers = np.split(held_out.targets, held_out.group_starts[1:-1])
    entities, steps = held_out.get_group_sources().tolist(), held_out.group_steps.tolist()
    queries = list(map(HoldoutQuery, entities, steps, answers, strict=False))  # an empty graph splits into one array
    return data.drop_triples(rows), [queries[position] for position in rng.permutation(len(queries))]


def estimate_missing_per_held_out(incompleteness: float) -> float:
    """Estimate how many true triples the store lacks for each triple that a fold holds out.

    `incompleteness` is the estimated share of true triples that is absent from the fold's training data.
    """
    holdout_share = 1 / FOLD_COUNT + _ZERO_SHOT_SHARE
    stored_share = min(1.0, (1 - incompleteness) / (1 - holdout_share))
    # The ratio is reduced by 0.5, because real queries run on a more complete graph than those of a fold.
    return max(0.0, (1 - stored_share) / (stored_share * holdout_share) - 0.5)


def sample_event_triples(data: LinkData, share: float, rng: np.random.Generator) -> np.ndarray:
    """Sample a `share` of the entities that occur in the logs, and return the rows of all triples that mention one."""
    return _sample_entity_triples(data, np.flatnonzero(data.event_counts), share, rng)


def _sample_labelled_triples(data: LinkData, share: float, rng: np.random.Generator) -> np.ndarray:
    """Sample a `share` of the labelled entities that are not hubs, and return the rows of their triples."""
    labelled = np.array(sorted(data.labels), dtype=np.int32)
    degrees = np.bincount(data.triples[:, ::2].ravel(), minlength=len(data.entities))
    return _sample_entity_triples(data, labelled[degrees[labelled] <= _MAX_ZERO_SHOT_DEGREE], share, rng)


def _sample_entity_triples(data: LinkData, entities: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    sample = rng.permutation(entities)[: int(share * len(entities) + rng.random())]  # rounded at random
    return np.flatnonzero(np.isin(data.triples[:, ::2], sample).any(axis=1))


def compute_fold_count(data: LinkData, target_holdout_count: int) -> int:
    """Return the number of folds needed to hold out `target_holdout_count` triples, from 1 to `FOLD_COUNT`."""
    return int(np.clip(round(target_holdout_count * FOLD_COUNT / max(len(data.triples), 1)), 1, FOLD_COUNT))


def map_folds[Result](fit_fold: Callable[[int], Result], fold_count: int, uses_torch: bool = False) -> Iterable[Result]:
    """Call `fit_fold(fold)` for each of `fold_count` folds in parallel, but without forking if it `uses_torch`.

    A single fold runs in this process, so that the rule learning inside it can be parallel instead.
    """
    if fold_count == 1:
        with use_single_blas_thread():
            return [fit_fold(0)]
    results = map_parallel(fit_fold, range(fold_count), LocalMode.SERIAL if uses_torch else LocalMode.FORK)
    return track_progress(results, "Cross-validating", "folds", fold_count)
