"""The true complexity of past tickets: from their complexity field, or from the hours of effort that they took.

A class is a complexity as the user's data names it, such as "XL". Each class maps to a level: low, medium or high.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np
from pyoxigraph import Literal

from kgstore.completion.fitted import Fitted
from kgstore.completion.spec import PredictionContext
from kgstore.completion.tickets.history import History
from kgstore.completion.tickets.rulebook import LEVELS
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping.saved_options import read_closed_conditions
from kgstore.mapping.stored_tickets import read_stored_ticket
from kgstore.readers.ticket_state import detect_closed
from kgstore.store import Generation
from kgstore.store.generation import Term
from kgstore.text.labels import compute_label_key

_MAX_CLASSES = 100
_LEVEL_SYNONYMS = {
    "low": "low verylow simple easy trivial small minor xs s niedrig gering einfach faible baja bassa laag",
    "medium": "medium moderate normal average m mittel moyenne moyen media gemiddeld",
    "high": "high veryhigh complex verycomplex hard difficult large major l xl xxl hoch komplex élevée alta hoog",
}
_LEVELS_BY_SYNONYM = {synonym: level for level, synonyms in _LEVEL_SYNONYMS.items() for synonym in synonyms.split()}


class ComplexityLabels(NamedTuple):
    """The training labels of the tickets in a `History`."""

    classes: list[str | None]  # of each ticket; None if no source states it
    hours: list[float | None]  # each ticket's effort; None unless it is closed and has a positive one
    levels: dict[str, str]  # of each class, most frequent class first
    source: str  # a phrase that says where the classes come from
    cutoffs: list[float] | None  # the maximum hours of low and of medium, if the classes come from effort
    reviewed_classes: dict[int, str]  # what reviewers set, by the index of a ticket that has no class

    @property
    def labelled_indices(self) -> list[int]:
        """The indices of the tickets that have a class."""
        return [index for index, name in enumerate(self.classes) if name]

    def require_trainable(self) -> Self:
        """Return these labels. Raise an error if they have no class, or too many, to train a classifier."""
        if not self.labelled_indices:
            raise NotTrainedError(
                "No ticket has a known complexity to learn from. Load closed tickets with a complexity or their effort "
                "(see --closed-when), or use --method rules. Reviews add to such tickets, but cannot replace them."
            )
        if len(self.levels) > _MAX_CLASSES:
            raise InputError(
                f"The tickets have {len(self.levels):,} distinct complexity values, and the limit is {_MAX_CLASSES}. "
                "If the values are amounts of effort, load that column with --effort-column."
            )
        return self


def derive_labels(history: History) -> ComplexityLabels:
    """Label the tickets of `history` by their complexity field, or by binning their effort.

    The field is used if it covers at least half as many tickets as effort does, unless `effort_cutoffs` is set. Without
    that setting, the bins are tertiles, and a field that names a level takes precedence over its ticket's effort.
    """
    cutoff_setting = history.settings.get("effort_cutoffs")
    field_values = [ticket.complexity or None for ticket in history.tickets]
    hours = [
        ticket.effort if is_closed and ticket.effort and 0 < ticket.effort < np.inf else None
        for ticket, is_closed in zip(history.tickets, history.is_closed, strict=True)
    ]
    recorded_hours = [value for value in hours if value]
    cutoffs = _parse_cutoffs(cutoff_setting) if cutoff_setting else None
    if cutoffs and not recorded_hours:
        raise InputError("--effort-cutoffs needs closed tickets with recorded effort, and there are none.")
    if cutoffs is None and 2 * sum(map(bool, field_values)) >= len(recorded_hours):
        classes, source = field_values, "their complexity field"
    else:
        overrides = [name if name in LEVELS and cutoffs is None else None for name in field_values]
        cutoffs = cutoffs or _compute_tertiles(recorded_hours)
        classes = [
            name or (LEVELS[bisect_left(cutoffs, value)] if value else None)
            for name, value in zip(overrides, hours, strict=True)
        ]
        source = (
            f"the effort of closed tickets: low up to {cutoffs[0]:.4g} h, medium up to {cutoffs[1]:.4g} h, high above"
        )
    reviewed_classes = history.get_reviewed_labels("complexity", classes)
    class_names = [name for name, _ in Counter(filter(None, classes)).most_common()]
    class_names += sorted(set(reviewed_classes.values()).difference(class_names)) if class_names else ()
    return ComplexityLabels(classes, hours, _assign_levels(class_names), source, cutoffs, reviewed_classes)


def add_label_metadata(fitted: Fitted, history: History, labels: ComplexityLabels) -> Fitted:
    """Add to `fitted` what every complexity model stores: the rulebook, the levels, and a summary of `labels`."""
    fitted.meta |= {"rulebook": history.rulebook, "levels": labels.levels}
    fitted.quality["cutoffs"] = labels.cutoffs
    labelled_count = len(labels.labelled_indices)
    summary = (
        f"{sum(history.is_closed):,} of {len(history.tickets):,} tickets count as closed. "
        f"Real complexity is known for {labelled_count:,}{f', from {labels.source}' if labelled_count else ''}."
    )
    fitted.quality["about"] = [summary, *fitted.quality.get("about", ["Features: the criteria."])]
    return fitted


def find_true_complexity(generation: Generation, prediction: PredictionContext) -> set[Term]:
    """Return the level that the ticket of `prediction` turned out to have, once it is closed and has an effort.

    The effort is binned by the cutoffs of the run that made the prediction.
    """
    ticket, cutoffs = read_stored_ticket(generation, prediction.subject.value), prediction.run_quality.get("cutoffs")
    if ticket and ticket.effort and ticket.effort > 0 and cutoffs:
        conditions = prediction.run_settings.get("closed_when") or read_closed_conditions(generation).get(
            ticket.collection, ()
        )
        if detect_closed([ticket], {ticket.collection: conditions})[0]:
            return {Literal(LEVELS[bisect_left(cutoffs, ticket.effort)])}
    return set()


def _parse_cutoffs(cutoffs: str | Sequence[float]) -> list[float]:
    with suppress(TypeError, ValueError):
        low, high = map(float, cutoffs.split(",") if isinstance(cutoffs, str) else cutoffs)
        if 0 < low <= high:
            return [low, high]
    raise InputError(
        f"--effort-cutoffs must be two positive numbers of hours in ascending order, such as 1.5,8; got {cutoffs!r}."
    )


def _compute_tertiles(hours: Sequence[float]) -> list[float]:
    """Return the two values in `hours` that split it most evenly in three, even though efforts have many ties."""
    values, counts = np.unique(hours, return_counts=True)
    cdf = counts.cumsum() / len(hours)
    low = min(int(np.abs(cdf - 1 / 3).argmin()), max(0, len(values) - 3))
    high = max(int(np.abs(cdf[:-1] - (1 + cdf[low]) / 2).argmin()) if len(values) > 1 else 0, low + 1)
    return [float(values[low]), float(values[min(high, len(values) - 1)])]


def _assign_levels(class_names: Sequence[str]) -> dict[str, str]:
    """Map numeric classes to levels by their rank, and others by their name. An unrecognized name is medium."""
    try:
        ranked_names = sorted(class_names, key=float)
    except ValueError:
        return {name: _LEVELS_BY_SYNONYM.get(compute_label_key(name), "medium") for name in class_names}
    return {name: LEVELS[int(3 * (ranked_names.index(name) + 0.5) / len(ranked_names))] for name in class_names}
