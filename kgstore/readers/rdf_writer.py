"""Serialise RDF and SPARQL results so that clients of RDF 1.1 and XML 1.0 can parse them, whatever the data.

Where a format cannot express a term, the output has a substitute, and ends with a comment that says so.
"""

import io
import re
from collections.abc import Buffer, Callable, Iterable, Mapping
from typing import IO

from pyoxigraph import (
    Quad,
    QueryBoolean,
    QueryResultsFormat,
    QuerySolutions,
    QueryTriples,
    RdfFormat,
    Triple,
    serialize,
)

from kgstore.readers.rdf_xml import XML_SUBSTITUTES, RdfXmlWriter
from kgstore.text.messages import format_count

type Output = IO[bytes] | io.RawIOBase

# Oxigraph writes each string of Turtle, N-Triples and TSV on one line, in double quotes.
_STRING_PATTERN = re.compile(rb'("(?:[^"\\]++|\\.)*+"(?:@[a-zA-Z]++(?:-[a-zA-Z0-9]++)*+)?)(--ltr|--rtl)?')
_DIRECTION_PATTERN = re.compile(rb"--(?:ltr|rtl)")
_CONTROL_BYTES = bytes(code for code in XML_SUBSTITUTES if code < 32)
_FORBIDDEN_XML_PATTERN = re.compile(b"|".join(re.escape(chr(code).encode()) for code in XML_SUBSTITUTES))


def write_rdf(
    statements: Iterable[Triple] | Iterable[Quad],
    output: Output,
    syntax: RdfFormat,
    prefixes: Mapping[str, str] | None = None,
    keep_direction: bool = True,
) -> str | None:
    """Write `statements` to `output` in `syntax`. Return a notice for the user if the output has substitutes.

    Without `keep_direction`, `"abc"@ar--rtl` of RDF 1.2 becomes `"abc"@ar`, except in JSON-LD, whose parsers accept it.
    """
    if syntax == RdfFormat.RDF_XML:
        return _write_rdf_xml(statements, output, prefixes or {})
    stream = None if keep_direction or syntax == RdfFormat.JSON_LD else _FilteredStream(output, b"\n", strip_directions)
    if isinstance(statements, QueryTriples) and not prefixes:  # this creates no Python objects
        statements.serialize(stream or output, syntax)  # type: ignore[arg-type]
    else:
        serialize(statements, stream or output, syntax, prefixes=dict(prefixes or {}))  # type: ignore[arg-type]
    if not (stream and stream.finish_output()):
        return None
    notice = "RDF 1.1 has no base direction (--ltr, --rtl), so it is omitted from language tags. JSON-LD keeps it."
    output.write(f"# {notice}\n".encode())
    return notice


def write_solutions(results: QuerySolutions | QueryBoolean, output: Output, format_: QueryResultsFormat) -> None:
    """Write the `results` of SELECT or ASK to `output` in `format_`."""
    if format_ == QueryResultsFormat.XML:
        stream = _FilteredStream(output, b">", _substitute_forbidden_characters)
        results.serialize(stream, format_)  # type: ignore[arg-type]
        if stream.finish_output():
            output.write(b"\n<!-- XML forbids control characters, so symbols replace them. JSON is exact. -->\n")
    elif format_ == QueryResultsFormat.TSV:
        stream = _FilteredStream(output, b"\n", strip_directions)
        results.serialize(stream, format_)  # type: ignore[arg-type]
        stream.finish_output()
    else:
        results.serialize(output, format_)  # type: ignore[arg-type]


def strip_directions(lines: bytes) -> bytes:
    r"""Remove the base direction from each language tag in `lines` of Turtle, N-Triples or TSV that Oxigraph wrote.

    >>> strip_directions(b'"@ar--rtl" , "a"@ar--rtl .')
    b'"@ar--rtl" , "a"@ar .'
    """
    return _STRING_PATTERN.sub(rb"\1", lines) if _DIRECTION_PATTERN.search(lines) else lines


def _write_rdf_xml(
    statements: Iterable[Triple] | Iterable[Quad], output: Output, prefixes: Mapping[str, str]
) -> str | None:
    writer = RdfXmlWriter(prefixes)
    for chunk in writer.iter_chunks(statements):
        output.write(chunk)
    causes = []
    if writer.aliases:
        causes.append(
            f"{format_count(len(writer.aliases), 'predicate')} without an XML name (written with the suffix _xml, "
            "and declared as owl:equivalentProperty)"
        )
    if writer.substituted_literal_count:
        causes.append(
            f"{format_count(writer.substituted_literal_count, 'literal')} with a control character (written as a "
            "symbol) or a base direction (omitted)"
        )
    if not causes:
        return None
    notice = (
        f"RDF/XML cannot express {' and '.join(causes)}. 'kgstore load' restores the originals. "
        "For other programs, JSON-LD is exact."
    )
    output.write(f"<!-- {notice} -->\n".encode())
    return notice


def _substitute_forbidden_characters(xml: bytes) -> bytes:
    if len(xml.translate(None, _CONTROL_BYTES)) == len(xml) and b"\xef" not in xml:  # much faster than the pattern
        return xml
    return _FORBIDDEN_XML_PATTERN.sub(lambda match: match[0].decode().translate(XML_SUBSTITUTES).encode(), xml)


class _FilteredStream(io.RawIOBase):
    """Passes its content through `transform` to `output`, in chunks that end with `delimiter`."""

    def __init__(self, output: Output, delimiter: bytes, transform: Callable[[bytes], bytes]) -> None:
        self._output = output
        self._delimiter = delimiter
        self._transform = transform
        self._pending_parts: list[bytes] = []
        self._has_changes = False

    def write(self, content: Buffer) -> int:
        """Filter `content` up to its last delimiter, and retain the rest."""
        head, delimiter, tail = bytes(content).rpartition(self._delimiter)
        if delimiter:
            self._pending_parts += [head, delimiter]
            self.finish_output()
        self._pending_parts.append(tail)
        return len(head) + len(delimiter) + len(tail)

    def finish_output(self) -> bool:
        """Write the retained content, and return whether `transform` has changed any content."""
        chunk = b"".join(self._pending_parts)
        self._pending_parts.clear()
        self._output.write(filtered_chunk := self._transform(chunk))
        self._has_changes |= filtered_chunk != chunk
        return self._has_changes
