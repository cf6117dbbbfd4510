"""The SPARQL 1.1 Protocol at /sparql, with the service description and the VoID statistics."""

from collections.abc import Callable
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, redirect, request
from werkzeug.exceptions import MethodNotAllowed, UnsupportedMediaType
from werkzeug.http import parse_options_header
from werkzeug.wrappers import Response
from werkzeug.wsgi import get_input_stream

from kgstore.errors import InputError
from kgstore.jobs.query import write_results
from kgstore.jobs.service_description import write_service_description, write_statistics
from kgstore.jobs.update import run_update
from kgstore.server.access import require_write_access
from kgstore.server.conditions import run_write_job
from kgstore.server.negotiation import select_result_formats
from kgstore.server.parameters import FORM_MEDIA_TYPE, Parameters, get_single_value, parse_flag, parse_parameters
from kgstore.server.responses import RawResponse, build_cached_response
from kgstore.server.service import Service, get_service
from kgstore.sparql.named_queries import decode_query
from kgstore.sparql.query import Query, is_volatile, may_predict
from kgstore.store.tokens import Role

blueprint = Blueprint("sparql_protocol", __name__)

_OPERATION_BY_MEDIA_TYPE = {"application/sparql-query": "query", "application/sparql-update": "update"}
# For each operation, the parameters that list its default graphs and its named graphs.
_DATASET_PARAMETERS = {
    "query": ("default-graph-uri", "named-graph-uri"),
    "update": ("using-graph-uri", "using-named-graph-uri"),
}


@blueprint.route("/sparql", methods=["GET", "POST"])
def handle_sparql_request() -> RawResponse | Response:
    """Execute the request's operation. Without one, describe the service, or redirect a browser to the console."""
    if request.method != "POST" and not request.query_string:
        if request.headers.get("Accept", "").startswith("text/html"):
            return redirect(f"{request.script_root}/console", 303)
        return _build_description_response(write_service_description)
    return execute_operation(get_service(), request.environ)


@blueprint.get("/.well-known/void")
def get_statistics() -> RawResponse:
    """Return the store's triple counts in the VoID vocabulary."""
    return _build_description_response(write_statistics)


def execute_operation(service: Service, environ: WSGIEnvironment) -> RawResponse:
    """Execute the query or update of the request `environ`. This needs no Flask context, so the fast path calls it."""
    settings = service.settings
    parameters = _read_parameters(environ, settings.max_request_bytes)
    operations = [name for name in _DATASET_PARAMETERS if name in parameters]
    if len(operations) != 1:
        raise InputError("Give either the parameter 'query' or the parameter 'update'.")
    (operation,) = operations
    default_graphs, named_graphs = (
        tuple(filter(None, parameters.get(name, ()))) for name in _DATASET_PARAMETERS[operation]
    )
    text = get_single_value(parameters, operation) or ""
    infer, entail = (parse_flag(name, get_single_value(parameters, name)) for name in ("infer", "entail"))
    query = Query(
        text, infer, settings.strict_dataset, settings.allow_service, default_graphs, named_graphs, entail=entail
    )
    if operation == "update":
        if environ["REQUEST_METHOD"] != "POST":
            raise MethodNotAllowed(["POST"], "An update must be sent by POST.")
        require_write_access(Role.WRITE, service, environ)
        run_write_job(service, environ, run_update, query)
        return RawResponse("204 No Content", [], [])
    formats = select_result_formats(environ.get("HTTP_ACCEPT", ""), parameters.get("format", [""])[0])
    return build_cached_response(
        service, environ, write_results, query, *formats, is_volatile=is_volatile(text), uses_models=may_predict(text)
    )


def _read_parameters(environ: WSGIEnvironment, max_body_bytes: int) -> Parameters:
    """Merge the query string's parameters with the body, which is a form or the operation's text."""
    query_string = environ.get("QUERY_STRING", "").encode("latin-1")
    if environ["REQUEST_METHOD"] != "POST":
        return parse_parameters(query_string)
    media_type, options = parse_options_header(environ.get("CONTENT_TYPE", "").lower())
    body = get_input_stream(environ, max_content_length=max_body_bytes).read()
    if body and media_type not in (supported_types := (FORM_MEDIA_TYPE, *_OPERATION_BY_MEDIA_TYPE)):
        raise UnsupportedMediaType(f"The Content-Type must be one of: {', '.join(supported_types)}.")
    if options.get("charset", "utf-8") not in ("utf-8", "utf8", "us-ascii") and media_type != FORM_MEDIA_TYPE:
        raise UnsupportedMediaType("SPARQL must be sent as UTF-8.")
    if media_type not in _OPERATION_BY_MEDIA_TYPE:
        return parse_parameters(query_string + b"&" + body)
    parameters = parse_parameters(query_string)
    parameters.setdefault(_OPERATION_BY_MEDIA_TYPE[media_type], []).append(decode_query(body))
    return parameters


def _build_description_response(job: Callable[..., None]) -> RawResponse:
    service = get_service()
    _, format_ = select_result_formats(request.headers.get("Accept", ""), request.args.get("format", ""))
    return build_cached_response(service, request.environ, job, request.url_root, service.capabilities, format_)
