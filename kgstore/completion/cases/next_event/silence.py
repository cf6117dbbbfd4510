"""The probability that a stored case has ended, given how long it has been silent.

A case is *silent* from its last event to the end of its process's logs. It is either waiting or *abandoned*. This is a
mixture cure model (Berkson and Gage 1952): after each activity, a share of the cases is abandoned, and the others wait
as long as the stored cases did. The share is fitted by expectation-maximisation. A long wait also favours the next
activities that are usually slow to come.

A log looks *truncated* if nearly none of its newest cases has ended, and most of those are overdue. If that holds for
the whole log, it is a file of prefixes, whose silence means nothing. Otherwise the log cannot tell whether those cases
were abandoned or their later events were not exported, and both explanations get equal weight.
"""

import math
from typing import NamedTuple

import numpy as np

from kgstore.completion.cases.next_event.columns import EventColumns
from kgstore.completion.cases.next_event.history import CaseHistory, CaseQuery
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays, find_sorted
from kgstore.text.messages import format_count

_GRID = 1.3 ** np.arange(86)  # seconds, from 1 to 150 years
_PRIOR_ABANDONED_COUNT = 0.5
_MIN_TRANSITION_COUNT = 10  # a rarer next activity is taken to be as slow as all of them together
_PRIOR_WAIT_COUNT = 2.0  # added to the observed and to the expected number of longer waits
_EM_ITERATIONS = 20
_END_TIME_QUANTILE = 0.999  # of a process's times, so that a mistyped year does not silence all cases
_MIN_TRUNCATED_COUNT = 20
_MAX_TRUNCATED_ENDED_SHARE = 0.1
_MAX_OVERDUE_SURVIVAL = 0.05


class Silence(NamedTuple):
    """The silence of one case, and how it compares with the waits after the same activity."""

    seconds: float
    survival: float  # the probability that a case that continues waits at least this long
    abandonment_rate: float
    longest_wait: float  # in seconds
    may_be_truncated: bool
    likelihood_ratios: dict[int, float]  # by next activity: its own `survival`, relative to that of any

    def update_activity_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the unnormalised posterior of `probabilities`, which are by outcome, given that the case continues."""
        weights = np.ones(len(probabilities))
        weights[list(self.likelihood_ratios)] = list(self.likelihood_ratios.values())
        return probabilities if self.may_be_truncated else probabilities * weights

    def update_end_probability(self, probability: float) -> float:
        """Return the posterior probability of the end, given its `probability` at the time of the last event."""
        continues = (1 - probability) * (1 - self.abandonment_rate)
        posterior = (1 - continues) / (1 - continues + continues * self.survival)
        return (probability + posterior) / 2 if self.may_be_truncated else posterior


class SilenceModel:
    """The waits after each activity of each process, as `fit` stored them in `fitted`."""

    def __init__(self, fitted: Fitted) -> None:
        self._arrays = fitted.get_arrays("silence")
        self._truncation_times: dict[str, float] = fitted.meta["truncation_times"]
        self._prefix_logs: list[str] = fitted.meta["prefix_logs"]

    @staticmethod
    def fit(history: CaseHistory, columns: EventColumns, is_ended: np.ndarray) -> Fitted:
        """Fit the model to `history`, whose events are in `columns`. `is_ended` has an item for each case."""
        times, last_rows = columns.timestamps, columns.last_rows
        keys, key_indices = np.unique(_compute_keys(columns), return_inverse=True)
        waits = np.roll(times, -1) - times
        waits[last_rows] = np.nan
        has_wait = waits >= 0
        end_times = _compute_process_quantiles(history, columns.processes, times, _END_TIME_QUANTILE)
        # A wait that is usual for the process is never taken as a sign of the end.
        longest_waits = np.nan_to_num(_compute_process_quantiles(history, columns.processes, waits, 0.9))[keys >> 32]
        np.maximum.at(longest_waits, key_indices[has_wait], waits[has_wait])
        exceeding_counts, wait_counts = _count_longer_waits(key_indices[has_wait], waits[has_wait], len(keys))
        # One more wait is assumed, from a Pareto distribution that starts at the longest one.
        tails = np.minimum(np.where(longest_waits, longest_waits, np.inf)[:, None] / _GRID, 1) ** 2
        survivals = (exceeding_counts + tails) / (wait_counts[:, None] + 1)

        case_keys = key_indices[last_rows]
        silences = end_times[columns.processes[last_rows]] - times[last_rows]
        is_silent = ~is_ended & np.isfinite(silences)
        case_survivals = np.ones(len(last_rows))
        case_survivals[is_silent] = list(
            map(_interpolate_grid, survivals[case_keys[is_silent]], silences[is_silent], strict=True)
        )
        log_iris = np.array([history.log_iris[case.iri] for case in history.cases], object)
        start_times = times[columns.first_rows[last_rows]]
        truncation_times, prefix_logs = {}, []
        for iri in dict.fromkeys(log_iris[is_silent & np.isfinite(start_times)]):
            in_log = (log_iris == iri) & np.isfinite(start_times)
            time = _find_truncation(start_times[in_log], is_ended[in_log], case_survivals[in_log])
            if time == start_times[in_log].min():
                prefix_logs.append(iri)
                is_silent &= ~in_log
            elif time is not None:
                truncation_times[iri] = time
        is_silent &= np.array([case.iri not in history.running_iris for case in history.cases])

        arrays = {
            "keys": keys,
            "survivals": survivals.astype(np.float32),
            "longest_waits": longest_waits,
            "end_times": end_times,
            **_fit_transitions(
                (key_indices << 32 | np.roll(columns.activities, -1))[has_wait], waits[has_wait], survivals
            ),
            "abandonment_rates": _fit_abandonment_rates(wait_counts, case_keys[is_silent], case_survivals[is_silent]),
        }
        return Fitted(add_prefix("silence", arrays), {"truncation_times": truncation_times, "prefix_logs": prefix_logs})

    def measure_silence(self, query: CaseQuery, columns: EventColumns, row: int) -> Silence | None:
        """Return the silence of `query`, whose last event is `row` of `columns`, or None if that says nothing."""
        if query.is_running or query.log_iri in self._prefix_logs:
            return None
        arrays, times = self._arrays, columns.timestamps
        seconds = float(arrays["end_times"][columns.processes[row]] - times[row])
        [index], [is_known] = find_sorted(arrays["keys"], _compute_keys(columns, slice(row, row + 1)))
        is_truncated = times[columns.first_rows[row]] >= self._truncation_times.get(query.log_iri or "", math.inf)
        if not is_known or math.isnan(seconds):
            return None
        survival = _interpolate_grid(arrays["survivals"][index], seconds)
        start, end = arrays["transitions"].searchsorted([index << 32, (index + 1) << 32])
        ratios = {
            int(transition) & 0xFFFFFFFF: _interpolate_grid(values, seconds)
            for transition, values in zip(arrays["transitions"][start:end], arrays["ratios"][start:end], strict=True)
        }
        rate, longest_wait = float(arrays["abandonment_rates"][index]), float(arrays["longest_waits"][index])
        return Silence(max(seconds, 0), survival, rate, longest_wait, bool(is_truncated), ratios)


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it has at least two.

    >>> format_duration(3 * 3600), format_duration(425 * 86_400)
    ('3 hours', '14 months')
    """
    units = (("year", 31_557_600), ("month", 2_629_800), ("day", 86_400), ("hour", 3600), ("minute", 60))
    unit, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("second", 1))
    return format_count(round(seconds / length), unit)


def _compute_keys(columns: EventColumns, rows: slice = slice(None)) -> np.ndarray:
    return columns.processes[rows] << 32 | columns.activities[rows]


def _count_longer_waits(groups: np.ndarray, waits: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Count the `waits` of each of `groups` that reach each point of `_GRID`, and all of them."""
    histograms = np.zeros((group_count, len(_GRID) + 1))
    np.add.at(histograms, (groups, _GRID.searchsorted(waits, "right")), 1)
    totals = histograms.sum(axis=1)
    return totals[:, None] - histograms.cumsum(axis=1)[:, :-1], totals


def _fit_transitions(transitions: np.ndarray, waits: np.ndarray, survivals: np.ndarray) -> Arrays:
    """Return the frequent `transitions`, and the ratio of each one's survival function to its row of `survivals`.

    A transition has that row in its high 32 bits, and the next activity in the low ones.
    """
    distinct, inverse, counts = np.unique(transitions, return_inverse=True, return_counts=True)
    is_frequent = counts >= _MIN_TRANSITION_COUNT
    rows = is_frequent[inverse]
    longer_counts, totals = _count_longer_waits(
        (is_frequent.cumsum() - 1)[inverse[rows]], waits[rows], int(is_frequent.sum())
    )
    expected_counts = totals[:, None] * survivals[distinct[is_frequent] >> 32]
    ratios = (longer_counts + _PRIOR_WAIT_COUNT) / (expected_counts + _PRIOR_WAIT_COUNT)
    return {"transitions": distinct[is_frequent], "ratios": ratios.astype(np.float32)}


def _interpolate_grid(values: np.ndarray, seconds: float) -> float:
    return float(np.interp(seconds, _GRID, values)) if seconds > 0 else 1.0


def _compute_process_quantiles(
    history: CaseHistory, processes: np.ndarray, values: np.ndarray, quantile: float
) -> np.ndarray:
    """Return the `quantile` of the `values` of each process of `history`, or NaN if all of them are NaN."""
    is_known = np.isfinite(values)
    samples = (values[is_known & (processes == process)] for process in range(len(history.process_logs)))
    return np.array([np.quantile(sample, quantile, method="higher") if len(sample) else np.nan for sample in samples])


def _find_truncation(start_times: np.ndarray, is_ended: np.ndarray, survivals: np.ndarray) -> float | None:
    """Return the start time from which the cases of one log are truncated, or None. Each array has an item per case."""
    order = np.argsort(-start_times, kind="stable")
    counts = np.arange(1, len(order) + 1)
    is_truncated = (
        (counts >= _MIN_TRUNCATED_COUNT)
        & (is_ended[order].cumsum() <= _MAX_TRUNCATED_ENDED_SHARE * counts)
        & ((survivals[order] < _MAX_OVERDUE_SURVIVAL).cumsum() > counts / 2)
    )
    return float(start_times[order[is_truncated][-1]]) if is_truncated.any() else None


def _fit_abandonment_rates(wait_counts: np.ndarray, silent_keys: np.ndarray, survivals: np.ndarray) -> np.ndarray:
    """Return the rate for each key, from its cases that continued and the `survivals` of those that are silent."""
    totals = wait_counts + np.bincount(silent_keys, minlength=len(wait_counts)) + 1
    rates = _PRIOR_ABANDONED_COUNT / totals
    for _ in range(_EM_ITERATIONS):
        priors = rates[silent_keys]
        posteriors = priors / (priors + (1 - priors) * survivals)
        rates = (np.bincount(silent_keys, posteriors, len(totals)) + _PRIOR_ABANDONED_COUNT) / totals
    return rates
