"""The privacy options of a load, and the redaction of passwords."""

import io

import pytest

from kgstore import InputError, KGStore
from kgstore.mapping.saved_options import get_input_options
from kgstore.readers.privacy import mask_text
from kgstore.readers.ticket_table import read_tickets
from support.files import (
    build_xes,
    build_xes_event,
    find_marker_locations,
    format_csv,
    get_stored_cases,
    get_stored_tickets,
    write_file,
)

TICKET_CSV = (
    "id,summary,reporter,address,site\n{},Call zoe@example.org or +49 30 1234567,Zoe Quaxley,9 Elmgrove Row,Bonn\n"
)
PERSONAL_MARKERS = ("zoe@example", "1234567", "Quaxley", "Elmgrove")


def test_privacy_options_are_saved_and_apply_to_predict_input(store, tmp_path):
    options = {"drop": "Address", "pseudonymise": "Reporter", "mask": True}
    assert "personal" not in str(
        store.load(write_file(tmp_path / "1.csv", TICKET_CSV.format(1)), name="desk", **options)
    )
    store.load(write_file(tmp_path / "2.csv", TICKET_CSV.format(2)), name="desk", drop="site")
    first, second = get_stored_tickets(store).values()
    assert (first.summary, first.attributes, second.attributes) == ("Call [e-mail] or [phone]", {}, {})
    assert [find_marker_locations(store, marker) for marker in PERSONAL_MARKERS] == [[]] * 4
    with store.directory.open_snapshot() as snapshot:
        (prediction_input,) = read_tickets(TICKET_CSV.format(3).encode(), get_input_options(snapshot, "tickets"))
    assert (prediction_input.summary, prediction_input.attributes) == (first.summary, {})
    other_store = KGStore(tmp_path / "other")
    other_store.load(tmp_path / "1.csv", **options)
    assert (
        first.reporter == second.reporter == prediction_input.reporter != get_stored_tickets(other_store)["1"].reporter
    )


def test_keep_drops_all_other_columns(store, tmp_path):
    store.load(write_file(tmp_path / "desk.csv", TICKET_CSV.format(1)), keep=["summary", "site"])
    assert (get_stored_tickets(store)["1"].reporter, get_stored_tickets(store)["1"].attributes) == (
        None,
        {"site": "Bonn"},
    )


def test_summary_lists_personal_columns(store, tmp_path):
    summary = store.load(write_file(tmp_path / "desk.csv", TICKET_CSV.format(1)))
    assert "of desk.csv look personal: address, reporter, summary." in str(summary)
    assert all(find_marker_locations(store, marker) for marker in PERSONAL_MARKERS)


def test_misspelled_or_renamed_column_fails_the_load(store, tmp_path):
    file = write_file(tmp_path / "desk.csv", TICKET_CSV.format(1))
    with pytest.raises(InputError, match="no column 'adress' for --drop"):
        store.load(file, drop="adress")
    store.load(file, drop="address")
    with pytest.raises(InputError, match="'home address' is new and looks personal"):
        store.load(write_file(file, TICKET_CSV.format(2).replace("address", "home address")))
    assert find_marker_locations(store, "Elmgrove") == []


def test_privacy_options_apply_to_xes_models_and_rdf(store, tmp_path):
    extra_xml = '<string key="org:resource" value="Quaxley"/><string key="note" value="zoe@example.org"/>'
    write_file(
        tmp_path / "in/log.xes",
        build_xes(("1", build_xes_event("Pay", extra_xml=extra_xml)), head='<int key="Quaxley" value="1"/>'),
    )
    write_file(tmp_path / "in/graph.ttl", '<urn:a> <urn:p> "zoe@example.org", <mailto:zoe@example.org> .')
    task = '<task id="a" name="Mail zoe@example.org"><documentation>+49 30 1234567</documentation></task>'
    namespace = "http://www.omg.org/spec/BPMN/20100524/MODEL"
    write_file(tmp_path / "in/model.bpmn", f'<definitions xmlns="{namespace}"><process>{task}</process></definitions>')
    store.load(tmp_path / "in", mask=True, pseudonymise="org:resource")
    assert [find_marker_locations(store, marker) for marker in PERSONAL_MARKERS] == [[]] * 4
    store.export(output := io.BytesIO(), format="bpmn")
    assert b'name="Mail [e-mail]"' in output.getvalue()


RECORDED_STEPS = [
    ("Populate text field in window", "Edit 'Search' in Pane 'Password help'; Text:'invoices'"),
    ("Populate text field in window", "Edit 'Password' in Pane 'Sign in'; Text:'hunter2x'"),
    ("Click UI element in window", "Edit 'Kennwort' in Window 'Anmelden'"),
    ("Send keys", "Text:'hunter2x'"),
    ("Populate text field in window", "Edit 'Code' in Pane 'Bank'; Text:P'hunter2x'"),
]


@pytest.mark.parametrize("as_xes", [False, True])
def test_typed_password_is_never_stored(as_xes, store, tmp_path):
    table = format_csv([["RecordingId", "StepName", "StepDescription"], *(["1", *step] for step in RECORDED_STEPS)])
    steps = (
        build_xes_event(name, extra_xml=f'<string key="description" value="{text}"/>') for name, text in RECORDED_STEPS
    )
    file = write_file(tmp_path / "recording", build_xes(("1", *steps)) if as_xes else table)
    store.load(file)
    assert find_marker_locations(store, "hunter2x") == []
    assert "invoices" in get_stored_cases(store)["1"].events[0].attributes["description"]
    store.load(file, mask=True)
    assert "invoices" not in get_stored_cases(store)["1"].events[0].attributes["description"]


@pytest.mark.parametrize("text", ["2024-03-04 10:30", "INC0012345", "version 10.2.3.4", "03/04/2024 0930", "1,234,567"])
def test_mask_preserves_dates_and_ids(text):
    assert mask_text(text) == text
