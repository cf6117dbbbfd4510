"""`kgstore load` against Oxigraph's bulk loader on the same triples, and against pm4py with rdflib.

Each command is timed as a whole process, from its start until its data is on disk.
"""

import shutil
from pathlib import Path

from benchmarks import inputs
from benchmarks.baselines import build_script_command
from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.data_files import read_content
from benchmarks.measurements import REAL, SMALL, TENFOLD
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import ResourceUsage, compute_median_usage, measure_command, run_kgstore
from benchmarks.servers import serve_store
from benchmarks.tasks import MAX_MEGABYTES
from kgstore import KGStore

_INPUTS_WITH_TARGETS = (inputs.CAMUNDA, inputs.BPIC, inputs.ROAD_TRAFFIC)
_PM4PY_INPUTS = (*_INPUTS_WITH_TARGETS, inputs.HDBPMN, inputs.HELPDESK_XES)
_MAX_REPETITIONS = 3  # for an input with targets
_TIME_BUDGET_SECONDS = 20  # no repetition starts after this
_ADDED_FILE_COUNT = 9


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure loading models, event logs, tickets and RDF."""
    all_sizes = (inputs.HDBPMN, inputs.HELPDESK_XES, inputs.SIP, inputs.WN18RR)
    context.run_on_inputs(
        _measure_load, *all_sizes, real_size=(inputs.CAMUNDA, inputs.BPIC), on_request=(inputs.ROAD_TRAFFIC,)
    )


def _measure_load(context: BenchmarkContext) -> None:
    store, triples_path = context.temp_directory / "store", context.temp_directory / "triples.nt"
    has_targets = context.input in _INPUTS_WITH_TARGETS
    usages: list[ResourceUsage] = []
    bulk_usages: list[ResourceUsage] = []
    while (
        len(usages) < (_MAX_REPETITIONS if has_targets else 1)
        and sum(usage.seconds for usage in usages + bulk_usages) < _TIME_BUDGET_SECONDS
    ):
        shutil.rmtree(store, ignore_errors=True)
        usages.append(run_kgstore(store, "load", context.input_path))
        triple_count = _write_triples(store, triples_path)
        bulk_usages.append(_run_baseline(context, "bulk_loader", triples_path))
    baselines = [Baseline("bulk loader", compute_median_usage(bulk_usages), 1.3 if has_targets else None)]
    if context.input in _PM4PY_INPUTS and context.size != TENFOLD:  # pm4py needs 8 GB for the real road-traffic log
        pm4py_usage = _run_baseline(context, "pm4py_rdflib", _unzip_input(context))
        baselines.append(Baseline("pm4py + rdflib", pm4py_usage, 1 / 5 if has_targets else None))
    note = f"{triple_count:,} triples"
    context.record_result(
        "load", "CLI", compute_median_usage(usages), *baselines, note=note, max_megabytes=MAX_MEGABYTES
    )
    if not has_targets:
        context.record_result(
            "load", "Python", measure_call(KGStore(context.temp_directory / "python-store").load, context.input_path)
        )
    if context.input is inputs.WN18RR:
        _measure_upload(context, store)
    if context.input is inputs.HDBPMN or (has_targets and context.size == REAL):
        _measure_incremental_loads(context, store)


def _write_triples(store: Path, path: Path) -> int:
    """Write the triples of `store` to `path`, and return their count.

    They are in load order, in which the bulk loader is faster than in the order of an export.
    """
    triple_count = 0
    with KGStore(store).directory.open_snapshot() as snapshot, path.open("wb") as file:
        for record in snapshot.ledger.list_records():
            for block in snapshot.ledger.read_blocks(record.source):
                file.write(bytes(block))
                triple_count += block.quad_count
    return triple_count


def _run_baseline(context: BenchmarkContext, script_name: str, path: Path) -> ResourceUsage:
    database = context.temp_directory / "baseline"
    usage = measure_command(*build_script_command(script_name), path, database)
    shutil.rmtree(database)
    return usage


def _unzip_input(context: BenchmarkContext) -> Path:
    if context.input_path.suffix != ".zip":
        return context.input_path
    (path := context.temp_directory / "log.xes").write_bytes(read_content(context.input_path))
    return path


def _measure_upload(context: BenchmarkContext, store: Path) -> None:
    with serve_store(store, "--workers", 1, "--max-request", 1000, "--timeout", 600) as server:
        response = server.post(
            "/store?graph=urn:example:uploaded", read_content(context.input_path), "application/n-triples"
        )
    context.record_result("load", "HTTP API", response.seconds, unit="s")


def _measure_incremental_loads(context: BenchmarkContext, store: Path) -> None:
    """Add small files to `store` one at a time: several, because a RocksDB compaction occasionally stalls a write."""
    usages, empty_store_usages = [], []
    files = sorted(
        inputs.MIXED.prepare_path(context.data_directory, SMALL, context.generated_directory).rglob("*.bpmn")
    )
    for index, file in enumerate(files[: 2 if context.size == SMALL else _ADDED_FILE_COUNT]):
        empty_store_usages.append(run_kgstore(context.temp_directory / f"empty{index}", "load", file))
        usages.append(run_kgstore(store, "load", file, "--name", f"added{index}"))
    baseline = Baseline("into an empty store", compute_median_usage(empty_store_usages), 2)
    note = f"maximum {max(usages).seconds:.2f} s"
    context.record_result(
        "add one BPMN file", "CLI", compute_median_usage(usages), baseline, note=note, max_growth=MAX_INDEXED_GROWTH
    )
