"""The task `connector`, with both of its methods."""

import json

import pandas as pd
import pytest

from kgstore import KGStore
from kgstore.errors import NotTrainedError
from support.cases import format_log_csv, load_log
from support.commands import run_kgstore

METHODS = ["ranker", "alignment"]


@pytest.fixture(scope="module")
def recording_store(tmp_path_factory, sample_data):
    """The sample recordings, with both methods trained and the ranker served."""
    store = KGStore(tmp_path_factory.mktemp("recordings") / "store")
    store.load(sample_data / "recordings")
    store.train("connector", method="alignment")
    store.complete("connector", method="ranker")
    return store


@pytest.fixture(scope="module")
def new_recordings(sample_data):
    return pd.read_csv(sample_data / "recordings" / "new.csv")


def predict_connectors(store, table, **options):
    content = table.to_csv(index=False) if isinstance(table, pd.DataFrame) else format_log_csv(table)
    return {answer.id: answer for answer in store.answers("connector", content.encode(), **options)}


def label_steps(trace, connector):
    return [{"activity": activity, "connector": connector} for activity in trace]


def test_shortlist_has_exactly_the_connectors_of_each_recording(recording_store):
    shown = recording_store.query("case-connectors").groupby("id").connector.agg(set).to_dict()
    assert shown == {
        "new-01": {"Mail"},
        "new-02": {"Spreadsheet", "Approvals"},
        "new-03": {"Calendar"},
        "new-04": {"File share", "Mail"},
        "new-05": {"Task board"},
    }


def test_recording_is_segmented_by_connector(recording_store, new_recordings):
    answers = predict_connectors(recording_store, new_recordings)
    assert answers["new-02"].as_json(explain=False)["stretches"] == [
        {"first": 1, "last": 5, "connector": "Spreadsheet"},
        {"first": 6, "last": 9, "connector": "Approvals"},
    ]
    assert [segment["connector"] for segment in answers["new-03"].notes["stretches"]] == [None, "Calendar"]
    table = run_kgstore(
        "predict", "connector", "-", store=recording_store, input=new_recordings.to_csv(index=False)
    ).stdout
    assert "1 to 5: Spreadsheet; 6 to 9: Approvals" in table


def test_unknown_connector_gets_low_confidences(store, sample_data, tmp_path):
    table = pd.read_csv(sample_data / "recordings" / "labelled.csv")
    max_confidences = {}
    for connector, rows in table.groupby("connector"):
        table.drop(rows.index).to_csv(tmp_path / "others.csv", index=False)
        store.load(tmp_path / "others.csv", replace=True)
        max_confidences[connector] = max(
            answer.predictions[0].confidence for answer in predict_connectors(store, rows).values()
        )
    assert len(max_confidences) == 6
    del max_confidences["Calendar"]  # its recordings fill cells and save, so they resemble those of "Spreadsheet"
    assert max(max_confidences.values()) < 0.5


def test_unseen_activity_names_are_classified_by_text(recording_store, new_recordings):
    first = predict_connectors(
        recording_store, new_recordings.assign(activity=[f"Schritt {row}" for row in new_recordings.index])
    )["new-05"].predictions[0]
    assert first.value == "Task board" and first.confidence > 0.8


def test_evidence_cites_own_steps_and_recordings_with_same_label(recording_store):
    where = "GRAPH <urn:kgstore:graph:predictions> { ?p rdf:subject ?case ; rdf:object ?connector ; kg:evidence ?why ."
    for predicate, condition in (("grounding", "kg:inCase ?case"), ("precedent", "kg:automatedBy ?connector")):
        cited = f"{where} ?why kg:shortlisted true ; kg:{predicate} ?cited }}"
        results = recording_store.query(f"SELECT ?holds {{ {cited} BIND (EXISTS {{ ?cited {condition} }} AS ?holds) }}")
        assert len(results) > 14 and results.holds.all()


@pytest.mark.parametrize("method", METHODS)
def test_answer_is_independent_of_input_labels_and_batch(recording_store, new_recordings, method):
    batch_answers = predict_connectors(recording_store, new_recordings, method=method)
    assert len(batch_answers) == 6
    for name, rows in new_recordings.groupby("case"):
        single_answer = predict_connectors(
            recording_store, rows.assign(connector="Calendar", hint="Calendar"), method=method
        )[name]
        assert single_answer.as_json(explain=True) == batch_answers[name].as_json(explain=True)


@pytest.mark.parametrize("method", METHODS)
def test_empty_and_overlong_recordings_get_errors(recording_store, method):
    lines = [{"id": "empty", "events": []}, {"id": "long", "events": ["Click"] * 20_001}, {"events": ["Click"]}]
    empty, long, short = recording_store.answers("connector", lines, method)
    assert empty.error == "the case has no events" and "from 1 to 20,000 steps" in long.error
    assert len(short.predictions) == 6 and short.predictions[0].confidence < 0.5


def test_alignment_models_are_stored_apart_from_facts(store):
    mixed_recording = label_steps("abc", "Mail") + label_steps("q", "") + label_steps("xy", "Chat")
    load_log(store, [mixed_recording, label_steps("abc", "mail"), label_steps("aqc", "")])
    store.complete("connector", method="alignment")
    models = store.query("log-models")
    assert models.iloc[:, 1:8].values.tolist() == [[1, 3, 4, 2, 2, 1, 1], [2, 4, 6, 3, 3, 1, 1]]
    assert not store.query("ASK { ?model a kg:ProcessModel }")
    with pytest.raises(NotTrainedError):
        store.train("activity")

    (best,) = store.query("""SELECT ?fitness ?moves ?text (kgf:conformance(?case, ?model) AS ?live) {
        GRAPH <urn:kgstore:graph:predictions> { ?p kg:rank 1 ; rdf:subject ?case ; kg:evidence ?why .
        ?why kg:fitness ?fitness ; kg:moves ?moves ; kg:alignedWith ?model ; rdfs:comment ?text } }""").itertuples()
    assert best.fitness == best.live == pytest.approx(1 - 2 / 6)
    moves = [(move["move"], move["activity"]) for move in json.loads(best.moves)]
    assert sorted(moves) == [("both", "a"), ("both", "c"), ("log", "q"), ("model", "b")]
    assert "only in the case: “q”" in best.text and "only in the model: “b”" in best.text


def test_noise_setting_changes_discovered_models(store):
    load_log(store, [label_steps("abc", "Mail")] * 30 + [label_steps("ac", "Mail")])
    fitness = []
    for noise in (0.1, 0):
        store.train("connector", method="alignment", noise=noise)
        fitness.append(store.query("log-models").fitness[0])
    assert fitness[0] < fitness[1] == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("others", [[], [label_steps(["Open sheet", "Add row"], "Sheets")] * 2])
def test_connector_with_one_recording_is_predicted(store, method, others):
    load_log(store, [label_steps(["Open inbox", "Write message", "Send"], "Mail"), *others])
    (outcome,) = store.train("connector", method=method)
    known_answer, unknown_answer = predict_connectors(
        store, [["Open inbox", "Write message", "Send"], ["Play music"]]
    ).values()
    assert not outcome.card.calibrated
    assert known_answer.predictions[0].value == "Mail" and known_answer.predictions[0].confidence > 0.5
    assert unknown_answer.predictions[0].confidence < 0.2


def test_training_without_labels_names_the_missing_column(store):
    load_log(store, [label_steps("abc", "")])
    with pytest.raises(NotTrainedError, match="logs with a connector column"):
        store.train("connector")


def test_log_without_recordings_gets_no_predictions(store):
    load_log(store, [label_steps("abc", "Mail"), label_steps("xy", "Chat")], "labelled")
    load_log(store, ["abc"], "recorded")
    load_log(store, [["Order", "Pay"]], "orders")
    store.complete("connector")
    assert store.query("case-connectors").id.tolist() == ["recorded0"]


def test_original_dataset_loads_without_options(store, shared_data):
    store.load(shared_data / "connectors" / "recordings.csv.gz")
    (outcome,) = store.complete("connector")
    assert outcome.card.calibrated and outcome.slots.total() == 50
    assert len(store.query("SELECT * { ?connector a kg:Connector }")) == 10


def test_accuracy_on_published_split(store, shared_data):
    directory = shared_data / "connectors" / "paper"
    store.load(directory / "train.csv.gz")
    ranker, alignment = store.evaluate("connector", METHODS, directory / "test.csv.gz", directory / "answers.jsonl.gz")
    assert ranker["hits@1"] > 0.9
    mean_confidence = sum(bin_["count"] * bin_["confidence"] for bin_ in ranker["reliability"]) / ranker["questions"]
    assert mean_confidence == pytest.approx(ranker["hits@1"], abs=0.08)
    assert (alignment["hits@1"], alignment["hits@3"]) == pytest.approx((19 / 49, 33 / 49))  # as with pm4py
