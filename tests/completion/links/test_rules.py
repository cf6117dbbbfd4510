"""Rule mining, and the SPARQL of rules: it must construct the predicted triple and reproduce the rule's counts."""

import gzip
import random

import numpy as np
import pytest
from pyoxigraph import NamedNode, Triple

from kgstore.completion.links import rule_evidence
from kgstore.completion.links.data import LinkData, LinkQuery, name_to_term
from kgstore.completion.links.task import build_examples, compute_filtered_ranks
from support.links import EX, RDF_TYPE, fit_model, load_trig, read_training_data


def load_random_graph(store, seed):
    """Load a graph with self-links, blank nodes, literals, numbers, OWL classes, and triples in two named graphs.

    Return its training data.
    """
    rng = random.Random(seed)
    nodes = [f":n{number}" for number in range(22)] + ["_:a", "_:b"]
    lines = [f"{rng.choice(nodes)} :{rng.choice('pqr')} {rng.choice(nodes)} ." for _ in range(90)]
    lines += [f"{node} a :C{nodes.index(node) % 2}, owl:NamedIndividual ." for node in rng.sample(nodes, 20)]
    lines += [f'{node} :grade "say \\"{nodes.index(node) % 2}\\"" .' for node in rng.sample(nodes, 20)]
    lines += [f'{node} :grade "" .' for node in rng.sample(nodes, 3)]
    lines += [f"{node} :weight {number + 50.5 * (number % 2)} ." for number, node in enumerate(nodes)]
    return read_training_data(load_trig(store, "\n".join([*lines[:100], ":g {", *lines[80:], "}"])))


def sample_queries(data, query_count):
    """Return `query_count` random queries about the named entities of `data`."""
    rng = random.Random(0)
    entities = [name for name in data.entities if name.startswith(EX)]
    return [LinkQuery(rng.choice(entities), rng.choice(data.relations), rng.random() < 0.5) for _ in range(query_count)]


def verify_cited_rules(store, model, queries):
    """Run the SPARQL of every rule that `model` cites for `queries`, check the results, and return the rules."""
    triples_by_rule, citation_count = {}, 0
    with store.directory.open_snapshot() as snapshot:
        for query in queries:
            for prediction in model.rank(query, 4):
                known = name_to_term(query.known)
                subject, value = (prediction.term, known) if query.inverse else (known, prediction.term)
                for rule in prediction.evidence.rules:
                    if rule not in triples_by_rule:
                        (counts,) = snapshot.run_select(rule.count_sparql)
                        assert [int(count.value) for count in counts] == [rule.support, rule.body_count], rule
                        triples_by_rule[rule] = set(snapshot.rdf.query(rule.sparql, default_graph=snapshot.fact_graphs))
                    assert Triple(subject, NamedNode(query.predicate), value) in triples_by_rule[rule], rule
                    citation_count += 1
    assert citation_count > len(queries)
    return list(triples_by_rule)


@pytest.mark.parametrize("seed", range(3))
def test_rule_queries_reproduce_predictions_and_counts(store, seed):
    data = load_random_graph(store, seed)
    grade_queries = [LinkQuery(f"{EX}n{number}", EX + "grade") for number in range(22)]
    rules = verify_cited_rules(store, fit_model(data), sample_queries(data, 30) + grade_queries)
    assert {"?y" in rule.sparql for rule in rules} == {True, False}  # path rules and constant rules


def test_expensive_rule_is_counted_on_sample(store, monkeypatch):
    monkeypatch.setattr(rule_evidence, "_COUNTING_EDGE_BUDGET", 300)
    data = load_random_graph(store, seed=0)
    rules = verify_cited_rules(store, fit_model(data), sample_queries(data, 30))
    assert any("VALUES" in rule.count_sparql and "sample" in rule.text and rule.body_count for rule in rules)


def test_stored_rules_over_derived_relations_run_as_user_queries(factory_store):
    rules = factory_store.query("""SELECT * { GRAPH <urn:kgstore:graph:predictions> {
        ?x rdf:subject ?s ; rdf:predicate ?p ; rdf:object ?o ;
        kg:evidence/kg:strongestRule [ sh:construct ?construct ; kg:countQuery ?count ; kg:support ?support ;
        kg:bodyCount ?body ] } FILTER(CONTAINS(?construct, "derived:link")) } ORDER BY ?x LIMIT 3""")
    assert len(rules) == 3
    for _, rule in rules.iterrows():
        assert factory_store.query(rule["count"]).to_numpy().tolist() == [[rule.support, rule.body]]
        assert (rule.s, rule.p, rule.o) in {tuple(map(str, triple)) for triple in factory_store.query(rule.construct)}


@pytest.mark.parametrize("method", ["rules", "ranker"])
def test_fit_is_deterministic_for_seed(store, method):
    data = load_random_graph(store, seed=1)
    first, second = (fit_model(data, method, seed=3).fitted for _ in range(2))
    assert first.arrays
    assert first.meta == second.meta
    np.testing.assert_equal(first.arrays, second.arrays)


def test_exhausted_time_budget_skips_path_rules_with_warning(store, caplog):
    model = fit_model(load_random_graph(store, seed=1), time_budget=1e-9)
    assert len(model.rule_set.path_rules.bodies) == 0
    assert "--time-budget" in caplog.text
    assert model.rank(LinkQuery(EX + "n1", EX + "p"), 3)


def test_candidate_count_is_bounded_for_hub():
    parts = [f"{EX}p{number}" for number in range(60_000)]
    triples = [(part, EX + "in", f"{EX}bin{number % 50}") for number, part in enumerate(parts)]
    model = fit_model(LinkData.from_triples(triples + [(part, RDF_TYPE, EX + "Part") for part in parts[5:]]))
    predictions = model.rank(LinkQuery(EX + "Part", RDF_TYPE, inverse=True), 5)
    assert {prediction.value for prediction in predictions} == set(parts[:5])
    hub, step = model.index.get_entity_id(EX + "bin7"), model.resolve_step(EX + "in", inverse=True)
    assert len(model.score_candidates(hub, step).entities) < 31_000


def test_rules_reach_minimum_mrr_on_manufacturing_benchmark(shared_data):
    def read_split(split):
        with gzip.open(shared_data / "links" / "manufacturing" / f"{split}.nt.gz", "rt") as lines:
            return [tuple(term[1:-1] for term in line.split()[:3]) for line in lines]

    data = LinkData.from_triples(read_split("train"))
    model, validation_triples = fit_model(data), read_split("valid")
    held_out_examples = build_examples(validation_triples + read_split("test"), data)
    all_answers = {example.query: example.all_answers for example in held_out_examples}
    ranks = [
        rank
        for example in build_examples(validation_triples, data)
        for rank in compute_filtered_ranks(model.rank(example.query, 1000), example.answers, all_answers[example.query])
    ]
    assert np.mean(1 / np.array(ranks)) > 0.5
