"""The one way to change facts: it keeps the ledger, shared concepts, joins, decisions and predictions consistent.

A *source* is a loaded file or ticket, and the ledger records the quads that each wrote. Loading a source again adds
its new quads and *retracts* those that it no longer has. Another source may state a retracted quad too, so the quads
that the remaining sources have about the same subjects are then added again, unless an update had deleted them.
`kgstore.facts.edits` describes how a load treats updates.
"""

import json
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from pyoxigraph import NamedNode

from kgstore.facts.decisions import DecisionTracker
from kgstore.facts.edits import EditResolver
from kgstore.facts.joins import JoinTracker
from kgstore.mapping import log_summary, ticket_queue
from kgstore.mapping.concepts import ConceptTracker
from kgstore.mapping.fact_kinds import (
    LOG_OUTLINES,
    MAPPED_KINDS,
    PLAIN_RDF,
    find_affected_kinds,
    find_mentioned_kinds,
    get_log_kind,
)
from kgstore.mapping.logs import LOGS, mint_log_iri
from kgstore.mapping.provenance import find_mentioned_roots, find_source
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.predictions.invalidation import drop_invalid_predictions
from kgstore.store import Source, SourceRecord, StoreDirectory, Transaction
from kgstore.store.layout import EDITED_LOGS_TOPIC, ORIGINS_TOPIC, OVERLAPPING_SOURCES_TOPIC
from kgstore.store.quad_block import BlockDiff, CompressedBlock, QuadBlock, batch_blocks

# Moving a shape in a diagram invalidates no prediction.
_LAYOUT_PREDICATES = {str(KG.bounds), str(KG.waypoints)}
# Accepting a prediction about a case adds one of these, which does not count as editing the log.
_CASE_PREDICTION_PREDICATES = {str(KG.automatedBy), str(KG.nextActivity)}
_LOG_SUMMARY_TERMS = tuple(map(str, (KG.Case, KG.inLog, KG.inCase, KG.position, KG.eventType, RDFS.label)))
_MAX_TRACKED_SUBJECTS = 20_000
_PARSE_BATCH_BYTES = 1 << 20


@dataclass
class SourceContent:
    """What one source contributes to the store."""

    record: SourceRecord  # read again after the last block, so a reader may complete it while it streams
    blocks: Iterable[QuadBlock | CompressedBlock]
    attachments: Mapping[str, CompressedBlock] = field(default_factory=dict)  # by role
    replaced_block_ids: Collection[int] | None = None  # the source's stored blocks to retract; by default all
    # The predicate terms of the quads that the input lacks, and that `blocks` repeats from the stored version.
    carried_predicates: Container[str] = ()


class FactChange:
    """Collects changes to the facts of `transaction`. `apply_changes` then updates what depends on them."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self._base = transaction.manifest.base
        self._concepts = ConceptTracker(transaction)
        self.decisions = DecisionTracker(transaction, self._concepts)
        self.joins = JoinTracker(transaction)
        self._retracted_blocks: list[CompressedBlock] = []
        self._sources_to_reassert: set[Source] = set()  # those that may state a retracted quad too
        # Subjects, as N-Triples terms, that gained a fact (None once they are too many) or lost one.
        self._extended_subjects: set[str] | None = set()
        self._reduced_subjects: set[str] = set()
        self._changed_log_sources: set[Source] = set()
        self._has_retracted_rdf = False
        self._has_changes = False
        self.overwritten_edit_count = 0  # inserted quads that a source has replaced with its own value

    def put_sources(self, contents: Iterable[SourceContent]) -> None:
        """Add each of `contents`, in place of what its source wrote before.

        This restores the source's quads that updates have deleted, unless the content has `replaced_block_ids`.
        """
        self.transaction.add_blocks(block for content in contents for block in self._ingest_source(content))

    def remove_source(self, record: SourceRecord) -> None:
        """Remove the source of `record`, with all that it wrote."""
        self._retracted_blocks += self._delete_from_ledger(record)
        self.transaction.ledger.set_metadata(ORIGINS_TOPIC, json.dumps(record.source), None)

    def force_publish(self) -> None:
        """Publish the transaction even if no fact changes, for example because the ledger's metadata did."""
        self._has_changes = True

    def record_direct_change(self, added: QuadBlock | None = None, removed: QuadBlock | None = None) -> None:
        """Record quads that the caller writes to the transaction itself, and that so belong to no file.

        Record `removed` before removing it. The sources that it affects are read in full when they are next loaded.
        With neither argument, this records that a graph was created or dropped.
        """
        added, removed = added or QuadBlock(), removed or QuadBlock()
        block = QuadBlock.concatenate([added, removed])
        self._bump_revisions(*self._find_affected_kinds(block))
        self.transaction.inserted_quads.add_block(added)
        self.transaction.inserted_quads.remove_block(removed)
        self._track_added_block(added)
        self._concepts.track_block(block)
        self.decisions.track_deleted(removed)
        self.joins.track_arbitrary_change(block)
        self._mark_edited_logs(block)
        self._reduced_subjects |= removed.subject_terms
        if removed:
            ledger = self.transaction.ledger
            records = map(ledger.find_record, self._find_sources(find_mentioned_roots(self._base, removed)))
            for record in filter(None, records):
                ledger.put_record(replace(record, digest=""))
            ledger.clear_digests(PLAIN_RDF)

    def record_repeated_insertion(self, block: QuadBlock) -> None:
        """Record that an update inserts `block`, whose quads are facts already, so that they outlast their sources."""
        if unrecorded := self.transaction.inserted_quads.add_block(block):
            self.decisions.track_added(unrecorded)
            self.force_publish()

    def apply_changes(self) -> None:
        """Carry out the retractions, and update all that depends on the facts. With no change, abandon the write."""
        transaction = self.transaction
        if not (self._has_changes or self.decisions.has_pending_decisions):
            transaction.abandon()
            return
        self._apply_retractions()
        self.joins.remove_orphaned_links(self._reduced_subjects)
        self.decisions.apply_changes()
        linked_subjects, unlinked_subjects = self.joins.apply_changes()
        self._track_extended_subjects(linked_subjects)
        self._reduced_subjects |= unlinked_subjects
        reduced_iris = _extract_iris(self._reduced_subjects) | self._concepts.apply_changes()
        extended_iris = None if self._extended_subjects is None else _extract_iris(self._extended_subjects)
        drop_invalid_predictions(transaction, reduced_iris, extended_iris)
        ticket_queue.apply_changes(transaction, transaction.journal.get_affected_subjects())
        log_summary.apply_changes(transaction, self._changed_log_sources)

    def _ingest_source(self, content: SourceContent) -> Iterator[QuadBlock]:
        """Write `content` to the ledger, and yield the quads that the database may lack."""
        ledger, source = self.transaction.ledger, content.record.source
        old_record = ledger.find_record(source)
        edits, diff = EditResolver(self.transaction, self.decisions), None
        if old_record:
            old_blocks = self._delete_from_ledger(old_record, content.replaced_block_ids)
            if not old_record.digest and content.replaced_block_ids is None:
                old_blocks = edits.exclude_deleted_quads(old_blocks, content.carried_predicates)
            diff = BlockDiff(old_blocks)
        self._bump_source_revisions(content.record)
        for role, attachment in content.attachments.items():
            ledger.add_block(source, attachment, role)
        for item in content.blocks:
            block = item if isinstance(item, QuadBlock) else item.decompress()
            ledger.add_block(source, item.compress() if isinstance(item, QuadBlock) else item)
            self._track_source_block(content.record, block, 1)
            if diff:
                block = diff.find_added(block)
            if overwritten := edits.find_overwritten_quads(block):
                self._retract_edits(overwritten, source)
            if content.record.kind == LOGS and block.has_object(KG.EventType):
                self._bump_revisions(LOG_OUTLINES)
            self._track_added_block(block)
            yield block
        ledger.put_record(content.record)
        if diff:
            self._retracted_blocks += map(QuadBlock.compress, diff.iter_removed())
            self._sources_to_reassert.add(source)

    def _retract_edits(self, block: QuadBlock, source: Source) -> None:
        """Retract `block`, which holds values that `source` overwrites, apart from those that a source states."""
        self.overwritten_edit_count += self.transaction.inserted_quads.remove_block(block)
        self._bump_revisions(*self._find_affected_kinds(block))
        self._concepts.track_block(block)
        self._retracted_blocks.append(block.compress())
        self._sources_to_reassert.add(source)
        self._has_retracted_rdf = True

    def _delete_from_ledger(
        self, record: SourceRecord, block_ids: Collection[int] | None = None
    ) -> list[CompressedBlock]:
        """Delete the source of `record` from the ledger, or only its blocks `block_ids`. Return the deleted quads."""
        ledger = self.transaction.ledger
        blocks = [
            block
            for block_id, block in ledger.read_compressed_blocks(record.source).items()
            if block_ids is None or block_id in block_ids
        ]
        for block in blocks:
            self._track_source_block(record, block.decompress(), -1)
        if block_ids is None:
            ledger.delete_source(record.source)
            ledger.set_metadata(OVERLAPPING_SOURCES_TOPIC, json.dumps(record.source), None)
        else:
            ledger.delete_blocks(block_ids)
        self._has_retracted_rdf |= record.kind == PLAIN_RDF
        self._bump_source_revisions(record)
        return blocks

    def _bump_revisions(self, *kinds: str) -> None:
        self._has_changes = True
        for kind in kinds:
            self.transaction.bump_revision(kind)

    def _bump_source_revisions(self, record: SourceRecord) -> None:
        self._bump_revisions(record.kind)
        self.joins.track_source(record)
        if record.kind == LOGS:
            self._changed_log_sources.add(record.source)
            self._bump_revisions(get_log_kind(mint_log_iri(self._base, record.source)))

    def _find_affected_kinds(self, block: QuadBlock) -> set[str]:
        """Classify `block`, also by its subjects' types: a user can give any IRI to an instance of a kg: class."""
        iris = (iri for iri in _extract_iris(block.subject_terms) if not find_mentioned_kinds(self._base, iri))
        classes = (fact.object for iri in iris for fact in self.transaction.iter_facts(NamedNode(iri), RDF.type))
        has_kg_instance = any(isinstance(term, NamedNode) and term.value.startswith(KG.iri) for term in classes)
        return {*(find_affected_kinds(self._base, block) or [PLAIN_RDF]), *(MAPPED_KINDS if has_kg_instance else ())}

    def _find_sources(self, root_iris: Iterable[str]) -> Iterator[Source]:
        return filter(None, (find_source(self.transaction, iri) for iri in root_iris))

    def _track_source_block(self, record: SourceRecord, block: QuadBlock, delta: int) -> None:
        """Track a `block` that the source of `record` gains (`delta` is 1) or loses (-1)."""
        if record.kind != PLAIN_RDF and record.digest:
            self._concepts.track_mapped_block(block, delta)
        else:
            self._concepts.track_block(block)
        if record.kind != PLAIN_RDF:
            return
        self.joins.track_arbitrary_change(block)
        if root_iris := find_mentioned_roots(self._base, block):
            self._mark_edited_logs(block)
            self.transaction.ledger.set_metadata(OVERLAPPING_SOURCES_TOPIC, json.dumps(record.source), "")
            if delta < 0:
                self._sources_to_reassert.update(self._find_sources(root_iris))
        self._bump_revisions(*find_affected_kinds(self._base, block))

    def _mark_edited_logs(self, block: QuadBlock) -> None:
        """Mark the logs that `block` mentions as edited, so that readers use the facts instead of the ledger."""
        if not block.may_mention(log_prefix := f"{self._base}log/"):
            return
        edits = block.filter_rows(lambda _subject, predicate, _value: predicate not in _CASE_PREDICTION_PREDICATES)
        affects_summaries = block.find_substrings(_LOG_SUMMARY_TERMS)
        for iri in find_mentioned_roots(self._base, edits):
            if iri.startswith(log_prefix):
                self.transaction.ledger.set_metadata(EDITED_LOGS_TOPIC, iri, "")
                if affects_summaries:
                    log_summary.delete_summary(self.transaction, iri)

    def _track_added_block(self, block: QuadBlock) -> None:
        self.decisions.track_added(block)
        if self._extended_subjects is not None:
            self._track_extended_subjects(block.subject_terms)

    def _track_extended_subjects(self, subjects: set[str]) -> None:
        if self._extended_subjects is not None:
            self._extended_subjects |= subjects
            if len(self._extended_subjects) > _MAX_TRACKED_SUBJECTS:
                self._extended_subjects = None

    def _apply_retractions(self) -> None:
        subjects = set[str]().union(*(block.decompress().subject_terms for block in self._retracted_blocks))
        if not subjects:
            return
        database = self.transaction.rdf
        remaining_blocks = batch_blocks(self._iter_remaining_quads(subjects), _PARSE_BATCH_BYTES)
        retained_blocks = [block.filter_quads(database.__contains__).compress() for block in remaining_blocks]
        for block in map(CompressedBlock.decompress, self._retracted_blocks):
            self.transaction.remove_block(block)
            self.decisions.track_retracted(block)
            self._reduced_subjects.update(
                subject for subject, predicate, _ in block.iter_rows() if predicate not in _LAYOUT_PREDICATES
            )
        self.transaction.add_blocks(
            block.decompress().filter_quads(lambda quad: quad not in database) for block in retained_blocks
        )
        self._retracted_blocks.clear()

    def _iter_remaining_quads(self, subjects: set[str]) -> Iterator[QuadBlock]:
        """Yield what the remaining sources state about `subjects`, and what updates have inserted.

        Matching by subject instead of by line covers literals that are written differently but stored as one value.
        """
        ledger = self.transaction.ledger
        overlapping_sources = {Source(*json.loads(key)) for key in ledger.list_metadata_keys(OVERLAPPING_SOURCES_TOPIC)}
        sources = self._sources_to_reassert | overlapping_sources
        if self._has_retracted_rdf:
            sources |= {record.source for record in ledger.list_records(kind=PLAIN_RDF)}
        yield from (block.select_subjects(subjects) for source in sources for block in ledger.read_blocks(source))
        yield self.transaction.inserted_quads.select_subjects(subjects)


@contextmanager
def change_facts(directory: StoreDirectory, action: str, description: str) -> Iterator[FactChange]:
    """Yield a `FactChange` in a new transaction, whose `action` and `description` go into the history.

    All of the block's changes are published together, or none. A block that changes nothing publishes nothing.
    """
    with directory.open_transaction(action, description) as transaction:
        change = FactChange(transaction)
        yield change
        change.apply_changes()


def _extract_iris(terms: set[str]) -> set[str]:
    return {term[1:-1] for term in terms if term.startswith("<")}
