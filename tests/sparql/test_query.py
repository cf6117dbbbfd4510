"""Queries from Python and from the command line."""

import json
import subprocess
import sys
from datetime import datetime

import pytest
import rdflib

from kgstore import InputError
from kgstore.errors import TimeLimitError, WorkerError
from support.commands import export_quads, run_kgstore

SLOW_QUERY = "SELECT (COUNT(*) AS ?n) { ?a ?b ?c . ?d ?e ?f . ?g ?h ?i }"


def test_default_graph_has_the_facts_and_no_predictions(completed_models):
    assert len(completed_models.query("SELECT * { ?s ?p ?o }")) == len(export_quads(completed_models))
    assert not completed_models.query("ASK { ?s a kg:Prediction }")
    assert completed_models.query("ASK { GRAPH <urn:kgstore:graph:predictions> { ?s a kg:Prediction } }")


def test_infer_adds_the_predicted_triples(completed_models):
    inferred = completed_models.query("SELECT * { GRAPH <urn:kgstore:graph:inferred> { ?s ?p ?o } }")
    completed = completed_models.query("SELECT * { ?s ?p ?o }", infer=True)
    assert len(inferred) > 0
    assert len(completed) == len(export_quads(completed_models)) + len(inferred)


def test_results_have_python_types(completed_models):
    rows = completed_models.query(
        'SELECT * { VALUES (?n ?day ?text) { (9007199254740993 "2024-02-29"^^xsd:date "a"@en) (UNDEF UNDEF UNDEF) } }'
    )
    assert (rows.n[0], rows.day[0], rows.text[0]) == (9007199254740993, datetime(2024, 2, 29), "a")
    assert rows.iloc[1].isna().all()
    graph = completed_models.query("CONSTRUCT WHERE { ?s a kg:ProcessModel }")
    assert isinstance(graph, rdflib.Graph) and len(graph) == 36


def test_worker_is_replaced_after_a_timeout_and_a_crash(completed_models):
    with pytest.raises(TimeLimitError, match="--timeout"):
        completed_models.query(SLOW_QUERY, timeout=0.2)
    with pytest.raises(WorkerError, match="nested very deeply"):
        completed_models.query(f"SELECT ({'1 + ' * 100_000}1 AS ?x) {{}}")
    assert completed_models.query("ASK {}") is True


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT *\n{ ?s ?p }", "syntax error at line 2"),
        ("INSERT DATA { <a> <b> <c> }", "not a query"),
        ("", "empty"),
        ("no-such-name", "The named queries are"),
    ],
)
def test_invalid_query_is_diagnosed(completed_models, text, message):
    with pytest.raises(InputError, match=message):
        completed_models.query(text)


def test_script_needs_no_main_guard(completed_models, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import kgstore\nprint('once', kgstore.KGStore({str(completed_models.path)!r}).query('ASK {{}}'))"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert (result.stdout, result.stderr) == ("once True\n", "")


def test_command_accepts_text_files_and_query_names(completed_models, tmp_path):
    def run_query(*arguments, **options):
        return run_kgstore("query", *arguments, store=completed_models, **options).stdout

    file = tmp_path / "q.rq"
    file.write_text('SELECT ?text ?n { VALUES (?text ?n) { ("=1+1" -2.50) } }', encoding="utf-8-sig")
    assert run_query(file, "--format", "csv") == "text,n\n'=1+1,-2.5\n"
    assert json.loads(run_query("-", "--format", "json", input="ASK {}"))["boolean"] is True
    assert run_query("CONSTRUCT { <urn:a> a 1 } {}", "--format", "nt").startswith("<urn:a> <http://www.w3.org/1999")
    assert "invoice" in run_query("label-uses").lower()
    assert "recommendations" in run_query()
