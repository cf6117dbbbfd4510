"""Evaluating paths for questions, each as of its own time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kgstore.completion.graph_features.paths import MAX_LINKS, Path, Step, Value, ValueKind
from kgstore.completion.graph_features.reader import Edge, GraphReader, parse_number
from kgstore.store.generation import Resource, Term

type _Frontier = dict[Term, float]  # each term that a walk reached, with the time since which it can be reached


class Origin(NamedTuple):
    """Where and when a walk starts. `neighbors` replaces what the store has for the edges of `resource`."""

    resource: Resource | None
    time: float  # inf for the present
    neighbors: Mapping[Edge, Sequence[Term]] | None = None


class PathWalker:
    """Evaluates paths for `origins`, sharing the walk along a common prefix and from a repeated resource.

    A walk never returns to its origin, and never leaves a hub. `hubs` collects the hubs that it met, by step.
    """

    def __init__(self, reader: GraphReader, origins: Sequence[Origin]) -> None:
        self._reader = reader
        self.hubs: dict[Step, set[Term]] = defaultdict(set)
        self._times = [origin.time for origin in origins]
        self._starts: list[Origin] = []
        self._start_indices: list[int] = []  # for each origin
        indices_by_resource: dict[Resource | int | None, int] = {}
        for row, origin in enumerate(origins):
            key = origin.resource if origin.neighbors is None else row
            self._start_indices.append(index := indices_by_resource.setdefault(key, len(self._starts)))
            if index == len(self._starts):
                self._starts.append(origin)
        self._frontiers: dict[tuple[Step, ...], list[_Frontier]] = {}
        self.terms: dict[str, Term] = {}  # of the categories that were returned

    def read_column(self, path: Path) -> list[Value]:
        """Return the value of `path` for each origin."""
        is_count = path.kind is ValueKind.COUNT
        # A hub's links can be counted, up to the limit, unless each one's date would have to be read.
        frontiers = self._extend_frontiers(path.steps, counts_hubs=is_count and not path.steps[-1].date_predicate)
        if not is_count:
            values = [self.aggregate_terms(path.kind, list(frontier)) for frontier in frontiers]
            latest_dates = [max(frontier.values(), default=-math.inf) for frontier in frontiers]
            return [
                values[index]
                if latest_dates[index] <= time
                else self.aggregate_terms(path.kind, [term for term, date in frontiers[index].items() if date <= time])
                for index, time in zip(self._start_indices, self._times, strict=True)
            ]
        hubs = self.hubs[path.steps[-1]] if path.steps[-1].date_predicate else set()
        parents = self._get_frontiers(path.steps[:-1])
        return [
            float(min(sum(date <= time for date in frontiers[index].values()), MAX_LINKS))
            if any(date <= time and node not in hubs for node, date in parents[index].items())
            or (len(path.steps) == 1 and not parents[index])
            else None
            for index, time in zip(self._start_indices, self._times, strict=True)
        ]

    def read_links(self, step: Step) -> list[Term | None]:
        """Return, for each origin, the one term that the first step `step` reaches, or None for none or several."""
        frontiers = self._get_frontiers((step,))
        links = [next(iter(frontier)) if len(frontier) == 1 else None for frontier in frontiers]
        return [links[index] for index in self._start_indices]

    def _get_frontiers(self, steps: tuple[Step, ...]) -> list[_Frontier]:
        if steps not in self._frontiers:
            self._frontiers[steps] = (
                self._extend_frontiers(steps)
                if steps
                else [{} if start.resource is None else {start.resource: -math.inf} for start in self._starts]
            )
        return self._frontiers[steps]

    def _extend_frontiers(self, steps: tuple[Step, ...], counts_hubs: bool = False) -> list[_Frontier]:
        """Take the last of `steps` from the frontier of each start."""
        step, reader, parents = steps[-1], self._reader, self._get_frontiers(steps[:-1])
        edge, date_predicate = (step.predicate, step.is_inverse), step.date_predicate
        nodes = {node for parent in parents for node in parent}
        reader.prefetch_edge(edge, len(nodes))
        if date_predicate:
            sizes = (len(reader.get_neighbors(node, edge)) for node in nodes)
            reader.prefetch_edge((date_predicate, False), sum(size for size in sizes if size <= MAX_LINKS))
        frontiers = []
        for start, parent in zip(self._starts, parents, strict=True):
            frontier: _Frontier = {}
            if start.neighbors is not None and len(steps) == 1 and edge in start.neighbors:
                groups = [(start.neighbors[edge], -math.inf)]
            else:
                groups = []
                for node, date in parent.items():
                    neighbors = reader.get_neighbors(node, edge)
                    if len(neighbors) <= MAX_LINKS or counts_hubs:
                        groups.append((neighbors, date))
                    else:
                        self.hubs[step].add(node)
            for neighbors, parent_date in groups:
                for term in neighbors:
                    date = max(parent_date, reader.get_date(term, date_predicate)) if date_predicate else parent_date
                    frontier[term] = min(date, frontier.get(term, date))
            if start.resource is not None:
                frontier.pop(start.resource, None)
            frontiers.append(frontier)
        return frontiers

    def aggregate_terms(self, kind: ValueKind, terms: list[Term]) -> Value:
        """Return the value of `kind` that the distinct `terms` give."""
        if not terms:
            return None
        if kind is ValueKind.COUNT:
            return float(len(terms))
        if kind is ValueKind.NUMBER:
            numbers = [number for term in terms if (number := parse_number(term)) is not None]
            return math.fsum(numbers) / len(numbers) if numbers else None
        categories = dict(zip(map(str, terms), terms, strict=True))
        self.terms |= categories
        return tuple(sorted(categories))
