"""Keep tickets apart whose ids are counted per project, as the issue numbers of GitHub and GitLab are.

A ticket's *scope* is its repository or project. A ticket keeps its plain id unless a different ticket of another scope
has that id too. Then it gets the *qualified id* `SCOPE#ID`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Protocol

from kgstore.readers.tables.headers import TICKET_HEADERS, compute_header_key
from kgstore.readers.ticket import Ticket

_ISSUE_URL = re.compile(
    r"https?://[^/]+/(?:api/v3/)?(?:repos/)?(.+?)(?:/-)?/(?:issues|pull|merge_requests|work_items)/\d+"
)
_REPOSITORY_URL = re.compile(r"https?://[^/]+/(?:api/v3/)?repos/([^/]+/[^/]+)")


def get_scope(ticket: Ticket) -> str | None:
    """Return the path of the repository in a URL of `ticket`, or else its project.

    Return None for a ticket whose id starts with its project, such as HD-1, because that id is unique.
    """
    if ticket.project and ticket.id.startswith(f"{ticket.project}-"):
        return None
    project = ticket.project
    for name, value in ticket.attributes.items():
        role = _find_scope_role(name)
        if role == "url" and (match := _ISSUE_URL.fullmatch(str(value)) or _REPOSITORY_URL.fullmatch(str(value))):
            return match[1]
        if role == "project":
            project = project or str(value)
    return project


def list_scope_attributes(ticket: Ticket) -> list[str]:
    """Return the names of the attributes of `ticket` that `get_scope` reads."""
    return list(filter(_find_scope_role, ticket.attributes))


def is_different_ticket(ticket: Ticket, other: Ticket) -> bool:
    """Return whether two records with one id are different tickets, as opposed to one that moved or stayed."""
    scope, other_scope = get_scope(ticket), get_scope(other)
    if not scope or not other_scope or _is_same_scope(scope, other_scope):
        return False
    if "/" in scope or "/" in other_scope:  # an issue that is transferred to another repository gets a new number
        return True
    has_other_time = ticket.created and other.created and ticket.created != other.created
    return bool(has_other_time) or (ticket.summary or ticket.text) != (other.summary or other.text)


def qualify_colliding_ids(tickets: Sequence[Ticket]) -> None:
    """Give the qualified id, in place, to each of `tickets` whose id a different one of them has too."""
    first_by_id: dict[str, Ticket] = {}
    colliding_ids = {
        ticket.id
        for ticket in tickets
        if ticket.id
        and (first := first_by_id.setdefault(ticket.id, ticket)) is not ticket
        and is_different_ticket(first, ticket)
    }
    if colliding_ids:
        _rename_tickets(
            tickets, lambda scope, plain_id, _: f"{scope}#{plain_id}" if plain_id in colliding_ids else None
        )


class StoredTickets(Protocol):
    """The tickets that a collection has, or had before a purge."""

    def has_id(self, ticket_id: str) -> bool:
        """Return whether `ticket_id` is stored or was purged."""

    def read_ticket(self, ticket_id: str) -> Ticket | None:
        """Return the stored ticket `ticket_id`, or None."""

    def has_same_scope(self, ticket: Ticket) -> bool:
        """Return True if a quick look-up shows that the stored ticket with the id of `ticket` has its scope."""

    def was_purged(self, ticket: Ticket) -> bool:
        """Return whether a ticket with both the id and the text of `ticket` was purged."""


def resolve_stored_ids(tickets: Sequence[Ticket], collection: StoredTickets) -> None:
    """Give each of `tickets`, in place, the id under which `collection` has it, or else one that is still free."""
    claimed_ids: set[str] = set()

    def select_id(scope: str, plain_id: str, ticket: Ticket) -> str:
        if ticket.id not in claimed_ids and collection.has_same_scope(ticket):
            return ticket.id
        if collection.has_id(f"{scope}#{plain_id}"):
            return f"{scope}#{plain_id}"
        # A previous export can have named the repository without its owner.
        short_id = f"{scope.rpartition('/')[2]}#{plain_id}"
        stored = collection.read_ticket(short_id) if "/" in scope and short_id not in claimed_ids else None
        if stored and not is_different_ticket(stored, ticket):
            return short_id
        has_collision = ticket.id != plain_id
        if not (stored := collection.read_ticket(plain_id)):
            is_plain = not has_collision or collection.was_purged(replace(ticket, id=plain_id))
        elif has_collision and not get_scope(stored):
            is_plain = stored.summary == ticket.summary
        else:
            is_plain = not is_different_ticket(stored, ticket)
        return plain_id if is_plain and plain_id not in claimed_ids else f"{scope}#{plain_id}"

    def claim_id(scope: str, plain_id: str, ticket: Ticket) -> str:
        claimed_ids.add(new_id := select_id(scope, plain_id, ticket))
        return new_id

    _rename_tickets(tickets, claim_id)


def _rename_tickets(tickets: Sequence[Ticket], select_id: Callable[[str, str, Ticket], str | None]) -> None:
    """Set each id that `select_id(scope, plain_id, ticket)` returns, and update the duplicates within each scope."""
    scoped_tickets = [(scope, ticket) for ticket in tickets if (scope := get_scope(ticket))]
    new_ids: dict[tuple[str, str], str] = {}
    for scope, ticket in scoped_tickets:
        if new_id := select_id(scope, ticket.id.removeprefix(f"{scope}#"), ticket):
            new_ids[scope, ticket.id] = new_id
            ticket.id = new_id
    for scope, ticket in scoped_tickets:
        ticket.duplicates = sorted(new_ids.get((scope, other_id), other_id) for other_id in ticket.duplicates)


def _is_same_scope(scope: str, other_scope: str) -> bool:
    shorter, longer = sorted((scope.casefold(), other_scope.casefold()), key=len)
    return f"/{longer}".endswith(f"/{shorter}")


@lru_cache(maxsize=1 << 12)
def _find_scope_role(name: str) -> str | None:
    key = compute_header_key(name)
    return next((role for role in ("url", "project") if any(key in group for group in TICKET_HEADERS[role])), None)
