"""Predictions across three joined files, for stored, unsaved and modified resources, through each interface."""

import json
import random
from datetime import datetime, timedelta

import pytest

from kgstore import KGStore
from kgstore.errors import InputError
from kgstore.predictions.model_store import find_card
from support.server import create_test_client

CREWS = ("Electrical", "Hydraulics", "Software")
MACHINE_COUNT, CLOSED_COUNT, OPEN_COUNT = 150, 240, 12
OPEN_ID = f"WO-{CLOSED_COUNT:04}"


def write_machines(directory, crews=CREWS):
    rows = (f"MX-{index:03},{crews[index % 3]},{index % 7}" for index in range(MACHINE_COUNT))
    (path := directory / "machines.csv").write_text("\n".join(["machine_id,crew,hall", *rows]))
    return path


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Work orders whose group is their machine's crew, and whose second step follows from their priority."""
    directory, generator = tmp_path_factory.mktemp("plant"), random.Random(0)
    orders, events = ["Number,Summary,Priority,State,Opened,Machine,Group,Closure code"], ["case,activity,timestamp"]
    for index in range(CLOSED_COUNT + OPEN_COUNT):
        machine, priority = generator.randrange(MACHINE_COUNT), generator.choice(("Low", "High"))
        time, crew, is_open = datetime(2025, 1, 1) + timedelta(days=index), CREWS[machine % 3], index >= CLOSED_COUNT
        state, outcome = ("New", ",") if is_open else ("Closed", f"{crew},Fixed by {crew}")
        orders.append(f"WO-{index:04},It stopped,{priority},{state},{time},MX-{machine:03},{outcome}")
        steps = ("Report", "Wait" if priority == "Low" else "Repair", "Close")[: 1 if is_open else 3]
        events += (f"WO-{index:04},{step},{time + timedelta(hours=hour)}" for hour, step in enumerate(steps))
    (directory / "orders.csv").write_text("\n".join(orders))
    (directory / "log.csv").write_text("\n".join(events))
    store = KGStore(directory / "store")
    store.load(directory / "orders.csv", template_column="Group")
    store.load(directory / "log.csv")
    store.load(write_machines(directory), format="table")
    store.train("template", "next-event")
    store.train("field", field=["Group"])
    return store


def predict_values(store, task, *records):
    answers = store.answers(task, list(records), top=1)
    return [answer.error or answer.predictions[0].value for answer in answers]


@pytest.mark.parametrize("task", ["template", "field"])
def test_unsaved_and_modified_tickets_reach_their_machine(plant, task):
    new_tickets = [{"Summary": "It stopped", "Machine": name} for name in ("MX-000", "mx-001", "MX-149")]
    assert predict_values(plant, task, *new_tickets) == list(CREWS)
    records = [{"@id": OPEN_ID, "Machine": "MX-003"}, {"@id": OPEN_ID, "crew": "Hydraulics"}, new_tickets[2]]
    assert predict_values(plant, task, *records) == list(CREWS)


def test_null_removes_a_link_and_an_empty_cell_keeps_it(plant):
    def get_confidence(inputs):
        return plant.predict("template", inputs, top=1)["confidence"][0]

    stored = get_confidence({"@id": OPEN_ID})
    assert get_confidence(f"@id,Machine\n{OPEN_ID},\n".encode()) == stored > 0.8
    assert get_confidence({"@id": OPEN_ID, "Machine": None}) < 0.6
    assert get_confidence(f"@id,Machine\n{OPEN_ID},null\n".encode()) < 0.6


def test_case_reaches_its_ticket(plant):
    priorities = plant.query("SELECT ?id ?priority { ?ticket kg:priority ?priority ; dcterms:identifier ?id }")
    low_id, high_id = (priorities[priorities.priority == name].id.max() for name in ("Low", "High"))
    unsaved = [{"id": case_id, "events": ["Report"]} for case_id in (low_id, high_id)]
    assert predict_values(plant, "next-event", *unsaved) == ["Wait", "Repair"]
    modified = [{"@id": OPEN_ID, "Priority": name} for name in ("Low", "High")]
    assert predict_values(plant, "next-event", *modified) == ["Wait", "Repair"]
    assert predict_values(plant, "next-event", {"events": ["Report"], "Priority": "Low"}) == ["Wait"]
    assert predict_values(plant, "next-event", {"@id": OPEN_ID, "events": ["Report", "Wait"]}) == ["Close"]


def test_invalid_record_gets_its_own_error(plant):
    records = [{"@id": "WO-9999"}, {"@id": OPEN_ID, "Machin": "MX-001"}, {"@id": "MX-001"}, {"@id": OPEN_ID}]
    unknown_id, unknown_key, other_class, valid = predict_values(plant, "template", *records)
    assert "no stored resource has the IRI, id or label 'WO-9999'" in unknown_id
    assert "Did you mean 'machine'?" in unknown_key
    assert "'MX-001' is not a ticket" in other_class
    assert valid in CREWS
    assert predict_values(plant, "template", {"@id": OPEN_ID, "hall": "big"}) == ["'hall' must be a number, got 'big'."]


def test_triage_follows_the_join(plant):
    answer = plant.triage({"Summary": "It stopped", "Machine": "MX-001"}, explain=True)
    assert "Its machine MX-001 has the crew Hydraulics; " in answer["templates"][0]["evidence"]["sentence"]
    assert plant.triage({"@id": OPEN_ID, "Machine": "MX-002"})["templates"][0]["value"] == "Software"


def test_functions_and_http_take_records(plant):
    def predict_name(record, predicate):
        call = f"kgf:predict({json.dumps(json.dumps(record))}, {predicate}, 1)"
        return plant.query(f"SELECT ?name {{ {{ BIND ({call} AS ?value) }} ?value skos:prefLabel ?name }}").name[0]

    assert predict_name({"Summary": "It stopped", "Machine": "MX-001"}, "kg:template") == "Hydraulics"
    assert predict_name({"@id": OPEN_ID, "Machine": "MX-002"}, "kg:template") == "Software"
    assert predict_name({"@id": OPEN_ID, "Priority": "Low"}, "kg:nextActivity") == "Wait"
    with pytest.raises(InputError, match="no stored resource"):
        predict_name({"@id": "WO-9999"}, "kg:template")
    with create_test_client(plant) as client:
        response = client.post("/api/predict/template", json={"@id": OPEN_ID, "Machine": "MX-001"})
    [answer] = response.json["answers"]
    assert (answer["id"], answer["predictions"][0]["value"]) == (OPEN_ID, "Hydraulics")


def test_only_a_write_to_a_linked_source_makes_the_model_stale(plant, tmp_path):
    store = KGStore(tmp_path / "store").restore(plant.path)

    def is_stale():
        with store.directory.open_snapshot() as snapshot:
            return find_card(snapshot, "template").is_stale(snapshot)

    store.update("INSERT DATA { <urn:example:moon> <urn:example:orbits> <urn:example:earth> }")
    assert not is_stale()
    store.load(write_machines(tmp_path, CREWS[::-1]), format="table")
    assert is_stale()
