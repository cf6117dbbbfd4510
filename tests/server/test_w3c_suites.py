"""The W3C SPARQL 1.1 suites over HTTP. Each test runs a whole suite, and reports the entries that failed."""

import re
import tarfile
from collections import defaultdict

import pytest
from pyoxigraph import (
    BlankNode,
    CanonicalizationAlgorithm,
    Dataset,
    DefaultGraph,
    QueryBoolean,
    QueryResultsFormat,
    QueryTriples,
    RdfFormat,
    Store,
    parse,
    parse_query_results,
)

from kgstore import KGStore
from support.server import create_tiny_store, start_server
from support.w3c import CNT, HT, MF, QT, UT, W3cSuites, get_entry_name, read_list

# Entries that use SERVICE or LOAD are excluded. They name hosts on the internet, which the reference Oxigraph would
# call and which the endpoint refuses. test_remote_calls.py covers both keywords with a mock endpoint.
REMOTE_KEYWORD = re.compile(r"^[^#\n]*\b(service|load)\b", re.IGNORECASE | re.MULTILINE)
STATUS_CODES = {"OK": "200", "Created": "201", "NoContent": "204", "NotFound": "404"}


@pytest.fixture(scope="module")
def suites(shared_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("w3c")
    with tarfile.open(shared_data / "files" / "w3c-sparql11.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return W3cSuites(directory)


@pytest.fixture(scope="module")
def strict_server(tmp_path_factory):
    with start_server(
        create_tiny_store(KGStore(tmp_path_factory.mktemp("strict") / "store")), "--write", "--strict-dataset"
    ) as server:
        yield server


def replace_dataset(server, quads):
    data = "".join(
        f"{quad.triple} .\n" if quad.graph_name == DefaultGraph() else f"GRAPH {quad.graph_name} {{ {quad.triple} }}\n"
        for quad in quads
    )
    response = server.update(f"DROP ALL; INSERT DATA {{ {data} }}")
    assert response.ok, response.text


def canonicalize(quads):
    dataset = Dataset(quads)
    dataset.canonicalize(CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


def create_memory_store(quads):
    store = Store()
    store.extend(quads)
    return store


def normalize_results(results, is_ordered):
    if isinstance(results, QueryBoolean):
        return bool(results)
    variables = sorted(results.variables, key=str)
    rows = [["_" if isinstance(row[name], BlankNode) else str(row[name]) for name in variables] for row in results]
    return variables, rows if is_ordered else sorted(rows)


@pytest.mark.parametrize(("test_type", "expected_count"), [("ProtocolTest", 34), ("GraphStoreProtocolTest", 13)])
def test_protocol_suites_pass(suites, strict_server, test_type, expected_count):
    entries, failed = suites.list_entries(test_type), {}
    for entry in entries:
        replace_dataset(strict_server, suites.read_dataset(entry))
        location = ""
        try:
            for request in read_list(entry.value(MF.action).value(HT.requests)):
                response = send_request(strict_server, request, location)
                location = response.headers.get("Location", location)
                check_response(response, request.value(HT.resp))
        except AssertionError as error:
            failed[get_entry_name(entry)] = str(error)[:200]
    assert (len(entries), failed) == (expected_count, {})


def get_headers(message):
    return {
        str(header.value(HT.fieldName)): str(header.value(HT.fieldValue))
        for header in read_list(message.value(HT.headers))
    }


def send_request(server, request, location):
    path = re.sub("^/gsp", "/store", request.value(HT.absolutePath)).replace("/sparql/", "/sparql", 1)
    body = request.value(HT.body)
    content = body and str(body.value(CNT.chars)).encode(str(body.value(CNT.characterEncoding)))
    headers = get_headers(request) | server.auth_headers
    return server.send_raw_request(
        str(request.value(HT.methodName)), path.replace("$LOCATION$", location), content, headers
    )


def check_response(response, expected):
    names = [status.identifier.rpartition("#")[2] for status in expected.objects(MF.expectedStatus)]
    assert str(response.status).startswith(tuple(STATUS_CODES.get(name) or name[-3] for name in names)), response.data
    assert all(response.headers[name] == value for name, value in get_headers(expected).items())
    assert expected.value(MF.expectedLocation) is None or response.headers["Location"]
    media_type = response.headers.get("Content-Type", "")
    if (form := expected.value(MF.expectedFormat)) is not None and str(form) == "RDF":
        list(parse(response.data, RdfFormat.from_media_type(media_type)))
    elif form is not None:
        results = parse_query_results(response.data, QueryResultsFormat.from_media_type(media_type))
        assert isinstance(results, QueryBoolean) == (str(form) == "boolean")
        assert (answer := expected.value(MF.expectedBoolean)) is None or bool(results) == answer.value
    if body := expected.value(HT.body):
        expected_triples = parse(str(body.value(CNT.chars)), RdfFormat.TURTLE)
        assert canonicalize(parse(response.data, RdfFormat.TURTLE)) == canonicalize(expected_triples)


def test_query_results_match_oxigraph(suites, strict_server):
    by_dataset, mismatches, compared_count = defaultdict(list), [], 0
    for entry in suites.list_entries("QueryEvaluationTest", "CSVResultFormatTest"):
        action = entry.value(MF.action)
        files = tuple(
            frozenset(file.identifier for file in action.objects(predicate)) for predicate in (QT.data, QT.graphData)
        )
        by_dataset[files].append((get_entry_name(entry), action, suites.read_sparql(action.value(QT.query))))
    for group in by_dataset.values():
        quads = suites.read_dataset(group[0][1])
        replace_dataset(strict_server, quads)
        for name, _, query in group:
            if REMOTE_KEYWORD.search(query):
                continue
            compared_count += 1
            if not matches_reference(
                strict_server.query(query),
                create_memory_store(quads).query(query),
                "ORDER BY" in query.rpartition("}")[2],
            ):
                mismatches.append(name)
    assert (compared_count, mismatches) == (235, [])


def matches_reference(response, reference, is_ordered):
    if not response.ok:
        return False
    if isinstance(reference, QueryTriples):
        reference = parse(reference.serialize(format=RdfFormat.N_TRIPLES), RdfFormat.N_TRIPLES)
        return canonicalize(parse(response.content, RdfFormat.TURTLE)) == canonicalize(reference)
    return normalize_results(
        parse_query_results(response.content, QueryResultsFormat.JSON), is_ordered
    ) == normalize_results(reference, is_ordered)


def test_updates_produce_expected_dataset(suites, strict_server):
    failed, compared_count = [], 0
    for entry in suites.list_entries("UpdateEvaluationTest"):
        action = entry.value(MF.action)
        if not REMOTE_KEYWORD.search(update := suites.read_sparql(action.value(UT.request))):
            compared_count += 1
            replace_dataset(strict_server, suites.read_dataset(action))
            status = strict_server.update(update).status_code
            stored = canonicalize(parse(strict_server.get("/store").content, RdfFormat.N_QUADS))
            if (status, stored) != (
                204,
                canonicalize(create_memory_store(suites.read_dataset(entry.value(MF.result)))),
            ):
                failed.append(get_entry_name(entry))
    assert (compared_count, failed) == (92, [])


@pytest.mark.parametrize(
    ("operation", "test_type", "expected_count"), [("query", "SyntaxTest11", 111), ("update", "UpdateSyntaxTest11", 46)]
)
def test_syntax_errors_match_oxigraph(suites, strict_server, operation, test_type, expected_count):
    mismatches, compared_count = [], 0
    replace_dataset(strict_server, [])
    for entry in suites.list_entries("Positive" + test_type, "Negative" + test_type):
        if not REMOTE_KEYWORD.search(text := suites.read_sparql(entry.value(MF.action))):
            compared_count += 1
            response = getattr(strict_server, operation)(text)
            is_refused = response.status_code == 400 and not re.search(
                "not exist|exists already|cannot be run", response.text
            )
            if response.status_code > 400 or is_refused != is_syntax_error(operation, text):
                mismatches.append((get_entry_name(entry), response.text))
    assert (compared_count, mismatches) == (expected_count, [])


def is_syntax_error(operation, text):
    try:
        getattr(Store(), operation)(text)
    except (SyntaxError, RuntimeError) as error:
        return isinstance(error, SyntaxError)
    return False
