"""Benchmarks shared by `next-event` and `connector`, the tasks whose questions are cases of an event log."""

from collections.abc import Mapping
from pathlib import Path

from benchmarks import tasks
from benchmarks.context import BenchmarkContext
from benchmarks.page_latency import measure_pages
from benchmarks.quality import record_quality
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store


def measure_speed(context: BenchmarkContext, store: Path, task: str, predicate: str) -> None:
    """Time training, predicting, completing and serving `task`, which predicts `predicate`."""
    cases = tasks.select_questions(context, context.dataset_directory / "test.csv.gz")
    tasks.measure_write(context, store, "train", task)
    tasks.measure_prediction(context, store, task, cases)
    run_kgstore(store, "load", cases, "--name", "open")
    tasks.measure_write(context, store, "complete", task, metric="complete, after loading those cases")
    with serve_store(store, "--workers", 1) as server:
        tasks.measure_http_api(context, server, task, cases)
        tasks.measure_sparql_function(context, server, task, "?resource a kg:Case", predicate)
        measure_pages(context, server)
        tasks.record_server_memory(context, server)


def measure_quality(
    context: BenchmarkContext, store: Path, task: str, baseline_method: str, targets: Mapping[str, float]
) -> None:
    """Evaluate `ranker` and `baseline_method` on the data set's test file. `targets` apply to `ranker`."""
    directory = context.dataset_directory
    test_options = ("--test", directory / "test.csv.gz", "--answers", directory / "answers.jsonl.gz")
    scores_by_method, usage = tasks.run_evaluate(
        context, store, task, "--method", "ranker", "--method", baseline_method, *test_options
    )
    context.record_result("evaluate both methods on the test file", "CLI", usage)
    for method, scores in scores_by_method.items():
        record_quality(context, method, scores, ("hits@1", "hits@3", "ece"), targets if method == "ranker" else {})
