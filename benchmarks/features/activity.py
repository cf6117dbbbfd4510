"""Activity recommendation: predicting the label of a node in a *draft*, an unfinished process model.

Speed is measured on camunda, and quality on every data set. A "test" draft ends at the unlabelled node, and a
"middle" draft continues after it.
"""

from pathlib import Path

from benchmarks import inputs, tasks
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.measurements import REAL
from benchmarks.page_latency import measure_pages
from benchmarks.quality import Scores, record_quality, score_predictions
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store

_CALIBRATION_TARGETS = {"ece": 0.05, "brier_skill": 0.2}
_TARGETS = {
    ("hdbpmn", "test"): {"mrr": 0.48, "hits@10": 0.62},
    ("camunda", "test"): {"mrr": 0.41, "hits@10": 0.57, **_CALIBRATION_TARGETS},
    ("camunda", "middle"): _CALIBRATION_TARGETS,
    ("mixed", "test"): {"mrr": 0.30, "hits@10": 0.38},
}
_ANSWER_FILES = {"test": "answers.jsonl.gz", "middle": "middle-answers.jsonl.gz"}
_MAX_MEGABYTES = 1024


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure activity recommendation on the BPMN repositories."""
    context.build_demo_store()
    context.run_on_inputs(_measure_repository, inputs.CAMUNDA, real_size=(inputs.HDBPMN, inputs.MIXED))


def _measure_repository(context: BenchmarkContext) -> None:
    store, load_usage = context.load_store()
    if context.input is inputs.CAMUNDA:
        max_megabytes = _MAX_MEGABYTES if context.size == REAL else None
        tasks.measure_write(
            context,
            store,
            "train",
            "activity",
            baselines=[Baseline("load", load_usage, 5)],
            max_megabytes=max_megabytes,
        )
        _measure_speed(context, store)
    else:
        context.record_result("train", "CLI", run_kgstore(store, "train", "activity"), Baseline("load", load_usage))
    if context.size == REAL:
        _measure_quality(context, store)


def _measure_speed(context: BenchmarkContext, store: Path) -> None:
    drafts = tasks.select_questions(context, context.dataset_directory / "test.jsonl.gz")
    tasks.measure_prediction(context, store, "activity", drafts)
    tasks.measure_write(context, store, "complete", "activity", metric="complete, once trained")
    with serve_store(store, "--workers", 1) as server:
        tasks.measure_http_api(context, server, "activity", drafts, max_p95_ratio=tasks.MAX_ONLINE_RATIO)
        tasks.measure_sparql_function(context, server, "activity", "?resource a kg:Activity", "kg:hasLabel")
        measure_pages(context, server)
        tasks.record_server_memory(context, server, _MAX_MEGABYTES)


def _measure_quality(context: BenchmarkContext, store: Path) -> None:
    def score_split(split: str) -> Scores:
        predictions, _ = tasks.run_predict(context, store, "activity", context.dataset_directory / f"{split}.jsonl.gz")
        return score_predictions(context, "ranking", predictions, context.dataset_directory / _ANSWER_FILES[split])

    ranker_scores = {split: score_split(split) for split in _ANSWER_FILES}
    run_kgstore(store, "train", "activity", "--method", "rules")
    for split, scores in ranker_scores.items():
        rules_mrr, targets = score_split(split)["mrr"], _TARGETS.get((context.input_name, split), {})
        baseline = Baseline("rules", rules_mrr, min_ratio=1.4 if split == "middle" else None)
        context.record_result(f"MRR of ranker, {split}", "", scores["mrr"], baseline, min_value=targets.get("mrr"))
        record_quality(context, f"ranker, {split}", scores, ("hits@1", "hits@10", "ece", "brier_skill"), targets)
        if (context.input, split) == (inputs.CAMUNDA, "test"):
            context.record_result("MRR of rules, test", "", rules_mrr, min_value=0.25)
