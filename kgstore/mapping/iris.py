"""Minting and parsing IRIs. Minted IRIs are deterministic, and have no percent signs, which a server would decode.

`base` is always the store's base IRI, and `kind` the path segment that follows it, such as "model".
"""

import hashlib
import re
from functools import lru_cache

from pyoxigraph import NamedNode

from kgstore.errors import InputError
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.text.labels import compute_label_key

_SAFE_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,79}")
_MAX_KEY_LENGTH = 80
_MAX_HINT_LENGTH = 40


def compute_digest(*parts: str) -> str:
    """Return a 64-bit hash of `parts`, as hexadecimal digits. Stored IRIs depend on it, so it must never change."""
    return hashlib.blake2b("\0".join(parts).encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()


def slugify(name: str) -> str:
    """Return a short lower-case ASCII form of `name`. It makes an IRI readable, and is not unique."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:_MAX_HINT_LENGTH].strip("-")


def mint_iri(base: str, kind: str, hint: str, *identity: str) -> str:
    """Return the IRI of the resource that the values `identity` identify. `hint` only makes it readable.

    >>> mint_iri("http://example.org/", "model", "Order to cash", "sales", "order.bpmn")[:39]
    'http://example.org/model/order-to-cash-'
    """
    return f"{base}{kind}/{'-'.join(filter(None, (slugify(hint), compute_digest(*identity))))}"


def mint_part_iri(parent_iri: str, local_id: str) -> str:
    """Return the IRI of a resource whose `local_id` is unique within `parent_iri`, such as a node of a model."""
    segment = local_id if _SAFE_ID.fullmatch(local_id) else f"{slugify(local_id)}~{compute_digest(local_id)}"
    return f"{parent_iri}/{segment}"


@lru_cache(maxsize=1 << 14)
def mint_concept_iri(base: str, kind: str, name: str) -> str:
    """Return the IRI of the label, connector or template `name`. Names with the same label key share it.

    >>> mint_concept_iri("http://example.org/", "label", "Amount > 100 €")
    'http://example.org/label/amount~3e~100~20ac~'
    """
    key = compute_label_key(name)
    if len(key) > _MAX_KEY_LENGTH:
        key = f"{key[:_MAX_HINT_LENGTH]}-{compute_digest(key)}"
    return f"{base}{kind}/{_escape_segment(key)}"


def mint_named_iri(base: str, kind: str, name: str) -> str:
    """Return the IRI of an entity or relation that its exact `name` identifies, in any file. An IRI stays as it is.

    >>> mint_named_iri("http://example.org/", "entity", "/m/027rn")
    'http://example.org/entity/~2f~m~2f~027rn'
    """
    return name if is_iri(name) else f"{base}{kind}/{_escape_segment(name)}"


def is_iri(name: str) -> bool:
    """Return whether `name` is a valid IRI of the scheme http, https or urn."""
    if not name.startswith(("http://", "https://", "urn:")):
        return False
    try:
        NamedNode(name)
    except ValueError:
        return False
    return True


def parse_iri(text: str) -> NamedNode:
    """Parse `text` as an absolute IRI, as a protocol carries it. Raise `InputError` if it is not one."""
    try:
        return NamedNode(text)
    except ValueError as error:
        raise InputError(f"{text!r} is not an IRI: {error}") from None


def parse_user_iri(text: object, parameter_name: str = "") -> NamedNode:
    """Parse an IRI as a user types it: bare, in angle brackets, or with a predeclared prefix.

    Raise `InputError`, whose message starts with `parameter_name`, if `text` is not an IRI.

    >>> parse_user_iri("rdf:type").value
    'http://www.w3.org/1999/02/22-rdf-syntax-ns#type'
    """
    try:
        if not isinstance(text, str):
            raise InputError(f"{text!r} is not an IRI: it must be a string")
        iri = text.strip().removeprefix("<").removesuffix(">")
        prefix, colon, local_name = iri.partition(":")
        return parse_iri(PREFIXES[prefix] + local_name if colon and prefix in PREFIXES else iri)
    except InputError as error:
        raise InputError(f"{parameter_name}: {error}" if parameter_name else error.cause) from None


def get_local_name(iri: str) -> str:
    """Return the part of `iri` after its last "#" or "/", or if it has neither, after its last ":".

    >>> get_local_name("http://example.org/plant#Robot"), get_local_name("urn:plant:robot-1")
    ('Robot', 'robot-1')
    """
    trimmed = iri.rstrip("/#")
    return trimmed[(max(trimmed.rfind("#"), trimmed.rfind("/")) + 1 or trimmed.rfind(":") + 1) :]


def _escape_segment(name: str) -> str:
    return re.sub(r"[^\w-]", lambda match: f"~{ord(match[0]):x}~", name)
