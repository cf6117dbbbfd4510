"""Reading PNML, EPML and Signavio models, converting them to BPMN, and patching names in BPMN files."""

import json
from itertools import pairwise

import pytest

from kgstore import InputError
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.bpmn_patch import patch_node_names
from kgstore.readers.models.bpmn_writer import serialize_bpmn
from kgstore.readers.models.epml import read_epml
from kgstore.readers.models.pnml import read_pnml
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import Flow, Node, NodeRole, ProcessModel
from kgstore.readers.models.signavio import read_sap_sam, read_signavio
from support.files import format_csv
from support.signavio import build_diagram, build_shape, build_task_sequence


def get_named_edges(model):
    graph = build_process_graph(model)
    return {(graph.names[source], graph.names[target]) for source, target in graph.edges}


def build_transition_xml(node_id, name, child_xml=""):
    return f'<transition id="{node_id}"><name><text>{name}</text></name>{child_xml}</transition>'


def build_arcs_xml(*ids):
    return "".join(f'<arc id="a" source="{source}" target="{target}"/>' for source, target in pairwise(ids))


@pytest.mark.parametrize(
    "silent_transition",
    [
        '<transition id="s"/>',
        build_transition_xml("s", "tau_2"),
        build_transition_xml("s", "t17"),
        build_transition_xml("s", "Route", '<toolspecific tool="ProM" activity="$invisible$"/>'),
    ],
)
@pytest.mark.parametrize("layout", ["{}", '<page id="g">{}</page>'])
def test_pnml_places_and_silent_transitions_are_contracted(silent_transition, layout):
    net = (
        build_transition_xml("a", "Order")
        + build_transition_xml("b", "Pay")
        + silent_transition
        + '<place id="p"/><place id="q"/>'
    )
    (model,) = read_pnml(f"<pnml><net>{layout.format(net + build_arcs_xml(*'apsqb'))}</net></pnml>".encode())
    assert get_named_edges(model) == get_named_edges(read_bpmn(serialize_bpmn(model))) == {("Order", "Pay")}


def test_pnml_pages_are_connected_by_reference_nodes():
    first = f'<page id="1">{build_transition_xml("a", "t1")}<place id="p"/>{build_arcs_xml(*"ap")}</page>'
    second = (
        f'<page id="2">{build_transition_xml("b", "t2")}<referencePlace id="r" ref="p"/>{build_arcs_xml(*"rb")}</page>'
    )
    namespace = "http://www.pnml.org/version-2009/grammar/pnml"
    (model,) = read_pnml(f'<pnml xmlns="{namespace}"><net>{first}{second}</net></pnml>'.encode())
    assert get_named_edges(model) == {("t1", "t2")}


def test_epml_file_with_several_epcs():
    nodes = '<event id="1" defRef="9"/><xor id="2"/><function id="3"><name>Check\norder</name></function>'
    flows = '<arc id="1"><flow source="1" target="2"/></arc><arc id="2"><flow source="2" target="3"/></arc>'
    content = f"""<e:epml xmlns:e="http://www.epml.de">
        <definitions><definition defId="9"><name>Order came</name></definition></definitions>
        <directory><epc epcId="1" name="Sales">{nodes}{flows}</epc><epc epcId="1" name="Empty"/></directory></e:epml>"""
    sales, empty = read_epml(content.encode())
    assert (sales.name, empty.name) == ("Sales", "Empty") and sales.key != empty.key
    assert (
        get_named_edges(sales) == get_named_edges(read_bpmn(serialize_bpmn(sales))) == {("Order came", "Check order")}
    )


def test_signavio_diagram_survives_bpmn_round_trip():
    lane = [
        build_shape("a", "Task", "Check", "f1", "timer", "message", x=10),
        build_shape("timer", "IntermediateTimerEvent", "Two days"),
        build_shape("g", "Exclusive_Databased_Gateway", "OK?", "f2"),
        build_shape("sub", "Subprocess", "Ship", children=[build_shape("inner", "Task", "Pack")]),
        build_shape("note", "TextAnnotation", "Not a step"),
    ]
    pool = build_shape(
        "pool", "Pool", "Shop", x=100, children=[build_shape("lane", "Lane", "Sales", x=30, children=lane)]
    )
    flows = [build_shape("f1", "SequenceFlow", "", "g"), build_shape("f2", "SequenceFlow", "yes", "sub")]
    others = [build_shape("message", "MessageFlow", "", "buyer"), build_shape("buyer", "CollapsedPool", "Buyer")]
    (model,) = read_signavio(build_diagram(pool, *flows, *others).encode())
    assert model.nodes[0].bounds == (140, 0, 100, 80)
    for variant in (model, read_bpmn(serialize_bpmn(model))):
        nodes, lanes = {node.name: node for node in variant.nodes}, {lane.id: lane.name for lane in variant.lanes}
        assert get_named_edges(variant) == {("Check", "Ship"), ("Check", "Two days")}
        assert (nodes["Two days"].kind, nodes["Two days"].trigger) == ("boundaryEvent", "timer")
        assert nodes["Pack"].parent == nodes["Ship"].id and lanes[nodes["Check"].lane] == "Sales"
        assert sum(flow.is_message for flow in variant.flows) == 1


def test_sap_sam_yields_latest_revision_of_process_models():
    rows = [
        ["Revision ID", "Model ID", "Datetime", "Model JSON", "Name"],
        ["r2", "m1", "2020-02-01 10:00:00", build_task_sequence("Order", "Pay"), "New"],
        ["r1", "m1", "2020-01-01 10:00:00", build_task_sequence("Order"), "Old"],
        ["r3", "m2", "2020-01-01 10:00:00", build_diagram(stencil_set="UML2.2Class"), "Classes"],
    ]
    (model,) = read_sap_sam(format_csv(rows).encode())
    assert (model.key, model.name, get_named_edges(model)) == ("m1", "New", {("Order", "Pay")})


@pytest.mark.parametrize("value", [[], {"childShapes": 3, "stencil": {"id": "BPMNDiagram"}}, {"stencilset": 1}])
def test_non_signavio_json_is_rejected(value):
    with pytest.raises(InputError, match="not a Signavio diagram"):
        read_signavio(json.dumps(value).encode())


def test_process_graph_edge_count_is_limited():
    ids = [f"{side}{number}" for side in "ab" for number in range(600)]
    nodes = [
        Node("g", NodeRole.ROUTER, "exclusiveGateway"),
        *(Node(node_id, NodeRole.TASK, "task", node_id) for node_id in ids),
    ]
    flows = [Flow(f"f{node_id}", *((node_id, "g") if node_id[0] == "a" else ("g", node_id))) for node_id in ids]
    with pytest.raises(InputError, match="250,000"):
        build_process_graph(ProcessModel("bpmn", nodes=nodes, flows=flows))


@pytest.mark.parametrize("encoding", ["UTF-8", "ISO-8859-1", "UTF-16"])
def test_patch_changes_only_node_names(encoding):
    def build_file(first, second):
        return f"""<?xml version='1.0' encoding='{encoding}'?>\r
<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" xmlns:v="urn:vendor"><!-- <task id="a"/> -->
  <process><documentation><![CDATA[<task id="a">]]>é</documentation>
    <task   id='a' v:name="a > b"{first} /><task {second}\n id="b"><v:x/></task></process></definitions>""".encode(
            encoding, "xmlcharrefreplace"
        )

    patched = patch_node_names(build_file("", "name = 'Task 1'"), {"a": 'Say "€"', "b": "R&D"})
    assert patched == build_file(' name="Say &quot;€&quot;"', 'name = "R&amp;D"')
