"""Probability calibration: map a method's scores to the observed frequency of correct answers on held-out facts.

An *estimate* is a method's uncalibrated score in [0, 1], which does not increase down a ranking. A *confidence* is
the calibrated probability. The mapping is a monotone piecewise-linear curve in log-odds space, a generalisation of
Platt scaling. Top-ranked candidates have one curve and all other candidates another. A method may label its rankings
with a *calibration group*, such as "unseen entity", and each group then gets a separate pair of curves.
If the trials have times, the curves and the metrics are those of the newest period.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kgstore.completion.fitted import Fitted, JsonObject
from kgstore.ml.arrays import Arrays
from kgstore.ml.linear import fit_logistic_regression
from kgstore.ml.logistic import logit, sigmoid
from kgstore.ml.metrics import compute_calibration_metrics, compute_ranking_metrics

_KNOTS = np.array([-14.0, -7.0, -5.0, -3.5, -2.5, -1.5, -0.5, 0.5, 1.5, 3.0, 14.0])  # in log-odds
_MIN_TRIAL_WEIGHT = 40
_MIN_CLASS_WEIGHT = 5  # of the trials with a correct candidate, and of those with an incorrect one
_MIN_NEWEST_TRIALS = 500
_NEWEST_SHARE = 1 / 3
_CURVATURE_PENALTY = 30.0  # on a change of slope at a knot, in units of log-likelihood
_PRIOR_PENALTY = 0.5  # on the distance from the prior curve; it decides where there are no trials


@dataclass(frozen=True)
class Trial:
    """The ranking for one held-out fact. `estimates` and the boolean `correct` have one item for each candidate."""

    estimates: np.ndarray
    correct: np.ndarray
    calibration_group: str = ""
    weight: float = 1.0
    time: float | None = None  # when the question arose, in any unit
    answer: str | None = None  # the label of the correct answer, for the majority baseline


class Calibration:
    """A fitted mapping from estimates to confidences.

    `curves` maps a calibration group to two curves, each given by its log-odds at the knots. The key "" holds the
    curves of all trials. It is JSON, so that it fits in `Fitted.meta`. If it is empty, estimates pass unchanged.
    """

    def __init__(self, curves: dict[str, list[list[float]]]) -> None:
        self.curves = curves

    @classmethod
    def fit(cls, trials: Sequence[Trial]) -> Self:
        """Fit the curves to `trials`. With too few trials, the result has no curves."""
        trials = [trial for trial in trials if len(trial.estimates)]
        if not _has_enough_data(trials):
            return cls({})
        curves = {"": _fit_newest_curve_pair(trials, [_KNOTS, _KNOTS])}
        for group in {trial.calibration_group for trial in trials} - {""}:
            group_trials = [trial for trial in trials if trial.calibration_group == group]
            # No minimum for each class applies: a group in which every trial is wrong is informative too.
            if sum(trial.weight for trial in group_trials) >= _MIN_TRIAL_WEIGHT:
                curves[group] = _fit_newest_curve_pair(group_trials, curves[""])
        return cls({group: [curve.tolist() for curve in pair] for group, pair in curves.items()})

    @property
    def is_fitted(self) -> bool:
        """Whether there were enough trials to fit curves."""
        return bool(self.curves)

    def confidences(self, estimates: np.ndarray, calibration_group: str = "", exclusive: bool = True) -> np.ndarray:
        """Calibrate the `estimates` of one ranking, or a matrix of them with one ranking in each row.

        The result has the same shape, and never increases down a ranking. `exclusive` means that at most one
        candidate can be correct, so the confidences of a ranking are scaled to sum to at most 1.
        """
        probabilities = np.array(estimates, dtype=np.float64)
        if not len(probabilities):
            return probabilities
        if self.curves:
            top_curve, rest_curve = self.curves.get(calibration_group) or self.curves[""]
            log_odds = logit(probabilities)
            mapped = np.interp(log_odds[..., :1], _KNOTS, top_curve), np.interp(log_odds[..., 1:], _KNOTS, rest_curve)
            probabilities = sigmoid(np.concatenate(mapped, axis=-1))
        probabilities = np.minimum.accumulate(probabilities, axis=-1)
        if exclusive:
            rest_sum = probabilities[..., 1:].sum(axis=-1, keepdims=True)
            probabilities[..., 1:] *= np.minimum(1, (1 - probabilities[..., :1]) / np.maximum(rest_sum, 1e-300))
        return probabilities

    def quality(self, trials: Sequence[Trial]) -> JsonObject:
        """Compute the ranking and calibration metrics of `trials`, and their baseline, for `Fitted.quality`."""
        if not trials:
            return {}
        trials = _select_newest_trials(trials)
        ranks = np.array([np.argmax(trial.correct) + 1 if trial.correct.any() else np.inf for trial in trials])
        nonempty = [trial for trial in trials if len(trial.estimates)]
        top_confidences = np.array(
            [self.confidences(trial.estimates[:1], trial.calibration_group)[0] for trial in nonempty]
        )
        is_top_correct = np.array([trial.correct[0] for trial in nonempty], dtype=bool)
        return {
            "held_out": len(trials),
            **compute_ranking_metrics(ranks),
            **compute_calibration_metrics(top_confidences, is_top_correct),
            **_compute_majority_baseline(trials),
        }


def calibrate_model(
    arrays: Arrays,
    trials: Sequence[Trial],
    meta: Mapping[str, object] | None = None,
    extra_trials: Sequence[Trial] = (),
) -> Fitted:
    """Build a model from `arrays` and `meta`, with curves fitted to `trials` in its `meta["calibration"]`.

    `extra_trials` are synthetic cases. They also shape the curves, unless `trials` is empty, but do not count in the
    model's quality metrics.
    """
    calibration = Calibration.fit([*trials, *extra_trials] if trials else [])
    meta = {**(meta or {}), "calibration": calibration.curves}
    return Fitted(arrays, meta, calibration.is_fitted, calibration.quality(trials))


def _has_enough_data(trials: Sequence[Trial]) -> bool:
    correct_weight = sum(trial.weight * trial.correct.any() for trial in trials)
    incorrect_weight = sum(trial.weight * (not trial.correct.all()) for trial in trials)
    total_weight = sum(trial.weight for trial in trials)
    return total_weight >= _MIN_TRIAL_WEIGHT and min(correct_weight, incorrect_weight) >= _MIN_CLASS_WEIGHT


def _compute_majority_baseline(trials: Sequence[Trial]) -> JsonObject:
    counts = Counter(trial.answer for trial in trials if trial.answer is not None)
    if not counts:
        return {}
    [(answer, count)] = counts.most_common(1)
    return {"baseline": {"accuracy": count / len(trials), "description": f"always answering “{answer}”"}}


def _select_newest_trials(trials: Sequence[Trial]) -> Sequence[Trial]:
    """Return the trials of the newest period, which include all that have no time."""
    times = sorted(trial.time for trial in trials if trial.time is not None)
    count = max(_MIN_NEWEST_TRIALS, round(_NEWEST_SHARE * len(times)))
    if len(times) <= count:
        return trials
    return [trial for trial in trials if trial.time is None or trial.time >= times[-count]]


def _fit_newest_curve_pair(trials: Sequence[Trial], prior_curves: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Fit the curves to the newest `trials`, with the curves of all `trials` as the prior."""
    curves, newest_trials = _fit_curve_pair(trials, prior_curves), _select_newest_trials(trials)
    return _fit_curve_pair(newest_trials, curves) if len(newest_trials) < len(trials) else curves


def _fit_curve_pair(trials: Sequence[Trial], prior_curves: Iterable[np.ndarray]) -> list[np.ndarray]:
    """Fit the curve of the top-ranked candidates and the curve of the others."""
    log_odds = logit(np.concatenate([trial.estimates for trial in trials]))
    labels = np.concatenate([trial.correct for trial in trials]).astype(np.float64)
    weights = np.concatenate([np.full(len(trial.estimates), trial.weight) for trial in trials])
    is_top = np.concatenate([np.arange(len(trial.estimates)) == 0 for trial in trials])
    return [
        _fit_curve(log_odds[rows], labels[rows], weights[rows], prior_curve)
        for rows, prior_curve in zip((is_top, ~is_top), prior_curves, strict=True)
    ]


def _fit_curve(log_odds: np.ndarray, labels: np.ndarray, weights: np.ndarray, prior_curve: np.ndarray) -> np.ndarray:
    """Fit a penalised logistic regression on a linear spline basis, and return the curve's log-odds at the knots."""
    identity = np.eye(len(_KNOTS))
    basis = np.column_stack([np.interp(log_odds, _KNOTS, unit_vector) for unit_vector in identity])
    slope_changes = np.diff(np.diff(identity, axis=0) / np.diff(_KNOTS)[:, None], axis=0)
    penalty = _CURVATURE_PENALTY * slope_changes.T @ slope_changes + _PRIOR_PENALTY * identity / len(_KNOTS)
    curve = fit_logistic_regression(
        basis, labels, prior_curve, penalty, sample_weights=weights, max_iterations=100, step_tolerance=1e-4
    )
    # The mean of the upper and lower monotone envelopes removes a dip without favouring either side of it.
    return (np.maximum.accumulate(curve) + np.minimum.accumulate(curve[::-1])[::-1]) / 2
