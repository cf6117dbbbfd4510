"""Serialising event logs as triples. The triples of a case are followed by those of its events, in the same block.

An *event type* is the resource for one activity name in one log. In an *object-centric* log (OCEL), an event can belong
to several objects, and each object is stored as a case.
"""

from collections.abc import Iterable, Iterator
from functools import cache

from pyoxigraph import NamedNode

from kgstore.mapping import iris
from kgstore.mapping.attributes import QUALIFIER_NAMESPACE, format_attribute_predicate, serialize_attributes
from kgstore.mapping.ntriples import Statement, format_literal, format_statements, format_string
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS, XSD
from kgstore.readers.event_logs.event_log import Case, Event, EventLog
from kgstore.readers.event_logs.object_centric import ObjectCentricLog
from kgstore.store import Source
from kgstore.store.quad_block import QuadBlock
from kgstore.text.labels import compute_label_key

LOGS = "logs"  # a kind of source, and of fact
EVENTS_PER_BLOCK = 4000
OBJECT_EVENT_SEGMENT = "/~event"  # between the IRI of an object-centric log and the id of an event
EVENT_TYPE_SEGMENT = "~type"

# Formatted once, since they are written for every event.
_IS_EVENT, _IS_CASE = f"{RDF.type} {KG.Event} .\n", f"{RDF.type} {KG.Case} .\n"
_IN_CASE, _POSITION, _EVENT_TYPE, _NEXT_EVENT = map(str, (KG.inCase, KG.position, KG.eventType, KG.nextEvent))
_TIME, _RESOURCE, _LIFECYCLE, _CONNECTOR_NAME = map(str, (KG.time, KG.resource, KG.lifecycle, KG.connectorName))
_IN_LOG, _IDENTIFIER, _INTEGER = map(str, (KG.inLog, DCTERMS.identifier, XSD.integer))


def mint_log_iri(base: str, source: Source) -> str:
    """Return the IRI of the log that is loaded from `source`."""
    return iris.mint_iri(base, "log", source.path.rpartition("/")[2].partition(".")[0], *source)


def mint_case_iri(log_iri: str, case_id: str) -> str:
    """Return the IRI of the case `case_id` in the log `log_iri`."""
    return iris.mint_part_iri(log_iri, case_id)


class LogWriter:
    """Serialises the log of `source`, with IRIs under `base`."""

    def __init__(self, base: str, source: Source) -> None:
        self._base = base
        self._source = source
        self.iri = mint_log_iri(base, source)
        self._get_type_term = cache(self._mint_type_term)

    def serialize_header(self, log: EventLog, activities: Iterable[str]) -> str:
        """Return N-Triples for `log` itself, without its cases, and for the event types of `activities`."""
        subject, source = f"<{self.iri}>", self._source
        statements = [
            (RDF.type, KG.EventLog),
            (RDFS.label, format_string(log.name or str(source))),
            (KG.collection, format_string(source.collection)),
            (KG.sourcePath, format_string(source.path)),
        ]
        return (
            format_statements(subject, statements)
            + serialize_attributes(subject, log.attributes)
            + self.serialize_event_types(activities)
        )

    def serialize_event_types(self, activities: Iterable[str]) -> str:
        """Return N-Triples for the event type of each of `activities`."""
        return "".join(map(self._serialize_event_type, sorted(activities)))

    def serialize_cases(self, cases: Iterable[Case]) -> Iterator[QuadBlock]:
        """Yield `cases` in blocks of whole cases, with about `EVENTS_PER_BLOCK` events each."""
        texts, resource_count = [], 0
        for case in cases:
            texts.append(self._serialize_trace(case))
            resource_count += len(case.events) + 1
            if resource_count >= EVENTS_PER_BLOCK:
                yield QuadBlock.from_text("".join(texts))
                texts, resource_count = [], 0
        if texts:
            yield QuadBlock.from_text("".join(texts))

    def serialize_object_log(self, log: ObjectCentricLog) -> list[QuadBlock]:
        """Return the header and the body of `log`. An event is stated once, with its position in the whole log."""
        header = self.serialize_header(EventLog(), {event.activity for event in log.events.values()})
        texts = []
        for case in log.objects:
            subject = f"<{mint_case_iri(self.iri, case.id)}>"
            texts += [
                self._serialize_case(case, subject),
                self._serialize_relations(subject, case.objects, KG.relatedCase),
            ]
        for position, (event_id, event) in enumerate(log.events.items(), 1):
            subject = f"<{iris.mint_part_iri(self.iri + OBJECT_EVENT_SEGMENT, event_id)}>"
            texts += [
                self._serialize_event(event, subject, position),
                self._serialize_relations(subject, event.objects, KG.inCase),
                f"{subject} {_IDENTIFIER} {format_string(event_id)} .\n",
            ]
        return [QuadBlock.from_text(header), QuadBlock.from_text("".join(texts))]

    def _serialize_trace(self, case: Case) -> str:
        """Serialise `case` and its events, numbered by position. See `event_identity` for a case that is stored."""
        iri = mint_case_iri(self.iri, case.id)
        texts = [self._serialize_case(case, f"<{iri}>")]
        event_count = len(case.events)
        for position, event in enumerate(case.events, 1):
            subject = f"<{iri}/{position}>"
            texts.append(f"{self._serialize_event(event, subject, position)}{subject} {_IN_CASE} <{iri}> .\n")
            if position < event_count:
                texts.append(f"{subject} {_NEXT_EVENT} <{iri}/{position + 1}> .\n")
        return "".join(texts)

    def _serialize_case(self, case: Case, subject: str) -> str:
        """Serialise `case` without its events."""
        text = (
            f"{subject} {_IS_CASE}{subject} {_IN_LOG} <{self.iri}> .\n"
            f"{subject} {_IDENTIFIER} {format_string(case.id)} .\n"
        )
        if case.object_type:
            text += f"{subject} {KG.objectType} {format_string(case.object_type)} .\n"
        for name in dict.fromkeys([event.connector for event in case.events if event.connector]):
            if compute_label_key(name):
                concept = f"<{iris.mint_concept_iri(self._base, 'connector', name)}>"
                text += format_statements(subject, [(_CONNECTOR_NAME, format_string(name)), (KG.automatedBy, concept)])
        return text + serialize_attributes(subject, case.attributes) if case.attributes else text

    def _serialize_event(self, event: Event, subject: str, position: int) -> str:
        text = (
            f'{subject} {_IS_EVENT}{subject} {_POSITION} "{position}"^^{_INTEGER} .\n'
            f"{subject} {_EVENT_TYPE} {self._get_type_term(event.activity)} .\n"
        )
        if event.time:
            text += f"{subject} {_TIME} {format_literal(event.time)} .\n"
        if event.resource is not None:
            text += f"{subject} {_RESOURCE} {format_string(event.resource)} .\n"
        if event.lifecycle is not None:
            text += f"{subject} {_LIFECYCLE} {format_string(event.lifecycle)} .\n"
        if event.connector:
            text += f"{subject} {_CONNECTOR_NAME} {format_string(event.connector)} .\n"
        return text + serialize_attributes(subject, event.attributes) if event.attributes else text

    def _serialize_relations(self, subject: str, relations: Iterable[tuple[str, str]], predicate: NamedNode) -> str:
        """Link `subject` to each (object id, qualifier) by `predicate`, and by the qualifier's predicate too."""
        statements: list[Statement] = []
        for case_id, qualifier in relations:
            statements.append((predicate, case_term := f"<{mint_case_iri(self.iri, case_id)}>"))
            if qualifier:
                statements.append((format_attribute_predicate(qualifier, QUALIFIER_NAMESPACE), case_term))
        return format_statements(subject, dict.fromkeys(statements))

    def _mint_type_term(self, activity: str) -> str:
        return f"<{iris.mint_iri(self.iri + '/', EVENT_TYPE_SEGMENT, activity.rpartition('/')[2], activity)}>"

    def _serialize_event_type(self, activity: str) -> str:
        label = f"<{iris.mint_concept_iri(self._base, 'label', activity)}>" if compute_label_key(activity) else None
        statements = [
            (RDF.type, KG.EventType),
            (KG.inLog, f"<{self.iri}>"),
            (RDFS.label, format_string(activity)),
            (KG.hasLabel, label),
            (KG.standsFor, f"<{activity}>" if iris.is_iri(activity) else None),
        ]
        return format_statements(self._get_type_term(activity), statements)
