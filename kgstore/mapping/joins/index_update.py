"""Bringing the key index up to date with a write: from the changed records if they are few, and else by scans."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from pyoxigraph import NamedNode

from kgstore.mapping.iris import compute_digest
from kgstore.mapping.joins.detection import (
    can_detect_join,
    has_alternate_key_header,
    is_join_candidate,
    is_nearly_unique,
    is_source_predicate,
)
from kgstore.mapping.joins.index import EntryCounts, KeyIndex
from kgstore.mapping.joins.model import KEY_PREDICATES, Column, ColumnPair, RecordSet
from kgstore.mapping.joins.records import Record, RecordReader


class IndexUpdate:
    """One update of `index` to the facts of `reader`. `added_pairs` are the joins that the user has added."""

    def __init__(self, index: KeyIndex, reader: RecordReader, added_pairs: Collection[ColumnPair]) -> None:
        self._index = index
        self._reader = reader
        self._added_pairs = added_pairs
        self._added_columns = {column for pair in added_pairs for column in pair}
        self._columns_to_assess: set[Column] = set()
        self.changed_keys = defaultdict[Column, set[str]](set)  # those that `apply_records` moved between records

    def apply_records(self, previous: RecordReader, subjects: Collection[NamedNode]) -> None:
        """Apply the changes of `subjects`, whose facts before the write `previous` reads."""
        deltas = defaultdict[Column, Counter[tuple[str, str]]](Counter)
        changed_sets = set[RecordSet]()
        for subject in subjects:
            before, after = previous.read_record(subject), self._reader.read_record(subject)
            changed_sets.update(filter(None, (before.records, after.records)))
            old_entries, new_entries = self._list_entries(before), self._list_entries(after)
            for entry in old_entries ^ new_entries:
                column, key, term = entry
                deltas[column][key, term] += 1 if entry in new_entries else -1
                self.changed_keys[column].add(key)
        for column in deltas:
            self._index.set_indexed(column, True)
        self._apply_deltas(deltas)
        self._update_samples(changed_sets, set(subjects))
        self._assess_columns()

    def rescan_sets(self, record_sets: Collection[RecordSet]) -> None:
        """Read the indexed columns of `record_sets` in full."""
        columns = {Column(records, key) for records in record_sets for key in KEY_PREDICATES.get(records.kind, ())}
        columns |= {
            column for column in self._index.indexed_columns | self._added_columns if column.records in record_sets
        }
        self._replace_columns(columns, ())
        self._update_samples(record_sets, None)
        self._assess_columns()

    def _list_entries(self, record: Record) -> set[tuple[Column, str, str]]:
        return {
            (column, key, term)
            for predicate, terms in record.cells.items()
            if record.records and self._is_indexed(column := Column(record.records, predicate))
            for key, term in terms.items()
        }

    def _is_indexed(self, column: Column) -> bool:
        return column.is_key or column in self._index.indexed_columns or column in self._added_columns

    def _update_samples(self, record_sets: Iterable[RecordSet], changed_subjects: set[NamedNode] | None) -> None:
        """Sample the columns of `record_sets` again, unless the sample has the same records and none has changed."""
        digests = self._index.read_sample_digests()
        for records in record_sets:
            subjects = self._reader.sample_records(records)
            digest = compute_digest(*map(str, subjects)) if subjects else None
            if (
                digest == digests.get(records)
                and changed_subjects is not None
                and changed_subjects.isdisjoint(subjects)
            ):
                continue
            keys_by_predicate = defaultdict[NamedNode, list[str]](list)
            for record in map(self._reader.read_record, subjects):
                # A column that repeats the record's own id or label refers to no other record.
                identifying_keys = {
                    key for name in KEY_PREDICATES.get(records.kind, ()) for key in record.cells.get(name, ())
                }
                for predicate, terms in record.cells.items() if record.records == records else ():
                    keys_by_predicate[predicate].extend(terms.keys() - identifying_keys)
            samples = {
                Column(records, predicate): set(keys)
                for predicate, keys in keys_by_predicate.items()
                if is_source_predicate(records.kind, predicate)
            }
            self._index.replace_sample(records, digest, samples)
            for column in [column for column in self._index.known_columns if column.records == records]:
                self._columns_to_assess.add(column)
                is_unique = is_nearly_unique(len(samples.get(column, ())), len(keys_by_predicate[column.predicate]))
                if (is_unique and has_alternate_key_header(column)) != (column in self._index.alternate_keys):
                    self._index.set_alternate_key(column, column not in self._index.alternate_keys)
                    self._columns_to_assess |= self._index.find_matching_columns(column)

    def _assess_columns(self) -> None:
        """Add the columns that have become candidates for a join to the index, and drop those that no longer are."""
        indexed_columns, alternate_keys = self._index.indexed_columns, self._index.alternate_keys
        self._replace_columns(alternate_keys - indexed_columns, ())
        columns = {
            column for column in self._columns_to_assess - self._added_columns - alternate_keys if not column.is_key
        }
        candidates = {
            column for column in columns if is_join_candidate(column, self._index.match_sample(column), alternate_keys)
        }
        self._replace_columns(candidates - indexed_columns, (columns - candidates) & indexed_columns)

    def _replace_columns(self, scanned_columns: Collection[Column], dropped_columns: Collection[Column]) -> None:
        deltas = {}
        for column in (*scanned_columns, *dropped_columns):
            cells = self._reader.scan_column(column) if column in scanned_columns else []
            deltas[column] = Counter((key, term) for _, key, term in cells)
            deltas[column].subtract(self._index.read_entries(column))
            self._index.set_indexed(column, bool(cells))
        self._apply_deltas(deltas)

    def _apply_deltas(self, deltas: Mapping[Column, EntryCounts]) -> None:
        keys = self._index.apply_deltas(deltas, lambda *pair: pair in self._added_pairs or can_detect_join(*pair))
        self._columns_to_assess |= self._index.find_sampled_columns(keys)
