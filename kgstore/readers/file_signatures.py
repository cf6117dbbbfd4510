"""Recognise a file format from the leading bytes, without parsing."""

import re

ZIP_SIGNATURE = b"PK\x03\x04"  # also of xlsx
PARQUET_SIGNATURE = b"PAR1"
SQLITE_SIGNATURE = b"SQLite format 3\0"
OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"  # xls and encrypted Office files
_MARKUP_TABLE = re.compile(
    rb"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^>]*>)*+"
    rb"<(?:(?:\w+:)?Workbook\b|table\b|(?:html|head|meta|body|style|div)\b.*?<table\b)",
    re.DOTALL | re.IGNORECASE,
)


def normalize_file_head(head: bytes) -> bytes:
    """Strip the byte-order mark, leading whitespace and NUL bytes from `head`, the first bytes of a file.

    ASCII characters then compare equal in UTF-8, UTF-16 and UTF-32.
    """
    return head.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")


def has_xml_signature(content: bytes) -> bool:
    """Return whether the first non-whitespace character of `content` is `<`."""
    return normalize_file_head(content[:400]).startswith(b"<")


def has_markup_table(content: bytes) -> bool:
    """Return whether `content` starts like an XML workbook or an HTML table, which applications export as `.xls`."""
    head = normalize_file_head(content[: 1 << 16])
    return head.startswith(b"<") and _MARKUP_TABLE.match(head) is not None
