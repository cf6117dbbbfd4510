"""The jobs of the SPARQL console: a preview of a query's results, and all results as an Excel workbook."""

from collections.abc import Iterable, Iterator
from itertools import islice
from time import perf_counter

from pyoxigraph import BlankNode, QueryTriples

from kgstore.errors import InputError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.pages.display_names import get_name_resolver
from kgstore.jobs.query import tabulate_results
from kgstore.sparql.query import Query, evaluate_query
from kgstore.text.table_output import write_xlsx

_MAX_PREVIEW_ROWS = 200
_MAX_SHEET_ROWS = 1_048_575  # Excel's limit, less the header row


def preview_query(context: WorkerContext, query: Query) -> dict[str, object]:
    """Run `query`, and return its first rows as display names, for the console's template."""
    start_time, names = perf_counter(), get_name_resolver(context)
    with evaluate_query(context, query) as results:
        columns, rows = tabulate_results(results)
        first_rows = [list(row) for row in islice(rows, _MAX_PREVIEW_ROWS + 1)]
    return {
        "seconds": perf_counter() - start_time,
        "columns": columns,
        "rows": [
            [None if term is None else names.get_name(term) for term in row] for row in first_rows[:_MAX_PREVIEW_ROWS]
        ],
        "is_truncated": len(first_rows) > _MAX_PREVIEW_ROWS,
        "download_formats": ("ttl", "nt", "jsonld") if isinstance(results, QueryTriples) else ("json", "xml"),
    }


def write_workbook(context: WorkerContext, query: Query) -> None:
    """Write the results of `query` to `context.output` as XLSX.

    Every cell is text, so that a spreadsheet program evaluates no formula and converts no id to a date.
    """
    with evaluate_query(context, query) as results:
        columns, rows = tabulate_results(results)
        write_xlsx(context.output, columns, _iter_text_rows(rows))  # type: ignore[arg-type]


def _iter_text_rows(rows: Iterable[Iterable[object]]) -> Iterator[list[object]]:
    for index, row in enumerate(rows):
        if index == _MAX_SHEET_ROWS:
            raise InputError(f"A sheet holds at most {_MAX_SHEET_ROWS:,} rows. Download the results as CSV.")
        yield [
            term and (str(term) if isinstance(term, BlankNode) else getattr(term, "value", str(term))) for term in row
        ]
