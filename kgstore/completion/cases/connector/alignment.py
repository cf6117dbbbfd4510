"""The connector method `alignment`: rank connectors by how well a recording fits each one's process model.

Fani Sani, Nikraftar, Sroka and Burattin (2023), "Behavioral recommender system for process automation steps". The log
is projected on each connector, and a Petri net is discovered from each projection. A recording is aligned with every
net, and a softmax turns the fitness values into estimates.
"""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import override

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.calibration import calibrate_model
from kgstore.completion.cases.connector.method import (
    ConnectorEstimates,
    ConnectorMethod,
    Explainer,
)
from kgstore.completion.cases.connector.recordings import Projection, Recordings
from kgstore.completion.cases.layout import NET_LAYOUT
from kgstore.completion.cases.queries import get_event_iris
from kgstore.completion.fitted import Fitted, JsonObject
from kgstore.completion.prediction import Evidence
from kgstore.completion.spec import Settings
from kgstore.mapping import iris
from kgstore.mapping.models import mint_model_iri, serialize_model
from kgstore.mapping.ntriples import format_statements
from kgstore.mapping.vocabulary import KG
from kgstore.mining.alignment import Aligner, Alignment, MoveRecord, build_move_records
from kgstore.mining.discovery import discover_net
from kgstore.mining.net import PetriNet, Transition
from kgstore.mining.quality import ModelQuality, compute_model_quality
from kgstore.ml.logistic import compute_softmax_with_null
from kgstore.readers.event_logs.event_log import Case, Event
from kgstore.runtime.parallel import LocalMode, map_parallel
from kgstore.store import Source

_FOLD_COUNT = 5
_MAX_QUERIES_PER_FOLD = 100
_INVERSE_TEMPERATURE = 8.0
_NULL_FITNESS = 0.6  # the fitness of the softmax's class "no known connector"
_MOVE_DESCRIPTIONS = {"both": "in step", "log": "only in the case", "model": "only in the model"}
_MAX_DESCRIBED_MOVES = 40


class AlignmentMethod(ConnectorMethod):
    """Holds one Petri net for each connector, with its quality on the connector's recordings."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.aligners = [Aligner(_parse_net(record)) for record in fitted.meta["nets"]]
        self.qualities = [ModelQuality(*values) for values in fitted.meta["qualities"]]

    @classmethod
    @override
    def fit(cls, data: Recordings, settings: Settings) -> Fitted:
        logs = _group_traces(data.projections, len(data.connectors))
        aligners = [Aligner(discover_net(traces, settings["noise"])) for traces in logs]
        meta = {
            "nets": [NET_LAYOUT.to_stored(aligner.net) for aligner in aligners],
            "qualities": [list(quality) for quality in map(compute_model_quality, aligners, logs, strict=True)],
            "connectors": data.connectors,
            "base": data.base,
        }
        trials, unknown_trials = [], []
        for fitness, labels in _cross_validate(data, settings):
            trials.append(_to_estimates(fitness).to_trial(labels, data.connectors, 1 - data.unknown_rate))
            fitness[labels] = -np.inf  # the same recording, as if its connectors were unknown
            unknown_trials.append(_to_estimates(fitness).to_trial([], data.connectors, data.unknown_rate))
        return calibrate_model({}, trials, meta, unknown_trials)

    @override
    def estimate_connectors(self, case: Case) -> tuple[ConnectorEstimates, Explainer]:
        alignments = [aligner.align(_list_activities(case.events)) for aligner in self.aligners]
        fitness = np.array([alignment.fitness for alignment in alignments])
        return _to_estimates(fitness), partial(self._explain_connector, case, alignments)

    def serialize_nets(self) -> Iterator[str]:
        """Yield N-Triples that describe each connector's net as a process model, with its quality."""
        for connector, name in enumerate(self.connectors):
            model = self.aligners[connector].net.to_process_model(name)
            yield serialize_model(model, self.fitted.meta["base"], self._get_source(connector))
            statements = [(KG.modelOfConnector, self.get_term(connector)), *self.qualities[connector].to_statements()]
            yield format_statements(str(self._get_model_iri(connector)), statements)

    def _explain_connector(
        self, case: Case, alignments: list[Alignment], connector: int, _confidence: float
    ) -> Evidence:
        alignment, net, model_iri = alignments[connector], self.aligners[connector].net, self._get_model_iri(connector)
        get_node_iri = partial(iris.mint_part_iri, model_iri.value)
        moves = build_move_records(alignment, net, _list_activities(case.events), get_node_iri)
        fitness = ("" if alignment.is_optimal else "at least ") + f"{alignment.fitness:.2f}"
        matched_steps = [step for step, transition in alignment.moves if step is not None and transition is not None]
        return Evidence(
            f"The recording fits the model of “{self.connectors[connector]}” with fitness {fitness}. "
            + _describe_moves(moves),
            groundings=get_event_iris(case, matched_steps),
            details=(
                (KG.alignedWith, model_iri),
                (KG.fitness, Literal(round(alignment.fitness, 6))),
                (KG.alignmentCost, Literal(alignment.cost)),
                (KG.moves, Literal(json.dumps(moves))),
            ),
        )

    def _get_source(self, connector: int) -> Source:
        return Source("connector models", self.connectors[connector])

    def _get_model_iri(self, connector: int) -> NamedNode:
        return NamedNode(mint_model_iri(self.fitted.meta["base"], self._get_source(connector)))


def _parse_net(record: JsonObject) -> PetriNet:
    """Read a stored net, and restore the tuples that JSON turned into lists."""
    net = NET_LAYOUT.from_stored(PetriNet, record)
    transitions = tuple(
        Transition(node_id, name, tuple(inputs), tuple(outputs)) for node_id, name, inputs, outputs in net.transitions
    )
    return PetriNet(net.place_count, transitions, tuple(net.initial_marking), tuple(net.final_marking))


def _list_activities(events: Sequence[Event]) -> list[str]:
    return [event.activity for event in events]


def _group_traces(projections: Sequence[Projection], connector_count: int) -> list[list[list[str]]]:
    """Return the traces of `projections` for each connector."""
    return [
        [_list_activities(projection.events) for projection in projections if projection.connector == connector]
        for connector in range(connector_count)
    ]


def _to_estimates(fitness: np.ndarray) -> ConnectorEstimates:
    return ConnectorEstimates(compute_softmax_with_null(_INVERSE_TEMPERATURE * (fitness - _NULL_FITNESS)))


def _cross_validate(data: Recordings, settings: Settings) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Yield a held-out recording's fitness with each net that was discovered without its fold, and its labels."""
    shuffled_cases = np.random.default_rng(settings["seed"]).permutation(len(data.cases)).tolist()

    def align_fold(fold: int) -> list[tuple[np.ndarray, list[int]]]:
        results, held_out = [], set(shuffled_cases[fold::_FOLD_COUNT])
        training_projections = [projection for projection in data.projections if projection.case_index not in held_out]
        logs = _group_traces(training_projections, len(data.connectors))
        aligners = [Aligner(discover_net(traces, settings["noise"])) if traces else None for traces in logs]
        for case_index in shuffled_cases[fold::_FOLD_COUNT][:_MAX_QUERIES_PER_FOLD]:
            labels = [projection.connector for projection in data.projections if projection.case_index == case_index]
            if any(aligners[label] for label in labels) and data.cases[case_index].iri not in data.reviewed_iris:
                trace = _list_activities(data.cases[case_index].events)
                fitness = [aligner.align(trace).fitness if aligner else -np.inf for aligner in aligners]
                results.append((np.array(fitness), labels))
        return results

    return chain.from_iterable(map_parallel(align_fold, range(_FOLD_COUNT), LocalMode.FORK_AFTER_WARM_UP))


def _describe_moves(moves: Sequence[MoveRecord]) -> str:
    description = "; ".join(
        f"{_MOVE_DESCRIPTIONS[kind]}: " + ", ".join(f"“{move['activity']}”" for move in group)
        for kind, group in groupby(moves[:_MAX_DESCRIBED_MOVES], lambda move: move["move"])
    )
    omitted_count = len(moves) - _MAX_DESCRIBED_MOVES
    return f"Move by move, {description}" + (f"; and {omitted_count:,} more moves." if omitted_count > 0 else ".")
