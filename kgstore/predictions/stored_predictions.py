"""Read access to the predictions that `complete` stored as RDF.

A prediction is a reified triple (`rdf:subject`, `rdf:predicate`, `rdf:object`) with a confidence and a rank. It links
to its evidence, which links to rules, and to the *run* that made it, which names the task and the model's settings.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NotRequired, TypedDict

from pyoxigraph import Literal, NamedNode, Quad, Triple

from kgstore.completion.prediction import Evidence, EvidenceRecord, Interval, Prediction, Rule, Slot
from kgstore.errors import StoreError
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.iris import parse_user_iri
from kgstore.mapping.joins.same_items import find_same_items
from kgstore.mapping.vocabulary import ARCHIVED_PREDICTIONS_GRAPH, KG, PREDICTIONS_GRAPH, PROV, RDF, RDFS, SH
from kgstore.store import Generation
from kgstore.store.generation import Resource, Term

PREDICTION_GRAPHS = (PREDICTIONS_GRAPH, ARCHIVED_PREDICTIONS_GRAPH)

# Any other property of an evidence node is one of `Evidence.details`.
_EVIDENCE_PROPERTIES = (RDF.type, RDFS.comment, KG.rule, KG.strongestRule, KG.grounding, KG.precedent)


class StoredPredictionRecord(TypedDict):
    """The JSON form of a stored prediction."""

    prediction: str  # its IRI
    subject: str
    predicate: str
    object: str
    value: str  # the display name of the object
    confidence: float
    calibrated: bool
    rank: int
    run: str
    evidence: EvidenceRecord
    lower_bound: NotRequired[float]  # of a predicted number
    upper_bound: NotRequired[float]


class StoredPredictions:
    """A view of one of the `PREDICTION_GRAPHS` in `generation`.

    The generic accessors return untyped terms, because the kind of term depends on the predicate.
    """

    def __init__(self, generation: Generation, graph: NamedNode = PREDICTIONS_GRAPH) -> None:
        self._generation = generation
        self.graph = graph

    def match_quads(
        self, subject: Any = None, predicate: NamedNode | None = None, value: Term | Triple | None = None
    ) -> Iterator[Quad]:
        """Yield the quads that match a triple pattern, in which None is a wildcard."""
        return self._generation.rdf.quads_for_pattern(subject, predicate, value, self.graph)

    def get_subjects(self, predicate: NamedNode, value: Term | Triple | None) -> list[Any]:
        """Return the nodes whose property `predicate` has `value`."""
        return [quad.subject for quad in self.match_quads(None, predicate, value)]

    def get_values(self, subject: Term, predicate: NamedNode) -> list[Any]:
        """Return all values of the property `predicate` of `subject`."""
        return [quad.object for quad in self.match_quads(subject, predicate)]

    def get_value(self, subject: Term, predicate: NamedNode) -> Any:
        """Return one value of the property `predicate` of `subject`, or None."""
        return next((quad.object for quad in self.match_quads(subject, predicate)), None)

    def get_run_value(self, prediction: NamedNode, predicate: NamedNode) -> str:
        """Return the lexical value of the property `predicate` of the run that made `prediction`."""
        # A run stays in the predictions graph when its predictions are archived.
        run = self.get_value(prediction, PROV.wasGeneratedBy)
        return StoredPredictions(self._generation).get_value(run, predicate).value

    def get_triple(self, prediction: NamedNode) -> tuple[Resource, NamedNode, Term]:
        """Return the triple that `prediction` proposes."""
        return (
            self.get_value(prediction, RDF.subject),
            self.get_value(prediction, RDF.predicate),
            self.get_value(prediction, RDF.object),
        )

    def get_confidence(self, prediction: NamedNode) -> float:
        """Return the confidence of `prediction`, in [0, 1]."""
        return float(self.get_value(prediction, KG.confidence).value)

    def is_calibrated(self, prediction: NamedNode) -> bool:
        """Return False if `prediction`, or its whole run, had too little data for calibration."""
        return (
            self.get_value(prediction, KG.calibrated) is None
            and self.get_run_value(prediction, KG.calibrated) == "true"
        )

    def get_interval(self, prediction: NamedNode) -> Interval | None:
        """Return the median and the bounds of `prediction`, or None unless it predicts a number."""
        if self.get_value(prediction, KG.lowerBound) is None:
            return None
        properties = (RDF.object, KG.lowerBound, KG.upperBound)
        return Interval(*(float(self.get_value(prediction, name).value) for name in properties))

    def is_inferable(self, prediction: NamedNode) -> bool:
        """Return whether the run of `prediction` puts its triple into the inferred graph."""
        run = self.get_value(prediction, PROV.wasGeneratedBy)
        has_target_precision = StoredPredictions(self._generation).get_value(run, KG.targetPrecision) is not None
        return (
            self.get_confidence(prediction) >= float(self.get_run_value(prediction, KG.threshold))
            and self.get_interval(prediction) is None
            and (not has_target_precision or self.is_calibrated(prediction))
        )

    def get_groundings(self, prediction: NamedNode) -> list[NamedNode]:
        """Return the resources that match the rules in the evidence of `prediction`."""
        return self.get_values(self.get_value(prediction, KG.evidence), KG.grounding)

    def find_in_slot(self, known: Term, predicate: NamedNode, inverse: bool = False) -> list[NamedNode]:
        """Return the predictions of `predicate` whose subject is `known`, or whose object is if `inverse` is true."""
        predictions = self.get_subjects(RDF.object if inverse else RDF.subject, known)
        return [prediction for prediction in predictions if self.get_value(prediction, RDF.predicate) == predicate]

    def get_ranking(self, slot: Slot) -> list[Prediction]:
        """Return the stored predictions for `slot` as a ranking, best first."""
        ranking = []
        for node in self.find_in_slot(slot.known, slot.predicate, slot.inverse):
            term = self.get_value(node, RDF.subject if slot.inverse else RDF.object)
            name = term.value if isinstance(term, Literal) else get_display_name(self._generation, term)
            confidence, explain = self.get_confidence(node), partial(self.get_evidence, node)
            ranking.append(
                Prediction(name, term, confidence, explain, self.is_calibrated(node), self.get_interval(node))
            )
        return sorted(ranking, key=lambda prediction: (-prediction.confidence, prediction.value))

    def get_evidence(self, prediction: NamedNode) -> Evidence:
        """Read the evidence of `prediction`. The strongest rule comes first, and the others are sorted by IRI."""
        node = self.get_value(prediction, KG.evidence)
        strongest_rule = self.get_value(node, KG.strongestRule)
        rules = sorted(self.get_values(node, KG.rule), key=lambda rule: (rule != strongest_rule, rule.value))
        return Evidence(
            self.get_value(node, RDFS.comment).value,
            tuple(map(self.get_rule, rules)),
            tuple(sorted(term.value for term in self.get_values(node, KG.grounding))),
            tuple(sorted(term.value for term in self.get_values(node, KG.precedent))),
            tuple(
                (quad.predicate, quad.object)  # type: ignore[misc]
                for quad in self.match_quads(node)
                if quad.predicate not in _EVIDENCE_PROPERTIES
            ),
        )

    def get_rule(self, node: NamedNode) -> Rule:
        """Read the rule with the IRI `node`."""
        text, sparql, support, body_count, count_sparql = (
            (literal := self.get_value(node, predicate)) and literal.value
            for predicate in (RDFS.label, SH.construct, KG.support, KG.bodyCount, KG.countQuery)
        )
        return Rule(text, sparql, int(support), int(body_count), count_sparql)

    def get_record(self, prediction: NamedNode) -> StoredPredictionRecord:
        """Return `prediction` with its evidence, as JSON."""
        subject, predicate, value = self.get_triple(prediction)
        record: StoredPredictionRecord = {
            "prediction": prediction.value,
            "subject": subject.value,
            "predicate": predicate.value,
            "object": value.value,
            "value": get_display_name(self._generation, value) if isinstance(value, NamedNode) else value.value,
            "confidence": self.get_confidence(prediction),
            "calibrated": self.is_calibrated(prediction),
            "rank": int(self.get_value(prediction, KG.rank).value),
            "run": self.get_value(prediction, PROV.wasGeneratedBy).value,
            "evidence": self.get_evidence(prediction).as_json(),
        }
        if interval := self.get_interval(prediction):
            record["lower_bound"], record["upper_bound"] = interval.lower_bound, interval.upper_bound
        return record

    def explain_resource(self, iri: str) -> list[StoredPredictionRecord]:
        """Return the prediction with this `iri`, or else those about the resource `iri`, by predicate and best first.

        A ticket and its case count as one resource. Raise StoreError if there are none.
        """
        resource = parse_user_iri(iri)
        if self.get_value(resource, KG.evidence):
            nodes = [resource]
        else:
            items = find_same_items(self._generation, resource)
            nodes = [node for item in items for node in self.get_subjects(RDF.subject, item)]
            nodes = nodes or self.get_subjects(RDF.object, resource)
        if not nodes:
            raise StoreError(
                f"No prediction about {resource} is stored. Run 'kgstore complete' to store predictions."
                if self._generation.has_fact(resource)
                else f"The store knows nothing of {resource}: no fact or prediction is about it."
            )
        return sorted(
            map(self.get_record, nodes), key=lambda record: (record["predicate"], -record["confidence"], record["rank"])
        )


def locate_prediction(generation: Generation, prediction: NamedNode) -> StoredPredictions | None:
    """Return the view of the graph that holds `prediction`, which may be archived, or None if it is not stored."""
    views = (StoredPredictions(generation, graph) for graph in PREDICTION_GRAPHS)
    return next((view for view in views if view.get_value(prediction, KG.evidence)), None)
