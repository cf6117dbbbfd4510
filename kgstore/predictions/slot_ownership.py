"""Slot ownership, which gives each slot one ranking although several tasks can rank it.

A trained task *owns* the slots of its predicates. No other task stores predictions for them, in whichever order the
tasks are trained and completed.
"""

from collections.abc import Iterable, Iterator, Mapping

from pyoxigraph import NamedNode

from kgstore.completion.prediction import RankedSlot
from kgstore.completion.registry import TASKS, has_required_class
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.invalidation import drop_predictions
from kgstore.predictions.model_store import ModelCard, find_card
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.store import Generation, Transaction
from kgstore.store.generation import Term


class SlotOwnership:
    """The owners of the slots in `generation`, as `task` sees them. `new_cards` replace the stored cards."""

    def __init__(self, generation: Generation, task: str, new_cards: Iterable[ModelCard] = ()) -> None:
        self._generation = generation
        cards = {name: card for name in TASKS if (card := find_card(generation, name))}
        cards |= {card.task: card for card in new_cards}
        owners: dict[str, str] = {}
        for name, spec in TASKS.items():
            for predicate in spec.predicates if name in cards else ():
                owners.setdefault(predicate.value, name)
        for name, card in cards.items():
            for iri in card.predicates:
                owners.setdefault(iri, name)
        self.own_predicates = [NamedNode(iri) for iri, owner in owners.items() if owner == task]
        self._other_owners = {iri: owner for iri, owner in owners.items() if owner != task}
        self.ceded_predicates: dict[str, str] = {}  # the owner of each predicate that `filter_slots` has filtered

    def get_other_owners(self, predicate_iris: Iterable[str]) -> Mapping[str, str]:
        """Return the owner of each of `predicate_iris` that belongs to another task."""
        return {iri: self._other_owners[iri] for iri in predicate_iris if iri in self._other_owners}

    def filter_slots(self, rankings: Iterable[RankedSlot]) -> Iterator[RankedSlot]:
        """Yield `rankings` without the predictions whose subject and predicate are a slot of another task."""
        for slot, predictions in rankings:
            if owner := self._other_owners.get(slot.predicate.value):
                self.ceded_predicates[slot.predicate.value] = owner
                predictions = [
                    prediction
                    for prediction in predictions
                    if not self.is_owned_by(owner, prediction.term if slot.inverse else slot.known, slot.predicate)
                ]
            yield slot, predictions

    def is_owned_by(self, owner: str, subject: Term, predicate: NamedNode) -> bool:
        """Return whether the task `owner`, which owns `predicate`, applies to `subject`."""
        return has_required_class(self._generation, TASKS[owner], subject, predicate)


def drop_competing_predictions(transaction: Transaction, card: ModelCard) -> None:
    """Delete the predictions of other tasks for the slots that the model of `card`, not yet saved, will own."""
    old_card = find_card(transaction, card.task)
    if old_card and old_card.predicates == card.predicates:
        return
    ownership, stored = SlotOwnership(transaction, card.task, [card]), StoredPredictions(transaction)
    competing = [
        prediction
        for predicate in ownership.own_predicates
        for prediction in stored.get_subjects(RDF.predicate, predicate)
        if stored.get_run_value(prediction, KG.task) != card.task
        and ownership.is_owned_by(card.task, stored.get_value(prediction, RDF.subject), predicate)
    ]
    drop_predictions(transaction, competing)
