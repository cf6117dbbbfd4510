"""`complete` recomputes only what is stale, and its result equals that of completing from scratch."""

import re
import subprocess
import sys

import pytest

from kgstore import KGStore
from kgstore.completion.registry import TASKS
from kgstore.jobs import local
from kgstore.jobs.update import run_update
from kgstore.predictions.invalidation import drop_run
from kgstore.predictions.model_store import drop_models
from support.commands import build_chain_graph, export_quads, write_json_lines

STEPS = ("Receive order", "Check stock", "Ship goods", "Send invoice")
RUN_SPECIFIC_QUAD = re.compile(r"startedAtTime|ontology#generation|graph:decisions")


def write_log(path, *cases):
    rows = (f"c{index},{step}\n" for index, steps in enumerate(cases) for step in steps)
    path.write_text("case,activity\n" + "".join(rows))
    return path


def write_tickets(path, first, count):
    topics = (("Printer jams", "Fix printer"), ("Password expired", "Reset password"))
    rows = [
        f"T{n},{topics[n % 2][0]} on floor {n % 7},{topics[n % 2][1] if n % 5 else ''}\n"
        for n in range(first, first + count)
    ]
    path.write_text("id,summary,template\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def completed_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("staleness")
    store = KGStore(directory / "store")
    store.load(
        write_json_lines(
            directory / "done.jsonl", *(build_chain_graph(f"m{n}", *STEPS, f"Archive {n}") for n in range(3))
        )
    )
    store.load(write_json_lines(directory / "open.jsonl", build_chain_graph("open", STEPS[0], None, STEPS[2])))
    store.load(write_log(directory / "orders.csv", *[STEPS] * 30, STEPS[:2]))
    store.load(write_log(directory / "alarms.csv", *[("m1", "m2", "m3")] * 5))
    store.load(write_tickets(directory / "tickets.csv", 0, 20))
    links = (
        f"<urn:x:m{n}> <urn:x:in> <urn:x:hall{n % 3}> .\n" * (n > 2)
        + f"<urn:x:m{n}> <urn:x:by> <urn:x:team{n % 3}> .\n"
        for n in range(30)
    )
    (directory / "plant.nt").write_text("".join(links))
    store.load(directory / "plant.nt")
    store.train("activity", "link", method="rules")
    store.complete()
    return store


@pytest.fixture
def writable_store(completed_store, tmp_path):
    return KGStore(tmp_path / "writable").restore(completed_store.path)


def export_comparable_quads(store):
    return {
        re.sub(r"/run/[^>]*", "/run", line)
        for line in export_quads(store, predictions=True)
        if not RUN_SPECIFIC_QUAD.search(line)
    }


def complete_and_verify(store, **options):
    """Run `complete`, and compare with a run from scratch. Return the retrained tasks and those with new runs."""
    outcomes = store.complete(**options)
    assert outcomes
    assert not any(task["stale"] for task in store.info()["tasks"])
    actual_quads, generation = export_comparable_quads(store), store.directory.read_current_id()
    assert not any(outcome.refitted or outcome.changes for outcome in store.complete(**options))
    assert store.directory.read_current_id() == generation
    fresh_store = KGStore(store.path.with_name(f"fresh{generation}")).restore(store.path)
    with fresh_store.directory.open_transaction("test") as transaction:
        for task in TASKS:
            drop_run(transaction, task)
            drop_models(transaction, task)
    assert not any(
        "graph:predictions" in line or "graph:inferred" in line for line in export_comparable_quads(fresh_store)
    )
    for outcome in outcomes:
        (fresh_outcome,) = fresh_store.complete(outcome.card.task, method=outcome.card.method, **options)
        assert (outcome.slots, outcome.predictions, outcome.inferred) == (
            fresh_outcome.slots,
            fresh_outcome.predictions,
            fresh_outcome.inferred,
        )
    assert export_comparable_quads(fresh_store) == actual_quads
    return {outcome.card.task for outcome in outcomes if outcome.refitted}, {
        outcome.card.task for outcome in outcomes if outcome.changes
    }


def get_stale_tasks(store):
    return {task["task"] for task in store.info()["tasks"] if task["stale"]}


def build_expected_changes(*tasks):
    """Return what `complete_and_verify` reports when exactly `tasks` are retrained and get a new run."""
    return set(tasks), set(tasks)


def test_complete_without_changes_imports_and_writes_nothing(writable_store):
    generation = writable_store.directory.read_current_id()
    path = str(writable_store.path)
    script = f"import sys, kgstore; kgstore.KGStore({path!r}).complete(); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    assert writable_store.directory.read_current_id() == generation


def test_load_recomputes_only_dependent_tasks(writable_store, tmp_path):
    writable_store.load(
        write_json_lines(tmp_path / "open.jsonl", build_chain_graph("open", STEPS[0], None, STEPS[2], None))
    )
    assert complete_and_verify(writable_store) == build_expected_changes("activity")
    writable_store.load(write_tickets(tmp_path / "tickets.csv", 20, 10))
    assert complete_and_verify(writable_store) == build_expected_changes("complexity", "template", "similar")
    writable_store.remove("open.jsonl")
    assert complete_and_verify(writable_store) == build_expected_changes("activity")


def test_link_model_depends_only_on_logs_about_its_entities(writable_store, tmp_path):
    writable_store.load(write_log(tmp_path / "orders.csv", *[STEPS] * 30, STEPS[:3], STEPS[:1]))
    assert get_stale_tasks(writable_store) == {"next-event"}
    writable_store.load(write_log(tmp_path / "visits.csv", ("Arrive", "Leave")))
    assert complete_and_verify(writable_store) == build_expected_changes("next-event")
    writable_store.load(write_log(tmp_path / "alarms.csv", *[("m1", "m2", "m3")] * 5, ("m2", "m1")))
    assert complete_and_verify(writable_store) == build_expected_changes("next-event", "link")


def test_log_that_changes_a_label_spelling_retrains_activity(writable_store, tmp_path):
    writable_store.load(write_log(tmp_path / "filing.csv", ("ARCHIVE 1", "Done")))
    assert complete_and_verify(writable_store) == build_expected_changes("activity", "next-event")


def test_link_model_depends_on_also_predicate(writable_store, tmp_path):
    writable_store.train("link", method="rules", also_predicate=["kg:followedBy"])
    writable_store.load(write_json_lines(tmp_path / "more.jsonl", build_chain_graph("more", "Hire", "Train")))
    assert get_stale_tasks(writable_store) == {"activity", "link"}


@pytest.mark.parametrize(
    ("update", "expected_stale", "expected_retrained"),
    [
        ("INSERT DATA { <urn:x:m0> <urn:x:in> <urn:x:hall0> }", {"link"}, {"link"}),
        ("INSERT DATA { <urn:x:m0> rdfs:comment 'Noisy' }", {"link"}, set()),
        ("INSERT { ?node kg:bounds '1 2 3 4' } WHERE { ?node kg:hasLabel [] ; kg:inProcess [] }", {"activity"}, set()),
        ("DELETE WHERE { ?node kg:followedBy ?next . ?next rdfs:label 'Archive 1' }", {"activity"}, {"activity"}),
    ],
)
def test_update_retrains_only_if_training_data_changes(writable_store, update, expected_stale, expected_retrained):
    list(local.run_sparql_job(writable_store.directory, run_update, update))
    assert get_stale_tasks(writable_store) == expected_stale
    assert complete_and_verify(writable_store)[0] == expected_retrained


def test_decisions_settings_and_rollback_recompute_only_what_they_affect(writable_store):
    completed_generation = writable_store.directory.read_current_id()
    top_prediction = writable_store.review("activity")[0]["prediction"]
    (decision,) = writable_store.reject(top_prediction)
    assert complete_and_verify(writable_store) == (set(), {"activity"})
    writable_store.undo(decision["decision"])
    assert complete_and_verify(writable_store) == (set(), {"activity"})
    writable_store.train("template", method="majority")
    assert complete_and_verify(writable_store) == (set(), {"template"})
    writable_store.rollback(completed_generation)
    assert not any(outcome.changes for outcome in writable_store.complete())
    writable_store.accept(top_prediction)
    assert complete_and_verify(writable_store) == build_expected_changes("activity")
    all_tasks = {task["task"] for task in writable_store.info()["tasks"]}
    assert complete_and_verify(writable_store, top=1, threshold=0.1) == (set(), all_tasks)
