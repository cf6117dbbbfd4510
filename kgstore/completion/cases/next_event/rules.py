"""The next-event method `rules`: an n-gram model over the last activities of a case, explained as suffix rules."""

from collections.abc import Sequence
from functools import partial
from typing import override
from weakref import WeakKeyDictionary

import numpy as np

from kgstore.completion.calibration import Calibration
from kgstore.completion.cases.layout import COUNTS_LAYOUT
from kgstore.completion.cases.next_event.columns import EventColumns
from kgstore.completion.cases.next_event.explanation import Forecast, explain_outcome
from kgstore.completion.cases.next_event.history import (
    CaseHistory,
    CaseQuery,
    OutcomeVocabulary,
    condition_on_continuing,
)
from kgstore.completion.cases.next_event.holdout import CrossValidation, format_calibration_group
from kgstore.completion.cases.next_event.ngrams import ContextCounts, estimate_outcomes, hash_suffixes
from kgstore.completion.cases.next_event.silence import SilenceModel
from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Prediction
from kgstore.completion.task import BatchMethod, Settings
from kgstore.errors import InputError

_CALIBRATION_QUERY_COUNT = 4500


class RulesMethod(BatchMethod[CaseHistory, CaseQuery]):
    """Ranks the next activities by their n-gram probabilities. Its note `ended` is the probability of the end."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.vocabulary = OutcomeVocabulary(fitted)
        self.counts = COUNTS_LAYOUT.from_stored(ContextCounts, fitted.get_arrays("counts"))
        self._calibration = Calibration(fitted.meta["calibration"])
        self._silence_model = SilenceModel(fitted)
        # Filled while ranking, so that `get_notes` does not rank a query again.
        self._end_probabilities: WeakKeyDictionary[CaseQuery, float] = WeakKeyDictionary()

    @classmethod
    @override
    def fit(cls, data: CaseHistory, settings: Settings) -> Fitted:
        validation = CrossValidation(data, settings["seed"])
        predictions, newest = (
            [(fold.rows, fold.estimate.probabilities) for fold in folds]
            for folds in (validation.iter_folds(_CALIBRATION_QUERY_COUNT), validation.iter_newest_fold())
        )
        return validation.build_ngram_model(predictions, newest)

    @override
    def rank_many(self, queries: Sequence[CaseQuery], top: int) -> list[list[Prediction]]:
        if not all(query.case.events for query in queries):
            raise InputError("the case has no events")
        processes = list(map(self.vocabulary.find_process, queries))
        columns = EventColumns([query.case for query in queries], self.vocabulary.get_code, processes)
        forecasts = self.compute_forecasts(queries, columns)
        return [self._rank_outcomes(query, forecast, top) for query, forecast in zip(queries, forecasts, strict=True)]

    @override
    def get_notes(self, query: CaseQuery) -> dict[str, object]:
        if query not in self._end_probabilities:
            self.rank(query, 1)
        return {"ended": self._end_probabilities[query]}

    def compute_forecasts(self, queries: Sequence[CaseQuery], columns: EventColumns) -> list[Forecast]:
        """Predict the outcome after the last event of each of `queries`, whose events are in `columns`."""
        rows = columns.last_rows
        processes, suffixes = columns.processes[rows], [context[rows] for context in hash_suffixes(columns)]
        is_possible = self.vocabulary.process_outcomes[processes]
        estimate = estimate_outcomes(self.counts, suffixes, columns.positions[rows], is_possible)
        periods = (columns.timestamps[rows, None] > self.fitted.arrays["period_starts"][processes]).sum(axis=1)
        return [
            Forecast(
                query.case,
                process,
                estimate.get_row(index),
                estimate.probabilities[index],
                self._calibration,
                format_calibration_group(process, periods[index]),
                self._silence_model.measure_silence(query, columns, rows[index]),
            )
            for index, (query, process) in enumerate(zip(queries, processes.tolist(), strict=True))
        ]

    def _rank_outcomes(self, query: CaseQuery, forecast: Forecast, top: int) -> list[Prediction]:
        """Rank the activities of the case's process. The confidences and the end probability sum to at most 1."""
        end_probability = self._end_probabilities[query] = forecast.end_probability
        probabilities = condition_on_continuing(forecast.final_probabilities)
        order = np.argsort(-probabilities, kind="stable")
        order = order[self.vocabulary.process_outcomes[forecast.process, order]]
        # No calibration trial ended in an unknown activity, so the curves do not apply to such a case.
        calibration = forecast.calibration if forecast.is_last_activity_known else Calibration({})
        confidences = calibration.confidences(probabilities[order], forecast.calibration_group) * (1 - end_probability)
        ranking = list(zip(order[:top].tolist(), confidences[:top].tolist(), strict=True))
        if query.rank_end:
            ranking = sorted([*ranking, (self.vocabulary.end_code, end_probability)], key=lambda pair: -pair[1])[:top]
        return [
            Prediction(
                self.vocabulary.get_name(outcome),
                self.vocabulary.get_term(outcome),
                confidence,
                partial(explain_outcome, self.vocabulary, forecast, outcome),
                calibrated=calibration.is_fitted,
            )
            for outcome, confidence in ranking
        ]
