"""`kgstore demo` with an empty cache of compiled kernels, as after installation, and then with a warm cache."""

import tempfile
from pathlib import Path

from benchmarks.context import BenchmarkContext
from benchmarks.measurements import REAL
from benchmarks.resource_usage import KGSTORE_COMMAND, measure_command


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time two runs of the demo that share a new cache directory. Runs only at the real size."""
    if context.size != REAL:
        return
    with tempfile.TemporaryDirectory(dir=context.run_directory) as cache:
        command = ("env", "-u", "NUMBA_CACHE_DIR", f"XDG_CACHE_HOME={cache}", *KGSTORE_COMMAND, "demo", "--no-serve")
        for name in ("first", "second"):
            context.record_result(f"the {name} demo", "CLI", measure_command(*command, "--store", Path(cache) / name))
