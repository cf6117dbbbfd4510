"""The figure of `kgstore evaluate --plot`: a bar chart of ranking metrics beside a reliability diagram."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
from matplotlib.figure import Figure

_BAR_GROUP_WIDTH = 0.8


def plot_evaluation(records: Sequence[Mapping[str, Any]], output: BinaryIO, image_format: str) -> None:
    """Plot `records`, the `EvaluationRecord` of each method, to `output` in an `image_format` such as "png"."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    metric_axes, reliability_axes = figure.subplots(1, 2)
    metric_names = list(records[0]["intervals"])
    bar_width = _BAR_GROUP_WIDTH / len(records)
    for index, record in enumerate(records):
        color = f"C{index}"
        values = np.array([record[name] for name in metric_names])
        error_bars = np.abs(np.array([record["intervals"][name] for name in metric_names]).T - values)
        positions = np.arange(len(metric_names)) - _BAR_GROUP_WIDTH / 2 + bar_width * (index + 0.5)
        metric_axes.bar(positions, values, bar_width, yerr=error_bars, capsize=3, color=color, label=record["method"])
        confidences, accuracies, counts = (
            np.array([bin_[key] for bin_ in record["reliability"]]) for key in ("confidence", "right", "count")
        )
        reliability_axes.plot(confidences, accuracies, color=color, linewidth=1)
        reliability_axes.scatter(confidences, accuracies, s=8 + 400 * counts / max(counts.sum(), 1), color=color)
    metric_axes.axhline(records[0]["ceiling"], color="grey", linestyle="--", label="ceiling")
    metric_axes.set(
        title=f"{records[0]['task']}, with 95% intervals",
        xticks=range(len(metric_names)),
        xticklabels=metric_names,
        ylim=(0, 1),
    )
    metric_axes.legend()
    reliability_axes.plot([0, 1], [0, 1], color="grey", linestyle="--")
    reliability_axes.set(title="Reliability of the first prediction", xlabel="confidence", ylabel="accuracy")
    figure.savefig(output, format=image_format, dpi=130)
