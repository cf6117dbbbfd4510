"""Attributes: the named values of a log, case, event or ticket that have no dedicated field in its record."""

from datetime import UTC, datetime

from kgstore.errors import InputError

type AttributeValue = str | int | float | bool | datetime
# A name that occurs several times, such as a repeated column, maps to a list.
type Attributes = dict[str, AttributeValue | list[AttributeValue]]

XSD_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
NESTING_SEPARATOR = "›"  # nested attributes are flattened to names such as `cost›unit`


class AmbiguousValueError(InputError):
    """A value has several interpretations. This invalidates the entire file, not just one row."""


def add_attribute(attributes: Attributes, name: str, value: AttributeValue) -> None:
    """Add `value` under `name`, in place. Repeated values of one name are collected in a list."""
    existing = attributes.get(name)
    if isinstance(existing, list):
        existing.append(value)
    else:
        attributes[name] = value if existing is None else [existing, value]


def to_value_list(value: AttributeValue | list[AttributeValue]) -> list[AttributeValue]:
    """Return the values of a single-valued or multi-valued attribute as a list."""
    return value if isinstance(value, list) else [value]


def to_epoch_seconds(time: datetime) -> float:
    """Convert `time` to Unix time, so that naive and aware times can be compared and subtracted.

    A naive time is interpreted as UTC, regardless of the machine's time zone.
    """
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
