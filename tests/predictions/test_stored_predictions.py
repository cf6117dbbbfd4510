"""The predictions that `complete` stores, and their replacement and invalidation."""

import shutil

import pytest

from kgstore import KGStore, NotTrainedError
from kgstore.mapping.vocabulary import INFERRED_GRAPH, KG, RDF
from kgstore.predictions import training
from kgstore.predictions.stored_predictions import StoredPredictions
from support.commands import build_chain_graph, export_quads, write_json_lines

STEPS = ("Receive order", "Check stock", "Ship goods")


@pytest.fixture
def small_store(store, tmp_path):
    for index in range(4):
        write_json_lines(
            tmp_path / "done" / f"{index}.jsonl",
            build_chain_graph(f"m{index}", *STEPS, f"End {index}", f"Bye {index}"),
        )
    store.load(
        tmp_path / "done",
        write_json_lines(tmp_path / "open.jsonl", build_chain_graph("open", STEPS[0], None, STEPS[2])),
    )
    store.complete("activity", method="rules")
    return store


def get_stored_iris(store, kind):
    with store.directory.open_snapshot() as snapshot:
        return {node.value for node in StoredPredictions(snapshot).get_subjects(RDF.type, kind)}


def test_each_unnamed_node_gets_ten_ranked_predictions(completed_models):
    with completed_models.directory.open_snapshot() as snapshot:
        stored = StoredPredictions(snapshot)
        nodes = {stored.get_value(node, RDF.subject) for node in stored.get_subjects(RDF.predicate, KG.hasLabel)}
        inferred = {
            (quad.subject.value, quad.object.value)
            for quad in snapshot.rdf.quads_for_pattern(None, KG.hasLabel, None, INFERRED_GRAPH)
        }
    assert len(nodes) == 7
    confident = set()
    for node in nodes:
        records = [
            record for record in completed_models.explain(node.value) if record["predicate"] == KG.hasLabel.value
        ]
        assert [record["rank"] for record in records] == list(range(1, 11))
        assert 0 < sum(record["confidence"] for record in records) <= 1.00001
        assert all(record["value"] in record["evidence"]["sentence"] for record in records)
        confident |= {(node.value, record["object"]) for record in records if record["confidence"] >= 0.5}
    assert inferred == confident != set()


def test_run_replaces_previous_run_and_preserves_facts(small_store):
    facts, (first_run,) = export_quads(small_store), get_stored_iris(small_store, KG.Run)
    (outcome,) = small_store.complete("activity", top=1)
    assert not outcome.refitted
    assert not any(first_run in line for line in export_quads(small_store, predictions=True))
    assert (
        len(get_stored_iris(small_store, KG.Prediction))
        == len(get_stored_iris(small_store, KG.Evidence))
        == outcome.predictions
    )
    assert export_quads(small_store) == facts


@pytest.mark.parametrize("change", ["filled", "subject removed", "precedents removed"])
def test_invalid_predictions_are_dropped_with_evidence_and_rules(change, small_store, tmp_path):
    assert get_stored_iris(small_store, KG.Prediction)
    if change == "filled":
        small_store.load(
            write_json_lines(tmp_path / "open.jsonl", build_chain_graph("open", STEPS[0], "Call customer", STEPS[2]))
        )
    else:
        small_store.remove("open.jsonl" if change == "subject removed" else "done")
    (run,) = get_stored_iris(small_store, KG.Run)
    remaining = export_quads(small_store, predictions=True) - export_quads(small_store)
    assert remaining
    assert all(line.startswith(f"<{run}") for line in remaining)


def test_unrelated_load_keeps_predictions_and_makes_model_stale(small_store, tmp_path):
    previous_predictions = get_stored_iris(small_store, KG.Prediction)
    small_store.load(write_json_lines(tmp_path / "other.jsonl", build_chain_graph("other", "Hire", "Train")))
    assert get_stored_iris(small_store, KG.Prediction) == previous_predictions
    assert small_store.info()["tasks"][0]["stale"]
    (outcome,) = small_store.complete()
    assert (outcome.refitted, outcome.card.method) == (True, "rules")
    assert not small_store.info()["tasks"][0]["stale"]


def test_removal_during_completion_succeeds_and_leaves_no_dangling_predictions(small_store, monkeypatch):
    materialise = training.materialise_run

    def materialise_then_remove(*arguments):
        run = materialise(*arguments)
        small_store.remove("open.jsonl")
        return run

    monkeypatch.setattr(training, "materialise_run", materialise_then_remove)
    small_store.complete(top=1)
    assert not any("/open-" in line for line in export_quads(small_store, predictions=True))


def test_model_with_few_facts_is_marked_uncalibrated(store, tmp_path):
    store.load(
        write_json_lines(tmp_path / "m.jsonl", build_chain_graph("a", *STEPS), build_chain_graph("b", STEPS[0], None))
    )
    store.complete()
    best = max(
        (store.explain(node)[0] for node in get_stored_iris(store, KG.Prediction)),
        key=lambda record: record["confidence"],
    )
    assert (best["value"], best["calibrated"]) == ("Check stock", False)


def test_training_without_labels_fails(store, tmp_path):
    store.load(write_json_lines(tmp_path / "m.jsonl", build_chain_graph("a", None, None)))
    with pytest.raises(NotTrainedError, match="nothing"):
        store.train("activity")


def test_models_hold_no_pickles_and_work_after_store_is_moved(completed_models, tmp_path):
    shutil.copytree(completed_models.path, tmp_path / "moved")
    assert {path.suffix for path in (tmp_path / "moved").glob("generations/*/*/models/*/*/*")} == {".npy", ".json"}
    frame = KGStore(tmp_path / "moved").predict("activity", build_chain_graph("d", "Pick goods", None), top=1)
    assert frame["value"].tolist() == ["Pack goods"]
