"""Cached reads of the links, dates and names of resources. No read returns more than `MAX_LINKS` + 1 links."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from urllib.parse import unquote

from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.completion.graph_features.paths import MAX_LINKS
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.property_names import is_name_property, split_local_name, split_name
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS, SKOS, XSD
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.store import Generation
from kgstore.store.generation import Resource, Term

type Edge = tuple[str, bool]  # the IRI of a predicate, and whether it is followed from object to subject

_MAX_DESCRIBED_FACTS = 1000  # in each direction
_MIN_SCANNED_NODES = 500
_FACTS_PER_LOOKUP = 4  # a scan reads this many facts in the time of one lookup
_DATE_TYPES = {XSD.dateTime, XSD.date, XSD.dateTimeStamp}
_NUMBER_TYPES = {
    getattr(XSD, name)
    for name in (
        *("integer", "decimal", "double", "float", "long", "int", "short", "byte", "nonNegativeInteger"),
        *("positiveInteger", "negativeInteger", "nonPositiveInteger", "unsignedLong", "unsignedInt"),
    )
}


class GraphReader:
    """Reads the facts of `generation`, and keeps what it has read."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self._graphs = generation.get_merged_graphs()
        self._neighbors: dict[Edge, dict[Term, Sequence[Term]]] = defaultdict(dict)
        self._scanned_edges: set[Edge] = set()
        self._dates: dict[tuple[Term, str], float] = {}
        self._names: dict[Term, str] = {}

    def get_neighbors(self, node: Term, edge: Edge) -> Sequence[Term]:
        """Return the terms that `edge` leads to from `node`. More than `MAX_LINKS` are a sample of a hub's."""
        cache = self._neighbors[edge]
        neighbors = cache.get(node)
        if neighbors is None:
            if edge in self._scanned_edges or isinstance(node, Literal):
                return ()
            predicate, match_quads = NamedNode(edge[0]), self.generation.rdf.quads_for_pattern
            if edge[1]:
                terms = (quad[0] for graph in self._graphs for quad in match_quads(None, predicate, node, graph))
            else:
                terms = (quad[2] for graph in self._graphs for quad in match_quads(node, predicate, None, graph))
            neighbors = cache[node] = tuple(islice(terms, MAX_LINKS + 1))
        return neighbors

    def prefetch_edge(self, edge: Edge, node_count: int) -> None:
        """Read `edge` for all nodes in one pass, if that is faster than looking up `node_count` of them."""
        if node_count < _MIN_SCANNED_NODES or edge in self._scanned_edges:
            return
        predicate, limit = NamedNode(edge[0]), _FACTS_PER_LOOKUP * node_count
        [(count,)] = self.generation.run_select(
            f"SELECT (COUNT(*) AS ?n) {{ SELECT * {{ ?s {predicate} ?o }} LIMIT {limit} }}"
        )
        if int(count.value) == limit:
            return
        start, end = (2, 0) if edge[1] else (0, 2)
        neighbors: dict[Term, list[Term]] = {}
        for graph in self._graphs:
            for quad in self.generation.rdf.quads_for_pattern(None, predicate, None, graph):
                terms = neighbors.setdefault(quad[start], [])
                if len(terms) <= MAX_LINKS:
                    terms.append(quad[end])
        self._neighbors[edge] = dict(neighbors)
        self._scanned_edges.add(edge)

    def describe_node(self, node: Resource) -> dict[Edge, list[Term]]:
        """Return the neighbours of `node` along every edge, or a sample of them if it has very many."""
        match_quads = self.generation.rdf.quads_for_pattern
        neighbors = defaultdict(list)
        for graph in self._graphs:
            for quad in islice(match_quads(node, None, None, graph), _MAX_DESCRIBED_FACTS):
                neighbors[quad.predicate.value, False].append(quad[2])
            for quad in islice(match_quads(None, None, node, graph), _MAX_DESCRIBED_FACTS):
                neighbors[quad.predicate.value, True].append(quad[0])
        return neighbors

    def get_date(self, node: Term, date_predicate: str) -> float:
        """Return the earliest `date_predicate` of `node` in Unix time, or -inf. See `Step.date_predicate`."""
        date = self._dates.get((node, date_predicate))
        if date is None:
            if date_predicate == KG.inCase.value:
                events = self.get_neighbors(node, (date_predicate, True))
                terms = [term for event in events for term in self.get_neighbors(event, (KG.time.value, False))]
            else:
                terms = list(self.get_neighbors(node, (date_predicate, False)))
            dates = [date for term in terms if (date := parse_date(term)) is not None]
            date = self._dates[node, date_predicate] = min(dates, default=-math.inf)
        return date

    def get_name(self, term: Term) -> str:
        """Return what a user calls `term`: a literal's text, or a resource's id, label, name property or local name."""
        if isinstance(term, Literal):
            return term.value
        if term not in self._names:
            predicates = (DCTERMS.identifier, SKOS.prefLabel, RDFS.label)
            names = (
                name.value for p in predicates for name in sorted(self.get_neighbors(term, (p.value, False)), key=str)
            )
            default = "without a name" if isinstance(term, BlankNode) else unquote(get_local_name(term.value))
            self._names[term] = next(names, None) or self._read_name_property(term) or default
        return self._names[term]

    def _read_name_property(self, node: Resource) -> str | None:
        """Return the value of a property of `node` such as foaf:name, or None if it has none."""
        match_quads = self.generation.rdf.quads_for_pattern
        names = (
            (quad.predicate.value, quad[2].value)
            for graph in self._graphs
            for quad in islice(match_quads(node, None, None, graph), _MAX_DESCRIBED_FACTS)
            if isinstance(quad[2], Literal) and quad[2].value.strip() and is_name_property(quad.predicate.value)
        )
        return min(names, default=("", None))[1]

    def get_term_name(self, iri: str) -> str:
        """Return the name of the property or class `iri` in lower case: its label, or else its local name."""
        labels = sorted(label.value for label in self.get_neighbors(NamedNode(iri), (RDFS.label.value, False)))
        return split_name(labels[0]) if labels else split_local_name(iri)

    def get_classes(self, node: Term) -> Sequence[Term]:
        """Return the classes of `node`."""
        return self.get_neighbors(node, (RDF.type.value, False))


def parse_date(term: Term) -> float | None:
    """Return the date or time `term` in Unix time, or None if it is neither."""
    if not (isinstance(term, Literal) and term.datatype in _DATE_TYPES):
        return None
    try:
        return to_epoch_seconds(datetime.fromisoformat(term.value))
    except ValueError:
        return None


def parse_number(term: Term) -> float | None:
    """Return the value of `term` if it is a finite number, or else None."""
    if not (isinstance(term, Literal) and term.datatype in _NUMBER_TYPES):
        return None
    try:
        number = float(term.value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None
