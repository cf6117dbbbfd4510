"""The default graph of a query is the RDF merge of the fact graphs."""

import pytest

from kgstore.jobs import local
from kgstore.jobs.update import run_update

TRIG = "<x:a> <x:p> 1 . <x:g> { <x:a> <x:p> 1, 2 } <x:h> { <x:a> <x:p> 2, 3 } <x:apart> { <x:b> <x:p> 4 }"
OBJECTS_QUERY = "SELECT ?o { ?s <x:p> ?o } ORDER BY ?o"


@pytest.fixture
def overlapping_store(store, tmp_path):
    (tmp_path / "graphs.trig").write_text(TRIG)
    store.load(tmp_path / "graphs.trig")
    return store


def apply_update(store, text):
    list(local.run_sparql_job(store.directory, run_update, text))


def test_shared_triple_matches_once_and_named_graphs_are_unchanged(overlapping_store):
    assert (
        overlapping_store.query(OBJECTS_QUERY)["o"].tolist()
        == overlapping_store.query(OBJECTS_QUERY, infer=True)["o"].tolist()
        == [1, 2, 3, 4]
    )
    assert overlapping_store.query(OBJECTS_QUERY, strict_dataset=True)["o"].tolist() == [1]
    for strict in (False, True):
        sizes = overlapping_store.query(
            "SELECT ?g (COUNT(*) AS ?n) { GRAPH ?g { ?s ?p ?o } } GROUP BY ?g", strict_dataset=strict
        )
        assert dict(sizes.values) == {"x:g": 2, "x:h": 2, "x:apart": 1}


def test_merged_graph_is_updated_after_every_operation(overlapping_store):
    apply_update(
        overlapping_store,
        """CLEAR DEFAULT ; DROP GRAPH <x:h> ; INSERT DATA { <x:b> <x:p> 4 } ;
        INSERT { <x:all> <x:sum> ?sum } WHERE { SELECT (SUM(?o) AS ?sum) { ?s <x:p> ?o } }""",
    )
    assert overlapping_store.query(OBJECTS_QUERY)["o"].tolist() == [1, 2, 4]
    assert overlapping_store.query("ASK { <x:all> <x:sum> 7 }")
    overlapping_store.rollback()
    assert overlapping_store.query(OBJECTS_QUERY)["o"].tolist() == [1, 2, 3, 4]


def test_purge_erases_the_merged_graph_and_the_label_index(overlapping_store):
    apply_update(
        overlapping_store, "INSERT DATA { GRAPH <x:g> { <x:zebediah> rdfs:label 'Zebediah' ; a <x:Zebediah> } }"
    )
    apply_update(overlapping_store, "DELETE WHERE { GRAPH <x:g> { <x:zebediah> ?p ?o } }")
    overlapping_store.remove(purge=True)
    assert overlapping_store.query(OBJECTS_QUERY)["o"].tolist() == [1, 2, 3, 4]
    contents = [path.read_bytes() for path in overlapping_store.path.rglob("*") if path.is_file()]
    assert contents and not any(b"ebediah" in content for content in contents)
