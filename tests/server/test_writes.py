"""SPARQL Update and the Graph Store Protocol's writes."""

import pytest
from pyoxigraph import RdfFormat, parse
from rdflib import RDF

from support.commands import build_chain_graph, write_json_lines
from support.server import start_server

TURTLE_HEADERS = {"Content-Type": "text/turtle"}
INFERRED = "<urn:kgstore:graph:inferred>"


def fetch_quads(server):
    return set(parse(server.get("/store").content, RdfFormat.N_QUADS))


def test_update_preserves_blank_node_identity(writable_server):
    writable_server.update("INSERT DATA { [] <x:n> 1 . [] <x:n> 2 }")
    writable_server.update(
        "DELETE { ?b <x:n> ?n } INSERT { ?b <x:m> [ <x:is> ?n ] ; <x:was> ?n } WHERE { ?b <x:n> ?n }"
    )
    rows = writable_server.select("SELECT ?n { ?b <x:m>/<x:is> ?n ; <x:was> ?n } ORDER BY ?n")
    assert (rows, len(fetch_quads(writable_server))) == ([{"n": "1"}, {"n": "2"}], 6)


def test_each_operation_can_declare_prefixes(writable_server):
    update = "PREFIX e: <x:1> INSERT DATA { e:a e:p 1 } ;\nprefix e:<x:2>\nINSERT DATA { e:a e:p 2 } ;"
    assert writable_server.update(update).status_code == 204
    assert {quad.subject.value for quad in fetch_quads(writable_server)} == {"x:1a", "x:2a"}
    assert "line 4" in writable_server.update(update + "\nINSERT DATA { oops }").text


def test_default_graph_includes_named_graphs_unless_dataset_is_given(writable_server):
    writable_server.update("INSERT DATA { <x:a> <x:p> 1 GRAPH <x:g> { <x:a> <x:p> 2 } }")

    def select_values(clause="", **parameters):
        return [
            row["from"]
            for row in writable_server.select(f"SELECT ?from {clause} {{ ?s ?p ?from }} ORDER BY ?from", **parameters)
        ]

    assert (select_values(), select_values("FROM <x:g>"), select_values(**{"default-graph-uri": "x:g"})) == (
        ["1", "2"],
        ["2"],
        ["2"],
    )


@pytest.mark.parametrize(
    ("failing_operation", "status"),
    [
        ("DROP GRAPH <x:absent>", 400),
        (f"INSERT DATA {{ GRAPH {INFERRED} {{ <x:a> <x:p> 1 }} }}", 403),
        ("INSERT { GRAPH ?g { <x:a> <x:p> 1 } } WHERE { BIND (IRI(CONCAT('urn:kgstore:', 'graph:x')) AS ?g) }", 403),
        (f"WITH {INFERRED} INSERT {{ <x:a> <x:p> 1 }} WHERE {{}}", 403),
        (f"COPY DEFAULT TO {INFERRED}", 403),
        (f"CREATE SILENT GRAPH {INFERRED}", 403),
        ("INSERT DATA { <x:a> <x:p> <<( <x:a> <x:p> 1 )>> }", 400),
        ("INSERT { <x:a> <x:p> ?x } WHERE { BIND (kgf:predict('{}', kg:hasLabel, 1) AS ?x) }", 409),
    ],
)
def test_failed_update_changes_nothing(writable_server, failing_operation, status):
    history = writable_server.store.history()
    assert writable_server.update(f"INSERT DATA {{ <x:a> <x:p> 1 }} ; {failing_operation}").status_code == status
    assert writable_server.store.history() == history


@pytest.mark.parametrize(
    ("target", "headers", "body", "status", "message"),
    [
        ("?graph=x:g", TURTLE_HEADERS, "<x:a> <x:p> 2 .\n<x:a> oops", 400, "line 2"),
        ("?graph=x:g", {"Content-Type": "image/png"}, "", 415, "text/turtle"),
        ("?graph=x:g", {"Content-Type": "application/trig"}, "<x:h> { <x:a> <x:p> 2 }", 400, "names the graph"),
        ("?graph=x:g&default", TURTLE_HEADERS, "", 400, "one graph"),
        ("?graph=", TURTLE_HEADERS, "", 400, "not an IRI"),
        ("?grahp=x:g", TURTLE_HEADERS, "", 400, "Name a graph"),
        ("?graph=urn:kgstore:graph:predictions", TURTLE_HEADERS, "", 403, "kgstore's own"),
    ],
)
def test_failed_put_changes_nothing(writable_server, target, headers, body, status, message):
    writable_server.update("INSERT DATA { GRAPH <x:g> { <x:a> <x:p> 1 } }")
    history = writable_server.store.history()
    response = writable_server.request(
        "PUT", "/store" + target, data=body, headers=headers | writable_server.auth_headers
    )
    assert (response.status_code, writable_server.store.history()) == (status, history) and message in response.text


def test_rdf_xml_entity_expansion_is_limited(writable_server):
    def put_entities(depth):
        entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(depth))
        body = f"""<!DOCTYPE r [<!ENTITY e0 "é">{entities}]><r:RDF xmlns:r="{RDF}" xmlns:x="x:">
            <r:Description r:about="x:a"><x:p>&e{depth};</x:p></r:Description></r:RDF>"""
        headers = {"Content-Type": "application/rdf+xml"} | writable_server.auth_headers
        return writable_server.request("PUT", "/store?default", data=body.encode(), headers=headers).status_code

    assert (put_entities(1), put_entities(9)) == (204, 400)
    assert writable_server.select("SELECT ?o { ?s ?p ?o }") == [{"o": "é" * 10}]


def test_post_to_store_adds_dataset(writable_server):
    body = "<x:a> <x:p> <x:b> .\n<x:a> <x:p> <x:c> <x:g> .\n"
    writable_server.post(
        "/store", data=body, headers={"Content-Type": "application/n-quads"} | writable_server.auth_headers
    )
    assert writable_server.get("/store").text == body


def test_load_is_visible_in_next_request(writable_server, tmp_path):
    query = "SELECT ?name { ?node a kg:Activity ; rdfs:label ?name }"
    assert writable_server.select(query) == []
    writable_server.store.load(write_json_lines(tmp_path / "later.jsonl", build_chain_graph("later", "Sign contract")))
    assert writable_server.select(query) == [{"name": "Sign contract"}]


def test_update_invalidates_predictions_and_marks_model_stale(writable_models):
    def is_stale():
        (task,) = (task for task in server.get("/api/tasks").json()["tasks"] if task["name"] == "activity")
        return task["model"]["stale"]

    node = writable_models.query("recommendations").node[0]
    with start_server(writable_models, "--write") as server:
        server.update("INSERT DATA { <x:a> <x:p> 1 }")
        assert not is_stale() and len(writable_models.query("recommendations", bind={"node": node})) > 0
        server.update(f"INSERT {{ <{node}> kg:hasLabel ?label }} WHERE {{ ?label skos:prefLabel 'Pick goods' }}")
        assert is_stale() and writable_models.query("recommendations", bind={"node": node}).empty
        assert server.update("CLEAR GRAPH <urn:kgstore:graph:predictions>").status_code == 403
        assert not writable_models.query("recommendations").empty
        assert server.update("DROP ALL").status_code == 204
        assert not writable_models.query("ASK { GRAPH <urn:kgstore:graph:predictions> { ?s a kg:Prediction } }")
