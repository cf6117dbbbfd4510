"""Keeping the facts consistent with the users' review decisions, through every change.

An accepted triple is a fact that no source states. When a change touches a resource that a decision is about, the
decisions of its *slot* (a subject and a predicate) are reverted, which leaves what the sources state, and are then
evaluated and applied again. Of two decisions that contradict each other, the newer one applies, and both are kept.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad, Triple

from kgstore.completion.registry import TASKS
from kgstore.mapping.concept_values import get_concept_kind
from kgstore.mapping.concepts import ConceptTracker
from kgstore.mapping.decisions import Decision, Effect, StoredDecisions, Verdict, sort_decisions
from kgstore.mapping.fact_kinds import PLAIN_RDF, find_affected_kinds
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.predictions.archived_predictions import apply_decisions, drop_dependent_predictions, is_single_valued
from kgstore.store import Transaction
from kgstore.store.quad_block import QuadBlock

# These link a decision to the resources whose facts can change its effect.
_DEPENDENCY_PREDICATES = (RDF.subject, RDF.object, KG.basis)


class DecisionTracker:
    """Collects new decisions, and the stored ones that a change to the facts touches, and then applies them."""

    def __init__(self, transaction: Transaction, concepts: ConceptTracker) -> None:
        self._transaction = transaction
        self._concepts = concepts
        self._stored = StoredDecisions(transaction)
        self._pending: dict[NamedNode, Decision | None] = {}  # by IRI; None deletes the decision
        self._touched_terms: set[str] = set()
        # The change's quads whose subjects are touched terms.
        self._added_quads: set[Quad] = set()
        self._retracted_quads: set[Quad] = set()
        self._deleted_quads: set[Quad] = set()

    @property
    def has_pending_decisions(self) -> bool:
        """Whether a decision was put or deleted."""
        return bool(self._pending)

    def put_decision(self, decision: Decision) -> None:
        """Store `decision`, in place of the one with the same IRI."""
        self._pending[decision.node] = decision

    def delete_decision(self, decision: Decision) -> None:
        """Undo `decision`."""
        self._pending[decision.node] = None

    def delete_mentioning(self, resources: Iterable[NamedNode]) -> None:
        """Undo every decision that mentions one of `resources`."""
        for resource in resources if self._stored else ():
            self._pending |= dict.fromkeys(self._stored.find_nodes(None, resource))

    def track_added(self, block: QuadBlock) -> None:
        """Track quads that a source or an update adds."""
        self._added_quads.update(self._track_block(block))

    def track_deleted(self, block: QuadBlock) -> None:
        """Track quads that an update deletes. Deleting an accepted triple undoes its decision."""
        self._deleted_quads.update(self._track_block(block))

    def track_retracted(self, block: QuadBlock) -> None:
        """Track quads that a source no longer states."""
        self._retracted_quads.update(self._track_block(block))

    def apply_changes(self) -> None:
        """Apply the decisions. Call this after the sources' quads are written, and before the concepts are updated."""
        self._retracted_quads |= self._deleted_quads
        nodes = set(self._pending).union(*(self._nodes_by_term[term] for term in self._touched_terms))
        changed = filter(None, (*map(self._stored.read_decision, nodes), *self._pending.values()))
        slots = {(decision.subject, decision.predicate) for decision in changed}
        before = {slot: self._stored.find_in_slot(*slot) for slot in slots}
        retained: dict[NamedNode, Decision | None] = {
            decision.node: decision
            for decisions in before.values()
            for decision in decisions
            if not (decision.asserts_fact and Quad(*decision.triple) in self._deleted_quads)
        }
        decisions_by_slot = defaultdict(list)
        for decision in sort_decisions(filter(None, (retained | self._pending).values())):
            decisions_by_slot[decision.subject, decision.predicate].append(decision)
        for decisions in before.values():
            self._revert_decisions(decisions)
        # All effects are computed before any is applied, so that no decision keeps the subject of another in the store.
        after = {slot: self._evaluate_decisions(decisions) for slot, decisions in decisions_by_slot.items()}
        for decisions in after.values():
            self._apply_decisions(decisions)
        for slot in slots:
            self._propagate_change(before[slot], after.get(slot, []))
        apply_decisions(self._transaction, slots)
        self._transaction.journal.rederived_subjects.update(subject for subject, _ in slots)

    @cached_property
    def _nodes_by_term(self) -> dict[str, set[NamedNode]]:
        """The decisions that depend on each resource, by the resource's N-Triples term."""
        nodes_by_term = defaultdict(set)
        for predicate in _DEPENDENCY_PREDICATES:
            for quad in self._stored.match_quads(None, predicate):
                if isinstance(quad.subject, NamedNode) and not isinstance(quad.object, Literal):
                    nodes_by_term[str(quad.object)].add(quad.subject)
        return nodes_by_term

    def _track_block(self, block: QuadBlock) -> Iterable[Quad]:
        """Record the resources in `block` that decisions depend on, and return the quads about them."""
        if not block or not self._nodes_by_term or not (terms := block.find_terms(self._nodes_by_term)):
            return ()
        self._touched_terms |= terms
        return block.select_subjects(terms)

    def _revert_decisions(self, decisions: list[Decision]) -> None:
        """Delete the `decisions` of a slot and the facts that only they assert, and restore the displaced labels."""
        asserted_facts = _build_asserted_facts(decisions) - self._added_quads
        for quad in (*(quad for decision in decisions for quad in self._stored.build_quads(decision)), *asserted_facts):
            self._transaction.delete_quad(quad)
        labels = (Quad(item.subject, RDFS.label, label) for item in decisions for label in item.displaced_labels)
        self._transaction.insert_quads(quad for quad in labels if quad not in self._retracted_quads)

    def _evaluate_decisions(self, decisions: list[Decision]) -> list[Decision]:
        """Return the `decisions` of a slot, the oldest first, with their effects given the facts and each other."""
        # Without the task's plug-in, only an earlier effect shows that the predicate takes one value.
        has_one_value = is_single_valued(self._transaction, decisions[0].predicate) or any(
            decision.task not in TASKS
            and decision.verdict != Verdict.REJECTED
            and decision.effect in (Effect.OVERRULED, Effect.REPLACED)
            for decision in decisions
        )
        evaluated: list[Decision] = []
        for decision in reversed(decisions):
            effect = self._compute_effect(decision, has_one_value)
            applied = (newer for newer in evaluated if newer.effect == Effect.APPLIED)
            if effect == Effect.APPLIED and any(newer.reverses_verdict(decision, has_one_value) for newer in applied):
                effect = Effect.REPLACED
            evaluated.append(replace(decision, effect=effect, displaced_labels=frozenset()))
        return evaluated[::-1]

    def _compute_effect(self, decision: Decision, has_one_value: bool) -> Effect:
        """Evaluate `decision` against the facts.

        If its task's plug-in is not installed, the task's `superseded_by` is unknown. A superseded decision then keeps
        that effect, instead of asserting its triple again.
        """
        transaction, spec = self._transaction, TASKS.get(decision.task)
        is_plain_rdf = spec is None or not spec.predicates or spec.inputs[0] == PLAIN_RDF
        subject, predicate, value = decision.triple
        # A literal, a shared concept or a term of the ontology need not be in the facts yet.
        needs_value = not (get_concept_kind(predicate) or value.value.startswith(KG.iri))
        for resource in (subject, value) if needs_value and not isinstance(value, Literal) else (subject,):
            # In plain RDF, a resource may occur only as an object.
            if not (transaction.has_fact(resource) or (is_plain_rdf and transaction.has_fact(value=resource))):
                return Effect.INACTIVE
        if spec is None and decision.effect == Effect.SUPERSEDED:
            return Effect.SUPERSEDED
        if spec and decision.basis and all(transaction.has_fact(node, spec.superseded_by) for node in decision.basis):
            return Effect.SUPERSEDED
        if transaction.has_fact(subject, predicate, value):
            return Effect.OVERRULED if decision.verdict == Verdict.REJECTED else Effect.CONFIRMED
        has_other_value = has_one_value and transaction.has_fact(subject, predicate)
        return Effect.OVERRULED if has_other_value and decision.verdict != Verdict.REJECTED else Effect.APPLIED

    def _apply_decisions(self, decisions: list[Decision]) -> None:
        """Store the `decisions` of a slot and the facts that they assert, which displace any placeholder label."""
        facts = _build_asserted_facts(decisions)
        sets_label = any(quad.predicate == RDFS.label for quad in facts if quad.predicate != decisions[0].predicate)
        labels = self._transaction.iter_facts(decisions[0].subject, RDFS.label) if sets_label else ()
        displaced = [quad for quad in labels if quad.graph_name == DefaultGraph()]  # named graphs are the user's own
        for quad in displaced:
            self._transaction.delete_quad(quad)
        displaced_labels = frozenset(quad.object for quad in displaced if not isinstance(quad.object, Triple))
        records = (
            replace(item, displaced_labels=displaced_labels) if item.asserts_fact else item for item in decisions
        )
        self._transaction.insert_quads([*facts, *(quad for item in records for quad in self._stored.build_quads(item))])

    def _propagate_change(self, before: list[Decision], after: list[Decision]) -> None:
        """Update the concepts, revisions and predictions if the facts that a slot's decisions assert have changed."""
        if not (changed_facts := _build_asserted_facts(before) ^ _build_asserted_facts(after)):
            return
        transaction, block = self._transaction, QuadBlock.from_quads(changed_facts)
        self._concepts.track_block(block)
        for spec in map(TASKS.get, {decision.task for decision in (*before, *after)}):
            affected_kinds = () if spec and spec.predicates else find_affected_kinds(transaction.manifest.base, block)
            for kind in {*affected_kinds, *(spec.inputs[:1] if spec else ())}:
                transaction.bump_revision(kind)
        for decision in before:
            if decision.asserts_fact and not transaction.has_fact(*decision.triple):
                drop_dependent_predictions(transaction, decision)


def _build_asserted_facts(decisions: list[Decision]) -> set[Quad]:
    """Return the facts that a load would have written, had a source stated what the `decisions` of a slot accept.

    `decisions` are sorted, the oldest first. Of several that accept one value, the newest gives its surface form.
    """
    facts = set()
    for decision in {decision.value: decision for decision in decisions if decision.asserts_fact}.values():
        facts.add(Quad(*decision.triple))
        kind = get_concept_kind(decision.predicate)
        if decision.surface_form and kind and decision.predicate in kind.referencing_predicates:
            facts.add(Quad(decision.subject, kind.surface_form_predicate, Literal(decision.surface_form)))
    return facts
