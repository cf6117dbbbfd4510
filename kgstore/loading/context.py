"""The state that the loaders of all formats share during one load.

A loader is a generator: it yields a `SourceContent` for each source (a file or a ticket), and the caller writes that to
the store before resuming it. A *tombstone* is a keyed hash that identifies a purged record, so that a later load does
not restore it. A *sketch* is a sample of a source's content; see `kgstore.loading.sketch`.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.facts.change import SourceContent
from kgstore.facts.tombstones import Identity, TombstoneMatcher, Tombstones
from kgstore.loading.inputs import InputFile
from kgstore.loading.options import Collection, LoadOptions
from kgstore.loading.sketch import merge_sketches
from kgstore.loading.summary import LoadSummary
from kgstore.store import Source, SourceRecord, Transaction
from kgstore.store.layout import ORIGINS_TOPIC
from kgstore.store.quad_block import CompressedBlock, QuadBlock


@dataclass
class ReadStatistics:
    """What was read from one file, or from one chunk of it."""

    record_counts: Counter[str] = field(default_factory=Counter)  # by plural noun, such as "cases"
    matched_tombstones: list[set[str]] = field(default_factory=list)  # one set for each purged record
    sketch: bytes = b""  # maintained only for a file that is streamed
    notes: list[str] = field(default_factory=list)  # defects of the file, each the predicate of a sentence about it

    def merge_statistics(self, other: ReadStatistics) -> None:
        """Add `other` to these statistics."""
        self.record_counts.update(other.record_counts)
        self.matched_tombstones += other.matched_tombstones
        self.sketch = merge_sketches(self.sketch, other.sketch)

    def count_and_compress(self, block: QuadBlock) -> CompressedBlock:
        """Count the quads of `block`, and return it compressed. Raise `InputError` if one is too large to store."""
        block.check_quad_sizes()  # here, so that the error names the file
        self.record_counts["triples"] += block.quad_count
        return block.compress()


@dataclass(frozen=True)
class TombstoneFilter:
    """Exclude purged records. It has no reference to the store, so it can be sent to worker processes."""

    matcher: TombstoneMatcher | None  # None if nothing has been purged
    revive: bool

    def filter_records[T](
        self, records: list[T], get_identities: Callable[[T], list[Identity]], statistics: ReadStatistics
    ) -> list[T]:
        """Return the `records` that match no tombstone, or all with `revive`. Add the matches to `statistics`."""
        if not self.matcher:
            return records
        matches = [self.matcher.find_hashes(get_identities(record)) for record in records]
        statistics.matched_tombstones += filter(None, matches)
        return [record for record, hashes in zip(records, matches, strict=True) if self.revive or not hashes]


class LoadedSource(NamedTuple):
    """A source that the load has written. An *origin* is the absolute path of a file; see `get_origin`."""

    record: SourceRecord
    origin: str
    stored: SourceRecord | None  # its record before the load
    stored_origin: str | None  # also None if the source was loaded by a version that recorded no origins
    is_explicit: bool  # the user named the file itself
    is_appended: bool


class LoadContext:
    """The transaction, the options and the accumulating results of one load."""

    def __init__(self, transaction: Transaction, options: LoadOptions) -> None:
        self.transaction = transaction
        self.ledger = transaction.ledger
        self.base_iri = transaction.manifest.base
        self.options = options
        self.summary = LoadSummary(dry_run=options.dry_run)
        self.collections: dict[str, Collection] = {}
        self.tombstones = Tombstones(transaction)
        self.tombstone_filter = TombstoneFilter(self.tombstones.matcher if self.tombstones else None, options.revive)
        self.input_sources: set[Source] = set()  # of all input files, including skipped and invalid ones
        self.unreadable_sources: list[Source] = []  # these can be archives, whose members are then unknown
        self.loaded_sources: list[LoadedSource] = []  # except tickets and rows
        self.loaded_rows: dict[tuple[str, str], set[Source]] = {}  # by collection and table
        self.replaced_tables: set[tuple[str, str]] = set()  # these lose the rows that the input lacks

    def get_collection(self, file: InputFile) -> Collection:
        """Return the collection that `file` is loaded into, reading its saved options on first use."""
        name = file.source.collection
        if name not in self.collections:
            self.collections[name] = Collection(self.transaction, name, self.options)
        return self.collections[name]

    def resolve_source(self, file: InputFile, digest: str, keep_existing: bool = False) -> Source | None:
        """Return the source to store `file` as, or None if the store has it with `digest`; then count it as unchanged.

        With `keep_existing`, a changed file gets the path `PATH@DIGEST` instead of replacing the stored version.
        """
        source, stored = file.source, self.ledger.find_record(file.source)
        if keep_existing and stored and stored.digest != digest:
            source = Source(source.collection, f"{source.path}@{digest[:8]}")
            stored = self.ledger.find_record(source)
        if stored and stored.digest == digest and not self.options.revive:
            self.summary.unchanged += 1
            self.get_collection(file).has_unchanged_files = True
            self.record_file(file, "unchanged", ReadStatistics())
            return None
        return source

    def emit_content(
        self, file: InputFile, description: str, content: SourceContent, statistics: ReadStatistics
    ) -> Iterator[SourceContent]:
        """Yield the `content` of `file` to be stored, and then add the file to the summary (see `record_file`).

        `content.blocks` can be lazy, so `statistics` and `content.record` are final only after the yield.
        """
        stored = self.ledger.find_record(content.record.source)
        if self.options.skip_bad or self.options.dry_run:  # read everything first, so that no partial file is stored
            content.blocks = list(content.blocks)
        else:
            content.blocks = self._catch_read_error(file, content.blocks)
        error_count = len(self.summary.errors)
        yield content
        if len(self.summary.errors) > error_count:
            return
        key, origin = json.dumps(content.record.source), get_origin(file)
        stored_origin, is_appended = (
            self.ledger.get_metadata(ORIGINS_TOPIC, key),
            content.replaced_block_ids is not None,
        )
        self.loaded_sources.append(
            LoadedSource(content.record, origin, stored, stored_origin, file.is_explicit, is_appended)
        )
        if not is_appended:
            self.ledger.set_metadata(ORIGINS_TOPIC, key, origin)
        self.summary.changed += bool(stored)
        self.summary.added += not stored
        self.record_file(file, description, statistics)

    def record_file(self, file: InputFile, description: str, statistics: ReadStatistics) -> None:
        """Add the `statistics` of `file` to the summary, and in a dry run the `description` of its format.

        With --revive, also delete the tombstones that the file's records matched.
        """
        self.summary.record_counts.update(statistics.record_counts)
        self.summary.notes += [f"{file.display_path} {note}." for note in statistics.notes]
        if self.options.revive:
            self.tombstones.delete_hashes(chain.from_iterable(statistics.matched_tombstones))
        else:
            self.summary.purged_count += len(set(map(frozenset, statistics.matched_tombstones)))
        if self.options.dry_run:
            self.summary.detected_formats.append(f"{file.display_path}: {description}")

    def record_error(self, file: InputFile, error: InputError) -> None:
        """Add `error` to the summary, as the reason that `file` is invalid."""
        self.summary.errors.append(error.with_file(file.display_path))

    def _catch_read_error[T](self, file: InputFile, blocks: Iterable[T]) -> Iterator[T]:
        try:
            yield from blocks
        except InputError as error:
            self.record_error(file, error)


def get_origin(file: InputFile) -> str:
    """Return the absolute path of `file`. Links are not resolved: one such as latest.csv changes its target."""
    return os.path.abspath(file.display_path)  # noqa: PTH100


def create_streamed_content(
    record: SourceRecord, blocks: Iterable[CompressedBlock], statistics: ReadStatistics
) -> SourceContent:
    """Wrap lazy `blocks`. When they are exhausted, `statistics.sketch` becomes the sketch of the content's `record`."""

    def iter_blocks() -> Iterator[CompressedBlock]:
        yield from blocks
        content.record = replace(record, sketch=statistics.sketch)

    content = SourceContent(record, iter_blocks())
    return content
