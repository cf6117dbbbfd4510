"""Reading BPMN 2.0, including malformed and real vendor exports."""

import random

import pytest
from lxml import etree

from benchmarks.data_files import iter_archive_files
from benchmarks.features.process_graphs import compare_with_references
from kgstore.errors import InputError
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import Container, Flow, Node, NodeRole
from kgstore.text.labels import is_label
from support.tree import ROOT

SAMPLE_PATHS = sorted((ROOT / "data" / "models").rglob("*.bpmn"))


def read_definitions(body):
    namespaces = 'xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" xmlns:d="urn:diagram" xmlns:v="urn:vendor"'
    return read_bpmn(f"<definitions {namespaces}>{body}</definitions>".encode())


def assert_consistent(model):
    """Assert that the ids in `model` are unique, and that every reference resolves."""
    ids = [record.id for record in (*model.nodes, *model.flows, *model.pools, *model.lanes)]
    assert all(ids) and len(set(ids)) == len(ids)
    nodes, pools, lanes = ({record.id for record in records} for records in (model.nodes, model.pools, model.lanes))
    for node in model.nodes:
        assert {node.host, node.parent} - {None} <= nodes
        assert {node.pool} - {None} <= pools and {node.lane} - {None} <= lanes
    for flow in model.flows:
        assert {flow.source, flow.target} <= (nodes | pools if flow.is_message else nodes)
    assert {lane.parent for lane in model.lanes} - {None} <= pools | lanes


def test_reads_pools_lanes_flows_and_coordinates():
    model = read_definitions("""
        <collaboration id="c">
          <participant id="us" name="Shop" processRef="v:p"/><participant id="them" name="Customer"/>
          <messageFlow id="m" name="Invoice" sourceRef="v:t" targetRef="them"/>
        </collaboration>
        <process id="p" name="Billing">
          <laneSet><lane id="outer" name="Finance"><flowNodeRef>t</flowNodeRef><flowNodeRef>g</flowNodeRef>
            <childLaneSet><lane id="inner"><flowNodeRef> t </flowNodeRef></lane></childLaneSet>
          </lane></laneSet>
          <sequenceFlow id="f" name="yes" sourceRef="g" targetRef="t"/>
          <exclusiveGateway id="g"/><!-- a comment --><sendTask id="t" name=" Send&#10;invoice "/><v:task id="x"/>
        </process>
        <d:BPMNDiagram><d:BPMNPlane>
          <d:BPMNShape bpmnElement="v:t"><d:Bounds x="1" y="2.5" width="3" height="4"/></d:BPMNShape>
          <d:BPMNShape bpmnElement="g"><d:Bounds x="NaN" y="2" width="3" height="4"/></d:BPMNShape>
          <d:BPMNEdge bpmnElement="f"><d:waypoint x="0" y="1"/><d:waypoint x="2" y="3"/><d:BPMNLabel/></d:BPMNEdge>
        </d:BPMNPlane></d:BPMNDiagram>""")
    assert model.name == "Billing"
    assert model.pools == [Container("us", "Shop"), Container("them", "Customer")]
    assert model.lanes == [Container("outer", "Finance", "us"), Container("inner", None, "outer")]
    assert model.nodes == [
        Node("g", NodeRole.ROUTER, "exclusiveGateway", pool="us", lane="outer"),
        Node("t", NodeRole.TASK, "sendTask", "Send invoice", pool="us", lane="inner", bounds=(1, 2.5, 3, 4)),
    ]
    assert model.flows == [
        Flow("f", "g", "t", "yes", waypoints=((0, 1), (2, 3))),
        Flow("m", "t", "them", "Invoice", is_message=True),
    ]


def test_reads_sub_processes_and_event_triggers():
    model = read_definitions("""
        <signalEventDefinition id="shared"/>
        <process>
          <boundaryEvent id="late" attachedToRef="sub"><timerEventDefinition/></boundaryEvent>
          <subProcess id="sub"><callActivity id="call"/></subProcess>
          <startEvent id="start"><eventDefinitionRef>v:shared</eventDefinitionRef></startEvent>
          <endEvent id="end"><messageEventDefinition/><errorEventDefinition/></endEvent>
        </process>""")
    assert [(node.id, node.trigger, node.host, node.parent) for node in model.nodes] == [
        ("late", "timer", "sub", None),
        ("sub", None, None, None),
        ("call", None, None, "sub"),
        ("start", "signal", None, None),
        ("end", "multiple", None, None),
    ]


def test_link_events_connect_only_within_one_process():
    model = read_definitions("""
        <process>
          <task id="a"/><task id="b"/>
          <intermediateThrowEvent id="out"><linkEventDefinition name="A"/></intermediateThrowEvent>
          <intermediateCatchEvent id="other"><linkEventDefinition name="B"/></intermediateCatchEvent>
          <intermediateCatchEvent id="in"><linkEventDefinition name="A"/></intermediateCatchEvent>
          <sequenceFlow sourceRef="a" targetRef="out"/><sequenceFlow sourceRef="in" targetRef="b"/>
        </process>
        <process>
          <task id="c"/><sequenceFlow sourceRef="c" targetRef="far"/>
          <intermediateThrowEvent id="far"><linkEventDefinition name="A"/></intermediateThrowEvent>
        </process>""")
    assert build_process_graph(model).edges == [("a", "b")]


def test_duplicate_ids_resolve_within_their_process():
    process = (
        '<process><task id="a" name="{}"/><task id="b" name="{}"/><sequenceFlow id="f" sourceRef="a" targetRef="b"/>'
        '<sequenceFlow sourceRef="b" targetRef="gone"/><sequenceFlow targetRef="a"/></process>'
    )
    model = read_definitions(process.format("A", "B") + process.format("C", "D"))
    assert_consistent(model)
    graph = build_process_graph(model)
    assert [graph.names[source] + graph.names[target] for source, target in graph.edges] == ["AB", "CD"]


@pytest.mark.parametrize("content", [b"<log/>", b'<definitions xmlns="http://schemas.xmlsoap.org/wsdl/"/>'])
def test_non_bpmn_xml_is_rejected(content):
    with pytest.raises(InputError, match="not a BPMN"):
        read_bpmn(content)


@pytest.mark.parametrize("seed", range(72))
def test_corrupted_attributes_yield_consistent_model(seed):
    rng = random.Random(seed)
    root = etree.fromstring(SAMPLE_PATHS[seed % len(SAMPLE_PATHS)].read_bytes())
    values = ["", "gone", "~1", *root.xpath("//@id")]
    for element in root.iter():
        for attribute in element.attrib:
            if rng.random() < 0.1:
                del element.attrib[attribute]
            elif rng.random() < 0.2:
                element.set(attribute, rng.choice(values))
    assert_consistent(read_bpmn(etree.tostring(root)))


def test_sample_models_have_coordinates_and_seven_unlabelled_tasks():
    models = [read_bpmn(path.read_bytes()) for path in SAMPLE_PATHS]
    assert len({model.name for model in models}) == 36
    assert all(model.nodes and model.flows for model in models)
    assert all(node.bounds for model in models for node in model.nodes)
    assert all(flow.waypoints for model in models for flow in model.flows)
    assert sum(not is_label(name) for model in models for name in build_process_graph(model).names.values()) == 7


def test_all_well_formed_vendor_exports_are_read(shared_data):
    error_causes, read_count = [], 0
    for _, content in iter_archive_files(shared_data / "files" / "bpmn-miwg.tar.xz"):
        try:
            assert_consistent(read_bpmn(content))
            read_count += 1
        except InputError as error:
            error_causes.append(error.cause)
    assert read_count == 641
    assert len(error_causes) == 4
    assert all("not well-formed" in cause for cause in error_causes)


def test_process_graphs_match_reference_graphs(shared_data):
    outcomes = compare_with_references(shared_data / "activity" / "camunda")
    assert (outcomes.total(), outcomes["equal"], outcomes["unexplained"]) == (2445, 2353, 0)
