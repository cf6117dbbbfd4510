"""Values of the properties whose range is a shared concept (see `concepts`). They can be given by name."""

from functools import cache

from pyoxigraph import Literal, NamedNode

from kgstore.mapping import iris
from kgstore.mapping.concepts import CONCEPT_KINDS, ConceptKind
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import RDFS
from kgstore.store import Generation
from kgstore.text.labels import compute_label_key


@cache
def get_property_ranges() -> dict[NamedNode, NamedNode]:
    """Return the rdfs:range of each property that the shipped ontology defines."""
    return {
        triple.subject: triple.object  # type: ignore[misc]
        for triple in load_ontology_triples()
        if triple.predicate == RDFS.range
    }


def get_concept_kind(predicate: NamedNode) -> ConceptKind | None:
    """Return the kind of concept that the objects of `predicate` are, or None if they are not concepts."""
    return next((kind for kind in CONCEPT_KINDS if kind.rdf_class == get_property_ranges().get(predicate)), None)


def to_stored_term[T](generation: Generation, predicate: NamedNode, value: T) -> T | NamedNode:
    """Return the term that a load would write for `value` as an object of `predicate`.

    The name of a concept becomes the concept's IRI, whether the store has that concept or not.
    """
    if isinstance(value, Literal) and (kind := get_concept_kind(predicate)) and compute_label_key(value.value):
        return NamedNode(iris.mint_concept_iri(generation.manifest.base, kind.path_segment, value.value))
    return value
