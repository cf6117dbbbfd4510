"""Running SPARQL for the CLI and the Python API, in a local pool of worker processes.

A separate process makes time and memory limits enforceable, and isolates the caller from a crash in Oxigraph. Later
queries reuse the worker, with its open store and models.
"""

import atexit
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from datetime import datetime
from functools import cache
from types import NoneType
from typing import Any, BinaryIO

lazy import pandas as pd
lazy import rdflib

from kgstore.jobs.context import get_worker_context
from kgstore.jobs.query import SOLUTION_FORMATS, QueryValues, read_values, write_results, write_spreadsheet_csv
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.sparql.named_queries import bind_parameters, resolve_resource_names
from kgstore.sparql.query import Query, may_predict
from kgstore.store import StoreDirectory
from kgstore.text.table_output import format_table, replace_control_characters
from kgstore.workers.pool import Limits, WorkerPool, WorkerRequest
from kgstore.workers.protocol import ReplyChunk
lazy from kgstore.jobs.update import UpdateResult, run_update
lazy from kgstore.predictions.outdated_models import retrain_outdated_models

_IDLE_TIMEOUT = 60  # seconds
_GRAPH_FORMAT_BY_SOLUTION_FORMAT = {"json": "jsonld", "xml": "rdf", "tsv": None}  # for CONSTRUCT and DESCRIBE


def run_sparql_job(
    directory: StoreDirectory,
    job: Callable[..., object],
    sparql: str,
    *arguments: object,
    bind: Mapping[str, object] | None = None,
    infer: bool = False,
    entail: bool = False,
    strict_dataset: bool = False,
    allow_service: Sequence[str] = (),
    timeout: float | None = None,
    memory: int | None = None,
) -> Generator[ReplyChunk]:
    """Run `job(context, query, *arguments)` on the store in `directory`, and yield its reply.

    `query` is built from `sparql` and the keyword arguments, which `KGStore.query` documents.
    """
    allowed_urls = (allow_service,) if isinstance(allow_service, str) else tuple(allow_service)
    query = Query(
        bind_parameters(sparql, resolve_resource_names(directory, sparql, bind or {})),
        infer,
        strict_dataset,
        allowed_urls,
        entail=entail,
    )
    if may_predict(sparql):
        retrain_outdated_models(directory)
    machine_memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20
    request = WorkerRequest(Limits(timeout, memory or machine_memory_mb // 2))
    return _get_pool(os.getpid()).stream_job(request, str(directory.path), job, query, *arguments)


def write_query_results(directory: StoreDirectory, sparql: str, format_: str, output: BinaryIO, **options: Any) -> None:
    """Write the results of `sparql` to `output`. `options` are the keyword arguments of `KGStore.query`.

    `format_` is "table", for a terminal, or a key of `SOLUTION_FORMATS` or `GRAPH_FORMATS`.
    """
    if format_ == "table":
        (reply,) = run_sparql_job(directory, read_values, sparql, True, **options)
        output.write(_format_values(reply.value).encode())
        return
    if format_ == "csv":
        chunks = run_sparql_job(directory, write_spreadsheet_csv, sparql, **options)
    else:
        solution_format = format_ if format_ in SOLUTION_FORMATS else None
        graph_format = _GRAPH_FORMAT_BY_SOLUTION_FORMAT.get(format_, format_)
        chunks = run_sparql_job(directory, write_results, sparql, solution_format, graph_format, **options)
    output.writelines(chunk.content for chunk in chunks)


def read_query_results(directory: StoreDirectory, sparql: str, **options: Any) -> bool | pd.DataFrame | rdflib.Graph:
    """Return the results of `sparql` as a bool (ASK), a DataFrame (SELECT) or an rdflib graph.

    `options` are the keyword arguments of `KGStore.query`.
    """
    (reply,) = run_sparql_job(directory, read_values, sparql, **options)
    values: QueryValues = reply.value
    if isinstance(values, bool):
        return values
    if isinstance(values, bytes):
        graph = rdflib.Graph()
        for prefix, namespace in PREFIXES.items():
            graph.bind(prefix, namespace)
        return graph.parse(data=values, format="nt")
    columns, rows = values
    return pd.DataFrame(
        {name: _build_column([row[index] for row in rows]) for index, name in enumerate(columns)}, range(len(rows))
    )


def apply_update(directory: StoreDirectory, sparql: str, **options: Any) -> UpdateResult:
    """Run the update `sparql`. `options` are the keyword arguments of `KGStore.update`."""
    (reply,) = run_sparql_job(directory, run_update, sparql, **options)
    result: UpdateResult = reply.value
    return result


def _build_column(values: list[Any]) -> pd.Series:
    """Return `values`, in which None is an unbound variable, with the dtype that all the bound ones share."""
    types = set(map(type, values))
    if types in ({int, NoneType}, {bool, NoneType}):  # the default dtypes would be float, which rounds, and object
        return pd.Series(pd.array(values))
    if types - {NoneType} == {datetime}:
        offsets = {value.utcoffset() for value in values if value}
        if len(offsets) > 1 and None not in offsets:  # such as those of summer and winter; a dtype has only one
            return pd.to_datetime(pd.Series(values, dtype=object), utc=True)
    return pd.Series(values)


def _format_values(values: QueryValues) -> str:
    if isinstance(values, bool):
        return "true\n" if values else "false\n"
    return replace_control_characters(values.decode()) if isinstance(values, bytes) else format_table(*values) + "\n"


@cache
def _get_pool(process_id: int) -> WorkerPool:
    """Return the pool of the process `process_id`. A forked child cannot use or close its parent's."""
    pool = WorkerPool(os.cpu_count() or 1, 10_000, get_worker_context, _IDLE_TIMEOUT)
    atexit.register(lambda: pool.close() if os.getpid() == process_id else None)
    return pool
