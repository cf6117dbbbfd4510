"""The reference implementation owlrl, and the selection of triples on which two reasoners can be compared."""

from collections.abc import Iterable

import owlrl
import rdflib
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, Store, Triple, serialize

from kgstore.mapping.vocabulary import OWL, RDF, RDFS, XSD

_BUILT_IN_NAMESPACES = (OWL.iri, RDF.iri, RDFS.iri, XSD.iri)


def build_rdflib_graph(triples: Iterable[Triple]) -> rdflib.Graph:
    """Copy `triples` into an rdflib graph."""
    return rdflib.Graph().parse(data=serialize(triples, format=RdfFormat.N_TRIPLES), format="nt")


def expand_graph(graph: rdflib.Graph) -> None:
    """Add the OWL 2 RL closure of `graph` to it."""
    owlrl.DeductiveClosure(owlrl.OWLRL_Semantics).expand(graph)


def read_comparable_triples(graph: rdflib.Graph) -> set[Triple]:
    """Return the comparable triples of `graph`, with literals in Oxigraph's canonical form."""
    valid_triples = rdflib.Graph()
    valid_triples += (triple for triple in graph if all(isinstance(term, rdflib.URIRef) for term in triple[:2]))
    database = Store()
    database.load(valid_triples.serialize(format="nt"), RdfFormat.N_TRIPLES, lenient=True)
    return select_comparable_triples(database)


def select_comparable_triples(quads: Iterable[Quad]) -> set[Triple]:
    """Drop the `quads` with blank nodes, and the trivial ones: reflexive axioms, and those about built-in terms."""
    return {
        quad.triple
        for quad in quads
        if not any(isinstance(term, BlankNode) or _is_built_in(term) for term in (quad.subject, quad.object))
        and not (quad.subject == quad.object and _is_built_in(quad.predicate) and quad.predicate != RDF.type)
        and not (isinstance(quad.object, Literal) and quad.predicate == OWL.sameAs)
    }


def _is_built_in(term: object) -> bool:
    return isinstance(term, NamedNode) and term.value.startswith(_BUILT_IN_NAMESPACES)
