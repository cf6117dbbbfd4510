"""Soak test: load, complete, serve and change a store of 50,000 models, 2M events and 100,000 tickets within 8 GB.

    python -m benchmarks.soak ../shared/data WORK_DIRECTORY [--scale 0.1] [STEP...]

The steps run in a fixed order, by default all of them. Memory is the peak proportional set size of the process tree: a
shared page counts once, and a memory-mapped file counts by its accessed pages. Oxigraph does not map its files, so
their pages in the kernel's cache do not count.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from benchmarks.data_files import Row, read_records, write_rows
from benchmarks.page_latency import build_resource_url
from benchmarks.resource_usage import PeakMemorySampler, run_kgstore
from benchmarks.servers import ServerClient, TimedResponse, compute_median_ms, make_query_unique, serve_store
from benchmarks.soak_inputs import iter_new_tickets, write_inputs
from kgstore import KGStore
from kgstore.mapping.vocabulary import PREDICTIONS_GRAPH

_MAX_MEGABYTES = 8 * 1024
_REQUEST_COUNT = 6
_CHECKPOINT_COUNT = 5
_PREDICATES = ("hasLabel", "nextActivity", "automatedBy", "complexity", "template", "similarTo")
_JOIN_QUERY = """SELECT (COUNT(*) AS ?pairs) { { SELECT ?ticket { ?ticket a kg:Ticket } LIMIT 2000 }
    LATERAL { ?ticket kg:status ?status } }"""
_SCAN_QUERY = "SELECT ?type (COUNT(*) AS ?events) { ?event kg:eventType ?type } GROUP BY ?type"
# In the output of `kgstore complete`: each task's training status, and its prediction count.
_COMPLETION_SUMMARY = re.compile(r"^\S.*?(?:date|\d s)|^  [\d,]+ predictions? for [\d,]+ gaps?", re.MULTILINE)


class SoakTest:
    """The steps of the soak test, on a store in `work_directory`. `scale` multiplies the size of the inputs."""

    def __init__(self, data_directory: Path, work_directory: Path, scale: float, write_count: int) -> None:
        self._data_directory, self._work_directory = data_directory, work_directory
        self._scale, self._write_count = scale, write_count
        self._input_directory, self._store = work_directory / "inputs", KGStore(work_directory / "store")
        self.peak_megabytes = 0.0

    def load_inputs(self) -> None:
        """Generate the inputs unless they exist, and load them."""
        if not self._input_directory.exists():
            write_inputs(self._data_directory, self._input_directory, self._scale)
        for name in ("models", "logs", "tickets", "graph"):
            self._run_command(f"load {name}", "load", self._input_directory / name)
        print(", ".join(f"{count:,} {name}" for name, count in self._store.info()["counts"].items()))

    def complete_store(self) -> None:
        """Complete every task, and then again without any change."""
        self._run_complete("complete")
        self._run_command("complete, with nothing changed", "complete")
        self._run_command("info", "info")

    def measure_requests(self) -> None:
        """Serve the store, and time pages, queries and predictions."""
        with serve_store(self._store.path) as server, PeakMemorySampler(server.pid) as peak:
            for name, (first, *remaining) in self._send_requests(server):
                print(f"  {name:<32} first {first.seconds * 1000:8.0f} ms, then {compute_median_ms(remaining):8.1f} ms")
        self._report_usage("serve", f"{peak.megabytes:,.0f} MB", peak.megabytes)

    def apply_changes(self) -> None:
        """Edit one model and add 100 tickets, and complete the store after each change."""
        model = min((self._input_directory / "models" / "mixed").rglob("*.bpmn"))
        model.write_bytes(re.sub(rb'([tT]ask\b[^<>]*? name=")', rb"\1Review and ", model.read_bytes(), count=1))
        self._run_command("load the models, one of them changed", "load", self._input_directory / "models")
        self._run_complete("complete after that")
        table = write_rows(self._work_directory / "new.csv", islice(self._new_tickets, 100))
        self._run_command("load 100 new tickets", "load", table)
        self._run_complete("complete after that")

    def measure_writes(self) -> None:
        """Cycle through loading one ticket, a SPARQL update and accepting a prediction, while the server runs."""
        with serve_store(self._store.path, "--workers", 1) as server, PeakMemorySampler(server.pid) as peak:
            pattern = "?resource rdf:predicate kg:similarTo LATERAL { ?resource kg:rank 1 }"
            pending_predictions = iter(_select_in_predictions(server, pattern, self._write_count))
            operations: dict[str, Callable[[int], object]] = {
                "load": lambda _: self._store.load(
                    write_rows(self._work_directory / "one.csv", [next(self._new_tickets)])
                ),
                "update": lambda number: server.post(
                    "/sparql",
                    b"INSERT DATA { <urn:note:%d> rdfs:comment 'checked' }" % number,
                    "application/sparql-update",
                ),
                "accept": lambda _: server.post("/api/review/accept", {"iri": next(pending_predictions)}),
            }
            tickets = server.select_resources("?resource a kg:Ticket", 100)
            durations = {name: list[float]() for name in operations}
            self._print_checkpoint(server, 0, tickets)
            for number in range(1, self._write_count + 1):
                operation, start_time = list(operations)[number % len(operations)], time.perf_counter()
                operations[operation](number)
                durations[operation].append(time.perf_counter() - start_time)
                if number % max(self._write_count // _CHECKPOINT_COUNT, len(operations)) == 0:
                    self._print_checkpoint(server, number, tickets)
                    summaries = (
                        f"{name} {statistics.median(seconds):.2f} s (maximum {max(seconds):.1f})"
                        for name, seconds in durations.items()
                    )
                    print("   ", ", ".join(summaries))
                    durations = {name: [] for name in operations}
        self._report_usage("serve during the writes", f"{peak.megabytes:,.0f} MB", peak.megabytes)

    @cached_property
    def _new_tickets(self) -> Iterator[Row]:
        return iter_new_tickets(self._data_directory, self._work_directory)

    def _send_requests(self, server: ServerClient) -> Iterator[tuple[str, list[TimedResponse]]]:
        """Yield the name of each request type with its responses."""
        pages = {"home": "/", "review": "/review", "tickets": "/tickets", "search": "/search?q=invoice"}
        for name, url in pages.items():
            yield f"page: {name}", [server.get(url) for _ in range(_REQUEST_COUNT)]
        for class_name in ("ProcessModel", "EventLog", "Case", "Ticket", "Label"):
            iris = server.select_resources(f"?resource a kg:{class_name}", _REQUEST_COUNT)
            yield f"page: {class_name}", [server.get(build_resource_url(iri)) for iri in iris]
        yield "query: join", [server.send_query(make_query_unique(_JOIN_QUERY)) for _ in range(_REQUEST_COUNT)]
        yield "query: count all events by type", [server.send_query(make_query_unique(_SCAN_QUERY)) for _ in range(2)]
        pattern = "?run kg:task 'link' LATERAL { ?p prov:wasGeneratedBy ?run LATERAL { ?p rdf:predicate ?resource } }"
        link_predicate = _select_in_predictions(server, pattern, 1)[0]
        for predicate in (*(f"kg:{name}" for name in _PREDICATES), f"<{link_predicate}>"):
            pattern = f"?p rdf:predicate {predicate} LATERAL {{ ?p rdf:subject ?resource }}"
            subjects = _select_in_predictions(server, pattern, _REQUEST_COUNT) * 2  # a median needs a second request
            queries = (
                f"SELECT (kgf:predict(<{iri}>, {predicate}, 1) AS ?o) "
                f"(kgf:explain(<{iri}>, {predicate}, ?o) AS ?why) {{}}"
                for iri in subjects[:_REQUEST_COUNT]
            )
            yield f"kgf: {predicate[-20:]}", [server.send_query(make_query_unique(query)) for query in queries]
        drafts = read_records(self._data_directory / "activity" / "camunda" / "valid.jsonl.gz")[:_REQUEST_COUNT]
        yield "api: predict activity", [server.post("/api/predict/activity?explain=true", draft) for draft in drafts]
        yield "api: triage", [server.post("/api/triage", row) for row in islice(self._new_tickets, _REQUEST_COUNT)]

    def _print_checkpoint(self, server: ServerClient, write_count: int, tickets: list[str]) -> None:
        """Print the disk usage, counting hard links once, and the latency of a lookup and a join."""
        sizes = {stat.st_ino: stat.st_blocks * 512 for stat in map(Path.stat, self._store.path.rglob("*"))}
        # The minimum, because other load on the machine can only increase a latency.
        lookup_ms, join_ms = (
            1000 * min(server.send_query(make_query_unique(query)).seconds for query in queries)
            for queries in ([f"SELECT * {{ <{iri}> ?p ?o }}" for iri in tickets], [_JOIN_QUERY] * 30)
        )
        disk_usage = f"{sum(sizes.values()) / 2**20:,.0f} MB in {len(sizes):,} files"
        print(f"  after {write_count:>5,} writes: {disk_usage}, lookup {lookup_ms:.2f} ms, join {join_ms:.1f} ms")

    def _run_complete(self, title: str) -> None:
        output = self._work_directory / "complete.out"
        self._run_command(title, "complete", output=output)
        for line in _COMPLETION_SUMMARY.findall(output.read_text()):
            print(f"  {line}")

    def _run_command(self, title: str, *arguments: object, output: Path | None = None) -> None:
        usage = run_kgstore(self._store.path, *arguments, output=output)
        self._report_usage(title, str(usage), usage.megabytes)

    def _report_usage(self, title: str, description: str, megabytes: float) -> None:
        self.peak_megabytes = max(self.peak_megabytes, megabytes)
        print(f"{title}: {description}")


def _select_in_predictions(server: ServerClient, pattern: str, limit: int) -> list[str]:
    return server.select_resources(f"GRAPH {PREDICTIONS_GRAPH} {{ {pattern} }}", limit)


_STEPS = {
    "load": SoakTest.load_inputs,
    "complete": SoakTest.complete_store,
    "serve": SoakTest.measure_requests,
    "change": SoakTest.apply_changes,
    "writes": SoakTest.measure_writes,
}


def main() -> None:
    """Run the steps on the command line. The exit status is 1 if the peak memory exceeds the limit."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join(_STEPS))
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--writes", type=int, default=1000)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.steps) - set(_STEPS):
        parser.error(f"STEP must be one of {', '.join(_STEPS)}, got {min(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    soak_test = SoakTest(arguments.data, arguments.work, arguments.scale, arguments.writes)
    for name, run_step in _STEPS.items():
        if name in (arguments.steps or _STEPS):
            run_step(soak_test)
    print(f"Peak memory: {soak_test.peak_megabytes:,.0f} MB of {_MAX_MEGABYTES:,}")
    sys.exit(soak_test.peak_megabytes > _MAX_MEGABYTES)


if __name__ == "__main__":
    main()
