"""Reduce a large data graph to a few profiles, so that an OWL reasoner can decide its consistency.

A resource's profile is the set of its features: its classes, its outgoing and incoming properties, and the datatypes of
its values. Every supported axiom constrains a single profile, except that a functional property makes its values the
same resource, which this module applies itself. So the data is consistent exactly when every profile is satisfiable.
"""

from collections import defaultdict
from enum import IntEnum
from itertools import chain
from typing import NamedTuple

from pyoxigraph import Literal, NamedNode

from kgstore.errors import KgstoreError
from kgstore.mapping.vocabulary import OWL, RDF, RDFS, XSD
from kgstore.runtime.progress import track_progress
from kgstore.validation.graphs import DataGraph, Node, SchemaGraph
from kgstore.validation.report import format_term

# A representative value of each datatype: every other value of it is in the same _SUPPORTED_RANGES. For that to hold,
# a decimal without a fraction counts as an integer.
SAMPLE_LITERALS = {
    literal.datatype: literal
    for literal in (
        *(Literal("text"), Literal(True), Literal(1), Literal(0.5)),
        Literal("text", language="en"),
        Literal("0.5", datatype=XSD.decimal),
        Literal("0.5", datatype=XSD.float),
        Literal("2000-01-01T00:00:00Z", datatype=XSD.dateTime),
    )
}
_SUPPORTED_RANGES = {
    *(RDFS.Literal, XSD.string, XSD.boolean, XSD.dateTime),
    *(XSD.integer, XSD.decimal, XSD.double, XSD.float),
}
_SUPPORTED_OWL_TERMS = {
    *(OWL.Ontology, OWL.Class, OWL.ObjectProperty, OWL.DatatypeProperty, OWL.AnnotationProperty, OWL.versionInfo),
    *(OWL.disjointWith, OWL.AllDisjointClasses, OWL.members, OWL.equivalentClass, OWL.unionOf, OWL.disjointUnionOf),
    *(OWL.FunctionalProperty, OWL.SymmetricProperty, OWL.inverseOf, OWL.NamedIndividual),
}


class Role(IntEnum):
    """How a resource relates to a class or a property."""

    INSTANCE = 0
    SUBJECT = 1
    OBJECT = 2
    MULTI_VALUED_SUBJECT = 3  # it has different literals for a functional property


class Feature(NamedTuple):
    """One element of a profile: the resource has the `role` for the class or property `term`."""

    role: Role
    term: NamedNode
    datatype: NamedNode | None = None  # of a subject's value, if it is in SAMPLE_LITERALS


type Profile = frozenset[Feature]


def group_by_profile(data: DataGraph, ontology: SchemaGraph) -> dict[Profile, list[Node]]:
    """Return the resources of `data` that have each profile. Only the terms of `ontology` are considered."""
    _require_supported_axioms(ontology)
    builder = _ProfileBuilder(data, ontology)
    builder.read_classes()
    properties = [*ontology.get_instances(OWL.ObjectProperty), *ontology.get_instances(OWL.DatatypeProperty)]
    for predicate in track_progress(properties, "Reading", "properties"):
        assert isinstance(predicate, NamedNode)
        builder.read_property(predicate)
    builder.merge_identical_resources()
    return builder.group_resources()


def _require_supported_axioms(ontology: SchemaGraph) -> None:
    """Raise an error if `ontology` has an axiom for which profiles could hide a contradiction."""
    terms = {value if predicate == RDF.type else predicate for _, predicate, value in ontology.triples}
    unsupported = [format_term(term) for term in terms - _SUPPORTED_OWL_TERMS if term.value.startswith(OWL.iri)]
    # These properties gain values from other triples than their own.
    entailed_properties = {
        *(superproperty for _, superproperty in ontology.get_pairs(RDFS.subPropertyOf)),
        *chain.from_iterable(ontology.get_pairs(OWL.inverseOf)),
        *ontology.get_instances(OWL.SymmetricProperty),
    }
    unsupported += [
        f"a functional {format_term(predicate)}"
        for predicate in ontology.get_instances(OWL.FunctionalProperty)
        if predicate in entailed_properties
    ]
    unsupported += [
        f"the range {format_term(datatype)}"
        for predicate in ontology.get_instances(OWL.DatatypeProperty)
        for datatype in ontology.get_objects(predicate, RDFS.range)
        if datatype not in _SUPPORTED_RANGES
    ]
    if unsupported:
        raise KgstoreError(f"The ontology uses {', '.join(sorted(unsupported))}, which --reason does not support.")


class _IdentityGroup(NamedTuple):
    """Resources that denote the same individual."""

    members: list[Node]
    functional_values: dict[NamedNode, Node]  # one value of each functional property


class _ProfileBuilder:
    """Collect the features of the resources in `data`. Each resource's are the bits of one integer, to save memory."""

    def __init__(self, data: DataGraph, ontology: SchemaGraph) -> None:
        self._data, self._ontology = data, ontology
        self._object_properties = set(ontology.get_instances(OWL.ObjectProperty))
        self._functional_properties = set(ontology.get_instances(OWL.FunctionalProperty))
        self._feature_bits: dict[tuple[Role, NamedNode, NamedNode | None], int] = {}
        self._masks: dict[Node, int] = defaultdict(int)
        self._identical_pairs: list[tuple[Node, Node]] = [
            (left, right) for left, right in data.iter_pairs(OWL.sameAs) if not isinstance(right, Literal)
        ]

    def read_classes(self) -> None:
        """Record the instances of the ontology's classes, both in the ontology and in the data."""
        classes = {OWL.Nothing, *self._ontology.get_instances(OWL.Class)}
        for pairs in (self._ontology.get_pairs(RDF.type), self._data.iter_pairs(RDF.type)):
            for resource, class_ in pairs:
                if class_ in classes and isinstance(class_, NamedNode):
                    self._masks[resource] |= self._get_bit(Role.INSTANCE, class_)

    def read_property(self, predicate: NamedNode) -> None:
        """Record the subjects and the values of `predicate`."""
        is_object_property = predicate in self._object_properties
        is_functional = predicate in self._functional_properties
        masks = self._masks
        subject_bit, object_bit = self._get_bit(Role.SUBJECT, predicate), self._get_bit(Role.OBJECT, predicate)
        first_values: dict[Node, Node] = {}
        for subject, term in self._data.iter_pairs(predicate):
            if (value := _normalize_value(term, is_object_property)) is None:
                masks[subject] |= subject_bit
                continue
            if isinstance(value, Literal):
                masks[subject] |= self._get_bit(Role.SUBJECT, predicate, value.datatype)
            else:
                masks[subject] |= subject_bit
                masks[value] |= object_bit
            if is_functional and (first_value := first_values.setdefault(subject, value)) != value:
                self._record_conflict(subject, predicate, first_value, value)

    def merge_identical_resources(self) -> None:
        """Give resources that are the same individual the union of their features, by union-find.

        A merge can make the values of a functional property identical in turn, and so add further pairs.
        """
        groups: dict[Node, _IdentityGroup] = {}
        while self._identical_pairs:
            pair = self._identical_pairs.pop()
            for resource in pair:
                if resource not in groups:
                    groups[resource] = _IdentityGroup([resource], self._read_functional_values(resource))
            smaller, larger = sorted((groups[resource] for resource in pair), key=lambda group: len(group.members))
            if smaller is larger:
                continue
            larger.members.extend(smaller.members)
            groups.update(dict.fromkeys(smaller.members, larger))
            for predicate, value in smaller.functional_values.items():
                if (first_value := larger.functional_values.setdefault(predicate, value)) != value:
                    self._record_conflict(pair[0], predicate, first_value, value)
        for resource, group in groups.items():
            self._masks[group.members[0]] |= self._masks[resource]
        for resource, group in groups.items():
            self._masks[resource] |= self._masks[group.members[0]]

    def group_resources(self) -> dict[Profile, list[Node]]:
        """Return the resources that have each profile."""
        resources_by_mask = defaultdict(list)
        for resource, mask in self._masks.items():
            resources_by_mask[mask].append(resource)
        return {
            frozenset(Feature(*feature) for feature, bit in self._feature_bits.items() if mask & bit): resources
            for mask, resources in resources_by_mask.items()
        }

    def _get_bit(self, role: Role, term: NamedNode, datatype: NamedNode | None = None) -> int:
        return self._feature_bits.setdefault((role, term, datatype), 1 << len(self._feature_bits))

    def _read_functional_values(self, resource: Node) -> dict[NamedNode, Node]:
        return {
            predicate: value
            for predicate, term in self._data.get_properties(resource)
            if predicate in self._functional_properties
            and (value := _normalize_value(term, predicate in self._object_properties)) is not None
        }

    def _record_conflict(self, subject: Node, predicate: NamedNode, first_value: Node, second_value: Node) -> None:
        """Record two values of a functional property: literals contradict it, and resources must be identical."""
        if isinstance(first_value, Literal):
            self._masks[subject] |= self._get_bit(Role.MULTI_VALUED_SUBJECT, predicate)
        else:
            self._identical_pairs.append((first_value, second_value))


def _normalize_value(term: Node, is_object_property: bool) -> Node | None:
    """Return `term` as OWL compares it, or None if OWL gives it no meaning here. The shapes check such values."""
    if not isinstance(term, Literal):
        return term if is_object_property else None
    if is_object_property or (datatype := term.datatype) not in SAMPLE_LITERALS:
        return None
    return Literal(term.value, datatype=XSD.integer) if datatype == XSD.decimal and "." not in term.value else term
