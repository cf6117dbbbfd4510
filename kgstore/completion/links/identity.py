"""The proposed owl:sameAs links of a fitted model, which `key_rules` finds in training."""

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.links import layout
from kgstore.completion.links.data import KeyData
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.key_rules import find_key_matches
from kgstore.completion.prediction import Evidence, Prediction, Rule
from kgstore.ml.arrays import Arrays
from kgstore.ml.string_table import StringTable

_MIN_CALIBRATED_COUNT = 10  # matches of a rule that the graph confirms or refutes


class _Proposals(NamedTuple):
    """One proposal for each unordered pair of entities, the most probable first."""

    subjects: np.ndarray
    values: np.ndarray
    probabilities: np.ndarray
    rules: np.ndarray  # indices into the model's list of rules


def fit_identity_model(index: EntityIndex, data: KeyData) -> tuple[Arrays, list[dict[str, object]]]:
    """Return the arrays and the JSON of the rules that `IdentityModel` reads."""
    degrees = np.diff(index.graph.entity_starts)
    matches = [
        (match, index.get_entity_id(match.subject), index.get_entity_id(match.value))
        for match in find_key_matches(data, index.format_predicate)
    ]
    # The more probable direction of a pair is the one that the graph uses. A tie goes towards the richer record.
    matches.sort(key=lambda row: (row[0].probability, degrees[row[2]], row[2]))
    matches = sorted({frozenset(row[1:]): row for row in matches}.values(), key=lambda row: -row[0].probability)
    rule_ids = {rule: rule_id for rule_id, rule in enumerate(dict.fromkeys(match.rule for match, _, _ in matches))}
    ids = np.array([(*pair, rule_ids[match.rule]) for match, *pair in matches], dtype=np.int32).reshape(-1, 3).T.copy()
    proposals = _Proposals(ids[0], ids[1], np.array([match.probability for match, _, _ in matches]), ids[2])
    facts = [
        ", and ".join(
            f"{index.format_entity(entity)} has the {index.format_predicate(predicate)} “{text}”"
            for entity, predicate, text in zip(pair, match.predicates, match.texts, strict=True)
        )
        for match, *pair in matches
    ]
    arrays = layout.IDENTITY.to_arrays(proposals) | add_prefix(layout.IDENTITY_FACTS, StringTable.build_arrays(facts))
    return arrays, [layout.KEY_RULE.to_stored(rule) for rule in rule_ids]


class IdentityModel:
    """Ranks the resources that may be the same as a given one."""

    def __init__(self, index: EntityIndex, fitted: Fitted) -> None:
        self._index, self._fitted = index, fitted

    def rank(self, entity: int, as_subject_only: bool = False) -> list[Prediction]:
        """Return the proposals for `entity`, the most probable first. It is either end, unless `as_subject_only`."""
        subjects, values, probabilities, _ = self._proposals
        predictions = []
        for row in np.flatnonzero((subjects == entity) | ((values == entity) & (not as_subject_only))).tolist():
            term, rule = self._index.get_term(int(subjects[row] + values[row]) - entity), self._get_rule(row)
            explain = partial(self._build_evidence, row, is_reversed=subjects[row] != entity)
            is_calibrated = rule.body_count >= _MIN_CALIBRATED_COUNT
            predictions.append(Prediction(term.value, term, float(probabilities[row]), explain, is_calibrated))
        return predictions

    def get_subjects(self) -> list[int]:
        """Return the entities that are the subject of a proposal, those of the most probable ones first."""
        return list(dict.fromkeys(self._proposals.subjects.tolist()))

    @cached_property
    def _proposals(self) -> _Proposals:
        return layout.IDENTITY.load_record(_Proposals, self._fitted)

    def _get_rule(self, row: int) -> Rule:
        return layout.KEY_RULE.from_stored(Rule, self._fitted.meta["key_rules"][self._proposals.rules[row]])

    def _build_evidence(self, row: int, is_reversed: bool) -> Evidence:
        rule, facts = self._get_rule(row), StringTable(self._fitted.get_arrays(layout.IDENTITY_FACTS))[row]
        counts = f"Where a sameAs is stated, it confirms {rule.support:,} of {rule.body_count:,} such pairs."
        sentence = f"{facts}. {counts if rule.body_count else 'No stated sameAs confirms that this is a key.'}"
        if is_reversed:
            sparql = rule.sparql.replace("{ ?x ", "{ ?y ", 1).replace(" ?y } WHERE", " ?x } WHERE", 1)
            rule = Rule(rule.text, sparql, rule.support, rule.body_count, rule.count_sparql)
        entities = [int(self._proposals.subjects[row]), int(self._proposals.values[row])]
        return Evidence(sentence, (rule,), self._index.get_iris(entities))
