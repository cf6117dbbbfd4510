"""Calibration metrics: how closely the confidences of predictions match their accuracy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from benchmarks.context import BenchmarkContext
from kgstore.ml.metrics import compute_calibration_metrics

type Outcome = tuple[float, bool]  # a prediction's confidence, and whether it is correct

INFERENCE_THRESHOLD = 0.5  # the confidence from which a prediction enters the inferred graph
_SIMULATION_COUNT = 200


def compute_ece(confidences: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error (ECE). Both arrays have shape (prediction_count,) and are not empty."""
    ece = compute_calibration_metrics(confidences, is_correct)["ece"]
    assert ece is not None, "confidences is empty"
    return ece


def record_bin_accuracies(
    context: BenchmarkContext, title: str, outcomes: Sequence[Outcome], bin_edges: Sequence[float]
) -> None:
    """Record the accuracy in each confidence bin, and that of all `outcomes` from `INFERENCE_THRESHOLD` up."""
    confidences, is_correct = np.array(outcomes, float).reshape(-1, 2).T
    for low, high in dict.fromkeys([*pairwise([0, *bin_edges, np.inf]), (INFERENCE_THRESHOLD, np.inf)]):
        in_bin = (confidences >= low) & (confidences < high)
        bin_name = f"from {low}" if high > 1 else f"{low} to {high}"
        note = f"{in_bin.sum():,} at a mean confidence of {confidences[in_bin].mean():.2f}" if in_bin.any() else "none"
        accuracy = is_correct[in_bin].mean() if in_bin.any() else 0.0
        context.record_result(f"{title}: accuracy, {bin_name}", "", accuracy, note=note)


def record_ece(context: BenchmarkContext, title: str, outcomes: Sequence[Outcome]) -> None:
    """Record the ECE of `outcomes`. The note gives the simulated ECE that sampling noise alone would cause."""
    confidences, is_correct = np.array(outcomes, float).T
    simulations = np.random.default_rng(0).random((_SIMULATION_COUNT, len(is_correct))) < confidences
    noise_ece = np.mean([compute_ece(confidences, simulation) for simulation in simulations])
    note = f"{len(is_correct):,} at {confidences.mean():.2f}, {is_correct.mean():.0%} correct"
    note += f"; sampling noise {noise_ece:.3f}"
    context.record_result(f"ECE of {title}", "", compute_ece(confidences, is_correct), note=note)
