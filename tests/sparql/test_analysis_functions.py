"""The `kgf:` functions that need no model, the dtypes of a query's DataFrame, and updates without a server."""

import pandas as pd
import pytest

from kgstore import InputError, KGStore
from support.commands import run_kgstore

TICKETS = """id,summary,description,resolution,created
1,Printer jams,The tray in the Zürich office is bent,Replaced the tray,2024-01-10T09:00:00+01:00
2,VPN drops,It happens whenever the printer runs,,2024-07-10T09:00:00+02:00
3,Mailbox is full,,,
"""


@pytest.fixture(scope="module")
def ticket_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tickets")
    (directory / "desk.csv").write_text(TICKETS)
    store = KGStore(directory / "store")
    store.load(directory / "desk.csv")
    return store


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [("PRINTER", ["1", "2"]), ("zurich", ["1"]), ("jams replaced", ["1"]), ("vpn tray", []), (" ", [])],
)
def test_search_ranks_labels_before_ticket_text(ticket_store, text, expected_ids):
    rows = ticket_store.query(
        """SELECT ?id {
            { VALUES ?text { "" } VALUES ?rank { 1 2 3 } BIND (kgf:search(?text, ?rank) AS ?t) FILTER (BOUND(?t)) }
            LATERAL { ?t dcterms:identifier ?id }
        } ORDER BY ?rank""",
        bind={"text": text},
    )
    assert list(rows.id) == expected_ids


@pytest.mark.parametrize(
    ("duration", "expected_seconds"),
    [
        ('"2024-01-02T00:00:00.25Z"^^xsd:dateTime - "2024-01-01T00:00:00+01:00"^^xsd:dateTime', 90_000.25),
        ('"2024-01-01"^^xsd:date - "2024-01-03"^^xsd:date', -172_800),
        ('"PT0S"^^xsd:duration', 0),
    ],
)
def test_total_seconds(ticket_store, duration, expected_seconds):
    assert ticket_store.query(f"SELECT (kgf:totalSeconds({duration}) AS ?n) {{}}").n[0] == expected_seconds


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("5 1 100", 5),
        ("1 2.5 4e0 100", 3.25),
        ('"PT1H"^^xsd:dayTimeDuration "P1D"^^xsd:dayTimeDuration', pd.Timedelta(hours=12.5)),
        ("", None),
    ],
)
def test_median(ticket_store, values, expected):
    assert ticket_store.query(f"SELECT (kgf:median(?x) AS ?m) {{ VALUES ?x {{ {values} }} }}").m[0] == expected


def test_median_is_computed_for_each_group(ticket_store):
    values = "VALUES (?g ?x) { (1 1) (1 2) (1 9) (2 7) }"
    assert list(ticket_store.query(f"SELECT (kgf:median(?x) AS ?m) {{ {values} }} GROUP BY ?g ORDER BY ?g").m) == [2, 7]


@pytest.mark.parametrize(
    "expression", ['kgf:totalSeconds("P1M"^^xsd:duration)', "kgf:totalSeconds(5)", 'kgf:median("a")']
)
def test_wrong_argument_is_named(ticket_store, expression):
    with pytest.raises(InputError, match=r"kgf:\w+: expected a .* got \""):
        ticket_store.query(f"SELECT ({expression} AS ?n) {{}}")


def test_data_frame_columns_have_real_dtypes(ticket_store):
    rows = ticket_store.query(
        """SELECT ?time ?age ?day ?number ?flag {
            ?t dcterms:identifier ?id
            OPTIONAL {
                ?t kg:created ?time
                BIND ("2025-01-01T00:00:00Z"^^xsd:dateTime - ?time AS ?age) BIND (xsd:date(?time) AS ?day)
                BIND (9007199254740993 AS ?number) BIND (true AS ?flag)
            }
        } ORDER BY ?id"""
    )
    assert [dtype.kind for dtype in rows.dtypes] == ["M", "m", "M", "i", "b"]
    assert list(rows.iloc[1]) == [
        pd.Timestamp("2024-07-10T07:00Z"),
        pd.Timedelta(days=174, hours=17),
        pd.Timestamp("2024-07-10"),
        9007199254740993,
        True,
    ]
    assert rows.iloc[2].isna().all()


def test_update_from_python_and_the_command_line(store, tmp_path):
    (tmp_path / "desk.csv").write_text(TICKETS)
    store.load(tmp_path / "desk.csv")
    update = 'INSERT { ?t kg:priority "High" } WHERE { VALUES ?id { "" } ?t dcterms:identifier ?id }'
    assert store.update(update, bind={"id": ["1", "2"]}) == (2, 0)
    (tmp_path / "clear priorities.ru").write_text("DELETE WHERE { ?t kg:priority ?p }")
    result = run_kgstore("update", tmp_path / "clear priorities.ru", store=store)
    assert result.stdout == "Triples: 0 inserted, 2 deleted.\n"
    assert not store.query("ASK { ?t kg:priority ?p }")
    with pytest.raises(InputError, match=r"missing\.ru"):
        store.update("missing.ru")
