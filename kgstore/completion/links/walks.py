"""Numba kernels that follow a sequence of steps from one entity, along paths that visit no entity twice.

A *step* is a relation with a direction. A *body* is the sequence of steps of a path rule, padded with -1 to
`MAX_BODY_LENGTH`. The traversal is breadth-first. Paths that reach the same entity are merged, and two of them are
retained. That finds every end of a body of up to three steps and nearly every end of a longer one, and never an end
that no simple path leads to.
"""

from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.links.adjacency import Adjacency
from kgstore.runtime.kernels import compile_kernel

MAX_BODY_LENGTH = 5
EDGES_PER_STEP = 1500  # the default edge budget; above it, a step follows an evenly spaced sample of the edges
_MIN_FAN_OUT = 4  # edges of each entity that are followed whatever the budget

# Kernels pass constants to each other as NumPy scalars, because numba compiles once more for each Python literal.
type Integer = int | np.int64


class Walk(NamedTuple):
    """The reusable buffers of a traversal. Level `d` holds the entities that were reached after `d` steps."""

    sizes: np.ndarray  # the number of entities on each level
    entities: np.ndarray  # shape (level_count, width)
    probabilities: np.ndarray  # the same shape: the probability that a random walk along the steps ends there
    # Shape (level_count, 2 * width). Elements 2i and 2i + 1 are the two retained paths to entity i. Each holds the
    # index of its prefix in this array's previous level, or -1 if it is unused.
    parents: np.ndarray
    steps: np.ndarray  # the step from each level to the next, or -1 if the next level is invalid
    # The position of each entity on the level that is being filled. As in a sparse set, it is never initialised, and an
    # element is valid only if `entities` confirms it.
    positions: np.ndarray
    is_exhaustive: np.ndarray  # one element: no edge has been skipped since `start_walk`

    @classmethod
    def allocate(cls, graph: Adjacency, width: int = 2 * EDGES_PER_STEP) -> Self:
        """Allocate the buffers for a traversal of `graph` with at most `width` entities on each level."""
        level_count = MAX_BODY_LENGTH + 1
        return cls(
            sizes=np.zeros(level_count, dtype=np.int64),
            entities=np.empty((level_count, width), dtype=np.int32),
            probabilities=np.empty((level_count, width), dtype=np.float32),
            parents=np.empty((level_count, 2 * width), dtype=np.int32),
            steps=np.empty(level_count, dtype=np.int32),
            positions=np.empty(graph.unseen_entity + 1, dtype=np.uint32),
            is_exhaustive=np.ones(1, dtype=np.bool_),
        )

    def trace_path(self, depth: int, end: int) -> list[int]:
        """Return the entities of one path from the start to the entity `end`, which must be on level `depth`."""
        path_index, path = 2 * int(np.flatnonzero(self.entities[depth, : self.sizes[depth]] == end)[0]), []
        for level in range(depth, -1, -1):
            path.append(int(self.entities[level, path_index >> 1]))
            path_index = int(self.parents[level, path_index])
        return path[::-1]


@compile_kernel
def find_lower_bound(values: np.ndarray, low: int, high: int, key: int) -> int:
    """Return the first index in the sorted `values[low:high]` whose value is at least `key`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@compile_kernel
def find_edge_range(graph: Adjacency, entity: int, step: int) -> tuple[int, int]:
    """Return the start and the end, in `graph.targets`, of the edges that leave `entity` by `step`."""
    for group in range(graph.entity_starts[entity], graph.entity_starts[entity + 1]):
        if graph.group_steps[group] >= step:
            if graph.group_steps[group] == step:
                return int(graph.group_starts[group]), int(graph.group_starts[group + 1])
            break
    return 0, 0


@compile_kernel
def start_walk(walk: Walk, start: Integer) -> None:
    """Reset `walk` to begin at the entity `start`."""
    walk.sizes[0] = 1
    walk.entities[0, 0] = start
    walk.probabilities[0, 0] = 1.0
    walk.parents[0, 0] = 0
    walk.parents[0, 1] = -1
    walk.steps[0] = -1
    walk.is_exhaustive[0] = True


@compile_kernel
def follow_body(
    graph: Adjacency, walk: Walk, bodies: np.ndarray, rule: Integer, edge_budget: Integer, merge_paths: bool | np.bool_
) -> tuple[int, int]:
    """Follow `bodies[rule]` from the start of `walk`. Return the level that holds its ends, and the cost in edges.

    The levels of a prefix that is shared with the previous body are reused. Each step follows about `edge_budget`
    edges. Unless `merge_paths` is set, paths are merged only on the last level, which makes the result exact.
    """
    sizes, entities, probabilities, parents, steps, positions, is_exhaustive = walk
    depth = cost = 0
    while depth < MAX_BODY_LENGTH and bodies[rule, depth] >= 0:
        step = bodies[rule, depth]
        depth += 1
        if steps[depth - 1] == step:
            continue
        steps[depth - 1] = step
        steps[depth] = -1
        merges_level = merge_paths or depth == MAX_BODY_LENGTH or bodies[rule, depth] < 0
        fan_out = max(_MIN_FAN_OUT, edge_budget // max(sizes[depth - 1], 1))
        size = 0
        for source in range(sizes[depth - 1]):
            low, high = find_edge_range(graph, entities[depth - 1, source], step)
            cost += 1
            if low == high:
                continue
            stride = 1 if high - low <= fan_out else 1 + (high - low - 1) // fan_out
            if stride > 1:
                is_exhaustive[0] = False
            probability = probabilities[depth - 1, source] * stride / (high - low)
            edge = low if stride == 1 else low + source % stride
            while edge < high:
                target = graph.targets[edge]
                edge += stride
                cost += 1
                # Of the two retained paths to the source, find one that does not contain the target.
                parent = -1
                for path_index in range(2 * source, 2 * source + 2):
                    ancestor, level = path_index, depth - 1
                    if parents[level, ancestor] < 0:
                        break
                    while level >= 0 and entities[level, ancestor >> 1] != target:
                        ancestor = parents[level, ancestor]
                        level -= 1
                    if level < 0:
                        parent = path_index
                        break
                if parent < 0:
                    continue
                position = positions[target]
                if merges_level and position < size and entities[depth, position] == target:
                    probabilities[depth, position] += probability
                    if parents[depth, 2 * position + 1] < 0:
                        parents[depth, 2 * position + 1] = parent
                elif size < entities.shape[1]:
                    positions[target] = size
                    entities[depth, size] = target
                    probabilities[depth, size] = probability
                    parents[depth, 2 * size] = parent
                    parents[depth, 2 * size + 1] = -1
                    size += 1
                else:
                    is_exhaustive[0] = False
        sizes[depth] = size
    return depth, cost


@compile_kernel
def count_hits(graph: Adjacency, walk: Walk, depth: int, low: int, high: int) -> tuple[int, float, float]:
    """Count the entities on level `depth` of `walk` that are in `graph.targets[low:high]`.

    Return that count, their total probability, and the total probability of the whole level.
    """
    hit_count, hit_probability, total_probability = 0, 0.0, 0.0
    for position in range(walk.sizes[depth]):
        entity = walk.entities[depth, position]
        total_probability += walk.probabilities[depth, position]
        edge = find_lower_bound(graph.targets, low, high, entity)
        if edge < high and graph.targets[edge] == entity:
            hit_count += 1
            hit_probability += walk.probabilities[depth, position]
    return hit_count, hit_probability, total_probability
