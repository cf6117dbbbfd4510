"""Approximate search for similar labels and similar process models, through inverted indexes of character n-grams.

The *postings* of an n-gram are the documents (models, or labels) that contain it. A search reads the rarest n-grams
first and stops after a budget of postings, so its cost does not grow with the repository.
"""

from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.index import NodeTable
from kgstore.completion.activity.ngrams import TextVectors, compute_cosines
from kgstore.ml.knn import find_top_k, select_top_k
from kgstore.ml.sparse import RaggedArray, expand_rows, group_by_row
from kgstore.runtime.kernels import compile_kernel

_MAX_VARIANTS = 24  # for each label
_MIN_VARIANT_SIMILARITY = 0.3
_SHORTLIST_SIZE = 512  # models
# The postings that one search may read.
_VARIANT_BUDGET = 3000
_SHORTLIST_BUDGET = 60_000
_SIMILAR_MODEL_BUDGET = 20_000


class Variants(NamedTuple):
    """The spelling variants of each label: its nearest labels by n-gram cosine, starting with the label itself."""

    labels: np.ndarray  # (label_count, _MAX_VARIANTS), padded with -1
    similarities: np.ndarray  # the same shape


def build_model_postings(nodes: NodeTable, label_vectors: TextVectors, ngram_count: int) -> RaggedArray:
    """Build the inverted index from n-grams to the models whose labels contain them."""
    named_nodes, model_count = nodes.nodes_by_label, len(nodes.copy_counts)
    entries, node_indices = expand_rows(label_vectors.starts, nodes.labels[named_nodes])
    ngrams, models = label_vectors.ngrams[entries].astype(np.int64), nodes.models[named_nodes][node_indices]
    pair_keys = np.unique(ngrams * model_count + models)
    return group_by_row(pair_keys // model_count, pair_keys % model_count, ngram_count)


def select_shortlist(
    postings: RaggedArray, model_weights: np.ndarray, query_vectors: TextVectors, query_weights: np.ndarray
) -> np.ndarray:
    """Return, ascending, the `_SHORTLIST_SIZE` models that cover the n-grams of `query_vectors` best.

    `query_weights` has one entry for each text. A model whose entry in `model_weights` is 0 is never selected.
    """
    models = np.flatnonzero(model_weights).astype(np.int32)
    if len(models) <= _SHORTLIST_SIZE:
        return models
    ngram_weights = query_vectors.weights**2 * np.repeat(query_weights, np.diff(query_vectors.starts))
    scores = np.zeros(len(model_weights), np.float32)
    _score_documents(postings, query_vectors.ngrams, ngram_weights, _SHORTLIST_BUDGET, scores)
    return np.sort(models[select_top_k(scores[models], _SHORTLIST_SIZE)])


def find_similar_models(
    postings: RaggedArray, nodes: NodeTable, label_vectors: TextVectors, model: int, count: int
) -> np.ndarray:
    """Return the `count` other models that share the most n-gram weight with `model`, normalised by their size."""
    entries, _ = expand_rows(label_vectors.starts, nodes.get_model_labels(model))
    scores = np.zeros(len(nodes.copy_counts), np.float32)
    ngrams, ngram_weights = label_vectors.ngrams[entries], label_vectors.weights[entries] ** 2
    scored_models = _score_documents(postings, ngrams, ngram_weights, _SIMILAR_MODEL_BUDGET, scores)
    others = scored_models[scored_models != model]
    other_sizes = nodes.model_starts[others + 1] - nodes.model_starts[others]
    pair_sizes = other_sizes + int(nodes.model_starts[model + 1] - nodes.model_starts[model])
    return others[find_top_k((scores[others] / np.sqrt(pair_sizes)).astype(np.float32), count)]


def find_variants(label_vectors: TextVectors, ngram_count: int) -> Variants:
    """Find the spelling variants of every label."""
    label_count, ngram_counts = len(label_vectors.styles), np.diff(label_vectors.starts)
    entry_labels = np.repeat(np.arange(label_count), ngram_counts)
    postings = group_by_row(label_vectors.ngrams, entry_labels, ngram_count)
    rarest_first = np.lexsort((-label_vectors.weights, entry_labels))
    shape = (label_count, _MAX_VARIANTS)
    variants = Variants(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))
    ngrams, weights = label_vectors.ngrams[rarest_first], label_vectors.weights[rarest_first]
    _fill_variants(label_vectors, postings, ngrams, weights, np.sqrt(ngram_counts).astype(np.float32), variants)
    return variants


def _score_documents(
    postings: RaggedArray, ngrams: np.ndarray, weights: np.ndarray, budget: int, scores: np.ndarray
) -> np.ndarray:
    """Run `_accumulate_scores` on the distinct `ngrams`, those with the most weight per posting first."""
    ngrams, distinct_indices = np.unique(ngrams, return_inverse=True)
    weights = np.bincount(distinct_indices, weights, len(ngrams))
    order = np.argsort((postings.starts[ngrams + 1] - postings.starts[ngrams]) / weights, kind="stable")
    return _accumulate_scores(postings, ngrams[order], weights[order].astype(np.float32), budget, scores)


@compile_kernel
def _accumulate_scores(
    postings: RaggedArray, ngrams: np.ndarray, weights: np.ndarray, budget: int, scores: np.ndarray
) -> np.ndarray:
    """Add each n-gram's weight to the `scores` of its documents, for `budget` postings. Return those documents."""
    scored_documents, documents = np.empty(min(budget, len(scores)) + 1, np.int32), postings.values
    scored_count = 0
    for entry in range(len(ngrams)):
        start = postings.starts[ngrams[entry]]
        end = min(postings.starts[ngrams[entry] + 1], start + budget)
        weight = weights[entry]
        for posting in range(np.uint32(start), np.uint32(end)):
            scored_documents[scored_count] = document = np.uint32(documents[posting])
            scored_count += scores[document] == 0
            scores[document] += weight
        budget -= end - start
    return scored_documents[:scored_count]


@compile_kernel
def _fill_variants(
    label_vectors: TextVectors,
    postings: RaggedArray,
    ngrams: np.ndarray,
    weights: np.ndarray,
    norms: np.ndarray,
    variants: Variants,
) -> None:
    """Retrieve candidates by approximate score, rerank them by exact cosine, and write them to `variants`.

    `ngrams` and `weights` are those of `label_vectors`, with each label's rarest n-gram first.
    """
    scores, scratch = np.zeros(len(norms), np.float32), np.zeros(len(postings.starts), np.float32)
    for label in range(len(norms)):
        start, end = label_vectors.starts[label], label_vectors.starts[label + 1]
        scored_labels = _accumulate_scores(postings, ngrams[start:end], weights[start:end], _VARIANT_BUDGET, scores)
        approximate_scores = np.empty(len(scored_labels), np.float32)
        for index in range(len(scored_labels)):
            other = scored_labels[index]
            approximate_scores[index], scores[other] = scores[other] / norms[other], 0
        candidates = find_top_k(approximate_scores, 3 * _MAX_VARIANTS)
        for index in range(len(candidates)):
            candidates[index] = scored_labels[candidates[index]]
        cosines = compute_cosines(label_vectors, label, candidates, scratch)
        variants.labels[label, 0], variants.similarities[label, 0] = label, 1
        count = 1
        for index in find_top_k(cosines, _MAX_VARIANTS):
            if candidates[index] != label and cosines[index] >= _MIN_VARIANT_SIMILARITY and count < _MAX_VARIANTS:
                variants.labels[label, count], variants.similarities[label, count] = candidates[index], cosines[index]
                count += 1
