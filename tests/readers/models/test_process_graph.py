"""Contracting a process model to its process graph."""

import random

import pytest

from kgstore.readers.models.process_graph import build_process_graph, bypass_nodes
from kgstore.readers.models.process_model import Flow, Node, NodeRole, ProcessModel


def generate_random_model(rng):
    ids = [f"n{number}" for number in range(rng.choice([1, 4, 10, 30, 200]))]
    rng.shuffle(ids)
    weights = [1, 1, rng.choice([1, 3])]
    nodes = []
    for node in ids:
        [role] = rng.choices(list(NodeRole), weights)
        host = rng.choice(ids) if role is NodeRole.EVENT and rng.random() < 0.3 else None
        nodes.append(Node(node, role, "any", rng.choice([None, "?", "Pay", "Ship"]), host=host))
    pairs = [rng.choices(ids, k=2) for _ in range(rng.randint(0, 6 * len(ids)))]
    if rng.random() < 0.5:  # acyclic graphs exercise shared sets that refer to each other
        pairs = [sorted(pair) for pair in pairs]
    flows = [Flow(f"f{number}", *pair, is_message=rng.random() < 0.1) for number, pair in enumerate(pairs)]
    return ProcessModel("bpmn", nodes=nodes, flows=flows)


def compute_edges_by_search(model, retained_ids):
    arcs = [(flow.source, flow.target) for flow in model.flows if not flow.is_message]
    arcs += [(node.host, node.id) for node in model.nodes if node.host]
    edges = []
    for source in retained_ids:
        reached, frontier = set(), {source}
        while frontier:
            new_nodes = {end for start, end in arcs if start in frontier} - reached
            reached |= new_nodes
            frontier = new_nodes - set(retained_ids)
        edges += [(source, target) for target in retained_ids if target in reached]
    return edges


@pytest.mark.parametrize("seed", range(150))
def test_contraction_matches_breadth_first_search(seed):
    model = generate_random_model(random.Random(seed))
    names_by_id = {
        node.id: node.name for node in model.nodes if node.role is not NodeRole.ROUTER and node.name in ("Pay", "Ship")
    }
    unnamed_ids = {node.id for node in model.nodes if node.role is NodeRole.TASK} - set(names_by_id)
    retained_ids = [node.id for node in model.nodes if node.id in names_by_id or node.id in unnamed_ids]

    graph = build_process_graph(model)
    assert list(graph.names.items()) == [(node, names_by_id.get(node)) for node in retained_ids]
    assert graph.edges == compute_edges_by_search(model, retained_ids)

    contracted = bypass_nodes(graph, unnamed_ids)
    assert contracted.names == names_by_id
    assert contracted.edges == compute_edges_by_search(model, list(names_by_id))


def test_long_gateway_chain_is_contracted():
    gateway_count = 20_000
    nodes, flows = [Node("g0", NodeRole.TASK, "task")], []
    for number in range(1, gateway_count + 1):
        gateway, task = f"g{number}", f"t{number}"
        nodes += [Node(gateway, NodeRole.ROUTER, "exclusiveGateway"), Node(task, NodeRole.TASK, "task")]
        flows += [Flow(f"to {gateway}", f"g{number - 1}", gateway), Flow(f"to {task}", gateway, task)]
    graph = build_process_graph(ProcessModel("bpmn", nodes=nodes, flows=flows))
    assert graph.edges == [("g0", f"t{number}") for number in range(1, gateway_count + 1)]
