"""Shared concepts: the labels, connectors and templates that several sources can refer to.

Each is a SKOS concept whose IRI is derived from its normalised name. No source owns a concept. Its description is
derived from the facts that refer to it: the most frequent *surface form* (the name as a source wrote it) is its
skos:prefLabel, the others are its skos:altLabel, and it is deleted with its last reference.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad

from kgstore.mapping import iris
from kgstore.mapping.models import MODELS
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS, SKOS
from kgstore.store import Generation, Transaction
from kgstore.store.quad_block import QuadBlock


@dataclass(frozen=True)
class ConceptKind:
    """How the concepts of one class are named and referred to."""

    path_segment: str  # their IRIs start with the store's base, this segment and a slash
    rdf_class: NamedNode
    referencing_predicates: tuple[NamedNode, ...]  # those whose object is such a concept
    surface_form_predicate: NamedNode  # gives the surface form, on the subject of a reference


CONCEPT_KINDS = (
    ConceptKind("label", KG.Label, (KG.hasLabel,), RDFS.label),
    ConceptKind("connector", KG.Connector, (KG.automatedBy,), KG.connectorName),
    ConceptKind("template", KG.Template, (KG.template, KG.defines), KG.templateName),
)
_KINDS_BY_SEGMENT = {kind.path_segment: kind for kind in CONCEPT_KINDS}


class ConceptTracker:
    """Collects the concepts that the quads of a write mention, and then updates their descriptions.

    It counts a concept's references in the store only if the write's own quads do not determine the outcome.
    """

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._base = transaction.manifest.base
        self._iri_prefixes = tuple(f"{self._base}{segment}/" for segment in _KINDS_BY_SEGMENT)
        self._iris_to_recount: set[str] = set()
        # By concept IRI, the change in the number of references with each surface form (an N-Triples literal).
        self._deltas: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def track_block(self, block: QuadBlock) -> None:
        """Track an added or removed `block` of any origin."""
        self._iris_to_recount |= block.find_iris(self._iri_prefixes)

    def track_mapped_block(self, block: QuadBlock, delta: int) -> None:
        """Track a `block` from this package's serialisers, which write the surface form just before each reference.

        `delta` is 1 if the block is added, and -1 if it is removed.
        """
        for iri, surface_form in block.iter_preceding_literals(self._iri_prefixes):
            if surface_form:
                self._deltas[iri][surface_form] += delta
            else:
                self._iris_to_recount.add(iri)

    def apply_changes(self) -> set[str]:
        """Update the tracked concepts. Return the IRIs of those that were deleted because nothing refers to them."""
        transaction = self._transaction
        added_quads: list[Quad] = []
        deleted_iris = set()
        for iri in self._iris_to_recount | {iri for iri, deltas in self._deltas.items() if any(deltas.values())}:
            concept, kind = NamedNode(iri), _KINDS_BY_SEGMENT[iri.removeprefix(self._base).partition("/")[0]]
            old_quads = {
                quad
                for quad in transaction.rdf.quads_for_pattern(concept, None, None, DefaultGraph())
                if quad.predicate in (SKOS.prefLabel, SKOS.altLabel) or quad.object == kind.rdf_class
            }
            deltas = Counter[str]() if iri in self._iris_to_recount else self._deltas[iri]
            new_quads = self._describe_concept(concept, kind, old_quads, deltas)
            for quad in old_quads - new_quads:
                transaction.delete_quad(quad)
            if new_quads and any(quad.predicate == SKOS.prefLabel for quad in old_quads - new_quads):
                self._invalidate_models_using(concept)
            added_quads += new_quads - old_quads
            if old_quads and not new_quads:
                deleted_iris.add(iri)
        transaction.add_blocks([QuadBlock.from_quads(added_quads)])
        self._iris_to_recount.clear()
        self._deltas.clear()
        return deleted_iris

    def _invalidate_models_using(self, concept: NamedNode) -> None:
        """Event logs use labels too, so loading one can change the preferred name of a process model's activity."""
        references = self._transaction.iter_facts(None, KG.hasLabel, concept)
        if any(self._transaction.has_fact(quad.subject, KG.inProcess) for quad in references):
            self._transaction.bump_revision(MODELS)

    def _describe_concept(
        self, concept: NamedNode, kind: ConceptKind, old_quads: set[Quad], deltas: Counter[str]
    ) -> set[Quad]:
        """Return the quads that should describe `concept`. `deltas` is empty if the changes are unknown."""
        counts = {parse_text(term): delta for term, delta in deltas.items()}
        if old_quads or not counts or min(counts.values()) < 0:  # otherwise it is new, and `counts` is complete
            if not any(
                self._transaction.has_fact(None, predicate, concept) for predicate in kind.referencing_predicates
            ):
                return set()
            old_names = {quad.object.value for quad in old_quads if isinstance(quad.object, Literal)}
            if len(old_names) == 1 and counts.keys() == old_names:
                return old_quads
            counts = self._count_surface_forms(concept, kind)
        # A subject can have other names, which belong to other concepts.
        names = [
            name
            for name, count in counts.items()
            if count and iris.mint_concept_iri(self._base, kind.path_segment, name) == concept.value
        ]
        names.sort(key=lambda name: (-counts[name], name))  # ties go by the text, so the load order does not matter
        labels = {
            Quad(concept, SKOS.altLabel if rank else SKOS.prefLabel, Literal(name)) for rank, name in enumerate(names)
        }
        # An accepted prediction can refer to a concept without giving a surface form.
        labels = labels or {quad for quad in old_quads if quad.predicate == SKOS.prefLabel}
        return {Quad(concept, RDF.type, kind.rdf_class), *labels}

    def _count_surface_forms(self, concept: NamedNode, kind: ConceptKind) -> dict[str, int]:
        path = "|".join(map(str, kind.referencing_predicates))
        pattern = f"?s {path} {concept} LATERAL {{ ?s {kind.surface_form_predicate} ?name }}"
        rows = self._transaction.run_select(f"SELECT ?name (COUNT(DISTINCT ?s) AS ?n) {{ {pattern} }} GROUP BY ?name")
        return {name.value: int(count.value) for name, count in rows if isinstance(name, Literal)}


def get_display_name(generation: Generation, resource: NamedNode) -> str:
    """Return the name to show for `resource`: its preferred label, label, identifier or IRI, whichever it has first."""
    predicates = (SKOS.prefLabel, RDFS.label, DCTERMS.identifier)
    names = (generation.get_fact_value(resource, predicate) for predicate in predicates)
    return next((name for name in names if name is not None), resource).value
