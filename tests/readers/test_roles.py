"""The roles that the columns of ticket systems' and process engines' exports take, and which tickets are closed."""

import json
import random
from datetime import datetime

import pytest

from kgstore import InputError
from kgstore.completion.tickets.questions import parse_ticket_rows
from kgstore.readers.event_logs.cases import read_log
from kgstore.readers.options import ROLES_WITH_OPTION, ReadOptions
from kgstore.readers.tables.table import read_table
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_state import detect_state
from kgstore.readers.ticket_table import read_tickets

TICKET_HEADERS_BY_PRODUCT = {
    "jira-de": "Vorgangsschlüssel,Zusammenfassung,Status,Erstellt,Aktualisiert,Erledigt",
    "jira-fr": "Clé de ticket,Résumé,État,Création,Mise à jour,Résolue",
    "jira-es": "Clave de incidencia,Resumen,Estado,Creada,Actualizada,Resuelta",
    "jira-pt": "Chave da item,Resumo,Status,Criado,Atualizado(a),Resolvido",
    "servicenow": "number,short_description,state,opened_at,sys_updated_on,resolved_at",
    "zendesk": "Id,Subject,Status,Created at,Updated at,Solved at",
    "freshdesk": "Ticket ID,Subject,Status,Created time,Last update time,Resolved time",
    "azure-devops": "ID,Title,State,Created Date,Changed Date,Closed Date",
    "github": "number,title,state,createdAt,updatedAt,closedAt",
    "gitlab": "Issue ID,Title,State,Created At (UTC),Updated At (UTC),Closed At (UTC)",
    "glpi": "ID,Titre,Statut,Date d'ouverture,Dernière modification,Date de résolution",
    "glpi-api": "id,name,status,date,date_mod,solvedate",
    "otrs": "Ticket#,Title,State,Created,Changed,Close Time",
    "salesforce": "Case Number,Subject,Status,Date/Time Opened,Case Date/Time Last Modified,Date/Time Closed",
    "salesforce-api": "CaseNumber,Subject,Status,CreatedDate,LastModifiedDate,ClosedDate",
}
TICKET_ROW = "17,No toner,Closed,2024-05-13 08:00,2024-05-15 09:00,2024-05-14 10:00"
EXPECTED_TICKET = Ticket(
    "17",
    "No toner",
    status="Closed",
    created=datetime(2024, 5, 13, 8),
    updated=datetime(2024, 5, 15, 9),
    resolved=datetime(2024, 5, 14, 10),
)


def read_activities(text, **options):
    return [[event.activity for event in case.events] for case in read_log(text.encode(), ReadOptions(**options)).cases]


def read_times(text, **options):
    return [event.time for case in read_log(text.encode(), ReadOptions(**options)).cases for event in case.events]


@pytest.mark.parametrize("product", TICKET_HEADERS_BY_PRODUCT)
def test_products_give_the_same_ticket(product):
    assert read_tickets(f"{TICKET_HEADERS_BY_PRODUCT[product]}\n{TICKET_ROW}\n".encode()) == [EXPECTED_TICKET]


def test_options_name_unknown_headers():
    roles = ("id", "summary", "status", "created", "updated", "resolved")
    options = ReadOptions(**{f"{role}_column": header for role, header in zip(roles, "ABCDEF", strict=True)})
    assert read_tickets(f"A,B,C,D,E,F\n{TICKET_ROW}\n".encode(), options) == [EXPECTED_TICKET]


@pytest.mark.parametrize("role", ROLES_WITH_OPTION)
def test_option_with_unknown_column_is_rejected(role):
    content, options = b"case,activity,summary\n1,Order,No toner\n", ReadOptions(**{f"{role}_column": "Typo"})
    with pytest.raises(InputError, match=f"'Typo' for --{role}-column"):
        read_tickets(content, options)
        read_log(content, options)


def test_name_is_no_summary_without_the_signature_of_glpi():
    (ticket,) = read_tickets(b"id,name,description\n1,Ida,No toner\n")
    assert (ticket.summary, ticket.attributes) == (None, {"name": "Ida"})


@pytest.mark.parametrize(("true", "false"), [("1", "0"), ("1.0", "0.0"), ("true", "false"), ("Yes", "No")])
def test_closed_flag_is_not_a_time(true, false):
    text = f"id,summary,Closed,Closed Date\n1,A,{true},2024-05-14\n2,B,{false},\n3,C,{true},\n"
    assert [(ticket.resolved, detect_state(ticket)) for ticket in read_tickets(text.encode())] == [
        (datetime(2024, 5, 14), True),
        (None, False),
        (None, True),
    ]


def test_title_levels_form_one_summary_in_triage_input():
    table = read_table(b"ID,Title 1,Title 2,Effort\n1,Migrate,,2 days\n2,,Copy files,\n", ReadOptions())
    assert [ticket.summary for _, ticket in parse_ticket_rows(table, ReadOptions())] == ["Migrate", "Copy files"]


def test_ticket_date_and_time_in_two_columns():
    (ticket,) = read_tickets(b"id,summary,Created Date,Created Time\n1,A,2024-05-13,08:30\n")
    assert (ticket.created, ticket.attributes) == (datetime(2024, 5, 13, 8, 30), {})


@pytest.mark.parametrize(
    ("ticket_id", "status", "attributes", "expected"),
    [
        ("1", "Canceled", {}, True),
        ("1", "7 - Closed", {}, True),
        ("1", "Closed Incomplete", {}, True),
        ("1", "closed unsuccessful", {}, True),
        ("1", "pending auto close+", {}, False),
        ("1", "Removed", {}, True),
        ("1", "Awaiting user", {"active": True}, False),
        ("1", "Parked", {"active": False}, True),
        ("1", "Shipped", {"status category": "Done"}, True),
        ("1", "Ausgeliefert", {"statuskategorie": "Fertig"}, True),
        ("1", "Verified", {"status category": "In Progress"}, False),
        ("1", "Verified", {"status›statuscategory›key": "indeterminate"}, False),
        ("1", "Reopened", {"status category": "Done"}, False),
        ("1", "Resolved - Reopened", {}, False),
        ("1", "Handed over", {"isclosed": True}, True),
        ("INC0001", "8", {}, True),
        ("INC0001", "6", {"active": True}, True),
        ("INC0001", "3", {}, False),
        ("RITM0001", "3", {}, True),
        ("1", "4", {"fr_escalated": False}, True),
        ("1", "6", {"fr_escalated": False}, False),
        ("1", "4", {"entities_id": 0}, False),
        ("1", "6", {"entities_id": 0}, True),
        ("1", None, {"état": "Terminé"}, True),  # a stored ticket whose status column took no role
        ("1", None, {"solved at": datetime(2024, 5, 14)}, True),
        ("1", None, {}, None),
    ],
)
def test_state(ticket_id, status, attributes, expected):
    assert detect_state(Ticket(ticket_id, status=status, attributes=attributes)) is expected


def test_conditions_replace_the_conventional_statuses():
    tickets = read_tickets(b"id,summary,State\n1,A,Shipped\n2,B,Resolved\n")
    for condition in ("Shipped,Lost", "State=shipped"):
        assert [detect_state(ticket, [condition]) for ticket in tickets] == [True, False]


@pytest.mark.parametrize(
    "headers", ["Date,Time", "Start Date,Start Time", "End Date,End Time", "Event Date,Event Time", "Posted,Clock"]
)
def test_event_date_and_time_in_two_columns(headers):
    text = f"case,activity,{headers}\n1,Pay,2024-05-13,11:00\n1,Order,2024-05-13,09:30\n"
    assert read_times(text) == [datetime(2024, 5, 13, 9, 30), datetime(2024, 5, 13, 11)]


@pytest.mark.parametrize("options", [{}, {"keep": "Signed"}])
def test_only_varying_date_column_is_the_time(options):
    text = "case,activity,Signed,Booked,Due date\n1,Pay,2024-01-01,2024-05-14,2024-06-01\n"
    assert read_activities(text + "1,Order,2024-01-01,2024-05-13,2024-06-02\n", **options) == [["Order", "Pay"]]


def test_two_unknown_date_columns_are_rejected():
    with pytest.raises(InputError, match=r"'Booked' and 'Posted'.*--time-column"):
        read_activities("case,activity,Booked,Posted\n1,Pay,2024-05-14,2024-05-01\n1,Order,2024-05-13,2024-05-02\n")


@pytest.mark.parametrize("missing", ["", "null", "NaT"])
def test_running_step_is_ordered_by_its_start(missing):
    text = f"case,activity,start,end\n1,Pay,2024-05-15,{missing}\n1,Order,2024-05-13,2024-05-14\n"
    assert read_times(text) == [datetime(2024, 5, 14), datetime(2024, 5, 15)]


@pytest.mark.parametrize("seed", range(10))
def test_tied_times_have_one_order_in_any_sorted_file(seed):
    generator = random.Random(seed)
    days = [13, 14, *(generator.randint(13, 15) for _ in range(8))]
    rows = [(number, f"1,Step {number},2024-05-{day}") for number, day in enumerate(sorted(days), 5)]
    expected = [[f"Step {number}" for number, _ in rows]]
    for ordered_rows in (rows, rows[::-1]):
        assert read_activities("\n".join(["case,activity,date", *(row for _, row in ordered_rows)])) == expected
    # A spreadsheet sorts stably, so only the counter shows the order of ties.
    rows.sort(key=lambda row: row[1][-2:], reverse=True)
    lines = [f"{number},{row}" for number, row in rows]
    assert read_activities("\n".join(["id,case,activity,date", *lines])) == expected
    generator.shuffle(lines)
    assert read_activities("\n".join(["rank,case,activity,date", *lines]), order_column="rank") == expected


def test_steps_that_end_together_are_ordered_by_their_start():
    text = "case,activity,start,end\n1,Notify,2024-05-14,2024-05-14\n1,Check,2024-05-13,2024-05-14\n"
    assert read_activities(text) == [["Check", "Notify"]]


def test_row_numbers_of_a_newest_first_log_do_not_order_it():
    text = "id,case,activity,date\n1,1,Close,2024-05-14\n2,1,Pay,2024-05-14\n3,1,Order,2024-05-13\n"
    assert read_activities(text) == [["Order", "Pay", "Close"]]


@pytest.mark.parametrize(
    "keys",
    [
        ("processInstanceId", "activityId", "activityName", "activityType", "endTime"),
        ("PROC_INST_ID_", "ACT_ID_", "ACT_NAME_", "ACT_TYPE_", "END_TIME_"),
        ("processInstanceKey", "flowNodeId", "flowNodeName", "flowNodeType", "endDate"),
    ],
)
def test_engine_history_leaves_out_routing(keys, caplog):
    nodes = [
        ("start", None, "startEvent"),
        ("check", "Check", "userTask"),
        ("flow", "yes", "sequenceFlow"),
        ("split", None, "exclusiveGateway"),
        ("notify", None, "serviceTask"),
    ]
    records = [dict(zip(keys, ("7", *node, f"2024-05-1{day}"), strict=True)) for day, node in enumerate(nodes)]
    assert read_activities("\n".join(map(json.dumps, records))) == [["Check", "notify"]]
    assert "lines 1, 4: an unnamed gateway" in caplog.text
    assert "line 3: a sequence flow" in caplog.text
