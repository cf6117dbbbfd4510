"""Conversion of a job's output to an HTTP response, with compression, streaming and caching.

Output that fits one chunk is sent with a Content-Length. Longer output is streamed, and if the job then fails, the
connection is dropped, so that the client cannot mistake the truncated body for a complete one.
"""

import gzip
import hashlib
import tempfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import request
from werkzeug.wsgi import ClosingIterator, wrap_file

from kgstore.errors import KgstoreError, PreconditionError
from kgstore.jobs.dispatcher import Job
from kgstore.server.cache import CacheEntry, Headers
from kgstore.server.conditions import format_etag, has_conditions, matches_etag
from kgstore.server.negotiation import accepts_gzip, get_content_type
from kgstore.server.service import Service, get_disconnect_check, get_service
from kgstore.workers.protocol import ReplyChunk

TRUNCATED_KEY = "kgstore.truncated"  # set in the WSGI environ, for the access log and the metrics
_MIN_COMPRESSED_BYTES = 1 << 12
_COMPRESSION_LEVEL = 1  # higher levels take more time than they save, except on very slow networks
_VARY_HEADER = ("Vary", "Accept, Accept-Encoding")


class TruncatedResponseError(ConnectionAbortedError):
    """Makes the WSGI server drop the connection without sending the terminating chunk."""


@dataclass(slots=True)
class RawResponse:
    """A minimal WSGI response, which is cheaper than Werkzeug's. A Flask view can return it too."""

    status: str
    headers: Headers
    body: Iterable[bytes]

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        start_response(self.status, self.headers)
        if environ["REQUEST_METHOD"] != "HEAD":
            return self.body
        getattr(self.body, "close", lambda: None)()
        return []


def build_streamed_response[*Args](
    headers: Headers, job: Job[*Args, object], *arguments: *Args, uses_models: bool
) -> RawResponse:
    """Respond to the current request with `headers` and the output of `job(context, *arguments)`, uncached."""
    chunks = get_service().dispatcher.stream_job(
        get_disconnect_check(request.environ), job, *arguments, uses_models=uses_models
    )
    return _build_response(next(chunks), chunks, headers, request.environ)


def build_cached_response[*Args](
    service: Service,
    environ: WSGIEnvironment,
    job: Job[*Args, object],
    *arguments: *Args,
    is_volatile: bool = False,
    is_ordered: bool = False,
    uses_models: bool = False,
) -> RawResponse:
    """Respond with the output of `job(context, *arguments)`: with status 304, from the cache, or from a worker.

    `job` writes RDF or SPARQL solutions, and announces their format as its chunks' `value`. Its output must depend
    only on `arguments` and the store's generation, unless `is_volatile`, which disables caching. The ETag is strong
    only if `is_ordered`, since a query without ORDER BY may return the same rows in another order.
    """
    cache = service.cache
    key = compute_cache_key(service, job, arguments, _accepts_gzip(environ))
    is_conditional = has_conditions(environ) and environ["REQUEST_METHOD"] != "POST"
    if not is_volatile:
        generation_token = service.dispatcher.get_manifest().token
        etag = format_etag(generation_token, key)
        entry = cache.get(generation_token, key)
        is_known_to_exist = entry or etag in environ.get("HTTP_IF_NONE_MATCH", "")
        if is_conditional and is_known_to_exist and _is_unmodified(environ, etag):
            return RawResponse("304 Not Modified", _build_validator_headers(etag, is_ordered), [])
        if entry:
            return RawResponse("200 OK", entry.headers, [entry.body])
    chunks = service.dispatcher.stream_job(get_disconnect_check(environ), job, *arguments, uses_models=uses_models)
    first_chunk = next(chunks)
    headers = [("Content-Type", get_content_type(first_chunk.value))]
    if is_volatile:
        return _build_response(first_chunk, chunks, [*headers, _VARY_HEADER, ("Cache-Control", "no-store")], environ)
    # The worker's token is used, since it may have read a newer generation than this thread did.
    etag = format_etag(first_chunk.context_token, key)
    with ExitStack() as cleanup:
        cleanup.callback(chunks.close)
        if is_conditional and _is_unmodified(environ, etag):
            return RawResponse("304 Not Modified", _build_validator_headers(etag, is_ordered), [])
        cleanup.pop_all()
    headers += _build_validator_headers(etag, is_ordered)
    store_entry = partial(cache.put, first_chunk.context_token, key)
    return _build_response(first_chunk, chunks, headers, environ, store_entry, cache.max_entry_size)


def compute_cache_key(service: Service, job: Callable[..., object], arguments: object, use_gzip: bool) -> str:
    """Return the key that identifies the response of `job` with the tuple `arguments` within one generation."""
    signature = repr((service.version, job.__name__, arguments, use_gzip))
    return hashlib.blake2b(signature.encode(), digest_size=16).hexdigest()


def _accepts_gzip(environ: WSGIEnvironment) -> bool:
    return accepts_gzip(environ.get("HTTP_ACCEPT_ENCODING", ""))


def _is_unmodified(environ: WSGIEnvironment, etag: str) -> bool:
    """Return whether If-None-Match matches `etag`. Raise `PreconditionError` if If-Match does not."""
    if not matches_etag(environ.get("HTTP_IF_MATCH", "*"), etag):
        raise PreconditionError("If-Match does not list the current ETag.")
    return matches_etag(environ.get("HTTP_IF_NONE_MATCH", ""), etag)


def _build_validator_headers(etag: str, is_strong: bool) -> Headers:
    return [("ETag", f'"{etag}"' if is_strong else f'W/"{etag}"'), ("Cache-Control", "private, no-cache"), _VARY_HEADER]


def _build_response(
    first_chunk: ReplyChunk,
    remaining_chunks: Generator[ReplyChunk],
    headers: Headers,
    environ: WSGIEnvironment,
    store_entry: Callable[[CacheEntry], None] = lambda _: None,
    max_entry_size: int = 0,
) -> RawResponse:
    """Send the chunks. `store_entry` gets the complete response; a streamed one only within `max_entry_size` bytes."""
    use_gzip = len(first_chunk.content) >= _MIN_COMPRESSED_BYTES and _accepts_gzip(environ)
    if use_gzip:
        headers = [*headers, ("Content-Encoding", "gzip")]
    if first_chunk.is_last:
        content = gzip.compress(first_chunk.content, _COMPRESSION_LEVEL, mtime=0) if use_gzip else first_chunk.content
        headers = _add_content_length(headers, len(content))
        store_entry(CacheEntry(headers, content))
        return RawResponse("200 OK", headers, [content])
    contents = (chunk.content for chunk in chain([first_chunk], remaining_chunks))
    body = _tee_to_cache(_compress_stream(contents) if use_gzip else contents, headers, store_entry, max_entry_size)
    if environ["SERVER_PROTOCOL"] != "HTTP/1.0":
        body = _abort_on_error(body, use_gzip, environ)
        return RawResponse("200 OK", headers, ClosingIterator(body, remaining_chunks.close))
    # HTTP/1.0, which some proxies use, ends a response by closing the connection, so truncation would go unnoticed.
    spool_file = tempfile.TemporaryFile()  # noqa: SIM115 - the WSGI server closes it
    with closing(remaining_chunks):
        spool_file.writelines(body)
    size = spool_file.tell()
    spool_file.seek(0)
    return RawResponse("200 OK", _add_content_length(headers, size), wrap_file(environ, spool_file))


def _add_content_length(headers: Headers, size: int) -> Headers:
    return [*headers, ("Content-Length", str(size))]


def _tee_to_cache(
    body: Iterator[bytes], headers: Headers, store_entry: Callable[[CacheEntry], None], max_entry_size: int
) -> Iterator[bytes]:
    buffered_chunks, size = [], 0
    for chunk in body:
        size += len(chunk)
        buffered_chunks.append(chunk)
        if size > max_entry_size:
            buffered_chunks.clear()
        yield chunk
    if buffered_chunks:
        store_entry(CacheEntry(_add_content_length(headers, size), b"".join(buffered_chunks)))


def _compress_stream(chunks: Iterable[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(_COMPRESSION_LEVEL, wbits=31)  # 31 selects the gzip container
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _abort_on_error(body: Iterator[bytes], is_compressed: bool, environ: WSGIEnvironment) -> Iterator[bytes]:
    try:
        yield from body
    except KgstoreError as error:
        environ[TRUNCATED_KEY] = True
        # For a client that ignores the broken transfer: this marker is a syntax error in every format. A compressed
        # body needs none, since it lacks its gzip checksum.
        if not is_compressed:
            yield f'\n\0"CUT OFF: {error}\n'.encode()
        raise TruncatedResponseError(str(error)) from None
