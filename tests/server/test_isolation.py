"""Time, memory and queue limits, and the isolation of requests from worker crashes."""

import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
import requests

from kgstore import KGStore
from support.server import build_cross_product, create_tiny_store, start_server, wait_until

ENDLESS_QUERY = f"SELECT (COUNT(*) AS ?n) {{ {build_cross_product(6)} }}"
QUERY_HEADERS = {"Content-Type": "application/sparql-query"}


@pytest.fixture(scope="module")
def tiny_store(tmp_path_factory):
    return create_tiny_store(KGStore(tmp_path_factory.mktemp("small") / "store"))


@pytest.fixture(scope="module")
def long_timeout_server(tiny_store):
    """A server with two workers, a queue of one, and a timeout that no test reaches."""
    options = ("--queue", 1, "--memory", 150, "--max-request", 1, "--timeout", 300, "--cache", 0)
    with start_server(tiny_store, *options, workers=2) as server:
        yield server


def start_query(server, query):
    connection = server.connect()
    connection.request("POST", "/sparql", query, QUERY_HEADERS)
    return closing(connection)


def wait_for_load(server, running, waiting=0):
    wait_until(
        lambda: (
            (server.get_metric("kgstore_workers_running"), server.get_metric("kgstore_queue_length"))
            == (running, waiting)
        )
    )


def wait_until_idle(server):
    """Wait until both workers are idle in two samples, since a new worker is briefly idle before its warm-up."""
    wait_until(lambda: all(server.get_metric("kgstore_workers_idle") == 2 for _ in range(2)))


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_timeout_stops_queries_and_updates(tiny_store):
    with start_server(tiny_store, "--timeout", 2, "--write", workers=2) as server, ThreadPoolExecutor() as executor:
        wait_until_idle(server)
        history = tiny_store.history()
        update = f"INSERT DATA {{ <x:a> <x:p> 1 }} ; INSERT {{ <x:a> <x:p> ?n }} WHERE {{ {ENDLESS_QUERY} }}"
        for response in [
            future.result()
            for future in (executor.submit(server.query, ENDLESS_QUERY), executor.submit(server.update, update))
        ]:
            assert response.status_code == 504 and "2 s (--timeout)" in response.text
        assert tiny_store.history() == history
        wait_until(lambda: server.query("ASK {}").ok)


def test_memory_limit_error_names_option(long_timeout_server):
    doubling_pattern = " ".join(f"BIND (CONCAT(?s{n}, ?s{n}) AS ?s{n + 1})" for n in range(16))
    response = long_timeout_server.query(
        f"SELECT * {{ {build_cross_product(2)} BIND (STR(?v0 * 100 + ?v1) AS ?s0) {doubling_pattern} }} ORDER BY ?s0"
    )
    assert response.status_code == 507 and "150 MB (--memory)" in response.text
    assert long_timeout_server.query("ASK {}").ok


def test_warm_up_over_memory_limit_is_not_retried(completed_models):
    with start_server(completed_models, "--memory", 30) as server:
        wait_until(lambda: server.get_metric("kgstore_workers_idle"))
        assert "not opened in advance" in server.log and "(--memory)" in server.log
        time.sleep(1)
        assert server.get_metric("kgstore_workers_lost_total") == 1


def test_oversized_request_is_rejected_before_reading(long_timeout_server):
    response = long_timeout_server.send_raw_request(
        "POST", "/sparql", headers=QUERY_HEADERS | {"Content-Length": str(2 << 20)}
    )
    assert response.status == 413 and b"1 MB (--max-request)" in response.data


def test_excess_large_requests_wait_outside_queue(long_timeout_server):
    def start_large_query(query):
        return start_query(long_timeout_server, (query + " #").ljust(1 << 20, "."))

    wait_until_idle(long_timeout_server)
    with start_large_query(ENDLESS_QUERY) as first, start_large_query(ENDLESS_QUERY):
        wait_for_load(long_timeout_server, 2)
        with start_large_query("ASK {}") as third, start_large_query("ASK {}") as fourth:
            time.sleep(0.3)
            assert long_timeout_server.get_metric("kgstore_queue_length") == 0
            first.close()
            assert (third.getresponse().status, fourth.getresponse().status) == (200, 200)


def test_full_queue_returns_503_until_clients_disconnect(long_timeout_server):
    wait_until_idle(long_timeout_server)
    with (
        start_query(long_timeout_server, ENDLESS_QUERY),
        start_query(long_timeout_server, ENDLESS_QUERY),
        start_query(long_timeout_server, ENDLESS_QUERY),
    ):
        wait_for_load(long_timeout_server, 2, 1)
        response = long_timeout_server.query("ASK {}")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1") and "--queue" in response.text
        assert long_timeout_server.get("/health").ok
    wait_for_load(long_timeout_server, 0)
    assert long_timeout_server.query("ASK {}").ok


def test_worker_crash_does_not_affect_other_query(long_timeout_server):
    wait_until_idle(long_timeout_server)
    with start_query(long_timeout_server, f"SELECT ?v0 {{ {build_cross_product(3)} }} LIMIT 500000") as connection:
        streamed_response = connection.getresponse()  # the result exceeds the buffers, so its worker blocks
        response = long_timeout_server.query(f"SELECT ({'1 + ' * 100_000}1 AS ?x) {{}}")
        assert response.status_code == 500 and "crashed" in response.text
        assert len(json.load(streamed_response)["results"]["bindings"]) == 500_000


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_truncated_result_breaks_transfer(long_timeout_server, encoding):
    options = {"data": {"query": f"SELECT * {{ {build_cross_product(6)} }}", "format": "csv"}, "stream": True}
    response = long_timeout_server.post("/sparql", headers={"Accept-Encoding": encoding}, **options)
    assert response.status_code == 200
    workers = long_timeout_server.workers
    assert workers
    for worker in workers:
        worker.kill()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        for _ in response.iter_content(1 << 16):
            pass
    wait_until(lambda: "/sparql cut" in long_timeout_server.log)


def test_late_function_error_truncates_result_with_message(long_timeout_server):
    failing_pattern = "BIND (kgf:predict('{}', kg:hasLabel, 0) AS ?x)"
    with start_query(
        long_timeout_server,
        f"SELECT * {{ {{ {build_cross_product(2)} VALUES ?w {{ 1 2 }} }} UNION {{ {failing_pattern} }} }}",
    ) as connection:
        response = connection.getresponse()
        with pytest.raises(http.client.IncompleteRead) as error:
            response.read()
    assert b"CUT OFF: kgf:predict" in error.value.partial[-200:]


def test_workers_exit_when_server_is_killed(tiny_store):
    with start_server(tiny_store, workers=2) as server, start_query(server, ENDLESS_QUERY):
        wait_until(lambda: any(sum(worker.cpu_times()[:2]) > 0.5 for worker in server.workers))
        workers = server.workers
        server.process.kill()
        wait_until(lambda: all(map(has_exited, workers)))
    assert len(workers) == 2


def test_sigterm_finishes_requests_and_stops_workers(tiny_store):
    with (
        start_server(tiny_store) as server,
        start_query(server, f"SELECT ?v0 {{ {build_cross_product(3)} }} LIMIT 50000") as connection,
    ):
        response, workers = connection.getresponse(), server.workers
        server.process.terminate()
        assert len(json.load(response)["results"]["bindings"]) == 50_000
        assert server.process.wait(60) == 0
        assert workers and all(map(has_exited, workers))
        assert "POST /sparql 200" in server.log
