"""Read CSV, workbooks, Parquet and JSON into one representation, a `Table` of strings.

The encoding, the separator, the sheet and the header row are detected, and each row that is not a record is reported.
No cell is converted to another type here, so values such as `NA` and `007` are preserved.
"""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

from kgstore.errors import InputError
from kgstore.readers.attributes import AmbiguousValueError
from kgstore.readers.file_signatures import OLE_SIGNATURE, PARQUET_SIGNATURE, ZIP_SIGNATURE, has_markup_table
from kgstore.readers.json_lines import read_json_lines
from kgstore.readers.missing_values import is_missing_marker
from kgstore.readers.options import ReadOptions
from kgstore.readers.tables.api_records import unwrap_records
from kgstore.readers.tables.cells import (
    Row,
    SkippedRow,
    check_table_size,
    flatten_value,
    format_cell,
    is_fractional_number,
)
from kgstore.readers.tables.converted_dates import restore_swapped_dates
from kgstore.readers.tables.headers import collect_known_header_keys
from kgstore.readers.tables.numbers import disambiguate_decimals
from kgstore.readers.tables.parquet import read_parquet_columns
from kgstore.readers.tables.rows import Grid, HeaderScore, build_grid, read_head, score_header_candidates
from kgstore.readers.tables.text import (
    CSV_SEPARATORS,
    check_line_widths,
    decode_text,
    iter_csv_rows,
    normalize_line_endings,
)
from kgstore.readers.tables.workbooks import Workbook, read_markup_workbook, read_xlsx
from kgstore.text.messages import format_count

__all__ = [
    "CSV_SEPARATORS",
    "ParsedColumn",
    "SkippedRow",
    "Table",
    "build_table_from_columns",
    "build_table_from_records",
    "decode_text",
    "format_cell",
    "iter_csv_rows",
    "read_table",
]

_HEADER_SEARCH_LENGTH = 1 << 18  # the separator is detected from this many leading characters


@dataclass
class ParsedColumn[T]:
    """The typed values of a column, with None for each missing or invalid cell."""

    values: list[T | None]
    errors: dict[int, str] = field(default_factory=dict)  # the cause, by row index


@dataclass
class Table:
    """A column-oriented table of strings, with the errors of its invalid rows. An empty cell is ""."""

    headers: list[str] = field(default_factory=list)  # not necessarily unique
    columns: list[list[str]] = field(default_factory=list)  # indexed as [column][row]
    line_numbers: list[int] = field(default_factory=list)  # for each row, the line of the file on which it starts
    errors: dict[int, InputError] = field(default_factory=dict)  # by row index
    skipped_rows: list[SkippedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # sentences for the load summary about how values were interpreted

    def parse_column[T](self, header: str, cells: Sequence[str], parse: Callable[[str], T]) -> ParsedColumn[T]:
        """Apply `parse` to each distinct value of `cells`, the column `header`, apart from missing-value markers.

        An `InputError` is recorded for the rows that have the value. An `AmbiguousValueError` is raised.
        """
        values: dict[str, T] = {}
        causes: dict[str, str] = {}
        for cell in dict.fromkeys(filter(None, cells)):
            try:
                values[cell] = parse(cell)
            except AmbiguousValueError as error:
                raise InputError(f"column {header!r}: {error.cause}", self.line_numbers[cells.index(cell)]) from None
            except InputError as error:
                if not is_missing_marker(cell):
                    causes[cell] = error.cause
        errors = {row: causes[cell] for row, cell in enumerate(cells) if cell in causes} if causes else {}
        return ParsedColumn(list(map(values.get, cells)), errors)

    def reject_row(self, row: int, cause: str) -> None:
        """Record `cause` as the error of the row with index `row`, unless it already has one."""
        self.errors.setdefault(row, InputError(cause, self.line_numbers[row]))

    def raise_first_error(self) -> None:
        """Raise the error of the first invalid row, if any, with the number of other invalid rows."""
        if self.errors:
            error, other_count = self.errors[min(self.errors)], len(self.errors) - 1
            raise InputError(
                error.cause + (f" (other invalid rows: {other_count:,})" if other_count else ""), error.line
            )

    def format_headers(self) -> str:
        """Format the first headers for an error message."""
        return ", ".join(header[:40] for header in self.headers[:20]) or "none"


def read_table(content: bytes, options: ReadOptions) -> Table:
    """Detect the format of the file `content` and read it. Invalid rows are recorded in `errors`, not raised."""
    if content.startswith(PARQUET_SIGNATURE):
        return build_table_from_columns(read_parquet_columns(content))
    if content.startswith(OLE_SIGNATURE):
        raise InputError("legacy and encrypted Office files are not supported; save the file as xlsx or CSV")
    known_keys = collect_known_header_keys(options)
    if content.startswith(ZIP_SIGNATURE):
        return _read_sheet(read_xlsx(content), known_keys, options)
    if has_markup_table(content):
        return _read_sheet(read_markup_workbook(content, options.encoding), known_keys, options)
    text = decode_text(content, options.encoding)
    if "".join(text[:200].split()).startswith(("{", "[{")):
        notes: list[str] = []
        table = build_table_from_records(unwrap_records(read_json_lines(text.encode()), known_keys, notes))
        table.notes += notes
        return table
    separator = max(CSV_SEPARATORS, key=lambda separator: _score_separator(text, separator, known_keys))
    check_line_widths(text, separator)
    return _build_table_from_grid(build_grid(iter_csv_rows(text, separator), known_keys, is_delimited_text=True))


def build_table_from_records(records: Iterable[tuple[int, object]]) -> Table:
    """Build a table from `(line_number, record)` pairs. A record that is not a dict becomes an invalid row.

    A list value becomes repeated columns of one name, and a nested dict becomes columns named `outer›inner`.
    """
    table, builder = Table(), _ColumnBuilder()
    for row, (line_number, record) in enumerate(records):
        table.line_numbers.append(line_number)
        if isinstance(record, dict):
            if "@id" in record:  # a what-if record, in which a null removes a stored value and an empty cell does not
                record = {name: "null" if value is None else value for name, value in record.items()}
            builder.add_cells(row, flatten_value("", record), line_number)
        else:
            table.reject_row(row, record.cause if isinstance(record, InputError) else "expected a JSON object")
    builder.append_columns(table)
    return table


def build_table_from_columns(columns: Iterable[tuple[str, Sequence[object]]]) -> Table:
    """Build a table from the name and the typed values of each of `columns`, flattening nested values."""
    table = Table()
    for name, values in columns:
        table.line_numbers = table.line_numbers or list(range(1, len(values) + 1))
        if any(issubclass(value_type, dict | list | tuple) for value_type in set(map(type, values))):
            builder = _ColumnBuilder()
            for row, value in enumerate(values):
                builder.add_cells(row, flatten_value(name, value), row + 1)
            builder.append_columns(table)
        else:
            table.headers.append(name)
            table.columns.append(_format_column(values))
    return table


class _ColumnBuilder:
    """Collect named values by column. Empty cells take no memory until the size of the table has been checked."""

    def __init__(self) -> None:
        # The row indexes and the values, by name and by occurrence of that name in a record.
        self._columns: dict[tuple[str, int], tuple[array[int], list[object]]] = {}

    def add_cells(self, row: int, cells: Iterable[tuple[str, object]], line_number: int) -> None:
        """Add the `(name, value)` pairs of the record with index `row`."""
        occurrences: dict[str, int] = {}
        for name, value in cells:
            occurrence = occurrences[name] = occurrences.get(name, -1) + 1
            if not (column := self._columns.get((name, occurrence))):
                column = self._columns[name, occurrence] = array("I"), []
                check_table_size(len(self._columns), row + 1, line_number)
            column[0].append(row)
            column[1].append(value)

    def append_columns(self, table: Table) -> None:
        """Append the collected columns to `table`, whose `line_numbers` must be complete."""
        row_count = len(table.line_numbers)
        check_table_size(len(table.columns) + len(self._columns), row_count)
        for (name, _), (rows, values) in self._columns.items():
            cells = _format_column(values)
            if len(cells) < row_count:
                filled_cells, cells = cells, [""] * row_count
                for row, cell in zip(rows, filled_cells, strict=True):
                    cells[row] = cell
            table.headers.append(name)
            table.columns.append(cells)


def _format_column(values: Sequence[object]) -> list[str]:
    cells = [(value if type(value) is str and value.isascii() else format_cell(value)).strip() for value in values]
    if "\r" in "".join(cells):
        cells = list(map(normalize_line_endings, cells))
    if set(map(type, values)) <= {str, int, type(None)}:
        return cells
    number_texts = {cell for cell, value in zip(cells, values, strict=True) if is_fractional_number(value)}
    return disambiguate_decimals(cells, number_texts)


def _score_separator(text: str, separator: str, known_keys: Set[str]) -> HeaderScore:
    """Return the score of the best header row when `text` is split at `separator`."""

    def iter_valid_rows() -> Iterator[Row]:
        with suppress(InputError):  # the rows before a quoting error still count
            yield from iter_csv_rows(text[:_HEADER_SEARCH_LENGTH], separator)

    return max(score_header_candidates(read_head(iter_valid_rows()), known_keys))


def _read_sheet(workbook: Workbook, known_keys: Set[str], options: ReadOptions) -> Table:
    """Read the sheet that `options.sheet` names, or else the one with the best header row."""
    heads = {name: read_head(rows) for name, rows in workbook.sheets.items()}
    scores = {name: max(score_header_candidates(head, known_keys)) for name, head in heads.items()}
    if options.sheet and options.sheet in scores:
        name = options.sheet
    elif options.sheet and ("sheet", options.sheet) not in options.inherited:
        raise InputError(f"there is no sheet {options.sheet!r} for --sheet; the sheets are: {', '.join(scores)}")
    elif len(candidates := [name for name, score in scores.items() if score.known_header_count >= 2]) > 1:
        raise InputError(f"several sheets contain a table ({', '.join(candidates)}); select one with --sheet")
    elif not scores:
        return Table()
    else:
        name = max(scores, key=scores.__getitem__)
    rows = chain(heads[name], workbook.sheets[name])
    table = _build_table_from_grid(build_grid(rows, known_keys, is_delimited_text=False))
    if name != options.sheet and sum(map(bool, heads.values())) > 1:
        table.notes.append(f"Only the sheet {name!r} was read; --sheet selects another.")
    for index, (header, cells) in enumerate(zip(table.headers, table.columns, strict=True)):
        try:
            restored_cells = restore_swapped_dates(cells, options.date_order)
        except AmbiguousValueError as error:
            raise InputError(f"column {header!r}: {error.cause}") from None
        if restored_cells:
            cell_count = format_count(sum(cell in restored_cells for cell in cells), "date")
            table.notes.append(f"In column {header!r}, day and month of {cell_count} were swapped back.")
            cells = [restored_cells.get(cell, cell) for cell in cells]
        table.columns[index] = disambiguate_decimals(cells, workbook.number_texts)
    return table


def _build_table_from_grid(grid: Grid) -> Table:
    """Transpose the records of `grid` to columns. A record with more cells than the header is invalid."""
    table, width = Table(line_numbers=grid.line_numbers, skipped_rows=grid.skipped_rows), len(grid.headers)
    for row, cells in enumerate(grid.records):
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                table.reject_row(
                    row,
                    f"the row has {len(cells)} cells but the header has {width}; quote cells containing the separator",
                )
            cells += [""] * (width - len(cells))
    for index, header in enumerate(grid.headers):
        column = list(map(str.strip, map(itemgetter(index), grid.records)))
        if header.strip() or any(column):
            table.headers.append(" ".join(header.split()) or f"column {len(table.headers) + 1}")
            table.columns.append(column)
    return table
