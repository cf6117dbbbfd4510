"""Evaluation of a SPARQL query: selects its dataset, applies the network guard, and provides the `kgf:` functions."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from pyoxigraph import DefaultGraph, QueryBoolean, QuerySolutions, QueryTriples

from kgstore.errors import InputError, RemoteError
from kgstore.mapping.iris import parse_iri
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.sparql.dataset import DatasetRequest, build_dataset
from kgstore.sparql.functions import QueryContext, build_custom_aggregates, build_custom_functions
from kgstore.sparql.guard import check_remote_calls
from kgstore.sparql.rewriting import (
    REPLACEMENT_FUNCTION,
    QueryOutline,
    apply_insertions,
    build_outline,
    exclude_graphs,
    translate_replacement,
)
from kgstore.sparql.syntax import (
    UPDATE_KEYWORDS,
    check_nesting_depth,
    find_query_error,
    get_first_keyword,
    normalize_spelling,
)
from kgstore.store import Generation
lazy from kgstore.sparql.diagnosis import diagnose_syntax_error

type QueryResults = QuerySolutions | QueryBoolean | QueryTriples

_VOLATILE_PATTERN = re.compile(r"(?:rand|now|uuid|bnode)\s*+[(#]|service\s*+(?:silent\s*+)?<")


class Query(NamedTuple):
    """The text of a query or update, and the options of its evaluation."""

    text: str
    infer: bool = False  # add the confidently predicted triples (`INFERRED_GRAPH`) to the default graph
    strict_dataset: bool = False  # exclude the user's named graphs from the default graph
    allow_service: Sequence[str] = ()  # the URLs that SERVICE and LOAD may call
    default_graphs: Sequence[str] = ()  # IRIs that override the query's FROM
    named_graphs: Sequence[str] = ()  # IRIs that override the query's FROM NAMED
    base_iri: str | None = None  # for relative IRIs; None means the store's base IRI
    entail: bool = False  # add the entailed triples (`ENTAILED_GRAPH`) to the default graph


def may_predict(sparql: str) -> bool:
    """Return whether `sparql` may call a `kgf:` function, by the built-in prefix or by the namespace IRI."""
    return "kgf:" in sparql or "urn:kgstore:function" in sparql


def is_volatile(sparql: str) -> bool:
    """Return whether the result of `sparql` may depend on the time, randomness or a remote service. True if unsure."""
    return _VOLATILE_PATTERN.search(sparql.lower()) is not None


@contextmanager
def evaluate_query(
    context: QueryContext, query: Query, generation: Generation | None = None, request: DatasetRequest | None = None
) -> Iterator[QueryResults]:
    """Evaluate `query`, and yield its results.

    The results are lazy, so read them inside the block, where Oxigraph's exceptions are converted to `KgstoreError`.
    `generation` overrides `context.snapshot` as the data, and `request` overrides the graphs that `query` selects.
    """
    generation = generation or context.snapshot
    base_iri = query.base_iri or generation.manifest.base
    query, has_remote_call = query._replace(text=normalize_spelling(query.text)), False
    try:
        check_nesting_depth(query.text)
        outline = build_outline(query.text, base_iri)
        request = request or _build_request(query, outline)
        dataset = build_dataset(generation, request._replace(infer=query.infer, entail=query.entail), outline)
        filters = exclude_graphs(outline.graph_patterns, dataset.hidden_graphs) if dataset.hidden_graphs else ()
        text = apply_insertions(query.text, [*outline.replacement_insertions, *filters])
        has_remote_call = check_remote_calls(text, query.allow_service, base_iri)
        functions = build_custom_functions(context, query.entail) if may_predict(query.text) else {}
        yield dataset.database.query(
            text,
            base_iri=base_iri,
            prefixes=PREFIXES,
            default_graph=dataset.default_graphs,
            named_graphs=dataset.named_graphs,
            custom_functions=functions | {REPLACEMENT_FUNCTION: translate_replacement},
            custom_aggregate_functions=build_custom_aggregates(context.output),
        )
    except SyntaxError as error:
        if has_remote_call and not find_query_error(query.text, base_iri):
            raise RemoteError(f"The response of the remote service cannot be parsed: {error}") from None
        raise _diagnose_query(query.text, base_iri) from None
    except (RuntimeError, ValueError, OSError) as error:
        if has_remote_call:
            raise RemoteError(f"The remote service failed: {error}") from None
        if isinstance(error, OSError):
            raise
        raise InputError(f"The query cannot be run: {error}") from None
    if context.output.deferred_error:
        raise context.output.deferred_error


def _build_request(query: Query, outline: QueryOutline) -> DatasetRequest:
    if query.default_graphs or query.named_graphs:
        return DatasetRequest([*map(parse_iri, query.default_graphs)], [*map(parse_iri, query.named_graphs)])
    if outline.default_graphs or outline.named_graphs:
        return DatasetRequest(outline.default_graphs, outline.named_graphs)
    return DatasetRequest([DefaultGraph()] if query.strict_dataset else None)


def _diagnose_query(sparql: str, base_iri: str) -> InputError:
    """Explain why `sparql` is not a query: it is empty, is an update, or has a syntax error."""
    if not sparql.strip():
        return InputError("The query is empty.")
    if get_first_keyword(sparql) in UPDATE_KEYWORDS:
        return InputError(
            "This is an update, not a query. Run it with 'kgstore update', or POST it as the parameter 'update'."
        )
    return diagnose_syntax_error(sparql, base_iri, find_query_error)
