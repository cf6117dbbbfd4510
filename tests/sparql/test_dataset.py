"""The graphs that a query reads and an update writes."""

import pytest
from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad

from kgstore.errors import InputError
from kgstore.mapping.vocabulary import INFERRED_GRAPH, PREDICTIONS_GRAPH

DATA = "<x:a> <x:p> 0 GRAPH <x:g> { <x:a> <x:p> 1, 10 } GRAPH <x:h> { <x:a> <x:p> 2, 10 }"


def list_facts(client):
    return sorted(
        " ".join("default" if term == DefaultGraph() else term.value.removeprefix("x:") for term in quad)
        for quad in client.context.snapshot.iter_facts()
    )


@pytest.fixture(params=[0, 12], ids=["few graphs", "many graphs"])
def graphs(client, request):
    empty_graphs = "".join(f"CREATE GRAPH <x:empty{number}> ; " for number in range(request.param))
    client.update(f"{empty_graphs} INSERT DATA {{ {DATA} }}")
    client.add_reserved_quads(
        Quad(NamedNode("x:a"), NamedNode("x:p"), Literal(number), graph)
        for number, graph in ((98, INFERRED_GRAPH), (99, PREDICTIONS_GRAPH))
    )
    return client


def test_graph_variable_ranges_over_user_graphs(graphs):
    user_values = ["1", "10", "10", "2"]
    for pattern, expected in {
        "GRAPH ?g { ?s ?p ?o }": user_values,
        "graph # {\n$g{?s?p?o}GRAPH?g{?s?p 1}": ["1", "10"],
        "GRAPH ?g { SELECT ?o { ?s ?p ?o } }": user_values,
        f"GRAPH {INFERRED_GRAPH} {{ ?s ?p ?o }}": ["98"],
        f"GRAPH {INFERRED_GRAPH} {{ ?s ?p [] }} GRAPH ?g {{ ?s ?p ?o }}": user_values,
        "VALUES ?g { r:inferred } GRAPH ?g { ?s ?p ?o }": ["98"],
        "GRAPH ?g { ?s ?p ?o } FILTER (?g = r:predictions)": ["99"],
        "BIND (1 AS ?o) FILTER NOT EXISTS { GRAPH ?g { ?s ?p 99 } }": ["1"],
    }.items():
        assert graphs.select(f"PREFIX r: <urn:kgstore:graph:> SELECT ?o {{ {pattern} }}") == expected, pattern
    assert not any("kgstore" in name for name in graphs.select("SELECT ?g { GRAPH ?g {} }"))
    assert graphs.select(f"SELECT ?o FROM NAMED {INFERRED_GRAPH} {{ GRAPH ?g {{ ?s ?p ?o }} }}") == ["98"]


def test_update_over_graph_variable_ignores_reserved_graphs(graphs):
    graphs.update("INSERT { ?s ?p ?o } WHERE { GRAPH ?g { ?s ?p ?o } } ; DELETE WHERE { GRAPH ?g { ?s ?p ?o } }")
    assert list_facts(graphs) == ["a p 0 default", "a p 1 default", "a p 10 default", "a p 2 default"]


def test_explicit_default_graph_is_a_merge(graphs):
    query = "SELECT (SUM(?o) AS ?sum) %s { ?s ?p ?o }"
    assert graphs.select(query % "FROM <x:g> FROM <x:h>") == ["13"]
    assert graphs.select(query % "FROM <x:g> FROM <x:g>") == ["11"]
    assert graphs.select(query % "FROM <x:g>", default_graphs=["x:g", "x:h"]) == ["13"]
    assert graphs.select(query % "FROM <x:g> FROM <x:h>", infer=True) == ["111"]
    graphs.update(f"INSERT {{ <x:a> <x:sum> ?sum }} USING <x:g> USING <x:h> WHERE {{ {query % ''} }}")
    assert "a sum 13 default" in list_facts(graphs)


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        (
            "DELETE { ?s ?p ?o } INSERT { ?s ?p ?n } WHERE { ?s ?p ?o BIND (?o + 5 AS ?n) }",
            "a p 15 g, a p 15 h, a p 5 default, a p 6 g, a p 7 h",
        ),
        (
            "DELETE { ?s ?p 1 } INSERT { <x:b> <x:q> 1 . GRAPH <x:k> { ?s ?p 3 } . ?s ?p 4 } WHERE { ?s ?p 1 }",
            "a p 0 default, a p 10 g, a p 10 h, a p 2 h, a p 3 k, a p 4 g, b q 1 g",
        ),
        ("DELETE WHERE { ?s ?p 10 }", "a p 0 default, a p 1 g, a p 2 h"),
        (
            "DELETE DATA { <x:a> <x:p> 2 } ; INSERT DATA { <x:a> <x:p> 3 ; <x:q> 4 }",
            "a p 0 default, a p 1 g, a p 10 g, a p 10 h, a p 3 h, a q 4 default",
        ),
        ("DELETE { ?s ?p ?o } USING <x:g> WHERE { ?s ?p ?o }", "a p 0 default, a p 10 h, a p 2 h"),
        ("WITH <x:h> DELETE { ?s ?p ?o } WHERE { ?s ?p ?o }", "a p 0 default, a p 1 g, a p 10 g"),
    ],
)
def test_update_changes_a_fact_in_its_graph(client, update, expected):
    client.update(f"INSERT DATA {{ {DATA} }}")
    client.update(update)
    assert list_facts(client) == expected.split(", ")


def test_update_counts_only_real_changes(client):
    assert client.update(f"INSERT DATA {{ {DATA} }} ; CREATE GRAPH <x:g>") == (5, 0)
    assert client.update("DELETE { ?s ?p ?o } INSERT { ?s ?p 1 } WHERE { ?s ?p ?o FILTER (?o IN (1, 2)) }") == (1, 1)


def test_many_graphs_are_queried_through_few(client):
    client.update("INSERT DATA { " + " ".join(f"GRAPH <x:g{n}> {{ <x:a> <x:p> {n} }}" for n in range(200)) + " }")
    client.update(
        "DROP GRAPH <x:g7> ; DELETE DATA { <x:a> <x:p> 150 } ; INSERT DATA { GRAPH <x:g9> { <x:b> <x:p> 1 } }"
    )
    assert len(client.context.snapshot.get_merged_graphs()) == 2
    assert client.select("SELECT (SUM(?o) AS ?sum) { ?s ?p ?o }") == [str(sum(range(200)) - 7 - 150 + 1)]


def test_entailed_graph_is_read_by_flag_or_by_name(client):
    client.update("INSERT DATA { GRAPH <x:g> { <x:a> a <x:A> . <x:A> rdfs:subClassOf <x:B> } }")
    assert client.select("SELECT ?s { ?s a <x:B> }") == []
    assert client.select("SELECT ?s { ?s a <x:B> }", entail=True) == ["x:a"]
    assert client.select("SELECT ?s { GRAPH <urn:kgstore:graph:entailed> { ?s a <x:B> } }") == ["x:a"]
    assert client.select("SELECT ?g { GRAPH ?g {} }", entail=True) == ["x:g"]


def test_replace_follows_xpath(client):
    for arguments, expected in {
        '"north 12", "([a-z]+) ([0-9]+)", "$2_$1"': "12_north",
        '"north 12", "([a-z]+) ([0-9]+)", CONCAT("$2", "x$1")': "12xnorth",
        '"ab", "(a)", "$12"': "a2b",
        '"abcdefghij", "(a)(b)(c)(d)(e)(f)(g)(h)(i)(j)", "$10$11"': "ja1",
        r'"5", "(5)", "\\$$1\\\\"': "$5\\",
        '"a.b", ".", "$1", "q"': "a$1b",
        'REPLACE("ab", "(a)", "$1a"), "(B)", REPLACE("$1c", "(c)", "$1c"), "i"': "aabcc",
        '"a", "a", "$x"': "-",
        '"ab", "(a)", "${1}x"': "axb",
    }.items():
        assert client.select(f"SELECT (REPLACE({arguments}) AS ?text) {{}}") == [expected], arguments


def test_nesting_depth_is_limited(client):
    brackets = "(" * 300
    assert client.select(f"SELECT ({'STR(' * 250}'{brackets}'{')' * 250} AS ?x) {{}}") == [brackets]
    for run_job, text in ((client.select, "SELECT * "), (client.update, "DELETE WHERE ")):
        with pytest.raises(InputError, match="nested too deeply"):
            run_job(text + "{" * 50_000)
