"""The commands that inspect and maintain a store.

They are `info`, `history`, `remove`, `rollback`, `compact`, `backup`, `restore` and `validate`.
"""

from dataclasses import asdict
from pathlib import Path

import click

from kgstore.api import KGStore
from kgstore.cli.options import add_format_option, add_store_option
from kgstore.cli.output import format_records, print_formatted, print_json, print_message, print_result
from kgstore.text.messages import format_count
lazy from kgstore.results import StoreInfo
lazy from kgstore.validation import Problem

_MAX_PRINTED_PROBLEMS = 30


@click.command("info")
@add_format_option()
@add_store_option
def show_info(store: KGStore, format_: str) -> None:
    """Show what is loaded and which tasks are trained.

    A task's model is stale if the data that it was trained on has changed.
    """
    print_formatted(store.info(), format_, _format_info)


def _format_info(info: StoreInfo) -> str:
    counts = ", ".join(f"{count:,} {name}" for name, count in info["counts"].items() if count)
    lines = [
        f"{info['path']}: generation {info['generation']}, written {info['written']}, format {info['format']}",
        f"IRIs start with {info['base']}" + (f"\nHolds {counts}." if counts else ""),
        "\n" + format_records(info["collections"])
        if info["collections"]
        else "Nothing is loaded. Add files with 'kgstore load'.",
    ]
    task_rows = [
        {key: value for key, value in task.items() if key != "stale"}
        | {"calibrated": "yes" if task["calibrated"] else "no", "model": "stale" if task["stale"] else "current"}
        for task in info["tasks"]
    ]
    if task_rows:
        lines.append("\n" + format_records(task_rows))
    if any(task["stale"] for task in info["tasks"]) or (info["collections"] and not info["tasks"]):
        lines.append("\nRun 'kgstore complete' to bring the predictions up to date.")
    return "\n".join(lines)


@click.command("history")
@add_format_option()
@add_store_option
def show_history(store: KGStore, format_: str) -> None:
    """List the store's recent generations.

    Every write creates a generation, to which 'rollback' can return. The last one listed is the current one.
    """
    print_formatted(store.history(), format_, format_records)


@click.command("remove")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--older-than",
    metavar="AGE",
    help="Remove only closed tickets and cases that ended before this date, or longer ago than an age such as 90d.",
)
@click.option("--purge", is_flag=True, help="Erase the data and the store's whole history. This cannot be undone.")
@click.option("--dry-run", is_flag=True, help="Show what would be removed, and change nothing.")
@add_store_option
def remove_data(store: KGStore, names: tuple[str, ...], older_than: str | None, purge: bool, dry_run: bool) -> None:
    """Remove collections, files, tickets, cases, rows or models.

    NAME is a collection, COLLECTION/PATH, an IRI, the id of a ticket, case or row, or the name of a process model. The
    id of a ticket and its case names both. If an id or name occurs in several collections, write COLLECTION/ before it.
    With no NAME, --purge erases the data that was removed or replaced earlier, which the history still contains.
    """
    removal = store.remove(*names, older_than=older_than, purge=purge, dry_run=dry_run)
    counts = ", ".join(format_count(count, plural.removesuffix("s")) for plural, count in removal.counts.items())
    if removal.undated:
        print_message(f"{removal.undated:,} tickets and cases have no timestamp, so they are not removed.")
    if removal.still_open:
        print_message(f"Kept {format_count(removal.still_open, 'open ticket')} of that age.")
    if not counts and older_than:
        print_message("Nothing ended that long ago, so nothing was changed.")
    elif dry_run:
        print_message(f"This would {'erase' if purge else 'remove'} {counts or 'the history'}. Nothing was changed.")
    elif purge:
        erased = f"{counts} and the store's history" if counts else "the store's history"
        print_message(f"Erased {erased}. Backups and exported files still contain the data.")
        if removal.untrained:
            tasks = ", ".join(removal.untrained)
            print_message(f"Also erased the trained models and predictions of {tasks}. Run 'kgstore complete' again.")
    else:
        print_message(f"Removed {counts}. 'kgstore rollback' undoes this. To erase it from the history, use --purge.")


@click.command("rollback")
@click.argument("generation", type=int, required=False)
@add_store_option
def roll_back_store(store: KGStore, generation: int | None) -> None:
    """Undo the last write, or return to GENERATION.

    'kgstore history' lists the generations.
    """
    print_message(f"The store again has the content of generation {store.rollback(generation)}.")


@click.command("compact")
@add_store_option
def compact_store(store: KGStore) -> None:
    """Compact the database, to speed up queries after large loads.

    'train', 'complete' and 'serve' do this when it is needed.
    """
    print_message("Compacted the store." if store.compact() else "The store is compact already.")


@click.command("backup")
@click.argument("directory", type=click.Path(path_type=Path))
@add_store_option
def back_up_store(store: KGStore, directory: Path) -> None:
    """Copy the store to a new directory.

    The copy is itself a store, and contains only the current generation.
    """
    print_message(f"Copied generation {store.backup(directory)} to {directory}.")


@click.command("restore")
@click.argument("directory", type=click.Path(path_type=Path))
@add_store_option
def restore_store(store: KGStore, directory: Path) -> None:
    """Replace the store's content with a backup.

    'kgstore rollback' undoes this.
    """
    print_message(f"Restored {directory} into {store.restore(directory).path}.")


@click.command("validate")
@click.option("--reason", is_flag=True, help="Also check OWL consistency, with the HermiT reasoner. Requires Java.")
@add_format_option("text")
@add_store_option
def validate_store(store: KGStore, reason: bool, format_: str) -> None:
    """Check the data and the predictions against the SHACL shapes: those of kgstore, and those that you loaded.

    Exits with status 1 if there are problems.
    """
    report = store.validate(reason)
    if format_ == "json":
        print_json({"valid": report.valid, **asdict(report)})
    else:
        success_message = (
            "The other shapes have no violations." if report.unchecked else "The data conforms to the shapes."
        )
        for cause in report.unchecked:
            print_result(f"Not checked: {cause}")
        _print_problems(report.violations, success_message)
        if report.contradictions is not None:
            _print_problems(report.contradictions, "The data is consistent with the ontology.")
    for note in report.notes:
        print_message(note)
    if not report.valid:
        counts = {
            "violation": sum(problem.count for problem in report.violations),
            "contradiction": sum(problem.count for problem in report.contradictions or ()),
            "unchecked shape": len(report.unchecked),
        }
        totals = (format_count(count, noun) for noun, count in counts.items() if count)
        raise click.ClickException(f"Found {' and '.join(totals)}.")


def _print_problems(problems: list[Problem], success_message: str) -> None:
    if not problems:
        print_result(success_message)
    for problem in problems[:_MAX_PRINTED_PROBLEMS]:
        print_result(problem.message)
        for example in problem.examples:
            print_result(f"  {example.focus}" + (f" has {example.value}" if example.value else ""))
        if omitted_count := problem.count - len(problem.examples):
            print_result(f"  and {omitted_count:,} more")
    if omitted_count := len(problems[_MAX_PRINTED_PROBLEMS:]):
        print_result(f"There are {omitted_count:,} more kinds of problem. --format json lists all of them.")
