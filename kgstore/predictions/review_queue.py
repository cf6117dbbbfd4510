"""Reading the review queue, which is the stored predictions that await a decision, and the decisions made so far.

A *decision* is a person's acceptance, rejection or correction of a predicted triple. A *generation* is one state of the
store. A *task* is a kind of prediction, such as `activity` or `template`.
"""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from typing import TypedDict

from pyoxigraph import NamedNode

from kgstore.completion.registry import TASKS, get_task
from kgstore.errors import InputError
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.decisions import Decision, StoredDecisions, sort_decisions
from kgstore.mapping.vocabulary import DCTERMS, KG
from kgstore.predictions.prediction_index import IndexEntry, iter_index_entries
from kgstore.predictions.stored_predictions import StoredPredictionRecord, StoredPredictions
from kgstore.store import Generation
from kgstore.store.generation import Resource, Term
from kgstore.text.messages import quote_name


class PendingPrediction(StoredPredictionRecord):
    """A stored prediction in the review queue."""

    task: str
    about: str  # a short description of the subject


class DecisionRecord(TypedDict):
    """A decision about the triple (`subject`, `predicate`, `object`)."""

    decision: str  # its IRI
    verdict: str  # "accepted", "rejected" or "corrected"
    effect: str  # "applied", "confirmed", "overruled", "replaced", "dormant" or "outgrown"; see docs/review.md
    task: str
    about: str  # a short description of the subject
    subject: str
    predicate: str
    object: str
    value: str  # the object's display name
    instead_of: str | None  # the predicted object that a correction replaced
    prediction: str | None  # the IRI of the prediction; this and the next two are None if there was none
    method: str | None
    confidence: float | None
    time: str  # ISO 8601
    decided_by: str | None  # the name of the token that made it over HTTP; None without a named token


def iter_pending_entries(
    generation: Generation, task: str | None, min_confidence: float, max_confidence: float
) -> Iterator[IndexEntry]:
    """Iterate over the undecided predictions of `task` (None for all tasks), the most confident first.

    `min_confidence` and `max_confidence` are inclusive, in [0, 1].
    """
    tasks = [get_task(task).name] if task else TASKS
    if not 0 <= min_confidence <= max_confidence <= 1:
        raise InputError(
            "The minimum and maximum confidence must be from 0 to 1, and the minimum must not exceed the maximum, "
            f"got {min_confidence} and {max_confidence}."
        )
    stored = StoredPredictions(generation)
    task_entries = [iter_index_entries(generation, name, min_confidence, max_confidence) for name in tasks]
    entries = merge(*task_entries, key=lambda entry: (-entry.confidence, entry.iri))
    # The index also lists predictions that were decided or invalidated after it was written.
    return (entry for entry in entries if stored.get_value(NamedNode(entry.iri), KG.evidence))


def read_pending_predictions(
    generation: Generation, task: str | None, min_confidence: float, max_confidence: float, limit: int
) -> list[PendingPrediction]:
    """Read the first `limit` predictions of `iter_pending_entries`, with their evidence."""
    stored = StoredPredictions(generation)
    entries = iter_pending_entries(generation, task, min_confidence, max_confidence)
    records: list[PendingPrediction] = []
    for _, iri, task_name in islice(entries, max(limit, 0)):
        subject, predicate, _ = stored.get_triple(node := NamedNode(iri))
        about = describe_subject(generation, subject, predicate)
        records.append({"task": task_name, "about": about, **stored.get_record(node)})
    return records


def read_decisions(generation: Generation, task: str | None = None) -> list[DecisionRecord]:
    """Read the decisions of `task` (None for all tasks), the newest first."""
    return [
        build_decision_record(generation, decision)
        for decision in reversed(sort_decisions(StoredDecisions(generation)))
        if not task or decision.task == get_task(task).name
    ]


def build_decision_record(generation: Generation, decision: Decision) -> DecisionRecord:
    """Convert `decision` to its JSON form, with display names from `generation`."""
    return {
        "decision": decision.node.value,
        "verdict": decision.verdict.value,
        "effect": decision.effect.value,
        "task": decision.task,
        "about": describe_subject(generation, decision.subject, decision.predicate),
        "subject": decision.subject.value,
        "predicate": decision.predicate.value,
        "object": decision.value.value,
        "value": decision.surface_form or get_term_name(generation, decision.value),
        "instead_of": decision.replaced_value.value if decision.replaced_value else None,
        "prediction": decision.prediction.value if decision.prediction else None,
        "method": decision.method,
        "confidence": decision.confidence,
        "time": decision.time,
        "decided_by": decision.decided_by,
    }


def get_term_name(generation: Generation, term: Term) -> str:
    """Return the display name of `term` if it is an IRI, and otherwise its lexical form."""
    return get_display_name(generation, term) if isinstance(term, NamedNode) else term.value


def describe_subject(generation: Generation, subject: Resource, predicate: NamedNode) -> str:
    """Describe the `subject` of a predicted triple: a step by its process model, and anything else by its id or name.

    A step's label is included unless `predicate` is the label itself.
    """
    if model := generation.get_fact_value(subject, KG.inProcess):
        label = predicate != KG.hasLabel and generation.get_fact_value(subject, KG.hasLabel)
        step = quote_name(get_term_name(generation, label)) if label else "a task"
        return f"{step} in {get_term_name(generation, model)}"
    return get_term_name(generation, generation.get_fact_value(subject, DCTERMS.identifier) or subject)
