"""Creating, locking, rolling back and backing up the generations of a store."""

import fcntl
import json
import stat
import subprocess

import pytest
from pyoxigraph import NamedNode, Quad

from kgstore import InputError, KGStore, StoreError
from kgstore.store import compaction
from kgstore.store.directory import RETAINED_GENERATIONS_PER_ACTION
from support.commands import KGSTORE_COMMAND, build_chain_graph, export_quads, run_kgstore, write_json_lines


@pytest.fixture
def load_model(store, tmp_path):
    def load_named_model(name):
        store.load(write_json_lines(tmp_path / f"{name}.jsonl", build_chain_graph(name, f"Start {name}", "Finish")))
        return export_quads(store)

    return load_named_model


def test_only_load_creates_store(store):
    for command in ("info", "history", "complete", "export", "rollback"):
        assert "no store at" in run_kgstore(command, store=store, expect_success=False).stderr
    assert not store.path.exists()


def test_store_and_backup_are_private_to_owner(store, load_model, tmp_path):
    store.path.mkdir(mode=0o777)
    load_model("a")
    store.backup(tmp_path / "copy")
    assert {stat.S_IMODE(path.stat().st_mode) for path in (store.path, tmp_path / "copy")} == {0o700}


def test_foreign_directory_is_rejected_and_unchanged(store, load_model):
    store.path.mkdir()
    (store.path / "thesis.txt").write_text("mine")
    with pytest.raises(StoreError, match="not a kgstore store"):
        load_model("a")
    assert [path.name for path in store.path.iterdir()] == ["thesis.txt"]


def test_newer_format_is_rejected(store, load_model):
    load_model("a")
    (store.path / "kgstore.json").write_text(json.dumps({"product": "kgstore", "format": 99}))
    with pytest.raises(StoreError, match="format 99"):
        store.info()


def test_base_iri_is_set_once(tmp_path):
    file = write_json_lines(tmp_path / "m.jsonl", build_chain_graph("m", "A"))
    with pytest.raises(InputError, match="not an IRI"):
        KGStore(tmp_path / "store", "no base/").load(file)
    store = KGStore(tmp_path / "store", "https://example.org/kg/")
    store.load(file)
    assert {line.startswith("<https://example.org/kg/") for line in export_quads(store)} == {True}
    with pytest.raises(StoreError, match="set once"):
        KGStore(store.path, "https://example.com/").load(file)


def test_failed_write_publishes_nothing(store, load_model):
    old_quads = load_model("a")
    with pytest.raises(ZeroDivisionError), store.directory.open_transaction("test") as transaction:
        transaction.rdf.add(Quad(*[NamedNode("urn:x")] * 3))
        raise ZeroDivisionError
    assert export_quads(store) == old_quads
    assert sorted(path.name for path in store.directory.generations_path.iterdir()) == ["000000", "000001"]


def test_rollback_steps_back_and_never_reuses_ids(store, load_model):
    first_quads, second_quads = load_model("a"), load_model("b")
    store.rollback()
    assert export_quads(store) == first_quads
    store.rollback()
    assert export_quads(store) == set()
    with pytest.raises(StoreError, match="no earlier state"):
        store.rollback()
    store.rollback(2)
    assert export_quads(store) == second_quads
    assert [entry["id"] for entry in store.history()] == [0, 1, 2, 3, 4, 5]
    with pytest.raises(StoreError, match="no generation 77"):
        store.rollback(77)


def test_old_generation_is_deleted_once_no_reader_locks_it(store, load_model):
    load_model("first")
    with store.directory.open_snapshot() as snapshot:
        for number in range(RETAINED_GENERATIONS_PER_ACTION + 2):
            load_model(f"m{number}")
        assert 1 in {entry["id"] for entry in store.history()}
        assert [record.source.path for record in snapshot.ledger.list_records()] == ["first.jsonl"]
    load_model("last")
    assert sum(entry["action"] == "load" for entry in store.history()) == RETAINED_GENERATIONS_PER_ACTION


def test_second_writer_waits_and_logs_it(store, load_model, tmp_path):
    old_quads = load_model("a")
    file = write_json_lines(tmp_path / "b.jsonl", build_chain_graph("b", "Other"))
    with (store.path / "write.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        writer = subprocess.Popen(
            [*KGSTORE_COMMAND, "load", file, "--store", store.path], stderr=subprocess.PIPE, text=True
        )
        assert "Waiting for another writer" in writer.stderr.readline()
        assert export_quads(store) == old_quads
    writer.communicate(timeout=60)
    assert writer.returncode == 0
    assert export_quads(store) > old_quads


def test_backup_shares_no_file_with_store(writable_models, tmp_path):
    expected_quads = export_quads(writable_models, predictions=True)
    writable_models.backup(tmp_path / "backup")
    assert {path.stat().st_nlink for path in (tmp_path / "backup").rglob("*") if path.is_file()} == {1}
    with pytest.raises(StoreError, match="exists already"):
        writable_models.backup(tmp_path / "backup")
    writable_models.remove("models")
    writable_models.restore(tmp_path / "backup")
    assert {path.stat().st_nlink for path in (tmp_path / "backup").rglob("*") if path.is_file()} == {1}
    assert export_quads(writable_models, predictions=True) == expected_quads
    assert [task["stale"] for task in writable_models.info()["tasks"]] == [False]
    writable_models.rollback()
    assert export_quads(writable_models) == set()


def test_uncompacted_quads_accumulate_until_compaction(store, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "_LARGE_LOAD_QUADS", 10_000)
    monkeypatch.setattr(compaction, "_MIN_UNCOMPACTED_QUADS", 1000)
    uncompacted_counts = []
    for name in "ab":
        (tmp_path / name).write_text("".join(f"{name}{number}\tnear\tberlin\n" for number in range(6000)))
        store.load(tmp_path / name)
        uncompacted_counts.append(store.directory.read_history()[-1].uncompacted_quad_count)
    assert uncompacted_counts == [6000, 0] and len(export_quads(store)) == 12_000
