"""A purge leaves no byte of the purged data in the store, and keeps a later load from restoring it."""

import shutil

import pytest
from pyoxigraph import Literal, NamedNode, Quad

from kgstore import InputError, KGStore, StoreError
from kgstore.predictions import training
from kgstore.sparql.writer import open_writer
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines
from support.files import (
    build_xes,
    build_xes_event,
    find_marker_locations,
    get_stored_tickets,
    get_stored_traces,
    write_file,
)

MARKER = "Zyxquorblat"
NAMES_BY_KIND = {"ticket": "T-77", "case": "log.xes/k77", "model": "m77", "collection": "secret.ttl"}


@pytest.fixture
def load_files(store, tmp_path):
    """Return a function that loads one resource of each kind. Only that of `marked_kind` contains `MARKER`."""

    def load_with_marker(marked_kind, **options):
        ticket, case, model, rdf = (MARKER if kind == marked_kind else "plain" for kind in NAMES_BY_KIND)
        ticket_csv = (
            "id,summary,template,duplicate of,created,status\n"
            f"T-77,Call {ticket},{ticket} form,,2020-01-01,Done\nT-2,No VPN,Net,T-77,2024-01-01,Done\n"
        )
        log = build_xes(
            (
                "k77",
                build_xes_event("Pay", "2020-01-01T10:00:00Z"),
                build_xes_event(f"Call {case}", "2020-01-02T10:00:00Z"),
            ),
            ("k2", build_xes_event("Pay", "2020-01-01T10:00:00Z"), build_xes_event("Ship", "2024-01-02T10:00:00Z")),
            ("k3", build_xes_event("Pay")),
            head=f'<int key="counts" value="1"><int key="Call {case}" value="1"/></int>',
        )
        return store.load(
            write_file(tmp_path / "desk.csv", ticket_csv),
            write_file(tmp_path / "log.xes", log),
            write_json_lines(
                tmp_path / "models.jsonl",
                build_chain_graph("m77", "Pay", f"Call {model}"),
                build_chain_graph("m2", "Pay", "Ship"),
            ),
            write_file(tmp_path / "secret.ttl", f'<urn:a> <urn:p> [ <urn:name> "{rdf} is a name of some length" ] .'),
            **options,
        )

    return load_with_marker


@pytest.mark.parametrize("kind", NAMES_BY_KIND)
def test_purge_erases_every_byte_and_no_other_data(kind, load_files, store):
    load_files(kind)
    store.train("activity", method="rules")
    assert any(location.endswith(".sst") for location in find_marker_locations(store, MARKER))
    old_state = export_quads(store)
    store.remove(NAMES_BY_KIND[kind], purge=True)
    assert find_marker_locations(store, MARKER) == []
    removed_quads = {line for line in old_state - export_quads(store) if MARKER.lower() not in line.lower()}
    assert all(kind == "collection" or "77" in line for line in removed_quads), removed_quads
    assert [entry["action"] for entry in store.history()] == ["purge"]
    with pytest.raises(StoreError, match="no earlier state"):
        store.rollback()


@pytest.mark.parametrize("kind", ["ticket", "case", "model"])
def test_purged_data_is_not_reloaded_without_revive(kind, load_files, store, tmp_path):
    load_files(kind)
    old_state = export_quads(store)
    store.remove(NAMES_BY_KIND[kind], purge=True)
    assert load_files(kind).purged_count == 1
    assert find_marker_locations(store, MARKER) == []
    load_files(kind, revive=True)
    assert export_quads(store) == old_state


def test_purge_erases_model_discovered_from_purged_case(load_files, store):
    load_files("case")
    store.discover(noise=0)
    store.remove("k77", purge=True)
    assert find_marker_locations(store, MARKER) == []


def test_purge_erases_predictions_and_decisions_with_purged_label(store, tmp_path):
    store.load(
        write_json_lines(
            tmp_path / "secret.jsonl", *(build_chain_graph(f"m{n}", "Pay", f"Call {MARKER}") for n in range(3))
        )
    )
    store.load(
        write_json_lines(tmp_path / "drafts.jsonl", *(build_chain_graph(f"d{n}", "Pay", None) for n in range(2)))
    )
    store.complete("activity", method="rules")
    store.reject(next(record["prediction"] for record in store.review() if MARKER in record["value"]))
    assert store.remove("secret.jsonl", purge=True).untrained == ["activity"]
    assert find_marker_locations(store, MARKER) == []


def test_purged_ticket_is_not_loaded_into_another_collection(load_files, store, tmp_path):
    load_files("ticket")
    store.remove("T-77", purge=True)
    assert store.load(tmp_path / "desk.csv", name="other").purged_count == 1
    assert find_marker_locations(store, MARKER) == []


def test_purge_erases_mentions_by_other_sources_and_updates(load_files, store, tmp_path):
    load_files(None)
    iri = get_stored_tickets(store)["T-77"].iri
    notes = write_file(tmp_path / "notes.ttl", f'<{iri}> <urn:note> "{MARKER} 1" . <urn:b> <urn:p> <urn:c> .')
    store.load(notes, graph="urn:notes")
    with open_writer(store.directory, "a test") as writer:
        writer.add_quads([Quad(NamedNode(iri), NamedNode("urn:note"), Literal(f"{MARKER} 2"))])
    store.remove(iri, purge=True)
    store.load(notes)
    assert find_marker_locations(store, MARKER) == find_marker_locations(store, "T-77") == []
    assert "<urn:b> <urn:p> <urn:c> <urn:notes> ." in export_quads(store)


@pytest.mark.parametrize("names", [["T-77"], []])
def test_removed_data_can_still_be_purged(names, load_files, store):
    load_files("ticket")
    store.remove("T-77")
    assert "T-77" not in get_stored_tickets(store) and find_marker_locations(store, MARKER)
    assert "Backups" in run_kgstore("remove", "--purge", *names, store=store).stderr
    assert find_marker_locations(store, MARKER) == []


def test_older_than_uses_latest_timestamp_of_tickets_and_cases(load_files, store):
    load_files("case")
    assert store.remove("desk.csv", older_than="2022-01-01", dry_run=True).counts == {"tickets": 1}
    removal = store.remove(older_than="2022-01-01", purge=True)
    assert (removal.counts, removal.undated) == ({"tickets": 1, "cases": 1}, 1)
    assert (set(get_stored_tickets(store)), set(get_stored_traces(store)), find_marker_locations(store, MARKER)) == (
        {"T-2"},
        {"k2", "k3"},
        [],
    )
    assert store.remove(older_than="30d").counts == {"tickets": 1, "cases": 1}


@pytest.mark.parametrize("purge", [False, True])
@pytest.mark.parametrize(
    ("names", "older_than"), [(["desk.csv"], ""), (["desk.csv"], " "), ([], ""), ([""], None), ([""], "30d")]
)
def test_empty_argument_removes_nothing(load_files, store, names, older_than, purge):
    """An unset shell variable gives an empty argument, which must not be read as an omitted one."""
    load_files(None)
    old_quads, old_history = export_quads(store), store.history()
    with pytest.raises((InputError, StoreError), match=r"--older-than takes|not blank"):
        store.remove(*names, older_than=older_than, purge=purge)
    assert (export_quads(store), store.history()) == (old_quads, old_history)


def test_reloading_restores_removed_resources(load_files, store):
    load_files(None)
    old_state = export_quads(store)
    store.remove("k77", "m77", "desk.csv/T-77")
    assert set(get_stored_traces(store)) == {"k2", "k3"} and store.info()["counts"]["models"] == 1
    load_files(None)
    assert export_quads(store) == old_state


def test_ambiguous_name_removes_nothing(load_files, store, tmp_path):
    load_files(None)
    store.load(tmp_path / "desk.csv", name="other")
    with pytest.raises(InputError, match=r"desk\.csv/T-77.*Nothing was erased"):
        store.remove("T-77", purge=True)


def test_failed_purge_leaves_store_unchanged(load_files, store, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    load_files("ticket")
    old_state = export_quads(store), store.history(), sorted(store.path.rglob("*"))
    monkeypatch.setattr("kgstore.store.transaction.copy_database", raise_disk_full)
    with pytest.raises(StoreError, match=r"The disk is full.*Nothing was erased"):
        store.remove("T-77", purge=True)
    assert (export_quads(store), store.history(), sorted(store.path.rglob("*"))) == old_state


def test_next_command_finishes_purge_killed_after_publishing(load_files, store, tmp_path):
    load_files("ticket")
    shutil.copytree(old_path := store.directory.get_generation_path(1), tmp_path / "old")
    store.remove("T-77", purge=True)
    shutil.copytree(tmp_path / "old", old_path)
    store.info()
    assert not old_path.exists()


def test_training_started_before_purge_is_not_published(load_files, store, monkeypatch):
    def fit_then_purge(*arguments, fit=training.fit_model):
        model = fit(*arguments)
        KGStore(store.path).remove("m77", purge=True)
        return model

    load_files("model")
    monkeypatch.setattr(training, "fit_model", fit_then_purge)
    with pytest.raises(StoreError, match="purged"):
        store.train("activity", method="rules")
    assert find_marker_locations(store, MARKER) == []
