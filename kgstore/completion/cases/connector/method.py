"""The base class of the connector methods: ranking, calibration, and the shortlist of connectors to show."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.cases.connector.recordings import Recordings
from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import Method
from kgstore.errors import InputError
from kgstore.mapping import iris
from kgstore.mapping.vocabulary import KG
from kgstore.readers.event_logs.event_log import Case

MAX_STEPS = 20_000
MULTI_LABEL_GROUP = "several"  # the calibration group of recordings that seem to involve several connectors

_MIN_SHORTLIST_CONFIDENCE = 0.1  # a missing suggestion costs the user about ten times as much as a wrong one
_TRIAL_DEPTH = 10

type Explainer = Callable[[int, float], Evidence]  # takes a connector and its confidence


class ConnectorEstimates(NamedTuple):
    """The uncalibrated probability of each connector for one recording, and the recording's calibration group."""

    values: np.ndarray
    calibration_group: str = ""

    @property
    def order(self) -> np.ndarray:
        """The connectors, best first. Ties are in the order of their names."""
        return np.argsort(-self.values, kind="stable")

    def to_trial(self, correct_connectors: Sequence[int], names: Sequence[str], weight: float) -> Trial:
        """Return the calibration trial of a held-out recording whose labels are `correct_connectors` among `names`."""
        order = self.order[:_TRIAL_DEPTH]
        answer = names[correct_connectors[0]] if correct_connectors else None
        return Trial(
            self.values[order], np.isin(order, correct_connectors), self.calibration_group, weight, answer=answer
        )


class ConnectorMethod(Method[Recordings, Case]):
    """A method that estimates a probability for every connector. Its note `show` is the length of the shortlist.

    `fitted.meta` must have "connectors" (their names), "base" (the store's base IRI) and "calibration".
    """

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.connectors: list[str] = fitted.meta["connectors"]
        self._calibration = Calibration(fitted.meta["calibration"])

    @abstractmethod
    def estimate_connectors(self, case: Case) -> tuple[ConnectorEstimates, Explainer]:
        """Return the estimates for the recording `case`, and a function that builds the evidence for a connector."""

    @override
    def rank(self, query: Case, top: int) -> list[Prediction]:
        if not 0 < len(query.events) <= MAX_STEPS:
            raise InputError(f"a recording must have from 1 to {MAX_STEPS:,} steps; this has {len(query.events):,}")
        estimates, explain = self.estimate_connectors(query)
        confidences = self.compute_confidences(estimates).tolist()

        def build_evidence(connector: int) -> Evidence:
            evidence = explain(connector, confidences[connector])
            is_shortlisted = confidences[connector] >= _MIN_SHORTLIST_CONFIDENCE
            return replace(evidence, details=(*evidence.details, (KG.shortlisted, Literal(is_shortlisted))))

        return [
            Prediction(self.connectors[index], self.get_term(index), confidences[index], partial(build_evidence, index))
            for index in estimates.order[:top].tolist()
        ]

    @override
    def get_notes(self, query: Case) -> dict[str, object]:
        return {"show": self.count_shortlisted(self.estimate_connectors(query)[0])}

    def count_shortlisted(self, estimates: ConnectorEstimates) -> int:
        """Count the connectors whose confidence is high enough to show them to the user."""
        return int((self.compute_confidences(estimates) >= _MIN_SHORTLIST_CONFIDENCE).sum())

    def compute_confidences(self, estimates: ConnectorEstimates) -> np.ndarray:
        """Calibrate `estimates`. The result is indexed by connector, and sums to at most 1 unless it is multi-label."""
        (values, group), order = estimates, estimates.order
        confidences = self._calibration.confidences(values[order], group, group != MULTI_LABEL_GROUP)
        return confidences[np.argsort(order)]

    def get_term(self, connector: int) -> NamedNode:
        """Return the IRI of the connector with the index `connector`."""
        return NamedNode(iris.mint_concept_iri(self.fitted.meta["base"], "connector", self.connectors[connector]))
