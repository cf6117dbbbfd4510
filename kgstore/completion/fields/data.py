"""The training data of the task `field`: for each field, the resources that have it and those that lack it."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median

from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.completion.fields.model import TrainingSet
from kgstore.completion.fields.names import ROLE_PREDICATES, get_field_name, resolve_field
from kgstore.completion.fields.sample import Sample, Target
from kgstore.completion.graph_features import Focus, LinkedGraph
from kgstore.completion.graph_features.reader import GraphReader, parse_date, parse_number
from kgstore.errors import InputError
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.fact_kinds import PLAIN_RDF, TABLES
from kgstore.mapping.logs import LOGS
from kgstore.mapping.property_names import split_local_name
from kgstore.mapping.stored_tickets import find_closed_tickets
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import DCTERMS, KG, RDF, RDFS, XSD
from kgstore.readers.ticket import ARRIVAL_FIELDS, OUTCOME_FIELDS
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import Generation
from kgstore.store.generation import Term

type Description = dict[NamedNode, list[Term]]  # the values of a resource's properties, each sorted by its text

_MAX_INTEGER_CLASSES = 10
_MIN_NUMERIC_SHARE = _MIN_DATED_SHARE = 0.9
_CODE_NAME = re.compile(r"\b(?:id|code|key|zip|postcode|version|centre|center)$")
_MIN_TEXT_WORDS, _MIN_TEXT_DISTINCT_SHARE = 3, 0.3  # of the values of a property that is free text
_MIN_GAP_COUNT = 5  # to tell from the gaps which properties a question has
_MIN_COVERAGE_RATIO = 0.5  # of a property among the gaps, relative to the training samples
_PROFILE_SIZE = 2000  # the resources that the properties are profiled on
_KINDS_BY_CLASS: dict[Term, str] = {KG.Ticket: TICKETS, KG.Case: LOGS, KG.Event: LOGS, KG.Row: TABLES}
_TICKET_TEXT_PREDICATES = (RDFS.label, KG.description)


@dataclass
class Field:
    """One field, with its training set."""

    name: str  # as `--field` gave it
    predicate: NamedNode
    kind: str  # the kind of fact that its subjects are
    training_set: TrainingSet
    values: list[list[Term]]  # of each training sample; the model learns the first
    numbers: list[float] | None  # the first value of each training sample, if the field is a number
    value_names: dict[Term, str]  # distinct, by value
    gaps: list[Sample]  # the resources that lack the field

    @property
    def source_count(self) -> int:
        """The number of training samples that are not reviews."""
        return len(self.values) - self.training_set.reviewed_count

    def select_oldest(self, sample_count: int) -> Field:
        """Return a copy with only the oldest `sample_count` training samples."""
        training_set = replace(self.training_set, samples=self.training_set.samples[:sample_count], reviewed_count=0)
        numbers = self.numbers and self.numbers[:sample_count]
        return replace(self, training_set=training_set, values=self.values[:sample_count], numbers=numbers)


@pause_garbage_collection()
def read_fields(generation: Generation, names: Sequence[str]) -> list[Field]:
    """Read the fields `names`. Raise `InputError` for one that does not exist, or cannot be predicted."""
    names_by_predicate = {resolve_field(generation, name): name for name in names}
    reader = _FieldReader(generation, names_by_predicate.keys())
    return [reader.read_field(name, predicate) for predicate, name in names_by_predicate.items()]


def describe_resource(generation: Generation, resource: NamedNode | BlankNode) -> Description:
    """Return the facts about `resource`."""
    values: defaultdict[NamedNode, set[Term]] = defaultdict(set)
    for quad in generation.iter_facts(resource):
        values[quad.predicate].add(quad.object)  # type: ignore[arg-type]
    return {predicate: sorted(terms, key=lambda term: term.value) for predicate, terms in values.items()}


def get_kind(generation: Generation, resource: NamedNode) -> str:
    """Return the kind of fact that describes `resource`."""
    kinds = (kind for term, kind in _KINDS_BY_CLASS.items() if generation.has_fact(resource, RDF.type, term))
    return next(kinds, PLAIN_RDF)


def build_sample(target: Target, focus: Focus, name: str, texts: Mapping[str, Sequence[str]]) -> Sample:
    """Build a sample from `texts`, which has a resource's values by the IRI of their property."""
    text = "\n".join(text for iri in target["text_predicates"] for text in texts.get(iri, ()))
    return Sample(focus, name, text, {iri: texts[iri][0] for iri in target["value_names"] if texts.get(iri)})


def get_texts(description: Description) -> dict[str, list[str]]:
    """Convert `description` for `build_sample`."""
    return {predicate.value: [term.value for term in terms] for predicate, terms in description.items()}


class _FieldReader:
    """Reads the fields `predicates`, and each resource only once."""

    def __init__(self, generation: Generation, predicates: Collection[NamedNode]) -> None:
        self._generation, self._predicates = generation, predicates
        self._graph_reader = GraphReader(generation)
        self._descriptions: dict[NamedNode, Description] = {}
        self._instances: dict[Term, set[NamedNode]] = {}
        self._closed_tickets: set[str] | None = None

    def read_field(self, name: str, predicate: NamedNode) -> Field:
        holders = set(self._generation.iter_subjects(predicate))
        values: dict[NamedNode, list[Term]] = {}
        for subject in self._sort_chronologically(holders):
            if terms := [term for term in self._get_description(subject)[predicate] if not isinstance(term, BlankNode)]:
                values[subject] = [*terms]
        numbers = _parse_numbers(predicate, {subject: terms[0] for subject, terms in values.items()})
        reviewed_triples = StoredDecisions(self._generation).find_asserted_triples(predicate)
        reviewed = [
            subject for subject in numbers or values if (subject, predicate, values[subject][0]) in reviewed_triples
        ]
        subjects = [
            subject for subject in numbers or values if (subject, predicate, values[subject][0]) not in reviewed_triples
        ]
        _check_is_predictable(name, [values[subject][0] for subject in subjects], bool(numbers))
        noun, membership, members = self._find_population(predicate, subjects)
        gaps = self._sort_chronologically(members - holders)
        kind = get_kind(self._generation, subjects[-1])
        is_ticket = kind == TICKETS
        questions = self._select_open_tickets(gaps, members) if is_ticket else gaps

        # Without gaps to show it, the other fields are taken to be unknown, as they are to be predicted too.
        unknown = set(self._predicates) if len(gaps) < _MIN_GAP_COUNT else {predicate}
        outcomes = {ROLE_PREDICATES[role] for role in OUTCOME_FIELDS} | {KG.templateName} if is_ticket else set()
        known = self._find_known_predicates(subjects, questions) - unknown - outcomes
        text_predicates = _TICKET_TEXT_PREDICATES if is_ticket else self._find_text_predicates(subjects)
        value_roles = ARRIVAL_FIELDS if is_ticket else ()
        target = Target(
            predicate=predicate.value,
            name=self._get_name(predicate),
            noun=noun,
            text_predicates=[term.value for term in text_predicates if term in known],
            value_names={ROLE_PREDICATES[role].value: role for role in value_roles if ROLE_PREDICATES[role] in known},
            scope=f"{membership} FILTER NOT EXISTS {{ ?s {predicate} ?known }}",
            population=f"?s {predicate} ?known . FILTER (isIRI(?s) && !isBlank(?known))",
            head=f"?s {predicate} ?value .",
        )
        if any(len(terms) > 1 for terms in values.values()):
            target["head"] += (
                f" FILTER NOT EXISTS {{ ?s {predicate} ?other FILTER (STR(?other) < STR(?value) && !isBlank(?other)) }}"
            )
        subjects += reviewed
        training_set = TrainingSet(
            target,
            self._build_samples(target, subjects),
            len(reviewed),
            LinkedGraph.open(self._generation),
            list(map(Focus, questions)),
            sorted(unknown | outcomes, key=str),
        )
        return Field(
            name,
            predicate,
            kind,
            training_set,
            [values[subject] for subject in subjects],
            [numbers[subject] for subject in subjects] if numbers else None,
            {} if numbers else self._name_values({term for terms in values.values() for term in terms}),
            self._build_samples(target, gaps),
        )

    def _get_description(self, resource: NamedNode) -> Description:
        if resource not in self._descriptions:
            self._descriptions[resource] = describe_resource(self._generation, resource)
        return self._descriptions[resource]

    def _get_name(self, predicate: NamedNode) -> str:
        is_role = predicate in ROLE_PREDICATES.values()
        return get_field_name(predicate) if is_role else self._graph_reader.get_term_name(predicate.value)

    def _get_instances(self, rdf_class: Term) -> set[NamedNode]:
        if rdf_class not in self._instances:
            self._instances[rdf_class] = set(self._generation.iter_subjects(RDF.type, rdf_class))
        return self._instances[rdf_class]

    def _get_class_order(self, rdf_class: Term) -> tuple[int, bool]:
        """Return a sort key that puts the most specific class first, such as a table's own before kg:Row."""
        return len(self._get_instances(rdf_class)), rdf_class.value.startswith(KG.iri)

    def _build_samples(self, target: Target, subjects: Sequence[NamedNode]) -> list[Sample]:
        samples = []
        for subject in subjects:
            texts = get_texts(self._get_description(subject))
            names = texts.get(DCTERMS.identifier.value) or texts.get(RDFS.label.value)
            samples.append(build_sample(target, Focus(subject), names[0] if names else get_field_name(subject), texts))
        return samples

    def _name_values(self, terms: Collection[Term]) -> dict[Term, str]:
        names = {term: self._graph_reader.get_name(term) for term in sorted(terms, key=str)}
        name_counts = Counter(names.values())
        return {term: name if name_counts[name] == 1 else str(term).strip("<>") for term, name in names.items()}

    def _find_population(self, predicate: NamedNode, subjects: Sequence[NamedNode]) -> tuple[str, str, set[NamedNode]]:
        """Return the plural noun, the SPARQL pattern and the set of the resources that are like `subjects`.

        They are the members of each subject's smallest class. If most subjects have no class, or the class is to be
        predicted, they are the resources that have the property which is most typical of the subjects.
        """
        types = [self._get_description(subject).get(RDF.type, []) for subject in subjects]
        if predicate != RDF.type and 2 * sum(map(bool, types)) > len(types):
            smallest = {min(terms, key=self._get_class_order) for terms in set(map(tuple, types)) if terms}
            classes = sorted((term for term in smallest if isinstance(term, NamedNode)), key=str)
            shared = sorted(set.intersection(*map(set, filter(None, types))), key=self._get_class_order)
            noun = self._graph_reader.get_term_name(shared[0].value) if shared else "resource"
            pattern = f"VALUES ?class {{ {' '.join(map(str, classes))} }} ?s a ?class ."
            return _pluralize_noun(noun), pattern, set().union(*map(self._get_instances, classes))
        counts = Counter(
            other for subject in subjects for other in self._get_description(subject) if other != predicate
        )
        populations = {
            other: set(self._generation.iter_subjects(other))
            for other in sorted(counts, key=str)
            if 2 * counts[other] > len(subjects)
        }
        typical = max(populations, key=lambda other: counts[other] ** 2 / len(populations[other]), default=predicate)
        return "resources", f"?s {typical} ?typical .", populations.get(typical, set())

    def _select_open_tickets(self, gaps: list[NamedNode], members: set[NamedNode]) -> list[NamedNode]:
        """Return the tickets that show what a new ticket has: the open `gaps`, the open `members`, or all `gaps`."""
        if self._closed_tickets is None:
            self._closed_tickets = find_closed_tickets(self._generation)
        open_gaps = [ticket for ticket in gaps if ticket.value not in self._closed_tickets]
        return (
            open_gaps or sorted((term for term in members if term.value not in self._closed_tickets), key=str) or gaps
        )

    def _find_known_predicates(self, subjects: Sequence[NamedNode], questions: Sequence[NamedNode]) -> set[NamedNode]:
        """Return the properties of `subjects` that `questions` have about as often."""
        subjects, questions = subjects[-_PROFILE_SIZE:], questions[-_PROFILE_SIZE:]
        counts, question_counts = (
            Counter(predicate for resource in resources for predicate in self._get_description(resource))
            for resources in (subjects, questions)
        )
        return {
            predicate
            for predicate, count in counts.items()
            if len(questions) < _MIN_GAP_COUNT
            or question_counts[predicate] / len(questions) >= _MIN_COVERAGE_RATIO * count / len(subjects)
        }

    def _find_text_predicates(self, subjects: Sequence[NamedNode]) -> list[NamedNode]:
        """Return the label, followed by the properties whose values are free text, shortest first."""
        texts = defaultdict(list)
        for subject in subjects[-_PROFILE_SIZE:]:
            for predicate, (term, *_) in self._get_description(subject).items():
                if isinstance(term, Literal) and (term.datatype == XSD.string or term.language):
                    texts[predicate].append(term.value)
        word_counts = {
            predicate: sum(max(len(text.split()), len(text) // 12) for text in values) / len(values)
            for predicate, values in texts.items()
            if len(set(values)) >= _MIN_TEXT_DISTINCT_SHARE * len(values) and not predicate.value.startswith(KG.iri)
        }
        others = [term for term, count in word_counts.items() if count >= _MIN_TEXT_WORDS and term != RDFS.label]
        return [RDFS.label, *sorted(others, key=lambda term: (word_counts[term], term.value))]

    def _sort_chronologically(self, resources: Iterable[NamedNode]) -> list[NamedNode]:
        """Sort `resources` by the earliest date that nearly all of them have, and then by id in natural order."""

        def compute_natural_key(resource: NamedNode) -> tuple[str, str]:
            name = self._get_description(resource).get(DCTERMS.identifier, [resource])[0].value
            return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), resource.value

        ordered = sorted(resources, key=compute_natural_key)
        dates: defaultdict[NamedNode, dict[NamedNode, float]] = defaultdict(dict)
        for resource in ordered:
            for predicate, terms in self._get_description(resource).items():
                if (date := parse_date(terms[0])) is not None:
                    dates[predicate][resource] = date
        dense_columns = [
            dates[term] for term in sorted(dates, key=str) if len(dates[term]) >= _MIN_DATED_SHARE * len(ordered)
        ]
        earliest = min(dense_columns, key=lambda column: median(column.values()), default={})
        return sorted(ordered, key=lambda resource: earliest.get(resource, math.inf))


def _parse_numbers(predicate: NamedNode, values: Mapping[NamedNode, Term]) -> dict[NamedNode, float]:
    """Return the numbers among `values` if they are amounts, and not the codes of classes. Otherwise return none."""
    numbers = {subject: number for subject, term in values.items() if (number := parse_number(term)) is not None}
    distinct_numbers = set(numbers.values())
    is_few = len(distinct_numbers) <= min(_MAX_INTEGER_CLASSES, len(numbers) / 3) and predicate != KG.effort
    is_code = is_few or _CODE_NAME.search(split_local_name(predicate.value))
    if len(numbers) < _MIN_NUMERIC_SHARE * len(values) or (is_code and all(n.is_integer() for n in distinct_numbers)):
        return {}
    return numbers


def _check_is_predictable(name: str, values: Sequence[Term], is_number: bool) -> None:
    if not values:
        raise InputError(f"--field {name!r}: no source gives this field to a resource that has an IRI.")
    distinct_count = len(set(values))
    if not is_number and distinct_count > max(20, 0.8 * len(values)):
        advice = "The task link predicts such links." if isinstance(values[0], NamedNode) else "Choose another --field."
        raise InputError(
            f"--field {name!r} is neither a number nor a category: its {len(values):,} values have {distinct_count:,} "
            f"distinct ones, as an id, a date or free text has. {advice}"
        )


def _pluralize_noun(noun: str) -> str:
    return noun if noun.endswith("s") else re.sub(r"(?<=[^aeiou])y$", "ie", re.sub(r"(ch|sh|x)$", r"\1e", noun)) + "s"
