"""Different names never share a concept, text is never taken for a reference, and an event keeps its IRI."""

import random
from datetime import datetime, timedelta

import pytest

from kgstore import InputError, StoreError
from kgstore.text.labels import compute_label_key
from support.files import build_xes, build_xes_event, format_csv, write_file

EVENTS_QUERY = """SELECT ?event ?activity ?time {
    ?event kg:position ?position ; kg:eventType/rdfs:label ?activity ; kg:inCase ?case OPTIONAL { ?event kg:time ?time }
} ORDER BY ?case ?position"""


@pytest.mark.parametrize(
    "names",
    [
        ["Amount > 1.5", "Amount > 15", "Amount > 1,5", "Amount > -15", "Amount > .15", "Amount > 1-5", "Amount > 1 5"],
        ["Level 1/2", "Level 12", "Level 1:2"],
        ["Discount 5%", "Discount 5 €", "Discount 5 $", "Discount 5", "Discount ±5"],
        ["x = 0", "x != 0", "x ≠ 0"],
        ["Rating AA-", "Rating AA", "Rating AA+"],
    ],
)
def test_names_that_differ_in_digits_or_signs_have_different_keys(names):
    assert len(set(map(compute_label_key, names))) == len(names)


@pytest.mark.parametrize(
    "names",
    [
        ["Check ISO-9001", "check ISO 9001.", "Check iso_9001", "Check ISO - 9001"],
        ["Set -5", "set \N{MINUS SIGN}5", "Set (-5)"],
        ["Steps 1-3", "Steps 1 \N{EN DASH} 3"],
        ["Order No. 5", "Order no.5", "Order-No 5"],
    ],
)
def test_spellings_of_one_name_have_one_key(names):
    assert len(set(map(compute_label_key, names))) == 1


def test_iri_inside_text_is_no_reference(store, tmp_path):
    base = "http://localhost:7878/id"
    texts = [f"See <{base}/template/ghost>", f"<{base}/label/a b>", f'<{base}/label/x> <urn:p> "y', f"<{base}/log/z> ."]
    rows = [(index, f"Link {index}", text) for index, text in enumerate(texts)]
    store.load(write_file(tmp_path / "desk.csv", format_csv([("id", "summary", "description"), *rows])))
    store.update(f'INSERT DATA {{ <urn:a> rdfs:comment "<{base}/label/b c> <{base}/connector/d>" }}')
    assert list(store.query("SELECT DISTINCT ?class { ?s a ?class }")["class"]) == ["urn:kgstore:ontology#Ticket"]


@pytest.mark.parametrize("route", ["csv", "xes", "append"])
def test_event_keeps_its_iri_while_its_case_grows(route, store, tmp_path, monkeypatch):
    monkeypatch.setattr("kgstore.mapping.logs.EVENTS_PER_BLOCK", 8)
    rng, start = random.Random(0), datetime(2024, 3, 1)
    events = [(f"c{index % 4}", rng.choice("AB"), start + timedelta(minutes=index)) for index in range(40)]
    rng.shuffle(events)
    known_iris = {}
    for event_count in (16, 24, 40):
        rows = sorted(events[:event_count], key=lambda event: event[::2])
        if route == "xes":
            traces = {case_id: [] for case_id, _, _ in rows}
            for case_id, activity, time in rows:
                traces[case_id].append(build_xes_event(activity, time.isoformat()))
            content = build_xes(*((case_id, *trace) for case_id, trace in traces.items()))
        else:
            content = format_csv([("case", "activity", "time"), *rows])
        store.load(
            write_file(tmp_path / f"log.{'xes' if route == 'xes' else 'csv'}", content), append=route == "append"
        )
        stored = store.query(EVENTS_QUERY)
        assert list(stored.time) == [time for _, _, time in rows]
        iris = dict(zip(stored.time, stored.event, strict=True))
        assert iris.items() > known_iris.items()
        known_iris = iris


def test_corrected_event_keeps_its_iri_and_a_dropped_one_passes_it_to_none(store, tmp_path):
    header = "case,activity,time\n1,Pick,2024-03-01 08:00\n"
    store.load(write_file(tmp_path / "log.csv", header + "1,Pack,2024-03-01 09:00\n1,Hold,2024-03-01 10:00\n"))
    before = store.query(EVENTS_QUERY).set_index("activity").event
    store.load(write_file(tmp_path / "log.csv", header + "1,Pack,2024-03-01 09:30\n1,Ship,2024-03-01 11:00\n"))
    after = store.query(EVENTS_QUERY).set_index("activity").event
    assert list(after[:2]) == list(before[:2])
    assert after["Ship"] not in set(before)


def test_parameter_of_a_shipped_query_takes_a_name(store, tmp_path):
    store.load(write_file(tmp_path / "shop.csv", "case,activity\n1,Order\n1,Pay\n"))
    store.load(write_file(tmp_path / "hiring.csv", "case,activity\nx,Apply\nx,Hire\n"))
    assert list(store.query("log-directly-follows", bind={"log": "shop.csv"})["from"]) == ["Order"]
    with pytest.raises(StoreError, match="no log 'shops'"):
        store.query("log-directly-follows", bind={"log": "shops"})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("has_start", [True, False])
def test_step_that_ends_between_two_appended_exports_is_one_event(order, has_start, store, tmp_path):
    def write_export(name, *steps):
        rows = [("case", "activity", "end time", "start time"), *steps]
        return write_file(tmp_path / name, format_csv([row if has_start else row[:3] for row in rows]))

    pick = ("1", "Pick", "2024-03-01 09:00", "2024-03-01 08:00")
    exports = [
        write_export("monday.csv", pick, ("1", "Pack", "", "2024-03-01 10:00")),
        write_export("tuesday.csv", pick, ("1", "Pack", "2024-03-02 07:00", "2024-03-01 10:00")),
    ]
    for export in exports[::order]:
        store.load(export, name="orders", append=True)
    assert list(store.query(EVENTS_QUERY).time) == [datetime(2024, 3, 1, 9), datetime(2024, 3, 2, 7)]


def test_remembered_append_refuses_an_unrelated_log(store, tmp_path):
    store.load(write_file(tmp_path / "a" / "log.csv", "case,activity\n1,Order\n1,Pay\n"), append=True)
    unrelated_log = write_file(tmp_path / "b" / "log.csv", "case,activity\n1,Apply\n1,Interview\n1,Hire\n")
    with pytest.raises(InputError, match="none of this log's activities"):
        store.load(unrelated_log)
    assert store.load(unrelated_log, append=True).record_counts["new events"] == 3


def test_another_id_column_does_not_double_tickets(store, tmp_path):
    export = write_file(tmp_path / "desk.csv", "serial,code,summary\n7,HD-1,Printer jams\n8,HD-2,VPN drops\n")
    store.load(export, id_column="serial")
    with pytest.raises(InputError, match="'HD-1' under '7'"):
        store.load(export, id_column="code")


def test_append_ignores_a_changed_column_that_describes_the_case(store, tmp_path):
    path, header = tmp_path / "orders.csv", "case,activity,time,status\n"
    rows = ["1,Order,2024-01-01 10:00", "1,Pack,2024-01-01 11:00", "1,Ship,2024-01-03 11:00"]
    for row_count, status in ((1, "new"), (2, "open"), (3, "closed"), (3, "archived")):
        path.write_text(header + "".join(f"{row},{status}\n" for row in rows[:row_count]))
        store.load(path, append=True)
    assert len(store.query("SELECT ?event { ?event kg:inCase ?case }")) == 3


def test_append_compares_a_column_that_varies_within_a_case(store, tmp_path):
    path, header = tmp_path / "orders.csv", "case,activity,time,item\n"
    for item in ("bolt", "nut"):
        path.write_text(f"{header}1,Order,2024-01-01 10:00,all\n1,Pick,2024-01-01 11:00,{item}\n")
        store.load(path, append=True)
    assert len(store.query("SELECT ?event { ?event kg:inCase ?case }")) == 3
