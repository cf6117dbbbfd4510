"""Four overlapping weekly ticket exports, with reviews, a purge and a rollback.

The scenario comes from the test suite. It fails on a duplicate, a lost review decision, or an incomplete purge.
"""

import sys
from importlib import import_module
from pathlib import Path

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_rows
from kgstore import KGStore


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time each step of the scenario on the sip tickets."""
    context.run_on_inputs(_run_scenario, real_size=(inputs.SIP,))


def _run_scenario(context: BenchmarkContext) -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    scenario = import_module("support.four_week_scenario")
    context.build_demo_store()
    store, rows = KGStore(context.temp_directory / "store"), read_rows(context.input_path)
    for step, seconds in scenario.run_four_week_scenario(store, rows, context.temp_directory).items():
        context.record_result(step, "Python", seconds, unit="s")
