"""The page of a case (one trace of an event log): its timeline, its automated steps, and its alignment with a model.

A *connector* is an integration that can automate consecutive steps of a recorded case. An *alignment* pairs the steps
of a case with those of a run of a process model.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from pyoxigraph import NamedNode

from kgstore.jobs.pages.display_names import DisplayName, NameResolver
from kgstore.jobs.pages.page import Page, ResourceContext
from kgstore.mapping.attributes import parse_attribute_name
from kgstore.mapping.iris import parse_user_iri
from kgstore.mapping.ntriples import parse_value
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE
lazy from kgstore.mining.conformance import ConformanceChecker

_STEPS_PER_PAGE = 100
_MAX_DESCRIPTION_LENGTH = 300


class Automation(NamedTuple):
    """The connector that automates a step, or is predicted to."""

    connector: str
    prediction_iri: str | None = None  # None if the log states the connector
    confidence: float = 1.0
    is_calibrated: bool = True


class Step(NamedTuple):
    """One event of the timeline."""

    name: DisplayName
    position: str
    time: datetime | None
    resource: str  # who performed it
    description: str
    automation: Automation | None


class AlignmentView(NamedTuple):
    """An alignment of a case with `model`."""

    model: DisplayName
    fitness: float | None = None  # in [0, 1]; None if the model has no complete run
    moves: Sequence[Mapping[str, object]] = ()  # each with the keys "move" and "activity"


def build_case_page(context: ResourceContext) -> Page:
    """Build the page of the case `context.resource`. The parameter `model` selects a model to align it with."""
    predictions, case, names = StoredPredictions(context.worker.snapshot), context.resource, context.names
    automation_by_event: dict[object, Automation] = {}
    stored_alignment = None
    # In ascending confidence, so that the most confident prediction overwrites the others.
    for prediction in sorted(predictions.find_in_slot(case, KG.automatedBy), key=predictions.get_confidence):
        evidence = predictions.get_value(prediction, KG.evidence)
        connector = names.get_name(predictions.get_value(prediction, RDF.object)).text
        automation = Automation(
            connector, prediction.value, predictions.get_confidence(prediction), predictions.is_calibrated(prediction)
        )
        automation_by_event |= dict.fromkeys(predictions.get_values(evidence, KG.stretchStep), automation)
        stored_alignment = read_stored_alignment(predictions, names, evidence) or stored_alignment
    rows = context.source.run_select(f"""SELECT ?event {{
        ?event {KG.inCase} {case} LATERAL {{ ?event {KG.position} ?position }} }}
        ORDER BY ?position LIMIT {_STEPS_PER_PAGE + 1} OFFSET {(context.page_number - 1) * _STEPS_PER_PAGE}""")
    events = [row["event"] for row in rows]
    steps = [_build_step(context, event, automation_by_event.get(event)) for event in events[:_STEPS_PER_PAGE]]
    log = context.source.get_fact_value(case, KG.inLog)
    model_quads = context.source.iter_facts(None, KG.discoveredFrom, log) if log else ()
    followed_model = context.source.get_fact_value(log, KG.followsModel) if isinstance(log, NamedNode) else None
    return Page(
        "case.html",
        {
            "log": log and names.get_name(log),
            "segments": [(key, list(group)) for key, group in groupby(steps, lambda step: step.automation)],
            "timeline": _compute_timeline(steps),
            "has_next_page": len(events) > _STEPS_PER_PAGE,
            "alignment": _compute_requested_alignment(context) or stored_alignment,
            "followed_model": followed_model and names.get_name(followed_model),
            "discovered_models": [names.get_name(quad.subject) for quad in model_quads],
        },
    )


def read_stored_alignment(
    predictions: StoredPredictions, names: NameResolver, evidence: NamedNode
) -> AlignmentView | None:
    """Return the alignment that the evidence node `evidence` holds, if any."""
    if not (moves := predictions.get_value(evidence, KG.moves)):
        return None
    model = names.get_name(predictions.get_value(evidence, KG.alignedWith))
    return AlignmentView(model, float(predictions.get_value(evidence, KG.fitness).value), json.loads(moves.value))


def _compute_requested_alignment(context: ResourceContext) -> AlignmentView | None:
    if not (model_iri := context.parameters.get("model")):
        return None
    model, worker = parse_user_iri(model_iri), context.worker
    checker = worker.get_or_compute(ConformanceChecker, lambda: ConformanceChecker(worker.snapshot))
    fitness, moves = checker.compute_moves(context.resource, model) or (None, [])
    return AlignmentView(context.names.get_name(model), fitness, moves)


def _build_step(context: ResourceContext, event: NamedNode, predicted_automation: Automation | None) -> Step:
    values = {
        parse_attribute_name(quad.predicate.value) or quad.predicate: quad.object
        for quad in context.source.iter_facts(event)
    }

    def get_text(key: str | NamedNode) -> str:
        return context.names.get_name(values[key]).text if key in values else ""

    time = parse_value(str(values[KG.time])) if KG.time in values else None
    return Step(
        DisplayName(get_text(KG.eventType), event.value, get_text(KG.lifecycle).lower().removeprefix("complete")),
        get_text(KG.position),
        time if isinstance(time, datetime) else None,
        get_text(KG.resource),
        " · ".join(filter(None, map(get_text, (DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE))))[:_MAX_DESCRIPTION_LENGTH],
        Automation(get_text(KG.connectorName)) if KG.connectorName in values else predicted_automation,
    )


def _compute_timeline(steps: list[Step]) -> list[tuple[float, Step]]:
    """Pair each step with its relative time in [0, 1]. Steps are evenly spaced if times are missing or all equal."""
    times = [to_epoch_seconds(step.time) for step in steps if step.time]
    if len(times) < len(steps) or len(set(times)) < 2:
        times = list(range(len(steps)))
    start, end = min(times, default=0), max(times, default=0)
    return [((time - start) / (end - start or 1), step) for time, step in zip(times, steps, strict=True)]
