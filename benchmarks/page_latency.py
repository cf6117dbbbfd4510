"""Latency of a server's HTML pages, relative to a point query (a SPARQL lookup of one resource)."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlencode

from benchmarks.context import MAX_INDEXED_GROWTH, Baseline, BenchmarkContext
from benchmarks.servers import ServerClient, compute_median_ms
from kgstore.mapping.vocabulary import PREDICTIONS_GRAPH

REQUESTS_PER_PAGE = 8
_MAX_LATENCY_RATIO = 100  # to a point query
_IN_PREDICTIONS = f"GRAPH {PREDICTIONS_GRAPH} {{ %s }}"
_RESOURCE_PATTERNS = {
    "model": "?resource a kg:ProcessModel",
    "log": "?resource a kg:EventLog",
    "case": "?resource a kg:Case",
    "subject of a prediction": _IN_PREDICTIONS % "?prediction rdf:subject ?resource",
    "prediction": _IN_PREDICTIONS % "?resource a kg:Prediction",
    "rule": _IN_PREDICTIONS % "?resource a kg:Rule",
    "run": _IN_PREDICTIONS % "?resource a kg:Run",
}


def build_resource_url(iri: str, **parameters: object) -> str:
    """Return the relative URL of the page of `iri`, with additional query `parameters`."""
    return "/resource?" + urlencode({"iri": iri, **parameters})


def measure_pages(
    context: BenchmarkContext, server: ServerClient, extra_pages: Mapping[str, Sequence[str]] = {}
) -> None:
    """Record the first and the median latency of each page type in the store, and of `extra_pages` (URLs by name).

    Each request is for a different URL if the page type has enough of them.
    """
    iris_by_type = {
        name: server.select_resources(pattern, REQUESTS_PER_PAGE) for name, pattern in _RESOURCE_PATTERNS.items()
    }
    pages = {
        "home": ["/"],
        **{name: list(map(build_resource_url, iris)) for name, iris in iris_by_type.items()},
        "review queue": [f"/review?max={100 - 9 * index}" for index in range(REQUESTS_PER_PAGE)],
        "ticket queue": ["/tickets"] * len(server.select_resources("?resource a kg:Ticket", 1)),
        "modeller": ["/modeller?" + urlencode({"model": iri}) for iri in iris_by_type["model"]],
        **extra_pages,
    }
    resources = server.select_resources("?resource ?p ?o", 30)
    for name, urls in pages.items():
        if urls:
            first, *remaining = (server.get(urls[index % len(urls)]) for index in range(REQUESTS_PER_PAGE))
            baseline = Baseline("point query", server.measure_point_query(resources), _MAX_LATENCY_RATIO)
            context.record_result(
                name, "pages", compute_median_ms(remaining), baseline, unit="ms", max_growth=MAX_INDEXED_GROWTH
            )
            context.record_result(f"{name}, first visit", "pages", 1000 * first.seconds, baseline, unit="ms")
