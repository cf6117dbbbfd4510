"""Parsing of request parameters and uploaded files."""

import json
import re
from pathlib import PurePath
from urllib.parse import unquote_to_bytes

from flask import request
from werkzeug.exceptions import RequestEntityTooLarge

from kgstore.errors import InputError
from kgstore.readers.nesting import JSON_TOKEN, check_nesting_depth

type Parameters = dict[str, list[str]]

MAX_FORM_BYTES = 1 << 16  # of a form that has only short fields
FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
SUFFIX_BY_MEDIA_TYPE = {"text/plain": ".txt", "text/html": ".html", "message/rfc822": ".eml", "text/csv": ".csv"}
_FLAG_VALUES = {"true": True, "1": True, "": True, "false": False, "0": False}
_MAX_PARAMETER_COUNT = 10_000
_MAX_JSON_BYTES = 2 << 20  # it is parsed in the server's own process, which has no memory limit
_CHUNK_PATTERN = re.compile(rb".{1,65536}[^%]*", re.DOTALL)  # a match never ends inside a percent escape


def parse_parameters(encoded: bytes) -> Parameters:
    """Parse the query string or form body `encoded` into the values of each parameter.

    Unlike `parse_qs`, this rejects invalid UTF-8, since a replaced byte would silently change a query's meaning.
    """
    if encoded.count(b"&") >= _MAX_PARAMETER_COUNT:
        raise InputError(f"A request may have at most {_MAX_PARAMETER_COUNT:,} parameters.")
    parameters: Parameters = {}
    for field in filter(None, encoded.split(b"&")):
        name, _, value = field.partition(b"=")
        parameters.setdefault(_unquote(name), []).append(_unquote(value))
    return parameters


def get_single_value(parameters: Parameters, name: str) -> str | None:
    """Return the value of the parameter `name`, or None if it is absent. Raise `InputError` if it is repeated."""
    values = parameters.get(name)
    if values and len(values) > 1:
        raise InputError(f"The parameter {name!r} may be given only once.")
    return values[0] if values else None


def parse_flag(name: str, value: str | None) -> bool:
    """Parse `value` as the boolean parameter `name`. An absent parameter is false, and an empty one is true."""
    if value is not None and value.lower() not in _FLAG_VALUES:
        raise InputError(f"The parameter {name!r} must be true or false, not {value!r}.")
    return value is not None and _FLAG_VALUES[value.lower()]


def get_integer_parameter(name: str, default: int) -> int:
    """Return the current request's query parameter `name` as an integer, or `default` if it is absent."""
    try:
        return int(request.args.get(name, default))
    except ValueError:
        raise InputError(f"The parameter {name!r} must be an integer, not {request.args[name]!r}.") from None


def read_form(max_bytes: int | None = None) -> dict[str, str]:
    """Return the first value of each field of the current request's form, which may have up to `max_bytes`.

    With a URL-encoded form, avoid `request.form` or `request.files`: they need 25 times the body's size in memory.
    """
    if max_bytes is not None:
        _limit_body_size(max_bytes)
    if request.mimetype != FORM_MEDIA_TYPE:
        return request.form.to_dict()
    return {name: values[0] for name, values in parse_parameters(request.get_data()).items()}


def read_json() -> object:
    """Parse the current request's body as JSON, whatever its Content-Type, after checking its size and depth."""
    _limit_body_size(_MAX_JSON_BYTES)
    check_nesting_depth(body := request.get_data(), JSON_TOKEN)
    try:
        return json.loads(body.decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"The body is not JSON in UTF-8: {error}") from None


def read_uploaded_file() -> tuple[bytes, str]:
    """Return the content and the file suffix of the current request's body, or of the first file of its form.

    The suffix comes from the file's name or from the body's media type, and is empty if neither gives one.
    """
    if request.mimetype != "multipart/form-data":
        return request.get_data(), SUFFIX_BY_MEDIA_TYPE.get(request.mimetype, "")
    for upload in request.files.values():
        return upload.read(), PurePath(upload.filename or "").suffix.lower()
    return b"", ""


def _limit_body_size(max_bytes: int) -> None:
    if (request.content_length or 0) > max_bytes:
        raise RequestEntityTooLarge(f"The body of a request to {request.path} may have at most {max_bytes >> 10:,} KB.")
    # A chunked body has no Content-Length under some WSGI servers.
    request.max_content_length = min(max_bytes, request.max_content_length or max_bytes)


def _unquote(escaped: bytes) -> str:
    """Percent-decode `escaped` in chunks, since `unquote_to_bytes` needs up to 70 times the memory of its input."""
    try:
        return b"".join(map(unquote_to_bytes, _CHUNK_PATTERN.findall(escaped.replace(b"+", b" ")))).decode()
    except UnicodeDecodeError:
        raise InputError("The parameters are not UTF-8 text.") from None
