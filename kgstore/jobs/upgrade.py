"""The last step of the migration from store format 1, which renames the concepts whose label key has changed.

A *concept* is a label, connector or template, and its IRI comes from the label key of its name. Format 1 dropped signs
and the punctuation of numbers from that key, so "Step 1.1" and "Step 11" were one concept. The migration only marks a
generation that has such names. Renaming changes facts, so it is an ordinary write, made before the first load or
training. Until then, the store answers queries exactly as it did.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pyoxigraph import NamedNode, Quad

from kgstore.facts.change import FactChange, SourceContent, change_facts
from kgstore.mapping.concepts import CONCEPT_KINDS, get_display_name
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.iris import mint_concept_iri
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.vocabulary import RDF, SKOS
from kgstore.sparql.writer import FactWriter
from kgstore.store import StoreDirectory
from kgstore.store.layout import ARTIFACT_DIRECTORY, CURRENT_FILE, INDEX_DIRECTORY, OUTDATED_CONCEPTS_FILE
from kgstore.store.quad_block import QuadBlock

logger = logging.getLogger(__name__)

_NAME_PREDICATES = (SKOS.prefLabel, SKOS.altLabel)


def rename_outdated_concepts(store_path: Path) -> None:
    """Give each name its present concept, in all sources, edits and decisions, if the store is marked as needing it."""
    if not (store_path / CURRENT_FILE).exists():  # the load will create the store
        return
    directory = StoreDirectory(store_path)
    generation_path = directory.get_generation_path(directory.read_current_id())
    if not (generation_path / ARTIFACT_DIRECTORY / INDEX_DIRECTORY / OUTDATED_CONCEPTS_FILE).exists():
        return
    logger.info("Upgrading the IRIs of labels that have digits or signs ...")
    with change_facts(directory, "upgrade", "the IRIs of labels with digits or signs") as change:
        change.transaction.write_index_file(OUTDATED_CONCEPTS_FILE, None)
        change.force_publish()
        _ConceptRenamer(change).rename_concepts()


class _ConceptRenamer:
    """Finds the outdated concepts in the transaction of `change`, and rewrites what refers to them."""

    def __init__(self, change: FactChange) -> None:
        self._change, self._transaction = change, change.transaction
        self._base = self._transaction.manifest.base
        self._prefixes = tuple(f"{self._base}{kind.path_segment}/" for kind in CONCEPT_KINDS)
        # For a reference without a name. A concept keeps its IRI if one of its names still has it.
        self._new_iris: dict[str, str] = {}
        for kind in CONCEPT_KINDS:
            for concept in self._transaction.iter_subjects(RDF.type, kind.rdf_class):
                facts = self._transaction.iter_facts(concept)
                names = [parse_text(str(quad.object)) for quad in facts if quad.predicate in _NAME_PREDICATES]
                iris = {self._mint_iri(concept.value, name) for name in names}
                if concept.value.startswith(self._prefixes) and iris - {concept.value}:
                    preferred_iri = self._mint_iri(concept.value, get_display_name(self._transaction, concept))
                    self._new_iris[concept.value] = concept.value if concept.value in iris else preferred_iri

    def rename_concepts(self) -> None:
        """Rewrite the sources, the decisions, and then the remaining facts, which updates have written."""
        edits = {
            quad
            for concept in map(NamedNode, self._new_iris)
            for quad in (*self._transaction.iter_facts(concept), *self._transaction.iter_facts(value=concept))
            if quad.subject != concept or quad.predicate not in (RDF.type, *_NAME_PREDICATES)
        }
        self._change.put_sources(self._rewrite_sources(edits))
        for decision in StoredDecisions(self._transaction):
            value, replaced_value = (
                NamedNode(self._get_new_iri(term.value, name)) if isinstance(term, NamedNode) else term
                for term, name in ((decision.value, decision.surface_form), (decision.replaced_value, None))
            )
            if value and (value, replaced_value) != (decision.value, decision.replaced_value):
                self._change.decisions.delete_decision(decision)
                self._change.decisions.put_decision(replace(decision, value=value, replaced_value=replaced_value))
            edits.discard(Quad(*decision.triple))
        renamed_edits = set(QuadBlock.from_quads(edits).replace_iris(self._new_iris, self._prefixes))
        writer = FactWriter(self._change)
        writer.remove_quads(edits - renamed_edits)
        writer.add_quads(renamed_edits)

    def _rewrite_sources(self, unattributed_quads: set[Quad]) -> Iterator[SourceContent]:
        """Yield each source that mentions an outdated concept, and delete its quads from `unattributed_quads`."""
        ledger = self._transaction.ledger
        for record in ledger.list_records():
            new_blocks = {}
            for block_id, compressed_block in ledger.read_compressed_blocks(record.source).items():
                block = compressed_block.decompress()
                if not block.find_iris(self._prefixes).isdisjoint(self._new_iris):
                    unattributed_quads.difference_update(block)
                    new_blocks[block_id] = (
                        block.replace_iris(self._new_iris, self._prefixes)
                        if record.kind == PLAIN_RDF
                        else QuadBlock.from_text("".join(self._rewrite_named_references(block)))
                    )
            if new_blocks:
                yield SourceContent(record, new_blocks.values(), replaced_block_ids=new_blocks.keys())

    def _rewrite_named_references(self, block: QuadBlock) -> Iterator[str]:
        """Yield the lines of a `block` from `kgstore.mapping`, in which a name precedes each reference to a concept."""
        previous_value = ""
        for subject, predicate, value in block.iter_rows():
            if value.startswith("<") and previous_value.startswith('"'):
                value = f"<{self._get_new_iri(value[1:-1], parse_text(previous_value))}>"
            yield f"{subject} {predicate} {value} .\n"
            previous_value = value

    def _get_new_iri(self, iri: str, name: str | None) -> str:
        return self._mint_iri(iri, name) if name and iri in self._new_iris else self._new_iris.get(iri, iri)

    def _mint_iri(self, old_iri: str, name: str) -> str:
        return mint_concept_iri(self._base, old_iri.removeprefix(self._base).partition("/")[0], name)
