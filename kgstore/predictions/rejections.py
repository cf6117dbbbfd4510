"""Filtering out of a ranking the triples that a reviewer has rejected."""

from collections import Counter
from collections.abc import Sequence

from kgstore.completion.prediction import Prediction, Slot
from kgstore.mapping.concept_values import to_stored_term
from kgstore.mapping.decisions import StoredDecisions
from kgstore.store import Generation
from kgstore.store.generation import Term


class RejectionFilter:
    """The rejections in `generation`, by slot. A slot of None stands for an input that is not stored, and has none."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._decisions = StoredDecisions(generation)
        self._has_decisions = bool(self._decisions)

    def get_rejected_values(self, slot: Slot | None) -> set[Term]:
        """Return the terms that were rejected for the missing end of `slot`."""
        if slot and self._has_decisions:
            return self._decisions.find_rejected_terms(slot.known, slot.predicate, slot.inverse)
        return set()

    def count_max_rejections(self, task: str) -> int:
        """Return the highest number of rejections in one slot of `task`: the extra depth that a ranking needs."""
        counts = Counter(
            (decision.subject, decision.predicate)
            for decision in self._decisions
            if decision.task == task and decision.rejected_value
        )
        return max(counts.values(), default=0)

    def filter_ranking(self, slot: Slot | None, predictions: Sequence[Prediction]) -> Sequence[Prediction]:
        """Return the `predictions` that were not rejected for `slot`."""
        if not slot or not (rejected_values := self.get_rejected_values(slot)):
            return predictions
        return [
            prediction
            for prediction in predictions
            if to_stored_term(self._generation, slot.predicate, prediction.term) not in rejected_values
        ]
