"""Layered layout of a directed graph (Sugiyama, Tagawa and Toda 1981).

The steps are: break cycles, assign layers, split long edges with dummy nodes, and order and position each layer by the
barycentre heuristic. Nodes are any hashable values.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from kgstore.readers.models.process_model import Bounds, Node, NodeRole, Point

_SWEEP_COUNT = 9  # alternately forwards and backwards
_MAX_DUMMY_NODES = 3000  # if more would be needed, long edges are drawn directly

type Size = tuple[float, float]  # width and height
type _Edge = tuple[Hashable, Hashable]
type _Adjacency = Mapping[Hashable, list[Hashable]]


class Layout[T](NamedTuple):
    """The positions of a graph's nodes and edges."""

    bounds: dict[T, Bounds]
    routes: list[list[Point]]  # the waypoints of each edge; empty for a self-loop


class _DummyNode(NamedTuple):
    edge_index: int
    layer: int


def get_default_size(node: Node) -> Size:
    """Return the width and the height for a `node` without coordinates."""
    if node.role is NodeRole.TASK:
        return 110, 70
    if node.role is NodeRole.EVENT or node.kind == "place":
        return 36, 36
    return (12, 40) if node.kind == "transition" else (44, 44)


def compute_layout[T](
    sizes: Mapping[T, Size], edges: Sequence[tuple[T, T]], spacing: Size = (50, 30), is_vertical: bool = False
) -> Layout[T]:
    """Lay out the nodes of `sizes` from left to right, or from top to bottom if `is_vertical`.

    `spacing` is the gap between layers, and that between the nodes of a layer. Within a cycle, the edges that come
    first in `edges` point forwards.
    """
    if is_vertical:
        bounds, routes = compute_layout({node: size[::-1] for node, size in sizes.items()}, edges, spacing)
        transposed_bounds = {node: (y, x, height, width) for node, (x, y, width, height) in bounds.items()}
        return Layout(transposed_bounds, [[(y, x) for x, y in route] for route in routes])
    ranks = _compute_topological_ranks(list(sizes), edges)
    forward_edges = [edge if ranks[edge[0]] <= ranks[edge[1]] else edge[::-1] for edge in edges]
    layers = _assign_layers(ranks, forward_edges)
    use_dummies = sum(layers[target] - layers[source] - 1 for source, target in forward_edges) <= _MAX_DUMMY_NODES
    chains: list[list[Hashable]] = []
    for index, (source, target) in enumerate(forward_edges):
        dummies = {
            _DummyNode(index, layer): layer for layer in range(layers[source] + 1, layers[target]) if use_dummies
        }
        layers.update(dummies.items())
        chains.append([source, *dummies, target] if source != target else [])
    all_bounds = _position_nodes(layers, chains, defaultdict(lambda: (0, 0), sizes.items()), spacing)
    routes = [_route_chain(chain, all_bounds) for chain in chains]
    return Layout(
        {node: all_bounds[node] for node in sizes},
        [
            route if edge == forward_edge else route[::-1]
            for route, edge, forward_edge in zip(routes, edges, forward_edges, strict=True)
        ],
    )


def _compute_topological_ranks(nodes: list[Hashable], edges: Sequence[_Edge]) -> dict[Hashable, int]:
    """Rank `nodes` in the reverse postorder of a depth-first search from the sources.

    Only an edge that closes a cycle leads to a lower rank.
    """
    _, successors = _build_adjacency(edges)
    targets = {target for source, target in edges if source != target}
    visited, postorder = set(), []
    for root in sorted(nodes, key=targets.__contains__):
        stack = [] if root in visited else [(root, iter(successors[root]))]
        visited.add(root)
        while stack:
            node = next((successor for successor in stack[-1][1] if successor not in visited), None)
            if node is None:
                postorder.append(stack.pop()[0])
            else:
                visited.add(node)
                stack.append((node, iter(successors[node])))
    return {node: rank for rank, node in enumerate(reversed(postorder))}


def _assign_layers(ranks: dict[Hashable, int], forward_edges: Sequence[_Edge]) -> dict[Hashable, int]:
    """Assign layers by the longest path from a source, and then move each source next to its nearest successor."""
    predecessors, successors = _build_adjacency([edge for edge in forward_edges if edge[0] != edge[1]])
    layers: dict[Hashable, int] = {}
    for node in ranks:
        layers[node] = max((layers[predecessor] + 1 for predecessor in predecessors[node]), default=0)
    for node in reversed(ranks):
        if successors[node] and not predecessors[node]:
            layers[node] = min(layers[successor] for successor in successors[node]) - 1
    return layers


def _build_adjacency(edges: Sequence[_Edge]) -> tuple[_Adjacency, _Adjacency]:
    predecessors, successors = defaultdict(list), defaultdict(list)
    for source, target in edges:
        predecessors[target].append(source)
        successors[source].append(target)
    return predecessors, successors


def _position_nodes(
    layers: dict[Hashable, int], chains: list[list[Hashable]], sizes: Mapping[Hashable, Size], spacing: Size
) -> dict[Hashable, Bounds]:
    """Give each layer a column, and repeatedly move each node towards the mean y of its neighbours."""
    columns: list[list[Hashable]] = [[] for _ in range(max(layers.values(), default=-1) + 1)]
    for node in reversed(layers):
        columns[layers[node]].append(node)
    predecessors, successors = _build_adjacency([edge for chain in chains for edge in pairwise(chain)])
    centre_y = {node: float(index) for column in columns for index, node in enumerate(column)}
    for sweep in range(_SWEEP_COUNT):
        neighbours = successors if sweep % 2 else predecessors
        for column in columns[:: -1 if sweep % 2 else 1]:
            barycentres = {node: fmean([centre_y[other] for other in neighbours[node] or [node]]) for node in column}
            column.sort(key=barycentres.__getitem__)
            heights = [sizes[node][1] + spacing[1] for node in column]
            centre_y.update(zip(column, _remove_overlaps([barycentres[node] for node in column], heights), strict=True))
    bounds: dict[Hashable, Bounds] = {}
    x = 0.0
    top = min((centre_y[node] - sizes[node][1] / 2 for node in centre_y), default=0)
    for column in columns:
        column_width = max((sizes[node][0] for node in column), default=0)
        for node in column:
            width, height = (column_width, 0) if isinstance(node, _DummyNode) else sizes[node]
            bounds[node] = (x + (column_width - width) / 2, round(centre_y[node] - height / 2 - top), width, height)
        x += column_width + spacing[0]
    return bounds


def _remove_overlaps(target_centres: list[float], heights: list[float]) -> list[float]:
    """Return the centres closest to `target_centres` at which intervals of `heights` keep their order, disjoint.

    This is isotonic regression by the pool-adjacent-violators algorithm.
    """
    offsets = list(accumulate(((height + next_height) / 2 for height, next_height in pairwise(heights)), initial=0.0))
    pools: list[tuple[float, int]] = []  # the sum and the count of each pool
    for centre, offset in zip(target_centres, offsets, strict=False):
        total, count = centre - offset, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            pool_total, pool_count = pools.pop()
            total, count = total + pool_total, count + pool_count
        pools.append((total, count))
    means = (total / count for total, count in pools for _ in range(count))
    return [mean + offset for mean, offset in zip(means, offsets, strict=False)]


def _route_chain(chain: list[Hashable], bounds: dict[Hashable, Bounds]) -> list[Point]:
    """Connect the right side of the first node of `chain`, through its dummy nodes, to the left side of the last."""
    side_midpoints = [
        (x + side * width, y + height / 2) for x, y, width, height in map(bounds.__getitem__, chain) for side in (0, 1)
    ]
    return side_midpoints[1:-1]
