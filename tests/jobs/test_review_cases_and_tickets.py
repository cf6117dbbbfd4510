"""Review decisions and online metrics for cases and tickets."""

import re

import pytest

from kgstore.errors import InputError, StoreError
from kgstore.predictions.online_metrics import read_online_metrics
from support.commands import export_quads, run_kgstore

HEADER = "id,summary,status,hours,template\n"
CLOSED_TICKETS = "".join(
    f"T{n},{text},Closed,{hours},{template}\n"
    for n, (text, hours, template) in enumerate(
        [("reset my password", 0.5, "Reset"), ("printer is jammed", 2, "Printer"), ("migrate the server", 9, "Move")]
        * 4
    )
)


def load_csv(store, name, content):
    (path := store.path.parent / name).write_text(content)
    store.load(path, replace=name == "log.csv")


def load_log(store, running_trace):
    cases = {f"c{n}": "ABCD" for n in range(6)} | {"open": running_trace}
    rows = [f"{case},{step},2025-01-01T10:0{n}:00Z\n" for case, steps in cases.items() for n, step in enumerate(steps)]
    load_csv(store, "log.csv", "case,activity,timestamp\n" + "".join(rows))


def count_correct_and_total(store, task):
    with store.directory.open_snapshot() as snapshot:
        counts = read_online_metrics(snapshot, task).total
    return counts.correct_count, counts.count


@pytest.mark.parametrize(("action", "extended_trace", "correct_count"), [("accept", "ABCB", 1), ("reject", "ABA", 0)])
def test_next_event_decision_expires_when_the_case_continues(store, action, extended_trace, correct_count):
    load_log(store, "AB")
    store.complete("next-event", method="rules")
    (prediction,) = store.review(limit=1)
    assert prediction["value"] == "C"
    with pytest.raises(InputError, match="No stored step"):
        store.correct(prediction["prediction"], "Z")
    getattr(store, action)(prediction["prediction"])
    load_log(store, extended_trace)
    assert [decision["effect"] for decision in store.decisions()] == ["outgrown"]
    assert not any("nextActivity" in line for line in export_quads(store))
    assert count_correct_and_total(store, "next-event") == (correct_count, 1)


def test_ticket_predictions_are_scored_on_closing_and_corrections_persist(store):
    load_csv(store, "desk.csv", HEADER + CLOSED_TICKETS + "N1,reset my password,Open,,\nN2,printer is jammed,Open,,\n")
    store.complete("complexity", "template", "similar")
    pending = store.review("complexity", limit=100)
    first_predictions = {record["about"]: record for record in pending if record["rank"] == 1}
    ticket, initial_quads = first_predictions["N1"]["subject"], export_quads(store, predictions=True)
    decisions = [
        store.correct(ticket, *arguments)
        for arguments in [("HIGH", "complexity"), ("Fax", "template"), ("T5", "similar")]
    ]
    assert [decision["value"] for decision in decisions] == ["high", "Fax", "migrate the server"]
    for value, task, message in [
        ("hihg", "complexity", "low, medium"),
        ("T99", "similar", "No resource"),
        ("N1", "similar", "itself"),
    ]:
        with pytest.raises(InputError, match=message):
            store.correct(ticket, value, task)
    store.undo(*(decision["decision"] for decision in decisions))
    assert export_quads(store, predictions=True) == initial_quads

    assert store.correct("N1", "Fax", "template")["subject"] == ticket
    hours = {"low": 0.5, "medium": 2, "high": 9}[first_predictions["N2"]["value"]]
    load_csv(
        store, "desk.csv", HEADER + f"N1,reset my password now,Open,1,\nN2,printer is jammed,Closed,{hours},Move\n"
    )
    assert count_correct_and_total(store, "complexity") == (1, 1)
    assert count_correct_and_total(store, "template") == (0, 1)
    assert any(ticket in line and "template/fax" in line for line in export_quads(store))


def test_ticket_id_must_be_unambiguous(store):
    load_csv(store, "desk.csv", HEADER + CLOSED_TICKETS + "N1,reset my password,Open,,\n")
    load_csv(store, "other.csv", HEADER + "N1,printer is jammed,Open,,\n")
    store.complete("template")
    assert store.explain("desk.csv/N1")[0]["value"] == "Reset"
    with pytest.raises(InputError, match=r"desk\.csv/N1"):
        store.explain("N1")
    with pytest.raises(StoreError, match="no ticket, case, row, model or log"):
        store.explain("N2")


def test_queue_distinguishes_a_missing_step_from_a_missing_label(completed_models):
    table = run_kgstore("review", "activity", "--limit", 200, store=completed_models).stdout
    assert re.search(r"“Pick goods” in Order to cash, Brazil +mayBeFollowedBy +Pack goods", table)
    assert re.search(r"a task in Order to cash, France +hasLabel +Pack goods", table)
