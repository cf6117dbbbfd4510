"""The comparison of `link-rules` on every data set, doubling AnyBURL's time budget until it reaches the target MRR."""

from functools import partial

from benchmarks.context import BenchmarkContext
from benchmarks.features.link_rules import DATASETS, compare_with_anyburl


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare with AnyBURL at budgets from 1 to 64 seconds."""
    context.run_on_inputs(partial(compare_with_anyburl, time_budgets=(1, 2, 4, 8, 16, 32, 64)), real_size=DATASETS)
