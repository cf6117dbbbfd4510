"""SERVICE and LOAD, against a mock endpoint on loopback that records its requests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kgstore import KGStore
from support.server import create_tiny_store, start_server

SOLUTION = {"head": {"vars": ["x"]}, "results": {"bindings": [{"x": {"type": "literal", "value": "remote"}}]}}


class MockEndpointHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send_response_body("text/turtle", "<x:a> <x:p> 'loaded' .")

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self._send_response_body("application/sparql-results+json", json.dumps(SOLUTION))

    def _send_response_body(self, media_type, body):
        self.server.calls.append(self.path)
        self.send_response(500 if self.path == "/broken" else 200)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def shared_mock_endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockEndpointHandler) as mock_endpoint:
        mock_endpoint.url = f"http://127.0.0.1:{mock_endpoint.server_port}"
        threading.Thread(target=mock_endpoint.serve_forever, args=(0.02,)).start()
        yield mock_endpoint
        mock_endpoint.shutdown()


@pytest.fixture
def mock_endpoint(shared_mock_endpoint):
    shared_mock_endpoint.calls = []
    return shared_mock_endpoint


@pytest.fixture(scope="module")
def federating_server(tmp_path_factory, shared_mock_endpoint):
    store = create_tiny_store(KGStore(tmp_path_factory.mktemp("federating") / "store"))
    options = [f"--allow-service={shared_mock_endpoint.url}/{path}" for path in ("allowed", "broken")]
    with start_server(store, "--write", *options) as server:
        yield server


@pytest.fixture(params=["shared_writable_server", "federating_server"])
def any_server(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    "query",
    [
        "ASK { SERVICE <URL/other> {} }",
        "ASK { ?s ?p 1SERVICE<URL/other>{} }",
        "ASK { sErViCeSILENT<URL/other>{} }",
        "ASK { SERVICE # <URL/allowed>\n <URL/other> {} }",
        "ASK { # SERVICE <URL/allowed>\r SERVICE <URL/other> {} }",
        "ASK { SERVICE <URL/allowed/../other> {} }",
        "ASK { SERVICE <URL/ALLOWED> {} }",
        "ASK { SERVICE <URL/allowed> { SERVICE <URL/other> {} } }",
        "ASK { VALUES ?at { <URL/other> } SERVICE ?at {} }",
        "ASK { FILTER EXISTS { SERVICE <URL/other> {} } }",
        "PREFIX : <URL/> PREFIX SERVICE: <URL/> ASK { SERVICE:other {} }",
        "BASE <URL/> ASK { SERVICE <other> {} }",
    ],
)
def test_unlisted_service_is_refused(any_server, mock_endpoint, query):
    response = any_server.query(query.replace("URL", mock_endpoint.url))
    assert (response.status_code, mock_endpoint.calls) == (403, []) and "--allow-service" in response.text


@pytest.mark.parametrize(
    "text",
    [
        "ASK { \\u0053ERVICE <URL/other> {} }",
        "PREFIX : <URL/> PREFIX trueSERVICE: <URL/> ASK { OPTIONAL { ?s ?p trueSERVICE:other {} } }",
        "PREFIX : <URL/> PREFIX trueSERVICE: <URL/> ASK { VALUES ?x { 1 } FILTER (true) [] ?p trueSERVICE:other {} }",
        "LOAD <URL/other>",
        "PREFIX a: <x:> # a comment\nLOAD <URL/other> ; LOAD <URL/allowed>",
    ],
)
def test_obfuscated_query_sends_no_request(any_server, mock_endpoint, text):
    assert any_server.query(text.replace("URL", mock_endpoint.url)).status_code in (200, 400, 403)
    assert mock_endpoint.calls == []


@pytest.mark.parametrize(
    "update",
    [
        "LOAD <URL/other>",
        "load silent<URL/other>INTO GRAPH <x:g>",
        "PREFIX : <URL/> CLEAR DEFAULT;LOAD :other",
        "INSERT { <x:a> <x:p> ?x } WHERE { SERVICE SILENT <URL/other> { ?x ?y ?z } }",
    ],
)
def test_remote_call_in_update_is_refused(any_server, mock_endpoint, update):
    assert (any_server.update(update.replace("URL", mock_endpoint.url)).status_code, mock_endpoint.calls) == (403, [])


def test_keywords_are_allowed_in_names_and_literals(any_server):
    query = (
        "PREFIX service: <x:load> SELECT ?service { VALUES ?service { 'SERVICE <x:a> {}' service:serviceTask } } # load"
    )
    assert any_server.select(query) == [{"service": "SERVICE <x:a> {}"}, {"service": "x:loadserviceTask"}]


def test_allowed_service_is_called_for_each_query(federating_server, mock_endpoint):
    for _ in range(2):
        assert federating_server.select(f"SELECT ?x {{ SERVICE <{mock_endpoint.url}/allowed> {{ ?x ?p ?o }} }}") == [
            {"x": "remote"}
        ]
    assert mock_endpoint.calls == ["/allowed"] * 2


def test_allowed_load_fetches_document_once(federating_server, mock_endpoint):
    assert federating_server.update(f"LOAD <{mock_endpoint.url}/allowed> INTO GRAPH <x:loaded>").status_code == 204
    assert federating_server.select("SELECT ?o { GRAPH <x:loaded> { ?s ?p ?o } }") == [{"o": "loaded"}]
    assert mock_endpoint.calls == ["/allowed"]


def test_remote_failure_is_reported_unless_silent(federating_server, mock_endpoint):
    for silent, expected_statuses in (("", [502, 502]), ("SILENT", [200, 204])):
        query = federating_server.query(f"SELECT * {{ SERVICE {silent} <{mock_endpoint.url}/broken> {{ ?s ?p ?o }} }}")
        assert [
            query.status_code,
            federating_server.update(f"LOAD {silent} <{mock_endpoint.url}/broken>").status_code,
        ] == expected_statuses


def test_json_ld_context_is_not_fetched(writable_server, mock_endpoint):
    document = {"@context": f"{mock_endpoint.url}/context", "@id": "x:a", "name": "a"}
    headers = {"Content-Type": "application/ld+json"} | writable_server.auth_headers
    assert (
        writable_server.post("/store?default", json=document, headers=headers).status_code,
        mock_endpoint.calls,
    ) == (400, [])
