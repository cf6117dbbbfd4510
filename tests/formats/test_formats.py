"""The archived store of every format opens with all its content, answers queries, and can be written to."""

import json
from types import SimpleNamespace

import pytest

from kgstore.store.layout import FORMAT_VERSION, MANIFEST_FILE
from support.commands import export_quads
from support.formats import (
    RETRAINED_TASKS,
    TASK_INPUTS,
    build_sample_store,
    extract_archive,
    get_stale_tasks,
    predict_top_answers,
)
from support.server import start_server


@pytest.fixture(params=range(1, FORMAT_VERSION + 1), ids="format{}".format)
def archive(request, tmp_path):
    store, expectations = extract_archive(request.param, tmp_path)
    retrained_tasks = RETRAINED_TASKS.get(request.param, set())
    return SimpleNamespace(store=store, sources=tmp_path / "sources", retrained_tasks=retrained_tasks, **expectations)


def assert_records_include(actual_records, expected_records):
    """A later version may add keys to a record."""
    assert expected_records
    for actual, expected in zip(actual_records, expected_records, strict=True):
        assert actual.items() >= expected.items()


def iter_key_paths(value, path):
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from iter_key_paths(item, f"{path} {key}")
    elif isinstance(value, list):
        for item in value:
            yield from iter_key_paths(item, f"{path} *")


def collect_stored_names(store):
    """Return the file names of the current generation, and the key paths of its manifest and its models' JSON files."""
    with store.directory.open_snapshot() as snapshot:
        names = {path.name for path in snapshot.path.iterdir()}
        names.update(f"manifest {key}" for key in json.loads((snapshot.path / MANIFEST_FILE).read_bytes()))
        for path in snapshot.artifact_directory.rglob("*"):
            name = path.relative_to(snapshot.artifact_directory).as_posix()
            if path.match("models/*/*/*.json"):
                names.update(iter_key_paths(json.loads(path.read_bytes()), name))
            elif not path.match("packs/*"):  # their names are random
                names.add(name)
    return names


def test_archived_store_preserves_facts_predictions_history_and_decisions(archive):
    assert export_quads(archive.store) == set(archive.facts)
    assert export_quads(archive.store, predictions=True) == set(archive.all) > set(archive.facts)
    assert_records_include([archive.store.info()["counts"]], [archive.counts])
    assert_records_include(archive.store.history(), archive.history)
    assert_records_include(archive.store.decisions(), archive.decisions)
    assert archive.store.validate().valid


def test_archived_models_are_converted_or_retrained_once(archive, caplog):
    def read_predictions():
        return {quad for quad in export_quads(archive.store, predictions=True) if "graph:predictions>" in quad}

    assert archive.answers.keys() == TASK_INPUTS.keys()
    assert get_stale_tasks(archive.store) == archive.retrained_tasks
    stored_predictions = read_predictions()
    for task, (value, confidence, evidence) in predict_top_answers(archive.store, archive.answers).items():
        assert evidence
        if task not in archive.retrained_tasks:
            assert (value, confidence) == pytest.approx(tuple(archive.answers[task][:2]), abs=1e-4)
    assert not get_stale_tasks(archive.store)
    assert stored_predictions and read_predictions() == stored_predictions
    caplog.set_level("INFO", "kgstore")
    caplog.clear()
    predict_top_answers(archive.store, archive.answers)
    assert "Training" not in caplog.text
    assert next(archive.store.answers("link", TASK_INPUTS["link"], method="transe")).predictions


def test_fresh_store_has_the_stored_names_of_its_format(tmp_path):
    """A difference means that a file, an array or a key was renamed without a new format and a migration."""
    names = collect_stored_names(extract_archive(FORMAT_VERSION, tmp_path / "archive")[0])
    assert any(name.endswith(".npy") for name in names)
    assert collect_stored_names(build_sample_store(tmp_path / "fresh")) == names


def test_archived_store_is_served(archive):
    prediction = archive.store.review(limit=1)[0]["prediction"]
    with start_server(archive.store) as server:
        rows = server.select("SELECT (COUNT(*) AS ?n) { ?ticket a kg:Ticket }")
        assert rows == [{"n": str(archive.counts["tickets"])}]
        assert server.get("/").status_code == 200
        assert server.get("/resource", params={"iri": prediction}).status_code == 200


def test_archived_store_preserves_sources_load_options_and_tombstones(archive):
    summaries = [archive.store.load(source) for source in archive.sources.iterdir()]
    assert summaries and all(summary.unchanged and not summary.added + summary.changed for summary in summaries)
    for name in ("orders/orders.csv", "tickets/tickets.csv", "notes.trig"):
        with (archive.sources / name).open("a") as file:
            file.write("\n")
        assert archive.store.load(archive.sources / name.partition("/")[0]).record_counts  # it was read again
    facts = export_quads(archive.store)
    assert {quad for quad in facts if "_:" not in quad} == {quad for quad in archive.facts if "_:" not in quad}
    assert len(facts) == len(archive.facts)


def test_archived_store_can_be_rolled_back_completed_and_emptied(archive):
    archive.store.remove("models")
    archive.store.rollback(archive.history[-2]["id"])
    assert export_quads(archive.store) == set(archive.facts)
    assert {outcome.card.task for outcome in archive.store.complete()} >= set(archive.answers)
    archive.store.undo(*(decision["decision"] for decision in archive.decisions))
    archive.store.remove(*{collection["name"] for collection in archive.store.info()["collections"]})
    assert export_quads(archive.store) == set()
