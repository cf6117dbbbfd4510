"""Stores and input files for the tests of the ticket tasks."""

import pytest

from kgstore import KGStore
from support.files import format_records_as_csv, write_file


@pytest.fixture(scope="session")
def ticket_store(tmp_path_factory, sample_data):
    """The sample tickets, with all three tasks completed. It is shared, so use `writable_store` to change it."""
    store = KGStore(tmp_path_factory.mktemp("tickets") / "store")
    store.load(sample_data / "tickets")
    store.complete("complexity", "template", "similar")
    return store


@pytest.fixture
def writable_store(ticket_store, tmp_path):
    """A private copy of `ticket_store`."""
    return KGStore(tmp_path / "writable-store").restore(ticket_store.path)


@pytest.fixture
def write_tickets(tmp_path):
    """A function that writes a list of dicts as a CSV file, and returns its path."""
    return lambda rows: write_file(tmp_path / "tickets.csv", format_records_as_csv(rows))
