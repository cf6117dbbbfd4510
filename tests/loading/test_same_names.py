"""Two files with one name never overwrite each other, and one export under two names is never stored twice."""

import json
import shutil

import pytest

from kgstore import InputError
from kgstore.loading import identity
from kgstore.store import Source, SourceRecord
from support.commands import build_chain_graph, export_quads

STEPS = ["Order", "Check stock", "Pack", "Invoice", "Ship", "Pay"]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def format_log(activities=STEPS[:3], cases=range(1, 4), hour=9):
    rows = (
        f"{case},{activity},2026-03-{case:02}T{hour:02}:{minute:02}:00\n"
        for case in cases
        for minute, activity in enumerate(activities)
    )
    return "case,activity,time\n" + "".join(rows)


def format_tickets(*summaries, status="Open"):
    return "id,summary,status\n" + "".join(f"{number},{text},{status}\n" for number, text in enumerate(summaries, 1))


def format_model(*names):
    return json.dumps(build_chain_graph("m", *names)) + "\n"


def format_rdf(*labels, subject="<urn:item:{}>"):
    return "".join(
        f'{subject.format(index)} a <urn:Item> ; <urn:name> "{text}" .\n' for index, text in enumerate(labels)
    )


DESK = ("Printer is jammed", "Mailbox is full", "Password expired")
OTHER_DESK = ("Holiday request", "Salary slip missing", "Parking permit")
# By file name: a file, a later version of it, and another file that resembles it.
VERSIONS = {
    "log.csv": (format_log(), format_log(STEPS[:4], range(1, 6)), format_log(["Hire", "Train", "Review"])),
    "shift.csv": (format_log(), format_log(cases=range(2, 5)), format_log(hour=22)),
    "desk.csv": (format_tickets(*DESK), format_tickets(*DESK, "VPN", status="Done"), format_tickets(*OTHER_DESK)),
    "model.jsonl": (format_model(*STEPS), format_model(*STEPS[:5], "Bill"), format_model(*STEPS[:5], "Refund")),
    "data.ttl": (format_rdf("a", "b", "c"), format_rdf("a", "b", "x"), format_rdf("un", "deux", "trois")),
}


@pytest.mark.parametrize("name", VERSIONS)
def test_same_name_in_another_directory_is_refused_and_edit_is_loaded(name, store, tmp_path):
    first, later, other = VERSIONS[name]
    unchanged_file = write_text(tmp_path / "notes.ttl", "<urn:a> <urn:p> 1 .")
    store.load(write_text(tmp_path / "de" / name, first), unchanged_file)
    old_quads = export_quads(store)
    for options in ({}, {"dry_run": True}):
        with pytest.raises(InputError, match=r"--replace.*--name"):
            store.load(write_text(tmp_path / "fr" / name, other), unchanged_file, **options)
    assert export_quads(store) == old_quads
    assert store.load(write_text(tmp_path / "de" / name, later)).changed == 1
    shutil.move(tmp_path / "de", tmp_path / "moved")
    assert store.load(write_text(tmp_path / "moved" / name, first)).changed == 1
    assert store.load(tmp_path / "fr" / name, replace=True).changed == 1


@pytest.mark.parametrize("name", VERSIONS)
def test_dated_export_is_refused_with_options_that_work(name, store, tmp_path):
    first, later, other = VERSIONS[name]
    store.load(write_text(tmp_path / name, first))
    export = write_text(tmp_path / name.replace(".", "-2027-01-09."), later)
    for options in ({}, {"dry_run": True}):
        with pytest.raises(InputError, match=f"--name {name}") as error:
            store.load(export, **options)
    options = {option: True for option in ("append", "replace") if f"--{option}" in str(error.value)}
    store.load(export, name=name, **options)
    assert len(store.info()["collections"]) == 1
    assert store.load(write_text(tmp_path / f"other-{name}", other)).added == 1
    assert store.load(export, name="copy").added == 1


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", format_log()),
        ("csv", format_tickets(*DESK)),
        ("jsonl", format_model(*STEPS)),
        ("ttl", format_rdf("a", "b", subject="_:b{}")),
        ("ttl", format_rdf("a", "b", subject="<#item{}>")),
    ],
    ids=["log", "tickets", "model", "blank nodes", "relative IRIs"],
)
def test_copy_under_any_name_is_refused(suffix, content, store, tmp_path):
    store.load(write_text(tmp_path / f"first.{suffix}", content))
    with pytest.raises(InputError, match=f"--name first.{suffix}"):
        store.load(write_text(tmp_path / f"download.{suffix}", content))


def test_copy_of_pseudonymised_log_is_refused(store, tmp_path):
    store.load(write_text(tmp_path / "first.csv", format_log()), pseudonymise="case")
    with pytest.raises(InputError, match=r"--name first\.csv"):
        store.load(write_text(tmp_path / "download.csv", format_log()))


@pytest.mark.parametrize(
    "name",
    [
        "orders_20270109T0830.bpmn",
        "09.01.2027 Orders.xml",
        "orders (2).bpmn",
        "Copy of orders.bpmn",
        "orders-KW02.bpmn",
    ],
)
def test_version_marks_are_stripped_from_names(name):
    assert identity._strip_version(SourceRecord(Source(name, name), "models", "", b"")) == "orders"


def test_weekly_log_from_another_directory_is_loaded(store, tmp_path):
    store.load(write_text(tmp_path / "week1" / "log.csv", format_log()))
    assert store.load(write_text(tmp_path / "week2" / "log.csv", format_log(STEPS, range(2, 6)))).changed == 1


def test_dated_exports_in_one_directory_are_refused(store, tmp_path):
    write_text(tmp_path / "exports" / "log_2027-01-02.csv", format_log())
    write_text(tmp_path / "exports" / "log_2027-01-09.csv", format_log(STEPS))
    with pytest.raises(InputError, match=r"shares cases.*--append"):
        store.load(tmp_path / "exports")
    store.load(tmp_path / "exports", append=True)
    assert store.info()["counts"]["events"] == 3 * len(STEPS)


def test_renamed_model_file_is_not_doubled(store, tmp_path):
    file = write_text(tmp_path / "models" / "order.jsonl", format_model(*STEPS))
    store.load(file.parent)
    file.rename(file.with_name("sales.jsonl"))
    with pytest.raises(InputError, match=r"shares models.*--replace"):
        store.load(file.parent)
    assert store.load(file.parent, sync=True, dry_run=True).removed == store.load(file.parent, sync=True).removed == 1


def test_one_reused_ticket_id_is_refused(store, tmp_path):
    rows = "id,summary,created\n1,Printer is jammed,2026-01-05\n2,Mailbox is full,2026-01-06\n"
    store.load(write_text(tmp_path / "a.csv", rows + "3,Password expired,2026-01-07\n"), name="desk")
    with pytest.raises(InputError, match="such as '3'"):
        store.load(write_text(tmp_path / "b.csv", rows + "3,Parking permit,2026-08-07\n"), name="desk")
    summary = store.load(write_text(tmp_path / "c.csv", rows + "3,Account locked,2026-01-07\n"), name="desk")
    assert summary.ticket_counts == {"unchanged": 2, "updated": 1}


def test_logs_with_common_cases_are_not_compared_in_pairs(store, tmp_path, monkeypatch):
    log_count, comparisons = 60, []
    for index in range(log_count):
        write_text(tmp_path / "logs" / f"{index}.csv", format_log(["Start", f"Step {index}", f"End {index}"]))
    compute_overlap = identity.Fingerprint.compute_overlap
    monkeypatch.setattr(
        identity.Fingerprint, "compute_overlap", lambda *pair: comparisons.append(pair) or compute_overlap(*pair)
    )
    assert store.load(tmp_path / "logs").added == log_count
    assert 0 < len(comparisons) < 10 * log_count
