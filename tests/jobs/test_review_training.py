"""Reviews are a biased sample: they add to the training data, and change no status, metric or calibration."""

from collections import Counter

import numpy as np
import pytest

from kgstore.completion.activity.holdout import _sample_drafts
from kgstore.completion.activity.repository import read_repository
from kgstore.mapping.stored_tickets import find_closed_tickets
from support.commands import build_chain_graph, write_json_lines
from support.files import format_csv, write_file

TOPICS = [("reset my password", 0.5, "Reset"), ("printer is jammed", 2, "Printer"), ("migrate the server", 9, "Move")]


def load_desk(store, columns):
    """Load 90 closed tickets and 30 open ones, N0 to N29, with an id, a summary and `columns`."""
    rows = [
        {"id": f"T{n}", "summary": f"{text} room{n}", "hours": hours, "template": template}
        for n, (text, hours, template) in enumerate(TOPICS * 30)
    ]
    rows += [{"id": f"N{n}", "summary": f"{text} floor{n}"} for n, (text, _, _) in enumerate(TOPICS * 10)]
    headers = ["id", "summary", *columns]
    table = format_csv([headers, *([row.get(header) for header in headers] for row in rows)])
    store.load(write_file(store.path.parent / "desk.csv", table))


def get_top_values(store, task):
    return {record["about"]: record["value"] for record in store.review(task, limit=1000) if record["rank"] == 1}


def test_reviews_alone_do_not_replace_the_rules(store):
    load_desk(store, ["template"])
    store.complete("complexity")
    before = get_top_values(store, "complexity")
    for n in range(21):
        store.correct(f"N{n}", "high" if n else "low", "complexity")
    (outcome,) = store.complete("complexity")
    assert (outcome.card.method, outcome.card.calibrated) == ("rules", False)
    assert get_top_values(store, "complexity") == {f"N{n}": before[f"N{n}"] for n in range(21, 30)}
    with store.directory.open_snapshot() as snapshot:
        assert len(find_closed_tickets(snapshot)) == 90


@pytest.mark.parametrize(("task", "value"), [("complexity", "high"), ("template", "Move")])
def test_reviews_are_trained_on_but_not_measured_on(store, task, value):
    load_desk(store, ["hours", "template"])
    store.complete(task)
    before, metrics = get_top_values(store, task), store.evaluate(task, "learned")
    for n in range(9):
        store.correct(f"N{n}", value, task)
    store.complete(task)
    assert get_top_values(store, task) == {f"N{n}": before[f"N{n}"] for n in range(9, 30)}
    assert Counter(before.values())[value] == 10
    assert store.evaluate(task, "learned")[0]["mrr"] == metrics[0]["mrr"] == 1


def test_reviews_teach_a_new_template(store):
    load_desk(store, ["hours", "template"])
    rows = [
        ["id", "summary", "hours", "template"],
        *([f"F{n}", f"telefax prints blank pages {n}", "", ""] for n in range(6)),
    ]
    store.load(write_file(store.path.parent / "new.csv", format_csv(rows)))
    for n in range(5):
        store.correct(f"F{n}", "Legacy devices", "template")
    store.complete("template")
    assert get_top_values(store, "template")["F5"] == "Legacy devices"


def test_reviewed_label_is_never_held_out(store):
    models = (build_chain_graph(f"m{n}", f"Receive {n}", "Task 1", f"Check {n}", f"Ship {n}") for n in range(12))
    store.load(write_json_lines(store.path.parent / "models.jsonl", *models))
    for node in store.query("SELECT ?node { ?node rdfs:label 'Task 1' }")["node"][:3]:
        store.correct(node, "Weigh", "activity")
    with store.directory.open_snapshot() as snapshot:
        graphs = read_repository(snapshot).graphs
    assert sum("Weigh" in graph.names for graph in graphs) == 3
    held_out_names = {name for _, _, name in _sample_drafts(graphs, np.ones(len(graphs)), 1000, 0)}
    assert "Weigh" not in held_out_names
    assert {f"Check {n}" for n in range(12)} <= held_out_names
