"""Compaction bounds the number of files, and changes no content."""

import pytest
from pyoxigraph import Literal, NamedNode, Quad

from kgstore.errors import InputError
from kgstore.sparql.writer import open_writer
from kgstore.store import compaction
from kgstore.store.directory import RETAINED_GENERATIONS_PER_ACTION
from support.commands import export_quads


def measure_disk_usage(store):
    sizes = {path.stat().st_ino: path.stat().st_size for path in store.path.rglob("*")}
    return len(sizes), sum(sizes.values())


def test_small_writes_keep_file_count_and_disk_usage_bounded(store, tmp_path):
    table, measurements = tmp_path / "tickets.csv", []
    for number in range(40):
        table.write_text(f"id,summary\nT{number},Printer {number} jams\n")
        store.load(table)
        with open_writer(store.directory, "a test") as writer:
            writer.add_quads(
                [Quad(NamedNode(f"urn:x:{number}"), NamedNode("urn:x:is"), Literal(number), NamedNode("urn:x:g"))]
            )
        measurements.append(measure_disk_usage(store))
        with store.directory.open_snapshot() as snapshot:
            assert len(list(snapshot.path.glob("graph/*.sst"))) <= 45
            assert len(list(snapshot.artifact_directory.glob("packs/*"))) <= 17
    assert len(store.history()) == 1 + 2 * RETAINED_GENERATIONS_PER_ACTION
    (early_files, early_bytes), (late_files, late_bytes) = (
        map(max, zip(*half, strict=True)) for half in (measurements[:20], measurements[20:])
    )
    assert late_files <= 1.5 * early_files and late_bytes <= 1.5 * early_bytes
    assert sum("Printer" in line for line in export_quads(store)) == 40
    store.remove("tickets.csv")  # which reads each ticket's block from the merged packs
    assert len(export_quads(store)) == 40
    with store.directory.open_snapshot() as snapshot:
        assert snapshot.fact_graphs[1:] == [NamedNode("urn:x:g")]


def test_small_write_never_compacts_whole_database(store, tmp_path, monkeypatch):
    """In a large store, the server's time limit would stop it, and every write after it."""
    (tmp_path / "a.tsv").write_text("".join(f"a{number}\tnear\tberlin\n" for number in range(6000)))
    store.load(tmp_path / "a.tsv")
    monkeypatch.setattr(compaction, "_MAX_NEW_SMALL_FILES", 0)
    monkeypatch.setattr(compaction, "_MIN_UNCOMPACTED_QUADS", 1000)
    with open_writer(store.directory, "a test") as writer:
        writer.add_quads([Quad(*[NamedNode("urn:x:a")] * 3)])
    assert store.directory.read_history()[-1].uncompacted_quad_count == 6000 and len(export_quads(store)) == 6001


def test_compaction_preserves_content_and_is_skipped_by_rollback(store, tmp_path, monkeypatch):
    (tmp_path / "a.tsv").write_text("".join(f"a{number}\tnear\tberlin\n" for number in range(6000)))
    store.load(tmp_path / "a.tsv")
    expected_quads = export_quads(store)
    store.directory.compact_if_needed()
    monkeypatch.setattr(compaction, "_MIN_UNCOMPACTED_QUADS", 5000)
    with store.directory.open_transaction("test") as concurrent_transaction:
        store.directory.compact_if_needed()
        concurrent_transaction.abandon()
    for operation in (store.train, store.complete):
        with pytest.raises(InputError):
            operation("no-such-task")
    assert store.history()[-1]["action"] == "load"
    store.directory.compact_if_needed()
    assert store.history()[-1]["action"] == "compact" and not store.compact()
    assert export_quads(store) == expected_quads
    store.rollback()
    assert export_quads(store) == set()
