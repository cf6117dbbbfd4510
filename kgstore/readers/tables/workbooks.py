"""Read the sheets of an xlsx workbook, an XML workbook (SpreadsheetML) or an HTML page as rows of text."""

import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain

lazy from lxml import html
lazy from openpyxl import load_workbook
lazy from openpyxl.utils.escape import unescape
lazy from openpyxl.worksheet._read_only import ReadOnlyWorksheet
lazy from openpyxl.worksheet._reader import WorkSheetParser

from kgstore.errors import InputError
from kgstore.readers.limits import check_expansion
from kgstore.readers.tables.cells import (
    Row,
    check_expanded_size,
    check_table_size,
    format_cell,
    is_fractional_number,
    translate_library_errors,
)
from kgstore.readers.tables.text import decode_text, normalize_line_endings
lazy from kgstore.readers.xml import Element, get_line_number, parse_xml

type _SparseRow = tuple[int, dict[int, str]]  # the line, and the non-empty cells by 1-based column

_SPREADSHEET = "{urn:schemas-microsoft-com:office:spreadsheet}"
_MAX_EMPTY_CELLS = 200  # in a row that is expanded before the size of its sheet is known


@dataclass
class Workbook:
    """The lazily read rows of each visible sheet, by name."""

    sheets: dict[str, Iterator[Row]] = field(default_factory=dict)
    number_texts: set[str] = field(default_factory=set)  # of the fractional number cells that have been read


def read_xlsx(content: bytes) -> Workbook:
    """Open the xlsx file `content`. A formula cell has its cached value."""
    warnings.filterwarnings("ignore", module="openpyxl")  # they concern styles and extensions, which are not read
    with translate_library_errors("xlsx"):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        check_expansion(len(content), sum(member.file_size for member in members))
        sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False).worksheets
    workbook = Workbook()
    for sheet in sheets:
        if sheet.sheet_state == "visible":
            workbook.sheets[sheet.title] = _expand_rows(_iter_xlsx_rows(sheet, len(content), workbook.number_texts))
    return workbook


def read_markup_workbook(content: bytes, encoding: str | None) -> Workbook:
    """Open the XML workbook or the HTML page `content`. Each HTML table is a sheet, named by its number."""
    workbook = Workbook()
    if b"Workbook" in (head := content[:4096].replace(b"\0", b"")) and b"<html" not in head.lower():
        for sheet in parse_xml(content, strip_formatting=False).iterfind(f"{_SPREADSHEET}Worksheet"):
            if sheet.findtext("{*}WorksheetOptions/{*}Visible", "SheetVisible") == "SheetVisible":
                rows = _iter_xml_rows(sheet, workbook.number_texts)
                workbook.sheets[sheet.get(f"{_SPREADSHEET}Name", "")] = _expand_rows(rows)
        return workbook
    parser = html.HTMLParser(encoding="utf-8")
    with translate_library_errors("HTML"):
        page = html.document_fromstring(decode_text(content, encoding).encode(), parser)
    if fatal_errors := parser.error_log.filter_from_fatals():  # libxml2 would drop the rest of the page
        raise InputError(f"not a readable HTML file: {fatal_errors[0].message.strip()}", fatal_errors[0].line)
    for element in page.iter("br", "p", "li"):
        element.tail = "\u2028" + (element.tail or "")  # unlike a line break in the source, this one is displayed
    for number, table in enumerate(page.iter("table"), 1):
        workbook.sheets[str(number)] = _expand_rows(_iter_html_rows(table))
    return workbook


def _expand_rows(rows: Iterator[_SparseRow]) -> Iterator[Row]:
    """Fill in the empty cells of `rows`. A run of blank rows becomes one row without cells."""
    previous_line, is_size_checked = 0, False
    while row := next(rows, None):
        line_number, cells = row
        width = max(cells, default=0)
        if width > len(cells) + _MAX_EMPTY_CELLS and not is_size_checked:
            remaining_rows = list(rows)
            max_width = max(width, *(max(other_cells, default=0) for _, other_cells in remaining_rows), 0)
            check_table_size(max_width, len(remaining_rows) + 1, line_number)
            rows, is_size_checked = iter(remaining_rows), True
        if line_number > previous_line + 1:
            yield line_number - 1, []
        expanded_cells = [""] * width
        for column, cell in cells.items():
            expanded_cells[column - 1] = cell
        yield line_number, expanded_cells
        previous_line = line_number


def _iter_xlsx_rows(sheet: ReadOnlyWorksheet, file_bytes: int, number_texts: set[str]) -> Iterator[_SparseRow]:
    """Yield the stored cells of `sheet`. Its `iter_rows` would allocate every empty cell and row between them."""
    workbook, text_length = sheet.parent, 0
    format_string = lru_cache(maxsize=1 << 12)(lambda text: format_cell(normalize_line_endings(unescape(text))))
    with translate_library_errors("xlsx"), sheet._get_source() as source:
        parser = WorkSheetParser(
            source,
            sheet._shared_strings,
            data_only=True,
            epoch=workbook.epoch,
            date_formats=workbook._date_formats,
            timedelta_formats=workbook._timedelta_formats,
        )
        for line_number, stored_cells in parser.parse():
            cells = {}
            for cell in stored_cells:
                value = cell["value"]
                if text := format_string(value) if isinstance(value, str) else format_cell(value):
                    cells[cell["column"]] = text
                    text_length += len(text)
                    if is_fractional_number(value):
                        number_texts.add(text)
            check_expanded_size(file_bytes, text_length)
            yield line_number, cells


def _iter_xml_rows(sheet: Element, number_texts: set[str]) -> Iterator[_SparseRow]:
    line_number = 0
    for row in sheet.iterfind(f"{_SPREADSHEET}Table/{_SPREADSHEET}Row"):
        line_number = _read_count(row, f"{_SPREADSHEET}Index", line_number + 1)
        cells, column = {}, 0
        for cell in row.iterfind(f"{_SPREADSHEET}Cell"):
            column = _read_count(cell, f"{_SPREADSHEET}Index", column + 1)
            data = cell.find(f"{_SPREADSHEET}Data")
            if data is not None and (text := _join_text(data)):
                match data.get(f"{_SPREADSHEET}Type"):
                    case "Boolean":
                        text = format_cell(text == "1")
                    case "DateTime":
                        text = text.removesuffix(".000").removeprefix("1899-12-31T")  # the date of a time of day
                    case "Number":
                        number_texts.add(text)
                cells[column] = text
            column += _read_count(cell, f"{_SPREADSHEET}MergeAcross", 0)
        yield line_number, cells


def _iter_html_rows(table: Element) -> Iterator[_SparseRow]:
    """Yield the rows of `table`, numbered from 1. A cell that spans several rows is repeated in each."""
    spanning_cells: dict[int, tuple[int, str]] = {}  # the last row and the text, by column
    rows: Iterable[Element] = chain.from_iterable(
        [child] if child.tag == "tr" else child.iterchildren("tr") for child in table
    )
    repeated_bytes = 0
    for line_number, row in enumerate(rows, 1):
        spanning_cells = {column: span for column, span in spanning_cells.items() if span[0] >= line_number}
        cells, column = {column: text for column, (_, text) in spanning_cells.items()}, 1
        for cell in row.iterchildren("td", "th"):
            while column in cells:
                column += 1
            lines = _join_text(cell).split("\u2028")
            cells[column] = "\n".join(" ".join(line.split()) for line in lines).strip()
            if (row_span := _read_count(cell, "rowspan", 1)) > 1:
                spanning_cells[column] = line_number + row_span - 1, cells[column]
            column += _read_count(cell, "colspan", 1)
        repeated_bytes += sum(len(text) + 64 for _, text in spanning_cells.values())
        check_expanded_size(0, repeated_bytes)
        yield line_number, cells


def _join_text(element: Element) -> str:
    return normalize_line_endings("".join(map(str, element.itertext())))


def _read_count(element: Element, attribute: str, default: int) -> int:
    """Return the positive integer in `attribute` of `element`, or `default` if it is absent or zero."""
    text = element.get(attribute, "").strip() or "0"
    if not text.isdecimal() or len(text) > 9:
        name = attribute.rpartition("}")[2]
        raise InputError(f"{name} must be a positive integer, got {text[:20]!r}", get_line_number(element))
    return int(text) or default
