"""The names of months, weekdays, day periods and time units in each language, from Babel's CLDR data.

A language is loaded on first use, which takes a few milliseconds. All names are in the form that `split_words` returns.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache

lazy from babel import Locale, UnknownLocaleError
lazy from babel.localedata import locale_identifiers
lazy from babel.units import format_unit, get_unit_name

from kgstore.errors import InputError

COMMON_LANGUAGES = (
    *("en", "de", "fr", "es", "pt", "it", "nl", "pl", "cs", "sk", "hr", "sl", "sv", "da", "no", "fi", "hu", "ro"),
    *("tr", "el", "ru", "uk", "bg", "ja", "zh", "ko", "vi", "id"),
)
TIME_UNITS = ("millisecond", "second", "minute", "hour", "day", "week", "month", "year")
# Spellings that CLDR lacks, or that only its earlier versions and Java have.
_EXTRA_MONTHS = {"de": {"mrz": 3, "maerz": 3, "jan": 1, "janner": 1}, "nl": {"mar": 3}, "es": {"set": 9}}
_EXTRA_FILLERS = {
    "en": "t at of the on st nd rd th tues thur thurs h hrs",
    "de": "uhr den",
    "fr": "er le",
    "es": "a la las del",
    "it": "ore",
    "nl": "uur",
}
_EXTRA_UNITS = {
    "en": {"hrs": "hour", "mins": "minute", "secs": "second", "msec": "millisecond", "wk": "week", "wks": "week"},
    "de": {"tagen": "day", "stdn": "hour"},
    "fr": {"mn": "minute"},
}
_MIN_ABBREVIATION_LENGTH = 3
_DOTTED_INITIALS = re.compile(r"\b([^\W\d])\. ?([^\W\d])\b\.?")  # such as `p. m.`
_LATIN_ACCENT = re.compile("[\u0300-\u036f]")


@dataclass(frozen=True)
class DateNames:
    """The words that the dates of one language contain."""

    months: Mapping[str, int]  # from 1 to 12
    day_periods: Mapping[str, str]  # "am" or "pm"
    fillers: frozenset[str]  # weekdays, and words such as "at" that do not affect the value


def split_words(text: str) -> tuple[str, ...]:
    """Return the words of `text` in lower case, without accents, digits and punctuation.

    >>> split_words("14/févr./23 9:05 p. m.")
    ('fevr', 'pm')
    """
    text = _LATIN_ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold())
    text = _DOTTED_INITIALS.sub(r"\1\2", text)
    return tuple("".join(char if unicodedata.category(char)[0] in "LM" else " " for char in text).split())


def iter_other_languages() -> Iterator[str]:
    """Yield the languages that are not in `COMMON_LANGUAGES`, and variants that have month names of their own."""
    languages = {name for name in locale_identifiers() if "_" not in name} - {"root", *COMMON_LANGUAGES}
    yield from ("zh_Hant", "sr_Latn", *sorted(languages), "ar_SY", "ar_DZ", "ar_MA")


@cache
def load_date_names(language: str) -> DateNames:
    """Load the date words of `language`, which is a locale identifier such as "de" or "pt-BR"."""
    try:
        locale = Locale.parse(language.replace("-", "_"))
    except UnknownLocaleError, ValueError:
        raise InputError(f"--date-language must be a language code such as de or pl, got {language!r}") from None
    fillers = set(_EXTRA_FILLERS.get(locale.language, "").split())
    patterns = [*locale.date_formats.values(), *locale.time_formats.values(), *locale.datetime_formats.values()]
    for pattern in map(str, [*patterns, *locale.datetime_formats_relative.values()]):
        # In a CLDR pattern, unquoted ASCII letters are fields, and all other text is literal.
        fillers.update(split_words(re.sub(r"'([^']*)'|[A-Za-z]", lambda match: match[1] or " ", pattern)))
    numbers_by_word: dict[str, set[int]] = {}
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            fillers.update(word for name in locale.days[context][width].values() for word in split_words(name))
            for number, name in locale.months[context][width].items():
                for word in split_words(name):
                    numbers_by_word.setdefault(word, set()).add(number)
    fillers.update(word for name in locale.days["format"]["short"].values() for word in split_words(name))
    fillers.update(word for word, numbers in numbers_by_word.items() if len(numbers) > 1)  # such as Catalan "de"
    months = _add_abbreviations({word: min(numbers) for word, numbers in numbers_by_word.items() if len(numbers) == 1})
    day_periods = {
        "".join(split_words(name)): period
        for width in ("abbreviated", "wide")
        for period, name in locale.day_periods["format"][width].items()
        if period in ("am", "pm")
    }
    return DateNames(months | _EXTRA_MONTHS.get(locale.language, {}), day_periods, frozenset(fillers))


def _add_abbreviations(months: dict[str, int]) -> dict[str, int]:
    """Return `months` with each prefix that belongs to only one month, since applications shorten names differently."""
    numbers_by_prefix: dict[str, set[int]] = {}
    for word, number in months.items():
        for length in range(_MIN_ABBREVIATION_LENGTH, len(word)):
            numbers_by_prefix.setdefault(word[:length], set()).add(number)
    return {prefix: min(numbers) for prefix, numbers in numbers_by_prefix.items() if len(numbers) == 1} | months


@cache
def load_unit_names(language: str) -> Mapping[str, str]:
    """Load the spellings of `TIME_UNITS` in `language`, and map each one to its unit."""
    locale, units = Locale.parse(language), dict(_EXTRA_UNITS.get(language, {}))
    for unit in TIME_UNITS:  # from short to long, so that "m" is a minute and not a month
        for length in ("long", "short", "narrow"):
            names = [format_unit(count, f"duration-{unit}", length, locale=locale) for count in (1, 2, 5, 1.5)]
            for name in (*names, get_unit_name(f"duration-{unit}", length, locale) or ""):
                units.setdefault("".join(split_words(name)), unit)
    return units
