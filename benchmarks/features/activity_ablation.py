"""Ablation of the activity ranker: its MRR on the validation drafts without each group of features.

A *draft* is an unfinished process model with one unlabelled node. Its *precedents* are the repository's nodes with a
similar context, which an attention network weights.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import read_answers, read_content
from kgstore import KGStore
from kgstore.completion.activity import attention, ranker
from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.features import FEATURE_GROUP_COLUMNS, SOURCE_COLUMNS, FeatureExtractor
from kgstore.completion.activity.index import RepositoryIndex
from kgstore.completion.activity.method import MAX_CONTEXT_NODES
from kgstore.completion.activity.questions import read_drafts
from kgstore.completion.activity.repository import read_repository
from kgstore.completion.fitted import Fitted
from kgstore.ml.arrays import Arrays
from kgstore.text.labels import compute_label_key

_ABLATED_GROUPS = ("composed", "repeat", "rules", "wording", "use")


def run_benchmarks(context: BenchmarkContext) -> None:
    """Run the ablation on each real repository."""
    context.run_on_inputs(_run_ablation, real_size=(inputs.HDBPMN, inputs.CAMUNDA, inputs.MIXED))


def _run_ablation(context: BenchmarkContext) -> None:
    store, _ = context.load_store(context.dataset_directory / "train.jsonl.gz")
    with KGStore(store).directory.open_snapshot() as snapshot:
        arrays, holdouts, training_queries = ranker.prepare_tree_training(read_repository(snapshot), 0)
    fitted, drafts = Fitted(arrays), _read_validation_drafts(context.dataset_directory)
    extractor = FeatureExtractor(fitted, RepositoryIndex(fitted))
    queries = list(_iter_query_groups(extractor, fitted.get_arrays("attention"), drafts))
    untrained_queries = list(_iter_query_groups(extractor, attention.initialize_network(0), drafts))
    for metric, variant in (("precedents, fixed weights", untrained_queries), ("precedents, learned weights", queries)):
        context.record_result(metric, "", _compute_mrr({}, _remove_features(variant, "composed", "repeat")))
    for metric, groups in {"the whole ranker": [], **{f"without {name}": [name] for name in _ABLATED_GROUPS}}.items():
        trees, trials = ranker.train_cross_validated_trees(holdouts, _remove_features(training_queries, *groups), 0)
        holdout_mrr = np.mean([1 / (trial.correct.argmax() + 1) * trial.correct.any() for trial in trials])
        mrr = _compute_mrr(trees, _remove_features(queries, *groups))
        context.record_result(metric, "", mrr, note=f"cross-validated: {holdout_mrr:.3f}")


def _read_validation_drafts(directory: Path) -> list[tuple[Draft, str]]:
    questions = read_drafts(read_content(directory / "valid.jsonl.gz"))
    answers = read_answers(directory / "valid-answers.jsonl.gz")
    return [(question.query, answers[str(question.id)]) for question in questions if isinstance(question.query, Draft)]


def _iter_query_groups(
    extractor: FeatureExtractor, network: Arrays, drafts: Sequence[tuple[Draft, str]]
) -> Iterator[ranker.QueryGroup]:
    """Yield the feature matrix of each draft's candidates, and the mask of the correct ones."""
    view = extractor.create_view(extractor.index.model_weights)
    for full_draft, answer in drafts:
        draft = full_draft.select_nearest_nodes(MAX_CONTEXT_NODES)
        candidates = extractor.build_candidates(draft, view, extractor.find_precedents(draft, view), network)
        texts = [*(extractor.index.label_names[label] for label in candidates.labels), *candidates.new_texts]
        yield (
            candidates.features,
            np.array([compute_label_key(text) == compute_label_key(answer) for text in texts], dtype=bool),
        )


def _remove_features(queries: Sequence[ranker.QueryGroup], *groups: str) -> list[ranker.QueryGroup]:
    """Set the feature `groups` to zero, and drop the candidates that only those groups proposed."""
    ablated_queries = []
    for features, is_correct in queries:
        features = features.copy()
        for group in groups:
            features[:, FEATURE_GROUP_COLUMNS[group]] = 0
        has_source = features[:, SOURCE_COLUMNS].any(axis=1)
        ablated_queries.append((features[has_source], is_correct[has_source]))
    return ablated_queries


def _compute_mrr(trees: Arrays, queries: Sequence[ranker.QueryGroup]) -> float:
    """Return the mean reciprocal rank, counting only the top 10 candidates."""
    top_hits = [is_correct[ranker.rank_candidates(trees, features)[0][:10]] for features, is_correct in queries]
    return float(np.mean([1 / (hits.argmax() + 1) if hits.any() else 0 for hits in top_hits]))
