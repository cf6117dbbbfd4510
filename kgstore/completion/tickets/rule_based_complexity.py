"""The methods `rules` and `cart` of the task `complexity`, which use only a ticket's three criteria (see `criteria`).

Both partition the 27 combinations of criteria into groups. Each group is a rule, whose confidence comes from the
classes of the past tickets in that group.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import override

import numpy as np
from pyoxigraph import Literal, NamedNode
lazy from sklearn.tree import DecisionTreeClassifier

from kgstore.completion.fields.keywords import build_word_details
from kgstore.completion.fields.text import require_text
from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction, Rule
from kgstore.completion.spec import Settings, get_derived_graph
from kgstore.completion.task import Method
from kgstore.completion.tickets.complexity_labels import ComplexityLabels, add_label_metadata, derive_labels
from kgstore.completion.tickets.criteria import CRITERIA_COMBINATIONS, Assessment, Assessor, Criteria
from kgstore.completion.tickets.history import MIN_CALIBRATION_TICKETS, History
from kgstore.completion.tickets.rulebook import CRITERION_VALUES
from kgstore.mapping.ntriples import format_string
from kgstore.mapping.vocabulary import KG
from kgstore.readers.ticket import Ticket
from kgstore.store.generation import Term
from kgstore.text.messages import format_list

_PUBLISHED_ACCURACY = 0.62  # of Revina and Rizun (2019), on their own tickets
_PRIOR_WEIGHT = 10  # in tickets: how strongly a group's class frequency is smoothed towards the overall frequency
_MAX_QUOTED_WORDS = 8


def describe_criteria(assessment: Assessment, include_words: bool) -> str:
    """Write the evidence sentence that states the criteria of `assessment`, with the matched words if requested."""
    matches = assessment.locate_matches() if include_words else []

    def format_matches(lexicon: str) -> str:
        quotes = (f"“{match['word']}” {match['category']}" for match in matches if match["lexicon"] == lexicon)
        words = list(dict.fromkeys(quotes))
        return f" ({', '.join(words[:_MAX_QUOTED_WORDS])}{', ...' * (len(words) > _MAX_QUOTED_WORDS)})" if words else ""

    readability, effort, cognition = assessment.criteria
    sentence = (
        f"Readability is {readability}, anticipated effort {effort}{format_matches('sentiment')}, "
        f"and cognition {cognition}{format_matches('taxonomy')}."
    )
    return sentence if assessment.matches else f"{sentence} No word matched the lexicons, which are English."


def build_criteria_details(assessment: Assessment) -> tuple[tuple[NamedNode, Term], ...]:
    """Build the statements of `Evidence.details` that name the criteria and the table rows of `assessment`."""
    return (KG.criteria, assessment.criteria.term), *((KG.firedRow, NamedNode(row.iri)) for row in assessment.rows)


class _CriteriaPartition(Method[History, Ticket]):
    """`meta["groups"]` has the group of each combination, and `meta["counts"]` each group's ticket count by class."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.assessor = Assessor(fitted.meta["rulebook"])
        self._groups: dict[Criteria, int] = dict(zip(CRITERIA_COMBINATIONS, fitted.meta["groups"], strict=True))
        self._counts: list[dict[str, int]] = fitted.meta["counts"]
        self._levels: dict[str, str] = fitted.meta["levels"]

    @staticmethod
    def _fit_counts(history: History, labels: ComplexityLabels, groups: list[int]) -> Fitted:
        groups_by_criteria = dict(zip(CRITERIA_COMBINATIONS, groups, strict=True))
        counts = [dict.fromkeys(labels.levels, 0) for _ in range(max(groups) + 1)]
        for index in labels.labelled_indices:
            counts[groups_by_criteria[history.criteria[index]]][labels.classes[index] or ""] += 1
        is_calibrated = len(labels.labelled_indices) >= MIN_CALIBRATION_TICKETS
        return add_label_metadata(Fitted({}, {"groups": groups, "counts": counts}, is_calibrated), history, labels)

    def _estimate_probability(self, group: int, classes: Sequence[str]) -> float:
        """Estimate the probability that a ticket in `group` has one of `classes`."""
        support, body_count = self._count_support(group, classes)
        overall_support = sum(counts[name] for counts in self._counts for name in classes)
        ticket_count = sum(sum(counts.values()) for counts in self._counts)
        prior = (overall_support + 1) / (ticket_count + max(3, len(self._levels)))
        return (support + _PRIOR_WEIGHT * prior) / (body_count + _PRIOR_WEIGHT)

    def _count_support(self, group: int, classes: Sequence[str]) -> tuple[int, int]:
        """Count the past tickets in `group` that have one of `classes`, and all past tickets in it."""
        return sum(self._counts[group][name] for name in classes), sum(self._counts[group].values())

    def _build_evidence(
        self, ticket: Ticket, assessment: Assessment, method_sentence: str, value: str, classes: list[str]
    ) -> Evidence:
        """Explain the prediction `value`, which is correct for a ticket that has one of `classes`."""
        group = self._groups[assessment.criteria]
        combinations = [criteria for criteria, other_group in self._groups.items() if other_group == group]
        rule = _build_rule(combinations, value, classes, *self._count_support(group, classes))
        sentences = [describe_criteria(assessment, include_words=True), method_sentence]
        if rule.body_count:
            sentences.append(f"{rule.support:,} of {rule.body_count:,} such past tickets were {value}.")
        words = dict.fromkeys(match["word"] for match in assessment.locate_matches())
        return Evidence(
            " ".join(sentences),
            rules=(rule,),
            groundings=(ticket.iri,) if ticket.iri else (),
            details=(*build_criteria_details(assessment), *build_word_details(words)),
        )


class RuleTableComplexity(_CriteriaPartition):
    """Predict the one level that the rulebook's complexity table gives. Past tickets set only the confidence."""

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        rows = data.assessor.complexity_rows.values()
        distinct_rows = list(dict.fromkeys(rows))
        return cls._fit_counts(data, derive_labels(data), list(map(distinct_rows.index, rows)))

    @override
    def rank(self, query: Ticket, top: int) -> Sequence[Prediction]:
        assessment = self.assessor.assess_text(require_text(query))
        level = assessment.perceived_complexity
        classes = [name for name, class_level in self._levels.items() if class_level == level]
        if self.fitted.calibrated:
            confidence = self._estimate_probability(self._groups[assessment.criteria], classes)
        else:
            confidence = _PUBLISHED_ACCURACY if assessment.matches else 1 / 3
        sentence = f"The rows {format_list([f'{row.table} {row.number}' for row in assessment.rows])} give {level}."
        explain = partial(self._build_evidence, query, assessment, sentence, level, classes)
        return [Prediction(level, Literal(level), confidence, explain)]


class DecisionTreeComplexity(_CriteriaPartition):
    """Rank the classes by a decision tree (CART) over the three criteria. Each leaf is a group."""

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        labels = derive_labels(data).require_trainable()
        indices = labels.labelled_indices
        one_hot = {criteria: _encode_one_hot(criteria) for criteria in CRITERIA_COMBINATIONS}
        tree = DecisionTreeClassifier(min_samples_leaf=5, ccp_alpha=1 / len(indices), random_state=settings["seed"])
        tree.fit([one_hot[data.criteria[index]] for index in indices], [labels.classes[index] for index in indices])
        _, leaves = np.unique(tree.apply(list(one_hot.values())), return_inverse=True)
        return cls._fit_counts(data, labels, leaves.tolist())

    @override
    def rank(self, query: Ticket, top: int) -> Sequence[Prediction]:
        assessment = self.assessor.assess_text(require_text(query))
        group = self._groups[assessment.criteria]
        probabilities = {name: self._estimate_probability(group, [name]) for name in self._levels}
        explain = partial(self._build_evidence, query, assessment, f"That leads to leaf {group + 1} of the tree.")
        return [
            Prediction(name, Literal(name), probabilities[name], partial(explain, name, [name]))
            for name in sorted(probabilities, key=lambda name: -probabilities[name])[:top]
        ]


def _encode_one_hot(criteria: Criteria) -> list[bool]:
    return [value == option for name, value in criteria.to_dict().items() for option in CRITERION_VALUES[name]]


def _build_rule(
    combinations: list[Criteria], value: str, classes: Sequence[str], support: int, body_count: int
) -> Rule:
    """Build the rule that `combinations` imply `value`. Its queries run on the derived graph, which training writes."""
    columns = zip(*combinations, strict=True)
    allowed = {name: list(dict.fromkeys(column)) for name, column in zip(CRITERION_VALUES, columns, strict=True)}
    if math.prod(map(len, allowed.values())) == len(combinations):
        clauses = [
            f"{name} is {' or '.join(values)}"
            for name, values in allowed.items()
            if len(values) < len(CRITERION_VALUES[name])
        ]
        condition = format_list(clauses) or "a ticket has any criteria"
    else:  # not a Cartesian product, because earlier rows of a user's table take some of this row's combinations
        condition = f"the criteria are {' or '.join('/'.join(criteria) for criteria in combinations)}"
    terms = " ".join(str(criteria.term) for criteria in combinations)
    graph = get_derived_graph("complexity")
    body = f"VALUES ?criteria {{ {terms} }}\n  GRAPH {graph} {{ ?ticket {KG.criteria} ?criteria"
    is_correct = " || ".join(f"?real = {format_string(name)}" for name in classes) or "false"
    return Rule(
        f"If {condition}, the complexity is {value}.",
        f"CONSTRUCT {{ ?ticket {KG.complexity} {format_string(value)} }} WHERE {{\n  {body} }}\n}}",
        support,
        body_count,
        f"SELECT (SUM(IF({is_correct}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount) WHERE {{\n"
        f"  {body} ; {KG.realComplexity} ?real }}\n}}",
    )
