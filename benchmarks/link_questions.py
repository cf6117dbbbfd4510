"""Link prediction through the CLI: a graph's test triples as questions, and the scores of the answers."""

import json
from pathlib import Path

from benchmarks import tasks
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_triples, write_records
from benchmarks.measurements import REAL, SMALL
from benchmarks.quality import Scores, run_scorer, score_predictions
from benchmarks.resource_usage import ResourceUsage


def write_link_questions(context: BenchmarkContext) -> Path:
    """Write the test questions of the current graph as JSON Lines, and return the path."""
    questions = list(map(json.loads, run_scorer(context, "link-queries", context.dataset_directory).splitlines()))
    if context.size == SMALL:  # a sample of the graph lacks the rare predicates
        predicates = {predicate[1:-1] for _, predicate, _ in read_triples(context.input_path)}
        questions = [question for question in questions if question["predicate"] in predicates]
    return tasks.select_questions(context, write_records(context.temp_directory / "questions.jsonl", questions))


def list_graph_files(context: BenchmarkContext) -> list[Path]:
    """Return the current graph's file and, at the real size, its event log if it has one."""
    return [context.input_path, *(context.dataset_directory.glob("events.csv.gz") if context.size == REAL else ())]


def score_link_method(context: BenchmarkContext, store: Path) -> tuple[Scores, ResourceUsage]:
    """Return the test scores of the link method that `store` serves, and the usage of predicting."""
    predictions, usage = tasks.run_predict(context, store, "link", write_link_questions(context))
    return score_predictions(context, "link", predictions, context.dataset_directory), usage
