"""Output of the commands. Results go to standard output or a file, and progress and messages to standard error."""

import json
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import click

from kgstore.text.table_output import format_table, replace_control_characters

LINE_WIDTH = 110


def print_message(message: str) -> None:
    """Print `message` to standard error, without control characters."""
    click.echo(replace_control_characters(message), err=True)


def print_result(result: str) -> None:
    """Print `result` to standard output, without control characters."""
    click.echo(replace_control_characters(result))


def print_json(result: object) -> None:
    """Print `result` to standard output as indented JSON."""
    click.echo(json.dumps(result, indent=2))


def print_formatted[T](result: T, format_: str, format_text: Callable[[T], str]) -> None:
    """Print `result` as indented JSON if `format_` is "json", and otherwise as the text `format_text(result)`."""
    if format_ == "json":
        print_json(result)
    else:
        print_result(format_text(result))


def format_records(records: Sequence[Mapping[str, object]]) -> str:
    """Format `records`, at least one and all with the same keys, as a table."""
    return format_table(list(records[0]), (list(record.values()) for record in records))


def select_format(requested_format: str | None, output: Path | None, formats: Sequence[str]) -> str | None:
    """Return `requested_format`, else the extension of `output` if it is one of `formats`, else None."""
    if requested_format == "xlsx" and output is None and sys.stdout.isatty():
        raise click.UsageError("--format xlsx cannot be shown in a terminal. Name a file with --output.")
    extension = output.suffix[1:].lower() if output else None
    return requested_format or (extension if extension in formats else None)


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Open `path` for writing, or standard output for None and "-". A regular file is replaced only on success."""
    if path is None or str(path) == "-" or (path.exists() and not path.is_file()):
        with click.open_file(path or "-", "wb") as stream:
            yield stream  # type: ignore[misc]
        return
    if not path.parent.is_dir():
        raise click.FileError(str(path), "its directory does not exist")
    path = path.resolve()  # so that a symbolic link's target is replaced, and not the link
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        with temporary_path.open("wb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
