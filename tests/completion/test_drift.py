"""Drift detection, and calibration on the newest period."""

import numpy as np
import pytest

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.drift import QuestionProfiles, detect_drift


def sample_profile(rng, count, delay=0):
    return {
        "resource": [f"user {index}" for index in rng.zipf(1.3, count)],
        "team": [["A", "B", None][index] for index in rng.integers(3, size=count)],
        "idle days": np.where(rng.random(count) < 0.1, np.nan, rng.exponential(2, count) + delay),
    }


@pytest.mark.parametrize(("held_out_count", "open_count"), [(30, 30), (40, 500), (500, 40), (3000, 3000)])
def test_samples_of_one_distribution_show_no_drift(held_out_count, open_count):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        profiles = QuestionProfiles(sample_profile(rng, held_out_count), sample_profile(rng, open_count))
        assert detect_drift(profiles) is None


def test_drift_names_its_property_and_grows_with_the_difference():
    rng = np.random.default_rng(0)
    held_out = sample_profile(rng, 400)
    small, large = (detect_drift(QuestionProfiles(held_out, sample_profile(rng, 200, delay))) for delay in (1.4, 30))
    assert small["property"] == large["property"] == "idle days"
    assert 0 < large["odds_factor"] < small["odds_factor"] < 1
    assert large["description"].startswith("idle days is above ")
    assert detect_drift(QuestionProfiles(held_out, sample_profile(rng, 10, 30))) is None  # too few to tell


def test_confidence_and_metrics_are_those_of_the_newest_period():
    trials = [
        Trial(np.array([0.9]), np.array([time % 10 < (9 if time < 1200 else 5)]), time=time, answer="ABBB"[time % 4])
        for time in range(1800)
    ]
    calibration = Calibration.fit(trials)
    assert calibration.confidences(np.array([0.9]))[0] == pytest.approx(0.5, abs=0.02)
    quality = calibration.quality(trials)
    assert (quality["held_out"], quality["hits@1"]) == (600, 0.5)
    assert quality["baseline"] == {"accuracy": 0.75, "description": "always answering “B”"}
