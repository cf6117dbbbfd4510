"""The task `similar`: a ticket's solved precedents (`kg:similarTo`) and open duplicates (`kg:possibleDuplicate`)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import override

from pyoxigraph import NamedNode

from kgstore.completion.prediction import Prediction, RankedSlot, Slot
from kgstore.completion.spec import Settings
from kgstore.completion.task import Example, Method
from kgstore.completion.tickets.history import History
from kgstore.completion.tickets.similar import SimilaritySearch, SolvedAndOpenSearch
from kgstore.completion.tickets.task import TicketTask
from kgstore.mapping.vocabulary import KG
from kgstore.ml.holdout import split_newest
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_table import read_tickets
from kgstore.store import Generation

_HOLDOUT_FRACTION = 0.2
_MAX_SIMILAR_EXAMPLES = 500

type _TicketMethod = Method[History, Ticket]


class SimilarTask(TicketTask):
    """Find the stored tickets that are similar to a ticket. An answer is a ticket's id."""

    predicate = KG.similarTo

    @override
    def _get_labels(self, history: History) -> Sequence[str | None]:
        return [ticket.id for ticket in history.tickets]

    @override
    def normalize_answer(self, value: str) -> str:
        return value

    @override
    def rank_slot(
        self, generation: Generation, method: _TicketMethod, slot: Slot, top: int, settings: Settings
    ) -> Sequence[Prediction]:
        method = separate_open_tickets(method)
        return split_ranking(method, super().rank_slot(generation, method, slot, top, settings)).get(slot.predicate, ())

    @override
    def rank_missing_slots(
        self, generation: Generation, data: History, method: _TicketMethod, top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        method = separate_open_tickets(method)
        for slot, ranking in super().rank_missing_slots(generation, data, method, top, settings):
            subject = NamedNode(slot.known.value)
            for predicate, predictions in split_ranking(method, ranking).items():
                new_predictions = [
                    item for item in predictions if not generation.has_fact(subject, predicate, item.term)
                ]
                yield Slot(subject, predicate), new_predictions

    @override
    def split_holdout(self, data: History, settings: Settings) -> tuple[History, list[Example[Ticket]]]:
        older, holdout = split_newest(data.tickets, int(len(data.tickets) * _HOLDOUT_FRACTION))
        return data.select_oldest(len(older)), _build_similar_examples(holdout, older)

    @override
    def read_examples(self, content: bytes, data: History, settings: Settings) -> list[Example[Ticket]]:
        return _build_similar_examples(read_tickets(content, settings["reading"]), data.tickets)


def _build_similar_examples(tickets: Sequence[Ticket], past_tickets: Sequence[Ticket]) -> list[Example[Ticket]]:
    """Build examples whose answers are the marked duplicates of `tickets` among `past_tickets`.

    If none is marked, use a sample of `tickets`, and accept any past ticket that has the same template.
    """
    past_ids = {ticket.id for ticket in past_tickets}
    ids_by_duplicate: dict[str, list[str]] = defaultdict(list)
    ids_by_template: dict[str | None, list[str]] = defaultdict(list)
    for ticket in past_tickets:
        ids_by_template[ticket.template].append(ticket.id)
        for duplicate_id in ticket.duplicates:
            ids_by_duplicate[duplicate_id].append(ticket.id)
    pairs = [(ticket, [*past_ids.intersection(ticket.duplicates), *ids_by_duplicate[ticket.id]]) for ticket in tickets]
    if not any(answers for _, answers in pairs):
        sample = tickets[:: len(tickets) // _MAX_SIMILAR_EXAMPLES + 1]
        pairs = [(ticket, ids_by_template[ticket.template]) for ticket in sample if ticket.template]
    return [Example(ticket, tuple(answers), ticket.iri or ticket.id) for ticket, answers in pairs if answers]


def separate_open_tickets(method: _TicketMethod) -> _TicketMethod:
    """Return the variant of `method` that ranks solved and open tickets apart. A plug-in's method is unchanged."""
    return SolvedAndOpenSearch(method.fitted) if type(method) is SimilaritySearch else method


def split_ranking(method: _TicketMethod | None, ranking: Sequence[Prediction]) -> dict[NamedNode, list[Prediction]]:
    """Group `ranking` by predicate. `method` made it, and is a result of `separate_open_tickets`."""
    return method.split_ranking(ranking) if isinstance(method, SolvedAndOpenSearch) else {KG.similarTo: list(ranking)}
