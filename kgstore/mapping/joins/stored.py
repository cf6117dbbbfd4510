"""The triples that describe joins. Each join but a suggested one is a `kg:KeyJoin` among the facts."""

from collections.abc import Iterable
from contextlib import suppress

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.mapping.iris import compute_digest
from kgstore.mapping.joins.model import Column, KeyJoin, RecordSet, Status
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import Generation

KEY_JOIN_PREFIX = "urn:kgstore:key-join:"  # independent of the store's base, so that an export fits any store


def read_join_quads(generation: Generation) -> set[Quad]:
    """Return the facts that describe joins."""
    subjects = (
        node for node in generation.iter_subjects(RDF.type, KG.KeyJoin) if node.value.startswith(KEY_JOIN_PREFIX)
    )
    return {quad for subject in subjects for quad in generation.iter_facts(subject)}


def read_joins(generation: Generation) -> list[KeyJoin]:
    """Return the stored joins, the removed ones included. A description that an update has damaged is ignored."""
    descriptions: dict[object, dict[NamedNode, str]] = {}
    for quad in sorted(read_join_quads(generation), key=lambda quad: (quad.object == Literal(Status.FOUND), str(quad))):
        if isinstance(quad.object, Literal):  # a decision in a loaded export overrides the status "found"
            descriptions.setdefault(quad.subject, {}).setdefault(quad.predicate, quad.object.value)
    joins = []
    for values in descriptions.values():
        with suppress(KeyError, ValueError):
            source = Column(RecordSet.parse_text(values[KG.fromRecords]), NamedNode(values[KG.fromProperty]))
            target = Column(RecordSet.parse_text(values[KG.toRecords]), NamedNode(values[KG.toProperty]))
            counts = (int(values.get(predicate, 0)) for predicate in (KG.matchedCount, KG.valueCount))
            joins.append(KeyJoin(source, target, Status(values[KG.joinStatus]), *counts))
    return joins


def build_join_quads(joins: Iterable[KeyJoin]) -> set[Quad]:
    """Return the facts that describe `joins`."""
    quads = set()
    for join in joins:
        identity = {
            KG.fromRecords: str(join.source.records),
            KG.fromProperty: join.source.predicate.value,
            KG.toRecords: str(join.target.records),
            KG.toProperty: join.target.predicate.value,
        }
        values: dict[NamedNode, str | int | float] = {
            **identity,
            KG.linkProperty: join.link_predicate.value,
            KG.joinStatus: join.status.value,
            KG.matchedCount: join.matched_count,
            KG.valueCount: join.value_count,
            KG.coverage: round(join.coverage, 4),
        }
        subject = NamedNode(KEY_JOIN_PREFIX + compute_digest(*identity.values()))
        quads.add(Quad(subject, RDF.type, KG.KeyJoin))
        quads.update(Quad(subject, predicate, Literal(value)) for predicate, value in values.items())
    return quads
