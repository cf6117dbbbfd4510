"""Third-party SPARQL clients against a real server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import SPARQLWrapper as wrapper
from rdflib import RDF, Dataset, Graph, Literal, Namespace, URIRef
from rdflib.plugins.stores.sparqlstore import SPARQLStore, SPARQLUpdateStore

from support.commands import export_quads
from support.requirements import require_program

KG = Namespace("urn:kgstore:ontology#")
EXAMPLE = Namespace("http://example.org/")
MODELS_QUERY = "SELECT ?model { ?model a <urn:kgstore:ontology#ProcessModel> }"


@pytest.mark.parametrize(("method", "format_"), [("GET", "xml"), ("POST", "json"), ("POST_FORM", "csv")])
@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated")  # rdflib's JSON-LD parser uses it
def test_rdflib_reads_predictions(server, completed_models, method, format_):
    store = SPARQLStore(server.endpoint, method=method, returnFormat=format_)
    predictions = Graph(store, URIRef("urn:kgstore:graph:predictions"))
    rows = list(store.query("SELECT ?p { GRAPH <urn:kgstore:graph:predictions> { ?p a kg:Prediction } }"))
    assert (
        len(rows)
        == len(completed_models.query("SELECT * { GRAPH <urn:kgstore:graph:predictions> { ?p a kg:Prediction } }"))
        > 0
    )
    if format_ != "csv":
        prediction = next(predictions.subjects(RDF.type, KG.Prediction))
        (record,) = completed_models.explain(str(prediction))
        assert predictions.value(prediction, KG.confidence).value == record["confidence"]
        assert len(store.query("CONSTRUCT WHERE { ?model a kg:ProcessModel }").graph) == 36


def test_default_graph_has_facts_and_no_predictions(server, completed_models):
    rows = list(SPARQLStore(server.endpoint, returnFormat="json").query("SELECT * { ?s ?p ?o }"))
    facts = Graph().parse(data="\n".join(export_quads(completed_models)), format="nt")
    assert {(row.s, row.p, row.o) for row in rows} == set(facts) and len(rows) == len(facts)
    assert (None, RDF.type, KG.Activity) in facts and (None, RDF.type, KG.Prediction) not in facts
    inferred = Graph(SPARQLStore(server.endpoint), URIRef("urn:kgstore:graph:inferred"))
    assert set(inferred) and set(inferred).isdisjoint(facts)


@pytest.mark.parametrize("autocommit", [True, False])
def test_rdflib_writes_triples(writable_server, autocommit):
    store = SPARQLUpdateStore(
        writable_server.endpoint,
        writable_server.endpoint,
        auth=("rdflib", writable_server.token),
        autocommit=autocommit,
    )
    graph, text = Graph(store, EXAMPLE.graph), Literal('a "quoted" } ;\nline', lang="en")
    graph.add((EXAMPLE.a, EXAMPLE.says, text))
    graph.add((EXAMPLE.b, EXAMPLE.says, Literal(1)))
    graph.update("INSERT { ?s x:said ?o } WHERE { ?s x:says ?o }", initNs={"x": EXAMPLE})
    graph.remove((None, EXAMPLE.says, None))
    store.commit()
    assert set(graph) == {(EXAMPLE.a, EXAMPLE.said, text), (EXAMPLE.b, EXAMPLE.said, Literal(1))}


@pytest.mark.parametrize("method", [wrapper.GET, wrapper.POST])
@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated")  # SPARQLWrapper uses it
def test_sparqlwrapper_reads_all_formats(server, method):
    def run_query(query, format_):
        client = wrapper.SPARQLWrapper(server.endpoint, returnFormat=format_)
        client.setMethod(method)
        client.setQuery(query)
        return client.queryAndConvert()

    assert len(run_query(MODELS_QUERY, wrapper.JSON)["results"]["bindings"]) == 36
    assert len(run_query(MODELS_QUERY, wrapper.XML).getElementsByTagName("result")) == 36
    assert run_query(MODELS_QUERY, wrapper.CSV).count(b"\n") == 37
    assert len(run_query("CONSTRUCT WHERE { ?model a kg:ProcessModel }", wrapper.XML)) == 36
    assert len(run_query("CONSTRUCT WHERE { ?model a kg:ProcessModel }", wrapper.JSONLD)) == 36


def test_sparqlwrapper_writes_triples(writable_server):
    client = wrapper.SPARQLWrapper(writable_server.endpoint)
    client.setCredentials("wrapper", writable_server.token)
    client.setMethod(wrapper.POST)
    client.setQuery("INSERT DATA { <x:a> <x:p> 'é' }")
    client.query()
    assert writable_server.select("SELECT ?o { ?s ?p ?o }") == [{"o": "é"}]


@pytest.fixture
def irregular_data_server(writable_server):
    """A server whose data has a control character, a base direction, and a predicate without an XML name."""
    update = r"INSERT DATA { <x:a> <x:log> '\u001B[0m' ; <x:name> 'abc'@ar--rtl ; <x:team%20%28A%29> 'Ops' }"
    assert writable_server.update(update).status_code == 204
    return writable_server


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # rdflib's Dataset uses its own deprecated members
def test_rdflib_scenario_with_default_settings(irregular_data_server):
    server = irregular_data_server
    store = SPARQLUpdateStore(server.endpoint, server.endpoint, auth=("rdflib", server.token))
    dataset = Dataset(store)
    assert {str(row.o) for row in store.query("SELECT ?o { ?s ?p ?o }")} == {"␛[0m", "abc", "Ops"}
    assert set(store.query("CONSTRUCT WHERE { ?s ?p ?o }").graph.objects(URIRef("x:a"))) == {
        *map(Literal, ("␛[0m", "Ops")),
        Literal("abc", lang="ar"),
    }
    for status in ("open", "closed"):
        graph = dataset.graph(EXAMPLE.graph)  # this sends CREATE GRAPH
        graph.set((EXAMPLE.a, EXAMPLE.status, Literal(status)))
    assert list(graph.objects()) == [Literal("closed")] and len(graph) == 1
    assert EXAMPLE.graph in store.contexts()
    dataset.remove_graph(graph)
    assert server.select("SELECT * { GRAPH ?g { ?s ?p ?o } }") == []


@pytest.mark.filterwarnings("ignore:ConjunctiveGraph is deprecated")  # SPARQLWrapper uses it
def test_sparqlwrapper_reads_irregular_data_with_default_settings(irregular_data_server):
    client = wrapper.SPARQLWrapper(irregular_data_server.endpoint)
    client.setQuery("SELECT ?o { ?s ?p ?o }")
    assert len(client.queryAndConvert().getElementsByTagName("literal")) == 3
    client.setQuery("DESCRIBE <x:a>")
    assert set(map(str, client.queryAndConvert().objects(URIRef("x:a")))) == {"␛[0m", "abc", "Ops"}


@pytest.mark.parametrize(
    "accept", ["*/*; q=.2", "text/html, image/gif, *; q=.2, */*; q=.2", "*/*;Q=1.", "*/*;q=0.0001"]
)
def test_nonstandard_quality_values_are_accepted(writable_server, accept):
    for path in ("/sparql?query=ASK{}", "/store?default"):
        assert writable_server.get(path, headers={"Accept": accept}).status_code == 200
        assert writable_server.get(path, headers={"Accept": "*/*; q=.0"}).status_code == 406


def test_json_ld_is_posted_as_dataset_only_if_it_names_graphs(writable_server):
    headers = {"Content-Type": "application/ld+json", **writable_server.auth_headers}
    document = [{"@id": "x:g", "@graph": {"@id": "x:a", "x:p": 1}}, {"@id": "x:b", "x:p": 2}]
    assert writable_server.post("/store", json=document, headers=headers).status_code == 204
    location = writable_server.post("/store", json={"@id": "x:c", "x:p": 3}, headers=headers).headers["Location"]
    rows = writable_server.select("SELECT ?o ?g { ?s ?p ?o OPTIONAL { GRAPH ?g { ?s ?p ?o } } } ORDER BY ?o")
    assert rows == [{"o": "1", "g": "x:g"}, {"o": "2"}, {"o": "3", "g": location}]


def test_comunica_writes_and_reads(irregular_data_server):
    command = [
        require_program("node"),
        Path(__file__).with_name("comunica.mjs"),
        irregular_data_server.endpoint,
        irregular_data_server.token,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {"names": ["Bé"], "triples": 5, "askResult": False}


def test_oxigraph_federates_to_endpoint(server, tmp_path):
    oxigraph = [Path(sys.executable).with_name("oxigraph")]
    location = ["--location", tmp_path / "other"]
    subprocess.run(
        [*oxigraph, "update", *location, "--update", "INSERT DATA { <x:we> <x:need> 'Pick goods' }"], check=True
    )
    query = f"""SELECT (COUNT(*) AS ?n) {{ <x:we> <x:need> ?name
        SERVICE <{server.endpoint}> {{ ?node <http://www.w3.org/2000/01/rdf-schema#label> ?name }} }}"""
    output = subprocess.check_output([*oxigraph, "query", *location, "--query", query, "--results-format", "csv"])
    assert int(output.split()[1]) == len(server.select("SELECT * { ?node rdfs:label 'Pick goods' }")) > 0
