"""`validate`, compared with the SHACL engine pySHACL."""

import random

import pyshacl
import pytest
import rdflib
from pyoxigraph import DefaultGraph, Literal, NamedNode, Quad, RdfFormat, Store, serialize

from kgstore.mapping.ontology import load_ontology_triples, load_shape_triples
from kgstore.mapping.vocabulary import RDF, RDFS, SH, XSD
from kgstore.validation.graphs import DataGraph, SchemaGraph
from kgstore.validation.shapes import compile_shapes
from support.commands import run_kgstore

LITERALS = [
    *map(Literal, ("text", "", 2, -1, 0, 0.5, 7.0, True)),
    Literal("many", datatype=XSD.integer),
    Literal("2024-03-01T10:00:00Z", datatype=XSD.dateTime),
]


def convert_to_rdflib(triples):
    return rdflib.Graph().parse(data=serialize(triples, format=RdfFormat.N_TRIPLES), format="nt")


@pytest.mark.parametrize("seed", range(3))
def test_violations_in_random_data_match_pyshacl(seed):
    rng = random.Random(seed)
    ontology, shapes = SchemaGraph(load_ontology_triples()), SchemaGraph(load_shape_triples())
    hierarchy = [triple for triple in ontology.triples if triple.predicate == RDFS.subClassOf]
    classes = sorted(
        {class_ for _, class_ in shapes.get_pairs(SH.targetClass)} | {triple.subject for triple in hierarchy}, key=str
    )
    predicates = sorted(
        {predicate for _, predicate in shapes.get_pairs(SH.path) if isinstance(predicate, NamedNode)}, key=str
    )
    resources = [NamedNode(f"http://example.org/{number}") for number in range(25)]
    rdf = Store()
    for resource in resources:
        rdf.extend(Quad(resource, RDF.type, class_) for class_ in rng.sample(classes, 3))
        rdf.extend(
            Quad(resource, predicate, rng.choice(resources + 3 * LITERALS))
            for predicate in rng.choices(predicates, k=30)
        )
    data = DataGraph(rdf, [DefaultGraph()])
    actual = {
        (focus.value, query.parameter.value.removeprefix(SH.iri).lower())
        for query in compile_shapes(data, ontology, shapes)
        for focus, _ in query.find_failures(data)
    }

    graph = convert_to_rdflib([*(quad.triple for quad in rdf), *hierarchy])
    results = pyshacl.validate(graph, shacl_graph=convert_to_rdflib(shapes.triples))[1]
    expected = {
        (
            str(results.value(result, rdflib.SH.focusNode)),
            component.fragment.removesuffix("ConstraintComponent").lower(),
        )
        for result, component in results.subject_objects(rdflib.SH.sourceConstraintComponent)
    }
    assert len(expected) > 50
    assert actual == expected


def test_completed_sample_conforms(completed_models):
    assert "conforms" in run_kgstore("validate", store=completed_models).stdout


def test_violation_names_requirement_and_resource(writable_models, tmp_path):
    (tmp_path / "orphan.ttl").write_text("<http://example.org/orphan> a <urn:kgstore:ontology#Activity> .")
    writable_models.load(tmp_path / "orphan.ttl")
    result = run_kgstore("validate", store=writable_models, expect_success=False)
    assert "kg:inProcess of a kg:Activity must have at least 1 value" in result.stdout
    assert "<http://example.org/orphan>" in result.stdout
