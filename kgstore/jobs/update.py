"""The job that runs a SPARQL update."""

from typing import NamedTuple

from kgstore.jobs.context import WorkerContext
from kgstore.sparql.query import Query
from kgstore.sparql.update import UpdateExecutor, split_operations
from kgstore.sparql.writer import open_writer


class UpdateResult(NamedTuple):
    """The numbers of triples that an update added and removed. A triple counts once for each graph."""

    inserted_count: int
    deleted_count: int


def run_update(context: WorkerContext, update: Query) -> UpdateResult:
    """Execute the operations of `update` in order, as one atomic write: if one fails, the store is unchanged."""
    base_iri = update.base_iri or context.snapshot.manifest.base
    operations = split_operations(update.text, base_iri)
    with open_writer(context.directory, "a SPARQL update") as writer:
        executor = UpdateExecutor(context, writer, update._replace(base_iri=base_iri))
        for operation in operations:
            executor.execute_operation(operation)
    return UpdateResult(writer.inserted_count, writer.deleted_count)
