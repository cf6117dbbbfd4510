"""Retrieval of precedents, and their features.

A *precedent* is a node of a stored process model whose neighbourhood resembles that of the draft's target node, so its
label is a candidate for the target. A cheap retrieval score selects the precedents from a shortlist of models. Each
then gets a feature row for the attention network. Every similarity here is a cosine between labels, in [0, 1].
"""

import numpy as np

from kgstore.completion.activity.context import (
    ANY_ROLE,
    CO_PARENT,
    COVERAGE_COUNT,
    EXACT_COVERAGE,
    FUZZY_COVERAGE,
    LOCAL_COVERAGE,
    NON_PREDECESSOR,
    NON_SUCCESSOR,
    PREDECESSOR,
    SECOND_PREDECESSOR,
    SECOND_SUCCESSOR,
    SIBLING,
    SUCCESSOR,
    THIRD_PREDECESSOR,
    DraftNodes,
    ShortlistMatch,
)
from kgstore.completion.activity.index import NodeTable
from kgstore.ml.knn import select_top_k
from kgstore.runtime.kernels import compile_kernel

_MAX_PRECEDENTS = 256

# A feature row starts with two blocks of these columns: one for the predecessor side, one for the successor side.
# Each compares the precedent's nodes on that side with the target's.
(
    _NEIGHBOUR,  # the highest similarity of two direct neighbours
    _NEIGHBOUR_IS_EXACT,
    _NEIGHBOUR_RECALL,  # the mean of that similarity over the target's neighbours
    _NEIGHBOUR_PRECISION,  # its mean over the precedent's neighbours
    _SECOND_NEIGHBOUR,  # nodes at distance 2
    _TWO_EDGE_PATH,  # the product of the similarities at distances 1 and 2, along one path
    _DRAFT_OMITS_NODE,  # the precedent's node at distance 2, against the target's at distance 1
    _DRAFT_INSERTS_NODE,  # the reverse
    _SIBLING_NODE,  # nodes that share a neighbour on this side
    _NEIGHBOUR_ELSEWHERE,  # the precedent's neighbour, against the draft's nodes that are no neighbour on this side
    _THIRD_NEIGHBOUR,  # nodes at distance 3; on the successor side, against any non-successor
) = range(_SIDE_SIZE := 11)
_SUCCESSOR_SIDE = _SIDE_SIZE  # the offset of the second block
# The remaining columns. A gap is the precedent's value minus the target's.
(
    _FUZZY_MODEL_COVERAGE,  # see `ShortlistMatch.coverage`
    _EXACT_MODEL_COVERAGE,
    _LOCAL_MODEL_COVERAGE,
    _LABEL_IN_DRAFT,  # the precedent's own label, against all nodes of the draft
    _LABEL_AS_PREDECESSOR,  # against the target's predecessors
    _LABEL_AS_SUCCESSOR,
    _LABEL_AS_SIBLING,
    _EARLIER_NODES_IN_DRAFT,  # the mean similarity to the draft of the model's nodes that are no deeper
    _LATER_NODES_IN_DRAFT,  # and of those that are deeper
    _PREDECESSOR_MARGIN,  # how much better another node of the model matches the target's predecessors
    _DEPTH_GAP_SIZE,
    _DEPTH_GAP_SIGN,
    _BOTH_ARE_STARTS,
    _IS_START,
    _IS_END,
    _IN_DEGREE_GAP,
    _OUT_DEGREE_GAP,
    _SIBLING_COUNT_GAP,
    _LABEL_FREQUENCY,
    _TARGET_HAS_SUCCESSOR,
    _DRAFT_HAS_DEEPER_NODE,
    _DRAFT_SIZE,
) = range(2 * _SIDE_SIZE, PRECEDENT_FEATURE_COUNT := 44)

_SIDE_PRIOR_WEIGHTS = {
    _NEIGHBOUR: 5.0,
    _NEIGHBOUR_IS_EXACT: 0.5,
    _NEIGHBOUR_RECALL: 1.0,
    _SECOND_NEIGHBOUR: 1.0,
    _TWO_EDGE_PATH: 1.0,
    _DRAFT_OMITS_NODE: 1.5,
    _DRAFT_INSERTS_NODE: 1.0,
    _NEIGHBOUR_ELSEWHERE: -0.5,
}
# The weight of each column in a precedent's attention logit before any training. The other columns have weight 0.
PRIOR_WEIGHTS = {
    **_SIDE_PRIOR_WEIGHTS,
    _SIBLING_NODE: 1.5,
    _THIRD_NEIGHBOUR: 0.5,
    **{_SUCCESSOR_SIDE + column: weight for column, weight in _SIDE_PRIOR_WEIGHTS.items()},
    _SUCCESSOR_SIDE + _SIBLING_NODE: 1.0,
    _FUZZY_MODEL_COVERAGE: 2.0,
    _EXACT_MODEL_COVERAGE: 2.0,
    _LOCAL_MODEL_COVERAGE: 2.0,
    _LABEL_IN_DRAFT: -3.0,
    _EARLIER_NODES_IN_DRAFT: 0.5,
    _PREDECESSOR_MARGIN: -1.0,
    _DEPTH_GAP_SIZE: -0.2,
    _BOTH_ARE_STARTS: 4.0,
    _IS_START: -1.0,
}
# The columns that a candidate label copies from its strongest precedent.
INHERITED_COLUMNS = [
    _NEIGHBOUR,
    _SECOND_NEIGHBOUR,
    _SIBLING_NODE,
    _SUCCESSOR_SIDE + _NEIGHBOUR,
    _FUZZY_MODEL_COVERAGE,
    _EXACT_MODEL_COVERAGE,
    _LOCAL_MODEL_COVERAGE,
    _EARLIER_NODES_IN_DRAFT,
]


def select_precedents(
    nodes: NodeTable, label_frequencies: np.ndarray, draft: DraftNodes, match: ShortlistMatch
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `_MAX_PRECEDENTS` nodes with the best retrieval scores, and their models' indices in the shortlist."""
    named_nodes, shortlist_indices, scores = _compute_retrieval_scores(nodes, label_frequencies, draft, match)
    best = np.sort(select_top_k(scores, _MAX_PRECEDENTS))
    return named_nodes[best], shortlist_indices[best]


@compile_kernel
def _compute_retrieval_scores(
    nodes: NodeTable, label_frequencies: np.ndarray, draft: DraftNodes, match: ShortlistMatch
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the named nodes of the shortlisted models, their models' indices in the shortlist, and their scores."""
    members, shortlist_indices, sources, targets = _list_nodes_and_edges(nodes, match.models)
    labels, label_rows, similarities, size = nodes.labels, match.label_rows, match.role_similarities, len(members)
    target_is_start = True
    for draft_node in range(len(draft.proximity)):
        target_is_start &= not draft.roles[draft_node, PREDECESSOR]
    rows = np.empty(size, np.uint32)
    for index in range(size):
        rows[index] = label_rows[labels[members[index]]]
    # For each node, how well its predecessors, its successors and its nodes at distance 2 match the target's.
    before, after, indirect = np.zeros(size, np.float32), np.zeros(size, np.float32), np.zeros(size, np.float32)
    # What a node passes on to its successors' `indirect`: the match of its predecessors, and its successors' two best
    # matches with the target's siblings. The second is needed because a node is not its own sibling.
    two_before = np.zeros(size, np.float32)
    best_sibling, second_sibling = np.zeros(size, np.float32), np.zeros(size, np.float32)
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        as_predecessor, as_sibling = similarities[rows[source], PREDECESSOR], similarities[rows[target], SIBLING]
        before[target] = max(before[target], as_predecessor)
        two_before[target] = max(
            two_before[target], similarities[rows[source], SECOND_PREDECESSOR], 0.7 * as_predecessor
        )
        after[source] = max(after[source], similarities[rows[target], SUCCESSOR])
        second_sibling[source] = max(second_sibling[source], min(best_sibling[source], as_sibling))
        best_sibling[source] = max(best_sibling[source], as_sibling)
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        is_best_sibling = similarities[rows[target], SIBLING] == best_sibling[source]
        sibling = second_sibling[source] if is_best_sibling else best_sibling[source]
        indirect[target] = max(indirect[target], two_before[source], sibling)
    scores, count, coverage, starts = np.empty(size, np.float32), 0, match.coverage, nodes.predecessor_starts
    for index in range(size):
        node, model = members[index], shortlist_indices[index]
        model_score = (
            coverage[model, FUZZY_COVERAGE] + coverage[model, EXACT_COVERAGE] + coverage[model, LOCAL_COVERAGE]
        )
        frequency, both_are_starts = (
            label_frequencies[labels[node]],
            target_is_start & (starts[node] == starts[node + 1]),
        )
        scores[count] = (
            (before[index] + 0.7 * both_are_starts + after[index] + 0.5 * indirect[index])
            + 0.6 * model_score
            + 0.1 * frequency / (frequency + 3)
            - 0.6 * similarities[rows[index], ANY_ROLE] ** 3  # a label that the draft already has
        )
        members[count], shortlist_indices[count] = node, model
        count += labels[node] >= 0  # the next node overwrites an unnamed one
    return members[:count], shortlist_indices[:count], scores[:count]


@compile_kernel
def _list_nodes_and_edges(
    nodes: NodeTable, models: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the nodes of `models`, the index into `models` of each, and the source and the target of each edge.

    The ends of an edge are indices into the returned nodes.
    One loop over an edge list is several times faster than a short loop for each node, whose exit is mispredicted.
    """
    model_starts, starts, predecessors = nodes.model_starts, nodes.predecessor_starts, nodes.predecessors
    node_count = edge_count = 0
    for model in models:
        node_count += model_starts[model + 1] - model_starts[model]
        edge_count += starts[model_starts[model + 1]] - starts[model_starts[model]]
    members, shortlist_indices = np.empty(node_count, np.int32), np.empty(node_count, np.int32)
    sources, targets = np.empty(edge_count, np.uint32), np.zeros(edge_count + 1, np.uint32)
    node_count = edge_count = 0
    for index in range(len(models)):
        first, end = model_starts[models[index]], model_starts[models[index] + 1]
        for node in range(first, end):
            members[node_count + node - first], shortlist_indices[node_count + node - first] = node, index
            targets[edge_count + starts[node] - starts[first]] = node_count + node - first
        for edge in range(starts[first], starts[end]):
            sources[edge_count + edge - starts[first]] = node_count + predecessors[edge] - first
        node_count, edge_count = node_count + end - first, edge_count + starts[end] - starts[first]
    for edge in range(1, edge_count):  # only each node's first incoming edge has its target so far
        targets[edge] = max(targets[edge], targets[edge - 1])
    return members, shortlist_indices, sources, targets


@compile_kernel
def compute_precedent_features(
    nodes: NodeTable,
    depths: np.ndarray,
    label_frequencies: np.ndarray,
    draft: DraftNodes,
    match: ShortlistMatch,
    precedents: np.ndarray,
    shortlist_indices: np.ndarray,
) -> np.ndarray:
    """Return the features of `precedents`, as float32 with shape (len(precedents), PRECEDENT_FEATURE_COUNT).

    `depths` has each node's distance from a start node. The last two arguments come from `select_precedents`.
    """
    features = np.zeros((len(precedents), PRECEDENT_FEATURE_COUNT), np.float32)
    predecessors, successors = np.flatnonzero(draft.roles[:, PREDECESSOR]), np.flatnonzero(draft.roles[:, SUCCESSOR])
    target_sibling_count = draft.roles[:, SIBLING].sum()
    backward, forward = (nodes.predecessor_starts, nodes.predecessors), (nodes.successor_starts, nodes.successors)
    backward_roles = (PREDECESSOR, SECOND_PREDECESSOR, SIBLING, NON_PREDECESSOR, THIRD_PREDECESSOR)
    forward_roles = (SUCCESSOR, SECOND_SUCCESSOR, CO_PARENT, NON_SUCCESSOR, NON_SUCCESSOR)
    for index in range(len(precedents)):
        node, row = precedents[index], features[index]
        model, similarities = nodes.models[node], match.role_similarities[match.label_rows[nodes.labels[node]]]
        sibling_count = _compare_side(nodes.labels, match, node, predecessors, backward_roles, backward, forward, row)
        _compare_side(nodes.labels, match, node, successors, forward_roles, forward, backward, row[_SUCCESSOR_SIDE:])
        for column in range(COVERAGE_COUNT):
            row[_FUZZY_MODEL_COVERAGE + column] = match.coverage[shortlist_indices[index], column]
        row[_LABEL_IN_DRAFT], row[_LABEL_AS_SIBLING] = similarities[ANY_ROLE] ** 2, similarities[SIBLING]
        row[_LABEL_AS_PREDECESSOR], row[_LABEL_AS_SUCCESSOR] = similarities[PREDECESSOR], similarities[SUCCESSOR]
        earlier_count = later_count = 0.5
        best_predecessor = np.float32(0)
        for other in range(nodes.model_starts[model], nodes.model_starts[model + 1]):
            if other != node and nodes.labels[other] >= 0:
                label_row = match.label_rows[nodes.labels[other]]
                best_predecessor = max(best_predecessor, match.role_similarities[label_row, PREDECESSOR])
                if depths[other] <= depths[node]:
                    row[_EARLIER_NODES_IN_DRAFT] += match.role_similarities[label_row, ANY_ROLE]
                    earlier_count += 1
                else:
                    row[_LATER_NODES_IN_DRAFT] += match.role_similarities[label_row, ANY_ROLE]
                    later_count += 1
        row[_EARLIER_NODES_IN_DRAFT] /= earlier_count
        row[_LATER_NODES_IN_DRAFT] /= later_count
        row[_PREDECESSOR_MARGIN] = best_predecessor - row[_NEIGHBOUR]
        depth_gap = depths[node] - draft.target_depth
        row[_DEPTH_GAP_SIZE], row[_DEPTH_GAP_SIGN] = np.log1p(abs(depth_gap)), np.sign(depth_gap)
        in_degree = nodes.predecessor_starts[node + 1] - nodes.predecessor_starts[node]
        out_degree = nodes.successor_starts[node + 1] - nodes.successor_starts[node]
        row[_BOTH_ARE_STARTS] = in_degree == 0 and len(predecessors) == 0
        row[_IS_START], row[_IS_END] = in_degree == 0, out_degree == 0
        row[_IN_DEGREE_GAP] = np.tanh(in_degree - len(predecessors))
        row[_OUT_DEGREE_GAP] = np.tanh(out_degree - len(successors))
        row[_SIBLING_COUNT_GAP] = np.tanh(sibling_count - target_sibling_count)
        row[_LABEL_FREQUENCY] = np.log1p(label_frequencies[nodes.labels[node]]) / 3
        row[_TARGET_HAS_SUCCESSOR], row[_DRAFT_HAS_DEEPER_NODE] = len(successors) > 0, draft.deeper_count > 0
        row[_DRAFT_SIZE] = np.log1p(len(draft.proximity)) / 3
    return features


@compile_kernel
def _compare_side(
    labels: np.ndarray,
    match: ShortlistMatch,
    node: int,
    target_neighbours: np.ndarray,
    roles: tuple[int, int, int, int, int],
    outward_edges: tuple[np.ndarray, np.ndarray],
    inward_edges: tuple[np.ndarray, np.ndarray],
    block: np.ndarray,
) -> int:
    """Write the first `_SIDE_SIZE` columns of `block` for one side of `node`, and return its sibling count there.

    `outward_edges` is the CSR adjacency that leads to that side, and `inward_edges` is its transpose.
    """
    first_role, second_role, sibling_role, elsewhere_role, third_role = roles
    (starts, neighbours), (inward_starts, inward_neighbours) = outward_edges, inward_edges
    label_rows, similarities = match.label_rows, match.role_similarities
    sibling_count = 0
    for edge in range(starts[node], starts[node + 1]):
        first = neighbours[edge]
        first_row = label_rows[labels[first]]
        block[_NEIGHBOUR] = max(block[_NEIGHBOUR], similarities[first_row, first_role])
        block[_NEIGHBOUR_PRECISION] += similarities[first_row, first_role] / (starts[node + 1] - starts[node])
        block[_DRAFT_INSERTS_NODE] = max(block[_DRAFT_INSERTS_NODE], similarities[first_row, second_role])
        block[_NEIGHBOUR_ELSEWHERE] = max(block[_NEIGHBOUR_ELSEWHERE], similarities[first_row, elsewhere_role])
        for second_edge in range(starts[first], starts[first + 1]):
            second = neighbours[second_edge]
            second_row = label_rows[labels[second]]
            block[_SECOND_NEIGHBOUR] = max(block[_SECOND_NEIGHBOUR], similarities[second_row, second_role])
            block[_TWO_EDGE_PATH] = max(
                block[_TWO_EDGE_PATH], similarities[second_row, second_role] * similarities[first_row, first_role]
            )
            block[_DRAFT_OMITS_NODE] = max(block[_DRAFT_OMITS_NODE], similarities[second_row, first_role])
            for third_edge in range(starts[second], starts[second + 1]):
                block[_THIRD_NEIGHBOUR] = max(
                    block[_THIRD_NEIGHBOUR], similarities[label_rows[labels[neighbours[third_edge]]], third_role]
                )
        for inward_edge in range(inward_starts[first], inward_starts[first + 1]):
            sibling = inward_neighbours[inward_edge]
            if sibling != node:
                sibling_count += 1
                block[_SIBLING_NODE] = max(
                    block[_SIBLING_NODE], similarities[label_rows[labels[sibling]], sibling_role]
                )
    block[_NEIGHBOUR_IS_EXACT] = block[_NEIGHBOUR] > 0.99
    for draft_node in target_neighbours:
        best = np.float32(0)
        for edge in range(starts[node], starts[node + 1]):
            best = max(best, match.node_similarities[label_rows[labels[neighbours[edge]]], draft_node])
        block[_NEIGHBOUR_RECALL] += best / len(target_neighbours)
    return sibling_count
