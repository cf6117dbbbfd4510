"""After any writes, the derived indexes equal what a scan of the facts finds."""

import random
from collections import Counter

import pytest
from pyoxigraph import BlankNode, DefaultGraph, Literal, NamedNode, Quad

from kgstore.mapping.vocabulary import RDF, RDFS
from kgstore.store import StoreDirectory, journal, label_index, statistics
from kgstore.store.generation import MERGED_GRAPH

GRAPHS = [DefaultGraph(), NamedNode("x:g"), NamedNode("x:h"), BlankNode("graph")]
RESOURCES = [NamedNode("x:a"), NamedNode("x:b"), BlankNode("c")]


def draw_quad(rng):
    predicate, value = rng.choice(
        [(RDF.type, rng.choice(RESOURCES)), (RDFS.label, Literal(f'Näme\n"{rng.randrange(6)}"', language="de"))]
    )
    return Quad(rng.choice(RESOURCES), predicate, value, rng.choice(GRAPHS))


def search_existing_labels(generation, query):
    labels = label_index.search_labels(label_index.open_label_segments(generation), query)
    return [label for label in labels if generation.has_fact(value=label)]


def assert_indexes_match(snapshot, facts):
    triples = {quad.triple for quad in facts}
    assert Counter(map(tuple, snapshot.run_select("SELECT ?s ?p ?o { ?s ?p ?o }"))) == Counter(map(tuple, triples))
    assert statistics.get_triple_count(snapshot) in (None, len(triples))
    expected_terms = {
        "properties": [triple.predicate for triple in triples],
        "classes": [triple.object for triple in triples if triple.predicate == RDF.type],
        "graphs": [quad.graph_name for quad in facts if quad.graph_name != DefaultGraph()],
    }
    for dimension, terms in expected_terms.items():
        assert statistics.get_term_counts(snapshot, dimension) == Counter(terms)
    labels = {triple.object for triple in triples if triple.predicate == RDFS.label}
    assert Counter(search_existing_labels(snapshot, "NAME")) == Counter(labels)


@pytest.mark.parametrize(("max_journal_bytes", "triples_per_lookup"), [(1 << 20, 0), (1 << 20, 60), (300, 0)])
def test_indexes_match_facts_after_random_writes(tmp_path, monkeypatch, max_journal_bytes, triples_per_lookup):
    monkeypatch.setattr(journal, "_MAX_JOURNAL_BYTES", max_journal_bytes)
    monkeypatch.setattr(statistics, "_TRIPLES_PER_LOOKUP", triples_per_lookup)
    monkeypatch.setattr(statistics, "_MAX_DELTAS", 1)
    monkeypatch.setattr(label_index, "_MAX_SEGMENT_LABELS", 4)
    rng, facts, had_overlap = random.Random(max_journal_bytes + triples_per_lookup), set(), False
    with StoreDirectory.open_or_create(tmp_path / "store") as directory:
        for _ in range(12):
            added = {draw_quad(rng) for _ in range(rng.randrange(8))}
            removed = {quad for quad in sorted(facts, key=str) if rng.random() < 0.2}
            with directory.open_transaction(rng.choice(["update", "update", "complete"])) as transaction:
                transaction.insert_quads(added)
                for quad in removed:
                    transaction.delete_quad(quad)
            facts = (facts | added) - removed
            had_overlap |= len({quad.triple for quad in facts}) < len(facts)
            with directory.open_snapshot() as snapshot:
                assert_indexes_match(snapshot, facts)
    assert had_overlap


def test_disjoint_graphs_need_no_merged_graph(tmp_path):
    quads = [Quad(RESOURCES[0], RDFS.label, Literal(number), graph) for number, graph in enumerate(GRAPHS)]
    with (
        StoreDirectory.open_or_create(tmp_path / "store") as directory,
        directory.open_transaction("update") as transaction,
    ):
        transaction.insert_quads(quads)
    with directory.open_snapshot() as snapshot:
        assert set(snapshot.get_merged_graphs()) == set(GRAPHS) and not snapshot.rdf.contains_named_graph(MERGED_GRAPH)


def test_label_search_ranks_word_boundary_matches_and_short_labels_first():
    labels = [f"Order {number}" for number in range(3000, 0, -1)] + ["Reorder 12", "12th order"]
    segment = label_index.LabelSegment(label_index.LabelSegment.encode_labels(map(Literal, labels)))
    ranking = [label.value for label in label_index.search_labels([segment], "order 12")]
    assert ranking[:2] == ["Order 12", "Order 120"] and {"Reorder 12", "12th order", "Order 2912"} < set(ranking[111:])
