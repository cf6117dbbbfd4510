"""Conversion of exceptions to HTTP responses: one message, as JSON under /api and as plain text elsewhere."""

import json
from wsgiref.types import WSGIEnvironment

from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from kgstore import errors

type RequestError = errors.KgstoreError | HTTPException

_STATUS_CODES = {
    errors.ConflictError: 409,  # precedes its base class
    errors.InputError: 400,
    errors.RefusedError: 403,
    errors.NotFoundError: 404,
    errors.NotAcceptableError: 406,
    errors.NotTrainedError: 409,
    errors.PreconditionError: 412,
    errors.AbandonedError: 499,  # the client has disconnected, so this appears only in the access log
    errors.RemoteError: 502,
    errors.BusyError: 503,
    errors.TimeLimitError: 504,
    errors.MemoryLimitError: 507,
    errors.DiskFullError: 507,
}


def get_status_code(error: RequestError) -> int:
    """Return the HTTP status code for `error`, or 500 if its type has none."""
    if isinstance(error, HTTPException):
        return error.code or 500
    return next((code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type)), 500)


def build_error_response(error: RequestError, environ: WSGIEnvironment) -> Response:
    """Build the response that reports `error` to the client of the request `environ`."""
    if isinstance(error, HTTPException):
        message, headers = error.description or error.name, error.get_headers(environ)
    else:
        message, headers = str(error), [("Retry-After", "1")] if isinstance(error, errors.BusyError) else []
    is_api = environ.get("PATH_INFO", "").startswith("/api/")
    body = (json.dumps({"error": message}) if is_api else message) + "\n"
    content_type = "application/json" if is_api else "text/plain; charset=utf-8"
    return Response(body.encode(errors="replace"), get_status_code(error), headers, content_type=content_type)
