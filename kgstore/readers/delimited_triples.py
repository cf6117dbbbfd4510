"""Read triples in delimited text, one per line, as link-prediction benchmarks and edge lists have them."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.readers.tables.table import CSV_SEPARATORS, iter_csv_rows

_RELATION_WORDS = "predicate|relation|relationship|rel|pred|prädikat|prédicat|predicado|beziehung|relación"
# For the subject, the relation and the object. A header is matched in lower case and without punctuation.
_HEADER_PATTERNS = [
    re.compile(rf"(?:{words})(?:entity|node|type|label|name|id|iri|uri)?")
    for words in (
        "s|h|subject|subj|sub|head|source|src|from|start|entity|entity1|e1|node1|subjekt|sujet|sujeto",
        f"p|r|{_RELATION_WORDS}|property|attribute|edge|label|type",
        "o|t|object|obj|tail|target|dst|destination|to|end|value|entity2|e2|node2|objekt|objet|objeto",
    )
]
_MAX_HEADER_LENGTH = 200
_MAX_TITLE_LINES = 10  # above the header
_SAMPLE_LENGTH = 1 << 14  # characters that are searched for a repetition of a supposed header


class TripleHeader(NamedTuple):
    """The header of a table of triples."""

    separator: str
    column_indexes: Sequence[int]  # of the subject, the relation and the object
    line_number: int


def find_triple_header(text: str) -> TripleHeader | None:
    """Return the header of triples in `text`, or None if there is none. Lines with fewer cells can precede it.

    >>> find_triple_header("Pipes\\nhead,tail,relation\\npump,tank,feeds")
    TripleHeader(separator=',', column_indexes=[0, 2, 1], line_number=2)
    """
    lines = text[:_SAMPLE_LENGTH].split("\n")
    for line_number, line in enumerate(lines[: _MAX_TITLE_LINES + 1], 1):
        rows = {
            separator: line[:_MAX_HEADER_LENGTH].strip().rstrip(separator).split(separator)
            for separator in CSV_SEPARATORS
        }
        for separator, cells in rows.items():
            if len(cells) == 3 and (indexes := _match_columns(cells, lines[line_number:] if separator == "\t" else [])):
                return TripleHeader(separator, indexes, line_number)
        if max(map(len, rows.values())) >= 3:
            break
    return None


def _match_columns(cells: list[str], tab_separated_lines: list[str]) -> list[int] | None:
    """Return the indexes of the subject, relation and object among three header `cells`, or None for other cells.

    Above `tab_separated_lines`, a word for "relation" suffices, unless one of `cells` recurs in those lines.
    """
    keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    matches = [[index for index, key in enumerate(keys) if pattern.fullmatch(key)] for pattern in _HEADER_PATTERNS]
    if all(len(indexes) == 1 for indexes in matches) and len(set(map(tuple, matches))) == 3:
        return [index for (index,) in matches]
    indexes = [index for index, key in enumerate(keys) if re.fullmatch(_RELATION_WORDS, key)]
    names = {name.strip() for line in tab_separated_lines for name in line.split("\t")} - {""}
    if len(indexes) != 1 or not names or not names.isdisjoint(map(str.strip, cells)):
        return None
    subject_index, object_index = (index for index in range(3) if index != indexes[0])
    return [subject_index, indexes[0], object_index]


def _iter_tab_separated_rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the 1-based number and the cells of each line of `text` that is not blank."""
    line_number, offset = 1, 0
    for match in re.finditer(r"\S.*", text):
        line_number += text.count("\n", offset, offset := match.start())
        yield line_number, match[0].rstrip().split("\t")


def read_delimited_triples(text: str) -> Iterator[list[str]]:
    """Yield `[subject, relation, object]` for each line of `text`. Without a header, the separator must be a tab."""
    header = find_triple_header(text)
    separator, column_indexes, header_line_number = header or ("\t", range(3), 0)
    rows = (  # tabs are not parsed as CSV, because names in benchmarks can start with a quotation mark
        _iter_tab_separated_rows(text) if separator == "\t" else iter_csv_rows(text, separator)
    )
    for line_number, cells in rows:
        if line_number <= header_line_number:
            continue
        names = [cell.strip() for cell in cells]
        if not any(names[3:]):  # a spreadsheet can write separators after the last cell
            del names[3:]
        if all(name.startswith('"') and name.endswith('"') for name in names):
            names = [name[1:-1].replace('""', '"') for name in names]
        if len(names) == 3 and all(names):
            yield [names[index] for index in column_indexes] if header else names
        elif any(names):
            raise InputError(
                f"expected a subject, a relation and an object, separated by {separator!r}, "
                f"got {[name[:40] for name in names[:5]]}",
                line_number,
            )
