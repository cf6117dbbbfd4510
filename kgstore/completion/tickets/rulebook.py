"""The rulebook, which configures the rule-based assessment of a ticket's complexity (see `criteria`).

It has named thresholds, decision tables and lexicons. The defaults are RDF in `ontology/triage-*.ttl`, and a user
overrides them by loading RDF in the same terms. Three tables each map numeric measures of a text to a criterion, with
conditions such as `pos > 2 * neut`. The fourth maps the criteria to a complexity, with conditions such as
`effort is low or medium`.
"""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple, TypedDict

from pyoxigraph import Literal, NamedNode, Quad, Triple

from kgstore.completion.fields.keywords import STOP_WORD_CATEGORIES
from kgstore.completion.fields.text import stem_word
from kgstore.errors import InputError
from kgstore.mapping.iris import compute_digest
from kgstore.mapping.ntriples import Statement, format_string
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import Generation

NAMESPACE = "urn:kgstore:triage#"
LEVELS = ("low", "medium", "high")
CRITERION_VALUES = {
    "readability": ("telegraphic", "effortless", "involving effort"),
    "effort": LEVELS,
    "cognition": ("routine", "semi-cognitive", "cognitive"),
}
# The variables that the conditions of each criterion's table can use. `criteria` defines them.
CRITERION_MEASURES = {
    "readability": ("L", "n", "unique_n", "v", "adj", "adv", "b"),
    "effort": ("pos", "neut", "neg"),
    "cognition": ("rout", "semi", "cog"),
}
_TABLE_OUTCOMES = CRITERION_VALUES | {"complexity": LEVELS}
# The third lexicon, "sentiment", gives its words a numeric valence instead of a category.
_LEXICON_CATEGORIES = {
    "taxonomy": CRITERION_VALUES["cognition"],
    "grammar": (*STOP_WORD_CATEGORIES, "verb", "verb-or-noun", "past-verb", "adjective", "adverb", "noun"),
}
_REMOVAL_CATEGORY = "none"  # removes a default word from its lexicon
_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_NUMBER = re.compile(r"-?\d{1,9}(\.\d+)?")

type Condition[Value] = Callable[[Mapping[str, Value]], bool]
type Lexicon = dict[str, float | str]  # the valence or the category of each word or phrase
type StoredRow = tuple[int, list[str], str]  # the number, conditions and outcome of a table row


class Rulebook(TypedDict):
    """A rulebook as JSON, which is how a fitted model stores it. Each part is keyed by name."""

    thresholds: dict[str, float]
    tables: dict[str, list[StoredRow]]
    lexicons: dict[str, Lexicon]


class TableRow(NamedTuple):
    """A row of a decision table. It gives `outcome` if all its `conditions` hold."""

    table: str
    number: int
    conditions: tuple[str, ...]
    outcome: str

    @property
    def iri(self) -> str:
        """The row's IRI in the derived graph."""
        return f"{NAMESPACE}{self.table}-{self.number}"

    def __str__(self) -> str:
        return f"{self.table} row {self.number} ({', '.join(self.conditions) or 'otherwise'}) gives {self.outcome}"


class DecisionTable[Value]:
    """The table `name` with its `rows`, whose conditions `parse_condition` compiles."""

    def __init__(
        self, name: str, rows: Iterable[StoredRow], parse_condition: Callable[[str], Condition[Value]]
    ) -> None:
        self._name = name
        self._rows: list[tuple[TableRow, list[Condition[Value]]]] = []
        for number, conditions, outcome in rows:
            try:
                row = TableRow(name, number, tuple(conditions), outcome)
                self._rows.append((row, list(map(parse_condition, conditions))))
            except InputError as error:
                raise InputError(f"Row {number} of the triage table {name}: {error}.") from None

    def find_row(self, values: Mapping[str, Value]) -> TableRow:
        """Return the first row whose conditions all hold for `values`. Raise `InputError` if there is none."""
        for row, conditions in self._rows:
            if all(condition(values) for condition in conditions):
                return row
        description = ", ".join(f"{name} {value}" for name, value in values.items())
        raise InputError(
            f"No row of the triage table {self._name} covers {description}. Add a last row without conditions."
        )


def build_criterion_table(rulebook: Rulebook, name: str) -> DecisionTable[float]:
    """Compile the table of `rulebook` that maps the measures of the criterion `name` to its value."""
    measures, thresholds = CRITERION_MEASURES[name], rulebook["thresholds"]
    return DecisionTable(name, rulebook["tables"][name], lambda text: _parse_comparison(text, measures, thresholds))


def build_complexity_table(rulebook: Rulebook) -> DecisionTable[str]:
    """Compile the table of `rulebook` that maps the three criteria to a complexity level."""
    return DecisionTable("complexity", rulebook["tables"]["complexity"], _parse_membership)


def _parse_comparison(text: str, measures: Collection[str], thresholds: Mapping[str, float]) -> Condition[float]:
    """Parse a comparison of two sums. A summand is a product of numbers, `thresholds` and at most one of `measures`."""
    parts = re.split(f"({'|'.join(_OPERATORS)})", text)
    if len(parts) != 3:
        raise InputError(f"the condition {text!r} must have exactly one of the operators {' '.join(_OPERATORS)}")
    left_side, compare, right_side = parts[0], _OPERATORS[parts[1]], parts[2]
    constant, terms = 0.0, []  # of the linear function left_side - right_side
    for side, sign in ((left_side, 1.0), (right_side, -1.0)):
        for summand in side.split("+"):
            weight, measure = sign, None
            for factor in map(str.strip, summand.split("*")):
                if factor in measures and measure is None:
                    measure = factor
                elif factor in thresholds or _NUMBER.fullmatch(factor):
                    weight *= float(thresholds.get(factor, factor))
                else:
                    raise InputError(
                        f"the condition {text!r} has the invalid factor {factor!r}; a product can have numbers, "
                        f"thresholds ({', '.join(thresholds)}) and one measure ({', '.join(measures)})"
                    )
            if measure is None:
                constant += weight
            else:
                terms.append((measure, weight))
    # The sum is rounded, since in floating point 0.1 + 0.2 > 0.3.
    return lambda values: compare(round(sum([values[name] * weight for name, weight in terms], constant), 9), 0)


def _parse_membership(text: str) -> Condition[str]:
    """Parse a condition of the form `CRITERION is VALUE or VALUE`."""
    name, _, alternatives = " ".join(text.split()).partition(" is ")
    allowed_values = alternatives.split(" or ")
    if name not in CRITERION_VALUES:
        raise InputError(
            f"the condition {text!r} must have the form 'CRITERION is VALUE or VALUE'; "
            f"the criteria are {', '.join(CRITERION_VALUES)}"
        )
    if not set(allowed_values) <= set(CRITERION_VALUES[name]):
        raise InputError(
            f"the condition {text!r} has an unknown value; {name} can be {', '.join(CRITERION_VALUES[name])}"
        )
    return lambda values: values[name] in allowed_values


@cache
def load_default_rulebook() -> Rulebook:
    """Load the rulebook that ships in the ontology."""
    return _apply_overrides({"thresholds": {}, "tables": {}, "lexicons": {}}, load_ontology_triples("triage-"))


def load_rulebook(generation: Generation) -> Rulebook:
    """Load the default rulebook, overridden by the facts of `generation`. Raise `InputError` for an invalid rule."""
    rule_classes = (KG.Threshold, KG.TableRow, KG.WordList)
    subjects = {quad.subject for class_ in rule_classes for quad in generation.iter_facts(None, RDF.type, class_)}
    quads = (quad for subject in subjects for quad in generation.iter_facts(subject))
    rulebook = _apply_overrides(load_default_rulebook(), quads)
    for name in CRITERION_MEASURES:
        _, conditions, _ = rulebook["tables"][name][-1]
        if conditions:
            raise InputError(f"The triage table {name} must end with a row without conditions.")
    return rulebook


def describe_rulebook(rulebook: Rulebook) -> Iterator[tuple[str, list[Statement]]]:
    """Yield `rulebook` as RDF subjects with their statements, in the terms that `load_rulebook` reads."""
    for name, threshold in rulebook["thresholds"].items():
        yield (
            f"<{NAMESPACE}threshold-{compute_digest(name)}>",
            [
                (RDF.type, KG.Threshold),
                (KG.thresholdName, format_string(name)),
                (KG.thresholdValue, Literal(threshold)),
            ],
        )
    for table, rows in rulebook["tables"].items():
        for number, conditions, outcome in rows:
            yield (
                f"<{TableRow(table, number, tuple(conditions), outcome).iri}>",
                [
                    (RDF.type, KG.TableRow),
                    (KG.table, format_string(table)),
                    (KG.rowNumber, str(Literal(number))),
                    (KG.outcome, format_string(outcome)),
                    *((KG.condition, format_string(condition)) for condition in conditions),
                ],
            )
    for name, lexicon in rulebook["lexicons"].items():
        for value in dict.fromkeys(lexicon.values()):
            yield (
                f"<{NAMESPACE}{name}-{value}>",
                [
                    (RDF.type, KG.WordList),
                    (KG.lexicon, format_string(name)),
                    (KG.category if name in _LEXICON_CATEGORIES else KG.valence, Literal(value)),
                    *((KG.word, format_string(word)) for word, word_value in lexicon.items() if word_value == value),
                ],
            )


class _RuleProperties(defaultdict[NamedNode, list[str]]):
    """The lexical values of the RDF subject of one rule, by predicate."""

    def __init__(self, subject: str) -> None:
        super().__init__(list)
        self._subject = subject

    def require_value(self, predicate: NamedNode, allowed_values: Collection[str] = ()) -> str:
        """Return the only value of `predicate`, which must be among `allowed_values` if there are any."""
        values = set(self[predicate])
        if len(values) != 1 or (allowed_values and not values <= set(allowed_values)):
            constraint = f", which is one of {', '.join(allowed_values)}" if allowed_values else ""
            raise self._build_error(predicate, constraint)
        return values.pop()

    def require_number(self, predicate: NamedNode) -> float:
        """Return the only value of `predicate`, which must be a finite number."""
        with suppress(ValueError):
            if math.isfinite(number := float(self.require_value(predicate))):
                return number
        raise self._build_error(predicate, ", which is a number")

    def _build_error(self, predicate: NamedNode, constraint: str) -> InputError:
        name = predicate.value.replace(KG.iri, "kg:")
        return InputError(f"The triage rule {self._subject} needs exactly one {name}{constraint}.")


def _apply_overrides(base: Rulebook, triples: Iterable[Triple | Quad]) -> Rulebook:
    """Return `base` with the rules in `triples`. A threshold or a word replaces one; rows replace their whole table."""
    rules: dict[str, _RuleProperties] = {}
    for triple in triples:
        if (subject := str(triple.subject)) not in rules:
            rules[subject] = _RuleProperties(subject)
        rules[subject][triple.predicate].append(getattr(triple.object, "value", ""))
    thresholds = dict(base["thresholds"])
    rows_by_table: dict[str, dict[int, StoredRow]] = defaultdict(dict)
    words_by_lexicon: dict[str, Lexicon] = defaultdict(dict)
    for subject, rule in sorted(rules.items()):
        if KG.Threshold.value in rule[RDF.type]:
            thresholds[rule.require_value(KG.thresholdName)] = rule.require_number(KG.thresholdValue)
        elif KG.TableRow.value in rule[RDF.type]:
            table, number = rule.require_value(KG.table, _TABLE_OUTCOMES), int(rule.require_number(KG.rowNumber))
            if number in rows_by_table[table]:
                raise InputError(f"The triage table {table} has two rows with the number {number}; one is {subject}.")
            outcome = rule.require_value(KG.outcome, _TABLE_OUTCOMES[table])
            rows_by_table[table][number] = number, sorted(set(rule[KG.condition])), outcome
        elif KG.WordList.value in rule[RDF.type]:
            name = rule.require_value(KG.lexicon, ("sentiment", *_LEXICON_CATEGORIES))
            has_valence = name == "sentiment" and not rule[KG.category]
            categories = (*_LEXICON_CATEGORIES.get(name, ()), _REMOVAL_CATEGORY)
            value = rule.require_number(KG.valence) if has_valence else rule.require_value(KG.category, categories)
            words_by_lexicon[name] |= {word.casefold(): value for word in sorted(rule[KG.word])}
    tables = {table: sorted(rows.values()) for table, rows in rows_by_table.items()}
    if base["tables"]:
        _reject_unused_thresholds(thresholds, base["thresholds"], tables.values())
    lexicons = {
        name: _merge_lexicons(name, base["lexicons"].get(name, {}), words) for name, words in words_by_lexicon.items()
    }
    return {"thresholds": thresholds, "tables": base["tables"] | tables, "lexicons": base["lexicons"] | lexicons}


def _reject_unused_thresholds(
    names: Iterable[str], default_names: Collection[str], tables: Iterable[list[StoredRow]]
) -> None:
    """Raise `InputError` for a new threshold that `tables` do not use: a misspelt name would be silently ignored."""
    all_conditions = " ".join(condition for rows in tables for _, conditions, _ in rows for condition in conditions)
    for name in sorted(names):
        if name not in default_names and name not in all_conditions:
            raise InputError(
                f"No condition uses the triage threshold {name!r}. "
                f"The built-in thresholds are: {', '.join(default_names)}."
            )


def _merge_lexicons(name: str, base: Lexicon, overrides: Lexicon) -> Lexicon:
    """Merge `overrides` into `base`. Except in the grammar lexicon, phrases with the same stems are the same entry."""

    def compute_key(phrase: str) -> object:
        return phrase if name == "grammar" else tuple(map(stem_word, phrase.split()))

    overridden_keys = set(map(compute_key, overrides)) if base else set()
    retained = {phrase: value for phrase, value in base.items() if compute_key(phrase) not in overridden_keys}
    return retained | {phrase: value for phrase, value in overrides.items() if value != _REMOVAL_CATEGORY}
