"""What the readers of all table formats share: the text of a cell, and the size limits of a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time, timedelta
from decimal import Decimal
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.readers.attributes import NESTING_SEPARATOR
from kgstore.readers.limits import (
    EXPANSION_ALLOWANCE_BYTES,
    MAX_EXPANSION_RATIO,
    MAX_FILE_BYTES,
    MAX_NESTING_DEPTH,
    MEGABYTE,
)
from kgstore.readers.tables.numbers import MAX_EXACT_FLOAT

type Row = tuple[int, list[str]]  # the 1-based line on which the row starts, and its cells

MAX_COLUMNS, MAX_CELLS = 20_000, 200_000_000
_MAX_NESTED_NAME_LENGTH = 2_000


class SkippedRow(NamedTuple):
    """A non-blank row of the file that is not a record, such as a title or a footer."""

    line: int
    reason: str


def format_cell(value: object) -> str:
    """Convert an xlsx, Parquet or JSON `value` to valid Unicode text. None and NaN become the empty string.

    >>> [format_cell(value) for value in (None, True, 7.0, date(2024, 3, 14), timedelta(hours=27.5))]
    ['', 'true', '7', '2024-03-14', '27:30:00']
    """
    if isinstance(value, str):
        return value if value.isascii() else value.encode("utf-8", "replace").decode()
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer() and abs(value) < MAX_EXACT_FLOAT:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, timedelta):
        hours, remainder = divmod(abs(value), timedelta(hours=1))
        minutes_and_seconds = str(timedelta(0, remainder.seconds, remainder.microseconds)).removeprefix("0")
        return f"{'-' * (value < timedelta())}{hours}{minutes_and_seconds}"
    return value.isoformat() if isinstance(value, date | time) else str(value)


def is_fractional_number(value: object) -> bool:
    """Return whether the file stores `value` as a number whose point can only be a decimal separator."""
    return isinstance(value, float | Decimal)


def flatten_value(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """Yield a `(column name, scalar)` pair for each scalar in `value`. The key "" stands for its object itself."""
    if depth > MAX_NESTING_DEPTH or len(name) > _MAX_NESTED_NAME_LENGTH:
        raise InputError(
            f"a record exceeds the limit of {MAX_NESTING_DEPTH} levels of nesting, "
            f"or of {_MAX_NESTED_NAME_LENGTH:,} characters in a column name"
        )
    if isinstance(value, dict):
        for key, child in value.items():
            key_text = format_cell(key)
            child_name = f"{name}{NESTING_SEPARATOR}{key_text}" if name and key_text else name or key_text
            if isinstance(child, dict | list | tuple) or len(child_name) > _MAX_NESTED_NAME_LENGTH:
                yield from flatten_value(child_name, child, depth + 1)
            else:
                yield child_name, child
    elif isinstance(value, list | tuple):
        for child in value or [None]:
            yield from flatten_value(name, child, depth + 1)
    else:
        yield name, value


def check_table_size(column_count: int, row_count: int, line_number: int | None = None) -> None:
    """Raise `InputError` if a table with these dimensions exceeds `MAX_COLUMNS` or `MAX_CELLS`."""
    if column_count > MAX_COLUMNS or column_count * row_count > MAX_CELLS:
        raise InputError(f"the table exceeds the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells", line_number)


def check_expanded_size(file_bytes: int, expanded_bytes: int) -> None:
    """Raise `InputError` if the cells of a file, which stores repeated values only once, are too large in total."""
    limit = min(MAX_FILE_BYTES, max(EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO * file_bytes))
    if expanded_bytes > limit:
        raise InputError(
            f"the table's cells expand to more than {limit // MEGABYTE:,} MB, which is the limit for a file of this "
            "size; if you trust it, split it or save it as CSV"
        )


@contextmanager
def translate_library_errors(format_name: str) -> Iterator[None]:
    """Convert exceptions to `InputError`. On corrupt files, openpyxl and pyarrow raise arbitrary exception types."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"not a readable {format_name} file: {error}") from None
