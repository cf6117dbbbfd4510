"""The stored rules: each one's CONSTRUCT query yields its predictions, and its count query reproduces its counts."""

from collections import defaultdict
from random import Random

import pytest
from pyoxigraph import Triple

from kgstore.mapping.vocabulary import KG, RDF
from kgstore.predictions.stored_predictions import StoredPredictions
from support.commands import build_chain_graph, write_json_lines


def verify_stored_rules(store):
    """Run the queries of every stored rule, and return the number of rules that conclude a label."""
    with store.directory.open_snapshot() as snapshot:
        predictions = StoredPredictions(snapshot)
        triples_by_rule = defaultdict(list)
        for prediction in predictions.get_subjects(RDF.type, KG.Prediction):
            for rule in predictions.get_evidence(prediction).rules:
                triples_by_rule[rule].append(Triple(*predictions.get_triple(prediction)))
        assert len(triples_by_rule) == len(predictions.get_subjects(RDF.type, KG.Rule))
        label_rule_count = 0
        for rule, predicted_triples in triples_by_rule.items():
            conclusions = set(snapshot.rdf.query(rule.sparql))
            assert conclusions >= set(predicted_triples), rule
            (counts,) = snapshot.rdf.query(rule.count_sparql)
            assert (int(counts["support"].value), int(counts["bodyCount"].value)) == (rule.support, rule.body_count)
            if predicted_triples[0].predicate == KG.hasLabel:
                label_rule_count += 1
                assert sum(snapshot.has_fact(*triple) for triple in conclusions) == rule.support > 0
                assert sum(snapshot.has_fact(triple.subject, KG.hasLabel) for triple in conclusions) == rule.body_count
        return label_rule_count


def test_rule_queries_match_predictions_on_sample(writable_models):
    assert verify_stored_rules(writable_models) > 20
    writable_models.complete("activity", method="rules")
    assert verify_stored_rules(writable_models) > 100


@pytest.mark.parametrize("seed", range(4))
def test_rule_queries_match_predictions_on_random_graphs_with_loops_and_duplicates(seed, store, tmp_path):
    random = Random(seed)
    models = []
    for model_number in range(14):
        nodes = {f"n{index}": random.choice([*"ABCDEFGHIJ", "a", None]) for index in range(random.randint(1, 8))}
        edges = [random.choices(list(nodes), k=2) for _ in range(random.randint(0, 12))]
        copy_count = random.choice([1, 1, 3])
        models += [{"id": f"{model_number}-{copy}", "nodes": nodes, "edges": edges} for copy in range(copy_count)]
    store.load(write_json_lines(tmp_path / "models.jsonl", *models))
    store.complete("activity", method="rules")
    assert verify_stored_rules(store) > 10


def test_labels_rank_by_rule_confidence_and_exclude_draft_labels(store, tmp_path):
    models = [build_chain_graph(f"b{index}", "Start", "Often", f"b{index}", f"bb{index}") for index in range(3)]
    store.load(write_json_lines(tmp_path / "models.jsonl", *models, build_chain_graph("c", "Start", "Seldom", "c")))
    draft = build_chain_graph("draft", "Start", None)
    frame = store.predict("activity", draft, method="rules", explain=True, top=2)
    assert frame["value"].tolist() == ["Often", "Seldom"]
    assert frame["evidence"][0].startswith("In 3 of 4 places right after “Start”, the step is “Often”.")
    assert "Start" not in store.predict("activity", draft, method="rules")["value"].tolist()
