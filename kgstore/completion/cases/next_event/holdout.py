"""Cross-validation of next-event methods, which provides their training queries and their calibration.

Every stored event whose successor is known is a query. The cases are split into random folds, and the queries of a fold
are answered from the counts of the other folds. The *newest fold* has the newest cases of each process, which are
answered from the older ones alone. Each of three *periods* has its own calibration: the older cases and the newest ones
by random folds, and the future, after the last case that ended, by the newest fold.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.cases.layout import COUNTS_LAYOUT
from kgstore.completion.cases.next_event.columns import EventColumns
from kgstore.completion.cases.next_event.history import CaseHistory, OutcomeVocabulary, condition_on_continuing
from kgstore.completion.cases.next_event.ngrams import ContextCounts, NgramEstimate, estimate_outcomes, hash_suffixes
from kgstore.completion.cases.next_event.silence import SilenceModel
from kgstore.completion.fitted import Fitted, JsonObject, add_prefix
from kgstore.ml.holdout import assign_folds

_OLDER, _NEWEST, _FUTURE = range(3)
_FOLD_COUNT = 10
_NEWEST_SHARE = 0.2  # of a process's queries
_MIN_NEWEST_QUERIES = 300
_MAX_MATRIX_SIZE = 8_000_000  # queries times outcomes
_MAX_TRIALS = 3000
_TRIAL_DEPTH = 10  # candidates in each trial

# The rows of one fold's queries, and the predicted probabilities, of shape (query_count, outcome_count).
type FoldPredictions = tuple[np.ndarray, np.ndarray]


class Fold(NamedTuple):
    """The sampled queries of one fold."""

    rows: np.ndarray
    counts: ContextCounts  # without the fold's own cases
    estimate: NgramEstimate  # from those counts


def format_calibration_group(process: int, period: int) -> str:
    """Return the calibration group of a question about `process`. The periods are numbered in time order."""
    return f"{process} {period}"


class CrossValidation:
    """The events of `history` with the outcome that followed each, split into folds by `seed`."""

    def __init__(self, history: CaseHistory, seed: int) -> None:
        self._vocabulary_model = OutcomeVocabulary.fit(history)
        self.vocabulary = vocabulary = OutcomeVocabulary(self._vocabulary_model)
        self.columns = columns = EventColumns(history.cases, vocabulary.get_code, history.list_processes())
        is_ended = np.array(list(map(history.has_ended, history.cases)))
        self._silence_model = SilenceModel.fit(history, columns, is_ended)
        self.labels = np.roll(columns.activities, -1)  # the next outcome; -1 after the last event of a running case
        self.labels[columns.last_rows] = np.where(is_ended, vocabulary.end_code, -1)
        self._labelled_rows = np.flatnonzero(self.labels >= 0)
        self._rng = np.random.default_rng(seed)
        case_folds = assign_folds(len(history.cases), _FOLD_COUNT, self._rng)
        self._row_folds = case_folds[columns.case_indices[self._labelled_rows]]
        self.is_newest = np.zeros(len(columns.rows), bool)  # whether each row is a query of the newest fold
        self._period_starts = np.array(list(map(self._mark_newest_rows, range(len(history.process_logs)))))
        self._suffixes = hash_suffixes(columns)
        self.contexts = list(self._suffixes)  # what is counted; a method may extend it before it builds a fold

    @cached_property
    def _counts(self) -> ContextCounts:
        return ContextCounts.from_rows(self.contexts, self.labels, self._labelled_rows)

    def iter_folds(self, max_queries: int) -> Iterator[Fold]:
        """Yield the non-empty random folds of a sample of about `max_queries` queries in total."""
        query_count = max(min(max_queries, _MAX_MATRIX_SIZE // self.vocabulary.size), _FOLD_COUNT)
        sampling_rate = query_count / max(len(self._labelled_rows), 1)
        for fold in range(_FOLD_COUNT):
            yield from self._sample_fold(self._labelled_rows[self._row_folds == fold], sampling_rate)

    def iter_newest_fold(self) -> Iterator[Fold]:
        """Yield a sample of the newest fold, unless the logs are too small for one or have no times."""
        rows = np.flatnonzero(self.is_newest)
        return self._sample_fold(rows, min(_MAX_TRIALS, _MAX_MATRIX_SIZE // self.vocabulary.size) / max(len(rows), 1))

    def build_ngram_model(self, predictions: Sequence[FoldPredictions], newest: Sequence[FoldPredictions]) -> Fitted:
        """Return the n-gram model of all cases, calibrated on its `predictions` for random folds and the `newest`."""
        calibration, quality = self.fit_calibration(predictions, newest)
        arrays = {
            **self._vocabulary_model.arrays,
            **self._silence_model.arrays,
            **add_prefix("counts", COUNTS_LAYOUT.to_stored(self._counts)),
            "period_starts": self._period_starts,
        }
        meta = self._vocabulary_model.meta | self._silence_model.meta | {"calibration": calibration.curves}
        return Fitted(arrays, meta, calibration.is_fitted, quality)

    def fit_calibration(
        self, predictions: Sequence[FoldPredictions], newest: Sequence[FoldPredictions]
    ) -> tuple[Calibration, JsonObject]:
        """Calibrate the rankings of activities, given that the case continues. Also return their metrics."""
        trials, newest_trials = self._build_trials(predictions, False), self._build_trials(newest, True)
        calibration = Calibration.fit(trials + newest_trials)
        return calibration, calibration.quality(newest_trials or trials)

    def compute_log_loss(self, predictions: Sequence[FoldPredictions]) -> float:
        """Return the summed negative log-likelihood of the true outcomes under `predictions`."""
        return -sum(
            np.log(probabilities[np.arange(len(rows)), self.labels[rows]]).sum() for rows, probabilities in predictions
        )

    def _mark_newest_rows(self, process: int) -> tuple[float, float]:
        """Add the newest cases of `process` to `is_newest`. Return the starts of their period and of the future."""
        times, rows = self.columns.timestamps, self._labelled_rows
        start_times = times[self.columns.first_rows[rows]]
        is_selected = (self.columns.processes[rows] == process) & np.isfinite(start_times)
        if not is_selected.any():
            return np.inf, np.inf
        newest_rows = rows[is_selected & (start_times > np.quantile(start_times[is_selected], 1 - _NEWEST_SHARE))]
        if len(newest_rows) < _MIN_NEWEST_QUERIES:
            return np.inf, np.inf
        self.is_newest[newest_rows] = True
        start_time = float(times[newest_rows].min())
        end_times = times[rows[is_selected & (self.labels[rows] == self.vocabulary.end_code)]]
        return start_time, float(end_times.max(initial=start_time))

    def _sample_fold(self, fold_rows: np.ndarray, sampling_rate: float) -> Iterator[Fold]:
        rows = fold_rows[self._rng.random(len(fold_rows)) < sampling_rate]
        if len(rows):
            counts = replace(self._counts, excluded=ContextCounts.from_rows(self.contexts, self.labels, fold_rows))
            suffixes = [context[rows] for context in self._suffixes]
            is_possible = self.vocabulary.process_outcomes[self.columns.processes[rows]]
            yield Fold(rows, counts, estimate_outcomes(counts, suffixes, self.columns.positions[rows], is_possible))

    def _build_trials(self, predictions: Sequence[FoldPredictions], is_future: bool) -> list[Trial]:
        trials = []
        stride = max(sum(len(rows) for rows, _ in predictions) // _MAX_TRIALS, 1)
        for fold_rows, fold_probabilities in predictions:
            continues = self.labels[fold_rows[::stride]] != self.vocabulary.end_code
            rows = fold_rows[::stride][continues]
            probabilities = condition_on_continuing(fold_probabilities[::stride][continues])
            top_outcomes = np.argsort(-probabilities, axis=1, kind="stable")[:, :_TRIAL_DEPTH]
            estimates = np.take_along_axis(probabilities, top_outcomes, axis=1)
            periods = np.full(len(rows), _FUTURE) if is_future else np.where(self.is_newest[rows], _NEWEST, _OLDER)
            trials += [
                Trial(
                    estimates[index],
                    top_outcomes[index] == label,
                    format_calibration_group(self.columns.processes[rows[index]], periods[index]),
                    answer=self.vocabulary.get_name(label),
                )
                for index, label in enumerate(self.labels[rows].tolist())
            ]
        return trials
