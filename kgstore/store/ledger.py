"""The ledger: which quads each source wrote, so that loading the source again replaces exactly those.

A *source* is a loaded file, or a single ticket. The ledger's index is a small SQLite file that is copied into each
generation. The quads are compressed blocks inside *pack* files, which never change, so generations share them through
hard links. The ledger also holds key-value *metadata*, which no query or export shows.
"""

import json
import sqlite3
import uuid
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kgstore.store.layout import LEDGER_FILE, LEDGER_SCHEMA, PACK_DIRECTORY
from kgstore.store.quad_block import CompressedBlock, QuadBlock

QUADS_ROLE = "quads"  # the role of a block that holds quads; blocks of other roles are attachments

# Each write adds a pack, and hard-links all the others into its generation. So small packs are merged periodically.
_SMALL_PACK_BYTES = 1 << 20
_MAX_SMALL_PACKS = 16
_BLOCKS_QUERY = "SELECT rowid, pack, start, size FROM block WHERE collection = ? AND path = ? AND role = ? ORDER BY 1"


class Source(NamedTuple):
    """The name of a source: its collection (the named set of files that it was loaded with) and its path there."""

    collection: str
    path: str

    def __str__(self) -> str:
        return self.path if self.path == self.collection else f"{self.collection}/{self.path}"


@dataclass(frozen=True)
class SourceRecord:
    """What the ledger knows about a source, apart from its blocks."""

    source: Source
    kind: str  # what it holds, such as "models"
    digest: str  # of the file and its load options, to skip an unchanged file; empty once its facts were edited
    sketch: bytes  # a sample of the content, to distinguish an edited file from an unrelated one


class Ledger:
    """The ledger of the generation at `generation_path`, whose packs are under `artifact_directory`."""

    def __init__(self, generation_path: Path, artifact_directory: Path, *, writable: bool) -> None:
        self._pack_directory = artifact_directory / PACK_DIRECTORY
        uri = (generation_path / LEDGER_FILE).resolve().as_uri()
        self._db = sqlite3.connect(uri if writable else f"{uri}?immutable=1", uri=True, check_same_thread=False)
        self._open_pack: BinaryIO | None = None
        self._has_deleted_blocks = False
        if writable:
            # An unpublished generation is discarded on failure, so it needs no rollback journal.
            self._db.executescript(
                "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA secure_delete=ON;" + LEDGER_SCHEMA
            )

    def list_records(self, collection: str | None = None, kind: str | None = None) -> list[SourceRecord]:
        """Return the records of the sources, sorted by name, optionally only those of one `collection` and `kind`."""
        filters = {column: value for column, value in (("collection", collection), ("kind", kind)) if value is not None}
        condition = " AND ".join(f"{column} = :{column}" for column in filters) or "1"
        rows = self._db.execute(f"SELECT * FROM source WHERE {condition} ORDER BY collection, path", filters)
        return [SourceRecord(Source(name, path), *details) for name, path, *details in rows]

    def find_record(self, source: Source) -> SourceRecord | None:
        """Return the record of `source`, or None if it is not loaded."""
        query = "SELECT kind, digest, sketch FROM source WHERE collection = ? AND path = ?"
        row = self._db.execute(query, source).fetchone()
        return row and SourceRecord(source, *row)

    def list_collections(self) -> list[tuple[str, str, int]]:
        """Return (collection, kind, source count) for each kind of source in each collection."""
        return self._db.execute("SELECT collection, kind, COUNT(*) FROM source GROUP BY 1, 2 ORDER BY 1, 2").fetchall()

    def has_collection(self, collection: str, kind: str | None = None) -> bool:
        """Return whether `collection` has a source, optionally one of `kind`."""
        query = "SELECT 1 FROM source WHERE collection = :collection" + (" AND kind = :kind" if kind else "")
        return self._db.execute(query, {"collection": collection, "kind": kind}).fetchone() is not None

    def find_collections(self, kind: str, paths: Collection[str]) -> dict[str, list[str]]:
        """Return, for those of `paths` that a source of `kind` has, the collections of these sources."""
        query = (
            "SELECT path, json_group_array(collection) FROM source "
            "WHERE kind = ? AND path IN (SELECT value FROM json_each(?)) GROUP BY path"
        )
        return {path: json.loads(names) for path, names in self._db.execute(query, (kind, json.dumps(list(paths))))}

    def has_blocks(self, collection: str) -> bool:
        """Return whether a source of `collection` has a block."""
        return self._db.execute("SELECT 1 FROM block WHERE collection = ?", (collection,)).fetchone() is not None

    def read_blocks(self, source: Source) -> Iterator[QuadBlock]:
        """Yield the quads that `source` wrote, reading one block at a time."""
        rows = self._db.execute(_BLOCKS_QUERY, (*source, QUADS_ROLE)).fetchall()
        return (self._read_block(*location).decompress() for _, *location in rows)

    def read_compressed_blocks(self, source: Source, role: str = QUADS_ROLE) -> dict[int, CompressedBlock]:
        """Return the blocks of `source` that have `role`, by block id, in the order in which they were added."""
        rows = self._db.execute(_BLOCKS_QUERY, (*source, role))
        return {block_id: self._read_block(*location) for block_id, *location in rows}

    def get_metadata(self, topic: str, key: str) -> str | None:
        """Return the value of `key` under `topic`, or None if it has none."""
        row = self._db.execute("SELECT value FROM note WHERE topic = ? AND key = ?", (topic, key)).fetchone()
        return row and row[0]

    def list_metadata_keys(self, topic: str) -> list[str]:
        """Return the keys that have a value under `topic`."""
        return [key for (key,) in self._db.execute("SELECT key FROM note WHERE topic = ?", (topic,))]

    def set_metadata(self, topic: str, key: str, value: str | None) -> None:
        """Set the value of `key` under `topic`, or delete it if `value` is None."""
        if value is None:
            self._db.execute("DELETE FROM note WHERE topic = ? AND key = ?", (topic, key))
        else:
            self._db.execute("INSERT OR REPLACE INTO note VALUES (?, ?, ?)", (topic, key, value))

    def put_record(self, record: SourceRecord) -> None:
        """Insert `record`, or replace that of the same source."""
        row = (*record.source, record.kind, record.digest, record.sketch)
        self._db.execute("INSERT OR REPLACE INTO source VALUES (?, ?, ?, ?, ?)", row)

    def clear_digests(self, kind: str) -> None:
        """Empty the digest of every source of `kind`."""
        self._db.execute("UPDATE source SET digest = '' WHERE kind = ? AND digest != ''", (kind,))

    def add_block(self, source: Source, block: CompressedBlock, role: str = QUADS_ROLE) -> None:
        """Append `block` to those of `source`."""
        self._db.execute("INSERT INTO block VALUES (?, ?, ?, ?, ?, ?)", (*source, role, *self._append_to_pack(block)))

    def replace_block(self, block_id: int, block: CompressedBlock) -> None:
        """Make `block` the content of the block `block_id`."""
        query = "UPDATE block SET pack = ?, start = ?, size = ? WHERE rowid = ?"
        self._db.execute(query, (*self._append_to_pack(block), block_id))
        self._has_deleted_blocks = True

    def delete_source(self, source: Source) -> None:
        """Delete the record and the blocks of `source`. Iterators from `read_blocks` stay valid until `commit`."""
        self._db.execute("DELETE FROM source WHERE collection = ? AND path = ?", source)
        cursor = self._db.execute("DELETE FROM block WHERE collection = ? AND path = ?", source)
        self._has_deleted_blocks |= cursor.rowcount > 0

    def delete_blocks(self, block_ids: Collection[int]) -> None:
        """Delete the blocks with `block_ids`."""
        self._db.executemany("DELETE FROM block WHERE rowid = ?", [(block_id,) for block_id in block_ids])
        self._has_deleted_blocks = True

    def vacuum(self) -> None:
        """Rewrite the packs and the SQLite file so that they keep no byte of deleted data."""
        if self._open_pack:
            self._open_pack.close()
            self._open_pack = None
        self._rewrite_sparse_packs(min_live_fraction=1)
        self._db.commit()
        self._db.execute("VACUUM")

    def commit(self) -> None:
        """Merge sparse and small packs, write all changes, and close the ledger."""
        if self._has_deleted_blocks:
            self._rewrite_sparse_packs(min_live_fraction=0.5)
        small_packs = [path for path in self._list_closed_packs() if path.stat().st_size < _SMALL_PACK_BYTES]
        if len(small_packs) >= _MAX_SMALL_PACKS:
            self._merge_packs(small_packs)
        if self._open_pack:
            self._open_pack.close()
        self._db.commit()
        self.close()

    def close(self) -> None:
        """Close the ledger, discarding uncommitted changes."""
        if self._open_pack:
            with suppress(OSError):  # only an uncommitted pack has bytes left to flush, and it is discarded
                self._open_pack.close()
        self._db.close()

    def _read_block(self, pack_name: str, offset: int, size: int) -> CompressedBlock:
        if self._open_pack:
            self._open_pack.flush()
        with (self._pack_directory / pack_name).open("rb") as file:
            file.seek(offset)
            return CompressedBlock(file.read(size))

    def _append_to_pack(self, block: CompressedBlock) -> tuple[str, int, int]:
        """Write `block` to this transaction's pack, and return the pack's name, the offset and the size."""
        if self._open_pack is None:
            self._pack_directory.mkdir(parents=True, exist_ok=True)
            self._open_pack = (self._pack_directory / uuid.uuid4().hex).open("wb")
        return self._open_pack.name.rpartition("/")[2], self._open_pack.tell(), self._open_pack.write(block.frame)

    def _rewrite_sparse_packs(self, min_live_fraction: float) -> None:
        """Merge the packs in which less than `min_live_fraction` of the bytes belong to existing blocks."""
        live_bytes = dict(self._db.execute("SELECT pack, SUM(size) FROM block GROUP BY pack"))
        packs = self._list_closed_packs()
        self._merge_packs(
            [path for path in packs if live_bytes.get(path.name, 0) < min_live_fraction * path.stat().st_size]
        )

    def _list_closed_packs(self) -> list[Path]:
        open_path = self._open_pack and Path(self._open_pack.name)
        return [path for path in self._pack_directory.glob("*") if path != open_path]

    def _merge_packs(self, packs: list[Path]) -> None:
        """Move the existing blocks of `packs` into this transaction's pack, and delete `packs`."""
        if not packs:
            return
        query = "SELECT rowid, pack, start, size FROM block WHERE pack IN (SELECT value FROM json_each(?))"
        for block_id, *old_location in self._db.execute(query, [json.dumps([path.name for path in packs])]).fetchall():
            self.replace_block(block_id, self._read_block(*old_location))
        for path in packs:
            path.unlink()
