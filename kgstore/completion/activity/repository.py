"""The repository: the stored process models, read from the facts as graphs, and their grouping into families.

A *family* is a model with its revisions and near-copies. It counts once as support for a prediction, and its members
are always in the same validation fold.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pyoxigraph import NamedNode, Quad

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.vocabulary import KG
from kgstore.store import Generation

_MIN_FAMILY_JACCARD = 0.7  # between the label sets of two models

type _ObjectsBySubject = dict[object, set[NamedNode]]


@dataclass(frozen=True)
class Repository:
    """The stored process models. A node's name is the preferred spelling of its label."""

    graphs: list[ModelGraph]
    label_iris: dict[str, str]  # by preferred spelling

    def group_duplicates(self) -> list[list[ModelGraph]]:
        """Group the models that are exact copies. The order of the groups depends only on the models' content."""
        groups = defaultdict(list)
        for graph in self.graphs:
            groups[hashlib.sha1(repr((graph.names, sorted(graph.edges))).encode()).digest()].append(graph)
        return [groups[digest] for digest in sorted(groups)]

    def list_unnamed_drafts(self) -> list[Draft]:
        """Return one draft for each unnamed node of each model."""
        return [Draft(graph, node) for graph in self.graphs for node, name in enumerate(graph.names) if name is None]


def read_repository(generation: Generation) -> Repository:
    """Read all process models from the facts of `generation`."""
    nodes_by_model = defaultdict(set)
    for quad in generation.iter_facts(None, KG.inProcess):
        nodes_by_model[quad.object].add(quad.subject)
    labels = _group_objects(generation.iter_facts(None, KG.hasLabel))
    successors = _group_objects(generation.iter_facts(None, KG.followedBy))
    label_names = _LabelNameCache(generation)
    graphs = [
        _build_graph(generation, model, nodes, labels, successors, label_names)
        for model, nodes in nodes_by_model.items()
        if isinstance(model, NamedNode)
    ]
    if reviewed_nodes := {node.value for node, _, _ in StoredDecisions(generation).find_asserted_triples(KG.hasLabel)}:
        for index, graph in enumerate(graphs):
            names = (name for name, iri in zip(graph.names, graph.node_iris, strict=True) if iri in reviewed_nodes)
            graphs[index] = replace(graph, reviewed_names=frozenset(names))
    label_iris = {name: label.value for label, name in sorted(label_names.items(), key=lambda item: item[0].value)}
    return Repository(sorted(graphs, key=lambda graph: graph.iri or ""), label_iris)


def read_model_graph(generation: Generation, model: NamedNode) -> ModelGraph:
    """Read the one process model whose IRI is `model`."""
    nodes = {
        quad.subject for quad in generation.iter_facts(None, KG.inProcess, model) if isinstance(quad.subject, NamedNode)
    }
    labels = _group_objects(quad for node in nodes for quad in generation.iter_facts(node, KG.hasLabel))
    successors = _group_objects(quad for node in nodes for quad in generation.iter_facts(node, KG.followedBy))
    return _build_graph(generation, model, nodes, labels, successors, _LabelNameCache(generation))


def list_label_names(graphs: Iterable[ModelGraph]) -> list[str]:
    """Return the distinct node names of `graphs`, sorted. A label's id is its index in this list."""
    return sorted({name for graph in graphs for name in graph.names if name is not None})


def find_families(graphs: Sequence[ModelGraph]) -> np.ndarray:
    """Return the family of each model, as the index of the family's representative, which is its first member.

    This is leader clustering on the Jaccard similarity of label sets: a model joins the first representative that is
    similar enough, so that similarity is not transitive.
    """
    label_sets = [frozenset(filter(None, graph.names)) for graph in graphs]
    label_frequencies = Counter(label for labels in label_sets for label in labels)
    representatives_by_label: defaultdict[str, list[int]] = defaultdict(list)
    families = np.arange(len(graphs), dtype=np.int32)
    for model, labels in enumerate(label_sets):
        # Prefix filtering: two sets that are this similar share one of their rarest labels, so only those are indexed.
        prefix_length = len(labels) - math.ceil(_MIN_FAMILY_JACCARD * len(labels) - 1e-9) + 1
        rarest_labels = sorted(labels, key=lambda label: (label_frequencies[label], label))[:prefix_length]
        for representative in sorted({other for label in rarest_labels for other in representatives_by_label[label]}):
            overlap = len(labels & label_sets[representative])
            if overlap >= _MIN_FAMILY_JACCARD * (len(labels) + len(label_sets[representative]) - overlap) - 1e-9:
                families[model] = representative
                break
        else:
            for label in rarest_labels:
                representatives_by_label[label].append(model)
    return families


class _LabelNameCache(dict[NamedNode, str]):
    """The preferred spelling of each label, read from the store on first use."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation

    def __missing__(self, label: NamedNode) -> str:
        return self.setdefault(label, get_display_name(self._generation, label))


def _group_objects(quads: Iterable[Quad]) -> _ObjectsBySubject:
    objects: _ObjectsBySubject = defaultdict(set)
    for quad in quads:
        if isinstance(value := quad.object, NamedNode):
            objects[quad.subject].add(value)
    return objects


def _build_graph(
    generation: Generation,
    model: NamedNode,
    nodes: Iterable[object],
    labels: _ObjectsBySubject,
    successors: _ObjectsBySubject,
    label_names: _LabelNameCache,
) -> ModelGraph:
    """Number the `nodes` of `model` by name, so that copies of a model get equal `names` and `edges`."""
    names = {
        node: min((label_names[label] for label in labels.get(node, ())), default=None)
        for node in nodes
        if isinstance(node, NamedNode)
    }
    sorted_nodes = sorted(names, key=lambda node: (names[node] or "", node.value))
    node_indices = {node: index for index, node in enumerate(sorted_nodes)}
    edges = [
        (node_indices[source], node_indices[target])
        for source in sorted_nodes
        for target in successors.get(source, ())
        if target in node_indices
    ]
    return ModelGraph(
        names=tuple(names[node] for node in sorted_nodes),
        edges=tuple(sorted(edges)),
        node_iris=tuple(node.value for node in sorted_nodes),
        iri=model.value,
        title=get_display_name(generation, model),
    )
