"""The ticket queue: a derived index that holds the result of the named query `ticket-queue` in an SQLite table.

The queue lists the open tickets, the most complex and most urgent first, with their predicted templates. It needs no
trained model: every write marks the open tickets with `kg:open`, from which the query starts.
"""

import json
import re
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from importlib.resources import files
from itertools import zip_longest
from pathlib import Path
from typing import TypedDict

from pyoxigraph import NamedNode

from kgstore.mapping.open_tickets import ClosedConditions, iter_marked_tickets, mark_open_tickets, update_open_tickets
from kgstore.mapping.stored_tickets import read_effective_conditions
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import Generation, Transaction
from kgstore.store.generation import Subject
from kgstore.store.layout import TICKET_QUEUE_FILE

_LEVEL_RANKS = {"high": 0, "medium": 1}
_LOWEST_LEVEL_RANK = 2
# The column `shown` holds these variables of the query, as a JSON array.
_DISPLAYED_VARIABLES = (
    *("ticket", "complexity", "confidence", "priority", "support", "template", "templateConfidence"),
    *("calibrated", "templateCalibrated"),
)
_SORT_COLUMNS = "level, priority, urgency, id"
_SCHEMA = f"""
PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA secure_delete=ON;
CREATE TABLE IF NOT EXISTS queue (ticket, complexity, {_SORT_COLUMNS}, shown);
CREATE TABLE IF NOT EXISTS closed_when (conditions);
CREATE INDEX IF NOT EXISTS by_ticket ON queue (ticket);
CREATE INDEX IF NOT EXISTS in_order ON queue ({_SORT_COLUMNS});
CREATE INDEX IF NOT EXISTS by_complexity ON queue (complexity, {_SORT_COLUMNS});
"""


class QueueRow(TypedDict):
    """One open ticket. Each value is the text of the query's variable, or None if that is unbound."""

    ticket: str
    complexity: str | None
    confidence: str | None
    priority: str | None
    support: str | None
    template: str | None
    templateConfidence: str | None
    calibrated: str | None  # "true" or "false", for `confidence`
    templateCalibrated: str | None


def read_queue(
    generation: Generation, complexity: str | None, offset: int, limit: int
) -> tuple[dict[str, int], list[QueueRow]]:
    """Return the number of open tickets for each complexity, the highest first, and one page of the queue.

    The page has up to `limit` rows from `offset` on, and with `complexity` only tickets of that complexity.
    """
    if not (path := generation.get_index_path(TICKET_QUEUE_FILE)).exists():
        return {}, []
    with _open_read_only(path) as database:
        counts = dict(database.execute("SELECT complexity, COUNT(*) FROM queue GROUP BY 1 ORDER BY MIN(level), 1"))
        condition = "WHERE complexity = :complexity" if complexity else ""
        database.row_factory = lambda _, row: dict(zip_longest(_DISPLAYED_VARIABLES, json.loads(row[0])))
        return counts, database.execute(
            f"SELECT shown FROM queue {condition} ORDER BY {_SORT_COLUMNS} LIMIT :limit OFFSET :offset",
            {"complexity": complexity, "limit": limit, "offset": offset},
        ).fetchall()


def rebuild_index(transaction: Transaction) -> None:
    """Recompute every row, after a write that may have replaced the predictions and the derived graph."""
    conditions, subjects = read_effective_conditions(transaction), transaction.journal.get_changed_subjects()
    if transaction.parent and subjects is not None and _is_index_current(transaction, conditions):
        # Reading each ticket's state again would take as long as training does.
        mark_open_tickets(transaction, set(iter_marked_tickets(transaction.parent)))
        update_open_tickets(transaction, subjects, conditions)
    else:
        update_open_tickets(transaction, None, conditions)
    _write_rows(transaction, None, conditions)


def apply_changes(transaction: Transaction, affected_subjects: Collection[Subject] | None) -> None:
    """Update the queue after the facts or predictions of `affected_subjects` changed. None means any subject."""
    conditions = read_effective_conditions(transaction)
    subjects = affected_subjects if _is_index_current(transaction, conditions) else None
    if (tickets := update_open_tickets(transaction, subjects, conditions)) is None or tickets:
        _write_rows(transaction, tickets, conditions)


def apply_changed_conditions(transaction: Transaction) -> None:
    """Update the queue after a collection's --closed-when changed."""
    apply_changes(transaction, ())


def _open_read_only(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True))


def _format_conditions(conditions: ClosedConditions) -> str:
    return json.dumps(sorted((collection or "", list(values)) for collection, values in conditions.items() if values))


def _is_index_current(generation: Generation, conditions: ClosedConditions) -> bool:
    """Return whether the index exists, and lists the tickets that are open under `conditions`."""
    if not (path := generation.get_index_path(TICKET_QUEUE_FILE)).exists():
        return False
    with _open_read_only(path) as database:
        has_table = database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'closed_when'").fetchone()
        stored_conditions = has_table and database.execute("SELECT conditions FROM closed_when").fetchone()[0]
    return bool(stored_conditions == _format_conditions(conditions))


def _write_rows(transaction: Generation, tickets: Collection[NamedNode] | None, conditions: ClosedConditions) -> None:
    """Recompute the rows of `tickets`, or with None the whole index."""
    path = transaction.get_index_path(TICKET_QUEUE_FILE)
    if tickets is None:
        path.unlink(missing_ok=True)
        if not transaction.has_fact(None, RDF.type, KG.Ticket):
            return
        path.parent.mkdir(exist_ok=True)
    else:  # older generations hard-link this file
        shutil.copyfile(path, path.with_suffix(".copy")).replace(path)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(_SCHEMA)
        if tickets is None:
            database.execute("INSERT INTO closed_when VALUES (?)", [_format_conditions(conditions)])
        database.executemany("DELETE FROM queue WHERE ticket = ?", [(ticket.value,) for ticket in tickets or ()])
        database.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?)", _query_rows(transaction, tickets or ()))


def _query_rows(generation: Generation, tickets: Collection[NamedNode]) -> Iterator[tuple[str | int | None, ...]]:
    """Run the named query unsorted, with the sort keys added to its projection, and restricted to any `tickets`."""
    query = (files("kgstore") / "queries" / "ticket-queue.rq").read_text(encoding="utf-8").partition("ORDER BY")[0]
    values = f"VALUES ?ticket {{ {' '.join(map(str, tickets))} }}" if tickets else ""
    projection = f"SELECT ?{' ?'.join(_DISPLAYED_VARIABLES)} ?level ?priorityRank ?urgency ?id {{ {values}"
    for solution in generation.run_select(re.sub("SELECT .* WHERE {", lambda _: projection, query, count=1)):
        *displayed, level, priority_rank, urgency, ticket_id = (term and term.value for term in solution)
        ticket, complexity, *_ = displayed
        level_rank, urgency_rank = (_LEVEL_RANKS.get(name, _LOWEST_LEVEL_RANK) for name in (level, urgency))
        sort_keys = level_rank, int(priority_rank), urgency_rank, ticket_id
        yield ticket, complexity or "unknown", *sort_keys, json.dumps(displayed)
