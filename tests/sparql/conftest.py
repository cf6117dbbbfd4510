"""Fixtures that run SPARQL jobs in the test's own process."""

import io
from contextlib import ExitStack

import pytest

from kgstore.jobs.context import WorkerContext
from kgstore.jobs.update import run_update
from kgstore.sparql.query import Query, evaluate_query
from kgstore.store import StoreDirectory


class JobOutput(io.BytesIO):
    deferred_error = None


class SparqlClient:
    """Runs queries and updates on the current generation of the store in `directory`."""

    def __init__(self, directory):
        self.directory = directory
        self._open_context()

    def _open_context(self):
        self.context = WorkerContext(self.directory)
        self.context.output = JobOutput()

    def update(self, text, **options):
        result = run_update(self.context, Query(text, **options))
        self.context.snapshot.close()
        self._open_context()
        return result

    def select(self, text, **options):
        """Return the sorted rows, each as its values separated by spaces."""
        with evaluate_query(self.context, Query(text, **options)) as solutions:
            return sorted(" ".join(term.value if term else "-" for term in row) for row in solutions)

    def add_reserved_quads(self, quads):
        with self.directory.open_transaction("complete") as transaction:
            transaction.insert_quads(quads)
        self.context.snapshot.close()
        self._open_context()


@pytest.fixture
def client(tmp_path):
    with ExitStack() as resources:
        directory = resources.enter_context(StoreDirectory.open_or_create(tmp_path / "store"))
        with directory.open_transaction("update"):
            pass
        client = SparqlClient(directory)
        resources.callback(lambda: client.context.snapshot.close())
        yield client
