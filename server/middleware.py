"""The checks that precede routing (Host header, CORS, read access, body size), and the security headers."""

import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import HTTPException, MisdirectedRequest, RequestEntityTooLarge
from werkzeug.wrappers import Response

from kgstore.errors import BusyError, KgstoreError
from kgstore.server.access import require_read_access
from kgstore.server.cache import Headers
from kgstore.server.error_handlers import build_error_response
from kgstore.server.service import Service
from kgstore.server.settings import is_loopback

_SECURITY_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
]
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, DELETE",
    "Access-Control-Allow-Headers": "Accept, Authorization, Content-Type, If-Match, If-None-Match",
    "Access-Control-Max-Age": "3600",
}
_LARGE_BODY_BYTES = 1 << 20
_UNAUTHENTICATED_PATHS = ("/health", "/sign-in")


class SecurityMiddleware:
    """Pass a request to `app` if the settings of `service` allow it, and add the security headers to each response."""

    def __init__(self, app: WSGIApplication, service: Service) -> None:
        self._app = app
        self._service = service
        settings = self._settings = service.settings
        self._public_url = urlsplit(settings.url.rstrip("/")) if settings.url else None
        self._large_body_slots = threading.Semaphore(settings.workers)
        # On another interface the server cannot know its host names, and a DNS rebinding page still lacks the token.
        self._validates_host = is_loopback(settings.host) or (settings.public and self._public_url is not None)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        self._service.dispatcher.start()
        cors_headers = self._build_cors_headers(environ.get("HTTP_ORIGIN")) if self._settings.cors else {}

        def start_secured_response(status: str, headers: Headers, exc_info: Any = None) -> Any:
            return start_response(status, [*headers, *_SECURITY_HEADERS, *cors_headers.items()], exc_info)

        try:
            self._resolve_host(environ)
            # A CORS preflight carries no token.
            if environ["REQUEST_METHOD"] == "OPTIONS" and "Access-Control-Allow-Origin" in cors_headers:
                return Response(status=204, headers=_PREFLIGHT_HEADERS)(environ, start_secured_response)
            self._check_access_and_size(environ)
        except (KgstoreError, HTTPException) as error:
            return build_error_response(error, environ)(environ, start_secured_response)
        if _get_content_length(environ) < _LARGE_BODY_BYTES:
            return self._app(environ, start_secured_response)
        return self._handle_large_request(environ, start_secured_response)

    def _handle_large_request(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Keep at most --workers large bodies in memory. The others wait in the WSGI server's temporary files."""
        if not self._large_body_slots.acquire(timeout=self._settings.timeout):
            error = BusyError("The server is busy with other large requests (--workers, --timeout).")
            return build_error_response(error, environ)(environ, start_response)
        try:
            return self._app(environ, start_response)
        finally:
            self._large_body_slots.release()

    def _resolve_host(self, environ: WSGIEnvironment) -> None:
        """Validate the Host header against DNS rebinding, and rewrite `environ` so that links start with --url."""
        url = self._public_url
        if self._validates_host and not _is_allowed_host(environ.get("HTTP_HOST", "localhost"), url and url.hostname):
            raise MisdirectedRequest("The Host header does not name this server. Behind a proxy, set --url.")
        if url:
            environ["wsgi.url_scheme"], environ["HTTP_HOST"] = url.scheme, url.netloc
            path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
            has_prefix = (path + "/").startswith(url.path + "/")  # only some proxies strip the prefix
            environ["SCRIPT_NAME"], environ["PATH_INFO"] = url.path, path[len(url.path) :] if has_prefix else path

    def _check_access_and_size(self, environ: WSGIEnvironment) -> None:
        settings = self._settings
        if environ["PATH_INFO"] not in _UNAUTHENTICATED_PATHS:
            require_read_access(self._service, environ)
        if _get_content_length(environ) > settings.max_request_bytes:
            raise RequestEntityTooLarge(settings.request_too_large_message)

    def _build_cors_headers(self, origin: str | None) -> dict[str, str]:
        headers, allowed_origins = {"Vary": "Origin"}, self._settings.cors_origins
        if origin and ("*" in allowed_origins or origin in allowed_origins):
            headers["Access-Control-Allow-Origin"] = origin if origin in allowed_origins else "*"
            headers["Access-Control-Expose-Headers"] = "ETag, Location"
        return headers


def _get_content_length(environ: WSGIEnvironment) -> int:
    length = environ.get("CONTENT_LENGTH", "")
    return int(length) if length.isdecimal() else 0


@lru_cache(64)
def _is_allowed_host(host_header: str, public_hostname: str | None) -> bool:
    try:
        hostname = urlsplit("//" + host_header).hostname or ""
    except ValueError:
        return False
    return "@" not in host_header and (is_loopback(hostname) or hostname == public_hostname)
