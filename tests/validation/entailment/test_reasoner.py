"""The entailed graph, compared with the reasoner owlrl."""

import random

import pytest
from pyoxigraph import RdfFormat, parse

from benchmarks.baselines import owl_rl
from kgstore.mapping.vocabulary import ENTAILED_GRAPH, PREFIXES
from kgstore.validation.entailment import open_entailed_generation
from kgstore.validation.entailment.reasoner import derive_triples
from kgstore.validation.entailment.rules import LIST

PROLOGUE = "".join(f"@prefix {name}: <{iri}> .\n" for name, iri in {**PREFIXES, "": "http://example.org/"}.items())
# c, d and e are classes, p, q and r are properties, and x and y are individuals.
AXIOM_TEMPLATES = [
    "{c} rdfs:subClassOf {d}",
    "{c} owl:equivalentClass {d}",
    "{p} rdfs:subPropertyOf {q}",
    "{p} owl:equivalentProperty {q}",
    "{p} rdfs:domain {c}",
    "{p} rdfs:range {c}",
    "{p} owl:inverseOf {q}",
    "{p} a owl:SymmetricProperty",
    "{p} a owl:TransitiveProperty",
    "{p} a owl:FunctionalProperty",
    "{p} a owl:InverseFunctionalProperty",
    "{p} owl:propertyChainAxiom ({q} {r})",
    "{p} owl:propertyChainAxiom ({q} {r} {p})",
    "{x} owl:sameAs {y}",
    "{c} owl:hasKey ({p} {p})",  # owlrl 7.6 ignores the last property of a key
    "{c} owl:equivalentClass [ owl:onProperty {p} ; owl:hasValue {x} ]",
    "{c} owl:equivalentClass [ owl:onProperty {p} ; owl:someValuesFrom {d} ]",
    "{c} owl:equivalentClass [ owl:onProperty {p} ; owl:someValuesFrom owl:Thing ]",
    "{c} owl:equivalentClass [ owl:onProperty {p} ; owl:allValuesFrom {d} ]",
    "{c} rdfs:subClassOf [ owl:onProperty {p} ; owl:allValuesFrom {d} ]",
    "{c} rdfs:subClassOf [ owl:onProperty {p} ; owl:maxCardinality 1 ]",
    "{c} rdfs:subClassOf [ owl:onProperty {p} ; owl:maxQualifiedCardinality 1 ; owl:onClass {d} ]",
    "{c} owl:equivalentClass [ owl:intersectionOf ({d} {e}) ]",
    "{c} owl:equivalentClass [ owl:unionOf ({d} {e}) ]",
    "{c} owl:oneOf ({x} {y})",
]


def generate_ontology(seed):
    """Generate facts and six axioms. Five successive seeds cover all the templates."""
    rng = random.Random(seed)
    classes, properties, individuals = (
        [f":{prefix}{index}" for index in range(count)] for prefix, count in (("C", 5), ("p", 4), ("x", 12))
    )
    statements = [
        *(f"{class_} a owl:Class" for class_ in classes),
        *(f"{property_} a owl:ObjectProperty" for property_ in properties),
        *(f"{individual} a {rng.choice(classes)}" for individual in individuals),
        *(" ".join(map(rng.choice, (individuals, properties, individuals))) for _ in range(20)),
    ]
    for template in [*AXIOM_TEMPLATES[seed % 5 :: 5], rng.choice(AXIOM_TEMPLATES)]:
        terms = [*rng.sample(classes, 3), *rng.sample(properties, 3), *rng.sample(individuals, 2)]
        statements.append(template.format(**dict(zip("cdepqrxy", terms, strict=True))))
    return " .\n".join(statements) + " ."


def load_turtle(store, path, turtle):
    path.write_text(PROLOGUE + turtle)
    store.load(path)
    return store.directory.open_snapshot()


def read_entailed_triples(snapshot):
    quads = open_entailed_generation(snapshot).rdf.quads_for_pattern(None, None, None, ENTAILED_GRAPH)
    return {quad.triple for quad in quads}


@pytest.mark.parametrize("seed", range(10))
def test_random_ontology_matches_owlrl(store, tmp_path, seed):
    with load_turtle(store, tmp_path / "ontology.ttl", generate_ontology(seed)) as snapshot:
        facts = {quad.triple for quad in snapshot.iter_facts()}
        actual = owl_rl.select_comparable_triples(open_entailed_generation(snapshot).rdf)
        assert facts.isdisjoint(read_entailed_triples(snapshot))
        known = set(map(tuple, facts))
        for statement, (_, premises) in derive_triples(snapshot).items():  # no derivation is circular
            assert all(premise in known or premise[1].value.startswith(LIST.iri) for premise in premises)
            known.add(statement)
    graph = owl_rl.build_rdflib_graph(facts)
    owl_rl.expand_graph(graph)
    assert actual == owl_rl.read_comparable_triples(graph)
    assert actual - facts


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (":p rdfs:range :C ; a owl:FunctionalProperty, owl:SymmetricProperty . :x :p 1, 2 .", ""),
        (":p owl:propertyChainAxiom _:cycle . _:cycle rdf:first :q ; rdf:rest _:cycle . :x :q :y .", ""),
        (":K owl:hasKey (:a :b) . :x a :K ; :a 1 ; :b 2 . :y a :K ; :a 1 ; :b 3 .", ""),
        (
            ":sibling owl:propertyChainAxiom (:parent [ owl:inverseOf :parent ]) . :x :parent :m . :y :parent :m .",
            ":x :sibling :x, :y . :y :sibling :x, :y .",
        ),
        (
            ":C a owl:Class . owl:Thing owl:hasKey (:id) . :x a :C ; :id 7 . :y a :C ; :id 7 .",
            ":C rdfs:subClassOf owl:Thing . :x a owl:Thing ; owl:sameAs :y . :y a owl:Thing ; owl:sameAs :x .",
        ),
        (
            ":kindOf rdfs:subPropertyOf rdfs:subClassOf . :A :kindOf :B . :x a :A .",
            ":A rdfs:subClassOf :B . :x a :B .",
        ),
        (":p owl:sameAs :q . :x :p 1 .", ":q owl:sameAs :p . :x :q 1 ."),
        (
            ":Reply rdfs:subClassOf kg:Template . :x a :Reply .",
            ":x a kg:Template, skos:Concept . :Reply rdfs:subClassOf skos:Concept . "
            "kg:Template rdfs:subClassOf skos:Concept .",
        ),
    ],
    ids=["literals", "cyclic list", "partial key", "inverse in chain", "Thing", "metamodel", "same property", "kg"],
)
def test_special_case(store, tmp_path, facts, expected):
    with load_turtle(store, tmp_path / "ontology.ttl", facts) as snapshot:
        assert read_entailed_triples(snapshot) == {quad.triple for quad in parse(PROLOGUE + expected, RdfFormat.TURTLE)}
