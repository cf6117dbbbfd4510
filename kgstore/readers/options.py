"""The user's options for reading event logs and tables. docs/loading.md and docs/privacy.md describe each one."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from kgstore.errors import InputError

type ColumnNames = str | Sequence[str] | None

_DATE_ORDERS = ("dmy", "mdy", "ymd")
# A role is the meaning of a column. Each of these roles has an option, such as --case-column.
ROLES_WITH_OPTION = (
    *("case", "activity", "time", "start", "order", "resource", "lifecycle", "connector", "window", "application"),
    *("id", "summary", "description", "template", "effort", "complexity", "type", "priority", "project", "reporter"),
    *("status", "created", "updated", "resolved", "resolution", "duplicates"),
)
# The options that a store saves and includes in the digest of a source. These names are part of the store format.
READ_OPTION_NAMES = (
    *(f"{role}_column" for role in ROLES_WITH_OPTION),
    *("date_order", "timezone", "case_gap", "case_window", "encoding", "sheet", "drop", "keep", "pseudonymise", "mask"),
    *("classifier", "effort_unit", "hours_per_day", "closed_when", "date_language"),
)
_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86400),
    **dict.fromkeys(("w", "week"), 604800),
}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The reading options of `kgstore load`: `case_column` is `--case-column`, and so on. None means unspecified.

    The constructor raises `InputError` for an invalid value or combination.
    """

    case_column: ColumnNames = None
    activity_column: ColumnNames = None
    time_column: ColumnNames = None
    start_column: ColumnNames = None
    order_column: ColumnNames = None
    resource_column: ColumnNames = None
    lifecycle_column: ColumnNames = None
    connector_column: ColumnNames = None
    window_column: ColumnNames = None
    application_column: ColumnNames = None
    id_column: ColumnNames = None
    summary_column: ColumnNames = None
    description_column: ColumnNames = None
    template_column: ColumnNames = None
    effort_column: ColumnNames = None
    complexity_column: ColumnNames = None
    type_column: ColumnNames = None
    priority_column: ColumnNames = None
    project_column: ColumnNames = None
    reporter_column: ColumnNames = None
    status_column: ColumnNames = None
    created_column: ColumnNames = None
    updated_column: ColumnNames = None
    resolved_column: ColumnNames = None
    resolution_column: ColumnNames = None
    duplicates_column: ColumnNames = None
    closed_when: str | Sequence[str] | None = None
    effort_unit: str | None = None
    hours_per_day: float | None = None
    classifier: str | None = None
    date_language: str | None = None
    date_order: str | None = None
    timezone: str | None = None
    case_gap: str | None = None
    case_window: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    drop: ColumnNames = None
    keep: ColumnNames = None
    pseudonymise: ColumnNames = None
    mask: bool | None = None
    secret: bytes = field(default=b"", repr=False)  # the store's HMAC key for pseudonyms
    known_names: frozenset[str] = field(default=frozenset(), repr=False)  # keyed hashes of pseudonymised names
    # The (option, value) pairs that were saved by a previous load. A file may lack such a column or sheet.
    inherited: frozenset[tuple[str, str]] = frozenset()

    def __post_init__(self) -> None:
        if self.date_order not in (None, *_DATE_ORDERS):
            raise InputError(f"--date-order must be one of {', '.join(_DATE_ORDERS)}, got {self.date_order!r}.")
        if sum(map(bool, (self.case_gap, self.case_window, self.case_column))) > 1:
            raise InputError("--case-column, --case-gap and --case-window are mutually exclusive; pass only one.")
        if self.hours_per_day is not None and not 0 < self.hours_per_day <= 24:
            raise InputError(f"--hours-per-day must be in (0, 24], got {self.hours_per_day!r}.")
        if not all(condition.strip(" ,=") for condition in self.get_column_names("closed_when")):
            raise InputError(f"--closed-when must name a status or COLUMN=VALUE, got {self.closed_when!r}.")
        _ = self.default_tzinfo, self.case_interval  # evaluating these validates their options

    def get_column_names(self, option: str) -> tuple[str, ...]:
        """Return the column names in `option`, such as "drop". The result is empty for an unset or unknown option."""
        names = getattr(self, option, None) or ()
        return (names,) if isinstance(names, str) else tuple(names)

    @cached_property
    def default_tzinfo(self) -> tzinfo | None:
        """The parsed `timezone`, which applies to times without a UTC offset."""
        if not self.timezone:
            return None
        try:
            if self.timezone[0] in "+-":
                return datetime.strptime(self.timezone, "%z").tzinfo
            return ZoneInfo("UTC" if self.timezone.upper() in ("UTC", "Z") else self.timezone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise InputError(
                f"--timezone must be a time zone such as Europe/Berlin or +02:00, got {self.timezone!r}."
            ) from None

    @cached_property
    def case_interval(self) -> timedelta | None:
        """The parsed `case_gap` or `case_window`, whichever is set."""
        if not (text := self.case_gap or self.case_window):
            return None
        if match := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+)", str(text).strip().lower()):
            # Plurals are accepted, but "ms" is not the plural of "m".
            amount, unit = float(match[1]), match[2].removesuffix("s") if len(match[2]) > 2 else match[2]
            if unit in _SECONDS_PER_UNIT and amount >= 0.001:
                return timedelta(seconds=amount * _SECONDS_PER_UNIT[unit])
        flag = "--case-gap" if self.case_gap else "--case-window"
        raise InputError(f"{flag} must be a duration such as 90s, 30min, 8h or 1d, got {text!r}.")


DEFAULT_READ_OPTIONS = ReadOptions()
