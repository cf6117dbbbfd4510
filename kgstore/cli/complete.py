"""The commands that fit models: `train`, `complete` and `evaluate`.

A *gap* is a triple that the store lacks, for which candidates are predicted.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from kgstore.api import DEFAULT_THRESHOLD, DEFAULT_TOP, KGStore
from kgstore.cli.options import (
    FILE_PATH,
    TASK_LIST_HELP,
    add_cluster_option,
    add_format_option,
    add_store_option,
    add_task_options,
)
from kgstore.cli.output import format_records, open_output, print_formatted, print_json, print_message, print_result
from kgstore.mapping.iris import get_local_name
from kgstore.predictions.quality_summary import describe_quality
from kgstore.text.messages import format_count
from kgstore.text.table_output import format_table
lazy from kgstore.completion.evaluation_plot import plot_evaluation
lazy from kgstore.results import TaskOutcome

type _Record = Mapping[str, Any]  # an `EvaluationRecord`, read by variable keys, as tasks add their own metrics

_NON_METRIC_KEYS = ("task", "method", "intervals", "reliability", "slices")
_LEGEND = (
    "Parentheses show 95% bootstrap intervals. mrr is the mean reciprocal rank of the correct answer, and hits@k\n"
    "the share of answers in the first k. ece (expected calibration error; lower is better) and brier_skill\n"
    "(higher is better) measure how reliable the confidence of the first prediction is."
)
_MAX_LISTED_PREDICATES = 5


@click.command("train", epilog=TASK_LIST_HELP)
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@click.option("--method", help="The method to train. The task then uses it until another is trained.")
@add_task_options
@add_store_option
@add_cluster_option
def train_models(store: KGStore, tasks: tuple[str, ...], **options: Any) -> None:
    """Train and store a model for each task.

    With no TASK, trains every task for which the store has data.
    """
    for outcome in store.train(*tasks, **options):
        print_result(_describe_training(outcome))


@click.command("complete", epilog=TASK_LIST_HELP)
@click.argument("tasks", nargs=-1, metavar="[TASK]...")
@click.option("--method", help="The method to use. [default: the one last trained]")
@click.option("--top", default=DEFAULT_TOP, show_default=True, help="Number of predictions to store for each gap.")
@click.option(
    "--threshold",
    type=float,
    help="Minimum confidence at which a predicted triple also enters the inferred graph, for 'query --infer'. "
    f"[default: {DEFAULT_THRESHOLD}]",
)
@click.option(
    "--precision",
    type=float,
    help="Select each task's threshold so that this share of its inferred triples is expected to be correct.",
)
@add_format_option("text")
@add_task_options
@add_store_option
@add_cluster_option
def complete_store(store: KGStore, tasks: tuple[str, ...], format_: str, **options: Any) -> None:
    """Predict missing values and store the predictions.

    Each missing value is called a gap. A task is trained first if it has no model, or if its data has changed. With no
    TASK, completes every task for which the store has data.
    """
    outcomes = store.complete(*tasks, **options)
    if format_ == "json":
        print_json([outcome.as_json() for outcome in outcomes])
    else:
        print_result("\n".join(map(describe_completion, outcomes)))


def describe_completion(outcome: TaskOutcome) -> str:
    """Describe a task's training, its stored predictions and their changes, in indented lines."""
    most_common = outcome.slots.most_common(_MAX_LISTED_PREDICATES)
    gap_counts = ", ".join(f"{count:,} {unquote(get_local_name(predicate))}" for predicate, count in most_common)
    summary = (
        f"{format_count(outcome.predictions, 'prediction')} for {format_count(outcome.slots.total(), 'gap')} "
        f"({gap_counts}{', ...' if len(outcome.slots) > _MAX_LISTED_PREDICATES else ''}); "
        f"{outcome.inferred:,} are confident enough for the inferred graph."
    )
    summary = summary if outcome.predictions else "Found nothing to predict."
    return "\n  ".join([_describe_training(outcome), summary, *_describe_caveats(outcome), *_describe_changes(outcome)])


def _describe_caveats(outcome: TaskOutcome) -> Iterator[str]:
    if outcome.uncalibrated and outcome.card.calibrated:
        yield f"The confidence of {format_count(outcome.uncalibrated, 'prediction')} is uncalibrated."
    if outcome.target_precision and outcome.predictions:
        expected = outcome.expected_precision
        yield (
            f"For a precision of {100 * outcome.target_precision:g}%, the threshold is {outcome.threshold:.3f}: "
            f"{outcome.inferred:,} of {outcome.predictions:,} predictions pass"
            + (f", and {expected:.1%} of those are expected to be correct." if expected else ".")
            + (" An uncalibrated prediction never passes." if outcome.uncalibrated else "")
        )
    for predicate, task in outcome.ceded_predicates.items():
        yield f"The gaps of {unquote(get_local_name(predicate))} are left to the task {task}."


def _describe_changes(outcome: TaskOutcome) -> list[str]:
    changes, lines = outcome.changes, []
    if changes is None:
        return ["The stored predictions are up to date."] if outcome.predictions else []
    if changes.new_slot_count < outcome.slots.total():
        lines.append(
            f"Since the last run: {format_count(changes.new_slot_count, 'new gap')}, "
            f"and {changes.changed_slot_count:,} whose first prediction changed."
        )
    total, last_run = changes.online_metrics.total, changes.online_metrics.current_run
    if total.count:
        last_run_text = f" From the last run alone: {last_run}." if 0 < last_run.count < total.count else ""
        lines.append(f"Earlier predictions, checked against data loaded since: {total}.{last_run_text}")
    return lines


def _describe_training(outcome: TaskOutcome) -> str:
    card = outcome.card
    state = f"trained in {card.seconds:.1f} s" if outcome.refitted else "up to date"
    return "\n  ".join([f"{card.task} by {card.method}: {state}.", *describe_quality(outcome.quality, card.calibrated)])


@click.command("evaluate", epilog=TASK_LIST_HELP)
@click.argument("task")
@click.option("--method", "methods", multiple=True, help="A method to evaluate. Repeat it to compare several.")
@click.option("--test", type=FILE_PATH, help="Test on this file, and train on the whole store.")
@click.option("--answers", type=FILE_PATH, help='The correct answers for --test, as JSON Lines of "id" and "answer".')
@add_format_option()
@click.option("--plot", type=FILE_PATH, help="Also plot the metrics and the calibration to a PNG, SVG or PDF file.")
@add_task_options
@add_store_option
@add_cluster_option
def evaluate_task(store: KGStore, task: str, format_: str, plot: Path | None, **options: Any) -> None:
    """Compare the accuracy of a task's methods.

    Tests on a held-out part of the store's data, or on the file given by --test. Nothing is stored.
    """
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError(f"--plot must end in .png, .svg or .pdf, got {plot.name!r}.")
    records = store.evaluate(task, **options)
    print_formatted(records, format_, _format_tables)
    if plot and "mrr" not in records[0]:
        raise click.UsageError("--plot shows ranking metrics, which predicted numbers do not have.")
    if plot:
        with open_output(plot) as output:
            plot_evaluation(records, output, plot.suffix[1:].lower())
        print_message(f"Wrote {plot}.")


def _format_tables(records: Sequence[_Record]) -> str:
    """Format the metrics with a column for each method, followed by those of each slice of the test data."""
    metrics = [name for name in records[0] if name not in _NON_METRIC_KEYS]
    metrics_table = format_table(
        ["", *(record["method"] for record in records)],
        ([metric, *(_format_metric(record, metric) for record in records)] for metric in metrics),
    )
    slices = [{"method": record["method"], **data_slice} for record in records for data_slice in record["slices"]]
    return f"{metrics_table}\n{_LEGEND}" + (f"\n\n{format_records(slices)}" if slices else "")


def _format_metric(record: _Record, metric: str) -> object:
    if metric not in record["intervals"]:
        return record.get(metric)
    lower_bound, upper_bound = record["intervals"][metric]
    return f"{record[metric]:.3f} ({lower_bound:.3f}-{upper_bound:.3f})"
