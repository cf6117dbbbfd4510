"""Benchmarks that apply to every prediction task: train, predict, complete, evaluate, and online requests.

A *question* is one input of a task, such as a ticket. Request latencies are compared with that of a *point query*, a
SPARQL lookup of one resource on the same server.
"""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.data_files import read_content, read_records, read_row_groups, write_records, write_rows
from benchmarks.measurements import SMALL, TENFOLD
from benchmarks.python_calls import measure_call
from benchmarks.quality import Scores
from benchmarks.resource_usage import ResourceUsage, measure_tree_megabytes, run_kgstore
from benchmarks.servers import ServerClient, TimedResponse, compute_median_ms, make_query_unique
from kgstore import KGStore

MAX_ONLINE_RATIO = 15  # the target latency of an online prediction, in point queries
MAX_MEGABYTES = 2048
_REQUEST_COUNT = 200
_SMALL_QUESTION_COUNT = 30
_BATCH_SIZE = 50  # consecutive requests of one type, so that predictions and point queries both have warm caches


def measure_python_write(
    context: BenchmarkContext, store: Path, action: str, *tasks: str, **options: object
) -> ResourceUsage | None:
    """Measure the `KGStore` method `action` ("train" or "complete"), and roll its changes back.

    Returns None at the tenfold size, where these long operations are measured only through the CLI.
    """
    if context.size == TENFOLD:
        return None
    generation = KGStore(store).history()[-1]["id"]
    usage = measure_call(getattr(KGStore(store), action), *tasks, **options)
    KGStore(store).rollback(generation)
    return usage


def measure_write(
    context: BenchmarkContext,
    store: Path,
    action: str,
    *tasks: str,
    metric: str = "",
    baselines: Sequence[Baseline] = (),
    max_megabytes: float | None = None,
) -> None:
    """Record `action` ("train" or "complete") through Python and the CLI. The targets apply to the CLI."""
    if usage := measure_python_write(context, store, action, *tasks):
        context.record_result(metric or action, "Python", usage)
    context.record_result(
        metric or action, "CLI", run_kgstore(store, action, *tasks), *baselines, max_megabytes=max_megabytes
    )


def select_questions(context: BenchmarkContext, questions: Path) -> Path:
    """Return the file `questions`, or at the small size a file with a sample of it."""
    if context.size != SMALL:
        return questions
    if ".jsonl" in questions.suffixes:
        records = read_records(questions)
        return write_records(
            context.temp_directory / "few.jsonl", records[:: max(1, len(records) // _SMALL_QUESTION_COUNT)]
        )
    row_groups = read_row_groups(questions)[:_SMALL_QUESTION_COUNT]
    return write_rows(context.temp_directory / "few.csv", (row for rows in row_groups for row in rows))


def run_predict(
    context: BenchmarkContext, store: Path, task: str, questions: Path, *options: object
) -> tuple[Path, ResourceUsage]:
    """Run `kgstore predict`, and return its JSON Lines output file and its usage."""
    output = context.temp_directory / "answers.jsonl"
    return output, run_kgstore(store, "predict", task, questions, "--format", "jsonl", *options, output=output)


def measure_prediction(
    context: BenchmarkContext, store: Path, task: str, questions: Path, max_growth: float = MAX_INDEXED_GROWTH
) -> None:
    """Record batch prediction for the file `questions` through the CLI and Python."""
    output, usage = run_predict(context, store, task, questions)
    note = f"{len(output.read_bytes().splitlines()):,} questions"
    context.record_result(f"predict {task}", "CLI", usage, note=note, max_growth=max_growth)
    context.record_result(
        f"predict {task}", "Python", measure_call(KGStore(store).predict, task, questions), max_growth=max_growth
    )


def run_evaluate(
    context: BenchmarkContext, store: Path, task: str, *options: object
) -> tuple[dict[str, Scores], ResourceUsage]:
    """Run `kgstore evaluate`, and return the scores of each method and the command's usage."""
    output = context.temp_directory / "evaluation.json"
    usage = run_kgstore(store, "evaluate", task, "--format", "json", *options, output=output)
    return {record["method"]: record for record in json.loads(output.read_text())}, usage


def build_prediction_query(subject: str, predicate: str) -> str:
    """Return a unique SPARQL query for the top three predictions for the IRI `subject` and the term `predicate`."""
    return make_query_unique(
        f"SELECT * {{ VALUES ?rank {{ 1 2 3 }} BIND(kgf:predict(<{subject}>, {predicate}, ?rank) AS ?value) }}"
    )


def measure_requests[Question](
    context: BenchmarkContext,
    server: ServerClient,
    metric: str,
    interface: str,
    send_request: Callable[[Question], TimedResponse],
    questions: Sequence[Question],
    max_median_ratio: float | None = None,
    max_p95_ratio: float | None = None,
) -> None:
    """Record the first, median and 95th percentile latency of `send_request`. The ratios are to a point query."""
    resources = server.select_resources("?resource ?p ?o", _BATCH_SIZE)
    first_response, point_latencies = send_request(questions[0]), []
    responses: list[TimedResponse] = []
    for start in range(1, len(questions), _BATCH_SIZE):
        responses += map(send_request, questions[start : start + _BATCH_SIZE])
        point_latencies.append(server.measure_point_query(resources))
    point_ms = float(np.median(point_latencies))
    p95_ms = 1000 * float(np.percentile([response.seconds for response in responses], 95))
    note = f"first request: {1000 * first_response.seconds:.0f} ms"
    baseline = Baseline("point query", point_ms, max_median_ratio)
    context.record_result(
        metric, interface, compute_median_ms(responses), baseline, unit="ms", note=note, max_growth=MAX_INDEXED_GROWTH
    )
    context.record_result(
        f"{metric}, 95th percentile", interface, p95_ms, baseline._replace(max_ratio=max_p95_ratio), unit="ms"
    )


def measure_http_api(
    context: BenchmarkContext, server: ServerClient, task: str, questions: Path, max_p95_ratio: float | None = None
) -> None:
    """Record the latency of `POST /api/predict/<task>`, with one of `questions` in each request."""
    if ".jsonl" in questions.suffixes:
        bodies = read_content(questions).splitlines()[:_REQUEST_COUNT]
    else:
        path = context.temp_directory / "body.csv"
        bodies = [write_rows(path, rows).read_bytes() for rows in read_row_groups(questions)[:_REQUEST_COUNT]]
    url = f"/api/predict/{task}"
    measure_requests(
        context,
        server,
        f"predict {task}",
        "HTTP API",
        lambda body: server.post(url, body),
        bodies,
        max_p95_ratio=max_p95_ratio,
    )


def measure_sparql_function(
    context: BenchmarkContext, server: ServerClient, task: str, pattern: str, predicate: str
) -> None:
    """Record the latency of `kgf:predict` for the stored subjects that `pattern` binds to `?resource`."""
    subjects = server.select_resources(pattern, _SMALL_QUESTION_COUNT if context.size == SMALL else _REQUEST_COUNT)
    queries = [build_prediction_query(subject, predicate) for subject in subjects]
    measure_requests(context, server, f"predict {task}", "SPARQL", server.send_query, queries)


def record_server_memory(context: BenchmarkContext, server: ServerClient, max_megabytes: float = MAX_MEGABYTES) -> None:
    """Record the current memory of `server`, which has one worker."""
    context.record_result(
        "memory of the server, one worker", "", measure_tree_megabytes(server.pid), unit="MB", max_value=max_megabytes
    )
