"""Exporting loaded models and predictions."""

import io
import lzma
from pathlib import PurePath

import pytest

from kgstore import InputError, KGStore
from kgstore.facts.export import infer_export_format
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.process_graph import build_process_graph
from support.commands import build_chain_graph, export_quads, run_kgstore, write_json_lines
from support.files import write_file

DRAFT_BPMN = """<?xml version="1.0"?>
<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" xmlns:v="urn:vendor" name="Draft">
  <process><task id="a" name="Order"/><task id="b" v:colour='red'{}><v:note>kept</v:note></task><task id="c"/>
    <sequenceFlow id="f" sourceRef="a" targetRef="b"/><sequenceFlow id="g" sourceRef="a" targetRef="c"/></process>
</definitions>"""


def export_text(store, **options):
    store.export(output := io.BytesIO(), **options)
    return output.getvalue().decode()


@pytest.fixture
def completed_store(store, tmp_path):
    store.load(
        write_json_lines(tmp_path / "done.jsonl", *(build_chain_graph(f"m{n}", "Order", "Pay") for n in range(3)))
    )
    store.load(write_file(tmp_path / "draft.bpmn", DRAFT_BPMN.format("")))
    store.complete("activity", method="rules", threshold=0)
    return store


def test_bpmn_export_differs_from_original_only_in_accepted_names(completed_store, tmp_path):
    assert export_text(completed_store, model="Draft") == DRAFT_BPMN.format("")
    completed_store.accept(
        next(record["prediction"] for record in completed_store.review() if record["subject"].endswith("/b"))
    )
    run_kgstore("export", tmp_path / "out.bpmn", "--model", "draft.bpmn", store=completed_store)
    assert (tmp_path / "out.bpmn").read_text() == DRAFT_BPMN.format(' name="Pay"')
    with pytest.raises(InputError, match=r"any of 4 models.*--model.*done\.jsonl/m0"):
        export_text(completed_store, format="bpmn")
    assert 'name="Pay"' in export_text(completed_store, model="done.jsonl/m0")


def test_format_without_graphs_omits_plain_predicted_triples(completed_store):
    predicted_triple = "/b> <urn:kgstore:ontology#hasLabel> <http://localhost:7878/id/label/pay>"
    assert f"{predicted_triple} <urn:kgstore:graph:inferred> ." in export_text(completed_store, predictions=True)
    ntriples = export_text(completed_store, format="nt", reifies=True)
    assert f"{predicted_triple} ." not in ntriples and f"{predicted_triple} )>> ." in ntriples


@pytest.mark.parametrize(
    ("file_name", "options"),
    [("a.csv", {}), ("a.ttl.zip", {}), ("a.csv", {"log": "x"}), ("a.ttl", {"log": "x"}), ("a.svg", {"model": "x"})],
)
def test_extension_of_another_format_is_refused(file_name, options):
    with pytest.raises(InputError, match=rf"cannot be exported as \{PurePath(file_name).suffix}.*--format"):
        infer_export_format(PurePath(file_name), **options)


def test_refused_export_keeps_the_file_and_compression_follows_the_extension(store, tmp_path):
    store.load(write_file(tmp_path / "a.nt", "<urn:a> <urn:p> <urn:b> .\n"))
    run_kgstore("export", write_file(tmp_path / "out.csv", "kept"), store=store, expect_success=False)
    run_kgstore("export", tmp_path / "out.nt.xz", store=store)
    assert (tmp_path / "out.csv").read_text() == "kept"
    assert lzma.decompress((tmp_path / "out.nt.xz").read_bytes()) == (tmp_path / "a.nt").read_bytes()


def test_discovered_model_is_exported_by_its_name_with_start_event_and_diagram(store, tmp_path):
    store.load(write_file(tmp_path / "log.csv", "case,activity\n1,Call\n1,Pay\n2,Mail\n2,Pay\n"))
    [discovered] = store.discover()
    model = read_bpmn(export_text(store, model=discovered.name).encode())
    graph = build_process_graph(model)
    assert sorted((graph.names[source], graph.names[target]) for source, target in graph.edges) == [
        ("Call", "Pay"),
        ("Mail", "Pay"),
    ]
    target_ids = {flow.target for flow in model.flows}
    assert [node.kind for node in model.nodes if node.id not in target_ids] == ["startEvent"]
    assert len({node.bounds for node in model.nodes} - {None}) == len(model.nodes)
    assert all(len(flow.waypoints) >= 2 for flow in model.flows)


def test_net_reloads_identically_from_pnml_and_with_the_same_activities_from_bpmn(store, tmp_path):
    name = "<name><text>{}</text></name>".format
    pnml = f"""<pnml><net id="n"><place id="a">{name("source")}</place><transition id="t">{name("Pay")}</transition>
        <place id="b">{name("sink")}</place><arc id="x" source="a" target="t"/><arc id="y" source="t" target="b"/>
        <page id="t"><transition id="u"><graphics><position x="7" y="9"/></graphics></transition></page>
        </net></pnml>"""
    store.load(write_file(tmp_path / "net.pnml", pnml))
    model = read_bpmn(export_text(store, model="net.pnml").encode())
    assert list(build_process_graph(model).names.values()) == ["Pay"]
    reloaded_store = KGStore(tmp_path / "reloaded")
    reloaded_store.load(write_file(tmp_path / "out" / "net.pnml", export_text(store, format="pnml")))
    assert export_quads(reloaded_store) == export_quads(store)


def test_only_a_petri_net_is_exported_as_pnml(store, tmp_path):
    store.load(write_file(tmp_path / "draft.bpmn", DRAFT_BPMN.format("")))
    with pytest.raises(InputError, match=r"Only a Petri net.*'Draft'"):
        export_text(store, format="pnml")


def test_each_model_of_log_models_is_exported_by_its_name(store, tmp_path):
    rows = "".join(
        f"{case},{step} {case % 2},{('Excel', 'SAP')[case % 2]}\n" for case in range(8) for step in ("Open", "Save")
    )
    store.load(write_file(tmp_path / "log.csv", "case,activity,connector\n" + rows))
    store.train("connector", method="alignment")
    assert sorted(store.query("log-models")["name"]) == ["Excel", "SAP"]
    assert 'name="Save 1"' in export_text(store, model="SAP") and "Save 0" in export_text(
        store, model="Excel", format="pnml"
    )


def test_vendor_file_with_invalid_namespace_and_dangling_flow_is_loaded_and_reported(store, tmp_path):
    content = DRAFT_BPMN.format("").replace("urn:vendor", "urn:Order Handling").replace('Ref="c"', 'Ref="gone"')
    summary = str(store.load(write_file(tmp_path / "a.bpmn", content)))
    assert export_text(store, model="Draft") == content
    assert "1 flow with a missing end, left out: 'g' from 'a' to 'gone'" in summary
    with pytest.raises(InputError, match="tag mismatch"):
        store.load(write_file(tmp_path / "b.bpmn", content.replace("</process>", "")))
