"""Applying --mask to RDF. A literal gets placeholders. An IRI gets pseudonyms, so that different IRIs stay distinct."""

import re
from collections.abc import Callable
from functools import lru_cache

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.mapping import iris
from kgstore.mapping.vocabulary import XSD
from kgstore.readers.privacy import mask_identifier, mask_text
from kgstore.readers.pseudonyms import compute_exact_pseudonym
from kgstore.store.quad_block import QuadBlock

_CONTACT_SCHEMES = ("mailto:", "tel:", "sms:", "fax:", "callto:", "sip:", "sips:", "xmpp:", "acct:")
_EMAIL_IN_IRI = re.compile(r"(?<![\w.+%'-])[\w.+%'-]+(?:@|%40)[\w-]+(?:\.[\w-]+)*\.[^\W\d_]{2,}")
_ESCAPED_CHARACTER = re.compile(r"~([0-9a-f]{1,5})~")
# The XSD datatypes whose values are not text, such as numbers and times. A placeholder would make them ill-formed.
_NON_TEXT_DATATYPE = re.compile(
    re.escape(XSD.iri) + r"(\w*(int|integer|long|short|byte|duration|binary)|decimal|double|float|date\w*|time|g\w+)",
    re.IGNORECASE,
)
_CACHE_SIZE = 1 << 16


class TermMasker:
    """Masks the e-mail addresses and phone numbers in terms. `base` is the store's base IRI, `secret` its key."""

    def __init__(self, base: str, secret: bytes) -> None:
        self._base = base
        self._secret = secret
        self._mask_cached_term: Callable = lru_cache(_CACHE_SIZE)(self._mask_term)

    def mask_block(self, block: QuadBlock) -> QuadBlock:
        """Return `block` with the terms in all four positions masked."""
        mask = self._mask_cached_term
        return QuadBlock.from_quads(
            Quad(mask(subject), mask(predicate), mask(value), mask(graph)) for subject, predicate, value, graph in block
        )

    def _mask_term[T](self, term: T) -> T | NamedNode | Literal:
        if isinstance(term, NamedNode):
            return term if (iri := self._mask_iri(term.value)) == term.value else NamedNode(iri)
        return mask_literal(term) if isinstance(term, Literal) else term

    def _mask_iri(self, iri: str) -> str:
        if iri.lower().startswith(_CONTACT_SCHEMES):
            return iris.mint_named_iri(self._base, "entity", compute_exact_pseudonym(self._secret, iri))
        kind, _, segment = iri.removeprefix(self._base).partition("/")
        if kind in ("entity", "relation"):  # minted from a name in delimited triples
            name = _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), segment)
            if (masked_name := mask_identifier(self._secret, name)) != name:
                return iris.mint_named_iri(self._base, kind, masked_name)
        if "@" not in iri and "%40" not in iri:
            return iri
        return _EMAIL_IN_IRI.sub(lambda match: compute_exact_pseudonym(self._secret, match[0]), iri)


def mask_literal(literal: Literal) -> Literal:
    """Mask the text of `literal`, and keep its datatype, or its language and direction."""
    if (text := mask_text(literal.value)) == literal.value or _NON_TEXT_DATATYPE.fullmatch(literal.datatype.value):
        return literal
    if literal.language:
        return Literal(text, language=literal.language, direction=literal.direction)
    return Literal(text, datatype=literal.datatype)
