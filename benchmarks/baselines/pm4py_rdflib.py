"""The loading baseline: pm4py parses the input, rdflib builds the graph, and Oxigraph's bulk loader stores it.

It writes about the same facts as `kgstore load`, except a model's lanes, shared labels and process graph.

    python pm4py_rdflib.py LOG_OR_DIRECTORY STORE
"""

import sys
import tempfile
from pathlib import Path
from urllib.parse import quote

import pm4py
from pyoxigraph import RdfFormat, Store
from rdflib import RDF, RDFS, Graph, Literal, Namespace

EX = Namespace("http://example.org/")


def add_log(graph: Graph, path: Path) -> None:
    """Add the cases and events of the XES file `path` to `graph`."""
    table = pm4py.read_xes(str(path), show_progress_bar=False)
    predicates = {column: EX[quote(column)] for column in table.columns}
    case_id, previous, position = "", None, 0
    for row in table.to_dict("records"):
        if is_first := row["case:concept:name"] != case_id:
            case_id, previous, position = row["case:concept:name"], None, 0
            case = EX[f"case/{quote(case_id)}"]
            graph.add((case, RDF.type, EX.Case))
        position += 1
        event = EX[f"case/{quote(case_id)}/{position}"]
        graph.add((event, RDF.type, EX.Event)).add((event, EX.inCase, case)).add(
            (event, EX.position, Literal(position))
        )
        if previous:
            graph.add((previous, EX.nextEvent, event))
        previous = event
        for column, value in row.items():
            is_case_attribute = column.startswith("case:")
            if value is not None and value == value and (is_first or not is_case_attribute):
                graph.add((case if is_case_attribute else event, predicates[column], Literal(value)))


def add_model(graph: Graph, path: Path, model_index: int) -> None:
    """Add the nodes, flows and diagram of the BPMN file `path` to `graph`."""
    model, model_term = pm4py.read_bpmn(str(path)), EX[f"model/{model_index}"]
    terms = {
        element: EX[f"model/{model_index}/{quote(str(element.get_id()))}"]
        for element in (*model.get_nodes(), *model.get_flows())
    }
    for element, term in terms.items():
        graph.add((term, RDF.type, EX[type(element).__name__])).add((term, EX.inModel, model_term))
        if element.get_name():
            graph.add((term, RDFS.label, Literal(element.get_name())))
    for node in model.get_nodes():
        bounds = node.get_x(), node.get_y(), node.get_width(), node.get_height()
        graph.add((terms[node], EX.bounds, Literal(" ".join(map(str, bounds)))))
    for flow in model.get_flows():
        graph.add((terms[flow], EX.flowsFrom, terms[flow.get_source()])).add(
            (terms[flow], EX.flowsTo, terms[flow.get_target()])
        )
        graph.add((terms[flow], EX.waypoints, Literal(" ".join(f"{x} {y}" for x, y in flow.get_waypoints()))))


def main(path: Path, store_path: str) -> None:
    """Load the XES file or BPMN directory `path` into a new Oxigraph database at `store_path`."""
    graph, failure_count = Graph(), 0
    if path.is_file():
        add_log(graph, path)
    for model_index, file in enumerate(path.rglob("*.bpmn")):
        try:
            add_model(graph, file, model_index)
        except Exception:
            failure_count += 1
    with tempfile.NamedTemporaryFile() as triples:
        graph.serialize(triples.name, "nt", encoding="utf-8")
        store = Store(store_path)
        store.bulk_load(path=triples.name, format=RdfFormat.N_TRIPLES)
        store.flush()
    print(f"Stored {len(graph):,} triples, and could not read {failure_count} files.", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
