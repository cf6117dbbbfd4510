"""Every task of the demo store, through the JSON API and the kgf: SPARQL functions."""

import json
from contextlib import closing

import jsonschema
import pytest

from kgstore.completion.registry import TASKS
from kgstore.jobs.context import get_worker_context
from kgstore.jobs.predict import warm_up_models, write_answers
from kgstore.jobs.query import read_values
from kgstore.server import schemas
from kgstore.sparql.query import Query
from kgstore.workers.pool import WorkerPool, WorkerRequest
from support import jobs
from support.server import start_server

TICKET = {"id": "t", "summary": "Reset my password"}
INPUTS = {
    "activity": {"nodes": {"a": "Pick goods", "b": None}, "edges": [["a", "b"]], "target": "b"},
    "next-event": {"id": "c", "events": [{"activity": "Pick goods"}]},
    "connector": {"id": "c", "events": [{"activity": "Button 'Add task' in Window 'Team plan - Board'"}]},
    "link": {"subject": "http://example.org/factory/lineE", "predicate": "http://example.org/factory/hasPart"},
    **dict.fromkeys(("complexity", "template", "similar"), TICKET),
    "field": {**TICKET, "configuration item": "LT-042"},
}
FITNESS_QUERY = """SELECT * { { SELECT * { ?case a kg:Case . ?model a kg:ProcessModel } LIMIT 1 }
    BIND (kgf:conformance(?case, ?model) AS ?fitness) }"""
TOP_PREDICTION_QUERY = """SELECT ?prediction ?s ?p { GRAPH <urn:kgstore:graph:predictions> { ?run kg:task "TASK" .
    ?prediction prov:wasGeneratedBy ?run ; rdf:subject ?s ; rdf:predicate ?p ; kg:confidence ?c } }
    ORDER BY DESC(?c) ?prediction LIMIT 1"""


@pytest.fixture(scope="module")
def demo_server(demo_store):
    with start_server(demo_store) as server:
        yield server


@pytest.mark.parametrize("task", TASKS)
def test_predict_returns_evidence(demo_server, task):
    (answer,) = demo_server.post(f"/api/predict/{task}?top=2&explain", json=INPUTS[task]).json()["answers"]
    jsonschema.validate(answer, schemas.ANSWER)
    assert 0 < len(answer["predictions"]) <= 2 and answer["predictions"][0]["evidence"]["sentence"]


@pytest.mark.parametrize("task", TASKS)
def test_api_and_sparql_functions_explain_stored_prediction(demo_server, task):
    (stored_row,) = demo_server.select(TOP_PREDICTION_QUERY.replace("TASK", task))
    (record,) = demo_server.get("/api/explain", params={"iri": stored_row["prediction"]}).json()["predictions"]
    jsonschema.validate(record, schemas.STORED_PREDICTION)
    slot = f"<{stored_row['s']}>, <{stored_row['p']}>"
    (online_row,) = demo_server.select(f"""SELECT * {{ BIND (kgf:predict({slot}, 1) AS ?o)
        BIND (kgf:confidence({slot}, ?o) AS ?confidence) BIND (kgf:explain({slot}, ?o) AS ?explanation) }}""")
    assert record["evidence"]["sentence"] and online_row["explanation"] and 0 < float(online_row["confidence"]) <= 1


def test_warm_up_loads_all_required_kernels(demo_store):
    def run_job(job, *arguments):
        return pool.run_job(WorkerRequest(), str(demo_store.path), job, *arguments)

    with closing(WorkerPool(1, queue_size=0, context_factory=get_worker_context)) as pool:
        run_job(warm_up_models)
        warm_kernels = run_job(jobs.list_loaded_kernels)
        for task, task_input in INPUTS.items():
            run_job(write_answers, task, json.dumps(task_input).encode(), 10, None, True, False)
        run_job(read_values, Query(FITNESS_QUERY))
        assert warm_kernels and run_job(jobs.list_loaded_kernels) == warm_kernels
