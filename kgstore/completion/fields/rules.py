"""Rules over a subject's own text and values, with the counts of the training samples that match them.

A *condition* is that a subject's text has a word, or that one of its properties has a value.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kgstore.completion.fields.sample import Sample, Target
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.prediction import Rule
from kgstore.mapping.ntriples import format_string
from kgstore.ml.arrays import Arrays
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.string_table import StringTable
from kgstore.store.generation import Term
from kgstore.text.messages import quote_name

_WORD = re.compile(r"[^\W_]+")
_SPARQL_NON_WORD = r"[^\\p{L}\\p{N}]"  # the complement of the characters of _WORD, escaped for a SPARQL string
_MIN_SUPPORT = 3
# A condition is cited only if the class is more frequent under it than overall, both by this factor and beyond chance.
_MIN_LIFT, _MIN_Z_SCORE = 1.1, 2.0


class Condition(NamedTuple):
    """That the property `predicate` has `value` or, if `predicate` is "", that the text has the word `value`."""

    predicate: str
    value: str


class CountedCondition(NamedTuple):
    """Of the `body_count` training samples that meet `condition`, `support` have the predicted class."""

    condition: Condition
    support: int
    body_count: int

    def format_sentence(self, target: Target, outcome: str) -> str:
        """Describe the condition and its counts. `outcome` is a phrase such as "had the team Network"."""
        counts = f"{self.support:,} of {self.body_count:,} such {target['noun']}"
        return f"Its {self._format_clause(target)}; {counts} {outcome}."

    def build_rule(self, target: Target, outcome: str, term: Term) -> Rule:
        """Build the rule that the condition implies the value `term`."""
        predicate, value = self.condition
        if predicate:
            body = f"?s <{predicate}> ?own . FILTER (STR(?own) = {format_string(value)})"
        else:
            path = "|".join(f"<{iri}>" for iri in target["text_predicates"])
            pattern = f"(^|{_SPARQL_NON_WORD}){value}($|{_SPARQL_NON_WORD})"
            body = f'?s {path} ?text . FILTER (REGEX(LCASE(STR(?text)), "{pattern}"))'
        return Rule(
            f"Where its {self._format_clause(target)}, {self.support:,} of {self.body_count:,} {target['noun']} "
            f"{outcome}.",
            f"CONSTRUCT {{ ?s <{target['predicate']}> {term} }} WHERE {{\n  {target['scope']}\n  {body}\n}}",
            self.support,
            self.body_count,
            f"SELECT (SUM(IF(EXISTS {{ {format_head(target, term)} }}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount) "
            f"{{\n  SELECT DISTINCT ?s {{\n  {target['population']}\n  {body}\n  }}\n}}",
        )

    def _format_clause(self, target: Target) -> str:
        predicate, value = self.condition
        return f"{target['value_names'][predicate]} is {value}" if predicate else f"text has {quote_name(value)}"


def format_head(target: Target, term: Term) -> str:
    """Return the SPARQL pattern of the training samples that have the class `term`."""
    return target["head"].replace("?value", str(term))


def extract_rule_words(text: str) -> set[str]:
    """Return the words that a rule's regular expression finds in `text`."""
    return set(_WORD.findall(text.lower()))


def count_conditions(samples: Sequence[Sample], classes: np.ndarray, class_count: int) -> Arrays:
    """Count the `classes` of `samples` under each of their conditions, for `ConditionCounts`."""
    indices: dict[str, int] = {"": 0}  # every sample meets this one
    rows, lengths = [], []
    for sample in samples:
        keys = ["", *extract_rule_words(sample.text), *map(" ".join, sample.values.items())]
        rows += [indices.setdefault(key, len(indices)) for key in keys]
        lengths.append(len(keys))
    entries = np.array(rows, np.int64), classes.repeat(lengths)
    counts = csr_array((np.ones(len(rows), np.float32), entries), (len(indices), class_count))
    is_frequent = counts.max(axis=1).toarray() >= _MIN_SUPPORT
    keys = sorted(key for key, index in indices.items() if is_frequent[index] or not key)
    matrix = CsrMatrix.from_scipy(counts[[indices[key] for key in keys]])
    return matrix._asdict() | add_prefix("keys", StringTable.build_arrays(keys))


class ConditionCounts:
    """The counts that `count_conditions` returned."""

    def __init__(self, arrays: Arrays) -> None:
        self._keys = StringTable(Fitted(arrays).get_arrays("keys"))
        self._counts = CsrMatrix.from_arrays(*(arrays[name] for name in CsrMatrix._fields))

    def count_class(self, condition: Condition, class_index: int) -> CountedCondition | None:
        """Count `class_index` under `condition`. Return None unless the condition speaks for that class."""
        support, body_count = self._get_counts(" ".join(filter(None, condition)), class_index)
        class_size, sample_count = self._get_counts("", class_index)
        share = class_size / max(sample_count, 1)
        expected, variance = share * body_count, share * (1 - share) * body_count
        if support < max(_MIN_SUPPORT, _MIN_LIFT * expected, expected + _MIN_Z_SCORE * variance**0.5):
            return None
        return CountedCondition(condition, support, body_count)

    def _get_counts(self, key: str, class_index: int) -> tuple[int, int]:
        if (row := self._keys.find_index(key)) < 0:
            return 0, 0
        classes, counts = self._counts.get_row(row)
        return int(counts[classes == class_index].sum()), int(counts.sum())
