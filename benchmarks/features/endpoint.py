"""The SPARQL endpoint against `oxigraph serve` and rdflib-endpoint, each on a checkpoint of the same database."""

import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from SPARQLWrapper import JSON, SPARQLWrapper

from benchmarks import inputs
from benchmarks.baselines import build_script_command
from benchmarks.context import MAX_INDEXED_GROWTH, MAX_SCAN_GROWTH, Baseline, BenchmarkContext
from benchmarks.generators import EX, format_order_term
from benchmarks.measurements import SMALL
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import measure_tree_megabytes, run_kgstore
from benchmarks.servers import ServerClient, make_query_unique, serve_store, start_server
from kgstore import KGStore
from kgstore.mapping.vocabulary import RDFS

_KGSTORE, _OXIGRAPH, _RDFLIB = "kgstore", "oxigraph serve", "rdflib-endpoint"
_LOOKUP_TEMPLATES = {
    "point query": "SELECT ?p ?o { %s ?p ?o }",
    "join of 3 patterns": f"SELECT * {{ %s <{EX}after> ?a . ?a <{EX}customer> ?c . ?a <{EX}amount> ?v }}",
}
_SCAN_QUERIES = {
    "GROUP BY": f"SELECT ?c (COUNT(*) AS ?n) {{ ?s <{EX}customer> ?c }} GROUP BY ?c",
    "100,000 rows": f"SELECT ?s ?label {{ ?s {RDFS.label} ?label }} LIMIT 100000",
}
_TIME_BUDGET_SECONDS = 4  # a server that has used this on one metric gets no more of its queries
_BATCH_COUNT = 20


class _QueryRun(NamedTuple):
    seconds: float
    result_size: int


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare the three servers on the synthetic orders."""
    context.run_on_inputs(_measure_servers, inputs.ORDERS)


def _measure_servers(context: BenchmarkContext) -> None:
    store, usage = context.load_store()
    context.record_result("load", "CLI", usage)
    oxigraph_database, rdflib_database = context.temp_directory / "oxigraph", context.temp_directory / "rdflib"
    with KGStore(store).directory.open_snapshot() as snapshot:
        for database in (oxigraph_database, rdflib_database):
            snapshot.rdf.backup(database)
    oxigraph = Path(sys.executable).with_name("oxigraph")
    launchers = {
        _KGSTORE: serve_store(store),
        _OXIGRAPH: start_server(
            lambda port: (oxigraph, "serve", "-l", oxigraph_database, "-b", f"127.0.0.1:{port}"), "/query"
        ),
        _RDFLIB: start_server(lambda port: (*build_script_command("rdflib_server"), rdflib_database, port)),
    }
    with ExitStack() as stack:
        servers = {name: stack.enter_context(launcher) for name, launcher in launchers.items()}
        _measure_lookups(context, servers)
        _measure_scans(context, servers)
        context.record_result("memory of the server", "", measure_tree_megabytes(servers[_KGSTORE].pid), unit="MB")
    for name, query in _SCAN_QUERIES.items():
        context.record_result(name, "CLI", run_kgstore(store, "query", query, "--format", "json"))
        context.record_result(name, "Python", measure_call(KGStore(store).query, query))


def _measure_lookups(context: BenchmarkContext, servers: dict[str, ServerClient]) -> None:
    numbers = random.Random(1).sample(
        range(inputs.ORDERS.get_item_count(context.size)), 60 if context.size == SMALL else 1200
    )
    max_ratios = {_OXIGRAPH: 2.5, _RDFLIB: 1 / 5}
    for name, template in _LOOKUP_TEMPLATES.items():
        queries = [template % format_order_term(number) for number in numbers]
        _compare_servers(context, name, servers, queries[::2], _run_query, max_ratios, MAX_INDEXED_GROWTH)
        _compare_servers(
            context,
            f"{name}, SPARQLWrapper",
            servers,
            queries[1::2],
            _run_with_sparqlwrapper,
            max_ratios,
            MAX_INDEXED_GROWTH,
        )


def _measure_scans(context: BenchmarkContext, servers: dict[str, ServerClient]) -> None:
    run_count = 2 if context.size == SMALL else 9
    for name, query in _SCAN_QUERIES.items():
        queries = [make_query_unique(query) for _ in range(run_count)]
        _compare_servers(context, name, servers, queries, _run_query, {_OXIGRAPH: 1.1, _RDFLIB: 1 / 5}, MAX_SCAN_GROWTH)
        _compare_servers(
            context, f"{name}, repeated", servers, queries[:1] * 5, _run_query, {_OXIGRAPH: 1 / 10}, MAX_SCAN_GROWTH
        )


def _compare_servers(
    context: BenchmarkContext,
    metric: str,
    servers: dict[str, ServerClient],
    queries: Sequence[str],
    run_query: Callable[[ServerClient, str], _QueryRun],
    max_ratios: dict[str, float],
    max_growth: float,
) -> None:
    """Send `queries` in interleaved batches to kgstore and the servers in `max_ratios`, and record the medians."""
    runs_by_server: dict[str, list[_QueryRun]] = {name: [] for name in (_KGSTORE, *max_ratios)}
    batch_size = max(1, len(queries) // _BATCH_COUNT)
    for start in range(0, len(queries), batch_size):
        for name, runs in runs_by_server.items():
            servers[name].close_connection()
            if sum(run.seconds for run in runs) < _TIME_BUDGET_SECONDS:
                runs += [run_query(servers[name], query) for query in queries[start : start + batch_size]]
    for query_runs in zip(*runs_by_server.values(), strict=False):
        sizes = {run.result_size for run in query_runs}
        assert len(sizes) == 1 and 0 not in sizes, f"{metric}: result sizes must be equal and non-zero, got {sizes}"
    medians = {name: 1000 * statistics.median(run.seconds for run in runs) for name, runs in runs_by_server.items()}
    baselines = (Baseline(name, medians[name], max_ratio) for name, max_ratio in max_ratios.items())
    context.record_result(metric, "SPARQL", medians[_KGSTORE], *baselines, unit="ms", max_growth=max_growth)


def _run_query(server: ServerClient, query: str) -> _QueryRun:
    response = server.send_query(query)
    return _QueryRun(response.seconds, response.body.count(b'"value"'))


def _run_with_sparqlwrapper(server: ServerClient, query: str) -> _QueryRun:
    """Run `query` with SPARQLWrapper, which opens a new connection for each query."""
    wrapper = SPARQLWrapper(server.endpoint_url, returnFormat=JSON)
    wrapper.setOnlyConneg(True)
    start_time = time.perf_counter()
    wrapper.setQuery(query)
    result = wrapper.queryAndConvert()
    assert isinstance(result, dict)
    return _QueryRun(time.perf_counter() - start_time, len(result["results"]["bindings"]))
