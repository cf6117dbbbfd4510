"""Counting the support of rules of the form "a node for which BODY holds has the label HEAD".

Only the bodies that hold for the target node of a draft are counted, on demand, so no rule base is ever enumerated.
A body is an int32 row (shape, a, b, c): one of the shapes below, and up to three labels. Its *matches* are the named
nodes of the repository for which it holds.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.index import NodeTable
from kgstore.runtime.kernels import compile_kernel

# The shapes of a body, for a matching node Z.
(
    FOLLOWS_PATH,  # c -> b -> a -> Z, where b and c are optional
    PRECEDES,  # Z -> a
    SAME_MODEL,  # Z's model has a, and optionally b
    FOLLOWS_IN_MODEL,  # a -> Z, and Z's model has b
) = range(SHAPE_COUNT := 4)
NO_LABEL = -1

RULES_PER_LABEL = 3
_MAX_BODIES = 4000  # a very dense draft has more; the short paths are listed first


class RuleScores(NamedTuple):
    """The labels that are the head of some rule, each with its strongest rules."""

    labels: np.ndarray
    confidences: np.ndarray  # (len(labels), RULES_PER_LABEL), descending, padded with 0
    body_indices: np.ndarray  # the same shape, padded with -1
    shape_confidences: np.ndarray  # (len(labels), SHAPE_COUNT), the highest confidence of each shape


def list_bodies(draft: Draft, labels: list[int]) -> tuple[np.ndarray, list[tuple[int, ...]]]:
    """Return the bodies that hold for the target of `draft`, and the draft's nodes that ground each one.

    `labels` has the label of each node, or -1 if the node is unnamed or the repository lacks its label.
    """
    graph = draft.graph
    predecessors = [[node for node in nodes if labels[node] >= 0] for nodes in graph.predecessors]
    distinct_nodes = list({label: node for node, label in enumerate(labels) if label >= 0}.values())  # one per label
    two_node_paths = [(a, b) for a in predecessors[draft.target] for b in predecessors[a]]
    groundings = [
        *((FOLLOWS_PATH, (a,)) for a in predecessors[draft.target]),
        *((PRECEDES, (a,)) for a in graph.successors[draft.target] if labels[a] >= 0),
        *((SAME_MODEL, (a,)) for a in distinct_nodes),
        *((FOLLOWS_PATH, path) for path in two_node_paths),
        *((FOLLOWS_PATH, (a, b, c)) for a, b in two_node_paths for c in predecessors[b]),
        *(
            (FOLLOWS_IN_MODEL, (a, b))
            for a in predecessors[draft.target]
            for b in distinct_nodes
            if labels[b] != labels[a]
        ),
        *((SAME_MODEL, pair) for pair in combinations(sorted(distinct_nodes, key=labels.__getitem__), 2)),
    ]
    nodes_by_body: dict[tuple[int, ...], tuple[int, ...]] = {}
    for shape, nodes in groundings[:_MAX_BODIES]:
        nodes_by_body.setdefault((shape, *[labels[node] for node in nodes], NO_LABEL, NO_LABEL)[:4], nodes)
    return np.array(list(nodes_by_body), dtype=np.int32).reshape(-1, 4), list(nodes_by_body.values())


def find_matches(nodes: NodeTable, body: np.ndarray) -> np.ndarray:
    """Return all matches of `body`."""
    matches = np.empty(len(nodes.labels), np.int32)
    return matches[: _write_matches(nodes, body, matches, len(matches))]


@compile_kernel
def score_rules(nodes: NodeTable, model_weights: np.ndarray, bodies: np.ndarray, max_matches: int) -> RuleScores:
    """Score every rule that has one of `bodies`, from a sample of about `max_matches` matches of each body.

    The confidence is support / (matches + 1), where each match counts with its model's entry in `model_weights`.
    """
    label_count = len(nodes.label_starts) - 1
    matches = np.empty(len(nodes.labels), np.int32)
    supports = np.zeros(label_count, np.float32)
    row_numbers = np.zeros(label_count, np.int32)  # 1 plus each label's row; 0 while it has none
    labels = np.empty(label_count, np.int32)
    confidences = np.empty((label_count, RULES_PER_LABEL), np.float32)
    body_indices = np.empty((label_count, RULES_PER_LABEL), np.int32)
    shape_confidences = np.empty((label_count, SHAPE_COUNT), np.float32)
    count = 0
    for body_index in range(len(bodies)):
        match_count = _write_matches(nodes, bodies[body_index], matches, max_matches)
        total_weight = 1.0
        for node in matches[:match_count]:
            weight = model_weights[nodes.models[node]]
            total_weight += weight
            supports[nodes.labels[node]] += weight
        for node in matches[:match_count]:
            label = nodes.labels[node]
            if supports[label] == 0:
                continue
            confidence = np.float32(supports[label] / total_weight)
            supports[label] = 0
            if row_numbers[label] == 0:
                labels[count], confidences[count], body_indices[count], shape_confidences[count] = label, 0, -1, 0
                count += 1
                row_numbers[label] = count
            row, shape = row_numbers[label] - 1, bodies[body_index, 0]
            shape_confidences[row, shape] = max(shape_confidences[row, shape], confidence)
            rank = RULES_PER_LABEL
            while rank and confidence > confidences[row, rank - 1]:  # insertion into the label's sorted rules
                rank -= 1
                if rank + 1 < RULES_PER_LABEL:
                    confidences[row, rank + 1], body_indices[row, rank + 1] = (
                        confidences[row, rank],
                        body_indices[row, rank],
                    )
                confidences[row, rank], body_indices[row, rank] = confidence, body_index
    return RuleScores(labels[:count], confidences[:count], body_indices[:count], shape_confidences[:count])


@compile_kernel
def _write_matches(nodes: NodeTable, body: np.ndarray, matches: np.ndarray, max_matches: int) -> int:
    """Write the distinct matches of `body` to the buffer `matches`, and return their count.

    It stops at the first model after `max_matches`. Models are ordered by hash, so the result is a random sample.
    """
    shape, a, b, c = body[0], body[1], body[2], body[3]
    by_label, label_starts = nodes.nodes_by_label, nodes.label_starts
    requires_b = b != NO_LABEL and shape != FOLLOWS_PATH
    b_cursor, b_end = (label_starts[b], label_starts[b + 1]) if requires_b else (np.int32(0), np.int32(0))
    count = model_offset = 0  # `model_offset` is where the current model's matches start
    model = -1
    for node in by_label[label_starts[a] : label_starts[a + 1]]:
        if nodes.models[node] != model:
            if count >= max_matches:
                break
            model, model_offset = nodes.models[node], count
        elif shape == SAME_MODEL:
            continue
        if requires_b:  # a merge join: the nodes with a and those with b are both ordered by model
            while b_cursor < b_end and by_label[b_cursor] < nodes.model_starts[model]:
                b_cursor += 1
            if b_cursor == b_end:
                break
            if by_label[b_cursor] >= nodes.model_starts[model + 1]:
                continue
        if shape == SAME_MODEL:
            for match in range(nodes.model_starts[model], nodes.model_starts[model + 1]):
                if nodes.labels[match] >= 0:
                    matches[count] = match
                    count += 1
        elif shape != FOLLOWS_PATH or _has_incoming_path(nodes, node, b, c):
            starts, neighbours = (
                (nodes.predecessor_starts, nodes.predecessors)
                if shape == PRECEDES
                else (nodes.successor_starts, nodes.successors)
            )
            previous_count = count
            for match in neighbours[starts[node] : starts[node + 1]]:
                if nodes.labels[match] >= 0 and (
                    previous_count == model_offset or match not in matches[model_offset:previous_count]
                ):
                    matches[count] = match
                    count += 1
    return count


@compile_kernel
def _has_incoming_path(nodes: NodeTable, node: int, b: int, c: int) -> bool:
    """Return whether there is a path c -> b -> `node`, where the labels `b` and `c` may be `NO_LABEL`."""
    if b == NO_LABEL:
        return True
    for second in nodes.predecessors[nodes.predecessor_starts[node] : nodes.predecessor_starts[node + 1]]:
        if nodes.labels[second] == b:
            if c == NO_LABEL:
                return True
            for third in nodes.predecessors[nodes.predecessor_starts[second] : nodes.predecessor_starts[second + 1]]:
                if nodes.labels[third] == c:
                    return True
    return False
