"""Decorators for the options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from kgstore.api import KGStore
from kgstore.completion.registry import TASKS, get_all_options
from kgstore.text.messages import format_flag

type Command = Callable[..., Any]

DEFAULT_STORE_PATH = "store.kgstore"
STORE_HELP = f"The store's directory. [default: $KGSTORE_STORE, or ./{DEFAULT_STORE_PATH}]"
FILE_PATH = click.Path(path_type=Path, dir_okay=False)

# "\b" stops click from rewrapping the paragraph.
TASK_LIST_HELP = "\b\nTasks and their methods (the first is the default):\n" + "\n".join(
    f"  {spec.name}: {spec.summary}\n      {', '.join(spec.methods)}" for spec in TASKS.values()
)

add_output_option = click.option("-o", "--output", type=FILE_PATH, help="Write to this file, not to standard output.")


def add_format_option(default: str = "table") -> Callable[[Command], Command]:
    """Return a decorator that adds `--format`, passed as `format_`: the human-readable `default`, or json."""
    choices = click.Choice((default, "json"))
    return click.option("--format", "format_", type=choices, default=default, show_default=True, help="Output format.")


def resolve_store_path(context: click.Context, value: str | None) -> str | None:
    """Return the `--store` after the command (`value`), else the one before it, else `$KGSTORE_STORE`, else None."""
    is_explicit = context.get_parameter_source("store") is click.ParameterSource.COMMANDLINE
    return value if is_explicit else context.find_root().params.get("store") or value


def add_store_option(command: Command) -> Command:
    """Add `--store` to `command`, which receives a `KGStore` as `store`."""
    return click.option(
        "--store",
        metavar="DIR",
        envvar="KGSTORE_STORE",
        help=STORE_HELP,
        callback=lambda context, _, value: KGStore(resolve_store_path(context, value) or DEFAULT_STORE_PATH),
    )(command)


def add_cluster_option(command: Command) -> Command:
    """Add `--cluster` to `command`, and set it on the command's `store`. Must be the innermost decorator."""

    @click.option(
        "--cluster",
        metavar="ADDRESS",
        envvar="KGSTORE_CLUSTER",
        help="Compute on the workers of this Dask scheduler. [default: $KGSTORE_CLUSTER, or this machine's cores]",
    )
    @wraps(command)
    def run_with_cluster(store: KGStore, cluster: str | None, **options: object) -> None:
        store.cluster = cluster
        command(store, **options)

    return run_with_cluster


def add_task_options(command: Command) -> Command:
    """Add the options of all registered tasks to `command`. One that the user omits is passed as None."""
    for option in reversed(get_all_options().values()):
        flag = format_flag(option.name)
        help_text = option.help + ("" if option.default in (None, []) else f" [default: {option.default}]")
        if option.type is bool:
            command = click.option(f"{flag}/--no-{flag[2:]}", default=None, help=help_text)(command)
        else:
            command = click.option(
                flag,
                option.name,
                type=option.type,
                multiple=option.repeatable,
                help=help_text,
                callback=lambda _context, _parameter, value: None if value == () else value,
            )(command)
    return command
