"""The JSON API under /api: predictions, explanations, ticket triage and reviews.

The views' docstrings are published in the OpenAPI description, so they address the API's clients.
"""

from flask import Blueprint, request

from kgstore.api import DEFAULT_MENU_SIZE, DEFAULT_TOP
from kgstore.errors import InputError
from kgstore.jobs import review
from kgstore.jobs.arguments import MAX_REVIEW_BATCH_SIZE, list_task_names, validate_review, validate_task_name
from kgstore.jobs.predict import describe_tasks, explain_stored_predictions, write_answers
from kgstore.jobs.triage import write_triage
from kgstore.server import schemas
from kgstore.server.access import require_write_access
from kgstore.server.negotiation import select_format
from kgstore.server.openapi import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    STRING,
    JsonObject,
    build_openapi_document,
    describe_array,
    describe_object,
    describe_operation,
    describe_parameter,
)
from kgstore.server.parameters import get_integer_parameter, parse_flag, read_json, read_uploaded_file
from kgstore.server.responses import RawResponse, build_streamed_response
from kgstore.server.service import run_job
from kgstore.store.tokens import Role

blueprint = Blueprint("json_api", __name__, url_prefix="/api")

_ANSWER_MEDIA_TYPES = {"json": ("application/json",), "jsonl": ("application/x-ndjson", "application/jsonl")}
_TASK_FILTER = describe_parameter("task", "List only the entries of this task.")


@blueprint.post("/predict/<task>")
@describe_operation(
    "predict",
    describe_object(answers=describe_array(schemas.ANSWER)),
    [
        describe_parameter("task", "What to predict.", STRING | {"enum": list_task_names()}, "path"),
        describe_parameter(
            "top", "The number of predictions for each input.", INTEGER | {"minimum": 1, "default": DEFAULT_TOP}
        ),
        describe_parameter("method", "A trained method. By default, the one that was trained last."),
        describe_parameter("explain", "Add the evidence.", BOOLEAN),
    ],
    schemas.PREDICT_BODIES,
)
def predict_inputs(task: str) -> RawResponse:
    """Predict for inputs that are not in the store.

    The body is what 'kgstore predict' reads from a file. If one of several inputs is invalid, its answer has an 'error'
    and the others are unaffected. With 'Accept: application/x-ndjson', each answer is one line.
    """
    validate_task_name(task)
    content, _ = read_uploaded_file()
    if not content.strip():
        raise InputError("The request has no body. Send what 'kgstore predict' reads from a file.")
    format_ = select_format(request.headers.get("Accept", ""), _ANSWER_MEDIA_TYPES) or "json"
    return build_streamed_response(
        [("Content-Type", _ANSWER_MEDIA_TYPES[format_][0])],
        write_answers,
        task,
        content,
        get_integer_parameter("top", DEFAULT_TOP),
        request.args.get("method") or None,
        parse_flag("explain", request.args.get("explain")),
        format_ == "jsonl",
        uses_models=True,
    )


@blueprint.get("/explain")
@describe_operation(
    "explain",
    describe_object(predictions=describe_array(schemas.STORED_PREDICTION)),
    [describe_parameter("iri", "A stored prediction, or the subject of stored predictions.", required=True)],
)
def explain_predictions() -> JsonObject:
    """Get stored predictions of any task, with their evidence."""
    if not (iri := request.args.get("iri")):
        raise InputError("Give the parameter 'iri': a stored prediction, or the subject of stored predictions.")
    return {"predictions": run_job(explain_stored_predictions, iri)}


@blueprint.get("/tasks")
@describe_operation("tasks", describe_object(tasks=describe_array(schemas.TASK)))
def list_tasks() -> JsonObject:
    """List the tasks, each with its methods and the model that serves it."""
    return {"tasks": run_job(describe_tasks)}


@blueprint.post("/triage")
@describe_operation(
    "triage_tickets",
    describe_object(answers=describe_array(schemas.TRIAGE_ANSWER)),
    [
        describe_parameter("top", "The number of templates, and of similar tickets.", INTEGER | {"minimum": 1}),
        describe_parameter("explain", "Add the evidence, the matched words and the decision table rows.", BOOLEAN),
    ],
    schemas.TRIAGE_BODIES,
)
def triage_tickets() -> RawResponse:
    """Predict the complexity, the templates and the similar past tickets of new tickets.

    The body is one ticket's text, an email, a JSON object of its fields, or a table of tickets. If one of several
    tickets is invalid, its answer has an 'error' and the others are unaffected.
    """
    content, suffix = read_uploaded_file()
    explain, top = parse_flag("explain", request.args.get("explain")), get_integer_parameter("top", DEFAULT_MENU_SIZE)
    return build_streamed_response(
        [("Content-Type", "application/json")], write_triage, content, suffix, top, explain, uses_models=True
    )


@blueprint.get("/review")
@describe_operation(
    "waiting",
    describe_object(predictions=describe_array(schemas.STORED_PREDICTION)),
    [
        _TASK_FILTER,
        describe_parameter("min", "The minimum confidence.", NUMBER | {"default": 0}),
        describe_parameter("max", "The maximum confidence.", NUMBER | {"default": 1}),
        describe_parameter("limit", "The maximum number of predictions.", INTEGER | {"default": 20}),
    ],
)
def list_pending_predictions() -> JsonObject:
    """List the predictions that await a decision, the most confident first."""
    try:
        confidence_range = float(request.args.get("min", 0)), float(request.args.get("max", 1))
    except ValueError:
        raise InputError("The parameters 'min' and 'max' must be numbers.") from None
    task, limit = request.args.get("task") or None, min(get_integer_parameter("limit", 20), MAX_REVIEW_BATCH_SIZE)
    return {"predictions": run_job(review.list_pending_predictions, task, *confidence_range, limit)}


@blueprint.get("/decisions")
@describe_operation("decisions", describe_object(decisions=describe_array(schemas.DECISION)), [_TASK_FILTER])
def list_decisions() -> JsonObject:
    """List the reviewers' decisions, the newest first."""
    return {"decisions": run_job(review.list_decisions, request.args.get("task") or None)}


@blueprint.post("/review/<action>")
@describe_operation(
    "decide",
    describe_object(decisions=describe_array(schemas.DECISION)),
    [describe_parameter("action", "The review action.", STRING | {"enum": list(review.ACTIONS)}, "path")],
    schemas.REVIEW_BODIES,
    is_write=True,
)
def submit_review(action: str) -> JsonObject:
    """Accept, reject or correct predictions, or undo decisions.

    'iri' is a prediction or a list of predictions; 'undo' also takes decisions. 'correct' takes one IRI and a 'value'.
    With 'property' (a task's name, or an IRI), 'iri' is the ticket, case or other resource that gets the value.
    """
    token_name = require_write_access(Role.REVIEW)
    body = read_json()
    if not isinstance(body, dict) or not body.get("iri"):
        raise InputError('Send a JSON object with an "iri".')
    iris = body["iri"] if isinstance(body["iri"], list) else [body["iri"]]
    if not all(isinstance(value, str) for value in (*iris, body.get("value", ""), body.get("property", ""))):
        raise InputError('"iri", "value" and "property" must be strings.')
    validate_review(action, iris)
    value, property_ = body.get("value", ""), body.get("property")
    decisions = run_job(review.apply_review_action, action, iris, value, property_, token_name, is_write=True)
    return {"decisions": decisions}


@blueprint.get("/", strict_slashes=False)
@blueprint.get("/openapi.json")
def get_openapi_document() -> JsonObject:
    """Return the OpenAPI description of this API."""
    return build_openapi_document()
