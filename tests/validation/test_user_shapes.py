"""`validate` with the shapes that a user loaded, compared with pySHACL on the same file."""

import socket

import pyshacl
import pytest
import rdflib

from kgstore import KGStore
from support.commands import run_kgstore

PREFIXES = """@prefix : <http://example.org/> . @prefix sh: <http://www.w3.org/ns/shacl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> . @prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> . @prefix dash: <http://datashapes.org/dash#> .
"""
DATA = """
:Booster rdfs:subClassOf :Pump .
:p1 a :Pump ; :code "AB-1" ; :power 5 ; :limit 9 ; :at :hall ; :name "one"@en, "eins"@de ; :stages "2"^^xsd:int .
:p2 a :Booster ; :code "ab-2", "XY" ; :power 50 ; :limit 9 ; :at :yard ; :name "two"@en, "2"@en ; :stages 1.5 .
[] a :Pump ; :power "high" ; :at [ :in :plant ] ; :since "2020-02-30"^^xsd:date ; :shift "08:00:00"^^xsd:time .
:hall a :Site ; :in :plant . :plant a :Site .
"""
PROPERTY_CONSTRAINTS = [
    "sh:path :code ; sh:minCount 1 ; sh:maxCount 1 ; sh:order 1 ; sh:name 'code'",
    "sh:path :code ; sh:pattern '^[A-Z]+-'",
    "sh:path :code ; sh:pattern '^[A-Z]+-' ; sh:flags 'i'",
    "sh:path :code ; sh:pattern '^(?!XY)'",
    "sh:path :code ; sh:in ('AB-1' 'XY') ; sh:severity sh:Warning",
    "sh:path :code ; sh:hasValue 'AB-1'",
    "sh:path :power ; sh:maxInclusive 10 ; sh:datatype xsd:integer",
    "sh:path :power ; sh:lessThan :limit",
    "sh:path :power ; sh:or ([ sh:datatype xsd:string ] [ sh:maxExclusive 10 ])",
    "sh:path :stages ; sh:datatype xsd:int",
    "sh:path :stages ; sh:datatype xsd:int ; sh:not [ sh:hasValue 7 ]",
    "sh:path :since ; sh:datatype xsd:date",
    "sh:path :shift ; sh:datatype xsd:gYear",
    "sh:path :name ; sh:uniqueLang true ; sh:languageIn ('en')",
    "sh:path :at ; sh:class :Site ; sh:nodeKind sh:IRI",
    "sh:path :at ; sh:node [ sh:property [ sh:path :in ; sh:minCount 1 ] ]",
    "sh:path (:at [ sh:oneOrMorePath :in ]) ; sh:minCount 1",
    "sh:path :at ; sh:qualifiedValueShape [ sh:class :Site ] ; sh:qualifiedMinCount 1",
]
SHAPES = [
    *(f":S sh:targetClass :Pump ; sh:property [ {constraint} ] ." for constraint in PROPERTY_CONSTRAINTS),
    ":Pump a rdfs:Class, sh:NodeShape ; sh:property [ sh:path :code ; sh:minCount 1 ] .",
    ":Site a owl:Class ; sh:property [ sh:path :in ; sh:minCount 1 ] .",
    ":S a sh:PropertyShape ; sh:targetSubjectsOf :power ; sh:path :limit ; sh:minCount 1 .",
    ":S sh:targetNode :p1, :absent ; sh:property [ sh:path :code ; sh:minCount 1 ] .",
    ":S sh:targetObjectsOf :at ; sh:closed true ; sh:property [ sh:path :in ] .",
    ":S sh:targetClass :Pump ; sh:node :T . :T sh:targetClass :Site ; sh:property [ sh:path :in ; sh:minCount 1 ] .",
    ":S sh:targetClass :Pump ; sh:nodeKind sh:IRI ; sh:property [ sh:path :x ; sh:minCount 1 ; sh:deactivated true ] .",
    """:S sh:targetClass :Pump ; sh:sparql [ sh:message "Too strong." ; sh:prefixes :prefixes ;
          sh:select "SELECT $this ?value { $this ex:power ?value FILTER(?value > 10) }" ] .
       :prefixes sh:declare [ sh:prefix "ex" ; sh:namespace "http://example.org/"^^xsd:anyURI ] .""",
    """:S a sh:NodeShape ; sh:class :Site ;
          sh:target [ a sh:SPARQLTarget ; sh:select "SELECT ?this { ?x <http://example.org/at> ?this }" ] .""",
    """:S sh:targetClass :Pump ; sh:property [ sh:path :code ; :exactLength 4 ] .
       :Length a sh:ConstraintComponent ; sh:parameter [ sh:path :exactLength ] ;
          sh:validator [ a sh:SPARQLAskValidator ; sh:ask "ASK { FILTER(STRLEN($value) = $exactLength) }" ] .""",
]


@pytest.fixture(scope="module")
def load_shapes(tmp_path_factory):
    """Return a function that replaces the shapes in one store."""
    directory = tmp_path_factory.mktemp("shapes")

    def load(shapes):
        (directory / "plant.ttl").write_text(PREFIXES + DATA + shapes)
        store = KGStore(directory / "store")
        store.load(directory / "plant.ttl")
        return store

    return load


@pytest.mark.parametrize("shapes", SHAPES, ids=range(len(SHAPES)))
def test_violation_count_matches_pyshacl(load_shapes, shapes):
    _, results, _ = pyshacl.validate(rdflib.Graph().parse(data=PREFIXES + DATA + shapes), advanced=True)
    expected_count = len(list(results.objects(None, rdflib.SH.result)))
    report = load_shapes(shapes).validate()
    assert report.unchecked == report.notes == []
    assert sum(problem.count for problem in report.violations) == expected_count > 0


def test_message_names_the_constraint_of_either_engine(load_shapes):
    report = load_shapes("""
        :S sh:targetClass :Booster ; sh:property [ sh:path :power ; sh:maxInclusive 10 ; sh:severity sh:Warning ] .
        :T sh:targetClass :Booster ;
           sh:property [ sh:path :at ; sh:not [ sh:hasValue :yard ] ; sh:message "Move it." ] .
    """).validate()
    assert [(problem.message.replace("http://example.org/", ""), problem.count) for problem in report.violations] == [
        ("<at> of a <Booster> must satisfy sh:not [ sh:hasValue <yard> ]. Move it.", 1),
        ("Warning: <power> of a <Booster> must be at most 10.", 1),
    ]


@pytest.mark.parametrize(
    ("constraint", "cause"),
    [
        ("sh:property [ sh:path :code ; sh:minCont 1 ]", "sh:minCont"),
        ("sh:property [ sh:path :code ; dash:singleLine true ]", "singleLine"),
        ("sh:js [ sh:jsFunctionName 'check' ]", "sh:js"),
        ("sh:property [ sh:path :code ; sh:minCount 'one' ]", "minCount"),
        ("sh:qualifiedValueShape [ sh:class :Site ] ; sh:qualifiedMinCount 1", "cannot be evaluated"),
        ("sh:property [ sh:minCount 1 ]", "cannot be evaluated"),
        ("sh:property [ sh:path :code ; sh:pattern '(' ]", "cannot be evaluated"),
        ("sh:sparql [ sh:select 'SELECT $this {' ]", "cannot be evaluated"),
    ],
)
def test_skipped_shape_prevents_conformance(load_shapes, constraint, cause):
    report = load_shapes(f":S sh:targetClass :Pump ; {constraint} .").validate()
    (message,) = report.unchecked
    assert "<http://example.org/S>" in message
    assert cause in message
    assert not report.valid


@pytest.mark.parametrize(("depth", "violation_count", "unchecked_count"), [(1, 1, 0), (8, 0, 1)])
def test_recursive_shape_does_not_hide_a_nested_violation(load_shapes, depth, violation_count, unchecked_count):
    parts = " ".join(f":part{index} :code 'A' ; :in :part{index + 1} ." for index in range(depth))
    report = load_shapes(f"""{parts} :S sh:targetNode :part0 ;
        sh:property [ sh:path :code ; sh:minCount 1 ], [ sh:path :in ; sh:node :S ] .""").validate()
    assert (len(report.violations), len(report.unchecked)) == (violation_count, unchecked_count)
    assert not report.valid


def test_shapes_cannot_reach_the_network(load_shapes):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"<http://127.0.0.1:{listener.getsockname()[1]}/>"
        report = load_shapes(f"""
            :shapes owl:imports {url} .
            :A sh:targetClass :Pump ; sh:sparql [ sh:select "SELECT $this FROM {url} {{ $this ?p ?o }}" ] .
            :B a sh:NodeShape ; sh:class :Site ;
               sh:target [ sh:select "SELECT ?this {{ SERVICE {url} {{ ?this ?p ?o }} }}" ] .
        """).validate()
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert ["SERVICE or FROM" in message for message in report.unchecked] == [True, True]
    assert "is imported but not loaded" in report.notes[0]


def test_conforming_data_has_notes_on_unused_shapes_and_rules(load_shapes):
    report = load_shapes("""
        :S sh:targetClass :Pump ; sh:property [ sh:path :power ; sh:minCount 1 ] ;
           sh:rule [ a sh:TripleRule ; sh:subject sh:this ; sh:predicate :checked ; sh:object true ] .
        :Off sh:targetClass :Pump ; sh:deactivated true ; sh:class :Site .
        :Unused a sh:NodeShape ; sh:class :Site .""").validate()
    assert report.valid
    assert "<http://example.org/Unused>" in report.notes[0]
    assert "sh:rule" in report.notes[1]


def test_command_fails_for_unchecked_shape(load_shapes):
    store = load_shapes(":S a sh:NodeShape ; sh:targetclass :Pump ; sh:class :Site .")
    result = run_kgstore("validate", store=store, expect_success=False)
    assert "conforms" not in result.stdout
    assert "sh:targetclass" in result.stdout
