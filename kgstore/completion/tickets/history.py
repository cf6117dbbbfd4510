"""The training data of the ticket tasks: past tickets in chronological order, and which of them are closed.

To prevent target leakage, only fields that are known when a ticket arrives may be features. Outcome fields, such as
the resolution and the effort, are filled in later.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from kgstore.completion.fields.text import clean_text
from kgstore.completion.graph_features import LinkedGraph
from kgstore.completion.spec import Settings
from kgstore.completion.tickets.criteria import Assessor, Criteria
from kgstore.completion.tickets.rulebook import Rulebook, load_default_rulebook
from kgstore.errors import InputError
from kgstore.readers.attributes import to_epoch_seconds
from kgstore.readers.ticket import ARRIVAL_FIELDS, OUTCOME_FIELDS, Template, Ticket, get_field_values
from kgstore.readers.ticket_state import describe_unmatched_condition, detect_closed
from kgstore.text.labels import compute_label_key, tokenize_label

MIN_CALIBRATION_TICKETS = 40  # the labelled tickets from which class frequencies count as calibrated

_MIN_DATED_FRACTION = 0.9  # of the tickets, to sort them by date
_MAX_FIELD_WORDS = 30


@dataclass
class History:
    """The stored tickets and templates: the `data` that a ticket method's `fit` receives."""

    tickets: list[Ticket]  # oldest first
    is_closed: list[bool]  # for each ticket
    templates: list[Template] = field(default_factory=list)
    rulebook: Rulebook = field(default_factory=load_default_rulebook)
    settings: Settings = field(default_factory=dict)  # the task's settings when the tickets were read
    saved_conditions: Mapping[str | None, Sequence[str]] = field(default_factory=dict)  # --closed-when, by collection
    graph: LinkedGraph = field(default_factory=LinkedGraph)  # for graph features

    @cached_property
    def texts(self) -> list[str]:
        """The cleaned text of each ticket."""
        return [clean_text(ticket.text) for ticket in self.tickets]

    @cached_property
    def assessor(self) -> Assessor:
        """The assessor that applies `rulebook`."""
        return Assessor(self.rulebook)

    @cached_property
    def criteria(self) -> list[Criteria]:
        """The rule-based complexity criteria of each ticket."""
        return [self.assessor.assess_text(text).criteria for text in self.texts]

    def get_reviewed_labels(self, field_name: str, source_labels: Sequence[str | None]) -> dict[int, str]:
        """Return, by index, the `field_name` that reviewers gave to the tickets that have none in `source_labels`."""
        return {
            index: label
            for index, ticket in enumerate(self.tickets)
            if (label := ticket.reviewed_values.get(field_name)) and not source_labels[index]
        }

    def select_open_tickets(self, field_name: str) -> list[Ticket]:
        """Return the open tickets that have text, and to which neither a source nor a reviewer gave `field_name`."""
        return [
            ticket
            for ticket, is_closed, text in zip(self.tickets, self.is_closed, self.texts, strict=True)
            if text and not (is_closed or getattr(ticket, field_name) or field_name in ticket.reviewed_values)
        ]

    def select_oldest(self, ticket_count: int) -> Self:
        """Return a copy with only the oldest `ticket_count` tickets."""
        return replace(self, tickets=self.tickets[:ticket_count], is_closed=self.is_closed[:ticket_count])


def sort_chronologically(tickets: Sequence[Ticket]) -> list[Ticket]:
    """Sort `tickets`, which are ordered by collection and id, oldest first.

    If too many lack a creation time, ids are taken to be chronological, and the collections are interleaved evenly.
    """
    timestamps = [to_epoch_seconds(ticket.created) for ticket in tickets if ticket.created]
    if len(timestamps) >= _MIN_DATED_FRACTION * len(tickets) and timestamps:
        newest = max(timestamps)
        return sorted(tickets, key=lambda ticket: to_epoch_seconds(ticket.created) if ticket.created else newest)
    collection_sizes, seen_counts = Counter(ticket.collection for ticket in tickets), Counter[str | None]()

    def compute_relative_position(ticket: Ticket) -> float:
        seen_counts[ticket.collection] += 1
        return seen_counts[ticket.collection] / collection_sizes[ticket.collection]

    return sorted(tickets, key=compute_relative_position)


def build_history(
    tickets: list[Ticket], settings: Settings, saved_conditions: Mapping[str | None, Sequence[str]]
) -> History:
    """Mark the closed ones of `tickets`, by the setting `closed_when`, or else by their collection's conditions.

    Raise `InputError` if a condition of the setting matches no ticket.
    """
    conditions = saved_conditions
    if closed_when := settings["closed_when"]:
        if message := describe_unmatched_condition(tickets, closed_when):
            raise InputError(message)
        conditions = {ticket.collection: closed_when for ticket in tickets}
    return History(tickets, detect_closed(tickets, conditions), settings=settings, saved_conditions=saved_conditions)


def select_feature_fields(tickets: Sequence[Ticket], extra_columns: Sequence[str]) -> list[str]:
    """Return the arrival fields that some of `tickets` have, followed by `extra_columns` (the option `--feature`).

    Raise `InputError` for an extra column that is an outcome field, or that no ticket has.
    """
    for name in extra_columns:
        key = compute_label_key(name)
        if key in OUTCOME_FIELDS:
            raise InputError(f"--feature {name!r} is an outcome field, which is not yet known when a ticket arrives.")
        if key not in ARRIVAL_FIELDS and not any(get_field_values(ticket, name) for ticket in tickets):
            headers = ", ".join(sorted({header for ticket in tickets for header in ticket.attributes})[:60]) or "none"
            raise InputError(f"--feature {name!r} is not a column of the tickets. Their extra columns are: {headers}.")
    names_by_key = {compute_label_key(name): name for name in (*extra_columns, *ARRIVAL_FIELDS)}
    names = [*ARRIVAL_FIELDS, *(name for name in names_by_key.values() if name not in ARRIVAL_FIELDS)]
    return [name for name in names if any(get_field_values(ticket, name) for ticket in tickets)]


def extract_column_tags(ticket: Ticket, fields: Sequence[str]) -> list[str]:
    """Convert each word of the extra columns among `fields` to a feature that evidence can show, as "site lyon"."""
    return [
        f"{name} {token}"
        for name in fields
        if name not in ARRIVAL_FIELDS
        for value in get_field_values(ticket, name)
        for token in _tokenize_value(value)
    ]


def _tokenize_value(value: str) -> list[str]:
    """Split `value` into words. A positive number gives itself and its nearest power of two.

    Numbers are normalized, so the tokens are the same whether their column was read as integers, floats or text.
    """
    try:
        number = float(value)
        magnitude = 2 ** round(math.log2(number))
    except ValueError, OverflowError:
        return tokenize_label(value[:1000])[:_MAX_FIELD_WORDS] if value != "0.0" else ["0"]
    return [f"{number:.12g}", f"about {magnitude:g}"]
