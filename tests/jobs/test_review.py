"""Review decisions on process models, across runs, reloads and rollbacks."""

import pytest
from pyoxigraph import NamedNode

from kgstore import KGStore
from kgstore.completion.prediction import Slot
from kgstore.errors import InputError
from kgstore.mapping.vocabulary import KG
from kgstore.predictions.online_inference import OnlinePredictor
from kgstore.predictions.online_metrics import read_online_metrics
from kgstore.sparql.writer import open_writer
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines

TRAINING_MODELS = [
    build_chain_graph(f"k{n}", "Receive order", step, f"Ship {n}")
    for n, step in enumerate(["Check stock"] * 3 + ["Bill"])
]


def load_draft(store, middle_label="Task 1", last_label="Archive"):
    draft = build_chain_graph("draft", "Receive order", middle_label, last_label)
    store.load(write_json_lines(store.path.parent / "draft.jsonl", draft), replace=True)


@pytest.fixture(scope="module")
def completed_store(tmp_path_factory):
    store = KGStore(tmp_path_factory.mktemp("review") / "store")
    store.load(write_json_lines(store.path.parent / "known.jsonl", *TRAINING_MODELS))
    load_draft(store)
    store.complete("activity", method="rules", threshold=0.3)
    return store


@pytest.fixture
def store(completed_store, tmp_path):
    return KGStore(tmp_path / "store").restore(completed_store.path)


def get_pending_labels(store):
    return {record["value"]: record for record in store.review(limit=100) if record["predicate"] == KG.hasLabel.value}


def get_label_values(store, node):
    with store.directory.open_snapshot() as snapshot:
        facts = [
            quad for quad in snapshot.iter_facts(NamedNode(node)) if quad.predicate.value.lower().endswith("label")
        ]
    return sorted(quad.object.value.rpartition("/")[2] for quad in facts)


def get_effects(store):
    return [decision["effect"] for decision in store.decisions()]


def test_accept_matches_a_load_and_undo_reverts_it(store, tmp_path):
    initial_quads = export_quads(store, predictions=True)
    prediction = get_pending_labels(store)["Check stock"]
    (decision,) = store.accept(prediction["prediction"])
    assert (decision["method"], decision["confidence"]) == ("rules", prediction["confidence"])
    assert get_pending_labels(store) == {}
    assert store.info()["tasks"][0]["stale"]

    reference_store = KGStore(tmp_path / "reference" / "store")
    reference_store.load(write_json_lines(tmp_path / "reference" / "known.jsonl", *TRAINING_MODELS))
    load_draft(reference_store, "Check stock")
    assert export_quads(store) == export_quads(reference_store)

    store.undo(decision["decision"])
    assert export_quads(store, predictions=True) == initial_quads
    assert store.decisions() == []


def test_correction_creates_a_label_and_undo_removes_it(store):
    initial_quads, prediction = export_quads(store, predictions=True), get_pending_labels(store)["Check stock"]
    decision = store.correct(prediction["prediction"], '  Count "all"\nthe stock ')
    assert (decision["verdict"], decision["instead_of"]) == ("corrected", prediction["object"])
    assert get_label_values(store, decision["object"]) == ['Count "all" the stock']
    store.undo(prediction["prediction"])
    assert export_quads(store, predictions=True) == initial_quads


def test_second_correction_replaces_the_first(store):
    node = get_pending_labels(store)["Bill"]["subject"]
    store.correct(node, "Weigh", "activity")
    second = store.correct(node, "Measure", "kg:hasLabel")
    assert (get_effects(store), get_label_values(store, node)) == (["applied", "replaced"], ["Measure", "measure"])
    store.undo(second["decision"])
    assert (get_effects(store), get_label_values(store, node)) == (["applied"], ["Weigh", "weigh"])
    store.undo(store.decisions()[0]["decision"])
    assert get_label_values(store, node) == ["Task 1"]


def test_rejected_triple_is_excluded_from_stored_and_online_predictions(store):
    prediction = get_pending_labels(store)["Check stock"]
    store.reject(prediction["prediction"])
    assert get_pending_labels(store)["Bill"]["rank"] == 1
    assert not any("inferred" in line and "checkstock" in line for line in export_quads(store, predictions=True))
    load_draft(store, last_label="File")
    store.complete("activity", top=1)
    assert list(get_pending_labels(store)) == ["Bill"]
    with store.directory.open_snapshot() as snapshot:
        ranking = OnlinePredictor(snapshot).rank_slot(Slot(NamedNode(prediction["subject"]), KG.hasLabel), 1)
    assert [candidate.value for candidate in ranking] == ["Bill"]
    store.undo(prediction["prediction"])
    store.complete("activity", top=1)
    assert list(get_pending_labels(store)) == ["Check stock"]


def test_effect_of_an_acceptance_depends_on_the_source(store):
    node = store.accept(get_pending_labels(store)["Check stock"]["prediction"])[0]["subject"]
    accepted = ["Check stock", "checkstock"]
    for middle_label, effect, expected in [
        ("Task 2", "applied", accepted),
        ("Bill", "overruled", ["Bill", "bill"]),
        (None, "applied", accepted),
        ("CHECK STOCK", "confirmed", ["CHECK STOCK", "checkstock"]),
        ("Task 3", "applied", accepted),
        ("Check stock", "confirmed", accepted),
    ]:
        load_draft(store, middle_label)
        assert (get_effects(store), get_label_values(store, node)) == ([effect], expected), middle_label
    store.undo(store.decisions()[0]["decision"])
    assert get_label_values(store, node) == accepted


def test_decision_is_dormant_while_its_subject_is_removed(store):
    node = store.correct(get_pending_labels(store)["Bill"]["prediction"], "Weigh")["subject"]
    store.remove("draft.jsonl")
    assert get_effects(store) == ["dormant"]
    assert not any(node in line or "weigh" in line for line in export_quads(store))
    load_draft(store)
    assert get_label_values(store, node) == ["Weigh", "weigh"]


def test_rollback_preserves_decisions_and_their_undoing(store):
    initial_generation, predictions = store.history()[-1]["id"], get_pending_labels(store)
    load_draft(store, last_label="File")
    node = store.correct(predictions["Bill"]["subject"], "Weigh", "activity")["subject"]
    review_generation = store.history()[-1]["id"]
    assert store.rollback() == initial_generation  # the load is undone, not the review
    assert get_label_values(store, node) == ["Weigh", "weigh"]
    assert get_pending_labels(store) == {}
    store.undo(store.decisions()[0]["decision"])
    assert get_pending_labels(store) == predictions
    store.rollback(review_generation)
    assert (store.decisions(), get_label_values(store, node)) == ([], ["Task 1"])


def test_deleting_an_accepted_triple_undoes_its_decision(store):
    node = store.accept(get_pending_labels(store)["Bill"]["prediction"])[0]["subject"]
    with open_writer(store.directory, "test") as writer:
        writer.remove_quads(list(writer.transaction.iter_facts(NamedNode(node), KG.hasLabel)))
    assert (store.decisions(), get_label_values(store, node)) == ([], ["Task 1"])


def test_invalid_input_is_reported_and_changes_nothing(store):
    history, predictions = store.history(), get_pending_labels(store)
    prediction, second_prediction = (predictions[name]["prediction"] for name in ("Check stock", "Bill"))
    node = predictions["Bill"]["subject"]
    for call, arguments, message in [
        (store.accept, [prediction, second_prediction], "only one"),
        (store.accept, [prediction, "urn:nothing"], "not a stored prediction"),
        (store.reject, ["no iri"], "not an IRI"),
        (store.undo, [prediction], "no decision"),
        (store.correct, [prediction, " "], "empty"),
        (store.correct, [prediction, "Task 7"], "placeholder"),
        (store.correct, [prediction, "x" * 1001], "at most"),
        (store.correct, [node, "high", "complexity"], "not a stored ticket"),
        (store.correct, [node, "x", "kg:inProcess"], "cannot be set"),
        (store.correct, [node[:-1] + "0", "Other", "activity"], "already has the value “Receive order”"),
        (store.review, [None, 0.9, 0.1], "from 0 to 1"),
    ]:
        with pytest.raises(InputError, match=message):
            call(*arguments)
    assert store.history() == history


@pytest.mark.parametrize(("loaded_label", "correct_count"), [("check STOCK", 1), ("Bill", 0)])
def test_online_metrics_count_a_filled_slot_once(store, loaded_label, correct_count):
    confidence = get_pending_labels(store)["Check stock"]["confidence"]
    load_draft(store, loaded_label)
    load_draft(store, loaded_label, "File")
    with store.directory.open_snapshot() as snapshot:
        total = read_online_metrics(snapshot, "activity").total
    assert (total.count, total.correct_count, total.expected_correct_count) == (1, correct_count, confidence)


def test_online_metrics_count_sources_but_not_reviews(store):
    store.accept(get_pending_labels(store)["Check stock"]["prediction"])
    with store.directory.open_snapshot() as snapshot:
        assert read_online_metrics(snapshot, "activity").total.count == 0
    load_draft(store, "Bill")
    assert "checked against data loaded since: 0 of 1 " in run_kgstore("complete", "activity", store=store).stdout


def test_run_reports_new_and_changed_slots(store):
    store.reject(get_pending_labels(store)["Check stock"]["prediction"])
    store.load(
        write_json_lines(store.path.parent / "more.jsonl", build_chain_graph("more", "Receive order", None, "Pay"))
    )
    (outcome,) = store.complete("activity")
    assert (outcome.changes.new_slot_count, outcome.changes.changed_slot_count) == (1, 0)
    approvals = (build_chain_graph(f"b{n}", "Receive order", "Approve", "Ship") for n in range(9))
    store.load(write_json_lines(store.path.parent / "approvals.jsonl", *approvals))
    (outcome,) = store.complete("activity")
    assert outcome.changes.changed_slot_count == 1


def test_review_commands(store):
    prediction = get_pending_labels(store)["Check stock"]["prediction"]
    assert prediction in run_kgstore("review", "activity", "--min", 0.3, store=store).stdout
    assert "Set “Weigh” for a task in draft" in run_kgstore("correct", prediction, "Weigh", store=store).stdout
    assert "corrected" in run_kgstore("review", "--decided", store=store).stdout
    run_kgstore("undo", prediction, store=store)
    run_kgstore("reject", prediction, store=store)
    assert [decision["verdict"] for decision in store.decisions()] == ["rejected"]
