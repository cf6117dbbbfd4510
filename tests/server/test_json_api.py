"""The JSON API: predictions, explanations, errors and the OpenAPI description."""

import json
import re

import jsonschema
import pytest

from kgstore.server.app import create_app
from kgstore.server.service import Service
from kgstore.server.settings import ServerSettings

DRAFT = {"id": "d", "nodes": {"a": "Pick goods", "b": None}, "edges": [["a", "b"]], "target": "b"}


def test_predict_matches_python_api(server, completed_models):
    (expected,) = completed_models.answers("activity", DRAFT, top=3)
    response = server.post("/api/predict/activity?top=3&explain", json=DRAFT)
    assert response.json() == {"answers": [json.loads(json.dumps(expected.as_json(explain=True)))]}


def test_predict_accepts_bpmn_as_body_and_upload(server, sample_data):
    responses = (
        (file, server.post("/api/predict/activity", data=file.read_bytes()))
        for file in sorted((sample_data / "models").rglob("*.bpmn"))
    )
    file, response = next((file, response) for file, response in responses if response.ok)
    assert response.json()["answers"][0]["predictions"]
    assert server.post("/api/predict/activity", files={"file": file.read_bytes()}).json() == response.json()


def test_invalid_line_does_not_affect_other_answers(server):
    body = "\n".join(map(json.dumps, [{**DRAFT, "target": "z"}, DRAFT]))
    response = server.post("/api/predict/activity", data=body, headers={"Accept": "application/x-ndjson"})
    invalid_answer, valid_answer = map(json.loads, response.text.splitlines())
    assert "'z'" in invalid_answer["error"] and valid_answer["predictions"]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("weather", "{}", 404, "The tasks are"),
        ("activity", "", 400, "no body"),
        ("activity", "<definitions", 400, "line 1"),
        ("activity", json.dumps({**DRAFT, "target": "z"}), 400, "'z'"),
        ("activity?top=many", json.dumps(DRAFT), 400, "'top'"),
        ("activity?top=0", json.dumps(DRAFT), 400, "top must be"),
        ("activity?method=../served", json.dumps(DRAFT), 400, "no method"),
    ],
)
def test_invalid_request_returns_json_error(server, path, body, status, message):
    response = server.post(f"/api/predict/{path}", data=body)
    assert response.status_code == status
    assert message in response.json()["error"]


def test_explain_returns_stored_prediction(server, completed_models):
    node = completed_models.query("recommendations").node[0]
    expected = completed_models.explain(node)
    assert expected
    assert server.get("/api/explain", params={"iri": node}).json() == {"predictions": expected}
    assert server.get("/api/explain", params={"iri": "urn:x:nothing"}).status_code == 404


def test_openapi_document_covers_all_routes_and_matches_responses(server, completed_models):
    description = server.get("/api/openapi.json").json()
    routes = create_app(Service(completed_models, ServerSettings())).url_map.iter_rules()
    paths = {re.sub(r"<(\w+)>", r"{\1}", rule.rule) for rule in routes if rule.rule.startswith("/api/")}
    assert set(description["paths"]) == paths - {"/api/", "/api/openapi.json"}
    node = completed_models.query("recommendations").node[0]
    for path, method, response in (
        ("/api/predict/{task}", "post", server.post("/api/predict/activity?explain", json=DRAFT)),
        ("/api/explain", "get", server.get("/api/explain", params={"iri": node})),
        ("/api/tasks", "get", server.get("/api/tasks")),
    ):
        response_description = description["paths"][path][method]["responses"]["200"]["content"]["application/json"]
        jsonschema.validate(response.json(), response_description["schema"])
