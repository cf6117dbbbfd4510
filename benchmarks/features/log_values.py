"""A correctness check: every value that kgstore stores for an XES log, against what pm4py reads from the file.

Timestamps are equal if they denote the same instant, because pm4py converts them to UTC.
"""

from collections import Counter

import pm4py

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_content
from kgstore import KGStore
from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.readers.event_logs.event_log import Case, Event


def run_benchmarks(context: BenchmarkContext) -> None:
    """Count the differing values in each real XES log."""
    context.run_on_inputs(
        _compare_values, real_size=(inputs.SEPSIS_XES, inputs.HELPDESK_XES, inputs.BPIC, inputs.ROAD_TRAFFIC)
    )


def _compare_values(context: BenchmarkContext) -> None:
    with KGStore(context.load_store()[0]).directory.open_snapshot() as snapshot:
        (log_iri,) = list_log_iris(snapshot)
        cases = list(iter_cases(snapshot, log_iri))
    (path := context.temp_directory / "log.xes").write_bytes(read_content(context.input_path))
    table = pm4py.read_xes(str(path), show_progress_bar=False)
    rows = (_build_row(case, event) for case in cases for event in case.events)
    mismatches: Counter[str] = Counter()
    for row, values in zip(rows, table.itertuples(index=False, name=None), strict=True):
        expected = dict(zip(table.columns, values, strict=True))
        mismatches.update(column for column in row | expected if not _is_equal(row.get(column), expected.get(column)))
    note = f"{len(cases):,} cases, {len(table):,} events; {', '.join(mismatches)}".rstrip("; ")
    context.record_result("values that differ from pm4py's", "", mismatches.total(), note=note, max_value=0)


def _build_row(case: Case, event: Event) -> dict[str, object]:
    """Return the values of `event` and its `case` under pm4py's column names."""
    return {
        "case:concept:name": case.id,
        "concept:name": event.activity,
        "time:timestamp": event.time,
        "org:resource": event.resource,
        "lifecycle:transition": event.lifecycle,
        **event.attributes,
        **{f"case:{name}": value for name, value in case.attributes.items()},
    }


def _is_equal(actual: object, expected: object) -> bool:
    """Compare two values. None, NaN and NaT all denote a missing value."""
    if actual is None or actual != actual:
        return expected is None or expected != expected
    return actual == expected
