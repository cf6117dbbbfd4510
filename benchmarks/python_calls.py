"""Resource usage of a Python call, in a new process that has already imported the libraries."""

import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.resource_usage import PeakMemorySampler, ResourceUsage, measure_tree_megabytes

_PROCESS_CONTEXT = multiprocessing.get_context("forkserver")
_PROCESS_CONTEXT.set_forkserver_preload(["benchmarks.preload"])


def measure_call[**P](function: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> ResourceUsage:
    """Call `function` in a new process, and return its usage. The function and its arguments must be picklable."""
    with ProcessPoolExecutor(1, _PROCESS_CONTEXT) as pool, PeakMemorySampler(pool.submit(os.getpid).result()) as peak:
        usage = pool.submit(_measure_in_process, partial(function, *args, **kwargs)).result()
    return usage._replace(megabytes=max(peak.megabytes, usage.megabytes))


def _measure_in_process(function: Callable[[], object]) -> ResourceUsage:
    start_time, start_cpu = time.perf_counter(), _get_cpu_seconds()
    function()
    return ResourceUsage(
        time.perf_counter() - start_time, _get_cpu_seconds() - start_cpu, measure_tree_megabytes(os.getpid())
    )


def _get_cpu_seconds() -> float:
    """Return the user and system time of this process and of its terminated children."""
    return sum(os.times()[:4])
