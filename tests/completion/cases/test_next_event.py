"""The task `next-event`, with both of its methods."""

import json
import random

import pytest

from kgstore import InputError, KGStore
from support.cases import assert_rules_reproduce_predictions_and_counts, format_log_csv, load_log
from support.commands import run_kgstore

METHODS = ["ranker", "rules"]


@pytest.fixture(scope="module")
def order_store(tmp_path_factory, sample_data):
    store = KGStore(tmp_path_factory.mktemp("orders") / "store")
    store.load(sample_data / "orders")
    store.train("next-event", method="rules")
    store.complete("next-event", method="ranker")
    return store


def predict_next_events(store, *traces, **options):
    return list(store.answers("next-event", format_log_csv(traces).encode(), **options))


def complete_running_cases(store, **settings):
    store.complete("next-event", **settings)
    results = store.query("case-next-events")
    return dict(zip(results.id, results.next, strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_rules_of_random_logs_reproduce_predictions_and_counts(store, seed):
    rng = random.Random(seed)
    traces = [rng.choices(["a", "A", "b", "c", '"?"'], k=rng.randint(1, 6)) for _ in range(40)]
    load_log(store, [trace + ["z"] * (rng.random() < 0.8) for trace in traces])
    store.complete("next-event", method="rules", end_activity=["z"], rank_end=bool(seed % 2))
    assert_rules_reproduce_predictions_and_counts(store)


def test_rules_handle_events_shared_by_several_objects(store, tmp_path):
    events = [
        {
            "id": f"{order}-{step}",
            "type": activity,
            "time": f"2025-01-{order + 1:02d}T0{step}:00:00Z",
            "relationships": [{"objectId": f"{kind}{order}", "qualifier": ""} for kind in kinds],
        }
        for order in range(12)
        for step, (activity, kinds) in enumerate([("Place", "oi"), ("Pick", "i"), ("Pay", "o"), ("Close", "oi")])
        if order or step < 2
    ]
    objects = [{"id": f"{kind}{order}", "type": kind} for kind in "oi" for order in range(12)]
    log = {"objectTypes": [], "eventTypes": [], "objects": objects, "events": events}
    (tmp_path / "log.jsonocel").write_text(json.dumps(log))
    store.load(tmp_path / "log.jsonocel")
    assert complete_running_cases(store).keys() == {"o0", "i0"}
    assert_rules_reproduce_predictions_and_counts(store)


def test_long_suffix_dominates_and_unknown_suffix_backs_off(store):
    load_log(store, ["axbz"] * 30 + ["cxdz"] * 20)
    answers = predict_next_events(store, "cx", "ax", "qx", "q", method="rules")
    assert [answer.predictions[0].value for answer in answers[:3]] == ["d", "b", "b"]
    top_prediction = answers[0].predictions[0]
    assert top_prediction.confidence > 0.9 > answers[2].predictions[0].confidence
    assert top_prediction.evidence.sentence.startswith("In 20 of 20 places where a case began with “c” → “x”")
    assert answers[3].predictions[0].confidence < 0.5


def test_end_of_case_lowers_confidence_and_is_ranked_with_rank_end(store):
    load_log(store, ["abz"] * 40 + ["abzbz"] * 4)
    ended, running = predict_next_events(store, "abz", "ab")
    assert ended.predictions[0].value == "b" and ended.notes["ended"] == pytest.approx(0.9, abs=0.05)
    assert ended.predictions[0].confidence <= 1 - ended.notes["ended"]
    assert running.notes["ended"] < 0.02
    assert predict_next_events(store, "abz", rank_end=True)[0].predictions[0].value == "(end of case)"


def test_running_case_is_completed_and_not_counted_as_ended(store):
    load_log(store, ["abz"] * 30 + ["ab"] * 30)
    assert complete_running_cases(store, end_activity=["Z"]) == {f"log{index}": "z" for index in range(30, 60)}
    assert predict_next_events(store, "ab")[0].notes["ended"] < 0.02
    with pytest.raises(InputError, match="no stored event has the activity 'y'"):
        store.train("next-event", end_activity=["y"])


def test_case_that_stops_at_a_rare_activity_is_running_by_default(store):
    load_log(store, ["abcz"] * 30 + ["aby"] * 3 + ["ab"], "past")
    assert complete_running_cases(store) == {"past33": "c"}
    load_log(store, ["abc"] * 20, "now")  # all of its cases stop at one activity
    load_log(store, ["pq"] * 5, "other")
    assert complete_running_cases(store).keys() == {"past33", *(f"now{index}" for index in range(20))}
    assert "other0" not in complete_running_cases(store, end_activity=["z"])


def test_prediction_is_dropped_when_its_case_continues(store):
    load_log(store, ["abz"] * 20 + ["a"])
    assert complete_running_cases(store) == {"log20": "b"}
    load_log(store, ["abz"] * 20 + ["ab"])
    assert store.query("case-next-events").empty


@pytest.mark.parametrize("column", ["resource", "case:amount", "timestamp"])
def test_ranker_uses_resources_attributes_and_times(store, column):
    rng = random.Random(0)

    def build_case(is_special):
        day = f"2025-03-{rng.randint(10, 28)}"
        values = {
            "resource": ["Ann", "Bo" if is_special else "Cy"],
            "case:amount": [rng.randint(1, 500) + 500 * is_special] * 2,
            "timestamp": [f"{day}T0{(hour := rng.randint(0, 9))}:00:00", f"{day}T{hour + 9 * is_special:02d}:05:00"],
        }[column]
        activities = ["a", "b", "x" if is_special else "y", "z"]
        return [{"activity": name, column: values[min(step, 1)]} for step, name in enumerate(activities)]

    load_log(store, [build_case(index % 2) for index in range(200)])
    top_predictions = [
        answer.predictions[0]
        for answer in predict_next_events(store, *(build_case(index % 2)[:2] for index in range(10)))
    ]
    assert [top_prediction.value for top_prediction in top_predictions] == ["y", "x"] * 5
    reason = {"resource": "from “Bo”", "case:amount": "with a similar value", "timestamp": "after a similar"}
    assert top_predictions[1].evidence.sentence.startswith(f"Where “b” came {reason[column]}")


@pytest.mark.parametrize("method", METHODS)
def test_answer_is_independent_of_batch(order_store, sample_data, method):
    header, *rows = (sample_data / "orders" / "orders.csv").read_text().splitlines()
    cases = [[row for row in rows if row.startswith(f"SO-100{length},")][:length] for length in range(1, 7)]

    def serialize_answers(selected_cases):
        content = "\n".join([header, *(row for case in selected_cases for row in case)]).encode()
        return [answer.as_json(explain=True) for answer in order_store.answers("next-event", content, method)]

    assert all(cases)
    assert serialize_answers(cases) == [serialize_answers([case])[0] for case in cases]


def test_empty_case_gets_an_error_and_others_are_answered(order_store):
    lines = '{"id": "empty", "events": []}\n{"id": "good", "events": ["Enter order", "Check stock"]}\n'
    output = run_kgstore("predict", "next-event", "-", "--format", "jsonl", store=order_store, input=lines).stdout
    empty, good = map(json.loads, output.splitlines())
    assert empty["error"] == "the case has no events"
    assert good["predictions"][0]["value"] == "Reserve goods" and good["ended"] < 0.01


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("traces", [["a"], ["ab"], ["a", "b"]])
def test_tiny_log_is_predicted_without_calibration(store, method, traces):
    load_log(store, traces)
    (outcome,) = store.complete("next-event", method=method)
    assert not outcome.card.calibrated
    (answer,) = predict_next_events(store, "a")
    assert sum(prediction.confidence for prediction in answer.predictions) == pytest.approx(1 - answer.notes["ended"])


def test_stored_and_online_confidences_agree(order_store):
    results = order_store.query("""SELECT ?stored (kgf:confidence(?case, kg:nextActivity, ?next) AS ?live) {
        GRAPH <urn:kgstore:graph:predictions> { ?p rdf:subject ?case ; rdf:object ?next ; kg:confidence ?stored } }""")
    assert len(results) > 20 and results.live.tolist() == pytest.approx(results.stored.tolist(), abs=1e-5)


def test_ranker_beats_rules_and_is_calibrated_on_real_log(store, shared_data):
    directory = shared_data / "next-event" / "helpdesk"
    store.load(directory / "train.csv.gz")
    ranker, rules = store.evaluate("next-event", METHODS, directory / "test.csv.gz", directory / "answers.jsonl.gz")
    assert ranker["hits@1"] >= 0.83 > rules["hits@1"] > 0.8
    assert max(ranker["ece"], rules["ece"]) <= 0.05
