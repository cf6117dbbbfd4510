"""The method `learned` of the tasks `complexity` and `template`: a field model that is trained on past tickets.

This module builds each task's training set, and adds the task's own part to the evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import ClassVar, override

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.fields.class_model import MAX_SAMPLE_CLASS_PAIRS, ClassModel, fit_class_model
from kgstore.completion.fields.classifier import ClassLabels
from kgstore.completion.fields.keywords import build_word_details, extract_content_words, find_keywords
from kgstore.completion.fields.model import TrainingSet
from kgstore.completion.fields.sample import Sample, Target
from kgstore.completion.fields.text import clean_text, require_text
from kgstore.completion.fields.tfidf import Channel, count_features
from kgstore.completion.fitted import Fitted
from kgstore.completion.graph_features import Focus, LinkedGraph, PathValues
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.spec import get_derived_graph
from kgstore.completion.task import BatchMethod, Settings
from kgstore.completion.tickets.complexity_labels import ComplexityLabels, add_label_metadata, derive_labels
from kgstore.completion.tickets.criteria import Assessor, Criteria
from kgstore.completion.tickets.history import History, extract_column_tags, select_feature_fields
from kgstore.completion.tickets.rule_based_complexity import build_criteria_details, describe_criteria
from kgstore.completion.tickets.rulebook import LEVELS
from kgstore.errors import InputError
from kgstore.mapping.tickets import FIELD_PREDICATES
from kgstore.mapping.vocabulary import KG, RDFS
from kgstore.readers.ticket import ARRIVAL_FIELDS, OUTCOME_FIELDS, Ticket
from kgstore.store import Generation
from kgstore.text.messages import format_list, quote_name

_OUTCOME_PREDICATES = (KG.template, *(FIELD_PREDICATES[name] for name in OUTCOME_FIELDS if name in FIELD_PREDICATES))
_MIN_OPEN_TICKETS = 5  # to tell which columns are known when a ticket arrives


@dataclass(slots=True)
class _LinkedTicket(Ticket):
    """A ticket with the values of a model's graph features."""

    path_values: PathValues = ()


class _SupervisedMethod(BatchMethod[History, Ticket]):
    _model_class: ClassVar[type[ClassModel]]

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._model = self._model_class(fitted)

    @override
    def attach_graph(self, generation: Generation, queries: Sequence[Ticket]) -> Sequence[Ticket]:
        if not self._model.features:
            return queries
        rows = self._model.features.read_values(LinkedGraph.open(generation), list(map(Focus.from_ticket, queries)))
        return [
            _LinkedTicket(**{item.name: getattr(ticket, item.name) for item in fields(Ticket)}, path_values=row)
            for ticket, row in zip(queries, rows, strict=True)
        ]

    @override
    def rank_many(self, queries: Sequence[Ticket], top: int) -> Sequence[Sequence[Prediction]]:
        samples = [
            _build_sample(ticket, self.fitted.meta["features"], self._assess_text(require_text(ticket)))
            for ticket in queries
        ]
        return self._model.rank_samples(samples, top)

    def _assess_text(self, text: str) -> Criteria | None:
        return None


class _ComplexityModel(ClassModel):
    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.assessor = Assessor(fitted.meta["rulebook"])

    @override
    def extend_evidence(self, evidence: Evidence, text: str, class_index: int) -> Evidence:
        assessment = self.assessor.assess_text(text)
        return replace(
            evidence,
            sentence=f"{evidence.sentence} {describe_criteria(assessment, include_words=False)}",
            details=(*evidence.details, *build_criteria_details(assessment)),
        )


class LearnedComplexity(_SupervisedMethod):
    """Predict a ticket's complexity from its text, its criteria, the fields known on arrival and its links."""

    _model_class = _ComplexityModel

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.assessor = Assessor(fitted.meta["rulebook"])

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        labels = derive_labels(data).require_trainable()
        classes = {index: name for index, name in enumerate(labels.classes) if name} | labels.reviewed_classes
        names, columns = list(labels.levels), select_feature_fields(data.tickets, settings["feature"] or ())
        samples = [_build_sample(data.tickets[index], columns, data.criteria[index]) for index in classes]
        label_pattern = f"GRAPH {get_derived_graph('complexity')} {{ ?s {KG.realComplexity} ?value }}"
        training_set = _build_training_set(
            data, "complexity", label_pattern, columns, samples, len(labels.reviewed_classes)
        )
        class_labels = ClassLabels(
            np.array(list(map(names.index, classes.values()))), names, _compute_magnitudes(labels)
        )
        fitted = fit_class_model(
            replace(training_set, counts_reviews=False), class_labels, list(map(Literal, names)), settings["seed"]
        )
        return add_label_metadata(_add_feature_names(fitted, ["text", "the criteria"], columns), data, labels)

    @override
    def _assess_text(self, text: str) -> Criteria:
        return self.assessor.assess_text(text).criteria


class _TemplateModel(ClassModel):
    @override
    def extend_evidence(self, evidence: Evidence, text: str, class_index: int) -> Evidence:
        """For a template with few tickets, name the words that its description shares with `text`."""
        classifier, index = self.classifier, self.classifier.description_index
        if not classifier.is_new_class[class_index] or index is None:
            return evidence
        vectors = index.vectorizer.transform(count_features([text], ()))
        keywords = find_keywords(text, *index.compute_contributions(vectors, 0, class_index))
        overlap = f"shares {format_list(list(map(quote_name, keywords))) or 'no word'} with the ticket"
        if classifier.class_sizes[class_index]:
            return replace(evidence, sentence=f"{evidence.sentence} The template's own name and text {overlap}.")
        return Evidence(
            f"No past ticket had {classifier.class_names[class_index]}, so its confidence is a guess. "
            f"Its own text {overlap}.",
            groundings=evidence.groundings,
            details=build_word_details(keywords),
        )


class LearnedTemplates(_SupervisedMethod):
    """Predict a ticket's template from past tickets and their links, and from each template's own name and text."""

    _model_class = _TemplateModel

    @classmethod
    @override
    def fit(cls, data: History, settings: Settings) -> Fitted:
        class_indices = {template.name: index for index, template in enumerate(data.templates)}
        source_names = [ticket.template for ticket in data.tickets]
        reviewed_names = data.get_reviewed_labels("template", source_names)
        names = {index: name for index, name in enumerate(source_names) if name} | reviewed_names
        indices = [index for index, name in names.items() if name in class_indices]
        if (len(indices) + len(class_indices)) * len(class_indices) > MAX_SAMPLE_CLASS_PAIRS:
            raise InputError(
                f"Cannot train on {len(class_indices):,} templates and {len(indices):,} tickets: (tickets + templates) "
                f"* templates must be at most {MAX_SAMPLE_CLASS_PAIRS:,}. Check that --template-column names the "
                "right column, or remove old tickets."
            )
        columns = select_feature_fields(data.tickets, settings["feature"] or ())
        samples = [_build_sample(data.tickets[index], columns, None) for index in indices]
        training_set = _build_training_set(
            data, "template", f"?s {KG.template} ?value .", columns, samples, len(reviewed_names.keys() & indices)
        )
        labels = ClassLabels(
            np.array([class_indices[names[index]] for index in indices], np.int64),
            [template.name for template in data.templates],
            # There are too few templates for the IDF to discount their stop words, so those are removed.
            descriptions=[
                clean_text(f"{template.name}\n{' '.join(extract_content_words(clean_text(template.text or '')))}")
                for template in data.templates
            ],
        )
        terms = [NamedNode(template.iri or "") for template in data.templates]
        return _add_feature_names(fit_class_model(training_set, labels, terms, settings["seed"]), ["text"], columns)


def _build_sample(ticket: Ticket, columns: Sequence[str], criteria: Criteria | None) -> Sample:
    """Build the sample of `ticket`, with the fields `columns`, and with `criteria` if there are any."""
    values = {
        FIELD_PREDICATES[name].value: value
        for name in columns
        if name in ARRIVAL_FIELDS and (value := getattr(ticket, name))
    }
    tags = {Channel.FIELDS: extract_column_tags(ticket, columns)}
    tags |= {Channel.CRITERIA: _format_criteria_tags(criteria)} if criteria else {}
    path_values = ticket.path_values if isinstance(ticket, _LinkedTicket) else ()
    return Sample(Focus.from_ticket(ticket), ticket.id, ticket.text, values, tags, path_values)


def _build_training_set(
    history: History, name: str, label_pattern: str, columns: Sequence[str], samples: list[Sample], reviewed_count: int
) -> TrainingSet:
    """Describe the field `name`. The SPARQL `label_pattern` binds each labelled ticket ?s and its label ?value."""
    predicate, population = (
        KG.template if name == "template" else KG.complexity,
        label_pattern.replace("?value", "?known"),
    )
    target = Target(
        predicate=predicate.value,
        name=name,
        noun="tickets",
        text_predicates=[RDFS.label.value, KG.description.value],
        value_names={FIELD_PREDICATES[column].value: column for column in columns if column in ARRIVAL_FIELDS},
        scope=f"?s a {KG.Ticket} . FILTER NOT EXISTS {{ {population} }}",
        population=f"{population} ?s a {KG.Ticket} .",
        head=label_pattern,
    )
    gaps = list(map(Focus.from_ticket, history.select_open_tickets(name)))
    uses_own_values = len(gaps) >= _MIN_OPEN_TICKETS
    return TrainingSet(target, samples, reviewed_count, history.graph, gaps, _OUTCOME_PREDICATES, uses_own_values)


def _add_feature_names(fitted: Fitted, other_features: list[str], columns: list[str]) -> Fitted:
    fitted.meta["features"] = columns
    fitted.quality["about"].insert(0, f"Features: {', '.join([*other_features, *columns])}.")
    return fitted


@cache
def _format_criteria_tags(criteria: Criteria) -> list[str]:
    return [f"{name} {value}" for name, value in criteria.to_dict().items()]


def _compute_magnitudes(labels: ComplexityLabels) -> np.ndarray:
    """Return each labelled ticket's standardized level, or its standardized log effort if most tickets have an effort.

    The effort is more informative than the class that it falls into. The reviewed tickets come last, on the same scale.
    """
    indices = labels.labelled_indices
    names = [*(labels.classes[index] or "" for index in indices), *labels.reviewed_classes.values()]
    levels = np.array([LEVELS.index(labels.levels[name]) for name in names], float)
    log_hours = np.log([labels.hours[index] or np.nan for index in indices])
    magnitudes, has_effort = _standardize_values(levels, levels[: len(indices)]), ~np.isnan(log_hours)
    if has_effort.mean() > 0.5:
        log_hours = log_hours[has_effort]
        magnitudes[np.flatnonzero(has_effort)] = _standardize_values(log_hours, log_hours).clip(-2, 2)
    return magnitudes


def _standardize_values(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return (values - reference.mean()) / (reference.std() or 1)
