"""Calibration curves, fitted on synthetic held-out rankings."""

import numpy as np
import pytest

from kgstore.completion.calibration import Calibration, Trial, calibrate_model


def test_calibration_corrects_overconfidence_in_each_group():
    rng = np.random.default_rng(0)
    true_curves = {"easy": lambda estimate: estimate, "hard": lambda estimate: estimate**2 / 2}
    trials = [
        Trial(np.array([estimate]), np.array([rng.random() < true_curve(estimate)]), group)
        for group, true_curve in true_curves.items()
        for estimate in rng.random(4000)
    ]
    calibration = Calibration(Calibration.fit(trials).curves)
    for group, true_curve in true_curves.items():
        for estimate in (0.2, 0.5, 0.8):
            assert calibration.confidences([estimate], group)[0] == pytest.approx(true_curve(estimate), abs=0.04)


def test_confidences_are_non_increasing_and_sum_to_at_most_one():
    confidences = Calibration({}).confidences(np.array([0.7, 0.6, 0.6]))
    assert confidences.tolist() == pytest.approx([0.7, 0.15, 0.15])


def test_calibration_requires_enough_trials_of_both_outcomes():
    incorrect, correct = (Trial(np.array([0.5]), np.array([is_correct])) for is_correct in (False, True))
    assert not Calibration.fit([incorrect, correct] * 10).is_fitted
    assert not Calibration.fit([correct] * 500).is_fitted
    assert Calibration.fit([incorrect, correct] * 50).is_fitted


def test_extra_trials_shape_the_curves_but_not_the_quality():
    incorrect, correct = (Trial(np.array([0.5]), np.array([is_correct])) for is_correct in (False, True))
    fitted = calibrate_model({}, [correct] * 50, {"key": 1}, extra_trials=[incorrect] * 150)
    assert fitted.calibrated and fitted.meta["key"] == 1
    assert Calibration(fitted.meta["calibration"]).confidences([0.5])[0] == pytest.approx(0.25, abs=0.02)
    assert (fitted.quality["held_out"], fitted.quality["hits@1"]) == (50, 1)
    assert not calibrate_model({}, [], extra_trials=[incorrect, correct] * 50).calibrated
