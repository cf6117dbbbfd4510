"""A correctness check: the process graphs of real BPMN files, against the data sets' reference graphs.

A *process graph* has a model's labelled nodes and the control flow between them. A difference counts as explained only
if one of the edits in `_EDITS` makes the two graphs equal.
"""

from collections import Counter
from pathlib import Path

from lxml import etree

from benchmarks import inputs
from benchmarks.context import BenchmarkContext
from benchmarks.data_files import iter_archive_files, read_content
from kgstore.readers.models.bpmn import read_bpmn
from kgstore.readers.models.json_graphs import read_json_graphs
from kgstore.readers.models.process_graph import build_process_graph, bypass_nodes
from kgstore.readers.models.process_model import ProcessModel
from kgstore.readers.xml import parse_xml
from kgstore.text.labels import compute_label_key


def run_benchmarks(context: BenchmarkContext) -> None:
    """Count the unexplained differences in each real repository."""
    context.run_on_inputs(_record_differences, real_size=(inputs.CAMUNDA, inputs.HDBPMN, inputs.MIXED))


def _record_differences(context: BenchmarkContext) -> None:
    outcomes = compare_with_references(context.dataset_directory)
    note = ", ".join(f"{outcome}: {count:,}" for outcome, count in outcomes.most_common())
    context.record_result("unexplained differences", "", outcomes["unexplained"], note=note, max_value=0)


def compare_with_references(directory: Path) -> Counter[str]:
    """Count the models in `directory` by outcome: "equal", "unexplained", or the cause of the difference."""
    references = {model.key: model for model in read_json_graphs(read_content(directory / "train.jsonl.gz"))}
    return Counter(
        _classify_model(content, references[Path(name).stem])
        for name, content in iter_archive_files(directory / "train-bpmn.tar.xz")
    )


def _count_labels_and_edges(model: ProcessModel) -> tuple[Counter[str], Counter[tuple[str, str]]]:
    graph = build_process_graph(model)
    graph = bypass_nodes(graph, {node for node, name in graph.names.items() if name is None})
    keys = {node: compute_label_key(name or "") for node, name in graph.names.items()}
    return Counter(keys.values()), Counter((keys[source], keys[target]) for source, target in graph.edges)


def _connect_dangling_flows(process: etree._Element, namespace: str) -> None:
    """Attach every unconnected end of a sequence flow to one new gateway."""
    etree.SubElement(process, f"{{{namespace}}}exclusiveGateway", id="loose-end")
    for flow in process.getroottree().iter("{*}sequenceFlow"):
        for end in ("sourceRef", "targetRef"):
            flow.set(end, flow.get(end) or "loose-end")


def _add_missing_nodes(process: etree._Element, namespace: str) -> None:
    """Add a gateway for each id that a sequence flow references but the file does not define."""
    tree = process.getroottree()
    referenced_ids = {flow.get(end) for flow in tree.iter("{*}sequenceFlow") for end in ("sourceRef", "targetRef")}
    for missing_id in filter(None, referenced_ids - {element.get("id") for element in tree.iter()}):
        etree.SubElement(process, f"{{{namespace}}}exclusiveGateway", id=missing_id)


def _instantiate_global_tasks(process: etree._Element, namespace: str) -> None:
    """Add a task for each global task, which is only a definition for call activities."""
    for task in list(process.getroottree().iter("{*}globalTask")):
        etree.SubElement(process, f"{{{namespace}}}task", name=task.get("name", ""))


_EDITS = {
    "loose ends": _connect_dangling_flows,
    "missing node": _add_missing_nodes,
    "global task": _instantiate_global_tasks,
}


def _classify_model(content: bytes, reference: ProcessModel) -> str:
    expected = _count_labels_and_edges(reference)
    if _count_labels_and_edges(read_bpmn(content)) == expected:
        return "equal"
    for cause, apply_edit in _EDITS.items():
        root = parse_xml(content)
        apply_edit(next(root.iterchildren("{*}process")), etree.QName(root).namespace or "")
        if _count_labels_and_edges(read_bpmn(etree.tostring(root))) == expected:
            return cause
    return "unexplained"
