"""The commands for reviewing predictions: `review`, `accept`, `reject`, `correct` and `undo`."""

from urllib.parse import unquote

import click

from kgstore.api import KGStore
from kgstore.cli.options import add_format_option, add_store_option
from kgstore.cli.output import print_json, print_message, print_result
from kgstore.mapping.iris import get_local_name
from kgstore.text.table_output import format_table
lazy from kgstore.results import DecisionRecord

_PREDICTION_COLUMNS = ("task", "about", "predicate", "value", "confidence", "prediction")
_DECISION_COLUMNS = ("task", "about", "predicate", "value", "verdict", "effect", "decision")


@click.command("review")
@click.argument("task", required=False)
@click.option("--min", "min_confidence", default=0.0, help="The lowest confidence to list.")
@click.option("--max", "max_confidence", default=1.0, help="The highest confidence to list.")
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="Number of predictions to list.")
@click.option("--decided", is_flag=True, help="List the decisions made so far instead, the newest first.")
@add_format_option()
@add_store_option
def list_review_queue(
    store: KGStore,
    task: str | None,
    min_confidence: float,
    max_confidence: float,
    limit: int,
    decided: bool,
    format_: str,
) -> None:
    """List the predictions that await a decision.

    The most confident come first. Pass the IRI in the last column to 'accept', 'reject', 'correct' or 'explain'.
    """
    records = store.decisions(task) if decided else store.review(task, min_confidence, max_confidence, limit)
    if format_ == "json":
        print_json(records)
    elif records:
        columns = _DECISION_COLUMNS if decided else _PREDICTION_COLUMNS
        rows = [{**record, "predicate": unquote(get_local_name(record["predicate"]))} for record in records]
        for row in rows:
            if "lower_bound" in row:
                row["value"] = f"{row['value']} ({row['lower_bound']:.10g} to {row['upper_bound']:.10g})"
            if row.get("calibrated") is False:
                row["confidence"] = f"{row['confidence']:.2f} uncalibrated"
        print_result(format_table(columns, ([row[column] for column in columns] for row in rows)))
    elif decided:
        print_message("There are no decisions yet.")
    else:
        print_message("No undecided prediction matches. 'kgstore complete' makes predictions.")


@click.command("accept")
@click.argument("predictions", nargs=-1, required=True, metavar="PREDICTION...")
@add_store_option
def accept_predictions(store: KGStore, predictions: tuple[str, ...]) -> None:
    """Accept predictions, which stores them as facts.

    PREDICTION is an IRI from 'kgstore review'.
    """
    _print_decisions(store.accept(*predictions))


@click.command("reject")
@click.argument("predictions", nargs=-1, required=True, metavar="PREDICTION...")
@add_store_option
def reject_predictions(store: KGStore, predictions: tuple[str, ...]) -> None:
    """Reject predictions, so that they are not made again.

    PREDICTION is an IRI from 'kgstore review'.
    """
    _print_decisions(store.reject(*predictions))


@click.command("correct")
@click.argument("iri")
@click.argument("value")
@click.option(
    "--property",
    "property_",
    metavar="TASK|IRI",
    help="Set this property without a prediction. IRI is then a resource, or the id of a ticket or case.",
)
@add_store_option
def correct_prediction(store: KGStore, iri: str, value: str, property_: str | None) -> None:
    """Store VALUE instead of a predicted value.

    IRI is a prediction from 'kgstore review'.
    """
    _print_decisions([store.correct(iri, value, property_)])


@click.command("undo")
@click.argument("iris", nargs=-1, required=True, metavar="DECISION|PREDICTION...")
@add_store_option
def undo_decisions(store: KGStore, iris: tuple[str, ...]) -> None:
    """Undo 'accept', 'reject' or 'correct'.

    Give the IRI of each decision, or of its prediction. 'kgstore review --decided' lists the decisions.
    """
    for record in store.undo(*iris):
        print_result(f"Undone: {record['verdict']} “{record['value']}” for {record['about']}.")


def _print_decisions(records: list[DecisionRecord]) -> None:
    for record in records:
        verb = "Set" if record["verdict"] == "corrected" else record["verdict"].capitalize()
        print_result(f"{verb} “{record['value']}” for {record['about']}: {record['decision']}")
