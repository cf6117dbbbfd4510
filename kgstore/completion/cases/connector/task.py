"""The task `connector`: its training data, its queries, the recordings that need predictions, and its evaluation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import override

from pyoxigraph import BlankNode, NamedNode

from kgstore.completion.cases.connector.method import MAX_STEPS
from kgstore.completion.cases.connector.recordings import Recordings, find_blank_recordings, group_steps_by_connector
from kgstore.completion.cases.queries import rank_case_slots, read_input_cases, sort_by_start_time
from kgstore.completion.prediction import RankedSlot, Slot
from kgstore.completion.spec import Settings, get_derived_graph
from kgstore.completion.task import Example, Method, PlainValue, Question, Task
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.stored_logs import iter_cases, list_log_iris
from kgstore.mapping.vocabulary import KG
from kgstore.mining.cases import resolve_case
from kgstore.ml.holdout import split_newest
from kgstore.readers.event_logs.cases import require_valid_cases
from kgstore.readers.event_logs.event_log import WINDOW_ATTRIBUTE, Case
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation
from kgstore.store.generation import Resource
from kgstore.store.quad_block import QuadBlock

_LOG_SAMPLE_SIZE = 50  # cases


class ConnectorTask(Task[Recordings, Case]):
    """Predicts `kg:automatedBy` for each stored recording that has no connector."""

    @override
    def has_facts(self, generation: Generation) -> bool:
        return any(generation.has_fact(None, KG.inCase, subject) for subject in _iter_labelled_subjects(generation))

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> Recordings:
        """Read the logs that have connector labels, and the other logs that seem to hold desktop recordings."""
        labelled_subjects = set(_iter_labelled_subjects(generation))
        labelled_logs = {log.value for case in labelled_subjects if (log := generation.get_fact_value(case, KG.inLog))}
        read_log = partial(iter_cases, generation, include_attributes=False)
        logs = [list(read_log(log)) for log in sorted(labelled_logs)]
        cases = [case for log_cases in logs for case in log_cases]
        activities = {event.activity for case in cases for event in case.events}
        for log in list_log_iris(generation):
            if log not in labelled_logs and _is_recording_log(read_log(log), activities):
                cases += read_log(log)
        labelled = [case for case in cases if group_steps_by_connector(case)]
        if not labelled:
            raise NotTrainedError("No stored recording has a connector label, either on its steps or on the case.")
        unlabelled = [case for case in cases if NamedNode(case.iri or "") not in labelled_subjects]
        blank_cases = [case for log_cases in logs for case in find_blank_recordings(log_cases)]
        reviewed_triples = StoredDecisions(generation).find_asserted_triples(KG.automatedBy)
        reviewed_iris = frozenset(subject.value for subject, _, _ in reviewed_triples)
        return Recordings(labelled, unlabelled, generation.manifest.base, blank_cases, reviewed_iris)

    @override
    def get_fingerprint_values(self, generation: Generation, data: Recordings) -> Iterable[PlainValue]:
        yield len(data.cases), sorted(data.reviewed_iris), [case.iri for case in data.blank_cases]
        for case in (*data.cases, *data.unlabelled):
            yield case.iri, case.id, case.connector, case.object_type, case.objects, len(case.events)
            for event in case.events:
                time = event.time.isoformat() if event.time else None
                attributes = [(name, str(value)) for name, value in event.attributes.items()]
                yield event.activity, time, event.resource, event.lifecycle, event.connector, attributes, event.objects

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[Case]]:
        return (Question(case_id, case) for case_id, case in read_input_cases(content, settings))

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> Case:
        return resolve_case(generation, slot.get_subject())

    @override
    def rank_missing_slots(
        self, generation: Generation, data: Recordings, method: Method[Recordings, Case], top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        cases = [case for case in data.unlabelled if 0 < len(case.events) <= MAX_STEPS]
        return rank_case_slots(
            method, track_progress(cases, "Recommending connectors", "recordings"), cases, KG.automatedBy, top
        )

    @override
    def split_holdout(self, data: Recordings, settings: Settings) -> tuple[Recordings, list[Example[Case]]]:
        """Hold out the newest quarter of each connector's recordings. A recording counts for its first connector."""
        cases_by_connector = defaultdict(list)
        for case in sort_by_start_time([case for case in data.cases if case.iri not in data.reviewed_iris]):
            cases_by_connector[next(iter(group_steps_by_connector(case)))].append(case)
        training_cases, test_cases = [case for case in data.cases if case.iri in data.reviewed_iris], []
        for cases in cases_by_connector.values():
            older, newer = split_newest(cases, (len(cases) + 2) // 4)
            training_cases += older
            test_cases += newer
        return replace(data, cases=training_cases), _build_examples(test_cases)

    @override
    def read_examples(self, content: bytes, data: Recordings, settings: Settings) -> list[Example[Case]]:
        if examples := _build_examples(require_valid_cases(list(read_input_cases(content, settings)))):
            return examples
        raise InputError("the test file has no connector labels; give the answers with --answers")

    @override
    def get_possible_answers(self, data: Recordings) -> set[str]:
        return set(data.connectors)

    @override
    def iter_derived_quads(self, data: Recordings, method: Method[Recordings, Case]) -> Iterable[QuadBlock]:
        """Yield the method's Petri nets, if it has any. They are not facts, so other tasks never learn from them."""
        texts: Iterable[str] = getattr(method, "serialize_nets", tuple)()
        return (QuadBlock.from_text(text).with_graph(get_derived_graph("connector")) for text in texts)


def _iter_labelled_subjects(generation: Generation) -> Iterator[Resource]:
    subjects = (quad.subject for quad in generation.iter_facts(None, KG.automatedBy))
    return (subject for subject in subjects if isinstance(subject, NamedNode | BlankNode))


def _is_recording_log(cases: Iterable[Case], known_activities: set[str]) -> bool:
    """Return whether most events in the first `cases` have a window or one of `known_activities`."""
    events = [event for case in islice(cases, _LOG_SAMPLE_SIZE) for event in case.events]
    match_count = sum(event.activity in known_activities or WINDOW_ATTRIBUTE in event.attributes for event in events)
    return 2 * match_count > len(events)


def _build_examples(cases: Sequence[Case]) -> list[Example[Case]]:
    return [
        Example(case, labels, case.iri or case.id, {"connector": labels[0] if len(labels) == 1 else "(several)"})
        for case in cases
        if (labels := tuple(group_steps_by_connector(case)))
    ]
