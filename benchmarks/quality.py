"""Prediction quality, computed by the scorer that is distributed with the data and shares no code with kgstore."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from benchmarks.context import BenchmarkContext

type Scores = Mapping[str, Any]  # JSON: a number for each metric, and optionally their confidence "intervals"

_METRIC_TITLES = {
    "mrr": "MRR",
    "hits@1": "Hits@1",
    "hits@3": "Hits@3",
    "hits@10": "Hits@10",
    "macro_f1": "macro-F1",
    "ece": "ECE",
    "brier_skill": "Brier skill",
}


def run_scorer(context: BenchmarkContext, *arguments: object) -> bytes:
    """Run the scorer with `arguments`, and return its standard output."""
    script = context.data_directory.parent / "tools" / "score.py"
    return subprocess.check_output([sys.executable, script, *map(str, arguments)])


def score_predictions(context: BenchmarkContext, mode: str, predictions: Path, ground_truth: Path) -> Scores:
    """Score the file `predictions` against `ground_truth`. `mode` is "ranking" or "link"."""
    return json.loads(run_scorer(context, mode, predictions, ground_truth))


def record_quality(
    context: BenchmarkContext, title: str, scores: Scores, metrics: Sequence[str], targets: Mapping[str, float] = {}
) -> None:
    """Record `metrics` from `scores`. A target is a minimum, except for the calibration error "ece"."""
    for metric in metrics:
        interval = scores.get("intervals", {}).get(metric)
        min_value, max_value = (None, targets.get(metric)) if metric == "ece" else (targets.get(metric), None)
        note = format_interval(interval) if interval else ""
        context.record_result(
            f"{_METRIC_TITLES[metric]} of {title}",
            "",
            scores[metric],
            note=note,
            min_value=min_value,
            max_value=max_value,
        )


def format_interval(interval: Sequence[float]) -> str:
    """Format the bounds of a 95% confidence interval."""
    return "95%: {:.3f} to {:.3f}".format(*interval)
