"""Review decisions as triples in the reserved graph `DECISIONS_GRAPH`, and back.

A *decision* is a user's acceptance or rejection of one triple, usually a predicted one. Each is a record of its own,
so a triple can have several. `kgstore.facts.decisions` applies the decisions to the facts.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pyoxigraph import Literal, NamedNode, Quad

from kgstore.mapping import iris
from kgstore.mapping.concept_values import to_stored_term
from kgstore.mapping.vocabulary import DECISIONS_GRAPH, KG, PROV, RDF, XSD
from kgstore.store import Generation
from kgstore.store.generation import Resource, Subject, Term


class Verdict(StrEnum):
    """What the user decided: the values of kg:verdict."""

    ACCEPTED = "accepted"
    REJECTED = "rejected"
    CORRECTED = "corrected"  # accepted, in place of the predicted value or where none was predicted


class Effect(StrEnum):
    """How a decision relates to the current facts: the values of kg:effect."""

    APPLIED = "applied"
    CONFIRMED = "confirmed"  # a source states the triple itself
    OVERRULED = "overruled"  # a source contradicts the decision
    REPLACED = "replaced"  # a newer decision contradicts it
    SUPERSEDED = "outgrown"  # such as the next event of a case that has continued since
    INACTIVE = "dormant"  # its subject or object is not in the store


@dataclass(frozen=True)
class Decision:
    """A user's verdict on the triple (`subject`, `predicate`, `value`)."""

    node: NamedNode  # its IRI
    subject: Resource
    predicate: NamedNode
    value: Term
    verdict: Verdict
    task: str
    time: str  # ISO 8601
    generation: int  # the id of the generation that recorded it
    effect: Effect = Effect.INACTIVE
    surface_form: str | None = None  # the name of `value`, if that is a shared concept
    replaced_value: Term | None = None  # the predicted value, which a correction rejects
    prediction: NamedNode | None = None
    method: str | None = None
    confidence: float | None = None
    decided_by: str | None = None  # the name of the request's token, if that has one
    # The decision is superseded once each of these has a fact with the predicate `TaskSpec.superseded_by`.
    basis: frozenset[Subject] = frozenset()
    displaced_labels: frozenset[Term] = frozenset()  # such as "Task 1"; they are restored when it is undone

    @property
    def triple(self) -> tuple[Resource, NamedNode, Term]:
        """The subject, the predicate and the value."""
        return self.subject, self.predicate, self.value

    @property
    def asserts_fact(self) -> bool:
        """Whether the triple is a fact only because of this decision."""
        return self.verdict != Verdict.REJECTED and self.effect == Effect.APPLIED

    def reverses_verdict(self, older: Decision, is_single_valued: bool) -> bool:
        """Return whether this decision reverses the verdict of `older`, which has the same subject and predicate."""
        if older.verdict == Verdict.REJECTED:
            return self.verdict != Verdict.REJECTED and self.value == older.value
        has_other_value = self.verdict != Verdict.REJECTED and self.value != older.value
        return self.rejected_value == older.value or (is_single_valued and has_other_value)

    @property
    def rejected_value(self) -> Term | None:
        """The value that must not be predicted again for this subject and predicate, if any."""
        if self.effect == Effect.SUPERSEDED:
            return None
        return self.value if self.verdict == Verdict.REJECTED else self.replaced_value


def mint_decision_node(transaction: Generation, index: int) -> NamedNode:
    """Return the IRI of the decision number `index` of the write `transaction`."""
    manifest = transaction.manifest
    return NamedNode(iris.mint_iri(manifest.base, "decision", "", manifest.token, str(index)))


def sort_decisions(decisions: Iterable[Decision]) -> list[Decision]:
    """Sort `decisions`, the oldest first. Those of one write, which never contradict each other, are sorted by IRI."""
    return sorted(decisions, key=lambda decision: (decision.generation, decision.node.value))


class StoredDecisions:
    """The decisions in `generation`. An instance is false if there are none."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation

    def __bool__(self) -> bool:
        return next(self.match_quads(), None) is not None

    def __iter__(self) -> Iterator[Decision]:
        return iter(self.find_by_property(RDF.type, KG.Decision))

    def match_quads(
        self, subject: Subject | None = None, predicate: NamedNode | None = None, value: Term | None = None
    ) -> Iterator[Quad]:
        """Yield the quads of the decisions graph that match a pattern, in which None matches any term."""
        return self._generation.rdf.quads_for_pattern(subject, predicate, value, DECISIONS_GRAPH)

    def find_nodes(self, predicate: NamedNode | None, value: Term) -> list[NamedNode]:
        """Return the IRIs of the decisions that have `value` for `predicate`, or with None for any predicate."""
        return [
            quad.subject for quad in self.match_quads(None, predicate, value) if isinstance(quad.subject, NamedNode)
        ]

    def find_by_property(self, predicate: NamedNode, value: Term) -> list[Decision]:
        """Return the decisions that have `value` for `predicate`."""
        return list(filter(None, map(self.read_decision, self.find_nodes(predicate, value))))

    def find_in_slot(self, subject: Resource, predicate: NamedNode) -> list[Decision]:
        """Return the decisions about the triples (`subject`, `predicate`, any value), the oldest first."""
        decisions = self.find_by_property(RDF.subject, subject)
        return sort_decisions(decision for decision in decisions if decision.predicate == predicate)

    def find_by_prediction(self, prediction: NamedNode) -> Decision | None:
        """Return the newest decision about `prediction`, or None if there is none."""
        return next(reversed(sort_decisions(self.find_by_property(PROV.wasDerivedFrom, prediction))), None)

    def find_asserted_triples(self, predicate: NamedNode | None = None) -> set[tuple[Resource, NamedNode, Term]]:
        """Return the facts, with `predicate` or with any, that no source states and that reviewers accepted.

        They are a biased sample: a task may train on them, but must not hold them out for metrics or calibration.
        """
        decisions = self.find_by_property(RDF.predicate, predicate) if predicate else self
        return {decision.triple for decision in decisions if decision.asserts_fact}

    def find_rejected_terms(self, known_term: Any, predicate: NamedNode, inverse: bool = False) -> set[Term]:
        """Return the objects that must not be predicted for the subject `known_term` and `predicate`.

        With `inverse`, `known_term` is the object, and subjects are returned. Concepts are given by their IRIs.
        """
        if not inverse:
            return set(filter(None, (decision.rejected_value for decision in self.find_in_slot(known_term, predicate))))
        value = to_stored_term(self._generation, predicate, known_term)
        return {
            decision.subject
            for decision in self.find_by_property(RDF.object, value) + self.find_by_property(KG.insteadOf, value)
            if decision.predicate == predicate and decision.rejected_value == value
        }

    def read_decision(self, node: Subject) -> Decision | None:
        """Return the decision with the IRI `node`, or None if there is none."""
        objects: defaultdict[NamedNode, list[Any]] = defaultdict(list)
        for quad in self.match_quads(node):
            objects[quad.predicate].append(quad.object)
        if not objects or not isinstance(node, NamedNode):
            return None
        terms = {predicate: values[0] for predicate, values in objects.items()}
        texts = {predicate: term.value for predicate, term in terms.items()}
        return Decision(
            node=node,
            subject=terms[RDF.subject],
            predicate=terms[RDF.predicate],
            value=terms[RDF.object],
            verdict=Verdict(texts[KG.verdict]),
            task=texts[KG.forTask],
            time=texts[PROV.generatedAtTime],
            generation=int(texts[KG.decidedIn]),
            effect=Effect(texts[KG.effect]),
            surface_form=texts.get(KG.spelling),
            replaced_value=terms.get(KG.insteadOf),
            prediction=terms.get(PROV.wasDerivedFrom),
            method=texts.get(KG.predictedBy),
            confidence=float(texts[KG.predictedWith]) if KG.predictedWith in texts else None,
            decided_by=texts.get(KG.decidedBy),
            basis=frozenset(objects[KG.basis]),
            displaced_labels=frozenset(objects[KG.displaced]),
        )

    def build_quads(self, decision: Decision) -> list[Quad]:
        """Return the quads that store `decision`."""
        statements: list[tuple[NamedNode, Term | Subject | str | float | None]] = [
            (RDF.type, KG.Decision),
            (RDF.subject, decision.subject),
            (RDF.predicate, decision.predicate),
            (RDF.object, decision.value),
            (KG.verdict, decision.verdict.value),
            (KG.forTask, decision.task),
            (PROV.generatedAtTime, Literal(decision.time, datatype=XSD.dateTime)),
            (KG.decidedIn, decision.generation),
            (KG.effect, decision.effect.value),
            (KG.spelling, decision.surface_form),
            (KG.insteadOf, decision.replaced_value),
            (PROV.wasDerivedFrom, decision.prediction),
            (KG.predictedBy, decision.method),
            (KG.predictedWith, decision.confidence),
            (KG.decidedBy, decision.decided_by),
            *((KG.basis, resource) for resource in decision.basis),
            *((KG.displaced, label) for label in decision.displaced_labels),
        ]
        node = decision.node
        return [
            Quad(node, predicate, Literal(value) if isinstance(value, str | int | float) else value, DECISIONS_GRAPH)
            for predicate, value in statements
            if value is not None
        ]
