"""Predicting which labels name the same step: similar process models have them in the same position, their spelling is
similar, and no model has both.

Each node is matched to its most similar node in each of the most similar other models that lack its label. The score of
a pair of labels combines their wording, their position and the number of families that agree. No fact states which
labels are synonyms, so the score cannot be calibrated, and each prediction is marked as uncalibrated.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.activity.index import NodeTable, build_node_table
from kgstore.completion.activity.ngrams import TextVectors, compute_cosines
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.completion.activity.search import build_model_postings, find_similar_models
from kgstore.completion.activity.wording import Lexicon
from kgstore.completion.prediction import Evidence, Prediction, RankedSlot, Slot
from kgstore.mapping.vocabulary import SKOS
from kgstore.runtime.kernels import compile_kernel
from kgstore.text.messages import quote_name

_SIMILAR_MODEL_COUNT = 3
_MAX_MODEL_SIZE = 1000  # nodes
_MIN_MODEL_COVERAGE = 0.45  # the mean best similarity of a model's nodes; below it, the two are different processes
_MIN_LABEL_SIMILARITY = 0.3
_MIN_NEIGHBOUR_SIMILARITY = 0.35
_NO_NEIGHBOUR_SIMILARITY = 0.7  # of two start nodes' predecessors, or two end nodes' successors
_MIN_MATCH_SCORE = 0.3
_POSITION_WEIGHT, _SUPPORT_WEIGHT = 0.2, 0.1  # the most that each can take from the score of the wording
_MAX_PREDICTIONS = 3  # for one label


class _NodeMatches(NamedTuple):
    """One row for each pair of a node and a model in which it was searched."""

    nodes: np.ndarray
    matched_nodes: np.ndarray  # -1 where no node is similar enough
    predecessor_pairs: np.ndarray  # (match_count, 2), the most similar predecessors of the two nodes, or -1
    successor_pairs: np.ndarray
    scores: np.ndarray  # in [0, 1]
    position_similarities: np.ndarray  # in [0, 1], of the predecessors and successors


def predict_same_steps(statistics: RepositoryStatistics) -> Iterator[RankedSlot]:
    """Yield `skos:closeMatch` rankings. The object is the usual label: it is not garbled, and more families use it."""
    names, iris = statistics.label_names, statistics.label_iris
    nodes = build_node_table(statistics.graphs, names, [len(copies) for copies in statistics.copies])
    matches = _match_similar_models(nodes, statistics.label_vectors, statistics.ngram_count)
    label_models = [set(nodes.models[nodes.get_nodes_with_label(label)].tolist()) for label in range(len(names))]
    lexicon = Lexicon(statistics)

    @cache
    def compute_preference(label: int) -> tuple[bool, int, tuple[int, float], int, int]:
        name, family_count = names[label], len(statistics.get_families(label_models[label]))
        return not lexicon.is_garbled(name), family_count, lexicon.compute_plausibility(name), -len(name), label

    rows_by_pair = defaultdict(list)
    for row in np.flatnonzero(matches.scores >= _MIN_MATCH_SCORE).tolist():
        labels = nodes.labels[[matches.nodes[row], matches.matched_nodes[row]]].tolist()
        rows_by_pair[tuple(sorted(labels, key=compute_preference))].append(row)
    predictions_by_label = defaultdict(list)
    for (rare, preferred), rows in sorted(rows_by_pair.items()):
        name, preferred_name = names[rare], names[preferred]
        is_distinct = label_models[rare] & label_models[preferred] or not _has_compatible_numbers(name, preferred_name)
        if is_distinct or lexicon.is_garbled(preferred_name):
            continue
        wording, best_row = lexicon.compare_labels(name, preferred_name), max(rows, key=matches.scores.__getitem__)
        models = nodes.models[np.append(matches.nodes[rows], matches.matched_nodes[rows])].tolist()
        confidence = (
            wording.score
            * (1 - _POSITION_WEIGHT * (1 - float(matches.position_similarities[best_row])))
            * (1 - _SUPPORT_WEIGHT / max(1, len(statistics.get_families(models)) - 1))
        )
        explain = partial(_explain_match, statistics, nodes, matches, best_row, wording.description)
        prediction = Prediction(preferred_name, NamedNode(iris[preferred_name]), confidence, explain, calibrated=False)
        predictions_by_label[rare].append(prediction)
    for rare, predictions in predictions_by_label.items():
        predictions.sort(key=lambda prediction: -prediction.confidence)
        yield Slot(NamedNode(iris[names[rare]]), SKOS.closeMatch), predictions[:_MAX_PREDICTIONS]


def _has_compatible_numbers(name: str, other_name: str) -> bool:
    """Return False if both names have numbers and those differ, as in "Wait 14 days" and "Wait 30 days"."""
    numbers, other_numbers = re.findall(r"\d+", name), re.findall(r"\d+", other_name)
    return not numbers or not other_numbers or numbers == other_numbers


def _explain_match(
    statistics: RepositoryStatistics, nodes: NodeTable, matches: _NodeMatches, row: int, wording: str
) -> Evidence:
    def quote_label(node: int) -> str:
        return quote_name(statistics.label_names[nodes.labels[node]])

    pair = [(node, statistics.graphs[nodes.models[node]]) for node in (matches.nodes[row], matches.matched_nodes[row])]
    subjects = " and ".join(f"{quote_label(node)} in {quote_name(graph.title)}" for node, graph in pair)
    positions = [
        f"{side} {' / '.join(dict.fromkeys(map(quote_label, neighbours)))}"
        for side, neighbours in (("after", matches.predecessor_pairs[row]), ("before", matches.successor_pairs[row]))
        if neighbours[0] >= 0
    ]
    location = f"come {' and '.join(positions)}" if positions else "are in similar models"
    return Evidence(
        f"{subjects} {location}. No model has both. {wording}",
        groundings=tuple(graph.node_iris[node - nodes.model_starts[nodes.models[node]]] for node, graph in pair),
        precedents=tuple(graph.iri or "" for _, graph in pair),
    )


def _match_similar_models(nodes: NodeTable, label_vectors: TextVectors, ngram_count: int) -> _NodeMatches:
    """Match the nodes of every model to those of its most similar models."""
    postings, scratch = build_model_postings(nodes, label_vectors, ngram_count), np.zeros(ngram_count, np.float32)
    is_small = np.diff(nodes.model_starts) <= _MAX_MODEL_SIZE

    def match_models(model: int, other_model: int) -> _NodeMatches:
        buffers = _allocate_matches(nodes.model_starts[model + 1] - nodes.model_starts[model])
        count = _write_matches(nodes, label_vectors, model, other_model, scratch, buffers)
        return _NodeMatches(*(buffer[:count] for buffer in buffers))

    blocks = [_allocate_matches(0)]
    for model in np.flatnonzero(is_small).tolist():
        others = find_similar_models(postings, nodes, label_vectors, model, _SIMILAR_MODEL_COUNT).tolist()
        blocks += [match_models(model, other) for other in others if is_small[other]]
    return _NodeMatches(*map(np.concatenate, zip(*blocks, strict=True)))


def _allocate_matches(count: int) -> _NodeMatches:
    return _NodeMatches(
        nodes=np.empty(count, np.int32),
        matched_nodes=np.full(count, -1, np.int32),
        predecessor_pairs=np.full((count, 2), -1, np.int32),
        successor_pairs=np.full((count, 2), -1, np.int32),
        scores=np.zeros(count, np.float32),
        position_similarities=np.zeros(count, np.float32),
    )


@compile_kernel
def _write_matches(
    nodes: NodeTable,
    label_vectors: TextVectors,
    model: int,
    other_model: int,
    scratch: np.ndarray,
    matches: _NodeMatches,
) -> int:
    """Match the nodes of `model` to those of `other_model`, write the rows to `matches`, and return their count."""
    offset, other_offset = offsets = nodes.model_starts[model], nodes.model_starts[other_model]
    labels = nodes.labels[offset : nodes.model_starts[model + 1]]
    other_labels = nodes.labels[other_offset : nodes.model_starts[other_model + 1]]
    similarities = np.zeros((len(labels), len(other_labels)), np.float32)
    count, coverage = 0, 0.0
    for row in range(len(labels)):
        if labels[row] >= 0:
            cosines = compute_cosines(label_vectors, labels[row], np.maximum(other_labels, np.int32(0)), scratch)
            for column in range(len(other_labels)):
                similarities[row, column] = min(cosines[column], 1) * (other_labels[column] >= 0)
        coverage += similarities[row].max() / len(labels)
    for row in range(len(labels) if coverage >= _MIN_MODEL_COVERAGE else 0):
        if labels[row] < 0 or labels[row] in other_labels:
            continue
        matches.nodes[count] = offset + row
        for column in range(len(other_labels)):
            similarity = similarities[row, column]
            if similarity < _MIN_LABEL_SIMILARITY:
                continue
            competing_similarity = 0.0  # of another node of `model` to the node `column`
            for other_row in range(len(labels)):
                if labels[other_row] != labels[row]:
                    competing_similarity = max(competing_similarity, similarities[other_row, column])
            if competing_similarity >= similarity:
                continue
            pair = (offset + row, other_offset + column)
            before, predecessors = _match_neighbours(
                nodes.predecessor_starts, nodes.predecessors, similarities, offsets, pair
            )
            after, successors = _match_neighbours(nodes.successor_starts, nodes.successors, similarities, offsets, pair)
            # A rewording adds or respells words. A different step replaces one, so neither label contains the other.
            text_score = similarity * _compute_containment(label_vectors, labels[row], other_labels[column])
            score = max(0.7 * (text_score - 0.2 * competing_similarity), 0) + 0.15 * (before + after)
            if score > matches.scores[count]:
                matches.matched_nodes[count], matches.scores[count] = other_offset + column, score
                matches.predecessor_pairs[count, 0], matches.predecessor_pairs[count, 1] = predecessors
                matches.successor_pairs[count, 0], matches.successor_pairs[count, 1] = successors
                matches.position_similarities[count] = (before + after) / 2
        count += 1
    return count


@compile_kernel
def _match_neighbours(
    starts: np.ndarray,
    neighbours: np.ndarray,
    similarities: np.ndarray,
    offsets: tuple[int, int],
    pair: tuple[int, int],
) -> tuple[float, tuple[int, int]]:
    """Return the highest similarity between the neighbours of the two nodes in `pair`, and those neighbours.

    `starts` and `neighbours` are the CSR adjacency of one direction. `offsets` has the first node of each of the two
    models.
    """
    node, other_node = pair
    if starts[node] == starts[node + 1] and starts[other_node] == starts[other_node + 1]:
        return _NO_NEIGHBOUR_SIMILARITY, (-1, -1)
    best_similarity, best_neighbour, best_other_neighbour = 0.0, -1, -1
    for other_neighbour in neighbours[starts[other_node] : starts[other_node + 1]]:
        for neighbour in neighbours[starts[node] : starts[node + 1]]:
            similarity = similarities[neighbour - offsets[0], other_neighbour - offsets[1]]
            if similarity > max(best_similarity, _MIN_NEIGHBOUR_SIMILARITY):
                best_similarity, best_neighbour, best_other_neighbour = similarity, neighbour, other_neighbour
    return best_similarity, (best_neighbour, best_other_neighbour)


@compile_kernel
def _compute_containment(vectors: TextVectors, label: int, other_label: int) -> float:
    """Return the share of a label's squared n-gram weight that the other has too, whichever way is larger."""
    share = other_share = 0.0
    for entry in range(vectors.starts[label], vectors.starts[label + 1]):
        for other_entry in range(vectors.starts[other_label], vectors.starts[other_label + 1]):
            if vectors.ngrams[entry] == vectors.ngrams[other_entry]:
                share += vectors.weights[entry] ** 2
                other_share += vectors.weights[other_entry] ** 2
    return max(share, other_share)
