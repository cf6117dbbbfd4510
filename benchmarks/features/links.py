"""Link prediction by the default method: speed on codex-s, quality on every data set, and high-degree nodes."""

from pathlib import Path

from benchmarks import inputs, tasks
from benchmarks.baselines.anyburl import REFERENCE_MRR
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.data_files import read_records, write_records
from benchmarks.generators import EX
from benchmarks.link_questions import list_graph_files, score_link_method, write_link_questions
from benchmarks.measurements import REAL
from benchmarks.page_latency import measure_pages
from benchmarks.quality import record_quality
from benchmarks.resource_usage import run_kgstore
from benchmarks.servers import serve_store
from kgstore.mapping.vocabulary import RDF

_MIN_MRR = {"manufacturing": 0.60, "traffic": 0.43, "process-tree-3": 0.50, "wn18rr": 0.52, "codex-s": 0.48}
_CALIBRATION_TARGETS = {name: {"brier_skill": 0.3} for name in ("manufacturing", "wn18rr")}
_TIMED_QUESTION_COUNT = 500


def run_benchmarks(context: BenchmarkContext) -> None:
    """Measure link prediction on the graphs."""
    context.build_demo_store()
    datasets = (inputs.MANUFACTURING, inputs.TRAFFIC, inputs.TREE_3, inputs.WN18RR)
    context.run_on_inputs(_measure_graph, inputs.CODEX, real_size=datasets, on_request=(inputs.TREE_2, inputs.TREE_5))
    context.run_on_inputs(_measure_hub_graph, on_request=(inputs.HUB,))


def _measure_graph(context: BenchmarkContext) -> None:
    store, _ = context.load_store(*list_graph_files(context))
    if context.input is inputs.CODEX:
        tasks.measure_write(context, store, "train", "link", max_megabytes=tasks.MAX_MEGABYTES)
    else:
        context.record_result("train", "CLI", run_kgstore(store, "train", "link"), max_megabytes=tasks.MAX_MEGABYTES)
    if context.size == REAL:
        name = context.input_name
        scores, usage = score_link_method(context, store)
        context.record_result("predict every test triple", "CLI", usage, max_megabytes=tasks.MAX_MEGABYTES)
        baselines = [Baseline("AnyBURL, as given with the data", REFERENCE_MRR[name])] if name in REFERENCE_MRR else []
        context.record_result("MRR of ranker", "", scores["mrr"], *baselines, min_value=_MIN_MRR.get(name))
        record_quality(
            context, "ranker", scores, ("hits@1", "hits@10", "ece", "brier_skill"), _CALIBRATION_TARGETS.get(name, {})
        )
    if context.input is inputs.CODEX:
        _measure_speed(context, store)


def _measure_speed(context: BenchmarkContext, store: Path) -> None:
    questions: list[dict] = [question | {"top": 10} for question in read_records(write_link_questions(context))]
    questions = questions[:: max(1, len(questions) // _TIMED_QUESTION_COUNT)]
    questions_path = write_records(context.temp_directory / "timed.jsonl", questions)
    tasks.measure_prediction(context, store, "link", questions_path)
    tasks.measure_write(
        context, store, "complete", "link", metric="complete, once trained", max_megabytes=tasks.MAX_MEGABYTES
    )
    queries = [
        tasks.build_prediction_query(question["subject"], f"<{question['predicate']}>")
        for question in questions
        if "subject" in question
    ]
    with serve_store(store, "--workers", 1) as server:
        tasks.measure_requests(
            context,
            server,
            "predict link",
            "SPARQL",
            server.send_query,
            queries,
            max_median_ratio=tasks.MAX_ONLINE_RATIO,
        )
        tasks.measure_http_api(context, server, "link", questions_path)
        measure_pages(context, server)
        tasks.record_server_memory(context, server)


def _measure_hub_graph(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    questions = [{"object": EX + "Part", "predicate": RDF.type.value}, {"subject": EX + "p7", "predicate": EX + "in"}]
    questions_path = write_records(context.temp_directory / "questions.jsonl", questions)
    for action, *arguments in (("train",), ("predict", questions_path, "--explain"), ("complete",)):
        context.record_result(
            action, "CLI", run_kgstore(store, action, "link", *arguments), max_megabytes=tasks.MAX_MEGABYTES
        )
