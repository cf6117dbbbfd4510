"""Consistency under concurrency: 32 clients query during updates, loads, completions and worker kills."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import psutil
import requests

from support.commands import build_chain_graph, write_json_lines
from support.server import start_server, wait_until

CLIENT_COUNT = 32
ROUND_COUNT = 3
# Every write keeps each pair of counts equal, so a read of two generations or of a partial write would differ.
INVARIANTS_QUERY = """SELECT * {
    { SELECT (COUNT(*) AS ?debits) { ?n <x:debit> ?v } }
    { SELECT (COUNT(*) AS ?credits) { GRAPH <x:g> { ?n ?p ?v } } }
    { SELECT (COUNT(*) AS ?firsts) { ?a rdfs:label "Open file" } }
    { SELECT (COUNT(*) AS ?lasts) { ?a rdfs:label "Shut file" } }
    { SELECT (COUNT(*) AS ?runs) { GRAPH <urn:kgstore:graph:predictions> { ?run kg:task "activity" } } }
    { SELECT (COUNT(DISTINCT ?run) AS ?cited) {
        GRAPH <urn:kgstore:graph:predictions> { ?p kg:rank 1 ; prov:wasGeneratedBy ?run } } }
}"""


def test_reads_are_consistent_and_acknowledged_writes_survive_kills(store, tmp_path):
    def load_and_complete(number):
        models = [build_chain_graph(f"m{n}", "Open file", f"Step {n % 3}", "Shut file") for n in range(20)]
        store.load(
            write_json_lines(
                tmp_path / f"{number}.jsonl", *models, build_chain_graph("gap", "Open file", None, "Shut file")
            ),
            name=f"batch{number}",
        )
        store.complete("activity", method="rules")

    def run_reader(client):
        answers = []
        while not stop_event.wait(0.1):
            with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                acknowledged_count = len(acknowledged)
                response = server.query(f"{INVARIANTS_QUERY} # {client % 8}")
                if response.ok:
                    (row,) = response.json()["results"]["bindings"]
                    answers.append(
                        {"written": acknowledged_count} | {name: int(term["value"]) for name, term in row.items()}
                    )
                else:
                    assert "SIGKILL" in response.text
        return answers

    def run_writer():
        with suppress(requests.ConnectionError):
            for n in count():
                update = (
                    f"INSERT DATA {{ <x:{n}> <x:debit> 1 }} ; INSERT DATA {{ GRAPH <x:g> {{ <x:{n}> <x:credit> 1 }} }}"
                )
                if server.update(update).ok:
                    acknowledged.append(f"x:{n}")

    def kill_random_worker():
        with suppress(psutil.NoSuchProcess):
            rng.choice(wait_until(lambda: server.workers)).kill()

    load_and_complete(0)
    rng, stop_event, acknowledged = random.Random(0), threading.Event(), []
    with (
        start_server(store, "--write", "--quiet", "--timeout", 300, workers=3) as server,
        ThreadPoolExecutor(CLIENT_COUNT + 2) as executor,
    ):
        readers, writer = (
            [executor.submit(run_reader, client) for client in range(CLIENT_COUNT)],
            executor.submit(run_writer),
        )
        try:
            for number in range(1, ROUND_COUNT + 1):
                load_future, target_count = executor.submit(load_and_complete, number), len(acknowledged) + 4
                for _ in range(2):
                    stop_event.wait(rng.uniform(0, 0.3))
                    kill_random_worker()
                load_future.result()
                wait_until(lambda target_count=target_count: len(acknowledged) >= target_count, 120)
            lost_worker_count = server.get_metric("kgstore_workers_lost_total")
        finally:
            for process in (*server.workers, server.process):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            stop_event.set()
        writer.result()
        histories = [reader.result() for reader in readers]

    assert lost_worker_count >= ROUND_COUNT and all(histories)
    for answers in histories:
        for counts in answers:
            assert counts["debits"] == counts["credits"] >= counts["written"]
            assert counts["firsts"] == counts["lasts"] and counts["firsts"] % 21 == 0
            assert counts["runs"] == counts["cited"] == 1
        assert [counts["debits"] for counts in answers] == sorted(counts["debits"] for counts in answers)
    assert len({counts["firsts"] for answers in histories for counts in answers}) > 1
    assert set(store.query("SELECT ?n { ?n <x:debit> 1 ; <x:credit> 1 }").n) >= set(acknowledged)
