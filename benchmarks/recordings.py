"""The connector data sets in memory, and cross-validation of the connector ranker.

A *recording* is a case of user-interface events. Its label is the *connector* (an API integration) that automates it.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.calibration import compute_ece
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_answers, read_rows
from benchmarks.generators import EX
from benchmarks.quality import format_interval
from kgstore.completion.cases.connector.ranker import Ranker
from kgstore.completion.cases.connector.recordings import Recordings, find_blank_recordings, group_steps_by_connector
from kgstore.loading.inputs import read_input_file
from kgstore.mining import DEFAULT_NOISE
from kgstore.ml.metrics import compute_bootstrap_interval
from kgstore.readers.event_logs.cases import read_log
from kgstore.readers.event_logs.event_log import Case

SETTINGS = {"seed": 0, "noise": DEFAULT_NOISE}
type Fold = tuple[list[Case], list[int]]  # the training cases, and the indices of the test cases


def read_cases(path: Path) -> list[Case]:
    """Read the cases of the event log `path`."""
    return read_log(read_input_file(path)).cases


def read_splits(directory: Path) -> tuple[list[Case], list[Case]]:
    """Read the training and test cases in `directory`. Each test case is labelled with its true connector."""
    answers = read_answers(directory / "answers.jsonl.gz")
    test = read_cases(directory / "test.csv.gz")
    for case in test:
        case.connector = answers[case.id]
    return read_cases(directory / "train.csv.gz"), test


def read_cases_with_processes(directory: Path) -> tuple[list[Case], np.ndarray]:
    """Return the cases of both splits in `directory`, and the business process of each."""
    cases = [case for split in read_splits(directory) for case in split]
    process_by_case = {row["case"]: row["process"] for row in read_rows(directory.parent / "processes.csv")}
    return cases, np.array([process_by_case[case.id] for case in cases])


def read_full_recordings(directory: Path) -> tuple[list[Case], np.ndarray]:
    """Return the unsegmented recordings from which the data set `directory` was cut, and the process of each."""
    cases = read_cases(directory.parent / "recordings.csv.gz")
    return cases, np.array([case.events[0].attributes["processid"] for case in cases])


def iter_group_folds(cases: Sequence[Case], groups: np.ndarray, fold_count: int) -> Iterator[Fold]:
    """Yield group k-fold splits of `cases`: cases with the same value in `groups` are held out together."""
    unique_groups = np.unique(groups)
    for fold in range(fold_count):
        is_test = np.isin(groups, unique_groups[fold::fold_count])
        yield [cases[index] for index in np.flatnonzero(~is_test).tolist()], np.flatnonzero(is_test).tolist()


def train_ranker(cases: Sequence[Case]) -> Ranker:
    """Train the connector ranker on the log `cases`."""
    labelled = [case for case in cases if group_steps_by_connector(case)]
    return Ranker(Ranker.fit(Recordings(labelled, [], EX, find_blank_recordings(cases)), SETTINGS))


def record_accuracy(
    context: BenchmarkContext, metric: str, is_correct: np.ndarray, groups: np.ndarray, min_value: float | None = None
) -> None:
    """Record the mean of `is_correct`, with a bootstrap confidence interval that resamples `groups`."""
    interval = compute_bootstrap_interval(is_correct.astype(float), np.unique(groups, return_inverse=True)[1], 0)
    context.record_result(metric, "", is_correct.mean(), note=format_interval(interval), min_value=min_value)


def record_cross_validation(
    context: BenchmarkContext,
    title: str,
    folds: Iterable[Fold],
    cases: list[Case],
    groups: np.ndarray,
    min_accuracy: float | None = None,
) -> None:
    """Train on each of `folds`, and record the accuracy and calibration error of the top predictions."""
    rows = []
    for training_cases, test_indices in folds:
        ranker = train_ranker(training_cases)
        for index in test_indices:
            prediction = ranker.rank(cases[index], 1)[0]
            rows.append((prediction.value == cases[index].connector, prediction.confidence, groups[index]))
    is_correct, confidences, test_groups = map(np.array, zip(*rows, strict=True))
    record_accuracy(context, f"Hits@1, {title}", is_correct, test_groups, min_accuracy)
    note = f"mean confidence {confidences.mean():.2f}"
    context.record_result(f"ECE, {title}", "", compute_ece(confidences, is_correct), note=note)
