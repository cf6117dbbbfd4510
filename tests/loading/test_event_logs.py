"""Loading and appending event logs."""

import io
import json
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from kgstore import InputError, KGStore
from support.commands import export_quads
from support.files import build_xes, build_xes_event, format_csv, get_stored_cases, get_stored_traces, write_file

NESTED_ATTRIBUTES_XML = """<int key="n" value="3"/><boolean key="ok" value="true"/><float key="cost" value="1.5">
    <string key="unit" value="€ &quot;net&quot;"/></float><string key="lifecycle:transition" value="start"/>
    <list key="items"><values><string key="item" value="b"/><string key="item" value="a"/></values></list>"""


def test_xes_round_trip_preserves_types_nesting_and_offsets(store, tmp_path):
    log = build_xes(
        ("007", build_xes_event("Pay", "2024-03-14T10:00:00.5+05:30", NESTED_ATTRIBUTES_XML)),
        ("007", build_xes_event("Ship", "2024-03-14T10:00")),
    )
    store.load(write_file(tmp_path / "a" / "log.xes", log))
    (first,), (second,) = (case.events for case in get_stored_cases(store).values())
    assert (first.time.utcoffset(), first.lifecycle, second.time.tzinfo) == (timedelta(hours=5.5), "start", None)
    assert first.attributes == {
        "n": 3, "ok": True, "cost": 1.5, "cost›unit": '€ "net"', "items›1›item": "b", "items›2›item": "a"
    }  # fmt: skip
    reloaded, output = KGStore(tmp_path / "again"), io.BytesIO()
    store.export(output, format="xes")
    reloaded.load(write_file(tmp_path / "b" / "log.xes", output.getvalue()))
    assert export_quads(reloaded) == export_quads(store)


def test_duplicate_trace_names_across_chunks_stay_distinct(store, tmp_path):
    traces = [(number % 200, build_xes_event(f"Step {number}", extra_xml=" " * 12_000)) for number in range(300)]
    assert store.load(write_file(tmp_path / "log.xes", build_xes(*traces))).record_counts["cases"] == 300
    assert sorted(get_stored_traces(store).values()) == sorted([f"Step {number}"] for number in range(300))


def test_changed_option_marks_same_file_as_changed(store, tmp_path):
    file = write_file(tmp_path / "log.csv", "case,activity,time\n1,A,2024-07-01 10:00\n")
    store.load(file)
    assert store.load(file, timezone="Europe/Berlin").changed == 1
    reloaded = store.load(file)
    assert reloaded.unchanged == 1 and "remembers --timezone Europe/Berlin." in str(reloaded)
    assert get_stored_cases(store)["1"].events[0].time == datetime(2024, 7, 1, 8, tzinfo=UTC)
    assert store.load(file, forget_options=True).changed == 1
    assert get_stored_cases(store)["1"].events[0].time.tzinfo is None


def number_events_by_position(store):
    """Return the quads of `store` with each event named by its position, since its IRI depends on when it arrived."""
    rows = store.query("SELECT ?event ?case ?position { ?event kg:inCase ?case ; kg:position ?position }")
    names = {f"<{event}>": f"<{case}#{position}>" for event, case, position in rows.itertuples(index=False)}
    return {" ".join(names.get(term, term) for term in quad.split(" ")) for quad in export_quads(store)}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case_options", [{}, {"case_gap": "2min"}])
def test_appending_overlapping_exports_equals_single_load(seed, case_options, store, tmp_path, monkeypatch):
    monkeypatch.setattr("kgstore.mapping.logs.EVENTS_PER_BLOCK", 8)
    rng, time, rows = random.Random(seed), datetime(2024, 3, 1), []
    for _ in range(40):
        time += timedelta(minutes=rng.choice([1, 1, 4]))
        row = [
            rng.randrange(9),
            rng.choice("ABCDEFG"),
            time,
            rng.choice(["", "Mail", "mail"]),
            rng.random(),
        ]
        rows.append([row] * rng.choice([1, 1, 2]))  # identical rows are distinct events

    def write_export(directory, name, subset):
        header = ["unit" if case_options else "case", "activity", "time", "connector", "cost"]
        return write_file(
            tmp_path / directory / name, format_csv([header, *(row for duplicates in subset for row in duplicates)])
        )

    store.load(write_export("weeks", "0.csv", rows[10:25]), name="log", append=True, **case_options)
    store.load(write_export("weeks", "1.csv", rows[20:]), write_export("weeks", "2.csv", rows[:15]), name="log")
    assert store.load(tmp_path / "weeks" / "1.csv", name="log").unchanged == 1
    complete = KGStore(tmp_path / "whole")
    complete.load(write_export("all", "0.csv", rows), name="log", **case_options)
    assert number_events_by_position(store) == number_events_by_position(complete)


def test_unrelated_log_with_same_name_is_rejected(store, tmp_path):
    store.load(write_file(tmp_path / "log.csv", "case,activity,time\n1,Order,2024-03-01\n2,Order,2024-03-02\n"))
    with pytest.raises(InputError, match="--replace"):
        store.load(write_file(tmp_path / "log.csv", "case,activity,time\n1,Hire,2023-01-01\n2,Hire,2023-01-02\n"))


def test_overlapping_export_does_not_create_second_log(store, tmp_path):
    first = "case,activity,time\n1,Order,2024-03-01\n"
    store.load(write_file(tmp_path / "1.csv", first), name="shop")
    second = write_file(tmp_path / "2.csv", first + "1,Pay,2024-03-08\n")
    with pytest.raises(InputError, match=r"shares cases with 'shop/1\.csv'.*--append"):
        store.load(second, name="shop")
    assert store.load(second, name="shop", replace=True).removed == 1
    assert store.info()["counts"]["events"] == 2


def test_xes_activity_can_be_joined_from_other_attributes(store, tmp_path):
    file = write_file(
        tmp_path / "log.xes", build_xes(("1", build_xes_event("Jam", extra_xml='<string key="unit" value="M1"/>')))
    )
    with pytest.raises(InputError, match="no attribute 'Unit' for --activity-column"):
        store.load(file, activity_column="Unit")
    store.load(file, activity_column=["unit", "concept:name"])
    assert get_stored_traces(store) == {"1": ["M1 Jam"]}


def build_ocel_json():
    size_history = [("1970-01-01T00:00:00Z", 5), ("2024-03-02T00:00:00Z", 7)]
    size_attributes = [{"name": "size", "time": time, "value": value} for time, value in size_history]
    links = [{"objectId": "o1", "qualifier": "pays"}, {"objectId": "i1", "qualifier": "with"}]
    return json.dumps({
        "objectTypes": [{"name": "Order", "attributes": [{"name": "size", "type": "integer"}]}],
        "objects": [
            {"id": "o1", "type": "Order", "attributes": size_attributes},
            {"id": "i1", "type": "Invoice", "relationships": [{"objectId": "o1", "qualifier": "for"}]},
        ],
        "events": [
            {"id": "e2", "type": "Pay", "time": "2024-03-03T10:00:00+01:00", "relationships": links},
            {"id": "e1", "type": "Order", "time": "2024-03-01T10:00:00+01:00", "relationships": links[:1],
             "attributes": [{"name": "by", "value": "web"}]},
        ],
    })  # fmt: skip


OCEL_XML = """<log>
<object-types>
  <object-type name="Order"><attributes><attribute name="size" type="integer"/></attributes></object-type>
</object-types>
<objects>
  <object id="o1" type="Order"><attributes>
    <attribute name="size" time="2024-03-02T00:00:00Z">7</attribute>
    <attribute name="size" time="1970-01-01T00:00:00Z">5</attribute></attributes></object>
  <object id="i1" type="Invoice"><objects><relationship object-id="o1" qualifier="for"/></objects></object>
</objects>
<events>
  <event id="e1" type="Order" time="2024-03-01T10:00:00+01:00">
    <attributes><attribute name="by">web</attribute></attributes>
    <objects><relationship object-id="o1" qualifier="pays"/></objects></event>
  <event id="e2" type="Pay" time="2024-03-03T10:00:00+01:00">
    <objects><relationship object-id="o1" qualifier="pays"/><relationship object-id="i1" qualifier="with"/></objects>
  </event>
</events></log>"""
OCEL_TABLES = {
    "event (ocel_id, ocel_type)": "('e1', 'Order'), ('e2', 'Pay')",
    "object (ocel_id, ocel_type)": "('o1', 'Order'), ('i1', 'Invoice')",
    "event_map_type (ocel_type, ocel_type_map)": "('Order', 'O'), ('Pay', 'P')",
    "object_map_type (ocel_type, ocel_type_map)": "('Order', 'O')",
    "event_O (ocel_id, ocel_time, by)": "('e1', '2024-03-01 10:00:00+01:00', 'web')",
    "event_P (ocel_id, ocel_time)": "('e2', '2024-03-03 10:00:00+01:00')",
    "object_O (ocel_id, ocel_time, size INTEGER, ocel_changed_field)": (
        "('o1', '1970-01-01 00:00:00', 5, NULL), ('o1', '2024-03-02 00:00:00Z', 7, 'size')"
    ),
    "event_object (ocel_event_id, ocel_object_id, ocel_qualifier)": (
        "('e1', 'o1', 'pays'), ('e2', 'o1', 'pays'), ('e2', 'i1', 'with')"
    ),
    "object_object (ocel_source_id, ocel_target_id, ocel_qualifier)": "('i1', 'o1', 'for')",
}


def build_ocel_sqlite():
    with closing(sqlite3.connect(":memory:")) as database:
        for table, rows in OCEL_TABLES.items():
            database.executescript(f"CREATE TABLE {table}; INSERT INTO {table.split()[0]} VALUES {rows}")
        return database.serialize()


def test_ocel_encodings_yield_same_facts(store, tmp_path):
    store.load(write_file(tmp_path / "log", build_ocel_json()))
    assert get_stored_traces(store) == {"o1": ["Order", "Pay"], "i1": ["Pay"]}
    order, invoice = get_stored_cases(store)["o1"], get_stored_cases(store)["i1"]
    assert (order.object_type, order.attributes["size"], order.attributes["size›1›value"]) == ("Order", 7, 5)
    assert invoice.objects == (("o1", "for"),) and order.events[0].attributes == {"by": "web"}
    for number, content in enumerate((OCEL_XML, build_ocel_sqlite())):
        other_store = KGStore(tmp_path / f"store{number}")
        other_store.load(write_file(tmp_path / "log", content))
        assert export_quads(other_store) == export_quads(store)


def test_purging_object_removes_its_exclusive_events(store, tmp_path):
    file = write_file(tmp_path / "log", build_ocel_json())
    store.load(file)
    store.remove("o1", purge=True)
    remaining_quads = {line for line in export_quads(store) if "#position" not in line}
    assert get_stored_traces(store) == {"i1": ["Pay"]} and not any(
        "o1" in line or "web" in line for line in remaining_quads
    )
    store.load(file)
    assert {line for line in export_quads(store) if "#position" not in line} == remaining_quads


def build_ocel_subset(events, objects):
    complete = json.loads(build_ocel_json())
    return json.dumps(
        complete | {"events": [event for event in complete["events"] if event["id"] in events], "objects": objects}
    )


def build_order_object(time, size):
    return {"id": "o1", "type": "Order", "attributes": [{"name": "size", "time": time, "value": size}]}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("options", [{}, {"pseudonymise": "size"}])
def test_appending_ocel_subsets_equals_single_load(store, tmp_path, step, options):
    complete = write_file(tmp_path / "whole" / "log", build_ocel_json())
    invoice = json.loads(build_ocel_json())["objects"][1]
    subsets = [
        build_ocel_subset(["e1"], [build_order_object("1970-01-01T00:00:00Z", 5), invoice]),
        build_ocel_subset(
            ["e2"], [build_order_object("2024-03-02T00:00:00Z", 7)]
        ),  # refers to the invoice without listing it
    ]
    for subset in subsets[::step]:
        summary = store.load(write_file(tmp_path / "log", subset), append=True, **options)
    assert (summary.record_counts["new events"], summary.record_counts["new objects"]) == (1, 0)
    appended_quads = export_quads(store)
    assert store.load(complete, append=True).unchanged == 1
    assert store.load(complete, replace=True).changed == 1 and export_quads(store) == appended_quads


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (build_ocel_json(), build_ocel_json().replace("2024-03-01", "2024-04-01"), "an event 'e1' already"),
        (build_ocel_json(), "case,activity\n1,Pay\n", "only OCEL can be appended"),
        ("case,activity\n1,Pay\n", build_ocel_json(), "is not object-centric"),
    ],
)
def test_incompatible_log_is_not_appended(store, tmp_path, first, second, message):
    store.load(write_file(tmp_path / "first", first), name="shop")
    before = export_quads(store)
    with pytest.raises(InputError, match=message):
        store.load(write_file(tmp_path / "second", second), name="shop", append=True)
    assert export_quads(store) == before
