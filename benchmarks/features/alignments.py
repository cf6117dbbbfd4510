"""Alignment of traces with Petri nets, against pm4py's default algorithm, on the connector paper's split."""

import time

import pm4py
from pm4py.objects.log.obj import Event, EventLog, Trace

from benchmarks import inputs
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.recordings import read_splits
from kgstore.mining import DEFAULT_NOISE
from kgstore.mining.alignment import Aligner
from kgstore.mining.discovery import discover_net

# The default of pm4py is A* with a linear program in each state. Without cvxopt, that takes many minutes.
_PM4PY_VARIANT = "Variants.VERSION_DIJKSTRA_LESS_MEMORY"
_PM4PY_DEVIATION_COST = 10_000  # a silent move costs 1


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare the CPU time and the costs of the alignments."""
    context.run_on_inputs(_compare_alignments, real_size=(inputs.PAPER,))


def _compare_alignments(context: BenchmarkContext) -> None:
    """Each library aligns with the nets that it discovered itself. The libraries alternate for each net."""
    train, test = read_splits(context.dataset_directory)
    traces = [[event.activity for event in case.events] for case in test]
    Aligner(discover_net(traces[:1], 0))  # loads the compiled search kernel
    kgstore_seconds = pm4py_seconds = 0.0
    equal_count = alignment_count = 0
    for connector in sorted({case.connector or "" for case in train}):
        training_traces = [[event.activity for event in case.events] for case in train if case.connector == connector]
        net = discover_net(training_traces, DEFAULT_NOISE)
        pm4py_net = pm4py.discover_petri_net_inductive(_build_pm4py_log(training_traces), noise_threshold=DEFAULT_NOISE)
        start_time = time.process_time()
        aligner = Aligner(net)
        costs = [aligner.align(trace).cost for trace in traces]
        pm4py_start_time = time.process_time()
        results = pm4py.conformance_diagnostics_alignments(
            _build_pm4py_log(traces), *pm4py_net, variant_str=_PM4PY_VARIANT
        )
        pm4py_seconds += time.process_time() - pm4py_start_time
        kgstore_seconds += pm4py_start_time - start_time
        equal_count += sum(
            cost == result["cost"] // _PM4PY_DEVIATION_COST for cost, result in zip(costs, results, strict=True)
        )
        alignment_count += len(costs)
    context.record_result(
        f"{alignment_count} alignments",
        "Python",
        kgstore_seconds,
        Baseline("pm4py", pm4py_seconds, 1 / 40),
        unit="CPU s",
    )
    context.record_result("costs equal to pm4py's", "", equal_count, min_value=alignment_count)


def _build_pm4py_log(traces: list[list[str]]) -> EventLog:
    return EventLog(Trace(Event({"concept:name": activity}) for activity in trace) for trace in traces)
