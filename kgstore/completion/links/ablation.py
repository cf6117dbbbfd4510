"""The evidence of the link method `ranker`: the groups of features that contribute most to a candidate's score.

A *step* is a relation with a direction, and `step ^ 1` is its inverse.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kgstore.completion.embeddings.explanation import explain_link_by_analogy
from kgstore.completion.links.explanation import explain_by_frequency, format_atom, format_coverage, format_path
from kgstore.completion.links.features import (
    COOCCURRENCE,
    EASE,
    EMBEDDING,
    EVENT_MEASURES,
    NAME_MEASURES,
    NAME_SIMILARITY,
    RIDGE,
    FeatureExtractor,
    add_normalized_columns,
    get_vote_columns,
    update_prior_odds,
)
from kgstore.completion.links.rule_set import RULE_COLUMN_COUNT, Candidates
from kgstore.completion.links.rules import RuleBasedMethod
from kgstore.completion.prediction import Evidence

# For a further group of features to be cited as a reason: in log-odds, and as a share of the largest contribution.
_MIN_CONTRIBUTION = 0.3
_MIN_RELATIVE_CONTRIBUTION = 0.3
_MAX_REASONS = 3
_MAX_EXAMPLES = 3  # in each reason
# The text for each similarity measure, by its id.
_MEASURE_PHRASES = (
    "is often followed by",
    "behaves like",
    "occurs with",
    "often follows",
    "keeps the company of",
    "is named like",
)


class AblationExplainer:
    """Explains `edge`: an entity, a step, and one of the `candidates` that `extractor` generated for them."""

    def __init__(
        self, method: RuleBasedMethod, extractor: FeatureExtractor, edge: tuple[int, int, int], candidates: Candidates
    ) -> None:
        self._method, self._extractor, self._index = method, extractor, method.index
        self._entity, self._step, self._candidate = entity, step, candidate = edge
        self._edges = (edge, (candidate, step ^ 1, entity))  # the link, from each of its ends
        row = int(np.flatnonzero(candidates.entities == candidate)[0])
        self._features, self._top_rules = candidates.features[row], candidates.top_rules[row]

    def build_evidence(self, score_features: Callable[[np.ndarray], np.ndarray]) -> Evidence:
        """Cite the groups of features in the order of their contribution to the result of `score_features`."""
        explain_by_rules = partial(self._method.rule_explainer.explain_by_rules, *self._edges[0], self._top_rules)
        feature_groups: list[tuple[list[int], Callable[[], Evidence | None]]] = [
            (list(range(RULE_COLUMN_COUNT)), explain_by_rules),
            ([EASE], self._explain_by_ease),
            ([COOCCURRENCE, RIDGE], self._explain_by_cooccurrence),
            (get_vote_columns(EVENT_MEASURES), partial(self._explain_by_neighbours, EVENT_MEASURES)),
            (get_vote_columns(NAME_MEASURES), partial(self._explain_by_neighbours, NAME_MEASURES)),
            ([NAME_SIMILARITY], self._explain_by_name),
            ([EMBEDDING], self._explain_by_embedding),
        ]
        contributions = self._compute_contributions([columns for columns, _ in feature_groups], score_features)
        reasons: list[Evidence] = []
        for group in np.argsort(-contributions, kind="stable").tolist():
            explain = feature_groups[group][1]
            min_contribution = (
                max(_MIN_CONTRIBUTION, _MIN_RELATIVE_CONTRIBUTION * contributions.max()) if reasons else 0
            )
            is_needed = len(reasons) < _MAX_REASONS and contributions[group] > min_contribution
            # Rules are listed whatever their effect, because a user can verify them with a query.
            if (is_needed or explain is explain_by_rules) and (reason := explain()):
                is_repeated = any(set(reason.rules[:1]) & set(other.rules) for other in reasons)
                reasons.append(
                    reason if not reasons or (is_needed and not is_repeated) else replace(reason, sentence="")
                )
        reasons = reasons or [self._explain_by_statistics()]
        return replace(
            reasons[0],
            sentence=" ".join(reason.sentence for reason in reasons if reason.sentence),
            rules=tuple(dict.fromkeys(rule for reason in reasons for rule in reason.rules))[:_MAX_REASONS],
            groundings=tuple(dict.fromkeys(iri for reason in reasons for iri in reason.groundings)),
            precedents=tuple(dict.fromkeys(iri for reason in reasons for iri in reason.precedents)),
        )

    def _compute_contributions(
        self, groups: list[list[int]], score_features: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Return, for each group of columns, the mean of what it adds to the score as the last and as the first group.

        Removing one group alone would give no credit to groups that repeat each other.
        """
        is_single = np.eye(len(groups) + 1, len(groups), dtype=bool)  # the last row selects no group
        is_removed = np.vstack([is_single, ~is_single])
        rows = np.tile(self._features, (len(is_removed), 1))
        for columns, removed_rows in zip(groups, is_removed.T, strict=True):
            rows[np.ix_(removed_rows, add_normalized_columns(columns))] = 0
        update_prior_odds(rows)
        without_group, with_only_group = score_features(rows).reshape(2, -1)
        return (without_group[-1] - without_group[:-1] + with_only_group[:-1] - with_only_group[-1]) / 2

    def _explain_by_ease(self) -> Evidence | None:
        for edge in self._edges:
            patterns = self._extractor.ease_model.find_top_patterns(*edge, _MAX_EXAMPLES)
            if evidence := self._method.rule_explainer.explain_by_patterns(*edge, patterns):
                return evidence
        return None

    def _explain_by_cooccurrence(self) -> Evidence | None:
        index = self._index
        for event, step, value in self._edges:
            linked_events = index.graph.get_neighbours(value, step ^ 1)
            linked_events = linked_events[index.event_counts[linked_events] > 0]
            if index.event_counts[event] and len(linked_events):
                most_frequent = np.argsort(-index.event_counts[linked_events], kind="stable")[:_MAX_EXAMPLES]
                examples = linked_events[most_frequent].tolist()
                sentence = (
                    f"Where {index.format_entity(event)} occurs in the logs fits the events X with "
                    f"{format_atom(index, 'X', step, index.format_entity(value))}, "
                    f"such as {index.format_entity(examples[0])}."
                )
                return Evidence(sentence, precedents=index.get_iris(examples))
        return None

    def _explain_by_neighbours(self, measures: range) -> Evidence | None:
        index, neighbours = self._index, self._extractor.neighbours
        for source, step, target in self._edges:
            if voters := neighbours.find_among(source, index.graph.get_neighbours(target, step ^ 1), measures):
                nearest_voter, measure = voters[0]
                fact = format_path(index, [step], [nearest_voter, target])
                sentence = f"{self._format_similarity(source, measure, nearest_voter)}, and {fact}."
                return Evidence(sentence, precedents=index.get_iris([voter for voter, _ in voters])[:_MAX_EXAMPLES])
        for _, measure in neighbours.find_among(self._entity, np.array([self._candidate]), measures):
            return Evidence(f"{self._format_similarity(self._entity, measure, self._candidate)}.")
        return None

    def _explain_by_name(self) -> Evidence:
        return Evidence(f"{self._format_similarity(self._entity, NAME_MEASURES[0], self._candidate)}.")

    def _explain_by_embedding(self) -> Evidence | None:
        embedding = self._extractor.embedding
        return (
            replace(explain_link_by_analogy(self._index, embedding, *self._edges[0]), details=()) if embedding else None
        )

    def _explain_by_statistics(self) -> Evidence:
        """Cite how often the candidate is a value of the step or, if it never is, that similar entities are."""
        if self._index.get_degrees(self._step ^ 1)[self._candidate]:
            return explain_by_frequency(self._index, self._step, self._candidate)
        return Evidence(format_coverage(self._index, self._method.cardinality, self._candidate, self._step ^ 1))

    def _format_similarity(self, entity: int, measure: int, neighbour: int) -> str:
        return f"{self._index.format_entity(entity)} {_MEASURE_PHRASES[measure]} {self._index.format_entity(neighbour)}"
