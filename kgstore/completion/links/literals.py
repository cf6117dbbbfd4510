"""What the literals of a predicate are good for: as categories, numbers, names or keys."""

import re
from collections.abc import Sequence

from kgstore.completion.links.data import LITERAL, NamedTriple, get_term_kind, name_to_term

# A predicate's literals are categorical, such as severities, if there are few and they recur this often on average.
_MIN_USES_PER_CATEGORY = 4
_MAX_CATEGORIES = 1000
_MIN_NUMERIC_SHARE = 0.9

_PLACEHOLDER = r" *(-*|[?]|n/a|null) *"  # stands for "no value", in the syntax of both Python and SPARQL
_PLACEHOLDER_NAME = re.compile(f'"{_PLACEHOLDER}"(@|\\^|$)', re.IGNORECASE)
_NUMBER_NAME = re.compile(r'"([-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?)"')

# The SPARQL condition under which ?o is not a placeholder.
HAS_VALUE_CONDITION = f'!(isLiteral(?o) && REGEX(STR(?o), "^{_PLACEHOLDER}$", "i"))'


def is_placeholder(name: str) -> bool:
    """Return whether the entity name `name` is a literal that means "no value", such as an empty string."""
    return bool(_PLACEHOLDER_NAME.match(name))


def is_learnable(triples: Sequence[NamedTriple]) -> bool:
    """Return whether the objects of `triples`, which share a predicate, are mostly resources or categorical.

    A predicate is learned whole or not at all, so that a plain query can reproduce a rule's counts.
    """
    literals = [value for _, _, value in triples if get_term_kind(value) == LITERAL]
    is_categorical = len(set(literals)) <= min(len(literals) / _MIN_USES_PER_CATEGORY, _MAX_CATEGORIES)
    return bool(triples) and (is_categorical or 2 * len(literals) < len(triples))


def parse_number(name: str) -> float | None:
    """Return the number that the entity name `name` spells, whatever its datatype, or None."""
    return float(match[1]) if (match := _NUMBER_NAME.match(name)) else None


def read_numbers(triples: Sequence[NamedTriple]) -> list[tuple[str, float]]:
    """Return the subject and the number of each numeric one of `triples`, or nothing unless nearly all are numeric."""
    numbers = [(subject, number) for subject, _, value in triples if (number := parse_number(value)) is not None]
    return numbers if len(numbers) >= _MIN_NUMERIC_SHARE * len(triples) else []


def get_literal_text(name: str) -> str:
    """Return the lexical form of the literal whose entity name is `name`."""
    return name_to_term(name).value if "\\" in name else name[1 : name.rindex('"')]
