"""The command `join`, which lists, adds and removes key joins."""

import click

from kgstore.api import KGStore
from kgstore.cli.options import add_format_option, add_store_option
from kgstore.cli.output import format_records, print_formatted, print_json, print_message, print_result
lazy from kgstore.mapping.joins.listing import describe_join


@click.group("join", invoke_without_command=True)
@add_format_option()
@add_store_option
@click.pass_context
def manage_joins(context: click.Context, store: KGStore, format_: str) -> None:
    """List, add or remove key joins.

    A key join links each record to the one that a column's value identifies. 'load' finds joins, and only suggests
    those that could be a coincidence. Without a command, this lists them.
    """
    if context.invoked_subcommand:
        if context.get_parameter_source("store") is click.ParameterSource.COMMANDLINE:
            context.find_root().params["store"] = str(store.path)
        return
    joins = store.joins()
    if format_ == "json":
        print_json(joins)
    elif joins:
        print_result(format_records([{**join, "coverage": f"{join['coverage']:.1%}"} for join in joins]))
    else:
        print_message("There are no joins. 'kgstore join add FROM TO' adds one.")


@manage_joins.command("add")
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@add_format_option("text")
@add_store_option
def add_join(store: KGStore, source: str, target: str, format_: str) -> None:
    """Link each record to the one that has its value of FROM in TO.

    Both are SET.COLUMN, such as 'incidents.configuration item' and assets.id; or they are a log and a model.
    """
    print_formatted(store.add_join(source, target), format_, describe_join)


@manage_joins.command("remove")
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
@add_format_option("text")
@add_store_option
def remove_join(store: KGStore, source: str, target: str, format_: str) -> None:
    """Remove a join and its links, or dismiss a suggestion. No later load restores it."""
    print_formatted(store.remove_join(source, target), format_, describe_join)
