"""The method `ranker`: activity recommendation by learning to rank, trained on drafts sampled from the repository.

A *draft* is a process model whose *target* node needs a label. The method has three stages:

1. Retrieve the *precedents*, the stored nodes whose neighbourhood resembles the target's (`precedents`).
2. Weight them with a small attention network, and pool the weights by label (`attention`, `candidates`).
3. Rank those labels, with composed and repeated ones, by gradient-boosted trees over `features`.
"""

from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np

from kgstore.completion.activity.attention import EXACT_HEAD, initialize_network, train_network
from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.explanation import RankerExplainer
from kgstore.completion.activity.features import SOURCE_COLUMNS, CachedPrecedents, FeatureExtractor
from kgstore.completion.activity.holdout import HoldoutDraft, map_by_fold, sample_holdout_drafts
from kgstore.completion.activity.index import RepositoryIndex, build_index
from kgstore.completion.activity.method import IndexedMethod, LabelRanking
from kgstore.completion.activity.repository import Repository
from kgstore.completion.calibration import Trial, calibrate_model
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.spec import Settings
from kgstore.ml.arrays import Arrays
from kgstore.ml.boosting import average_forests, sample_negatives, score_forest, train_forest
from kgstore.ml.logistic import compute_group_softmax
from kgstore.runtime.parallel import use_single_blas_thread

type QueryGroup = tuple[np.ndarray, np.ndarray]  # the features of one draft's candidates, and whether each is correct

_TRAINING_DRAFT_COUNT = 8000
_MIN_ANSWERABLE_DRAFTS = 100  # whose true label is a candidate; with fewer, learning is worse than the prior weights
_TREE_FOLD_COUNT = 3
_SOURCE_WEIGHTS = np.array([1.6, 0.25, 0.5], np.float32)  # of `SOURCE_COLUMNS`, in a candidate's initial odds
# With more than `_SUBSAMPLING_THRESHOLD` drafts, a wrong candidate with initial odds below `_FULL_SAMPLING_ODDS` is
# sampled with a probability that is proportional to its odds, and at least `_MIN_SAMPLING_PROBABILITY`.
_SUBSAMPLING_THRESHOLD, _FULL_SAMPLING_ODDS, _MIN_SAMPLING_PROBABILITY = 1000, 0.08, 0.15


class Ranker(IndexedMethod):
    """The default method of the task `activity`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._extractor = FeatureExtractor(fitted, self.index)
        self._network, self._trees = fitted.get_arrays("attention"), fitted.get_arrays("trees")

    @classmethod
    @override
    def fit(cls, data: Repository, settings: Settings) -> Fitted:
        """Train the attention network and the trees on drafts from `data`, and calibrate on out-of-fold rankings."""
        arrays, holdouts, groups = prepare_tree_training(data, settings["seed"])
        trees, trials = train_cross_validated_trees(holdouts, groups, settings["seed"])
        return calibrate_model(arrays | add_prefix("trees", trees), trials)

    @override
    def rank_labels(self, draft: Draft, model_weights: np.ndarray) -> LabelRanking:
        """Run the three stages for `draft`, on the models that `model_weights` does not mask out."""
        view = self._extractor.create_view(model_weights)
        precedents = self._extractor.find_precedents(draft, view)
        candidates = self._extractor.build_candidates(draft, view, precedents, self._network)
        order, estimates = rank_candidates(self._trees, candidates.features)
        labels = np.append(candidates.labels, ~np.arange(len(candidates.new_texts)))
        explainer = RankerExplainer(self._extractor, model_weights, precedents, candidates)
        return LabelRanking(labels[order], estimates, explainer.explain_label, candidates.new_texts)

    def retrieve_precedents(
        self, holdouts: Sequence[HoldoutDraft], model_weights: np.ndarray
    ) -> list[CachedPrecedents]:
        """Run the first stage for the `holdouts` of the fold that `model_weights` masks out."""
        extractor, view = self._extractor, self._extractor.create_view(model_weights)
        return [
            extractor.cache_precedents(extractor.find_precedents(holdout.draft, view), holdout.true_label)
            for holdout in holdouts
        ]

    def build_query_groups(
        self, items: Sequence[tuple[HoldoutDraft, CachedPrecedents]], model_weights: np.ndarray
    ) -> list[QueryGroup]:
        """Run the second stage for the `items` of the fold that `model_weights` masks out."""
        extractor, view, groups = self._extractor, self._extractor.create_view(model_weights), []
        for holdout, cached in items:
            precedents = extractor.restore_precedents(holdout.draft, cached)
            candidates = extractor.build_candidates(holdout.draft, view, precedents, self._network)
            groups.append((candidates.features, extractor.mark_correct(candidates, holdout.true_label)))
        return groups


def prepare_tree_training(data: Repository, seed: int) -> tuple[Arrays, list[HoldoutDraft], list[QueryGroup]]:
    """Fit everything but the trees. Return those arrays, the training drafts, and the candidates of each draft."""
    arrays, graphs = build_index(data)
    index = RepositoryIndex(Fitted(arrays))
    arrays |= FeatureExtractor.build_arrays(index, graphs)
    holdouts = sample_holdout_drafts(index, graphs, _TRAINING_DRAFT_COUNT, seed)
    precedents = map_by_fold(partial(Ranker.retrieve_precedents, Ranker(Fitted(arrays))), holdouts, holdouts)
    examples = [cached.example for cached in precedents]
    can_train = sum(example.relevance[:, EXACT_HEAD].any() for example in examples) >= _MIN_ANSWERABLE_DRAFTS
    with use_single_blas_thread():
        arrays |= add_prefix("attention", train_network(examples, seed) if can_train else initialize_network(seed))
    items = list(zip(holdouts, precedents, strict=True))
    return arrays, holdouts, map_by_fold(partial(Ranker.build_query_groups, Ranker(Fitted(arrays))), holdouts, items)


def train_cross_validated_trees(
    holdouts: Sequence[HoldoutDraft], groups: Sequence[QueryGroup], seed: int
) -> tuple[Arrays, list[Trial]]:
    """Train one forest for each fold. Return their average, and an out-of-fold trial for each of `holdouts`.

    `groups[i]` has the candidates of `holdouts[i]`. With too few answerable drafts, the forest is empty.
    """
    can_train = sum(is_correct.any() for _, is_correct in groups) >= _MIN_ANSWERABLE_DRAFTS
    forests, trials, pairs = [], [], list(zip(holdouts, groups, strict=True))
    for fold in range(_TREE_FOLD_COUNT):
        training_groups = [group for holdout, group in pairs if holdout.fold % _TREE_FOLD_COUNT != fold]
        trees: Arrays = {}
        if can_train and any(len(is_correct) for _, is_correct in training_groups):
            forests.append(trees := _train_trees(training_groups, seed + fold))
        for holdout, (features, is_correct) in pairs:
            if holdout.fold % _TREE_FOLD_COUNT == fold:
                order, estimates = rank_candidates(trees, features)
                trials.append(holdout.build_trial(estimates, is_correct[order]))
    return average_forests(forests) if forests else {}, trials


def rank_candidates(trees: Arrays, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of `features`, best first, and their uncalibrated probabilities. `trees` may be empty."""
    estimates = compute_group_softmax(
        _compute_initial_scores(features) + (score_forest(trees, features) if trees else 0)
    )
    order = np.argsort(-estimates, kind="stable")
    return order, estimates[order]


def _compute_initial_scores(features: np.ndarray) -> np.ndarray:
    """Return the log-odds to which the trees add a correction."""
    return np.log((features[:, SOURCE_COLUMNS] * _SOURCE_WEIGHTS).sum(axis=1, dtype=np.float64) + 2e-5)


def _train_trees(groups: Sequence[QueryGroup], seed: int) -> Arrays:
    """Subsample the unlikely candidates, raise their initial scores to avoid a bias, and train a forest."""
    rng, sampled_groups = np.random.default_rng(seed), []
    for features, is_correct in groups:
        scores = _compute_initial_scores(features)
        sampling_probabilities = (
            np.clip(np.exp(scores) / _FULL_SAMPLING_ODDS, _MIN_SAMPLING_PROBABILITY, 1)
            if len(groups) > _SUBSAMPLING_THRESHOLD
            else 1
        )
        mask = sample_negatives(is_correct, sampling_probabilities, rng)
        sampled_groups.append(
            (features[mask], is_correct[mask], (scores - np.log(sampling_probabilities))[mask], [mask.sum()])
        )
    features, is_correct, scores, group_sizes = map(np.concatenate, zip(*sampled_groups, strict=True))
    return train_forest(
        features,
        is_correct,
        rounds=140,
        seed=seed,
        group_sizes=group_sizes,
        initial_scores=scores,
        learning_rate=0.09,
        num_leaves=24,
        min_sum_hessian_in_leaf=5,
        lambda_l2=30,
        feature_fraction=0.2,
        max_bin=63,
        bin_construct_sample_cnt=20_000,
    )
