"""Ticket triage: speed against scikit-learn, and quality against kgstore's simpler methods.

Both libraries read the tickets, and write their models or predictions for every task that the data set has labels for.
"""

from pathlib import Path

import numpy as np

from benchmarks import inputs, tasks
from benchmarks.baselines import build_script_command, scikit_learn
from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.data_files import Row, read_answers, read_records, read_rows, write_records, write_rows
from benchmarks.measurements import REAL
from benchmarks.page_latency import measure_pages
from benchmarks.python_calls import measure_call
from benchmarks.quality import record_quality, score_predictions
from benchmarks.resource_usage import measure_command, run_kgstore
from benchmarks.servers import TimedResponse, serve_store
from kgstore import KGStore

_TASKS = {"sip": ("complexity", "template", "similar"), "servicedesk": ("template", "similar"), "hadoop": ("similar",)}
_TARGETS = {
    ("servicedesk", "template"): {"hits@1": 0.75, "ece": 0.05},
    ("sip", "template"): {"hits@1": 0.59},
    ("sip", "complexity"): {"macro_f1": 0.56},
    ("hadoop", "similar"): {"mrr": 0.62},
}
_MAIN_METRICS = {"template": "hits@1", "complexity": "macro_f1", "similar": "mrr"}
_BASELINE_METHODS = {"template": ("majority",), "complexity": ("majority", "rules", "cart"), "similar": ()}
_SCIKIT_LEARN = "scikit-learn"
_OPEN_TICKET_COUNT = 200


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure triage on the ticket data sets."""
    context.build_demo_store()
    context.run_on_inputs(_measure_tickets, inputs.SIP, real_size=(inputs.SERVICEDESK, inputs.HADOOP))


def _measure_tickets(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    test_path = tasks.select_questions(context, context.dataset_directory / "test.csv.gz")
    _compare_with_scikit_learn(context, store, test_path)
    for task in _TASKS[context.input_name] if context.size == REAL else ():
        if (context.input_name, task) in _TARGETS:
            _measure_quality(context, store, task, test_path)
    if context.input is not inputs.HADOOP:
        _measure_online_triage(context, store, test_path)


def _compare_with_scikit_learn(context: BenchmarkContext, store: Path, test_path: Path) -> None:
    task_names, script = _TASKS[context.input_name], build_script_command("scikit_learn")
    models, output = context.temp_directory / "models", context.temp_directory / "triaged.csv"
    if usage := tasks.measure_python_write(context, store, "train", *task_names):
        baseline = Baseline(
            _SCIKIT_LEARN, measure_call(scikit_learn.train_models, context.input_path, models, *task_names), 1
        )
        context.record_result("train", "Python", usage, baseline)
    baseline = Baseline(_SCIKIT_LEARN, measure_command(*script, "train", context.input_path, models, *task_names), 1)
    context.record_result(
        "train", "CLI", run_kgstore(store, "train", *task_names), baseline, max_megabytes=tasks.MAX_MEGABYTES
    )
    baseline = Baseline(_SCIKIT_LEARN, measure_command(*script, "triage", test_path, models, output), 1)
    usage = run_kgstore(store, "triage", test_path, "-o", output)
    context.record_result("triage a table", "CLI", usage, baseline, max_megabytes=tasks.MAX_MEGABYTES)
    baseline = Baseline(_SCIKIT_LEARN, measure_call(scikit_learn.triage_tickets, test_path, models, output), 1)
    context.record_result("triage a table", "Python", measure_call(KGStore(store).triage, test_path), baseline)


def _measure_online_triage(context: BenchmarkContext, store: Path, test_path: Path) -> None:
    """Time the triage of single tickets. On sip, also time each task through each interface."""
    rows = [row for row in read_rows(test_path) if row["summary"].strip()][:_OPEN_TICKET_COUNT]
    open_tickets = write_rows(context.temp_directory / "open.csv", rows)
    if context.input is inputs.SIP:
        context.record_result(
            "triage one ticket", "CLI", run_kgstore(store, "triage", rows[0]["summary"]), max_growth=MAX_INDEXED_GROWTH
        )
        for task in _TASKS["sip"]:
            tasks.measure_prediction(context, store, task, open_tickets)
        run_kgstore(store, "load", open_tickets, "--name", context.input_name)
        tasks.measure_write(
            context, store, "complete", metric=f"complete, after loading up to {_OPEN_TICKET_COUNT} open tickets"
        )
    with serve_store(store, "--workers", 1) as server:
        for metric, url in (("triage one ticket", "/api/triage"), ("the same with evidence", "/api/triage?explain")):

            def send_ticket(row: Row, url: str = url) -> TimedResponse:
                return server.post(url, row | {"id": ""})

            tasks.measure_requests(
                context, server, metric, "HTTP API", send_ticket, rows, max_median_ratio=tasks.MAX_ONLINE_RATIO
            )
        if context.input is inputs.SIP:
            for task, predicate in zip(_TASKS["sip"], ("kg:complexity", "kg:template", "kg:similarTo"), strict=True):
                tasks.measure_http_api(context, server, task, open_tickets)
                tasks.measure_sparql_function(context, server, task, "?resource a kg:Ticket", predicate)
            measure_pages(context, server)
        tasks.record_server_memory(context, server)


def _measure_quality(context: BenchmarkContext, store: Path, task: str, test_path: Path) -> None:
    ground_truth, metric = context.dataset_directory / f"answers-{task}.jsonl.gz", _MAIN_METRICS[task]
    for method in (*_BASELINE_METHODS[task], None):
        predictions, _ = tasks.run_predict(context, store, task, test_path, *(("--method", method) if method else ()))
        scores, title = (
            score_predictions(context, "ranking", predictions, ground_truth),
            f"{task} by {method or 'default'}",
        )
        metrics, targets = ([metric], {}) if method else ([metric, "ece"], _TARGETS[context.input_name, task])
        record_quality(context, title, scores, metrics, targets)
        if task == "complexity" or (task, method) == ("template", None):
            _record_top_predictions(context, task, title, predictions, ground_truth)
    if task == "similar":  # again without ids, as for new tickets
        rows = read_rows(test_path)
        answers = KGStore(store).answers(task, [row | {"id": ""} for row in rows])
        records = ({**answer.as_json(False), "id": row["id"]} for answer, row in zip(answers, rows, strict=True))
        scores = score_predictions(context, "ranking", write_records(predictions, records), ground_truth)
        record_quality(context, "similar, as if each had just arrived", scores, ["mrr"])


def _record_top_predictions(
    context: BenchmarkContext, task: str, title: str, predictions: Path, ground_truth: Path
) -> None:
    """Record the accuracy and per-class recall for `complexity`, or the coverage at 95% precision for `template`."""
    answers, records = read_answers(ground_truth), read_records(predictions)
    top_predictions = [(record.get("predictions") or [{"value": None, "confidence": 0}])[0] for record in records]
    expected = np.array([answers[record["id"]] for record in records])
    is_correct = np.array([prediction["value"] for prediction in top_predictions]) == expected
    if task == "complexity":
        recalls = ", ".join(f"{name} {is_correct[expected == name].mean():.3f}" for name in ("low", "medium", "high"))
        context.record_result(f"accuracy of {title}", "", is_correct.mean(), note=f"recall: {recalls}")
        return
    confidences = np.array([prediction["confidence"] for prediction in top_predictions])
    precisions = is_correct[np.argsort(-confidences, kind="stable")].cumsum() / np.arange(1, len(is_correct) + 1)
    coverage = (np.flatnonzero(precisions >= 0.95).max(initial=-1) + 1) / len(is_correct)
    masks = {threshold: confidences >= threshold for threshold in (0.8, 0.9)}
    notes = (
        f"from {threshold}: {mask.mean():.0%}, {is_correct[mask].mean():.0%} correct"
        for threshold, mask in masks.items()
        if mask.any()
    )
    context.record_result("share with one template at 95% precision", "", coverage, note="; ".join(notes))
