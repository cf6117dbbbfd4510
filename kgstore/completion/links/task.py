"""The task `link`: parsing its queries, completing a graph, and evaluating a method by filtered ranks.

An *event* is an entity that occurs as an activity in an event log.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import override

import numpy as np
from pyoxigraph import BlankNode, Literal, NamedNode

from kgstore.completion.links.data import LinkData, LinkQuery, NamedTriple, name_to_term, term_to_name
from kgstore.completion.links.data_reader import has_links, read_link_data, read_test_triples
from kgstore.completion.links.explanation import DERIVED_GRAPH, get_predicate_iri
from kgstore.completion.links.holdout import sample_event_triples
from kgstore.completion.links.method import LinkMethod, Ranking
from kgstore.completion.links.missing_slots import fill_slots, find_candidate_slots, iter_identity_slots
from kgstore.completion.links.queries import parse_query, parse_subject_literal
from kgstore.completion.prediction import MAX_TOP, Prediction, RankedSlot, Slot
from kgstore.completion.spec import Settings
from kgstore.completion.task import Example, Method, PlainValue, Question, Task
from kgstore.errors import InputError
from kgstore.mapping.fact_kinds import JOINS, LOG_OUTLINES, MAPPED_KINDS, PLAIN_RDF, find_mentioned_kinds, get_log_kind
from kgstore.mapping.iris import get_local_name, parse_user_iri
from kgstore.mapping.rows import TABLES
from kgstore.mapping.vocabulary import JOIN, KG, OWL, RDFS
from kgstore.readers.json_lines import read_json_lines
from kgstore.store import Generation
from kgstore.store.quad_block import QuadBlock
from kgstore.text.messages import format_flag

_TEST_SHARE = 0.1
_MAX_TEST_TRIPLES = 5000


class LinkTask(Task[LinkData, LinkQuery]):
    """Predicts the subject or the object of a triple, for any predicate of the user's own RDF."""

    evaluation_depth = MAX_TOP

    @override
    def has_facts(self, generation: Generation) -> bool:
        return bool({PLAIN_RDF, TABLES} & generation.manifest.revisions.keys()) and has_links(generation)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> LinkData:
        for name in ("effort", "time_budget", "max_gaps"):
            if not 0 < settings[name] < np.inf:
                raise InputError(f"{format_flag(name)} must be a finite number above 0, got {settings[name]}.")
        return read_link_data(generation, settings)

    @override
    def get_input_kinds(self, generation: Generation, data: LinkData, settings: Settings) -> Sequence[str]:
        if settings["also_predicate"] or settings["event_property"]:  # these can name a predicate of any kind of fact
            return (PLAIN_RDF, JOINS, *MAPPED_KINDS)
        # The graph may mention resources of loaded models, logs or tickets, whose labels are then training data too.
        names = "\n".join(data.entities[entity] for entity in np.unique(data.triples[:, ::2]).tolist())
        kinds = {PLAIN_RDF, TABLES, *find_mentioned_kinds(generation.manifest.base, names)}
        if TABLES in generation.manifest.revisions:
            kinds.add(JOINS)
        if settings["events"]:
            logs = {generation.get_fact_value(NamedNode(link.event_type), KG.inLog) for link in data.activities}
            kinds |= {LOG_OUTLINES, *(get_log_kind(log.value) for log in logs)}
        return sorted(kinds)

    @override
    def get_fingerprint_values(self, generation: Generation, data: LinkData) -> Iterable[PlainValue]:
        arrays = (array.tobytes() for array in (data.triples, data.events, data.case_starts, *data.numbers))
        activities = [(link.event_type, link.activity, link.entities, link.is_new) for link in data.activities]
        names = (data.entities, data.relations, data.numeric_predicates, data.axioms, data.reviewed_triples)
        labels = (sorted(data.labels.items()), sorted(data.predicate_labels.items()), sorted(data.conditions.items()))
        keys = (sorted(data.keys.texts.items()), data.keys.same_pairs, data.keys.different_pairs)
        return [*names, *arrays, *labels, *keys, activities]

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[LinkQuery]]:
        for line_number, record in read_json_lines(content):
            question_id = record.get("id", line_number) if isinstance(record, dict) else line_number
            try:
                query, top = parse_query(record)
            except InputError as error:
                yield Question(question_id, InputError(error.cause, line_number))
            else:
                slot = None
                if not query.is_hypothetical:
                    slot = Slot(name_to_term(query.known), NamedNode(query.predicate), query.inverse)
                yield Question(question_id, query, top, slot=slot)

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> LinkQuery:
        if isinstance(slot.known, Literal) and not slot.inverse:
            return parse_subject_literal(slot.known, slot.predicate)
        return LinkQuery(term_to_name(slot.known), slot.predicate.value, slot.inverse)

    @override
    def rank_slot(
        self, generation: Generation, method: Method[LinkData, LinkQuery], slot: Slot, top: int, settings: Settings
    ) -> Sequence[Prediction]:
        """Rank `slot` with the confidences that `complete` stores, which do not assume that a value is missing."""
        assert isinstance(method, LinkMethod)
        return method.answer_query(self.build_query(generation, slot, settings), top, assumes_gap=False)

    @override
    def rank_slot_with_stale_model(
        self, generation: Generation, method: Method[LinkData, LinkQuery], slot: Slot, top: int, settings: Settings
    ) -> Sequence[Prediction]:
        """Rank `slot`, and drop the triples that have become facts since `method` was trained."""

        def is_new(prediction: Prediction) -> bool:
            subject, value = (prediction.term, slot.known) if slot.inverse else (slot.known, prediction.term)
            return not (
                isinstance(subject, NamedNode | BlankNode) and generation.has_fact(subject, slot.predicate, value)
            )

        return list(islice(filter(is_new, self.rank_slot(generation, method, slot, MAX_TOP, settings)), top))

    @override
    def rank_missing_slots(
        self, generation: Generation, data: LinkData, method: Method[LinkData, LinkQuery], top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        assert isinstance(method, LinkMethod)
        requested = dict.fromkeys(parse_user_iri(text, "--predicate").value for text in settings["predicate"])
        # The class hierarchy belongs to the ontology, and a join's links follow from its column.
        predicates = requested or [
            relation for relation in data.relations if not relation.startswith((RDFS.subClassOf.value, JOIN.iri))
        ]
        relations = [predicate for predicate in predicates if not method.is_identity(predicate)]
        steps = [method.resolve_step(relation, inverse) for relation in relations for inverse in (False, True)]
        mask = _build_class_mask(method, settings["class_"]) & _build_graph_mask(generation, method, settings["graph"])
        rankings = fill_slots(method, find_candidate_slots(method, steps, mask, settings["max_gaps"]), top)
        if requested and OWL.sameAs.value not in requested:
            return rankings
        return chain(rankings, iter_identity_slots(method, mask, top, settings["max_gaps"]))

    @override
    def iter_derived_quads(self, data: LinkData, method: Method[LinkData, LinkQuery]) -> Iterable[QuadBlock]:
        """Yield the relations that were derived from the event logs, and the links from activities to entities."""
        assert isinstance(method, LinkMethod)
        triples = [
            (data.entities[subject], f"<{get_predicate_iri(method.index, step)}>", data.entities[value])
            for subject, step, value in method.iter_derived_edges()
        ]
        for link in data.activities:
            link_type = KG.newEntity if link.is_new else KG.ambiguousEntity if link.entities[1:] else KG.linkedEntity
            triples += [(link.event_type, str(link_type), entity) for entity in link.entities]
        lines = (
            f"{name_to_term(subject)} {predicate} {name_to_term(value)} {DERIVED_GRAPH} .\n"
            for subject, predicate, value in triples
        )
        yield QuadBlock.from_text("".join(lines))

    @override
    def split_holdout(self, data: LinkData, settings: Settings) -> tuple[LinkData, list[Example[LinkQuery]]]:
        return split_test_set(data, settings["seed"], settings["zero_shot"])

    @override
    def read_examples(self, content: bytes, data: LinkData, settings: Settings) -> list[Example[LinkQuery]]:
        return build_examples(read_test_triples(content), data)

    @override
    def get_possible_answers(self, data: LinkData) -> set[str]:
        return {data.entities[entity] for entity in np.union1d(data.triples[:, ::2], data.events).tolist()}

    @override
    def normalize_answer(self, value: str) -> str:
        return value

    @override
    def evaluate_ranking(
        self, example: Example[LinkQuery], predictions: Sequence[Prediction]
    ) -> tuple[list[float], bool]:
        """Return the filtered rank of each answer of `example`, and whether the first of `predictions` is correct."""
        if not isinstance(predictions, Ranking):  # the query raised an error, such as for an unknown predicate
            return [np.inf] * len(example.answers), False
        all_answers = example.all_answers if isinstance(example, LinkExample) else example.answers
        is_top_correct = bool(predictions) and term_to_name(predictions[0].term) in all_answers
        return compute_filtered_ranks(predictions, example.answers, all_answers), is_top_correct

    @override
    def compute_extra_metrics(
        self, examples: Sequence[Example[LinkQuery]], first_values: Sequence[str | None], ranks: Sequence[float]
    ) -> dict[str, float | None]:
        finite_ranks = [rank for rank in ranks if rank < np.inf]
        return {"mean_rank": float(np.mean(finite_ranks)) if finite_ranks else None}


def _build_class_mask(method: LinkMethod, classes: Sequence[str]) -> np.ndarray:
    """Mark the entities that belong to one of `classes` or a subclass, or all entities if `classes` is empty."""
    mask = np.full(method.index.unseen_entity + 1, not classes)
    for text in classes:
        subclasses = method.axioms.get_class_closure(parse_user_iri(text, "--class").value, downward=True)
        if not len(members := method.constraints.find_members(subclasses)):
            raise InputError(f"--class: no entity in the graph has the class {text}.")
        mask[members] = True
    return mask


def _build_graph_mask(generation: Generation, method: LinkMethod, graphs: Sequence[str]) -> np.ndarray:
    """Mark the entities that one of the named `graphs` mentions, or all entities if `graphs` is empty."""
    mask = np.full(method.index.unseen_entity + 1, not graphs)
    for text in graphs:
        graph = parse_user_iri(text, "--graph")
        if graph not in generation.fact_graphs:
            raise InputError(f"--graph: the store has no graph of facts named {graph}.")
        quads = generation.rdf.quads_for_pattern(None, None, None, graph)
        iris = {term.value for quad in quads for term in (quad.subject, quad.object) if isinstance(term, NamedNode)}
        mask[[method.index.get_entity_id(iri) for iri in iris]] = True
    return mask


@dataclass(frozen=True)
class LinkExample(Example[LinkQuery]):
    """A test query. Its `answers` are only those that belong to one slice of the report."""

    all_answers: tuple[str, ...] = ()  # of every slice; none of them counts as a wrong candidate


def split_test_set(data: LinkData, seed: int, zero_shot: float) -> tuple[LinkData, list[Example[LinkQuery]]]:
    """Split `data` into training data and test examples.

    The test set is a tenth of the triples or, if `zero_shot` is above 0, all triples of that share of the events.
    """
    rng = np.random.default_rng(seed)
    if not 0 <= zero_shot < 1:
        raise InputError(f"--zero-shot must be a share of the events in [0, 1), such as 0.3; got {zero_shot}.")
    if zero_shot and not len(data.events):
        raise InputError(
            "--zero-shot needs a log whose activities are entities of the graph, and cannot be used with --no-events."
        )
    if zero_shot:
        rows = sample_event_triples(data, zero_shot, rng)
    else:
        rows = rng.permutation(len(data.triples))[: min(int(_TEST_SHARE * len(data.triples)), _MAX_TEST_TRIPLES)]
    rows = data.drop_reviewed(rows)
    test_triples = [
        (data.entities[subject], data.relations[relation], data.entities[value])
        for subject, relation, value in data.triples[rows].tolist()
    ]
    training_data = data.drop_triples(rows)
    return training_data, build_examples(test_triples, training_data)


def build_examples(triples: Iterable[NamedTriple], training_data: LinkData) -> list[Example[LinkQuery]]:
    """Build the examples that ask for each of `triples` from both ends.

    They are sliced by direction, by relation, and by where in `training_data` the triple's entities occur.
    """
    answers_by_query = defaultdict(set)
    for subject, predicate, value in triples:
        answers_by_query[LinkQuery(subject, predicate)].add(value)
        answers_by_query[LinkQuery(value, predicate, inverse=True)].add(subject)
    graph_entities = {training_data.entities[entity] for entity in np.unique(training_data.triples[:, ::2]).tolist()}
    events = {training_data.entities[entity] for entity in np.flatnonzero(training_data.event_counts).tolist()}
    local_names = [get_local_name(relation) for relation in training_data.relations]

    def classify_entities(*names: str) -> str:
        if any(name not in graph_entities and name not in events for name in names):
            return "unseen"
        if any(name not in graph_entities for name in names):
            return "event only in the log"
        return "event" if events.intersection(names) else "other"

    examples: list[Example[LinkQuery]] = []
    for query, answers in sorted(answers_by_query.items()):
        local_name = get_local_name(query.predicate)
        slices = {
            "direction": "subject" if query.inverse else "object",
            "relation": local_name if local_names.count(local_name) < 2 else query.predicate,
        }
        answers_by_category = defaultdict(list)
        for answer in sorted(answers):
            answers_by_category[classify_entities(query.known, answer)].append(answer)
        examples += [
            LinkExample(query, tuple(category_answers), str(query), slices | {"entities": category}, tuple(answers))
            for category, category_answers in answers_by_category.items()
        ]
    return examples


def compute_filtered_ranks(ranking: Ranking, answers: Iterable[str], other_answers: Iterable[str] = ()) -> list[float]:
    """Return the rank, from 1, of each of `answers` in `ranking`, not counting the other answers or `other_answers`.

    Ties are pessimistic: an answer ranks below every wrong candidate with the same score. One that is absent from
    `ranking` gets the last rank, which is the number of entities.
    """
    index = ranking.entity_index
    answer_ids = [index.names.find_index(answer) for answer in answers]
    is_correct = np.isin(ranking.entities, [*answer_ids, *map(index.names.find_index, other_answers)])
    wrong_counts = np.cumsum(~is_correct)
    tie_ends = np.flatnonzero(np.append(ranking.scores[1:] != ranking.scores[:-1], True))
    positions = np.flatnonzero(is_correct)
    ranks = 1.0 + wrong_counts[tie_ends[tie_ends.searchsorted(positions)]]
    ranks_by_entity = dict(zip(ranking.entities[positions].tolist(), ranks.tolist(), strict=True))
    return [ranks_by_entity.get(answer, float(index.unseen_entity)) for answer in answer_ids]
