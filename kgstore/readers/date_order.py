"""Decide the order of day, month and year for all numeric dates of a column."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache

from kgstore.readers.attributes import AmbiguousValueError
from kgstore.readers.time_syntax import DateFields

type Readings = Mapping[str, date]  # the valid interpretations of a date, by order such as "dmy"
type DateSamples = Mapping[DateFields, str]  # the distinct numeric dates of a column, each with a text that has it

_ORDERS = ("dmy", "mdy", "ymd")
_ORDER_NAMES = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
_IMPLAUSIBLE_SPAN = timedelta(days=3650)


def build_date(year: str, month: str | int, day: str) -> date:
    """Build a date from its fields. A two-digit `year` is from 1969 to 2068, as in POSIX."""
    if len(year) not in (2, 4) or len(day) > 2 or len(str(month)) > 2 or year == "0001":
        raise ValueError(year, day)
    century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
    return date(century + int(year), int(month), int(day))


@lru_cache(maxsize=1 << 14)
def list_readings(numbers: tuple[str, ...]) -> Readings:
    """Return the valid dates that `numbers` can denote. They are three fields, or eight digits without a separator."""
    readings = {}
    for order in _ORDERS:
        parts = numbers
        if len(numbers) == 1:
            digits = numbers[0]
            parts = (digits[:4], digits[4:6], digits[6:]) if order == "ymd" else (digits[:2], digits[2:4], digits[4:])
        fields = dict(zip(order, parts, strict=True))
        if len(numbers) == 3 or fields["y"].startswith(("19", "20")):
            with suppress(ValueError):
                readings[order] = build_date(fields["y"], fields["m"], fields["d"])
    return readings


def is_order_dependent(fields: DateFields) -> bool:
    """Return whether `fields` is a valid numeric date that does not start with a four-digit year."""
    return len(fields.numbers) != 2 and len(fields.numbers[0]) != 4 and bool(list_readings(fields.numbers))


def infer_date_orders(samples: DateSamples, get_other_samples: Callable[[], DateSamples]) -> list[str]:
    """Return the orders that are plausible for all `samples` of a column. Several orders mean that it is ambiguous.

    `get_other_samples` returns the dates of the entire table, which decide where the column does not. Raise
    `AmbiguousValueError` if no order is valid for all `samples`.
    """
    if not (orders := _find_valid_orders(samples)):
        examples: dict[str, str] = {}
        for fields, text in samples.items():
            if not {"dmy", "mdy"} <= (readings := list_readings(fields.numbers)).keys():
                examples.setdefault(_ORDER_NAMES[next(iter(readings))], text)
        mixture = " and ".join(f"{name} dates ({text})" for name, text in examples.items())
        raise AmbiguousValueError(f"the column mixes {mixture}; correct them, and specify the order with --date-order")
    if len(orders) > 1:
        all_samples = {**get_other_samples(), **samples}
        if shared_orders := _find_valid_orders(all_samples):
            orders, samples = shared_orders, all_samples
    separators = {fields.separator for fields in samples}
    if separators == {"."} and "dmy" in orders and "mdy" in orders:  # no locale writes month.day.year
        orders.remove("mdy")
    if "ymd" in orders and len(orders) > 1:
        return _decide_year_position(samples, orders, is_year_first_common="-" in separators)
    return orders


def _find_valid_orders(samples: DateSamples) -> list[str]:
    return [order for order in _ORDERS if all(order in list_readings(fields.numbers) for fields in samples)]


def _decide_year_position(samples: DateSamples, orders: list[str], is_year_first_common: bool) -> list[str]:
    """Narrow `orders`, which ends with "ymd", for dates with two-digit years such as `23-02-28`.

    Taking days for years scatters the dates over decades, so the order with the shorter time span is the plausible one.
    """
    dates = {order: {list_readings(fields.numbers)[order] for fields in samples} for order in orders}
    spans = {order: max(dates[order]) - min(dates[order]) for order in orders}
    year_last_orders = orders[:-1]
    year_last_span = min(spans[order] for order in year_last_orders)
    if len(dates["ymd"]) >= 3 and year_last_span > max(_IMPLAUSIBLE_SPAN, 10 * spans["ymd"]):
        return ["ymd"]
    if year_last_span == spans["ymd"] and not is_year_first_common:
        is_in_future = min(max(dates[order]) for order in year_last_orders) > date.today() >= max(dates["ymd"])
        return orders if is_in_future else year_last_orders
    return year_last_orders if year_last_span < spans["ymd"] else orders
