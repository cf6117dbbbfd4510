"""Graph layout, and the modeller's edits to BPMN documents."""

import random
import tarfile
from itertools import combinations

from lxml import etree

from kgstore.errors import InputError
from kgstore.jobs.pages.drawing.diagram import draw_model
from kgstore.jobs.pages.modeller.document import ADDABLE_KINDS, BpmnDocument
from kgstore.readers.models.graph_layout import compute_layout
from kgstore.readers.models.process_graph import build_process_graph
from support.pages import validate_bpmn


def are_overlapping(a, b):
    return all(a[axis] < b[axis] + b[axis + 2] and b[axis] < a[axis] + a[axis + 2] for axis in (0, 1))


def test_layout_has_no_overlaps_and_routes_connect_endpoints():
    for seed in range(60):
        rng = random.Random(seed)
        sizes = {node: (rng.randint(10, 120), rng.randint(10, 80)) for node in range(rng.randint(1, 25))}
        edges = [tuple(rng.choices(list(sizes), k=2)) for _ in range(rng.randint(0, 40))]
        bounds, routes = compute_layout(sizes, edges, is_vertical=seed % 2)
        assert not any(are_overlapping(a, b) for a, b in combinations(bounds.values(), 2))
        for (source, target), route in zip(edges, routes, strict=True):
            assert bool(route) == (source != target)
            for node, (x, y) in zip((source, target), route[:1] + route[-1:], strict=False):
                assert are_overlapping((x - 1, y - 1, 2, 2), bounds[node])


def apply_random_edits(document, rng, edit_count):
    for _ in range(edit_count):
        node_id, other_id = rng.choices([node.id for node in document.model.nodes], k=2)
        original = bytes(document)
        try:
            match rng.randrange(5):
                case 0:
                    document.connect_nodes(node_id, other_id)
                case 1:
                    document.remove_node(node_id)
                case _:
                    document.add_node_after(node_id, rng.choice(list(ADDABLE_KINDS)))
        except InputError:
            document = BpmnDocument(original)
    return document


def test_random_edits_keep_bpmn_valid_without_overlaps(sample_data):
    paths = sorted((sample_data / "models").rglob("*.bpmn"))[::4]
    assert paths
    for seed, path in enumerate(paths):
        model = validate_bpmn(bytes(apply_random_edits(BpmnDocument(path.read_bytes()), random.Random(seed), 15)))
        sibling_pairs = [
            (a, b) for a, b in combinations(model.nodes, 2) if a.parent == b.parent and not (a.host or b.host)
        ]
        assert sibling_pairs
        assert not any(are_overlapping(a.bounds, b.bounds) for a, b in sibling_pairs)


def test_add_then_remove_preserves_process_and_vendor_attributes(sample_data):
    content = (sample_data / "models/purchasing/purchasing-spain.bpmn").read_bytes()
    document = BpmnDocument(content.replace(b" isExecutable=", b' xmlns:v="urn:vendor" v:owner="me" isExecutable=', 1))
    original = build_process_graph(document.model)
    source, target = original.edges[1]
    new_id = document.add_node_after(source, "task")
    assert {(source, new_id), (new_id, target)} <= set(build_process_graph(document.model).edges)
    assert document.remove_node(new_id) == source
    assert build_process_graph(document.model) == original
    assert b'v:owner="me"' in bytes(document)


def test_vendor_files_are_drawn_and_stay_valid_after_edits(shared_data):
    checked_count = 0
    with tarfile.open(shared_data / "files" / "bpmn-miwg.tar.xz") as archive:
        for seed, member in enumerate([member for member in archive if member.isfile()][::25]):
            content = archive.extractfile(member).read()
            try:
                validate_bpmn(content)
            except AssertionError, etree.LxmlError:  # the file is invalid before any edit
                continue
            document = apply_random_edits(BpmnDocument(content), random.Random(seed), 6)
            assert draw_model(validate_bpmn(bytes(document))).shapes
            checked_count += 1
    assert checked_count >= 10
