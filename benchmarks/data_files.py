"""Readers and writers for the benchmark data: CSV, JSON Lines, N-Triples and archives, optionally compressed."""

import csv
import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path

type Row = dict[str, str]


def read_content(path: Path) -> bytes:
    """Return the decompressed content of `path`. For a zip archive, that is its largest member."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return archive.read(max(archive.infolist(), key=lambda member: member.file_size))
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def read_rows(path: Path) -> list[Row]:
    """Read a CSV file that has a header."""
    csv.field_size_limit(1 << 30)
    return list(csv.DictReader(io.StringIO(read_content(path).decode(), newline="")))


def read_row_groups(path: Path) -> list[list[Row]]:
    """Read a CSV file, and group consecutive rows by the first column, the id of a case or ticket."""
    return [list(rows) for _, rows in groupby(read_rows(path), lambda row: next(iter(row.values())))]


def read_records(path: Path) -> list[dict]:
    """Read a JSON Lines file."""
    return list(map(json.loads, read_content(path).splitlines()))


def read_answers(path: Path) -> dict[str, str]:
    """Read a data set's answer file, and return the true answer for each question id."""
    return {str(record["id"]): record["answer"] for record in read_records(path)}


def read_triples(path: Path) -> list[list[str]]:
    """Read an N-Triples file that contains only IRIs. Each term keeps its angle brackets."""
    return [line.split()[:3] for line in read_content(path).decode().splitlines()]


def iter_archive_files(archive: Path) -> Iterator[tuple[str, bytes]]:
    """Yield the name and content of each file in the .tar.xz file `archive`."""
    with tarfile.open(archive, "r|xz") as members:
        for member in members:
            if file := members.extractfile(member):
                yield member.name, file.read()


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    """Write `rows` as CSV, with the keys of the first row as the header, and return `path`."""
    row_iterator = iter(rows)
    first_row = next(row_iterator)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, first_row)
        writer.writeheader()
        writer.writerow(first_row)
        writer.writerows(row_iterator)
    return path


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> Path:
    """Write `records` as JSON Lines, and return `path`."""
    with path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path
