"""The commands, run as a user runs them."""

import csv
import io
import json
import re

import openpyxl

from kgstore.completion.registry import TASKS
from support.commands import build_chain_graph, run_kgstore, write_json_lines


def test_demo_shows_every_task_and_creates_a_valid_store(store):
    output = run_kgstore("demo", "--no-serve", store=store).stdout
    assert set(re.findall(r"^([\w-]+): for ", output, re.MULTILINE)) == set(TASKS)
    assert re.search(r"Its configuration item \S+ has the support team", " ".join(output.split()))
    assert {(join["from"], join["to"]) for join in store.joins()} >= {
        ("sample-tickets.configuration item", "assets.id"),
        ("sample-tickets.id", "sample-changes.id"),
        ("log:sample-changes/changes", "model:IT change, Germany"),
    }
    run_kgstore("validate", store=store)


def test_demo_refuses_a_store_with_user_data(writable_models):
    assert "your own data" in run_kgstore("demo", "--no-serve", store=writable_models, expect_success=False).stderr


def test_invalid_input_line_does_not_stop_the_others(completed_models):
    lines = [
        json.dumps(build_chain_graph("first", "Pick goods", None)),
        "{oops",
        json.dumps(build_chain_graph("last", "Pick goods", None)),
    ]
    result = run_kgstore(
        "predict", "activity", "-", "--format", "jsonl", store=completed_models, input="\n".join(lines)
    )
    first, broken, last = map(json.loads, result.stdout.splitlines())
    assert first["predictions"] == last["predictions"] and first["predictions"][0]["value"] == "Pack goods"
    assert "line 2" in broken["error"]


def test_labels_cannot_act_as_formulas_or_escape_sequences(store, tmp_path):
    formula = '=HYPERLINK("x")'
    store.load(write_json_lines(tmp_path / "m.jsonl", build_chain_graph("m", "Start", formula)))
    store.train("activity", method="rules")
    drafts = write_json_lines(tmp_path / "d.jsonl", build_chain_graph("\x1b[2J", "Start", None))
    assert "\x1b" not in run_kgstore("predict", "activity", drafts, store=store).stdout
    (row,) = csv.DictReader(
        io.StringIO(run_kgstore("predict", "activity", drafts, "--format", "csv", store=store).stdout)
    )
    assert row["value"] == "'" + formula
    run_kgstore("predict", "activity", drafts, "-o", tmp_path / "out.xlsx", store=store)
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == (formula, "s")


def test_explain_prints_the_sentence_and_the_rule(completed_models):
    sparql = "SELECT ?p { GRAPH <urn:kgstore:graph:predictions> { ?p rdf:predicate kg:hasLabel ; kg:rank 1 } }"
    output = run_kgstore("explain", completed_models.query(sparql)["p"][0], store=completed_models).stdout
    assert "Found in" in output and "CONSTRUCT" in output
    assert "knows nothing" in run_kgstore("explain", "urn:nothing", store=completed_models, expect_success=False).stderr


def test_errors_name_their_cause(completed_models, tmp_path):
    for command, cause in [
        (["train", "weather"], "no task 'weather'"),
        (["train", "activity", "--method", "magic"], "no method 'magic'"),
        (["predict", "activity", tmp_path / "absent.jsonl"], "absent.jsonl"),
        (["export", tmp_path / "no" / "out.nq"], "directory does not exist"),
    ]:
        assert cause in run_kgstore(*command, store=completed_models, expect_success=False).stderr


def test_store_option_may_precede_the_command(completed_models, monkeypatch):
    monkeypatch.setenv("KGSTORE_STORE", "elsewhere")
    assert "36 models" in run_kgstore("--store", completed_models.path, "info").stdout
