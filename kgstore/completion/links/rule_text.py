"""Writing a rule as text, as a CONSTRUCT query, and as a query that recounts it.

A *step* is a relation with a direction: `step & 1` is set from object to subject. The *head* of a rule is the step that
it predicts.
"""

import math
import re
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from kgstore.completion.links.data import name_to_term
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.explanation import DERIVED_GRAPH, format_atom, format_atoms, get_predicate_iri
from kgstore.completion.prediction import Rule
from kgstore.mapping.vocabulary import XSD

type Argument = str | int  # of an atom: a variable's name, or an entity


class Body(NamedTuple):
    """The condition of a rule on the variable x."""

    text: str
    patterns: list[str]  # SPARQL triple patterns
    filters: list[str]  # SPARQL expressions


class Counts(NamedTuple):
    """How often a rule holds, and which of its matches were counted."""

    support: int
    body_count: int
    decided_end: str | None = None  # "x" or "y": only matches in which this variable has some value for the head
    sample: list[int] | None = None  # only these values of x


class RuleWriter:
    """Formats rules over the entities and relations of `index`."""

    def __init__(self, index: EntityIndex) -> None:
        self._index = index

    def build_path_body(self, steps: Sequence[int], arguments: Sequence[Argument]) -> Body:
        """Return the body in which `steps[i]` leads from `arguments[i]` to `arguments[i + 1]`, all distinct."""
        atoms = list(zip(arguments, steps, arguments[1:], strict=False))
        pairs = combinations(map(self._format_term, arguments), 2)
        filters = [f"!sameTerm({left}, {right})" for left, right in pairs]
        filters += [condition for atom in atoms for condition in self._get_conditions(*atom)]
        text = format_atoms(self._index, steps, list(map(self._format_text, arguments)))
        return Body(text, [self._format_pattern(*atom) for atom in atoms], list(dict.fromkeys(filters)))

    def build_interval_body(self, predicate: str, lower_bound: float, upper_bound: float) -> Body:
        """Return the body that requires a value of `predicate` above `lower_bound`, and up to `upper_bound`."""
        bounds = [row for row in (("above", ">", lower_bound), ("at most", "<=", upper_bound)) if math.isfinite(row[2])]
        text = " and ".join(f"{words} {bound:.15g}" for words, _, bound in bounds)
        filters = [f"{XSD.double}(STR(?a)) {operator} {bound:.15g}" for _, operator, bound in bounds]
        filters += self._bind_condition(predicate, "?x", "?a")
        return Body(f"X {self._index.format_predicate(predicate)} is {text}", [f"?x <{predicate}> ?a ."], filters)

    def build_rule(self, head: int, head_value: Argument, body: Body, counts: Counts) -> Rule:
        """Return the rule head(x, `head_value`) <- `body`."""
        head_pattern = self._format_pattern("x", head, head_value)
        where = "".join(f"  {line}\n" for line in (*body.patterns, f"FILTER({' && '.join(body.filters)})"))
        text = f"{format_atom(self._index, 'X', head, self._format_text(head_value))} if {body.text}"
        counted, restriction = where, ""
        if counts.sample is not None:
            counted = f"  VALUES ?x {{ {' '.join(map(self._format_term, counts.sample))} }}\n{where}"
            text += "; counted on a sample"
        if counts.decided_end:
            atom = ("x", head, "other") if counts.decided_end == "x" else ("other", head, "y")
            conditions = "".join(f" FILTER({condition})" for condition in self._get_conditions(*atom))
            restriction = f" FILTER EXISTS {{ {self._format_pattern(*atom)}{conditions} }}"
        is_fact = " && ".join([f"EXISTS {{ {head_pattern} }}", *self._get_conditions("x", head, head_value)])
        return Rule(
            text,
            f"CONSTRUCT {{ {head_pattern} }} WHERE {{\n{where}}}",
            counts.support,
            counts.body_count,
            f"SELECT (SUM(IF({is_fact}, 1, 0)) AS ?support) (COUNT(*) AS ?bodyCount) WHERE {{\n"
            f"{{ SELECT DISTINCT ?x{' ?y' * (head_value == 'y')} WHERE {{\n{counted}}} }}{restriction} }}",
        )

    def _format_text(self, argument: Argument) -> str:
        return argument.upper() if isinstance(argument, str) else self._index.format_entity(argument)

    def _format_term(self, argument: Argument) -> str:
        return f"?{argument}" if isinstance(argument, str) else str(name_to_term(self._index.names[argument]))

    def _format_pattern(self, source: Argument, step: int, target: Argument) -> str:
        subject, value = map(self._format_term, (target, source) if step & 1 else (source, target))
        triple = f"{subject} <{get_predicate_iri(self._index, step)}> {value}"
        return f"{triple} ." if step < 2 * len(self._index.relations) else f"GRAPH {DERIVED_GRAPH} {{ {triple} }}"

    def _get_conditions(self, source: Argument, step: int, target: Argument) -> list[str]:
        """Return the conditions that the training data puts on the variables of an atom."""
        subject, value = map(self._format_term, (target, source) if step & 1 else (source, target))
        return self._bind_condition(get_predicate_iri(self._index, step), subject, value)

    def _bind_condition(self, predicate: str, subject: str, value: str) -> list[str]:
        condition = self._index.conditions.get(predicate, "")
        is_needed = ("?s" in condition and subject.startswith("?")) or ("?o" in condition and value.startswith("?"))
        terms = {"?s": subject, "?o": value}
        return [re.sub(r"\?[so]\b", lambda match: terms[match[0]], condition)] if is_needed else []
