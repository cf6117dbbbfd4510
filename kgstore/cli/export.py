"""The command `export`, which writes to a file or, with `--to`, publishes to another server."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from compression import zstd
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import click

from kgstore.api import KGStore
from kgstore.cli.options import FILE_PATH, add_store_option
from kgstore.cli.output import open_output, print_message
lazy from kgstore.facts.export import infer_export_format

_FILE_PARAMETERS = ("file", "format", "model", "log", "reifies")  # these do not apply to --to
_COMPRESSORS_BY_SUFFIX: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": partial(gzip.GzipFile, "", "wb", 6),
    ".bz2": partial(bz2.BZ2File, mode="wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb"),
    ".zst": partial(zstd.ZstdFile, mode="wb"),
}


@click.command("export")
@click.argument("file", required=False, type=FILE_PATH)
@click.option(
    "--format",
    metavar="FORMAT",
    help="nq, nt, ttl, trig, n3, rdf, jsonld, bpmn, pnml, xes or jsonocel. [default: the extension of FILE, or nq]",
)
@click.option("--model", metavar="NAME", help="Export this process model: its IRI, name, or COLLECTION/PATH.")
@click.option("--log", metavar="NAME", help="Export this event log as XES, or an object-centric one as OCEL.")
@click.option("--predictions", is_flag=True, help="Include the predictions, in their named graphs.")
@click.option("--reifies", is_flag=True, help="Include the predictions, each with an RDF 1.2 triple term.")
@add_store_option
@click.option("--to", "url", metavar="URL", help="Publish to this Graph Store Protocol endpoint, not to a file.")
@click.option("--graph", metavar="IRI|default", help="With --to: the graph to publish into.")
@click.option("--replace", is_flag=True, help="With --to: overwrite the graph if it is not empty.")
def export_data(
    store: KGStore, file: Path | None, url: str | None, graph: str | None, replace: bool, **options: Any
) -> None:
    """Export data as RDF, BPMN, PNML, XES or OCEL.

    Writes to FILE, or to standard output. The extension of FILE selects the format, and a further .gz, .bz2, .xz or
    .zst compresses it.
    """
    if url is not None:
        if click.ParameterSource.COMMANDLINE in map(click.get_current_context().get_parameter_source, _FILE_PARAMETERS):
            raise click.UsageError(
                "--to takes no FILE, and no options other than --graph, --replace and --predictions."
            )
        token = os.environ.get("KGSTORE_TO_TOKEN")
        triple_count = store.publish(url, graph, predictions=options["predictions"], replace=replace, token=token)
        print_message(f"Published {triple_count:,} triples.")
    elif graph is not None or replace:
        raise click.UsageError("--graph and --replace require --to.")
    else:
        open_compressor = _COMPRESSORS_BY_SUFFIX.get(file.suffix.lower()) if file else None
        if file and not options["format"]:
            uncompressed_file = file.with_suffix("") if open_compressor else file
            options["format"] = infer_export_format(uncompressed_file, options["model"], options["log"])
        with open_output(file) as output, (open_compressor or nullcontext)(output) as stream:
            store.export(stream, **options)
