"""Entity tags and conditional requests (RFC 9110, section 13).

An ETag has two parts: the tag of the generation that was read, and the cache key of the response.
"""

from collections.abc import Container
from wsgiref.types import WSGIEnvironment

from werkzeug.http import parse_etags

from kgstore.jobs.dispatcher import Job
from kgstore.jobs.preconditions import ANY_TAG, GENERATION_TAG_LENGTH, Precondition, run_conditionally
from kgstore.server.service import Service, get_disconnect_check


def format_etag(generation_token: str, key: str) -> str:
    """Return the ETag, without quotes, of the response `key` for the generation `generation_token`."""
    return f"{generation_token[:GENERATION_TAG_LENGTH]}-{key}"


def has_conditions(environ: WSGIEnvironment) -> bool:
    """Return whether the request `environ` has If-Match or If-None-Match."""
    return "HTTP_IF_MATCH" in environ or "HTTP_IF_NONE_MATCH" in environ


def matches_etag(header: str, etag: str) -> bool:
    """Return whether the value `header` of If-Match or If-None-Match is "*" or lists `etag`."""
    return parse_etags(header).contains_weak(etag)


def run_write_job[*Args, Result](
    service: Service,
    environ: WSGIEnvironment,
    job: Job[*Args, Result],
    *arguments: *Args,
    graph_name: str | None = None,
    keys: Container[str] | None = None,
) -> Result:
    """Run the write `job` if the conditions of the request `environ` hold for `graph_name`, or for the whole dataset.

    `keys` are the cache keys of the target's representations. With None, the ETag of any response is accepted.
    """
    is_abandoned = get_disconnect_check(environ)
    if not has_conditions(environ):
        return service.dispatcher.run_job(is_abandoned, job, *arguments, is_write=True)
    precondition = Precondition(
        graph_name,
        _parse_generation_tags(environ.get("HTTP_IF_MATCH"), keys),
        _parse_generation_tags(environ.get("HTTP_IF_NONE_MATCH"), keys),
    )
    return service.dispatcher.run_job(is_abandoned, run_conditionally, precondition, job, arguments, is_write=True)


def _parse_generation_tags(header: str | None, keys: Container[str] | None) -> frozenset[str] | None:
    """Weak tags are accepted too, because a proxy that compresses a response weakens its ETag."""
    if header is None:
        return None
    etags = parse_etags(header)
    parts = (etag.partition("-") for etag in etags.as_set(include_weak=True))
    return frozenset([ANY_TAG] if etags.star_tag else (tag for tag, _, key in parts if keys is None or key in keys))
