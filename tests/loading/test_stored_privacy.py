"""A privacy option on a later load has the same result as on the first: nothing doubles, and no old value stays."""

import pytest

from kgstore import KGStore
from support.commands import export_quads
from support.files import (
    build_xes,
    build_xes_event,
    find_marker_locations,
    get_stored_cases,
    get_stored_tickets,
    write_file,
)
from support.updates import apply_update

LOG_CSV = """case,activity,timestamp,resource,note,case:customer
Order 0451234567,Enter,2024-01-01 10:00,Zoe Quaxley,ask zoe@vornmail.org,Elmgrove
Order 0451234567,Mail zoe@vornmail.org,2024-01-02 10:00,Bob Stone,for Zoe Quaxley,Elmgrove
Order 0451234568,Enter,2024-01-03 10:00,Bob Stone,,Acme
"""
TICKET_CSV = """Issue key,Summary,Reporter,Reporter Id,Comment,Template,Duplicate of
Call 0451234567,Printer of Zoe Quaxley,Zoe Quaxley,zquax,zquax;ask zoe@vornmail.org,Mail zoe@vornmail.org,
Call 0451234568,No VPN,Bob Stone,bstone,Elmgrove,Network,Call 0451234567
"""
TICKET_CSV_WITHOUT_ID = """Summary,Reporter,Created
Mail zoe@vornmail.org,Zoe Quaxley,2024-01-01
Mail bob@vornmail.org,Bob Stone,2024-01-01
Printer of Zoe Quaxley,Bob Stone,2024-01-02
"""
RESOURCE_XML = '<string key="org:resource" value="Zoe Quaxley"/><string key="note" value="by ZOE QUAXLEY"/>'
FILES = {
    "log.csv": LOG_CSV,
    "desk.csv": TICKET_CSV,
    "plain.csv": TICKET_CSV_WITHOUT_ID,
    "log.xes": build_xes(("1", build_xes_event("Pay", extra_xml=RESOURCE_XML))),
    "model.bpmn": '<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"><process>'
    '<task id="a" name="Mail zoe@vornmail.org"/></process></definitions>',
    "graph.ttl": '<mailto:zoe@vornmail.org> <urn:p> "zoe@vornmail.org"@ar--rtl .',
}
CASES = [
    ("log.csv", {"pseudonymise": "resource"}, ["Quaxley"]),
    ("log.csv", {"pseudonymise": "case"}, ["0451234567"]),
    ("log.csv", {"drop": ["resource", "note", "customer"]}, ["Quaxley", "Elmgrove"]),
    ("log.csv", {"keep": "customer"}, ["Quaxley"]),
    ("log.csv", {"mask": True}, ["0451234567", "vornmail"]),
    ("log.xes", {"pseudonymise": "org:resource"}, ["Quaxley"]),
    ("desk.csv", {"pseudonymise": "Reporter"}, ["Quaxley", "zquax"]),
    ("desk.csv", {"pseudonymise": "Issue key"}, ["0451234567"]),
    ("desk.csv", {"drop": ["Comment", "Template"]}, ["Elmgrove", "vornmail"]),
    ("desk.csv", {"mask": True}, ["0451234567", "vornmail"]),
    ("plain.csv", {"pseudonymise": "Reporter"}, ["Quaxley"]),
    ("plain.csv", {"mask": True}, ["vornmail"]),
]


def find_markers(store, markers):
    """Return those of `markers` that `store` contains."""
    return [marker for marker in markers if find_marker_locations(store, marker)]


@pytest.mark.parametrize(("file_name", "options", "markers"), CASES)
def test_late_option_equals_early_option(file_name, options, markers, store, tmp_path):
    file = write_file(tmp_path / file_name, FILES[file_name])
    store.load(write_file(tmp_path / "other.nt", "<urn:a> <urn:b> <urn:c> ."))
    early_store = KGStore(tmp_path / "early").restore(store.path)  # with the same key for pseudonyms
    early_store.load(file, name="data", append=True, **options)
    assert find_markers(early_store, markers) == []
    store.load(file, name="data", append=True)
    store.load(file, name="data", append=True, **options)
    store.load(file, name="data", append=True)
    assert export_quads(store) == export_quads(early_store)
    store.remove(purge=True)
    assert find_markers(store, markers) == []


def test_options_apply_to_absent_records_and_edits(store, tmp_path):
    store.load(
        *(write_file(tmp_path / name, FILES[name]) for name in ("desk.csv", "model.bpmn", "graph.ttl")), name="d"
    )
    apply_update(
        store, 'INSERT { ?t kg:reporter "Ida Elmgrove" ; rdfs:comment "note" } WHERE { ?t kg:reporter "Zoe Quaxley" }'
    )
    store.correct("Call 0451234567", "high", "complexity")
    new_export = write_file(tmp_path / "new.csv", "Issue key,Summary,Reporter\nT-3,Ask Bob Stone,Al Roy\n")
    store.load(new_export, name="d", pseudonymise="Reporter", drop="Comment", mask=True)
    store.remove(purge=True)
    assert find_markers(store, ["Quaxley", "zquax", "Stone", "Elmgrove", "vornmail", "0451234567"]) == []
    assert len(get_stored_tickets(store)) == 3
    assert store.query('ASK { ?t a kg:Ticket ; rdfs:comment "note" ; kg:complexity "high" }')


def test_append_matches_events_whose_pseudonyms_cannot_be_recomputed(store, tmp_path):
    text = "case,activity,timestamp,resource,fee\n1,Pay,2024-01-01 10:00,zoe@vornmail.org,12.50\n"
    store.load(file := write_file(tmp_path / "log.csv", text), append=True, mask=True)
    store.load(write_file(file, text + "1,Ship,2024-01-02 10:00,al,1\n"), pseudonymise=["resource", "fee"])
    assert [event.activity for event in get_stored_cases(store)["1"].events] == ["Pay", "Ship"]


def test_name_that_is_new_in_a_later_export_does_not_double_events(store, tmp_path):
    text = "case,activity,timestamp,resource,note\n1,Pay,2024-01-01 10:00,Bob Stone,for Zoe Quaxley\n"
    store.load(file := write_file(tmp_path / "log.csv", text), append=True, pseudonymise="resource")
    store.load(write_file(file, text + "1,Ship,2024-01-02 10:00,Zoe Quaxley,\n"))
    store.load(write_file(file, text))
    payment, shipment = get_stored_cases(store)["1"].events
    assert payment.attributes["note"] == f"for {shipment.resource}"


def test_dry_run_rewrites_nothing(store, tmp_path):
    store.load(file := write_file(tmp_path / "log.csv", LOG_CSV))
    old_history = store.history()
    store.load(file, pseudonymise="resource", dry_run=True)
    assert store.history() == old_history
