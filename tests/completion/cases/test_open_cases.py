"""Stored open cases in `next-event`: their silence, their process, their drift, and their linked tickets."""

import random
from datetime import datetime, timedelta

import pytest

from support.cases import assert_rules_reproduce_predictions_and_counts, load_log
from support.files import format_records_as_csv

START = datetime(2024, 1, 1)


def build_trace(activities, day, wait_hours=5, **columns):
    times = (START + timedelta(days=day, hours=wait_hours * step) for step in range(len(activities)))
    return [
        {"activity": name, "timestamp": time.isoformat(), **columns}
        for name, time in zip(activities, times, strict=True)
    ]


def complete_by_case(store, **settings):
    store.complete("next-event", method="rules", **settings)
    return store.query("case-next-events").set_index("id")


def test_long_silence_means_that_a_case_has_probably_ended(store):
    finished = [build_trace("abcz", 3 * index, 5 + index % 20) for index in range(150)]
    load_log(store, [build_trace("ab", 22), build_trace("ab", 448), *finished])
    results = complete_by_case(store)
    assert results.confidence["log0"] < 0.05 < 0.95 < results.confidence["log1"]
    assert results.evidence["log0"].startswith("The case has probably ended")
    assert "silent for 14 months" in results.evidence["log0"]
    live = store.query(f"SELECT (kgf:confidence(<{results.case['log0']}>, kg:nextActivity, 'c') AS ?value) {{}}")
    assert live.value[0] == pytest.approx(results.confidence["log0"], abs=1e-5)
    assert complete_by_case(store, rank_end=True).next.to_dict() == {
        "log1": "c",
        "log0": "urn:kgstore:ontology#EndOfCase",
    }


def test_long_wait_favours_the_slow_next_activity(store):
    finished = [build_trace("abrz", day, 200) if day % 3 == 0 else build_trace("abpz", day, 1) for day in range(150)]
    load_log(store, [build_trace("ab", 169, 1), *finished])
    results = complete_by_case(store)
    assert results.next["log0"] == "r" and results.evidence["log0"].startswith("The case has waited 3 days")


def test_silence_in_a_file_of_prefixes_is_ignored(store):
    load_log(store, [build_trace("abcz", 3 * index) for index in range(100)], "past")
    load_log(store, [build_trace("ab", 10 * index) for index in range(30)], "prefixes")
    assert complete_by_case(store).confidence.min() > 0.95


def test_overdue_newest_cases_may_be_truncated_or_abandoned(store):
    load_log(store, [build_trace("abcz" if index < 100 else "ab", 5 * index) for index in range(130)])
    results = complete_by_case(store)
    assert results.confidence["log100"] == pytest.approx(0.5, abs=0.05)
    assert "the export may lack their later events" in results.evidence["log100"]


def test_case_gets_only_activities_of_its_own_process(store):
    load_log(store, ["saxz"] * 60 + ["sa"], "sales")
    load_log(store, ["sayz"] * 20 + ["sa", "sq"], "repairs")
    results = complete_by_case(store)
    assert results.next[["sales60", "repairs20"]].tolist() == ["x", "y"]
    assert results.evidence["repairs20"].startswith("In 20 of 20 places")
    (answer,) = store.answers("next-event", [{"id": "new", "events": ["y", "q"]}], top=100)
    assert {prediction.value for prediction in answer.predictions} == set("sayzq")
    assert_rules_reproduce_predictions_and_counts(store)


@pytest.mark.parametrize("has_drift", [False, True])
def test_drift_is_reported_only_if_open_cases_differ(store, has_drift):
    rng = random.Random(0)
    traces = [build_trace(rng.choice(["abxz", "abxz", "abyz"]), day, resource=rng.choice("PQ")) for day in range(200)]
    traces += [build_trace("ab", 200, resource=rng.choice("RS" if has_drift else "PQ")) for _ in range(40)]
    load_log(store, traces)
    results = complete_by_case(store)
    assert results.evidence.str.contains("drift").all() == has_drift
    assert (results.confidence.max() < 0.55) == has_drift


def load_tickets(store, priorities, open_count):
    records = [
        {"Number": f"INC{index}", "Short description": "printer fails", "Priority": priority, "State": "Closed"}
        for index, priority in enumerate(priorities)
    ]
    for record in records[:open_count]:
        record["State"] = "In Progress"
    (path := store.path.parent / "tickets.csv").write_text(format_records_as_csv(records))
    store.load(path)


@pytest.mark.parametrize("case_count", [60, 200])  # the trees need 300 steps
def test_linked_ticket_predicts_the_next_step_and_keeps_its_case_running(store, case_count):
    rng = random.Random(0)
    priorities = ["Low", "High", *rng.choices(["Low", "High"], k=case_count)]
    traces = [
        build_trace("ab" if index < 2 else {"Low": "abwz", "High": "abrz"}[priority], index)
        for index, priority in enumerate(priorities)
    ]
    load_log(store, traces, "INC")
    load_log(store, ["pqz"] * 20 + ["p"], "other")
    load_tickets(store, priorities, open_count=2)
    (outcome,) = store.complete("next-event")
    results = store.query("case-next-events").set_index("id")
    assert "priority" in " ".join(outcome.quality["about"])
    assert results.next[["INC0", "INC1"]].tolist() == ["w", "r"] and results.confidence["INC0"] > 0.7
    assert results.evidence["INC0"].startswith("Its ticket INC0 has the priority Low;")
    assert_rules_reproduce_predictions_and_counts(store)

    inputs = [{"@id": "INC0", "Priority": "High"}, {"id": "new", "Priority": "Low", "events": traces[0]}]
    assert [answer.predictions[0].value for answer in store.answers("next-event", inputs)] == ["r", "w"]

    load_tickets(store, rng.choices(["Low", "High"], k=len(priorities)), open_count=0)
    (outcome,) = store.complete("next-event")
    assert outcome.refitted and "priority" not in " ".join(outcome.quality["about"])
    assert store.query("case-next-events").set_index("id").confidence["INC0"] < 0.1
