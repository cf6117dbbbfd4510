"""Validation by pySHACL, which reads the store through an rdflib adapter, so that the data is not copied.

Nothing here can reach the network: imports and JavaScript are off, and the adapter refuses SERVICE and FROM.
"""

import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, override

import rdflib
import rdflib.store
from pyoxigraph import BlankNode, Literal, NamedNode, Triple
from pyshacl import Validator
from pyshacl.constraints import CONSTRAINT_PARAMETERS_MAP
from pyshacl.errors import ShapeRecursionWarning
from pyshacl.graph_abstraction import DataGraph as PyshaclDataGraph
from rdflib.plugins.sparql.algebra import translateQuery, traverse
from rdflib.plugins.sparql.parser import parseQuery
from rdflib.plugins.sparql.parserutils import CompValue
from rdflib.plugins.sparql.sparql import Query

from kgstore.mapping.vocabulary import PREFIXES, RDF, RDFS, SH, XSD
from kgstore.store.generation import Term
from kgstore.validation.graphs import DataGraph, Node, SchemaGraph
from kgstore.validation.report import Failure, Problem, ValidationReport, format_nested_term, format_term
from kgstore.validation.shapes import STORED_DATATYPES, describe_severity, describe_subject

type _RdflibTriple = tuple[rdflib.term.Node, rdflib.term.Node, rdflib.term.Node]

_SH_AND = NamedNode(SH.iri + "and")
_RECURSION_MESSAGE = (
    "it refers to itself, and the data nests deeper than pySHACL's recursion limit. "
    "Replace the reference with sh:class, or use a path with sh:oneOrMorePath."
)
_MAX_CAUSE_LENGTH = 300

# rdflib logs a traceback for each ill-formed literal, which validation reports as a violation instead.
logging.getLogger("rdflib.term").addHandler(logging.NullHandler())


class ShapeEvaluationError(Exception):
    """A shape is ill-formed, or one of its queries is refused."""


class _StrictLogger(logging.Logger):
    """Raises each record as an error: pySHACL logs a warning when it skips an ill-formed constraint."""

    @override
    def handle(self, record: logging.LogRecord) -> None:
        raise ShapeEvaluationError(record.getMessage())


def validate_root(facts: DataGraph, ontology: SchemaGraph, root: Term, shapes: SchemaGraph) -> ValidationReport:
    """Check `facts`, with the subclasses of `ontology`, against `root`, the one shape in `shapes` that has a target.

    The report's notes are pySHACL's warnings, and it has an `unchecked` entry if a recursion was truncated.
    Raise `ShapeEvaluationError` if `root` cannot be evaluated.
    """
    data_graph = _StoreAdapter(facts, ontology).graph
    shapes_graph = rdflib.Graph()
    for subject, predicate, value in _replace_derived_datatypes(shapes):
        shapes_graph.add((_convert_to_rdflib(subject), _convert_to_rdflib(predicate), _convert_to_rdflib(value)))
    options = {"advanced": True, "inplace": True, "logger": _StrictLogger("pyshacl", logging.WARNING)}
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        try:
            _, results, _ = Validator(
                PyshaclDataGraph.from_rdflib(data_graph), shacl_graph=shapes_graph, options=options
            ).run()
        except OSError, MemoryError:
            raise
        except Exception as error:  # for an ill-formed shape, pySHACL and rdflib raise exceptions of many types
            cause = str(getattr(error, "message", error)).strip().partition("\n")[0] or type(error).__name__
            raise ShapeEvaluationError(cause[:_MAX_CAUSE_LENGTH]) from None
    failures: dict[str, list[Failure]] = defaultdict(list)
    for result in results.objects(None, rdflib.SH.result):
        values = {
            _convert_from_rdflib(key): _convert_from_rdflib(term) for key, term in results.predicate_objects(result)
        }
        focus, value = values[SH.focusNode], values.get(SH.value)
        failures[_describe_result(root, values, shapes)].append((focus, None if value == focus else value))
    notes = {
        str(warning.message)
        for warning in caught_warnings
        if not issubclass(warning.category, DeprecationWarning | ResourceWarning | ShapeRecursionWarning)
    }
    is_truncated = any(warning.category is ShapeRecursionWarning for warning in caught_warnings)
    problems = [Problem.from_failures(message, failures[message]) for message in failures]
    return ValidationReport(problems, None, sorted(notes), [_RECURSION_MESSAGE] if is_truncated else [])


def _describe_result(root: Term, result: Mapping[Term, Term], shapes: SchemaGraph) -> str:
    """Describe the constraint that `result`, the properties of a validation result, reports a failure of."""
    shape, component = result[SH.sourceShape], result[SH.sourceConstraintComponent]
    path = result.get(SH.resultPath)
    if not isinstance(path, NamedNode):
        path = next(iter(shapes.get_objects(shape, SH.path)), None)
    parameters = _list_parameters(component)
    if component == SH.AndConstraintComponent and not shapes.get_objects(shape, _SH_AND):
        parameters = {SH.datatype}  # see `_replace_derived_datatypes`
    constraint = " ; ".join(
        f"{format_term(parameter)} {format_nested_term(argument, shapes.get_properties)}"
        for parameter, argument in sorted(shapes.get_properties(shape), key=lambda pair: str(pair[0]))
        if parameter in parameters
    )
    requirement = f"satisfy {constraint or format_term(component)}"
    if component == SH.ClosedConstraintComponent:
        requirement = "be absent, because the shape is closed"
    elif component == SH.SPARQLConstraintComponent:
        requirement = "satisfy a SPARQL constraint"
    # Without a message from the shape's author, pySHACL makes one up that names the focus node.
    has_message = shapes.get_objects(shape, SH.message) or not parameters
    hint = f" {result[SH.resultMessage].value}" if has_message and SH.resultMessage in result else ""
    return f"{describe_severity(shape, shapes)}{describe_subject(root, path, shapes)} must {requirement}.{hint}"


@cache
def _list_parameters(component: Term) -> set[NamedNode]:
    """Return the parameters of `component` if it belongs to SHACL Core, and otherwise none."""
    name = component.value.removeprefix(SH.iri)
    if name.startswith("Qualified"):  # pySHACL has one class for the minimum and the maximum
        name = "QualifiedValueShapeConstraintComponent"
    return {
        NamedNode(str(parameter))
        for parameter, class_ in CONSTRAINT_PARAMETERS_MAP.items()
        if class_.constraint_name() == name and parameter != rdflib.SH.sparql
    }


def _replace_derived_datatypes(shapes: SchemaGraph) -> Iterator[Triple]:
    """Yield the triples of `shapes`, with a datatype that the store does not retain as its base type and bounds."""
    for triple in shapes.triples:
        if triple.predicate != SH.datatype or triple.object not in STORED_DATATYPES:
            yield triple
            continue
        datatype, minimum, maximum = STORED_DATATYPES[triple.object]
        cell, member = BlankNode(), BlankNode()
        yield Triple(triple.subject, _SH_AND, cell)
        yield Triple(cell, RDF.first, member)
        yield Triple(cell, RDF.rest, RDF.nil)
        yield Triple(member, SH.datatype, datatype)
        for parameter, bound in ((SH.minInclusive, minimum), (SH.maxInclusive, maximum)):
            if bound is not None:
                yield Triple(member, parameter, Literal(bound))


class _StoreAdapter(rdflib.store.Store):
    """A read-only rdflib store of `facts` and the subclass axioms of `ontology`."""

    context_aware = graph_aware = True  # pySHACL requires both, although there is one graph

    def __init__(self, facts: DataGraph, ontology: SchemaGraph) -> None:
        super().__init__()
        self.graph = _StoreGraph(self, bind_namespaces="none")
        self._facts = facts
        self._subclass_pairs = ontology.get_pairs(RDFS.subClassOf)

    @override
    def triples(
        self, triple_pattern: tuple[rdflib.term.Node | None, ...], context: rdflib.Graph | None = None
    ) -> Iterator[tuple[_RdflibTriple, Iterator[rdflib.Graph]]]:
        subject, predicate, value = (None if term is None else _convert_from_rdflib(term) for term in triple_pattern)
        matches: list[tuple[Node, ...]] = [
            tuple(triple) for triple in self._facts.match_triples(subject, predicate, value)
        ]
        if predicate == RDFS.subClassOf:
            matches += [
                (subclass, RDFS.subClassOf, superclass)
                for subclass, superclass in self._subclass_pairs
                if subject in (None, subclass) and value in (None, superclass)
            ]
        for match in matches:
            first, second, third = map(_convert_to_rdflib, match)
            yield (first, second, third), iter([self.graph])


class _StoreGraph(rdflib.Graph):
    """The graph of a `_StoreAdapter`."""

    def __bool__(self) -> bool:
        return True  # rdflib would count the triples

    @override
    def query(self, query_object: str, *arguments: Any, **options: Any) -> rdflib.query.Result:  # type: ignore[override]
        return super().query(_prepare_query(query_object), *arguments, **options)


@lru_cache(256)
def _prepare_query(sparql: str) -> Query:
    """Parse `sparql`, which pySHACL runs once for each focus node. Refuse the clauses for which rdflib fetches URLs."""

    def refuse_remote_clause(node: object) -> None:
        if isinstance(node, CompValue) and node.name in ("ServiceGraphPattern", "DatasetClause"):
            raise ShapeEvaluationError("its query has SERVICE or FROM, and validation reads only the store's facts.")

    syntax_tree = parseQuery(sparql)
    traverse(syntax_tree[1], refuse_remote_clause)
    return translateQuery(syntax_tree, initNs=PREFIXES)


def _convert_to_rdflib(term: Node) -> rdflib.term.Node:
    if isinstance(term, Literal):
        datatype = None if term.language or term.datatype == XSD.string else rdflib.URIRef(term.datatype.value)
        return rdflib.Literal(term.value, term.language, datatype, normalize=False)
    if isinstance(term, Triple):
        raise ShapeEvaluationError("pySHACL does not support triple terms.")
    return rdflib.URIRef(term.value) if isinstance(term, NamedNode) else rdflib.BNode(term.value)


def _convert_from_rdflib(term: rdflib.term.Node) -> Term:
    if isinstance(term, rdflib.Literal):
        datatype = NamedNode(str(term.datatype)) if term.datatype else None
        return Literal(str(term), datatype=datatype, language=term.language)
    return BlankNode(str(term)) if isinstance(term, rdflib.BNode) else NamedNode(str(term))
