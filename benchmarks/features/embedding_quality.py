"""Quality of graph embeddings: ComplEx, event-enhanced learning (EKL) against TransE, and an embedding in the ranker.

`python -m benchmarks.events_paper` and `python -m benchmarks.activity_paper` print the papers' full comparisons.
"""

import numpy as np

from benchmarks import inputs, tasks
from benchmarks.context import Baseline, BenchmarkContext
from benchmarks.events_paper import VARIANTS, train_best_embedding
from benchmarks.features.embeddings import MAX_TRAINING_MEGABYTES
from benchmarks.link_datasets import read_link_dataset
from benchmarks.link_questions import list_graph_files, score_link_method
from benchmarks.quality import record_quality
from benchmarks.resource_usage import run_kgstore
from kgstore.completion.embeddings.runtime import require_libraries


def run_benchmarks(context: BenchmarkContext) -> None:
    """Run the three comparisons on their real data sets."""
    context.run_on_inputs(_evaluate_complex, real_size=(inputs.CODEX,))
    context.run_on_inputs(_evaluate_ekl, real_size=(inputs.MANUFACTURING, inputs.TRAFFIC, inputs.TREE_3))
    context.run_on_inputs(_evaluate_ensemble, real_size=(inputs.MANUFACTURING,))


def _evaluate_complex(context: BenchmarkContext) -> None:
    store, _ = context.load_store()
    usage = run_kgstore(store, "train", "link", "--method", "complex")
    context.record_result("train ComplEx", "CLI", usage, max_megabytes=MAX_TRAINING_MEGABYTES)
    scores, _ = score_link_method(context, store)
    record_quality(context, "ComplEx", scores, ("mrr", "hits@10", "ece", "brier_skill"), {"mrr": 0.45})


def _evaluate_ekl(context: BenchmarkContext) -> None:
    """Compare the EKL variant that is best on the validation triples with a TransE that has the same tuning budget."""
    require_libraries("torch", "pykeen")
    dataset = read_link_dataset(context.dataset_directory)
    embeddings = {
        name: train_best_embedding(dataset, *variant) for name, variant in VARIANTS.items() if name.startswith("ekl")
    }
    validator = dataset.create_validator(use_mean_rank=context.input is not inputs.TREE_3)
    best_name = max(embeddings, key=lambda name: validator(embeddings[name]))
    ekl_ranks = dataset.compute_test_ranks(embeddings[best_name])
    transe_ranks = dataset.compute_test_ranks(train_best_embedding(dataset, *VARIANTS["transe"]))
    if context.input is inputs.TREE_3:
        baseline = Baseline("TransE", np.mean(1 / transe_ranks), min_ratio=1)
        context.record_result("MRR of EKL", "", np.mean(1 / ekl_ranks), baseline, note=best_name)
    else:
        context.record_result(
            "mean rank of EKL", "", ekl_ranks.mean(), Baseline("TransE", transe_ranks.mean(), 0.8), note=best_name
        )


def _evaluate_ensemble(context: BenchmarkContext) -> None:
    store, _ = context.load_store(*list_graph_files(context))
    options = ("--method", "ranker", "--test", context.dataset_directory / "test.nt.gz")
    baseline_scores, baseline_usage = tasks.run_evaluate(context, store, "link", *options)
    scores, usage = tasks.run_evaluate(context, store, "link", *options, "--embedding", "ekl-full")
    context.record_result(
        "MRR of ranker with ekl-full",
        "",
        scores["ranker"]["mrr"],
        Baseline("without", baseline_scores["ranker"]["mrr"]),
    )
    context.record_result("evaluate ranker with ekl-full", "CLI", usage, Baseline("without", baseline_usage))
