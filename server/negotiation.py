"""HTTP content negotiation: selecting a format from Accept, and compression from Accept-Encoding.

A *format* is a short name such as "ttl". Each table maps it to its canonical media type, followed by the aliases that
clients use. The first format of a table is the default.
"""

import re
from functools import lru_cache

from werkzeug.datastructures import Accept
from werkzeug.http import parse_accept_header

SOLUTION_MEDIA_TYPES = {
    "json": ("application/sparql-results+json", "application/json"),
    "xml": ("application/sparql-results+xml", "application/xml", "text/xml"),
    "csv": ("text/csv",),
    "tsv": ("text/tab-separated-values",),
}
GRAPH_MEDIA_TYPES = {
    "ttl": ("text/turtle", "application/x-turtle", "application/turtle", "text/n3", "text/rdf+n3"),
    "nt": ("application/n-triples", "text/plain"),
    "rdf": ("application/rdf+xml", "application/xml", "text/xml"),
    "jsonld": ("application/ld+json", "application/json"),
    "nq": ("application/n-quads",),
    "trig": ("application/trig",),
}
DATASET_MEDIA_TYPES = {"nq": GRAPH_MEDIA_TYPES["nq"]} | GRAPH_MEDIA_TYPES
_QUALITY_PATTERN = re.compile(r";\s*+q\s*+=\s*+([0-9]+\.?[0-9]*|\.[0-9]+)", re.IGNORECASE)


def select_format(accept: str, media_types: dict[str, tuple[str, ...]], requested_format: str = "") -> str | None:
    """Return the key of `media_types` that the header `accept` prefers, or None if it accepts none.

    `requested_format` overrides the header if it is a key. Otherwise the highest q-value wins, then the more specific
    media range, then the order in `accept`, then the order in `media_types`.
    """
    if requested_format in media_types:
        return requested_format
    media_ranges = [
        (media_range.partition(";")[0].strip().lower(), quality)
        for media_range, quality in _parse_accept(accept.strip() or "*/*")
    ]

    def compute_preference(format_: str) -> tuple[float, int, int]:
        canonical_type, *aliases = media_types[format_]
        most_specific_first = ([canonical_type], aliases, [canonical_type.partition("/")[0] + "/*"], ["*/*", "*"])
        for generality, matching_ranges in enumerate(most_specific_first):
            for index, (media_range, quality) in enumerate(media_ranges):
                if media_range in matching_ranges:
                    return quality, -generality, -index
        return 0, 0, 0

    best_format = max(media_types, key=compute_preference)
    return best_format if compute_preference(best_format)[0] > 0 else None


@lru_cache(256)
def select_result_formats(accept: str, requested_format: str = "") -> tuple[str | None, str | None]:
    """Return the format for solutions (SELECT, ASK) and the format for a graph (CONSTRUCT, DESCRIBE).

    Both are needed, since only the worker parses the query. `requested_format` overrides the header `accept` for the
    query form that it suits, and is ignored if it is unknown.
    """
    # In its JSON mode, rdflib accepts only the solution format for every query form, but it can parse JSON-LD.
    graph_fallback = "jsonld" if select_format(accept, SOLUTION_MEDIA_TYPES) == "json" else None
    return (
        select_format(accept, SOLUTION_MEDIA_TYPES, requested_format),
        select_format(accept, GRAPH_MEDIA_TYPES, requested_format) or graph_fallback,
    )


def get_content_type(format_: str) -> str:
    """Return the Content-Type header for the solution or graph format `format_`."""
    media_type = (SOLUTION_MEDIA_TYPES.get(format_) or GRAPH_MEDIA_TYPES[format_])[0]
    return media_type + "; charset=utf-8" if media_type.startswith("text/") else media_type


@lru_cache(64)
def accepts_gzip(accept_encoding: str) -> bool:
    """Return whether the header `accept_encoding` allows gzip."""
    return _parse_accept(accept_encoding)["gzip"] > 0


def _parse_accept(header: str) -> Accept:
    """Normalise the q-values first: Werkzeug drops a range with `q=.2`, which Java's HTTP client sends."""
    return parse_accept_header(_QUALITY_PATTERN.sub(lambda match: f";q={min(float(match[1]), 1):f}", header))
