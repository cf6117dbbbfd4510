"""Contradictions between the facts and the user's own axioms."""

from kgstore.validation.entailment.contradictions import find_contradictions

ONTOLOGY = """
@prefix : <http://example.org/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:Pump owl:disjointWith :Site . :at rdfs:range :Site . :byRange a :Pump . :valid a :Pump ; :at :byRange, :hall .
[] a owl:AllDisjointClasses ; owl:members (:A :B :C) . :byMembers a :A, :C . :valid a :A .
:Void rdfs:subClassOf owl:Nothing . :byNothing a :Void .
:Off owl:complementOf :On . :byComplement a :On, :Off .
:feeds a owl:IrreflexiveProperty . :fills rdfs:subPropertyOf :feeds . :byLoop :fills :byLoop .
:owns a owl:AsymmetricProperty . :byCycle1 :owns :byCycle2 . :byCycle2 :owns :byCycle1, :valid .
:power a owl:FunctionalProperty . :byValues :power 1, 2 . :valid :power 1, 1.0 .
:likes owl:propertyDisjointWith :hates . :byProperties :likes :hall ; :hates :hall .
:Spare rdfs:subClassOf [ owl:onProperty :at ; owl:maxCardinality 0 ] . :byCount a :Spare ; :at :hall .
:serial a owl:InverseFunctionalProperty . :twin1 :serial 7 . :twin2 :serial 7 .
[] a owl:AllDifferent ; owl:distinctMembers (:twin1 :twin2 :valid) .
[] owl:sourceIndividual :byDenial ; owl:assertionProperty :near ; owl:targetIndividual :hall . :byDenial :near :hall .
"""


def test_only_contradictory_resources_are_reported(store, tmp_path):
    (tmp_path / "ontology.ttl").write_text(ONTOLOGY)
    store.load(tmp_path / "ontology.ttl")
    with store.directory.open_snapshot() as snapshot:
        failures = find_contradictions(snapshot)
    names = {focus.value.removeprefix("http://example.org/") for group in failures.values() for focus, _ in group}
    assert names == {
        *("byRange", "byMembers", "byNothing", "byComplement", "byLoop", "byCycle1", "byCycle2", "byValues"),
        *("byProperties", "byCount", "twin1", "twin2", "byDenial"),
    }
    assert "Nothing can be a <http://example.org/Pump> and be a <http://example.org/Site>." in failures
