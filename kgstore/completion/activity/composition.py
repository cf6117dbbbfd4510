"""Candidate labels that are composed of an action and the business object of a neighbouring node.

Where the repository has "Create offer" followed by "Send offer", a draft with "Create invoice" gets "Send invoice". The
*action* is a label's first or last word, and the *object* is the rest; the counts show which order the repository's
language uses. The idea is from Sola, van der Aa, Meilicke and Stuckenschmidt (2022), "Exploiting label semantics for
rule-based activity recommendation in business process modeling".

A *pair* is a node of the repository and one of its neighbours. Its *pattern* is their relation and the word order,
encoded as `relation * WORD_ORDER_COUNT + word_order`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.ml.sparse import group_by_row
from kgstore.ml.string_table import StringTable
from kgstore.text.labels import compute_label_key

RELATIONS = ("right after", "right before", "as an alternative to")  # of a node to the neighbour whose object it takes
WORD_ORDER_COUNT = 2  # 0: the action is the first word; 1: the last
_PATTERN_COUNT = len(RELATIONS) * WORD_ORDER_COUNT
_MAX_COMPOSED_LABELS = 8
_MAX_NEIGHBOURS = 2  # in each relation
_MAX_SIBLINGS = 4  # for each predecessor
_MAX_PAIRS = 2000  # for one action and pattern; models are ordered by hash, so the first pairs are a random sample


class CompositionFeatures(NamedTuple):
    """The ranker's features for a composed label. Counts are weighted by model."""

    estimate: float  # a smoothed probability of the action
    support: float  # pairs with both actions and the same object
    pair_count: float  # pairs with both actions
    action_frequency: float  # pairs with the new action and the same object, per model
    relation_number: int  # 1 plus the index into `RELATIONS`


class ComposedLabel(NamedTuple):
    """A candidate that joins `action` with the object of the draft's node `neighbour`."""

    text: str
    features: CompositionFeatures
    neighbour: int
    pattern: int
    neighbour_action: int  # -1 if the repository lacks it
    action: int


# Takes a pattern and the neighbour's action, and returns the likely actions.
type ActionPredictor = Callable[[int, int], list[tuple[int, CompositionFeatures]]]


class LabelComposer:
    """Composes labels from the repository's pairs, which are grouped by the neighbour's action and the pattern."""

    def __init__(self, fitted: Fitted) -> None:
        self._action_keys = StringTable(fitted.get_arrays("action_keys"))
        self._action_names = StringTable(fitted.get_arrays("action_names"))
        pairs = fitted.get_arrays("pairs")
        self._starts, self._patterns, self._actions = pairs["starts"], pairs["patterns"], pairs["actions"]
        self._models, self._nodes, self._has_same_object = pairs["models"], pairs["nodes"], pairs["has_same_object"]
        self._same_object_pairs = np.flatnonzero(self._has_same_object)

    @staticmethod
    def build_arrays(graphs: Sequence[ModelGraph], label_names: Sequence[str]) -> Arrays:
        """Collect the pairs of `graphs`, whose sorted node names are `label_names`, as arrays for the constructor."""
        action_ids: dict[str, int] = {}
        action_names: dict[int, str] = {}  # the first spelling of each action
        splits: dict[tuple[str | None, int], tuple[int, str]] = {}  # (name, word order) -> (action, object key)
        for name in label_names:
            for word_order, (action_name, object_name) in enumerate(_split_label(name)):
                action = action_ids.setdefault(compute_label_key(action_name), len(action_ids))
                action_names.setdefault(action, action_name)
                splits[name, word_order] = action, compute_label_key(object_name)
        rows, node_offset = [], 0
        for model, graph in enumerate(graphs):
            for node, node_name in enumerate(graph.names):
                neighbours = _list_neighbours(graph, node) if node_name else ()
                for (relation, neighbour), word_order in product(neighbours, range(WORD_ORDER_COUNT)):
                    split = splits.get((node_name, word_order))
                    neighbour_split = splits.get((graph.names[neighbour], word_order))
                    if split and neighbour_split and split != neighbour_split:
                        (action, object_key), (neighbour_action, neighbour_object_key) = split, neighbour_split
                        pattern = relation * WORD_ORDER_COUNT + word_order
                        has_same_object = object_key == neighbour_object_key
                        rows.append((neighbour_action, pattern, action, model, node_offset + node, has_same_object))
            node_offset += len(graph.names)
        neighbour_actions, patterns, actions, models, nodes, same_object_flags = (
            np.array(rows, np.int32).reshape(-1, 6).T
        )
        starts, order = group_by_row(
            neighbour_actions * _PATTERN_COUNT + patterns, np.arange(len(rows)), len(action_ids) * _PATTERN_COUNT
        )
        return {
            "pairs.starts": starts,
            "pairs.patterns": patterns[order],
            "pairs.actions": actions[order],
            "pairs.models": models[order],
            "pairs.nodes": nodes[order],
            "pairs.has_same_object": same_object_flags[order].astype(np.bool_),
            **add_prefix("action_keys", StringTable.build_arrays(list(action_ids))),
            **add_prefix("action_names", StringTable.build_arrays(list(action_names.values()))),
        }

    def create_action_predictor(self, model_weights: np.ndarray) -> ActionPredictor:
        """Return a caching predictor that counts each pair with its model's entry in `model_weights`."""
        pairs, action_count = self._same_object_pairs, len(self._action_keys)
        cells = self._patterns[pairs] * action_count + self._actions[pairs]
        counts = np.bincount(cells, model_weights[self._models[pairs]], _PATTERN_COUNT * action_count)
        frequencies = counts.reshape(_PATTERN_COUNT, action_count) / (model_weights.sum() + 1)
        return cache(
            lambda pattern, action: list(self._predict_actions(pattern, action, model_weights, frequencies[pattern]))
        )

    def compose_labels(self, draft: Draft, predict_actions: ActionPredictor) -> list[ComposedLabel]:
        """Return the best composed labels that `draft` lacks. The estimates of all derivations of a text are summed."""
        graph = draft.graph
        derivations: list[ComposedLabel] = []
        for relation, neighbour in _list_neighbours(graph, draft.target):
            for word_order, (action_name, object_name) in enumerate(_split_label(graph.names[neighbour] or "")):
                pattern = relation * WORD_ORDER_COUNT + word_order
                neighbour_action = self._action_keys.find_index(compute_label_key(action_name))
                for action, features in predict_actions(pattern, neighbour_action):
                    word = _copy_letter_case(action_name, self._action_names[action])
                    text = f"{object_name} {word}" if word_order else f"{word} {object_name}"
                    derivations.append(ComposedLabel(text, features, neighbour, pattern, neighbour_action, action))
        draft_keys = {compute_label_key(name) for name in graph.names if name}
        best: dict[str, ComposedLabel] = {}
        totals: defaultdict[str, float] = defaultdict(float)
        for derivation in sorted(derivations, key=lambda derivation: -derivation.features.estimate):
            if (key := compute_label_key(derivation.text)) not in draft_keys:
                best.setdefault(key, derivation)
                totals[key] += derivation.features.estimate
        top_keys = sorted(best, key=lambda key: -totals[key])[:_MAX_COMPOSED_LABELS]
        return [best[key]._replace(features=best[key].features._replace(estimate=totals[key])) for key in top_keys]

    def find_examples(self, label: ComposedLabel, model_weights: np.ndarray) -> tuple[np.ndarray, bool]:
        """Return the repository nodes with the action and pattern of `label`, and the same object as their neighbour.

        If some of those neighbours also have `label.neighbour_action`, only their nodes are returned, with True.
        """
        pairs = self._same_object_pairs
        is_example = (self._patterns[pairs] == label.pattern) & (self._actions[pairs] == label.action)
        pairs = pairs[is_example & (model_weights[self._models[pairs]] > 0)]
        start, end = self._get_pair_range(label.pattern, label.neighbour_action)
        exact_pairs = pairs[(start <= pairs) & (pairs < end)]
        return np.unique(self._nodes[exact_pairs if len(exact_pairs) else pairs]), len(exact_pairs) > 0

    def _get_pair_range(self, pattern: int, neighbour_action: int) -> tuple[int, int]:
        group = neighbour_action * _PATTERN_COUNT + pattern
        return (0, 0) if neighbour_action < 0 else (self._starts[group], self._starts[group + 1])

    def _predict_actions(
        self, pattern: int, neighbour_action: int, model_weights: np.ndarray, frequencies: np.ndarray
    ) -> Iterator[tuple[int, CompositionFeatures]]:
        """Yield the likeliest actions, of those with an entry above 0 in `frequencies`."""
        start, end = self._get_pair_range(pattern, neighbour_action)
        pairs = slice(start, min(end, start + _MAX_PAIRS))
        weights, actions = model_weights[self._models[pairs]], self._actions[pairs]
        supports = np.bincount(actions, weights * self._has_same_object[pairs], len(frequencies))
        counts = np.bincount(actions, weights, len(frequencies))
        eligible = np.flatnonzero(frequencies)
        estimates = (supports[eligible] + 0.15 * counts[eligible] + 0.4 * frequencies[eligible]) / (weights.sum() + 4)
        for index in np.argsort(-estimates, kind="stable")[:_MAX_COMPOSED_LABELS].tolist():
            if (action := int(eligible[index])) != neighbour_action:
                statistics = supports[action], counts[action], frequencies[action]
                yield action, CompositionFeatures(float(estimates[index]), *statistics, pattern // WORD_ORDER_COUNT + 1)


def _split_label(name: str) -> list[tuple[str, str]]:
    """Return the action and the object of `name` for each word order, or nothing if it has no two parts."""
    words = name.split()
    if len(words) < 2 or not compute_label_key(words[0]) or not compute_label_key(words[-1]):
        return []
    return [(words[0], " ".join(words[1:])), (words[-1], " ".join(words[:-1]))]


def _list_neighbours(graph: ModelGraph, node: int) -> list[tuple[int, int]]:
    """Return the first neighbours of `node` in each relation, as (index into `RELATIONS`, neighbour)."""
    predecessors, successors = graph.predecessors[node][:_MAX_NEIGHBOURS], graph.successors[node][:_MAX_NEIGHBOURS]
    siblings = (other for parent in predecessors for other in graph.successors[parent][:_MAX_SIBLINGS] if other != node)
    groups = (predecessors, successors, islice(dict.fromkeys(siblings), _MAX_NEIGHBOURS))
    return [(relation, other) for relation, group in enumerate(groups) for other in group if other != node]


def _copy_letter_case(template: str, word: str) -> str:
    return word.upper() if template.isupper() else word.capitalize() if template[0].isupper() else word.lower()
