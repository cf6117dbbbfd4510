"""Matching a typed correction to the stored values, and checking it against the user's ontology."""

import pytest
from pyoxigraph import NamedNode

from kgstore import InputError, KGStore
from kgstore.jobs.pages.display_names import NameResolver
from kgstore.jobs.review_constraints import OntologyConstraints
from kgstore.jobs.review_input import parse_value
from kgstore.mapping.iris import get_local_name
from support.files import write_file

NAMESPACE = "http://plant.example/"
PLANT = f"""
@prefix : <{NAMESPACE}> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
:feeds a owl:AsymmetricProperty ; owl:inverseOf :fedBy ; owl:propertyDisjointWith :backsUp .
:drives rdfs:subPropertyOf :feeds .
:madeBy a owl:FunctionalProperty ; rdfs:domain :Device ; rdfs:range :Maker .
:serial a owl:InverseFunctionalProperty .
:installed rdfs:range xsd:date .
:keptBy rdfs:range [ owl:unionOf (:Maker :Team) ] .
:Device rdfs:subClassOf [ owl:onProperty :locatedIn ; owl:allValuesFrom :Site ] .
:Pump rdfs:subClassOf :Device . :Device owl:disjointWith :Maker .
:p1 a :Pump ; :madeBy :Grundfos ; :feeds :p2 ; :risk "high" ; :serial "S1" ; :stages 3 ; :sealed true .
:p2 a :Pump ; rdfs:label "Feed pump" .
:p3 a :Pump ; rdfs:label "Sulzer" .
:Grundfos a :Maker . <{NAMESPACE}Gr%C3%BCn%20AG> a :Maker . :m2 a :Maker ; rdfs:label "Sulzer" .
:night a :Team ; :name "Night shift" . :hall a :Site .
:t1 a :Team ; rdfs:label "Crew" . :t2 a :Team ; rdfs:label "Crew" .
"""


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    store = KGStore(tmp_path_factory.mktemp("plant") / "store")
    store.load(write_file(store.path.parent / "plant.ttl", PLANT))
    return store


def check_correction(store, subject_name, predicate_name, text):
    subject, predicate = NamedNode(NAMESPACE + subject_name), NamedNode(NAMESPACE + predicate_name)
    with store.directory.open_snapshot() as snapshot:
        value, _ = parse_value(snapshot, subject, predicate, text)
        OntologyConstraints(snapshot).add_triple(subject, predicate, value)
    return get_local_name(value.value)


@pytest.mark.parametrize(
    ("predicate", "text", "expected"),
    [
        ("madeBy", "Grundfos", "Grundfos"),
        ("madeBy", "grundFOS", "Grundfos"),
        ("madeBy", "GRÜN ag", "Gr%C3%BCn%20AG"),
        ("madeBy", "sulzer", "m2"),
        ("keptBy", "Night", "night"),
        ("keptBy", "night SHIFT", "night"),
        ("feeds", "FEED  pump", "p2"),
        ("feeds", f"<{NAMESPACE}p1>", "p1"),
        ("locatedIn", "Hall", "hall"),
        ("risk", "High", "high"),
        ("risk", "Severe", "Severe"),
        ("stages", "04", "4"),
        ("sealed", "False", "false"),
        ("installed", "2025-02-28", "2025-02-28"),
    ],
)
def test_correction_matches_stored_values(plant, predicate, text, expected):
    assert check_correction(plant, "p3", predicate, text) == expected


@pytest.mark.parametrize(
    ("subject", "predicate", "text", "message"),
    [
        ("p1", "feeds", "p1", "its own value"),
        ("p1", "drives", "p1", "its own value"),
        ("p2", "drives", "p1", "asymmetric"),
        ("p1", "fedBy", "Feed pump", "asymmetric"),
        ("p1", "backsUp", "Feed pump", "excludes"),
        ("p2", "madeBy", "p1", "must have the class “Maker”, but “p1” has “Pump”"),
        ("night", "madeBy", "Grundfos", "subject of “madeBy” must have the class “Device”"),
        ("p2", "keptBy", "hall", "“Maker” or “Team”"),
        ("p2", "locatedIn", "night", "class “Site”"),
        ("p2", "keptBy", "crew", "Several resources"),
        ("p2", "madeBy", "Grund", "No resource"),
        ("p2", "serial", "s1", "no other resource"),
        ("p2", "stages", "2.5", "datatype integer"),
        ("p2", "installed", "2025-02-30", "datatype date"),
    ],
)
def test_invalid_correction_is_refused(plant, subject, predicate, text, message):
    with pytest.raises(InputError, match=message):
        check_correction(plant, subject, predicate, text)


def test_pages_name_a_resource_by_its_name_property(plant):
    with plant.directory.open_snapshot() as snapshot:
        assert NameResolver(snapshot).get_name(NamedNode(NAMESPACE + "night")).text == "Night shift"


def test_functional_property_keeps_one_value(plant, tmp_path):
    store = KGStore(tmp_path / "store").restore(plant.path)
    for subject, predicate, text, message in [("p1", "madeBy", "m2", "already has"), ("p3", "feeds", "p3", "its own")]:
        with pytest.raises(InputError, match=message):
            store.correct(NAMESPACE + subject, NAMESPACE + text, NAMESPACE + predicate)
    for maker in ("Grundfos", "Sulzer"):
        store.correct(f"{NAMESPACE}p2", maker, f"{NAMESPACE}madeBy")
    assert list(store.query(f"SELECT ?maker {{ <{NAMESPACE}p2> <{NAMESPACE}madeBy> ?maker }}")["maker"]) == [
        f"{NAMESPACE}m2"
    ]
