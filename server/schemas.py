"""The JSON Schemas of the JSON API's requests and responses. Each `*_BODIES` table is keyed by media type."""

from kgstore.server.openapi import BOOLEAN, INTEGER, NUMBER, STRING, JsonObject, describe_array, describe_object
from kgstore.server.parameters import SUFFIX_BY_MEDIA_TYPE

_NULLABLE_STRING: JsonObject = {"type": ["string", "null"]}
_FILE_UPLOAD = describe_object(file={"type": "string", "format": "binary"})
_CONFIDENCE = NUMBER | {"minimum": 0, "maximum": 1, "description": "The probability that the prediction is correct."}

PREDICT_BODIES: dict[str, JsonObject] = {
    "application/json": {
        "type": ["object", "array"],
        "examples": [{"nodes": {"a": "Pick goods", "b": None}, "edges": [["a", "b"]], "target": "b"}],
    },
    **dict.fromkeys(("application/x-ndjson", "application/xml", "text/csv"), STRING),
    "multipart/form-data": _FILE_UPLOAD,
}
TRIAGE_BODIES: dict[str, JsonObject] = {
    "application/json": {
        "type": ["object", "array"],
        "examples": [{"summary": "Reset my password", "priority": "Low"}],
    },
    **dict.fromkeys((*SUFFIX_BY_MEDIA_TYPE, "application/x-ndjson"), STRING),
    "multipart/form-data": _FILE_UPLOAD,
}
REVIEW_BODIES = {
    "application/json": describe_object(
        "value", "property", iri={"oneOf": [STRING, describe_array(STRING)]}, value=STRING, property=STRING
    )
}

_RULE = describe_object(text=STRING, sparql=STRING, support=INTEGER, body_count=INTEGER, count_sparql=_NULLABLE_STRING)
_EVIDENCE = describe_object(
    "details",
    sentence=STRING,
    rules=describe_array(_RULE),
    groundings=describe_array(STRING),
    precedents=describe_array(STRING),
    details=describe_array(describe_object(property=STRING, value=STRING)),
)
_BOUNDS: dict[str, JsonObject] = {name: {"type": "number"} for name in ("lower_bound", "upper_bound")}
_PREDICTION = describe_object(
    *("iri", "evidence", "calibrated", *_BOUNDS),
    value={"type": ["string", "number"]},
    confidence=_CONFIDENCE,
    calibrated=BOOLEAN,
    iri=STRING,
    evidence=_EVIDENCE,
    **_BOUNDS,
)
ANSWER = describe_object(
    "error", "calibrated", id={}, predictions=describe_array(_PREDICTION), calibrated=BOOLEAN, error=STRING
)
STORED_PREDICTION = describe_object(
    *_BOUNDS,
    **_BOUNDS,
    **dict.fromkeys(("prediction", "subject", "predicate", "object", "value", "run"), STRING),
    confidence=_CONFIDENCE,
    calibrated=BOOLEAN,
    rank=INTEGER,
    evidence=_EVIDENCE,
)
TASK = describe_object(
    name=STRING,
    summary=STRING,
    methods=describe_array(STRING),
    model=describe_object(method=STRING, trained=STRING, calibrated=BOOLEAN, stale=BOOLEAN)
    | {"type": ["object", "null"]},
)
DECISION = describe_object(
    **dict.fromkeys(
        ("decision", "verdict", "effect", "task", "about", "subject", "predicate", "object", "value", "time"), STRING
    ),
    **dict.fromkeys(("instead_of", "prediction", "method", "decided_by"), _NULLABLE_STRING),
    confidence={"type": ["number", "null"]},
)

_LEXICON_MATCH = describe_object(start=INTEGER, end=INTEGER, word=STRING, lexicon=STRING, category=STRING)
_SIMILAR_TICKET = describe_object(**dict.fromkeys(("summary", "status", "template", "resolution"), _NULLABLE_STRING))
TRIAGE_ANSWER = describe_object(
    *("support", "reason", "notes", "complexity", "criteria", "templates", "similar", "open_duplicates", "error"),
    id=_NULLABLE_STRING,
    support=STRING | {"enum": ["template", "menu", "menu and similar"]},
    reason=STRING,
    notes=describe_array(STRING),
    complexity={"allOf": [_PREDICTION, describe_object(level=STRING, calibrated=BOOLEAN)]},
    criteria=describe_object(
        *("rows", "text", "matches"),
        **dict.fromkeys(("readability", "effort", "cognition", "perceived", "text"), STRING),
        rows=describe_array(STRING),
        matches=describe_array(_LEXICON_MATCH),
    ),
    templates=describe_array(_PREDICTION),
    **dict.fromkeys(("similar", "open_duplicates"), describe_array({"allOf": [_PREDICTION, _SIMILAR_TICKET]})),
    error=STRING,
)
