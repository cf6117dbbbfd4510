"""The one definition of a closed ticket, which training, the ticket queue and `remove --older-than` share.

It is computed from a ticket's fields and attributes, so it also follows updates. The words are in `roles.toml`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache

from kgstore.readers.attributes import AttributeValue, to_value_list
from kgstore.readers.tables.headers import TICKET_HEADERS, compute_header_key, compute_header_keys, load_role_table
from kgstore.readers.ticket import OUTCOME_FIELDS, Ticket, get_field_values
from kgstore.text.labels import compute_label_key, tokenize_label

_STATE_ROLES = ("status", "category", "closed", "active", "resolved", "resolution")
_MAX_STATUS_LENGTH = 60


def detect_closed(
    tickets: Sequence[Ticket],
    conditions_by_collection: Mapping[str | None, Sequence[str]],
    has_resolutions: Callable[[str | None], bool] | None = None,
) -> list[bool]:
    """Return whether each of `tickets` is closed, by `detect_state` with the conditions of its collection.

    In a collection without any state, a ticket is closed if it has an outcome: an effort, a template or a complexity.
    `has_resolutions` says whether a ticket of a collection has a resolution or its time; by default, one of `tickets`.
    """
    resolved_collections = {ticket.collection for ticket in tickets if ticket.resolved or ticket.resolution}
    has_resolutions = has_resolutions or resolved_collections.__contains__

    def is_closed(ticket: Ticket) -> bool:
        if (state := detect_state(ticket, conditions_by_collection.get(ticket.collection, ()))) is not None:
            return state
        has_outcome = bool(ticket.effort or ticket.template or ticket.complexity)
        return has_outcome and not has_resolutions(ticket.collection)

    return list(map(is_closed, tickets))


def detect_state(ticket: Ticket, conditions: Sequence[str] = ()) -> bool | None:
    """Return True if `ticket` is closed, False if it is open, and None if it has neither a status nor a resolution.

    `conditions`, the values of --closed-when, replace the conventional statuses.
    """
    if conditions:
        return any(_matches_condition(ticket, condition) for condition in conditions)
    status = ticket.status or str(next(_iter_role_values(ticket, "status"), ""))
    if (state := detect_status_state(status)) is not None:
        return state
    words = _split_status(status)
    for category in _iter_role_values(ticket, "category"):
        key = "".join(_split_status(str(category)))
        if (state := _get_states().get(key)) is not None:
            return state
        if key in _get_keys("open_categories") or key in _get_keys("probably_closed"):
            return key in _get_keys("probably_closed")
    closed_flags = {parse_flag(value) for value in _iter_role_values(ticket, "closed")}
    active_flags = {parse_flag(value) for value in _iter_role_values(ticket, "active")}
    if True in closed_flags or False in active_flags:
        return True
    if False in closed_flags:  # `active` proves nothing, because it stays true in ServiceNow's state Resolved
        return False
    if "".join(words) in _get_keys("probably_closed"):
        return True
    if words and words[0] in _get_keys("closed"):  # such as "Closed Complete", but not "Resolved - Reopened"
        return words[-1] not in _get_keys("open")
    if (code := re.fullmatch(r"(-?\d{1,4})(\.0)?", status)) and (closed_codes := _find_closed_codes(ticket)):
        return int(code[1]) in closed_codes
    if _has_resolution(ticket):
        return True
    return False if status or True in active_flags else None


def detect_status_state(status: str) -> bool | None:
    """Return whether `status` means closed, or None if that depends on the ticket's other fields."""
    return _get_states().get("".join(_split_status(status)))


def parse_flag(value: AttributeValue) -> bool | None:
    """Convert a `value` such as 1, "yes" or "false" to a boolean. Return None if it is not a flag."""
    text, statuses = str(value).lower().removesuffix(".0"), load_role_table().statuses
    return True if text in statuses["true"] else False if text in statuses["false"] else None


@lru_cache(maxsize=1 << 12)
def is_state_attribute(name: str) -> bool:
    """Return whether `detect_state` reads the attribute `name` when it has no conditions."""
    return bool(_find_state_roles(name) or TICKET_HEADERS.detect_products([compute_header_key(name)]))


def describe_unmatched_condition(tickets: Sequence[Ticket], conditions: Sequence[str]) -> str | None:
    """Return a message for the first of `conditions` that matches none of `tickets`, or None."""
    for condition in conditions if tickets else ():
        if not any(_matches_condition(ticket, condition) for ticket in tickets):
            name, _ = _parse_condition(condition)
            value_counts = Counter(value[:40] for ticket in tickets for value in get_field_values(ticket, name))
            common_values = ", ".join(dict(value_counts.most_common(12)))
            hint = f"the values of {name} are {common_values}" if value_counts else f"no ticket has the field {name!r}"
            return f"--closed-when {condition!r} matches no ticket: {hint}."
    return None


@lru_cache(maxsize=1 << 8)
def _parse_condition(condition: str) -> tuple[str, frozenset[str] | None]:
    """Split `STATUS,STATUS`, `COLUMN=VALUE` or `COLUMN=*` into the column and the keys of its values, or None."""
    name, _, expected = condition.partition("=") if "=" in condition else ("status", "", condition)
    return name, None if expected.strip() == "*" else frozenset(
        map(compute_label_key, (expected, *expected.split(",")))
    )


def _matches_condition(ticket: Ticket, condition: str) -> bool:
    name, expected_keys = _parse_condition(condition)
    # A column that took a role, such as "State", is stored under the name of the role.
    names = (name, *(role for role in _find_state_roles(name) if role in OUTCOME_FIELDS))
    values = next(filter(None, (get_field_values(ticket, name) for name in names)), [])
    return bool(values) if expected_keys is None else not expected_keys.isdisjoint(map(compute_label_key, values))


def _has_resolution(ticket: Ticket) -> bool:
    if ticket.resolved or any(isinstance(value, datetime) for value in _iter_role_values(ticket, "resolved")):
        return True
    resolution = ticket.resolution or str(next(_iter_role_values(ticket, "resolution"), ""))
    key = compute_label_key(resolution[:40])
    return bool(key) and key not in _get_keys("unresolved")


def _find_closed_codes(ticket: Ticket) -> list[int]:
    """Return the numeric statuses that mean closed in the product that `ticket` comes from, if that is known."""
    products = TICKET_HEADERS.detect_products(compute_header_keys(ticket.attributes))
    for entry in load_role_table().status_codes:
        if entry.get("product") in products or ("id_pattern" in entry and re.fullmatch(entry["id_pattern"], ticket.id)):
            return entry["closed"]
    return []


def _iter_role_values(ticket: Ticket, role: str) -> Iterator[AttributeValue]:
    """Yield the values of the attributes of `ticket` that have a conventional header of `role`."""
    for name, value in ticket.attributes.items():
        if role in _find_state_roles(name):
            yield from to_value_list(value)


@lru_cache(maxsize=1 << 12)
def _find_state_roles(name: str) -> tuple[str, ...]:
    key = compute_header_key(name)
    return tuple(role for role in _STATE_ROLES if any(key in group for group in TICKET_HEADERS[role]))


@lru_cache(maxsize=1 << 12)
def _split_status(status: str) -> tuple[str, ...]:
    return tuple(word for word in tokenize_label(status[:_MAX_STATUS_LENGTH]) if word.isalpha())


@cache
def _get_keys(list_name: str) -> frozenset[str]:
    return compute_header_keys(load_role_table().statuses[list_name])


@cache
def _get_states() -> dict[str, bool]:
    return dict.fromkeys(_get_keys("open"), False) | dict.fromkeys(_get_keys("closed"), True)
