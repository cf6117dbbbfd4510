"""The methods of the task `field`. Each stores one part for each field."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import override

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.fields.class_model import MAX_SAMPLE_CLASS_PAIRS, ClassModel, fit_class_model
from kgstore.completion.fields.classifier import ClassLabels
from kgstore.completion.fields.data import Field
from kgstore.completion.fields.names import find_matching_predicates
from kgstore.completion.fields.number_model import NumberModel, build_number_prediction, fit_number_model
from kgstore.completion.fields.questions import FieldQuery, InputRow, read_sample
from kgstore.completion.fields.sample import Sample
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.completion.graph_features import Focus, LinkedGraph
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import BatchMethod, Settings
from kgstore.errors import InputError
from kgstore.ml.arrays import Arrays
from kgstore.store import Generation
from kgstore.store.quad_block import parse_terms
from kgstore.text.messages import format_list

_MIN_CALIBRATION_SAMPLES = 40  # from which frequencies and quantiles count as calibrated
_PERCENTILES = np.linspace(0, 1, 101)


class FieldsMethod(BatchMethod[Sequence[Field], FieldQuery]):
    """Sends each query to the part of its field."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        # By the IRI of the field.
        self._parts = {
            part["predicate"]: Fitted(fitted.get_arrays(str(index)), part, part["calibrated"])
            for index, part in enumerate(fitted.meta["fields"])
        }

    @classmethod
    @abstractmethod
    def _fit_field(cls, field: Field, settings: Settings) -> Fitted:
        """Train the part of `field`."""

    @abstractmethod
    def _rank_field(self, iri: str, queries: Sequence[FieldQuery], top: int) -> Sequence[Sequence[Prediction]]:
        """Rank `queries`, which all ask for the field `iri`."""

    def _attach_field(self, generation: Generation, iri: str, queries: Sequence[FieldQuery]) -> Sequence[FieldQuery]:
        return queries

    @classmethod
    @override
    def fit(cls, data: Sequence[Field], settings: Settings) -> Fitted:
        arrays: Arrays = {}
        metas, qualities, notes = [], {}, []
        for index, field in enumerate(data):
            part = cls._fit_field(field, settings)
            arrays |= add_prefix(str(index), part.arrays)
            identity = {"name": field.name, "predicate": field.predicate.value, "kind": field.kind}
            metas.append(part.meta | identity | {"calibrated": part.calibrated, "is_number": bool(field.numbers)})
            notes += [f"{field.name}: {note}" for note in part.quality.pop("about", ())]
            qualities[field.name] = part.quality
        is_calibrated = any(meta["calibrated"] for meta in metas)
        return Fitted(arrays, {"fields": metas}, is_calibrated, {"parts": qualities, "about": notes})

    @override
    def attach_graph(self, generation: Generation, queries: Sequence[FieldQuery]) -> Sequence[FieldQuery]:
        attached = list(queries)
        for name, indices in _group_by_field(queries).items():
            iri = self._resolve_field(generation, name)
            field_queries = self._attach_field(generation, iri, [replace(queries[i], field=iri) for i in indices])
            for index, query in zip(indices, field_queries, strict=True):
                attached[index] = query
        return attached

    @override
    def rank_many(self, queries: Sequence[FieldQuery], top: int) -> Sequence[Sequence[Prediction]]:
        rankings: dict[int, Sequence[Prediction]] = {}
        for iri, indices in _group_by_field(queries).items():
            rankings.update(zip(indices, self._rank_field(iri, [queries[i] for i in indices], top), strict=True))
        return [rankings[index] for index in range(len(queries))]

    def _resolve_field(self, generation: Generation, name: str) -> str:
        names = {part.meta["name"]: iri for iri, part in self._parts.items()}
        if name in self._parts or name in names:
            return names.get(name, name)
        if matches := find_matching_predicates(generation, name, list(map(NamedNode, self._parts))):
            return matches[0].value
        raise InputError(
            f"--field {name!r} is not trained. The trained fields are {format_list(list(map(repr, names)))}. "
            "Run 'kgstore train field' with a --field for each one that you need."
        )


class LearnedFields(FieldsMethod):
    """Predict each field from a resource's text, its own values and its graph features."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._models = {
            iri: NumberModel(part) if part.meta["is_number"] else ClassModel(part) for iri, part in self._parts.items()
        }

    @classmethod
    @override
    def _fit_field(cls, field: Field, settings: Settings) -> Fitted:
        training_set, target = field.training_set, field.training_set.target
        if field.numbers:
            fitted = fit_number_model(training_set, np.array(field.numbers), settings["coverage"], settings["seed"])
        else:
            terms = sorted({values[0] for values in field.values}, key=str)
            if len(terms) * len(field.values) > MAX_SAMPLE_CLASS_PAIRS:
                raise InputError(
                    f"--field {field.name!r} has {len(terms):,} distinct values on {len(field.values):,} "
                    f"{target['noun']}, and their product must be at most {MAX_SAMPLE_CLASS_PAIRS:,}. "
                    "The task link predicts properties with that many values."
                )
            indices = {term: index for index, term in enumerate(terms)}
            classes = np.array([indices[values[0]] for values in field.values])
            labels = ClassLabels(classes, [field.value_names[term] for term in terms])
            fitted = fit_class_model(training_set, labels, terms, settings["seed"])
        own_features = [
            *["text"] * any(sample.text for sample in training_set.samples),
            *target["value_names"].values(),
        ]
        summary = f"{'a number' if field.numbers else 'a class'}, known for {len(field.values):,} {target['noun']}."
        fitted.quality["about"].insert(0, summary + f" Features: {', '.join(own_features)}." * bool(own_features))
        return fitted

    @override
    def _attach_field(self, generation: Generation, iri: str, queries: Sequence[FieldQuery]) -> Sequence[FieldQuery]:
        model, samples = self._models[iri], []
        for query in queries:
            subject = query.subject
            if isinstance(subject, InputRow):
                subject = subject.table.read_foci(generation, self._parts[iri].meta["kind"])[subject.index]
            samples.append(read_sample(generation, model.target, subject) if isinstance(subject, Focus) else subject)
        rows = model.features.read_values(LinkedGraph.open(generation), [sample.focus for sample in samples])
        return [
            replace(query, subject=replace(sample, path_values=row))
            for query, sample, row in zip(queries, samples, rows, strict=True)
        ]

    @override
    def _rank_field(self, iri: str, queries: Sequence[FieldQuery], top: int) -> Sequence[Sequence[Prediction]]:
        model, samples = self._models[iri], [query.subject for query in queries if isinstance(query.subject, Sample)]
        if isinstance(model, ClassModel):
            return model.rank_samples(samples, top)
        return [[prediction] for prediction in model.predict_samples(samples, [query.coverage for query in queries])]


class MajorityFields(FieldsMethod):
    """Predict each field's most frequent values, or its median, whatever the resource is."""

    @classmethod
    @override
    def _fit_field(cls, field: Field, settings: Settings) -> Fitted:
        meta: dict[str, object] = {"count": len(field.values), "noun": field.training_set.target["noun"]}
        if field.numbers:
            meta["percentiles"] = np.quantile(field.numbers, _PERCENTILES).tolist()
        else:
            counts = Counter(values[0] for values in field.values).most_common()
            meta["classes"] = [(field.value_names[term], str(term), count) for term, count in counts]
        return Fitted({}, meta, len(field.values) >= _MIN_CALIBRATION_SAMPLES)

    @override
    def _attach_field(self, generation: Generation, iri: str, queries: Sequence[FieldQuery]) -> Sequence[FieldQuery]:
        return [replace(query, subject=Focus()) for query in queries]

    @override
    def _rank_field(self, iri: str, queries: Sequence[FieldQuery], top: int) -> Sequence[Sequence[Prediction]]:
        meta, is_calibrated = self._parts[iri].meta, self._parts[iri].calibrated
        samples = f"{meta['count']:,} past {meta['noun']}"
        if meta["is_number"]:
            explain = partial(Evidence, f"This is the median of {samples}.")
            levels = (0.5 + query.coverage * np.array([0, -0.5, 0.5]) for query in queries)
            intervals = (np.interp(row, _PERCENTILES, meta["percentiles"]).tolist() for row in levels)
            return [
                [build_number_prediction(numbers, False, query.coverage, explain, is_calibrated)]
                for numbers, query in zip(intervals, queries, strict=True)
            ]
        classes = meta["classes"][:top]
        ranking = [
            Prediction(
                name,
                term,
                count / (meta["count"] + 1),
                partial(Evidence, f"{count:,} of {samples} had it."),
                is_calibrated,
            )
            for (name, _, count), term in zip(
                classes, parse_terms(text.encode() for _, text, _ in classes), strict=True
            )
        ]
        return [ranking] * len(queries)


def _group_by_field(queries: Sequence[FieldQuery]) -> dict[str, list[int]]:
    indices = defaultdict(list)
    for index, query in enumerate(queries):
        indices[query.field].append(index)
    return indices
