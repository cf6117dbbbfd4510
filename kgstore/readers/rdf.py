"""Parse untrusted RDF in every syntax that Oxigraph supports."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any
from urllib.parse import quote

from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad, RdfFormat, parse

from kgstore.errors import InputError
from kgstore.readers.limits import (
    MAX_NESTING_DEPTH,
    MAX_TURTLE_DEPTH,
    MAX_VALUE_BYTES,
    MEGABYTE,
    check_json_density,
    read_limited,
)
from kgstore.readers.nesting import JSON_TOKEN, TURTLE_BRACKET_TOKEN, TURTLE_TOKEN, check_nesting_depth
from kgstore.readers.rdf_xml import restore_statements
from kgstore.readers.xml import parse_xml, serialize_xml

RDF_SYNTAXES = {
    "nt": RdfFormat.N_TRIPLES,
    "nq": RdfFormat.N_QUADS,
    "ttl": RdfFormat.TURTLE,
    "trig": RdfFormat.TRIG,
    "n3": RdfFormat.N3,
    "rdf": RdfFormat.RDF_XML,
    "jsonld": RdfFormat.JSON_LD,
}
_INVALID_IRI_CHARACTER = re.compile(r'[\x00-\x20\x7f<>"{}|\\^`\[\]]|%(?![0-9A-Fa-f]{2})')
_SCAN_BYTES = 1 << 16
_BRACKET_TRANSLATION = bytes.maketrans(b"[{]}", b"(())")
_NON_BRACKETS = bytes(byte for byte in range(256) if byte not in b"()[]{}")
_N3_LOGIC_NAMESPACE = "http://www.w3.org/2000/10/swap/log#"
_N3_ONLY_TERM_ERROR = "not allowed in regular RDF"  # for a variable, or a literal as a subject


def parse_rdf(
    stream: IO[bytes], syntax: RdfFormat, base: str, repair_iris: bool = False, add_note: Callable[[str], object] = str
) -> Iterator[Quad]:
    """Yield the quads of the seekable `stream`, with fresh blank node labels. Relative IRIs resolve against `base`.

    With `repair_iris`, characters that are invalid in an IRI, such as spaces, are percent-encoded. `add_note` receives
    what was left out, as the predicate of a sentence about the document.
    """
    document: IO[bytes] | bytes = stream
    if syntax == RdfFormat.RDF_XML:  # Oxigraph reads only UTF-8, and would expand entities without limit
        document = serialize_xml(parse_xml(read_limited(stream), strip_formatting=False))
    else:
        _check_structure(stream, syntax)
        stream.seek(0)
        stream.seek(3 if stream.read(3) == codecs.BOM_UTF8 else 0)
    try:
        quads: Iterator[Quad] = parse(document, syntax, base_iri=base, rename_blank_nodes=True, lenient=repair_iris)
        if syntax == RdfFormat.N3:
            quads = _drop_formulas(quads, add_note)
        elif isinstance(document, bytes):  # RDF/XML
            quads = iter(restore_statements(document, quads))
        yield from (Quad(*map(_repair_term, quad)) for quad in quads) if repair_iris else quads
    except SyntaxError as error:
        if "LoadDocumentCallback" in error.msg:
            raise InputError("the @context refers to a remote document, which is never fetched; inline it") from None
        cause = re.sub(r"^Parser error [^:]*: ", "", error.msg)
        raise InputError(f"not valid {syntax.name}: {cause}", error.lineno) from None
    except ValueError as error:
        raise InputError(f"not valid {syntax.name}: {error}") from None
    except MemoryError as error:
        if "buffer" not in str(error).lower():
            raise
        raise InputError(f"a literal or an IRI exceeds the limit of {MAX_VALUE_BYTES // MEGABYTE} MB") from None


def _drop_formulas(quads: Iterator[Quad], add_note: Callable[[str], object]) -> Iterator[Quad]:
    """Yield the N3 statements that are plain RDF. A formula, `{ ... }`, only quotes its triples.

    The parser names each formula by a blank node, and yields its triples in that graph before any statement about it.
    """
    formulas: set[object] = set()
    has_n3_terms = False
    while True:
        try:
            quad = next(quads)
        except StopIteration:
            break
        except SyntaxError as error:  # the parser can continue after it
            if _N3_ONLY_TERM_ERROR not in error.msg:
                raise
            has_n3_terms = True
            continue
        if quad.graph_name != DefaultGraph():
            formulas.add(quad.graph_name)
            continue
        # A formula whose triples all have variables is not among `formulas`, so its rule is found by the predicate.
        is_rule = has_n3_terms and quad.predicate.value.startswith(_N3_LOGIC_NAMESPACE)
        if not (is_rule or quad.subject in formulas or quad.object in formulas):
            yield quad
    if formulas or has_n3_terms:
        add_note("has N3 formulas, rules or variables, which state no facts and were left out")


def _check_structure(stream: IO[bytes], syntax: RdfFormat) -> None:
    """Reject what Oxigraph cannot survive: it overflows its stack on deep triple terms, and aborts if memory runs out.

    The exact scans are slow, so they run only if counting brackets shows that a limit may be exceeded.
    """
    if syntax == RdfFormat.JSON_LD:
        check_json_density(content := read_limited(stream))
        check_nesting_depth(content, JSON_TOKEN)
        return
    triple_term_count = depth = max_depth = 0
    for chunk in iter(partial(stream.read, _SCAN_BYTES), b""):
        triple_term_count += chunk.count(b"<<")
        if syntax not in (RdfFormat.N_TRIPLES, RdfFormat.N_QUADS):
            brackets = chunk.translate(_BRACKET_TRANSLATION, _NON_BRACKETS)
            open_bracket_count = brackets.count(b"(")
            max_depth = max(max_depth, depth + open_bracket_count)
            depth = max(depth + 2 * open_bracket_count - len(brackets), 0)
    if triple_term_count > MAX_NESTING_DEPTH:
        stream.seek(0)
        check_nesting_depth(read_limited(stream), TURTLE_TOKEN)
    if max_depth > MAX_TURTLE_DEPTH:
        stream.seek(0)
        check_nesting_depth(read_limited(stream), TURTLE_BRACKET_TOKEN, MAX_TURTLE_DEPTH)


def _repair_term(term: object) -> Any:
    """Reconstruct `term`, which the lenient parser did not validate, and percent-encode an invalid IRI."""
    if isinstance(term, NamedNode):
        return _repair_iri(term)
    if isinstance(term, Literal):
        if term.language:
            return Literal(term.value, language=term.language, direction=term.direction)
        return Literal(term.value, datatype=_repair_iri(term.datatype))
    return term


def _repair_iri(node: NamedNode) -> NamedNode:
    try:
        return NamedNode(node.value)
    except ValueError:
        return NamedNode(_INVALID_IRI_CHARACTER.sub(lambda match: quote(match[0]), node.value))
