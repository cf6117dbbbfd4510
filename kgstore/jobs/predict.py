"""Jobs that use fitted models: predicting for new inputs, explaining stored predictions, and warming up a worker.

A *task* is a kind of prediction, such as `activity`, and a *method* is an algorithm for it. A *slot* is a triple with
one end missing, for which a model ranks candidates.
"""

import json
from contextlib import suppress
from itertools import chain, islice
from typing import TypedDict

from kgstore.completion.prediction import Slot
from kgstore.completion.registry import TASKS
from kgstore.completion.spec import TaskSpec
from kgstore.errors import InputError, KgstoreError, NotFoundError, StoreError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.overview import ModelStatus, read_model_status
from kgstore.mapping.vocabulary import KG, PREDICTIONS_GRAPH, PROV, RDF
from kgstore.predictions.model_store import find_card
from kgstore.store import Generation
lazy from kgstore.mining.alignment import Aligner
lazy from kgstore.mining.net import PetriNet, Transition
lazy from kgstore.predictions.stored_predictions import StoredPredictionRecord, StoredPredictions

_WARM_UP_SLOT_COUNT = 8


class TaskDescription(TypedDict):
    """A task, with its available methods."""

    name: str
    summary: str
    methods: list[str]
    model: ModelStatus | None  # None if the task is not trained


def write_answers(
    context: WorkerContext, task: str, content: bytes, top: int, method: str | None, explain: bool, as_lines: bool
) -> None:
    """Predict the `top` candidates of `task` for each input in `content`, and write them to the job's output.

    `method` is None for the method that was trained last, and `explain` adds the evidence. The output is JSON Lines if
    `as_lines`, and otherwise `{"answers": [...]}`. An invalid input gets an "error", but raises if it is the only one.
    """
    answers = context.models.predict(task, content, top, method)
    first_answers = list(islice(answers, 2))
    if len(first_answers) == 1 and first_answers[0].error is not None:
        raise InputError(first_answers[0].error)
    records = (json.dumps(answer.as_json(explain)).encode() for answer in chain(first_answers, answers))
    if as_lines:
        context.output.writelines(record + b"\n" for record in records)
    else:
        context.output.write(b'{"answers": [')
        context.output.writelines(b",\n" + record if index else record for index, record in enumerate(records))
        context.output.write(b"]}\n")


def explain_stored_predictions(context: WorkerContext, iri: str) -> list[StoredPredictionRecord]:
    """Return the stored prediction `iri`, or all those about the resource `iri`. Raise `NotFoundError` for none."""
    try:
        return StoredPredictions(context.snapshot).explain_resource(iri)
    except StoreError as error:
        raise NotFoundError(str(error)) from None


def describe_tasks(context: WorkerContext) -> list[TaskDescription]:
    """Describe every registered task, and the fitted model that serves it."""
    return [
        {
            "name": spec.name,
            "summary": spec.summary,
            "methods": list(spec.methods),
            "model": read_model_status(context.snapshot, spec.name),
        }
        for spec in TASKS.values()
    ]


def warm_up_models(context: WorkerContext) -> None:
    """Open each fitted model and rank a few slots, so that no request waits for its libraries or compiled code."""
    snapshot = context.snapshot
    for spec in TASKS.values():
        if find_card(snapshot, spec.name):
            with suppress(KgstoreError):  # a request will get the same error, and report it
                context.models.get_model(spec)
                for slot in _sample_predicted_slots(snapshot, spec) or _sample_candidate_slots(snapshot, spec):
                    with suppress(InputError):
                        for prediction in context.models.rank_slot(slot, 1):
                            prediction.explain()
    if all(snapshot.has_fact(None, RDF.type, rdf_class) for rdf_class in (KG.Case, KG.ProcessModel)):
        # Conformance checking has no fitted model, but it has compiled code, which a one-transition net loads.
        Aligner(PetriNet(2, (Transition("step", "Step", (0,), (1,)),), (0,), (1,)))


def _sample_predicted_slots(generation: Generation, spec: TaskSpec) -> list[Slot]:
    """Return one slot for each of a few predicates with stored predictions, as they may take different code paths."""
    samples = generation.run_select(f"""SELECT (SAMPLE(?subject) AS ?sample) ?predicate {{
        SELECT * {{ GRAPH {PREDICTIONS_GRAPH} {{ ?run {KG.task} "{spec.name}"
            LATERAL {{ ?prediction {PROV.wasGeneratedBy} ?run }}
            LATERAL {{ ?prediction {RDF.subject} ?subject ; {RDF.predicate} ?predicate }} }} }} LIMIT 500
    }} GROUP BY ?predicate LIMIT {_WARM_UP_SLOT_COUNT}""")
    return [Slot(subject, predicate) for subject, predicate in samples]


def _sample_candidate_slots(generation: Generation, spec: TaskSpec) -> list[Slot]:
    """Return slots that the task of `spec` may accept, for a task that is trained but has no stored predictions."""
    if not spec.predicates:
        return [Slot(fact.subject, fact.predicate) for fact in islice(generation.iter_facts(), _WARM_UP_SLOT_COUNT)]  # type: ignore[arg-type]
    subjects = [
        fact.subject
        for rdf_class in (KG.Activity, KG.Case, KG.Ticket)
        for fact in islice(generation.iter_facts(None, RDF.type, rdf_class), 1)
    ]
    return [Slot(subject, predicate) for predicate in spec.predicates for subject in subjects]  # type: ignore[arg-type]
