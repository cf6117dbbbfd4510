"""Offline evaluation: compare the methods of a task on a holdout of the store's facts, or on a test file."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple, TypedDict, cast

import numpy as np

from kgstore.completion.parallel_ranking import BATCH_SIZE
from kgstore.completion.prediction import Prediction
from kgstore.completion.spec import Settings, TaskSpec, validate_settings
from kgstore.completion.task import AnyMethod, AnyTask, Example, Question, answer_questions
from kgstore.errors import InputError, NotTrainedError
from kgstore.ml.metrics import (
    CalibrationMetrics,
    compute_bootstrap_interval,
    compute_calibration_metrics,
    compute_rank_scores,
    compute_ranking_metrics,
)
from kgstore.readers.json_lines import read_json_lines
from kgstore.runtime.parallel import LocalMode, map_parallel
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation

RankingMetrics = TypedDict(
    "RankingMetrics", {"questions": int, "mrr": float, "hits@1": float, "hits@3": float, "hits@10": float}
)


class SliceRecord(RankingMetrics):
    """The ranking metrics of the examples whose attribute `by` has `value`, such as those of one relation."""

    by: str
    value: str


class EvaluationRecord(RankingMetrics, CalibrationMetrics):
    """The metrics of one method. Task-specific metrics are further keys."""

    task: str
    method: str
    ceiling: float  # the fraction of examples whose answer occurs in the training data
    train_seconds: float
    intervals: dict[str, tuple[float, float]]  # the 95% confidence interval of each ranking metric
    ms_per_question: float
    slices: list[SliceRecord]


class _ExampleResult(NamedTuple):
    ranks: list[float]  # of each target of the example
    is_top_correct: bool
    top_value: str | None = None  # None if the ranking is empty
    top_confidence: float = 0.0
    absolute_error: float | None = None  # set for a predicted number, which has no `ranks`


def evaluate_methods(
    generation: Generation,
    spec: TaskSpec,
    methods: Sequence[str],
    overrides: Settings,
    test: bytes | None = None,
    answers: bytes | None = None,
) -> list[EvaluationRecord]:
    """Train and evaluate each of `methods`, or the default method and its baselines. Nothing is stored.

    `overrides` holds the settings that the user gave. Without `test`, the examples are held out of the training data.
    Otherwise `test` is the content of a test file, and `answers` holds its correct answers if the file does not.
    """
    validate_settings([spec], overrides)
    for name in methods:
        spec.load_method(name)  # reject an unknown name before the slow steps
    task, settings = spec.task, spec.resolve_settings(overrides)
    data = spec.read_training_data(generation, settings)
    if test is None:
        data, examples = task.split_holdout(data, settings)
    elif answers is None:
        examples = task.read_examples(test, data, spec.add_read_options(generation, settings))
    else:
        examples = _join_answers(task, test, answers, spec.add_read_options(generation, settings))
    if not examples:
        raise NotTrainedError(f"There is too little data to evaluate {spec.name}: no example could be held out.")
    possible_keys = {task.normalize_answer(value) for value in task.get_possible_answers(data)}
    ceiling = np.mean(
        [any(task.normalize_answer(value) in possible_keys for value in example.answers) for example in examples]
    )
    questions = [Question(None, example.query, group=example.group) for example in examples]
    records = []
    for name in dict.fromkeys(methods or [spec.resolve_method_name(None, data), *task.get_baseline_methods(data)]):
        method, seconds = spec.fit_method(name, data, settings, questions)
        header = {"task": spec.name, "method": name, "ceiling": float(ceiling), "train_seconds": seconds}
        queries = method.attach_graph(generation, [example.query for example in examples])
        attached = [replace(example, query=query) for example, query in zip(examples, queries, strict=True)]
        records.append(cast(EvaluationRecord, header | _compute_metrics(task, method, attached, settings["seed"])))
    return records


def _compute_metrics(task: AnyTask, method: AnyMethod, examples: list[Example[object]], seed: int) -> dict[str, object]:
    batches = list(batched(examples, BATCH_SIZE, strict=False))
    outputs = map_parallel(partial(_evaluate_batch, task, method), batches, LocalMode.FORK_AFTER_WARM_UP)
    batch_results, batch_seconds = zip(*track_progress(outputs, "Evaluating", "batches", len(batches)), strict=True)
    results: list[_ExampleResult] = [result for batch in batch_results for result in batch]
    targets = [(example, rank) for example, result in zip(examples, results, strict=True) for rank in result.ranks]
    ranks = [rank for _, rank in targets]
    groups = np.unique([example.group for example, _ in targets], return_inverse=True)[1]
    ranks_by_slice = defaultdict(list)
    for example, rank in targets:
        for slice_key in example.slices.items():
            ranks_by_slice[slice_key].append(rank)
    nonempty = [result for result in results if result.top_value is not None]
    return {
        **(_summarize_ranks(ranks) if ranks else {"questions": len(examples)}),
        **_summarize_errors(examples, results),
        **task.compute_extra_metrics(examples, [result.top_value for result in results], ranks),
        **compute_calibration_metrics(
            np.array([result.top_confidence for result in nonempty]),
            np.array([result.is_top_correct for result in nonempty]),
        ),
        "intervals": {
            name: compute_bootstrap_interval(scores, groups, seed)
            for name, scores in compute_rank_scores(np.array(ranks, dtype=float)).items()
            if ranks
        },
        "ms_per_question": 1000 * sum(batch_seconds) / len(examples),
        "slices": [
            {"by": attribute, "value": value, **_summarize_ranks(slice_ranks)}
            for (attribute, value), slice_ranks in sorted(ranks_by_slice.items())
        ],
    }


def _summarize_ranks(ranks: list[float]) -> dict[str, float]:
    return {"questions": len(ranks), **compute_ranking_metrics(np.array(ranks, dtype=float))}


def _summarize_errors(examples: list[Example[object]], results: list[_ExampleResult]) -> dict[str, float]:
    """Return the mean absolute error and the coverage of the numbers. With several slices, a key names its slice."""
    rows_by_slice = defaultdict(list)
    for example, result in zip(examples, results, strict=True):
        if result.absolute_error is not None:
            rows_by_slice[" ".join(example.slices.values())].append((result.absolute_error, result.is_top_correct))
    return {
        f"{metric} of {name}" if len(rows_by_slice) > 1 else metric: float(mean)
        for name, rows in rows_by_slice.items()
        for metric, mean in zip(("mae", "coverage"), np.mean(rows, axis=0), strict=True)
    }


def _evaluate_batch(
    task: AnyTask, method: AnyMethod, examples: Sequence[Example[object]]
) -> tuple[list[_ExampleResult], float]:
    """Return the result of each of `examples`, and the seconds that ranking them took."""
    start_time = time.perf_counter()
    questions = [Question(None, example.query, task.evaluation_depth) for example in examples]
    answers = answer_questions(method, questions, 1)
    seconds = time.perf_counter() - start_time
    results = []
    for example, answer in zip(examples, answers, strict=True):
        if answer.predictions and answer.predictions[0].interval:
            results.append(_evaluate_number(example, answer.predictions[0]))
            continue
        ranks, is_top_correct = task.evaluate_ranking(example, answer.predictions)
        if answer.predictions:
            best = answer.predictions[0]
            results.append(_ExampleResult(ranks, is_top_correct, best.value, best.confidence))
        else:
            results.append(_ExampleResult(ranks, is_top_correct))
    return results, seconds


def _evaluate_number(example: Example[object], prediction: Prediction) -> _ExampleResult:
    assert prediction.interval
    median, lower_bound, upper_bound = prediction.interval
    try:
        expected = float(example.answers[0])
    except ValueError:
        raise InputError(f"The correct answer must be a number, got {example.answers[0]!r}.") from None
    is_covered = lower_bound <= expected <= upper_bound
    return _ExampleResult([], is_covered, prediction.value, prediction.confidence, abs(expected - median))


def _join_answers(task: AnyTask, test: bytes, answers: bytes, settings: Settings) -> list[Example[object]]:
    """Join the questions in `test` with the JSON Lines in `answers`. An unreadable question counts as a miss.

    A line matches by its id and, if several questions have that id, by their notes, such as "field".
    """
    questions_by_id = defaultdict(list)
    for question in task.read_questions(test, settings):
        questions_by_id[str(question.id)].append(question)
    examples = []
    for line_number, record in read_json_lines(answers):
        if not isinstance(record, dict) or "id" not in record or "answer" not in record:
            raise InputError('each line of the answers file needs the keys "id" and "answer"', line_number)
        if not (candidates := questions_by_id.get(str(record["id"]))):
            raise InputError(f"the id {record['id']!r} is in the answers file, but not in the test file", line_number)
        matches = [
            item for item in candidates if all(record.get(key, note) == note for key, note in item.notes.items())
        ]
        if not matches or matches[0].notes != matches[-1].notes:
            choices = " or ".join(dict.fromkeys(json.dumps(item.notes)[1:-1] for item in candidates))
            raise InputError(f"the answer for the id {record['id']!r} needs {choices}", line_number)
        question = matches[-1]
        values = record["answer"] if isinstance(record["answer"], list) else [record["answer"]]
        slices = {key: str(note) for key, note in question.notes.items()}
        group = question.group or str(question.id)
        examples.append(Example[object](question.query, tuple(map(str, values)), group, slices))
    return examples
