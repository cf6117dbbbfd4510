"""Size limits for untrusted input. Each is far above real use, and is listed in docs/formats.md."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from kgstore.errors import InputError

MEGABYTE = 1 << 20
MAX_FILE_BYTES = 1024 * MEGABYTE  # of a file that is read into memory; XES and most RDF syntaxes are streamed
MAX_UNMEASURED_BYTES = 64 * MEGABYTE  # the size of longer content is measured before it is read into memory
MAX_EXPANSION_RATIO = 500
EXPANSION_ALLOWANCE_BYTES = 128 * MEGABYTE  # up to this decompressed size, any ratio is accepted
MAX_RDF_EXPANSION_RATIO = 200  # of the size as N-Quads to the size with prefixes; the same allowance applies
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_ARCHIVE_DEPTH = 4
MAX_NESTING_DEPTH = 256  # the same as libxml2's limit for XML
MAX_PROCESS_GRAPH_EDGES = 250_000
MAX_TURTLE_DEPTH = 100_000  # of `[`, `(` and `{`; a list that is written with rdf:rest nests once for each item
# A *node* is an XML element, or a JSON object or array. It takes 60 to 300 bytes in a parsed tree.
NODE_ALLOWANCE = 2_000_000  # up to this many nodes, any density is accepted
MIN_BYTES_PER_NODE = 16
MAX_MODEL_ELEMENTS = 2_000_000  # XML elements of a BPMN, PNML or EPML file
MAX_NESTED_NAME_LENGTH = 2000  # of a nested attribute's path, which each of its children repeats
MAX_CLASSIFIER_LENGTH = 10_000  # of all classifiers, which each chunk of a log repeats
MAX_VALUE_BYTES = 16 * MEGABYTE  # the size of the buffer of Oxigraph's parsers


def read_limited(stream: IO[bytes]) -> bytes:
    """Read the seekable `stream` to its end. Raise `InputError`, in bounded memory, if it exceeds `MAX_FILE_BYTES`."""
    start, content = stream.tell(), io.BytesIO()
    byte_count = 0
    while chunk := stream.read(MEGABYTE):
        check_file_size(byte_count := byte_count + len(chunk))
        if byte_count <= MAX_UNMEASURED_BYTES:
            content.write(chunk)
    if byte_count <= MAX_UNMEASURED_BYTES:
        return content.getvalue()
    content.close()
    stream.seek(start)
    return stream.read(byte_count)


def check_node_density(node_count: int, byte_count: int) -> None:
    """Raise `InputError` if `byte_count` bytes of XML or JSON have too many nodes to be parsed into a tree."""
    if node_count > max(NODE_ALLOWANCE, byte_count // MIN_BYTES_PER_NODE):
        raise InputError(
            f"the file has {node_count:,} elements; beyond {NODE_ALLOWANCE:,}, "
            f"the limit is one for every {MIN_BYTES_PER_NODE} bytes"
        )


def check_json_density(content: bytes) -> None:
    """Apply `check_node_density` to the JSON document `content`."""
    if len(content) > NODE_ALLOWANCE:
        check_node_density(content.count(b"{") + content.count(b"["), len(content))


def check_file_size(byte_count: int) -> None:
    """Raise `InputError` if `byte_count` is too large for a file that is read into memory."""
    if byte_count > MAX_FILE_BYTES:
        raise InputError(
            f"the file exceeds the limit of {MAX_FILE_BYTES // MEGABYTE:,} MB for its format; "
            "split it into smaller files"
        )


@contextmanager
def translate_memory_error() -> Iterator[None]:
    """Convert a failed allocation, as under `ulimit -v`, to `InputError`."""
    try:
        yield
    except MemoryError:
        raise InputError("reading the file needs more memory than is available; split it into smaller files") from None


def check_expansion(compressed_bytes: int, decompressed_bytes: int) -> None:
    """Raise `InputError` if the two sizes indicate a decompression bomb."""
    if decompressed_bytes > max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * compressed_bytes):
        raise InputError(
            f"the file decompresses to more than {MAX_EXPANSION_RATIO} times its size, which is the limit; "
            "if you trust it, decompress it before loading"
        )
