"""What loads, removals and purges do to the triples that updates have inserted or deleted."""

import json
import random
from compression import zstd

import pytest
from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad

from kgstore import InputError, KGStore
from kgstore.mapping.vocabulary import KG, RDFS, XSD
from kgstore.sparql.writer import open_writer
from kgstore.store import quad_block
from support.commands import build_chain_graph

SUBJECT, PREDICATE = NamedNode("urn:s"), NamedNode("urn:p")


def edit_facts(store, deleted=(), inserted=()):
    with open_writer(store.directory, "a test") as writer:
        writer.remove_quads(deleted)
        writer.add_quads(inserted)


def load_text(store, name, text, /, **options):
    (path := store.path.parent / name).write_text(text)
    return store.load(path, **options)


def read_facts(store, predicate=None):
    with store.directory.open_snapshot() as snapshot:
        return set(snapshot.iter_facts(None, predicate))


def read_values(store, predicate):
    return sorted(quad.object.value for quad in read_facts(store, predicate))


def set_value(store, predicate, value):
    old_quads = read_facts(store, predicate)
    edit_facts(store, old_quads)
    edit_facts(store, inserted=[Quad(quad.subject, predicate, Literal(value)) for quad in old_quads])


def test_only_export_with_the_column_overwrites_edited_value(store):
    export = "id,summary,priority,updated\n1,No mail,{},2026-01-{:02}\n"
    load_text(store, "desk.csv", export.format("Low", 5))
    set_value(store, KG.priority, "High")
    load_text(store, "desk.csv", "id,summary,status\n1,No mail,Open\n")
    load_text(store, "desk.csv", export.format("Trivial", 1))  # an older row
    assert read_values(store, KG.priority) == ["High"]
    assert "replaced 1 value" in str(load_text(store, "desk.csv", export.format("Low", 5)))
    assert read_values(store, KG.priority) == ["Low"]
    store.rollback()
    assert read_values(store, KG.priority) == ["High"]
    load_text(store, "desk.csv", export.format("", 6))
    assert read_values(store, KG.priority) == ["High"]
    load_text(store, "desk.csv", export.format("Medium", 7))
    assert read_values(store, KG.priority) == ["Medium"]


def test_append_keeps_edits_of_stored_events(store):
    rows = "case,activity,time,resource\n1,Order,2026-01-05,Ann\n"
    load_text(store, "log.csv", rows)
    set_value(store, KG.resource, "Bo")
    load_text(store, "log.csv", rows + "1,Pay,2026-01-06,Cy\n", append=True)
    assert read_values(store, KG.resource) == ["Bo", "Cy"]


def test_edited_label_is_overwritten_in_its_language_only(store):
    text = '<urn:s> <urn:p> "pump"@en, "Pumpe"@de .'
    load_text(store, "a.ttl", text)
    labels = [Literal("pump", language="en"), Literal("compressor", language="en"), Literal("pompe", language="fr")]
    old_quad, *new_quads = (Quad(SUBJECT, PREDICATE, label) for label in labels)
    edit_facts(store, [old_quad], new_quads)
    load_text(store, "a.ttl", text)
    assert read_values(store, PREDICATE) == ["Pumpe", "pompe", "pump"]


@pytest.mark.parametrize(("new_name", "expected"), [("Task 1", "Pay"), ("Ship", "Ship")])
def test_reload_of_edited_model_leaves_reviewed_task_one_name(new_name, expected, store):
    def load_model(name):
        load_text(store, "m.jsonl", json.dumps(build_chain_graph("m", "Order", "Pack", "Bill", name)))

    load_model("Task 1")
    (task,) = (quad.subject for quad in read_facts(store, RDFS.label) if quad.object.value == "Task 1")
    store.correct(task.value, "Pay", property_="activity")
    edit_facts(store, read_facts(store, KG.notation))
    load_model(new_name)
    assert [quad.object.value for quad in read_facts(store, RDFS.label) if quad.subject == task] == [expected]


def test_insertion_outlasts_file_in_a_backup(store, tmp_path):
    load_text(store, "a.ttl", "<urn:s> <urn:q> 0 .")
    edit_facts(store, inserted=[Quad(SUBJECT, PREDICATE, Literal("01", datatype=XSD.integer))])
    store.backup(tmp_path / "backup")
    restored = KGStore(tmp_path / "restored").restore(tmp_path / "backup")
    load_text(restored, "a.ttl", "<urn:s> <urn:q> 0 ; <urn:p> 1 .")
    load_text(restored, "a.ttl", "<urn:s> <urn:q> 0 .")
    assert read_values(restored, PREDICATE) == ["1"]


def test_erased_edits_leave_no_copy_in_the_ledger(store):
    load_text(store, "a.ttl", '<urn:s> <urn:p> "loaded secret", "public" .')
    edit_facts(store, inserted=[Quad(NamedNode("urn:person"), PREDICATE, Literal("inserted secret"))])
    edit_facts(store, [Quad(SUBJECT, PREDICATE, Literal("loaded secret"))])
    store.remove("urn:person", purge=True)
    content = b"".join(zstd.decompress(path.read_bytes()) for path in store.path.rglob("packs/*"))
    assert b"public" in content and b"secret" not in content


def test_oversized_literal_is_refused_and_a_stored_one_can_be_removed(store, monkeypatch):
    quad = Quad(SUBJECT, PREDICATE, Literal('say "ü"\\\n\x01' + "x" * 17_000_000, language="en"), NamedNode("urn:g"))
    load_text(store, "a.ttl", "<urn:a> <urn:q> 1 .")
    with pytest.raises(InputError, match=r"<urn:s> <urn:p>.*limit is 16,000,000"):
        edit_facts(store, inserted=[quad])
    with store.directory.open_transaction("update") as transaction:
        transaction.rdf.add(quad)
    store.remove("a.ttl", purge=True)  # copies the literal into a new database
    assert read_facts(store) == {quad}
    edit_facts(store, [quad])
    assert not read_facts(store)
    monkeypatch.setattr(quad_block, "MAX_QUAD_BYTES", 1000)
    with pytest.raises(InputError, match=r"desk\.csv.*limit is 1,000"):
        load_text(store, "desk.csv", f"id,summary,description\n1,No mail,{'x' * 1000}\n")


class ReferenceStore:
    """The rules of docs/reloading.md, on sets of quads."""

    def __init__(self):
        self.sources, self.inserted, self.facts = {}, set(), set()

    def load_source(self, name, quads):
        old_quads = self.sources.get(name, set())
        for quad in quads - self.facts:
            old_values = [other for other in old_quads if other.subject == quad.subject]
            if len(old_values) == 1 and old_values[0] not in self.facts:
                self.inserted = {other for other in self.inserted if other.subject != quad.subject}
        self.sources[name] = quads
        self.facts |= quads
        self.drop_unstated_facts()

    def remove_source(self, name):
        del self.sources[name]
        self.drop_unstated_facts()

    def edit_facts(self, deleted, inserted):
        self.inserted = (self.inserted - deleted) | inserted
        self.facts = (self.facts - deleted) | inserted

    def drop_unstated_facts(self):
        self.facts &= self.inserted.union(*self.sources.values())


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_loads_edits_and_removals_equals_reference_model(seed, store):
    rng, reference = random.Random(seed), ReferenceStore()
    universe = [
        Quad(NamedNode(f"urn:s{subject}"), PREDICATE, Literal(value), DefaultGraph())
        for subject in range(3)
        for value in range(3)
    ]
    for step in range(30):
        name = f"{rng.randrange(3)}.ttl"
        action = rng.choice(["load", "reload", "reload", "edit", "edit", "remove"]) if step else "load"
        if action == "edit":
            deleted, inserted = (set(rng.sample(universe, rng.randrange(count))) for count in (5, 3))
            edit_facts(store, deleted, inserted)
            reference.edit_facts(deleted, inserted)
        elif action == "remove" and name in reference.sources:
            store.remove(name)
            reference.remove_source(name)
        else:
            quads = (action == "reload" and reference.sources.get(name)) or set(rng.sample(universe, rng.randint(1, 4)))
            # Each file writes the same integers with another number of leading zeros.
            zeros = "0" * int(name[0])
            lines = sorted(f"{quad.subject} {PREDICATE} {zeros}{quad.object.value} .\n" for quad in quads)
            load_text(store, name, "".join(lines), replace=True)
            reference.load_source(name, quads)
        assert read_facts(store) == reference.facts, (step, action)
