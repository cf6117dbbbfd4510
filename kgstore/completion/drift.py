"""Drift: a difference between the open questions and the held-out ones on which a model was calibrated.

A task describes both sets of questions by a few properties. For each property, the *distance* is the total variation
distance between its two distributions, less the part that sampling noise explains. It is the share of open questions
that have no counterpart among the held-out ones. Nothing measures the accuracy on those, so the odds of each
confidence are multiplied by the remaining share.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction

type PropertyValues = Sequence[str | None] | Sequence[float | None] | np.ndarray

_MIN_QUESTION_COUNT = 30
_MAX_QUESTION_COUNT = 2000  # a sample of this size is tested
_MIN_DISTANCE = 0.3
_PERMUTATION_COUNT = 200  # the observed distance must exceed that of every permutation
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)  # of the held-out values; they divide a numeric property into bins
_MIN_ODDS_FACTOR = 1 / 3  # a model keeps some skill on questions that are all unlike the held-out ones


class QuestionProfiles(NamedTuple):
    """The properties of two sets of questions, by a name in plain words. Each has one value for each question."""

    held_out: Mapping[str, PropertyValues]
    open: Mapping[str, PropertyValues]


class Drift(TypedDict):
    """The drift of the property with the largest distance, as `Fitted.quality["drift"]` stores it."""

    property: str
    distance: float
    odds_factor: float
    description: str


def detect_drift(profiles: QuestionProfiles) -> Drift | None:
    """Return the largest drift in `profiles`, or None if no property differs both significantly and substantially."""
    drifts = [_test_property(name, values, profiles.open[name]) for name, values in profiles.held_out.items()]
    return max(filter(None, drifts), key=lambda drift: drift["distance"], default=None)


def adjust_ranking(fitted: Fitted, ranking: Sequence[Prediction], is_open: bool = True) -> Sequence[Prediction]:
    """Add to `ranking` what holds for the whole model `fitted`: that it is uncalibrated, and its drift.

    The drift applies only if `is_open`, which means that the question is one of the store's empty slots.
    """
    if not fitted.calibrated:
        ranking = [replace(prediction, calibrated=False) for prediction in ranking]
    if not is_open or not (drift := fitted.quality.get("drift")):
        return ranking
    return [_lower_confidence(prediction, drift) for prediction in ranking]


def _lower_confidence(prediction: Prediction, drift: Drift) -> Prediction:
    scaled = prediction.confidence * drift["odds_factor"]
    confidence = scaled / (scaled + 1 - prediction.confidence)
    return replace(prediction, confidence=confidence, explain=partial(_explain_with_drift, prediction, drift))


def _explain_with_drift(prediction: Prediction, drift: Drift) -> Evidence:
    note = f"The confidence is lowered for drift: the open questions differ from past ones in {drift['property']}."
    return replace(prediction.evidence, sentence=f"{prediction.evidence.sentence} {note}")


def _test_property(name: str, held_out_values: PropertyValues, open_values: PropertyValues) -> Drift | None:
    """Run a permutation test on the total variation distance between the two samples of the property `name`."""
    if min(len(held_out_values), len(open_values)) < _MIN_QUESTION_COUNT:
        return None
    rng = np.random.default_rng(0)
    samples = [
        [values[index] for index in rng.permutation(len(values))[:_MAX_QUESTION_COUNT]]
        for values in (held_out_values, open_values)
    ]
    held_out_count = len(samples[0])
    labels, codes = np.unique(_label_values([*samples[0], *samples[1]], held_out_count), return_inverse=True)

    def compute_shares(codes: np.ndarray) -> np.ndarray:
        parts = np.split(codes, [held_out_count])
        return np.array([np.bincount(part, minlength=len(labels)) / len(part) for part in parts])

    def compute_distance(codes: np.ndarray) -> float:
        return float(np.abs(np.diff(compute_shares(codes), axis=0)).sum() / 2)

    if (observed_distance := compute_distance(codes)) < _MIN_DISTANCE:
        return None
    null_distances = [compute_distance(rng.permutation(codes)) for _ in range(_PERMUTATION_COUNT)]
    distance = observed_distance - float(np.mean(null_distances))
    if distance < _MIN_DISTANCE or observed_distance <= max(null_distances):
        return None
    held_out_shares, open_shares = compute_shares(codes)
    code = np.argmax(open_shares - held_out_shares)
    return {
        "property": name,
        "distance": round(distance, 4),
        "odds_factor": round(max(1 - distance, _MIN_ODDS_FACTOR), 4),
        "description": f"{name} is {labels[code]} for {open_shares[code]:.0%} of the open questions and "
        f"{held_out_shares[code]:.0%} of the held-out ones",
    }


def _label_values(values: Sequence[str | float | None], held_out_count: int) -> list[str]:
    """Name the category or the numeric bin of each of `values`. The first `held_out_count` determine the bins."""
    if any(isinstance(value, str) for value in values):
        return ["missing" if value is None else f"“{value}”" for value in values]
    numbers = np.array(values, dtype=np.float64)
    known_numbers = numbers[:held_out_count][np.isfinite(numbers[:held_out_count])]
    if not len(known_numbers):
        return np.where(np.isnan(numbers), "missing", "present").tolist()
    edges = np.unique(np.quantile(known_numbers, _QUANTILES, method="lower"))
    texts = [np.format_float_positional(edge, 3, fractional=False, trim="-") for edge in edges]
    names = [f"at most {texts[0]}", *map("from {} to {}".format, texts, texts[1:], strict=False), f"above {texts[-1]}"]
    return np.where(np.isnan(numbers), "missing", np.array(names)[np.searchsorted(edges, numbers)]).tolist()
