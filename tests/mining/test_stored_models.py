"""Discovery, conformance checking and log statistics on a store."""

import json
from collections import Counter

import pandas as pd
import pytest

from kgstore import InputError, KGStore
from kgstore.errors import KgstoreError
from kgstore.mapping.vocabulary import KG
from kgstore.mining.conformance import ConformanceChecker
from support.cases import load_log
from support.commands import build_chain_graph, export_quads, run_kgstore

GERMAN_ORDER = [
    *("Enter order", "Check credit limit", "Check stock", "Reserve goods", "Confirm order", "Pick goods"),
    *("Pack goods", "Ship goods", "Create invoice", "Send invoice", "Receive payment", "Post payment"),
]


@pytest.fixture(scope="module")
def order_store(tmp_path_factory, sample_data):
    store = KGStore(tmp_path_factory.mktemp("orders") / "store")
    store.load(sample_data / "orders", sample_data / "models" / "order-to-cash" / "order-to-cash-germany.bpmn")
    store.discover()
    return store


@pytest.fixture(scope="module")
def order_events(sample_data):
    return pd.read_csv(sample_data / "orders" / "orders.csv", parse_dates=["timestamp"])


def query_fitness(store, traces, notation):
    values = " ".join(json.dumps(json.dumps(list(trace))) for trace in traces)
    results = (
        store.query(f"""SELECT ?trace ?fitness {{ ?model kg:notation "{notation}" VALUES ?trace {{ {values} }}
        BIND (kgf:conformance(?trace, ?model) AS ?fitness) }}""")
        .set_index("trace")
        .fitness
    )
    return [results[json.dumps(list(trace))] for trace in traces]


def test_discovered_model_is_training_data_for_activity_task(store):
    load_log(store, [["Order", "Pay", "Ship"]] * 9 + [["Order", "Cancel"]] * 3)
    assert "4 activities from 12 cases; fitness 1.000, precision 1.000" in run_kgstore("discover", store=store).stdout
    assert store.predict("activity", build_chain_graph("d", "Pay", None), method="rules")["value"][0] == "Ship"
    before = export_quads(store)
    store.discover()
    assert export_quads(store) == before


def test_discovery_accepts_filters_and_replaces_its_model(store):
    load_log(store, ["abc", "ab"], "first")
    load_log(store, ["xy"], "second")
    assert [model.quality.activities for model in store.discover("first.csv", name="Mine")] == [3]
    store.discover("first.csv", name="Mine", activities=2)
    assert store.query("log-models")[["name", "activities"]].values.tolist() == [["Mine", 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"log": "other"}, "no log 'other'"), ({"noise": 2}, "from 0 to 1"), ({"activities": 0}, "at least 1")],
)
def test_invalid_discovery_request_changes_nothing(order_store, options, message):
    before = order_store.history()
    with pytest.raises(InputError, match=message):
        order_store.discover(**options)
    assert order_store.history() == before


def test_discovery_without_logs_fails(store, sample_data):
    store.load(sample_data / "models" / "order-to-cash" / "order-to-cash-germany.bpmn")
    with pytest.raises(KgstoreError, match="no event log"):
        store.discover()


def test_discovery_uses_only_completed_events(store):
    load_log(store, [[{"activity": name, "lifecycle": state} for name in "ab" for state in ("start", "complete")]])
    (model,) = store.discover()
    assert (model.quality.transitions, model.quality.fitness) == (2, 1)


def test_conformance_with_bpmn_model(order_store):
    rejected = ["enter order", "Check credit limit", "Reject order"]
    unpacked = [step for step in GERMAN_ORDER if step != "Pack goods"]
    expected = [1, 1, 1 - 1 / (11 + 3), 0]
    assert query_fitness(order_store, [GERMAN_ORDER, rejected, unpacked, ["Dance"]], "bpmn") == pytest.approx(
        expected, abs=1e-5
    )


def test_conformance_with_parallel_branches(store, tmp_path):
    flows = [("s", "split"), ("split", "a"), ("split", "b"), ("a", "join"), ("b", "join"), ("join", "c"), ("c", "e")]
    (tmp_path / "both.bpmn").write_text(
        '<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"><process id="p">'
        '<startEvent id="s"/><endEvent id="e"/><parallelGateway id="split"/><parallelGateway id="join"/>'
        + "".join(f'<task id="{name}" name="{name}"/>' for name in "abc")
        + "".join(f'<sequenceFlow id="{a}-{b}" sourceRef="{a}" targetRef="{b}"/>' for a, b in flows)
        + "</process></definitions>"
    )
    store.load(tmp_path / "both.bpmn")
    assert query_fitness(store, ["abc", "bac", "ac"], "bpmn") == [1, 1, 0.8]


def test_mean_case_fitness_equals_stored_model_fitness(order_store):
    results = order_store.query("""SELECT ?stated (AVG(kgf:conformance(?case, ?model)) AS ?mean) (COUNT(*) AS ?cases)
        { ?model kg:discoveredFrom ?log ; kg:fitness ?stated . ?case a kg:Case } GROUP BY ?stated""")
    assert results.cases[0] == 240 and 0.9 < results.stated[0] == pytest.approx(results["mean"][0], abs=1e-4)


def test_moves_refer_to_model_nodes(order_store):
    with order_store.directory.open_snapshot() as snapshot:
        quad = next(snapshot.iter_facts(None, KG.discoveredFrom))
        case = next(snapshot.iter_facts(None, KG.inCase)).object
        nodes = {node_quad.subject.value for node_quad in snapshot.iter_facts(None, KG.inProcess, quad.subject)}
        _, moves = ConformanceChecker(snapshot).compute_moves(case, quad.subject)
        assert set() < {move["node"] for move in moves if move["move"] != "log"} <= nodes


@pytest.mark.parametrize(("arguments", "message"), [("'[]', kg:Case", "not a stored process"), ("'x', ?m", "JSON")])
def test_conformance_rejects_invalid_arguments(order_store, arguments, message):
    with pytest.raises(KgstoreError, match=message):
        order_store.query(f"SELECT (kgf:conformance({arguments}) AS ?fitness) {{ ?m a kg:ProcessModel }}")


def test_variant_query_matches_pandas(order_store, order_events):
    results = order_store.query("log-variants")
    assert dict(zip(results.variant, results.cases, strict=True)) == Counter(
        order_events.groupby("case").activity.agg(" → ".join)
    )


def test_directly_follows_and_handover_queries_match_pandas(order_store, order_events):
    steps = order_events.join(order_events.groupby("case").shift(-1).add_suffix("_next")).dropna()
    pair = ["activity", "activity_next"]
    results = order_store.query("log-directly-follows").set_index(["from", "to"])
    assert results.times.to_dict() == steps.groupby(pair).size().to_dict()
    steps["hours"] = (steps.timestamp_next - steps.timestamp).dt.total_seconds() / 3600
    hours = steps.groupby(pair).hours.mean()
    results = order_store.query("log-slowest-handovers").set_index(["from", "to"])
    assert results.meanHours.to_dict() == pytest.approx(hours.to_dict(), abs=0.006)
    assert results.medianHours.to_dict() == pytest.approx(steps.groupby(pair).hours.median().to_dict(), abs=0.006)
    assert results.sameResourceTimes.sum() == (steps.resource == steps.resource_next).sum() > 0
    assert results.index[0] == hours.idxmax()
