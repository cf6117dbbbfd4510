"""Read any table as rows of typed attributes, each with an id."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256

from kgstore.errors import InputError
from kgstore.readers.attributes import Attributes, add_attribute
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.privacy import PrivacyFilter
from kgstore.readers.tables.columns import ColumnRoles, TableReport
from kgstore.readers.tables.headers import ROW_HEADERS, compute_header_key
from kgstore.readers.tables.table import SkippedRow, Table
from kgstore.readers.times import is_date_text

# This matches header keys. It and the label headers are model-written.
_ID_HEADER = re.compile(r"(id|key|code|number|nummer|numero|nr|no|tag|sku|kennung)$")
_LABEL_HEADER_KEYS = ("name", "label", "title", "displayname", "fullname", "bezeichnung", "nom", "nombre", "naam")
_MEASURE = re.compile(r"[+-]?\d*[.,]\d+")
_MAX_ID_LENGTH = 120


@dataclass(slots=True)
class Row:
    """One row of a table. `attributes` has every column, by lower-case header."""

    id: str
    attributes: Attributes = field(default_factory=dict)


def find_label(row: Row, table_name: str) -> str | None:
    """Return the text in the column of `row` that is called "name" or similar, also after the table's name."""
    values = {compute_header_key(name): value for name, value in row.attributes.items() if isinstance(value, str)}
    return next(filter(None, map(values.get, list_label_keys(table_name))), None)


@cache
def list_label_keys(table_name: str) -> list[str]:
    """Return the header keys of a column that labels the rows of `table_name`, in order of preference."""
    prefixes = "", compute_header_key(table_name).removesuffix("s")
    return [prefix + key for key in _LABEL_HEADER_KEYS for prefix in prefixes]


def format_row_values(row: Row) -> str:
    """Return a text that is equal for rows with the same values. Stored ids and tombstones depend on it."""
    return json.dumps(row.attributes, sort_keys=True, default=str)


def assign_content_id(row: Row, hash_counts: Counter[str]) -> None:
    """Give `row`, whose table has no id column, a hash of its values as its id. `hash_counts` numbers equal rows."""
    hash_counts[digest := sha256(format_row_values(row).encode()).hexdigest()[:12]] += 1
    row.id = digest if hash_counts[digest] == 1 else f"{digest}-{hash_counts[digest]}"


class RowTableReader:
    """Read the rows of `table` after applying `privacy_filter` to it.

    The id columns are those of --id-column, or else `known_id_headers` from an earlier load, or else detected.
    """

    def __init__(self, table: Table, privacy_filter: PrivacyFilter, known_id_headers: Sequence[str] | None) -> None:
        options = privacy_filter.options
        id_columns = _find_id_columns(ColumnRoles(table, ROW_HEADERS, options), known_id_headers)
        self.table = privacy_filter.filter_table(table, set(id_columns), id_columns)
        self._roles = ColumnRoles(self.table, ROW_HEADERS, replace(options, id_column=None))
        headers = [table.headers[index] for index in id_columns]
        id_columns = [self.table.headers.index(header) for header in headers if header in self.table.headers]
        self._ids = self._roles.assign_columns("id", id_columns if len(id_columns) == len(headers) else [])
        self._roles.keep_as_attribute("id")
        self.id_headers = [header.lower() for header in headers] if self._ids is not None else []

    def read_rows(self) -> list[Row]:
        """Return one row for each id. Raise `InputError` if a row is invalid, or two rows with one id differ."""
        table, roles = self.table, self._roles
        rows = [Row(row_id) for row_id in self._ids or [""] * len(table.line_numbers)]
        for name, values in roles.iter_attribute_columns():
            for row, value in zip(rows, values, strict=True):
                if value is not None:
                    add_attribute(row.attributes, name, value)
        hash_counts = Counter[str]()
        for row in rows if self._ids is None else ():
            assign_content_id(row, hash_counts)
        first_indexes: dict[str, int] = {}
        for index, row in enumerate(rows):
            first_index = first_indexes.setdefault(row.id, index)
            if not row.id:
                roles.reject_cell(index, "id", "the row has no id")
            elif first_index != index and rows[first_index] != row:
                line_number = table.line_numbers[first_index]
                roles.reject_cell(index, "id", f"the id {row.id!r} is also on line {line_number}, with other values")
            elif first_index != index:
                table.skipped_rows.append(SkippedRow(table.line_numbers[index], "a repeated row"))
        table.raise_first_error()
        return [rows[index] for index in first_indexes.values()]

    def build_report(self, file: str) -> TableReport:
        """Report how the table of `file` has been read."""
        return self._roles.build_report(file, ("id",))


def _find_id_columns(roles: ColumnRoles, known_headers: Sequence[str] | None) -> list[int]:
    """Return the indexes of the id columns. Without any, the result is empty.

    The candidates are a column that is called "id", the first column whose header ends like an id's, and the first.
    """
    table = roles.table
    if indexes := roles.explicit_columns["id"]:
        return indexes
    if known_headers is not None:
        keys = list(map(compute_header_key, known_headers))
        if missing_headers := [
            header for header in known_headers if compute_header_key(header) not in roles.header_keys
        ]:
            raise InputError(
                f"the stored rows have their ids from the column {missing_headers[0]!r}, which is missing; "
                "name the id column with --id-column"
            )
        return list(map(roles.header_keys.index, keys))
    if indexes := roles.find_candidates("id"):
        return indexes[:1]
    # A later column with such a header refers to another table, and is unique only by chance.
    candidates = [index for index, key in enumerate(roles.header_keys) if _ID_HEADER.search(key)][:1]
    return [index for index in dict.fromkeys([*candidates, 0]) if _has_ids(table, index)][:1]


def _has_ids(table: Table, column_index: int) -> bool:
    """Return whether each distinct row has its own value in the column, which is no measure and no date."""
    cells = table.columns[column_index]
    distinct_cells = set(cells)
    if len(distinct_cells) < len(cells) and len(distinct_cells) < len(set(zip(*table.columns, strict=True))):
        return False
    return not is_date_text(cells[0]) and all(
        0 < len(cell) <= _MAX_ID_LENGTH and not _MEASURE.fullmatch(cell) and not is_missing_marker(cell)
        for cell in distinct_cells
    )
