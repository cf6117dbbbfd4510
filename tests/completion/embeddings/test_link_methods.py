"""The embeddings as methods of the task `link`: predictions, evidence, tuning and errors."""

import importlib.util
import json
import logging
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from kgstore.completion.embeddings.optimizer import Optimizer
from kgstore.completion.embeddings.options import EMBEDDING_METHODS
from kgstore.completion.fitted import Fitted
from kgstore.completion.links.data import LinkQuery
from kgstore.completion.links.features import EMBEDDING
from kgstore.completion.links.spec import LINK
from kgstore.errors import InputError, KgstoreError, NotTrainedError

FACTORY_NAMESPACE = "http://example.org/factory/"
FAST_PARAMETERS = ["batches=20", "dim=16"]


def fit_method(name, data, **settings):
    """Return an instance of the link method `name`, fitted to `data`."""
    method_class = LINK.load_method(name)
    return method_class(method_class.fit(data, LINK.resolve_settings(settings)))


@pytest.mark.parametrize("name", EMBEDDING_METHODS)
def test_predictions_are_equal_after_save_and_load(alarm_data, name, tmp_path):
    method = fit_method(name, alarm_data, param=FAST_PARAMETERS)
    method.fitted.save(tmp_path)
    query = LinkQuery("x:machine2", "x:source", inverse=True)
    predictions = list(method.rank(query, 5))
    assert list(LINK.load_method(name)(Fitted.load(tmp_path)).rank(query, 5)) == predictions
    assert len(predictions) == 5
    assert not {prediction.value for prediction in predictions} & {f"x:alarm2{alarm}" for alarm in range(7)}
    assert all(1 >= higher.confidence >= lower.confidence >= 0 for higher, lower in pairwise(predictions))
    assert all(prediction.evidence.sentence and not prediction.evidence.rules for prediction in predictions)


def test_entity_without_vector_is_predicted_from_predicate(alarm_data):
    prediction = fit_method("transe", alarm_data, param=FAST_PARAMETERS).rank(LinkQuery("x:alarm07", "x:source"), 1)[0]
    assert prediction.evidence.sentence.startswith("Only the predicate supports this")


def test_stored_evidence_is_analogy_with_true_check_query(factory_store):
    rows = factory_store.query(
        """SELECT ?check ?sentence ?calibrated { GRAPH <urn:kgstore:graph:predictions> {
             ?prediction kg:evidence ?evidence ; prov:wasGeneratedBy/kg:calibrated ?calibrated .
             ?evidence a kg:Analogy ; kg:checkQuery ?check ; kg:precedent [] ; rdfs:comment ?sentence
             FILTER NOT EXISTS { ?evidence kg:rule [] } } }"""
    )
    assert len(rows) > 10
    assert rows["calibrated"].all()
    assert rows["sentence"].str.startswith("By analogy, not by a rule").all()
    assert all(factory_store.query(check_query) for check_query in rows["check"].unique()[:10])


def test_analogy_cites_nearest_entities_with_same_link(alarm_data):
    method = fit_method("ekl-full", alarm_data, param=["dim=8"])
    prediction = method.rank(LinkQuery("x:alarm37", "x:source"), 1)[0]
    vectors = dict(zip(alarm_data.entities, method.embedding.arrays["entities"], strict=True))
    cosines = {f"x:alarm3{alarm}": vectors[f"x:alarm3{alarm}"] @ vectors["x:alarm37"] for alarm in range(7)}
    assert prediction.value == "x:machine3"
    assert list(prediction.evidence.precedents) == sorted(cosines, key=cosines.get, reverse=True)[:3]


def test_prediction_does_not_import_torch(factory_store):
    subject, predicate = FACTORY_NAMESPACE + "ovenA", FACTORY_NAMESPACE + "madeBy"
    query = json.dumps({"subject": subject, "predicate": predicate})
    sparql = f"SELECT ?o {{ BIND(kgf:predict(<{subject}>, <{predicate}>, 1) AS ?o) }}"
    script = f"""
import sys
sys.modules.update(torch=None, pykeen=None)
from kgstore import KGStore
store = KGStore({str(factory_store.path)!r})
print(next(store.answers("link", {query.encode()!r})).predictions[0].value, store.query({sparql!r})["o"][0])
"""
    api_value, sparql_value = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert api_value == sparql_value
    assert api_value.startswith(FACTORY_NAMESPACE)


def test_event_method_has_higher_zero_shot_mrr(factory_store):
    transe, teke = factory_store.evaluate("link", ["transe", "teke"], zero_shot=0.3, param=["epochs=20", "dim=16"])
    assert teke["mrr"] > transe["mrr"] + 0.05


def test_tuning_selects_best_trial_and_keeps_explicit_parameters(factory_store_copy, caplog):
    caplog.set_level(logging.INFO, "kgstore")
    factory_store_copy.train("link", method="transe", tune=3, param=["dim=16", "batches=50"])
    trials = [record.args for record in caplog.records if record.msg.startswith("Trial")]
    (best_mrr,) = (record.args[-1] for record in caplog.records if "was best" in record.msg)
    assert len({parameters for *_, parameters in trials}) == 3
    assert best_mrr == max(mrr for *_, mrr, _ in trials)
    assert not any("dim" in parameters for *_, parameters in trials)


def test_link_ranker_uses_embedding_as_feature(alarm_data):
    ranker = fit_method("ranker", alarm_data, embedding="ekl-full", param=["dim=8", "batches=60"])
    entity, step = alarm_data.entities.index("x:alarm37"), 2 * alarm_data.get_relation_id("x:source")
    candidates = ranker.feature_extractor.extract_features(entity, step)
    assert alarm_data.entities[candidates.entities[np.argmax(candidates.features[:, EMBEDDING])]] == "x:machine3"
    assert ranker.rank(LinkQuery("x:alarm37", "x:source"), 1)[0].evidence.sentence


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"param": ["dim"]}, "NAME=VALUE"),
        ({"param": ["dimm=8"]}, "Did you mean dim"),
        ({"param": ["dim=1.5"]}, "dim must be an integer from 8 to 4096, got '1.5'"),
        ({"param": ["dim=10"]}, "multiple of 4"),
        ({"param": {"learning_rate": "nan"}}, "must be a number"),
        ({"param": ["window=4"]}, "must be odd"),
        ({"param": ["model=gpt"]}, "one of transe"),
        ({"tune": -1}, "number of trials"),
        ({"device": "cuda:99"}, "no device 'cuda:99'. Set --device to one that torch .* finds: cpu"),
        ({"events": False}, "learns from a log"),
        ({"param": ["model=complex", "learning_rate=1e9"]}, "diverged"),
    ],
)
def test_failed_run_reports_cause_and_publishes_nothing(factory_store, settings, message):
    expected_history = factory_store.history()
    with pytest.raises(KgstoreError, match=message):
        factory_store.complete("link", method="ekl-full", **settings)
    assert factory_store.history() == expected_history


def test_interrupted_run_logs_warning_and_publishes_nothing(factory_store, monkeypatch, caplog):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    expected_history = factory_store.history()
    monkeypatch.setattr(Optimizer, "update_weights", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        factory_store.train("link", method="transe")
    assert "interrupted in batch 1. Nothing is published" in caplog.text
    assert factory_store.history() == expected_history


def test_missing_library_error_has_install_command(factory_store, monkeypatch):
    monkeypatch.setitem(sys.modules, "pykeen", None)
    assert importlib.util.find_spec("pykeen") is None
    with pytest.raises(KgstoreError, match=r"extra 'embeddings'.*pip install pykeen$"):
        factory_store.train("link", method="transe")


def test_tuning_requires_enough_held_out_triples(alarm_data):
    with pytest.raises(NotTrainedError, match="too few"):
        fit_method("transe", alarm_data.drop_triples(np.arange(30)), tune=2)


def test_link_ranker_rejects_unknown_embedding(alarm_data):
    with pytest.raises(InputError, match="no embedding 'rules'"):
        fit_method("ranker", alarm_data, embedding="rules")
