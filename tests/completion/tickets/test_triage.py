"""Triage through Python, the command, the server and the queue."""

import csv
import io
import json

import pandas as pd
import pytest
from jsonschema import validate
from openpyxl import load_workbook

from kgstore import KGStore
from kgstore.errors import InputError, StoreError
from kgstore.mapping.ticket_queue import read_queue
from support.commands import run_kgstore
from support.server import start_server

PASSWORD_TICKET = {"summary": "Please reset my Payroll password", "type": "Request", "priority": "Low"}
OUTAGE_TEXT = "The CRM is down for all users\nNobody can work. Please investigate immediately."
LONG_LOG_TEXT = "Job billing_run aborted\n" + "2025-01-01 10:00:00 ERROR connection refused\n" * 25_000


@pytest.fixture(scope="module")
def server(ticket_store):
    with start_server(ticket_store) as server:
        yield server


def test_complexity_level_selects_support(ticket_store):
    low, medium, high = map(ticket_store.triage, (PASSWORD_TICKET, "Toner empty at Porto", OUTAGE_TEXT))
    assert [answer["complexity"]["value"] for answer in (low, medium, high)] == ["low", "medium", "high"]
    assert [answer["support"] for answer in (low, medium, high)] == ["template", "menu", "menu and similar"]
    assert [len(answer["templates"]) for answer in (low, medium, high)] == [1, 5, 5]
    assert low["templates"][0]["value"] == "Reset a password"
    assert all(any(similar["resolution"] for similar in answer["similar"]) for answer in (low, medium, high))


def test_low_confidence_template_gives_menu(writable_store):
    writable_store.train("complexity", method="rules")
    answer = writable_store.triage("Could somebody come to room 12?")
    assert (answer["complexity"]["value"], answer["support"]) == ("low", "menu")
    assert answer["templates"][0]["confidence"] < 0.8
    assert len(answer["templates"]) == 5


@pytest.mark.parametrize(
    ("text", "note"),
    [(LONG_LOG_TEXT, "first 4,000 characters"), ("打印机坏了", "English"), ("???", "English")],
    ids=range(3),
)
def test_unusual_text_gets_answer_with_note(ticket_store, text, note):
    answer = ticket_store.triage(text, explain=True)
    assert answer["templates"]
    assert note in " ".join(answer["notes"])


@pytest.mark.parametrize("ticket", ["", " \n", "<html><body></body></html>", {"priority": "High", "summary": ""}])
def test_empty_ticket_is_rejected(ticket_store, ticket):
    with pytest.raises(InputError, match="no text"):
        ticket_store.triage(ticket)


def test_eml_file_is_one_ticket(ticket_store, tmp_path):
    (tmp_path / "new.eml").write_text(
        "Subject: =?utf-8?q?Toner_f=C3=BCr_Lyon?=\nContent-Type: text/html\n\n<p>It is empty</p>"
    )
    text = ticket_store.triage(tmp_path / "new.eml", explain=True)["criteria"]["text"]
    assert text.split() == ["Toner", "für", "Lyon", "It", "is", "empty"]


def test_file_name_string_and_missing_store_are_errors(ticket_store, write_tickets, tmp_path):
    with pytest.raises(InputError, match="looks like a file's name"):
        ticket_store.triage(str(write_tickets([PASSWORD_TICKET])))
    with pytest.raises(StoreError):
        KGStore(tmp_path / "nowhere").triage("x")


def test_data_frame_keeps_index_and_dtypes(ticket_store):
    frame = pd.DataFrame([PASSWORD_TICKET | {"cost": 1.5}, {"cost": 2.0}], index=[7, 3])
    result = ticket_store.triage(frame)
    pd.testing.assert_frame_equal(result[frame.columns], frame)
    assert result.loc[7, "triage_template"] == "Reset a password"
    assert "no text" in result.loc[3, "triage_error"]


def test_cli_returns_input_table_with_added_columns(ticket_store, tmp_path):
    (tmp_path / "new.csv").write_text(
        "Key;Summary;Type;Priority;Label;Label;Hours;triage_support\n"
        "007;Please reset my Payroll password;Request;Low;a;b;soon;old\n008;=1+1;;;;;;\n009;;;;;;;\n"
    )
    header, password_row, formula_row, empty_row = csv.reader(
        io.StringIO(run_kgstore("triage", tmp_path / "new.csv", store=ticket_store).stdout)
    )
    assert header[:8] == ["Key", "Summary", "Type", "Priority", "Label", "Label", "Hours", "triage_support"]
    assert password_row[:9] == [
        "007",
        PASSWORD_TICKET["summary"],
        "Request",
        "Low",
        "a",
        "b",
        "soon",
        "template",
        "low",
    ]
    assert formula_row[1] == "'=1+1"
    assert "no text" in empty_row[-1]
    run_kgstore("triage", tmp_path / "new.csv", "-o", tmp_path / "out.xlsx", store=ticket_store)
    assert [cell.value for cell in load_workbook(tmp_path / "out.xlsx").active["A"]] == ["Key", "007", "008", "009"]


def test_cli_works_without_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stdout = run_kgstore("triage", "Installation of Release 001.296.01 for the application SAP XYZ.").stdout
    assert "Complexity: low  (confidence 0.62, uncalibrated)" in stdout
    assert list(tmp_path.iterdir()) == []


def test_server_matches_python_api(server, ticket_store):
    response = server.post("/api/triage?explain", data=OUTAGE_TEXT, headers={"Content-Type": "text/plain"})
    (answer,) = response.json()["answers"]
    assert answer == ticket_store.triage(OUTAGE_TEXT, explain=True)
    response = server.post("/api/triage?explain&top=2", json=[PASSWORD_TICKET, {"id": "empty"}]).json()
    assert [len(record.get("similar", ())) for record in response["answers"]] == [2, 0]
    operation = server.get("/api/openapi.json").json()["paths"]["/api/triage"]["post"]
    validate(response, operation["responses"]["200"]["content"]["application/json"]["schema"])
    upload = server.post("/api/triage", files={"file": ("a.csv", "id,summary\n1,VPN\n2,Toner\n")})
    assert [record["id"] for record in upload.json()["answers"]] == ["1", "2"]
    unnamed = server.post("/api/triage?explain", files={"file": ("ticket", OUTAGE_TEXT)})
    assert unnamed.json()["answers"] == [answer]


@pytest.mark.parametrize(
    ("path", "body", "message"),
    [("", "", "no text"), ("", "{}", "no text"), ("?top=0", "VPN", "top must"), ("?top=x", "VPN", "'top'")],
)
def test_server_reports_invalid_request(server, path, body, message):
    response = server.post("/api/triage" + path, data=body, headers={"Content-Type": "text/plain"})
    assert response.status_code == 400
    assert message in response.text


def test_sparql_predict_accepts_ticket_text(server):
    (row,) = server.select(f"""SELECT ?name {{
        BIND (kgf:predict({json.dumps(OUTAGE_TEXT)}, kg:template, 1) AS ?template) ?template skos:prefLabel ?name }}""")
    assert row["name"] == "Investigate an outage"


def test_queue_lists_open_tickets_in_order_and_matches_triage(writable_store, sample_data, write_tickets):
    queue = writable_store.query("ticket-queue")
    assert sorted(queue["id"]) == [f"IT-{number}" for number in range(1301, 1315)]
    levels, priorities = ["high", "medium", "low"], ["Critical", "High", "Medium", "Low"]
    order = [(levels.index(row.complexity), priorities.index(row.priority)) for row in queue.itertuples()]
    assert order == sorted(order)
    triaged = writable_store.triage(sample_data / "tickets" / "tickets.csv").set_index("id").loc[queue["id"]]
    assert queue["support"].tolist() == triaged["triage_support"].tolist()
    assert set(queue["support"]) == {"template", "menu", "menu and similar"}

    writable_store.load(write_tickets([{"id": "IT-1301", "summary": "Reset", "status": "Closed"}]), name="tickets")
    assert sorted(writable_store.query("ticket-queue")["id"]) == [f"IT-{number}" for number in range(1302, 1315)]


def test_queue_index_matches_query_after_each_write(writable_store, write_tickets):
    def check_queue_index():
        queue = writable_store.query("ticket-queue").fillna({"complexity": "unknown", "template": ""})
        with writable_store.directory.open_snapshot() as snapshot:
            sizes, rows = read_queue(snapshot, None, 0, 100)
        indexed_rows = [
            (row["ticket"], row["complexity"] or "unknown", row["template"] or "", row["support"]) for row in rows
        ]
        assert indexed_rows == list(queue[["ticket", "complexity", "template", "support"]].itertuples(index=False))
        assert sizes == queue["complexity"].value_counts().to_dict()
        return indexed_rows

    states = [check_queue_index()]
    for write in (
        lambda: writable_store.reject(writable_store.review("template", limit=1)[0]["prediction"]),
        lambda: writable_store.correct(states[0][-1][0], "high", "complexity"),
        lambda: writable_store.load(
            write_tickets([{"id": "IT-1301", "summary": "Reset", "status": "Closed"}]), name="tickets"
        ),
        lambda: writable_store.remove("IT-1302"),
        writable_store.rollback,
    ):
        write()
        states.append(check_queue_index())
        assert states[-1] != states[-2]


def test_purge_removes_ticket_from_models_and_evidence(writable_store, write_tickets):
    row = {"id": "IT-9", "summary": "Headset is dead", "status": "Closed", "resolution": "Zebediah dropped it."}
    writable_store.load(write_tickets([row]), name="tickets")
    writable_store.complete("complexity", "template", "similar")
    assert b"Zebediah" in b"".join(path.read_bytes() for path in writable_store.path.rglob("*.npy"))
    (iri,) = writable_store.query('SELECT ?t { ?t dcterms:identifier "IT-9" }')["t"]
    writable_store.remove(iri, purge=True)
    assert not any(b"Zebediah" in path.read_bytes() for path in writable_store.path.rglob("*") if path.is_file())
    with writable_store.directory.open_snapshot() as snapshot:
        assert not any("Zebediah" in str(quad) for quad in snapshot.rdf)
    assert "IT-9" not in [similar["value"] for similar in writable_store.triage("Headset is dead")["similar"]]
