"""What a load does to *edits*: the quads that updates have inserted or deleted.

An inserted quad is in `Transaction.inserted_quads`. A deleted quad is one that a source's blocks in the ledger hold and
the database lacks; such a source has an empty digest. Loading a source writes every quad that it states, and undoes an
insertion only if that gave another value to the same *slot*: a subject, predicate, graph and language.
"""

from collections import Counter
from collections.abc import Container, Sequence
from functools import cache
from typing import NamedTuple

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.facts.decisions import DecisionTracker
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.models import ORIGINAL_FILE_ROLE
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import ATTRIBUTE, OWL, RDFS
from kgstore.store import Transaction
from kgstore.store.generation import Graph, Subject
from kgstore.store.quad_block import CompressedBlock, QuadBlock


class _Slot(NamedTuple):
    subject: Subject
    predicate: NamedNode
    graph: Graph
    language: str | None


class EditResolver:
    """Compares one source, which is being loaded, with the edits in `transaction`."""

    def __init__(self, transaction: Transaction, decisions: DecisionTracker) -> None:
        self._transaction = transaction
        self._decisions = decisions
        self._replaced_slots: set[_Slot] = set()  # an edit deleted the source's only value, and there is another one
        self._replaced_subjects: set[str] = set()

    def exclude_deleted_quads(
        self, old_blocks: Sequence[CompressedBlock], carried_predicates: Container[str]
    ) -> list[CompressedBlock]:
        """Return the source's `old_blocks` without the deleted quads, so that a diff against them restores those.

        Deleted quads with one of `carried_predicates` are kept in the result, and so stay deleted.
        """
        database, blocks, slots = self._transaction.rdf, [], set[_Slot]()
        has_subject = cache(self._transaction.has_fact)
        for compressed_block in old_blocks:
            block = compressed_block.decompress()
            deleted = block.filter_quads(
                lambda quad: quad not in database and str(quad.predicate) not in carried_predicates
            )
            self._decisions.track_retracted(deleted)  # it includes the labels that accepted names have displaced
            blocks.append(block.subtract_lines(deleted).compress() if deleted else compressed_block)
            slots.update(filter(self._find_values, (_get_slot(quad) for quad in deleted if has_subject(quad.subject))))
        if subjects := {str(slot.subject) for slot in slots}:
            old_quads = {quad for block in old_blocks for quad in block.decompress().select_subjects(subjects)}
            value_counts = Counter(map(_get_slot, old_quads))
            self._replaced_slots = {slot for slot in slots if value_counts[slot] == 1}
            self._replaced_subjects = subjects
        return blocks

    def find_overwritten_quads(self, added: QuadBlock) -> QuadBlock:
        """Return the facts that the source's quads `added` replace. Call this before those are in the database."""
        inserted_quads, subjects = self._transaction.inserted_quads, self._replaced_subjects
        if inserted_quads:
            subjects = subjects | inserted_quads.find_subjects(added.subject_terms)
        if not subjects:
            return QuadBlock()
        inserted = set(inserted_quads.select_subjects(subjects & added.subject_terms))
        slots = self._replaced_slots | {_get_slot(quad) for quad in inserted if _is_single_valued(quad.predicate)}
        overwritten = set[Quad]()
        for quad in added.select_subjects(subjects):
            if (slot := _get_slot(quad)) in slots and quad not in self._transaction.rdf:
                values = self._find_values(slot)
                if slot in self._replaced_slots or (len(values) == 1 and values <= inserted):
                    overwritten |= values
        return QuadBlock.from_quads(overwritten)

    def _find_values(self, slot: _Slot) -> set[Quad]:
        quads = self._transaction.rdf.quads_for_pattern(slot.subject, slot.predicate, None, slot.graph)
        return {quad for quad in quads if _get_slot(quad) == slot}


def erase_deleted_quads(transaction: Transaction) -> None:
    """Delete from the ledger the quads that updates deleted from the facts. A purge needs this to leave no copy."""
    ledger, database = transaction.ledger, transaction.rdf
    displaced_labels = {  # undoing a decision brings these back
        Quad(decision.subject, RDFS.label, label)
        for decision in StoredDecisions(transaction)
        for label in decision.displaced_labels
    }
    for source in (record.source for record in ledger.list_records() if not record.digest):
        for block_id, compressed_block in ledger.read_compressed_blocks(source).items():
            block = compressed_block.decompress()
            remainder = block.filter_quads(lambda quad: quad in database or quad in displaced_labels)
            if remainder.byte_count < block.byte_count:
                ledger.replace_block(block_id, remainder.compress())
                ledger.delete_blocks(ledger.read_compressed_blocks(source, ORIGINAL_FILE_ROLE))
    for block in transaction.inserted_quads.iter_blocks():
        transaction.inserted_quads.remove_block(block.filter_quads(lambda quad: quad not in database))


def _get_slot(quad: Quad) -> _Slot:
    language = quad.object.language if isinstance(quad.object, Literal) else None
    return _Slot(quad.subject, quad.predicate, quad.graph_name, language)


def _is_single_valued(predicate: NamedNode) -> bool:
    """Return whether `predicate` is a table's column, or a property that kgstore's ontology declares functional."""
    return predicate.value.startswith(ATTRIBUTE.iri) or predicate in _load_functional_properties()


@cache
def _load_functional_properties() -> set[Subject]:
    return {triple.subject for triple in load_ontology_triples() if triple.object == OWL.FunctionalProperty}
