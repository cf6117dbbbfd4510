"""The overhead of a local Dask cluster with one worker per core, against kgstore's own process pool."""

import io
from functools import partial
from pathlib import Path

import psutil
from distributed import LocalCluster

from benchmarks import inputs
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.measurements import REAL
from benchmarks.resource_usage import run_kgstore
from kgstore import KGStore
from kgstore.runtime.parallel import get_core_count


def run_benchmarks(context: BenchmarkContext) -> None:
    """Start a cluster, and compare commands with and without `--cluster`. Runs only at the real size."""
    if context.size != REAL:
        return
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=get_core_count(), threads_per_worker=1, **loopback) as cluster:
        address = cluster.scheduler_address
        warmup_store = KGStore(context.run_directory / "warmup").restore(context.build_demo_store())
        run_kgstore(warmup_store.path, "train", "--cluster", address)  # each worker imports its libraries once
        datasets = (inputs.CAMUNDA, inputs.BPIC, inputs.HDBPMN, inputs.MANUFACTURING, inputs.SIP)
        context.run_on_inputs(partial(_measure_input, address), real_size=datasets)


def _measure_input(address: str, context: BenchmarkContext) -> None:
    drafts = context.dataset_directory / "middle.jsonl.gz"
    commands: dict[str, list[tuple[object, ...]]] = {
        inputs.HDBPMN.name: [("train",), ("predict", "activity", drafts, "--explain", "--format=jsonl")],
        inputs.MANUFACTURING.name: [("complete", "link")],
        inputs.SIP.name: [("train",), ("triage", context.dataset_directory / "test.csv.gz")],
    }
    if context.input_name not in commands:
        _compare_command(
            context,
            address,
            context.temp_directory / "local",
            context.temp_directory / "cluster",
            "load",
            context.input_path,
        )
        return
    stores = context.load_store()[0], context.load_store()[0]
    for command in commands[context.input_name]:
        _compare_command(context, address, *stores, *command)


def _compare_command(
    context: BenchmarkContext, address: str, local_store: Path, cluster_store: Path, *command: object
) -> None:
    """Run `command` locally and on the cluster at `address`, check that the results are equal, and record the times."""
    local_output, cluster_output = context.temp_directory / "local.out", context.temp_directory / "cluster.out"
    local_usage = run_kgstore(local_store, *command, output=local_output)
    start_cpu = _get_cluster_cpu_seconds()
    cluster_usage = run_kgstore(cluster_store, *command, "--cluster", address, output=cluster_output)
    total_cpu = cluster_usage.cpu_seconds + _get_cluster_cpu_seconds() - start_cpu
    name = command[0]
    if name in ("predict", "triage"):
        is_equal = local_output.read_bytes() == cluster_output.read_bytes()
    else:
        is_equal = _read_store_content(local_store) == _read_store_content(cluster_store)
    if not is_equal:
        raise ValueError(f"the result of '{name}' differs between the cluster and the local pool")
    context.record_result(
        f"{name} on a cluster", "CLI", cluster_usage, Baseline("local pool", local_usage), note="identical results"
    )
    context.record_result(
        f"{name}, CPU of client and cluster",
        "CLI",
        total_cpu,
        Baseline("local pool", local_usage.cpu_seconds),
        unit="s",
    )


def _get_cluster_cpu_seconds() -> float:
    """Return the CPU time of the scheduler, a thread of this process, and of the workers, its children."""
    process = psutil.Process()
    scheduler_seconds = sum(thread.user_time + thread.system_time for thread in process.threads())
    return scheduler_seconds + sum(sum(worker.cpu_times()[:2]) for worker in process.children())


def _read_store_content(store: Path) -> tuple[set[bytes], dict[Path, bytes]]:
    """Return the quads of `store`, except the start times of runs, and its models' array files."""
    KGStore(store).export(exported := io.BytesIO(), predictions=True)
    quads = {line for line in exported.getvalue().splitlines() if b"startedAtTime" not in line}
    with KGStore(store).directory.open_snapshot() as snapshot:
        array_paths = snapshot.artifact_directory.glob("models/*/*/*.npy")
        return quads, {path.relative_to(snapshot.artifact_directory): path.read_bytes() for path in array_paths}
