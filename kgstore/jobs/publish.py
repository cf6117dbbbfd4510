"""Publishing a store's facts to one graph of another server, by the SPARQL 1.1 Graph Store HTTP Protocol."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import closing

from pyoxigraph import RdfFormat, Triple

from kgstore.errors import InputError, RemoteError
from kgstore.jobs.remote_graph import RejectedRequestError, RemoteGraph
from kgstore.mapping.vocabulary import PREDICTIONS_GRAPH
from kgstore.readers.rdf_writer import write_rdf
from kgstore.store import Generation
from kgstore.text.messages import format_count

logger = logging.getLogger(__name__)


def publish_facts(
    generation: Generation, url: str, graph: str | None, include_predictions: bool, replace: bool, token: str | None
) -> int:
    """Send the facts of `generation` to `graph` at `url` in one PUT request, and return the number of triples.

    `graph` is an IRI, "default", or None if `url` names the graph. A graph that is not empty is overwritten only with
    `replace`. `token` is a bearer token. `include_predictions` adds the resources that describe predictions, but never
    the predicted triples themselves, which in a single graph could not be distinguished from facts.
    """
    triple_count = 0

    def iter_triples() -> Iterator[Triple]:
        nonlocal triple_count
        for graph_name in generation.fact_graphs + ([PREDICTIONS_GRAPH] if include_predictions else []):
            for quad in generation.rdf.quads_for_pattern(None, None, None, graph_name):
                triple_count += 1
                yield quad.triple

    # A file gives the request a Content-Length, so the server cannot mistake a truncated body for the whole graph.
    with closing(RemoteGraph(url, graph, token)) as remote_graph, tempfile.TemporaryFile() as body:
        _check_target(remote_graph, replace)
        if notice := write_rdf(iter_triples(), body, RdfFormat.N_TRIPLES, keep_direction=False):
            logger.warning(notice)
        try:
            remote_graph.put_content(body)
        except RejectedRequestError as error:
            raise RemoteError(f"{error}\nThe target graph is unchanged.") from None
        except RemoteError as error:
            raise RemoteError(f"{error}\n{_describe_damage(remote_graph, triple_count, replace)}") from None
    return triple_count


def _check_target(remote_graph: RemoteGraph, replace: bool) -> None:
    """Raise unless the server responds with RDF, which a login page does not, and the graph may be written."""
    try:
        has_triples = remote_graph.count_triples(limit=1) > 0
    except RemoteError as error:
        if replace and isinstance(error, RejectedRequestError):
            return  # the account may have only the right to write
        raise RemoteError(f"{error}\nNothing was sent, so the target graph is unchanged.") from None
    if has_triples and not replace:
        raise InputError("The target graph is not empty. Add --replace to overwrite it, or name another --graph.")


def _describe_damage(remote_graph: RemoteGraph, sent_count: int, replace: bool) -> str:
    """Describe the graph after a failed PUT, which is not atomic on every server."""
    try:
        stored_count = remote_graph.count_triples()
    except RemoteError:
        state = "The target graph cannot be read, so its state is unknown: it may be empty or partly written."
    else:
        state = (
            f"The server now returns {format_count(stored_count, 'triple')} for the target graph, and {sent_count:,} "
            f"were to be published. The graph {'may be partly written' if stored_count else 'is empty'}."
        )
    loss = " Its previous content may be lost." if replace else ""
    return f"{state}{loss} Fix the cause, and publish again with --replace."
