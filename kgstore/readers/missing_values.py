"""Recognise the markers that exports write in place of a missing value, such as `null`, `NA` and `0000-00-00`.

No marker is a number, a time or a duration, so `is_missing_marker` suffices for those. In a text column, a marker can
be a real value, such as the country code `NA`, so `blank_missing_values` decides for the whole column.
"""

import re
from collections.abc import Collection, Sequence

_EXPORT_MARKERS = frozenset({"nan", "NaN", "NaT", "<NA>", "null", "NULL"})
# Case-sensitive where another spelling is a name, such as `Nan`, `Nat` or `Na`.
_MARKER = re.compile(
    r"nan|NaN|NAN|NaT|NA|na|<NA>|\\N|\?{1,3}|[-–—]{1,4}|(?i:null|none|nil|undefined|n/a|n\.a\.?|k\.\s?a\.)"
    r"|(?i:[(<\[](?:null|none|nil|blank|empty)[)>\]]|-+ ?none ?-+)"
    r"|#(?:N/A|NA|NV|DIV/0!|VALUE!|WERT!|REF!|BEZUG!|NAME\?|NUM!|ZAHL!|NULL!)"
    r"|(?:0000[-/.]00[-/.]00|00[-/.]00[-/.]0000|0001-01-01)(?:[ T]00:00(?::00(?:\.0+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
)
_MAX_MARKER_LENGTH = 40
_CODE = re.compile(r"[A-Za-z]{2}|EMEA|APAC|APJ|LATAM|ANZ|MEA|EMEIA")  # countries, initials and sales regions
_GEOGRAPHIC_HEADER = re.compile(r"countr|region|continent|market|territor|\b(land|pays|pa[ií]s|geo)\b", re.IGNORECASE)
_SCALE_LEVELS = frozenset({"low", "medium", "high", "minor", "major", "mild", "moderate", "severe", "partial", "full"})


def is_export_marker(text: str) -> bool:
    """Return whether `text` is how pandas or a database prints a missing value. No context makes it a real value."""
    return text in _EXPORT_MARKERS


def is_missing_marker(text: str) -> bool:
    """Return whether `text` denotes a missing value where a number, a time or a duration is expected.

    >>> [is_missing_marker(text) for text in ("n/a", "#DIV/0!", "0000-00-00 00:00:00", "0", "Nan")]
    [True, True, True, False, False]
    """
    return len(text) <= _MAX_MARKER_LENGTH and _MARKER.fullmatch(text) is not None


def blank_missing_values(cells: Sequence[str], header: str = "") -> list[str]:
    """Return the `cells` of the text column `header`, with the empty string in place of each missing-value marker.

    >>> blank_missing_values(["Ida", "NA", "null"]), blank_missing_values(["DE", "NA", "null"])
    (['Ida', '', ''], ['DE', 'NA', ''])
    """
    distinct_cells = set(cells)
    if not (markers := set(filter(is_missing_marker, distinct_cells))):
        return list(cells)
    values = distinct_cells - markers - {""}
    markers = {marker for marker in markers if not _is_real_value(marker, values, header)}
    return ["" if cell in markers else cell for cell in cells]


def _is_real_value(marker: str, values: Collection[str], header: str) -> bool:
    """Return whether `marker` belongs to the same code list or scale as the other `values` of the column `header`."""
    if marker in ("NA", "na"):
        codes = [value for value in values if _CODE.fullmatch(value) and value.isupper() == marker.isupper()]
        if _GEOGRAPHIC_HEADER.search(header):
            return bool(codes) or not values
        return 2 * len(codes) > len(values)
    if marker.lower() == "none":
        return any(value.lower() in _SCALE_LEVELS for value in values)
    return marker.startswith("-") and "+" in values
