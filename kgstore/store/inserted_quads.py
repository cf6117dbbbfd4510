"""The quads that updates have inserted. They are a source of their own, so no load or removal of a file retracts them.

They are kept as blocks in the ledger, under a collection name that no file can have. The blocks are *buckets* by the
hash of the subject, so that a small update reads and rewrites few of them, however many quads there are.
"""

import zlib
from collections.abc import Iterator

from kgstore.store.layout import INSERTED_BUCKET_COUNT, INSERTED_BUCKET_PATH, INSERTED_COLLECTION
from kgstore.store.ledger import Ledger, Source
from kgstore.store.quad_block import QuadBlock

_BUCKET_SOURCES = [
    Source(INSERTED_COLLECTION, INSERTED_BUCKET_PATH.format(index=index)) for index in range(INSERTED_BUCKET_COUNT)
]


class InsertedQuads:
    """The set of inserted quads in the writable `ledger`. Changes reach the ledger in `flush_buckets`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._buckets: dict[Source, QuadBlock] = {}  # those that have been read
        self._changed_buckets: set[Source] = set()

    def __bool__(self) -> bool:
        return bool(self._changed_buckets) or self._ledger.has_blocks(INSERTED_COLLECTION)

    def add_block(self, block: QuadBlock) -> QuadBlock:
        """Add the quads of `block`, and return those that were not in the set."""
        added_blocks = []
        for source, part in block.canonicalize().group_by_subject(_get_bucket_source).items():
            if added := part.subtract_lines(bucket := self._read_bucket(source)):
                self._put_bucket(source, QuadBlock.concatenate([bucket, added]))
                added_blocks.append(added)
        return QuadBlock.concatenate(added_blocks)

    def remove_block(self, block: QuadBlock) -> int:
        """Remove the quads of `block`, and return how many of them were in the set."""
        removed_count = 0
        for source, part in block.group_by_subject(_get_bucket_source).items() if self else ():
            if bucket := self._read_bucket(source):
                remainder = bucket.subtract_lines(part.canonicalize())
                if remainder.byte_count < bucket.byte_count:
                    removed_count += bucket.quad_count - remainder.quad_count
                    self._put_bucket(source, remainder)
        return removed_count

    def find_subjects(self, terms: set[str]) -> set[str]:
        """Return those of `terms` that are the subject of an inserted quad."""
        return {term for term in terms if term in self._read_bucket(_get_bucket_source(term)).subject_terms}

    def select_subjects(self, terms: set[str]) -> QuadBlock:
        """Return the inserted quads whose subject is among `terms`."""
        sources = set(map(_get_bucket_source, terms)) if self else ()
        return QuadBlock.concatenate(self._read_bucket(source).select_subjects(terms) for source in sources)

    def iter_blocks(self) -> Iterator[QuadBlock]:
        """Yield all inserted quads."""
        return filter(None, map(self._read_bucket, _BUCKET_SOURCES))

    def flush_buckets(self) -> None:
        """Write the changed buckets to the ledger."""
        while self._changed_buckets:
            self._ledger.delete_source(source := self._changed_buckets.pop())
            if bucket := self._buckets[source]:
                self._ledger.add_block(source, bucket.compress())

    def _read_bucket(self, source: Source) -> QuadBlock:
        if source not in self._buckets:
            self._buckets[source] = QuadBlock.concatenate(self._ledger.read_blocks(source))
        return self._buckets[source]

    def _put_bucket(self, source: Source, bucket: QuadBlock) -> None:
        self._buckets[source] = bucket
        self._changed_buckets.add(source)


def _get_bucket_source(subject_term: str) -> Source:
    return _BUCKET_SOURCES[zlib.crc32(subject_term.encode()) % INSERTED_BUCKET_COUNT]
