"""Finding the source that a resource was loaded from.

A *root* is a model, a log, a ticket, a row or a template definition: a resource whose facts name its source. The IRI
of a node, a case or an event starts with that of its root.
"""

from pyoxigraph import NamedNode

from kgstore.mapping.rows import get_row_source
from kgstore.mapping.tickets import get_ticket_source
from kgstore.mapping.vocabulary import DCTERMS, KG
from kgstore.store import Generation, Source
from kgstore.store.quad_block import QuadBlock

_ROOT_SEGMENTS = ("model", "log", "ticket", "definition", "row")


def find_mentioned_roots(base: str, block: QuadBlock) -> set[str]:
    """Return the IRIs of the roots, minted under `base`, that `block` mentions or mentions a part of."""
    iris = block.find_iris(tuple(f"{base}{segment}/" for segment in _ROOT_SEGMENTS))
    return {base + "/".join(iri.removeprefix(base).split("/", 2)[:2]) for iri in iris}


def find_source(generation: Generation, root_iri: str) -> Source | None:
    """Return the source that the facts about `root_iri` name, or None if they name none."""
    collection, path, identifier = (
        generation.get_fact_value(NamedNode(root_iri), predicate)
        for predicate in (KG.collection, KG.sourcePath, DCTERMS.identifier)
    )
    if collection and path:
        return Source(collection.value, path.value)
    if collection and identifier and (table := generation.get_fact_value(NamedNode(root_iri), KG.tableName)):
        return get_row_source(collection.value, table.value, identifier.value)
    return get_ticket_source(collection.value, identifier.value) if collection and identifier else None
