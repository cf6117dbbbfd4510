"""Connector prediction: which API integration can automate a recording of user-interface events."""

from benchmarks import case_tasks, inputs
from benchmarks.context import BenchmarkContext
from benchmarks.measurements import REAL
from benchmarks.recordings import iter_group_folds, read_cases_with_processes, record_cross_validation

_MIN_HITS_AT_1 = {"paper": 0.955, "new-processes": 0.88}


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure speed on the paper's split, and quality on both splits."""
    context.build_demo_store()
    context.run_on_inputs(_measure_recordings, inputs.PAPER, real_size=(inputs.NEW_PROCESSES,))


def _measure_recordings(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    if context.size == REAL:
        case_tasks.measure_quality(
            context, store, "connector", "alignment", {"hits@1": _MIN_HITS_AT_1[context.input_name]}
        )
    if context.input is inputs.PAPER:
        case_tasks.measure_speed(context, store, "connector", "kg:automatedBy")
    if (context.input, context.size) == (inputs.PAPER, REAL):
        cases, processes = read_cases_with_processes(context.dataset_directory)
        folds = iter_group_folds(cases, processes, len(set(processes)))
        record_cross_validation(context, "one process left out at a time", folds, cases, processes, min_accuracy=0.92)
