"""The `kgf:` functions, which predict inside a query."""

import json

import pytest

from kgstore import InputError, NotTrainedError
from kgstore.jobs.context import WorkerContext
from kgstore.jobs.query import read_values
from kgstore.predictions.online_inference import OnlinePredictor
from kgstore.sparql.query import Query
from kgstore.workers.protocol import ReplyWriter

DRAFT = {"nodes": {"a": "Pick goods", "b": None}, "edges": [["a", "b"]], "target": "b"}
DRAFT_LITERAL = json.dumps(json.dumps(DRAFT))
RANKING_QUERY = """SELECT ?rank ?value ?confidence ?evidence ?rule {
    VALUES ?rank { 1 2 3 }
    BIND (kgf:predict(SUBJECT, kg:hasLabel, ?rank) AS ?value)
    BIND (kgf:confidence(SUBJECT, kg:hasLabel, ?value) AS ?confidence)
    BIND (kgf:explain(SUBJECT, kg:hasLabel, ?value) AS ?evidence)
    BIND (kgf:rule(SUBJECT, kg:hasLabel, ?value) AS ?rule)
} ORDER BY ?rank"""


def test_draft_literal_gives_the_same_predictions_as_the_api(completed_models):
    (answer,) = completed_models.answers("activity", DRAFT, top=3)
    rows = completed_models.query(RANKING_QUERY.replace("SUBJECT", DRAFT_LITERAL))
    assert list(rows.value) == [prediction.term.value for prediction in answer.predictions]
    assert list(rows.confidence) == pytest.approx(
        [prediction.confidence for prediction in answer.predictions], abs=1e-6
    )
    assert list(rows.evidence) == [prediction.evidence.sentence for prediction in answer.predictions]
    assert rows.rule[0] == answer.predictions[0].evidence.rules[0].sparql


def test_stored_node_gives_its_stored_predictions(completed_models):
    node = completed_models.query("recommendations").node[0]
    stored = [record for record in completed_models.explain(node) if record["predicate"].endswith("#hasLabel")][:3]
    rows = completed_models.query(RANKING_QUERY.replace("SUBJECT", f"<{node}>"))
    assert stored
    assert list(rows.value)[: len(stored)] == [record["object"] for record in stored]


def test_label_can_be_given_as_a_string(completed_models):
    (answer,) = completed_models.answers("activity", DRAFT, top=1)
    first_prediction = answer.predictions[0]
    rows = completed_models.query(
        f'SELECT (kgf:confidence({DRAFT_LITERAL}, kg:hasLabel, "{first_prediction.value.upper()}") AS ?c) {{}}'
    )
    assert rows.c[0] == pytest.approx(first_prediction.confidence, abs=1e-6)


def test_rank_beyond_the_ranking_is_unbound(completed_models):
    assert completed_models.query(
        f"ASK {{ BIND (kgf:predict({DRAFT_LITERAL}, kg:hasLabel, 99999) AS ?x) FILTER (!BOUND(?x)) }}"
    )


@pytest.mark.parametrize("form", ["SELECT * WHERE", "ASK", "CONSTRUCT { ?x a ?x } WHERE", "SELECT (COUNT(*) AS ?n)"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('kgf:predict("no draft", kg:hasLabel, 1)', "kgf:predict: .*not a draft"),
        (f"kgf:predict({DRAFT_LITERAL}, kg:hasLabel, 0)", "rank must be an integer"),
        (f'kgf:predict({DRAFT_LITERAL}, "hasLabel", 1)', "predicate must be an IRI"),
        (f"kgf:explain({DRAFT_LITERAL})", r"takes \(\?s, \?p, \?o\)"),
        ("kgf:predictSubject(kg:hasLabel, <urn:x:y>, 1)", "kgf:predictSubject"),
        ("kgf:unknown(1)", "unknown"),
    ],
)
def test_invalid_call_raises_instead_of_returning_no_rows(completed_models, form, call, message):
    with pytest.raises(InputError, match=message):
        completed_models.query(f"{form} {{ BIND ({call} AS ?x) FILTER (BOUND(?x)) }}")


def test_untrained_task_raises(store, sample_data):
    store.load(sample_data / "models" / "it-change")
    with pytest.raises(NotTrainedError, match="kgstore train activity"):
        store.query(f"SELECT (kgf:predict({DRAFT_LITERAL}, kg:hasLabel, 1) AS ?x) {{}}")


def test_ranking_is_computed_once_per_query(completed_models, monkeypatch):
    ranked_slots, rank_slot = [], OnlinePredictor.rank_slot
    monkeypatch.setattr(
        OnlinePredictor, "rank_slot", lambda self, slot, top: ranked_slots.append(slot) or rank_slot(self, slot, top)
    )
    context = WorkerContext(completed_models.directory)
    context.output = ReplyWriter(None)
    with context.snapshot:
        _, rows = read_values(context, Query(RANKING_QUERY.replace("SUBJECT", DRAFT_LITERAL)))
    assert (len(rows), len(ranked_slots)) == (3, 1)
