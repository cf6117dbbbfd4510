"""Parsing the notations of dates and times, with the decisions that a whole column makes."""

import re
import subprocess
import sys
from datetime import datetime

import pytest
from babel.dates import format_datetime

from kgstore import InputError
from kgstore.readers.locale_names import COMMON_LANGUAGES
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.table import Table
from kgstore.readers.tables.time_columns import TimeColumnReader, is_time_column, is_time_of_day_column


def read_times(cells, case_ids=None, other_cells=(), **options):
    table = Table(["time", "other"], [cells, list(other_cells)], list(range(2, len(cells) + 2)))
    column = TimeColumnReader(table, ReadOptions(**options)).read_times("time", cells, case_ids)
    return [column.errors.get(row) or (time and time.isoformat()) for row, time in enumerate(column.values)], table


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("27.06.2022 08.15", "2022-06-27T08:15:00"),
        ("2022-06-27 08.15", "2022-06-27T08:15:00"),
        ("27-06-2022:08.15", "2022-06-27T08:15:00"),
        ("2022-06-27-08.15.30.250000", "2022-06-27T08:15:30.250000"),
        ("2022-06-27_08-15-30", "2022-06-27T08:15:30"),
        ("27/06/2022 8h15", "2022-06-27T08:15:00"),
        ("27.06.2022 24:00", "2022-06-28T00:00:00"),
        ("08:15 27.06.2022", "2022-06-27T08:15:00"),
        ("6/27/2022 12:15:00 AM", "2022-06-27T00:15:00"),
        ("2022-06-27-04:00", "2022-06-27T00:00:00-04:00"),
        ("2022-06-27+02:00", "2022-06-27T00:00:00+02:00"),
        ("2022062708", "2022-06-27T08:00:00"),
        ("220627081530", "2022-06-27T08:15:30"),
        ("20220627T081500Z", "2022-06-27T08:15:00+00:00"),
        ("27062022", "2022-06-27T00:00:00"),
        ("1656317700", "2022-06-27T08:15:00+00:00"),
        ("1656317700250", "2022-06-27T08:15:00.250000+00:00"),
        ("1656317700000000000", "2022-06-27T08:15:00+00:00"),
        ("/Date(1656317700000+0200)/", "2022-06-27T10:15:00+02:00"),
        ("44739,34375", "2022-06-27T08:15:00"),
        ("27-JUN-22 08.15.30.000000 PM", "2022-06-27T20:15:30"),
        ("27/Jun/2022:08:15:30 +0200", "2022-06-27T08:15:30+02:00"),
        ("27JUN2022:08:15:30", "2022-06-27T08:15:30"),
        ("Mon Jun 27 2022 08:15:00 GMT+0200 (Mitteleuropäische Sommerzeit)", "2022-06-27T08:15:00+02:00"),
        ("Mon Jun 27 08:15:00 CEST 2022", "2022-06-27T08:15:00+02:00"),
        ("June 27th, 2022 at 8 PM", "2022-06-27T20:00:00"),
        ("2022-06-27 08:15 Asia/Tokyo", "2022-06-27T08:15:00+09:00"),
        ("27/Mrz/22 8:15 AM", "2022-03-27T08:15:00"),
        ("mar. 28 juin 2022 à 08:15", "2022-06-28T08:15:00"),
        ("2022年6月27日 午後8:15", "2022-06-27T20:15:00"),
        ("27/6月/22 8:15 午後", "2022-06-27T20:15:00"),
        ("0000-00-00 00:00:00", None),
        ("0001-01-01T00:00:00", None),
        ("NaT", None),
    ],
)
def test_notation_is_parsed(text, expected):
    assert read_times([text])[0] == [expected]


@pytest.mark.parametrize(
    "text", ["27 June 10:15:30", "June 2022", "27.06.2022 25:00", "2022-06-27 08.5", "31.02.2022", "08:15", "123"]
)
def test_incomplete_or_invalid_time_is_an_error_of_its_row(text):
    assert read_times(["2022-06-27", text])[0][1].startswith(f"{text!r} is not a recognised date")


@pytest.mark.parametrize("language", COMMON_LANGUAGES)
@pytest.mark.parametrize("pattern", ["medium", "EEEE, d MMMM y h:mm a"])
def test_every_month_is_parsed_in_each_common_language(language, pattern):
    times = [datetime(2022, month, 13 + month, 2 * month - 1, 15) for month in range(1, 13)]
    cells = [format_datetime(time, pattern, locale=language) for time in times]
    assert read_times(cells)[0] == [time.isoformat() for time in times]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["03/04/2022", "25/04/2022"], "2022-04-03T00:00:00"),
        (["03/04/2022", "04/25/2022"], "2022-03-04T00:00:00"),
        (["03.04.22"], "2022-04-03T00:00:00"),
        (["22-06-27", "22-07-01", "22-07-14"], "2022-06-27T00:00:00"),
        (["27-06-22", "01-07-22"], "2022-06-27T00:00:00"),
        (["2022-06-27-05:00", "2022-06-27-09:37"], "2022-06-27T05:00:00"),
        (["2000000000", "1999999999"], "2033-05-18T03:33:20+00:00"),
        (["14 listopada 2022", "3 stycznia 2023"], "2022-11-14T00:00:00"),
        (["14 listopada 2022", "3 siječnja 2023"], "2022-10-14T00:00:00"),
    ],
)
def test_column_decides_what_its_first_value_leaves_open(cells, expected):
    assert read_times(cells)[0][0] == expected


def test_other_column_decides_date_order():
    assert read_times(["03/04/2022"], other_cells=["04/25/2022"])[0] == ["2022-03-04T00:00:00"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["03/04/2022"], {"date_order": "mdy"}, "2022-03-04T00:00:00"),
        (["14 listopada 2022"], {"date_language": "pl"}, "2022-11-14T00:00:00"),
        (["22-06-27"], {"date_order": "ymd"}, "2022-06-27T00:00:00"),
        (["2022-01-27 08:15 CST"], {"timezone": "America/Chicago"}, "2022-01-27T08:15:00-06:00"),
    ],
)
def test_ambiguous_column_names_the_option_that_resolves_it(cells, options, expected):
    flag = "--" + next(iter(options)).replace("_", "-")
    with pytest.raises(InputError, match=f"line 2: column 'time'.*{re.escape(cells[0])}.*{flag}"):
        read_times(cells)
    assert read_times(cells, **options)[0] == [expected]


def test_column_with_both_date_orders_is_refused():
    with pytest.raises(InputError, match=r"mixes day-first dates \(25/04/2022\) and month-first dates \(04/26/2022\)"):
        read_times(["25/04/2022", "04/26/2022"])


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
def test_row_order_within_a_case_decides_the_repeated_hour(step):
    rows = [("a", "01:30", 2), ("a", "02:40", 2), ("b", "02:20", 2), ("a", "02:05", 1), ("a", "03:30", 1)][::step]
    cells, case_ids = [f"2022-10-30 {clock}" for _, clock, _ in rows], [case_id for case_id, _, _ in rows]
    times, table = read_times(cells, case_ids, timezone="Europe/Berlin")
    assert times == [f"2022-10-30T{clock}:00+0{offset}:00" for _, clock, offset in rows]
    assert len(table.notes) == 1 and "has 1 time in the hour that repeats" in table.notes[0]


@pytest.mark.parametrize(
    "text", ["1.2.10", "2022-06-27-0007", "10.20.30", "20220627", "12 units 2022", "1-2-3", "5 of 12"]
)
def test_identifiers_and_versions_are_not_time_columns(text):
    assert not is_time_column([text])


def test_time_of_day_column_is_distinguished_from_dates():
    assert is_time_of_day_column(["8:15", "08.15", "11:59:59 PM", "null"])
    assert not is_time_of_day_column(["14.03.2022"]) and not is_time_of_day_column(["815"])


def test_iso_and_numeric_dates_load_no_locale_data():
    script = (
        "import sys; from kgstore.readers.ticket_table import read_tickets;"
        "read_tickets(b'summary,created,updated,hours\\nNo mail,2022-06-27 08:15,6/27/2022 8:15 PM,1h 30m');"
        "sys.exit('babel' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
