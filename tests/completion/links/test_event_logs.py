"""Linking the activities of event logs to entities, and the features from logs and names."""

import logging

import numpy as np
import pytest

from kgstore.completion.links.data import LinkData, LinkQuery
from kgstore.completion.links.neighbours import tokenize_name
from support.links import EX, RDF_TYPE, fit_model, load_trig, read_stored_links, read_training_data

ALARM_GRAPH = """
:byIri a :Alarm . :a1 a :Alarm ; rdfs:label "Überhitzt"@de, "Too hot"@en . :BoardJam a :Alarm .
:a2 a :Alarm ; :code 4711 . :a3 a :Alarm ; rdfs:label "Stop" . :a4 a :Alarm ; rdfs:label "Stop" .
"""


@pytest.fixture
def alarm_store(store, tmp_path):
    """Return a store with `ALARM_GRAPH`, a log of its alarms, and an unrelated log."""
    activities = [EX + "byIri", "überhitzt", "board jam", "4711", "Stop", "Smoke"]
    (tmp_path / "alarms.csv").write_text("case,activity\n" + "".join(f"1,{name}\n" for name in activities))
    (tmp_path / "orders.csv").write_text("case,activity\n1,Order\n1,Pay\n")
    store.load(tmp_path / "alarms.csv", tmp_path / "orders.csv")
    return load_trig(store, ALARM_GRAPH)


def test_activities_link_by_iri_property_label_and_local_name(alarm_store, caplog):
    caplog.set_level(logging.INFO, "kgstore")
    data = read_training_data(alarm_store, event_property=EX + "code")
    *linked_entities, new_entity = (data.entities[event] for event in data.events)
    assert linked_entities == [EX + name for name in ("byIri", "a1", "BoardJam", "a2")]
    assert "smoke" in new_entity
    assert "new entities: Smoke." in caplog.text
    assert f"Stop ({EX}a3, {EX}a4)" in caplog.text
    assert "orders.csv is ignored" in caplog.text


def test_link_activities_query_reports_each_outcome(alarm_store):
    alarm_store.train("link", method="rules")
    outcomes = dict(alarm_store.query("link-activities")[["activity", "outcome"]].to_numpy())
    assert [outcomes[name] for name in ("4711", "Stop", "board jam")] == ["unmatched", "ambiguous", "linked"]


def test_no_events_option_removes_derived_relations(writable_factory_store):
    has_derived_triples = "ASK { GRAPH <urn:kgstore:graph:derived:link> { ?s kg:oftenFollowedBy ?o } }"
    assert writable_factory_store.query(has_derived_triples) is True
    writable_factory_store.train("link", method="rules", events=False)
    assert writable_factory_store.query(has_derived_triples) is False


@pytest.mark.parametrize(
    ("event", "expected_class", "expected_source"),
    [("e387-zone", "HeatAlarm", "ovenB"), ("e948-nozzle", "JamAlarm", "placerE")],
)
def test_log_only_event_gets_type_and_source(factory_store, event, expected_class, expected_source):
    confident_links = {
        (predicate, value)
        for (subject, predicate, value), link in read_stored_links(factory_store).items()
        if event in subject and link.confidence > 0.5
    }
    assert {(RDF_TYPE, expected_class), ("hasSource", expected_source)} <= confident_links


def test_ranker_finds_source_of_mutually_exclusive_events():
    """Each sensor reports one of its eight states in each case, so its events never co-occur."""
    rng = np.random.default_rng(0)
    cases = [[f"{EX}e{8 * sensor + rng.integers(8)}" for sensor in rng.permutation(8)] for _ in range(600)]
    triples = [(f"{EX}e{event}", EX + "at", f"{EX}s{event // 8}") for event in range(64) if event % 8]
    model = fit_model(LinkData.from_triples(triples, cases), "ranker")
    predictions = [model.rank(LinkQuery(f"{EX}e{8 * sensor}", EX + "at"), 1)[0] for sensor in range(8)]
    assert [prediction.value for prediction in predictions] == [f"{EX}s{sensor}" for sensor in range(8)]
    assert "in the logs" in predictions[0].evidence.sentence
    assert predictions[0].evidence.precedents


def test_ranker_links_entities_with_similar_names():
    triples = [(f"{EX}PumpMotor{number}", RDF_TYPE, EX + "Motor") for number in range(60)]
    triples += [(f"{EX}pump_{number}", RDF_TYPE, EX + "Pump") for number in range(60)]
    triples += [(f"{EX}PumpMotor{number}", EX + "drives", f"{EX}pump_{number}") for number in range(10, 60)]
    model = fit_model(LinkData.from_triples(triples), "ranker")
    predictions = [model.rank(LinkQuery(f"{EX}PumpMotor{number}", EX + "drives"), 1)[0] for number in range(10)]
    assert [prediction.value for prediction in predictions] == [f"{EX}pump_{number}" for number in range(10)]
    assert "is named like" in predictions[0].evidence.sentence


def test_tokenize_name_splits_words_in_any_script():
    assert tokenize_name("PLCFault ÖlDruck_2 насос")[:6] == ["plc", "fault", "öl", "druck", "2", "насос"]
