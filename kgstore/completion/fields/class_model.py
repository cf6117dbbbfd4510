"""The model of a property whose values are classes or resources, and the evidence for its predictions.

The evidence has up to one reason each from the text, the own values and the graph features. They are ordered by what
they add to the predicted class's log-odds, relative to its closest competitors.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.fields.classifier import Classification, Classifier, ClassLabels, fit_classifier
from kgstore.completion.fields.inputs import Inputs
from kgstore.completion.fields.keywords import build_word_details, find_keywords
from kgstore.completion.fields.model import MAX_PRECEDENTS, FieldModel, TrainingSet, encode_samples
from kgstore.completion.fields.rules import (
    Condition,
    ConditionCounts,
    count_conditions,
    extract_rule_words,
    format_head,
)
from kgstore.completion.fields.sample import Sample
from kgstore.completion.fields.tfidf import compute_tag_keys
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.prediction import Evidence, Prediction, Rule
from kgstore.ml.arrays import find_sorted
from kgstore.ml.string_table import StringTable
from kgstore.store.generation import Term
from kgstore.store.quad_block import parse_terms
from kgstore.text.messages import format_list, quote_name

MAX_SAMPLE_CLASS_PAIRS = 100_000_000  # each takes 12 bytes in training

_COMPETITOR_COUNT = 3
_MAX_TAGS, _MIN_TAG_SHARE = 2, 0.04
_MIN_RELATIVE_WEIGHT = 0.25  # of a reason, relative to the first


def fit_class_model(training_set: TrainingSet, labels: ClassLabels, terms: Sequence[Term], seed: int) -> Fitted:
    """Train a `ClassModel`. `terms` has the RDF term of each class of `labels`."""
    features, inputs = training_set.select_features([labels.names[index] for index in labels.indices], seed)
    fitted = fit_classifier(inputs, labels, training_set.reviewed_count, seed)
    count = training_set.counted_count
    counts = count_conditions(training_set.samples[:count], labels.indices[:count], len(terms))
    arrays = fitted.arrays | add_prefix("conditions", counts)
    arrays |= add_prefix("terms", StringTable.build_arrays(list(map(str, terms))))
    return training_set.add_metadata(replace(fitted, arrays=arrays), features)


class _Batch(NamedTuple):
    """Samples that were classified together, with all that their evidence is computed from."""

    samples: Sequence[Sample]
    inputs: Inputs
    classification: Classification


class _Reason(NamedTuple):
    weight: float  # in log-odds
    sentence: str
    rule: Rule | None = None
    groundings: tuple[str, ...] = ()
    keywords: Sequence[str] = ()


class ClassModel(FieldModel):
    """Rank classes with the result of `fit_class_model`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.classifier = Classifier(fitted)
        self._terms: list[Term] = parse_terms(map(str.encode, StringTable(fitted.get_arrays("terms"))))
        self._condition_arrays = fitted.get_arrays("conditions")

    def rank_samples(self, samples: Sequence[Sample], top: int) -> list[list[Prediction]]:
        """Return the `top` most probable classes of each of `samples`."""
        inputs, names = encode_samples(self.target, self.features, samples), self.classifier.class_names
        classification = self.classifier.classify_inputs(inputs)
        explain = partial(self._build_evidence, _Batch(samples, inputs, classification))
        classes, confidences = classification.classes[:, :top].tolist(), classification.confidences[:, :top].tolist()
        return [
            [
                Prediction(
                    names[index], self._terms[index], confidence, partial(explain, row, rank), self._is_calibrated
                )
                for rank, (index, confidence) in enumerate(zip(classes[row], confidences[row], strict=True))
            ]
            for row in range(len(samples))
        ]

    def extend_evidence(self, evidence: Evidence, text: str, class_index: int) -> Evidence:
        """Add a task's own part to the `evidence` that `class_index` fits a sample with the cleaned `text`."""
        return evidence

    @cached_property
    def _counts(self) -> ConditionCounts:
        return ConditionCounts(self._condition_arrays)

    def _build_evidence(self, batch: _Batch, row: int, rank: int) -> Evidence:
        sample, classes = batch.samples[row], batch.classification.classes[row]
        class_index, noun = int(classes[rank]), self.target["noun"]
        competitors = [other for other in range(min(len(classes), _COMPETITOR_COUNT + 1)) if other != rank]
        contributions = batch.classification.contributions[row]
        margins = contributions[rank] - contributions[competitors].sum(axis=0) / max(1, len(competitors))
        text_margin, value_margins, path_margins = np.split(margins, [1, 1 + len(self.target["value_names"])])
        keys, weights = self.classifier.text_models.compute_contributions(
            batch.classification.vectors, row, class_index, classes[competitors].tolist()
        )
        # The text models also read the own values, as tags. That share of their margin belongs to those values.
        tag_shares = _compute_tag_shares(batch.inputs, row, keys, weights)
        value_shares, tags = _split_tag_shares(tag_shares, list(self.target["value_names"].values()))
        value_margins = value_margins + max(text_margin[0], 0) * value_shares
        keywords = find_keywords(batch.inputs.texts[row], keys, weights)
        candidates = (
            self._find_path_reason(sample, class_index, float(path_margins.sum())),
            self._find_value_reason(sample, class_index, value_margins),
            self._find_text_reason(sample, class_index, keywords, tags, text_margin[0] * (1 - value_shares.sum())),
        )
        reasons = sorted(filter(None, candidates), key=lambda reason: -reason.weight)
        reasons[1:] = [reason for reason in reasons[1:] if reason.weight > _MIN_RELATIVE_WEIGHT * reasons[0].weight]
        sentences, precedents = [reason.sentence for reason in reasons], []
        neighbours = self._find_similar_samples(batch.classification.neighbours, row, sample)
        same_class = self.classifier.training_order[neighbours[self.classifier.labels[neighbours] == class_index]]
        if len(same_class) and (not reasons or any(reason.keywords for reason in reasons)):
            precedents = same_class[:MAX_PRECEDENTS].tolist()
            ids = format_list([self._ids[index] for index in precedents])
            sentences.append(
                f"Of the {len(neighbours)} most similar past {noun}, {len(same_class)} had it: "
                f"{'such as ' * (len(same_class) > len(precedents))}{ids}."
            )
        if not reasons:
            name, class_size = self.classifier.class_names[class_index], self.classifier.class_sizes[class_index]
            counts = f"{class_size:,} of {len(self.classifier.labels):,} past {noun}"
            sentences.insert(0, f"Nothing in particular points to {name}; {counts} had it.")
        evidence = Evidence(
            " ".join(sentences),
            tuple(reason.rule for reason in reasons if reason.rule),
            tuple(filter(None, (sample.iri, *(iri for reason in reasons for iri in reason.groundings)))),
            tuple(self._iris[index] for index in precedents),
            build_word_details(word for reason in reasons for word in reason.keywords),
        )
        return self.extend_evidence(evidence, batch.inputs.texts[row], class_index)

    def _format_outcome(self, class_index: int) -> str:
        return f"had the {self.target['name']} {self.classifier.class_names[class_index]}"

    def _find_path_reason(self, sample: Sample, class_index: int, weight: float) -> _Reason | None:
        evidence = self.features.find_evidence(sample.path_values, self.classifier.class_names[class_index])
        if evidence is None or weight <= 0:
            return None
        target, outcome, term = self.target, self._format_outcome(class_index), self._terms[class_index]
        rule = evidence.build_rule(
            noun=target["noun"],
            outcome=outcome,
            predicate=NamedNode(target["predicate"]),
            value=term,
            scope=target["scope"],
            population=target["population"],
            head=format_head(target, term),
        )
        return _Reason(weight, evidence.format_sentence(target["noun"], outcome), rule, evidence.groundings)

    def _find_value_reason(self, sample: Sample, class_index: int, margins: np.ndarray) -> _Reason | None:
        for margin, iri in sorted(zip(margins.tolist(), self.target["value_names"], strict=True), reverse=True):
            condition = Condition(iri, sample.values.get(iri, ""))
            if margin > 0 and (counted := self._counts.count_class(condition, class_index)):
                outcome = self._format_outcome(class_index)
                rule = counted.build_rule(self.target, outcome, self._terms[class_index])
                return _Reason(margin, counted.format_sentence(self.target, outcome), rule)
        return None

    def _find_text_reason(
        self, sample: Sample, class_index: int, keywords: list[str], tags: list[str], weight: float
    ) -> _Reason | None:
        """Name `keywords` and `tags`, and count the first keyword that is significant."""
        names = [*map(quote_name, keywords), *tags]
        if not names:
            return None
        sentence, rule = f"What points to {self.classifier.class_names[class_index]}: {format_list(names)}.", None
        rule_words = extract_rule_words(sample.text)
        for word in filter(rule_words.__contains__, map(str.lower, keywords)):
            if counted := self._counts.count_class(Condition("", word), class_index):
                rule = counted.build_rule(self.target, self._format_outcome(class_index), self._terms[class_index])
                counts = f"{counted.support:,} of {counted.body_count:,} {self.target['noun']}"
                sentence += f" {counts} with {quote_name(word)} had it."
                break
        return _Reason(weight, sentence, rule, keywords=keywords)


def _compute_tag_shares(inputs: Inputs, row: int, keys: np.ndarray, contributions: np.ndarray) -> dict[str, float]:
    """Return the share that each tag of the sample in `row` has in the positive `contributions` of `keys`."""
    shares = np.maximum(contributions, 0) / (np.maximum(contributions, 0).sum() or 1)
    tag_shares: dict[str, float] = {}
    for channel, rows in inputs.tags.items() if len(keys) else ():
        indices, is_found = find_sorted(keys, compute_tag_keys(channel, rows[row]))
        tag_shares.update(zip(rows[row], (shares[indices] * is_found).tolist(), strict=True))
    return tag_shares


def _split_tag_shares(tag_shares: dict[str, float], value_names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Return the share of each of `value_names`, which split that of a pair, and the other tags with most shares."""
    value_shares, other_tags = np.zeros(len(value_names)), []
    for tag, share in sorted(tag_shares.items(), key=lambda item: -item[1]):
        names = [part.partition(" ")[0] for part in tag.split(" + ")]
        if set(names) <= set(value_names):
            value_shares[list(map(value_names.index, names))] += share / len(names)
        elif share > _MIN_TAG_SHARE:
            other_tags.append(tag)
    return value_shares, other_tags[:_MAX_TAGS]
