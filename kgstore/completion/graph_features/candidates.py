"""Listing the candidate paths, by exploring the graph around a sample of the subjects."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean, median

from pyoxigraph import Literal, NamedNode

from kgstore.completion.graph_features.paths import MAX_STEPS, Path, Step, ValueKind
from kgstore.completion.graph_features.reader import Edge, GraphReader, parse_date, parse_number
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.property_names import is_name_property, split_local_name
from kgstore.mapping.vocabulary import DCTERMS, KG, OWL, RDF, RDFS, SKOS
from kgstore.store.generation import Resource, Term

_SAMPLED_SUBJECTS, _SAMPLED_NODES = 200, 40
_MAX_PREFIXES = 40  # that are extended at each length
_MIN_COVERAGE = 0.02
_MAX_CATEGORY_LENGTH = 80  # the median; longer values are free text
_MAX_NUMERIC_CODES = 12  # numbers with so few distinct values may also be codes
_MIN_FAN_OUT = 1.2  # the mean number of links from which a step is to-many

# Names, bookkeeping, and what a ticket gets only while it is handled.
_IGNORED_PREDICATES = {
    term.value
    for term in (
        *(RDFS.label, RDFS.comment, SKOS.prefLabel, SKOS.altLabel, DCTERMS.identifier, RDFS.domain, RDFS.range),
        *(KG.collection, KG.sourcePath, KG.tableName, KG.inLog, KG.position, KG.nextEvent, KG.description, KG.defines),
        *(
            KG.templateName,
            KG.connectorName,
            KG.automatedBy,
            KG.duplicateId,
            KG.status,
            KG.resolution,
            KG.effort,
            KG.hasLabel,
        ),
    )
}
_UNINFORMATIVE_CLASSES = {KG.Row, OWL.NamedIndividual, OWL.Thing}
# Dates that say nothing about when a resource came to exist.
_DEADLINE_PATTERN = re.compile(
    r"expir|\bdue\b|until|warrant|\bnext\b|deadline|renew|valid to|planned|schedul|target|end of|\beol\b|updat|modif"
    r"|\blast\b|review|ablauf|fällig|garantie|geändert|échéance|venc"
)
_CREATION_PATTERN = re.compile(r"creat|open|raised|submit|reported|logged|erstell|eröffn|créé|cread")
# The dates at which a question about a resource arises. A date of birth or of purchase is not one.
_REQUEST_PATTERN = re.compile(r"placed|order|receiv|request|start|occur|timestamp|^(date|datum|fecha|at|on)$")


@dataclass(frozen=True)
class Candidate:
    """A path that may be selected. It `is_shared` if it passes a resource that several subjects refer to."""

    path: Path
    is_shared: bool


@dataclass(frozen=True)
class Exploration:
    """What was found around the subjects."""

    candidates: list[Candidate]  # shortest first
    date_predicate: str | None  # dates the subjects themselves
    subject_predicates: list[str]
    reached_iris: list[str]  # a sample of the resources that the candidates pass


@dataclass(frozen=True)
class _Prefix:
    steps: tuple[Step, ...]
    nodes: list[Resource]  # a sample of those that it reaches
    coverage: float = 1.0  # the estimated fraction of subjects from which it reaches any
    is_shared: bool = False
    is_to_many: bool = False


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` of `items`, evenly spaced and in order."""
    count = min(len(items), max_count)
    return [items[index * len(items) // count] for index in range(count)]


def explore_paths(reader: GraphReader, subjects: Sequence[Resource]) -> Exploration:
    """List the paths that enough of the distinct `subjects` have."""
    return _Explorer(reader).explore(sample_evenly(subjects, _SAMPLED_SUBJECTS))


class _Explorer:
    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader
        self._describe_node = cache(reader.describe_node)
        self._candidates: list[Candidate] = []

    def explore(self, subjects: list[Resource]) -> Exploration:
        prefixes, reached_iris = [_Prefix((), subjects)], []
        for _ in range(MAX_STEPS):
            extensions = [extension for prefix in prefixes for extension in self._extend_prefix(prefix)]
            reached_iris += [node.value for prefix in extensions for node in prefix.nodes]
            prefixes = sorted(extensions, key=lambda prefix: (prefix.is_to_many, -prefix.coverage))[:_MAX_PREFIXES]
        subject_predicates = {edge[0] for subject in subjects for edge in self._describe_node(subject) if not edge[1]}
        date_predicate = self._find_date_predicate(subjects, _marks_request)
        return Exploration(self._candidates, date_predicate, sorted(subject_predicates), reached_iris)

    def _extend_prefix(self, prefix: _Prefix) -> Iterable[_Prefix]:
        """Add the candidates that are one step longer than `prefix`, and yield those that lead on to resources."""
        groups_by_edge: dict[Edge, list[list[Term]]] = defaultdict(list)
        for node in prefix.nodes:
            for edge, terms in self._describe_node(node).items():
                groups_by_edge[edge].append(terms)
        for edge, groups in sorted(groups_by_edge.items()):
            coverage = prefix.coverage * len(groups) / len(prefix.nodes)
            is_subject_event = edge == (KG.inCase.value, True) and not prefix.steps
            if coverage < _MIN_COVERAGE or edge[0] in _IGNORED_PREDICATES or is_subject_event:
                continue
            terms = [term for group in groups for term in group[:_SAMPLED_NODES]]
            literals = [term for term in terms if isinstance(term, Literal)]
            if edge[0] == RDF.type.value:
                if not edge[1]:
                    self._add_candidates(prefix, Step(*edge, "type"), [ValueKind.CATEGORY])
            elif 2 * len(literals) > len(terms):
                if _is_unique_name(edge[0], literals, prefix.nodes):
                    continue
                step = Step(*edge, self._reader.get_term_name(edge[0]))
                self._add_candidates(prefix, step, _list_literal_kinds(literals))
            elif extension := self._follow_link(prefix, edge, groups, coverage):
                yield extension

    def _follow_link(self, prefix: _Prefix, edge: Edge, groups: list[list[Term]], coverage: float) -> _Prefix | None:
        is_to_many = fmean(map(len, groups)) >= _MIN_FAN_OUT
        is_reversal = bool(prefix.steps) and edge == (prefix.steps[-1].predicate, not prefix.steps[-1].is_inverse)
        if (is_to_many and prefix.is_to_many) or (is_reversal and not is_to_many):
            return None
        terms = dict.fromkeys(term for group in groups for term in group[:_SAMPLED_NODES])
        nodes = sample_evenly([term for term in terms if not isinstance(term, Literal)], _SAMPLED_NODES)
        reverse_edge = edge[0], not edge[1]
        is_shared = fmean(len(self._reader.get_neighbors(node, reverse_edge)) for node in nodes) >= _MIN_FAN_OUT
        classes = Counter(term for node in nodes for term in self._reader.get_classes(node))
        # What many resources refer to existed when they did, whatever else is dated on it, such as an inspection.
        date_predicate = self._find_date_predicate(
            nodes, _marks_creation if is_shared and not edge[1] else _marks_existence
        )
        if KG.Event in classes:
            if date_predicate is None:
                return None  # nothing tells which of a case's events came after the question
            date_predicate = KG.time.value
        elif KG.Case in classes:
            date_predicate = KG.inCase.value if is_to_many else None
        [(namespace, _)] = Counter(node.value.removesuffix(get_local_name(node.value)) for node in nodes).most_common(1)
        class_name = self._name_class(classes, len(nodes))
        step = Step(*edge, self._reader.get_term_name(edge[0]), class_name, date_predicate, namespace)
        kinds = [ValueKind.CATEGORY] * (is_shared and not is_reversal)
        self._add_candidates(prefix, step, kinds + [ValueKind.COUNT] * (is_to_many or edge[1]))
        if is_reversal:  # the other resources that share a link say what the link itself says
            return None
        steps = (*prefix.steps, step)
        return _Prefix(steps, nodes, coverage, prefix.is_shared or is_shared, prefix.is_to_many or is_to_many)

    def _add_candidates(self, prefix: _Prefix, step: Step, kinds: Iterable[ValueKind]) -> None:
        self._candidates += [Candidate(Path((*prefix.steps, step), kind), prefix.is_shared) for kind in kinds]

    def _name_class(self, classes: Counter[Term], node_count: int) -> str:
        """Return the name of the class that nearly all of `node_count` nodes have, or the empty string."""
        iris = sorted(
            term.value
            for term, count in classes.items()
            if count >= 0.9 * node_count and isinstance(term, NamedNode) and term not in _UNINFORMATIVE_CLASSES
        )
        return self._reader.get_term_name(iris[0]) if iris else ""

    def _find_date_predicate(self, nodes: list[Resource], accepts_name: Callable[[str], bool]) -> str | None:
        """Return the date property that most `nodes` have, that is usually their earliest, and whose name passes."""
        earliest_counts: Counter[str] = Counter()
        for node in nodes:
            dates = {
                predicate: date
                for (predicate, _), terms in self._describe_node(node).items()
                if (date := parse_date(terms[0])) is not None and accepts_name(split_local_name(predicate))
            }
            if KG.created.value in dates or KG.time.value in dates:
                earliest_counts[KG.created.value if KG.created.value in dates else KG.time.value] += 1
            elif dates:
                earliest_counts[min(dates, key=lambda predicate: (dates[predicate], predicate))] += 1
        return earliest_counts.most_common(1)[0][0] if earliest_counts.total() > len(nodes) / 2 else None


def _is_unique_name(predicate: str, literals: list[Literal], nodes: list[Resource]) -> bool:
    """Return whether `literals` only name `nodes`, as labels do. A blank node is no category, so its name counts."""
    has_iris = all(isinstance(node, NamedNode) for node in nodes)
    return has_iris and is_name_property(predicate) and len(set(literals)) == len(literals)


def _marks_existence(name: str) -> bool:
    return not _DEADLINE_PATTERN.search(name)


def _marks_creation(name: str) -> bool:
    return name == "time" or bool(_CREATION_PATTERN.search(name))


def _marks_request(name: str) -> bool:
    return _marks_existence(name) and (_marks_creation(name) or bool(_REQUEST_PATTERN.search(name)))


def _list_literal_kinds(literals: list[Literal]) -> list[ValueKind]:
    numbers = [number for literal in literals if (number := parse_number(literal)) is not None]
    if len(numbers) >= 0.9 * len(literals):
        may_be_code = len(set(numbers)) <= _MAX_NUMERIC_CODES and all(number.is_integer() for number in numbers)
        return [ValueKind.NUMBER] + [ValueKind.CATEGORY] * may_be_code
    is_text = median(len(literal.value) for literal in literals) > _MAX_CATEGORY_LENGTH
    return [] if is_text or parse_date(literals[0]) is not None else [ValueKind.CATEGORY]
