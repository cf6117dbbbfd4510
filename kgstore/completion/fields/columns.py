"""The tabular features of a sample: its own values and its graph features, and their target statistics.

A *column* holds numbers or category codes, with NaN for an unknown value. A *partition* divides the samples into
groups, by one column or by a pair of columns. A numeric column has two: its quantiles, and the thresholds that best
separate the targets. The mean target of a sample's group is a feature of the classifier and the regressor.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import TypedDict

import numpy as np
from scipy.sparse import csr_array

from kgstore.completion.fields.text_models import SampleWeights
from kgstore.ml.arrays import find_sorted
from kgstore.ml.sparse import enumerate_within_groups

STATISTIC_COUNT = 3  # the weightings of a group's samples: equal, by recency, and by recency within the group

_SMOOTHING_WEIGHT = 2.0  # of the overall mean in a group's mean, in samples
_GROUP_HALF_LIFE = 10  # of a sample's weight, in newer samples of the same group
_SAMPLES_PER_QUANTILE, _MAX_QUANTILE_COUNT = 30, 16
_MAX_THRESHOLD_DEPTH, _MAX_THRESHOLD_CANDIDATES = 2, 512
_MIN_SPLIT_SIZE, _MIN_SPLIT_GAIN = 5, 12  # the gain is relative to the variance of one sample
_PAIRED_COLUMN_COUNT = 3
_CODE_MULTIPLIER = 0x1_0000_0001_B3  # combines two codes into one; it may overflow


class Partition(TypedDict):
    """The indices of one or two columns, and for each its bin edges, or None if it is categorical."""

    columns: list[int]
    edges: list[list[float] | None]


def select_partitions(columns: np.ndarray, is_numeric: Sequence[bool], targets: csr_array) -> list[Partition]:
    """Return the partitions of each of `columns`, and of the pairs among those that explain most of `targets`.

    `targets` has a row for each sample: its one-hot class, or its standardized number.
    """
    partitions, coarse_partitions = [], []
    for index, values in enumerate(columns.T):
        edges = None
        if is_numeric[index]:
            rows = np.argsort(values, kind="stable")[: np.isfinite(values).sum()]
            quantile_count = np.clip(len(rows) // _SAMPLES_PER_QUANTILE, 2, _MAX_QUANTILE_COUNT)
            quantiles = values[rows[np.arange(1, quantile_count) * len(rows) // quantile_count]] if len(rows) else []
            partitions.append(Partition(columns=[index], edges=[np.unique(quantiles).tolist()]))
            edges = (
                _find_thresholds(values[rows], targets[rows], _MAX_THRESHOLD_DEPTH)
                or np.median(quantiles if len(rows) else 0, keepdims=True).ravel().tolist()
            )
        coarse_partitions.append(Partition(columns=[index], edges=[edges]))
    gains = [_estimate_gain(codes, targets) for codes in encode_groups(columns, coarse_partitions).T]
    strongest = [coarse_partitions[index] for index in np.argsort(gains, kind="stable")[-_PAIRED_COLUMN_COUNT:]]
    pairs = [
        Partition(columns=first["columns"] + second["columns"], edges=first["edges"] + second["edges"])
        for first, second in combinations(strongest, 2)
    ]
    return [*coarse_partitions, *partitions, *pairs]


def encode_groups(columns: np.ndarray, partitions: Sequence[Partition]) -> np.ndarray:
    """Return the code of each sample's group in each of `partitions`. The code is 0 if a value is unknown."""
    codes = np.zeros((len(columns), len(partitions)), np.uint64)
    for index, partition in enumerate(partitions):
        for column, edges in zip(partition["columns"], partition["edges"], strict=True):
            values = np.nan_to_num(columns[:, column])
            groups = values if edges is None else np.searchsorted(edges, values)
            codes[:, index] = codes[:, index] * np.uint64(_CODE_MULTIPLIER) + groups.astype(np.uint64) + np.uint64(1)
        codes[np.isnan(columns[:, partition["columns"]]).any(axis=1), index] = 0
    return codes


class GroupStatistics:
    """The smoothed mean of `targets` in each group of `codes`, over the samples that `weights` has."""

    def __init__(self, codes: np.ndarray, targets: csr_array, weights: SampleWeights) -> None:
        seen_count = len(weights.long_term)
        targets = targets[:seen_count]
        self.overall_means = [
            (targets.T @ values + 0.3 / targets.shape[1]) / (values.sum() + 0.3)
            for values in (weights.long_term, weights.recent)
        ]
        self._tables = []
        for partition_codes in codes[:seen_count].T:
            distinct_codes, groups = np.unique(np.append(partition_codes, np.uint64(0)), return_inverse=True)
            groups = groups[:-1]
            newest_first = weights.source_count - 1 - np.argsort(groups[: weights.source_count][::-1], kind="stable")
            group_recency = np.zeros(seen_count)
            group_recency[newest_first] = 0.5 ** (enumerate_within_groups(groups[newest_first]) / _GROUP_HALF_LIFE)
            # A row for each statistic of each group. The group of the code 0 stays empty.
            values = np.column_stack([weights.long_term, weights.recent, group_recency]) * (groups > 0)[:, None]
            rows = (groups[:, None] * STATISTIC_COUNT + np.arange(STATISTIC_COUNT)).ravel()
            membership = csr_array(
                (values.ravel(), (rows, np.arange(seen_count).repeat(STATISTIC_COUNT))),
                (len(distinct_codes) * STATISTIC_COUNT, seen_count),
            )
            self._tables.append((distinct_codes, membership @ targets, membership.sum(axis=1)))

    def compute_novelty(self, codes: np.ndarray, partition: int) -> np.ndarray:
        """Return for each of `codes` a value in (0, 1] that is 1 if its group in `partition` has no recent sample."""
        distinct_codes, _, totals = self._tables[partition]
        groups, is_found = find_sorted(distinct_codes, codes[:, partition])
        return 1 / (1 + totals[groups * is_found * STATISTIC_COUNT + 1])

    def compute_means(self, codes: np.ndarray, partition: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the means of the groups that `codes` has in `partition`, and the overall means that they shrink to.

        The shapes are (sample_count, STATISTIC_COUNT, target_count) and (STATISTIC_COUNT, target_count).
        """
        distinct_codes, sums, totals = self._tables[partition]
        groups, is_found = find_sorted(distinct_codes, codes[:, partition])
        rows = ((groups * is_found)[:, None] * STATISTIC_COUNT + np.arange(STATISTIC_COUNT)).ravel()
        priors = np.array([*self.overall_means, self.overall_means[0]])
        group_sums = sums[rows].toarray().reshape(len(codes), *priors.shape)
        group_totals = totals[rows].reshape(len(codes), STATISTIC_COUNT, 1)
        return (group_sums + _SMOOTHING_WEIGHT * priors) / (group_totals + _SMOOTHING_WEIGHT), priors


def _find_thresholds(sorted_values: np.ndarray, targets: csr_array, depth: int) -> list[float]:
    """Return the splits of a regression tree of `depth` on `sorted_values`, in ascending order."""
    count = len(sorted_values)
    splits = np.flatnonzero(np.diff(sorted_values)) + 1
    splits = splits[(splits >= _MIN_SPLIT_SIZE) & (splits <= count - _MIN_SPLIT_SIZE)]
    if not depth or not len(splits):
        return []
    splits = splits[:: len(splits) // _MAX_THRESHOLD_CANDIDATES + 1]
    bins = np.searchsorted(splits, np.arange(count), "right")
    sums = (csr_array((np.ones(count), (bins, np.arange(count)))) @ targets).toarray().cumsum(axis=0)
    left, total = sums[:-1], sums[-1]
    gains = ((left - np.outer(splits / count, total)) ** 2).sum(axis=1) * count / (splits * (count - splits))
    variance = targets.power(2).sum() / count - ((total / count) ** 2).sum()
    if gains.max() <= max(_MIN_SPLIT_GAIN * variance, 1e-9):
        return []
    split = splits[gains.argmax()]
    return [
        *_find_thresholds(sorted_values[:split], targets[:split], depth - 1),
        float(sorted_values[split - 1 : split + 1].mean()),
        *_find_thresholds(sorted_values[split:], targets[split:], depth - 1),
    ]


def _estimate_gain(codes: np.ndarray, targets: csr_array) -> float:
    """Return how much the targets of different samples in the same group of `codes` agree."""
    _, groups, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    membership = csr_array((np.ones(len(codes)), (groups, np.arange(len(codes)))), (len(sizes), len(codes)))
    pair_sums = (membership @ targets).power(2).sum(axis=1) - membership @ targets.power(2).sum(axis=1)
    return float((pair_sums / np.maximum(sizes - 1, 1)).sum())
