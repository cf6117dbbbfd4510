"""Tickets from several time zones are ordered by their instants, not by their local times."""

from datetime import datetime

from kgstore.completion.tickets.history import sort_chronologically
from kgstore.completion.tickets.similar import Timeline
from kgstore.readers.ticket import Ticket


def build_ticket(ticket_id, time):
    return Ticket(ticket_id, created=datetime.fromisoformat(f"2024-03-04T{time}"))


# Oldest first. By local time, the order would be the reverse.
TICKETS = [
    build_ticket("tokyo", "17:00+09:00"),
    build_ticket("naive", "10:00"),
    build_ticket("new york", "08:00-05:00"),
]


def test_sorting_respects_time_zones():
    assert sort_chronologically(TICKETS[::-1]) == TICKETS


def test_timeline_position_respects_time_zones():
    timeline = Timeline(*Timeline.fit(TICKETS))
    assert timeline.find_position(build_ticket("sydney", "20:00+11:00"), default=3) == 1
