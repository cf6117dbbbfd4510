"""`export --to` with Digest authentication, redirects and failures, against Virtuoso and scripted local servers."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests

from kgstore import InputError, KGStore
from kgstore.errors import RemoteError
from support.commands import export_quads
from support.virtuoso import start_virtuoso

TRIPLES = '<x:a> <x:p> "abc"@ar--rtl .\n<x:a> <x:q%20%29> "é\\u001B\\n" .\n'


@pytest.fixture(scope="module")
def small_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("small")
    (directory / "data.nt").write_text(TRIPLES)
    store = KGStore(directory / "store")
    store.load(directory / "data.nt")
    return store


@contextmanager
def serve_script(respond):
    """Yield a URL and its requests. `respond(method, path)` returns a response's status, headers and body."""
    received_requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            received_requests.append((self.command, self.path, self.headers.get("Authorization"), body))
            status, headers, content = respond(self.command, self.path)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        def do_PUT(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received_requests
        finally:
            server.shutdown()


def add_credentials(url, credentials="me:secret"):
    return url.replace("//", f"//{credentials}@", 1)


def test_virtuoso_accepts_facts_with_digest(small_store, completed_models, tmp_path):
    def select_values(query):
        parameters = {"query": query, "format": "json", "default-graph-uri": "http://example.org/g"}
        rows = requests.get(f"{root_url}/sparql", parameters, timeout=120).json()["results"]["bindings"]
        return {row["o"]["value"] for row in rows}

    with start_virtuoso(tmp_path) as root_url:
        url = f"{root_url}/sparql-graph-crud-auth?graph=http://example.org/g"
        with pytest.raises(RemoteError, match=r"(?s)401.*Check the user and password.*unchanged"):
            small_store.publish(add_credentials(url, "dba:wrong"), replace=True)
        url = add_credentials(url, "dba:dba")
        completed_models.publish(url)
        assert select_values("SELECT (COUNT(*) AS ?o) { ?s ?p ?v }") == {str(len(export_quads(completed_models)))}
        with pytest.raises(InputError, match="--replace"):
            small_store.publish(url)
        assert small_store.publish(url, replace=True) == 2
        assert select_values("SELECT ?o { ?s ?p ?o }") == {"abc", "é\x1b\n"}


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_redirect_keeps_method_body_and_credentials(small_store, status):
    def respond(_, path):
        return (status, {"Location": path.replace("old", "new")}, b"") if "old" in path else (200, {}, b"")

    with serve_script(respond) as (url, received_requests):
        small_store.publish(add_credentials(url) + "/old", "x:g")
    method, path, authorization, body = received_requests[-1]
    assert (method, path, authorization) == ("PUT", "/new?graph=x%3Ag", "Basic bWU6c2VjcmV0") and b'"abc"@ar .' in body


@pytest.mark.parametrize("use_token", [False, True])
def test_credentials_are_not_sent_to_another_server(small_store, use_token):
    with (
        serve_script(lambda *_: (401, {"WWW-Authenticate": 'Digest realm="a", nonce="b"'}, b"")) as (other_url, leaks),
        serve_script(lambda _, path: (308, {"Location": other_url + path}, b"")) as (url, _),
        pytest.raises(RemoteError, match="A redirect led there"),
    ):
        small_store.publish(url if use_token else add_credentials(url), "x:g", replace=True, token="secret")
    assert {authorization for _, _, authorization, _ in leaks} == {None}


def test_digest_server_never_gets_password(small_store):
    challenge = (401, {"WWW-Authenticate": 'Digest realm="a", nonce="b", qop="auth"'}, b"")
    with serve_script(lambda *_: challenge) as (url, received_requests), pytest.raises(RemoteError, match="401"):
        small_store.publish(add_credentials(url), "x:g", replace=True)
    assert {authorization and authorization[:6] for _, _, authorization, _ in received_requests} == {None, "Digest"}


@pytest.mark.parametrize(
    ("get_response", "put_response", "message"),
    [
        (
            (200, {}, b"<x:a> <x:p> 1 ."),
            (500, {"Content-Type": "text/html"}, b"<h1>log</h1><p>full"),
            r"(?s)log full\n.*1 triple for the target graph, and 2 .*may be lost",
        ),
        ((403, {}, b""), (502, {}, b""), "state is unknown"),
        ((404, {}, b""), (413, {}, b""), "is unchanged"),
        ((404, {}, b""), (302, {"Location": "/login"}, b""), r"(?s)without the graph's name.*unchanged"),
        ((404, {}, b""), (308, {"Location": "/?graph=x:g"}, b""), "10 times"),
        ((200, {}, b"<html><body>Sign in"), (200, {}, b""), r"(?s)did not respond with RDF.*unchanged"),
    ],
)
def test_failed_replace_reports_state_of_target(small_store, get_response, put_response, message):
    with (
        serve_script(lambda method, _: get_response if method == "GET" else put_response) as (url, _),
        pytest.raises(RemoteError, match=message),
    ):
        small_store.publish(url, "x:g", replace=True)
