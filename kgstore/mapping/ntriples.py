"""Python values as N-Triples terms, and back. Handling text is several times faster than creating term objects."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import datetime

from kgstore.mapping.vocabulary import XSD
from kgstore.readers.attributes import AttributeValue

# A predicate and an object, each of which `str()` turns into an N-Triples term. With None as its object, it is omitted.
type Statement = tuple[object, object | None]

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"})
_find_special_character = re.compile(r'[\\"\n\r]').search
_SPECIAL_DOUBLES = {"inf": "INF", "-inf": "-INF", "nan": "NaN"}
_INTEGER, _DOUBLE, _BOOLEAN, _DATE_TIME = map(str, (XSD.integer, XSD.double, XSD.boolean, XSD.dateTime))


def format_string(value: str) -> str:
    """Return `value` as a string literal that is valid in N-Triples and in SPARQL."""
    return f'"{value.translate(_ESCAPES)}"' if _find_special_character(value) else f'"{value}"'


_FORMATTERS_BY_TYPE: dict[type, Callable[..., str]] = {
    str: format_string,
    int: lambda value: f'"{value}"^^{_INTEGER}',
    float: lambda value: f'"{_SPECIAL_DOUBLES.get(repr(value), value)}"^^{_DOUBLE}',
    bool: lambda value: f'"{str(value).lower()}"^^{_BOOLEAN}',
    datetime: lambda value: f'"{value.isoformat()}"^^{_DATE_TIME}',
}
_PARSERS_BY_SUFFIX: dict[str, Callable[[str], AttributeValue]] = {
    f"^^{_INTEGER}": int,
    f"^^{_DOUBLE}": float,
    f"^^{XSD.decimal}": float,
    f"^^{XSD.float}": float,
    f"^^{_BOOLEAN}": lambda lexical_form: lexical_form in ("true", "1"),
    f"^^{_DATE_TIME}": datetime.fromisoformat,
    f"^^{XSD.date}": datetime.fromisoformat,
}


def format_literal(value: AttributeValue) -> str:
    """Return `value` as a literal of the XSD datatype that matches its Python type."""
    return _FORMATTERS_BY_TYPE[type(value)](value)


def format_optional(value: AttributeValue | None) -> str | None:
    """Return `value` as a literal, or None if it is None or the empty string."""
    return None if value is None or value == "" else format_literal(value)


def format_statements(subject: str, statements: Iterable[Statement]) -> str:
    """Return an N-Triples line for each of `statements` about the term `subject`."""
    return "".join([f"{subject} {predicate} {value} .\n" for predicate, value in statements if value is not None])


def parse_text(term: str) -> str:
    """Return the lexical form of the literal `term`, or the IRI of a resource, as kgstore or Oxigraph wrote it."""
    if term[0] != '"':
        return term.strip("<>")
    lexical_form = term[1 : term.rindex('"')]
    return json.loads(f'"{lexical_form}"', strict=False) if "\\" in lexical_form else lexical_form


def parse_value(term: str) -> AttributeValue:
    """Invert `format_literal`. A `term` of another datatype, or an ill-formed one, gives its text.

    >>> [parse_value(format_literal(value)) for value in ('a "b"', 7, 1.5, True)]
    ['a "b"', 7, 1.5, True]
    """
    lexical_form, _, suffix = term[1:].rpartition('"')
    if parse_lexical_form := _PARSERS_BY_SUFFIX.get(suffix):
        try:
            return parse_lexical_form(lexical_form)
        except ValueError:
            pass
    return parse_text(term)
