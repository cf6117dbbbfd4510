"""Reading record sets and their columns from the facts: one record, a sample, or a whole column.

A *term* is the N-Triples text of an RDF term.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain, islice
from typing import NamedTuple
from urllib.parse import unquote

from pyoxigraph import Literal, NamedNode, Quad, QueryResultsFormat

from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.joins.model import LOCAL_NAME, Column, Kind, RecordSet, is_link_predicate
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.vocabulary import KG, OWL, RDF, RDFS, SH, XSD
from kgstore.store import Generation, Transaction
from kgstore.store.quad_block import parse_terms

type Cell = tuple[str, str, str]  # a record's term, a key, and the term that the key was computed from

SAMPLE_SIZE = 500
_MAX_SAMPLED_EVENTS_PER_CASE = 20
_MAX_KEY_LENGTH = 120
_KINDS_BY_CLASS = {KG.Ticket: Kind.TICKETS, KG.Row: Kind.ROWS, KG.Case: Kind.CASES, KG.Event: Kind.EVENTS}
_CLASSES_BY_KIND = {kind: rdf_class for rdf_class, kind in _KINDS_BY_CLASS.items()}
_KINDS_BY_ROOT_CLASS = {KG.Ticket: [Kind.TICKETS], KG.Row: [Kind.ROWS], KG.EventLog: [Kind.CASES, Kind.EVENTS]}
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ufffe\uffff]")  # serialisers escape these differently
_GENERIC_CLASSES = (OWL.NamedIndividual, OWL.Thing, RDFS.Resource)
_SCHEMA_NAMESPACES = (KG.iri, RDF.iri, RDFS.iri, OWL.iri, SH.iri)  # instances of their classes are not data
_TEXT_DATATYPES = {f"^^{datatype}" for datatype in (XSD.token, XSD.normalizedString, XSD.ID, XSD.NCName, XSD.anyURI)}


class Record(NamedTuple):
    """The facts about one resource that matter for joins."""

    records: RecordSet | None  # None if the resource takes part in no join
    cells: dict[NamedNode, dict[str, str]]  # by predicate, a term for each key
    links: list[Quad]


def compute_key(term: str) -> str | None:
    """Return the key of a literal, or of the local name of an IRI. It ignores letter case, spacing and underscores.

    Only short texts and whole numbers have a key.

    >>> compute_key('" Print_Shop"@en'), compute_key("<http://example.org/team/print%20shop>")
    ('print shop', 'print shop')
    """
    if term[0] == "<":
        text = unquote(get_local_name(term[1:-1]))
    elif term[0] != '"':
        return None
    else:
        text = parse_text(term)
        if term[-1] == ">" and not text.isdigit():
            suffix = term[term.rindex('"') + 1 :]
            if suffix.startswith(f"^^<{XSD.iri}") and suffix not in _TEXT_DATATYPES:
                return None
    if len(text) > _MAX_KEY_LENGTH or _CONTROL_CHARACTER.search(text):
        return None
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    return " ".join(text.replace("_", " ").casefold().split()) or None


def index_terms_by_key(terms: Iterable[str]) -> dict[str, str]:
    """Return the smallest of `terms` for each key, so that a label in several languages counts once."""
    return {key: term for term in sorted(terms, reverse=True) if (key := compute_key(term))}


class RecordReader:
    """Reads from the facts of `generation`, and caches the results. Only links may change while it is in use."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.read_record = cache(self._read_record)
        self.scan_column = cache(self._scan_column)
        self.sample_records = cache(self._sample_records)
        self._find_collection = cache(self._read_collection)
        self._scan_resource_values = cache(self._read_resource_values)

    def list_record_sets(self) -> set[RecordSet]:
        """Return the sets of tickets, rows, cases and events."""
        record_sets = set()
        for rdf_class, kinds in _KINDS_BY_ROOT_CLASS.items():
            patterns = [f"?s a {rdf_class}", f"?s {KG.collection} ?name"]
            patterns += [f"?s {KG.tableName} ?table"] if rdf_class == KG.Row else []
            query = f"SELECT DISTINCT ?name ?table {{ {_join_by_hashing(patterns)} }}"
            for terms in (
                self.generation.run_select(query) if self.generation.has_fact(None, RDF.type, rdf_class) else ()
            ):
                record_sets |= {RecordSet(kind, "/".join(term.value for term in terms if term)) for kind in kinds}
        return record_sets

    def list_resource_sets(self) -> set[RecordSet]:
        """Return the sets of the user's own resources."""
        return set(self._resource_sets.values())

    def _sample_records(self, records: RecordSet) -> list[NamedNode]:
        """Return about `SAMPLE_SIZE` members of `records` at most.

        The database orders subjects by the hashes of their IRIs, so the sample is uniform and reproducible.
        """
        generation = self.generation
        if records.kind == Kind.RESOURCES:
            return (
                list(islice(generation.iter_subjects(RDF.type, NamedNode(records.name)), SAMPLE_SIZE))
                if records.name
                else []
            )
        if records.kind == Kind.EVENTS:
            cases = self.sample_records(records._replace(kind=Kind.CASES))
            events = (islice(generation.iter_subjects(KG.inCase, case), _MAX_SAMPLED_EVENTS_PER_CASE) for case in cases)
            return list(islice(chain.from_iterable(events), SAMPLE_SIZE))
        pattern = _join_by_lookups(_list_member_patterns(records))
        solutions = generation.run_select(f"SELECT ?s {{ {pattern} }} LIMIT {SAMPLE_SIZE}")
        return [subject for solution in solutions if isinstance(subject := solution[0], NamedNode)]

    def find_records(self, column: Column, term: str) -> Iterator[str]:
        """Yield the terms of the records that have the value `term` in `column`."""
        if column.predicate == LOCAL_NAME:
            yield term
            return
        for subject in self.generation.iter_subjects(column.predicate, parse_terms([term.encode()])[0]):
            if self.read_record(subject).records == column.records:
                yield str(subject)

    def scan_predicate(self, predicate: NamedNode, records: RecordSet | None = None) -> list[tuple[str, str]]:
        """Return the subject and object terms of the facts with `predicate`, optionally only those about `records`.

        An object that is a boolean, or a number other than a natural one, can have its short form of Turtle.
        """
        patterns = [*(_list_member_patterns(records) if records else ()), f"?s {predicate} ?value"]
        if records and len(self.sample_records(records)) < SAMPLE_SIZE and records.kind != Kind.EVENTS:
            pattern = _join_by_lookups(patterns)
        else:
            pattern = _join_by_hashing(patterns)
        table = self.generation.run_select(f"SELECT ?s ?value {{ {pattern} }}").serialize(format=QueryResultsFormat.TSV)
        rows = (line.partition("\t") for line in (table or b"").decode().split("\n")[1:-1])
        suffix = f"^^{XSD.integer}"
        return [(subject, f'"{term}"{suffix}' if term.isdigit() else term) for subject, _, term in rows]

    def _read_record(self, subject: NamedNode) -> Record:
        terms, links, objects = defaultdict(list), [], defaultdict(list)
        for quad in self.generation.iter_facts(subject):
            predicate, value = quad.predicate, quad.object
            if isinstance(value, Literal):
                terms[predicate].append(str(value))
            elif is_link_predicate(predicate):
                links.append(quad)
            elif isinstance(value, NamedNode):
                objects[predicate].append(value)
        if not (records := self._classify_record(subject, objects[RDF.type], objects, terms)):
            return Record(None, {}, links)
        if records.kind == Kind.RESOURCES:
            terms[LOCAL_NAME] = [str(subject)]
        return Record(records, {predicate: index_terms_by_key(values) for predicate, values in terms.items()}, links)

    def _classify_record(
        self,
        subject: NamedNode,
        classes: list[NamedNode],
        objects: dict[NamedNode, list[NamedNode]],
        terms: dict[NamedNode, list[str]],
    ) -> RecordSet | None:
        kind = next((kind for rdf_class, kind in _KINDS_BY_CLASS.items() if rdf_class in classes), None)
        if kind is None:
            return self._classify_resource(subject, classes)
        if kind in (Kind.CASES, Kind.EVENTS):
            parents = objects.get(KG.inLog if kind == Kind.CASES else KG.inCase, ())
            name = next(filter(None, map(self._find_collection, parents)), None)
            return RecordSet(kind, name) if name else None
        names = [terms.get(predicate) for predicate in (KG.collection, KG.tableName)[: 1 + (kind == Kind.ROWS)]]
        return RecordSet(kind, "/".join(parse_text(min(name)) for name in names if name)) if all(names) else None

    def _read_collection(self, log_or_case: NamedNode) -> str | None:
        log = self.generation.get_fact_value(log_or_case, KG.inLog) or log_or_case
        name = None if isinstance(log, Literal) else self.generation.get_fact_value(log, KG.collection)
        return name and name.value

    def _scan_column(self, column: Column) -> list[Cell]:
        """Return the cells of `column`: one for each record and key."""
        if column.records.kind == Kind.RESOURCES:
            values = self._scan_resource_values(column.predicate).get(column.records, [])
        else:
            rows = self.scan_predicate(column.predicate, column.records)
            values = [(subject, term) for subject, term in rows if subject[0] == "<" and term[0] == '"']
        keys = {term: compute_key(term) for term in {term for _, term in values}}
        terms: dict[tuple[str, str], str] = {}
        for subject, term in values:
            if (key := keys[term]) and term < terms.setdefault((subject, key), term):
                terms[subject, key] = term
        return [(subject, key, term) for (subject, key), term in terms.items()]

    def _read_resource_values(self, predicate: NamedNode) -> dict[RecordSet, list[tuple[str, str]]]:
        """Return the (subject, literal) terms of `predicate` for all sets of resources, in one scan."""
        values, resource_sets = defaultdict(list), self._resource_sets
        if predicate == LOCAL_NAME:
            for subject, records in resource_sets.items():
                values[records].append((subject, subject))
        else:
            for subject, term in self.scan_predicate(predicate):
                if term[0] == '"' and subject in resource_sets:
                    values[resource_sets[subject]].append((subject, term))
        return values

    @cached_property
    def _resource_sets(self) -> dict[str, RecordSet]:
        """The set of each resource, by term. The ledger names the subjects, which spares a scan of all other facts."""
        generation, resource_sets = self.generation, {}
        sources = [record.source for record in generation.ledger.list_records(kind=PLAIN_RDF)]
        inserted_blocks = generation.inserted_quads.iter_blocks() if isinstance(generation, Transaction) else ()
        blocks = chain(*map(generation.ledger.read_blocks, sources), inserted_blocks)
        for term in set[str]().union(*(block.subject_terms for block in blocks)):
            if term[0] == "<":
                subject = NamedNode(term[1:-1])
                types = (quad.object for quad in generation.iter_facts(subject, RDF.type))
                classes = [rdf_class for rdf_class in types if isinstance(rdf_class, NamedNode)]
                if records := self._classify_resource(subject, classes):
                    resource_sets[term] = records
        return resource_sets

    def _classify_resource(self, subject: NamedNode, classes: Sequence[NamedNode]) -> RecordSet | None:
        """Return the set of `subject`, which has `classes`: that of the first class in alphabetical order."""
        if not classes and all(is_link_predicate(quad.predicate) for quad in self.generation.iter_facts(subject)):
            return None
        iris = [rdf_class.value for rdf_class in classes if rdf_class not in _GENERIC_CLASSES]
        is_data = not any(iri.startswith(_SCHEMA_NAMESPACES) for iri in iris)
        return RecordSet(Kind.RESOURCES, min(iris, default="")) if is_data else None


def _list_member_patterns(records: RecordSet) -> list[str]:
    """Return SPARQL patterns whose join binds ?s to each ticket, row, case or event of `records`."""
    name, _, table = records.name.rpartition("/") if records.kind == Kind.ROWS else (records.name, "", "")
    collection, in_log = f"{KG.collection} {Literal(name)}", f"{KG.inLog} ?log"
    patterns = {
        Kind.ROWS: [f"?s {KG.tableName} {Literal(table)}", f"?s {collection}"],
        Kind.TICKETS: [f"?s {collection}"],
        Kind.CASES: [f"?log {collection} LATERAL {{ ?s {in_log} }}"],
        Kind.EVENTS: [f"?log {collection} LATERAL {{ ?case {in_log} }} LATERAL {{ ?s {KG.inCase} ?case }}"],
    }
    return [*patterns[records.kind], f"?s a {_CLASSES_BY_KIND[records.kind]}"]


def _join_by_lookups(patterns: Sequence[str]) -> str:
    """Join `patterns` in time proportional to the matches of the first."""
    return patterns[0] + "".join(f" LATERAL {{ {pattern} }}" for pattern in patterns[1:])


def _join_by_hashing(patterns: Sequence[str]) -> str:
    """Join `patterns` with one scan each. For many matches, this is three times faster than lookups."""
    return " ".join(f"{{ SELECT * {{ {pattern} }} }}" for pattern in patterns)
