"""The line, the caret and the cause of a syntax error."""

import re

import pytest

from kgstore.errors import InputError
from kgstore.sparql.named_queries import load_named_queries
from kgstore.sparql.tokenizer import tokenize_sparql

# In each text, ▶ marks the expected position of the caret.
QUERY_ERRORS = {
    "▶SELCT * { ?s ?p ?o }": "did you mean SELECT?",
    "SELECT * {\n ?s ?p ?o FILTER (?o >▶ )\n ?s ?q ?r }": "an operand is missing after '>'",
    "SELECT * { ?s ?p ?o▶\n\n # comment\n ?o ?q ?r }": "'.' is missing after '?o'",
    "SELECT * { ?s ?p ?o ▶;\n ?o ?q ?r }": "write '.' instead of ';'",
    "SELECT * { ?s ?p ?o ▶.\n kg:name ?r }": "write ';' instead of '.'",
    "SELECT * {\n  OPTIONAL ▶{\n    ?s ?p ?o .\n  ?o ?q ?r\n}": "has no closing '}'",
    "SELECT * { BIND (CONCAT (?a, ?b) AS ?c) ?s ▶sks:label ?o }": "unknown prefix 'sks:'; write 'skos:'",
    "SELECT * { GRAPH ?g { ?s ?p ?o FILTER (STR(?o) = '1'▶ } }": "')' is missing",
    "SELECT * { ?s ?p ▶'a ; ?q 'b' }": "no closing quote",
    "SELECT * { ?s ▶<http://example.org/p ?o }": "no closing >",
    "SELECT * { ?s ?p ?o FILTER (?o ▶== 1) }": "write '='",
    "SELECT * { ?s ?p ?o FILTER REGEX(?o, '▶\\d') }": "invalid escape",
    "SELECT * { ?s ?p ?o FILTER (CONTAINS(?o▶)) }": "too few arguments for CONTAINS",
    "SELECT * {\r\n\t?s ?p ▶name }": "write ?name",
    "SELECT ▶?p (COUNT(*) AS ?n) {\n ?s ?p ?o } GROUP BY ?s": "?p is selected but is neither in GROUP BY",
    "SELECT * { ?s ?p ?o BIND (1 AS ▶?o)\n}": "?o is already bound",
    "SELECT * { VALUES (?a ?b) { (1 'a'@en) ▶(2) } }": "needs 2 values, got 1",
    "SELECT * { ?service ?p▶ }": "a variable or a value is missing after '?p'",
}
UPDATE_ERRORS = {
    "▶INSRT DATA {}": "did you mean INSERT?",
    "INSERT DATA { <a> <b> ▶?c }": "DATA allows no variable",
    "INSERT DATA {}▶\nINSERT DATA {}": "';' is missing",
    "PREFIX a: <x:> INSERT DATA {} ;\nPREFIX b: <x:> INSERT DATA { b:a ▶c:b 1 }": "unknown prefix 'c:'",
    "PREFIX a: <x:> DELETE { ?s ?p ?o } WHERE { ?s ?p ?o FILTER (?o <▶ ) }": "an operand is missing",
}


def get_error_message(run_job, text):
    with pytest.raises(InputError) as error:
        run_job(text)
    return str(error.value)


def test_error_has_position_caret_and_cause(client):
    for run_job, causes in ((client.select, QUERY_ERRORS), (client.update, UPDATE_ERRORS)):
        for text, cause in causes.items():
            lines = text.partition("▶")[0].split("\n")
            summary, _, caret = get_error_message(run_job, text.replace("▶", "")).split("\n")
            assert f"line {len(lines)}, column {len(lines[-1]) + 1}: " in summary and cause in summary, text
            assert caret == "  " + " " * len(lines[-1]) + "^"


def test_typo_in_shipped_query_is_located(client):
    typo_count = 0
    for query in load_named_queries().values():
        last_tokens = {token.lastgroup or token[0]: token for token in tokenize_sparql(query.text)}
        for kind, typo in {"keyword": "{}X", "prefixed_name": "x{}", ")": " ", ";": " "}.items():
            if token := last_tokens.get(kind):
                text = query.text[: token.start()] + typo.format(token[0]) + query.text[token.end() :]
                line = int(re.search(r"at line (\d+)", get_error_message(client.select, text))[1])
                assert line == text.count("\n", 0, token.start()) + 1, (query.name, kind)
                typo_count += 1
    assert typo_count > 60


def test_standard_spellings_that_oxigraph_rejects_are_accepted(client):
    client.update("INSERT { <x:a> <x:p> TRUE, ?o } WHERE { BIND (concat # (\n ('TRUE', ' concat (') AS ?o) }")
    assert client.select("SELECT (COALESCE (?none, ?o) AS ?x) { ?s ?p ?o FILTER (!False) }") == [
        "TRUE concat (",
        "true",
    ]
