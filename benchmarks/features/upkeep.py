"""Maintenance operations in a store with models and a log: discover, validate, review, export, back up and remove."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

import pandas as pd

from benchmarks import inputs
from benchmarks.context import MAX_INDEXED_GROWTH, BenchmarkContext
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import compute_median_ms, serve_store
from kgstore import KGStore


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time each operation through each interface that offers it."""
    context.build_demo_store()
    context.run_on_inputs(_measure_operations, inputs.HDBPMN)


def _measure_operations(context: BenchmarkContext) -> None:
    path, _ = context.load_store()
    run_kgstore(path, "load", context.prepare_input(inputs.HELPDESK), "--name", "log")
    run_kgstore(path, "complete", "activity", "--method", "rules")
    store, directory = KGStore(path), context.temp_directory

    def measure_operation(
        metric: str,
        command: tuple[object, ...],
        function: Callable[[], object] | None = None,
        max_growth: float | None = None,
    ) -> None:
        with context.catch_failure():
            context.record_result(metric, "CLI", run_kgstore(path, *command), max_growth=max_growth)
            if function:
                context.record_result(metric, "Python", measure_call(function), max_growth=max_growth)

    cli_iri, python_iri, http_iri = (record["prediction"] for record in store.review(limit=3))
    measure_operation("info", ("info",), store.info, MAX_INDEXED_GROWTH)
    measure_operation("explain", ("explain", cli_iri), partial(store.explain, cli_iri), MAX_INDEXED_GROWTH)
    measure_operation("review", ("review",), store.review, MAX_INDEXED_GROWTH)
    measure_operation("accept", ("accept", cli_iri), partial(store.accept, python_iri), MAX_INDEXED_GROWTH)
    measure_operation("undo", ("undo", cli_iri), partial(store.undo, python_iri), MAX_INDEXED_GROWTH)
    _measure_http_operations(context, path, http_iri)
    measure_operation("validate", ("validate",), store.validate)
    measure_operation("export N-Quads", ("export",), partial(_export_to_null_device, store))
    measure_operation("export a log as XES", ("export", directory / "log.xes", "--log", "log"))
    measure_operation("backup", ("backup", directory / "backup"), partial(store.backup, directory / "second backup"))
    measure_operation("discover", ("discover", "log"), partial(store.discover, "log", "again"))
    measure_operation("rollback", ("rollback",), store.rollback, MAX_INDEXED_GROWTH)
    cases = store.query("SELECT ?case { ?case a kg:Case } LIMIT 2")
    assert isinstance(cases, pd.DataFrame)
    removed_case, purged_case = cases["case"]
    measure_operation("remove a case", ("remove", removed_case))
    measure_operation("purge a case", ("remove", purged_case, "--purge"))


def _export_to_null_device(store: KGStore) -> None:
    with Path(os.devnull).open("wb") as output:
        store.export(output)


def _measure_http_operations(context: BenchmarkContext, store: Path, prediction_iri: str) -> None:
    with serve_store(store, "--workers", 1, "--timeout", 600) as server:
        requests = {
            "explain": lambda: server.get("/api/explain?" + urlencode({"iri": prediction_iri})),
            "review": lambda: server.get("/api/review"),
            "accept": lambda: server.post("/api/review/accept", {"iri": prediction_iri}),
            "undo": lambda: server.post("/api/review/undo", {"iri": prediction_iri}),
        }
        rounds = [[send_request() for send_request in requests.values()] for _ in range(5)]
        for metric, responses in zip(requests, zip(*rounds, strict=True), strict=True):
            context.record_result(
                metric, "HTTP API", compute_median_ms(responses), unit="ms", max_growth=MAX_INDEXED_GROWTH
            )
        context.record_result("export N-Quads", "HTTP API", server.get("/store?format=nq").seconds, unit="s")
