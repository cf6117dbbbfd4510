"""Split the text of a date or time into its fields, without deciding the order of day and month or the language."""

import re
import unicodedata
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from kgstore.readers.locale_names import split_words

MAX_TIME_LENGTH = 120

_NUMERIC_DATE = r"(?P<first>\d{1,4})(?P<separator>[./-]) ?(?P<second>\d\d?)(?P=separator) ?(?P<third>\d{4}|\d\d?)"
_CLOCK = (
    r"(?P<hour>\d\d?)(?:(?::|\.(?=\d\d)| ?h ?|[-_](?=\d\d[-_]\d\d)|(?=\d\d(?:\d\d)?(?!\d)))(?P<minute>\d\d?)"
    r"(?:(?:[:._]|(?<=-\d\d)-)??(?P<seconds>(?<=[:.])\d\d?|\d\d)(?:[.,:](?P<fraction>\d{1,12}))?)?)?"
)
_UTC_OFFSET = r"(?P<offset>[+-]\d\d?(?::?\d\d)?)"
# `infix` and `suffix` have the day period, the zone name and words such as "at".
_TIME_OF_DAY = rf"(?!\d)(?P<infix>\D*?)(?:{_CLOCK}(?P<suffix>(?:[^\d+-]|(?<=[a-z])-(?=[A-Za-z]))*?){_UTC_OFFSET}?)?"
_ZONE_COMMENT = r"(?(offset)(?: ?[(\[].*[)\]]| [A-Z]{3,5}| [+-]\d\d)?)"  # redundant after an offset
_DATE_PATTERNS = [
    re.compile(date + _TIME_OF_DAY + _ZONE_COMMENT)
    for date in (
        rf"(?P<prefix>\D*){_NUMERIC_DATE}",
        r"(?P<prefix>)(?P<first>\d{4}|\d\d?)(?P<separator> )(?P<second>\d\d?) (?P<third>\d{4}|\d\d?)",
        r"(?P<prefix>)(?P<first>\d{8})(?P<separator>)(?P<second>)(?P<third>)",
        r"(?P<prefix>\D*)(?P<first>\d{4}|\d\d?)(?P<separator>\D+)(?P<second>\d{4}|\d\d?(?![.:]\d\d?$))(?P<third>)",
    )
]
# The most frequent notations, which need no normalisation: `14.03.2024 09:30` and `14/Mar/24 9:30 PM`.
_SIMPLE_TIME = re.compile(
    r"(\d\d?[./-](?:\d\d?|[A-Za-z]{3})[./-]\d\d(?:\d\d)?|\d{4}[./]\d\d[./]\d\d)"
    r" (\d\d?):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,6}))?)?( [AP]M)?(?: ?([+-]\d\d:?\d\d))?",
    re.ASCII,
)
# A time of day that precedes the year, as in `Tue Mar 14 09:00:00 CET 2023`. Groups: before, time of day, after.
_EARLY_CLOCK = re.compile(
    r"(\D*(?:\d\d?\D*? )?)(\d\d?:\d\d[\d:.]*(?: ?[AaPp][Mm]\b)?(?: (?:[A-Z]{3,4}\b(?! \d\d?\b))?(?:[+-][\d:]+)?)?)(.*)"
)
_NUMBERED_MONTHS = [  # East Asian and Vietnamese notations
    (re.compile(r"(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]"), r"\1-\2-\3 "),
    (re.compile(r"(\d\d?) ?[時时点시] ?(\d\d?) ?[分분](?: ?(\d\d?) ?[秒초])"), r"\1:\2:\3"),
    (re.compile(r"(\d\d?) ?[時时点시] ?(\d\d?) ?[分분]"), r"\1:\2"),
    (re.compile(r"(\d\d?)[ /-](\d\d?)[月월][ /-](\d{4})"), r"\3-\2-\1"),
    (re.compile(r"(\d\d?)/(\d\d?)[月월]/(\d\d)"), r"20\3-\2-\1"),  # Jira's
    (re.compile(r"(\d\d?) (?:thg|tháng) (\d\d?)(?:,| năm)? (\d{4})"), r"\3-\2-\1"),
]
_DIRECTION_MARK = re.compile("[\u200e\u200f\u061c\u202a-\u202e]")
_ZONE_NAME = re.compile(r"\b[A-Z][a-z]+(?:/[A-Z][\w-]+)+|(?<![A-Za-z])(?:Z|UTC?|[A-Z]{2,4}[TKZ])\b")


class DateFields(NamedTuple):
    """The date part of a text."""

    numbers: tuple[str, ...]  # three; two beside a month name; or one of eight digits
    separator: str  # between three numbers
    words: tuple[str, ...]  # of the entire text, apart from the zone name


class TimeFields(NamedTuple):
    """The fields of a text. `clock` is the time since midnight as written, so a day period is not applied yet."""

    date: DateFields
    clock: timedelta | None
    zone_name: str = ""
    offset: timedelta | None = None


def split_time(text: str) -> TimeFields | None:
    """Split `text` into its fields, or return None if it does not have the shape of a date.

    >>> split_time("Di, 14 Mär 2023 10.47").date
    DateFields(numbers=('14', '2023'), separator='', words=('di', 'mar'))
    """
    if match := _SIMPLE_TIME.fullmatch(text):
        date_text, hour, minute, seconds, fraction, day_period, offset = match.groups()
        date = _split_simple_date(date_text, day_period)
        clock = _build_clock(hour, minute, seconds, fraction)
        return date and TimeFields(date, clock, "", parse_utc_offset(offset) if offset else None)
    return _split_any_time(text) if len(text) <= MAX_TIME_LENGTH else None


@lru_cache(maxsize=1 << 8)
def parse_utc_offset(text: str) -> timedelta:
    """Parse an offset such as `+2`, `-0530` or `+01:00`."""
    digits = text[1:].replace(":", "")
    hours, minutes = (digits, "0") if len(digits) <= 2 else (digits[:-2], digits[-2:])
    return timedelta(hours=int(hours), minutes=int(minutes)) * (-1 if text[0] == "-" else 1)


@lru_cache(maxsize=1 << 14)
def _split_simple_date(text: str, day_period: str | None) -> DateFields | None:
    fields = _split_any_time(text)
    return fields and fields.date._replace(words=fields.date.words + split_words(day_period or ""))


def _split_any_time(text: str) -> TimeFields | None:
    if not text.isascii():
        text = _DIRECTION_MARK.sub("", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    if not text.isascii() or "thg" in text:
        for pattern, replacement in _NUMBERED_MONTHS:
            text = pattern.sub(replacement, text)
    text = " ".join(text.split())
    if early_clock := _EARLY_CLOCK.fullmatch(text):
        before, clock_text, after = early_clock.groups()
        if not any(map(str.isdigit, after)):  # no year
            return None
        text = f"{before}{after.strip()} {clock_text.strip()}"
    if not (match := next(filter(None, (pattern.fullmatch(text) for pattern in _DATE_PATTERNS)), None)):
        return None
    clock = None
    if match["hour"]:
        if max(int(match["minute"] or 0), int(match["seconds"] or 0)) > 59:
            return None
        clock = _build_clock(*match.group("hour", "minute", "seconds", "fraction"))
    # Without a time of day, the zone name is in `infix`.
    infix, suffix = (match["infix"], match["suffix"]) if match["hour"] else ("", match["infix"])
    zone_name, words = _split_names(f"{match['prefix']} {match['separator']} {infix}", suffix)
    numbers = tuple(filter(None, match.group("first", "second", "third")))
    date = DateFields(numbers, match["separator"] if len(numbers) == 3 else "", words)
    return TimeFields(date, clock, zone_name, parse_utc_offset(match["offset"]) if match["offset"] else None)


@lru_cache(maxsize=1 << 12)
def _split_names(date_text: str, suffix: str) -> tuple[str, tuple[str, ...]]:
    """Return the zone name in `suffix`, and all other words of `date_text` and `suffix`."""
    zone_name = match[0] if (match := _ZONE_NAME.search(suffix)) else ""
    return zone_name, split_words(f"{date_text} {suffix.replace(zone_name, '', 1)}")


def _build_clock(hour: str, minute: str | None, seconds: str | None, fraction: str | None) -> timedelta:
    microseconds = int(fraction[:6].ljust(6, "0")) if fraction else 0
    return timedelta(0, int(hour) * 3600 + int(minute or 0) * 60 + int(seconds or 0), microseconds)
