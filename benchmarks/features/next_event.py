"""Next-event prediction: the next activity of a running case in an event log."""

from collections import defaultdict
from pathlib import Path

from benchmarks import case_tasks, inputs, tasks
from benchmarks.calibration import Outcome, record_ece
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.data_files import read_rows, write_rows
from benchmarks.measurements import REAL
from benchmarks.python_calls import measure_call
from benchmarks.resource_usage import run_kgstore
from kgstore import KGStore

_MIN_HITS_AT_1 = {"sepsis": 0.68, "helpdesk": 0.83}
_CUT_QUANTILES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)  # of the times of all events


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure speed and quality on the small logs, and training time on the large ones."""
    context.build_demo_store()
    context.run_on_inputs(_measure_log, inputs.HELPDESK, real_size=(inputs.SEPSIS,))
    context.run_on_inputs(_compare_training_with_load, real_size=(inputs.BPIC,), on_request=(inputs.ROAD_TRAFFIC,))


def _measure_log(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    if context.size == REAL:
        case_tasks.measure_quality(
            context, store, "next-event", "rules", {"hits@1": _MIN_HITS_AT_1[context.input_name], "ece": 0.05}
        )
        outcomes = evaluate_open_cases(read_rows(context.input_path), store.parent / "cut logs")
        record_ece(context, "stored predictions of logs cut at an instant", outcomes)
    if context.input is inputs.HELPDESK:
        context.record_result(
            "evaluate", "CLI", tasks.run_evaluate(context, store, "next-event", "--method", "ranker")[1]
        )
        context.record_result("evaluate", "Python", measure_call(KGStore(store).evaluate, "next-event", ["ranker"]))
        case_tasks.measure_speed(context, store, "next-event", "kg:nextActivity")


def evaluate_open_cases(rows: list[dict[str, str]], directory: Path) -> list[Outcome]:
    """Cut the log `rows` at several instants, and check the stored predictions. One for a finished case is wrong."""
    times, outcomes = sorted(row["timestamp"] for row in rows), []
    directory.mkdir(exist_ok=True)
    store, path = KGStore(directory / "store"), directory / "log.csv"
    for quantile in _CUT_QUANTILES:
        cut_time, later_activities = times[int(quantile * len(times))], defaultdict[str, list[str]](list)
        for row in rows:
            if row["timestamp"] > cut_time:
                later_activities[row["case"]].append(row["activity"])
        write_rows(path, (row for row in rows if row["timestamp"] <= cut_time))
        store.load(path, replace=True)
        store.complete("next-event")
        predictions = store.query("case-next-events").itertuples()
        outcomes += [(row.confidence, [row.next] == later_activities[row.id][:1]) for row in predictions]
    return outcomes


def _compare_training_with_load(context: BenchmarkContext) -> None:
    store, load_usage = context.load_store()
    usage = run_kgstore(store, "train", "next-event")
    context.record_result("train", "CLI", usage, Baseline("load", load_usage, 1), max_megabytes=tasks.MAX_MEGABYTES)
