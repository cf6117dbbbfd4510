"""The rules that predict the label of a draft's target node, as evidence: in words, as SPARQL, and with their counts.

`rule_counts` defines the rule bodies and counts their matches.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.index import RepositoryIndex
from kgstore.completion.activity.rule_counts import (
    FOLLOWS_PATH,
    NO_LABEL,
    PRECEDES,
    RULES_PER_LABEL,
    SAME_MODEL,
    SHAPE_COUNT,
    find_matches,
    list_bodies,
    score_rules,
)
from kgstore.completion.prediction import Evidence, Rule
from kgstore.mapping.vocabulary import KG_PREFIX
from kgstore.text.messages import format_count, format_rule_support, quote_name

MAX_NAMED_MODELS = 3  # in one sentence


class RuleCitation(NamedTuple):
    """A rule that holds for a draft."""

    rule: Rule
    sentence: str  # states the rule with its counts
    supporting_nodes: np.ndarray  # the repository nodes for which both body and head hold
    draft_nodes: tuple[int, ...]  # the nodes of the draft that ground the body


class DraftRules:
    """The rules whose body holds for the target of `draft`, scored on the models that `model_weights` leaves unmasked.

    With `max_matches`, confidences are estimated from a sample of that size. A cited rule's counts are always exact.
    """

    def __init__(
        self, index: RepositoryIndex, draft: Draft, model_weights: np.ndarray, max_matches: int | None = None
    ) -> None:
        self._index, self._draft, self._model_weights = index, draft, model_weights
        self.draft_labels = [index.find_label(name) for name in draft.graph.names]
        self._bodies, self._groundings = list_bodies(draft, self.draft_labels)
        self.scores = score_rules(index.nodes, model_weights, self._bodies, max_matches or len(index.nodes.labels))

    def get_confidences(self, labels: np.ndarray) -> np.ndarray:
        """Return a row for each of `labels`: the confidences of its strongest rules, then the highest of each shape."""
        scores, confidences = self.scores, np.zeros((len(labels), RULES_PER_LABEL + SHAPE_COUNT), np.float32)
        rows, score_rows = np.nonzero(labels[:, None] == scores.labels)
        confidences[rows] = np.hstack([scores.confidences[score_rows], scores.shape_confidences[score_rows]])
        return confidences

    def cite_rules(self, label: int) -> list[RuleCitation]:
        """Return the strongest rules whose head is `label`, strongest first."""
        body_indices = self.scores.body_indices[self.scores.labels == label].ravel()
        return [self._cite_rule(body_index, label) for body_index in body_indices if body_index >= 0]

    def explain_label(self, label: int) -> Evidence:
        """Return the evidence for `label`, which must be the head of some rule."""
        citations = self.cite_rules(label)
        return self.assemble_evidence([citations[0].sentence], citations, citations[0].supporting_nodes)

    def assemble_evidence(
        self,
        sentences: Sequence[str],
        citations: Sequence[RuleCitation],
        label_nodes: np.ndarray,
        extra_draft_nodes: Iterable[int] = (),
        extra_models: Iterable[int] = (),
    ) -> Evidence:
        """Join `sentences` and `citations`, and add a sentence that names models of different families.

        `label_nodes` has the repository nodes with the predicted label, most relevant first. `extra_draft_nodes` and
        `extra_models` are further groundings and precedents, which `sentences` mention.
        """
        index, node_iris = self._index, self._draft.graph.node_iris
        models = index.nodes.models[label_nodes]
        models = models[self._model_weights[models] > 0]
        family_first_indices = np.sort(np.unique(index.families[models], return_index=True)[1])
        if named_models := models[family_first_indices[:MAX_NAMED_MODELS]].tolist():
            other_count = len(np.unique(models)) - len(named_models)
            sentences = [*sentences, format_model_list([index.titles[model] for model in named_models], other_count)]
        draft_nodes = dict.fromkeys(
            [*(node for citation in citations for node in citation.draft_nodes), *extra_draft_nodes]
        )
        return Evidence(
            " ".join(sentences),
            rules=tuple(citation.rule for citation in citations),
            groundings=tuple(node_iris[node] for node in draft_nodes if node < len(node_iris)),
            precedents=tuple(index.model_iris[model] for model in dict.fromkeys([*extra_models, *named_models])),
        )

    def _cite_rule(self, body_index: int, head: int) -> RuleCitation:
        """Count the rule as its SPARQL does: without weights, and with every stored copy of a model."""
        index, nodes = self._index, self._index.nodes
        matches = find_matches(nodes, self._bodies[body_index])
        supporting_nodes = matches[nodes.labels[matches] == head]
        support, body_count = nodes.count_stored_nodes(supporting_nodes), nodes.count_stored_nodes(matches)
        shape, *labels = (value for value in self._bodies[body_index].tolist() if value != NO_LABEL)
        condition = _format_condition(shape, [quote_name(index.label_names[label]) for label in labels])
        pattern = _format_graph_pattern(shape, [str(index.get_label_iri(label)) for label in labels])
        head_iri, head_name = index.get_label_iri(head), quote_name(index.label_names[head])
        rule = Rule(
            text=f"A step {condition} is {head_name}.",
            sparql=f"{KG_PREFIX}CONSTRUCT {{ ?step kg:hasLabel {head_iri} }}\nWHERE {{\n{pattern}}}",
            support=support,
            body_count=body_count,
            count_sparql=f"{KG_PREFIX}"
            f"SELECT (SUM(IF(?label = {head_iri}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount)\n"
            f"WHERE {{ SELECT DISTINCT ?step ?label WHERE {{\n{pattern}  ?step kg:hasLabel ?label .\n}} }}",
        )
        sentence = f"In {format_rule_support(support, body_count)} {condition}, the step is {head_name}."
        return RuleCitation(rule, sentence, supporting_nodes, self._groundings[body_index])


def format_model_list(titles: Sequence[str], other_count: int = 0) -> str:
    """Return the sentence that names the models with `titles`, and counts `other_count` further ones."""
    suffix = f" and {format_count(other_count, 'more model')}" if other_count else ""
    return f"Found in {', '.join(map(quote_name, titles))}{suffix}."


def _format_condition(shape: int, names: list[str]) -> str:
    if shape == FOLLOWS_PATH:
        return "right after " + " → ".join(reversed(names))
    if shape == PRECEDES:
        return f"right before {names[0]}"
    if shape == SAME_MODEL:
        return "in a process with " + " and ".join(names)
    return f"right after {names[0]} in a process with {names[1]}"


def _format_graph_pattern(shape: int, iris: list[str]) -> str:
    """Return the SPARQL pattern that binds `?step` to the matches of a body, whose labels are `iris`."""
    if shape == FOLLOWS_PATH:
        edges = zip(("?a", "?b", "?c"), iris, ("?step", "?a", "?b"), strict=False)
        lines = [f"{node} kg:hasLabel {iri} ; kg:followedBy {successor}" for node, iri, successor in edges]
    elif shape == PRECEDES:
        lines = [f"?a kg:hasLabel {iris[0]}", "?step kg:followedBy ?a"]
    elif shape == SAME_MODEL:
        lines = [
            f"{node} kg:hasLabel {iri} ; kg:inProcess ?process" for node, iri in zip(("?a", "?b"), iris, strict=False)
        ]
        lines.append("?step kg:inProcess ?process")
    else:
        lines = [
            f"?a kg:hasLabel {iris[0]} ; kg:followedBy ?step ; kg:inProcess ?process",
            f"?b kg:hasLabel {iris[1]} ; kg:inProcess ?process",
        ]
    return "".join(f"  {line} .\n" for line in lines)
