"""The commands `query` and `update`."""

import sys
from pathlib import Path
from typing import Any

import click

from kgstore.api import KGStore
from kgstore.cli.options import Command, add_output_option, add_store_option
from kgstore.cli.output import open_output, print_result, select_format
from kgstore.text.table_output import format_table
lazy from kgstore.jobs.local import write_query_results
lazy from kgstore.sparql.named_queries import bind_parameters, decode_query, load_named_queries, resolve_query_text

_FORMATS = ("table", "json", "xml", "csv", "tsv", "ttl", "nt", "rdf", "jsonld")


def _parse_bindings(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    bindings: dict[str, list[str]] = {}
    for name, separator, value in (pair.partition("=") for pair in pairs):
        if not separator:
            raise click.BadParameter(f"expected NAME=VALUE, got {name!r}")
        bindings.setdefault(name, []).append(value)
    return bindings


def add_sparql_options(command: Command) -> Command:
    """Add the options that `query` and `update` share, which are passed as the keyword arguments of `KGStore.query`."""
    options = (
        click.option(
            "-b",
            "--bind",
            multiple=True,
            metavar="NAME=VALUE",
            callback=_parse_bindings,
            help="Set a parameter, which the query declares as VALUES ?NAME { ... }.",
        ),
        click.option(
            "--infer", is_flag=True, help="Query the confidently predicted triples together with the loaded data."
        ),
        click.option("--entail", is_flag=True, help="Also query what your ontology entails, under OWL 2 RL."),
        click.option("--strict-dataset", is_flag=True, help="Exclude your named graphs from the default graph."),
        click.option("--allow-service", multiple=True, metavar="URL", help="Allow SERVICE to call this endpoint."),
        click.option(
            "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="[default: no limit]"
        ),
        click.option("--memory", type=click.IntRange(1), metavar="MB", help="[default: half of the machine's memory]"),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command("query")
@click.argument("source", metavar="[SPARQL|FILE|NAME]", required=False)
@click.option("--format", "format_", type=click.Choice(_FORMATS), help="[default: the extension of --output, or table]")
@add_output_option
@click.option("--show", is_flag=True, help="Print the query instead of running it.")
@add_sparql_options
@add_store_option
def run_query(
    store: KGStore, source: str | None, format_: str | None, output: Path | None, show: bool, **options: Any
) -> None:
    """Run a SPARQL query.

    The argument is the query's text, a file (- for standard input), or the name of a query that comes with kgstore.
    With no argument, lists those named queries.
    """
    if source is None:
        rows = [(query.name, " ".join(query.parameters), query.summary) for query in load_named_queries().values()]
        print_result(format_table(("name", "parameters", "description"), rows))
        return
    sparql = decode_query(sys.stdin.buffer.read()) if source == "-" else resolve_query_text(source)
    if show:
        print_result(bind_parameters(sparql, options["bind"]).rstrip())
        return
    format_ = select_format(format_, output, _FORMATS) or "table"
    with open_output(output) as stream:
        write_query_results(store.directory, sparql, format_, stream, **options)


@click.command("update")
@click.argument("source", metavar="SPARQL|FILE")
@add_sparql_options
@add_store_option
def run_update(store: KGStore, source: str, **options: Any) -> None:
    """Change facts with a SPARQL update, all or nothing.

    The argument is the update's text, or a file (- for standard input). 'kgstore rollback' undoes it.
    """
    result = store.update(decode_query(sys.stdin.buffer.read()) if source == "-" else source, **options)
    print_result(f"Triples: {result.inserted_count:,} inserted, {result.deleted_count:,} deleted.")
