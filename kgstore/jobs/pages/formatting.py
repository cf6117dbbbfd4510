"""Formatting of probabilities and times for display."""

from datetime import datetime

from kgstore.readers.attributes import to_epoch_seconds

_TIME_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))  # seconds, and symbol


def format_percent(fraction: float) -> str:
    """Format `fraction` (in [0, 1]) as a whole percentage, without rounding it to 0% or 100%.

    >>> [format_percent(fraction) for fraction in (0.004, 0.5, 0.999, 1)]
    ['<1%', '50%', '>99%', '100%']
    """
    return "<1%" if 0 < fraction < 0.01 else ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def format_timestamp(timestamp: str | datetime) -> str:
    """Format `timestamp` (a datetime or ISO 8601 text) to the second, with its time zone if it has one."""
    timestamp = datetime.fromisoformat(timestamp) if isinstance(timestamp, str) else timestamp
    return f"{timestamp:%Y-%m-%d %H:%M:%S} {timestamp.tzname() or ''}".rstrip()


def format_elapsed_time(end: datetime, start: datetime) -> str:
    """Format the time from `start` to `end` in the largest unit that fits at least twice, such as "36 h"."""
    seconds = to_epoch_seconds(end) - to_epoch_seconds(start)
    unit_seconds, symbol = next(((size, symbol) for size, symbol in _TIME_UNITS if seconds >= 2 * size), (1, "s"))
    return f"{seconds / unit_seconds:,.0f} {symbol}"
