"""Start-up time of small commands, against importing the two libraries that kgstore requires."""

import sys
from pathlib import Path

from benchmarks import inputs
from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.measurements import SMALL
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import compute_median_usage, measure_command
from kgstore import KGStore

_QUERY = "SELECT * { ?s ?p ?o } LIMIT 10"
_IMPORT = "import pyoxigraph, flask"


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time `--help` and a small query on the synthetic orders."""
    context.run_on_inputs(_measure_commands, inputs.ORDERS)


def _measure_commands(context: BenchmarkContext) -> None:
    program, (store, _) = Path(sys.executable).with_name("kgstore"), context.load_store()
    commands = {
        "import": (sys.executable, "-c", _IMPORT),
        "--help": (program, "--help"),
        "a small query": (program, "query", _QUERY, "--store", store),
    }
    rounds = [
        [measure_command(*command) for command in commands.values()] for _ in range(3 if context.size == SMALL else 11)
    ]
    usages = dict(zip(commands, map(compute_median_usage, zip(*rounds, strict=True)), strict=True))
    baseline = Baseline(_IMPORT, usages.pop("import"), 3)
    for name, usage in usages.items():
        context.record_result(name, "CLI", usage, baseline, max_growth=MAX_INDEXED_GROWTH)
    context.record_result(
        "a small query", "Python", measure_call(KGStore(store).query, _QUERY), max_growth=MAX_INDEXED_GROWTH
    )
