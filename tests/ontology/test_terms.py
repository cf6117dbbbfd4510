"""Every kg: term that the project uses is in the ontology, and is described there."""

import re

import pytest
from pyoxigraph import NamedNode, Triple

from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from support.tree import ROOT

SOURCE_DIRECTORIES = ("kgstore", "server", "benchmarks", "queries", "ontology", "docs")
SUFFIXES = {".py", ".html", ".js", ".rq", ".ru", ".ttl", ".md"}
# KG.iri is the namespace itself.
TERM_REFERENCE = re.compile(rf"(?:\bKG\.(?!iri\b)|\bkg:|{re.escape(KG.iri)}|\{{KG\.iri\}})([A-Za-z]\w*)")


def get_declared_names(triples):
    return {
        triple.subject.value.removeprefix(KG.iri)
        for triple in triples
        if triple.predicate == RDF.type and triple.subject.value.startswith(KG.iri)
    }


def find_undeclared_terms(root, triples):
    declared_names = get_declared_names(triples)
    # rglob does not follow the symbolic links in kgstore/, so each file is read once.
    files = [
        file for directory in SOURCE_DIRECTORIES for file in (root / directory).rglob("*") if file.suffix in SUFFIXES
    ]
    return sorted(
        f"{file.relative_to(root)}:{number}: kg:{name}"
        for file in files
        for number, line in enumerate(file.read_text().split("\n"), 1)
        for name in TERM_REFERENCE.findall(line)
        if name not in declared_names
    )


def find_undocumented_terms(triples):
    annotations = {(triple.subject, triple.predicate) for triple in triples if triple.object.value.strip()}
    return sorted(
        (name, predicate.value)
        for name in get_declared_names(triples)
        for predicate in (RDFS.label, RDFS.comment)
        if (NamedNode(KG.iri + name), predicate) not in annotations
    )


def test_every_referenced_term_is_declared():
    assert find_undeclared_terms(ROOT, load_ontology_triples()) == []


def test_every_term_has_label_and_comment():
    assert find_undocumented_terms(load_ontology_triples()) == []


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("kgstore/deep/code.py", "link = KG.folowedBy, KG.followedBy, KG.iri"),
        ("kgstore/code.py", 'query = "?a kg:followedBy/kg:folowedBy ?b"'),
        ("benchmarks/code.py", 'iri = f"{KG.iri}folowedBy"'),
        ("server/templates/page.html", "<a href='urn:kgstore:ontology#folowedBy'>kgf:predict</a>"),
        ("queries/next.rq", "SELECT * { ?a kg:folowedBy ?b }"),
        ("ontology/shapes/more.ttl", "[] sh:path kg:folowedBy ."),
    ],
)
def test_misspelt_term_is_reported(tmp_path, path, content):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(content)
    assert find_undeclared_terms(tmp_path, load_ontology_triples()) == [f"{path}:1: kg:folowedBy"]


def test_undeclared_term_in_real_source_is_reported():
    remaining_triples = [triple for triple in load_ontology_triples() if triple.subject != KG.waypoints]
    assert any(location.startswith("kgstore/mapping/") for location in find_undeclared_terms(ROOT, remaining_triples))


def test_term_without_annotations_is_reported():
    triples = [*load_ontology_triples(), Triple(KG.bare, RDF.type, RDF.Property)]
    assert find_undocumented_terms(triples) == [("bare", RDFS.comment.value), ("bare", RDFS.label.value)]
