"""The RDF namespaces that kgstore uses, their prefixes, and the names of its reserved graphs."""

from pyoxigraph import NamedNode


class Namespace:
    """The terms under `iri`, as attributes: `KG.hasLabel` is a `NamedNode`, whose `str()` is valid in SPARQL."""

    def __init__(self, iri: str) -> None:
        self.iri = iri

    def __getattr__(self, name: str) -> NamedNode:
        if name.startswith("_"):
            raise AttributeError(name)
        term = NamedNode(self.iri + name)
        setattr(self, name, term)  # later accesses skip `__getattr__`
        return term


KG = Namespace("urn:kgstore:ontology#")
KGF = Namespace("urn:kgstore:function#")
ATTRIBUTE = Namespace("urn:kgstore:attribute#")
JOIN = Namespace("urn:kgstore:join#")
RDF = Namespace("http://www.w3.org/1999/02/22-rdf-syntax-ns#")
RDFS = Namespace("http://www.w3.org/2000/01/rdf-schema#")
OWL = Namespace("http://www.w3.org/2002/07/owl#")
XSD = Namespace("http://www.w3.org/2001/XMLSchema#")
SKOS = Namespace("http://www.w3.org/2004/02/skos/core#")
PROV = Namespace("http://www.w3.org/ns/prov#")
SH = Namespace("http://www.w3.org/ns/shacl#")
DCTERMS = Namespace("http://purl.org/dc/terms/")
VOID = Namespace("http://rdfs.org/ns/void#")

# Predeclared in every query.
PREFIXES = {
    "kg": KG.iri,
    "kgf": KGF.iri,
    "attr": ATTRIBUTE.iri,
    "join": JOIN.iri,
    "rdf": RDF.iri,
    "rdfs": RDFS.iri,
    "owl": OWL.iri,
    "xsd": XSD.iri,
    "skos": SKOS.iri,
    "prov": PROV.iri,
    "sh": SH.iri,
    "dcterms": DCTERMS.iri,
    "void": VOID.iri,
}
KG_PREFIX = f"PREFIX kg: <{KG.iri}>\n"  # starts a rule's query, so that it runs on any endpoint


INFERRED_GRAPH = NamedNode("urn:kgstore:graph:inferred")
PREDICTIONS_GRAPH = NamedNode("urn:kgstore:graph:predictions")
ENTAILED_GRAPH = NamedNode("urn:kgstore:graph:entailed")  # only in a generation from `open_entailed_generation`
DECISIONS_GRAPH = NamedNode("urn:kgstore:graph:decisions")
ARCHIVED_PREDICTIONS_GRAPH = NamedNode("urn:kgstore:graph:set-aside")  # those that a decision resolved
