"""The results of a method: predictions with their evidence, and the slots and answers that they belong to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, NotRequired, TypedDict, cast

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError
from kgstore.store.generation import Generation, Term

MAX_TOP = 100_000  # the most predictions that one input can request
UNCALIBRATED_NOTE = "The confidence is uncalibrated: there is too little data to check it against."


class RuleRecord(TypedDict):
    """The JSON form of a `Rule`."""

    text: str
    sparql: str
    support: int
    body_count: int
    count_sparql: str | None


class DetailRecord(TypedDict):
    """The JSON form of one of `Evidence.details`."""

    property: str
    value: str


class EvidenceRecord(TypedDict):
    """The JSON form of `Evidence`."""

    sentence: str
    rules: list[RuleRecord]
    groundings: list[str]
    precedents: list[str]
    details: NotRequired[list[DetailRecord]]


class PredictionRecord(TypedDict):
    """The JSON form of a `Prediction`. It has `iri` if the predicted term is an IRI other than `value`."""

    value: str | float  # a number if the prediction has bounds
    lower_bound: NotRequired[float]
    upper_bound: NotRequired[float]
    confidence: float
    calibrated: NotRequired[bool]  # present only if false
    iri: NotRequired[str]
    evidence: NotRequired[EvidenceRecord]


class AnswerRecord(TypedDict):
    """The JSON form of an `Answer`. The task's notes, such as `ended`, are further keys."""

    id: object
    predictions: list[PredictionRecord]
    calibrated: NotRequired[bool]  # present only if false, which it is if any prediction is uncalibrated
    error: NotRequired[str]


@dataclass(frozen=True)
class Rule:
    """An association rule, body ⇒ head, that a user can run and recount as SPARQL."""

    text: str  # the rule in English
    sparql: str  # a CONSTRUCT query that yields the predicted triple from the facts
    support: int  # the number of matches of the body for which the head is a fact
    body_count: int  # the number of matches of the body
    count_sparql: str | None = None  # a SELECT query that recounts both, as ?support and ?bodyCount

    def as_json(self) -> RuleRecord:
        """Return the JSON form."""
        return {
            "text": self.text,
            "sparql": self.sparql,
            "support": self.support,
            "body_count": self.body_count,
            "count_sparql": self.count_sparql,
        }


@dataclass(frozen=True)
class Evidence:
    """The explanation of one prediction."""

    sentence: str
    rules: tuple[Rule, ...] = ()  # strongest first
    groundings: tuple[str, ...] = ()  # IRIs of the stored resources that match the bodies of the rules
    precedents: tuple[str, ...] = ()  # IRIs of the similar models, cases, tickets or entities that raised the score
    details: tuple[tuple[NamedNode, Term], ...] = ()  # task-specific properties of the evidence, with their values

    def as_json(self) -> EvidenceRecord:
        """Return the JSON form."""
        record: EvidenceRecord = {
            "sentence": self.sentence,
            "rules": [rule.as_json() for rule in self.rules],
            "groundings": list(self.groundings),
            "precedents": list(self.precedents),
        }
        if self.details:
            record["details"] = [{"property": predicate.value, "value": term.value} for predicate, term in self.details]
        return record


class Interval(NamedTuple):
    """A predicted number with its prediction interval. The confidence of the prediction is the interval's coverage."""

    median: float
    lower_bound: float
    upper_bound: float


@dataclass(frozen=True)
class Prediction:
    """One candidate in a ranking. `explain` is a function because evidence is slow to compute and seldom read."""

    value: str  # the display form: a label, IRI, connector, template, class or ticket id
    term: Term  # the RDF term that completes the triple
    confidence: float  # the probability that the prediction is correct
    explain: Callable[[], Evidence] = field(repr=False, compare=False)
    calibrated: bool = True  # false if there was too little data to calibrate `confidence`
    interval: Interval | None = None  # set if the prediction is a number

    @cached_property
    def evidence(self) -> Evidence:
        """The result of `explain`, computed at the first access. Its sentence says if this is uncalibrated."""
        evidence = self.explain()
        if self.calibrated or UNCALIBRATED_NOTE in evidence.sentence:
            return evidence
        return replace(evidence, sentence=f"{evidence.sentence} {UNCALIBRATED_NOTE}")

    def as_json(self, explain: bool) -> PredictionRecord:
        """Return the JSON form, with the evidence if `explain` is true."""
        record: PredictionRecord = {"value": self.value, "confidence": round(self.confidence, 6)}
        if self.interval:
            record["value"], record["lower_bound"], record["upper_bound"] = map(float, self.interval)
        if not self.calibrated:
            record["calibrated"] = False
        if isinstance(self.term, NamedNode) and self.term.value != self.value:
            record["iri"] = self.term.value
        if explain:
            record["evidence"] = self.evidence.as_json()
        return record


@dataclass(frozen=True)
class Slot:
    """A triple whose object is missing or, if `inverse` is true, whose subject is missing."""

    known: Term  # the other end: a stored resource, or a literal that describes an input that is not stored
    predicate: NamedNode
    inverse: bool = False

    def get_subject(self) -> Term:
        """Return the known subject, for a task that predicts only objects. Raise InputError for an inverse slot."""
        if self.inverse:
            raise InputError(f"The subject of {self.predicate} cannot be predicted; ask for its object.")
        return self.known

    def is_empty(self, generation: Generation) -> bool:
        """Return whether the subject is a resource that has no value of the predicate in `generation`."""
        return not (self.inverse or isinstance(self.known, Literal) or generation.has_fact(self.known, self.predicate))


type RankedSlot = tuple[Slot, Sequence[Prediction]]


@dataclass(frozen=True)
class Answer:
    """The result of `predict` for one input: its ranking, or an error."""

    id: object
    predictions: Sequence[Prediction] = ()
    error: str | None = None
    notes: dict[str, object] = field(default_factory=dict)  # task-specific outputs beside the ranking

    def as_json(self, explain: bool) -> AnswerRecord:
        """Return the JSON form, with the evidence of each prediction if `explain` is true."""
        if self.error is not None:
            return cast(AnswerRecord, {"id": self.id, "predictions": [], "error": self.error, **self.notes})
        # A long ranking may have a method that serialises it without creating a `Prediction` for each candidate.
        serialize = None if explain else getattr(self.predictions, "as_json", None)
        predictions = serialize() if serialize else [prediction.as_json(explain) for prediction in self.predictions]
        caveat = {"calibrated": False} if any("calibrated" in record for record in predictions) else {}
        return cast(AnswerRecord, {"id": self.id, "predictions": predictions, **self.notes, **caveat})


def validate_top(top: int) -> None:
    """Raise InputError unless `top`, the requested number of predictions, is from 1 to `MAX_TOP`."""
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"top must be from 1 to {MAX_TOP:,}, got {top}.")
