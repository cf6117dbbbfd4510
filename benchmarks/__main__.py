"""The command `python -m benchmarks`, which runs the modules of `benchmarks.features` and prints a report."""

import sys
import tempfile
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import click

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.measurements import SIZES, read_measurements
from benchmarks.report import format_report

DEFAULT_FEATURES = (
    "startup",
    "loading",
    "joins",
    "endpoint",
    "pages",
    "activity",
    "links",
    "link-rules",
    "entailment",
    "next-event",
    "connectors",
    "alignments",
    "tickets",
    "fields",
    "upkeep",
    "weekly",
    "embeddings",
)
SLOW_FEATURES = (
    "first-run",
    "four-weeks",
    "process-graphs",
    "log-values",
    "activity-ablation",
    "connector-studies",
    "link-race",
    "embedding-quality",
    "cluster",
    "link-confidence",
    "confidence",
    "graph-features",
)
_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)
_DIRECTORY = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)


@click.command(
    epilog=f"Default features: {', '.join(DEFAULT_FEATURES)}. "
    f"Slow features, which run only when named: {', '.join(SLOW_FEATURES)}."
)
@click.argument("data_directory", type=_DIRECTORY, metavar="DATA")
@click.argument("features", nargs=-1, type=click.Choice(DEFAULT_FEATURES + SLOW_FEATURES), metavar="[FEATURE]...")
@click.option("--size", "sizes", multiple=True, type=click.Choice(SIZES), help="Input size. Repeatable. [default: all]")
@click.option(
    "--input", "input_names", multiple=True, type=click.Choice(inputs.NAMES), help="Use only this input. Repeatable."
)
@click.option(
    "--anyburl", "anyburl_jar", type=_FILE, metavar="JAR", help="The AnyBURL 23-1 jar, the link rules' baseline."
)
@click.option(
    "--json", "results_path", type=_FILE, help="Append measurements to this JSON Lines file, and report the whole file."
)
@click.option("--report-only", is_flag=True, help="Report the --json file without running any benchmark.")
@click.option(
    "--work", "work_directory", type=_DIRECTORY, help="Directory for temporary files and cached generated inputs."
)
def main(
    data_directory: Path,
    features: tuple[str, ...],
    sizes: tuple[str, ...],
    input_names: tuple[str, ...],
    anyburl_jar: Path | None,
    results_path: Path | None,
    report_only: bool,
    work_directory: Path | None,
) -> None:
    """Benchmark kgstore's features against their baselines, on the public data sets in the directory DATA.

    The exit status is 1 if a benchmark failed. A missed target is reported, and does not change the exit status.
    """
    if anyburl_jar and not anyburl_jar.is_file():
        raise click.BadParameter(f"the file {anyburl_jar} does not exist", param_hint="--anyburl")
    with tempfile.TemporaryDirectory(prefix="kgstore-benchmark-", dir=work_directory) as run_directory:
        context = BenchmarkContext(
            data_directory=data_directory,
            run_directory=Path(run_directory),
            generated_directory=Path(work_directory or run_directory, "inputs"),
            results_path=results_path or Path(run_directory, "measurements.jsonl"),
            selected_inputs=input_names,
            anyburl_jar=anyburl_jar,
        )
        context.results_path.touch()
        for size in () if report_only else sizes or SIZES:
            for feature in features or DEFAULT_FEATURES:
                _run_feature(replace(context, feature=feature, size=size))
        measurements = read_measurements(context.results_path)
    click.echo(format_report(measurements))
    sys.exit(any(measurement.value is None for measurement in measurements))


def _run_feature(context: BenchmarkContext) -> None:
    start_time = time.perf_counter()
    with context.catch_failure():
        import_module(f"benchmarks.features.{context.feature.replace('-', '_')}").run_benchmarks(context)
    click.echo(f"== {context.feature}, {context.size}: {time.perf_counter() - start_time:.0f} s", err=True)


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
