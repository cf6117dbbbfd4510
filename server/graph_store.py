"""The SPARQL 1.1 Graph Store HTTP Protocol, at /store."""

import uuid
from urllib.parse import quote

from flask import Blueprint, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import UnsupportedMediaType

from kgstore.errors import InputError
from kgstore.jobs.arguments import parse_graph_name
from kgstore.jobs.dispatcher import Job
from kgstore.jobs.graph_store import (
    RdfDocument,
    add_dataset,
    delete_graph,
    has_named_graphs,
    put_graph,
    read_facts,
    read_graph,
)
from kgstore.server.access import require_write_access
from kgstore.server.conditions import run_write_job
from kgstore.server.negotiation import DATASET_MEDIA_TYPES, GRAPH_MEDIA_TYPES, select_format, select_result_formats
from kgstore.server.parameters import get_single_value, parse_parameters
from kgstore.server.responses import build_cached_response, compute_cache_key
from kgstore.server.service import get_service, run_job
from kgstore.store.tokens import Role

blueprint = Blueprint("graph_store", __name__)

_METHODS = ["GET", "PUT", "POST", "DELETE"]


@blueprint.route("/store", methods=_METHODS)
@blueprint.route("/store/<path:path>", methods=_METHODS, merge_slashes=False)
def handle_graph_request(path: str | None = None) -> ResponseReturnValue:
    """Read, replace, extend or delete the graph that `path` or the query string identifies, or else the dataset."""
    graph_name = _get_graph_name(path)
    if request.method in ("GET", "HEAD"):
        accept, requested_format = request.headers.get("Accept", ""), request.args.get("format", "")
        if graph_name is None:
            format_ = select_format(accept, DATASET_MEDIA_TYPES, requested_format)
            return build_cached_response(get_service(), request.environ, read_facts, format_, is_ordered=True)
        _, format_ = select_result_formats(accept, requested_format)
        return build_cached_response(get_service(), request.environ, read_graph, graph_name, format_, is_ordered=True)
    require_write_access(Role.WRITE)
    if graph_name is None:
        return _post_to_dataset()
    if request.method == "DELETE":
        _write_target(graph_name, delete_graph, graph_name)
        return "", 204
    is_created = _write_target(graph_name, put_graph, graph_name, _read_documents(), request.method == "PUT")
    return "", 201 if is_created else 204


def _write_target[*Args, Result](graph_name: str | None, job: Job[*Args, Result], *arguments: *Args) -> Result:
    """Run the write `job` if the request's conditions hold for `graph_name`, or with None for the dataset."""
    service = get_service()
    read_job, graph_names = (read_facts, ()) if graph_name is None else (read_graph, (graph_name,))
    keys = {
        compute_cache_key(service, read_job, (*graph_names, format_), use_gzip)
        for format_ in GRAPH_MEDIA_TYPES
        for use_gzip in (False, True)
    }
    return run_write_job(service, request.environ, job, *arguments, graph_name=graph_name, keys=keys)


def _get_graph_name(path: str | None) -> str | None:
    """Return the name of the requested graph, or None if the request addresses the whole dataset."""
    parameters = parse_parameters(request.query_string)
    graph_iri = get_single_value(parameters, "graph")
    if (path is not None) + (graph_iri is not None) + ("default" in parameters) > 1:
        raise InputError("Name only one graph: by its path below /store, with ?graph=IRI, or with ?default.")
    if path is not None:
        return f"{request.url_root}store/{quote(path, safe='/:@!$&()*+,;=')}"
    return parse_graph_name(graph_iri, is_default="default" in parameters)


def _post_to_dataset() -> ResponseReturnValue:
    """Add quads to the graphs that they name, or triples to a new graph with a generated IRI."""
    if request.method != "POST":
        raise InputError("Name a graph, with ?graph=IRI or ?default.")
    documents = _read_documents()
    formats = {document.format for document in documents}
    if formats <= {"nq", "trig"} or (formats & {"nq", "trig", "jsonld"} and run_job(has_named_graphs, documents)):
        _write_target(None, add_dataset, documents)
        return "", 204
    graph_name = f"{request.url_root}store/{uuid.uuid4()}"
    _write_target(None, put_graph, graph_name, documents, False)
    return "", 201, {"Location": graph_name}


def _read_documents() -> list[RdfDocument]:
    if request.mimetype != "multipart/form-data":
        return [RdfDocument(request.get_data(), _detect_format(request.mimetype))]
    files = [file for _, file in request.files.items(multi=True)]
    if request.form or not files:
        raise InputError("Each part of a multipart body must be a file.")
    return [RdfDocument(file.read(), _detect_format(file.mimetype, file.filename or "")) for file in files]


def _detect_format(media_type: str, file_name: str = "") -> str:
    """Prefer the suffix of `file_name` to `media_type`, since browsers and curl know few RDF media types."""
    if (suffix := file_name.rpartition(".")[2].lower()) in GRAPH_MEDIA_TYPES:
        return suffix
    for format_, media_types in GRAPH_MEDIA_TYPES.items():
        if media_type in media_types:
            return format_
    supported_types = ", ".join(media_types[0] for media_types in GRAPH_MEDIA_TYPES.values())
    raise UnsupportedMediaType(f"The Content-Type must be one of: {supported_types}.")
