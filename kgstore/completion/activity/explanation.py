"""The evidence for a label that the ranker recommends, as sentences for a process analyst.

There is one sentence for each source of the candidate: its strongest *precedent* (a stored node whose neighbourhood
resembles that of the draft's target node), its composition from a neighbour's label, its repetition, and its best rule.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.attention import EXACT_HEAD
from kgstore.completion.activity.candidates import RepeatedLabel
from kgstore.completion.activity.composition import RELATIONS, WORD_ORDER_COUNT, ComposedLabel
from kgstore.completion.activity.context import ANY_ROLE, PREDECESSOR, SECOND_PREDECESSOR, SIBLING, SUCCESSOR
from kgstore.completion.activity.features import FEATURE_GROUP_COLUMNS, Candidates, FeatureExtractor, Precedents
from kgstore.completion.prediction import Evidence
from kgstore.text.messages import format_count, quote_name

_MIN_CITED_SIMILARITY = 0.35
_EXACT_SIMILARITY = 0.999
_MIN_RULE_RATIO = 0.3  # of rule confidence to pooled attention; a weaker rule is cited, but gets no sentence
_SCORE_COLUMNS = [FEATURE_GROUP_COLUMNS[group].start for group in ("attention", "rules")]


class _Reason(NamedTuple):
    """A sentence or a phrase, and the nodes that it cites."""

    text: str
    draft_nodes: tuple[int, ...] = ()
    repository_nodes: tuple[int, ...] = ()


class RankerExplainer:
    """Explains the `candidates` of one draft."""

    def __init__(
        self, extractor: FeatureExtractor, model_weights: np.ndarray, precedents: Precedents, candidates: Candidates
    ) -> None:
        self._composer, self._index, self._nodes = extractor.composer, extractor.index, extractor.nodes
        self._model_weights, self._precedents, self._candidates = model_weights, precedents, candidates
        self._draft_names = precedents.context.graph.names

    def explain_label(self, label: int) -> Evidence:
        """Return the evidence for `label`. A negative `label` stands for the new text with index `~label`."""
        candidates, rules = self._candidates, self._candidates.rules
        row = len(candidates.labels) + ~label if label < 0 else candidates.labels.tolist().index(label)
        pooled_score, rule_confidence = candidates.features[row, _SCORE_COLUMNS]
        reasons = []
        if label >= 0 and candidates.strongest_precedents[row] >= 0:
            reasons.append(self._explain_precedent(label, int(candidates.strongest_precedents[row])))
        composed = candidates.composed.get(row)
        if composed and (not reasons or composed.features.estimate > pooled_score + rule_confidence):
            reasons.append(self._explain_composition(composed))
        if repeat := candidates.repeats.get(row):
            reasons.append(_explain_repeat(repeat))
        citations = rules.cite_rules(label) if label >= 0 else []
        sentences = [reason.text for reason in reasons]
        if citations and rule_confidence >= _MIN_RULE_RATIO * pooled_score:
            sentences.append(citations[0].sentence)
        draft_nodes = [node for reason in reasons for node in reason.draft_nodes]
        models = [int(self._nodes.models[node]) for reason in reasons for node in reason.repository_nodes]
        return rules.assemble_evidence(sentences, citations, self._list_label_nodes(label), draft_nodes, models)

    def _list_label_nodes(self, label: int) -> np.ndarray:
        """Return the repository nodes that have `label`, starting with the precedents in order of attention."""
        precedents = self._precedents.nodes
        if label < 0:
            return precedents[:0]
        precedents = precedents[np.argsort(-self._candidates.attention[:, EXACT_HEAD], kind="stable")]
        return np.append(precedents[self._nodes.labels[precedents] == label], self._nodes.get_nodes_with_label(label))

    def _explain_precedent(self, label: int, precedent_index: int) -> _Reason:
        nodes, node = self._nodes, int(self._precedents.nodes[precedent_index])
        model, title, step = nodes.models[node], self._quote_title(node), self._quote_label(nodes.labels[node])
        predecessors = nodes.get_predecessors(node)
        second_predecessors = _follow_edges(predecessors, nodes.get_predecessors)
        direct_relations = (
            ("right after", predecessors, PREDECESSOR),
            ("right before", nodes.get_successors(node), SUCCESSOR),
        )
        indirect_relations = (
            (
                "as an alternative to",
                [other for other in _follow_edges(predecessors, nodes.get_successors) if other != node],
                SIBLING,
            ),
            ("two steps after", second_predecessors, PREDECESSOR),
            ("two steps after", second_predecessors, SECOND_PREDECESSOR),
            ("right after", predecessors, SECOND_PREDECESSOR),
        )
        # All direct relations that match the draft; otherwise the first indirect one.
        phrases = [phrase for relation in direct_relations if (phrase := self._describe_match(*relation))] or next(
            ([phrase] for relation in indirect_relations if (phrase := self._describe_match(*relation))), []
        )
        other_nodes = [
            other for other in range(nodes.model_starts[model], nodes.model_starts[model + 1]) if other != node
        ]
        if phrases:
            sentence = f"In {title}, {step} comes {' and '.join(phrase.text for phrase in phrases)}."
        elif not predecessors and not self._precedents.context.nodes.roles[:, PREDECESSOR].any():
            sentence = f"{title} starts with {step}."
        elif phrase := self._describe_match("and also", other_nodes, ANY_ROLE):
            phrases, sentence = [phrase], f"{title} has {step}, {phrase.text}."
        else:
            sentence = f"No step around {step} in {title} resembles the draft, so this is only a guess."
        if nodes.labels[node] != label:
            sentence += f" {self._quote_label(label)} is worded much like that."
        return _Reason(sentence, tuple(draft_node for phrase in phrases for draft_node in phrase.draft_nodes), (node,))

    def _describe_match(self, relation: str, nodes: list[int], role: int) -> _Reason | None:
        """Name the one of `nodes` that is most similar to a node of the draft with `role`, if it is similar enough."""
        context, match = self._precedents.context, self._precedents.match
        similarities = (
            match.node_similarities[match.label_rows[self._nodes.labels[nodes]]] * context.nodes.roles[:, role]
        )
        if similarities.max(initial=0) < _MIN_CITED_SIMILARITY:
            return None
        row, column = np.unravel_index(similarities.argmax(), similarities.shape)
        name, draft_node = self._quote_label(self._nodes.labels[nodes[row]]), context.node_indices[column]
        if similarities.max() < _EXACT_SIMILARITY:
            name += f" (like {quote_name(self._draft_names[draft_node] or '')} here)"
        return _Reason(f"{relation} {name}", (draft_node,))

    def _explain_composition(self, composed: ComposedLabel) -> _Reason:
        examples, has_same_action = self._composer.find_examples(composed, self._model_weights)
        relation, word_order = divmod(composed.pattern, WORD_ORDER_COUNT)
        neighbour = self._draft_names[composed.neighbour] or ""
        action, neighbour_action = (quote_name(name.split()[-word_order]) for name in (composed.text, neighbour))
        example = int(examples[0])
        sentence = (
            f"{quote_name(composed.text)} is composed from {quote_name(neighbour)}: "
            f"in {format_count(self._nodes.count_stored_nodes(examples), 'place')}, a step with {action} comes "
            f"{RELATIONS[relation]} {f'a step with {neighbour_action}' if has_same_action else 'a step'} "
            f"on the same object, such as {self._quote_label(self._nodes.labels[example])} "
            f"in {self._quote_title(example)}."
        )
        return _Reason(sentence, (composed.neighbour,), (example,))

    def _quote_label(self, label: int) -> str:
        return quote_name(self._index.label_names[label])

    def _quote_title(self, node: int) -> str:
        return quote_name(self._index.titles[self._nodes.models[node]])


def _explain_repeat(repeat: RepeatedLabel) -> _Reason:
    name, features = quote_name(repeat.text), repeat.features
    if features.occurrence_count > 1:
        return _Reason(f"This model has {name} {features.occurrence_count} times already.", (repeat.node,))
    side = "before" if features.predecessor_similarity >= features.successor_similarity else "after"
    return _Reason(f"This model has {name} in another place, with a similar step {side} it.", (repeat.node,))


def _follow_edges(nodes: list[int], get_neighbours: Callable[[int], list[int]]) -> list[int]:
    return [neighbour for node in nodes for neighbour in get_neighbours(node)]
