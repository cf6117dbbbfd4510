"""Free-form attributes as triples. Each attribute name has its own predicate, from which the name can be recovered."""

from functools import lru_cache, partial
from urllib.parse import quote, unquote

from kgstore.mapping.ntriples import format_literal
from kgstore.mapping.vocabulary import ATTRIBUTE
from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes

QUALIFIER_NAMESPACE = "urn:kgstore:qualifier#"  # for the named relations of an object-centric log

_CACHE_SIZE = 1 << 12
_percent_encode = lru_cache(maxsize=_CACHE_SIZE)(partial(quote, safe=":"))


@lru_cache(maxsize=_CACHE_SIZE)
def format_attribute_predicate(name: str, namespace: str = ATTRIBUTE.iri) -> str:
    """Return the predicate of the attribute `name`, as an N-Triples term.

    >>> format_attribute_predicate("org:cost centre")
    '<urn:kgstore:attribute#org:cost%20centre>'
    """
    segments = map(_percent_encode, name.split(NESTING_SEPARATOR))
    return f"<{namespace}{_percent_encode(NESTING_SEPARATOR).join(segments)}>"


@lru_cache(maxsize=_CACHE_SIZE)
def parse_attribute_name(iri: str, namespace: str = ATTRIBUTE.iri) -> str | None:
    """Return the attribute name in the predicate `iri` (angle brackets optional), or None outside `namespace`."""
    iri = iri.strip("<>")
    return unquote(iri.removeprefix(namespace)) if iri.startswith(namespace) else None


def serialize_attributes(subject: str, attributes: Attributes) -> str:
    """Return N-Triples that give the term `subject` each distinct value of its `attributes`."""
    lines = []
    for name, value in attributes.items():
        predicate = format_attribute_predicate(name)
        if isinstance(value, list):
            lines += [f"{subject} {predicate} {term} .\n" for term in dict.fromkeys(map(format_literal, value))]
        else:
            lines.append(f"{subject} {predicate} {format_literal(value)} .\n")
    return "".join(lines)
