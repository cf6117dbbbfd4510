"""Loading RDF and delimited triples."""

import gzip
import io

import pytest
from pyoxigraph import CanonicalizationAlgorithm, Dataset, RdfFormat, parse

from kgstore import InputError, KGStore
from kgstore.readers.rdf import RDF_SYNTAXES
from support.commands import export_quads, run_kgstore
from support.files import write_file

TURTLE = '@prefix x: <http://example.org/> .\nx:a x:name "Zoë _:b"@de ; x:size 7 ; x:part [ x:of x:b ] .\n'
RDF_XML = """<!DOCTYPE r [{}]><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="urn:x:">
<rdf:Description rdf:about="{}"><x:name>{}</x:name></rdf:Description></rdf:RDF>"""


def export_canonical_quads(store):
    dataset = Dataset(parse("\n".join(export_quads(store)), RdfFormat.N_QUADS))
    dataset.canonicalize(CanonicalizationAlgorithm.UNSTABLE)
    return set(map(str, dataset))


@pytest.mark.parametrize("syntax", RDF_SYNTAXES)
def test_export_in_each_syntax_is_detected_and_reloads_identically(syntax, store, tmp_path):
    store.load(write_file(tmp_path / "in.ttl", TURTLE))
    reloaded_store, output = KGStore(tmp_path / "again"), io.BytesIO()
    store.export(output, format=syntax)
    reloaded_store.load(write_file(tmp_path / "out", output.getvalue()))
    assert len(export_canonical_quads(store)) == 4 and export_canonical_quads(reloaded_store) == export_canonical_quads(
        store
    )


@pytest.mark.parametrize("padding_count", [0, 6000], ids=["small", "bulk loader"])
def test_reload_replaces_blank_nodes_and_preserves_other_sources(padding_count, store, tmp_path):
    padding_triples = "".join(f"x:s{number} x:p x:o .\n" for number in range(padding_count))
    store.load(
        write_file(tmp_path / "a.ttl", TURTLE + padding_triples),
        write_file(tmp_path / "b.ttl", "<http://example.org/a> <http://example.org/size> 07 ."),
    )
    store.load(
        write_file(tmp_path / "a.ttl", TURTLE.replace("x:size 7 ;", "").replace("x:b ]", "x:c ]") + padding_triples)
    )
    assert len(export_quads(store)) == 4 + padding_count and not any("/b>" in line for line in export_quads(store))
    store.remove("a.ttl")
    assert ['"7"' in line for line in export_quads(store)] == [True]


def test_graph_option_is_saved_and_can_be_overridden(store, tmp_path):
    file = write_file(tmp_path / "in.tsv", "head\trelation\ttail\n/m/01\tnear\thttp://example.org/b\n")
    store.load(file, graph="urn:first")
    assert store.load(file).unchanged == 1
    store.load(file, graph="urn:second")
    (line,) = export_quads(store)
    assert line.endswith("/relation/near> <http://example.org/b> <urn:second> .")


def test_load_never_writes_reserved_graphs(store, tmp_path):
    file = write_file(
        tmp_path / "in.nq", "<urn:a> <urn:p> <urn:b> .\n<urn:a> <urn:p> <urn:c> <urn:kgstore:graph:inferred> .\n"
    )
    with pytest.raises(InputError, match="reserved"):
        store.load(file, graph="urn:kgstore:graph:predictions")
    assert "reserved" in str(store.load(file))
    assert export_quads(store, predictions=True) == {"<urn:a> <urn:p> <urn:b> ."}


def test_rdf_xml_entities_are_expanded_and_iris_repaired(store, tmp_path):
    summary = store.load(write_file(tmp_path / "in.owl", RDF_XML.format('<!ENTITY x "urn:x:">', "&x;a b", "A")))
    assert export_quads(store) == {'<urn:x:a%20b> <urn:x:name> "A" .'} and "percent-encoded" in str(summary)


def test_rdf_xml_rejects_external_entities_and_unbounded_expansion(store, tmp_path):
    private_file = write_file(tmp_path / "secret.txt", "private")
    exponential_entities = '<!ENTITY e0 "0123456789">' + "".join(
        f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9)
    )
    for entities in (f'<!ENTITY e9 SYSTEM "{private_file.as_uri()}">', exponential_entities):
        with pytest.raises(InputError, match="not well-formed"):
            store.load(write_file(tmp_path / "in.rdf", RDF_XML.format(entities, "urn:a", "&e9;")))


@pytest.mark.parametrize(
    "text",
    [
        '{"@id": "urn:a", "urn:p": ' + '{"urn:p": ' * 50_000,
        "<urn:a> <urn:p> " + '<<( <urn:a> <urn:p#> # ">>\n' * 50_000,
    ],
    ids=["JSON-LD", "triple terms"],
)
def test_nesting_depth_is_limited(text, store, tmp_path):
    with pytest.raises(InputError, match="nested more than 256 deep"):
        store.load(write_file(tmp_path / "in", text))


def test_nesting_limit_ignores_brackets_in_literals(store, tmp_path):
    store.load(write_file(tmp_path / "in.ttl", f"<urn:a> <urn:p> '''it's {'<<' * 300}''', \"{'<<' * 300}\" ."))
    assert len(export_quads(store)) == 2


def test_reifies_is_stored_as_reification_and_exported_on_request(store, tmp_path):
    store.load(write_file(tmp_path / "in.ttl", "<< <urn:a> <urn:p> <urn:b> ~ <urn:r> >> <urn:sure> true ."))
    assert len(export_quads(store)) == 4 and not any("<<" in line for line in export_quads(store))
    run_kgstore("export", tmp_path / "out.nt.gz", "--reifies", store=store)
    assert b"#reifies> <<( <urn:a> <urn:p> <urn:b> )>> ." in gzip.decompress((tmp_path / "out.nt.gz").read_bytes())
    with pytest.raises(InputError, match="triple terms"):
        store.load(write_file(tmp_path / "other.ttl", "<urn:a> <urn:says> <<( <urn:a> <urn:p> <urn:b> )>> ."))


def test_relative_iris_belong_to_their_document(store, tmp_path):
    for name, label in (("de/a.ttl", "Oven"), ("fr/a b.ttl", "Press")):
        write_file(tmp_path / "in" / name, f'<#me> <urn:label> "{label}" . <> <urn:about> <#me> .')
    write_file(tmp_path / "in" / "de" / "links.ttl", "<a.ttl#me> <urn:near> <../fr/a%20b.ttl#me> .")
    store.load(tmp_path / "in")
    store.load(write_file(tmp_path / "a.ttl", '<#me> <urn:label> "Lathe" .'))
    original_quads = export_quads(store)
    assert len({line.split()[0] for line in original_quads if "<urn:label>" in line}) == 3
    assert store.query('ASK { [ <urn:label> "Oven" ] <urn:near> [ <urn:label> "Press" ] }')
    store.load(write_file(tmp_path / "moved" / "a.ttl", '<#me> <urn:label> "Lathe" ; <urn:size> 2 .'))
    assert len(export_quads(store) - original_quads) == 1 and original_quads < export_quads(store)


def test_n3_formulas_and_rules_are_not_facts(store, tmp_path):
    text = """@prefix : <urn:x:> . :bob :claims { :ann :is :late . :ann :says { :cy :is :late } } .
        { ?x :is :late } => { ?x :is :warned } . :bob :is [ :kind :early ] ."""
    assert "formulas" in str(store.load(write_file(tmp_path / "in.n3", text)))
    assert sorted(line.split()[1] for line in export_quads(store)) == ["<urn:x:is>", "<urn:x:kind>"]


@pytest.mark.parametrize(
    "text",
    [
        "head\ttail\trelation\npump\ttank\tfeeds\n",
        "subject\trelation\tobject\npump\tfeeds\ttank\n",
        '\n"Edge_Type","Source ID","Target ID"\r\nfeeds,pump,tank\r\n',
        "sep=;\nPipes;;\no;p;s;\ntank;feeds;pump;\n",
        "asset\trelation\tother asset\npump\tfeeds\ttank\n",
        "pump\tfeeds\ttank\n",
    ],
)
def test_header_of_triples_gives_the_column_order(text, store, tmp_path):
    store.load(write_file(tmp_path / "in.csv", text))
    [line] = export_quads(store)
    assert [term.rpartition("/")[2] for term in line.split()[:3]] == ["pump>", "feeds>", "tank>"]


def test_first_triple_with_the_relation_named_relation_is_data(store, tmp_path):
    store.load(write_file(tmp_path / "in.tsv", "a\trelation\tb\nc\trelation\td\n"))
    assert len(export_quads(store)) == 2


@pytest.mark.parametrize("syntax", RDF_SYNTAXES)
def test_export_of_unusual_terms_reloads_identically(syntax, store, tmp_path):
    store.load(
        write_file(tmp_path / "in.csv", 'case,activity,cost (net),2nd.,a:b/c\n1," Pay\r\n""now"" ",1.5,\\,<x>\n'),
        write_file(
            tmp_path / "in.ttl", '<#a> <urn:p> " ", "", "a\\rb", "x"@en-GB, "1"^^<urn:t>, 1e30, 0.10, (1 [] ()) .'
        ),
    )
    reloaded_store, output = KGStore(tmp_path / "again"), io.BytesIO()
    store.export(output, format=syntax)
    reloaded_store.load(write_file(tmp_path / f"out.{syntax}", output.getvalue()))
    assert export_canonical_quads(reloaded_store) == export_canonical_quads(store)
