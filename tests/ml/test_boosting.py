"""Forests as arrays, compared with LightGBM."""

import lightgbm
import numpy as np
import pytest

from kgstore.ml.boosting import average_forests, sample_negatives, score_forest, train_forest
from kgstore.ml.logistic import compute_group_softmax


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 5)).astype(np.float32)
    return features, features[:, 0] * features[:, 1] + rng.normal(size=2000) > 0


def test_forest_scores_match_lightgbm(samples):
    features, labels = samples
    booster = lightgbm.train({"objective": "binary", "verbosity": -1}, lightgbm.Dataset(features, labels), 20)
    forest = train_forest(features, labels, rounds=20, seed=0)
    assert score_forest(forest, features) == pytest.approx(booster.predict(features, raw_score=True), abs=1e-6)


def test_averaged_forest_gives_mean_score(samples):
    features, labels = samples
    forests = [train_forest(features[start::3], labels[start::3], rounds=3 + start, seed=0) for start in range(3)]
    expected = np.mean([score_forest(forest, features) for forest in forests], axis=0)
    assert score_forest(average_forests(forests), features) == pytest.approx(expected)


def test_grouped_forest_reserves_probability_for_null_outcome():
    rng = np.random.default_rng(0)
    features = np.tile(np.eye(3, dtype=np.float32), (3000, 1))
    labels = (rng.choice(4, 3000, p=[0.4, 0.2, 0.1, 0.3])[:, None] == np.arange(3)).ravel()
    forest = train_forest(features, labels, rounds=80, seed=0, group_sizes=np.full(3000, 3), num_threads=1)
    assert compute_group_softmax(score_forest(forest, features[:3])) == pytest.approx([0.4, 0.2, 0.1], abs=0.03)


def test_negative_sampling_keeps_every_positive():
    is_positive = np.arange(10_000) % 10 == 0
    is_sampled = sample_negatives(is_positive, 0.25, np.random.default_rng(0))
    assert is_sampled[is_positive].sum() == 1000
    assert is_sampled[~is_positive].mean() == pytest.approx(0.25, abs=0.02)
