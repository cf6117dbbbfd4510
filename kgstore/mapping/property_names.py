"""The names by which users refer to a property: a column's header, a local name, or an IRI."""

import re
from functools import lru_cache
from urllib.parse import unquote

from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.text.labels import compute_label_key

_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[_\s]+")
_NAME_PROPERTY = re.compile(
    r"(has ?)?(full|display|preferred|pref|short|common|official)? ?"
    r"(name|label|title|caption|bezeichnung|titel|nom|titre|libell[eé]|nombre|t[ií]tulo|nome|naam|navn|namn)"
)
_IRI_PREFIXES = tuple(f"{prefix}:" for prefix in ("http", "https", "urn", "tag", "file", *PREFIXES))


def split_local_name(iri: str) -> str:
    """Return the local name of the property or class `iri` as lower-case words, without a leading "has" or "is".

    >>> split_local_name("http://example.org/isSupportedBy"), split_local_name("urn:kgstore:join#cost%20centre_id")
    ('supported by', 'cost centre id')
    """
    return split_name(unquote(get_local_name(iri)))


def split_name(name: str) -> str:
    """Return the header or label `name` in the form of `split_local_name`."""
    return _WORD_BOUNDARY.sub(" ", name).strip().lower().removeprefix("has ").removeprefix("is ")


@lru_cache(1 << 12)
def compute_property_key(name: str) -> str:
    """Return the key that a property's header, local name and IRI share, and that a join shares with its column.

    >>> compute_property_key("Cost/Centre"), compute_property_key("urn:kgstore:join#cost%2Fcentre")
    ('costcentre', 'costcentre')
    """
    return compute_label_key(split_local_name(name) if name.startswith(_IRI_PREFIXES) else split_name(name))


def is_name_property(predicate: str) -> bool:
    """Return whether the IRI `predicate` is called like a property that holds the name of its subject.

    >>> is_name_property("http://swrc.ontoware.org/ontology#name"), is_name_property("http://example.org/hostName")
    (True, False)
    """
    return bool(_NAME_PROPERTY.fullmatch(compute_label_key(get_local_name(predicate).replace("%20", " "))))
