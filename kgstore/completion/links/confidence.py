"""The conversion of a link method's scores to the probability that a candidate is correct, if a value is missing.

A logistic regression gives a first estimate, and a calibration curve corrects it. Each frequent *step*, which is a
relation with a direction, has a slope of its own in the regression. Each *calibration group*, which is a kind of query
such as "the entity has no value yet", has a curve of its own.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.links import layout
from kgstore.ml.linear import fit_logistic_regression
from kgstore.ml.logistic import sigmoid

# The calibration group whose scores are the logarithms of relative frequencies, which need no calibration.
FREQUENCY_ONLY = "frequency only"

_PRIOR_WEIGHTS = (1.0, 0.0, 0.0, 0.0, 0.0)  # these give the plain softmax of the scores
_L2_PENALTY = 3.0
_MAX_STEPS = 60  # that have a slope of their own


class HoldoutRanking(NamedTuple):
    """The top candidates for one held-out query."""

    features: np.ndarray  # from `compute_score_features`
    is_correct: np.ndarray
    step: int
    calibration_group: str
    positive_weight: float = 1.0  # the number of true values that a correct candidate represents, stored or not


def compute_score_features(scores: np.ndarray, stored_count: int, mean_cardinality: float) -> np.ndarray:
    """Return the regression's features, of shape (len(scores), 5), for the descending `scores` of one query.

    Column 0 is the log-odds in a softmax over the scores and a "no answer" option with score 0, and column 1 is the raw
    score. The others let several candidates be probable at once where an entity can have many values: `stored_count`
    is how many it has, and `mean_cardinality` is the predicate's mean.
    """
    scores = np.clip(scores.astype(np.float64), -50.0, 50.0)
    odds = np.exp(scores)
    features = np.empty((len(scores), len(_PRIOR_WEIGHTS)))
    features[:, 0] = scores - np.log1p(np.maximum(odds.sum() - odds, 0.0))
    features[:, 1] = scores
    features[:, 2:] = np.log1p(stored_count), np.log(mean_cardinality), 1.0
    return features


@dataclass(frozen=True)
class ConfidenceModel:
    """The regression's weights and the calibration curves. The defaults are those of an uncalibrated model."""

    weights: Sequence[float] = _PRIOR_WEIGHTS  # followed by an additional weight of feature 0 for each of `steps`
    steps: Sequence[int] = ()
    max_confidence: float = 0.9
    curves: dict[str, list[list[float]]] = field(default_factory=dict)

    @classmethod
    def fit(cls, rankings: Sequence[HoldoutRanking]) -> Self:
        """Fit a model to `rankings`, or return the default one if they are too few."""
        rankings = [ranking for ranking in rankings if ranking.calibration_group != FREQUENCY_ONLY]
        if not Calibration.fit(cls().build_trials(rankings)).is_fitted:
            return cls()
        weighted = [ranking._replace(is_correct=ranking.is_correct * ranking.positive_weight) for ranking in rankings]
        steps = [step for step, _ in Counter(ranking.step for ranking in rankings).most_common(_MAX_STEPS)]
        prior_weights = np.append(_PRIOR_WEIGHTS, np.zeros(len(steps)))
        weights = fit_logistic_regression(
            np.vstack([_add_step_columns(ranking.features, ranking.step, steps) for ranking in weighted]),
            np.concatenate([ranking.is_correct for ranking in weighted]),
            prior_weights,
            _L2_PENALTY * np.eye(len(prior_weights)),
            max_iterations=50,
        )
        model = cls(weights.tolist(), steps, max_confidence=1 - 2 / len(rankings))  # a small sample shows no certainty
        return replace(model, curves=Calibration.fit(model.build_trials(weighted)).curves)

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration that applies `curves`."""
        return Calibration(self.curves)

    def to_meta(self) -> dict[str, object]:
        """Return the JSON to store in a fitted model, which is empty for the default model."""
        return {} if self == ConfidenceModel() else layout.CONFIDENCE_MODEL.to_stored(self)

    def compute_confidences(
        self, features: np.ndarray, step: int, calibration_group: str, is_exclusive: bool
    ) -> np.ndarray:
        """Return a non-increasing probability for each row of `features`. If `is_exclusive`, they sum to at most 1."""
        estimates = self._compute_estimates(features, step, calibration_group)
        if calibration_group == FREQUENCY_ONLY:
            return estimates
        return np.minimum(self.calibration.confidences(estimates, calibration_group, is_exclusive), self.max_confidence)

    def build_trials(self, rankings: Sequence[HoldoutRanking]) -> list[Trial]:
        """Pair the regression's estimates for `rankings` with their labels, as input for `Calibration`."""
        return [
            Trial(self._compute_estimates(features, step, calibration_group), is_correct, calibration_group)
            for features, is_correct, step, calibration_group, _ in rankings
        ]

    def _compute_estimates(self, features: np.ndarray, step: int, calibration_group: str) -> np.ndarray:
        if calibration_group == FREQUENCY_ONLY:
            return np.exp(features[:, 1])
        weights = np.array(self.weights[: len(_PRIOR_WEIGHTS)])
        if step in self.steps:
            weights[0] += self.weights[len(_PRIOR_WEIGHTS) + self.steps.index(step)]
        return np.minimum.accumulate(sigmoid(features @ weights))


def _add_step_columns(features: np.ndarray, step: int, steps: Sequence[int]) -> np.ndarray:
    """Append a column for each of `steps`, which repeats column 0 of `features` for `step`, and is otherwise 0."""
    return np.hstack([features, features[:, :1] * np.equal(steps, step)])
