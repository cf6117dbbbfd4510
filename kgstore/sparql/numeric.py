"""The `kgf:` functions that SPARQL lacks for analysing times: the length of a duration, and the median."""

import statistics
from datetime import timedelta
from decimal import Decimal

from pyoxigraph import Literal
lazy from rdflib.xsd_datetime import duration_isoformat, parse_xsd_duration

from kgstore.errors import InputError
from kgstore.mapping.vocabulary import XSD
from kgstore.store.generation import Term

DURATION_DATATYPES = (XSD.dayTimeDuration, XSD.duration)
_EXACT_DATATYPES = (XSD.integer, XSD.decimal)
_FLOAT_DATATYPES = (XSD.double, XSD.float)


def parse_duration(text: str) -> timedelta:
    """Parse an xsd:duration. Raise `ValueError` if it is ill-formed, or has months, which have no fixed length."""
    duration = parse_xsd_duration(text)
    if not isinstance(duration, timedelta):
        raise ValueError(f"{text} has years or months")
    return duration


def compute_total_seconds(duration: Term) -> Literal:
    """Return the length of `duration` in seconds, as an xsd:decimal."""
    return _build_decimal(Decimal(_read_duration(duration) // timedelta(microseconds=1)).scaleb(-6))


def compute_median(values: list[Term]) -> Literal | None:
    """Return the median of `values`, which are all numbers or all durations, or None if there are none."""
    if not values:
        return None
    if any(isinstance(value, Literal) and value.datatype in DURATION_DATATYPES for value in values):
        durations = list(map(_read_duration, values))
        low, high = statistics.median_low(durations), statistics.median_high(durations)
        return Literal(duration_isoformat(low + (high - low) / 2), datatype=XSD.dayTimeDuration)
    numbers = list(map(_read_number, values))
    if any(number.is_nan() for number in numbers):
        return Literal("NaN", datatype=XSD.double)
    median = statistics.median(numbers)
    is_exact = all(isinstance(value, Literal) and value.datatype in _EXACT_DATATYPES for value in values)
    return _build_decimal(median) if is_exact else Literal(float(median))


def _read_duration(term: Term) -> timedelta:
    try:
        if isinstance(term, Literal) and term.datatype in DURATION_DATATYPES:
            return parse_duration(term.value)
    except ValueError, OverflowError:
        pass
    raise InputError(f"expected a duration without years or months, such as the difference of two times, got {term}.")


def _read_number(term: Term) -> Decimal:
    try:
        if isinstance(term, Literal) and term.datatype in _EXACT_DATATYPES + _FLOAT_DATATYPES:
            return Decimal(term.value)
    except ArithmeticError:
        pass
    raise InputError(f"expected a number or a duration, got {term}.")


def _build_decimal(number: Decimal) -> Literal:
    return Literal(f"{number:f}", datatype=XSD.decimal)
