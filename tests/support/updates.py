"""SPARQL updates without a worker process, which would start again after every purge."""

import socket

from kgstore.jobs.context import WorkerContext
from kgstore.jobs.update import run_update
from kgstore.sparql.query import Query
from kgstore.workers.protocol import ReplyWriter


def apply_update(store, sparql):
    """Run the update `sparql` on `store` in this process."""
    context = WorkerContext(store.directory)
    with context.snapshot, socket.socket(socket.AF_UNIX) as channel:
        context.output = ReplyWriter(channel)  # an update writes nothing to it
        run_update(context, Query(sparql))
