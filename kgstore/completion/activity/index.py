"""The repository of process models as flat arrays, which every method of this task stores in its fitted model.

Exact copies of a model are indexed once. A *model* here is an index into those distinct models, a *node* is an index
into all their nodes, and a *label* is an index into the sorted label names.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.activity.draft import ModelGraph
from kgstore.completion.activity.layout import NODE_TABLE_LAYOUT
from kgstore.completion.activity.repository import Repository, find_families, list_label_names
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays, as_read_only
from kgstore.ml.sparse import group_by_row
from kgstore.ml.string_table import StringTable
from kgstore.text.labels import compute_label_key


class NodeTable(NamedTuple):
    """The nodes of all distinct models, numbered model by model.

    Each `*_starts` array holds CSR offsets: the successors of node n are
    `successors[successor_starts[n] : successor_starts[n + 1]]`. The `get_` methods are not available in numba kernels.
    """

    labels: np.ndarray  # (node_count,), -1 for an unnamed node
    models: np.ndarray  # (node_count,)
    model_starts: np.ndarray  # (model_count + 1,), the first node of each model
    successor_starts: np.ndarray
    successors: np.ndarray
    predecessor_starts: np.ndarray
    predecessors: np.ndarray
    label_starts: np.ndarray  # (label_count + 1,), offsets into `nodes_by_label`
    nodes_by_label: np.ndarray  # ascending within each label
    copy_counts: np.ndarray  # (model_count,), the number of stored models that equal each distinct one

    def get_successors(self, node: int) -> list[int]:
        """Return the direct successors of `node`."""
        return self.successors[self.successor_starts[node] : self.successor_starts[node + 1]].tolist()

    def get_predecessors(self, node: int) -> list[int]:
        """Return the direct predecessors of `node`."""
        return self.predecessors[self.predecessor_starts[node] : self.predecessor_starts[node + 1]].tolist()

    def get_nodes_with_label(self, label: int) -> np.ndarray:
        """Return the nodes that have `label`, ascending."""
        return self.nodes_by_label[self.label_starts[label] : self.label_starts[label + 1]]

    def get_model_labels(self, model: int) -> np.ndarray:
        """Return the label of each named node of `model`."""
        labels = self.labels[self.model_starts[model] : self.model_starts[model + 1]]
        return labels[labels >= 0]

    def count_stored_nodes(self, nodes: np.ndarray) -> int:
        """Count `nodes` once for each stored copy of their model, as a SPARQL query does."""
        return int(self.copy_counts[self.models[nodes]].sum())


class RepositoryIndex:
    """A view of the arrays from `build_index`."""

    def __init__(self, fitted: Fitted) -> None:
        self.nodes = NODE_TABLE_LAYOUT.from_stored(NodeTable, fitted.get_arrays("nodes"))
        self.families = fitted.arrays["families"]  # (model_count,); see `find_families`
        self.model_weights = fitted.arrays["model_weights"]  # (model_count,); those of one family sum to 1
        self.label_names = StringTable(fitted.get_arrays("label_names"))
        self.node_iris = StringTable(fitted.get_arrays("node_iris"))
        # One for each distinct model, then those of the other copies.
        self.model_iris = StringTable(fitted.get_arrays("model_iris"))
        self.titles = StringTable(fitted.get_arrays("titles"))
        self._label_keys = StringTable(fitted.get_arrays("label_keys"))
        self._label_iris = StringTable(fitted.get_arrays("label_iris"))
        self._distinct_models = fitted.arrays["distinct_models"]  # for each entry of `model_iris`

    def find_label(self, name: str | None) -> int:
        """Return the label that equals `name` after normalisation, or -1."""
        return -1 if name is None else self._label_keys.find_index(compute_label_key(name))

    def get_label_iri(self, label: int) -> NamedNode:
        """Return the resource that stands for `label` in the store."""
        return NamedNode(self._label_iris[label])

    def compute_weights_without(self, graph: ModelGraph) -> np.ndarray:
        """Return `model_weights` with `graph` masked out, so that a stored model is no evidence for its own nodes."""
        stored_index = self.model_iris.find_index(graph.iri) if graph.iri else -1
        if stored_index < 0:
            return self.model_weights
        masked_model = self._distinct_models[stored_index]
        weights = self.model_weights.copy()
        family_members = np.flatnonzero(self.families == self.families[masked_model])
        weights[family_members] = 1 / max(len(family_members) - 1, 1)
        weights[masked_model] = 0
        return as_read_only(weights)


def build_index(repository: Repository) -> tuple[Arrays, list[ModelGraph]]:
    """Return the arrays of a `RepositoryIndex`, and the distinct models in the index's order."""
    groups = repository.group_duplicates()
    graphs = [group[0] for group in groups]
    label_names = list_label_names(graphs)
    families = find_families(graphs)
    stored_models = [*enumerate(graphs), *((model, copy) for model, group in enumerate(groups) for copy in group[1:])]
    string_tables = {
        "label_names": label_names,
        "label_keys": [compute_label_key(name) for name in label_names],
        "label_iris": [repository.label_iris[name] for name in label_names],
        "node_iris": [iri for graph in graphs for iri in graph.node_iris],
        "model_iris": [graph.iri or "" for _, graph in stored_models],
        "titles": [graph.title for graph in graphs],
    }
    arrays = {
        **add_prefix(
            "nodes", NODE_TABLE_LAYOUT.to_stored(build_node_table(graphs, label_names, list(map(len, groups))))
        ),
        "families": families,
        "model_weights": (1 / np.bincount(families)[families]).astype(np.float32),
        "distinct_models": np.array([model for model, _ in stored_models], dtype=np.int32),
    }
    for prefix, strings in string_tables.items():
        arrays |= add_prefix(prefix, StringTable.build_arrays(strings))
    return arrays, graphs


def build_node_table(
    graphs: Sequence[ModelGraph], label_names: Sequence[str], copy_counts: Sequence[int] | np.ndarray
) -> NodeTable:
    """Concatenate the nodes and edges of `graphs`. `copy_counts` has one entry for each graph."""
    label_ids: dict[str | None, int] = {name: label for label, name in enumerate(label_names)}
    labels = np.array([label_ids.get(name, -1) for graph in graphs for name in graph.names], dtype=np.int32)
    node_counts = [len(graph.names) for graph in graphs]
    model_starts = np.cumsum([0, *node_counts], dtype=np.int32)
    edges = [
        (offset + source, offset + target)
        for offset, graph in zip(model_starts.tolist(), graphs, strict=False)
        for source, target in graph.edges
    ]
    sources, targets = np.array(edges, dtype=np.int32).reshape(-1, 2).T
    named_nodes = np.flatnonzero(labels >= 0)
    return NodeTable(
        labels,
        np.repeat(np.arange(len(graphs), dtype=np.int32), node_counts),
        model_starts,
        *group_by_row(sources, targets, len(labels)),
        *group_by_row(targets, sources, len(labels)),
        *group_by_row(labels[named_nodes], named_nodes, len(label_names)),
        np.array(copy_counts, dtype=np.int32),
    )
