"""Reviewing predictions: accepting, rejecting and correcting them, and undoing those decisions.

A *decision* records a person's verdict on one triple. An accepted or corrected triple becomes a fact, and a rejected
one is not predicted again. A *slot* is a subject and a predicate, whose object is predicted. Each call is one atomic
write to the store in `directory`, and returns the affected decisions. `decided_by` is the name of a request's token.

No decision deletes another. A call that was made from an outdated view raises `ConflictError`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from pyoxigraph import NamedNode, Triple

from kgstore.completion.prediction import Slot
from kgstore.completion.registry import get_task_for_slot
from kgstore.errors import ConflictError, InputError
from kgstore.facts.change import FactChange, change_facts
from kgstore.facts.name_resolution import resolve_resource
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.review_constraints import OntologyConstraints
from kgstore.jobs.review_input import check_subject, parse_property, parse_value
from kgstore.mapping.concept_values import get_concept_kind, to_stored_term
from kgstore.mapping.decisions import Decision, Effect, StoredDecisions, Verdict, mint_decision_node
from kgstore.mapping.iris import parse_user_iri
from kgstore.mapping.vocabulary import KG, PREDICTIONS_GRAPH
from kgstore.predictions.archived_predictions import is_single_valued
from kgstore.predictions.review_queue import (
    DecisionRecord,
    PendingPrediction,
    build_decision_record,
    get_term_name,
    read_decisions,
    read_pending_predictions,
)
from kgstore.predictions.stored_predictions import StoredPredictions, locate_prediction
from kgstore.store import StoreDirectory, Transaction
from kgstore.store.generation import Resource, Term

ACTIONS = ("accept", "reject", "undo", "correct")


def decide_predictions(
    directory: StoreDirectory, iris: Sequence[str], verdict: Verdict, decided_by: str | None = None
) -> list[DecisionRecord]:
    """Accept or reject, according to `verdict`, the stored predictions with these `iris`."""
    with _open_review(directory, verdict.value, decided_by) as review:
        for iri in dict.fromkeys(iris):
            review.add_decision(review.build_from_prediction(parse_user_iri(iri), verdict))
    return review.records


def correct_value(
    directory: StoreDirectory,
    iri: str,
    value: str,
    property_: str | None = None,
    decided_by: str | None = None,
    may_replace: bool = True,
) -> DecisionRecord:
    """Store `value` instead of the object of the prediction `iri`. If they are equal, the prediction is accepted.

    With `property_` (a task name or an IRI), no prediction is needed: `iri` is the subject, by its IRI or id. Without
    `may_replace`, it is a conflict if another decision has given that subject its only value.
    """
    with _open_review(directory, Verdict.CORRECTED.value, decided_by) as review:
        transaction = review.transaction
        if property_:
            subject = resolve_resource(transaction, iri, predicate := parse_property(property_))
            check_subject(transaction, subject, predicate)
            term, surface_form = parse_value(transaction, subject, predicate, value)
            decision = review.build_correction(subject, predicate, term)
        else:
            decision = review.build_from_prediction(parse_user_iri(iri), Verdict.ACCEPTED)
            term, surface_form = parse_value(transaction, decision.subject, decision.predicate, value, decision.value)
            if term != decision.value:
                decision = replace(decision, value=term, verdict=Verdict.CORRECTED, replaced_value=decision.value)
        review.add_decision(replace(decision, surface_form=surface_form), may_replace)
    return review.records[0]


def undo_decisions(directory: StoreDirectory, iris: Sequence[str]) -> list[DecisionRecord]:
    """Delete decisions. Each of `iris` is that of a decision, or of the prediction that it was about."""
    with _open_review(directory, "undone") as review:
        stored = StoredDecisions(review.transaction)
        decisions = {}
        for node in map(parse_user_iri, iris):
            if not (decision := stored.read_decision(node) or stored.find_by_prediction(node)):
                raise _select_error_type(review.transaction, node)(
                    f"There is no decision with or about {node}; someone may have undone it. "
                    "'kgstore review --decided' lists the decisions."
                )
            decisions[decision.node] = decision
        for decision in decisions.values():
            review.tracker.delete_decision(decision)
            review.records.append(build_decision_record(review.transaction, decision))
    return review.records


def apply_review_action(
    context: WorkerContext,
    action: str,
    iris: Sequence[str],
    value: str,
    property_: str | None,
    decided_by: str | None = None,
    may_replace: bool = True,
) -> list[DecisionRecord]:
    """Apply `action`, one of `ACTIONS`, to `iris`. "correct" takes one IRI, and the parameters of `correct_value`."""
    if action == "correct":
        return [correct_value(context.directory, iris[0], value, property_, decided_by, may_replace)]
    if action == "undo":
        return undo_decisions(context.directory, iris)
    verdict = {"accept": Verdict.ACCEPTED, "reject": Verdict.REJECTED}[action]
    return decide_predictions(context.directory, iris, verdict, decided_by)


def list_pending_predictions(
    context: WorkerContext, task: str | None, min_confidence: float, max_confidence: float, limit: int
) -> list[PendingPrediction]:
    """List up to `limit` undecided predictions of `task` in the confidence range, the most confident first."""
    return read_pending_predictions(context.snapshot, task, min_confidence, max_confidence, limit)


def list_decisions(context: WorkerContext, task: str | None) -> list[DecisionRecord]:
    """List the decisions of `task` (None for all tasks), the newest first."""
    return read_decisions(context.snapshot, task)


class _Review:
    """The decisions of one write."""

    def __init__(self, change: FactChange, decided_by: str | None) -> None:
        self._decided_by = decided_by
        self.tracker, self.transaction = change.decisions, change.transaction
        self.added_decisions: list[Decision] = []
        self.records: list[DecisionRecord] = []  # complete once `_open_review` has exited
        self._stored = StoredDecisions(self.transaction)
        self._constraints = OntologyConstraints(self.transaction)
        self._filled_slots: set[tuple[Resource, NamedNode]] = set()

    def build_from_prediction(self, prediction: NamedNode, verdict: Verdict) -> Decision:
        """Build a decision with `verdict` on the triple of `prediction`, which must be stored and undecided."""
        transaction = self.transaction
        stored = locate_prediction(transaction, prediction)
        is_pending = stored is not None and stored.graph == PREDICTIONS_GRAPH
        if not is_pending and (earlier := self._stored.find_by_prediction(prediction)):
            raise self._build_conflict(earlier)
        if stored is None:
            raise _select_error_type(transaction, prediction)(
                f"{prediction} is not a stored prediction; a load or a newer run may have removed it. "
                "'kgstore review' lists the stored predictions."
            )
        subject, predicate, value = stored.get_triple(prediction)
        term = to_stored_term(transaction, predicate, value)
        if term != value and verdict != Verdict.REJECTED:
            parse_value(transaction, subject, predicate, value.value)  # raises if `predicate` cannot create `term`
        if stored.get_interval(prediction) and verdict != Verdict.REJECTED:
            # A predicted number takes the datatype of the stored values, if it is a valid value of that datatype.
            with suppress(InputError):
                term, _ = parse_value(transaction, subject, predicate, value.value)
        return replace(
            self.build_correction(subject, predicate, term),
            verdict=verdict,
            task=stored.get_run_value(prediction, KG.task),
            surface_form=get_term_name(transaction, value) if get_concept_kind(predicate) else None,
            prediction=prediction,
            method=stored.get_run_value(prediction, KG.method),
            confidence=stored.get_confidence(prediction),
        )

    def build_correction(self, subject: Resource, predicate: NamedNode, value: Term) -> Decision:
        """Build the write's next decision, which stores `value` for `subject` and `predicate` without a prediction."""
        transaction, manifest = self.transaction, self.transaction.manifest
        spec = get_task_for_slot(transaction, Slot(subject, predicate))
        # A decision about a case's next activity is based on its last events, and expires when they have successors.
        quads = transaction.iter_facts(None, KG.inCase, subject) if spec.superseded_by else ()
        # A restored backup can hold decisions with higher generation ids than the store has reached.
        generation_ids = [earlier.generation + 1 for earlier in self._stored.find_in_slot(subject, predicate)]
        return Decision(
            mint_decision_node(transaction, len(self.added_decisions)),
            subject,
            predicate,
            value,
            Verdict.CORRECTED,
            spec.name,
            manifest.time,
            max([manifest.id, *generation_ids]),
            decided_by=self._decided_by,
            basis=frozenset(
                quad.subject for quad in quads if not transaction.has_fact(quad.subject, spec.superseded_by)
            ),
        )

    def add_decision(self, decision: Decision, may_replace: bool = True) -> None:
        """Check `decision` against the earlier decisions, the sources and the ontology, and store it."""
        subject, predicate, _ = decision.triple
        earlier_decisions = [
            earlier for earlier in self._stored.find_in_slot(subject, predicate) if earlier.effect == Effect.APPLIED
        ]
        has_one_value = is_single_valued(self.transaction, predicate)
        # No current view offers an archived prediction, so its reviewer has not seen the decisions of its slot.
        is_archived = decision.prediction and not StoredPredictions(self.transaction).get_value(
            decision.prediction, KG.evidence
        )
        for earlier in reversed(earlier_decisions):
            is_unseen = is_archived or (not may_replace and earlier.asserts_fact)
            if is_unseen and (
                decision.reverses_verdict(earlier, has_one_value) or earlier.reverses_verdict(decision, False)
            ):
                raise self._build_conflict(earlier)
        if decision.verdict != Verdict.REJECTED:
            if has_one_value:
                self._reserve_slot(decision, {earlier.value for earlier in earlier_decisions if earlier.asserts_fact})
            self._constraints.add_triple(*decision.triple)
        self.tracker.put_decision(decision)
        self.added_decisions.append(decision)

    def _build_conflict(self, earlier: Decision) -> ConflictError:
        record = build_decision_record(self.transaction, earlier)
        verb = "set" if earlier.verdict == Verdict.CORRECTED else earlier.verdict.value
        return ConflictError(
            f"This is decided already: {earlier.decided_by or 'a reviewer'} {verb} “{record['value']}” for "
            f"{record['about']} at {earlier.time}. To decide otherwise, first undo {earlier.node}."
        )

    def _reserve_slot(self, decision: Decision, accepted_values: set[Term]) -> None:
        """Raise if the single-valued slot of `decision` is filled by this write, or by a loaded source.

        `accepted_values` are facts only because of earlier decisions, so they may be replaced.
        """
        subject, predicate, value = decision.triple
        if (subject, predicate) in self._filled_slots:
            raise InputError(f"{subject} can have only one {predicate}. Accept just one of its predictions.")
        self._filled_slots.add((subject, predicate))
        stored_values = {quad.object for quad in self.transaction.iter_facts(subject, predicate)}
        for source_value in stored_values - accepted_values - {value}:
            assert not isinstance(source_value, Triple)  # the store has no triple terms
            raise ConflictError(
                f"{subject} already has the value “{get_term_name(self.transaction, source_value)}” from a loaded "
                "file. Change it in that file, and load the file again."
            )


@contextmanager
def _open_review(directory: StoreDirectory, description: str, decided_by: str | None = None) -> Iterator[_Review]:
    """Open a write with `description` in the history. After it commits, record its decisions with their effects."""
    with change_facts(directory, "review", description) as change:
        # Decisions survive a rollback, so by default a rollback returns to before the last write of another kind.
        change.transaction.manifest.rollback_target = directory.read_history()[-1].rollback_target
        yield (review := _Review(change, decided_by))
    with directory.open_snapshot() as snapshot:
        stored = StoredDecisions(snapshot)
        review.records += [
            build_decision_record(snapshot, stored.read_decision(decision.node) or decision)
            for decision in review.added_decisions
        ]


def _select_error_type(transaction: Transaction, missing: NamedNode) -> type[InputError]:
    """Return the error for the IRI `missing`: a conflict if it has the form of a prediction or a decision."""
    prefixes = tuple(f"{transaction.manifest.base}{kind}/" for kind in ("prediction", "decision"))
    return ConflictError if missing.value.startswith(prefixes) else InputError
