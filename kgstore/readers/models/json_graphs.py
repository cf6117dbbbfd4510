"""Read process models that are plain graphs in JSON Lines, one per line. A null label marks an unnamed task.

Example: {"id": "m0", "nodes": {"a": "Receive order", "b": null}, "edges": [["a", "b"]]}
"""

import reprlib

from kgstore.errors import InputError
from kgstore.readers.json_lines import read_json_lines
from kgstore.readers.limits import translate_memory_error
from kgstore.readers.models.process_model import Flow, Node, NodeRole, ProcessModel
from kgstore.text.labels import normalize_whitespace


@translate_memory_error()
def read_json_graphs(content: bytes) -> list[ProcessModel]:
    """Return the models in `content`, or raise its first error. A model without an id gets its 1-based position."""
    models: list[ProcessModel] = []
    line_numbers_by_key: dict[str, int] = {}
    for line_number, record in read_json_lines(content):
        if isinstance(record, InputError):
            raise record
        if isinstance(record, dict) and record.get("target") is not None:
            raise InputError(
                'a graph with a "target" is a draft and cannot be loaded; pass it to `kgstore predict activity`',
                line_number,
            )
        try:
            model = parse_json_graph(record)
        except InputError as error:
            raise InputError(error.cause, line_number) from None
        model.key = model.key or str(len(models) + 1)
        model.name = model.name or model.key
        if model.key in line_numbers_by_key:
            raise InputError(
                f"the id {model.key!r} is already used on line {line_numbers_by_key[model.key]}", line_number
            )
        line_numbers_by_key[model.key] = line_number
        models.append(model)
    if not models:
        raise InputError("the file contains no process graph")
    return models


def parse_json_graph(record: object) -> ProcessModel:
    """Validate the decoded JSON value `record` and convert it to a model. Duplicate edges are merged.

    >>> parse_json_graph({"id": 7, "nodes": {"1": "Pay", "2": None}, "edges": [[1, 2]]}).flows[0].target
    '2'
    """
    if not isinstance(record, dict) or not isinstance(record.get("nodes"), dict):
        raise InputError('expected an object whose "nodes" maps ids to labels, as in {"nodes": {"a": "Receive order"}}')
    key = "" if record.get("id") is None else _parse_id(record["id"], '"id"')
    name = _parse_label(record.get("name"), '"name"') or normalize_whitespace(key)
    nodes = [
        Node(
            _parse_id(node_id, "a node id"),
            NodeRole.TASK,
            "task",
            _parse_label(label, f"the label of node {node_id!r}"),
        )
        for node_id, label in record["nodes"].items()
    ]
    return ProcessModel("graph", key, name, nodes, _parse_edges(record.get("edges"), {node.id for node in nodes}))


def _parse_edges(edges: object, node_ids: set[str]) -> list[Flow]:
    if not isinstance(edges, list | tuple | None):
        raise InputError(f'"edges" must be a list of [source, target] pairs, got {reprlib.repr(edges)}')
    flows: dict[tuple[str, str], Flow] = {}
    for number, edge in enumerate(edges or (), 1):
        if not isinstance(edge, list | tuple) or len(edge) != 2:
            raise InputError(f"edge {number} must be a [source, target] pair, got {reprlib.repr(edge)}")
        source_id, target_id = (_parse_id(endpoint, f"each endpoint of edge {number}") for endpoint in edge)
        for node_id in (source_id, target_id):
            if node_id not in node_ids:
                raise InputError(f'edge {number} refers to {node_id!r}, which is not in "nodes"')
        flow_id = f"edge{number}"
        while flow_id in node_ids:
            flow_id += "~"
        flows.setdefault((source_id, target_id), Flow(flow_id, source_id, target_id))
    return list(flows.values())


def _parse_id(value: object, field_name: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{field_name} must be a string or an integer, got {reprlib.repr(value)}")
    return _require_valid_unicode(str(value), field_name)


def _parse_label(value: object, field_name: str) -> str | None:
    if not isinstance(value, str | None):
        raise InputError(f"{field_name} must be a string or null, got {reprlib.repr(value)}")
    return None if value is None else normalize_whitespace(_require_valid_unicode(value, field_name))


def _require_valid_unicode(text: str, field_name: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{field_name} is not valid Unicode: it contains a lone surrogate") from None
    return text
