"""The Flask application factory.

A request passes, from the outside in: monitoring, the security middleware, the /sparql fast path, and Flask's routing.
"""

from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, request
from werkzeug.exceptions import HTTPException

from kgstore.errors import KgstoreError
from kgstore.server import access, graph_store, json_api, monitoring, sparql_protocol
from kgstore.server.error_handlers import build_error_response
from kgstore.server.middleware import SecurityMiddleware
from kgstore.server.pages import rendering, routes
from kgstore.server.service import Service


def create_app(service: Service) -> Flask:
    """Create the WSGI application that serves the store of `service`."""
    app = Flask("kgstore.server")
    app.extensions["kgstore"] = service
    app.config["MAX_CONTENT_LENGTH"] = app.config["MAX_FORM_MEMORY_SIZE"] = service.settings.max_request_bytes
    app.json.sort_keys = False  # type: ignore[attr-defined]
    for module in (sparql_protocol, graph_store, json_api, access, monitoring, routes):
        app.register_blueprint(module.blueprint)
    for error_type in (KgstoreError, HTTPException):
        app.register_error_handler(error_type, lambda error: build_error_response(error, request.environ))
    rendering.configure_templates(app.jinja_env)
    secured_app = SecurityMiddleware(_add_sparql_fast_path(app.wsgi_app, service), service)
    monitored_app = monitoring.MonitoringMiddleware(secured_app, service)
    app.extensions["kgstore.metrics"] = monitored_app.registry
    app.wsgi_app = monitored_app  # type: ignore[method-assign]
    return app


def _add_sparql_fast_path(flask_app: WSGIApplication, service: Service) -> WSGIApplication:
    """Wrap `flask_app` so that SPARQL requests skip its routing and contexts, which cost as much as a small query."""

    def dispatch_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        method = environ["REQUEST_METHOD"]
        if environ["PATH_INFO"] != "/sparql" or not (
            method == "POST" or (method == "GET" and environ.get("QUERY_STRING"))
        ):
            return flask_app(environ, start_response)
        environ[monitoring.ROUTE_KEY] = "/sparql"
        try:
            return sparql_protocol.execute_operation(service, environ)(environ, start_response)
        except (KgstoreError, HTTPException) as error:
            return build_error_response(error, environ)(environ, start_response)

    return dispatch_request
