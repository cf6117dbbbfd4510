"""Translating process models, and drafts (models with a target node that needs a label), into one graph of triples.

| Translation | Predicates |
|---|---|
| 1 | hasLabel, followedBy |
| 2a | those of 1, and inSameProcess between all nodes of a model |
| 2b | those of 1, and inProcess |
| 3 | those of 2b, precededBy and indirectlyFollowedBy |

They are from Amiri Elyasi et al. (2024), who propose translation 3 but do not evaluate it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from kgstore.completion.activity.draft import Draft, ModelGraph, compute_distances
from kgstore.completion.activity.repository import Repository
from kgstore.completion.links.data import LinkData, NamedTriple
from kgstore.completion.translations.options import TRANSLATIONS
from kgstore.errors import InputError
from kgstore.mapping.vocabulary import KG
from kgstore.text.labels import compute_label_key

_NAMESPACE = "urn:kgstore:translation:"  # of the terms that exist only in a translation, which is never stored
_MAX_NODE_PAIRS = 10_000_000  # pairs of nodes of the same model, summed over all models
_WALKS_PER_MODEL = 3

_HAS_LABEL, _FOLLOWED_BY, _IN_PROCESS = KG.hasLabel.value, KG.followedBy.value, KG.inProcess.value


class TranslatedGraph:
    """The triples of `repository` and `drafts`, as the `data` of a link method.

    Stored resources keep their IRIs. The nodes of `drafts` get numbered IRIs, so that no IRI leaks a label.
    """

    def __init__(self, repository: Repository, drafts: Sequence[Draft], translation: str) -> None:
        _validate_translation(translation, repository)
        self._stored_label_iris = {
            name: repository.label_iris[name] for graph in repository.graphs for name in filter(None, graph.names)
        }
        self._label_iris_by_key = {compute_label_key(name): iri for name, iri in self._stored_label_iris.items()}
        self.drafts = [Draft(_assign_iris(draft.graph, number), draft.target) for number, draft in enumerate(drafts)]
        self._graphs = [*repository.graphs, *(draft.graph for draft in self.drafts)]
        self.label_names = {iri: name for name, iri in self._stored_label_iris.items()}
        titles = dict(self.label_names)
        for graph in repository.graphs:
            titles |= {graph.iri or "": graph.title} | dict.fromkeys(graph.node_iris, f"a step of {graph.title}")
        triples = [triple for graph in self._graphs for triple in self._generate_triples(graph, translation)]
        self.data = LinkData.from_triples(triples, labels=titles)
        self.label_step = 2 * self.data.get_relation_id(_HAS_LABEL)  # hasLabel, in the direction from node to label
        self._entity_ids = {iri: entity for entity, iri in enumerate(self.data.entities)}
        self._is_stored_label = np.zeros(len(self._entity_ids), dtype=bool)
        self._is_stored_label[[self._entity_ids[iri] for iri in self._stored_label_iris.values()]] = True

    def find_target_entity(self, draft: Draft) -> int:
        """Return the entity of the target of `draft`, a stored model or one of `drafts`; -1 if no triple has it."""
        return self._entity_ids.get(draft.graph.node_iris[draft.target], -1)

    def find_label_entity(self, name: str) -> int:
        """Return the entity of the label `name`, or -1."""
        return self._entity_ids.get(self._label_iris_by_key.get(compute_label_key(name), ""), -1)

    def compute_post_filter(self, draft: Draft) -> np.ndarray:
        """Return a mask over the entities: True for each label of the repository that `draft` does not have."""
        mask = self._is_stored_label.copy()
        mask[[self.find_label_entity(name) for name in filter(None, draft.graph.names)]] = False
        return mask

    def build_training_data(self, augment: bool, with_walks: bool, seed: int) -> LinkData:
        """Return `data` for training an embedding.

        `augment` duplicates the hasLabel triples. `with_walks` adds an event log, whose cases are the labels along
        random walks through the models.
        """
        data = self.data
        if augment:
            label_triples = data.triples[data.triples[:, 1] == self.label_step // 2]
            data = replace(data, triples=np.vstack([data.triples, label_triples]))
        if with_walks:
            rng = np.random.default_rng(seed)
            cases = [self._sample_walk(graph, rng) for graph in self._graphs for _ in range(_WALKS_PER_MODEL)]
            events = np.array([event for case in cases for event in case], dtype=np.int32)
            data = replace(data, events=events, case_starts=np.cumsum([0, *map(len, filter(None, cases))]))
        return data

    def _generate_triples(self, graph: ModelGraph, translation: str) -> Iterator[NamedTriple]:
        nodes, iris_by_key = graph.node_iris, self._label_iris_by_key
        for node, name in zip(nodes, graph.names, strict=True):
            if name is not None:
                new_iri = f"{_NAMESPACE}label:{len(iris_by_key)}"
                label = self._stored_label_iris.get(name) or iris_by_key.setdefault(compute_label_key(name), new_iri)
                yield node, _HAS_LABEL, label
        yield from ((nodes[source], _FOLLOWED_BY, nodes[target]) for source, target in graph.edges)
        if translation == "2a":
            yield from ((node, _NAMESPACE + "inSameProcess", other) for node, other in permutations(nodes, 2))
        if translation in ("2b", "3"):
            yield from ((node, _IN_PROCESS, graph.iri or "") for node in nodes)
        if translation == "3":
            yield from ((nodes[target], _NAMESPACE + "precededBy", nodes[source]) for source, target in graph.edges)
            yield from (
                (nodes[source], _NAMESPACE + "indirectlyFollowedBy", nodes[target])
                for source in range(len(nodes))
                for target, distance in compute_distances([source], graph.successors).items()
                if distance > 1
            )

    def _sample_walk(self, graph: ModelGraph, rng: np.random.Generator) -> list[int]:
        """Return the label entities along a random walk from a start node."""
        path: list[int] = []
        next_nodes = [node for node, predecessors in enumerate(graph.predecessors) if not predecessors]
        while next_nodes and len(path) < len(graph.names):
            path.append(next_nodes[rng.integers(len(next_nodes))])
            next_nodes = graph.successors[path[-1]]
        return [self.find_label_entity(name) for node in path if (name := graph.names[node])]


def _assign_iris(graph: ModelGraph, draft_number: int) -> ModelGraph:
    iri = f"{_NAMESPACE}draft:{draft_number}"
    return replace(graph, node_iris=tuple(f"{iri}:{node}" for node in range(len(graph.names))), iri=iri)


def _validate_translation(translation: str, repository: Repository) -> None:
    if translation not in TRANSLATIONS:
        raise InputError(
            f"There is no translation {translation!r}. Set --translation to one of {', '.join(TRANSLATIONS)}."
        )
    if translation in ("2a", "3") and sum(len(graph.names) ** 2 for graph in repository.graphs) > _MAX_NODE_PAIRS:
        raise InputError(
            f"Translation {translation} links pairs of nodes, and these models have over {_MAX_NODE_PAIRS:,} pairs. "
            "Use --translation 2b."
        )
