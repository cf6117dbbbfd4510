"""The task `field`: the properties that `--field` names, of any kind of resource.

Evaluation holds out the newest fifth of the resources that have a field.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import override

from pyoxigraph import Literal, NamedNode

from kgstore.completion.fields.data import Field, get_kind, read_fields
from kgstore.completion.fields.names import find_matching_predicates, resolve_field
from kgstore.completion.fields.questions import FieldQuery, InputRow, InputTable
from kgstore.completion.graph_features import Focus
from kgstore.completion.parallel_ranking import EvidenceSelection, rank_parallel
from kgstore.completion.prediction import Prediction, RankedSlot, Slot
from kgstore.completion.task import Example, Method, Question, Settings, Task
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.mapping.what_if import ID_KEY, find_resource, parse_record, read_replaced_values
from kgstore.readers.options import DEFAULT_READ_OPTIONS
from kgstore.readers.tables.columns import log_skipped_rows
from kgstore.readers.tables.table import Table, build_table_from_records, read_table
from kgstore.runtime.progress import track_progress
from kgstore.store import Generation

HOLDOUT_FRACTION = 0.2
# A stored prediction takes about a dozen quads, so one past the first few is stored only if it has some confidence.
STORED_PREDICTIONS = EvidenceSelection(top_count=3, min_confidence=0.01)

_PREDICATES_OF_OTHER_TASKS = (KG.template, KG.complexity)  # those tasks store the one ranking of such a slot


class FieldTask(Task[Sequence[Field], FieldQuery]):
    """Predict the value of each field for the resources that lack it."""

    needs_facts = False

    @override
    def has_facts(self, generation: Generation) -> bool:
        return False  # only `--field` selects training data

    @override
    def read_facts(self, generation: Generation, settings: Settings) -> Sequence[Field]:
        _get_coverage(settings)
        return read_fields(generation, _get_names(settings))

    @override
    def get_predicates(self, data: Sequence[Field]) -> Sequence[NamedNode]:
        return [field.predicate for field in data if field.predicate not in _PREDICATES_OF_OTHER_TASKS]

    @override
    def get_input_kinds(self, generation: Generation, data: Sequence[Field], settings: Settings) -> Sequence[str]:
        graph, kinds = data[0].training_set.graph, {field.kind for field in data}
        return sorted({input_kind for kind in kinds for input_kind in graph.get_input_kinds(kind)})

    @override
    def get_baseline_methods(self, data: Sequence[Field]) -> Sequence[str]:
        return ("majority",)

    @override
    def read_questions(self, content: bytes, settings: Settings) -> Iterator[Question[FieldQuery]]:
        names, coverage, table = _get_names(settings), _get_coverage(settings), _read_input_table(content, settings)
        return (
            Question(
                row_id,
                table.table.errors.get(row) or FieldQuery(name, InputRow(table, row), coverage),
                notes={"field": name},
            )
            for row, row_id in enumerate(table.ids)
            for name in names
        )

    @override
    def build_query(self, generation: Generation, slot: Slot, settings: Settings) -> FieldQuery:
        term, options = slot.get_subject(), get_input_options(generation, TICKETS)
        subject: Focus | InputRow
        if not isinstance(term, Literal):
            if not generation.has_fact(term):
                raise InputError(f"{term} is not a stored resource. Pass a stored one, a JSON object, or a text.")
            subject = Focus(term)
        elif (record := parse_record(term)) is None:
            subject = InputRow(InputTable(Table([RDFS.label.value], [[term.value]], [1]), options), 0)
        elif ID_KEY in record:
            example = next(generation.iter_subjects(slot.predicate), slot.predicate)
            classes = [quad.object for quad in generation.iter_facts(example, RDF.type)]
            resource = find_resource(generation, record, [term for term in classes if isinstance(term, NamedNode)])
            subject = Focus(resource, None, read_replaced_values(generation, record, get_kind(generation, resource)))
        else:
            subject = InputRow(InputTable(build_table_from_records([(1, record)]), options), 0)
        return FieldQuery(slot.predicate.value, subject, _get_coverage(settings))

    @override
    def build_record_questions(
        self, generation: Generation, record_id: str, record: Literal, settings: Settings
    ) -> Sequence[Question[FieldQuery]]:
        questions = []
        for name in _get_names(settings):
            query = self.build_query(generation, Slot(record, resolve_field(generation, name)), settings)
            questions.append(Question(record_id, replace(query, field=name), notes={"field": name}))
        return questions

    @override
    def rank_missing_slots(
        self,
        generation: Generation,
        data: Sequence[Field],
        method: Method[Sequence[Field], FieldQuery],
        top: int,
        settings: Settings,
    ) -> Iterable[RankedSlot]:
        for field in (field for field in data if field.predicate not in _PREDICATES_OF_OTHER_TASKS):
            queries = [FieldQuery(field.predicate.value, gap, settings["coverage"]) for gap in field.gaps]
            rankings = rank_parallel(method, method.attach_graph(generation, queries), top, STORED_PREDICTIONS)
            gaps = track_progress(field.gaps, f"Completing {field.name}", field.training_set.target["noun"])
            for gap, ranking in zip(gaps, rankings, strict=True):
                yield Slot(NamedNode(gap.iri), field.predicate), select_stored_predictions(ranking)

    @override
    def split_holdout(
        self, data: Sequence[Field], settings: Settings
    ) -> tuple[Sequence[Field], list[Example[FieldQuery]]]:
        fields, examples = [], []
        for field in data:
            start = field.source_count - int(field.source_count * HOLDOUT_FRACTION)
            fields.append(field.select_oldest(start))
            for index in range(start, field.source_count):
                sample = field.training_set.samples[index]
                answers = tuple(field.value_names.get(term, term.value) for term in field.values[index])
                query = FieldQuery(field.predicate.value, sample, settings["coverage"])
                examples.append(Example(query, answers, sample.iri, {"field": field.name}))
        return fields, examples

    @override
    def read_examples(self, content: bytes, data: Sequence[Field], settings: Settings) -> list[Example[FieldQuery]]:
        table, examples = _read_input_table(content, settings), []
        table.table.raise_first_error()
        for field in data:
            generation = field.training_set.graph.generation
            assert generation is not None
            columns = [
                column
                for header, column in zip(table.table.headers, table.table.columns, strict=True)
                if find_matching_predicates(generation, header, [field.predicate])
            ]
            if not columns:
                raise InputError(f"The test file has no column for --field {field.name!r}. Add it, or give --answers.")
            foci = table.read_foci(generation, field.kind)
            for row_id, focus, cells in zip(table.ids, foci, zip(*columns, strict=True), strict=True):
                if answers := tuple(filter(None, cells)):
                    subject = replace(focus, values={**focus.values, field.predicate.value: []})
                    query = FieldQuery(field.predicate.value, subject, settings["coverage"])
                    examples.append(Example(query, answers, row_id, {"field": field.name}))
        return examples

    @override
    def get_possible_answers(self, data: Sequence[Field]) -> set[str]:
        terms = ((field, values[0]) for field in data for values in field.values)
        return {name for field, term in terms for name in (term.value, field.value_names.get(term, term.value))}

    @override
    def evaluate_ranking(
        self, example: Example[FieldQuery], predictions: Sequence[Prediction]
    ) -> tuple[list[float], bool]:
        """Accept a resource by its name or by its IRI."""
        [rank], _ = super().evaluate_ranking(example, predictions)
        iri_ranks = (rank for rank, prediction in enumerate(predictions, 1) if prediction.term.value in example.answers)
        rank = min(rank, next(iri_ranks, math.inf))
        return [rank], rank == 1


def select_stored_predictions(ranking: Iterable[Prediction]) -> list[Prediction]:
    """Return the predictions of `ranking` that `complete` stores."""
    top_count, min_confidence = STORED_PREDICTIONS
    return [item for index, item in enumerate(ranking) if index < top_count or item.confidence >= min_confidence]


def _get_names(settings: Settings) -> list[str]:
    if not (names := settings["field"]):
        raise NotTrainedError("The task field needs --field COLUMN_OR_IRI, which names what to predict.")
    return list(dict.fromkeys(names))


def _get_coverage(settings: Settings) -> float:
    if not 0 < (coverage := settings["coverage"]) < 1:
        raise InputError(f"--coverage must be between 0 and 1, such as 0.8; got {coverage}.")
    return float(coverage)


def _read_input_table(content: bytes, settings: Settings) -> InputTable:
    options = settings.get("reading", DEFAULT_READ_OPTIONS)
    table = read_table(content, options)
    log_skipped_rows(table)
    return InputTable(table, options)
