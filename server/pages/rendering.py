"""Rendering of pages: the Jinja environment, the variables that every template gets, and the URL builders.

A link never has a resource's IRI as its target, since stored data could hold a `javascript:` IRI.
"""

import re
from typing import Any
from urllib.parse import quote, urlencode

from flask import Response, g, render_template, request, url_for
from jinja2 import Environment

from kgstore.errors import InputError
from kgstore.jobs.pages.formatting import format_elapsed_time, format_percent, format_timestamp
from kgstore.jobs.pages.page import Page
from kgstore.jobs.pages.prediction import find_decision_item
from kgstore.server.access import can_review
from kgstore.server.service import get_service, run_job
from kgstore.text.messages import format_count

_MAX_PAGE_NUMBER = 10_000_000
# A relative path that survives URL normalisation: no dot segments, no empty segments, and no characters to escape.
_SAFE_PATH = re.compile(r"(?:(?!\.\.?/)[^/?#%\\]+/)*(?!\.\.?$)[^/?#%\\]+")


def configure_templates(environment: Environment) -> None:
    """Add the filters and the URL builders to `environment`, and compile all templates before the first request."""
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters.update(
        format_count=format_count,
        format_elapsed_time=format_elapsed_time,
        format_number="{:,}".format,
        format_percent=format_percent,
        format_timestamp=format_timestamp,
    )
    environment.globals.update(
        build_current_path=build_current_path,
        build_current_url=build_current_url,
        build_resource_url=build_resource_url,
    )
    for name in environment.list_templates():
        environment.get_template(name)


def render_page(page: Page, status: int = 200, **extra_variables: object) -> Response:
    """Render the template of `page` with its variables and `extra_variables`.

    After a review, the query parameter `decided` names the new decision, which the page shows with an undo button.
    """
    decision_iri = request.args.get("decided") if status == 200 else None
    html = render_template(
        page.template,
        can_review=can_review(),
        accepts_writes=get_service().settings.write,
        new_decision=run_job(find_decision_item, decision_iri) if decision_iri else None,
        page_number=get_page_number() if status == 200 else 1,
        **page.variables,
        **extra_variables,
    )
    return Response(html, status, {"Cache-Control": "private, no-cache", "Vary": "Accept, Cookie"})


def get_page_number() -> int:
    """Return the current request's query parameter `page`, which counts from 1."""
    text = request.args.get("page", "1")
    if not (text.isdecimal() and len(text) < 9 and 1 <= int(text) <= _MAX_PAGE_NUMBER):
        raise InputError(f"The parameter 'page' must be an integer from 1 to {_MAX_PAGE_NUMBER:,}, not {text!r}.")
    return int(text)


def get_base_iri() -> str:
    """Return the prefix of the IRIs that the store mints. It is read once for each request."""
    if "base_iri" not in g:
        g.base_iri = get_service().dispatcher.get_manifest().base
    return g.base_iri


def build_resource_url(iri: str, **parameters: Any) -> str:
    """Return the URL of the page of `iri` with the query `parameters`: under /id/ if possible, else /resource?iri=."""
    relative_iri = iri.removeprefix(get_base_iri())
    if relative_iri != iri and _SAFE_PATH.fullmatch(relative_iri):
        return url_for("pages.show_minted_resource", rest=relative_iri, **parameters)
    return url_for("pages.show_resource", iri=iri, **parameters)


def build_current_url(**overrides: object) -> str:
    """Return the current page's URL with the query parameters `overrides`. A value of None removes a parameter."""
    return request.script_root + build_current_path(**overrides)


def build_current_path(**overrides: object) -> str:
    """Return `build_current_url` relative to the server's root. The parameters of a review notice are dropped."""
    parameters = {**request.args.to_dict(), "decided": None, "undone": None, **overrides}
    query_string = urlencode({name: value for name, value in parameters.items() if value is not None})
    return quote(request.path) + (f"?{query_string}" if query_string else "")
