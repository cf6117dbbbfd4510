"""Held-out drafts: parts of stored process models with one label masked, for training, calibration and evaluation.

A method is not refitted for each fold. It takes a weight for each model, and a held-out draft is answered with the
weights of its fold set to 0. Folds consist of whole families (groups of near-duplicate models), so that no model is
tested against its own revision.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft, ModelGraph, compute_distances
from kgstore.completion.activity.index import RepositoryIndex
from kgstore.completion.activity.repository import Repository, find_families
from kgstore.completion.calibration import Trial
from kgstore.ml.arrays import as_read_only
from kgstore.ml.holdout import assign_group_folds
from kgstore.runtime.parallel import LocalMode, map_parallel

FOLD_COUNT = 20
TRIAL_DEPTH = 10  # leading candidates of a ranking that are used for calibration
MAX_CONTEXT_NODES = 60  # a larger draft is reduced to the nodes nearest to its target

_SINGLE_PATH_PROBABILITY = 0.15  # of a partial draft; the others are breadth-first
_SINK_SAMPLING_WEIGHT = 0.1  # a node without successors is usually an end event, whose label is seldom requested


class HoldoutDraft(NamedTuple):
    """A draft sampled from the repository, with its true label."""

    draft: Draft
    true_label: int
    true_name: str
    fold: int
    model_weights: np.ndarray  # (model_count,), 0 for the models of `fold`

    def build_trial(self, estimates: np.ndarray, is_correct: np.ndarray) -> Trial:
        """Return the calibration trial for a ranking of this draft. Both arrays are in rank order."""
        return Trial(
            estimates[:TRIAL_DEPTH], is_correct[:TRIAL_DEPTH], self.draft.calibration_group, answer=self.true_name
        )


def split_by_family(
    repository: Repository, fold_count: int, seed: int
) -> Iterator[tuple[list[ModelGraph], list[ModelGraph]]]:
    """Yield, for each fold, all models of the other folds, and one representative of each family in the fold."""
    groups = repository.group_duplicates()
    families = find_families([group[0] for group in groups])
    folds = assign_group_folds(families, fold_count, seed)
    for fold in range(fold_count):
        training_graphs = [graph for model in np.flatnonzero(folds != fold) for graph in groups[model]]
        yield training_graphs, [groups[model][0] for model in np.unique(families[folds == fold])]


def sample_holdout_drafts(
    index: RepositoryIndex, graphs: Sequence[ModelGraph], target_count: int, seed: int
) -> list[HoldoutDraft]:
    """Sample about `target_count` drafts (fewer from a small repository) from `graphs`, the models of `index`."""
    folds = assign_group_folds(index.families, FOLD_COUNT, seed).tolist()
    fold_weights = [as_read_only(np.where(np.equal(folds, fold), 0, index.model_weights)) for fold in range(FOLD_COUNT)]
    return [
        HoldoutDraft(
            draft.select_nearest_nodes(MAX_CONTEXT_NODES),
            index.find_label(name),
            name,
            folds[model],
            fold_weights[folds[model]],
        )
        for model, draft, name in _sample_drafts(graphs, index.model_weights, target_count, seed)
    ]


def map_by_fold[Item, Result](
    function: Callable[[list[Item], np.ndarray], list[Result]], holdouts: Sequence[HoldoutDraft], items: Sequence[Item]
) -> list[Result]:
    """Call `function(fold_items, model_weights)` for each fold in parallel, and return one result for each item.

    `items[i]` belongs to the fold of `holdouts[i]`, and the results are in the order of `items`.
    """
    if not holdouts:
        return []
    fold_rows = ([row for row in range(1, len(holdouts)) if holdouts[row].fold == fold] for fold in range(FOLD_COUNT))
    batches = [[0], *filter(None, fold_rows)]  # the first job is one draft, which loads the kernels before forking

    def process_fold(job: tuple[list[Item], np.ndarray]) -> list[Result]:
        fold_items, model_weights = job
        return function(fold_items, as_read_only(model_weights))

    jobs = [([items[row] for row in rows], holdouts[rows[0]].model_weights) for rows in batches]
    results = map_parallel(process_fold, jobs, LocalMode.FORK_AFTER_WARM_UP)
    results_by_row = dict(zip(chain.from_iterable(batches), chain.from_iterable(results), strict=True))
    return [results_by_row[row] for row in range(len(holdouts))]


def remove_unnamed_nodes(graph: ModelGraph) -> ModelGraph:
    """Return `graph` with its unnamed nodes bypassed and removed, and without IRIs, as if it were not stored."""
    named_nodes = (node for node, name in enumerate(graph.names) if name is not None)
    return replace(graph.bypass_unnamed_nodes().select_nodes(named_nodes), node_iris=(), iri=None)


def list_inner_nodes(graph: ModelGraph) -> list[int]:
    """Return the nodes that have a predecessor and a successor, and are reachable from a start node."""
    return [node for node, depth in graph.compute_depths().items() if depth and graph.successors[node]]


def build_breadth_first_draft(graph: ModelGraph, target: int) -> Draft:
    """Build the draft of all nodes that are no deeper than `target`, as in Sola et al. (2021)."""
    depths = graph.compute_depths()
    return _build_partial_draft(graph, target, [node for node in depths if depths[node] <= depths[target]])


def _build_single_path_draft(graph: ModelGraph, target: int) -> Draft:
    """Build the draft of the shortest paths to `target`, as drawn by a modeller who follows one path at a time."""
    depths = graph.compute_depths()
    shallower_predecessors = [
        [predecessor for predecessor in predecessors if depths.get(predecessor, np.inf) < depths.get(node, 0)]
        for node, predecessors in enumerate(graph.predecessors)
    ]
    return _build_partial_draft(graph, target, list(compute_distances([target], shallower_predecessors)))


def _build_partial_draft(graph: ModelGraph, target: int, nodes: list[int]) -> Draft:
    """Reduce `graph` to `nodes`. `target` is the node that was just added, so it loses its outgoing edges."""
    graph = replace(graph, edges=tuple((source, successor) for source, successor in graph.edges if source != target))
    return Draft.from_masked_node(graph.select_nodes(nodes), nodes.index(target))


def _sample_drafts(
    graphs: Sequence[ModelGraph], model_weights: np.ndarray, target_count: int, seed: int
) -> Iterator[tuple[int, Draft, str]]:
    """Yield the model, the draft and the masked name. A family is sampled as often as a single model."""
    rng = np.random.default_rng(seed)
    # Each named node has two options: to be masked in the whole model (weight 0.5), and in a partial one (weight 1).
    option_weights = [
        np.outer([0.5, 1.0], _list_node_weights(graph)).ravel() * model_weight
        for graph, model_weight in zip(graphs, model_weights, strict=True)
    ]
    scale = min(2.0, target_count / max(sum(weights.sum() for weights in option_weights), 1))
    for model, weights in enumerate(option_weights):
        if not (options := np.flatnonzero(rng.random(len(weights)) < scale * weights).tolist()):
            continue
        graph = remove_unnamed_nodes(graphs[model])
        depths = graph.compute_depths()
        for option in options:
            is_partial, target = divmod(option, len(graph.names))
            if not is_partial or target not in depths:
                draft = Draft.from_masked_node(graph, target)
            elif depths[target] == 0 or rng.random() < _SINGLE_PATH_PROBABILITY:
                draft = _build_single_path_draft(graph, target)
            else:
                draft = build_breadth_first_draft(graph, target)
            yield model, draft, graph.names[target] or ""


def _list_node_weights(graph: ModelGraph) -> list[float]:
    """Return the sampling weight of each named node."""
    return [
        0.0 if name in graph.reviewed_names else 1.0 if successors else _SINK_SAMPLING_WEIGHT
        for name, successors in zip(graph.names, graph.successors, strict=True)
        if name is not None
    ]
