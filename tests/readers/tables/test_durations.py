"""Converting a column of durations to hours."""

import pytest

from kgstore import InputError
from kgstore.readers.tables.durations import read_durations
from kgstore.readers.tables.table import Table


def read_hours(cells, header="Effort", **options):
    column = read_durations(Table(line_numbers=list(range(2, len(cells) + 2))), header, cells, **options)
    return [column.errors.get(row, hours) for row, hours in enumerate(column.values)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4 Stunden", 4),
        ("1,5 Std.", 1.5),
        ("2 heures et 30 minutes", 2.5),
        ("1時間30分", 1.5),
        ("3 часа", 3),
        ("1h45", 1.75),
        ("90 mins", 1.5),
        ("7 t 45 min", 7.75),
        ("1w 2d 4h", 60),
        ("2 Days 3 Hours", 51),
        ("2 Tage 20 Stunden", 68),
        ("2 person-days", 16),
        ("1970-01-03 00:30:00", 48.5),
        ("26:15", 26.25),
        ("1 day, 2:15:00", 26.25),
        ("1.02:15:00", 26.25),
        ("P1DT2H15M", 26.25),
        ("?", None),
    ],
)
def test_notation_is_converted_to_hours(text, expected):
    assert read_hours([text]) == [expected]


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("Effort (min)", 15),
        ("Handling time [s]", 0.25),
        ("timeSpentSeconds", 0.25),
        ("Aufwand in Minuten", 15),
        ("duration_ms", 0.00025),
        ("Hour(s)", 900),
        ("Hours this week", 900),
        ("Effort (man-days)", 7200),
        ("Second line effort", 900),
    ],
)
def test_header_gives_the_unit_of_plain_numbers(header, expected):
    assert read_hours(["900", "2h"], header) == [pytest.approx(expected), 2]


@pytest.mark.parametrize("separator", ",. \xa0'")
def test_seconds_with_thousands_separator_are_whole_minutes(separator):
    assert read_hours([f"5{separator}400", "900"], default_unit="second") == [1.5, 0.25]


def test_option_overrides_header_which_overrides_default_unit():
    assert read_hours(["30"], "Time Spent (min)", default_unit="second") == [0.5]
    assert read_hours(["30"], "Time Spent (min)", unit="hours") == [30]


@pytest.mark.parametrize(("header", "text"), [("Effort", "2 days"), ("Effort (days)", "2")])
def test_day_of_unknown_length_requires_an_option(header, text):
    with pytest.raises(InputError, match=f"line 2: column 'Effort.*'{text}'.*--hours-per-day"):
        read_hours([text], header)
    assert read_hours([text], header, hours_per_day=7.5) == [15]


@pytest.mark.parametrize("text", ["1 month", "1-2 h", "-3", "1,500 h", "3 t"])
def test_value_without_a_definite_duration_is_an_error_of_its_row(text):
    first, second = read_hours(["1", text])
    assert first == 1 and repr(text) in second
