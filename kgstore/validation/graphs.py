"""The two inputs of validation: the large data graph in Oxigraph, and small schema graphs in memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyoxigraph import BlankNode, Literal, NamedNode, QuerySolution, QuerySolutions, Store, Triple

from kgstore.mapping.vocabulary import PREFIXES, RDF
from kgstore.store.generation import Graph, Term

type Node = NamedNode | BlankNode | Literal | Triple  # any term of the data, where RDF 1.2 also allows triple terms
type PropertyGetter = Callable[[Node], Sequence[tuple[NamedNode, Node]]]  # the `get_properties` of a graph


class DataGraph:
    """The union of the `graphs` of the database `rdf`."""

    def __init__(self, rdf: Store, graphs: Sequence[Graph]) -> None:
        self._rdf = rdf
        self._graphs = list(graphs)
        self._graph_set = set(graphs)

    def run_select(self, sparql: str) -> QuerySolutions:
        """Run the SELECT query `sparql`, with this graph as the default graph."""
        solutions = self._rdf.query(sparql, default_graph=self._graphs, prefixes=PREFIXES)
        assert isinstance(solutions, QuerySolutions)
        return solutions

    def iter_pairs(self, predicate: NamedNode) -> Iterable[QuerySolution]:
        """Iterate over the triples with `predicate`, as solutions that unpack into a subject and an object."""
        return self.run_select(f"SELECT ?subject ?object {{ ?subject {predicate} ?object }}")

    def match_triples(self, subject: Node | None, predicate: Node | None, value: Node | None) -> Iterator[Triple]:
        """Yield the triples that match a pattern, in which None matches any term, once for each graph."""
        if isinstance(subject, NamedNode | BlankNode | None) and isinstance(predicate, NamedNode | None):
            quads = self._rdf.quads_for_pattern(subject, predicate, value)
            yield from (quad.triple for quad in quads if quad.graph_name in self._graph_set)

    def get_properties(self, subject: Node) -> list[tuple[NamedNode, Node]]:
        """Return the predicate and the object of each triple about `subject`."""
        return [(triple.predicate, triple.object) for triple in self.match_triples(subject, None, None)]


class SchemaGraph:
    """An ontology or a set of shapes, made of `triples` without triple terms."""

    def __init__(self, triples: Iterable[Triple]) -> None:
        self.triples = list(triples)
        self._properties: dict[Node, list[tuple[NamedNode, Term]]] = defaultdict(list)
        for subject, predicate, value in self.triples:
            self._properties[subject].append((predicate, value))

    def get_properties(self, subject: Node) -> list[tuple[NamedNode, Term]]:
        """Return the predicate and the object of each triple about `subject`."""
        return self._properties.get(subject, [])

    def get_objects(self, subject: Term, predicate: NamedNode) -> list[Term]:
        """Return the objects of the triples with `subject` and `predicate`."""
        return [value for other_predicate, value in self.get_properties(subject) if other_predicate == predicate]

    def get_pairs(self, predicate: NamedNode) -> list[tuple[Term, Term]]:
        """Return the subject and the object of each triple with `predicate`."""
        return [(subject, value) for subject, other_predicate, value in self.triples if other_predicate == predicate]

    def get_instances(self, class_: NamedNode) -> list[Term]:
        """Return the subjects that are declared to have the type `class_`."""
        return [subject for subject, type_ in self.get_pairs(RDF.type) if type_ == class_]

    def get_list_members(self, head: Node) -> list[Node]:
        """Return the members of the RDF list that starts at `head`."""
        return read_list(self.get_properties, head)


def read_list(get_properties: PropertyGetter, head: Node) -> list[Node]:
    """Return the members of the RDF list that starts at `head`. A malformed or cyclic list has none."""
    members: dict[Node, Node] = {}
    while head not in members and {RDF.first, RDF.rest} <= (cell := dict(get_properties(head))).keys():
        members[head], head = cell[RDF.first], cell[RDF.rest]
    return list(members.values()) if head == RDF.nil else []
