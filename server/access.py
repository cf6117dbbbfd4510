"""Authentication and authorisation: which token a request carries, and whether its role permits the operation.

A token is the server's own, which has the role `write`, or a named token of the store. A client sends it as a bearer
token or as a Basic password. A browser exchanges it for a cookie at /sign-in.
"""

import hmac
from collections.abc import Iterable
from urllib.parse import quote
from wsgiref.types import WSGIEnvironment

from flask import Blueprint, redirect, request
from werkzeug.datastructures import Authorization, WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized
from werkzeug.http import parse_cookie
from werkzeug.sansio.utils import get_host
from werkzeug.wrappers import Response

from kgstore.server.parameters import MAX_FORM_BYTES, read_form
from kgstore.server.service import Service, get_service
from kgstore.server.settings import is_loopback
from kgstore.store.tokens import Role, TokenRecord, derive_session_key

blueprint = Blueprint("access", __name__)

_SERVER_TOKEN = TokenRecord(None, Role.WRITE)
_TOKEN_HINT = "Send it as 'Authorization: Bearer TOKEN', or as the password with any user name."
# The WSGI keys of the headers that proxies and tunnels add. Only their presence matters, never their values.
_PROXY_HEADERS = frozenset(
    "HTTP_" + name.upper().replace("-", "_")
    for name in (
        *("Forwarded", "Forwarded-For", "Via", "X-Forwarded", "X-Original-Forwarded-For", "X-Real-IP"),
        *(f"X-Forwarded-{suffix}" for suffix in ("For", "Host", "Proto", "Port", "By", "Server", "Prefix", "Scheme")),
        *("Client-IP", "X-Client-IP", "True-Client-IP", "X-Cluster-Client-IP", "CF-Connecting-IP"),
        *("Fastly-Client-IP", "Fly-Client-IP", "X-Envoy-External-Address"),
    )
)


@blueprint.route("/sign-in", methods=["GET", "POST"])
def sign_in() -> Response:
    """Exchange the parameter `token` for a cookie, and redirect to the parameter `next`."""
    service, fields = get_service(), read_form(MAX_FORM_BYTES) | request.args.to_dict()
    token = fields.get("token", "").strip()
    if (record := _find_token(service, token)) is None:
        raise Forbidden("The token is wrong, or it was revoked.")
    response = redirect_within_server(fields.get("next", ""))
    response.set_cookie(
        _get_cookie_name(request.environ),
        derive_session_key(token) if record.name else _derive_origin_key(token, request.environ),
        path=request.script_root or "/",
        secure=request.is_secure,
        httponly=True,
        samesite="Lax",
    )
    response.headers["Cache-Control"] = "no-store"
    return response


def redirect_within_server(path: str) -> Response:
    """Redirect to `path` below the server's root. It is escaped, so that it cannot name another host."""
    return redirect(f"{request.script_root}/{quote(path.lstrip('/'), safe='/?&=%+:#')}", 303)


def can_review() -> bool:
    """Return whether the server accepts writes, and the token of the current request may make decisions."""
    service = get_service()
    record = _authenticate_request(service, request.environ) if service.settings.write else None
    return record is not None and record.role.includes(Role.REVIEW)


def require_read_access(service: Service, environ: WSGIEnvironment) -> None:
    """Raise `Unauthorized` unless the request `environ` may read."""
    if service.reads_need_token:
        _require_token(service, environ, "Reading needs a token, unless the server is started with --public.")
    elif not (service.settings.public or _is_local_request(environ)):
        message = (
            "This request is remote or came through a proxy, so it needs a token (--token, 'kgstore token add'), "
            "unless the server is started with --public."
        )
        _require_token(service, environ, message)


def require_write_access(
    role: Role, service: Service | None = None, environ: WSGIEnvironment | None = None
) -> str | None:
    """Return the name of the token of the request `environ` (default: the current one), or None for the server's own.

    Raise `Forbidden` or `Unauthorized` unless the server accepts writes and that token has `role`.
    """
    service, environ = service or get_service(), environ or request.environ
    if not service.settings.write:
        raise Forbidden("This server is read-only. Start it with --write to accept writes.")
    # CSRF protection: a browser also attaches its cookie or saved password to a form that another site submits.
    if _is_cross_origin(service, environ) and not environ.get("HTTP_AUTHORIZATION", "").lower().startswith("bearer "):
        raise Forbidden("A cross-origin request can write only with 'Authorization: Bearer TOKEN'.")
    record = _require_token(service, environ, "Writing needs a token (--token, 'kgstore token add').")
    if not record.role.includes(role):
        raise Forbidden(f"This needs the role {role}, but the token {record.name!r} has the role {record.role}.")
    return record.name


def _is_local_request(environ: WSGIEnvironment) -> bool:
    """Return whether the client is a process on this machine, and not a proxy."""
    # Another WSGI server may listen on more interfaces than --host, or on a proxy's Unix socket.
    return is_loopback(environ.get("REMOTE_ADDR", "")) and _PROXY_HEADERS.isdisjoint(_get_header_keys(environ))


def _get_header_keys(environ: WSGIEnvironment) -> Iterable[str]:
    """Return the WSGI keys of all received headers. By default, waitress omits a proxy's from `environ`."""
    if check_disconnect := environ.get("waitress.client_disconnected"):
        channel = check_disconnect.__self__
        return (f"HTTP_{name}" for name in channel.requests[0].headers)
    return environ


def _require_token(service: Service, environ: WSGIEnvironment, missing_token_message: str) -> TokenRecord:
    if record := _authenticate_request(service, environ):
        return record
    message = "The token is wrong, or it was revoked." if "HTTP_AUTHORIZATION" in environ else missing_token_message
    raise Unauthorized(f"{message} {_TOKEN_HINT}", www_authenticate=WWWAuthenticate("basic", {"realm": "kgstore"}))


def _authenticate_request(service: Service, environ: WSGIEnvironment) -> TokenRecord | None:
    """Return the request's valid token: the bearer token if it sends one, else that of the cookie or the password.

    Many SPARQL clients support only Basic authentication. The cookie takes precedence over it, because a browser keeps
    sending a password after its user has signed in with another token.
    """
    header = environ.get("HTTP_AUTHORIZATION", "")
    credentials = Authorization.from_header(header)
    if credentials and credentials.type == "bearer":
        return _find_token(service, header[len("Bearer ") :].strip())
    if cookie := parse_cookie(environ).get(_get_cookie_name(environ)):
        if service.token and _matches_secret(cookie, _derive_origin_key(service.token, environ)):
            return _SERVER_TOKEN
        if record := service.named_tokens.find_token(cookie):
            return record
    return _find_token(service, credentials.password or "") if credentials else None


def _find_token(service: Service, token: str) -> TokenRecord | None:
    if service.token and _matches_secret(token, service.token):
        return _SERVER_TOKEN
    return service.named_tokens.find_token(derive_session_key(token))


def _is_cross_origin(service: Service, environ: WSGIEnvironment) -> bool:
    """Return whether a page sent the request whose origin is neither the server's nor listed in --cors."""
    origin = environ.get("HTTP_ORIGIN")
    if origin is None:
        return environ.get("HTTP_SEC_FETCH_SITE", "none") not in ("none", "same-origin")
    return origin != _get_server_origin(environ) and origin not in service.settings.cors_origins


def _get_server_origin(environ: WSGIEnvironment) -> str:
    scheme = environ["wsgi.url_scheme"]
    return f"{scheme}://{get_host(scheme, environ.get('HTTP_HOST', 'localhost'))}".lower()


def _get_cookie_name(environ: WSGIEnvironment) -> str:
    """Return a name that depends on the origin, because browsers share cookies between the ports of a host."""
    return f"kgstore-{_derive_origin_key('name', environ)[:8]}"


def _derive_origin_key(secret: str, environ: WSGIEnvironment) -> str:
    """Return an HMAC of the server's origin, which does not reveal `secret` and is invalid for another server."""
    return hmac.digest(secret.encode(), _get_server_origin(environ).encode(), "sha256").hex()


def _matches_secret(candidate: str, secret: str) -> bool:
    return hmac.compare_digest(candidate.encode(errors="replace"), secret.encode())
