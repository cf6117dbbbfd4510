"""The model of a property whose values are numbers, and the evidence for its predictions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pyoxigraph import Literal

from kgstore.completion.fields.keywords import build_word_details, find_keywords
from kgstore.completion.fields.model import MAX_PRECEDENTS, FieldModel, TrainingSet, encode_samples
from kgstore.completion.fields.regressor import Regression, Regressor, fit_regressor
from kgstore.completion.fields.sample import Sample
from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Interval, Prediction
from kgstore.text.messages import format_list, quote_name

_SIGNIFICANT_DIGITS = 4  # of the width of an interval; its numbers are rounded accordingly
_MAX_REASONS = 3
# A reason must add this much to the standardized median, and this fraction of what the first adds.
_MIN_CONTRIBUTION, _MIN_RELATIVE_CONTRIBUTION = 0.05, 0.25


def fit_number_model(training_set: TrainingSet, numbers: np.ndarray, coverage: float, seed: int) -> Fitted:
    """Train a `NumberModel`. `coverage` is that of the intervals that its quality measures."""
    features, inputs = training_set.select_features(numbers, seed)
    fitted = fit_regressor(inputs, numbers, training_set.reviewed_count, coverage, seed)
    fitted.meta |= {"is_integer": bool((numbers % 1 == 0).all()), "median": float(np.median(numbers))}
    return training_set.add_metadata(fitted, features)


def build_number_prediction(
    numbers: Sequence[float], is_integer: bool, coverage: float, explain: Callable[[], Evidence], calibrated: bool
) -> Prediction:
    """Build a prediction from `numbers`: the median, the lower bound and the upper bound."""
    width = max(numbers[2] - numbers[1], abs(numbers[0]) * 1e-8) or 1
    decimal_count = 0 if is_integer else max(_SIGNIFICANT_DIGITS - 1 - int(np.floor(np.log10(width))), 0)
    interval = Interval(*(round(number, decimal_count) for number in numbers))
    term = Literal(int(interval.median) if is_integer else interval.median)
    return Prediction(term.value, term, coverage, explain, calibrated, interval)


class NumberModel(FieldModel):
    """Predict numbers with the result of `fit_number_model`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._regressor = Regressor(fitted)
        self._is_integer, self._median = fitted.meta["is_integer"], fitted.meta["median"]

    def predict_samples(self, samples: Sequence[Sample], coverages: Sequence[float]) -> list[Prediction]:
        """Predict each of `samples`, with an interval that has its item of `coverages`."""
        inputs = encode_samples(self.target, self.features, samples)
        regression = self._regressor.predict_inputs(inputs, coverages)
        return [
            build_number_prediction(
                regression.intervals[row].tolist(),
                self._is_integer,
                coverages[row],
                partial(self._build_evidence, regression, row, sample, inputs.texts[row]),
                self._is_calibrated,
            )
            for row, sample in enumerate(samples)
        ]

    def _build_evidence(self, regression: Regression, row: int, sample: Sample, text: str) -> Evidence:
        """Name the features that move the median most, largest first, and compare it with similar samples."""
        regressor, target, contributions = self._regressor, self.target, regression.contributions[row]
        keys, word_contributions = regressor.text_models.compute_contributions(
            regression.vectors, row, regressor.text_target
        )
        keywords = find_keywords(text, keys, np.sign(contributions[0]) * word_contributions)
        clauses = [f"its text has {format_list(list(map(quote_name, keywords)))}" if keywords else ""]
        clauses += [
            f"its {name} is {sample.values[iri]}" if iri in sample.values else ""
            for iri, name in target["value_names"].items()
        ]
        for index in range(len(sample.path_values)):  # one path at a time, to keep each clause with its column
            values = tuple(
                value if other == index else value._replace(value=None)
                for other, value in enumerate(sample.path_values)
            )
            clauses.append("".join(self.features.describe_values(values)))
        sizes = np.abs(contributions[: len(clauses)]) * np.array(list(map(bool, clauses)))
        min_size = max(_MIN_CONTRIBUTION, _MIN_RELATIVE_CONTRIBUTION * sizes.max())
        reasons = [index for index in np.argsort(-sizes, kind="stable")[:_MAX_REASONS] if sizes[index] >= min_size]
        sentences = [
            f"{clauses[index][0].upper()}{clauses[index][1:]}, which "
            f"{'raises' if contributions[index] > 0 else 'lowers'} the {target['name']}."
            for index in reasons
        ] or [f"Nothing in particular raises or lowers the {target['name']}."]
        sentences.append(f"The median of {len(regressor.targets):,} past {target['noun']} is {self._median:,.10g}.")
        neighbours = self._find_similar_samples(regression.neighbours, row, sample)[: MAX_PRECEDENTS * (0 in reasons)]
        precedents = regressor.training_order[neighbours].tolist()
        if precedents:
            pairs = zip(precedents, regressor.targets[neighbours], strict=True)
            examples = [f"{self._ids[index]} had {number:,.10g}" for index, number in pairs]
            sentences.append(f"Among the most similar, {format_list(examples)}.")
        return Evidence(
            " ".join(sentences),
            groundings=(sample.iri,) if sample.iri else (),
            precedents=tuple(self._iris[index] for index in precedents),
            details=build_word_details(keywords if 0 in reasons else ()),
        )
