"""Inferring the decimal separator of a column."""

import pytest

from kgstore.errors import KgstoreError
from kgstore.readers.tables.numbers import parse_numbers


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.898", "425"], None),
        (["1,898", "425"], None),
        (["1.898", "4.25"], [1.898, 4.25]),
        (["1.898", "0.425", "3"], [1.898, 0.425, 3]),
        (["1.898", "4250"], [1.898, 4250]),
        (["1.898", "4,25"], [1898, 4.25]),
        (["1,234.5", "1,000"], [1234.5, 1000]),
        (["1\xa0234,5", "7,0"], [1234.5, 7]),
        (["123456789012345678"], [123456789012345678]),
        (["1,234"], None),
        (["10.100.200.250"], None),
        (["007"], None),
        (["1.5", "2,5"], None),
    ],
)
def test_numbers_are_parsed_only_if_unambiguous(cells, expected):
    assert parse_numbers(cells) == (expected and dict(zip(cells, expected, strict=True)))


def test_effort_in_seconds_with_ambiguous_point_is_rejected(store, tmp_path):
    (tmp_path / "jira.csv").write_text("Issue key;Summary;Time Spent\nA-1;Printer jam;3.610\nA-2;No mail;7.200\n")
    with pytest.raises(KgstoreError, match=r"'3\.610' is in seconds"):
        store.load(tmp_path / "jira.csv")
