"""The method `rlrecommender`: TransE over activity labels, which predicts a node's label from one predecessor's.

It follows Wang, Wen, Lin and Wang (2018), "RLRecommender: a representation-learning-based recommendation method for
business process modeling". The paper that uses it as a baseline does not specify its relations; here they are "directly
follows" and "follows two steps later".
"""

from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
lazy from scipy.sparse import csr_array

from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.holdout import FOLD_COUNT, HoldoutDraft, sample_holdout_drafts
from kgstore.completion.activity.index import RepositoryIndex, build_index
from kgstore.completion.activity.method import IndexedMethod, LabelRanking
from kgstore.completion.activity.repository import Repository
from kgstore.completion.calibration import calibrate_model
from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import MIN_VALIDATION_SIZE, Validator
from kgstore.completion.embeddings.explanation import NO_ANALOGY, build_analogy, find_nearest_entities
from kgstore.completion.embeddings.fitting import select_training_config
from kgstore.completion.fitted import Fitted
from kgstore.completion.links.data import LinkData
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import Settings
from kgstore.mapping.vocabulary import KG
from kgstore.ml.holdout import assign_group_folds
from kgstore.text.messages import format_list

_VALIDATION_FOLD_COUNT = FOLD_COUNT // 5
_SAMPLED_DRAFT_COUNT = 5000  # from all folds; only those of the validation folds are used
_DIRECTLY_FOLLOWS = 0  # the embedding's step: relation 0, forwards
_MAX_CANDIDATES = 100


class RLRecommender(IndexedMethod):
    """Ranks labels by an embedding whose entities are the labels of the index."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._embedding = Embedding.from_fitted(fitted)

    @classmethod
    @override
    def fit(cls, data: Repository, settings: Settings) -> Fitted:
        """Train twice: without a fifth of the models, for early stopping and calibration, and then on all of them."""
        arrays, graphs = build_index(data)
        index, seed = RepositoryIndex(Fitted(arrays)), settings["seed"]
        full_data = _build_link_data(index, np.ones(len(graphs), bool))
        folds = assign_group_folds(index.families, FOLD_COUNT, seed)
        training_data = _build_link_data(index, folds >= _VALIDATION_FOLD_COUNT)
        holdouts = [
            holdout
            for holdout in sample_holdout_drafts(index, graphs, _SAMPLED_DRAFT_COUNT, seed)
            if holdout.fold < _VALIDATION_FOLD_COUNT
        ]
        if not len(training_data.triples):
            training_data, holdouts = full_data, []
        config, embedding = select_training_config(
            "transe", training_data, settings, _create_validator(index, holdouts)
        )
        trials = cls(Fitted(arrays | embedding.to_arrays())).run_trials(holdouts, index.model_weights)
        return calibrate_model(arrays | config.train_embedding(full_data).to_arrays(), trials)

    @override
    def rank_labels(self, draft: Draft, model_weights: np.ndarray) -> LabelRanking:
        """Rank the labels that `draft` lacks. `model_weights` is ignored, because an embedding cannot mask a model."""
        predecessor_label = _find_predecessor_label(self.index, self._embedding, draft)
        explain = partial(self._explain_label, predecessor_label)
        if predecessor_label < 0:
            return LabelRanking(np.zeros(0, dtype=int), np.zeros(0), explain)
        is_candidate = self._embedding.has_vector.copy()
        is_candidate[[label for label in map(self.index.find_label, draft.graph.names) if label >= 0]] = False
        labels = np.flatnonzero(is_candidate)
        scores = self._embedding.compute_log_probabilities(predecessor_label, _DIRECTLY_FOLLOWS, labels)
        order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
        return LabelRanking(labels[order], np.exp(scores[order]), explain)

    def _explain_label(self, predecessor_label: int, label: int) -> Evidence:
        """Cite the stored edges into `label` whose source is nearest to `predecessor_label` in the embedding."""
        index, nodes, names = self.index, self.index.nodes, self.index.label_names
        edges_by_source_label = {
            int(nodes.labels[source]): (source, target)
            for target in nodes.get_nodes_with_label(label).tolist()
            for source in nodes.get_predecessors(target)
            if nodes.labels[source] >= 0
        }
        source_labels = np.array([*edges_by_source_label], int)
        nearest = [(predecessor_label, 1.0)] if predecessor_label in edges_by_source_label else []
        nearest += find_nearest_entities(self._embedding, predecessor_label, source_labels, _DIRECTLY_FOLLOWS)
        if not nearest:
            return Evidence(NO_ANALOGY)
        edges = [edges_by_source_label[other] for other, _ in nearest]
        cited_labels = format_list([f"“{names[other]}” (cosine {cosine:.2f})" for other, cosine in nearest])
        return build_analogy(
            f"of the labels that “{names[label]}” follows, the nearest to “{names[predecessor_label]}” in the "
            f"embedding: {cited_labels}.",
            list(dict.fromkeys(index.model_iris[nodes.models[target]] for _, target in edges)),
            " ".join(
                f"<{index.node_iris[source]}> {KG.followedBy} <{index.node_iris[target]}> ." for source, target in edges
            ),
            cosine=nearest[0][1],
        )


def _build_link_data(index: RepositoryIndex, model_mask: np.ndarray) -> LinkData:
    """Return the label triples of the models in `model_mask`. Duplicates stay, so that frequent triples weigh more."""
    nodes, node_count = index.nodes, len(index.nodes.labels)
    adjacency = csr_array((np.ones(len(nodes.successors)), nodes.successors, nodes.successor_starts), (node_count,) * 2)
    blocks = []
    for relation, matrix in enumerate((adjacency, adjacency @ adjacency)):
        sources, targets = matrix.nonzero()
        triples = np.column_stack([nodes.labels[sources], np.full(len(sources), relation), nodes.labels[targets]])
        blocks.append(triples[model_mask[nodes.models[sources]] & (triples >= 0).all(axis=1)])
    return LinkData(
        entities=list(index.label_names),
        relations=["directly", "two steps later"],
        triples=np.vstack(blocks),
        events=np.zeros(0, dtype=np.int32),
        case_starts=np.zeros(1, int),
    )


def _find_predecessor_label(index: RepositoryIndex, embedding: Embedding, draft: Draft) -> int:
    """Return the label of the target's first predecessor that has a vector, or -1."""
    graph = draft.graph.bypass_unnamed_nodes(except_node=draft.target)
    labels = (index.find_label(graph.names[node]) for node in graph.predecessors[draft.target])
    return next((label for label in labels if label >= 0 and embedding.has_vector[label]), -1)


def _create_validator(index: RepositoryIndex, holdouts: Sequence[HoldoutDraft]) -> Validator | None:
    def compute_mrr(embedding: Embedding) -> float:
        """Return the mean reciprocal rank on `holdouts`. A draft without a usable predecessor counts as 0."""
        pairs = [
            (label, holdout.true_label)
            for holdout in holdouts
            if (label := _find_predecessor_label(index, embedding, holdout.draft)) >= 0
        ]
        predecessor_labels, true_labels = np.array(pairs, dtype=int).reshape(-1, 2).T
        scores = embedding.score_entities(predecessor_labels, _DIRECTLY_FOLLOWS)
        ranks = (scores >= scores[np.arange(len(true_labels)), true_labels][:, None]).sum(axis=1)
        return float((embedding.has_vector[true_labels] / ranks).sum() / len(holdouts))

    return compute_mrr if len(holdouts) >= MIN_VALIDATION_SIZE else None
