"""The OpenAPI 3.1 description of the JSON API, assembled from what each view declares with `describe_operation`."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence

from flask import current_app, request

from kgstore.server.service import get_service

type JsonObject = dict[str, object]

STRING: JsonObject = {"type": "string"}
INTEGER: JsonObject = {"type": "integer"}
NUMBER: JsonObject = {"type": "number"}
BOOLEAN: JsonObject = {"type": "boolean"}


def describe_object(*optional_names: str, **properties: JsonObject) -> JsonObject:
    """Return the JSON Schema of an object whose `properties` are all required, except for `optional_names`."""
    return {
        "type": "object",
        "properties": properties,
        "required": [name for name in properties if name not in optional_names],
    }


def describe_array(item_schema: JsonObject) -> JsonObject:
    """Return the JSON Schema of an array of `item_schema`."""
    return {"type": "array", "items": item_schema}


def describe_parameter(
    name: str, description: str, schema: JsonObject = STRING, location: str = "query", required: bool = False
) -> JsonObject:
    """Return an OpenAPI Parameter Object. `location` is "query" or "path"."""
    return {
        "name": name,
        "in": location,
        "description": description,
        "required": required or location == "path",
        "schema": schema,
    }


def describe_operation[View: Callable[..., object]](
    operation_id: str,
    response_schema: JsonObject,
    parameters: Sequence[JsonObject] = (),
    body_schemas: Mapping[str, JsonObject] | None = None,
    is_write: bool = False,
) -> Callable[[View], View]:
    """Return a decorator that attaches an OpenAPI Operation Object to a view. Put it below the route's decorator.

    The view's docstring becomes the summary and the description. Generated clients name their methods after
    `operation_id`. `body_schemas` maps each accepted media type to its schema. `is_write` marks the token as required.
    """

    def attach_operation(view: View) -> View:
        summary, _, description = (inspect.getdoc(view) or "").partition("\n\n")
        operation: JsonObject = {
            "operationId": operation_id,
            "summary": summary,
            "description": description or summary,
            "parameters": list(parameters),
            "responses": {
                "200": _describe_json_response("Success.", response_schema),
                "default": _describe_json_response("An error message.", describe_object(error=STRING)),
            },
        }
        if body_schemas:
            content = {media_type: {"schema": schema} for media_type, schema in body_schemas.items()}
            operation["requestBody"] = {"required": True, "content": content}
        if is_write:
            operation["security"] = [{"token": []}]
        view.operation = operation  # type: ignore[attr-defined]
        return view

    return attach_operation


def build_openapi_document() -> JsonObject:
    """Build the OpenAPI document from the described views of the current app."""
    paths: dict[str, JsonObject] = {}
    for rule in current_app.url_map.iter_rules():
        if operation := getattr(current_app.view_functions[rule.endpoint], "operation", None):
            methods = sorted((rule.methods or set()) - {"HEAD", "OPTIONS"})
            path = re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule)
            paths.setdefault(path, {}).update({method.lower(): operation for method in methods})
    service = get_service()
    return {
        "openapi": "3.1.0",
        "info": {"title": "kgstore", "version": service.version},
        "servers": [{"url": request.url_root.rstrip("/")}],
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if service.reads_need_token else [],
    }


def _describe_json_response(description: str, schema: JsonObject) -> JsonObject:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
