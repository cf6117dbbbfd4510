"""Incremental loading: a weekly ticket export of constant size, into stores of increasing size."""

from pathlib import Path

from benchmarks import inputs
from benchmarks.context import MAX_INDEXED_GROWTH, BenchmarkContext
from benchmarks.data_files import read_rows, write_rows
from benchmarks.measurements import SMALL
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import compute_median_usage, run_kgstore
from kgstore import KGStore

_WEEK_COUNT = 3  # for each interface


def run_benchmarks(context: BenchmarkContext) -> None:
    """Time loading exports into the sip tickets, through the CLI and Python."""
    context.run_on_inputs(_measure_exports, inputs.SIP)


def _measure_exports(context: BenchmarkContext) -> None:
    """Half of each export's tickets are already stored, and a fifth of those have changed."""
    store, _ = context.load_store()
    name, overlap_count = context.input_name, 25 if context.size == SMALL else 500
    stored_rows = read_rows(context.input_path)[-overlap_count:]

    def write_export(week: int) -> Path:
        edited_rows = (
            row | {"priority": str(week)} if index % 5 == 0 else row for index, row in enumerate(stored_rows)
        )
        new_rows = (row | {"id": f"W{week}-{row['id']}"} for row in stored_rows)
        return write_rows(context.temp_directory / "export.csv", (*edited_rows, *new_rows))

    usages_by_interface = {
        "CLI": [run_kgstore(store, "load", write_export(week), "--name", name) for week in range(_WEEK_COUNT)],
        "Python": [
            measure_call(KGStore(store).load, write_export(_WEEK_COUNT + week), name=name)
            for week in range(_WEEK_COUNT)
        ],
    }
    note = f"{2 * overlap_count:,} tickets"
    for interface, usages in usages_by_interface.items():
        context.record_result(
            "load an export", interface, compute_median_usage(usages), note=note, max_growth=MAX_INDEXED_GROWTH
        )
