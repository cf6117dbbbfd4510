"""The routes of the HTML pages. Each view parses its parameters, runs the page's job, and renders the result."""

import re
from urllib.parse import urlencode

from flask import Blueprint, request
from werkzeug.exceptions import HTTPException, NotFound
from werkzeug.wrappers import Response

from kgstore.errors import InputError, KgstoreError, NotFoundError
from kgstore.jobs.arguments import validate_review
from kgstore.jobs.pages.console import preview_query, write_workbook
from kgstore.jobs.pages.home import build_home_page
from kgstore.jobs.pages.modeller.page import build_modeller_page, export_document
from kgstore.jobs.pages.page import Page
from kgstore.jobs.pages.prediction import build_decisions_page, build_review_queue_page
from kgstore.jobs.pages.resource import build_collection_page, build_resource_page, write_description
from kgstore.jobs.pages.search import build_search_page
from kgstore.jobs.pages.ticket import build_ticket_queue_page
from kgstore.jobs.query import write_spreadsheet_csv
from kgstore.jobs.review import apply_review_action
from kgstore.server.access import redirect_within_server, require_write_access
from kgstore.server.error_handlers import RequestError, build_error_response, get_status_code
from kgstore.server.negotiation import GRAPH_MEDIA_TYPES, select_format
from kgstore.server.pages.rendering import get_base_iri, get_page_number, render_page
from kgstore.server.parameters import MAX_FORM_BYTES, parse_flag, read_form
from kgstore.server.responses import RawResponse, build_cached_response, build_streamed_response
from kgstore.server.service import get_service, run_job
from kgstore.sparql.named_queries import load_named_queries
from kgstore.sparql.query import Query, may_predict
from kgstore.store.tokens import Role

blueprint = Blueprint("pages", __name__)

_RESOURCE_MEDIA_TYPES = {"html": ("text/html", "application/xhtml+xml"), **GRAPH_MEDIA_TYPES}
# For each download format of the console, the job that writes it and its Content-Type.
_DOWNLOAD_FORMATS = {
    "csv": (write_spreadsheet_csv, "text/csv; charset=utf-8"),
    "xlsx": (write_workbook, "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
}
_MAX_SEARCH_LENGTH = 500


@blueprint.app_errorhandler(NotFound)  # an unknown URL belongs to no blueprint
@blueprint.errorhandler(KgstoreError)
@blueprint.errorhandler(HTTPException)
def _render_error(error: RequestError) -> Response:
    if "text/html" not in request.headers.get("Accept", "") or request.path.startswith("/api/"):
        return build_error_response(error, request.environ)
    status = get_status_code(error)
    message = error.description if isinstance(error, HTTPException) else str(error)
    # Status 401 would make the browser prompt for a password, but the page links to the sign-in form instead.
    return render_page(Page("error.html", {"message": message, "status": status}), 403 if status == 401 else status)


@blueprint.get("/")
def show_home() -> Response:
    """Show what the store holds, and the state of each task."""
    return render_page(run_job(build_home_page))


@blueprint.get("/id/<path:rest>")
def show_minted_resource(rest: str) -> Response | RawResponse:
    """Show the resource whose IRI is the store's base IRI followed by `rest`."""
    return _dereference_iri(get_base_iri() + rest)


@blueprint.get("/resource")
def show_resource() -> Response | RawResponse:
    """Show the resource that the parameter `iri` names."""
    if not (iri := request.args.get("iri")):
        raise InputError("Name the resource with the parameter 'iri'.")
    return _dereference_iri(iri)


def _dereference_iri(iri: str) -> Response | RawResponse:
    """Respond with the page of `iri` or with its RDF description, by content negotiation."""
    format_ = select_format(request.headers.get("Accept", ""), _RESOURCE_MEDIA_TYPES, request.args.get("format", ""))
    if format_ != "html":
        return build_cached_response(get_service(), request.environ, write_description, iri, format_)
    return render_page(run_job(build_resource_page, iri, request.args.to_dict(), get_page_number(), uses_models=True))


@blueprint.get("/collection")
def show_collection() -> Response:
    """List the members of the collection `name`."""
    return render_page(run_job(build_collection_page, request.args.get("name", ""), get_page_number()))


@blueprint.get("/search")
def show_search_results() -> Response:
    """List the resources whose label or id matches the parameter `q`."""
    query = request.args.get("q", "")[:_MAX_SEARCH_LENGTH]
    return render_page(run_job(build_search_page, query, get_page_number()), query=query)


@blueprint.get("/tickets")
def show_ticket_queue() -> Response:
    """List the open tickets, optionally those of one `complexity`."""
    return render_page(run_job(build_ticket_queue_page, request.args.get("complexity") or None, get_page_number()))


@blueprint.get("/review")
def show_review_queue() -> Response:
    """List the predictions of `task` that await a decision, with a confidence from `min` to `max` percent."""
    task = request.args.get("task") or None
    min_percent, max_percent = _get_percent_parameter("min", 0), _get_percent_parameter("max", 100)
    page = run_job(build_review_queue_page, task, min_percent / 100, max_percent / 100, get_page_number())
    return render_page(page, selected_task=task, min_percent=min_percent, max_percent=max_percent)


def _get_percent_parameter(name: str, default: int) -> int:
    text = request.args.get(name) or str(default)
    if not re.fullmatch("100|[0-9]{1,2}", text):
        raise InputError(f"The parameter {name!r} must be an integer from 0 to 100, not {text!r}.")
    return int(text)


@blueprint.get("/review/decisions")
def show_decisions() -> Response:
    """List the reviewers' decisions, the newest first."""
    return render_page(run_job(build_decisions_page, get_page_number()))


@blueprint.post("/review")
def submit_review() -> Response:
    """Apply a review form's `action`, and redirect to its `next` with the parameter that shows the notice."""
    token_name = require_write_access(Role.REVIEW)
    form = read_form(MAX_FORM_BYTES)
    action, iris = form.get("action", ""), [form.get("iri", "")]
    validate_review(action, iris)
    value, property_ = form.get("value", ""), form.get("property")
    may_replace = False  # a page offers to set a property only while it has no value
    decisions = run_job(apply_review_action, action, iris, value, property_, token_name, may_replace, is_write=True)
    path, _, fragment = form.get("next", "").partition("#")
    notice = urlencode({"undone": 1} if action == "undo" else {"decided": decisions[0]["decision"]})
    return redirect_within_server(f"{path}{'&' if '?' in path else '?'}{notice}{'#' if fragment else ''}{fragment}")


@blueprint.get("/account")
def show_sign_in_form() -> Response:
    """Show the form that asks for a token."""
    return render_page(Page("sign_in.html", {"next_path": request.args.get("next", "/")}))


@blueprint.get("/console")
def show_console() -> Response:
    """Show the SPARQL editor, with the results of the parameter `query` or of the named query `name`."""
    named_queries = load_named_queries()
    if (name := request.args.get("name")) and name not in named_queries:
        raise NotFoundError(f"There is no query {name!r}. The named queries are: {', '.join(named_queries)}.")
    query = _build_query(named_queries[name].text if name else request.args.get("query", ""))
    page = Page(
        "console.html",
        {"named_queries": named_queries, "query": query.text, "infer": query.infer, "entail": query.entail},
    )
    if not name and "query" not in request.args:
        return render_page(page)
    try:
        preview = run_job(preview_query, query, uses_models=may_predict(query.text))
    except KgstoreError as error:
        message, _, excerpt = str(error).partition("\n")  # a syntax error continues with its line and a caret
        return render_page(page, get_status_code(error), error_message=message, error_excerpt=excerpt)
    return render_page(page, preview=preview)


@blueprint.get("/console/results.<any(csv, xlsx):format_>")
def download_results(format_: str) -> RawResponse:
    """Send all results of the parameter `query` as a file in `format_`."""
    (job, content_type), query = _DOWNLOAD_FORMATS[format_], _build_query(request.args.get("query", ""))
    headers = [("Content-Type", content_type), ("Content-Disposition", f"attachment; filename=results.{format_}")]
    return build_streamed_response(headers, job, query, uses_models=may_predict(query.text))


def _build_query(text: str) -> Query:
    settings = get_service().settings
    infer, entail = (parse_flag(name, request.args.get(name)) for name in ("infer", "entail"))
    return Query(text.replace("\r\n", "\n"), infer, settings.strict_dataset, settings.allow_service, entail=entail)


@blueprint.route("/modeller", methods=["GET", "POST"])
def show_modeller() -> Response:
    """Apply the form's edit to its BPMN document, and show the result. This stores nothing, so it is no write."""
    fields = read_form() | request.args.to_dict()
    document = fields.pop("document", None)
    upload = request.files.get("file") if request.mimetype == "multipart/form-data" else None  # see `read_form`
    content = upload.read() if upload is not None else None if document is None else document.encode()
    return render_page(run_job(build_modeller_page, content, fields, uses_models=True))


@blueprint.post("/modeller/download")
def download_bpmn() -> Response:
    """Send the modeller's document as a BPMN file."""
    content, file_name = run_job(export_document, read_form().get("document", "").encode())
    return Response(
        content, mimetype="application/xml", headers={"Content-Disposition": f"attachment; filename={file_name}"}
    )
