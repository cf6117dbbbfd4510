"""Splitting samples into training and validation sets: at random, by group, or by time."""

from collections.abc import Sequence

import numpy as np


def assign_folds(sample_count: int, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Assign each of `sample_count` samples a random fold below `fold_count`. Fold sizes differ by at most 1."""
    return rng.permutation(sample_count) % fold_count


def assign_group_folds(groups: np.ndarray, fold_count: int, seed: int) -> np.ndarray:
    """Assign each sample a random fold, which is the same for samples that have equal `groups`.

    With fewer groups than `fold_count`, some folds are empty.
    """
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    return assign_folds(len(distinct_groups), fold_count, np.random.default_rng(seed))[group_indices]


def split_newest[T](samples: Sequence[T], holdout_count: int) -> tuple[list[T], list[T]]:
    """Split `samples`, which are sorted oldest first, into the older ones and the newest `holdout_count`."""
    training_count = len(samples) - holdout_count
    return list(samples[:training_count]), list(samples[training_count:])
