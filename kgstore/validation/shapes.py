"""SHACL validation by translation to SPARQL: each constraint becomes one query that selects its violations.

This covers the shipped shapes and the common part of SHACL Core. Any other feature raises `UnsupportedShapeError`.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from pyoxigraph import BlankNode, Literal, NamedNode, Store

from kgstore.mapping.vocabulary import RDFS, SH, XSD
from kgstore.runtime.progress import track_progress
from kgstore.store.generation import Term
from kgstore.text.messages import format_count
from kgstore.validation.graphs import DataGraph, Node, SchemaGraph
from kgstore.validation.report import Failure, Problem, format_nested_term, format_term

_SH_CLASS, _SH_IN = NamedNode(SH.iri + "class"), NamedNode(SH.iri + "in")  # Python keywords, so not attributes of SH
_TARGET_PREDICATES = (SH.targetClass, SH.targetSubjectsOf, SH.targetObjectsOf)
ANNOTATION_PREDICATES = {SH.name, SH.description, SH.order, SH.group, SH.defaultValue, SH.message, SH.severity}
_NON_CONSTRAINT_PREDICATES = {*_TARGET_PREDICATES, *ANNOTATION_PREDICATES, SH.path, SH.property}
_MAX_UNION_SIZE = 50  # Oxigraph nests the operands of UNION and ||, and overflows its stack on thousands
# Each of these tables gives the SPARQL for a constraint, and the phrase for its message.
_RANGE_OPERATORS = {
    SH.minInclusive: (">=", "at least"),
    SH.maxInclusive: ("<=", "at most"),
    SH.minExclusive: (">", "more than"),
    SH.maxExclusive: ("<", "less than"),
}
_LENGTH_OPERATORS = {SH.minLength: (">=", "at least"), SH.maxLength: ("<=", "at most")}
_PROPERTY_PAIR_OPERATORS = {SH.lessThan: ("<", "less than"), SH.lessThanOrEquals: ("<=", "at most")}
_NODE_KIND_TESTS: dict[Term, tuple[str, str]] = {
    SH.IRI: ("isIRI(?value)", "an IRI"),
    SH.Literal: ("isLiteral(?value)", "a literal"),
    SH.BlankNodeOrIRI: ("isIRI(?value) || isBlank(?value)", "an IRI or a blank node"),
}
# A cast to one of these fails on an ill-formed literal, such as "many"^^xsd:integer.
_CASTABLE_TYPES = {
    *(XSD.boolean, XSD.integer, XSD.decimal, XSD.double, XSD.float, XSD.dateTime, XSD.date, XSD.time, XSD.gYear),
    *(XSD.gYearMonth, XSD.duration, XSD.dayTimeDuration, XSD.yearMonthDuration),
}


class StoredDatatype(NamedTuple):
    """The datatype that Oxigraph stores in place of one that is derived from it, and the bounds of the derived one."""

    datatype: NamedNode
    minimum: int | None = None
    maximum: int | None = None


STORED_DATATYPES: dict[Node, StoredDatatype] = {
    XSD.dateTimeStamp: StoredDatatype(XSD.dateTime),
    XSD.positiveInteger: StoredDatatype(XSD.integer, minimum=1),
    XSD.nonNegativeInteger: StoredDatatype(XSD.integer, minimum=0),
    XSD.nonPositiveInteger: StoredDatatype(XSD.integer, maximum=0),
    XSD.negativeInteger: StoredDatatype(XSD.integer, maximum=-1),
    XSD.long: StoredDatatype(XSD.integer),  # Oxigraph's integers have 64 bits
    XSD.unsignedLong: StoredDatatype(XSD.integer, minimum=0),
    XSD.int: StoredDatatype(XSD.integer, -(2**31), 2**31 - 1),
    XSD.unsignedInt: StoredDatatype(XSD.integer, 0, 2**32 - 1),
    XSD.short: StoredDatatype(XSD.integer, -(2**15), 2**15 - 1),
    XSD.unsignedShort: StoredDatatype(XSD.integer, 0, 2**16 - 1),
    XSD.byte: StoredDatatype(XSD.integer, -128, 127),
    XSD.unsignedByte: StoredDatatype(XSD.integer, 0, 255),
}


class UnsupportedShapeError(Exception):
    """A shape uses a feature that has no translation, or is ill-formed."""


class ConstraintQuery(NamedTuple):
    """One constraint of a shape, compiled to a SELECT query."""

    parameter: NamedNode  # such as sh:minCount
    message: str
    sparql: str

    def find_failures(self, data: DataGraph) -> list[Failure]:
        """Return each focus node of `data` that violates the constraint, with its invalid value or None."""
        return [(focus, value) for focus, value in data.run_select(self.sparql)]


def run_constraint_queries(data: DataGraph, queries: list[ConstraintQuery]) -> list[Problem]:
    """Return a problem for each of the `queries` whose constraint `data` violates."""
    return [
        Problem.from_failures(query.message, failures)
        for query in track_progress(queries, "Checking", "constraints")
        if (failures := query.find_failures(data))
    ]


def compile_shapes(data: DataGraph, ontology: SchemaGraph, shapes: SchemaGraph) -> list[ConstraintQuery]:
    """Compile each constraint of `shapes`. A class includes its subclasses in `ontology` and in `data`."""
    hierarchy = ClassHierarchy(data, ontology)
    node_shapes = dict.fromkeys(subject for subject, predicate, _ in shapes.triples if predicate in _TARGET_PREDICATES)
    return [query for shape in node_shapes for query in compile_shape(shape, shapes, hierarchy)]


def describe_subject(root_shape: Term, path: Node | None, shapes: SchemaGraph) -> str:
    """Return the subject of a sentence about the values of `path`, or with None the targets, of `root_shape`."""
    templates = {SH.targetClass: "{}", SH.targetSubjectsOf: "subject of {}", SH.targetObjectsOf: "value of {}"}
    target_phrase = " or ".join(
        templates[predicate].format(format_term(argument))
        for predicate, argument in shapes.get_properties(root_shape)
        if predicate in templates
    )
    target_phrase = (
        target_phrase or f"target of {format_term(root_shape) if isinstance(root_shape, NamedNode) else 'a shape'}"
    )
    if path is None:
        return f"A {target_phrase}"
    match shapes.get_properties(path):
        case [(SH.inversePath, NamedNode() as predicate)]:
            return f"^{format_term(predicate)} of a {target_phrase}"
    return f"{format_nested_term(path, shapes.get_properties)} of a {target_phrase}"


def describe_severity(shape: Term, shapes: SchemaGraph) -> str:
    """Return the start of a message about `shape`: its severity, or nothing if that is the default."""
    severities = (severity for severity in shapes.get_objects(shape, SH.severity) if severity != SH.Violation)
    return "".join(f"{format_term(severity).removeprefix('sh:')}: " for severity in severities)


class _Fragment(NamedTuple):
    """A piece of a query, with the phrase that stands for it in a message."""

    sparql: str
    phrase: str


class ClassHierarchy:
    """The subclass axioms of `data` and `ontology`."""

    def __init__(self, data: DataGraph, ontology: SchemaGraph) -> None:
        self._subclasses: dict[Node, set[Node]] = defaultdict(set)
        built_in_axioms = (triple for triple in ontology.triples if triple.predicate == RDFS.subClassOf)
        for subclass, _, superclass in chain(built_in_axioms, data.match_triples(None, RDFS.subClassOf, None)):
            self._subclasses[superclass].add(subclass)

    def build_instance_pattern(self, variable: str, class_: Term) -> str:
        """Build a pattern that binds `variable` to the instances of `class_` and of all its subclasses."""
        classes: set[Node] = {class_}
        frontier = set(classes)
        while frontier:
            frontier = {subclass for superclass in frontier for subclass in self._subclasses[superclass]} - classes
            classes |= frontier
        if len(classes) > _MAX_UNION_SIZE:
            iris = " ".join(str(iri) for iri in classes if isinstance(iri, NamedNode))
            return f"{{ VALUES {variable}Class {{ {iris} }} {variable} a {variable}Class }}"
        return _build_union(f"{variable} a {iri}" for iri in classes if isinstance(iri, NamedNode))


def compile_shape(root_shape: Term, shapes: SchemaGraph, hierarchy: ClassHierarchy) -> list[ConstraintQuery]:
    """Compile the constraints of `root_shape`, which has a target, and of its property shapes."""
    target_pattern = _build_union(
        _translate_target(predicate, argument, hierarchy)
        for predicate, argument in shapes.get_properties(root_shape)
        if predicate in _TARGET_PREDICATES
    )
    queries = []
    for shape in [root_shape, *shapes.get_objects(root_shape, SH.property)]:
        path = _translate_path(shape, shapes)
        if (path and shapes.get_objects(shape, SH.property)) or (shape != root_shape and not path):
            raise UnsupportedShapeError("a nested property shape, or one without a path")
        translator = _ConstraintTranslator(shapes, hierarchy, target_pattern, path)
        subject_phrase = describe_subject(root_shape, next(iter(shapes.get_objects(shape, SH.path)), None), shapes)
        hint = "".join(f" {message.value}" for message in shapes.get_objects(shape, SH.message))
        for parameter, argument in shapes.get_properties(shape):
            if parameter.value.startswith(SH.iri) and parameter not in _NON_CONSTRAINT_PREDICATES:
                pattern, requirement = translator.translate_constraint(parameter, argument)
                sparql = f"SELECT DISTINCT ?focus {'?value' if path else '?none'} {{ {pattern} }}"
                message = f"{describe_severity(shape, shapes)}{subject_phrase} must {requirement}.{hint}"
                queries.append(ConstraintQuery(parameter, message, sparql))
    return queries


def _translate_target(predicate: NamedNode, argument: Term, hierarchy: ClassHierarchy) -> str:
    """Translate a target declaration to a pattern that binds ?focus."""
    if predicate == SH.targetClass:
        return hierarchy.build_instance_pattern("?focus", _require_iri(argument))
    return (
        f"?focus {_require_iri(argument)} []"
        if predicate == SH.targetSubjectsOf
        else f"[] {_require_iri(argument)} ?focus"
    )


def _translate_path(shape: Term, shapes: SchemaGraph) -> str:
    """Translate the `sh:path` of `shape` to a property path, which is empty for a node shape."""
    match shapes.get_objects(shape, SH.path):
        case []:
            return ""
        case [NamedNode() as predicate]:
            return str(predicate)
        case [path] if list(map(type, inverses := shapes.get_objects(path, SH.inversePath))) == [NamedNode]:
            return f"^{inverses[0]}"
    raise UnsupportedShapeError("a path that is neither a property nor its inverse")


def _require_iri(argument: Term) -> NamedNode:
    if not isinstance(argument, NamedNode):
        raise UnsupportedShapeError(f"{argument} in place of an IRI")
    return argument


def _parse_count(argument: Term) -> int:
    if not (isinstance(argument, Literal) and argument.datatype == XSD.integer and argument.value.isdecimal()):
        raise UnsupportedShapeError(f"{argument} in place of a count")
    return int(argument.value)


class _ConstraintTranslator:
    """Translate the constraints of one shape. `target_pattern` binds its ?focus; `path` is empty for a node shape."""

    def __init__(self, shapes: SchemaGraph, hierarchy: ClassHierarchy, target_pattern: str, path: str) -> None:
        self._shapes, self._hierarchy, self._target_pattern, self._path = shapes, hierarchy, target_pattern, path
        self._value_pattern = f"?focus {path} ?value ." if path else f"{{ {target_pattern} }} BIND(?focus AS ?value)"

    def translate_constraint(self, parameter: NamedNode, argument: Term) -> _Fragment:
        """Return a pattern that binds the ?focus (and ?value) of each violation, and a phrase to follow "must"."""
        if self._path and parameter == SH.minCount:
            count = _parse_count(argument)
            exclusion = f"MINUS {{ {self._build_count_pattern(f'>= {count}')} }}" if count else "FILTER(false)"
            pattern = f"{{ {self._target_pattern} }} {exclusion}"
            return _Fragment(pattern, f"have at least {format_count(count, 'value')}")
        if self._path and parameter == SH.maxCount:
            count = _parse_count(argument)
            pattern, phrase = self._build_count_pattern(f"> {count}"), f"have at most {format_count(count, 'value')}"
        elif self._path and parameter in _PROPERTY_PAIR_OPERATORS:
            operator, relation = _PROPERTY_PAIR_OPERATORS[parameter]
            failure_filter = _build_failure_filter(f"?value {operator} ?other")
            pattern = f"{self._value_pattern} ?focus {_require_iri(argument)} ?other . {failure_filter}"
            phrase = f"be {relation} its {format_term(argument)}"
        elif parameter == _SH_CLASS:
            instances = self._hierarchy.build_instance_pattern("?value", _require_iri(argument))
            pattern, phrase = f"{self._value_pattern} MINUS {{ {instances} }}", f"be a {format_term(argument)}"
        else:
            test, phrase = self._translate_value_test(parameter, argument)
            pattern = f"{self._value_pattern} {_build_failure_filter(test)}"
        # One scan of the predicate finds the candidates. They are few, so the targets are looked up afterwards.
        return _Fragment(f"{{ {pattern} }} LATERAL {{ {self._target_pattern} }}" if self._path else pattern, phrase)

    def _translate_value_test(self, parameter: NamedNode, argument: Term) -> _Fragment:
        """Translate a constraint on a single value to an expression that is true for a valid ?value."""
        if parameter == SH.datatype:
            datatype, minimum, maximum = STORED_DATATYPES.get(argument, StoredDatatype(_require_iri(argument)))
            tests = [
                f"DATATYPE(?value) = {datatype}",
                *[f"isLiteral({datatype}(?value))"] * (datatype in _CASTABLE_TYPES),
                *[f"?value >= {minimum}"] * (minimum is not None),
                *[f"?value <= {maximum}"] * (maximum is not None),
            ]
            return _Fragment(" && ".join(tests), f"be a valid {format_term(argument)}")
        if parameter == SH.nodeKind and argument in _NODE_KIND_TESTS:
            test, node_kind = _NODE_KIND_TESTS[argument]
            return _Fragment(test, f"be {node_kind}")
        if parameter in _RANGE_OPERATORS and isinstance(argument, Literal):
            operator, relation = _RANGE_OPERATORS[parameter]
            return _Fragment(f"?value {operator} {argument}", f"be {relation} {argument.value}")
        if parameter in _LENGTH_OPERATORS:
            operator, relation = _LENGTH_OPERATORS[parameter]
            test = f"STRLEN(STR(?value)) {operator} {_parse_count(argument)}"
            return _Fragment(test, f"have a length of {relation} {argument.value}")
        # Oxigraph's regular expressions lack lookaround and backreferences, and an invalid one raises an error.
        if (
            parameter == SH.pattern
            and isinstance(argument, Literal)
            and Store().query(f'ASK {{ FILTER(isLiteral(REGEX("", {argument}))) }}')
        ):
            return _Fragment(f"REGEX(STR(?value), {argument})", f"match {format_term(argument)}")
        members = self._shapes.get_list_members(argument) if parameter == _SH_IN else []
        if 0 < len(members) <= _MAX_UNION_SIZE and not any(isinstance(member, BlankNode) for member in members):
            test = " || ".join(f"sameTerm(?value, {member})" for member in members)
            return _Fragment(test, f"be one of {', '.join(map(format_term, members))}")
        raise UnsupportedShapeError(format_term(parameter))

    def _build_count_pattern(self, comparison: str) -> str:
        """Build a pattern that binds each ?focus whose number of values satisfies `comparison`, such as "> 1"."""
        if comparison == ">= 1":  # the most common case, which needs no grouping
            return self._value_pattern
        return f"SELECT ?focus {{ {self._value_pattern} }} GROUP BY ?focus HAVING(COUNT(DISTINCT ?value) {comparison})"


def _build_union(patterns: Iterable[str]) -> str:
    return " UNION ".join(f"{{ {pattern} }}" for pattern in sorted(patterns))


def _build_failure_filter(test: str) -> str:
    """Build a filter that passes where the expression `test` is false or raises an error."""
    return f"FILTER(!COALESCE({test}, false))"
