"""Operating the server: monitoring, the result cache, reverse proxies and other WSGI servers."""

import os
import re
import subprocess
import sys

import pytest
import requests

from kgstore.server.cache import CacheEntry, ResultCache
from support.commands import run_kgstore
from support.server import find_free_port, start_server, wait_until

COUNT_PARAMETERS = {"query": "SELECT (COUNT(*) AS ?n) { ?s ?p ?o }"}


def test_log_and_metrics_have_durations_but_no_query_text(server):
    assert server.get("/health").json()["status"] == "ok"
    server.get("/sparql", params={"query": "ASK { FILTER ('confidential') }"})
    server.get("/forged%0Aline")
    wait_until(lambda: "/forged%0Aline 404" in server.log)
    assert re.search(r"Z 127.0.0.1 GET /sparql 200 \d+\.\dms", server.log)
    assert server.get_metric('kgstore_request_seconds_count{route="/sparql",status="200"}') >= 1
    assert not re.search("confidential|forged", server.get("/metrics").text) and "confidential" not in server.log


def test_results_are_cached_until_next_write(writable_server):
    first = writable_server.get("/sparql", params=COUNT_PARAMETERS)
    hit_count, conditional_headers = (
        writable_server.get_metric("kgstore_cache_hits_total"),
        {"If-None-Match": first.headers["ETag"]},
    )
    assert writable_server.get("/sparql", params=COUNT_PARAMETERS).content == first.content
    assert writable_server.get_metric("kgstore_cache_hits_total") == hit_count + 1
    assert writable_server.get("/sparql", params=COUNT_PARAMETERS, headers=conditional_headers).status_code == 304
    assert (
        writable_server.get(
            "/sparql", params=COUNT_PARAMETERS, headers=conditional_headers | {"Accept": "text/csv"}
        ).text
        == "n\r\n0\r\n"
    )
    writable_server.update("INSERT DATA { <x:a> <x:p> 1 }")
    assert (
        writable_server.get("/sparql", params=COUNT_PARAMETERS, headers=conditional_headers).json()["results"][
            "bindings"
        ][0]["n"]["value"]
        == "1"
    )


@pytest.mark.parametrize("call", ["RAND()", "now ( )", "UUID()", "StrUUID()", "BNODE()", "RAND # why\n()"])
def test_volatile_queries_are_not_cached(server, call):
    first, second = (server.query(f"SELECT ({call} AS ?x) {{}}") for _ in range(2))
    assert first.content != second.content
    assert (first.headers["Cache-Control"], first.headers.get("ETag")) == ("no-store", None)


def test_cache_is_bounded_and_evicts_least_recently_used():
    cache, entry = ResultCache(1), CacheEntry([], bytes(100_000))
    for number in range(30):
        cache.get("generation", "0")
        cache.put("generation", str(number), entry)
    cache.put("generation", "large", CacheEntry([], bytes(200_000)))
    cache.put("an earlier generation", "late", entry)
    assert cache.size <= 1 << 20
    assert [key for key in ("0", "1", "29", "large", "late") if cache.get("generation", key)] == ["0", "29"]


def test_links_include_proxy_path_prefix(writable_server):
    with start_server(writable_server.store, "--url", "https://kg.example/graph", "--public", "--write") as server:
        for prefix, host in (("", "127.0.0.1"), ("/graph", "kg.example")):
            description = server.get(f"{prefix}/sparql", headers={"Host": host})
            assert "<https://kg.example/graph/sparql>" in description.text
        assert server.get("/api/openapi.json").json()["servers"] == [{"url": "https://kg.example/graph"}]
        response = server.post("/graph/store", data="", headers={"Content-Type": "text/turtle"} | server.auth_headers)
        assert response.headers["Location"].startswith("https://kg.example/graph/store/")
        assert server.get(response.headers["Location"].removeprefix("https://kg.example")).ok
        assert server.get("/sparql", headers={"Host": "other.example"}).status_code == 421


def test_app_runs_under_external_wsgi_server(writable_server):
    port = find_free_port()
    command = [
        sys.executable,
        "-m",
        "waitress",
        f"--listen=127.0.0.1:{port}",
        "--url-prefix=/kg",
        "kgstore.server.wsgi:application",
    ]
    environment = {**os.environ, "KGSTORE_STORE": str(writable_server.store.path), "KGSTORE_WORKERS": "1"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process, requests.Session() as session:
        session.trust_env = False
        try:
            assert b"Serving on" in process.stderr.readline()
            assert f"<http://127.0.0.1:{port}/kg/sparql>" in session.get(f"http://127.0.0.1:{port}/kg/sparql").text
            forwarded_headers = {"X-Forwarded-For": "192.0.2.1"}
            assert session.get(f"http://127.0.0.1:{port}/kg/sparql", headers=forwarded_headers).status_code == 401
        finally:
            process.terminate()


def test_port_in_use_error_is_one_line(writable_server):
    result = run_kgstore(
        "serve", "--port", writable_server.connect().port, store=writable_server.store, expect_success=False
    )
    assert "--port" in result.stderr and result.stderr.count("\n") == 1
