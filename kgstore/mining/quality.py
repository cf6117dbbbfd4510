"""The quality of a Petri net on a set of traces: its size, its fitness and its precision."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from pyoxigraph import Literal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from kgstore.mapping.ntriples import Statement
from kgstore.mapping.vocabulary import KG
from kgstore.mining.alignment import Aligner, Alignment

_SAMPLE_SIZE = 500  # traces
_LARGE_NET_SAMPLE_SIZE = 20  # for a net without a reachability graph, whose alignments are slow


class ModelQuality(NamedTuple):
    """The numbers of cases and of the net's elements, and two metrics in [0, 1]."""

    cases: int
    places: int
    arcs: int
    transitions: int
    activities: int  # the number of visible transitions
    fitness: float  # the mean over traces; a lower bound if a search reached its limit
    precision: float | None  # None for a net with too many markings

    def to_statements(self) -> list[Statement]:
        """Return each field as an RDF property with its value."""
        predicates = (
            KG.caseCount,
            KG.placeCount,
            KG.arcCount,
            KG.transitionCount,
            KG.activityCount,
            KG.fitness,
            KG.precision,
        )
        return [
            (predicate, None if value is None else Literal(value))
            for predicate, value in zip(predicates, self, strict=True)
        ]


def compute_model_quality(aligner: Aligner, traces: Sequence[Sequence[str]]) -> ModelQuality:
    """Measure the net of `aligner` on a fixed random sample of `traces`."""
    sample_size = _SAMPLE_SIZE if aligner.graph else _LARGE_NET_SAMPLE_SIZE
    sample = np.random.default_rng(0).permutation(len(traces))[:sample_size]
    variants = Counter(tuple(traces[index]) for index in sample)
    alignment_counts = [(aligner.align(variant), count) for variant, count in variants.items()]
    fitness = sum(alignment.fitness * count for alignment, count in alignment_counts) / len(sample)
    net = aligner.net
    return ModelQuality(
        cases=len(traces),
        places=net.place_count,
        arcs=net.arc_count,
        transitions=len(net.transitions),
        activities=sum(transition.name is not None for transition in net.transitions),
        fitness=round(fitness, 4),
        precision=_compute_precision(aligner, alignment_counts),
    )


def _compute_precision(aligner: Aligner, alignment_counts: list[tuple[Alignment, int]]) -> float | None:
    """Return the fraction of the activities that the net enables after each aligned prefix that some run executes.

    Adriansyah, Munoz-Gama, Carmona, van Dongen and van der Aalst (2015), "Measuring precision of modeled behavior".
    """
    graph = aligner.graph
    if graph is None:
        return None
    edge_codes = aligner.transition_codes[graph.edge_transitions]
    edge_sources = np.repeat(np.arange(graph.marking_count), np.diff(graph.edge_starts))
    is_silent = edge_codes < 0
    silent_edges = csr_array(
        (np.ones(is_silent.sum()), (edge_sources[is_silent], graph.edge_targets[is_silent])), (graph.marking_count,) * 2
    )
    is_enabled = np.zeros((graph.marking_count, aligner.transition_codes.max() + 1), bool)
    is_enabled[edge_sources[~is_silent], edge_codes[~is_silent]] = True

    @cache
    def find_enabled_activities(marking: int) -> list[int]:
        """Return the activities that are enabled in `marking`, or after any silent transitions from it."""
        reachable = breadth_first_order(silent_edges, marking, return_predecessors=False)
        return np.flatnonzero(is_enabled[reachable].any(axis=0)).tolist()

    trie: dict[tuple[int, int], int] = {}  # (prefix, next activity) -> longer prefix; the empty prefix is 0
    prefix_counts: Counter[int] = Counter()
    enabled_by_prefix = defaultdict(set)
    for alignment, count in alignment_counts:
        run = [int(aligner.transition_codes[fired]) for _, fired in alignment.moves if fired is not None]
        prefix = 0
        for code, marking in zip(run, [0, *alignment.markings] if alignment.markings else [], strict=False):
            prefix_counts[prefix] += count
            enabled_by_prefix[prefix].update(find_enabled_activities(marking))
            prefix = trie.setdefault((prefix, code), len(trie) + 1)
    enabled_count = sum(count * len(enabled_by_prefix[prefix]) for prefix, count in prefix_counts.items())
    return round(sum(prefix_counts[prefix] for prefix, _ in trie) / enabled_count, 4) if enabled_count else None
