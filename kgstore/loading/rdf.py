"""Load RDF files, and delimited triples such as those of link-prediction benchmarks, as a stream of quad blocks."""

import io
from collections.abc import Buffer, Iterable, Iterator
from functools import cache
from itertools import batched, islice
from typing import IO, override
from urllib.parse import quote

from pyoxigraph import DefaultGraph, NamedNode, Quad, RdfFormat, Triple, serialize

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import Identity
from kgstore.loading.context import LoadContext, ReadStatistics, create_streamed_content
from kgstore.loading.inputs import InputFile
from kgstore.loading.sketch import compute_sketch, merge_sketches
from kgstore.mapping import iris
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.masking import TermMasker
from kgstore.mapping.vocabulary import RDF
from kgstore.readers.delimited_triples import read_delimited_triples
from kgstore.readers.limits import EXPANSION_ALLOWANCE_BYTES, MAX_RDF_EXPANSION_RATIO, translate_memory_error
from kgstore.readers.rdf import RDF_SYNTAXES, parse_rdf
from kgstore.readers.tables.table import decode_text
from kgstore.store import RESERVED_GRAPH_PREFIX, Source, SourceRecord
from kgstore.store.generation import is_reserved_graph
from kgstore.store.quad_block import CompressedBlock, QuadBlock

_TRIPLES_PER_BLOCK = 20_000


def load_rdf(context: LoadContext, file: InputFile, format_name: str) -> Iterator[SourceContent]:
    """Yield the content of `file`, unless it is unchanged. `format_name` is a key of `RDF_SYNTAXES`, or "triples"."""
    digest = context.get_collection(file).compute_digest(file.compute_content_hash(), ("graph", "mask", "encoding"))
    if source := context.resolve_source(file, digest, keep_existing=context.options.append):
        reader = _RdfFileReader(context, file, source, format_name)
        record = SourceRecord(source, PLAIN_RDF, digest, b"")
        content = create_streamed_content(record, reader.iter_blocks(), reader.statistics)
        description = RDF_SYNTAXES[format_name].name if format_name in RDF_SYNTAXES else "tab-separated triples"
        yield from context.emit_content(file, description, content, reader.statistics)


def parse_graph_option(value: str | None) -> NamedNode | None:
    """Parse the `value` of --graph. Raise `InputError` if it is not an IRI or names a reserved graph."""
    graph = iris.parse_user_iri(value, "--graph") if value else None
    if graph and is_reserved_graph(graph):
        raise InputError(f"--graph cannot be {value!r}: graphs under {RESERVED_GRAPH_PREFIX} are reserved for kgstore.")
    return graph


class _RdfFileReader:
    def __init__(self, context: LoadContext, file: InputFile, source: Source, format_name: str) -> None:
        collection = context.get_collection(file)
        self._context = context
        self._file = file
        self._format_name = format_name
        self._options = collection.read_options
        self._graph = parse_graph_option(collection.effective_options.get("graph"))
        self._blank_node_prefix = f"_:s{iris.compute_digest(*source)}n"  # keeps those of different sources distinct
        # Relative IRIs resolve as if the collection were a directory on the web.
        collection_iri = iris.mint_iri(context.base_iri, "document", source.collection, source.collection)
        self._document_iri = f"{collection_iri}/{quote(source.path, safe='/@')}"
        self.statistics = ReadStatistics()

    def iter_blocks(self) -> Iterator[CompressedBlock]:
        """Yield the file's quads, except those that mention a purged resource, and update `statistics`."""
        masker = TermMasker(self._context.base_iri, self._options.secret) if self._options.mask else None
        for block in self._read_blocks():
            if masker:
                block = masker.mask_block(block)
            if self._context.tombstones:
                terms = block.iri_terms
                allowed_terms = self._context.tombstone_filter.filter_records(
                    list(terms), self._get_identities, self.statistics
                )
                block = block.drop_mentions(terms.difference(allowed_terms))
            # The features of the stored sketch are the subject IRIs, each up to any Unicode space in it.
            sketch = compute_sketch(term.split()[0] for term in block.subject_terms if term.startswith("<"))
            self.statistics.sketch = merge_sketches(self.statistics.sketch, sketch)
            yield self.statistics.count_and_compress(block)

    def _read_blocks(self) -> Iterator[QuadBlock]:
        with translate_memory_error():
            yield from self._read_delimited_blocks() if self._format_name == "triples" else self._read_rdf_blocks()

    def _get_identities(self, term: str) -> list[Identity]:
        """Identify `<iri>` by itself and by its parent IRI: a node or event is purged with its model or case."""
        iri = term[1:-1]
        parent_iris = [iri.rpartition("/")[0]] if iri.startswith(self._context.base_iri) else []
        return [("resource", resource_iri) for resource_iri in (iri, *parent_iris)]

    def _read_delimited_blocks(self) -> Iterator[QuadBlock]:
        @cache
        def mint_term(kind: str, name: str) -> str:
            return f"<{iris.mint_named_iri(self._context.base_iri, kind, name.removeprefix('<').removesuffix('>'))}>"

        line_end = f" {self._graph} .\n" if self._graph else " .\n"
        rows = read_delimited_triples(decode_text(self._file.read_content(), self._options.encoding))
        for batch in batched(rows, _TRIPLES_PER_BLOCK, strict=False):
            lines = (
                f"{mint_term('entity', head)} {mint_term('relation', relation)} {mint_term('entity', tail)}{line_end}"
                for head, relation, tail in batch
            )
            yield QuadBlock.from_text("".join(lines))

    def _read_rdf_blocks(self) -> Iterator[QuadBlock]:
        """Parse strictly. On an invalid IRI, parse again with the slower IRI repair, from the block that failed."""
        block_count = 0
        try:
            for block in self._parse_blocks(repair_iris=False):
                yield block
                block_count += 1
        except InputError as error:
            if "IRI" not in error.cause:
                raise
            try:
                yield from islice(self._parse_blocks(repair_iris=True), block_count, None)
            except InputError as repair_error:
                raise (repair_error if repair_error.line else error) from None
            self._add_note("has IRIs with spaces or other invalid characters, which were percent-encoded")

    def _parse_blocks(self, repair_iris: bool) -> Iterator[QuadBlock]:
        """Yield the file's blocks, with blank nodes numbered by first occurrence so that they are deterministic."""
        blank_node_numbers: dict[bytes, int] = {}
        syntax = RDF_SYNTAXES[self._format_name]
        stream = self._file.rewind_stream()
        for block in _serialize_limited(
            parse_rdf(stream, syntax, self._document_iri, repair_iris, self._add_note), stream
        ):
            # Creating an object for each quad is slow, so it is done only for blocks that may need a change.
            if self._graph or block.may_have_triple_terms or block.may_mention(RESERVED_GRAPH_PREFIX):
                block = QuadBlock.from_quads(self._convert_quads(block))
            yield block.relabel_blank_nodes(self._blank_node_prefix, blank_node_numbers)

    def _convert_quads(self, quads: Iterable[Quad]) -> Iterator[Quad]:
        """Apply --graph, drop quads in reserved graphs, and convert `rdf:reifies` to RDF 1.1 reification."""
        for quad in quads:
            graph, value = quad.graph_name, quad.object
            if is_reserved_graph(graph):
                self._add_note(f"has quads in the reserved graphs under {RESERVED_GRAPH_PREFIX}, which were skipped")
                continue
            if self._graph and graph == DefaultGraph():
                graph = self._graph
            if not isinstance(value, Triple):
                statements = [(quad.predicate, value)]
            elif quad.predicate == RDF.reifies and not isinstance(value.object, Triple):
                self._add_note("uses rdf:reifies, which was stored as rdf:subject, rdf:predicate and rdf:object")
                statements = list(zip((RDF.subject, RDF.predicate, RDF.object), value, strict=True))
            else:
                raise InputError(
                    "triple terms are supported only as the object of rdf:reifies and without nesting, "
                    "because SPARQL 1.1 clients cannot read them"
                )
            for predicate, term in statements:
                yield Quad(quad.subject, predicate, term, graph)

    def _add_note(self, message: str) -> None:
        if (note := f"{self._file.display_path} {message}.") not in self._context.summary.notes:
            self._context.summary.notes.append(note)


class _LimitedBuffer(io.BytesIO):
    """Collects the N-Quads of one block, after `previous_bytes` in other blocks, while `source` is being parsed."""

    def __init__(self, source: IO[bytes], previous_bytes: int) -> None:
        super().__init__()
        self._source = source
        self._previous_bytes = previous_bytes

    @override
    def write(self, data: Buffer, /) -> int:
        byte_count = self._previous_bytes + self.tell()
        if byte_count > EXPANSION_ALLOWANCE_BYTES and byte_count > MAX_RDF_EXPANSION_RATIO * self._source.tell():
            raise InputError(
                f"its prefixes expand the file to more than {MAX_RDF_EXPANSION_RATIO} times its size, which is the "
                "limit; if you trust it, convert it to N-Triples before loading"
            )
        return super().write(data)


def _serialize_limited(quads: Iterator[Quad], source: IO[bytes]) -> Iterator[QuadBlock]:
    """Serialise `quads`, which are parsed from `source`, in blocks. One long prefix can expand to gigabytes."""
    byte_count = 0
    while True:
        serialize(islice(quads, _TRIPLES_PER_BLOCK), buffer := _LimitedBuffer(source, byte_count), RdfFormat.N_QUADS)
        if not (block := QuadBlock(buffer.getvalue())):
            return
        byte_count += block.byte_count
        yield block
