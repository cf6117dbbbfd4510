"""The commands that start the server: `serve`, and `demo`, which first builds a store from the sample data."""

import tempfile
import textwrap
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

import click

from kgstore.api import KGStore
from kgstore.cli.complete import describe_completion
from kgstore.cli.options import Command, add_store_option, resolve_store_path
from kgstore.cli.output import LINE_WIDTH, print_message, print_result
from kgstore.server.settings import ServerSettings, get_environment_variable_name
from kgstore.text.messages import format_flag
lazy from kgstore.demo import build_demo_store, iter_example_predictions
lazy from kgstore.server.run import run_server


def _add_server_options(command: Command) -> Command:
    """Add an option to `command` for each field of `ServerSettings`."""
    for setting in reversed(fields(ServerSettings)):
        command = click.option(
            format_flag(setting.name),
            type=setting.metadata["type"],
            is_flag=setting.metadata["type"] is bool,
            multiple=setting.default == (),
            default=setting.default,
            show_default=bool(setting.default),
            envvar=get_environment_variable_name(setting.name),
            metavar=setting.metadata["metavar"],
            help=setting.metadata["help"],
        )(command)
    return command


@click.command("serve", epilog="Each option has an environment variable: --max-request is KGSTORE_MAX_REQUEST.")
@_add_server_options
@add_store_option
def serve_store(store: KGStore, **options: Any) -> None:
    """Serve the store over HTTP.

    The web pages are at /, SPARQL at /sparql, the Graph Store Protocol at /store, and the JSON API under /api.
    """
    run_server(store, ServerSettings(**options), print_message)


@click.command("demo")
@click.option("--serve/--no-serve", "should_serve", default=True, help="Serve the store afterwards.")
@click.option("--port", type=int, default=7878, show_default=True, help="The port to serve on.")
@click.option(
    "--store", metavar="DIR", envvar="KGSTORE_STORE", help="Keep the store here. [default: a temporary directory]"
)
@click.pass_context
def run_demo(context: click.Context, should_serve: bool, port: int, store: str | None) -> None:
    """Load the sample data, store predictions for it, and serve the result."""
    with ExitStack() as cleanup:
        path = resolve_store_path(context, store) or cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="kgstore-demo-")
        )
        demo_store = KGStore(path)
        for outcome in build_demo_store(demo_store):
            print_message(describe_completion(outcome))
        for task, subject, value, confidence, evidence in iter_example_predictions(demo_store):
            print_result(f"\n{task}: for {subject}\n  {value}  (confidence {confidence:.2f})")
            print_result(textwrap.indent(textwrap.fill(evidence, LINE_WIDTH - 2), "  "))
        if should_serve:
            context.invoke(serve_store, store=demo_store, port=port, write=True)
