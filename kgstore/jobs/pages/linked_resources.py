"""What a resource's page shows of the resources that key joins link it with."""

from itertools import chain, islice
from typing import NamedTuple

from pyoxigraph import Literal, NamedNode

from kgstore.jobs.pages.display_names import DisplayName, NameResolver
from kgstore.jobs.pages.list_items import PredictionItem, group_predictions_by_slot
from kgstore.mapping.joins.model import is_link_predicate
from kgstore.mapping.joins.same_items import find_same_items
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.store import Generation

_MAX_SCANNED_FACTS = 500
_MAX_RESOURCES = 6
_MAX_VALUES = 10
_MAX_VALUE_LENGTH = 100
_HIDDEN_PREDICATES = (DCTERMS.identifier, RDFS.label, KG.collection, KG.tableName, KG.sourcePath)


class LinkedResource(NamedTuple):
    """A resource at the other end of a link."""

    relation: str  # the name of the link's column, or else of the resource's class
    name: DisplayName
    values: list[tuple[str, str]]  # some of its properties, each with a literal
    slots: list[list[PredictionItem]]  # its predictions, if it is the same thing, as a ticket's case is


def list_linked_resources(generation: Generation, names: NameResolver, resource: NamedNode) -> list[LinkedResource]:
    """Return the resources that share the id of `resource`, and then those that its columns refer to."""
    same_items = find_same_items(generation, resource)[1:]
    links = sorted(
        (names.get_name(quad.predicate).text, quad.object.value)
        for quad in islice(generation.iter_facts(resource), _MAX_SCANNED_FACTS)
        if is_link_predicate(quad.predicate) and isinstance(quad.object, NamedNode) and quad.object not in same_items
    )
    relations = chain(
        ((_get_class_name(generation, names, item), item) for item in same_items),
        ((relation, NamedNode(iri)) for relation, iri in links),
    )
    return [
        LinkedResource(
            relation,
            names.get_name(other),
            _list_values(generation, names, other),
            group_predictions_by_slot(generation, names, other) if other in same_items else [],
        )
        for relation, other in islice(relations, _MAX_RESOURCES)
    ]


def _get_class_name(generation: Generation, names: NameResolver, resource: NamedNode) -> str:
    classes = (quad.object for quad in generation.iter_facts(resource, RDF.type) if quad.object != KG.Row)
    return next((names.get_name(rdf_class).text for rdf_class in classes), "resource")


def _list_values(generation: Generation, names: NameResolver, resource: NamedNode) -> list[tuple[str, str]]:
    values = (
        (names.get_name(quad.predicate).text, quad.object.value)
        for quad in islice(generation.iter_facts(resource), _MAX_SCANNED_FACTS)
        if isinstance(quad.object, Literal) and quad.predicate not in _HIDDEN_PREDICATES
    )
    return sorted(value for value in values if len(value[1]) <= _MAX_VALUE_LENGTH)[:_MAX_VALUES]
