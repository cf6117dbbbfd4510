"""Blocks of quads, held as N-Quads bytes. No other module looks inside those bytes.

A load moves millions of quads, and handling them as text is several times faster than creating an object for each.
So a block is parsed only when it is iterated, and its other methods search the text.

A *term* here is the N-Triples text of an RDF term, such as `<urn:a>`, `_:b` or `"c"@en`: what `str()` returns for a
pyoxigraph term.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from compression import zstd
from functools import cache, cached_property
from io import BytesIO
from itertools import compress, islice, pairwise
from typing import Any, NamedTuple

from pyoxigraph import Literal, NamedNode, Quad, RdfFormat, Store, Triple, parse, serialize
lazy import numpy as np

from kgstore.errors import InputError

RDF_TYPE = NamedNode("http://www.w3.org/1999/02/22-rdf-syntax-ns#type")

MAX_QUAD_BYTES = 16_000_000  # Oxigraph's parsers cannot read a term of more than 2 ** 24 bytes

_QUADS_PER_BLOCK = 20_000
_COMPRESSION_BATCH_BYTES = 4 << 20
_LINE_END = " .\n"
# Literals and IRIs are matched only to skip over them, since they can contain "_:".
_BLANK_NODE = re.compile(rb'"(?:[^"\\]|\\.)*+"|<[^>]*+>|(_:\S+)')
# An IRI with one of some prefixes. Either no literal follows on its line, or a predicate and a whole literal do.
# So text inside a literal never matches, even if it looks like an IRI.
_PREFIXED_IRI = r"""<((?:%b)[^> "]*+)>(?=[^"\n]*+\n| <[^> "]*+> "[^\n]*")"""


class QuadBlock:
    """Immutable N-Quads that kgstore or Oxigraph serialised: whole lines, with one space between terms.

    >>> block = QuadBlock.from_text('<urn:a> <urn:p> "x" .\\n<urn:b> <urn:p> <urn:a> .\\n')
    >>> block.quad_count, sorted(block.subject_terms)
    (2, ['<urn:a>', '<urn:b>'])
    >>> [str(quad) for quad in block.drop_mentions({"<urn:b>"}).with_graph(NamedNode("urn:g"))]
    ['<urn:a> <urn:p> "x" <urn:g>']
    """

    def __init__(self, data: bytes = b"") -> None:
        self._data = data

    @classmethod
    def from_text(cls, text: str) -> QuadBlock:
        """Create a block from N-Quads or N-Triples `text`."""
        return cls(text.encode())

    @classmethod
    def from_quads(cls, quads: Iterable[Quad] | Iterable[Triple]) -> QuadBlock:
        """Serialise `quads`. Triples go into the default graph."""
        return cls(serialize(quads, format=RdfFormat.N_QUADS) or b"")

    @classmethod
    def concatenate(cls, blocks: Iterable[QuadBlock]) -> QuadBlock:
        """Join `blocks` into one, in order."""
        return cls(b"".join(map(bytes, blocks)))

    def __bytes__(self) -> bytes:
        return self._data

    def __bool__(self) -> bool:
        return bool(self._data)

    def __iter__(self) -> Iterator[Quad]:
        if self.find_oversized_line():
            return map(_parse_line, BytesIO(self._data))
        return parse(self._data, RdfFormat.N_QUADS, lenient=True)

    @property
    def byte_count(self) -> int:
        """The uncompressed size."""
        return len(self._data)

    @property
    def quad_count(self) -> int:
        """The number of quads, duplicates included."""
        return self._data.count(b"\n")

    @cached_property
    def subject_terms(self) -> set[str]:
        """The distinct subjects."""
        return {term.decode() for term in {line.partition(b" ")[0] for line in BytesIO(self._data)}}

    @property
    def iri_terms(self) -> set[str]:
        """The distinct IRIs in any position, and any word of a literal that looks like one."""
        return {term.decode() for term in set(self._data.split()) if term.startswith(b"<") and term.endswith(b">")}

    @property
    def may_have_blank_nodes(self) -> bool:
        """False only if the block has no blank node."""
        return self.may_mention("_:")

    @property
    def may_have_triple_terms(self) -> bool:
        """False only if the block has no RDF 1.2 triple term."""
        return self.may_mention("<<(")

    def find_oversized_line(self) -> bytes | None:
        """Return the first quad of more than `MAX_QUAD_BYTES`, if there is one."""
        start = 0
        while start + MAX_QUAD_BYTES < len(self._data):
            if (end := self._data.rfind(b"\n", start, start + MAX_QUAD_BYTES)) < 0:
                return self._data[start : self._data.index(b"\n", start) + 1]
            start = end + 1
        return None

    def check_quad_sizes(self) -> None:
        """Raise `InputError` if a quad has more than `MAX_QUAD_BYTES`."""
        if line := self.find_oversized_line():
            subject_and_predicate = b" ".join(line[:400].split(b" ")[:2]).decode(errors="replace")
            raise InputError(
                f"the triple {subject_and_predicate} ... has {len(line):,} bytes, and the limit is {MAX_QUAD_BYTES:,}"
            )

    def may_mention(self, text: str | NamedNode) -> bool:
        """Return whether `text` occurs anywhere, even inside a literal."""
        return str(text).encode() in self._data

    def has_predicate(self, predicate: NamedNode) -> bool:
        """Return whether a quad whose subject is an IRI has `predicate`."""
        pattern = _compile_alternatives(r"(?m)^<[^>]*+> %b ", (str(predicate),))
        return self.may_mention(predicate) and pattern.search(self._data) is not None

    def has_object(self, value: NamedNode) -> bool:
        """Return whether a quad in the default graph has the object `value`."""
        return self.may_mention(f" {value}{_LINE_END}")

    def has_same_lines(self, other: QuadBlock) -> bool:
        """Return whether `other` has the same serialised quads, ignoring order and duplicates."""
        return set(BytesIO(self._data)) == set(BytesIO(other._data))

    def starts_in_graph(self, iri_prefix: str) -> bool:
        """Return whether the first quad is in a named graph whose IRI starts with `iri_prefix`."""
        return _compile_alternatives(r"\S+ \S+ .+ <%b[^>]*> \.\n", (iri_prefix,)).match(self._data) is not None

    def find_terms(self, candidates: Container[str]) -> set[str]:
        """Return the IRIs and blank nodes of `candidates` that occur in any position."""
        return set(filter(candidates.__contains__, self._data.decode().replace("\n", " ").split(" ")))

    def find_substrings(self, candidates: tuple[str, ...]) -> set[str]:
        """Return the `candidates` that occur anywhere, in one scan. None may be a prefix of another."""
        return {match.decode() for match in set(_compile_alternatives("%b", candidates).findall(self._data))}

    def find_iris(self, prefixes: tuple[str, ...]) -> set[str]:
        """Return the subjects and objects, without angle brackets, that are IRIs with one of `prefixes`."""
        return {iri.decode() for iri in set(_compile_alternatives(_PREFIXED_IRI, prefixes).findall(self._data))}

    def iter_preceding_literals(self, prefixes: tuple[str, ...]) -> Iterator[tuple[str, str | None]]:
        """Yield each occurrence of an IRI that starts with one of `prefixes`, with the object of the previous quad.

        The object is given as a term, or as None unless it is a plain string literal in the default graph.
        """
        data = self._data
        for match in _compile_alternatives(_PREFIXED_IRI, prefixes).finditer(data):
            end = data.rfind(b"\n", 0, match.start())
            term = data[data.rfind(b"\n", 0, end) + 1 : end].split(b" ", 2)[-1]
            yield match[1].decode(), term[:-2].decode() if term.endswith(b'" .') else None

    def iter_instances[T](
        self, rdf_class: NamedNode, predicate: NamedNode, convert: Callable[[str], T]
    ) -> Iterator[tuple[str, list[T]]]:
        """Yield each IRI of type `rdf_class`, with the objects of `predicate` up to the next instance of that class.

        This reads, for example, the event types of each case, where a case's events follow it. Only objects that are
        IRIs in the default graph count. Each is passed through `convert`, which is called once per distinct term.
        """
        term = str(predicate).encode()
        # The search stops at each occurrence of the pattern's first byte, so start near the end instead of at "<".
        pattern = re.compile(rb"%b (?<=%b )(\S+>) \.\n" % (re.escape(term[-5:]), re.escape(term)))
        convert_bytes = cache(lambda value: convert(value.decode()))
        for before, after in pairwise(self._data.split(f"> {RDF_TYPE} {rdf_class}{_LINE_END}".encode())):
            yield before[before.rindex(b"<") + 1 :].decode(), list(map(convert_bytes, pattern.findall(after)))

    def list_instances(self, rdf_class: NamedNode) -> list[str]:
        """Return the IRIs of type `rdf_class` in the default graph, without angle brackets."""
        *chunks, _ = self._data.split(f"> {RDF_TYPE} {rdf_class}{_LINE_END}".encode())
        return [chunk[chunk.rindex(b"<") + 1 :].decode() for chunk in chunks]

    def split_instances(self, rdf_class: NamedNode) -> dict[str, QuadBlock]:
        """Split the block before each quad that gives an IRI the type `rdf_class`, and return the parts by that IRI.

        Whatever precedes the first such quad is under the empty string.
        """
        data = self._data
        matches = _compile_alternatives("%b", (f"> {RDF_TYPE} {rdf_class}{_LINE_END}",)).finditer(data)
        offsets = [0, *(data.rfind(b"\n", 0, match.start()) + 1 for match in matches), len(data)]
        iris = ["", *self.list_instances(rdf_class)]
        return {iri: QuadBlock(data[start:end]) for iri, (start, end) in zip(iris, pairwise(offsets), strict=True)}

    def replace_iris(self, replacements: Mapping[str, str], prefixes: tuple[str, ...]) -> QuadBlock:
        """Replace each subject and object that is a key of `replacements`. Every key starts with one of `prefixes`."""

        def replace_match(match: re.Match[bytes]) -> bytes:
            return f"<{replacements.get(iri := match[1].decode(), iri)}>".encode()

        return QuadBlock(_compile_alternatives(_PREFIXED_IRI, prefixes).sub(replace_match, self._data))

    def iter_rows(self) -> Iterator[list[str]]:
        """Yield three terms for each quad: subject, predicate and object. A graph name stays attached to the object."""
        return (line.decode().removesuffix(_LINE_END).split(" ", 2) for line in BytesIO(self._data))

    def group_by_predicate(self) -> defaultdict[str, list[tuple[str, str]]]:
        """Return the (subject, object) terms for each predicate term, in order. For triples only."""
        pairs = defaultdict(list)
        for line in self._data.decode().split(_LINE_END)[:-1]:
            subject, predicate, value = line.split(" ", 2)
            pairs[predicate].append((subject, value))
        return pairs

    def filter_rows(self, condition: Callable[[str, str, str], bool]) -> QuadBlock:
        """Return the quads for which `condition` holds. It receives the terms that `iter_rows` yields."""
        return QuadBlock.from_text("".join([" ".join(row) + _LINE_END for row in self.iter_rows() if condition(*row)]))

    def filter_quads(self, condition: Callable[[Quad], bool]) -> QuadBlock:
        """Return the quads for which `condition` holds, as they are written here."""
        return QuadBlock(b"".join(compress(BytesIO(self._data), map(condition, self))))

    def subtract_lines(self, other: QuadBlock) -> QuadBlock:
        """Return the distinct serialised quads that `other` does not have, in order."""
        excluded_lines = set(BytesIO(other._data))
        return QuadBlock(b"".join([line for line in dict.fromkeys(BytesIO(self._data)) if line not in excluded_lines]))

    def canonicalize(self) -> QuadBlock:
        """Return the quads with their literals as the database stores them, such as "1" for the integer "01"."""
        if not self.may_mention('"^^<'):
            return self
        (database := Store()).extend(self)
        return QuadBlock.from_quads(database)

    def group_by_subject[T](self, get_key: Callable[[str], T]) -> dict[T, QuadBlock]:
        """Split the block by the key that `get_key` returns for each subject term."""
        lines_by_key, keys = defaultdict(list), {term.encode(): get_key(term) for term in self.subject_terms}
        for line in BytesIO(self._data):
            lines_by_key[keys[line[: line.index(b" ")]]].append(line)
        return {key: QuadBlock(b"".join(lines)) for key, lines in lines_by_key.items()}

    def select_subjects(self, terms: Container[str]) -> QuadBlock:
        """Return the quads whose subject is among `terms`."""
        return QuadBlock(b"".join([line for line in BytesIO(self._data) if line[: line.index(b" ")].decode() in terms]))

    def drop_mentions(self, terms: Container[str]) -> QuadBlock:
        """Return the quads whose subject and object are not among `terms`, which are IRIs or blank nodes."""
        if not terms or not (mentioned := self.find_terms(terms)):
            return self
        return self.filter_rows(lambda subject, _, value: mentioned.isdisjoint((subject, value.partition(" ")[0])))

    def delete_matches(self, pattern: str) -> QuadBlock:
        """Return the block without the text that the regular expression `pattern` matches. It may not be parsable."""
        return QuadBlock(re.sub(pattern.encode(), b"", self._data))

    def with_graph(self, graph: NamedNode) -> QuadBlock:
        """Return the block, which must hold triples only, as quads in `graph`."""
        return QuadBlock(self._data.replace(_LINE_END.encode(), f" {graph}{_LINE_END}".encode()))

    def relabel_blank_nodes(self, prefix: str, numbers: dict[bytes, int]) -> QuadBlock:
        """Rename each blank node to `prefix` (which starts with `_:`) and a number, counting by first occurrence.

        `numbers` is updated. Pass the same dict, empty at first, for all the blocks of one document.
        """
        start = prefix.encode()

        def relabel_match(match: re.Match[bytes]) -> bytes:
            return b"%b%d" % (start, numbers.setdefault(match[1], len(numbers))) if match[1] else match[0]

        return QuadBlock(_BLANK_NODE.sub(relabel_match, self._data)) if self.may_have_blank_nodes else self

    def split_evenly(self, part_count: int) -> list[QuadBlock]:
        """Split the block into at most `part_count` non-empty blocks of similar size."""
        data = self._data
        offsets = [data.find(b"\n", len(data) * part // part_count) + 1 for part in range(1, part_count)]
        return [QuadBlock(data[start:end]) for start, end in pairwise([0, *offsets, len(data)]) if start < end]

    def compress(self) -> CompressedBlock:
        """Compress the block."""
        return compress_bytes(self._data)


class CompressedBlock(NamedTuple):
    """One Zstandard frame. It holds a `QuadBlock`, or other content such as a loaded file."""

    frame: bytes

    def decompress(self) -> QuadBlock:
        """Return the content as quads."""
        return QuadBlock(self.decompress_bytes())

    def decompress_bytes(self) -> bytes:
        """Return the content as it was given to `compress_bytes`."""
        return zstd.decompress(self.frame)


class BlockDiff:
    """Compares new blocks with `old_blocks`, line by line.

    Only a 64-bit hash of each old line is held uncompressed, so that an event log of any size fits in memory.
    """

    def __init__(self, old_blocks: Sequence[CompressedBlock]) -> None:
        self._old_blocks = old_blocks
        hashes = [_hash_lines(block.decompress())[1] for block in old_blocks]
        # The largest integer is a sentinel, so that `searchsorted` always returns a valid index.
        self._hashes = np.sort(np.concatenate([*hashes, [np.iinfo(np.int64).max]]))
        self._is_retained = np.zeros(len(self._hashes), bool)

    def find_added(self, new_block: QuadBlock) -> QuadBlock:
        """Return the quads of `new_block` that no old block has, and mark the others as retained."""
        lines, hashes = _hash_lines(new_block)
        indices = self._hashes.searchsorted(hashes)
        is_old = self._hashes[indices] == hashes
        self._is_retained[indices[is_old]] = True
        return QuadBlock(b"".join(compress(lines, (~is_old).tolist())))

    def iter_removed(self) -> Iterator[QuadBlock]:
        """Yield the old quads that were in no block passed to `find_added`."""
        for block in self._old_blocks:
            lines, hashes = _hash_lines(block.decompress())
            if removed := b"".join(compress(lines, (~self._is_retained[self._hashes.searchsorted(hashes)]).tolist())):
                yield QuadBlock(removed)


def compress_bytes(content: bytes) -> CompressedBlock:
    """Compress `content` at the fastest standard level."""
    return CompressedBlock(zstd.compress(content, 1))


def compress_blocks(blocks: Iterable[QuadBlock]) -> list[CompressedBlock]:
    """Compress `blocks` in batches of a few megabytes, for quads that must wait in memory."""
    return [batch.compress() for batch in batch_blocks(blocks, _COMPRESSION_BATCH_BYTES)]


def serialize_blocks(quads: Iterable[Quad] | Iterable[Triple]) -> Iterator[QuadBlock]:
    """Serialise `quads` lazily, in blocks of bounded size."""
    remaining = iter(quads)
    while block := QuadBlock.from_quads(islice(remaining, _QUADS_PER_BLOCK)):  # type: ignore[arg-type]
        yield block


def parse_terms(terms: Iterable[bytes]) -> list[Any]:
    """Parse UTF-8 encoded `terms` into pyoxigraph terms, in one call of the parser."""
    return [quad.object for quad in QuadBlock(b"".join([b"_:s <a:b> %b .\n" % term for term in terms]))]


def batch_blocks(blocks: Iterable[QuadBlock], min_bytes: int) -> Iterator[QuadBlock]:
    """Concatenate consecutive `blocks` into batches of at least `min_bytes`. The last batch may be smaller."""
    pending, byte_count = [], 0
    for block in blocks:
        pending.append(block)
        byte_count += block.byte_count
        if byte_count >= min_bytes:
            batch, pending, byte_count = QuadBlock.concatenate(pending), [], 0  # frees the parts before yielding
            yield batch
    if byte_count:
        yield QuadBlock.concatenate(pending)


@cache
def _compile_alternatives(template: str, texts: tuple[str, ...]) -> re.Pattern[bytes]:
    return re.compile(template.encode() % "|".join(map(re.escape, texts)).encode())


def _parse_line(line: bytes) -> Quad:
    """Parse one quad, even if its literal is too long for Oxigraph's parser. Stores of format 1 and 2 can hold one."""
    if b'"' not in line:
        return next(parse(line, RdfFormat.N_QUADS, lenient=True))
    start, end = line.index(b'"'), line.rindex(b'"') + 1
    quad = next(parse(line[:start] + b'""' + line[end:], RdfFormat.N_QUADS, lenient=True))
    empty, text = quad.object, json.loads(line[start:end], strict=False)  # the serialisers use only JSON's escapes
    assert isinstance(empty, Literal)
    value = (
        Literal(text, language=empty.language, direction=empty.direction)
        if empty.language
        else Literal(text, datatype=empty.datatype)
    )
    return Quad(quad.subject, quad.predicate, value, quad.graph_name)


def _hash_lines(block: QuadBlock) -> tuple[list[bytes], np.ndarray]:
    lines = bytes(block).splitlines(keepends=True)
    return lines, np.fromiter(map(hash, lines), np.int64, len(lines))
