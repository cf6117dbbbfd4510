"""Parse locale-formatted numbers. The decimal separator (point or comma) is inferred from the entire column."""

import re
import unicodedata
from collections.abc import Collection, Iterable

# `1,234`, a space or apostrophe, or several separators as in the IP address `10.100.200.250`.
_AMBIGUOUS_GROUPING = re.compile(r"\A-?[1-9][0-9]{0,2},[0-9]{3}\Z|[0-9][,. '’][0-9]{3}[,. '’]|[ '’]")
_UNAMBIGUOUS_FRACTION = re.compile(r"[.,]([0-9]{1,2}|[0-9]{4,})$")
_POINT_BEFORE_THREE_DIGITS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")
_INTEGER_BELOW_THOUSAND = re.compile(r"-?[0-9]{1,3}")
MAX_EXACT_FLOAT = 1e15  # below this magnitude, a float represents every integer exactly


def _compile_number_format(decimal_separator: str, group_separators: str) -> tuple[re.Pattern[str], dict]:
    """Return the pattern of a number format, and the `str.translate` table that converts it to Python syntax."""
    integer = rf"0|[1-9][0-9]{{0,17}}|[1-9][0-9]{{0,2}}(?:[{group_separators}][0-9]{{3}}){{1,4}}"
    pattern = rf"-?(?:{integer})(?:[{decimal_separator}][0-9]{{1,20}})?(?:[eE][+-]?[0-9]{{1,2}})?"
    return re.compile(pattern), str.maketrans(decimal_separator, ".", group_separators)


_NUMBER_FORMATS = (_compile_number_format(".", ", '’"), _compile_number_format(",", ". '’"))


def parse_numbers(cells: Iterable[str]) -> dict[str, int | float] | None:
    """Map each of `cells` to its number. Return None unless all are unambiguous numbers in the same format.

    Text with a leading zero, such as `007`, is not a number.

    >>> parse_numbers(["1.234,5", "7"]), parse_numbers(["1,234"])
    ({'1.234,5': 1234.5, '7': 7}, None)
    """
    normalized = {cell: cell if cell.isascii() else unicodedata.normalize("NFKC", cell) for cell in cells}
    for pattern, translation in _NUMBER_FORMATS:
        if all(map(pattern.fullmatch, normalized.values())):
            if _is_ambiguous(normalized.values()):
                return None
            return {cell: _parse_number(text.translate(translation)) for cell, text in normalized.items()}
    return None


def disambiguate_decimals(cells: list[str], number_texts: set[str]) -> list[str]:
    """Append a zero to cells such as `1.898`, if `parse_numbers` would suspect a thousands separator among `cells`.

    `number_texts` are the cells that the file stores as numbers, whose point is therefore a decimal separator.

    >>> disambiguate_decimals(["1.898", "425"], {"1.898"})
    ['1.8980', '425']
    """
    decimals = set(filter(_POINT_BEFORE_THREE_DIGITS.fullmatch, number_texts.intersection(cells)))
    if not decimals or not _is_ambiguous({cell for cell in cells if cell[-1:].isdigit()}):
        return cells
    return [cell + "0" if cell in decimals else cell for cell in cells]


def _is_ambiguous(texts: Collection[str]) -> bool:
    """Return whether the separators in `texts` have more than one plausible interpretation."""
    if any(map(_AMBIGUOUS_GROUPING.search, texts)) and not any(map(_UNAMBIGUOUS_FRACTION.search, texts)):
        return True
    # In `1.898` next to `425`, the point may group thousands: real fractions vary in length or all have three digits.
    other_texts = [text for text in texts if not _POINT_BEFORE_THREE_DIGITS.fullmatch(text)]
    return 0 < len(other_texts) < len(texts) and all(map(_INTEGER_BELOW_THOUSAND.fullmatch, other_texts))


def _parse_number(text: str) -> int | float:
    """Parse `text`, returning an int for an integral value, because spreadsheets save 7.0 as 7."""
    if text.lstrip("-").isdigit():
        return int(text)
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < MAX_EXACT_FLOAT else number
