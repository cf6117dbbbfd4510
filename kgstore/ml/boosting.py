"""Gradient-boosted trees that rank candidates: trained by LightGBM, stored as arrays, and scored without LightGBM.

A forest is four arrays, whose names are part of the store format:

- `roots`: the node index of each tree's root.
- `feature`: the column that each node splits on, or -1 for a leaf.
- `threshold`: each node's split value (a larger feature value goes right), or a leaf's output.
- `left`: the index of each node's left child. The right child has the next index.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
lazy import lightgbm

from kgstore.ml.arrays import Arrays, as_read_only
from kgstore.ml.logistic import compute_softmax_by_id
from kgstore.runtime.kernels import compile_kernel
from kgstore.runtime.parallel import get_core_count

# A custom LightGBM objective: (scores, dataset) to the gradient and the Hessian's diagonal.
type Objective = Callable[[np.ndarray, object], tuple[np.ndarray, np.ndarray]]

_BLOCK_SIZE = 256  # rows, which stay in the CPU cache while every tree scores them


def train_forest(
    features: np.ndarray,
    labels: np.ndarray,
    *,
    rounds: int,
    seed: int,
    group_sizes: np.ndarray | None = None,
    initial_scores: np.ndarray | None = None,
    **parameters: Any,
) -> Arrays:
    """Train a forest of `rounds` trees, deterministically for a given `seed`. `parameters` go to LightGBM.

    `features` is float32 without NaN, of shape (candidate_count, feature_count). `labels` marks the correct candidates.
    With `group_sizes`, consecutive rows form groups that have at most one correct candidate each, and
    `compute_group_softmax` converts their scores to probabilities. Otherwise each row's score is its own log-odds.
    The forest learns a correction to `initial_scores`, so the caller must add those again when scoring.
    """
    # Set before LightGBM is first imported. Spinning OpenMP threads take ten times as long on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    defaults = {
        "objective": "binary" if group_sizes is None else _build_softmax_objective(labels, group_sizes),
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "use_missing": False,
        "feature_pre_filter": False,
        "num_threads": get_core_count(),
        "verbosity": -1,
    }
    booster = lightgbm.train(
        defaults | parameters, lightgbm.Dataset(features, labels, init_score=initial_scores), rounds
    )
    return _convert_booster(booster)


def score_forest(forest: Arrays, features: np.ndarray) -> np.ndarray:
    """Return the sum of the outputs of the trees of `forest` for each row of `features`."""
    roots, feature, threshold, left = (as_read_only(forest[name]) for name in ("roots", "feature", "threshold", "left"))
    return _traverse_trees(roots, feature, threshold, left, as_read_only(np.asarray(features, dtype=np.float32)))


def average_forests(forests: Sequence[Arrays]) -> Arrays:
    """Merge `forests` into one forest whose score is the mean of their scores."""
    offsets = np.cumsum([0, *(len(forest["feature"]) for forest in forests[:-1])], dtype=np.int32)
    merged = {
        name: np.concatenate(
            [forest[name] + offset * holds_node_indices for forest, offset in zip(forests, offsets, strict=True)]
        )
        for name, holds_node_indices in (("roots", True), ("feature", False), ("threshold", False), ("left", True))
    }
    merged["threshold"][merged["feature"] < 0] /= len(forests)
    return merged


def sample_negatives(
    is_positive: np.ndarray, keep_probabilities: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask of training rows that has every positive row, and each negative one with its `keep_probabilities`.

    To keep a softmax objective unbiased, divide the initial odds of each sampled row by its keep probability.
    """
    return is_positive | (rng.random(len(is_positive)) < keep_probabilities)


def _build_softmax_objective(labels: np.ndarray, group_sizes: np.ndarray) -> Objective:
    """Build the cross-entropy objective of `compute_group_softmax`."""
    group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)

    def compute_derivatives(scores: np.ndarray, _dataset: object) -> tuple[np.ndarray, np.ndarray]:
        probabilities = compute_softmax_by_id(scores, group_ids)
        return probabilities - labels, probabilities * (1 - probabilities)

    return compute_derivatives


def _convert_booster(booster: lightgbm.Booster) -> Arrays:
    """Flatten the trees of `booster` into a forest's arrays, breadth first."""
    nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    roots = np.arange(len(nodes), dtype=np.int32)
    feature, threshold, left = [], [], []
    for node in nodes:  # the list is the queue, and grows during the loop
        feature.append(node.get("split_feature", -1))
        threshold.append(node["threshold"] if "threshold" in node else node["leaf_value"])
        left.append(len(nodes))
        if "split_feature" in node:
            nodes += [node["left_child"], node["right_child"]]
    return {
        "roots": roots,
        "feature": np.array(feature, dtype=np.int32),
        "threshold": np.array(threshold, dtype=np.float64),
        "left": np.array(left, dtype=np.int32),
    }


@compile_kernel
def _traverse_trees(
    roots: np.ndarray, feature: np.ndarray, threshold: np.ndarray, left: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Score `rows` in blocks. A block descends each tree level by level, so consecutive steps are independent."""
    scores = np.zeros(len(rows))
    current_nodes, active_rows = np.empty(_BLOCK_SIZE, np.uint32), np.empty(_BLOCK_SIZE, np.uint32)
    for start in range(0, len(rows), _BLOCK_SIZE):
        block = rows[start : start + _BLOCK_SIZE]
        for root in roots:
            for row in range(len(block)):
                current_nodes[row], active_rows[row] = root, row
            active_count = len(block) * (feature[root] >= 0)  # the rows that have not reached a leaf
            while active_count:
                remaining_count = 0
                for index in range(active_count):
                    row = active_rows[index]
                    node = current_nodes[row]
                    current_nodes[row] = left[node] + (block[row, np.uint32(feature[node])] > threshold[node])
                    active_rows[remaining_count] = row
                    remaining_count += feature[current_nodes[row]] >= 0
                active_count = remaining_count
            for row in range(len(block)):
                scores[start + row] += threshold[current_nodes[row]]
    return scores
