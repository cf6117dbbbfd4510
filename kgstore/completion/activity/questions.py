"""Parsing the inputs of `predict`: drafts as JSON lines, or a BPMN model with unnamed tasks."""

from collections.abc import Iterator

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.task import Question
from kgstore.errors import InputError
from kgstore.readers.file_signatures import has_xml_signature
from kgstore.readers.json_lines import read_json_lines
from kgstore.readers.models.json_graphs import parse_json_graph
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import NodeRole, ProcessModel
lazy from kgstore.readers.models.bpmn import read_bpmn

_MAX_NODES = 5000
_MAX_EDGES = 20_000
_EMPTY_DRAFT = Draft(ModelGraph((None,), ()), 0)  # requests a start activity


def read_drafts(content: bytes) -> Iterator[Question[Draft]]:
    """Yield a question for each draft in `content`. An invalid JSON line has an `InputError` as its query."""
    if has_xml_signature(content):
        yield from _read_bpmn_drafts(content)
        return
    for position, (line_number, record) in enumerate(read_json_lines(content), 1):
        fields = record if isinstance(record, dict) else {}
        query: Draft | InputError
        try:
            query = record if isinstance(record, InputError) else _parse_json_draft(record)
        except InputError as error:
            query = InputError(error.cause, line_number)
        yield Question(fields.get("id", position), query, group=str(fields["model"]) if "model" in fields else None)


def _read_bpmn_drafts(content: bytes) -> Iterator[Question[Draft]]:
    """Yield a question for each unnamed task, with the task's id."""
    model = read_bpmn(content)
    node_ids, graph = _convert_model(model)
    task_ids = {node.id for node in model.nodes if node.role is NodeRole.TASK}
    targets = [node for node, name in enumerate(graph.names) if name is None and node_ids[node] in task_ids]
    if not node_ids:
        yield Question("start", _EMPTY_DRAFT)
    elif not targets:
        raise InputError("every task of this model has a name; add an unnamed task where you want a recommendation")
    yield from (Question(node_ids[target], Draft(graph, target)) for target in targets)


def _parse_json_draft(record: object) -> Draft:
    node_ids, graph = _convert_model(parse_json_graph(record))
    assert isinstance(record, dict)
    if not node_ids:
        return _EMPTY_DRAFT
    if (target_id := record.get("target")) is not None:
        if str(target_id) not in node_ids:
            raise InputError(f'the target {target_id!r} is not in "nodes"')
        return Draft.from_masked_node(graph, node_ids.index(str(target_id)))
    if (unnamed_count := graph.names.count(None)) != 1:
        raise InputError(
            f'the draft has no "target", and {unnamed_count or "no"} unnamed nodes; '
            'set "target" to the id of the node that needs a label'
        )
    return Draft(graph, graph.names.index(None))


def _convert_model(model: ProcessModel) -> tuple[list[str], ModelGraph]:
    """Return the id of each node, and the graph."""
    if len(model.nodes) > _MAX_NODES or len(model.flows) > _MAX_EDGES:
        raise InputError(
            f"a draft may have at most {_MAX_NODES:,} nodes and {_MAX_EDGES:,} edges; "
            f"this one has {len(model.nodes):,} and {len(model.flows):,}"
        )
    graph = build_process_graph(model)
    return list(graph.names), ModelGraph.from_process_graph(graph)
