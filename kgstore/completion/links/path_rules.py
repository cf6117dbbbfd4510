"""Mining path rules, such as r(X, Y) <- a(X, A), b(A, Y).

A *step* is a relation with a direction, and `step ^ 1` is its inverse. The *head* of a rule is the step that it
predicts, and its *body* is a sequence of steps, padded with -1. Mining is bottom-up: a bidirectional search finds the
other paths between the two ends of sampled facts, and the most promising bodies are then evaluated on a sample of start
entities. Each direction of a relation has rules of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.walks import (
    EDGES_PER_STEP,
    MAX_BODY_LENGTH,
    Walk,
    count_hits,
    find_edge_range,
    follow_body,
    start_walk,
)
from kgstore.ml.arrays import as_read_only
from kgstore.runtime.kernels import compile_kernel

CONFIDENCE_SMOOTHING = 5  # added to every body count, so that a rule with few groundings gets a low confidence

# The budgets for all relations together, at an effort of 1.
_FACT_BUDGET = 6000
_BODY_BUDGET = 1800
_EDGE_BUDGET = 36_000_000

# The search for bodies.
_MAX_PATHS_PER_LEVEL = 600
_SHUFFLE_STRIDE = 601  # a prime above the size of any level, so that its multiples visit every path
_MAX_PATHS_PER_LENGTH = 40
_SUFFICIENT_SHORT_PATHS = 12  # a fact with this many paths of up to three steps is not searched for longer ones

# The evaluation of a body stops once it has fired for enough starts, and has either enough ends or enough hits.
_SUFFICIENT_STARTS, _SUFFICIENT_ENDS, _SUFFICIENT_HITS = 40, 3000, 150
_MAX_STARTS = 6000
_MIN_CONFIDENCE = 0.001
_MAX_COST_PER_QUERY = 15_000  # edges that all rules of one head may visit, on average
# The columns of the statistics of a body. An end is an entity that it reaches, and a hit is an end that is a fact.
_STARTS, _FIRED_STARTS, _ENDS, _HITS, _HIT_PROBABILITY, _TOTAL_PROBABILITY, _COST = range(7)


class HeadRules(NamedTuple):
    """The path rules of one head. The fields are as in `PathRules`."""

    bodies: np.ndarray
    confidences: np.ndarray
    walk_confidences: np.ndarray


NO_RULES = HeadRules(np.zeros((0, MAX_BODY_LENGTH), np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))


class PathRules(NamedTuple):
    """All path rules, sorted by head and then by body, so that consecutive rules share the prefixes of their bodies."""

    head_starts: np.ndarray  # shape (step_count + 1,): the offset of each head's rules
    bodies: np.ndarray  # shape (rule_count, MAX_BODY_LENGTH)
    confidences: np.ndarray  # the share of correct ends, from the start entities that have a value for the head
    walk_confidences: np.ndarray  # the same, with each end weighted by its random-walk probability

    @classmethod
    def concatenate(cls, rules_by_head: Sequence[HeadRules]) -> Self:
        """Combine `rules_by_head`, which has one element for each step."""
        head_starts = np.cumsum([0, *(len(rules.bodies) for rules in rules_by_head)])
        return cls(*map(as_read_only, (head_starts, *map(np.concatenate, zip(*rules_by_head, strict=True)))))


def mine_path_rules(graph: Adjacency, pairs: np.ndarray, relation: int, effort: float, seed: int) -> list[HeadRules]:
    """Return the rules for the forward and the inverse step of `relation`.

    `pairs` has the subject and the object of each of its facts. `effort` is its share of the budgets.
    """
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if len(pairs) < 2:
        return [NO_RULES, NO_RULES]
    rng = np.random.default_rng([seed, relation])
    sampled_pairs = rng.permutation(pairs)[: 20 + int(effort * _FACT_BUDGET)]
    bodies, supports = _find_bodies(graph, sampled_pairs, 2 * relation, int(rng.integers(1 << 31)))
    lengths = (bodies >= 0).sum(axis=1)
    priorities = np.where((supports > 1) | (lengths < 3), supports / 2.0**lengths, 0)
    body_count = min(np.count_nonzero(priorities), 60 + int(effort * _BODY_BUDGET))
    bodies = bodies[np.argsort(-priorities, kind="stable")[:body_count]]
    return [
        _select_rules(graph, head_bodies, 2 * relation + inverse, rng.permutation(np.unique(pairs[:, inverse])), effort)
        for inverse, head_bodies in enumerate((bodies, reverse_bodies(bodies)))
    ]


def reverse_bodies(bodies: np.ndarray) -> np.ndarray:
    """Return the bodies that follow the same paths as `bodies`, from the end to the start."""
    positions = (bodies >= 0).sum(axis=1, keepdims=True) - 1 - np.arange(MAX_BODY_LENGTH)
    return np.where(positions >= 0, np.take_along_axis(bodies, positions, axis=1) ^ 1, -1).astype(np.int32)


def count_groundings(
    graph: Adjacency, walk: Walk, body: np.ndarray, head: int, starts: np.ndarray, edge_budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count exactly, for each of `starts`, the ends of `body` and how many of them are values of `head`.

    `body` has shape (1, MAX_BODY_LENGTH). Both counts are -1 for a start that does not fit `edge_budget` or `walk`.
    """
    end_counts, hit_counts = np.full((2, len(starts)), -1, dtype=np.int64)
    _count_groundings(graph, walk, as_read_only(body), head, starts, edge_budget, end_counts, hit_counts)
    return end_counts, hit_counts


@compile_kernel
def _count_groundings(
    graph: Adjacency,
    walk: Walk,
    body: np.ndarray,
    head: int,
    starts: np.ndarray,
    edge_budget: int,
    end_counts: np.ndarray,
    hit_counts: np.ndarray,
) -> None:
    edges_per_step = edge_budget // 2
    for position in range(len(starts)):
        start_walk(walk, np.int64(starts[position]))
        depth, cost = follow_body(graph, walk, body, np.int64(0), edges_per_step, np.bool_(False))
        if walk.is_exhaustive[0]:
            low, high = find_edge_range(graph, starts[position], head)
            end_counts[position], hit_counts[position] = walk.sizes[depth], count_hits(graph, walk, depth, low, high)[0]
        edge_budget -= cost
        if edge_budget < 0:
            break


def _select_rules(graph: Adjacency, bodies: np.ndarray, head: int, starts: np.ndarray, effort: float) -> HeadRules:
    """Evaluate `bodies` from `starts`, and select those with the most benefit for the cost of applying them."""
    bodies = as_read_only(bodies[np.lexsort(bodies.T[::-1])])
    edge_budget = int(effort * _EDGE_BUDGET / 2)
    statistics = _evaluate_bodies(graph, Walk.allocate(graph), bodies, head, starts[:_MAX_STARTS], edge_budget)
    start_counts, _, end_counts, hit_counts, hit_probabilities, total_probabilities, costs = statistics.T
    confidences = hit_counts / (end_counts + CONFIDENCE_SMOOTHING)
    rules = np.flatnonzero((hit_counts >= 2) & (confidences >= _MIN_CONFIDENCE))
    rules = rules[np.argsort(-(hit_counts * confidences / (costs + start_counts))[rules], kind="stable")]
    rules = np.sort(rules[np.cumsum(costs[rules] / start_counts[rules]) <= _MAX_COST_PER_QUERY])
    smoothed_totals = total_probabilities[rules] * (1 + CONFIDENCE_SMOOTHING / end_counts[rules])
    walk_confidences = hit_probabilities[rules] / smoothed_totals
    return HeadRules(bodies[rules], confidences[rules].astype(np.float32), walk_confidences.astype(np.float32))


@compile_kernel
def _evaluate_bodies(
    graph: Adjacency, walk: Walk, bodies: np.ndarray, head: int, starts: np.ndarray, edge_budget: int
) -> np.ndarray:
    """Follow each of `bodies` from successive `starts`, until its sample is sufficient or `edge_budget` is spent.

    Return a row of statistics for each body, with the columns `_STARTS` to `_COST`.
    """
    statistics = np.zeros((len(bodies), _COST + 1))
    active_rules = np.arange(len(bodies))
    active_count = len(bodies)
    for start_index, start in enumerate(starts):
        low, high = find_edge_range(graph, start, head)
        start_walk(walk, np.int64(start))
        remaining_count = 0
        for position in range(active_count):
            rule = active_rules[position]
            depth, cost = follow_body(graph, walk, bodies, rule, np.int64(EDGES_PER_STEP), np.bool_(True))
            statistics[rule, _STARTS] += 1
            if walk.sizes[depth]:
                hit_count, hit_probability, total_probability = count_hits(graph, walk, depth, low, high)
                cost += walk.sizes[depth]
                statistics[rule, _FIRED_STARTS] += 1
                statistics[rule, _ENDS] += walk.sizes[depth]
                statistics[rule, _HITS] += hit_count
                statistics[rule, _HIT_PROBABILITY] += hit_probability
                statistics[rule, _TOTAL_PROBABILITY] += total_probability
            statistics[rule, _COST] += cost
            edge_budget -= cost + 2
            if statistics[rule, _FIRED_STARTS] < _SUFFICIENT_STARTS or (
                statistics[rule, _ENDS] < _SUFFICIENT_ENDS and statistics[rule, _HITS] < _SUFFICIENT_HITS
            ):
                active_rules[remaining_count] = rule
                remaining_count += 1
        active_count = remaining_count
        if active_count == 0 or (edge_budget < 0 and start_index >= 10):
            break
    return statistics


def _find_bodies(graph: Adjacency, pairs: np.ndarray, head: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct bodies, other than `head` itself, that connect `pairs`, and the number of pairs for each.

    During the search a body is packed into an int64: each step plus 1 takes `step_bits` bits, the first the lowest.
    """
    step_bits = max(63 // MAX_BODY_LENGTH, int(graph.group_steps.max() + 1).bit_length())
    max_length = 63 // step_bits
    pair_codes = np.zeros((len(pairs), max_length * _MAX_PATHS_PER_LENGTH), dtype=np.int64)
    _search_paths(graph, pairs, head, max_length, step_bits, seed, pair_codes)
    pair_codes.sort(axis=1)
    codes, supports = np.unique(pair_codes[np.diff(pair_codes, axis=1, prepend=0) != 0], return_counts=True)
    bodies = np.full((len(codes), MAX_BODY_LENGTH), -1, dtype=np.int32)
    bodies[:, :max_length] = ((codes[:, None] >> (step_bits * np.arange(max_length))) & ((1 << step_bits) - 1)) - 1
    return bodies, supports


@compile_kernel
def _search_paths(
    graph: Adjacency, pairs: np.ndarray, head: int, max_length: int, step_bits: int, seed: int, pair_codes: np.ndarray
) -> None:
    """Write the packed bodies that connect each of `pairs` to its row of `pair_codes`.

    A tree of paths grows from each end of the pair, one level at a time in alternation, and a hash join finds the paths
    of tree 0 and tree 1 that end at the same entity.
    """
    np.random.seed(seed)
    shape = (2, MAX_BODY_LENGTH // 2 + 2, _MAX_PATHS_PER_LEVEL)  # tree, level, path
    entities, parents, steps = np.empty(shape, np.int32), np.empty(shape, np.int32), np.empty(shape, np.int32)
    sizes = np.ones(shape[:2], np.int64)
    # For each entity, a linked list of the paths of tree 1 that end there.
    list_heads = np.full(len(graph.entity_starts), -1, np.int32)
    next_paths = np.empty(_MAX_PATHS_PER_LEVEL, np.int32)
    for pair in range(len(pairs)):
        subject_tree = pair & 1  # tree 0 grows deeper, so subjects and objects alternate as its root
        entities[subject_tree, 0, 0], entities[1 - subject_tree, 0, 0] = pairs[pair, 0], pairs[pair, 1]
        code_count = 0
        for length in range(1, max_length + 1):
            if length > 3 and code_count >= _SUFFICIENT_SHORT_PATHS:
                break
            depth_0, depth_1 = (length + 1) // 2, length // 2
            tree = 1 - length % 2
            other_root = entities[1 - tree, 0, 0]
            _grow_level(
                graph, entities[tree], parents[tree], steps[tree], sizes[tree], depth_0, other_root, length == 1
            )
            for path_1 in range(sizes[1, depth_1]):
                next_paths[path_1] = list_heads[entities[1, depth_1, path_1]]
                list_heads[entities[1, depth_1, path_1]] = path_1
            max_code_count = code_count + _MAX_PATHS_PER_LENGTH
            offset = np.random.randint(0, _MAX_PATHS_PER_LEVEL)
            for iteration in range(sizes[0, depth_0]):
                path_0 = (offset + iteration * _SHUFFLE_STRIDE) % sizes[0, depth_0]
                match = list_heads[entities[0, depth_0, path_0]]
                while match >= 0 and code_count < max_code_count:
                    code = _join_paths(
                        entities, parents, steps, depth_0, path_0, depth_1, match, subject_tree, step_bits
                    )
                    if code > 0 and code != head + 1:
                        pair_codes[pair, code_count] = code
                        code_count += 1
                    match = next_paths[match]
            for path_1 in range(sizes[1, depth_1]):
                list_heads[entities[1, depth_1, path_1]] = -1


@compile_kernel
def _grow_level(
    graph: Adjacency,
    entities: np.ndarray,
    parents: np.ndarray,
    steps: np.ndarray,
    sizes: np.ndarray,
    level: int,
    other_root: int,
    may_reach_root: bool,
) -> None:
    """Fill `level` of one tree with a sample of the simple paths that extend those of the previous level.

    Each path gets an equal share of the level's remaining capacity, and divides it among its outgoing steps. A path
    never continues through `other_root`, and ends there only if `may_reach_root`.
    """
    size = 0
    for path in range(sizes[level - 1]):
        source = entities[level - 1, path]
        if source == other_root:
            continue
        first_group = graph.entity_starts[source]
        group_count = graph.entity_starts[source + 1] - first_group
        quota = max(1, (_MAX_PATHS_PER_LEVEL - size) // (sizes[level - 1] - path))
        offset = np.random.randint(0, 1 << 30)
        for iteration in range(group_count):
            if quota <= 0:
                break
            group = first_group + (offset + iteration) % group_count
            low, edge_count = graph.group_starts[group], graph.group_starts[group + 1] - graph.group_starts[group]
            sample_size = min(edge_count, max(1, quota // (group_count - iteration)))
            quota -= sample_size
            first_edge = offset % edge_count
            for edge in range(first_edge, first_edge + sample_size):
                target = graph.targets[low + (edge if edge < edge_count else edge - edge_count)]
                ancestor, ancestor_level = path, level - 1
                while ancestor_level >= 0 and entities[ancestor_level, ancestor] != target:
                    ancestor = parents[ancestor_level, ancestor]
                    ancestor_level -= 1
                if ancestor_level < 0 and size < _MAX_PATHS_PER_LEVEL and (may_reach_root or target != other_root):
                    entities[level, size], parents[level, size] = target, path
                    steps[level, size] = graph.group_steps[group]
                    size += 1
    sizes[level] = size


@compile_kernel
def _join_paths(
    entities: np.ndarray,
    parents: np.ndarray,
    steps: np.ndarray,
    depth_0: int,
    path_0: int,
    depth_1: int,
    path_1: int,
    subject_tree: int,
    step_bits: int,
) -> int:
    """Return the packed body, from subject to object, of `path_0` in tree 0 joined with `path_1` in tree 1.

    Return 0 if the joined path visits an entity twice.
    """
    code = 0
    for tree in range(2):
        path = path_1 if tree else path_0
        for level in range(depth_1 if tree else depth_0, 0, -1):
            if tree == subject_tree:
                code |= (steps[tree, level, path] + 1) << (step_bits * (level - 1))
            else:
                code |= ((steps[tree, level, path] ^ 1) + 1) << (step_bits * (depth_0 + depth_1 - level))
            path = parents[tree, level, path]
            if tree and level > 1:
                ancestor = path_0
                for ancestor_level in range(depth_0, 0, -1):
                    if entities[0, ancestor_level, ancestor] == entities[1, level - 1, path]:
                        return 0
                    ancestor = parents[0, ancestor_level, ancestor]
    return code
