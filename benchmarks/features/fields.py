"""The task `field`: its quality on Spring's Jira fields and on the hours of SiP's tasks."""

from pathlib import Path

import numpy as np

from benchmarks import tasks
from benchmarks.context import BenchmarkContext
from benchmarks.measurements import REAL
from benchmarks.quality import record_quality, score_predictions
from benchmarks.resource_usage import run_kgstore

_SPRING_ANSWERS = {
    "Issue Type": "answers-issue-type.jsonl.gz",
    "Priority": "answers-priority.jsonl.gz",
    "Assignee": "answers-assignee.jsonl.gz",
    "Component/s": "answers-component.jsonl.gz",
}
_SPRING_TARGETS = {"hits@1": 0.5, "ece": 0.08}
_MAX_LOG_ERROR = 0.95


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure the quality of `field`, which needs the real data sets."""
    if context.size == REAL:
        _measure_classes(context, context.data_directory / "ticket-fields" / "spring")
        _measure_numbers(context, context.data_directory / "tickets" / "sip")


def _train_fields(context: BenchmarkContext, directory: Path, *names: str) -> Path:
    store = context.temp_directory / f"fields-{directory.name}"
    run_kgstore(store, "load", directory / "train.csv.gz")
    usage = run_kgstore(store, "train", "field", *(f"--field={name}" for name in names))
    context.record_result(f"train field on {directory.name}", "CLI", usage)
    return store


def _measure_classes(context: BenchmarkContext, directory: Path) -> None:
    store, scores = _train_fields(context, directory, *_SPRING_ANSWERS), []
    for name, answers in _SPRING_ANSWERS.items():
        predictions, _ = tasks.run_predict(context, store, "field", directory / "test.csv.gz", "--field", name)
        scores.append(score_predictions(context, "ranking", predictions, directory / answers))
        record_quality(context, f"{name} on spring", scores[-1], list(_SPRING_TARGETS))
    means = {metric: float(np.mean([score[metric] for score in scores])) for metric in _SPRING_TARGETS}
    record_quality(context, "the mean field on spring", means, list(means), _SPRING_TARGETS)


def _measure_numbers(context: BenchmarkContext, directory: Path) -> None:
    store = _train_fields(context, directory, "hours")
    predictions, _ = tasks.run_predict(context, store, "field", directory / "test.csv.gz")
    scores = score_predictions(context, "numbers", predictions, directory / "answers-hours.jsonl.gz")
    context.record_result("log error of hours on sip", "", scores["log_error"], max_value=_MAX_LOG_ERROR)
    context.record_result("coverage of 80% intervals of hours on sip", "", scores["coverage"])
