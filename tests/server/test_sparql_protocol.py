"""The SPARQL protocol: content negotiation, streaming, parameters and the service description."""

import csv
import io
import random
import socket
from urllib.parse import parse_qs, quote

import pytest
from rdflib import RDF, VOID, Graph, Namespace, URIRef
from rdflib.query import Result

from kgstore.server.parameters import parse_parameters
from support.commands import export_quads
from support.server import build_cross_product

SD = Namespace("http://www.w3.org/ns/sparql-service-description#")
SELECT_QUERY = "SELECT ?model { ?model a kg:ProcessModel }"
CONSTRUCT_QUERY = "CONSTRUCT WHERE { ?model a kg:ProcessModel }"


@pytest.mark.parametrize(
    ("media_type", "format_"),
    [
        ("application/sparql-results+json", "json"),
        ("application/sparql-results+xml", "xml"),
        ("text/csv", "csv"),
        ("text/tab-separated-values", "tsv"),
    ],
)
def test_select_supports_each_format(server, media_type, format_):
    response = server.query(SELECT_QUERY, headers={"Accept": media_type})
    assert response.headers["Content-Type"].startswith(media_type)
    assert len(Result.parse(io.BytesIO(response.content), format=format_)) == 36


@pytest.mark.parametrize(
    "media_type", ["text/turtle", "application/n-triples", "application/rdf+xml", "application/ld+json"]
)
@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated")  # rdflib's JSON-LD parser uses it
def test_construct_supports_each_format(server, media_type):
    response = server.query(CONSTRUCT_QUERY, headers={"Accept": media_type})
    assert response.headers["Content-Type"].startswith(media_type)
    assert len(Graph().parse(data=response.content, format=media_type)) == 36


@pytest.mark.parametrize(
    ("query", "accept", "requested_format", "expected_media_type"),
    [
        (SELECT_QUERY, "*/*", "", "application/sparql-results+json"),
        (SELECT_QUERY, "application/rdf+xml, application/sparql-results+xml", "", "application/sparql-results+xml"),
        (CONSTRUCT_QUERY, "application/sparql-results+xml, application/rdf+xml", "xml", "application/rdf+xml"),
        (SELECT_QUERY, "application/sparql-results+json;q=0.2, text/csv;q=0.9", "", "text/csv"),
        (SELECT_QUERY, "application/sparql-results+json;q=0, */*", "", "application/sparql-results+xml"),
        (SELECT_QUERY, "text/html", "tsv", "text/tab-separated-values"),
        (CONSTRUCT_QUERY, "text/*", "", "text/turtle"),
    ],
)
def test_format_follows_query_form_and_q_values(server, query, accept, requested_format, expected_media_type):
    assert (
        server.query(query, headers={"Accept": accept}, format=requested_format)
        .headers["Content-Type"]
        .startswith(expected_media_type)
    )


def test_unacceptable_format_error_lists_supported_formats(server):
    response = server.query(SELECT_QUERY, headers={"Accept": "text/turtle"})
    assert response.status_code == 406 and "text/csv" in response.text


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
@pytest.mark.parametrize("row_count", [1_000, 200_000])
def test_small_and_streamed_results_are_complete(server, encoding, row_count):
    query = f"SELECT * {{ {build_cross_product(3)} }} LIMIT {row_count}"
    first, cached = (server.query(query, headers={"Accept-Encoding": encoding}, format="csv") for _ in range(2))
    assert first.headers.get("Content-Encoding", "identity") == encoding
    assert ("Transfer-Encoding" in first.headers) == (row_count > 1_000)
    assert len(list(csv.reader(first.text.splitlines()))) == row_count + 1
    assert (cached.content, "Content-Length" in cached.headers) == (first.content, True)


def test_http_1_0_response_has_content_length(server):
    query = f"SELECT * {{ {build_cross_product(3)} }} LIMIT 200001".encode()
    with socket.create_connection(("127.0.0.1", server.connect().port)) as client:
        client.sendall(f"GET /sparql?format=csv&query={quote(query)} HTTP/1.0\r\n\r\n".encode())
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert f"Content-Length: {len(body)}".encode() in head and body.count(b"\n") == 200_002


def test_infer_adds_predicted_triples_for_one_request(server):
    query = "SELECT (COUNT(*) AS ?n) { ?node kg:hasLabel ?label }"
    (inferred,) = server.select(query.replace("{ ?node", "FROM <urn:kgstore:graph:inferred> { ?node"))
    before, completed, after = (int(server.select(query, infer=infer)[0]["n"]) for infer in ("false", "true", "false"))
    assert before == after == completed - int(inferred["n"]) < completed


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("/sparql?query=SELECT", "syntax error at line 1"),
        ("/sparql?query=ASK%7B%7D%23%ff", "not UTF-8"),
        ("/sparql?query=ASK%7B%7D&infer=maybe", "true or false"),
        ("/sparql?query=ASK%7B%7D&default-graph-uri=no%20iri", "not an IRI"),
        ("/sparql?qeury=ASK%7B%7D", "'query'"),
        ("/sparql?query=ASK%7BFILTER(kgf:predict(%22x%22,kg:hasLabel,1))%7D", "kgf:predict"),
    ],
)
def test_invalid_request_error_names_cause(server, target, message):
    response = server.send_raw_request("GET", target)
    assert response.status == 400 and message in response.data.decode()


def test_parse_parameters_matches_parse_qs():
    rng = random.Random(0)
    for size in (*range(40), 100_000):
        fragments = ("x", "+", "%", "%2", "%2B", "%C3%A9", "é", "\n", "=", "&" if size < 40 else "%26")
        text = "q=" + "".join(rng.choices(fragments, k=size))
        assert parse_parameters(text.encode()) == parse_qs(text, keep_blank_values=True)


def test_service_description_lists_functions(server):
    description = Graph().parse(data=server.get("/sparql").text, format="turtle")
    endpoint = URIRef(server.endpoint)
    functions = {
        name.removeprefix("urn:kgstore:function#") for name in description.objects(endpoint, SD.extensionFunction)
    }
    assert functions >= {"predict", "predictSubject", "confidence", "explain", "rule"}
    assert (endpoint, RDF.type, SD.Service) in description
    assert set(description.objects(endpoint, SD.supportedLanguage)) == {SD.SPARQL11Query}


def test_browser_is_redirected_to_console(server):
    response = server.get("/sparql", headers={"Accept": "text/html,application/xml;q=0.9,*/*;q=0.8"})
    assert (response.status_code, response.url) == (200, server.url + "/console")


def test_void_statistics_match_facts(server, completed_models):
    statistics = Graph().parse(data=server.get("/.well-known/void").text, format="turtle")
    facts = statistics.value(None, RDF.type, VOID.Dataset)
    models = statistics.value(None, VOID["class"], URIRef("urn:kgstore:ontology#ProcessModel"))
    assert statistics.value(facts, VOID.triples).value == len(export_quads(completed_models))
    assert statistics.value(models, VOID.entities).value == 36
    assert set(server.get("/store").text.splitlines()) == export_quads(completed_models)


def test_entail_parameter_adds_entailed_triples(writable_server):
    writable_server.update("INSERT DATA { <x:Clerk> rdfs:subClassOf <x:Person> . <x:ann> a <x:Clerk> }")
    query = "SELECT ?person { ?person a <x:Person> }"
    assert writable_server.select(query) == []
    assert writable_server.select(query, entail="true") == [{"person": "x:ann"}]
    assert "1 row" in writable_server.get("/console", params={"query": query, "entail": "true"}).text
