"""Completing a graph: selecting the slots that have gaps, and filling them.

A *slot* is an entity and a *step*, which is a relation with a direction.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.links.explanation import format_coverage
from kgstore.completion.links.gaps import ANY_VALUE
from kgstore.completion.links.method import LinkMethod
from kgstore.completion.links.pu_learning import MAX_POOLING_FACTOR
from kgstore.completion.parallel_ranking import ALL_EVIDENCE, BATCH_SIZE, PortableRanking
from kgstore.completion.prediction import Evidence, Prediction, Slot
from kgstore.mapping.vocabulary import KG, OWL
from kgstore.runtime.parallel import LocalMode, map_parallel
from kgstore.runtime.progress import track_progress

_MIN_STORED_CONFIDENCE = 0.02  # for a value of an empty slot
_HIGH_CONFIDENCE = 0.5  # the minimum for a further value of a non-empty slot

logger = logging.getLogger(__name__)


class CandidateSlot(NamedTuple):
    """A slot that may lack a value."""

    entity: int
    step: int


class _SlotPredictions(NamedTuple):
    values: list[int]  # the entity id of each of `predicted`
    predicted: PortableRanking
    entailed: PortableRanking


def find_candidate_slots(
    method: LinkMethod, steps: Sequence[int], entity_mask: np.ndarray, max_slots: int
) -> list[CandidateSlot]:
    """Return up to `max_slots` slots of `steps` that most probably lack a value, for entities in `entity_mask`."""
    gaps = method.gaps
    is_selected = np.isin(gaps.slot_keys >> 32, steps) & entity_mask[gaps.slot_keys & 0xFFFFFFFF]
    is_selected &= (gaps.values == ANY_VALUE) | (MAX_POOLING_FACTOR * gaps.probabilities >= _HIGH_CONFIDENCE)
    keys = gaps.slot_keys[is_selected][np.argsort(-gaps.probabilities[is_selected], kind="stable")]
    slots = [CandidateSlot(key & 0xFFFFFFFF, key >> 32) for key in dict.fromkeys(keys.tolist())]
    if len(slots) > max_slots:
        message = "Found %s gaps, and completing only the %s most probable. Raise --max-gaps to complete more."
        logger.warning(message, f"{len(slots):,}", f"{max_slots:,}")
    # A triple that is predicted from both ends keeps its first confidence. The end with fewer values is more reliable.
    get_mean_cardinality = method.cardinality.get_mean_cardinality
    return sorted(slots[:max_slots], key=lambda slot: (get_mean_cardinality(slot.step), slot.step, slot.entity))


def fill_slots(method: LinkMethod, slots: Sequence[CandidateSlot], top: int) -> Iterator[tuple[Slot, list[Prediction]]]:
    """Yield each of `slots` with its predictions: up to `top` predicted values, then up to `top` entailed ones.

    A confidence is the probability that the triple is true, without the assumption that the slot lacks a value.
    """
    index = method.index
    functional_values: dict[tuple[int, int], int] = {}

    def reserve_functional_slots(entity: int, step: int, value: int) -> bool:
        """Reserve the link's functional slots. Return False if another confident prediction already has one."""
        return all(
            functional_values.setdefault((source, direction), target) == target
            for source, direction, target in ((entity, step, value), (value, step ^ 1, entity))
            if method.constraints.is_functional(direction)
        )

    def fill_batch(batch: Sequence[CandidateSlot]) -> list[_SlotPredictions]:
        return [_fill_slot(method, slot, top) for slot in batch]

    batches = map_parallel(fill_batch, batched(slots, BATCH_SIZE, strict=False), LocalMode.FORK_AFTER_WARM_UP)
    results = track_progress(chain.from_iterable(batches), "Predicting links", "gaps", len(slots))
    for (entity, step), (values, predicted, entailed) in zip(slots, results, strict=True):
        predictions = [
            prediction
            for prediction, value in zip(predicted.bind_method(method), values, strict=True)
            if prediction.confidence < _HIGH_CONFIDENCE or reserve_functional_slots(entity, step, value)
        ]
        slot = Slot(NamedNode(index.names[entity]), NamedNode(index.relations[step >> 1]), bool(step & 1))
        yield slot, [*predictions, *entailed.bind_method(method)]


def iter_identity_slots(
    method: LinkMethod, entity_mask: np.ndarray, top: int, max_slots: int
) -> Iterator[tuple[Slot, list[Prediction]]]:
    """Yield up to `max_slots` entities in `entity_mask` as slots of owl:sameAs, each with up to `top` proposals."""
    for entity in [entity for entity in method.identity.get_subjects() if entity_mask[entity]][:max_slots]:
        yield Slot(method.index.get_term(entity), OWL.sameAs), method.identity.rank(entity, as_subject_only=True)[:top]


def _fill_slot(method: LinkMethod, slot: CandidateSlot, top: int) -> _SlotPredictions:
    entity, step = slot
    entailed, ranking = method.rank_entailed(entity, step), method.rank_unconditionally(entity, step, top)
    is_empty = not method.index.get_degrees(step)[entity] and not entailed
    ranking = ranking[ranking.confidences >= (_MIN_STORED_CONFIDENCE if is_empty else _HIGH_CONFIDENCE)]
    predictions = [
        replace(prediction, explain=partial(_extend_evidence, method, slot, prediction)) for prediction in ranking
    ]
    entailed_predictions = list(entailed[:top]) if entailed and method.prefers_entailed(entity, step) else []
    return _SlotPredictions(
        ranking.entities.tolist(),
        PortableRanking(predictions, ALL_EVIDENCE),
        PortableRanking(entailed_predictions, ALL_EVIDENCE),
    )


def _extend_evidence(method: LinkMethod, slot: CandidateSlot, prediction: Prediction) -> Evidence:
    """Return the evidence of `prediction` with the estimated missing share and, for an expected value, the coverage."""
    evidence, gaps, rows = prediction.evidence, method.gaps, method.gaps.find_rows(*slot)
    sentences = [evidence.sentence]
    if gaps.values[rows][0] == ANY_VALUE:
        sentences.append(format_coverage(method.index, method.cardinality, *slot))
    share = float(gaps.missing_shares[rows][gaps.probabilities[rows].argmax()])
    details = (*evidence.details, (KG.missingShare, Literal(round(share, 3))))
    return replace(evidence, sentence=" ".join(sentences), details=details)
