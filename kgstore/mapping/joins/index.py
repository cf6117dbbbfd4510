"""The key index: a derived SQLite file that says which columns have each key, and how much any two columns overlap.

It holds every key column, and those other columns whose sample has a value of some key column. So a write finds the
joins that it affects from its own values, and never scans a column that it does not change.
"""

import json
import shutil
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cache
from typing import Self, override

from pyoxigraph import NamedNode

from kgstore.mapping.joins.detection import Overlap, Specificity, classify_key
from kgstore.mapping.joins.model import Column, ColumnPair, Kind, RecordSet
from kgstore.store import Generation

type EntryCounts = Mapping[tuple[str, str], int]  # the number of records for each key and term

KEY_INDEX_FILE = "keys.sqlite"

# `overlap` has a row from each column to itself, with the column's totals.
_SCHEMA = """
PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA secure_delete=ON; PRAGMA cache_size=-65536;
CREATE TABLE IF NOT EXISTS record_set (name PRIMARY KEY, sample_digest) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS col (id INTEGER PRIMARY KEY, record_set, predicate, is_indexed, is_alternate_key);
CREATE TABLE IF NOT EXISTS entry (key, col, term, record_count, PRIMARY KEY (key, col, term)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS sample (col, key, PRIMARY KEY (col, key)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS sample_by_key ON sample (key);
CREATE TABLE IF NOT EXISTS overlap (
    source, target, specificity, key_count, value_count, PRIMARY KEY (source, target, specificity)
) WITHOUT ROWID;
"""
_IN_LIST = "IN (SELECT value FROM json_each(?))"


class KeyIndex(AbstractContextManager["KeyIndex"]):
    """The key index of `generation`, which is empty if there is no file. Only a transaction's may be changed."""

    def __init__(self, generation: Generation) -> None:
        self._path = generation.get_index_path(KEY_INDEX_FILE)
        self._is_writable = False
        if self._path.exists():
            self._db = sqlite3.connect(f"{self._path.resolve().as_uri()}?immutable=1", uri=True)
        else:
            self._db = sqlite3.connect(":memory:")
            self._db.executescript(_SCHEMA)
        self._columns: dict[int, Column] = {}
        self.indexed_columns: set[Column] = set()
        self.alternate_keys: set[Column] = set()  # judged by their samples
        for column_id, records, predicate, is_indexed, is_alternate_key in self._db.execute("SELECT * FROM col"):
            column = self._columns[column_id] = Column(RecordSet.parse_text(records), NamedNode(predicate))
            if is_indexed:
                self.indexed_columns.add(column)
            if is_alternate_key:
                self.alternate_keys.add(column)
        self._column_ids = {column: column_id for column_id, column in self._columns.items()}

    @override
    def __enter__(self) -> Self:
        return self

    @override
    def __exit__(self, *_: object) -> None:
        self._db.commit()
        self._db.close()

    @property
    def known_columns(self) -> Collection[Column]:
        """The columns that are indexed or sampled, or have been."""
        return self._column_ids

    def read_sample_digests(self) -> dict[RecordSet, str]:
        """Return, for each record set that has members, the digest of the IRIs in its sample."""
        return {RecordSet.parse_text(name): digest for name, digest in self._db.execute("SELECT * FROM record_set")}

    def read_entries(self, column: Column) -> EntryCounts:
        """Return all entries of `column`."""
        query = "SELECT key, term, record_count FROM entry WHERE col = ?"
        rows = self._db.execute(query, (self._column_ids[column],)) if column in self.indexed_columns else ()
        return {(key, term): count for key, term, count in rows}

    def find_terms(self, column: Column, key: str) -> dict[str, int]:
        """Return the number of records for each term that has `key` in `column`."""
        query = "SELECT term, record_count FROM entry WHERE key = ? AND col = ?"
        return dict(self._db.execute(query, (key, self._column_ids.get(column))))

    def read_overlaps(self) -> dict[ColumnPair, Overlap]:
        """Return the overlap of each pair of columns that share a key. That of a column with itself has its totals."""
        overlaps = defaultdict[ColumnPair, Overlap](Overlap)
        for source, target, specificity, key_count, value_count in self._db.execute("SELECT * FROM overlap"):
            overlap = overlaps[self._columns[source], self._columns[target]]
            overlap.key_counts[Specificity(specificity)] = key_count
            overlap.value_count += value_count
        return dict(overlaps)

    def find_sampled_columns(self, keys: Collection[str]) -> set[Column]:
        """Return the columns whose sample has one of `keys`."""
        rows = self._db.execute(f"SELECT DISTINCT col FROM sample WHERE key {_IN_LIST}", (json.dumps(list(keys)),))
        return {self._columns[column_id] for (column_id,) in rows}

    def find_matching_columns(self, column: Column) -> set[Column]:
        """Return the columns whose sample has a key of the indexed `column`."""
        query = "SELECT DISTINCT sample.col FROM sample CROSS JOIN entry USING (key) WHERE entry.col = ?"
        return {self._columns[column_id] for (column_id,) in self._db.execute(query, (self._column_ids[column],))}

    def match_sample(self, column: Column) -> dict[str, list[Column]]:
        """Return the indexed columns that have each key in the sample of `column`."""
        query = "SELECT key, entry.col FROM sample LEFT JOIN entry USING (key) WHERE sample.col = ?"
        matches: dict[str, list[Column]] = {}
        for key, column_id in self._db.execute(query, (self._column_ids.get(column),)):
            matches.setdefault(key, []).extend([self._columns[column_id]] if column_id else ())
        return matches

    def replace_sample(self, records: RecordSet, digest: str | None, keys: Mapping[Column, Iterable[str]]) -> None:
        """Make `keys` the samples of the columns of `records`. `digest` is None if the set has no members."""
        database, name = self._open_for_writing(), str(records)
        database.execute("DELETE FROM record_set WHERE name = ?", (name,))
        database.execute("DELETE FROM sample WHERE col IN (SELECT id FROM col WHERE record_set = ?)", (name,))
        if digest is not None:
            database.execute("INSERT INTO record_set VALUES (?, ?)", (name, digest))
        rows = [(self._register_column(column), key) for column in keys for key in keys[column]]
        database.executemany("INSERT INTO sample VALUES (?, ?)", rows)

    def set_alternate_key(self, column: Column, is_alternate_key: bool) -> None:
        """Record whether `column` appears to identify its records."""
        if is_alternate_key != (column in self.alternate_keys):
            self.alternate_keys ^= {column}
            row = is_alternate_key, self._register_column(column)
            self._open_for_writing().execute("UPDATE col SET is_alternate_key = ? WHERE id = ?", row)

    def set_indexed(self, column: Column, is_indexed: bool) -> None:
        """Record whether the entries of `column` are complete, and so must follow each write."""
        if is_indexed != (column in self.indexed_columns):
            self.indexed_columns ^= {column}
            row = is_indexed, self._register_column(column)
            self._open_for_writing().execute("UPDATE col SET is_indexed = ? WHERE id = ?", row)

    def apply_deltas(
        self, deltas: Mapping[Column, EntryCounts], can_join: Callable[[Column, Column], bool]
    ) -> set[str]:
        """Add `deltas` to the entries, update the overlaps of the pairs that `can_join`, and return their keys."""
        changes = sorted(
            (key, column_id, term, delta)
            for column, counts in deltas.items()
            if any(counts.values()) and (column_id := self._register_column(column))
            for (key, term), delta in counts.items()
            if delta
        )
        if not (keys := dict.fromkeys(change[0] for change in changes)):
            return set()
        database, counts_by_key = self._open_for_writing(), defaultdict[str, dict[int, int]](dict)
        query = f"SELECT key, col, record_count FROM entry WHERE key {_IN_LIST}"
        for key, column_id, count in database.execute(query, (json.dumps(list(keys)),)):
            counts = counts_by_key[key]
            counts[column_id] = counts.get(column_id, 0) + count
        patterns = Counter[tuple[Specificity, tuple[tuple[int, int], ...]]]()  # few distinct ones occur
        specificities = {key: classify_key(key) for key in keys}
        patterns.subtract(Counter((specificities[key], tuple(counts.items())) for key, counts in counts_by_key.items()))
        for key, column_id, _, delta in changes:
            counts = counts_by_key[key]
            counts[column_id] = counts.get(column_id, 0) + delta
        patterns.update((specificities[key], tuple(counts.items())) for key, counts in counts_by_key.items())
        database.executemany(
            "INSERT INTO entry VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET record_count = record_count + excluded.record_count",
            changes,
        )
        database.executemany(
            "DELETE FROM entry WHERE key = ? AND col = ? AND term = ? AND record_count <= 0",
            [change[:3] for change in changes if change[3] < 0],
        )
        database.executemany(
            "INSERT INTO overlap VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET key_count = key_count + excluded.key_count, value_count = value_count + excluded.value_count",
            self._iter_overlap_deltas(patterns, can_join),
        )
        database.execute("DELETE FROM overlap WHERE key_count <= 0")
        return set(keys)

    def _iter_overlap_deltas(
        self,
        patterns: Mapping[tuple[Specificity, tuple[tuple[int, int], ...]], int],
        can_join: Callable[[Column, Column], bool],
    ) -> Iterator[tuple[int, int, int, int, int]]:
        """Yield rows for `overlap`. A pattern lists the record count of each column for one key."""
        is_pair = cache(lambda source, target: can_join(self._columns[source], self._columns[target]))
        for (specificity, counts), key_count in patterns.items():
            for source, source_count in counts if key_count else ():
                for target, target_count in counts if source_count > 0 else ():
                    if source == target or (
                        is_pair(source, target) and is_identifying(self._columns[target], target_count)
                    ):
                        yield source, target, specificity.value, key_count, key_count * source_count

    def _register_column(self, column: Column) -> int:
        if column not in self._column_ids:
            column_id = self._column_ids[column] = len(self._columns) + 1
            self._columns[column_id] = column
            row = column_id, str(column.records), column.predicate.value
            self._open_for_writing().execute("INSERT INTO col VALUES (?, ?, ?, 0, 0)", row)
        return self._column_ids[column]

    def _open_for_writing(self) -> sqlite3.Connection:
        if not self._is_writable:
            self._db.close()
            self._path.parent.mkdir(exist_ok=True)
            if self._path.exists():  # older generations hard-link this file
                shutil.copyfile(self._path, self._path.with_suffix(".copy")).replace(self._path)
            self._db, self._is_writable = sqlite3.connect(self._path), True
            self._db.executescript(_SCHEMA)
        return self._db


def is_identifying(column: Column, record_count: int) -> bool:
    """Return whether a key that `record_count` records of `column` have gets links. A case can span several logs."""
    return record_count == 1 or (record_count > 1 and column.records.kind == Kind.CASES and column.is_key)
