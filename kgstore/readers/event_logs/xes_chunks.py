"""Split a large XES file at trace boundaries into chunks, which can be parsed in parallel and in bounded memory."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_FILE_BYTES, MAX_UNMEASURED_BYTES, MEGABYTE

CHUNK_BYTES = MEGABYTE
_START_TAG_REST = rb"""\b(?:[^>"']|"[^"]*"|'[^']*')*+>"""
# Everything up to and including the <log> start tag. It does not match if a DOCTYPE comes first, or in UTF-16.
_LOG_START = re.compile(rb"(?:[^<]++|<\?.*?\?>|<!--.*?-->)*+<(?P<prefix>(?:\w+:)?)log" + _START_TAG_REST, re.DOTALL)
# Comments are matched only to skip over them.
_CLASSIFIER_TAG = re.compile(rb"<!--.*?(?:-->|\Z)|(<(?:\w+:)?classifier%b)" % _START_TAG_REST, re.DOTALL)


@dataclass(frozen=True)
class XesChunk:
    """A well-formed XES document with consecutive traces of a file, and with the file's classifiers."""

    document: bytes
    line_offset: int = 0  # added to a line number of `document`, it gives the line number in the file
    trace_offset: int = 0  # the number of traces in the preceding chunks


def split_xes(stream: IO[bytes]) -> Iterator[XesChunk]:
    """Split the seekable `stream` into chunks of about `CHUNK_BYTES`. With a DOCTYPE or in UTF-16, it is one chunk."""
    buffer = bytearray(stream.read(CHUNK_BYTES))
    log_start = _LOG_START.match(bytes(buffer))
    log_header, prefix = (log_start[0], log_start["prefix"]) if log_start else (b"", b"")
    trace_end_tag, log_end_tag = b"</%btrace>" % prefix, b"</%blog>" % prefix
    chunk_header = b""  # the first chunk already starts with `log_header`
    line_count = trace_count = search_start = measured_end = 0
    while data := stream.read(CHUNK_BYTES):
        end = buffer.rfind(trace_end_tag, search_start) if log_start else -1
        search_start = max(len(buffer) - len(trace_end_tag), 0)
        if end >= 0 and buffer.rfind(b"<!--", 0, end) <= buffer.rfind(b"-->", 0, end):  # not inside a comment
            body = bytes(buffer[: end + len(trace_end_tag)])
            yield XesChunk(chunk_header + body + log_end_tag, line_count - chunk_header.count(b"\n"), trace_count)
            line_count += body.count(b"\n")
            trace_count += body.count(trace_end_tag)
            chunk_header, search_start = chunk_header or log_header + _extract_classifiers(body), 0
            del buffer[: len(body)]
        elif len(buffer) > MAX_FILE_BYTES:
            raise _create_size_error()
        elif len(buffer) > MAX_UNMEASURED_BYTES and not measured_end:  # only once, because rewinding can be slow
            measured_end = _find_chunk_end(stream, data, trace_end_tag if log_start else None, len(buffer))
        buffer += data
    yield XesChunk(chunk_header + buffer, line_count - chunk_header.count(b"\n"), trace_count)


def _extract_classifiers(document: bytes) -> bytes:
    """Return the <classifier> elements of `document`, each as an empty element."""
    return b"".join(tag[:-1].removesuffix(b"/") + b"/>" for tag in _CLASSIFIER_TAG.findall(document) if tag)


def _find_chunk_end(stream: IO[bytes], data: bytes, end_tag: bytes | None, buffered_bytes: int) -> int:
    """Return the approximate offset of the next `end_tag` or of the end of `stream`, without keeping the content.

    `data` was read last. Raise `InputError` if the chunk, which has `buffered_bytes` so far, exceeds the size limit.
    """
    start = stream.tell()
    while not (end_tag and end_tag in data) and (next_data := stream.read(CHUNK_BYTES)):
        data = data[-len(end_tag or b" ") :] + next_data
        if buffered_bytes + stream.tell() - start > MAX_FILE_BYTES:
            raise _create_size_error()
    end = stream.tell()
    stream.seek(start)
    return end


def _create_size_error() -> InputError:
    return InputError(
        "a single trace, the events outside traces, or a log with a DOCTYPE or in UTF-16 "
        f"is limited to {MAX_FILE_BYTES // MEGABYTE:,} MB"
    )
