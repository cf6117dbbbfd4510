"""Online metrics: how accurate the stored top-ranked predictions were, once later facts gave the correct answers.

The documentation calls these metrics a task's *track record*. Materialisation marks the top prediction of each empty
slot with `kg:awaitsFact`. When a write fills the slot, the prediction is scored and the mark is removed. Only sums by
confidence bin are stored, so the metrics hold no personal data.
"""

import json
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import override

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.completion.prediction import Interval
from kgstore.completion.registry import TASKS
from kgstore.completion.spec import PredictionContext, import_reference
from kgstore.mapping.concept_values import to_stored_term
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.layout import ONLINE_METRICS_DIRECTORY, ONLINE_METRICS_LAYOUT
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store import Generation, Transaction
lazy from kgstore.ml.metrics import ReliabilityBin

_BIN_COUNT = 10

_parse_run_json = lru_cache(16)(json.loads)  # all predictions of a run share its settings and quality


@dataclass(frozen=True)
class CalibrationCounts:
    """Scored predictions in confidence bins of equal width. A bin is [count, sum of confidences, correct count]."""

    bins: list[list[float]] = field(default_factory=lambda: [[0, 0, 0] for _ in range(_BIN_COUNT)])

    @property
    def count(self) -> int:
        """The number of scored predictions."""
        return int(sum(count for count, _, _ in self.bins))

    @property
    def expected_correct_count(self) -> float:
        """The sum of the confidences, which is close to `correct_count` if they are calibrated."""
        return sum(confidence_sum for _, confidence_sum, _ in self.bins)

    @property
    def correct_count(self) -> int:
        """The number of predictions that were correct."""
        return int(sum(correct_count for _, _, correct_count in self.bins))

    @property
    def reliability(self) -> list[ReliabilityBin]:
        """The non-empty bins of the reliability diagram."""
        return [
            {"count": int(count), "confidence": confidence_sum / count, "right": correct_count / count}
            for count, confidence_sum, correct_count in self.bins
            if count
        ]

    def add_prediction(self, confidence: float, is_correct: bool) -> None:
        """Count one scored prediction."""
        index = min(int(confidence * _BIN_COUNT), _BIN_COUNT - 1)
        count, confidence_sum, correct_count = self.bins[index]
        self.bins[index] = [count + 1, confidence_sum + confidence, correct_count + is_correct]

    @override
    def __str__(self) -> str:
        return (
            f"{self.correct_count:,} of {self.count:,} were right; "
            f"{self.expected_correct_count:,.1f} were expected from their confidences"
        )


@dataclass(frozen=True)
class OnlineMetrics:
    """The scored predictions of one task: those of all runs, and those of the current run."""

    total: CalibrationCounts = field(default_factory=CalibrationCounts)
    current_run: CalibrationCounts = field(default_factory=CalibrationCounts)


def read_online_metrics(generation: Generation, task: str) -> OnlineMetrics:
    """Return the metrics of `task`, which are all zero until a prediction is scored."""
    path = _get_metrics_path(generation, task)
    bins_by_key = json.loads(path.read_bytes()) if path.exists() else {}
    counts_by_key = {key: CalibrationCounts(bins) for key, bins in bins_by_key.items()}
    return ONLINE_METRICS_LAYOUT.from_stored(OnlineMetrics, counts_by_key)


def reset_run_metrics(transaction: Transaction, task: str) -> OnlineMetrics:
    """Reset the counts of the current run of `task` for a new run, and return the metrics from before the reset."""
    metrics = read_online_metrics(transaction, task)
    if metrics.current_run.count:
        _write_metrics(transaction, task, OnlineMetrics(metrics.total))
    return metrics


def score_filled_predictions(
    transaction: Transaction, stored: StoredPredictions, predictions: Iterable[NamedNode]
) -> None:
    """Score each of `predictions` that is marked `kg:awaitsFact` and whose correct answer is known, and unmark it."""
    metrics_by_task: dict[str, OnlineMetrics] = {}
    for prediction in predictions:
        mark = Quad(prediction, KG.awaitsFact, Literal(True), stored.graph)
        if mark not in transaction.rdf:
            continue
        task = stored.get_run_value(prediction, KG.task)
        if not (correct_values := _find_correct_values(transaction, stored, prediction, task)):
            continue
        transaction.rdf.remove(mark)
        _, predicate, value = stored.get_triple(prediction)
        if interval := stored.get_interval(prediction):
            is_correct = any(_is_in_interval(term, interval) for term in correct_values)
        else:
            is_correct = to_stored_term(transaction, predicate, value) in correct_values
        metrics = metrics_by_task[task] = metrics_by_task.get(task) or read_online_metrics(transaction, task)
        for counts in (metrics.total, metrics.current_run):
            counts.add_prediction(stored.get_confidence(prediction), is_correct)
    for task, metrics in metrics_by_task.items():
        _write_metrics(transaction, task, metrics)


def _is_in_interval(term: object, interval: Interval) -> bool:
    try:
        return isinstance(term, Literal) and interval.lower_bound <= float(term.value) <= interval.upper_bound
    except ValueError:
        return False


def _find_correct_values(
    generation: Generation, stored: StoredPredictions, prediction: NamedNode, task: str
) -> Set[object]:
    """Return the values that the sources state for the slot of `prediction`, or else those that they imply.

    Facts that a reviewer accepted do not count: the reviewer saw the prediction, so they are not independent of it.
    """
    subject, predicate, _ = stored.get_triple(prediction)
    values = {quad.object for quad in generation.iter_facts(subject, predicate)}
    decisions = StoredDecisions(generation).find_by_property(RDF.subject, subject) if values else ()
    values -= {decision.value for decision in decisions if decision.asserts_fact and decision.predicate == predicate}
    spec = TASKS.get(task)  # None if the task's plug-in was uninstalled
    if values or spec is None or spec.ground_truth is None:
        return values
    settings, quality = (_parse_run_json(stored.get_run_value(prediction, key)) for key in (KG.settings, KG.quality))
    context = PredictionContext(subject, stored.get_groundings(prediction), settings, quality)
    return import_reference(spec.ground_truth, f"the ground truth of {task}")(generation, context)


def _write_metrics(transaction: Transaction, task: str, metrics: OnlineMetrics) -> None:
    counts_by_key: dict[str, CalibrationCounts] = ONLINE_METRICS_LAYOUT.to_stored(metrics)
    path = _get_metrics_path(transaction, task)
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)  # a hard link shared with older generations, which must not change
    path.write_text(json.dumps({key: counts.bins for key, counts in counts_by_key.items() if counts.count}))


def _get_metrics_path(generation: Generation, task: str) -> Path:
    return generation.artifact_directory / ONLINE_METRICS_DIRECTORY / f"{task}.json"
