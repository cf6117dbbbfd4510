"""RDF and SPARQL results that clients of RDF 1.1 and XML 1.0 parse, whatever the data."""

import io
import random

import pytest
import rdflib
from lxml import etree
from pyoxigraph import (
    BaseDirection,
    BlankNode,
    CanonicalizationAlgorithm,
    Dataset,
    Literal,
    NamedNode,
    Quad,
    QueryResultsFormat,
    RdfFormat,
    Store,
    Triple,
    parse,
)
from rdflib.query import Result

from kgstore import InputError
from kgstore.mapping.vocabulary import ATTRIBUTE, PREFIXES, RDF
from kgstore.readers.rdf_writer import write_rdf, write_solutions
from kgstore.readers.rdf_xml import restore_statements

SUBJECT, PREDICATE = NamedNode("http://example.org/s?a&b"), NamedNode("http://example.org/p")
RTL_LITERAL = Literal("abc", language="ar", direction=BaseDirection.RTL)
NAMED_PREDICATES = [
    *(ATTRIBUTE.iri + name for name in ("Sprint%20A", "org:role", "a-1")),
    *("http://example.org/größe", "urn:x:1a", RDF.type.value, RDF.iri + "_1", "http://www.w3.org/2000/xmlns/ab"),
]
UNNAMED_PREDICATES = [
    *(ATTRIBUTE.iri + name for name in ("Custom%20field%20%28Team%29", "Sprint%201", "Cost%20%E2%82%AC")),
    *("http://example.org/123", "http://example.org/", "http://www.w3.org/2000/xmlns/a", RDF.li.value, RDF.about.value),
]


def serialize_rdf(quads, syntax=RdfFormat.RDF_XML, **options):
    output = io.BytesIO()
    notice = write_rdf(quads, output, syntax, **options)
    return output.getvalue(), notice


def canonicalize_quads(quads):
    dataset = Dataset(quads)
    dataset.canonicalize(CanonicalizationAlgorithm.UNSTABLE)
    return set(dataset)


def generate_quads(seed):
    generator = random.Random(seed)
    nodes = [SUBJECT, NamedNode("http://example.org/1"), RDF.li, BlankNode("1a"), BlankNode("b")]
    fragments = [*"a <>&\"'\r\n\t\x00\x1b\x7f\x85␛\ufffe\uffff\U0001f600", "]]>", "?>", "--", "@ar--rtl"]
    for _ in range(30):
        text = "".join(generator.choices(fragments, k=generator.randrange(4)))
        values = [
            *(Literal(text), Literal(text, language="ar"), Literal(text, datatype=SUBJECT), generator.choice(nodes)),
            Literal(text, language="ar", direction=BaseDirection.RTL),
        ]
        predicate = NamedNode(generator.choice(NAMED_PREDICATES + UNNAMED_PREDICATES))
        yield Quad(generator.choice(nodes), predicate, generator.choice(values))


@pytest.mark.parametrize("seed", range(20))
def test_rdf_xml_is_well_formed_and_restorable(seed):
    quads = list(generate_quads(seed))
    document, _ = serialize_rdf(quads, prefixes=PREFIXES if seed % 2 else None)
    etree.fromstring(document)
    assert len(rdflib.Graph().parse(data=document, format="xml")) == len(set(parse(document, RdfFormat.RDF_XML)))
    restored_quads = restore_statements(document, parse(document, RdfFormat.RDF_XML))
    assert canonicalize_quads(restored_quads) == canonicalize_quads(quads)


def test_expressible_triples_have_no_substitutes():
    quads = [Quad(SUBJECT, NamedNode(iri), Literal(" a\r\n<&> ")) for iri in NAMED_PREDICATES]
    document, notice = serialize_rdf(quads)
    graph = rdflib.Graph().parse(data=document, format="xml")
    assert notice is None
    assert {tuple(map(str, triple)) for triple in graph} == {
        (SUBJECT.value, iri, " a\r\n<&> ") for iri in NAMED_PREDICATES
    }


@pytest.mark.parametrize("iri", [*UNNAMED_PREDICATES, "http://example.org/ស្ថានភាព"])
def test_substitutes_are_declared(iri):
    document, notice = serialize_rdf([Quad(SUBJECT, NamedNode(iri), Literal("\x1b[0m"))])
    graph = rdflib.Graph().parse(data=document, format="xml")
    alias = graph.value(None, rdflib.OWL.equivalentProperty, rdflib.URIRef(iri))
    assert str(graph.value(rdflib.URIRef(SUBJECT.value), alias)) == "␛[0m"
    assert "1 predicate" in notice and "1 literal" in notice and notice.encode() in document


def test_empty_graph_and_triple_terms_are_written():
    for quads in ([], [Quad(SUBJECT, RDF.reifies, Triple(SUBJECT, PREDICATE, Literal(1)))]):
        assert list(parse(serialize_rdf(quads)[0], RdfFormat.RDF_XML)) == quads


def test_invalid_instruction_is_reported():
    with pytest.raises(InputError, match="kgstore-original"):
        restore_statements(b'<?kgstore-original {"predicate": 1}?>', [])


@pytest.mark.parametrize(("syntax", "rdflib_format"), [(RdfFormat.TURTLE, "turtle"), (RdfFormat.N_TRIPLES, "nt")])
def test_direction_is_omitted_only_from_language_tags(syntax, rdflib_format):
    texts = [f'@ar--rtl "{index}"@ar--rtl \\' for index in range(400)]  # several of Oxigraph's buffers
    quads = [Quad(SUBJECT, PREDICATE, Literal(text, language="ar-eg", direction=BaseDirection.RTL)) for text in texts]
    document, notice = serialize_rdf(quads, syntax, keep_direction=False)
    graph = rdflib.Graph().parse(data=document, format=rdflib_format)
    assert set(graph.objects()) == {rdflib.Literal(text, lang="ar-eg") for text in texts} and "direction" in notice
    assert list(parse(serialize_rdf(quads, syntax)[0], syntax)) == quads


@pytest.mark.parametrize(
    ("format_", "text", "expected_text"),
    [("XML", "\x00\x1b\ufffe\t" * 3000, "␀␛\ufffd\t" * 3000), ("JSON", "\x1b", "\x1b"), ("TSV", "a", "a")],
    ids=["xml", "json", "tsv"],
)
def test_solutions_are_parsed_by_rdflib(format_, text, expected_text):
    store, output = Store(), io.BytesIO()
    store.extend(Quad(SUBJECT, PREDICATE, value) for value in (RTL_LITERAL, Literal(text)))
    write_solutions(store.query("SELECT ?o { ?s ?p ?o }"), output, getattr(QueryResultsFormat, format_))
    values = {row[0] for row in Result.parse(io.BytesIO(output.getvalue()), format=format_.lower())}
    assert values == {rdflib.Literal("abc", lang="ar"), rdflib.Literal(expected_text)}
