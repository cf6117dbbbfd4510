"""The context of a draft's target node, and its similarity to the labels and models of the repository.

A *draft* is a process model whose *target* node needs a label. Each named node of the draft has *roles*, which
describe its position relative to the target. Similarity is the cosine of two labels' character n-gram vectors.
"""

from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.index import NodeTable
from kgstore.completion.activity.ngrams import TextVectors, Vocabulary, encode_texts
from kgstore.runtime.kernels import compile_kernel

# The roles. A node can have several.
(
    PREDECESSOR,
    SECOND_PREDECESSOR,  # two edges before the target
    THIRD_PREDECESSOR,
    SUCCESSOR,
    SECOND_SUCCESSOR,
    SIBLING,  # shares a predecessor with the target
    CO_PARENT,  # shares a successor with the target
    NON_PREDECESSOR,
    NON_SUCCESSOR,
    ANY_ROLE,
) = range(_ROLE_COUNT := 10)

# The columns of `ShortlistMatch.coverage`. Each is a weighted mean, over the draft's nodes, of the node's highest
# similarity to a label of the model.
(
    FUZZY_COVERAGE,  # the similarity, weighted by IDF
    EXACT_COVERAGE,  # its fourth power, weighted by IDF
    LOCAL_COVERAGE,  # its square, weighted by proximity to the target
) = range(COVERAGE_COUNT := 3)

_MIN_LABEL_SIMILARITY = 0.2  # a lower similarity is set to 0
_MIN_COVERAGE_SIMILARITY = 0.35
_DISCONNECTED_DISTANCE = 8  # assumed for a node with no path to the target


class DraftNodes(NamedTuple):
    """The named nodes of a draft, as arrays for the numba kernels."""

    vectors: TextVectors
    roles: np.ndarray  # bool, (node_count, _ROLE_COUNT)
    proximity: np.ndarray  # (node_count,), 1 / distance to the target
    target_depth: int  # edges from a start node to the target
    deeper_count: int  # nodes that are further from a start node than the target


class DraftContext(NamedTuple):
    """A draft as seen from its target."""

    graph: ModelGraph  # with the unnamed nodes other than the target bypassed
    node_indices: list[int]  # the node of `graph` for each row of `nodes`
    nodes: DraftNodes


class ShortlistMatch(NamedTuple):
    """The similarity of a shortlist of repository models, and of their labels, to a draft."""

    # (label_count + 1,), the row of each label in the next two arrays. Row 0 holds zeros; it is the row of the labels
    # outside the shortlist, and of label -1 (an unnamed node).
    label_rows: np.ndarray
    node_similarities: np.ndarray  # (row_count, draft_node_count)
    role_similarities: np.ndarray  # (row_count, _ROLE_COUNT), the maximum over the draft's nodes with that role
    models: np.ndarray  # the shortlist
    coverage: np.ndarray  # (len(models), COVERAGE_COUNT), in [0, 1]


def build_context(draft: Draft, vocabulary: Vocabulary) -> DraftContext:
    """Encode the named nodes of `draft`, and compute their roles and their proximity to the target."""
    graph, target = draft.graph.bypass_unnamed_nodes(except_node=draft.target), draft.target

    def follow_edges(nodes: set[int], adjacency_lists: list[list[int]]) -> set[int]:
        return {neighbour for node in nodes for neighbour in adjacency_lists[node]} - {target}

    named_nodes = [node for node, name in enumerate(graph.names) if name is not None]
    predecessors, successors = follow_edges({target}, graph.predecessors), follow_edges({target}, graph.successors)
    second_predecessors = follow_edges(predecessors, graph.predecessors)
    nodes_by_role = {
        PREDECESSOR: predecessors,
        SECOND_PREDECESSOR: second_predecessors,
        THIRD_PREDECESSOR: follow_edges(second_predecessors, graph.predecessors),
        SUCCESSOR: successors,
        SECOND_SUCCESSOR: follow_edges(successors, graph.successors),
        SIBLING: follow_edges(predecessors, graph.successors),
        CO_PARENT: follow_edges(successors, graph.predecessors),
        NON_PREDECESSOR: set(named_nodes) - predecessors,
        NON_SUCCESSOR: set(named_nodes) - successors,
        ANY_ROLE: set(named_nodes),
    }
    roles = [[node in nodes_by_role[role] for role in range(_ROLE_COUNT)] for node in named_nodes]
    distances, depths = graph.compute_undirected_distances(target), graph.compute_depths()
    target_depth = depths.get(target, 0)
    draft_nodes = DraftNodes(
        vectors=encode_texts(vocabulary, [graph.names[node] or "" for node in named_nodes]),
        roles=np.array(roles, dtype=np.bool_).reshape(-1, _ROLE_COUNT),
        proximity=np.array([1 / distances.get(node, _DISCONNECTED_DISTANCE) for node in named_nodes], np.float32),
        target_depth=target_depth,
        deeper_count=sum(depth > target_depth for depth in depths.values()),
    )
    return DraftContext(graph, named_nodes, draft_nodes)


@compile_kernel
def match_shortlist(
    nodes: NodeTable,
    label_vectors: TextVectors,
    ngram_count: int,
    model_weights: np.ndarray,
    models: np.ndarray,
    draft: DraftNodes,
) -> ShortlistMatch:
    """Compare `draft` with each of `models` and with their labels.

    The loops multiply by conditions in place of branching: a mispredicted branch costs more than the arithmetic.
    """
    draft_size, model_starts, node_labels = len(draft.proximity), nodes.model_starts, nodes.labels
    label_rows = np.zeros(len(label_vectors.styles) + 1, np.int32)
    for model in models:
        for node in range(model_starts[model], model_starts[model + 1]):
            label_rows[node_labels[node]] = 1
    label_rows[-1] = 0
    labels = np.flatnonzero(label_rows)
    for index in range(len(labels)):
        label_rows[labels[index]] = index + 1
    node_similarities = _compute_node_similarities(label_vectors, labels, draft.vectors, ngram_count)
    role_similarities = np.zeros((len(node_similarities), _ROLE_COUNT), np.float32)
    best_similarities = np.empty((len(models), draft_size), np.float32)
    for draft_node in range(draft_size):
        for role in range(_ROLE_COUNT):
            for row in range(len(node_similarities) * draft.roles[draft_node, role]):
                role_similarities[row, role] = max(role_similarities[row, role], node_similarities[row, draft_node])
    for index in range(len(models)):
        for draft_node in range(draft_size):
            best = np.float32(0)
            for node in range(model_starts[models[index]], model_starts[models[index] + 1]):
                best = max(best, node_similarities[label_rows[node_labels[node]], draft_node])
            best_similarities[index, draft_node] = best * (best >= _MIN_COVERAGE_SIMILARITY)
    coverage = _compute_coverage(best_similarities, model_weights, models, draft.proximity)
    return ShortlistMatch(label_rows, node_similarities, role_similarities, models, coverage)


@compile_kernel
def _compute_node_similarities(
    label_vectors: TextVectors, labels: np.ndarray, draft_vectors: TextVectors, ngram_count: int
) -> np.ndarray:
    """Return a row of zeros, and then the cosines of each of `labels` with the draft's nodes.

    The draft's nodes are processed four at a time, so that the four dot products stay in registers.
    """
    starts, ngrams, weights = label_vectors.starts, label_vectors.ngrams, label_vectors.weights
    draft_size = len(draft_vectors.styles)
    similarities = np.zeros((len(labels) + 1, draft_size), np.float32)
    block, cosines = np.empty((ngram_count, 4), np.float32), np.empty(4, np.float32)
    for block_start in range(0, draft_size, 4):
        block[:] = 0
        for draft_node in range(block_start, min(block_start + 4, draft_size)):
            for entry in range(draft_vectors.starts[draft_node], draft_vectors.starts[draft_node + 1]):
                block[draft_vectors.ngrams[entry], draft_node - block_start] = draft_vectors.weights[entry]
        for index in range(len(labels)):
            sum_0 = sum_1 = sum_2 = sum_3 = np.float32(0)
            for entry in range(np.uint32(starts[labels[index]]), np.uint32(starts[labels[index] + 1])):
                ngram, weight = np.uint32(ngrams[entry]), weights[entry]
                sum_0, sum_1 = sum_0 + weight * block[ngram, 0], sum_1 + weight * block[ngram, 1]
                sum_2, sum_3 = sum_2 + weight * block[ngram, 2], sum_3 + weight * block[ngram, 3]
            cosines[0], cosines[1], cosines[2], cosines[3] = sum_0, sum_1, sum_2, sum_3
            for lane in range(min(4, draft_size - block_start)):
                similarities[index + 1, block_start + lane] = cosines[lane] * (cosines[lane] >= _MIN_LABEL_SIMILARITY)
    return similarities


@compile_kernel
def _compute_coverage(
    best_similarities: np.ndarray, model_weights: np.ndarray, models: np.ndarray, proximity: np.ndarray
) -> np.ndarray:
    """Reduce `best_similarities`, of shape (len(models), draft_node_count), to `ShortlistMatch.coverage`."""
    coverage = np.zeros((len(models), COVERAGE_COUNT), np.float32)
    idf_sum = proximity_sum = 1e-6
    for draft_node in range(len(proximity)):
        matching_weight = total_weight = 1.0
        for index in range(len(models)):
            matching_weight += model_weights[models[index]] * best_similarities[index, draft_node] ** 2
            total_weight += model_weights[models[index]]
        idf = np.sqrt(np.log(1 + total_weight / matching_weight))  # low for a label that every model has
        idf_sum += idf
        proximity_sum += proximity[draft_node]
        for index in range(len(models)):
            similarity = best_similarities[index, draft_node]
            coverage[index, FUZZY_COVERAGE] += idf * similarity
            coverage[index, EXACT_COVERAGE] += idf * similarity**4
            coverage[index, LOCAL_COVERAGE] += proximity[draft_node] * similarity**2
    for index in range(len(models)):
        coverage[index, FUZZY_COVERAGE] /= idf_sum
        coverage[index, EXACT_COVERAGE] /= idf_sum
        coverage[index, LOCAL_COVERAGE] /= proximity_sum
    return coverage
