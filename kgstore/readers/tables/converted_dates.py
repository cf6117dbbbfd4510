"""Repair a sheet in which the spreadsheet application converted only some dates, with day and month swapped.

An application in a month-first locale reads `05/03/2024` as 3 May, but leaves `18/03/2024` as text. The sign of this is
a column in which every date cell has a day up to 12, and every text cell has a day above 12.
"""

import re
from collections.abc import Iterable, Sequence
from datetime import date

from kgstore.readers.attributes import AmbiguousValueError
from kgstore.readers.date_order import list_readings
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.time_syntax import split_time

_DATE_CELL = re.compile(r"(\d{4})-(\d\d)-(\d\d)(T.*)")  # as `format_cell` writes it
_MIN_CONCLUSIVE_DATES = 8  # the probability that so many days are all at most 12 is below 0.1%


def restore_swapped_dates(cells: Sequence[str], date_order: str | None) -> dict[str, str]:
    """Map each date cell among `cells` that has its day and month swapped to the correct text.

    Where the column does not show whether they are swapped, `date_order` decides: "ymd" keeps the date cells as they
    are, and any other order swaps them back. Without it, raise `AmbiguousValueError`.
    """
    restored_cells: dict[str, str] = {}
    text_dates: dict[date, str] = {}
    text_orders: set[str] = set()
    for cell in dict.fromkeys(filter(None, cells)):
        if match := _DATE_CELL.fullmatch(cell):
            if not "01" <= match[3] <= "12" or not "01" <= match[2] <= "12":
                return {}
            restored_cells[cell] = match.expand(r"\1-\3-\2\4")
        elif not is_missing_marker(cell):
            numbers = fields.date.numbers if (fields := split_time(cell)) else ()
            readings = list_readings(numbers) if len(numbers) == 3 else {}
            if len(orders := readings.keys() - {"ymd"}) != 1:
                return {}
            text_orders |= orders
            text_dates[readings[min(orders)]] = cell
    restored_cells = {cell: restored for cell, restored in restored_cells.items() if cell != restored}
    if not restored_cells or len(text_orders) != 1 or date_order == "ymd":
        return {}
    stored_span, restored_span = (
        _count_days(texts, text_dates) for texts in (restored_cells.keys(), restored_cells.values())
    )
    if 2 * restored_span < stored_span:
        return restored_cells
    if 2 * stored_span < restored_span:
        return {}
    if date_order or len({cell[:10] for cell in restored_cells}) >= _MIN_CONCLUSIVE_DATES:
        return restored_cells
    cell, restored = next(iter(restored_cells.items()))
    raise AmbiguousValueError(
        f"the spreadsheet converted some dates and left others as text, such as {next(iter(text_dates.values()))!r}, "
        f"so it may have swapped day and month; pass --date-order {min(text_orders)} to read {cell[:10]} as "
        f"{restored[:10]}, or --date-order ymd to keep it"
    )


def _count_days(iso_texts: Iterable[str], other_dates: Iterable[date]) -> int:
    """Return the number of days from the earliest to the latest of all dates."""
    dates = [*(date.fromisoformat(text[:10]) for text in iso_texts), *other_dates]
    return (max(dates) - min(dates)).days
