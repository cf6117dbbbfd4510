"""Reproduce the comparison of "Event-enhanced learning for KG completion": TransE, TEKE_E and the six EKL variants.

    python -m benchmarks.events_paper ../shared/data [--parts overall seeds windows zero-shot] [--sets NAME ...]

As in the paper, early stopping and model selection use the mean rank on the validation triples. Every method has the
same budget: one single-threaded run for each point of the hyperparameter grid.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.link_datasets import LinkDataset, read_link_dataset
from benchmarks.resource_usage import format_process_usage
from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.parameters import ParameterValues, resolve_parameters
from kgstore.completion.embeddings.runtime import require_libraries
from kgstore.completion.links.holdout import sample_event_triples
from kgstore.mapping.iris import get_local_name
from kgstore.ml.metrics import compute_ranking_metrics
from kgstore.text.table_output import format_table
lazy from kgstore.completion.embeddings.trainer import run_training

_DATASETS = ("manufacturing", "traffic", "process-tree-2", "process-tree-3", "process-tree-5")
_GRID: tuple[ParameterValues, ...] = (
    {"batches": 500},
    {"batches": 500, "learning_rate": 0.05, "scale": 4.0},
    {"batches": 1000, "learning_rate": 0.05, "loss": "margin"},
)
_EKL_METHODS = ("ekl-full", "ekl-cause", "ekl-auto")
# The method and the parameters of each variant.
VARIANTS: dict[str, tuple[str, ParameterValues]] = {
    "transe": ("transe", {}),
    "teke": ("teke", {}),
    **{
        f"{method} {architecture}": (method, {"architecture": architecture})
        for architecture in ("shared", "combined")
        for method in _EKL_METHODS
    },
}
# These separate the effect of the event loss from that of the SVD initialisation, which the paper does not use.
_ABLATIONS: dict[str, tuple[str, ParameterValues]] = {
    "ekl-full shared, span=0": ("ekl-full", {"span": 0}),
    "ekl-full shared, alpha=0": ("ekl-full", {"alpha": 0}),
}
_WINDOW_SIZES = {"ekl-full": (3, 5, 7, 9), "ekl-cause": (2, 3, 4, 5), "ekl-auto": (2, 3, 4, 5)}


def train_best_embedding(
    dataset: LinkDataset,
    method: str,
    parameters: ParameterValues,
    grid: Sequence[ParameterValues] = _GRID,
    seed: int = 0,
) -> Embedding:
    """Train `method` with `parameters` at each point of `grid`, and return the run with the best validation rank."""
    validator = dataset.create_validator(use_mean_rank=True)
    runs = [
        run_training(
            dataset.data, resolve_parameters(method, {"patience": 3, **point, **parameters}), seed, "cpu", validator
        )
        for point in grid
    ]
    return max(runs, key=lambda run: run.mrr or 0).embedding


def _compute_mean_rank(
    dataset: LinkDataset,
    method: str,
    parameters: ParameterValues,
    grid: Sequence[ParameterValues] = _GRID,
    seed: int = 0,
) -> int:
    return round(dataset.compute_test_ranks(train_best_embedding(dataset, method, parameters, grid, seed)).mean())


def _print_table(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n{format_table(columns, rows)}", flush=True)


def _compare_variants(name: str, dataset: LinkDataset) -> None:
    variants = VARIANTS | (_ABLATIONS if name in ("manufacturing", "traffic", "process-tree-3") else {})
    embeddings = {variant: train_best_embedding(dataset, *arguments) for variant, arguments in variants.items()}
    ranks_by_variant = {variant: dataset.compute_test_ranks(embedding) for variant, embedding in embeddings.items()}
    variant_rows = [
        (
            variant,
            f"{embeddings[variant].parameters.loss} {embeddings[variant].parameters.learning_rate}",
            round(ranks.mean()),
            f"{ranks.mean() / ranks_by_variant['transe'].mean() - 1:+.0%}",
            *compute_ranking_metrics(ranks).values(),
        )
        for variant, ranks in ranks_by_variant.items()
    ]
    _print_table(
        name,
        ("method", "loss, rate", "mean rank", "against transe", "mrr", "hits@1", "hits@3", "hits@10"),
        variant_rows,
    )
    relations = np.tile(dataset.test[:, 1], 2)  # each triple is ranked in both directions
    relation_rows = [
        (
            get_local_name(dataset.data.relations[relation]),
            count // 2,
            *(round(ranks_by_variant[variant][relations == relation].mean()) for variant in VARIANTS),
        )
        for relation, count in zip(*np.unique(relations, return_counts=True), strict=True)
    ]
    _print_table(f"{name}: mean rank by relation", ("relation", "triples", *VARIANTS), relation_rows)


def _compare_seeds(name: str, dataset: LinkDataset) -> None:
    variants = ("transe", "ekl-auto combined")
    rows = [
        (seed, *(_compute_mean_rank(dataset, *VARIANTS[variant], seed=seed) for variant in variants))
        for seed in (1, 2, 3)
    ]
    _print_table(f"{name}: mean rank with other seeds", ("seed", *variants), rows)


def _compare_window_sizes(name: str, dataset: LinkDataset) -> None:
    rows = [
        (method, size, _compute_mean_rank(dataset, method, {"window": size}, _GRID[:1]))
        for method, sizes in _WINDOW_SIZES.items()
        for size in sizes
    ]
    _print_table(f"{name}: by window size, shared", ("method", "window", "mean rank"), rows)


def _evaluate_zero_shot(name: str, dataset: LinkDataset) -> None:
    """Hold out all triples of a sample of the event types, and vary the share of those that remains in the log."""
    data, rows, methods = dataset.data, [], ("transe", "teke", *_EKL_METHODS)
    full_data = replace(data, triples=np.vstack([data.triples, dataset.validation, dataset.test]))
    is_validation = np.repeat([False, True, False], [len(data.triples), len(dataset.validation), len(dataset.test)])
    for holdout_share in (0.1, 0.3, 0.5):
        rng = np.random.default_rng(0)
        is_test = np.isin(np.arange(len(is_validation)), sample_event_triples(full_data, holdout_share, rng))
        train, validation, test = (
            full_data.triples[mask] for mask in (~is_test & ~is_validation, ~is_test & is_validation, is_test)
        )
        unseen_entities = np.setdiff1d(test[:, ::2], full_data.triples[~is_test][:, ::2])
        unseen_events = rng.permutation(unseen_entities[data.event_counts[unseen_entities] > 0])
        for logged_share in (0.1, 0.5, 1.0):
            is_logged = ~np.isin(data.events, unseen_events[round(logged_share * len(unseen_events)) :])
            case_starts = np.unique(np.append(0, np.cumsum(is_logged))[data.case_starts])
            split = LinkDataset(
                replace(data, triples=train, events=data.events[is_logged], case_starts=case_starts), validation, test
            )
            mean_ranks = [_compute_mean_rank(split, method, {}, _GRID[:1]) for method in methods]
            rows.append((f"{holdout_share:.0%}", f"{logged_share:.0%}", *mean_ranks))
    _print_table(f"{name}: zero-shot mean rank, shared", ("events missing", "of them in the log", *methods), rows)


def main() -> None:
    """Print the tables of each part on the command line."""
    parts = {
        "overall": _compare_variants,
        "seeds": _compare_seeds,
        "windows": _compare_window_sizes,
        "zero-shot": _evaluate_zero_shot,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--sets", nargs="+", help="default: all for overall, traffic for seeds, otherwise manufacturing"
    )
    arguments = parser.parse_args()
    require_libraries("torch", "pykeen")
    for part in arguments.parts:
        for name in arguments.sets or {"overall": _DATASETS, "seeds": ["traffic"]}.get(part, _DATASETS[:1]):
            parts[part](name, read_link_dataset(arguments.data / "links" / name))
    print(f"\n{format_process_usage()}")


if __name__ == "__main__":
    main()
