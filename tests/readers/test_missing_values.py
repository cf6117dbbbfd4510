"""Telling missing-value markers from real values in a text column."""

import pytest

from kgstore.readers.missing_values import blank_missing_values


@pytest.mark.parametrize("marker", ["nan", "NaN", "NA", "N/A", "null", "NULL", "None", "?", "-", "\\N", "#N/A", "<NA>"])
def test_marker_among_names_is_blanked(marker):
    assert blank_missing_values(["Ida Berg", marker, ""], "resource") == ["Ida Berg", "", ""]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("ship to", ["DE", "NA", "ZA"]),
        ("Country", ["NA", "NA"]),
        ("area", ["EMEA", "APAC", "NA"]),
        ("resource", ["Nan", "Nat", "Na", "Ida"]),
        ("impact", ["None", "Low", "High"]),
        ("sign", ["+", "-"]),
        ("channel", ["#general", "#ops"]),
    ],
)
def test_real_value_that_resembles_a_marker_is_kept(header, cells):
    assert blank_missing_values(cells, header) == cells
