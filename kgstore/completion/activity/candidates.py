"""The candidate labels for a draft's target node, and the features that describe each label.

A *draft* is a process model whose *target* node needs a label. A *precedent* is a stored node whose neighbourhood
resembles the target's. The attention on the precedents is pooled by label, and shared with each label's spelling
variants. A label of the draft itself is a candidate too, because a long model often repeats a step that no other model
has. Two further groups of features describe how often the repository uses a label, and how its text fits the draft. A
label's frequency is its number of nodes, weighted by their models.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.attention import EXACT_HEAD, FUZZY_HEAD, NEAR_EXACT_HEAD
from kgstore.completion.activity.context import (
    ANY_ROLE,
    EXACT_COVERAGE,
    FUZZY_COVERAGE,
    LOCAL_COVERAGE,
    PREDECESSOR,
    SIBLING,
    SUCCESSOR,
    DraftContext,
    DraftNodes,
    ShortlistMatch,
)
from kgstore.completion.activity.index import NodeTable
from kgstore.completion.activity.ngrams import (
    FIRST_WORD_SUFFIX,
    LAST_WORD_SUFFIX,
    STYLE_COUNT,
    WORD_COUNT,
    TextVectors,
    build_ngram_table,
)
from kgstore.completion.activity.search import Variants
from kgstore.ml.knn import find_top_k
from kgstore.runtime.kernels import compile_kernel
from kgstore.text.labels import compute_label_key

# The columns of `PooledLabels.features`.
(
    POOLED_SCORE,  # 0.6 * _EXACT_ATTENTION + 0.4 * _SHARED_ATTENTION
    _EXACT_ATTENTION,  # summed over the precedents that have the label
    _FUZZY_ATTENTION,
    _MAX_EXACT_ATTENTION,
    _PRECEDENT_WEIGHT,  # the summed weights of those precedents' models
    _VARIANT_FUZZY_ATTENTION,  # summed over the precedents that have a variant of the label, weighted by similarity
    _VARIANT_EXACT_ATTENTION,
    _SHARED_ATTENTION,  # fuzzy attention, divided among a precedent's variants by frequency and similarity
) = range(POOLED_FEATURE_COUNT := 8)

_MAX_REPEATS = 4
_MIN_REPEAT_SIMILARITY = 0.4

# The columns of `compute_usage_features`.
(
    _FREQUENCY,
    _VARIANT_FREQUENCY,  # of the label and its spelling variants
    _SHARE_OF_VARIANTS,  # the quotient of the two
    _BROAD_FREQUENCY,  # in the models most similar to the draft, weighted by a flat softmax of their similarity
    _NARROW_FREQUENCY,  # weighted by a sharp softmax
    _BROAD_LIFT,  # `_BROAD_FREQUENCY` relative to `_FREQUENCY`
    _BROAD_SHARE_OF_VARIANTS,
) = range(USAGE_FEATURE_COUNT := 7)

# The columns of `compute_text_features`. A mean over n-grams is weighted by their squared TF-IDF weights.
(
    _SIMILARITY_TO_DRAFT,  # the highest cosine with a node of the draft
    _SIMILARITY_TO_PREDECESSOR,
    _SIMILARITY_TO_SUCCESSOR,
    _SIMILARITY_TO_SIBLING,
    _NGRAMS_IN_DRAFT,  # the share of the candidate's n-grams that the draft has
    _NGRAMS_IN_PREDECESSOR,
    _MEAN_FUZZY_LOG_PROBABILITY,  # of its n-grams; see `compute_ngram_expectations`
    _MIN_FUZZY_PROBABILITY,
    _SIMILARITY_TO_CENTROID,
    _MEAN_NEAR_EXACT_LOG_PROBABILITY,
    _MEAN_LOG_PROBABILITY_RATIO,  # near-exact over fuzzy
    _OMITTED_DRAFT_NGRAMS,  # the summed near-exact probability of the draft's n-grams that the candidate lacks
    _WORD_COUNT,
    _WORD_COUNT_GAP,  # this and the next three compare with the draft's nodes, weighted by proximity to the target
    _SAME_FIRST_WORD_SUFFIX,
    _SAME_LAST_WORD_SUFFIX,
    _SAME_CAPITALISATION,
    _SIBLINGS_WITH_SAME_SUFFIX,
) = range(TEXT_FEATURE_COUNT := 18)

_FUZZY_PROBABILITY, _CENTROID, _NEAR_EXACT_PROBABILITY = range(3)  # the rows of `compute_ngram_expectations`
_SIMILAR_MODEL_COUNT = 60


class PooledLabels(NamedTuple):
    """The labels of the precedents, and their variants. Row 0 holds zeros, and stands for every other label."""

    label_rows: np.ndarray  # (label_count,), the row of each label in the other arrays
    labels: np.ndarray
    features: np.ndarray  # (row_count, POOLED_FEATURE_COUNT)
    strongest_precedents: np.ndarray  # the index of the precedent that contributes most


class RepeatFeatures(NamedTuple):
    """The ranker's features for a label that a node of the draft already has."""

    estimate: float  # a heuristic probability that the target has the label too
    occurrence_count: int  # in the draft
    predecessor_similarity: float  # between the node's predecessors and the target's
    successor_similarity: float
    proximity: float  # 1 / distance from the node to the target
    is_sibling: bool


class RepeatedLabel(NamedTuple):
    """A candidate that repeats the label of the draft's `node`."""

    text: str
    features: RepeatFeatures
    node: int


@compile_kernel
def pool_attention(
    variants: Variants,
    label_frequencies: np.ndarray,
    precedent_labels: np.ndarray,
    precedent_weights: np.ndarray,
    attention: np.ndarray,
) -> PooledLabels:
    """Sum `attention` by label. The last three arguments have one row for each precedent."""
    max_rows = 1 + len(precedent_labels) * variants.labels.shape[1]
    label_rows, labels = np.zeros(len(label_frequencies), np.int32), np.zeros(max_rows, np.int32)
    features = np.zeros((max_rows, POOLED_FEATURE_COUNT), np.float32)
    strongest_precedents, max_strengths = np.zeros(max_rows, np.int32), np.zeros(max_rows, np.float32)
    row_count = 1
    for precedent in range(len(precedent_labels)):
        label = precedent_labels[precedent]
        exact, fuzzy = attention[precedent, EXACT_HEAD], attention[precedent, FUZZY_HEAD]
        variant_frequency = sum_over_variants(variants, label, label_frequencies)
        for rank in range(variants.labels.shape[1]):
            variant, similarity = variants.labels[label, rank], variants.similarities[label, rank]
            if variant < 0 or label_frequencies[variant] == 0:
                continue
            if label_rows[variant] == 0:
                label_rows[variant], labels[row_count] = row_count, variant
                row_count += 1
            row = label_rows[variant]
            # A precedent that has the label itself (rank 0) is stronger than any that has a variant of it.
            strength = 1 + exact if rank == 0 else fuzzy * similarity + 1e-30
            if strength > max_strengths[row]:
                max_strengths[row], strongest_precedents[row] = strength, precedent
            shared_attention = fuzzy * label_frequencies[variant] * similarity**4 / variant_frequency
            features[row, POOLED_SCORE] += 0.4 * shared_attention
            features[row, _VARIANT_FUZZY_ATTENTION] += fuzzy * similarity**2
            features[row, _VARIANT_EXACT_ATTENTION] += exact * similarity**6
            features[row, _SHARED_ATTENTION] += shared_attention
        row = label_rows[label]
        features[row, POOLED_SCORE] += 0.6 * exact
        features[row, _EXACT_ATTENTION] += exact
        features[row, _FUZZY_ATTENTION] += fuzzy
        features[row, _MAX_EXACT_ATTENTION] = max(features[row, _MAX_EXACT_ATTENTION], exact)
        features[row, _PRECEDENT_WEIGHT] += precedent_weights[precedent]
    return PooledLabels(label_rows, labels[:row_count], features[:row_count], strongest_precedents[:row_count])


@compile_kernel
def sum_over_variants(variants: Variants, label: int, values: np.ndarray) -> float:
    """Sum `values`, of shape (label_count,), over the variants of `label`, weighted by similarity ** 4."""
    total = 0.0
    for rank in range(variants.labels.shape[1]):
        if variants.labels[label, rank] >= 0:
            total += values[variants.labels[label, rank]] * variants.similarities[label, rank] ** 4
    return total


def find_repeated_labels(context: DraftContext, similarities: np.ndarray) -> list[RepeatedLabel]:
    """Return the draft's labels that occur twice already, or whose neighbours resemble the target's; best first.

    `similarities` has the pairwise cosines of the named nodes of `context`.
    """
    graph, nodes, roles = context.graph, context.node_indices, context.nodes.roles
    keys = [compute_label_key(graph.names[node] or "") for node in nodes]
    counts = Counter(keys)
    # Without the diagonal: a node that shares a neighbour with the target is an alternative to it, not a repetition.
    off_diagonal = similarities * (1 - np.eye(len(nodes), dtype=np.float32))
    as_predecessor, as_successor = (
        dict(zip(nodes, (off_diagonal * roles[:, role]).max(axis=1, initial=0).tolist(), strict=True))
        for role in (PREDECESSOR, SUCCESSOR)
    )
    best_by_key: dict[str, RepeatedLabel] = {}
    for row, (node, key) in enumerate(zip(nodes, keys, strict=True)):
        before = max((as_predecessor.get(other, 0.0) for other in graph.predecessors[node]), default=0.0)
        after = max((as_successor.get(other, 0.0) for other in graph.successors[node]), default=0.0)
        if counts[key] > 1 or max(before, after) >= _MIN_REPEAT_SIMILARITY:
            estimate = 0.03 * (counts[key] > 1) + 0.1 * (before**4 + after**4)
            features = RepeatFeatures(
                estimate, counts[key], before, after, context.nodes.proximity[row], roles[row, SIBLING]
            )
            if key not in best_by_key or estimate > best_by_key[key].features.estimate:
                best_by_key[key] = RepeatedLabel(graph.names[node] or "", features, node)
    return sorted(best_by_key.values(), key=lambda repeat: -repeat.features.estimate)[:_MAX_REPEATS]


@compile_kernel
def compute_usage_features(
    nodes: NodeTable,
    variants: Variants,
    model_weights: np.ndarray,
    label_frequencies: np.ndarray,
    match: ShortlistMatch,
    labels: np.ndarray,
) -> np.ndarray:
    """Return the frequency features of `labels`, with shape (len(labels), USAGE_FEATURE_COUNT)."""
    scores = np.empty(len(match.models), np.float32)
    shortlist_weight = 0.0
    for index in range(len(scores)):
        coverage = match.coverage[index]
        scores[index] = coverage[FUZZY_COVERAGE] + 2 * coverage[EXACT_COVERAGE] + coverage[LOCAL_COVERAGE]
        shortlist_weight += model_weights[match.models[index]]
    best = find_top_k(scores, _SIMILAR_MODEL_COUNT)
    broad, narrow = np.zeros(len(label_frequencies), np.float32), np.zeros(len(label_frequencies), np.float32)
    for frequencies, inverse_temperature in ((broad, 2.0), (narrow, 10.0)):
        total = 1e-9
        for index in best:
            total += (
                np.exp(inverse_temperature * (scores[index] - scores[best[0]])) * model_weights[match.models[index]]
            )
        for index in best:
            model = match.models[index]
            weight = np.exp(inverse_temperature * (scores[index] - scores[best[0]])) * model_weights[model] / total
            for node in range(nodes.model_starts[model], nodes.model_starts[model + 1]):
                if nodes.labels[node] >= 0:
                    frequencies[nodes.labels[node]] += weight
    features = np.zeros((len(labels), USAGE_FEATURE_COUNT), np.float32)
    for index in range(len(labels)):
        label, row = labels[index], features[index]
        row[_FREQUENCY] = label_frequencies[label]
        row[_VARIANT_FREQUENCY] = sum_over_variants(variants, label, label_frequencies)
        row[_SHARE_OF_VARIANTS] = row[_FREQUENCY] / row[_VARIANT_FREQUENCY]
        row[_BROAD_FREQUENCY], row[_NARROW_FREQUENCY] = broad[label], narrow[label]
        row[_BROAD_LIFT] = row[_BROAD_FREQUENCY] * shortlist_weight / (label_frequencies[label] + 2)
        row[_BROAD_SHARE_OF_VARIANTS] = (row[_BROAD_FREQUENCY] + 0.02 * row[_SHARE_OF_VARIANTS]) / (
            sum_over_variants(variants, label, broad) + 0.02
        )
    return features


@compile_kernel
def compute_ngram_expectations(
    label_vectors: TextVectors, ngram_count: int, precedent_labels: np.ndarray, attention: np.ndarray
) -> np.ndarray:
    """Average the n-grams of the precedents' labels by `attention`. The result has shape (3, ngram_count).

    Two rows hold the probability that the label contains the n-gram, under the fuzzy and the near-exact head.
    The row `_CENTROID` is the mean TF-IDF vector under the fuzzy head.
    """
    expectations = np.zeros((3, ngram_count), np.float32)
    for precedent in range(len(precedent_labels)):
        label = precedent_labels[precedent]
        for entry in range(label_vectors.starts[label], label_vectors.starts[label + 1]):
            ngram = label_vectors.ngrams[entry]
            expectations[_FUZZY_PROBABILITY, ngram] += attention[precedent, FUZZY_HEAD]
            expectations[_CENTROID, ngram] += attention[precedent, FUZZY_HEAD] * label_vectors.weights[entry]
            expectations[_NEAR_EXACT_PROBABILITY, ngram] += attention[precedent, NEAR_EXACT_HEAD]
    return expectations


@compile_kernel
def compute_text_features(
    vectors: TextVectors, texts: np.ndarray, draft: DraftNodes, expectations: np.ndarray
) -> np.ndarray:
    """Return the features of the rows `texts` of `vectors`, with shape (len(texts), TEXT_FEATURE_COUNT).

    `expectations` comes from `compute_ngram_expectations`.
    """
    draft_size = len(draft.proximity)
    ngram_rows, draft_weights = build_ngram_table(draft.vectors, expectations.shape[1])
    features = np.zeros((len(texts), TEXT_FEATURE_COUNT), np.float32)
    similarities = np.zeros(draft_size, np.float32)
    proximity_sum = draft_probability_sum = 0.0
    for node in range(draft_size):
        proximity_sum += draft.proximity[node]
    for entry in range(len(draft.vectors.ngrams)):
        ngram = draft.vectors.ngrams[entry]
        # An n-gram counts once, at its first entry.
        draft_probability_sum += expectations[_NEAR_EXACT_PROBABILITY, ngram] * (ngram_rows[ngram] == entry + 1)
    for index in range(len(texts)):
        text, row = texts[index], features[index]
        row[_MIN_FUZZY_PROBABILITY], row[_OMITTED_DRAFT_NGRAMS] = 1, draft_probability_sum
        for entry in range(vectors.starts[text], vectors.starts[text + 1]):
            ngram, weight = vectors.ngrams[entry], vectors.weights[entry]
            ngram_row, is_in_predecessor = ngram_rows[ngram], False
            for node in range(draft_size if ngram_row else 0):
                similarities[node] += weight * draft_weights[ngram_row, node]
                is_in_predecessor |= draft.roles[node, PREDECESSOR] and draft_weights[ngram_row, node] > 0
            fuzzy, near_exact = expectations[_FUZZY_PROBABILITY, ngram], expectations[_NEAR_EXACT_PROBABILITY, ngram]
            log_fuzzy, log_near_exact = np.log(fuzzy + 1e-3), np.log(near_exact + 1e-3)
            row[_NGRAMS_IN_DRAFT] += weight**2 * (ngram_row > 0)
            row[_NGRAMS_IN_PREDECESSOR] += weight**2 * is_in_predecessor
            row[_MEAN_FUZZY_LOG_PROBABILITY] += weight**2 * log_fuzzy
            row[_MIN_FUZZY_PROBABILITY] = min(row[_MIN_FUZZY_PROBABILITY], fuzzy)
            row[_SIMILARITY_TO_CENTROID] += weight * expectations[_CENTROID, ngram]
            row[_MEAN_NEAR_EXACT_LOG_PROBABILITY] += weight**2 * log_near_exact
            row[_MEAN_LOG_PROBABILITY_RATIO] += weight**2 * (log_near_exact - log_fuzzy)
            row[_OMITTED_DRAFT_NGRAMS] -= near_exact * (ngram_row > 0)
        style = vectors.styles[text]
        row[_WORD_COUNT] = style[WORD_COUNT]
        for node in range(draft_size):
            for column, role in enumerate((ANY_ROLE, PREDECESSOR, SUCCESSOR, SIBLING)):  # `_SIMILARITY_TO_*`
                row[column] = max(row[column], similarities[node] * draft.roles[node, role])
            similarities[node] = 0
            node_style, node_weight = draft.vectors.styles[node], draft.proximity[node] / proximity_sum
            row[_WORD_COUNT_GAP] += node_weight * (style[WORD_COUNT] - node_style[WORD_COUNT])
            for field in range(FIRST_WORD_SUFFIX, STYLE_COUNT):
                row[_SAME_FIRST_WORD_SUFFIX + field - FIRST_WORD_SUFFIX] += node_weight * (
                    style[field] == node_style[field]
                )
            row[_SIBLINGS_WITH_SAME_SUFFIX] += (
                draft.roles[node, SIBLING] and style[LAST_WORD_SUFFIX] == node_style[LAST_WORD_SUFFIX]
            )
    return features
