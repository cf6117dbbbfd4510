"""The results of validation. The field names of these classes are public, in Python and as JSON keys."""

import heapq
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.mapping.vocabulary import PREFIXES, XSD
from kgstore.validation.graphs import Node, PropertyGetter, read_list

_MAX_EXAMPLES = 5
_MAX_LITERAL_LENGTH = 80
_MAX_NESTING_DEPTH = 6

type Failure = tuple[Node, Node | None]  # a resource that fails a requirement, and its invalid value if there is one


@dataclass(frozen=True)
class Example:
    """One failure of a requirement, with its terms formatted as text."""

    focus: str  # the resource that fails (in SHACL, the focus node)
    value: str | None  # its invalid value, if the failure is due to one


@dataclass(frozen=True)
class Problem:
    """One violated requirement, with the number of its failures and the first few of them."""

    message: str
    count: int
    examples: list[Example]

    @classmethod
    def from_failures(cls, message: str, failures: Collection[Failure]) -> Self:
        """Summarize `failures`. The examples are the first in lexical order, so that reports are reproducible."""
        first_failures = heapq.nsmallest(_MAX_EXAMPLES, failures, key=lambda failure: tuple(map(str, failure)))
        examples = [
            Example(format_term(focus), None if value is None else format_term(value))
            for focus, value in first_failures
        ]
        return cls(message, len(failures), examples)


@dataclass(frozen=True)
class ValidationReport:
    """The problems of a store. It is true if there are none."""

    violations: list[Problem]  # of the shapes
    contradictions: list[Problem] | None  # of the ontology; None if the reasoner did not run
    notes: list[str]  # about what has no effect on the result, such as a shape without a target
    unchecked: list[str]  # the shapes that could not be checked in full, each with the cause

    @property
    def valid(self) -> bool:
        """Whether there is no violation, no contradiction and no unchecked shape."""
        return not (self.violations or self.contradictions or self.unchecked)

    def __bool__(self) -> bool:
        return self.valid


def format_term(term: Node) -> str:
    """Format `term` in SPARQL syntax, with a known prefix where one applies, and with a long literal truncated."""
    if isinstance(term, NamedNode):
        names = (f"{name}:{term.value[len(iri) :]}" for name, iri in PREFIXES.items() if term.value.startswith(iri))
        return next(names, str(term))
    if isinstance(term, Literal):
        text = Literal(term.value[:_MAX_LITERAL_LENGTH] + "…" * (len(term.value) > _MAX_LITERAL_LENGTH))
        if term.language:
            return f"{text}@{term.language}"
        return str(text) if term.datatype == XSD.string else f"{text}^^{format_term(term.datatype)}"
    return str(term)


def format_nested_term(term: Node, get_properties: PropertyGetter, depth: int = 0) -> str:
    """Format `term` like `format_term`, but a blank node in Turtle syntax with its members or its properties."""
    if not isinstance(term, BlankNode) or depth == _MAX_NESTING_DEPTH:
        return format_term(term)
    if members := read_list(get_properties, term):
        return f"( {' '.join(format_nested_term(member, get_properties, depth + 1) for member in members)} )"
    properties = {
        f"{format_term(predicate)} {format_nested_term(value, get_properties, depth + 1)}"
        for predicate, value in get_properties(term)
    }
    return f"[ {' ; '.join(sorted(properties))} ]" if properties else format_term(term)
