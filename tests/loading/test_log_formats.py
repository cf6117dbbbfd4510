"""XES by its standard, MXML and OCEL 1.0, and exports that load again as the same triples."""

import io
import json
import sqlite3

import pytest

from kgstore import InputError, KGStore
from kgstore.readers.event_logs import mxml, xes_chunks
from kgstore.readers.event_logs.cases import read_cases
from support.commands import export_quads
from support.files import build_xes, build_xes_event, get_stored_cases, get_stored_traces, write_file

LEGACY_CLASSIFIER = '<classifier name="Activity" keys="concept:name lifecycle:transition"/>'
RESOURCE_CLASSIFIER = '<classifier name="Resource" keys="org:resource"/>'
HEADER = f"""<extension name="Cost" prefix="cost" uri="http://www.xes-standard.org/cost.xesext"/>
<global scope="event"><string key="concept:name" value="UNKNOWN"/><float key="cost:total" value="0.0"/></global>
{RESOURCE_CLASSIFIER}{LEGACY_CLASSIFIER}<classifier name="Desk" keys="concept:name 'help desk'"/>"""
MXML = """<?xml version="1.0" encoding="ISO-8859-1"?>
<WorkflowLog><Source program="staffware"/><Process id="Repair">
<ProcessInstance id="007"><Data><Attribute name="amount">12.5</Attribute></Data>
<AuditTrailEntry><Data><Attribute name="code">042</Attribute><Attribute name="count">3</Attribute></Data>
<WorkflowModelElement>Prüfen &amp; senden</WorkflowModelElement><EventType>complete</EventType>
<Timestamp>2005-10-24T12:00:00.000+01:00</Timestamp><Originator>12</Originator></AuditTrailEntry>
<AuditTrailEntry><WorkflowModelElement>Register</WorkflowModelElement><EventType unknowntype="wait">unknown</EventType>
<Timestamp>2005-10-24T11:00:00.000+01:00</Timestamp></AuditTrailEntry></ProcessInstance></Process>
<Process id="Sales"><ProcessInstance id="007">
<AuditTrailEntry><WorkflowModelElement>Sell</WorkflowModelElement><Timestamp>2005-10-25T09:00:00</Timestamp>
</AuditTrailEntry></ProcessInstance></Process></WorkflowLog>"""
OCEL_1_JSON = {
    "ocel:global-log": {"ocel:version": "1.0"},
    "ocel:events": {
        "e1": {
            "ocel:activity": "Order",
            "ocel:timestamp": "2021-03-01T09:00:00",
            "ocel:omap": ["o1", "i1"],
            "ocel:vmap": {"price": 9.5, "user": "Ida", "weight": float("nan")},
        }
    },
    "ocel:objects": {"o1": {"ocel:type": "order", "ocel:ovmap": {"size": 2}}, "i1": {"ocel:type": "item"}},
}
OCEL_1_XML = """<log><global scope="log"><string key="version" value="1.0"/></global><events><event>
<string key="id" value="e1"/><string key="activity" value="Order"/><date key="timestamp" value="2021-03-01T09:00:00"/>
<list key="omap"><string key="object-id" value="o1"/><string key="object-id" value="i1"/></list>
<list key="vmap"><float key="price" value="9.5"/><string key="user" value="Ida"/><float key="weight" value="nan"/>
</list></event></events><objects><object><string key="id" value="o1"/><string key="type" value="order"/>
<list key="ovmap"><int key="size" value="2"/></list></object>
<object><string key="id" value="i1"/><string key="type" value="item"/></object></objects></log>"""


def build_step(name, transition, extra_xml=""):
    return build_xes_event(
        name,
        extra_xml=f'<string key="lifecycle:transition" value="{transition}"/><string key="org:resource" value="Ida"/>'
        f'<string key="help desk" value="North"/>{extra_xml}',
    )


STEPS = (build_step("Accepted", "In Progress"), build_step("Check", "START"), build_step("Check", "complete"))


def export_log(store, name, format_name=None):
    store.export(output := io.BytesIO(), log=name, format=format_name)
    return output.getvalue()


def reload_export(store, tmp_path, name, format_name=None):
    """Return the quads of a new store into which the export of the log `name` was loaded under the same name."""
    reloaded_store = KGStore(tmp_path / "reloaded")
    reloaded_store.load(write_file(tmp_path / "exported" / name, export_log(store, name, format_name)))
    return export_quads(reloaded_store)


@pytest.mark.parametrize(
    ("options", "expected_trace"),
    [
        ({}, ["Accepted+In Progress", "Check", "Check"]),
        ({"classifier": "activity"}, ["Accepted+In Progress", "Check+START", "Check+complete"]),
        ({"classifier": "Desk"}, ["Accepted+North", "Check+North", "Check+North"]),
        ({"classifier": "concept:name"}, ["Accepted", "Check", "Check"]),
        ({"activity_column": "org:resource"}, ["Ida"] * 3),
    ],
)
def test_classifier_names_activities_in_every_chunk_and_survives_export(
    options, expected_trace, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(xes_chunks, "CHUNK_BYTES", 1500)
    store.load(
        write_file(tmp_path / "a.xes", build_xes(*((case, *STEPS) for case in range(3)), head=HEADER)), **options
    )
    assert list(get_stored_traces(store).values()) == [expected_trace] * 3
    assert reload_export(store, tmp_path, "a.xes") == export_quads(store)


def test_unknown_classifier_is_refused_with_the_declared_ones(store, tmp_path):
    with pytest.raises(InputError, match=r"--classifier 'Team'.*'Resource', 'Activity', 'Desk'"):
        store.load(write_file(tmp_path / "a.xes", build_xes(("1", *STEPS), head=HEADER)), classifier="Team")


def test_export_keeps_declarations_and_special_floats(store, tmp_path):
    floats = '<float key="cost:total" value="INF"/><float key="low" value="-INF"/><float key="x" value="NaN"/>'
    store.load(write_file(tmp_path / "a.xes", build_xes(("1", build_step("Accepted", "Wait", floats)), head=HEADER)))
    text = export_log(store, "a.xes").decode()
    for fragment in (RESOURCE_CLASSIFIER, LEGACY_CLASSIFIER, 'prefix="cost"', '<global scope="event">', '"UNKNOWN"'):
        assert fragment in text
    assert all(f'value="{value}"' in text for value in ("INF", "-INF", "NaN", "Accepted")) and "kgstore:" not in text


def test_markers_of_pandas_are_no_values():
    markers = '<float key="cost" value="nan"/><string key="org:resource" value="nan"/><date key="due" value="NaT"/>'
    [(_, case)] = read_cases(build_xes(("nan", build_xes_event("nan", "NaT", markers))).encode())
    [event] = case.events
    assert (case.id, event.activity, event.time, event.resource, event.attributes) == ("nan", "nan", None, None, {})


@pytest.mark.parametrize(
    ("head", "key", "options", "expected_traces"),
    [
        ('<classifier name="Case" scope="trace" keys="order"/>', "order", {}, {"7": ["A", "C"], "8": ["B"]}),
        ("", "case:concept:name", {}, {"7": ["A", "C"], "8": ["B"]}),
        ("", "order no", {"case_column": "order no"}, {"7": ["A", "C"], "8": ["B"]}),
        ("", "order", {}, {"events": ["A", "B", "C"]}),
    ],
)
def test_events_outside_traces_are_grouped(head, key, options, expected_traces, store, tmp_path):
    events = "".join(
        f"<event>{build_xes_event(name, extra_xml=f'<int key="{key}" value="{case}"/>')}</event>"
        for name, case in zip("ABC", "787", strict=True)
    )
    store.load(write_file(tmp_path / "stream", f"<log>{head}{events}</log>"), **options)
    assert get_stored_traces(store) == expected_traces


def test_table_with_repeated_and_numbered_columns_survives_export(store, tmp_path):
    rows = "case,activity,time,tag,tag,part›2›id\n1,Order,2024-03-14 09:00,a,b,x\n1,Pay,2024-03-15 09:00,c,,y\n"
    store.load(write_file(tmp_path / "a.csv", rows))
    assert reload_export(store, tmp_path, "a.csv") == export_quads(store)


def test_mxml_is_detected_and_read(store, tmp_path, monkeypatch):
    monkeypatch.setattr(mxml, "CHUNK_BYTES", 1)
    store.load(write_file(tmp_path / "a.xml", MXML.encode("latin-1")))
    cases = get_stored_cases(store)
    first, second = cases["007"].events
    assert (
        cases["007"].attributes == {"process": "Repair", "amount": 12.5} and cases["007~2"].events[0].activity == "Sell"
    )
    assert (first.activity, first.lifecycle, first.time.isoformat()) == (
        "Register",
        "wait",
        "2005-10-24T11:00:00+01:00",
    )
    assert (second.activity, second.resource, second.attributes) == (
        "Prüfen & senden",
        "12",
        {"code": "042", "count": 3},
    )
    assert reload_export(store, tmp_path, "a.xml") == export_quads(store)
    with pytest.raises(InputError, match=r"line 10: .*not a valid date"):
        store.load(write_file(tmp_path / "b.mxml", MXML.replace("2005-10-25", "2005-13-45").encode("latin-1")))


def test_mxml_is_accepted_as_prediction_input():
    assert [case_id for case_id, _ in read_cases(MXML.encode("latin-1"))] == ["007", "007~2"]


def test_encodings_of_ocel_1_give_the_same_triples(store, tmp_path):
    store.load(write_file(tmp_path / "json" / "log", json.dumps(OCEL_1_JSON)))
    (xml_store := KGStore(tmp_path / "other")).load(write_file(tmp_path / "xml" / "log", OCEL_1_XML))
    order = get_stored_cases(store)["o1"]
    assert (order.object_type, order.attributes) == ("order", {"size": 2})
    assert [(event.activity, event.attributes) for event in order.events] == [("Order", {"price": 9.5, "user": "Ida"})]
    assert export_quads(xml_store) == export_quads(store)


def test_ocel_export_reloads_identically(store, tmp_path):
    log = json.loads(json.dumps(OCEL_1_JSON))
    log["ocel:objects"]["o1"]["ocel:o2o"] = [{"ocel:oid": "i1", "ocel:qualifier": "has part"}]
    log["ocel:objects"]["o2"] = {"ocel:type": "order", "ocel:ovmap": {"size": "large"}}
    log["ocel:objectChanges"] = [
        {"ocel:oid": "o1", "ocel:field": "size", "size": 3, "ocel:timestamp": "2021-03-02T09:00:00"}
    ]
    store.load(write_file(tmp_path / "log", json.dumps(log)))
    assert get_stored_cases(store)["o1"].attributes["size›1›value"] == 2
    assert reload_export(store, tmp_path, "log", "jsonocel") == export_quads(store)


def test_broken_ocel_references_are_reported(store, tmp_path):
    with sqlite3.connect(tmp_path / "a.sqlite") as database:
        database.executescript("""
            CREATE TABLE event (ocel_id, ocel_type); INSERT INTO event VALUES ('e1', 'Pay');
            CREATE TABLE object (ocel_id, ocel_type);
            CREATE TABLE event_map_type (ocel_type, ocel_type_map);
            CREATE TABLE object_map_type (ocel_type, ocel_type_map);
            CREATE TABLE object_object (ocel_source_id, ocel_target_id, ocel_qualifier);
            CREATE TABLE event_object (ocel_event_id, ocel_object_id, ocel_qualifier);
            INSERT INTO event_object VALUES ('e1', 'o9', ''), ('e9', 'o9', '');
        """)
    database.close()
    summary = str(store.load(tmp_path / "a.sqlite"))
    assert "1 object that it does not list" in summary and "'o9'" in summary and "1 row for an unlisted" in summary
