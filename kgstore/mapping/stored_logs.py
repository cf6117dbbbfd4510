"""Reading stored event logs back into `Case` and `Event` records.

Cases are parsed from blocks of triples. For an *unedited* log, which only its own source has written to, those are the
blocks in the ledger. For any other log, a query constructs them from the facts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, partial
from itertools import batched
from math import inf

from pyoxigraph import Literal, NamedNode, QueryTriples, RdfFormat

from kgstore.mapping.attributes import QUALIFIER_NAMESPACE, format_attribute_predicate, parse_attribute_name
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.logs import LOGS, mint_log_iri
from kgstore.mapping.ntriples import parse_text, parse_value
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS
from kgstore.readers.attributes import add_attribute
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE, Case, Event, EventLog
from kgstore.readers.event_logs.object_centric import ObjectCentricLog
from kgstore.store import Generation, Source
from kgstore.store.layout import EDITED_LOGS_TOPIC
from kgstore.store.quad_block import QuadBlock
from kgstore.text.labels import compute_label_key

type Trace = tuple[str, list[str]]  # the IRI of a case, and the activities of its events in order
type _TriplesByPredicate = defaultdict[str, list[tuple[str, str]]]  # (subject, object); all are N-Triples terms

_CASES_PER_QUERY = 500
# These describe a step of a UI recording, and are read even where other attributes are not.
_STEP_TEXT_PREDICATES = tuple(map(format_attribute_predicate, (DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE)))


def list_log_iris(generation: Generation) -> list[str]:
    """Return the IRIs of all logs, sorted."""
    return sorted({log.value for log in generation.iter_subjects(RDF.type, KG.EventLog)})


def read_log_header(generation: Generation, iri: str) -> EventLog:
    """Return the log `iri` with its name and attributes, but without its cases."""
    log = EventLog(name=get_display_name(generation, NamedNode(iri)), iri=iri)
    for quad in generation.iter_facts(NamedNode(iri)):
        if (name := parse_attribute_name(quad.predicate.value)) is not None:
            add_attribute(log.attributes, name, parse_value(str(quad.object)))
    return log


def iter_cases(generation: Generation, log_iri: str, include_attributes: bool = True) -> Iterator[Case]:
    """Yield the cases of the log `log_iri`. Leaving out the attributes makes this faster."""
    reader = CaseReader(generation, include_attributes)
    source = _find_unedited_source(generation, log_iri)
    for block in generation.ledger.read_blocks(source) if source else _construct_log_blocks(generation, log_iri):
        yield from reader.read_cases(block)


def read_stored_object_log(generation: Generation, log_iri: str) -> ObjectCentricLog | None:
    """Return the object-centric log `log_iri`, or None if it has no objects."""
    source = _find_unedited_source(generation, log_iri)
    blocks = generation.ledger.read_blocks(source) if source else _construct_log_blocks(generation, log_iri)
    block = QuadBlock.concatenate(blocks)
    return CaseReader(generation).read_object_log(block) if has_objects(block) else None


def read_stored_case(generation: Generation, iri: str) -> Case | None:
    """Return the case `iri`, or None if there is none."""
    block = _construct_case_block(generation, [NamedNode(iri)])
    return next((case for case in CaseReader(generation, single_case=True).read_cases(block) if case.iri == iri), None)


def read_case_start(generation: Generation, iri: str) -> Case:
    """Return the case `iri` with only its id and, if that has a time, the activity and time of its first event."""
    events = []
    for event in generation.iter_subjects(KG.inCase, NamedNode(iri)):
        if generation.has_fact(event, KG.position, Literal(1)):
            event_type = generation.get_fact_value(event, KG.eventType)
            if event_type and isinstance(time := parse_value(str(generation.get_fact_value(event, KG.time))), datetime):
                events.append(Event(_get_name(generation, RDFS.label, str(event_type)), time))
            break
    return Case(_get_name(generation, DCTERMS.identifier, f"<{iri}>"), events, iri=iri)


def iter_activity_sequences(generation: Generation, log_iris: Iterable[str] | None = None) -> Iterator[list[str]]:
    """Yield the activities of each non-empty case in `log_iris`, by default in all logs."""
    for log_iri in list_log_iris(generation) if log_iris is None else log_iris:
        yield from (activities for _, activities in iter_traces(generation, log_iri))


def iter_traces(generation: Generation, log_iri: str) -> Iterator[Trace]:
    """Yield the trace of each non-empty case in the log `log_iri`."""
    if source := _find_unedited_source(generation, log_iri):
        return iter_source_traces(generation, source)
    return _extract_traces(iter_cases(generation, log_iri, include_attributes=False))


def iter_source_traces(generation: Generation, source: Source) -> Iterator[Trace]:
    """Yield the trace of each non-empty case that `source` wrote, without building records where possible."""
    get_activity = cache(partial(_get_name, generation, RDFS.label))
    for block in generation.ledger.read_blocks(source):
        if has_objects(block):
            yield from _extract_traces(CaseReader(generation, include_attributes=False).read_cases(block))
        else:
            traces = block.iter_instances(KG.Case, KG.eventType, get_activity)
            yield from ((case_iri, activities) for case_iri, activities in traces if activities)


def has_objects(block: QuadBlock) -> bool:
    """Return whether `block` holds objects of an object-centric log, whose events do not follow their cases."""
    return block.has_predicate(KG.objectType)


class CaseReader:
    """Parses blocks that hold whole cases of `generation`."""

    def __init__(
        self,
        generation: Generation,
        include_attributes: bool = True,
        single_case: bool = False,
        activities_by_type: dict[str, str] | None = None,
    ) -> None:
        """With `single_case`, connectors are looked up for each case instead of being fetched for all at once.

        With `activities_by_type` (the activity of each event type's term), activities and connectors are not read from
        the facts, so the cases are exactly as their source wrote them.
        """
        self._generation = generation
        self._include_attributes = include_attributes
        self._single_case = single_case
        self._reads_facts = activities_by_type is None
        self._get_activity: Callable[[str], str] = (
            activities_by_type.__getitem__ if activities_by_type else cache(partial(_get_name, generation, RDFS.label))
        )
        self._parse_optional_text = cache(lambda term: term and parse_text(term))
        self._get_connector_name = cache(partial(get_display_name, generation))
        self._connectors_by_case = self._read_connectors(None) if self._reads_facts and not single_case else {}

    def read_cases(self, block: QuadBlock) -> list[Case]:
        """Return the cases in `block`, with their events in order."""
        return self._parse_records(block.group_by_predicate())[0]

    def read_object_log(self, block: QuadBlock) -> ObjectCentricLog:
        """Return the object-centric log whose triples are all in `block`, with the events in their written order."""
        triples = block.group_by_predicate()
        cases, events = self._parse_records(triples)
        ids = dict(triples[str(DCTERMS.identifier)])
        return ObjectCentricLog(cases, {parse_text(ids[subject]): event for subject, event in events.items()})

    def _parse_records(self, triples: _TriplesByPredicate) -> tuple[list[Case], dict[str, Event]]:
        """Return the cases, and the events by their terms."""
        case_class = str(KG.Case)
        ids, object_types = dict(triples[str(DCTERMS.identifier)]), dict(triples[str(KG.objectType)])
        cases = {
            subject: Case(
                parse_text(ids.get(subject, subject)),
                object_type=self._parse_optional_text(object_types.get(subject)),
                iri=subject[1:-1],
            )
            for subject, rdf_class in triples[str(RDF.type)]
            if rdf_class == case_class
        }
        events = self._parse_events(triples)
        self._add_attributes(triples, {**cases, **events})
        positions = {subject: _parse_position(value) for subject, value in triples[str(KG.position)]}
        memberships = dict.fromkeys(triples[str(KG.inCase)])
        for event_term, case_term in sorted(memberships, key=lambda membership: positions.get(membership[0], inf)):
            if case_term in cases and event_term in events:
                cases[case_term].events.append(events[event_term])
        if object_types:
            self._add_relations(triples, cases, events)
        for case in cases.values() if self._reads_facts else ():
            self._add_connector(case)
        return list(cases.values()), events

    def _parse_events(self, triples: _TriplesByPredicate) -> dict[str, Event]:
        times = {subject: parse_value(value) for subject, value in triples[str(KG.time)]}
        resources, lifecycles, connectors = (
            dict(triples[str(predicate)]) for predicate in (KG.resource, KG.lifecycle, KG.connectorName)
        )
        get_activity, parse_optional_text = self._get_activity, self._parse_optional_text
        return {
            subject: Event(
                get_activity(event_type),
                time if isinstance(time := times.get(subject), datetime) else None,
                parse_optional_text(resources.get(subject)),
                parse_optional_text(lifecycles.get(subject)),
                parse_optional_text(connectors.get(subject)),
                iri=subject[1:-1],
            )
            for subject, event_type in triples[str(KG.eventType)]
        }

    def _add_attributes(self, triples: _TriplesByPredicate, records: dict[str, Case | Event]) -> None:
        parse_cached_value = cache(parse_value)
        for predicate in list(triples) if self._include_attributes else _STEP_TEXT_PREDICATES:
            if (name := parse_attribute_name(predicate)) is not None:
                for subject, value in dict.fromkeys(triples[predicate]):
                    if subject in records:
                        add_attribute(records[subject].attributes, name, parse_cached_value(value))

    def _add_relations(self, triples: _TriplesByPredicate, cases: dict[str, Case], events: dict[str, Event]) -> None:
        """Give the events and objects of an object-centric log their (object id, qualifier) pairs."""
        qualifiers = defaultdict(list)
        for predicate, pairs in triples.items():
            if (qualifier := parse_attribute_name(predicate, QUALIFIER_NAMESPACE)) is not None:
                for pair in pairs:
                    qualifiers[pair].append(qualifier)
        for subject, case_term in dict.fromkeys(triples[str(KG.inCase)] + triples[str(KG.relatedCase)]):
            if record := events.get(subject) or cases.get(subject):
                case_id = (
                    cases[case_term].id
                    if case_term in cases
                    else _get_name(self._generation, DCTERMS.identifier, case_term)
                )
                record.objects += tuple((case_id, name) for name in qualifiers.get((subject, case_term), [""]))

    def _add_connector(self, case: Case) -> None:
        """Set the connectors of `case` from the facts: accepting a prediction adds one without editing the log."""
        iri = case.iri or ""
        connectors_by_case = self._read_connectors(NamedNode(iri)) if self._single_case else self._connectors_by_case
        names = connectors_by_case.get(iri, ())
        case.connector = next(iter(names)) if len(names) == 1 else None
        preferred_names = {compute_label_key(name): name for name in names}
        for event in case.events:
            event.connector = event.connector and preferred_names.get(compute_label_key(event.connector))

    def _read_connectors(self, case: NamedNode | None) -> dict[str, set[str]]:
        """Return the names of the connectors that automate `case`, or with None each case, by case IRI."""
        connectors_by_case = defaultdict(set)
        for quad in self._generation.iter_facts(case, KG.automatedBy):
            if isinstance(quad.subject, NamedNode) and isinstance(quad.object, NamedNode):
                connectors_by_case[quad.subject.value].add(self._get_connector_name(quad.object))
        return connectors_by_case


def _extract_traces(cases: Iterable[Case]) -> Iterator[Trace]:
    return ((case.iri or "", [event.activity for event in case.events]) for case in cases if case.events)


def _find_unedited_source(generation: Generation, log_iri: str) -> Source | None:
    if generation.ledger.get_metadata(EDITED_LOGS_TOPIC, log_iri) is not None:
        return None
    sources = (record.source for record in generation.ledger.list_records(kind=LOGS))
    return next((source for source in sources if mint_log_iri(generation.manifest.base, source) == log_iri), None)


def _construct_log_blocks(generation: Generation, log_iri: str) -> Iterator[QuadBlock]:
    members = sorted(set(generation.iter_subjects(KG.inLog, NamedNode(log_iri))), key=str)
    return (_construct_case_block(generation, batch) for batch in batched(members, _CASES_PER_QUERY, strict=False))


def _construct_case_block(generation: Generation, cases: Iterable[NamedNode]) -> QuadBlock:
    """Query the facts about `cases` and about their events."""
    subjects = f"{{ BIND(?case AS ?s) }} UNION {{ ?s {KG.inCase} ?case }}"
    pattern = f"VALUES ?case {{ {' '.join(map(str, cases))} }} LATERAL {{ {subjects} }} LATERAL {{ ?s ?p ?o }}"
    triples = generation.rdf.query(
        f"CONSTRUCT {{ ?s ?p ?o }} {{ {pattern} }}", default_graph=generation.get_merged_graphs()
    )
    assert isinstance(triples, QueryTriples)
    return QuadBlock(triples.serialize(format=RdfFormat.N_TRIPLES) or b"")


def _get_name(generation: Generation, predicate: NamedNode, term: str) -> str:
    """Return the value of `predicate` for the N-Triples `term`, or the text of `term` if it has none."""
    name = generation.get_fact_value(NamedNode(term[1:-1]), predicate) if term.startswith("<") else None
    return name.value if name else parse_text(term)


def _parse_position(term: str) -> float:
    """Return the number in `term`, or infinity, which sorts last, if an update stored something else."""
    return value if isinstance(value := parse_value(term), int | float) else inf
