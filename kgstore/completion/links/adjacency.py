"""A graph as a two-level compressed adjacency list, which can be traversed in both directions.

A *step* is a relation with a direction: `2 * r` leads from the subject to the object of relation `r`, and `2 * r + 1`
leads back. A *group* is the set of edges that leave one entity by one step.
"""

from typing import NamedTuple, Self

import numpy as np

from kgstore.ml.arrays import as_read_only
from kgstore.ml.sparse import expand_rows

NO_ENTITIES = as_read_only(np.zeros(0, dtype=np.int32))


class Adjacency(NamedTuple):
    """Int32 arrays of edges, sorted by source entity, step and target. Numba kernels accept it as an argument."""

    entity_starts: np.ndarray  # shape (entity_count + 2,): the offset of each entity's groups
    group_steps: np.ndarray  # shape (group_count,)
    group_starts: np.ndarray  # shape (group_count + 1,): the offset of each group's edges in `targets`
    targets: np.ndarray  # shape (2 * triple_count,)

    @classmethod
    def from_triples(cls, triples: np.ndarray, entity_count: int) -> Self:
        """Index `triples`, which are distinct rows of subject, relation and object ids."""
        sources, steps, targets = add_inverse_edges(triples).T
        order = np.lexsort((targets, steps, sources))
        sources, steps = sources[order], steps[order]
        group_starts = np.flatnonzero((np.diff(sources, prepend=-1) != 0) | (np.diff(steps, prepend=-1) != 0))
        entity_starts = np.searchsorted(sources[group_starts], np.arange(entity_count + 2))
        arrays = (entity_starts, steps[group_starts], np.append(group_starts, len(order)), targets[order])
        return cls(*(as_read_only(array.astype(np.int32)) for array in arrays))

    @property
    def unseen_entity(self) -> int:
        """The id of an extra, last entity without edges, which represents every entity outside the graph."""
        return len(self.entity_starts) - 2

    def get_group_sources(self) -> np.ndarray:
        """Return the source entity of each group."""
        return np.repeat(np.arange(self.unseen_entity + 1, dtype=np.int32), np.diff(self.entity_starts))

    def get_neighbours(self, entity: int, step: int) -> np.ndarray:
        """Return the sorted entities that `step` leads to from `entity`."""
        start, end = self.entity_starts[entity : entity + 2].tolist()
        steps = self.group_steps[start:end].tolist()
        if step not in steps:
            return NO_ENTITIES
        group = start + steps.index(step)
        return self.targets[self.group_starts[group] : self.group_starts[group + 1]]

    def find_sources(self, step: int) -> np.ndarray:
        """Return the sorted entities that have at least one edge of `step`."""
        return self._find_groups(step)[1]

    def compute_degrees(self, step: int) -> np.ndarray:
        """Return the number of edges of `step` that leave each entity, including `unseen_entity`."""
        groups, sources = self._find_groups(step)
        degrees = np.zeros(self.unseen_entity + 1, dtype=np.int32)
        degrees[sources] = self.group_starts[groups + 1] - self.group_starts[groups]
        return degrees

    def find_edges(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sources and the targets of all edges of `step`."""
        groups, sources = self._find_groups(step)
        edges, group_positions = expand_rows(self.group_starts, groups)
        return sources[group_positions], self.targets[edges]

    def _find_groups(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the groups of `step`, and their source entities."""
        groups = np.flatnonzero(self.group_steps == step)
        return groups, (self.entity_starts.searchsorted(groups.astype(np.int32), "right") - 1).astype(np.int32)


def add_inverse_edges(triples: np.ndarray) -> np.ndarray:
    """Convert `triples` to rows of source, step and target: first all forward edges, then all inverse ones."""
    subjects, relations, objects = triples.T
    forward_edges = np.column_stack([subjects, 2 * relations, objects])
    return np.vstack([forward_edges, np.column_stack([objects, 2 * relations + 1, subjects])])
