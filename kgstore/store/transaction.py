"""The write transaction: a private copy of a generation, which becomes the next generation if the write succeeds."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import override

from pyoxigraph import Quad, Store

from kgstore.store import label_index, merged_graph, statistics
from kgstore.store.bulk import copy_database, load_blocks
from kgstore.store.compaction import LONG_RUNNING_ACTIONS, compact_before_publishing
from kgstore.store.disk import sync_tree
from kgstore.store.generation import Generation, Graph, Manifest, Snapshot
from kgstore.store.inserted_quads import InsertedQuads
from kgstore.store.journal import Journal
from kgstore.store.layout import ARTIFACT_DIRECTORY, DATABASE_DIRECTORY, LEDGER_FILE
from kgstore.store.ledger import Ledger
from kgstore.store.quad_block import BlockDiff, CompressedBlock, QuadBlock, compress_blocks


class Transaction(Generation):
    """A generation that is being written at `path`. It starts as a copy of `parent`, or empty without one.

    Change facts through its methods, never through `rdf`: the derived indexes are updated from its `journal`.
    """

    def __init__(self, path: Path, manifest: Manifest, parent: Snapshot | None) -> None:
        self.path = path
        self.artifact_directory = path / ARTIFACT_DIRECTORY
        self.manifest = manifest
        self.is_abandoned = False
        self.journal = Journal()
        self._merged_entry_count = 0  # the journal entries that the merged graph reflects
        self.parent = parent
        self._database_path = path / "work"
        path.mkdir()
        if parent:
            parent.rdf.backup(self._database_path)  # a RocksDB checkpoint, which hard-links the data files
            shutil.copytree(parent.path / ARTIFACT_DIRECTORY, self.artifact_directory, copy_function=os.link)
            shutil.copyfile(parent.path / LEDGER_FILE, path / LEDGER_FILE)
        else:
            self.artifact_directory.mkdir()
        self.rdf = Store(self._database_path)
        self.ledger = Ledger(path, self.artifact_directory, writable=True)
        self.inserted_quads = InsertedQuads(self.ledger)

    def add_blocks(self, blocks: Iterable[QuadBlock]) -> None:
        """Add `blocks`, each of which holds either facts only, or quads of reserved graphs only.

        Raise `InputError` for a quad that is too large to be parsed again.
        """
        self.manifest.uncompacted_quad_count += load_blocks(self.rdf, self.journal.record_blocks(_check_sizes(blocks)))

    def remove_block(self, block: QuadBlock) -> None:
        """Remove the quads of `block`, which holds either facts only, or quads of reserved graphs only."""
        (block,) = self.journal.record_blocks([block])
        for quad in block:
            self.rdf.remove(quad)
        self.manifest.uncompacted_quad_count += block.quad_count

    def insert_quads(self, quads: Iterable[Quad]) -> None:
        """Add a few `quads`, of any graphs."""
        self.add_blocks(QuadBlock.from_quads([quad]) for quad in quads)

    def delete_quad(self, quad: Quad) -> None:
        """Remove `quad`."""
        self.remove_block(QuadBlock.from_quads([quad]))

    def replace_blocks(self, old_blocks: Iterable[QuadBlock], new_blocks: Sequence[CompressedBlock]) -> None:
        """Replace the quads of `old_blocks` with those of `new_blocks`, writing only the difference."""
        if compressed_old_blocks := compress_blocks(old_blocks):
            diff = BlockDiff(compressed_old_blocks)
            new_blocks = compress_blocks(diff.find_added(block.decompress()) for block in new_blocks)
            # Removals come first, since two different lines can denote the same quad.
            for block in diff.iter_removed():
                self.remove_block(block)
        self.add_blocks(map(CompressedBlock.decompress, new_blocks))

    @override
    def get_merged_graphs(self) -> list[Graph]:
        self._update_merged_graph()
        return super().get_merged_graphs()

    def bump_revision(self, kind: str) -> None:
        """Record that facts of `kind` changed, which makes the models that were fitted on them stale."""
        self.manifest.revisions[kind] = uuid.uuid4().hex

    def rebuild_database(self) -> None:
        """Rewrite the database and the ledger without deleted data. Oxigraph never drops a removed term's text."""
        self._update_merged_graph()
        self.journal.mark_overflow()
        old_database, old_path = self.rdf, self._database_path
        self._database_path = self.path / "rebuilt"
        self.rdf = Store(self._database_path)
        self.manifest.uncompacted_quad_count = copy_database(old_database, self.rdf)
        del old_database
        shutil.rmtree(old_path)
        self.inserted_quads.flush_buckets()
        self.ledger.vacuum()

    def abandon(self) -> None:
        """Let the transaction end without publishing a generation."""
        self.is_abandoned = True

    def finalize_generation(self) -> None:
        """Update the derived indexes, and turn `path` into a complete generation, flushed to disk."""
        self.inserted_quads.flush_buckets()
        self.ledger.commit()
        self._update_merged_graph()
        self.rdf.flush()
        compact_before_publishing(self.rdf, self._database_path, self.manifest)
        self._update_statistics_and_labels()
        # Oxigraph has no close(), and a stray iterator would keep the database compacting. So publish a checkpoint.
        self.rdf.backup(self.path / DATABASE_DIRECTORY)
        self.close()
        shutil.rmtree(self._database_path)
        self.manifest.write(self.path)
        sync_tree(self.path)

    def close(self) -> None:
        """Release the ledger and the database."""
        self.ledger.close()
        self.__dict__.pop("rdf", None)

    def _update_merged_graph(self) -> None:
        start, self._merged_entry_count = self._merged_entry_count, len(self.journal)
        if start < self._merged_entry_count and (self.fact_graphs[1:] or self.read_overlapping_graphs()):
            if (subjects := self.journal.get_changed_subjects(start)) is None:
                merged_graph.rebuild_index(self)
            else:
                merged_graph.apply_changes(self, subjects)

    def _update_statistics_and_labels(self) -> None:
        subjects = self.journal.get_changed_subjects()
        is_scan_fast = self.parent is None or statistics.is_scan_faster(self, len(subjects or ()))
        count_all = is_scan_fast or self.manifest.action in LONG_RUNNING_ACTIONS
        if self.parent is None or subjects is None or is_scan_fast:
            label_index.rebuild_index(self)
            statistics.rebuild_index(self, count_all)
        else:
            before, after = (statistics.profile_subjects(state, list(subjects)) for state in (self.parent, self))
            label_index.apply_changes(self, after.labels - before.labels)
            statistics.apply_changes(self, before, after, count_all)


def _check_sizes(blocks: Iterable[QuadBlock]) -> Iterator[QuadBlock]:
    for block in blocks:
        block.check_quad_sizes()
        yield block
