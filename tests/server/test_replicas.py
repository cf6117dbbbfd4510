"""A served backup acts as a read-only replica."""

import threading
from concurrent.futures import ThreadPoolExecutor

from kgstore import KGStore
from support.commands import build_chain_graph, run_kgstore, write_json_lines
from support.server import start_server, wait_until

PREDICTION_QUERY = """SELECT ?node ?label ?confidence ?evidence {
    GRAPH <urn:kgstore:graph:predictions> { ?prediction rdf:subject ?node ; rdf:predicate kg:hasLabel ; kg:rank 1 }
    BIND (kgf:predict(?node, kg:hasLabel, 1) AS ?label) BIND (kgf:confidence(?node, kg:hasLabel, ?label) AS ?confidence)
    BIND (kgf:explain(?node, kg:hasLabel, ?label) AS ?evidence) } ORDER BY ?node"""
DRAFT = build_chain_graph("draft", "Pick goods", None) | {"target": "n1"}


def fetch_responses(server):
    """Return the rows of `PREDICTION_QUERY`, and the bodies of several pages and API calls."""
    rows = server.select(PREDICTION_QUERY)
    assert rows and all(row["evidence"] for row in rows)
    paths = ("/", "/search?q=order", "/review", "/api/review", "/api/tasks")
    responses = [server.get(path, headers={"Accept": "text/html, */*"}) for path in paths]
    responses.append(server.get("/resource", params={"iri": rows[0]["node"]}, headers={"Accept": "text/html"}))
    responses.append(server.post("/api/predict/activity?explain", json=DRAFT))
    assert {response.status_code for response in responses} == {200}
    return rows, [response.text.replace(server.url, "") for response in responses]


def count_models(server):
    return int(server.select("SELECT (COUNT(*) AS ?count) { ?model a kg:ProcessModel }")[0]["count"])


def read_file_metadata(directory):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in directory.rglob("*")}


def test_replica_matches_primary_rejects_writes_and_refreshes_while_serving(writable_models, tmp_path):
    replica = KGStore(tmp_path / "replica")
    writable_models.backup(replica.path)
    initial_metadata = read_file_metadata(replica.path)
    with start_server(writable_models) as primary_server, start_server(replica) as server:
        assert fetch_responses(server) == fetch_responses(primary_server)
        (pending,) = writable_models.review(limit=1)
        write_responses = [
            server.update("INSERT DATA { <x:a> <x:p> 1 }"),
            server.request("PUT", "/store?graph=x:g", data="", headers={"Content-Type": "text/turtle"}),
            server.post("/api/review/accept", json={"predictions": [pending["prediction"]]}),
        ]
        assert [response.status_code for response in write_responses] == [403] * 3
        assert read_file_metadata(replica.path) == initial_metadata  # so it can be on a read-only volume

        initial_count = count_models(server)
        new_model = build_chain_graph("new", "Pick goods", None, "Ship goods")
        writable_models.load(write_json_lines(tmp_path / "new.jsonl", new_model))
        writable_models.complete("activity", method="rules")
        writable_models.backup(tmp_path / "newer")
        counts, stop_event = [], threading.Event()

        def poll_replica():
            while not stop_event.wait(0.02):
                counts.append(count_models(server))
                assert server.post("/api/predict/activity", json=DRAFT).status_code == 200

        with ThreadPoolExecutor(1) as thread:
            poller = thread.submit(poll_replica)
            try:
                wait_until(lambda: counts or poller.done())
                run_kgstore("restore", tmp_path / "newer", store=replica)
                wait_until(lambda: initial_count + 1 in counts or poller.done())
            finally:
                stop_event.set()
            poller.result()
        assert counts == sorted(counts) and set(counts) == {initial_count, initial_count + 1}
        assert fetch_responses(server)[0] == fetch_responses(primary_server)[0]
        assert server.get("/api/tasks").json() == primary_server.get("/api/tasks").json()
