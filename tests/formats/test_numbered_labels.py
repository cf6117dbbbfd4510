"""The concepts of a format-1 store whose labels differ only in digits or signs are renamed before the next load.

The archive has the files in `sources`, a correction of the template of T-2, and an update that comments on "Set -5".
"""

import tarfile

from kgstore import KGStore
from support.commands import export_quads
from support.files import write_file
from support.tree import ROOT


def test_upgraded_store_equals_a_new_one(store, tmp_path):
    with tarfile.open(ROOT / "tests" / "formats" / "format-1-numbered-labels.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    old_store, sources = KGStore(tmp_path / "old" / "store"), tmp_path / "old" / "sources"
    assert any("/label/set5>" in quad for quad in export_quads(old_store))

    new_label = "<http://localhost:7878/id/label/set-5>"
    write_file(sources / "units.nt", f'{new_label} <http://example.org/unit> "bar" .')
    for source in sorted(sources.iterdir()):
        store.load(source)
    store.correct("T-2", "Install 4.7", "template")
    store.update(f'INSERT DATA {{ {new_label} rdfs:comment "below zero" }}')

    later_export = write_file(tmp_path / "later.csv", "case,activity\nx,Set 5\nx,Step 1.1\n")
    for target in (store, old_store):
        target.load(later_export)
    assert export_quads(old_store) == export_quads(store)
    assert [decision["object"] for decision in old_store.decisions()] == [store.decisions()[0]["object"]]
    assert [entry["action"] for entry in old_store.history()[-2:]] == ["upgrade", "load"]

    old_store.rollback()
    old_store.rollback()
    assert not old_store.query(f"ASK {{ {new_label} ?p ?o }}")
    old_store.load(later_export)
    assert export_quads(old_store) == export_quads(store)
