"""Server subprocesses on the loopback interface, and an HTTP client that times its requests."""

import http.client
import json
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from benchmarks.resource_usage import KGSTORE_COMMAND, CommandError

_HOST = "127.0.0.1"
_TOKEN = "a-token-for-this-benchmark-only"
_QUERY_COUNTER = count()


class TimedResponse(NamedTuple):
    """The latency and body of an HTTP response."""

    seconds: float
    body: bytes


class ServerClient:
    """A persistent connection to the server process `pid`, whose SPARQL endpoint is at `endpoint_path`."""

    def __init__(self, pid: int, port: int, endpoint_path: str) -> None:
        self.pid, self.endpoint_url = pid, f"http://{_HOST}:{port}{endpoint_path}"
        self._endpoint_path = endpoint_path
        self._connection = http.client.HTTPConnection(_HOST, port)

    def send_query(self, query: str) -> TimedResponse:
        """Send the SPARQL `query`, requesting JSON results."""
        url = f"{self._endpoint_path}?{urlencode({'query': query})}"
        return self._send_request("GET", url, None, {"Accept": "application/sparql-results+json"})

    def get(self, url: str) -> TimedResponse:
        """Send a GET request for the relative `url`."""
        return self._send_request("GET", url, None, {})

    def post(self, url: str, body: bytes | Mapping[str, object], media_type: str = "application/json") -> TimedResponse:
        """Send an authenticated POST request to the relative `url`. A mapping as `body` is encoded as JSON."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._send_request(
            "POST", url, content, {"Content-Type": media_type, "Authorization": f"Bearer {_TOKEN}"}
        )

    def close_connection(self) -> None:
        """Close the connection, which the next request reopens. Servers drop connections that are idle for long."""
        self._connection.close()

    def measure_point_query(self, iris: Sequence[str]) -> float:
        """Return the median latency in milliseconds of an uncached lookup of one of `iris`."""
        queries = (make_query_unique(f"SELECT ?p ?o {{ <{iri}> ?p ?o }} LIMIT 10") for iri in iris)
        return compute_median_ms([self.send_query(query) for query in queries])

    def select_resources(self, pattern: str, limit: int) -> list[str]:
        """Return up to `limit` distinct values of the variable `?resource` in the graph `pattern`."""
        response = self.send_query(f"SELECT DISTINCT ?resource {{ {pattern} }} LIMIT {limit}")
        return [row["resource"]["value"] for row in json.loads(response.body)["results"]["bindings"]]

    def _send_request(self, method: str, url: str, body: bytes | None, headers: dict[str, str]) -> TimedResponse:
        start_time = time.perf_counter()
        self._connection.request(method, url, body, headers)
        response = self._connection.getresponse()
        content = response.read()
        seconds = time.perf_counter() - start_time
        if response.status >= 300:
            raise CommandError(f"{method} {url[:100]} returned status {response.status}: {content[:200]!r}")
        return TimedResponse(seconds, content)


def make_query_unique(query: str) -> str:
    """Append a unique comment to `query`, so that it misses the server's result cache."""
    return f"{query} # {next(_QUERY_COUNTER)}"


def compute_median_ms(responses: Sequence[TimedResponse]) -> float:
    """Return the median latency of `responses` in milliseconds."""
    return 1000 * statistics.median(response.seconds for response in responses)


@contextmanager
def start_server(
    build_command: Callable[[int], Sequence[object]], endpoint_path: str = "/sparql"
) -> Iterator[ServerClient]:
    """Run `build_command(port)` on a free port, yield a client when the server is ready, and then terminate it."""
    with socket.create_server((_HOST, 0)) as listener:
        port = listener.getsockname()[1]
    arguments = list(map(str, build_command(port)))
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        server = ServerClient(process.pid, port, endpoint_path)
        try:
            while not _is_ready(server):
                if process.poll() is not None:
                    raise CommandError(f"{' '.join(arguments)} exited with status {process.returncode}")
                time.sleep(0.05)
            yield server
        finally:
            server.close_connection()
            process.terminate()


def _is_ready(server: ServerClient) -> bool:
    try:
        server.send_query("ASK {}")
    except ConnectionError:
        server.close_connection()
        return False
    return True


@contextmanager
def serve_store(store: Path, *options: object) -> Iterator[ServerClient]:
    """Run `kgstore serve` on `store` with writes enabled and the additional `options`."""
    command = (*KGSTORE_COMMAND, "serve", "--store", store, "--write", "--public", "--token", _TOKEN, *options)
    with start_server(lambda port: (*command, "--port", port)) as server:
        yield server
