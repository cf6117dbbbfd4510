"""The page of a service-desk ticket, and the queue of open tickets.

A ticket's *triage* is its predicted complexity, its likely resolution templates, and similar past tickets.
"""

from itertools import pairwise
from typing import NamedTuple

from pyoxigraph import NamedNode

from kgstore.errors import InputError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.display_names import DisplayName, get_name_resolver
from kgstore.jobs.pages.page import PAGE_SIZE, Page, ResourceContext
from kgstore.jobs.triage import get_triager
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.ticket_queue import read_queue
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.model_store import find_card
lazy from kgstore.completion.tickets.criteria import MatchRecord


class _Answer(NamedTuple):
    """What the facts and the decisions say about a ticket's complexity or template."""

    value: DisplayName | None
    verdict: str | None  # of the decision that asserts `value`; None if a source states it
    rejected_names: list[str]


def build_ticket_page(context: ResourceContext) -> Page:
    """Build the page of the ticket `context.resource`, with a triage that is computed for this request."""
    try:
        triage = get_triager(context.worker).triage_stored_ticket(context.resource.value)
    except InputError:  # the ticket has no text
        return Page("resource.html", {})
    return Page(
        "ticket.html",
        {
            "triage": triage,
            "text_spans": _split_at_matches(triage["criteria"]["text"], triage["criteria"]["matches"]),
            "answers": {
                "complexity": _read_answer(context, KG.complexity),
                "template": _read_answer(context, KG.template),
            },
        },
    )


def _read_answer(context: ResourceContext, predicate: NamedNode) -> _Answer:
    generation, get_name = context.worker.snapshot, context.names.get_name
    value = generation.get_fact_value(context.resource, predicate)
    decisions = StoredDecisions(generation).find_in_slot(context.resource, predicate)
    return _Answer(
        value and get_name(value),
        next((decision.verdict.value for decision in reversed(decisions) if decision.asserts_fact), None),
        [get_name(term).text for term in dict.fromkeys(decision.rejected_value for decision in decisions) if term],
    )


def _split_at_matches(text: str, matches: list[MatchRecord]) -> list[tuple[str, list[str]]]:
    """Split `text` into spans, each with the categories of the lexicon `matches` that cover it. Matches may overlap."""
    boundaries = sorted({0, len(text), *(offset for match in matches for offset in (match["start"], match["end"]))})
    index_by_boundary = {boundary: index for index, boundary in enumerate(boundaries)}
    spans: list[tuple[str, list[str]]] = [(text[start:end], []) for start, end in pairwise(boundaries)]
    for match in matches:
        for _, categories in spans[index_by_boundary[match["start"]] : index_by_boundary[match["end"]]]:
            categories.append(match["category"])
    return spans


def build_ticket_queue_page(context: WorkerContext, complexity: str | None, page_number: int) -> Page:
    """Build page `page_number` of the open tickets with `complexity` (None for all), the most complex first."""
    snapshot, names = context.snapshot, get_name_resolver(context)
    ticket_counts, rows = read_queue(snapshot, complexity, (page_number - 1) * PAGE_SIZE, PAGE_SIZE + 1)
    return Page(
        "ticket_queue.html",
        {
            "has_tickets": snapshot.has_fact(None, RDF.type, KG.Ticket),
            "model_card": find_card(snapshot, "complexity"),
            "ticket_counts": dict([(None, sum(ticket_counts.values())), *ticket_counts.items()]),
            "selected_complexity": complexity,
            "rows": [{**row, "name": names.get_name(NamedNode(row["ticket"]))} for row in rows[:PAGE_SIZE]],
            "has_next_page": len(rows) > PAGE_SIZE,
        },
    )
