"""The tasks `complexity` and `template`, and the base of `similar`: their training data, open tickets and holdouts.

Each predicts one property of the open tickets. Evaluation holds out the newest fifth of the labelled tickets.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import ClassVar, override
from weakref import WeakKeyDictionary

from pyoxigraph import Literal, NamedNode

from kgstore.completion.drift import PropertyValues, QuestionProfiles
from kgstore.completion.fields.task import HOLDOUT_FRACTION, STORED_PREDICTIONS, select_stored_predictions
from kgstore.completion.graph_features import LinkedGraph
from kgstore.completion.parallel_ranking import rank_parallel
from kgstore.completion.prediction import RankedSlot, Slot
from kgstore.completion.spec import Settings, get_derived_graph
from kgstore.completion.task import Example, Method, Question, Task
from kgstore.completion.tickets.complexity_labels import derive_labels
from kgstore.completion.tickets.criteria import CRITERIA_COMBINATIONS
from kgstore.completion.tickets.history import History, build_history, sort_chronologically
from kgstore.completion.tickets.questions import build_text_ticket, parse_ticket_record, parse_ticket_rows
from kgstore.completion.tickets.rulebook import LEVELS, NAMESPACE, describe_rulebook, load_rulebook
from kgstore.errors import InputError
from kgstore.mapping.iris import compute_digest
from kgstore.mapping.ntriples import Statement, format_string
from kgstore.mapping.saved_options import get_input_options, read_closed_conditions
from kgstore.mapping.stored_tickets import read_stored_templates, read_stored_ticket, read_stored_tickets
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.mapping.what_if import ID_KEY, build_modified_ticket, parse_record
from kgstore.ml.holdout import split_newest
from kgstore.readers.options import DEFAULT_READ_OPTIONS
from kgstore.readers.tables.table import read_table
from kgstore.readers.ticket import Ticket
from kgstore.readers.ticket_table import read_tickets
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation
from kgstore.store.quad_block import QuadBlock

_MIN_TICKETS_FOR_LEARNING = 20
_MIN_PROFILED_TICKETS = 500

# The tickets of each snapshot, with and without their extra columns. All three tasks train on the same snapshot, and
# reading it takes as long as fitting a model.
_TICKET_CACHE: WeakKeyDictionary[Generation, dict[bool, list[Ticket]]] = WeakKeyDictionary()


class TicketTask(Task[History, Ticket]):
    """A task that predicts the objects of `predicate` for a ticket."""

    predicate: ClassVar[NamedNode]

    @abstractmethod
    def _get_labels(self, history: History) -> Sequence[str | None]:
        """Return the known answer for each ticket of `history`, or None."""

    def _needs_prediction(self, ticket: Ticket) -> bool:
        return True

    def _build_test_history(self, tickets: list[Ticket], training_history: History) -> History:
        # The tickets of a test file have no collection, so they take the conditions of all the stored ones.
        conditions = [condition for values in training_history.saved_conditions.values() for condition in values]
        return build_history(tickets, training_history.settings, {None: conditions})

    @override
    def has_facts(self, generation: Generation) -> bool:
        return generation.has_fact(None, RDF.type, KG.Ticket)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> History:
        saved_conditions = read_closed_conditions(generation)
        needs_columns = bool(settings.get("feature") or settings["closed_when"] or saved_conditions)
        cache = _TICKET_CACHE.setdefault(generation, {})
        if needs_columns not in cache:
            tickets = read_stored_tickets(generation, include_attributes=needs_columns)
            cache[needs_columns] = sort_chronologically(tickets)
        return replace(
            build_history(cache[needs_columns], settings, saved_conditions), graph=LinkedGraph.open(generation)
        )

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[Ticket]]:
        options = settings.get("reading", DEFAULT_READ_OPTIONS)
        return (Question(row_id, ticket) for row_id, ticket in parse_ticket_rows(read_table(content, options), options))

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> Ticket:
        subject = slot.get_subject()
        record = parse_record(subject)
        if record and ID_KEY in record:
            return build_modified_ticket(generation, record)
        if isinstance(subject, Literal):
            options = get_input_options(generation, TICKETS)
            return (record and parse_ticket_record(record, options)) or build_text_ticket(subject.value, options)
        if not isinstance(subject, NamedNode) or not (ticket := read_stored_ticket(generation, subject.value)):
            raise InputError(f"{subject} is not a stored ticket. Pass a stored ticket's IRI, or a ticket's text.")
        return ticket

    @override
    def rank_missing_slots(
        self, generation: Generation, data: History, method: Method[History, Ticket], top: int, settings: Settings
    ) -> Iterable[RankedSlot]:
        tickets = [
            ticket
            for ticket, is_closed, text in zip(data.tickets, data.is_closed, data.texts, strict=True)
            if text and not is_closed and self._needs_prediction(ticket)
        ]
        rankings = rank_parallel(method, method.attach_graph(generation, tickets), top, STORED_PREDICTIONS)
        for ticket, ranking in zip(track_progress(tickets, "Completing", "tickets"), rankings, strict=True):
            subject = NamedNode(ticket.iri or "")
            new_predictions = (
                prediction
                for prediction in ranking
                if not generation.has_fact(subject, self.predicate, prediction.term)
            )
            yield Slot(subject, self.predicate), select_stored_predictions(new_predictions)

    @override
    def split_holdout(self, data: History, settings: Settings) -> tuple[History, list[Example[Ticket]]]:
        labels = self._get_labels(data)
        labelled_indices = [index for index, label in enumerate(labels) if label]
        _, holdout = split_newest(labelled_indices, int(len(labelled_indices) * HOLDOUT_FRACTION))
        examples = [_build_example(data.tickets[index], [labels[index] or ""]) for index in holdout]
        return data.select_oldest(holdout[0]) if holdout else data, examples

    @override
    def read_examples(self, content: bytes, data: History, settings: Settings) -> list[Example[Ticket]]:
        tickets = read_tickets(content, settings["reading"])
        labels = self._get_labels(self._build_test_history(tickets, data))
        return [_build_example(ticket, [label]) for ticket, label in zip(tickets, labels, strict=True) if label]

    @override
    def get_possible_answers(self, data: History) -> set[str]:
        return set(filter(None, self._get_labels(data)))


class _TicketFieldTask(TicketTask):
    """A task that predicts the field `field_name` of `Ticket`."""

    field_name: ClassVar[str]

    @override
    def _needs_prediction(self, ticket: Ticket) -> bool:
        return not (getattr(ticket, self.field_name) or self.field_name in ticket.reviewed_values)

    @override
    def get_input_kinds(self, generation: Generation, data: History, settings: Settings) -> Sequence[str]:
        return data.graph.get_input_kinds(TICKETS)

    @override
    def get_question_profiles(self, generation: Generation, data: History) -> QuestionProfiles:
        labelled = list(compress(data.tickets, self._get_labels(data)))
        held_out = labelled[-max(_MIN_PROFILED_TICKETS, int(len(labelled) * HOLDOUT_FRACTION)) :]
        return QuestionProfiles(_build_profile(held_out), _build_profile(data.select_open_tickets(self.field_name)))


class ComplexityTask(_TicketFieldTask):
    """Predict a ticket's complexity class. The method `rules` can do so without any past ticket."""

    predicate = KG.complexity
    field_name = "complexity"
    needs_facts = False

    @override
    def _get_labels(self, history: History) -> Sequence[str | None]:
        return derive_labels(history).classes

    @override
    def _build_test_history(self, tickets: list[Ticket], training_history: History) -> History:
        return _freeze_cutoffs(super()._build_test_history(tickets, training_history), training_history)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> History:
        return replace(super().read_facts(generation, settings), rulebook=load_rulebook(generation))

    @override
    def split_holdout(self, data: History, settings: Settings) -> tuple[History, list[Example[Ticket]]]:
        return super().split_holdout(_freeze_cutoffs(data, data), settings)

    @override
    def get_default_method(self, data: History) -> str:
        labels = derive_labels(data)
        is_learnable = (
            len(labels.labelled_indices) >= _MIN_TICKETS_FOR_LEARNING and len(set(filter(None, labels.classes))) > 1
        )
        return "learned" if is_learnable else "rules"

    @override
    def get_baseline_methods(self, data: History) -> Sequence[str]:
        return ("rules", "majority") if derive_labels(data).labelled_indices else ()

    @override
    def iter_derived_quads(self, data: History, method: Method[History, Ticket]) -> Iterable[QuadBlock]:
        graph = str(get_derived_graph("complexity"))
        for subject, statements in _describe_history(data):
            lines = [f"{subject} {predicate} {value} {graph} .\n" for predicate, value in statements if value]
            yield QuadBlock.from_text("".join(lines))

    @override
    def compute_extra_metrics(
        self, examples: Sequence[Example[Ticket]], first_values: Sequence[str | None], ranks: Sequence[float]
    ) -> dict[str, float]:
        """Compute the macro-averaged F1 score, and the recall of each class."""
        expected = [self.normalize_answer(example.answers[0]) for example in examples]
        predicted = [self.normalize_answer(value or "") for value in first_values]
        expected_counts, predicted_counts = Counter(expected), Counter(predicted)
        true_positives = Counter(name for name, other in zip(expected, predicted, strict=True) if name == other)
        f1_scores = [
            2 * true_positives[name] / (count + predicted_counts[name]) for name, count in expected_counts.items()
        ]
        recalls = {f"recall {name}": true_positives[name] / count for name, count in sorted(expected_counts.items())}
        return {"macro_f1": sum(f1_scores) / len(f1_scores), **recalls}


class TemplateTask(_TicketFieldTask):
    """Predict the answer template that fits a ticket."""

    predicate = KG.template
    field_name = "template"

    @override
    def _get_labels(self, history: History) -> Sequence[str | None]:
        return [ticket.template for ticket in history.tickets]

    @override
    def has_facts(self, generation: Generation) -> bool:
        return generation.has_fact(None, RDF.type, KG.Template)

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> History:
        return replace(super().read_facts(generation, settings), templates=read_stored_templates(generation))

    @override
    def split_holdout(self, data: History, settings: Settings) -> tuple[History, list[Example[Ticket]]]:
        """Also hide each template that has no text and that only held-out tickets name: it was unknown before them."""
        history, examples = super().split_holdout(data, settings)
        used_names = set(self._get_labels(history))
        templates = [template for template in data.templates if template.text or template.name in used_names]
        return replace(history, templates=templates), examples

    @override
    def get_baseline_methods(self, data: History) -> Sequence[str]:
        return ("majority",) if any(self._get_labels(data)) else ()

    @override
    def get_possible_answers(self, data: History) -> set[str]:
        return {template.name for template in data.templates}


def _build_example(ticket: Ticket, answers: Sequence[str]) -> Example[Ticket]:
    return Example(ticket, tuple(answers), ticket.iri or ticket.id)


def _build_profile(tickets: Sequence[Ticket]) -> dict[str, PropertyValues]:
    """Describe `tickets` for drift detection. Priority is left out, since urgent tickets are closed sooner."""
    return {
        "type": [ticket.type for ticket in tickets],
        "project": [ticket.project for ticket in tickets],
        "text length": [float(len(ticket.text)) for ticket in tickets],
    }


def _freeze_cutoffs(history: History, reference: History) -> History:
    """Give `history` the effort cutoffs of `reference`, so that a class means the same in training and in testing."""
    cutoffs = derive_labels(reference).cutoffs
    has_effort = any(
        is_closed and ticket.effort for ticket, is_closed in zip(history.tickets, history.is_closed, strict=True)
    )
    return replace(history, settings={**history.settings, "effort_cutoffs": cutoffs if has_effort else None})


def _describe_history(history: History) -> Iterator[tuple[str, list[Statement]]]:
    """Yield the subjects and statements of the derived graph, which stored rules and the ticket queue query.

    It has the rulebook, each combination of criteria, each class's level, the conditions for a closed ticket, and each
    ticket's criteria and true complexity. A statement whose value is None is to be omitted.
    """
    labels = derive_labels(history)
    yield from describe_rulebook(history.rulebook)
    for criteria, row in history.assessor.complexity_rows.items():
        values = zip((KG.readability, KG.anticipatedEffort, KG.cognition), map(format_string, criteria), strict=True)
        yield (
            str(criteria.term),
            [(RDF.type, KG.Criteria), *values, (KG.perceivedComplexity, format_string(row.outcome))],
        )
    for name, level in ({level: level for level in LEVELS} | labels.levels).items():
        yield (
            f"<{NAMESPACE}class-{compute_digest(name)}>",
            [
                (RDF.type, KG.ComplexityClass),
                (KG.className, format_string(name)),
                (KG.complexityLevel, format_string(level)),
            ],
        )
    conditions = history.settings.get("closed_when") or ()
    yield f"<{NAMESPACE}statuses>", [(KG.closedWhen, format_string(condition)) for condition in conditions]
    # Terms are formatted once, outside the loop over the tickets.
    terms = {criteria: str(criteria.term) for criteria in CRITERIA_COMBINATIONS}
    has_criteria, has_complexity = str(KG.criteria), str(KG.realComplexity)
    for ticket, criteria, label in zip(history.tickets, history.criteria, labels.classes, strict=True):
        yield f"<{ticket.iri}>", [(has_criteria, terms[criteria]), (has_complexity, label and format_string(label))]
