"""The method `ranker`, on the sample models and on edge cases of repositories and drafts."""

import json
import shutil

import pytest

from support.commands import build_chain_graph, write_json_lines


def predict_labels(store, draft, **options):
    """Return the predictions for `draft`, after checking the invariants of a ranking."""
    frame = store.predict("activity", draft, explain=True, **options).dropna(subset="value")
    assert len(frame)
    assert frame["evidence"].str.endswith(".").all()
    assert frame["confidence"].is_monotonic_decreasing
    assert frame["confidence"].sum() <= 1 + 1e-5
    return frame


def predict_top_label(store, *names, **options):
    """Return the first prediction for the chain of `names`, in which None is the target."""
    return predict_labels(store, build_chain_graph("draft", *names), **options).iloc[0]


def test_unseen_labels_are_matched_by_ngram_similarity(completed_models):
    prediction = predict_top_label(completed_models, "checking the stock", "picking of goods", None)
    assert prediction["value"] == "Pack goods"
    assert "(like “picking of goods” here)" in prediction["evidence"]
    assert "Found in “Order to cash" in prediction["evidence"]


def test_successor_of_target_determines_prediction(completed_models):
    assert predict_top_label(completed_models, None, "Pack goods")["value"] == "Pick goods"
    assert predict_top_label(completed_models, None, "Inspect goods")["value"] == "Receive goods"
    assert predict_top_label(completed_models, "Pick goods", None, "Ship goods")["confidence"] > 0.6


def test_empty_draft_gets_start_activities(completed_models):
    start_activities = completed_models.query("""SELECT DISTINCT ?name {
        ?step kg:hasLabel/skos:prefLabel ?name FILTER NOT EXISTS { [] kg:followedBy ?step } }""")
    frame = predict_labels(completed_models, {"id": "draft", "nodes": {}, "edges": []}, top=3)
    assert len(frame) == 3
    assert set(frame["value"]) <= set(start_activities["name"])


def test_label_is_composed_for_unseen_business_object(completed_models):
    frame = predict_labels(completed_models, build_chain_graph("draft", "Create waybill", None))
    (evidence,) = frame[frame["value"] == "Send waybill"]["evidence"]
    assert evidence.startswith("“Send waybill” is composed from “Create waybill”")


@pytest.mark.parametrize(
    "names",
    [
        ("Receive order", "Check stock", "Ship goods"),
        ("注文を受ける", "在庫を確認する", "商品を発送する"),
        ("Принять заказ", "Проверить склад", "Отправить товар"),
    ],
)
def test_single_model_is_sufficient_in_any_language(names, store, tmp_path):
    store.load(write_json_lines(tmp_path / "models.jsonl", build_chain_graph("model", *names)))
    (outcome,) = store.complete("activity")
    assert not outcome.card.calibrated
    assert predict_top_label(store, names[0], names[1][:-1], None)["value"] == names[2]


def test_duplicate_models_do_not_inflate_confidence(writable_models, sample_data, tmp_path):
    drafts = [
        build_chain_graph("a", "Pick goods", None),
        build_chain_graph("b", "Assess risk", None, "Approve change"),
        build_chain_graph("c", None),
    ]
    expected = writable_models.predict("activity", drafts, top=1)
    assert expected["value"].count() == len(drafts)
    for copy_number in range(4):
        writable_models.load(
            shutil.copytree(sample_data / "models", tmp_path / f"copy{copy_number}"), name=f"copy{copy_number}"
        )
    writable_models.train("activity")
    actual = writable_models.predict("activity", drafts, top=1)
    assert actual["value"].tolist() == expected["value"].tolist()
    assert actual["confidence"].tolist() == pytest.approx(expected["confidence"].tolist(), abs=0.02)


@pytest.mark.parametrize("method", ["ranker", "rules"])
def test_revisions_of_one_model_count_once(method, store, tmp_path):
    shared_names = ["Open", "Plan", "Fund", "Staff", "Equip", "Train", "Audit", "Decide"]
    revisions = [build_chain_graph(letter, f"Note {letter}", *shared_names, "Escalate") for letter in "xyzuvw"]
    unrelated_models = [
        build_chain_graph(noun, f"{noun} arrives", "Decide", "Archive") for noun in ("Letter", "Fax", "Claim")
    ]
    store.load(write_json_lines(tmp_path / "models.jsonl", *revisions, *unrelated_models))
    assert predict_top_label(store, "Decide", None, method=method)["value"] == "Archive"


def test_only_invalid_drafts_get_errors(completed_models):
    drafts = [
        {"id": "no target", "nodes": {"a": "Pick goods"}, "edges": []},
        {"id": "missing node", "nodes": {"a": None}, "edges": [["a", "z"]], "target": "a"},
        {"id": "wrong target", "nodes": {"a": None}, "edges": [], "target": "z"},
        {"id": "cycle", "nodes": dict.fromkeys("abc"), "edges": [["a", "b"], ["b", "c"], ["c", "a"]], "target": "a"},
        {"id": "loop", "nodes": {"a": "Pick goods", "b": None}, "edges": [["a", "b"], ["b", "b"], ["b", "a"]]},
        build_chain_graph("long", *(f"Step {number} " * 50 for number in range(3000)), "Pick goods", None),
        build_chain_graph("placeholder", "Pick goods", "Task 1"),
    ]
    answers = list(completed_models.answers("activity", "\n".join(map(json.dumps, drafts)).encode()))
    assert len(answers) == len(drafts)
    errors = {answer.id: answer.error for answer in answers if not answer.predictions}
    assert errors.keys() == {"no target", "missing node", "wrong target"}
    assert '"target"' in errors["no target"]
    assert "'z'" in errors["missing node"]


@pytest.mark.parametrize("method", ["ranker", "rules"])
def test_answers_do_not_depend_on_input_order(method, completed_models):
    drafts = [
        build_chain_graph("a", "Pick goods", None),
        build_chain_graph("b", "Brand new step", None),
        build_chain_graph("c", "Brand new step", "X", None),
    ]
    answers, reversed_answers = (
        [answer.as_json(True) for answer in completed_models.answers("activity", inputs, method=method)]
        for inputs in (drafts, drafts[::-1])
    )
    assert answers == reversed_answers[::-1]
    assert answers[0]["predictions"]
