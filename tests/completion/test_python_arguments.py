"""Arguments that the Python API accepts and a command line cannot express."""

import codecs

import pandas as pd
import pytest

from kgstore.completion.links.data_reader import read_test_triples
from kgstore.completion.registry import TASKS
from kgstore.errors import InputError
from support.cases import load_log
from support.commands import build_chain_graph

REPEATABLE_OPTIONS = [
    (spec.name, option.name) for spec in TASKS.values() for option in spec.options if option.repeatable
]


def test_repeatable_option_list_is_not_empty():
    assert ("next-event", "end_activity") in REPEATABLE_OPTIONS


@pytest.mark.parametrize(("task", "option"), REPEATABLE_OPTIONS)
@pytest.mark.parametrize("value", ["Close", ("Close",)])
def test_repeatable_option_accepts_a_string_or_a_sequence(task, option, value):
    assert TASKS[task].resolve_settings({option: value})[option] == ["Close"]


def test_scalar_option_is_not_wrapped_in_a_list():
    assert TASKS["connector"].resolve_settings({"noise": 0.3}) == {"seed": 0, "noise": 0.3}


@pytest.mark.parametrize("seed", [-1, 2**32])
def test_out_of_range_seed_is_rejected(writable_models, seed):
    with pytest.raises(InputError, match=f"--seed must be from 0 .* got {seed}"):
        writable_models.train("activity", seed=seed)


def test_evaluate_accepts_one_method_name(completed_models):
    model = build_chain_graph("new", "Receive order", "Check stock", "Pick goods", "Send invoice")
    assert [record["method"] for record in completed_models.evaluate("activity", "rules", model)] == ["rules"]


def test_predict_accepts_a_data_frame(store):
    load_log(store, ["abc"] * 5)
    times = pd.to_datetime(["2024-01-01 10:00", "2024-01-01 09:00"])
    events = pd.DataFrame({"case": 7, "activity": ["b", "a"], "time": times, "cost": [1.5, None]})
    assert store.predict("next-event", events, top=1, method="rules")[["id", "value"]].values.tolist() == [["7", "c"]]


def test_test_triples_may_start_with_a_byte_order_mark():
    assert read_test_triples(codecs.BOM_UTF8 + b"<x:a> <x:b> <x:c> .") == [("x:a", "x:b", "x:c")]
