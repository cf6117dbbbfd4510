"""Conformance checking: how well a case fits a stored process model, measured by aligning the two."""

from collections import Counter
from functools import lru_cache

from pyoxigraph import NamedNode

from kgstore.errors import InputError
from kgstore.mapping.graph_view import GraphView
from kgstore.mapping.stored_logs import iter_cases
from kgstore.mapping.stored_models import read_stored_model
from kgstore.mapping.vocabulary import KG
from kgstore.mining.activities import get_trace
from kgstore.mining.alignment import Aligner, Alignment, MoveRecord, build_move_records
from kgstore.mining.cases import resolve_case
from kgstore.mining.semantics import build_petri_net
from kgstore.readers.models.process_model import ProcessModel
from kgstore.store import Generation

_BULK_READ_THRESHOLD = 200  # the number of requested cases of one log at which all of its cases are read


class ConformanceChecker:
    """Align cases with the process models of `generation`, and cache recent models, traces and alignments.

    A `case` is the IRI of a stored case, or a literal with its events as JSON. A `model` is the IRI of a stored model.
    Any other term raises InputError.
    """

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._get_aligner = lru_cache(256)(self._build_aligner)
        self._get_trace = lru_cache(4096)(self._read_trace)
        self._align_trace = lru_cache(4096)(Aligner.align)
        self._request_counts: Counter[str] = Counter()  # by log IRI
        self._prefetched_traces: dict[str | None, tuple[str, ...]] = {}  # by case IRI

    def compute_fitness(self, case: object, model: object) -> float | None:
        """Return the fitness in [0, 1], or None if `model` has no complete run or the search reached its limit."""
        alignment = self._align_case(case, model)
        return round(alignment.fitness, 6) if alignment and alignment.is_optimal else None

    def compute_moves(self, case: object, model: NamedNode) -> tuple[float, list[MoveRecord]] | None:
        """Return the fitness and the moves of the alignment, or None if `model` has no complete run."""
        alignment, aligner = self._align_case(case, model), self._get_aligner(model)
        if alignment is None or aligner is None:
            return None
        return alignment.fitness, build_move_records(alignment, aligner.net, self._get_trace(case))

    def _align_case(self, case: object, model: object) -> Alignment | None:
        trace, aligner = self._get_trace(case), self._get_aligner(model)
        return self._align_trace(aligner, trace) if aligner else None

    def _read_trace(self, case: object) -> tuple[str, ...]:
        """Read the trace of `case`. After many requests for one log, read all of it in one much faster pass."""
        if isinstance(case, NamedNode):
            if case.value in self._prefetched_traces:
                return self._prefetched_traces[case.value]
            if log := self._generation.get_fact_value(case, KG.inLog):
                self._request_counts[log.value] += 1
                if self._request_counts[log.value] == _BULK_READ_THRESHOLD:
                    log_cases = iter_cases(self._generation, log.value, include_attributes=False)
                    self._prefetched_traces |= {log_case.iri: tuple(get_trace(log_case)) for log_case in log_cases}
        return tuple(get_trace(resolve_case(self._generation, case)))

    def _build_aligner(self, term: object) -> Aligner | None:
        if not isinstance(term, NamedNode) or not (model := self._read_model(term)).nodes:
            raise InputError(f"{term} is not a stored process model.")
        try:
            return Aligner(build_petri_net(model))
        except InputError:  # the model has no complete run
            return None

    def _read_model(self, iri: NamedNode) -> ProcessModel:
        """Read a model from the facts or, if the connector task discovered it, from that task's derived graph."""
        graphs = [quad.graph_name for quad in self._generation.rdf.quads_for_pattern(iri, KG.modelOfConnector, None)]
        return read_stored_model(GraphView(self._generation, graphs) if graphs else self._generation, iri)
