"""Jobs that run a SPARQL query and return its results in a standard format, as Python values, or as spreadsheet CSV."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any

from pyoxigraph import (
    BlankNode,
    Literal,
    NamedNode,
    Quad,
    QueryBoolean,
    QueryResultsFormat,
    QueryTriples,
    RdfFormat,
    Triple,
)

from kgstore.errors import NotAcceptableError
from kgstore.jobs.context import WorkerContext
from kgstore.mapping.vocabulary import PREFIXES, XSD
from kgstore.readers.rdf_writer import strip_directions, write_rdf, write_solutions
from kgstore.sparql.numeric import DURATION_DATATYPES, parse_duration
from kgstore.sparql.query import Query, QueryResults, evaluate_query
from kgstore.text.table_output import write_csv

# A bool for ASK, N-Triples for CONSTRUCT and DESCRIBE, and the column names and rows for SELECT.
type QueryValues = bool | bytes | tuple[list[str], list[list[object]]]
type _Converters = Mapping[NamedNode, Callable[[str], object]]  # by datatype; each takes a literal's lexical form

# Both are keyed by the name that users give, with the default first.
SOLUTION_FORMATS = {
    "json": QueryResultsFormat.JSON,
    "xml": QueryResultsFormat.XML,
    "csv": QueryResultsFormat.CSV,
    "tsv": QueryResultsFormat.TSV,
}
GRAPH_FORMATS = {
    "ttl": RdfFormat.TURTLE,
    "nt": RdfFormat.N_TRIPLES,
    "rdf": RdfFormat.RDF_XML,
    "jsonld": RdfFormat.JSON_LD,
    "nq": RdfFormat.N_QUADS,
    "trig": RdfFormat.TRIG,
}

_NUMBER_CONVERTERS: _Converters = {XSD.integer: int, XSD.decimal: float, XSD.double: float, XSD.float: float}
_DISPLAY_CONVERTERS: _Converters = {
    **_NUMBER_CONVERTERS,
    XSD.boolean: {"true": True, "false": False}.__getitem__,
    XSD.dateTime: datetime.fromisoformat,
}
_PYTHON_CONVERTERS: _Converters = {
    **_DISPLAY_CONVERTERS,
    XSD.date: lambda text: datetime.fromisoformat(text[: len("YYYY-MM-DD")]),  # a date can end with a UTC offset
    **dict.fromkeys(DURATION_DATATYPES, parse_duration),
}


def write_results(context: WorkerContext, query: Query, solution_format: str | None, graph_format: str | None) -> None:
    """Write the results of `query`, in `solution_format` for SELECT and ASK and in `graph_format` otherwise.

    The formats are keys of `SOLUTION_FORMATS` and `GRAPH_FORMATS`. None means that the caller accepts no such format.
    The caller learns which one was used from `ReplyChunk.value`.
    """
    with evaluate_query(context, query) as results:
        if isinstance(results, QueryTriples):
            write_graph(context, results, graph_format)
        elif solution_format is None:
            raise NotAcceptableError(f"SELECT and ASK results need one of: {_describe_formats(SOLUTION_FORMATS)}.")
        else:
            context.output.format_name = solution_format
            write_solutions(results, context.output, SOLUTION_FORMATS[solution_format])


def write_graph(context: WorkerContext, triples: Iterable[Triple] | Iterable[Quad], format_: str | None) -> None:
    """Write `triples` to the job's output in `format_`, a key of `GRAPH_FORMATS`. None raises `NotAcceptableError`."""
    if format_ is None:
        raise NotAcceptableError(f"A graph needs one of these formats: {_describe_formats(GRAPH_FORMATS)}.")
    context.output.format_name = format_
    prefixes = PREFIXES if format_ == "ttl" and not isinstance(triples, QueryTriples) else None
    write_rdf(triples, context.output, GRAPH_FORMATS[format_], prefixes, keep_direction=False)


def read_values(context: WorkerContext, query: Query, for_display: bool = False) -> QueryValues:
    """Return the results of `query` as picklable values.

    Numbers, booleans, times and durations get their Python types. `for_display` leaves dates and durations as text.
    """
    with evaluate_query(context, query) as results:
        if isinstance(results, QueryBoolean):
            return bool(results)
        if isinstance(results, QueryTriples):
            return strip_directions(results.serialize(format=RdfFormat.N_TRIPLES) or b"")  # for rdflib
        columns, rows = _convert_results(results, _DISPLAY_CONVERTERS if for_display else _PYTHON_CONVERTERS)
        return columns, list(rows)


def write_spreadsheet_csv(context: WorkerContext, query: Query) -> None:
    """Write the results of `query` as CSV in which, unlike in SPARQL's CSV format, no text can act as a formula."""
    with evaluate_query(context, query) as results:
        converters = dict.fromkeys(_NUMBER_CONVERTERS, _parse_verbatim_number)
        write_csv(context.output, *_convert_results(results, converters))  # type: ignore[arg-type]


def tabulate_results(results: QueryResults) -> tuple[list[str], Iterator[Any]]:
    """Return column names and rows for the `results` of any query form. A row is an iterable of terms or None."""
    if isinstance(results, QueryBoolean):
        return ["answer"], iter([[Literal(bool(results))]])
    if isinstance(results, QueryTriples):
        return ["subject", "predicate", "object"], results
    return [variable.value for variable in results.variables], results


class _VerbatimNumber(float):
    """A number that prints as its lexical form. It is not a `str`, so `write_csv` does not escape its minus sign."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _parse_verbatim_number(text: str) -> _VerbatimNumber | str:
    number = _VerbatimNumber(text)
    number.text = text
    return number if math.isfinite(number) else text


def _convert_results(results: QueryResults, converters: _Converters) -> tuple[list[str], Iterator[list[object]]]:
    columns, rows = tabulate_results(results)
    return columns, ([_convert_term(term, converters) for term in row] for row in rows)


def _convert_term(term: Any, converters: _Converters) -> object:
    """Convert a literal with its datatype's converter, and any other `term` to a string. None (unbound) stays None."""
    term_type = type(term)  # faster than `isinstance`, and this runs for every cell
    if term_type is Literal and (convert := converters.get(term.datatype)):
        try:
            return convert(term.value)
        except ValueError, KeyError, OverflowError:  # RDF allows ill-typed literals
            return term.value
    if term_type is NamedNode or term_type is Literal:
        return term.value
    return None if term is None else str(term) if term_type is BlankNode else f"<<( {term} )>>"


def _describe_formats(formats: Mapping[str, QueryResultsFormat | RdfFormat]) -> str:
    return ", ".join(f"{name} ({format_.media_type.partition(';')[0]})" for name, format_ in formats.items())
