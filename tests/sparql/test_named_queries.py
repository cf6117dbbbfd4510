"""The shipped queries, and the binding of parameters."""

import pytest

from kgstore import InputError
from kgstore.sparql.named_queries import bind_parameters, load_named_queries


@pytest.mark.parametrize("name", load_named_queries())
def test_shipped_query_has_a_summary_and_results_on_the_demo(demo_store, name):
    query = load_named_queries()[name]
    assert query.text.startswith("# ") and query.summary.endswith(".")
    result = demo_store.query(name)
    assert result is True or len(result) > 0


def test_bound_parameters_filter_the_results(completed_models):
    all_rows = completed_models.query("recommendations")
    node = all_rows.node[0]
    node_rows = completed_models.query("recommendations", bind={"node": node, "top": 2})
    assert all_rows.node.nunique() > 1
    assert list(zip(node_rows.node, node_rows["rank"], strict=True)) == [(node, 1), (node, 2)]


def test_rank_without_a_prediction_gives_no_row(completed_models):
    assert list(completed_models.query("what-follows", bind={"rank": [1, 99999]})["rank"]) == [1]


@pytest.mark.parametrize("text", ['" } VALUES ?y { "', "a\\", "line\nbreak", "<a:b>", "12", "# }", "'''"])
def test_bound_string_cannot_inject_syntax(completed_models, text):
    assert list(completed_models.query('SELECT ?x { VALUES ?x { "" } }', bind={"x": text}).x) == [text]
    completed_models.query("what-follows", bind={"after": "Check " + text})


@pytest.mark.parametrize(
    ("value", "term"),
    [
        ("http://example.org/a", "<http://example.org/a>"),
        ("kg:hasLabel", "<urn:kgstore:ontology#hasLabel>"),
        ("0.5", "0.5"),
        ('"12"', '"12"'),
        ("Note: urgent", '"Note: urgent"'),
        (["a", "b"], '"a" "b"'),
    ],
)
def test_term_type_is_inferred_from_the_value(value, term):
    assert bind_parameters("VALUES ?x { UNDEF }", {"x": value}) == f"VALUES ?x {{ {term} }}"


def test_values_clause_in_a_string_or_comment_is_not_a_parameter():
    with pytest.raises(InputError, match="no parameter 'x'"):
        bind_parameters('ASK { ?s ?p "VALUES ?x { 1 }" } # VALUES ?x { 1 }', {"x": 2})
