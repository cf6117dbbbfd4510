"""Queries and evaluation of the task `link`, mostly on the sample factory."""

import json
from dataclasses import replace

import numpy as np
import pytest

from kgstore import InputError
from kgstore.completion.links.data import LinkData, LinkQuery
from kgstore.completion.links.task import compute_filtered_ranks
from support.links import EX, RDF_TYPE, fit_model, get_values, load_trig, predict_link, read_stored_links


def test_sparql_functions_predict_objects_and_subjects(factory_store):
    (row,) = factory_store.query(f"""PREFIX : <{EX}> SELECT * {{
        BIND(kgf:predict(:inspectorF, :feeds, 1) AS ?object) BIND(kgf:predictSubject(:feeds, :packerF, 1) AS ?subject)
        BIND(kgf:confidence(:placerD, :madeBy, :Quillon) AS ?correct)
        BIND(kgf:confidence(:placerD, :madeBy, :Ferrow) AS ?incorrect)
        BIND(kgf:rule(:placerD, :madeBy, :Quillon) AS ?rule) }}""").itertuples()
    assert (row.object, row.subject) == (EX + "packerF", EX + "inspectorF")
    assert 0.7 < row.correct < 1
    assert row.incorrect < 0.2
    assert row.rule.startswith("CONSTRUCT")
    with pytest.raises(InputError, match="learned nothing about the predicate"):
        factory_store.query(f"SELECT * {{ BIND(kgf:predict(<{EX}ovenA>, <{EX}colour>, 1) AS ?x) }}")


def test_predicate_absent_from_whole_class_gets_low_confidence(factory_store):
    predictions = predict_link(factory_store, "feeds", subject="packerA")["predictions"]
    assert predictions
    assert max(prediction["confidence"] for prediction in predictions) < 0.3


def test_unseen_entity_gets_most_frequent_values(factory_store):
    answer = predict_link(factory_store, "severity", subject="unseenAlarm")
    assert answer["unseen"] is True
    assert get_values(answer) == ["medium", "high", "low"]
    assert 0.2 < answer["predictions"][0]["confidence"] < 0.7
    assert "never seen" in answer["predictions"][0]["evidence"]["sentence"]


def test_invalid_query_line_does_not_affect_other_lines(factory_store):
    valid_query = {"subject": EX + "placerD", "predicate": EX + "madeBy", "top": 1}
    invalid_queries = [
        {"subject": EX + "a"},
        valid_query | {"object": EX + "b"},
        valid_query | {"subject": "a b"},
        valid_query | {"top": 0},
        [],
    ]
    content = "\n".join(map(json.dumps, [*invalid_queries, valid_query])).encode()
    *errors, last_answer = (answer.as_json(explain=False) for answer in factory_store.answers("link", content))
    assert ["error" in answer for answer in errors] == [True] * len(invalid_queries)
    assert get_values(last_answer) == ["Quillon"]


def test_stale_model_omits_triples_stored_after_training(writable_factory_store):
    store = writable_factory_store
    alarm, _, source = next(
        triple for triple in read_stored_links(store) if triple[1] == "hasSource" and "/" not in triple[0]
    )
    load_trig(store, f":placerD :madeBy :Quillon . :{alarm} :hasSource :loaderA .")
    rows = store.query(f"SELECT ?x {{ BIND(kgf:predict(<{EX}placerD>, <{EX}madeBy>, 1) AS ?x) }}")
    assert rows.x[0].startswith(EX)
    assert rows.x[0] != EX + "Quillon"
    remaining_triples = set(read_stored_links(store))
    assert remaining_triples
    assert not {("placerD", "madeBy", "Quillon"), (alarm, "hasSource", source)} & remaining_triples


def test_evaluation_reports_slices(factory_store):
    (record,) = factory_store.evaluate("link", methods=["rules"])
    slices = {(metrics["by"], metrics["value"]) for metrics in record["slices"]}
    assert {("direction", "subject"), ("relation", "hasSource"), ("entities", "event"), ("entities", "other")} <= slices
    assert record["mrr"] > 0.7
    assert record["mean_rank"] >= 1


def test_zero_shot_evaluation_predicts_from_logs_alone(factory_store):
    (record,) = factory_store.evaluate("link", methods=["rules"], zero_shot=0.2)
    assert [metrics["value"] for metrics in record["slices"] if metrics["by"] == "entities"] == [
        "event only in the log"
    ]
    assert next(metrics["mrr"] for metrics in record["slices"] if metrics["value"] == "hasSource") > 0.7
    with pytest.raises(InputError, match="needs a log"):
        factory_store.evaluate("link", zero_shot=0.2, events=False)


def test_evaluation_counts_unseen_entities_and_predicates_of_test_file(factory_store, tmp_path):
    triples = [("placerD", "madeBy", "Quillon"), ("ovenA", "feeds", "unseenMachine"), ("ovenA", "paints", "ovenB")]
    test_path = tmp_path / "test.nt"
    test_path.write_text("".join(" ".join(f"<{EX}{name}>" for name in triple) + " .\n" for triple in triples))
    (record,) = factory_store.evaluate("link", methods=["rules"], test=test_path)
    assert record["questions"] == 6
    assert 1 / 6 <= record["hits@1"] <= 2 / 6


def test_filtered_ranks_break_ties_pessimistically_and_skip_other_answers():
    model = fit_model(LinkData.from_triples([(f"{EX}s{number}", RDF_TYPE, f"{EX}c{number}") for number in range(5)]))
    ranking = replace(model.rank(LinkQuery(EX + "new", RDF_TYPE), 5), scores=np.array([9.0, 5, 5, 5, 1]))
    first, second, third, _, fifth = (prediction.value for prediction in ranking)
    assert compute_filtered_ranks(ranking, [second]) == [4]
    assert compute_filtered_ranks(ranking, [second, fifth], other_answers=[first, third]) == [2, 2]
    assert compute_filtered_ranks(ranking, [EX + "unseen"]) == [10]
    assert compute_filtered_ranks(ranking[:0], [first]) == [10]
