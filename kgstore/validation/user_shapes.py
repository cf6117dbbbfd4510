"""Validation against the SHACL shapes that are among the facts.

A *root* is a shape with a target. Each root is translated to SPARQL if all its features allow that, and otherwise goes
to pySHACL. A feature that neither engine implements makes its root *unchecked*, so that the data does not conform.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from pyoxigraph import BlankNode, Literal, NamedNode, Triple

from kgstore.mapping.vocabulary import OWL, RDF, RDFS, SH, Namespace
from kgstore.store.generation import Resource, Term
from kgstore.text.messages import format_count
from kgstore.validation.graphs import DataGraph, Node, PropertyGetter, SchemaGraph
from kgstore.validation.report import Problem, ValidationReport, format_term
from kgstore.validation.shapes import (
    ANNOTATION_PREDICATES,
    ClassHierarchy,
    UnsupportedShapeError,
    compile_shape,
    describe_subject,
    run_constraint_queries,
)
lazy from kgstore.validation.pyshacl_engine import ShapeEvaluationError, validate_root


def _list_terms(namespace: Namespace, names: str) -> set[NamedNode]:
    return {NamedNode(namespace.iri + name) for name in names.split()}


_TARGET_PREDICATES = _list_terms(SH, "targetClass targetNode targetSubjectsOf targetObjectsOf target")
_SHAPE_CLASSES = (SH.NodeShape, SH.PropertyShape)
_EXTENSION_CLASSES = (SH.ConstraintComponent, SH.SPARQLFunction, SH.SPARQLTargetType)  # any shape can use these
# The values of these are data, so what the facts say about them is no part of a shape.
_DATA_PREDICATES = _list_terms(SH, "targetClass targetNode targetSubjectsOf targetObjectsOf class datatype hasValue")
_LINK_PREDICATES = (RDF.first, RDF.rest, OWL.imports)  # with the SHACL predicates, they connect the parts of a shape
_IMPLEMENTED_PREDICATES = {
    *_TARGET_PREDICATES,
    *ANNOTATION_PREDICATES,
    SH.rule,  # no constraint; a note says that it is not applied
    *_list_terms(
        SH,
        """path inversePath alternativePath zeroOrMorePath oneOrMorePath zeroOrOnePath deactivated property node
        class datatype nodeKind minCount maxCount minExclusive minInclusive maxExclusive maxInclusive minLength
        maxLength pattern flags languageIn uniqueLang equals disjoint lessThan lessThanOrEquals not and or xone
        qualifiedValueShape qualifiedMinCount qualifiedMaxCount qualifiedValueShapesDisjoint closed ignoredProperties
        hasValue in sparql select ask prefixes declare prefix namespace parameter optional validator nodeValidator
        propertyValidator labelTemplate returnType expression filterShape nodes union intersection
        suggestedShapesGraph""",
    ),
}
# Many shapes use these constraints of the DASH library without loading their definitions.
_DASH_PARAMETERS = _list_terms(
    Namespace("http://datashapes.org/dash#"),
    "closedByTypes coExistsWith hasValueIn hasValueWithClass nonRecursive rootClass singleLine stem subSetOf symmetric",
)


def check_user_shapes(facts: DataGraph, ontology: SchemaGraph) -> ValidationReport:
    """Check `facts` against the shapes among them. `ontology` supplies further subclasses."""
    declared_shapes = _find_instances(facts, _SHAPE_CLASSES)
    declared_shapes.update(subject for subject, _, _ in facts.match_triples(None, SH.property, None))
    targets = [triple for predicate in _TARGET_PREDICATES for triple in facts.match_triples(None, predicate, None)]
    # A shape that is also a class targets its instances.
    classes = _find_instances(facts, (RDFS.Class, OWL.Class)) if declared_shapes else set()
    targets += [Triple(shape, SH.targetClass, shape) for shape in declared_shapes & classes]
    targets_by_root: dict[Term, list[Triple]] = {}
    for triple in sorted(set(targets), key=str):
        targets_by_root.setdefault(triple.subject, []).append(triple)  # type: ignore[arg-type]
    report = ValidationReport([], None, [], [])
    if not (targets or declared_shapes):
        return report
    checker = _ShapeChecker(facts, ontology, report)
    for root, root_targets in targets_by_root.items():
        checker.check_root(root, root_targets)
    report.violations.sort(key=lambda problem: problem.message)
    if unused_shapes := declared_shapes - checker.visited_nodes:
        for shape in sorted(unused_shapes, key=str):  # the cause may be a misspelled target
            checker.drop_unknown_predicates(format_term(shape), SchemaGraph(facts.match_triples(shape, None, None)))
        names = ", ".join(sorted(map(format_term, unused_shapes))[:5])
        report.notes.append(
            f"No target selects anything for {format_count(len(unused_shapes), 'shape')}, such as {names}. "
            "Add sh:targetClass, or refer to the shape from one that has a target."
        )
    if any(facts.match_triples(None, SH.rule, None)):
        report.notes.append("The shapes have rules (sh:rule). They are no constraints, and were not applied.")
    report.notes.extend(
        f"{format_term(imported)} is imported but not loaded, so any shapes in it were not checked. Load its file too."
        for imported in sorted({value for _, _, value in facts.match_triples(None, OWL.imports, None)}, key=str)
        if not (facts.get_properties(imported) or any(facts.match_triples(None, OWL.versionIRI, imported)))
        and not str(imported).startswith("<http://www.w3.org/")
    )
    return report


class _ShapeChecker:
    """Checks `facts` against one root at a time, and adds the results to `report`."""

    def __init__(self, facts: DataGraph, ontology: SchemaGraph, report: ValidationReport) -> None:
        self._facts, self._ontology, self._report = facts, ontology, report
        self._hierarchy = ClassHierarchy(facts, ontology)
        extensions = {
            node
            for node in _find_instances(facts, _EXTENSION_CLASSES)
            if not str(node).startswith(f"<{SH.iri}")  # the SHACL vocabulary declares the built-in components
        }
        self._extensions = SchemaGraph(_iter_shape_triples(facts.get_properties, extensions))
        self._custom_parameters = {
            path
            for _, parameter in self._extensions.get_pairs(SH.parameter)
            for path in self._extensions.get_objects(parameter, SH.path)
        }
        self.visited_nodes: set[Node] = {triple.subject for triple in self._extensions.triples}

    def check_root(self, root: Term, targets: list[Triple]) -> None:
        """Check the shape `root`, whose target declarations are `targets`."""
        triples = _iter_shape_triples(self._facts.get_properties, [root, *_list_custom_targets(targets)])
        shapes = SchemaGraph([*targets, *triples])
        self.visited_nodes.update([root], (triple.subject for triple in shapes.triples))
        if Literal(True) in shapes.get_objects(root, SH.deactivated):
            return
        name = (
            format_term(root)
            if isinstance(root, NamedNode)
            else f"The shape for {describe_subject(root, None, shapes)[2:]}"
        )
        shapes = self.drop_unknown_predicates(name, shapes)
        try:
            self._report.violations.extend(self._find_problems(root, shapes, name))
        except ShapeEvaluationError as error:
            self._report.unchecked.append(f"{name} cannot be evaluated: {error}")

    def drop_unknown_predicates(self, name: str, shapes: SchemaGraph) -> SchemaGraph:
        """Return `shapes` without the constraints that no engine would evaluate. Report those under `name`."""
        predicates = {triple.predicate for triple in shapes.triples}
        components = (
            component
            for component, parameter in self._extensions.get_pairs(SH.parameter)
            if not predicates.isdisjoint(self._extensions.get_objects(parameter, SH.path))
        )
        predicates.update(
            triple.predicate for triple in _iter_shape_triples(self._extensions.get_properties, components)
        )
        unknown_predicates = {
            predicate
            for predicate in predicates - _IMPLEMENTED_PREDICATES - self._custom_parameters
            if predicate.value.startswith(SH.iri) or predicate in _DASH_PARAMETERS
        }
        if unknown_predicates:
            names = ", ".join(sorted(map(format_term, unknown_predicates)))
            self._report.unchecked.append(f"{name} uses {names}, which is misspelled or is not supported.")
        return SchemaGraph(triple for triple in shapes.triples if triple.predicate not in unknown_predicates)

    def _find_problems(self, root: Term, shapes: SchemaGraph, name: str) -> list[Problem]:
        if self._custom_parameters.isdisjoint(triple.predicate for triple in shapes.triples):
            with suppress(UnsupportedShapeError):
                return run_constraint_queries(self._facts, compile_shape(root, shapes, self._hierarchy))
        shapes = SchemaGraph([*shapes.triples, *self._extensions.triples])
        root_report = validate_root(self._facts, self._ontology, root, shapes)
        self._report.notes.extend(f"{name}: {note}" for note in root_report.notes)
        self._report.unchecked.extend(f"{name} was checked only in part: {cause}" for cause in root_report.unchecked)
        return root_report.violations


def _find_instances(facts: DataGraph, classes: Iterable[NamedNode]) -> set[Resource]:
    """Return the instances of `classes` and of their direct subclasses."""
    all_classes = {
        subclass
        for class_ in classes
        for subclass in (class_, *(triple.subject for triple in facts.match_triples(None, RDFS.subClassOf, class_)))
    }
    return {subject for class_ in all_classes for subject, _, _ in facts.match_triples(None, RDF.type, class_)}


def _list_custom_targets(targets: list[Triple]) -> list[Node]:
    return [triple.object for triple in targets if triple.predicate == SH.target]


def _iter_shape_triples(get_properties: PropertyGetter, start_nodes: Iterable[Node]) -> Iterator[Triple]:
    """Yield the triples of `start_nodes` and of all that they refer to, without rules and target declarations."""
    stack = list(start_nodes)
    visited = set(stack)
    while stack:
        subject = stack.pop()
        for predicate, value in get_properties(subject):
            # With the type rdfs:Class, a shape would have an implicit target.
            if (
                predicate in _TARGET_PREDICATES
                or predicate == SH.rule
                or (predicate == RDF.type and value in (RDFS.Class, OWL.Class))
            ):
                continue
            yield Triple(subject, predicate, value)  # type: ignore[arg-type]
            is_link = predicate in _LINK_PREDICATES or predicate.value.startswith(SH.iri)
            if value not in visited and (
                isinstance(value, BlankNode) or (is_link and predicate not in _DATA_PREDICATES)
            ):
                visited.add(value)
                stack.append(value)
