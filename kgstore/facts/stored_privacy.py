"""Applying the privacy options of a collection to what it already holds: its sources, and the edits and decisions."""

from collections.abc import Iterator
from dataclasses import replace

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.facts.change import FactChange, SourceContent
from kgstore.facts.edits import erase_deleted_quads
from kgstore.facts.remove import remove_quads_directly
from kgstore.mapping import iris
from kgstore.mapping.decisions import Effect, StoredDecisions, mint_decision_node
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.masking import TermMasker
from kgstore.mapping.models import ORIGINAL_FILE_ROLE
from kgstore.mapping.provenance import find_mentioned_roots
from kgstore.mapping.rows import TABLES, read_table_definitions
from kgstore.mapping.source_rewriting import SourceRewriter
from kgstore.mapping.stored_columns import StoredColumnFilter
from kgstore.mapping.tickets import TICKETS, get_ticket_source
from kgstore.mapping.vocabulary import KG
from kgstore.readers.options import ReadOptions
from kgstore.readers.privacy import mask_xml
from kgstore.store import SourceRecord, Transaction
from kgstore.store.quad_block import QuadBlock, compress_bytes

_TICKET_PATH_PREFIX = get_ticket_source("", "").path


class CollectionRewrite:
    """One application of `options` to the stored collection `name` in `transaction`."""

    def __init__(self, transaction: Transaction, name: str, options: ReadOptions) -> None:
        self._transaction = transaction
        self._name = name
        self._base = transaction.manifest.base
        self._records = transaction.ledger.list_records(name)
        self._tables = read_table_definitions(transaction, name)
        self._masker = TermMasker(self._base, options.secret) if options.mask else None
        blocks = (block for record in self._records if record.kind != PLAIN_RDF for block in self._read_blocks(record))
        self.column_filter = StoredColumnFilter(options, {row[1] for block in blocks for row in block.iter_rows()})
        self._rewriter = SourceRewriter(self._base, self.column_filter)

    def apply_options(self) -> bool:
        """Rewrite the collection, and return whether anything changed."""
        transaction, change = self._transaction, FactChange(self._transaction)
        erase_deleted_quads(transaction)  # they would return with their new values
        roots = {root.value for root in transaction.iter_subjects(KG.collection, Literal(self._name))}
        tickets = [record for record in self._records if _is_ticket(record)]
        self._rewriter.reserve_ticket_ids(record.source.path.removeprefix(_TICKET_PATH_PREFIX) for record in tickets)
        items = [*tickets, *(record for record in self._records if record.kind == TABLES)]
        files = [record for record in self._records if record.kind != TABLES and not _is_ticket(record)]
        contents = [content for record in items if (content := self._rewrite_item(change, record))]
        contents += filter(None, map(self._rewrite_file, files))
        change.put_sources(contents)
        has_changed_edits = self._rewrite_inserted_quads(change, roots)
        self._move_decisions(change)
        if has_changes := bool(contents) or has_changed_edits:
            change.apply_changes()
        return has_changes

    def _read_blocks(self, record: SourceRecord) -> Iterator[QuadBlock]:
        return self._transaction.ledger.read_blocks(record.source)

    def _rewrite_item(self, change: FactChange, record: SourceRecord) -> SourceContent | None:
        """Return the new content of the ticket or row `record`, if it changes."""
        block = QuadBlock.concatenate(self._read_blocks(record))
        if record.kind == TABLES:
            source, new_block = self._rewriter.rewrite_row(self._tables, record.source, block)
        else:
            source, new_block = self._rewriter.rewrite_ticket(record.source, block)
        if new_block is block:
            return None
        if source != record.source:
            change.remove_source(record)
        digest = record.digest and iris.compute_digest(bytes(new_block).decode())
        return SourceContent(replace(record, source=source, digest=digest), [new_block])

    def _rewrite_file(self, record: SourceRecord) -> SourceContent | None:
        """Return the blocks of `record` that change, with its original file if that is stored."""
        ledger, rewrite_block = self._transaction.ledger, self._rewriter.rewrite_block
        if record.kind != PLAIN_RDF:
            for block in self._read_blocks(record):
                self._rewriter.plan_renaming(record.source, block)
        elif self._masker:
            rewrite_block = self._masker.mask_block
        else:
            return None
        blocks, attachments = {}, {}
        for block_id, compressed_block in ledger.read_compressed_blocks(record.source).items():
            if bytes(new_block := rewrite_block(block := compressed_block.decompress())) != bytes(block):
                blocks[block_id] = new_block.compress()
        originals = ledger.read_compressed_blocks(record.source, ORIGINAL_FILE_ROLE) if self._masker else {}
        for original in originals.values():
            attachments[ORIGINAL_FILE_ROLE] = compress_bytes(mask_xml(original.decompress_bytes()))
        if not blocks and list(attachments.values()) == list(originals.values()):
            return None
        return SourceContent(record, blocks.values(), attachments, replaced_block_ids={*blocks, *originals})

    def _rewrite_inserted_quads(self, change: FactChange, roots: set[str]) -> bool:
        """Rewrite the quads that updates inserted about `roots` or their parts. Return whether any changed."""
        old_quads, new_quads = list[Quad](), list[Quad]()
        for quad in (quad for block in self._transaction.inserted_quads.iter_blocks() for quad in block):
            block = QuadBlock.from_quads([quad.triple])
            is_related = not roots.isdisjoint(find_mentioned_roots(self._base, block))
            if is_related and (new_block := self._rewriter.rewrite_block(block)) is not block:
                old_quads.append(quad)
                new_quads += (Quad(new.subject, new.predicate, new.object, quad.graph_name) for new in new_block)
        remove_quads_directly(change, old_quads)
        if added := QuadBlock.from_quads(new_quads):
            change.record_direct_change(added=added)
            self._transaction.add_blocks([added])
        return bool(old_quads)

    def _move_decisions(self, change: FactChange) -> None:
        """Make each decision follow the resources whose IRIs change."""

        def rename_term[T](term: T) -> T | NamedNode:
            return NamedNode(self._rewriter.rename_term(str(term))[1:-1]) if isinstance(term, NamedNode) else term

        for index, decision in enumerate(StoredDecisions(self._transaction)) if self._rewriter.new_terms else ():
            moved = replace(
                decision,
                subject=rename_term(decision.subject),
                value=rename_term(decision.value),
                replaced_value=rename_term(decision.replaced_value),
                basis=frozenset(map(rename_term, decision.basis)),
            )
            if moved != decision:
                change.decisions.delete_decision(decision)
                node = mint_decision_node(self._transaction, index)  # an older IRI may be a hash of the old triple
                change.decisions.put_decision(replace(moved, node=node, effect=Effect.INACTIVE, prediction=None))


def _is_ticket(record: SourceRecord) -> bool:
    return record.kind == TICKETS and record.source.path.startswith(_TICKET_PATH_PREFIX)
