"""Output of rows as a terminal table, CSV or an Excel workbook.

Cell values come from users' data, so each writer prevents them from acting as escape sequences or formulas.
"""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, BinaryIO

lazy from openpyxl import Workbook
lazy from openpyxl.cell import WriteOnlyCell

type Rows = Iterable[Sequence[object]]

# Control characters other than tab and newline, surrogates, bidirectional overrides and noncharacters.
_CONTROL_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MAX_UNDERLINE_WIDTH = 100
_MAX_XLSX_CELL_LENGTH = 32_767  # Excel's limit, in UTF-16 code units


def replace_control_characters(text: str) -> str:
    """Replace the characters of `text` that a terminal would interpret with U+FFFD."""
    return _CONTROL_PATTERN.sub("\ufffd", text.replace("\r\n", "\n"))


def format_table(columns: Sequence[str], rows: Rows) -> str:
    """Format `rows` as aligned plain text under the headings `columns`. Floats get three decimals."""
    lines = [list(columns), *([_format_cell(value) for value in row] for row in rows)]
    widths = [max(len(line[index]) for line in lines) for index in range(len(columns))]
    lines.insert(1, ["-" * min(width, _MAX_UNDERLINE_WIDTH) for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=False)).rstrip() for line in lines)


def write_csv(output: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    """Write `columns` and `rows` to `output` as UTF-8 CSV. Text that looks like a formula gets a leading apostrophe."""
    stream = io.TextIOWrapper(output, encoding="utf-8", errors="replace", newline="")
    csv.writer(stream).writerows(
        (f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell for cell in row)
        for row in chain([columns], rows)
    )
    stream.detach()


def write_xlsx(output: BinaryIO, columns: Sequence[str], rows: Rows) -> None:
    """Write `columns` and `rows` to `output` as a workbook. Every value but a number is stored as a string."""
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()

    def create_cell(value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        cell = WriteOnlyCell(sheet, _truncate_cell(replace_control_characters(str(value))))
        cell.data_type = "s"
        return cell

    for row in chain([columns], rows):
        sheet.append([create_cell(value) for value in row])
    buffer = io.BytesIO()  # `output` may be a pipe, which cannot seek
    workbook.save(buffer)
    output.write(buffer.getvalue())


def convert_to_records(data: Any) -> Iterable[Mapping[str, object]]:
    """Return `data` (a mapping, an iterable of them, or a DataFrame) as mappings. A DataFrame's NaN becomes None."""
    if hasattr(data, "notna"):  # a DataFrame, recognised without importing pandas
        return data.astype(object).where(data.notna(), None).to_dict("records")
    return [data] if isinstance(data, Mapping) else data


def _truncate_cell(text: str) -> str:
    """Shorten `text` to what an xlsx cell can hold, and end it with a mark that gives its full length."""
    code_units = text.encode("utf-16-le")
    if len(code_units) <= 2 * _MAX_XLSX_CELL_LENGTH:
        return text
    mark = f"… [truncated: {len(text):,} characters in all]"
    return code_units[: 2 * (_MAX_XLSX_CELL_LENGTH - len(mark))].decode("utf-16-le", "ignore") + mark


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) else replace_control_characters(" ".join(str(value).split()))
