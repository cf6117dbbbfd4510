"""The commands that print predictions with their evidence: `predict`, `explain` and `triage`."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import click

from kgstore.api import DEFAULT_TOP, KGStore
from kgstore.cli.entailment import find_entailments, format_entailments
from kgstore.cli.options import (
    DEFAULT_STORE_PATH,
    TASK_LIST_HELP,
    add_cluster_option,
    add_format_option,
    add_output_option,
    add_store_option,
    add_task_options,
)
from kgstore.cli.output import LINE_WIDTH, open_output, print_formatted, print_message, print_result, select_format
from kgstore.completion.tickets import DEFAULT_MENU_SIZE
from kgstore.errors import StoreError
from kgstore.text.table_output import format_table, replace_control_characters, write_csv, write_xlsx
lazy from kgstore.completion.prediction import PredictionRecord
lazy from kgstore.jobs.triage import open_triage_session
lazy from kgstore.loading.inputs import read_input_file
lazy from kgstore.predictions.answer_table import build_answer_table
lazy from kgstore.predictions.triage import SimilarTicketRecord, TriageAnswer, TriageError
lazy from kgstore.predictions.triage_table import build_triage_table
lazy from kgstore.results import Answer, StoredPredictionRecord

_TRIAGE_FORMATS = ("text", "json", "jsonl", "csv", "xlsx")
_PREDICT_FORMATS = ("table", "jsonl", "csv", "xlsx")


@click.command("predict", epilog=TASK_LIST_HELP)
@click.argument("task")
@click.argument("file", type=click.Path(path_type=Path, allow_dash=True))
@click.option("--method", help="The method to use. [default: the one last trained]")
@click.option("--top", default=DEFAULT_TOP, show_default=True, help="Number of predictions for each input.")
@click.option("--explain", is_flag=True, help="Include the evidence for each prediction.")
@click.option(
    "--format", "format_", type=click.Choice(_PREDICT_FORMATS), help="[default: the extension of --output, or table]"
)
@add_output_option
@add_task_options
@add_store_option
@add_cluster_option
def predict_inputs(
    store: KGStore, task: str, file: Path, explain: bool, format_: str | None, output: Path | None, **options: Any
) -> None:
    """Predict for new inputs, without storing anything.

    FILE has the inputs, such as draft process models, running cases or tickets. Use - for standard input.
    """
    format_ = select_format(format_, output, _PREDICT_FORMATS) or "table"
    answers = store.answers(task, file, explain=explain, **options)
    with open_output(output) as stream:
        _write_answers(stream, answers, explain, format_)


@click.command("explain")
@click.argument("iri")
@click.option("--entail", is_flag=True, help="Show only the entailed triples.")
@add_format_option("text")
@add_store_option
def explain_predictions(store: KGStore, iri: str, entail: bool, format_: str) -> None:
    """Show the evidence for stored predictions, and the premises of entailed triples.

    IRI is one prediction, which is shown with its rules. It can also be a resource, or the id of a ticket or case, to
    show all predictions about that, and what a loaded ontology entails about it.
    """
    if entail:
        print_formatted(store.explain(iri, entail=True), format_, format_entailments)
        return
    try:
        print_formatted(store.explain(iri), format_, _format_explanations)
    except StoreError:
        if not (entailments := find_entailments(store, iri)):
            raise
        print_formatted(entailments, format_, format_entailments)
    else:
        if format_ == "text" and (entailments := find_entailments(store, iri)):
            print_result(f"\n{format_entailments(entailments)}")


def _write_answers(stream: BinaryIO, answers: Iterator[Answer], explain: bool, format_: str) -> None:
    if format_ == "jsonl":
        stream.writelines(json.dumps(answer.as_json(explain)).encode() + b"\n" for answer in answers)
        return
    columns, rows = build_answer_table(answers, explain)
    if format_ == "table":
        stream.write(_format_answer_table(columns, rows).encode() + b"\n")
    else:
        (write_csv if format_ == "csv" else write_xlsx)(stream, columns, rows)


def _format_answer_table(columns: list[str], rows: list[list[object]]) -> str:
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    for record in records:
        record["calibration"] = "uncalibrated" if record.get("calibrated") is False else None
    hidden_columns = {"rule", "calibrated"} | {
        name for name in ("error", "calibration") if not any(record[name] for record in records)
    }
    columns = [name for name in (*columns[:4], "calibration", *columns[4:]) if name not in hidden_columns]
    return format_table(columns, ([record[name] for name in columns] for record in records))


def _format_explanations(records: list[StoredPredictionRecord]) -> str:
    return "\n\n".join(_format_explanation(record, is_detailed=len(records) == 1) for record in records)


def _format_explanation(record: StoredPredictionRecord, is_detailed: bool) -> str:
    """Format a prediction with its evidence sentence, and if `is_detailed` with the resources and rules it cites."""
    evidence = record["evidence"]
    confidence = f"confidence {record['confidence']:.2f}" + ("" if record["calibrated"] else ", uncalibrated")
    bounds = f", from {record['lower_bound']:g} to {record['upper_bound']:g}" if "lower_bound" in record else ""
    lines = [
        f"{record['rank']}. {record['value']}{bounds}  (<{record['predicate']}>, {confidence})",
        textwrap.fill(evidence["sentence"], LINE_WIDTH, initial_indent="   ", subsequent_indent="   "),
        f"   Prediction: {record['prediction']}",
    ]
    if is_detailed:
        lines += [
            f"   About: {record['subject']}",
            *(f"   Based on: {iri}" for iri in evidence["groundings"]),
            *(f"   Precedent: {iri}" for iri in evidence["precedents"]),
        ]
        for rule in evidence["rules"]:
            lines += [
                f"\n   Rule: {rule['text']} Holds in {rule['support']:,} of {rule['body_count']:,} places.",
                textwrap.indent(rule["sparql"], "     "),
            ]
    return "\n".join(lines)


@click.command("triage")
@click.argument("ticket", metavar="TEXT|FILE")
@click.option("--top", default=DEFAULT_MENU_SIZE, show_default=True, help="Number of templates and similar tickets.")
@click.option("--explain", is_flag=True, help="Include the evidence for each prediction.")
@click.option(
    "--format",
    "format_",
    type=click.Choice(_TRIAGE_FORMATS),
    help="[default: the extension of --output, or csv for a table and text for one ticket]",
)
@add_output_option
@add_store_option
@add_cluster_option
def triage_tickets(
    store: KGStore, ticket: str, top: int, explain: bool, format_: str | None, output: Path | None
) -> None:
    """Triage new service tickets.

    Predicts each ticket's complexity, the templates that fit it, and similar past tickets. Give the TEXT of one ticket,
    or a FILE (- for standard input): one ticket as .txt, .eml or .html, or a table of tickets. A table is written back
    with the predictions as added columns.
    """
    format_ = select_format(format_, output, _TRIAGE_FORMATS)
    is_file = Path(ticket).exists() and not Path(ticket).is_dir()  # it may be a named pipe
    source = read_input_file(Path(ticket)) if ticket == "-" else Path(ticket) if is_file else ticket
    # Triage also works without a store, by its built-in rules, but a store that the user named must exist.
    uses_store = store.path.exists() or str(store.path) != DEFAULT_STORE_PATH
    with (
        store.on_cluster(),
        open_triage_session(store.directory if uses_store else None, source) as (triager, tickets),
        open_output(output) as stream,
    ):
        format_ = format_ or ("text" if isinstance(tickets, str) else "csv")
        if format_ in ("csv", "xlsx"):
            (write_csv if format_ == "csv" else write_xlsx)(stream, *build_triage_table(triager, tickets, top, explain))
            for note in triager.notes:
                print_message(note)
            return
        answers = triager.triage_input(tickets, explain, top)
        if format_ == "text":
            text = replace_control_characters("\n\n".join(map(_format_triage_answer, answers)))
        elif format_ == "jsonl":
            text = "\n".join(map(json.dumps, answers))
        else:
            text = json.dumps(answers[0] if isinstance(tickets, str) else answers, indent=2)
        stream.write(f"{text}\n".encode())


def _format_triage_answer(answer: TriageAnswer | TriageError) -> str:
    lines = [f"Ticket {answer['id']}"] if answer["id"] else []
    if "error" in answer:
        return "\n".join([*lines, answer["error"]])
    complexity, criteria = answer["complexity"], answer["criteria"]
    criteria_line = (
        f"  readability {criteria['readability']}, anticipated effort {criteria['effort']}, "
        f"cognition {criteria['cognition']}"
    )
    lines += [
        f"Complexity: {complexity['value']}  (confidence {_format_confidence(complexity)})",
        *(_format_evidence(complexity) or [criteria_line]),
        *map(_indent_paragraph, criteria.get("rows", ())),
        answer["reason"],
    ]
    if answer["templates"]:
        lines.append("\nTemplate:" if answer["support"] == "template" else "\nMenu of templates:")
    for template in answer["templates"]:
        lines += [f"  {_format_confidence(template)}  {template['value']}", *_format_evidence(template)]
    is_detailed = answer["support"] == "menu and similar" or "rows" in criteria  # "rows" is --explain
    if answer["similar"] and is_detailed:
        lines += ["\nSimilar tickets:", *_format_similar_tickets(answer["similar"])]
    elif answer["similar"]:
        ticket_ids = ", ".join(str(similar["value"]) for similar in answer["similar"])
        lines.append(f"\nSimilar tickets: {ticket_ids}  (--explain shows their resolutions)")
    if answer["open_duplicates"]:
        lines += ["\nPossible duplicates that are open:", *_format_similar_tickets(answer["open_duplicates"])]
    return "\n".join([*lines, *(f"Note: {note}" for note in answer["notes"])])


def _format_similar_tickets(tickets: list[SimilarTicketRecord]) -> Iterator[str]:
    for ticket in tickets:
        yield f"  {_format_confidence(ticket)}  {ticket['value']}  {ticket['summary']}"
        resolution = [_indent_paragraph(f"Resolution: {ticket['resolution']}")] if ticket["resolution"] else []
        yield from _format_evidence(ticket) or resolution


def _format_confidence(prediction: PredictionRecord) -> str:
    return f"{prediction['confidence']:.2f}{'' if prediction.get('calibrated', True) else ', uncalibrated'}"


def _format_evidence(prediction: PredictionRecord) -> list[str]:
    return [_indent_paragraph(prediction["evidence"]["sentence"])] if "evidence" in prediction else []


def _indent_paragraph(text: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, initial_indent=" " * 8, subsequent_indent=" " * 8)
