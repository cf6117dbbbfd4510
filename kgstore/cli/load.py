"""The commands that add data to a store: `load`, and `discover`, which derives process models from its event logs."""

from pathlib import Path

import click

from kgstore.api import KGStore
from kgstore.cli.options import Command, add_cluster_option, add_format_option, add_store_option
from kgstore.cli.output import print_json, print_result
from kgstore.completion.cases.spec import NOISE_OPTION
from kgstore.mining import DEFAULT_MAX_ACTIVITIES

# Maps the ROLE of each option --ROLE-column to the rest of its help text.
_COLUMN_ROLES = {
    "case": "that identifies an event's case",
    "activity": "that names an event's activity. Repeat the option to join several columns",
    "time": "with an event's timestamp",
    "start": "with the time at which a step started. It stands in for the missing end of a running step",
    "order": "with a number that orders events of equal time",
    "resource": "with the person or system that performed an event",
    "lifecycle": "with an event's lifecycle transition, such as start or complete",
    "connector": "with the connector that automates a step",
    "window": "with the window title of a recorded step",
    "application": "with the application of a recorded step",
    "id": "that identifies a ticket or a row",
    "summary": "with a ticket's summary",
    "description": "with the description of a ticket or a recorded step",
    "template": "to predict as a ticket's template, such as its assignment group",
    "effort": "with the hours spent on a ticket",
    "complexity": "with a ticket's complexity class",
    "type": "with a ticket's type",
    "priority": "with a ticket's priority",
    "project": "with a ticket's project or repository",
    "reporter": "with the person who raised a ticket",
    "status": "with a ticket's status",
    "created": "with the time at which a ticket was created",
    "updated": "with the time at which a ticket was last updated",
    "resolved": "with the time at which a ticket was resolved",
    "resolution": "that says how a ticket was resolved",
    "duplicates": "with the ids of a ticket's duplicates",
}


def _add_column_options(command: Command) -> Command:
    for role, text in reversed(_COLUMN_ROLES.items()):
        command = click.option(f"--{role}-column", metavar="NAME", multiple=True, help=f"The column {text}.")(command)
    return command


@click.command("load")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--name", help="The collection to load into. [default: the name of each path]")
@click.option("--as", "format", metavar="FORMAT", help="Read the files in this format. [default: detected]")
@click.option("--class", "class_", metavar="NAME_OR_IRI", help="The class of a table's rows. [default: its name]")
@click.option("--graph", metavar="IRI", help="The named graph to load RDF into. [default: the default graph]")
@click.option("--replace", is_flag=True, help="Overwrite a loaded file of the same name, even if most of it differs.")
@click.option("--append", is_flag=True, help="Add new events to a loaded log. For other data, keep the old and new.")
@click.option("--sync", is_flag=True, help="Also remove the models and rows that are not among these files.")
@click.option("--skip-bad", is_flag=True, help="Load the valid files even if others are invalid, and list those.")
@click.option("--dry-run", is_flag=True, help="Show how each file would be read, and change nothing.")
@_add_column_options
@click.option(
    "--closed-when",
    metavar="CONDITION",
    multiple=True,
    help="What makes a ticket closed: STATUS,STATUS or COLUMN=VALUE or COLUMN=*. [default: the usual statuses]",
)
@click.option("--effort-unit", metavar="second|minute|hour|day", help="The unit of efforts that are plain numbers.")
@click.option("--hours-per-day", type=float, metavar="HOURS", help="The length of a day in an effort such as 2d 4h.")
@click.option(
    "--classifier",
    metavar="NAME",
    help="The XES classifier that names the activities: a declared name, or attribute keys. "
    "[default: the first that the log declares]",
)
@click.option("--date-order", metavar="dmy|mdy|ymd", help="The order of day, month and year in a date like 03/04/24.")
@click.option("--date-language", metavar="CODE", help="The language of month names, such as pl. [default: detected]")
@click.option("--timezone", metavar="ZONE", help="The time zone of timestamps without one, such as Europe/Berlin.")
@click.option("--case-gap", metavar="LENGTH", help="With no case column, start a new case after a pause such as 30min.")
@click.option("--case-window", metavar="LENGTH", help="With no case column, make one case of each period, such as 1d.")
@click.option("--encoding", help="The text encoding of a table. [default: detected]")
@click.option("--sheet", help="The sheet to read from a workbook.")
@click.option("--drop", metavar="COLUMN", multiple=True, help="Do not load this column.")
@click.option("--keep", metavar="COLUMN", multiple=True, help="Load only these columns and the required ones.")
@click.option("--pseudonymise", metavar="COLUMN", multiple=True, help="Replace each value with a stable pseudonym.")
@click.option("--mask/--no-mask", default=None, help="Mask e-mail addresses, phone numbers and typed text.")
@click.option("--forget-options", is_flag=True, help="Ignore the options saved from the collection's earlier loads.")
@click.option("--revive", is_flag=True, help="Also load records that 'remove --purge' erased.")
@click.option("--base", metavar="IRI", help="The prefix of the IRIs that kgstore creates. Only for a new store.")
@add_format_option("text")
@add_store_option
@add_cluster_option
def load_files(store: KGStore, paths: tuple[Path, ...], base: str | None, format_: str, **options: object) -> None:
    """Load process models, event logs, tickets, other tables or RDF.

    PATHS are files, directories, archives, or - for standard input. The kind of each file is detected from its content.
    If one is invalid, nothing is loaded. Files are loaded into a named collection, which saves these options for its
    later loads.
    """
    summary = KGStore(store.path, base, store.cluster).load(*paths, **options)
    if format_ == "json":
        print_json(summary.to_json())
    else:
        print_result(str(summary))


@click.command("discover")
@click.argument("log", required=False)
@click.option("--name", help="The name of the model. [default: the name of the log]")
@click.option("--noise", type=float, default=NOISE_OPTION.default, show_default=True, help=NOISE_OPTION.help)
@click.option(
    "--activities",
    default=DEFAULT_MAX_ACTIVITIES,
    show_default=True,
    help="Maximum number of activities in the model. The most frequent are used.",
)
@add_store_option
def discover_models(store: KGStore, log: str | None, name: str | None, noise: float, activities: int) -> None:
    """Discover and store a process model from each event log.

    LOG selects one log by its name, file, collection or IRI.
    """
    for model in store.discover(log, name, noise, activities):
        quality = model.quality
        precision = "" if quality.precision is None else f", precision {quality.precision:.3f}"
        print_result(
            f"{model.name}: {quality.activities:,} activities from {quality.cases:,} cases; "
            f"fitness {quality.fitness:.3f}{precision}.\n  {model.iri}"
        )
