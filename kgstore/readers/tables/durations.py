"""Read a column of durations as hours: plain numbers, `27:30`, `1h 30m` in any language, and ISO 8601.

The unit of plain numbers and the length of a day are decided for the entire column. docs/tables.md lists the rules.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain, pairwise

from kgstore.errors import InputError
from kgstore.readers.attributes import AmbiguousValueError
from kgstore.readers.locale_names import (
    COMMON_LANGUAGES,
    TIME_UNITS,
    iter_other_languages,
    load_unit_names,
    split_words,
)
from kgstore.readers.tables.numbers import parse_numbers
from kgstore.readers.tables.table import ParsedColumn, Table

_SECONDS_PER_UNIT = {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600}
_WORKING_DAY_HOURS, _WORKING_WEEK_DAYS = 8, 5
# Other single letters differ between languages: "t" is a day in German, and an hour in Danish.
_UNITS_BY_LETTER = {"w": "week", "d": "day", "j": "day", "h": "hour", "u": "hour", "m": "minute", "s": "second"}
_HEADER_LANGUAGES = COMMON_LANGUAGES[:8]
# Frequent words of headers. Skipping them avoids loading locale data; "time" is also the Danish for an hour.
_NON_UNIT_WORDS = frozenset(
    {
        "time",
        "effort",
        "spent",
        "worked",
        "work",
        "total",
        "actual",
        "duration",
        "second",
        "completed",
        "timespent",
        "timeworked",
    }
)
_MAX_DURATION_LENGTH = 100

_BRACKETED_SUFFIX = re.compile(r"[(\[]([^()\[\]]{1,20})[)\]]$")
_GROUPED_NUMBER = re.compile(r"\d[\d.,．，\s'’]*")
_GROUPED_INTEGER = re.compile(r"\d{1,15}|[1-9]\d{0,2}([.,\s'’]\d{3}){1,4}")
_PLAIN_NUMBER = re.compile(r"(\d{1,15}(\.\d*)?|\.\d+)([eE][+-]?\d\d?)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
# Also as Python, pandas, PostgreSQL and .NET print them: `1 day, 3:30:00`, `1 days 03:30:00`, `1.03:30:00`.
_CLOCK = re.compile(r"(?:(\d{1,6})(?: days?,? |[. ]|:(?=\d\d:\d\d:)))?(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_AMOUNT = r"(\d{1,9}(?:\.\d+)?)"
_ISO_DURATION = re.compile(
    rf"P(?=.*\d)(?:{_AMOUNT}W)?(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?"
)
_TERM = re.compile(r"(\d{1,9}(?:[.,]\d+)?|[.,]\d+)(\D*)")  # an amount, and the text up to the next one
_JIRA_NOTATION = re.compile(r"([\d.,]+ ?[wdhms] ?)+", re.IGNORECASE)
_SERVICENOW_NOTATION = re.compile(r"\d+ Days?( \d+ (Hour|Minute|Second)s?)*")
_CONJUNCTIONS = frozenset({"and", "und", "et", "y", "e", "en", "och", "og", "i"})
_WORKING_DAYS = re.compile(
    r"(person|man|work|working|business|personen|mann|arbeits)(days?|tage?n?)|jours?hommes?|pt|pd|md|jh"
)
_CALENDAR_DAYS = re.compile(r"(calendar|kalender)(days?|tage?n?)")
# ServiceNow stores a duration as a time after the Unix epoch. A spreadsheet shows one as a time after its own epoch.
_EPOCHS = {"1970": datetime(1970, 1, 1), "1971": datetime(1970, 1, 1), "1900": datetime(1899, 12, 31)}

type _Terms = list[tuple[float, str]]  # amounts with their units


def parse_unit(text: str, languages: Iterable[str] = COMMON_LANGUAGES) -> str | None:
    """Return the time unit that `text` names in the first of `languages` that has it, or None.

    >>> parse_unit("Std."), parse_unit("mins"), parse_unit("person-days"), parse_unit("points")
    ('hour', 'minute', 'working day', None)
    """
    name = "".join(split_words(text))
    if len(name) <= 1 and name.isascii():
        return _UNITS_BY_LETTER.get(name)
    if name.removesuffix("s") in TIME_UNITS:  # needs no locale data
        return name.removesuffix("s")
    if _WORKING_DAYS.fullmatch(name):
        return "working day"
    if _CALENDAR_DAYS.fullmatch(name):
        return "calendar day"
    return next(filter(None, (load_unit_names(language).get(name) for language in languages)), None)


def strip_time_unit(header: str) -> str:
    """Remove a final unit in brackets from `header`, if that unit has a fixed number of hours.

    >>> strip_time_unit("Effort (min)"), strip_time_unit("Effort (points)")
    ('Effort', 'Effort (points)')
    """
    match = _BRACKETED_SUFFIX.search(header)
    return header[: match.start()].rstrip() if match and parse_unit(match[1]) in _SECONDS_PER_UNIT else header


def read_durations(
    table: Table,
    header: str,
    cells: Sequence[str],
    *,
    unit: str | None = None,
    default_unit: str = "hour",
    hours_per_day: float | None = None,
) -> ParsedColumn[float]:
    """Convert `cells`, the column `header` of `table`, to hours. Raise `InputError` if the column is ambiguous.

    Plain numbers are in `unit`, or else in the unit that `header` names, or else in `default_unit`. Without
    `hours_per_day`, the length of a day is inferred from the column.
    """
    number_unit = (unit and (parse_unit(unit) or unit)) or _find_header_unit(header) or default_unit
    return table.parse_column(header, cells, _DurationParser(cells, number_unit, hours_per_day).parse_hours)


def _find_header_unit(header: str) -> str | None:
    """Return the unit in a header such as `Effort (min)`, `timeSpentSeconds` or `Aufwand in Std`."""
    words = split_words(re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z]{3})\(s\)", " ", header))
    for pair in map("".join, pairwise(words)):
        if _WORKING_DAYS.fullmatch(pair) or _CALENDAR_DAYS.fullmatch(pair):
            return parse_unit(pair)
    # A short word, such as "s" or "or", is a unit only in brackets or at the end.
    bracketed = {word for text in re.findall(r"[(\[（](.*?)[)\]）]", header) for word in split_words(text)}
    names = [word for word in words if word not in _NON_UNIT_WORDS]
    candidates = chain(
        (parse_unit(word) for word in names if word in bracketed),
        (parse_unit(word, ["en"]) for word in names if len(word) > 2),
        (parse_unit(word, _HEADER_LANGUAGES) for word in names if len(word) > 3 or word == words[-1]),
        (unit for unit in ("second", "minute") if "".join(words).endswith(f"{unit}s")),
    )
    return next(filter(None, candidates), None)


@lru_cache(maxsize=1 << 10)
def _find_term_units(names: tuple[str, ...]) -> tuple[str, ...] | None:
    """Return the units that `names` denote in the first language that has them all."""
    if all(name in _UNITS_BY_LETTER for name in names):
        return tuple(_UNITS_BY_LETTER[name] for name in names)
    for language in chain(COMMON_LANGUAGES, iter_other_languages()):
        units = tuple(filter(None, (parse_unit(name, [language, "en"]) for name in names)))
        if len(units) == len(names):
            return units
    return None


@lru_cache(maxsize=1 << 10)
def _normalize_unit_name(text: str) -> str:
    words = split_words(text)
    return "".join(words[:-1] if len(words) > 1 and words[-1] in _CONJUNCTIONS else words)


def _split_terms(text: str) -> _Terms | None:
    """Split a duration such as `1 Tag, 2,5 Std` into its terms, or return None if it is not one."""
    text = unicodedata.normalize("NFKC", text)
    pairs = _TERM.findall(text) if len(text) <= _MAX_DURATION_LENGTH else []
    if not pairs or "".join(chain.from_iterable(pairs)) != text:
        return None
    names = [_normalize_unit_name(name) for _, name in pairs]
    if len(names) > 1 and names[-2:] == ["h", ""]:  # `1h30`
        names[-1] = "m"
    elif names[-2:] == ["t", "min"] and "T" not in text:  # the Nordic abbreviation of an hour
        names[-2] = "h"
    units = _find_term_units(tuple(names)) if all(names) else None
    if not units or len(set(units)) < len(units):
        return None
    if any("," in amount and _THOUSANDS.fullmatch(amount) for amount, _ in pairs):
        raise InputError(f"the comma in the effort {text!r} could be a decimal or a thousands separator")
    return [(float(amount.replace(",", ".")), unit) for (amount, _), unit in zip(pairs, units, strict=True)]


def _parse_grouped_integers(texts: Sequence[str], unit: str) -> dict[str, int | float]:
    """Map `texts` to integers if their separators can only group thousands, and else return an empty dict.

    A space always does. A point or a comma does if `unit` is "second" and every value is then whole minutes.
    """
    if not all(map(_GROUPED_INTEGER.fullmatch, texts)):
        return {}
    integers: dict[str, int | float] = {text: int(re.sub(r"\D", "", text)) for text in texts}
    is_whole_minutes = unit == "second" and not any(seconds % 60 for seconds in integers.values())
    return integers if is_whole_minutes or not re.search("[.,]", "".join(texts)) else {}


class _DurationParser:
    """Parse the values of the column `cells`, whose plain numbers are in `number_unit`."""

    def __init__(self, cells: Sequence[str], number_unit: str, hours_per_day: float | None) -> None:
        self._texts = set(cells)
        self._number_unit = number_unit
        self._hours_per_day = hours_per_day
        number_texts = list(filter(_GROUPED_NUMBER.fullmatch, self._texts))
        self._integers = _parse_grouped_integers(number_texts, number_unit)
        self._numbers = self._integers or parse_numbers(number_texts) or {}

    def parse_hours(self, text: str) -> float:
        """Convert `text` to hours."""
        if self._number_unit in ("second", "millisecond") and not self._integers and _THOUSANDS.fullmatch(text):
            raise InputError(f"the effort {text!r} is in {self._number_unit}s, so its separator could group thousands")
        if text in self._numbers or _PLAIN_NUMBER.fullmatch(text):
            return self._sum_terms([(float(self._numbers.get(text, text)), self._number_unit)], text)
        if match := _CLOCK.fullmatch(text.removesuffix(" h")):
            days, *fields = (float(group or 0) for group in match.groups())
            if match[4] is None and self._number_unit == "minute":  # `12:30` under "Duration (min)"
                fields = [0, *fields[:2]]
            return (days * 86400 + fields[0] * 3600 + fields[1] * 60 + fields[2]) / 3600
        if match := _ISO_DURATION.fullmatch(text):
            weeks, days, hours, minutes, seconds = (float(group or 0) for group in match.groups())
            return ((weeks * 7 + days) * 86400 + hours * 3600 + minutes * 60 + seconds) / 3600
        if text[4:5] == "-" and (epoch := _EPOCHS.get(text[:4])):
            with suppress(ValueError):
                return (datetime.fromisoformat(text).replace(tzinfo=None) - epoch) / timedelta(hours=1)
        if terms := _split_terms(text):
            return self._sum_terms(terms, text)
        raise InputError(f"the effort {text[:40]!r} is neither a number such as 1234.5 nor a duration such as 1h 30m")

    def _sum_terms(self, terms: _Terms, text: str) -> float:
        seconds = 0.0
        for amount, unit in terms:
            if unit in _SECONDS_PER_UNIT or not amount:
                seconds += amount * _SECONDS_PER_UNIT.get(unit, 0)
            elif unit in ("month", "year"):
                raise InputError(f"the effort {text!r} is in {unit}s, which have no fixed number of hours")
            else:
                day_hours = self._get_day_hours(unit, text)
                day_count = 1 if unit != "week" else 7 if day_hours == 24 else _WORKING_WEEK_DAYS
                seconds += amount * day_count * day_hours * 3600
        return seconds / 3600

    def _get_day_hours(self, unit: str, text: str) -> float:
        if unit == "calendar day":
            return 24
        if hours := self._hours_per_day or (_WORKING_DAY_HOURS if unit == "working day" else self._inferred_day_hours):
            return hours
        raise AmbiguousValueError(
            f"the effort {text!r} is in {unit}s, which could be working time or calendar time; "
            "pass --hours-per-day 8 or --hours-per-day 24"
        )

    @cached_property
    def _inferred_day_hours(self) -> int | None:
        """The hours of a day according to the column's notation, or None if it does not show them."""
        texts_with_days = []
        for text in self._texts:
            with suppress(InputError):
                amounts = {unit: amount for amount, unit in _split_terms(text) or ()}
                if amounts.keys() & {"day", "week"}:
                    texts_with_days.append(text)
                    if amounts.get("day") and amounts.get("hour", 0) >= _WORKING_DAY_HOURS:
                        return 24  # with working days, these hours would have been carried over
        for notation, hours in ((_SERVICENOW_NOTATION, 24), (_JIRA_NOTATION, _WORKING_DAY_HOURS)):
            if texts_with_days and all(map(notation.fullmatch, texts_with_days)):
                return hours
        return None
