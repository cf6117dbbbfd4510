"""The records for service-desk tickets and their templates."""

from dataclasses import dataclass, field
from datetime import datetime

from kgstore.readers.attributes import Attributes, to_value_list
from kgstore.text.labels import compute_label_key

TIME_FIELDS = ("created", "updated", "resolved")
# The fields that are known when a ticket arrives, and those that are filled in later.
ARRIVAL_FIELDS = ("type", "priority", "project", "reporter")
OUTCOME_FIELDS = ("status", "resolution", "resolved", "updated", "effort", "template", "complexity")


@dataclass(slots=True)
class Ticket:
    """One service-desk ticket. A field is None if its column is missing or its cell is empty."""

    id: str
    summary: str | None = None
    description: str | None = None
    type: str | None = None
    priority: str | None = None
    project: str | None = None
    reporter: str | None = None
    status: str | None = None
    created: datetime | None = None
    updated: datetime | None = None
    resolved: datetime | None = None
    effort: float | None = None  # in hours
    resolution: str | None = None
    template: str | None = None  # the name of a `Template`
    complexity: str | None = None  # a class name in lower case, such as "low"
    duplicates: list[str] = field(default_factory=list)  # ids of tickets in the same collection
    attributes: Attributes = field(default_factory=dict)  # the remaining columns, by lower-case header
    collection: str | None = None  # the name that it was loaded under; set only on a stored ticket
    iri: str | None = None  # set only on a stored ticket
    # The template or complexity that a reviewer set, by field name. The fields above hold only what a source states.
    reviewed_values: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The summary and the description, separated by a newline."""
        return "\n".join(filter(None, (self.summary, self.description)))


@dataclass(slots=True)
class Template:
    """A standard response or category that tickets are assigned to."""

    name: str
    text: str | None = None
    iri: str | None = None  # set only on a stored template


def get_field_values(ticket: Ticket, name: str) -> list[str]:
    """Return the values of the standard field `name` of `ticket`, or of its extra column with that header."""
    key = compute_label_key(name)
    if key in ARRIVAL_FIELDS or key in OUTCOME_FIELDS:
        return [] if (value := getattr(ticket, key)) is None else [str(value)]
    cells = (cell for header, cell in ticket.attributes.items() if compute_label_key(header) == key)
    return [str(value) for cell in cells for value in to_value_list(cell)]
