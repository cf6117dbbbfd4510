"""Calibration of the links that `complete` stores, on graphs with held-out triples and on complete graphs."""

from dataclasses import replace

import numpy as np

from benchmarks import inputs
from benchmarks.calibration import INFERENCE_THRESHOLD, record_bin_accuracies
from benchmarks.context import BenchmarkContext
from benchmarks.link_datasets import read_link_dataset
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.missing_slots import fill_slots, find_candidate_slots
from kgstore.completion.links.ranker import Ranker
from kgstore.completion.links.spec import LINK
from kgstore.mapping.vocabulary import RDFS
from kgstore.runtime.parallel import limit_cores

_PREDICTIONS_PER_SLOT = 10


def run_benchmarks(context: BenchmarkContext) -> None:
    """Run both studies on their real data sets."""
    datasets = (inputs.MANUFACTURING, inputs.TREE_2, inputs.CODEX, inputs.WN18RR)
    context.run_on_inputs(
        _evaluate_incomplete_graph, real_size=datasets, on_request=(inputs.TRAFFIC, inputs.TREE_3, inputs.TREE_5)
    )
    context.run_on_inputs(
        _evaluate_complete_graph, real_size=(inputs.TREE_2,), on_request=(inputs.TREE_3, inputs.TREE_5)
    )


def _evaluate_incomplete_graph(context: BenchmarkContext) -> None:
    """Count the validation and test triples as correct. A real graph lacks more, so its accuracy is a lower bound."""
    data, validation, test = read_link_dataset(context.dataset_directory)
    held_out = set(map(tuple, np.vstack([validation, test]).tolist()))
    missing_rate, confidences = _complete_graph(data)
    note = f"{len(held_out) / (len(held_out) + len(data.triples)):.2f} were held out"
    context.record_result("estimated share of missing triples", "", missing_rate, note=note)
    outcomes = [(confidence, triple in held_out) for triple, confidence in confidences.items()]
    record_bin_accuracies(context, "stored links", outcomes, (0.2, 0.5, 0.8))


def _evaluate_complete_graph(context: BenchmarkContext) -> None:
    """Train on all three splits of a synthetic graph, so that every prediction is a false positive."""
    data, validation, test = read_link_dataset(context.dataset_directory)
    triples = np.vstack([data.triples, validation, test])
    _, confidences = _complete_graph(replace(data, triples=triples))
    inferred_count = sum(confidence >= INFERENCE_THRESHOLD for confidence in confidences.values())
    context.record_result(
        "links inferred where none is missing", "", inferred_count, note=f"graph of {len(triples):,} triples"
    )


def _complete_graph(data: LinkData) -> tuple[float, dict[tuple[int, int, int], float]]:
    """Return the default method's estimate of the share of missing triples, and each predicted triple's confidence."""
    settings = LINK.resolve_settings({})
    method = Ranker(Ranker.fit(data, settings))
    # A step is a relation with a direction: 2 * relation, plus 1 for the inverse. A slot is an entity and a step.
    steps = [step for step in range(2 * len(data.relations)) if data.relations[step >> 1] != RDFS.subClassOf.value]
    slots = find_candidate_slots(method, steps, np.ones(len(data.entities) + 1, bool), settings["max_gaps"])
    predicted_triples = []
    with limit_cores(1):  # sending predictions between processes would compute their evidence
        for slot, (_, predictions) in zip(slots, fill_slots(method, slots, _PREDICTIONS_PER_SLOT), strict=True):
            relation, is_inverse = divmod(slot.step, 2)
            for prediction in predictions:
                candidate = method.index.get_entity_id(prediction.value)
                triple = (candidate, relation, slot.entity) if is_inverse else (slot.entity, relation, candidate)
                predicted_triples.append((triple, prediction.confidence))
    missing_rate = float(method.gaps.relation_rates[data.triples[:, 1]].mean())
    return missing_rate, dict(reversed(predicted_triples))  # a triple's first prediction is stored
