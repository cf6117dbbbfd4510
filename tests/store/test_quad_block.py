"""The methods that search the text of a block agree with the parsed quads, also if literals resemble syntax."""

import pickle

from pyoxigraph import BlankNode, Literal, NamedNode, Quad

from kgstore.store.quad_block import RDF_TYPE, BlockDiff, QuadBlock

A, B, LINK, GRAPH = map(NamedNode, ("urn:x:a", "urn:x:b\u00a0é", "urn:x:link", "urn:x:graph"))
MISLEADING_LITERAL = Literal(f"_:c {A} .\n{B}")
QUADS = [
    Quad(A, LINK, B),
    Quad(B, LINK, MISLEADING_LITERAL),
    Quad(BlankNode("c"), LINK, A, GRAPH),
]


def test_block_round_trips_through_compression_and_pickle():
    block = QuadBlock.from_quads(QUADS)
    assert list(block.compress().decompress()) == list(pickle.loads(pickle.dumps(block))) == QUADS
    assert block.quad_count == 3 and block and not QuadBlock.from_quads([])


def test_subject_filters_match_parsed_quads():
    block = QuadBlock.from_quads(QUADS)
    assert block.subject_terms == {str(quad.subject) for quad in QUADS}
    assert list(block.select_subjects({str(B)})) == [QUADS[1]]
    assert list(block.filter_rows(lambda subject, *_: subject != str(A))) == QUADS[1:]


def test_drop_mentions_ignores_terms_inside_literals():
    assert list(QuadBlock.from_quads(QUADS).drop_mentions({str(A)})) == [QUADS[1]]


def test_blank_nodes_are_numbered_across_blocks_but_not_inside_literals():
    numbers = {}
    blocks = [QuadBlock.from_quads([Quad(BlankNode(name), LINK, MISLEADING_LITERAL)]) for name in "dcd"]
    quads = [quad for block in blocks for quad in block.relabel_blank_nodes("_:n", numbers)]
    assert quads == [Quad(BlankNode(name), LINK, MISLEADING_LITERAL) for name in ("n0", "n1", "n0")]


def test_iter_instances_groups_objects_by_preceding_instance():
    quads = [Quad(A, RDF_TYPE, GRAPH), Quad(B, RDF_TYPE, GRAPH), Quad(A, LINK, B), Quad(B, LINK, A)]
    block = QuadBlock.from_quads(quads)
    assert list(block.iter_instances(GRAPH, LINK, str)) == [(A.value, []), (B.value, [str(B), str(A)])]
    assert block.list_instances(GRAPH) == [A.value, B.value]


def test_diff_finds_added_and_removed_quads():
    diff = BlockDiff([QuadBlock.from_quads(QUADS[:2]).compress()])
    assert list(diff.find_added(QuadBlock.from_quads(QUADS[1:]))) == [QUADS[2]]
    assert list(QuadBlock.concatenate(diff.iter_removed())) == [QUADS[0]]
