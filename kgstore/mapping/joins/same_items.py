"""Resources that describe one thing: a ticket with its case, and the rows that share their id."""

from itertools import chain

from pyoxigraph import NamedNode

from kgstore.mapping.vocabulary import JOIN, KG
from kgstore.store import Generation

_IDENTITY_PREDICATES = (KG.hasCase, JOIN.identifier)
_MAX_ITEMS = 50


def find_same_items(generation: Generation, resource: NamedNode) -> list[NamedNode]:
    """Return `resource`, followed by the resources that joins of ids connect it with, in either direction."""
    items = [resource]
    for item in items:
        for predicate in _IDENTITY_PREDICATES:
            targets = (quad.object for quad in generation.iter_facts(item, predicate))
            for other in chain(targets, generation.iter_subjects(predicate, item)):
                if len(items) == _MAX_ITEMS:
                    return items
                if isinstance(other, NamedNode) and other not in items:
                    items.append(other)
    return items
