"""Decode the bytes of a text file, and split delimited text into rows."""

import csv
import io
import unicodedata
from collections.abc import Iterator

lazy import chardet

from kgstore.errors import InputError
from kgstore.readers.tables.cells import Row, check_table_size

CSV_SEPARATORS = ",;\t|"
# Both consist of ASCII, so ordinary text such as "ERP+CRM" or "~{" would be mistaken for them.
_UNDETECTED_ENCODINGS = ("utf-7", "hz")
# Pasted terminal output has these characters, for which chardet would classify a short file as binary.
_TERMINAL_CODES = bytes.maketrans(b"\a\b\v\f\x1a", b"     ")
_LONG_LINE_LENGTH = 1 << 19

csv.field_size_limit(1 << 30)


def decode_text(content: bytes, encoding: str | None = None) -> str:
    """Decode `content` to NFC text with LF line endings and no byte-order mark. By default, `encoding` is detected."""
    if not encoding:
        sample = content.translate(_TERMINAL_CODES).replace(b"\x1b[", b" [").replace(b"\x1b]", b" ]")
        encoding = chardet.detect(
            sample, max_bytes=len(sample) or 1, prefer_superset=True, exclude_encodings=_UNDETECTED_ENCODINGS
        )["encoding"]
    if encoding is None:
        raise InputError("the file does not appear to be text; if it is, specify its encoding with --encoding")
    try:
        text = content.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding must be a text encoding such as utf-8 or cp1252, got {encoding!r}") from None
    except UnicodeError as error:
        line_number = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(f"not valid {encoding} text; specify the encoding with --encoding", line_number) from None
    return unicodedata.normalize("NFC", normalize_line_endings(text.lstrip("\ufeff").replace("\0", "")))


def normalize_line_endings(text: str) -> str:
    """Replace each line ending in `text` with LF."""
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def check_line_widths(text: str, separator: str) -> None:
    """Raise `InputError` for a very long line with too many cells, before the CSV reader allocates them."""
    quote_count = 0
    for start in range(0, len(text) - _LONG_LINE_LENGTH, _LONG_LINE_LENGTH):
        end = start + _LONG_LINE_LENGTH
        if text.find("\n", start, end) < 0:
            unquoted_parts = text[start:end].split('"')[quote_count % 2 :: 2]
            check_table_size("".join(unquoted_parts).count(separator), 1)
        quote_count += text.count('"', start, end)


def iter_csv_rows(text: str, separator: str) -> Iterator[Row]:
    """Yield each row of the CSV `text` with the line on which it starts. A quoted cell can span several lines."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="\n")  # a StringIO needs four times the memory
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = 1
    try:
        for cells in reader:
            yield line_number, cells
            line_number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            'a quoted cell has no closing quotation mark; inside a cell, escape a quotation mark as ""', line_number
        ) from None
