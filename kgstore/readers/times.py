"""Parse dates and times in ISO 8601, numeric, month-name, Unix and spreadsheet notations, in any language.

Whatever one value leaves open, such as the order of day and month, is decided once for its entire column. A time
without a UTC offset stays naive unless the user passes --timezone. docs/tables.md lists the rules.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cached_property
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from kgstore.errors import InputError
from kgstore.readers.attributes import AmbiguousValueError
from kgstore.readers.date_order import (
    DateSamples,
    build_date,
    infer_date_orders,
    is_order_dependent,
    list_readings,
)
from kgstore.readers.locale_names import COMMON_LANGUAGES, iter_other_languages, load_date_names
from kgstore.readers.options import ReadOptions
from kgstore.readers.time_syntax import DateFields, TimeFields, parse_utc_offset, split_time

# Abbreviations with several common meanings, such as CST and IST, are absent: --timezone resolves them.
_UTC_OFFSET_HOURS = {
    **{"UTC": 0, "UT": 0, "GMT": 0, "Z": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "SAST": 2, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7},
    **{"MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}
_UNIX_EPOCH, _SPREADSHEET_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1899, 12, 30)
_NOON, _DAY = timedelta(hours=12), timedelta(days=1)
# The forms that `datetime.fromisoformat` reads correctly. It would take the minutes of `09.05` for a fraction, and
# accept the year 1, which is .NET's value for no date.
_ISO_TIME = re.compile(r"(?!0001)\d{4}-(?:\d\d-\d\d(?:[T ]\d\d:\d\d(?![.,])|\Z)|W\d\d-\d)", re.ASCII)
_DATE_WITH_OFFSET = re.compile(r"(\d{4}-\d\d-\d\d)([+-]\d\d:\d\d)")  # as in xsd:date
_REAL_OFFSET = re.compile(r"\+.*|-(0\d|1[012]):00|-0[239]:30")
_NUMBER = re.compile(r"(\d{5}|\d{9,19})(?:[.,](\d+))?", re.ASCII)
_DOTNET_TIME = re.compile(r"\\?/Date\((-?\d{1,14})([+-]\d{4})?\)\\?/")
_MAX_UNIX_SECONDS = 2**31
_UNIX_EXPONENTS = {9: 0, 10: 0, 12: 3, 13: 3, 16: 6, 19: 9}  # a unit is 10**-exponent seconds, by number of digits
_MAX_SAMPLE_VALUES = 200
_MAX_SAMPLE_WORDS = 200  # a column of dates has fewer distinct combinations of month, weekday and day period
# A cheap filter for `is_date_text`: a month name is next to a day, and a year follows or precedes them.
_MONTH_NAME_DATE = re.compile(
    r"(?:\D{2,14} )?(?:\d\d?(?:[./-]\D{3,10}[./-]\d\d|\D{3,20}\d{4}|\D{3,10}\d\d,? \d\d?:)"
    r"|\D{3,12}\d\d?\D{1,4}(?:\d{4}|\d\d?:\d\d)|\d{4}[./ -]\D{3,12}\d)"
)


class _WordMeaning(NamedTuple):
    """What the words of a date specify."""

    month: int | None
    day_period: str | None


def is_date_text(text: str) -> bool:
    """Return whether `text` is unmistakably a date, as opposed to a number or a version such as `1.2.10`."""
    if not (fields := split_time(text)):
        return _DOTNET_TIME.fullmatch(text) is not None
    numbers, separator, words = fields.date
    if len(numbers) == 2:
        is_plausible = _MONTH_NAME_DATE.match(text) is not None
    elif len(numbers) == 1:
        is_plausible = text[8:9] == "T" and fields.clock is not None
    else:
        has_full_year = 4 in (len(numbers[0]), len(numbers[2]))
        is_plausible = separator != " " and (has_full_year or separator == "/" or ":" in text)
    if not is_plausible or (len(numbers) != 2 and not list_readings(numbers)):
        return False
    if fields.clock is not None and len(numbers) == 3 and not re.search(r"\d[:.h時时시]\s?\d\d", text[8:]):
        return False  # such as the identifier `2024-03-14-0007`
    return any(_interpret_words(words, len(numbers) == 2, language) for language in COMMON_LANGUAGES)


def parse_iso_times(texts: Sequence[str]) -> list[datetime | None] | None:
    """Parse `texts` quickly if all are in ISO 8601, with dashes or slashes, and else return None. "" gives None."""
    if any(text[4:5] == "/" for text in texts[:_MAX_SAMPLE_VALUES]):
        texts = [text.replace("/", "-", 2) for text in texts]
    if all(map(_ISO_TIME.match, filter(None, texts))):
        with suppress(ValueError):
            return [datetime.fromisoformat(text) if text else None for text in texts]
    return None


def localize_time(time: datetime, zone: tzinfo | None) -> datetime:
    """Give a naive `time` the UTC offset that `zone` has at that time, if there is a `zone`.

    The offset is fixed, because Python compares two times in the same named zone by wall clock.
    """
    if zone is None or time.tzinfo:
        return time
    return time.replace(tzinfo=timezone(zone.utcoffset(time) or timedelta()), fold=0)


class TimeParser:
    """Parse the times of one column.

    `column_texts` are all values of the column, and `table_texts` are those of all date columns of its table. Both are
    consumed only if a value is not in ISO 8601. Without `column_texts`, each value is decided on its own.
    """

    def __init__(self, options: ReadOptions, column_texts: Iterable[str] = (), table_texts: Iterable[str] = ()) -> None:
        self._options = options
        self._unread_texts = column_texts
        self._table_texts = table_texts
        self._midnights: dict[DateFields, tuple[datetime, str | None]] = {}  # with the day period

    def parse_time(self, text: str) -> datetime:
        """Parse `text`, and apply --timezone. Raise `AmbiguousValueError` or `InputError` like `parse_wall_time`."""
        return localize_time(self.parse_wall_time(text), self._options.default_tzinfo)

    def parse_wall_time(self, text: str) -> datetime:
        """Parse `text`. Raise `AmbiguousValueError` if it has several meanings, and `InputError` if it has none."""
        if _ISO_TIME.match(text):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass
        try:
            return self._parse_other_notation(text.strip())
        except ValueError, OverflowError:
            raise InputError(f"{text[:60]!r} is not a recognised date or time, such as 2024-03-14 09:30") from None

    def _parse_other_notation(self, text: str) -> datetime:
        if ":" not in text:
            if match := _NUMBER.fullmatch(text):
                return self._parse_number(match[1], float(f"0.{match[2]}") if match[2] else 0)
            if match := _DOTNET_TIME.fullmatch(text):
                time = _UNIX_EPOCH + timedelta(milliseconds=int(match[1]))
                return time.astimezone(timezone(parse_utc_offset(match[2] or "+0")))
        elif (match := _DATE_WITH_OFFSET.fullmatch(text)) and _REAL_OFFSET.fullmatch(match[2]) and self._has_offsets:
            return datetime.fromisoformat(f"{match[1]}T00:00{match[2]}")
        if not (fields := self._fields_by_text.get(text) or split_time(text)):
            raise ValueError(text)
        if not (resolved := self._midnights.get(fields.date)):
            resolved = self._midnights[fields.date] = self._resolve_date(fields.date, text)
        (midnight, day_period), clock = resolved, fields.clock or timedelta()
        if day_period and clock < _NOON + timedelta(hours=1):
            clock = clock % _NOON + _NOON * (day_period == "pm")
        elif clock > _DAY or day_period == "am":
            raise ValueError(text)
        time = midnight + clock
        return self._apply_zone(time, fields, text) if fields.zone_name or fields.offset is not None else time

    def _parse_number(self, digits: str, fraction: float) -> datetime:
        """Parse a spreadsheet's serial date, a time without separators, or Unix time in s, ms, µs or ns."""
        if len(digits) == 5 and "2" <= digits[0] <= "6":
            return _SPREADSHEET_EPOCH + timedelta(days=int(digits), seconds=round(fraction * 86400))
        centuries = self._compact_centuries
        century = centuries[len(digits)] if len(digits) in centuries else _find_compact_century([digits])
        if century is not None and not fraction:
            return _parse_compact_time(century + digits)
        exponent = _UNIX_EXPONENTS.get(len(digits))
        if exponent is None or int(digits) >= 2 * _MAX_UNIX_SECONDS * 10**exponent:
            raise ValueError(digits)
        microseconds = int(digits) * 10**6 // 10**exponent + round(fraction * 10 ** (6 - exponent))
        return _UNIX_EPOCH + timedelta(0, 0, microseconds)

    def _resolve_date(self, fields: DateFields, text: str) -> tuple[datetime, str | None]:
        """Return the start of the day that `fields` denotes, and the day period among its words."""
        month, day_period = self._resolve_words(fields, text)
        if month is None:
            day = self._resolve_numeric_date(fields, text)
        else:
            first, second = fields.numbers
            is_year_first = len(second) < 4 and (int(first) > 31 or self._options.date_order == "ymd")
            day = build_date(first, month, second) if is_year_first else build_date(second, month, first)
        return datetime(day.year, day.month, day.day), day_period

    def _resolve_numeric_date(self, fields: DateFields, text: str) -> date:
        readings, order = list_readings(fields.numbers), self._options.date_order
        if not readings:
            raise ValueError(text)
        if not is_order_dependent(fields):
            return readings["ymd"]
        if order and order in readings:
            return readings[order]
        if len(fields.numbers) == 3 and order and (order != "ymd" or len(fields.numbers[2]) < 4):
            raise InputError(f"{text!r} is not a valid date with --date-order {order}")
        is_in_column = fields in self._date_samples
        orders = self._date_orders if is_in_column else infer_date_orders({fields: text}, lambda: self._date_samples)
        if len({readings[order] for order in orders}) > 1:
            meanings = " or ".join(f"--date-order {order} for {readings[order]}" for order in orders)
            raise AmbiguousValueError(
                f"the date {text!r} is ambiguous, and no other date shows the order of its fields; pass {meanings}"
            )
        return readings[orders[0]]

    def _resolve_words(self, fields: DateFields, text: str) -> _WordMeaning:
        """Interpret the words of `fields` in the column's language, or else in any language that has them."""
        if not fields.words and len(fields.numbers) != 2:
            return _WordMeaning(None, None)
        has_month_name = len(fields.numbers) == 2
        languages = [
            language for language in self._languages if _interpret_words(fields.words, has_month_name, language)
        ]
        meanings = {
            meaning: language
            for language in reversed(languages or self._find_languages([fields]))
            if (meaning := _interpret_words(fields.words, has_month_name, language))
        }
        if len(meanings) > 1:
            options = " or ".join(f"--date-language {language}" for language in sorted(meanings.values()))
            raise AmbiguousValueError(f"the date {text!r} depends on its language; pass {options}")
        if not meanings:
            raise ValueError(text)
        return next(iter(meanings))

    def _find_languages(self, dates: Sequence[DateFields]) -> list[str]:
        """Return the languages that have all words of `dates`. Rarer languages are loaded only if no other fits."""
        explicit_language = self._options.date_language
        groups: list[Iterable[str]] = [[explicit_language] if explicit_language else [], ["en"], COMMON_LANGUAGES]
        if any(fields.words for fields in dates):
            groups.append(iter_other_languages())
        for group in groups:
            if languages := [
                language
                for language in group
                if all(_interpret_words(fields.words, len(fields.numbers) == 2, language) for fields in dates)
            ]:
                return languages
        return []

    def _apply_zone(self, time: datetime, fields: TimeFields, text: str) -> datetime:
        name, zone = fields.zone_name, self._options.default_tzinfo
        if fields.offset is not None:
            return datetime.combine(time, time.time(), timezone(fields.offset))
        if "/" in name:
            with suppress(ZoneInfoNotFoundError, OSError):
                return localize_time(time, ZoneInfo(name))
        for candidate in (time, time.replace(fold=1)):
            if zone and zone.tzname(candidate) == name:
                return localize_time(candidate, zone)
        if name in _UTC_OFFSET_HOURS:
            return time.replace(tzinfo=timezone(timedelta(hours=_UTC_OFFSET_HOURS[name])))
        if zone is None:
            raise AmbiguousValueError(
                f"the time zone of {text!r} is unknown or ambiguous; name it with --timezone, such as America/Chicago"
            )
        return localize_time(time, zone)

    @cached_property
    def _texts(self) -> list[str]:
        return list(dict.fromkeys(self._unread_texts))

    @cached_property
    def _fields_by_text(self) -> dict[str, TimeFields]:
        return dict(_split_non_iso_times(self._texts))

    @cached_property
    def _date_samples(self) -> DateSamples:
        return _collect_date_samples(self._fields_by_text.items())

    @cached_property
    def _date_orders(self) -> list[str]:
        return infer_date_orders(self._date_samples, lambda: self._table_date_samples)

    @cached_property
    def _table_date_samples(self) -> DateSamples:
        return _collect_date_samples(_split_non_iso_times(dict.fromkeys(self._table_texts)))

    @cached_property
    def _languages(self) -> list[str]:
        """The languages that have all words of the column."""
        dates = {fields.date.words: fields.date for fields in self._fields_by_text.values() if fields.date.words}
        return self._find_languages(list(islice(dates.values(), _MAX_SAMPLE_WORDS))) if dates else []

    @cached_property
    def _compact_centuries(self) -> dict[int, str | None]:
        """The result of `_find_compact_century` for the column's numbers of each length."""
        groups: dict[int, list[str]] = {}
        for text in islice(filter(str.isdecimal, self._texts), _MAX_SAMPLE_VALUES):
            groups.setdefault(len(text), []).append(text)
        return {length: _find_compact_century(texts) for length, texts in groups.items()}

    @cached_property
    def _has_offsets(self) -> bool:
        """Whether the ending of `2024-01-15-05:00` is an offset. One zone has two, whereas times of day vary."""
        endings = {match[2] for match in map(_DATE_WITH_OFFSET.fullmatch, self._texts) if match and match[2][0] == "-"}
        return len(endings) <= 2 and all(map(_REAL_OFFSET.fullmatch, endings))


def _split_non_iso_times(texts: Iterable[str]) -> Iterator[tuple[str, TimeFields]]:
    return ((text, fields) for text in texts if not _ISO_TIME.match(text) and (fields := split_time(text)))


def _collect_date_samples(items: Iterable[tuple[str, TimeFields]]) -> DateSamples:
    samples: dict[DateFields, str] = {}
    for text, fields in items:
        samples.setdefault(fields.date, text)
    return {fields: text for fields, text in samples.items() if is_order_dependent(fields)}


def _interpret_words(words: Sequence[str], has_month_name: bool, language: str) -> _WordMeaning | None:
    """Interpret `words` in `language`, or return None if one is unknown there. English fillers are always accepted."""
    if set(words) <= {"am", "pm", "t"} and not has_month_name:  # needs no locale data
        return _WordMeaning(None, next((word for word in words if word != "t"), None))
    names, english = load_date_names(language), load_date_names("en")
    # A weekday precedes the month and can be spelled like one, as in the French `mar. 14 févr.`.
    months = [word for word in words if word in names.months] if has_month_name else []
    month_word = next((word for word in reversed(months) if word not in names.fillers), months[-1] if months else None)
    other_words, day_period = list(words), None
    if month_word:
        other_words.remove(month_word)
    elif has_month_name:
        return None
    for word in other_words:
        if period := names.day_periods.get(word) or english.day_periods.get(word):
            day_period = period
        elif word not in names.fillers and word not in english.fillers:
            return None
    return _WordMeaning(names.months[month_word] if month_word else None, day_period)


def _parse_compact_time(digits: str) -> datetime:
    """Parse `YYYYMMDDhh`, optionally followed by minutes, seconds and milliseconds."""
    return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}" + (f".{digits[14:]}" if digits[14:] else ""))


def _find_compact_century(numbers: Sequence[str]) -> str | None:
    """Return None if `numbers`, all of one length, are Unix times, and else the digits that their year lacks."""

    def count_valid(century: str) -> int:
        valid_count = 0
        for digits in numbers:
            with suppress(ValueError):
                valid_count += bool(_parse_compact_time(century + digits))
        return valid_count

    length = len(numbers[0])
    if length in (10, 12, 14, 17) and all(digits.startswith(("19", "20")) for digits in numbers) and count_valid(""):
        return ""
    is_unusual_unix_time = length == 12 or (length == 10 and int(min(numbers)) >= _MAX_UNIX_SECONDS)
    return "20" if is_unusual_unix_time and count_valid("20") == len(numbers) else None
