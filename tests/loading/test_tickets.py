"""Loading and updating tickets and templates."""

import json

import pytest
from pyoxigraph import NamedNode

from kgstore import InputError
from kgstore.mapping.stored_tickets import read_stored_templates
from kgstore.mapping.vocabulary import KG
from kgstore.sparql.writer import open_writer
from support.commands import export_quads
from support.files import format_csv, get_stored_tickets, write_file


def test_later_export_updates_by_id_with_saved_options(store, tmp_path):
    first_export = (
        "Nr,Text,Team,Site,Status,Updated\n1,No mail,Mail,Bonn,Open,01/02/2024\n2,No VPN,Net,Linz,Open,01/02/2024\n"
    )
    options = {"id_column": "Nr", "template_column": "Team", "date_order": "mdy"}
    store.load(write_file(tmp_path / "week1.csv", first_export), name="desk", **options)
    second_export = "Nr,Text,Team,Status,Updated\n2,No VPN,,Closed,01/09/2024\n3,No disk,Store,Open,01/09/2024\n"
    assert store.load(write_file(tmp_path / "week2.csv", second_export), name="desk").ticket_counts == {
        "new": 1,
        "updated": 1,
    }
    assert store.load(tmp_path / "week1.csv", name="desk").ticket_counts == {"unchanged": 2}  # it is older
    tickets = get_stored_tickets(store)
    assert [(record.status, record.template, record.attributes, record.updated.day) for record in tickets.values()] == [
        ("Open", "Mail", {"site": "Bonn"}, 2),
        ("Closed", None, {"site": "Linz"}, 9),
        ("Open", "Store", {}, 9),
    ]
    assert not any("Net" in line for line in export_quads(store))


def test_template_texts_are_loaded_from_file(store, tmp_path):
    store.load(
        write_file(tmp_path / "desk.jsonl", json.dumps({"id": "T-1", "summary": "No mail", "template": "Mail box"}))
    )
    store.load(write_file(tmp_path / "templates.csv", "text,template\nEmpty it,Mail box\nDial in,VPN\n"))
    with store.directory.open_snapshot() as snapshot:
        assert [(record.name, record.text) for record in read_stored_templates(snapshot)] == [
            ("Mail box", "Empty it"),
            ("VPN", "Dial in"),
        ]


def test_unrelated_tickets_with_same_ids_are_rejected(store, tmp_path):
    def write_export(summary):
        return write_file(
            tmp_path / "tickets.csv", format_csv([["id", "summary"], *([number, summary] for number in range(5))])
        )

    store.load(write_export("Printer is jammed"))
    with pytest.raises(InputError, match=r"--replace.*--name"):
        store.load(write_export("Holiday request"))
    assert store.load(write_export("Holiday request"), replace=True).ticket_counts == {"updated": 5}


def test_duplicate_id_is_rejected(store, tmp_path):
    with pytest.raises(InputError, match=r"line 3: column 'id': the id '1'.*line 2.*--id-column"):
        store.load(write_file(tmp_path / "tickets.csv", "id,summary\n1,No mail\n1,No VPN\n"))


@pytest.mark.parametrize(
    "content",
    ["id,summary,status\n1,No mail,Open\n", "case,activity,resource\n1,Order,Ann\n", '<urn:a> <urn:p> "x", "y" .\n'],
)
def test_reload_restores_triples_deleted_by_update(content, store, tmp_path):
    file = write_file(tmp_path / "file", content)
    store.load(file)
    before = export_quads(store)
    with open_writer(store.directory, "a test") as writer:
        predicates = (KG.status, KG.resource, NamedNode("urn:p"))
        writer.remove_quads(
            [quad for predicate in predicates for quad in writer.transaction.iter_facts(None, predicate)]
        )
    assert export_quads(store) < before
    store.load(file)
    assert export_quads(store) == before
