"""The task `next-event`: its training data, its queries, the cases that need predictions, and its evaluation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import override

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.cases.next_event.history import END_OF_CASE, CaseHistory, CaseQuery, build_case_history
from kgstore.completion.cases.next_event.profiles import build_question_profiles
from kgstore.completion.cases.queries import rank_case_slots, read_input_cases, sort_by_start_time
from kgstore.completion.drift import QuestionProfiles
from kgstore.completion.graph_features import LinkedGraph
from kgstore.completion.prediction import RankedSlot, Slot
from kgstore.completion.task import Example, Method, Question, Settings, Task
from kgstore.errors import InputError
from kgstore.mapping.fact_kinds import JOINS, PLAIN_RDF
from kgstore.mapping.logs import LOGS
from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.mapping.stored_tickets import read_effective_conditions, read_tickets_by_subject
from kgstore.mapping.vocabulary import KG
from kgstore.mining.activities import normalize_activity
from kgstore.mining.cases import resolve_case
from kgstore.ml.holdout import split_newest
from kgstore.readers.event_logs.cases import require_valid_cases
from kgstore.readers.event_logs.event_log import Case
from kgstore.readers.ticket_state import detect_state
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation

_MAX_EXAMPLES = 5000


class NextEventTask(Task[CaseHistory, CaseQuery]):
    """Predicts `kg:nextActivity` for each stored case that has not ended."""

    @override
    def has_facts(self, generation: Generation) -> bool:
        return generation.has_fact(None, KG.inCase)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> CaseHistory:
        with pause_garbage_collection():
            logs = {log: list(iter_cases(generation, log)) for log in list_log_iris(generation)}
        history = build_case_history(logs, settings["end_activity"] or (), generation.manifest.base)
        open_cases = (case for case in history.cases if not history.has_ended(case))
        history = replace(history, running_iris=_find_running_cases(generation, open_cases))
        graph = LinkedGraph.open(generation)
        may_have_links = PLAIN_RDF in generation.manifest.revisions or set(graph.get_input_kinds(LOGS)) - {LOGS, JOINS}
        return replace(history, graph=graph) if may_have_links else history

    @override
    def get_input_kinds(self, generation: Generation, data: CaseHistory, settings: Settings) -> Sequence[str]:
        return data.graph.get_input_kinds(LOGS) if data.graph.generation else (LOGS, JOINS)

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[CaseQuery]]:
        for case_id, case in read_input_cases(content, settings):
            yield Question(case_id, case if isinstance(case, InputError) else CaseQuery(case, settings["rank_end"]))

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> CaseQuery:
        case = resolve_case(generation, slot.get_subject())
        if case.iri is None:
            return CaseQuery(case, settings["rank_end"])
        log = generation.get_fact_value(NamedNode(case.iri), KG.inLog)
        return CaseQuery(
            case, settings["rank_end"], log.value if log else None, bool(_find_running_cases(generation, [case]))
        )

    @override
    def rank_missing_slots(
        self,
        generation: Generation,
        data: CaseHistory,
        method: Method[CaseHistory, CaseQuery],
        top: int,
        settings: Settings,
    ) -> Iterable[RankedSlot]:
        filled_subjects = {str(quad.subject) for quad in generation.iter_facts(None, KG.nextActivity)}
        cases = [case for case in data.cases if not data.has_ended(case) and f"<{case.iri}>" not in filled_subjects]
        queries = [
            CaseQuery(case, settings["rank_end"], data.log_iris[case.iri], case.iri in data.running_iris)
            for case in cases
        ]
        return rank_case_slots(
            method,
            track_progress(cases, "Predicting next events", "cases"),
            method.attach_graph(generation, queries),
            KG.nextActivity,
            top,
        )

    @override
    def get_question_profiles(self, generation: Generation, data: CaseHistory) -> QuestionProfiles:
        return build_question_profiles(data)

    @override
    def split_holdout(self, data: CaseHistory, settings: Settings) -> tuple[CaseHistory, list[Example[CaseQuery]]]:
        """Hold out the newest fifth of the cases."""
        training_cases, test_cases = split_newest(sort_by_start_time(data.cases), len(data.cases) // 5)
        return replace(data, cases=training_cases), _build_examples(test_cases, data, settings)

    @override
    def read_examples(self, content: bytes, data: CaseHistory, settings: Settings) -> list[Example[CaseQuery]]:
        return _build_examples(require_valid_cases(list(read_input_cases(content, settings))), data, settings)

    @override
    def get_possible_answers(self, data: CaseHistory) -> set[str]:
        return {END_OF_CASE} | {event.activity for case in data.cases for event in case.events}

    @override
    def normalize_answer(self, value: str) -> str:
        return normalize_activity(value)


def _find_running_cases(generation: Generation, cases: Iterable[Case]) -> frozenset[str]:
    """Return the IRIs of those of the stored `cases` that have a ticket whose state is open."""
    if not generation.has_fact(None, KG.hasCase):
        return frozenset()
    iris = [case.iri for case in cases if case.iri]
    links = [(iri, ticket) for iri in iris for ticket in generation.iter_subjects(KG.hasCase, NamedNode(iri))]
    tickets = read_tickets_by_subject(generation, [ticket for _, ticket in links])
    conditions = read_effective_conditions(generation)
    return frozenset(
        iri
        for (iri, _), ticket in zip(links, tickets, strict=True)
        if detect_state(ticket, conditions.get(ticket.collection, ())) is False
    )


def _build_examples(cases: Sequence[Case], history: CaseHistory, settings: Settings) -> list[Example[CaseQuery]]:
    """Build an example from each prefix of `cases` whose next outcome is known, or from a sample of the prefixes."""
    rank_end = settings["rank_end"]
    prefixes = [
        (case_index, length)
        for case_index, case in enumerate(cases)
        for length in range(1, len(case.events) + (rank_end and history.has_ended(case)))
    ]
    examples = []
    for index in np.sort(np.random.default_rng(settings["seed"]).permutation(len(prefixes))[:_MAX_EXAMPLES]):
        case_index, length = prefixes[index]
        case = cases[case_index]
        answer = case.events[length].activity if length < len(case.events) else END_OF_CASE
        query = CaseQuery(replace(case, events=case.events[:length]), rank_end, history.log_iris.get(case.iri))
        examples.append(Example(query, (answer,), str(case_index)))
    return examples
