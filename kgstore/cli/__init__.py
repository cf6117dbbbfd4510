"""The `kgstore` command. Its modules parse arguments and print results; the API and the jobs do the work."""

import atexit
import gc
import logging
import os
import sys

import click

from kgstore.cli import complete, export, join, load, maintenance, predict, query, review, serve, token
from kgstore.cli.group import CommandGroup
from kgstore.cli.options import STORE_HELP
from kgstore.cli.output import print_message
from kgstore.errors import KgstoreError
from kgstore.runtime.cache import redirect_temporary_files

_COMMAND_MODULES = (complete, export, load, maintenance, predict, query, review, serve)


@click.group(
    cls=CommandGroup,
    commands=[value for module in _COMMAND_MODULES for value in vars(module).values() if type(value) is click.Command],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="kgstore")
@click.option("--store", metavar="DIR", help=STORE_HELP)
def cli(store: str | None) -> None:
    """A knowledge-graph store for business processes, with calibrated and explained predictions.

    To try it on sample data, run 'kgstore demo'.
    """


cli.add_command(join.manage_joins)
cli.add_command(token.manage_tokens)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_message(self.format(record))


def main() -> None:
    """Run the command in `sys.argv`. An expected failure prints one message and exits with status 1."""
    # Collecting garbage less often, and not at all on exit, saves a quarter of the time of a command that uses numba.
    gc.set_threshold(10_000, 10, 50)
    atexit.register(gc.freeze)
    logger = logging.getLogger("kgstore")
    logger.addHandler(_MessageHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        with redirect_temporary_files():
            cli(prog_name="kgstore")
    except KgstoreError as error:
        print_message(f"Error: {error}")
        sys.exit(1)
    except OSError as error:
        location = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
        print_message(f"Error: {location}{error.strerror or error}")
        sys.exit(1)
