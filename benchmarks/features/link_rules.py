"""The link method `rules`, without events, against AnyBURL: CPU time to train and to predict every test triple."""

from collections.abc import Sequence
from functools import partial

from benchmarks import inputs
from benchmarks.baselines.anyburl import REFERENCE_MRR, run_anyburl
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.link_questions import score_link_method
from benchmarks.resource_usage import run_kgstore

DATASETS = (inputs.MANUFACTURING, inputs.TRAFFIC, inputs.TREE_3, inputs.WN18RR, inputs.CODEX)
_MRR_TOLERANCE = 0.005
_MAX_CPU_RATIO = 0.5


def run_benchmarks(context: BenchmarkContext) -> None:
    """Compare at two time budgets. The feature `link-race` tries all of them."""
    context.run_on_inputs(
        partial(compare_with_anyburl, time_budgets=(8, 16)), real_size=DATASETS[:1], on_request=DATASETS[1:]
    )


def compare_with_anyburl(context: BenchmarkContext, time_budgets: Sequence[int]) -> None:
    """Measure `rules`, then run AnyBURL for each of `time_budgets` (seconds) until it is near its reference MRR."""
    context.build_demo_store()
    store, _ = context.load_store()
    training_usage = run_kgstore(store, "train", "link", "--method", "rules")
    scores, prediction_usage = score_link_method(context, store)
    target_mrr = round(REFERENCE_MRR[context.input_name] - _MRR_TOLERANCE, 3)
    context.record_result("MRR of rules", "", scores["mrr"], min_value=target_mrr)
    cpu_seconds, baselines, run_summaries = training_usage.cpu_seconds + prediction_usage.cpu_seconds, [], []
    for budget in time_budgets if context.anyburl_jar else ():
        assert context.anyburl_jar
        mrr, anyburl_seconds = run_anyburl(
            context.anyburl_jar, context.dataset_directory, budget, context.temp_directory
        )
        # Below the target MRR, the ratio is only an upper bound, which can show that the target is met but not missed.
        is_conclusive = mrr >= target_mrr or cpu_seconds <= _MAX_CPU_RATIO * anyburl_seconds
        baselines = [Baseline("AnyBURL", anyburl_seconds, _MAX_CPU_RATIO if is_conclusive else None)]
        run_summaries.append(f"{mrr:.3f} after {budget} s")
        if mrr >= target_mrr:
            break
    note = f"AnyBURL's MRR: {', '.join(run_summaries)}" if run_summaries else "--anyburl adds the baseline"
    context.record_result("train and predict", "CLI", cpu_seconds, *baselines, unit="CPU s", note=note)
