"""Alignments, process discovery and model quality, on nets that are not stored."""

import random

import pytest
lazy import pm4py
lazy from pm4py.objects.log import obj as pm4py_log

from kgstore import InputError
from kgstore.mining import alignment
from kgstore.mining.alignment import Aligner
from kgstore.mining.discovery import convert_pm4py_net, discover_net
from kgstore.mining.net import PetriNet, Transition
from kgstore.mining.quality import compute_model_quality
from kgstore.mining.replay import GreedyReplay


def generate_traces(rng, count, letters="abcdef"):
    return [rng.choices(letters, k=rng.randint(1, 7)) for _ in range(count)]


def assert_valid_alignment(aligner, trace, result):
    """Assert that the moves of `result` project to `trace` and to a complete run of the net."""
    names = [transition.name for transition in aligner.net.transitions]
    assert [move.step for move in result.moves if move.step is not None] == list(range(len(trace)))
    assert all(trace[step] == names[fired] for step, fired in result.moves if None not in (step, fired))
    assert result.cost == sum(None in move for move in result.moves)
    assert aligner.align([names[move.transition] for move in result.moves if move.transition is not None]).cost == 0


# pm4py, the reference, calls deprecated parts of NumPy and SciPy.
@pytest.mark.filterwarnings("ignore:the matrix subclass", "ignore:`method='revised simplex'`", "ignore:A_eq")
@pytest.mark.parametrize("seed", range(6))
def test_costs_and_fitness_match_pm4py(seed):
    def build_log(traces):
        return pm4py_log.EventLog(
            pm4py_log.Trace(pm4py_log.Event({"concept:name": name}) for name in trace) for trace in traces
        )

    rng = random.Random(seed)
    training_traces, test_traces = generate_traces(rng, 4), generate_traces(rng, 8, "abcdefx")
    pm4py_net = pm4py.discover_petri_net_inductive(build_log(training_traces), noise_threshold=0.1)
    aligner = Aligner(convert_pm4py_net(*pm4py_net))
    for trace, expected in zip(
        test_traces, pm4py.conformance_diagnostics_alignments(build_log(test_traces), *pm4py_net), strict=True
    ):
        actual = aligner.align(trace)
        assert (actual.cost, actual.is_optimal) == (expected["cost"] // 10_000, True)
        assert actual.fitness == pytest.approx(expected["fitness"], abs=1e-3)
        assert_valid_alignment(aligner, trace, actual)


@pytest.mark.parametrize("seed", range(8))
def test_graph_search_r4pm_and_replay_agree(seed, monkeypatch):
    rng = random.Random(seed)
    training_traces, test_traces = generate_traces(rng, 4), generate_traces(rng, 10, "abcdefx")
    aligner = Aligner(discover_net(training_traces, 0))
    assert [aligner.align(trace).cost for trace in training_traces] == [0] * 4
    replay = GreedyReplay(aligner.net, aligner.transition_codes.tolist())
    assert replay.compute_cost(replay.find_moves([])) == aligner.align([]).cost
    optimal_costs = [aligner.align(trace).cost for trace in test_traces]
    with monkeypatch.context() as patch:
        patch.setattr(alignment, "_MAX_GRAPH_STATES", 0)
        assert [aligner.align(trace).cost for trace in test_traces] == optimal_costs
        patch.setattr(alignment, "_MAX_R4PM_WORK", 200)
        replayed = [aligner.align(trace) for trace in test_traces]
    assert not all(result.is_optimal for result in replayed)
    for trace, result, cost in zip(test_traces, replayed, optimal_costs, strict=True):
        assert result.cost == cost if result.is_optimal else result.cost >= cost
        assert_valid_alignment(aligner, trace, result)


def test_net_with_millions_of_markings_is_aligned_quickly():
    rng, steps = random.Random(0), [f"step {index}" for index in range(25)]
    aligner = Aligner(discover_net([rng.sample(steps, 25) for _ in range(200)], 0.1))
    assert aligner.graph is None
    fitting, deviating = aligner.align(steps[::-1]), aligner.align(steps[:20] * 2)
    assert (fitting.fitness, fitting.is_optimal) == (1, True)
    assert (deviating.cost, deviating.is_optimal) == (25, False)


def test_deadlocking_net_is_rejected():
    choice_then_join = (Transition("a", "a", (0,), (1,)), Transition("b", "b", (0,), (2,)))
    with pytest.raises(InputError, match="no complete run"):
        Aligner(PetriNet(4, (*choice_then_join, Transition("c", "c", (1, 2), (3,))), (0,), (3,)))


def test_precision_is_fraction_of_enabled_activities_that_are_executed():
    aligner = Aligner(discover_net(["abd", "acd"], 0))
    assert compute_model_quality(aligner, ["abd", "acd"])[-2:] == (1, 1)
    assert compute_model_quality(aligner, ["abd"])[-2:] == (1, 0.75)
    assert compute_model_quality(aligner, ["ad"]).fitness == 0.8


def test_spellings_of_one_activity_share_a_transition():
    net = discover_net([["Pay bill"], ["pay-bill"], ["Pay bill"]], 0)
    assert [transition.name for transition in net.transitions] == ["Pay bill"]
