"""Reading JSON Lines, and process graphs in that format."""

import json

import pytest

from kgstore.errors import InputError
from kgstore.readers.json_lines import read_json_lines
from kgstore.readers.models.json_graphs import parse_json_graph, read_json_graphs
from kgstore.readers.models.process_graph import build_process_graph
from kgstore.readers.models.process_model import ProcessGraph

RECORDS = [{"id": "m", "nodes": {"a": "Prüfen\u2028[1]"}}, {"nodes": {}}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("text", "line_numbers"),
    [
        ("\n".join(LINES), [1, 2]),
        ("\r\n" + "\r\n \r\n".join(LINES) + "\r\n", [2, 4]),
        (json.dumps(RECORDS), [1, 1]),
        ("[" + ",\n".join(LINES) + "]\n", [1, 2]),
        (json.dumps(RECORDS, indent=2), [2, 8]),
        ("\n".join(json.dumps(record, indent=2) for record in RECORDS), [1, 7]),
    ],
)
def test_json_layouts_yield_same_values(text, line_numbers, encoding):
    assert list(read_json_lines(text.encode(encoding))) == list(zip(line_numbers, RECORDS, strict=True))


@pytest.mark.parametrize(
    ("invalid_line", "cause"),
    [
        (b'{"a": ', "not valid JSON"),
        (b'{"a": "\xfc"}', "UTF-8"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b"[" * 100_000, "nested"),
        (b"9" * 5000, "digits"),
    ],
    ids=["truncated", "latin-1", "repeated key", "deep", "long number"],
)
def test_invalid_line_does_not_affect_other_lines(invalid_line, cause):
    (_, first_error), valid_result, (_, last_error) = read_json_lines(b"\n".join([invalid_line, b"{}", invalid_line]))
    assert valid_result == (2, {})
    assert (first_error.line, last_error.line) == (1, 3)
    assert cause in first_error.cause


def test_error_in_pretty_printed_json_has_line_number():
    [(_, error)] = read_json_lines(b'{\n "nodes": {},\n "edges": oops\n}')
    assert error.line == 3


def test_graph_ids_labels_and_duplicate_edges_are_normalised():
    model = parse_json_graph(
        {"id": 0, "nodes": {"1": " Pay\nnow", "2": None}, "edges": [[1, "2"], ["1", 2]], "other": 1}
    )
    assert (model.notation, model.key, model.name, len(model.flows)) == ("graph", "0", "0", 1)
    assert build_process_graph(model) == ProcessGraph({"1": "Pay now", "2": None}, [("1", "2")])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ([], "expected an object"),
        ({"nodes": ["a"]}, "maps ids to labels"),
        ({"id": True, "nodes": {}}, '"id" must be'),
        ({"nodes": {"a": 1}}, "label of node 'a'"),
        ({"nodes": {"a": "\ud800"}}, "surrogate"),
        ({"nodes": {"\ud800": "A"}}, "surrogate"),
        ({"nodes": {}, "edges": {}}, "must be a list"),
        ({"nodes": {"a": "A"}, "edges": ["aa"]}, "edge 1 must be"),
        ({"nodes": {"a": "A"}, "edges": [["a", "b"]]}, "refers to 'b'"),
        ({"id": "m", "nodes": {}}, "already used on line 1"),
        ({"nodes": {"a": None}, "target": "a"}, "kgstore predict"),
    ],
)
def test_invalid_record_error_has_line_number_and_cause(record, cause):
    with pytest.raises(InputError, match=cause) as error:
        read_json_graphs(f"{LINES[0]}\n\n{json.dumps(record)}".encode())
    assert error.value.line == 3


def test_missing_id_defaults_to_position():
    assert [model.key for model in read_json_graphs("\n\n".join(LINES).encode())] == ["m", "2"]


def test_empty_file_is_rejected():
    with pytest.raises(InputError, match="no process graph"):
        read_json_graphs(b"\n")
