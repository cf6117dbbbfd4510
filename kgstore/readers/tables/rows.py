"""Separate the header and the records of a CSV file or a sheet from titles, rules, totals and footers."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import NamedTuple

from kgstore.readers.tables.cells import MAX_CELLS, Row, SkippedRow, check_table_size
from kgstore.readers.tables.headers import compute_header_key
from kgstore.readers.tables.numbers import parse_numbers

HEADER_SEARCH_ROWS = 30  # the header is among this many leading non-blank rows
_MAX_FOOTER_ROWS = _SAMPLE_ROWS = 50

_TOTAL_LABELS = frozenset(
    spelling + colon
    for label in (
        *("total", "totals", "grand total", "grand totals", "subtotal", "sum", "total général", "total general"),
        *("summe", "gesamt", "gesamtsumme", "gesamtergebnis", "zwischensumme", "totale", "totaal", "razem", "итого"),
    )
    for spelling in (label, label.capitalize(), label.title(), label.upper())
    for colon in ("", ":")
)
_RULE = re.compile(r"[-=─:+| ]*[-=─]{2}[-=─:+| ]*")
_REMARK_START = (
    r"(report |data )?(generated|exported|printed|created|downloaded|extracted|run) (at|on|by)\b|filtered by\b"
    r"|(erstellt|exportiert|gedruckt|generiert) (am|von)\b|(généré|exporté|imprimé) (le|par)\b|generado (el|por)\b"
)
# A summary can start like a remark ("Printed on the wrong tray"), so this alone does not make a row a footer.
_POSSIBLE_REMARK = re.compile(rf"{_REMARK_START}|copyright\b|confidential\b|(source|total|count|stand):", re.IGNORECASE)
_CERTAIN_REMARK = re.compile(
    r"```|end of (report|file)\.?|(page|seite) \d+ (of|von) \d+|(©|copyright (\(c\)|©)).*|completion time: \d.*"
    r"|\(?((grand )?totals?:? \(?)?[\d,.]+ (rows?|row\(s\)|records?|zeilen|lignes)"
    r"( (affected|selected|betroffen))?\)?\.?"
    r"|(total|count|rows|records)( \w+)?: ?\d+( \w+)?"
    rf"|({_REMARK_START}).*(\d[-./]\d\d?[-./]\d|\d:\d\d)[\d\W]*(\w{{1,4}}\W*)?((by|using|von|par) .*)?",
    re.IGNORECASE,
)
_UNIT = re.compile(r"[(\[][^\d\s()\[\]]{1,8}[)\]]|[$€£%]|h|min|s|ms|kg|EUR|USD")
_UNITS_REASON = "a row of units"
_TIME_UNIT = re.compile(r"ms|s|se[ck]\w*|min\w*|d|days?|tage?", re.IGNORECASE)  # hours are the default
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}(?!\w)")


class HeaderScore(NamedTuple):
    """How much a row resembles a header. Scores compare lexicographically."""

    known_header_count: int
    nonblank_cell_count: int


@dataclass
class Grid:
    """The header and the records of a file. A record can have fewer or more cells than the header."""

    headers: list[str] = field(default_factory=list)
    records: list[list[str]] = field(default_factory=list)
    line_numbers: list[int] = field(default_factory=list)  # of each record
    skipped_rows: list[SkippedRow] = field(default_factory=list)


def read_head(rows: Iterator[Row]) -> list[Row]:
    """Consume and return the rows among which the header is. Consecutive blank rows are returned as one."""
    head: list[Row] = []
    nonblank_count = 0
    for line_number, cells in rows:
        if "".join(cells).strip():
            check_table_size(len(cells), 1, line_number)
            head.append((line_number, cells))
            if (nonblank_count := nonblank_count + 1) == HEADER_SEARCH_ROWS:
                break
        elif head and head[-1][1]:
            head.append((line_number, []))
    return head


def score_header_candidates(rows: Sequence[Row], known_keys: Set[str]) -> list[HeaderScore]:
    """Score `rows` up to the first of the widest ones: only narrower rows, such as titles, can precede a header."""
    if not rows:
        return [HeaderScore(0, 0)]
    widths = [0 if _is_rule(cells) else sum(bool(cell.strip()) for cell in cells) for _, cells in rows]
    return [
        HeaderScore(sum(compute_header_key(cell[:80]) in known_keys for cell in cells if cell), widths[index])
        for index, (_, cells) in enumerate(rows[: widths.index(max(widths)) + 1])
    ]


def build_grid(rows: Iterator[Row], known_keys: Set[str], is_delimited_text: bool) -> Grid:
    """Find the header in `rows` by its `known_keys`, and collect the records below it.

    In delimited text, as opposed to a sheet, a record normally has as many cells as the header.
    """
    if not (head := read_head(rows)):
        return Grid()
    scores = score_header_candidates(head, known_keys)
    header_index = scores.index(max(scores))
    grid = Grid(head[header_index][1])
    grid.skipped_rows = [SkippedRow(line, "above the header") for line, cells in head[:header_index] if cells]
    headers, records, line_numbers = grid.headers, grid.records, grid.line_numbers
    max_record_count = MAX_CELLS // len(headers)
    indexes_after_blank: set[int] = set()
    special_first_cells = _TOTAL_LABELS | {headers[0]}
    for line_number, cells in chain(head[header_index + 1 :], rows):
        # The first cell shows that most rows are records, which is much faster than classifying them.
        if not cells or cells[0] in special_first_cells or not cells[0][:1].isalnum():
            if not "".join(cells).strip():
                indexes_after_blank.add(len(records))
                continue
            if reason := _find_skip_reason(cells, grid):
                grid.skipped_rows.append(SkippedRow(line_number, reason))
                if reason == _UNITS_REASON:
                    grid.headers = list(map(_append_time_unit, headers, chain(cells, repeat("")), strict=False))
                continue
        records.append(cells)
        line_numbers.append(line_number)
        if len(records) > max_record_count:
            check_table_size(len(headers), len(records), line_number)
    footer_start = _find_footer_start(grid, indexes_after_blank, is_delimited_text)
    for line_number, cells in zip(line_numbers[footer_start:], records[footer_start:], strict=True):
        grid.skipped_rows.append(SkippedRow(line_number, "a row of totals" if _is_total(cells) else "a footer"))
    del records[footer_start:], line_numbers[footer_start:]
    grid.skipped_rows.sort()
    return grid


def _find_skip_reason(cells: list[str], grid: Grid) -> str | None:
    """Return why the row `cells`, which follows the records so far in `grid`, is not a record, or None if it is one."""
    if cells == grid.headers:  # as in concatenated exports
        return "repeats the header"
    if _is_rule(cells):
        return "a line of dashes"
    if grid.records:
        return "a row of totals" if cells[0] in _TOTAL_LABELS and _is_total(cells) else None
    units = set(_list_filled_cells(cells)) - {"-"}
    return _UNITS_REASON if units and all(map(_UNIT.fullmatch, units)) else None


def _append_time_unit(header: str, unit: str) -> str:
    """Append `unit` to `header` if it is a unit of time, on which the values of an effort column depend."""
    unit = unit.strip(" ()[]")
    return f"{header} ({unit})" if _TIME_UNIT.fullmatch(unit) else header


def _list_filled_cells(cells: Iterable[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def _is_rule(cells: Sequence[str]) -> bool:
    text = "".join(cells)
    return not text.strip("-=─:+| ") and any(_RULE.fullmatch(cell[:200]) for cell in cells)


def _is_total(cells: Sequence[str]) -> bool:
    """Return whether `cells` are a label such as "Total" and numbers."""
    label, *values = _list_filled_cells(cells)
    if label not in _TOTAL_LABELS or len(cells) == 1:
        return False
    numbers = [re.sub(r"^[$€£] ?| ?[$€£h%]$|:", "", value) for value in values]
    return parse_numbers(numbers) is not None or all(re.fullmatch(r"-?\d[\d.,'’\s]*", number) for number in numbers)


def _find_footer_start(grid: Grid, indexes_after_blank: Set[int], is_delimited_text: bool) -> int:
    """Return the index of the first record that belongs to the footer, or the number of records if there is none."""
    records, width = grid.records, len(grid.headers)
    if len(_list_filled_cells(grid.headers)) == 1:  # every record has one cell, so only a blank row marks a footer
        is_separated = len(records) - 1 in indexes_after_blank
        return len(records) - bool(
            records and (records[-1] == ["```"] or (is_separated and _CERTAIN_REMARK.fullmatch(records[-1][0][:300])))
        )
    tail_start = len(records)
    while tail_start > max(0, len(records) - _MAX_FOOTER_ROWS) and _could_be_footer(records[tail_start - 1], width):
        tail_start -= 1
    sample = records[max(0, tail_start - _SAMPLE_ROWS) : tail_start]
    footer_start = len(records)
    while footer_start > tail_start and _is_footer_row(records[footer_start - 1], sample):
        footer_start -= 1
    # A block that a blank row sets apart is a footer as a whole, unless blank rows also separate the records.
    has_spaced_records = tail_start > 1 and tail_start - 1 in indexes_after_blank
    for start in range(max(tail_start, 1), footer_start):
        if start in indexes_after_blank and not has_spaced_records:
            block = records[start:]
            is_ragged = is_delimited_text and min(map(len, sample), default=0) >= width > max(map(len, block))
            texts = [" ".join(_list_filled_cells(cells)) for cells in block]
            ends_with_remark = start + 1 < footer_start < len(records)
            if is_ragged or ends_with_remark or any(map(_POSSIBLE_REMARK.match, texts)):
                return start
    return footer_start


def _could_be_footer(cells: Sequence[str], width: int) -> bool:
    first_cell, *other_cells = _list_filled_cells(cells)
    is_labelled = first_cell.endswith(":") or _POSSIBLE_REMARK.fullmatch(first_cell) is not None
    # An unquoted separator splits a remark, as in `Generated on March 4, 2024`.
    is_split_remark = len(cells) < width and _POSSIBLE_REMARK.match(first_cell) is not None
    return not other_cells or (len(other_cells) == 1 and is_labelled) or is_split_remark or _is_total(cells)


def _is_footer_row(cells: Sequence[str], sample: Sequence[Sequence[str]]) -> bool:
    """Return whether `cells` is a total, an unmistakable remark, or prose in a column of ids, numbers or dates."""
    text = " ".join(_list_filled_cells(cells))[:300]
    if _is_total(cells) or _CERTAIN_REMARK.fullmatch(text):
        return True
    index = next(index for index, cell in enumerate(cells) if cell.strip())
    values = _list_filled_cells(record[index] for record in sample if index < len(record))
    has_codes = bool(values) and all(any(map(str.isdigit, value)) and len(_WORD.findall(value)) < 2 for value in values)
    return has_codes and len(_WORD.findall(text)) >= 2
