"""A client for one graph of a server that implements the SPARQL 1.1 Graph Store HTTP Protocol."""

import io
import re
import ssl
import textwrap
from collections.abc import Buffer, Iterator
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from itertools import islice
from typing import IO
from urllib.parse import urlencode

import httpx
from pyoxigraph import RdfFormat, parse

from kgstore.errors import InputError, RemoteError
from kgstore.mapping.iris import parse_iri

_TURTLE_MEDIA_TYPE = "text/turtle"  # the only format that the protocol requires; N-Triples is a subset of it
_TIMEOUT = httpx.Timeout(3600, connect=30)  # seconds; a server responds to a PUT only after it has stored the graph
_CHUNK_BYTES = 1 << 16
_MAX_ERROR_BODY_BYTES = 4096
_MAX_DETAIL_LENGTH = 400
_HTML_TAG_PATTERN = re.compile(r"<[/!]?\w+(?:\s[^<>]*)?>")
_MAX_REDIRECTS = 10
_GRAPH_PARAMETERS = frozenset(("graph", "default"))
_REJECTION_STATUSES = (401, 403, 404, 405, 407, 411, 412, 413, 415, 429)  # a server sends these before it writes


class RejectedRequestError(RemoteError):
    """The request had no effect: it did not reach the server, or the server refused to process it."""


class RemoteGraph:
    """The graph `graph` (an IRI, "default", or None if `url` names it) at `url`, with the bearer token `token`.

    Error messages show the URL without credentials or query string.
    """

    def __init__(self, url: str, graph: str | None, token: str | None) -> None:
        parsed_url = _parse_target_url(url.strip(), graph)
        if token and not (token.isascii() and token.strip().isprintable()):
            raise InputError("The token must be one line of ASCII text.")
        self._url = parsed_url.copy_with(userinfo=b"")
        self._credentials = (parsed_url.username, parsed_url.password) if parsed_url.userinfo else None
        self._bearer_header = {"Authorization": f"Bearer {token.strip()}"} if token and not self._credentials else {}
        self._auth: httpx.Auth | None = None
        self._client = httpx.Client(timeout=_TIMEOUT, verify=ssl.create_default_context())  # the system's certificates

    def close(self) -> None:
        """Close the connections."""
        self._client.close()

    def count_triples(self, limit: int | None = None) -> int:
        """Return the number of triples in the graph, reading at most `limit`. A missing graph has none."""
        with self._send_request("GET", {"Accept": _TURTLE_MEDIA_TYPE}) as response:
            if response.status_code == HTTPStatus.NOT_FOUND:
                return 0
            self._check_status(response)
            stream = io.BufferedReader(_ChunkReader(response.iter_bytes()))
            try:
                triples = parse(stream, RdfFormat.TURTLE, base_iri=_format_url(self._url), lenient=True)
                return sum(1 for _ in islice(triples, limit))
            except SyntaxError:
                raise RemoteError(
                    f"{_format_url(response.url)} did not respond with RDF. "
                    "Check that it is a Graph Store Protocol endpoint."
                ) from None

    def put_content(self, body: IO[bytes]) -> None:
        """Replace the graph with the Turtle in `body`, whose position must be at its end."""
        headers = {"Content-Type": _TURTLE_MEDIA_TYPE, "Content-Length": str(body.tell())}
        with self._send_request("PUT", headers, _RepeatableBody(body)) as response:
            self._check_status(response)

    @contextmanager
    def _send_request(
        self, method: str, headers: dict[str, str], body: _RepeatableBody | None = None
    ) -> Iterator[httpx.Response]:
        """Yield the streamed response, after any redirects.

        httpx's own redirects would turn a PUT into a GET after status 302, and sign a digest for the first URL.
        """
        url = self._url
        try:
            for _ in range(_MAX_REDIRECTS):
                with closing(self._send_authenticated(method, url, headers, body)) as response:
                    if response.next_request is None or (body and response.status_code == HTTPStatus.SEE_OTHER):
                        yield response
                        return
                    _check_redirect(url, response.next_request.url)
                    url = response.next_request.url
        except (httpx.HTTPError, NotImplementedError) as error:  # the latter for an unsupported variant of Digest
            is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            hint = " The server may have rejected the request's size or credentials." if body and not is_unsent else ""
            error_type = RejectedRequestError if is_unsent else RemoteError
            raise error_type(f"The connection to {_format_url(url)} failed: {str(error).rstrip('.')}.{hint}") from None
        raise RejectedRequestError(f"{_format_url(self._url)} redirected the request {_MAX_REDIRECTS} times.")

    def _send_authenticated(
        self, method: str, url: httpx.URL, headers: dict[str, str], body: _RepeatableBody | None
    ) -> httpx.Response:
        """Send one request, with the credentials only if `url` is on the server that the user named."""

        def send(auth: httpx.Auth | None, extra_headers: dict[str, str]) -> httpx.Response:
            request = self._client.build_request(method, url, headers=headers | extra_headers, content=body)
            return self._client.send(request, auth=auth, stream=True)

        if not self._is_trusted(url):
            return send(None, {})
        response = send(self._auth, self._bearer_header)
        if self._credentials is None or response.is_redirect or isinstance(self._auth, httpx.DigestAuth):
            return response
        # The first request is anonymous, so that a server that uses Digest never gets the password itself. Any other
        # server gets it even without a challenge, because it may hide the graph from an anonymous client.
        challenges = response.headers.get_list("WWW-Authenticate")
        if any(challenge.lower().startswith("digest ") for challenge in challenges):
            self._auth = httpx.DigestAuth(*self._credentials)
        elif self._auth is None:
            self._auth = httpx.BasicAuth(*self._credentials)
        else:
            return response
        response.close()
        return send(self._auth, {})

    def _is_trusted(self, url: httpx.URL) -> bool:
        """Return whether `url` has the origin of the given URL, or is its upgrade to HTTPS on the default port."""
        trusted_origins = [(self._url.scheme, self._url.port), ("https", self._url.port)]
        return url.host == self._url.host and (url.scheme, url.port) in trusted_origins

    def _check_status(self, response: httpx.Response) -> None:
        if response.is_success:
            return
        detail = next(response.iter_bytes(_MAX_ERROR_BODY_BYTES), b"").decode(errors="replace")
        if "html" in response.headers.get("Content-Type", ""):
            detail = _HTML_TAG_PATTERN.sub(" ", detail)
        detail = textwrap.shorten(detail, _MAX_DETAIL_LENGTH, placeholder=" ...")
        message = f"{_format_url(response.url)} returned {response.status_code} {response.reason_phrase}"
        message += f": {detail}" if detail else "."
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            if not self._is_trusted(response.url):
                message += "\nA redirect led there, and credentials go only to the server of --to. Give this URL."
            elif self._credentials or self._bearer_header:
                message += (
                    f"\nCheck the {'user and password' if self._credentials else 'token'}, and the right to write."
                )
            else:
                message += "\nGive a user and password in the URL, or a bearer token in KGSTORE_TO_TOKEN."
        raise (RejectedRequestError if response.status_code in _REJECTION_STATUSES else RemoteError)(message)


class _RepeatableBody:
    """The content of `file`, which is sent again after a challenge or a redirect."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return iter(partial(self._file.read, _CHUNK_BYTES), b"")


class _ChunkReader(io.RawIOBase):
    """A readable stream of `chunks`."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._current_chunk = io.BytesIO()

    def readable(self) -> bool:
        """Return True."""
        return True

    def readinto(self, buffer: Buffer) -> int:
        """Read into `buffer`, and return the number of bytes, which is 0 at the end."""
        while not (size := self._current_chunk.readinto(buffer)) and (chunk := next(self._chunks, None)) is not None:
            self._current_chunk = io.BytesIO(chunk)
        return size


def _parse_target_url(text: str, graph: str | None) -> httpx.URL:
    """Return the URL `text` with the parameter for `graph`."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    has_valid_port = url.port is None or 0 < url.port < 65536
    if url.scheme not in ("http", "https") or not url.host or not has_valid_port or " " in text:
        raise InputError("--to must be an http or https URL, such as http://localhost:7878/store.")
    # Some servers apply a PUT that names no graph to their whole dataset.
    if _GRAPH_PARAMETERS.isdisjoint(url.params) == (graph is None):
        raise InputError("Name the target graph exactly once: with --graph IRI, --graph default, or in the URL.")
    graph_parameter = graph if graph in (None, "default") else urlencode({"graph": parse_iri(str(graph)).value})
    return url.copy_with(query="&".join(filter(None, (url.query.decode(), graph_parameter))).encode(), fragment=None)


def _check_redirect(url: httpx.URL, next_url: httpx.URL) -> None:
    if url.scheme == "https" != next_url.scheme:
        cause = "which is not encrypted"
    elif any(url.params.get_list(name) != next_url.params.get_list(name) for name in _GRAPH_PARAMETERS):
        cause = "without the graph's name"
    else:
        return
    raise RejectedRequestError(
        f"{_format_url(url)} redirects to {_format_url(next_url)}, {cause}. Check --to and the credentials."
    )


def _format_url(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))
