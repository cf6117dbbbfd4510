"""Stored predictions and review decisions as items of a page's lists, with display names in place of RDF terms.

A *slot* is a subject and a predicate. Its predictions are alternative objects for them.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from pyoxigraph import NamedNode

from kgstore.completion.prediction import Interval
from kgstore.jobs.pages.display_names import DisplayName, NameResolver
from kgstore.mapping.decisions import Decision
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store.generation import Generation, Resource

_MAX_PREDICTIONS_PER_SUBJECT = 200


class PredictionItem(NamedTuple):
    """A predicted triple with its confidence, and the sentence that explains it."""

    iri: str
    subject: DisplayName
    predicate: DisplayName
    value: DisplayName
    confidence: float
    is_calibrated: bool
    sentence: str
    interval: Interval | None  # of a predicted number


class DecisionItem(NamedTuple):
    """A reviewer's decision on a triple."""

    iri: str
    subject: DisplayName
    predicate: DisplayName
    value: DisplayName
    replaced_value: DisplayName | None  # the predicted value, if the decision is a correction
    prediction_iri: str | None  # None unless the prediction is still stored
    verdict: str
    effect: str
    time: str
    method: str | None
    confidence: float | None
    decided_by: str | None


def build_prediction_item(
    generation: Generation, names: NameResolver, node: Any, predictions: StoredPredictions | None = None
) -> PredictionItem:
    """Build the item of the prediction `node`. `predictions` is its graph; by default, that of pending predictions."""
    predictions = predictions or StoredPredictions(generation)
    values: dict[NamedNode, Any] = {quad.predicate: quad.object for quad in predictions.match_quads(node)}
    return PredictionItem(
        node.value,
        names.get_name(values[RDF.subject]),
        names.get_name(values[RDF.predicate]),
        names.get_name(values[RDF.object]),
        float(values[KG.confidence].value),
        predictions.is_calibrated(node),
        predictions.get_value(values[KG.evidence], RDFS.comment).value,
        predictions.get_interval(node) if KG.lowerBound in values else None,
    )


def group_predictions_by_slot(
    generation: Generation, names: NameResolver, subject: Resource
) -> list[list[PredictionItem]]:
    """Return the pending predictions about `subject`: one list for each predicate, the most confident first."""
    items_by_predicate = defaultdict(list)
    quads = StoredPredictions(generation).match_quads(None, RDF.subject, subject)
    for quad in islice(quads, _MAX_PREDICTIONS_PER_SUBJECT):
        item = build_prediction_item(generation, names, quad.subject)
        items_by_predicate[item.predicate].append(item)
    return [sort_by_confidence(items_by_predicate[predicate]) for predicate in sorted(items_by_predicate)]


def sort_by_confidence(items: Iterable[PredictionItem]) -> list[PredictionItem]:
    """Sort `items` by descending confidence, and ties by the value's text."""
    return sorted(items, key=lambda item: (-item.confidence, item.value.text))


def build_decision_item(generation: Generation, names: NameResolver, decision: Decision) -> DecisionItem:
    """Build the item of `decision`. A value that the facts do not describe is shown as text, without a link."""
    is_unlinked = (
        decision.surface_form and isinstance(decision.value, NamedNode) and not generation.has_fact(decision.value)
    )
    return DecisionItem(
        decision.node.value,
        names.get_name(decision.subject),
        names.get_name(decision.predicate),
        DisplayName(decision.surface_form or "") if is_unlinked else names.get_name(decision.value),
        decision.replaced_value and names.get_name(decision.replaced_value),
        node.value if isinstance(node := decision.prediction, NamedNode) and names.find_source(node) else None,
        decision.verdict.value,
        decision.effect.value,
        decision.time,
        decision.method,
        decision.confidence,
        decision.decided_by,
    )
