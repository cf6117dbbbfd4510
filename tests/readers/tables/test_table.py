"""Reading event logs and tickets from tables in various formats and locales."""

import io
import random
from datetime import UTC, datetime, timedelta, timezone

import pyarrow
import pytest
from openpyxl import Workbook
from pyarrow import parquet

from kgstore import InputError
from kgstore.readers.event_logs.cases import read_log
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.table import read_table
from kgstore.readers.ticket_table import read_tickets
from support.files import format_csv

HEADER = ["Case ID", "Activity", "Timestamp", "Resource", "Amount"]
ROWS = [
    ["007", "Prüfung", datetime(2024, 3, 14, 9, 30), "Zoë Müller", 1234.5],
    ["NA", "Order; pay, ship", datetime(2024, 3, 4, 14, 0), "Jürgen", 7],
    ["007", "Bestätigung", datetime(2024, 3, 21, 16, 45), "Mara", 20.25],
]


def format_log_csv(separator=",", date_format="%Y-%m-%d %H:%M:%S", format_number=str, header=HEADER):
    return format_csv(
        [header, *([*row[:2], row[2].strftime(date_format), row[3], format_number(row[4])] for row in ROWS)], separator
    )


def build_xlsx():
    workbook, content = Workbook(), io.BytesIO()
    for row in (["Orders of March"], [], HEADER, *ROWS):
        workbook.active.append(row)
    workbook.save(content)
    return content.getvalue()


def build_parquet():
    content = io.BytesIO()
    parquet.write_table(pyarrow.table(dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))), content)
    return content.getvalue()


VARIANT_BUILDERS = {
    "semicolons": lambda: format_log_csv(";", format_number=lambda value: str(value).replace(".", ",")).encode(),
    "thousands": lambda: format_log_csv(format_number="{:,}".format).encode(),
    "tabs in UTF-16": lambda: format_log_csv("\t").encode("utf-16"),
    "Windows": lambda: format_log_csv().replace("\n", "\r\n").encode("cp1252"),
    "byte-order mark": lambda: format_log_csv().encode("utf-8-sig"),
    "other letter case": lambda: format_log_csv(
        header=["CASE_ID", "ACTIVITY", "timeStamp", "resource", "AMOUNT"]
    ).encode(),
    "title and blank rows": lambda: ("Orders of March\n\n" + format_log_csv().replace("\n", "\n\n")).encode(),
    "total": lambda: (format_log_csv() + "Total,,,,1261.75\n").encode(),
    "day first": lambda: format_log_csv(date_format="%d.%m.%Y %H:%M").encode(),
    "month first": lambda: format_log_csv(date_format="%m/%d/%Y %I:%M %p").encode(),
    "Jira's dates": lambda: format_log_csv(date_format="%d/%b/%y %I:%M %p").encode(),
    "xlsx": build_xlsx,
    "Parquet": build_parquet,
}


def test_reads_plain_csv_log():
    first, second = read_log(format_log_csv().encode()).cases
    assert (first.id, second.id) == ("007", "NA")
    assert [(event.activity, event.time, event.resource, event.attributes) for event in first.events] == [
        ("Prüfung", datetime(2024, 3, 14, 9, 30), "Zoë Müller", {"amount": 1234.5}),
        ("Bestätigung", datetime(2024, 3, 21, 16, 45), "Mara", {"amount": 20.25}),
    ]


@pytest.mark.parametrize("variant", VARIANT_BUILDERS)
def test_format_variant_yields_same_log(variant):
    assert repr(read_log(VARIANT_BUILDERS[variant]())) == repr(read_log(format_log_csv().encode()))


@pytest.mark.parametrize("seed", range(20))
def test_arbitrary_cells_survive_csv_round_trip(seed):
    rng = random.Random(seed)
    fragments = ["a", "NA", "007", '"', ",", ";", "\t", "|", "\n", "é", "受", " ", "=1"]
    rows = [[f"x{''.join(rng.choices(fragments, k=rng.randrange(6)))}y" for _ in range(3)] for _ in range(8)]
    table = read_table(format_csv([["id", "summary", "note"], *rows], rng.choice(",;\t|")).encode(), ReadOptions())
    assert list(map(list, zip(*table.columns, strict=True))) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "case,activity,time\n1,A,03/04/2024\n1,B,05/04/2024\n",
            "line 2: column 'time'.*'03/04/2024' is ambiguous.*--date-order",
        ),
        ("case,trace,activity\n1,7,A\n", "'case' and 'trace'.*--case-column"),
        ("alarm,time\nJam,2024-03-04 10:00\n", "no case column.*--case-gap"),
        ("case,activity,time\n1,A,2024-03-04 10:00\n1,B,soon\n", "line 3: column 'time': 'soon'.*--time-column"),
        ("Case ID,activity\n1,A\n,B\n", "line 3: column 'Case ID': the row has no case.*--case-column"),
        ("case,Event\n1,A\n1,\n", "line 3: column 'Event': the row has no activity.*--activity-column"),
        ("case,activity,time\n1,A,2024-03-04 10:00\n1,B,2024-03-04 11:00Z\n", "--timezone"),
        ('case,activity\n1,"A\n1,B\n', "line 2.*quotation mark"),
        ("case,activity\n1,A\n1,B,C\n", "line 3.*3 cells"),
    ],
)
def test_error_names_cause_and_option(text, message):
    with pytest.raises(InputError, match=message):
        read_log(text.encode())


def read_events(text, **options):
    return [event for case in read_log(text.encode(), ReadOptions(**options)).cases for event in case.events]


def test_times_preserve_utc_offset_unless_timezone_is_set():
    text = "case,activity,time\n1,A,2024-07-01 10:00\n2,B,2024-01-01T10:00:00-05:00\n"
    assert [event.time.utcoffset() for event in read_events(text)] == [None, timedelta(hours=-5)]
    berlin = read_events(text, timezone="Europe/Berlin")
    assert berlin[0].time == datetime(2024, 7, 1, 8, tzinfo=UTC)
    assert berlin[1].time.tzinfo == timezone(timedelta(hours=-5))
    assert read_events("case,activity,time\n1,A,03/04/2024\n", date_order="mdy")[0].time == datetime(2024, 3, 4)


def test_events_are_sorted_by_time_then_row():
    text = "case,activity,time\n1,C,2024-01-01 10:00Z\n1,B,2024-01-01 10:00Z\n1,A,2024-01-01 11:00+02:00\n"
    assert [event.activity for event in read_events(text)] == ["A", "B", "C"]  # the rows are newest first
    assert [event.activity for event in read_events("case,activity\n1,C\n1,A\n1,A\n")] == ["C", "A", "A"]


@pytest.mark.parametrize(("options", "sizes"), [({"case_gap": "30min"}, [2, 1]), ({"case_window": "1h"}, [1, 2])])
def test_log_without_case_column_is_split_by_time(options, sizes):
    text = "time,unit,code\n2024-03-04 09:50,M1,Jam\n2024-03-04 10:05,M2,Heat\n2024-03-04 10:55,M1,Jam\n"
    log = read_log(text.encode(), ReadOptions(activity_column=["unit", "code"], **options))
    assert [len(case.events) for case in log.cases] == sizes
    assert log.cases[0].events[0].activity == "M1 Jam"


def test_reads_jira_export():
    header = ["Summary", "Issue key", "Issue id", "Labels", "Labels", "Description", "Time Spent", "Created"]
    row = ["No mail", "SD-1", "10001", "mail", "urgent", "Since\nMonday", "5400", "14/Mar/24 9:30 PM"]
    (ticket,) = read_tickets(format_csv([header, row]).encode())
    assert (ticket.id, ticket.summary, ticket.description, ticket.effort) == ("SD-1", "No mail", "Since\nMonday", 1.5)
    assert ticket.created == datetime(2024, 3, 14, 21, 30)
    assert ticket.attributes == {"issue id": 10001, "labels": ["mail", "urgent"]}


def test_reads_servicenow_export_with_custom_template_column():
    text = b"number,short_description,opened_at,assignment_group,close_notes\n"
    text += b"INC01,VPN,2024-03-14 09:30:00,Network,Reset\n"
    (ticket,) = read_tickets(text, ReadOptions(template_column="Assignment group"))
    assert (ticket.id, ticket.summary, ticket.template, ticket.resolution) == ("INC01", "VPN", "Network", "Reset")


def test_effort_formats_are_converted_to_hours():
    cells = {"1.200,5": 1200.5, "1h 30m": 1.5, "2,5 h": 2.5, "0:45": 0.75, "n/a": None}
    text = format_csv([["summary", "hours"], *(["x", cell] for cell in cells)], ";")
    assert [ticket.effort for ticket in read_tickets(text.encode())] == list(cells.values())
