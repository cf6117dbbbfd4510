"""Optimal alignments of a trace with a Petri net (Adriansyah 2014, "Aligning observed and modeled behavior").

An alignment pairs the steps of a trace with the transitions of a complete run of the net. A *synchronous move* has
both, and costs 0. A *log move* has only a step and a *model move* only a visible transition, and each costs 1.

Three algorithms are tried in order. Most nets have few markings, so their reachability graph is built once, and each
trace is a shortest-path search in it. Larger nets go to r4pm, which explores the state space again for each trace.
Both searches have a size limit, beyond which a greedy replay gives an alignment that may not be optimal.

Inside this module, a *path* is an int32 array with one row for each move, silent ones included. Its columns are the
step, the transition and the resulting marking, and each is -1 where it is absent or unknown.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
lazy from r4pm.bindings.conformance.case_centric.alignments import align_trace

from kgstore.errors import InputError
from kgstore.mining.activities import normalize_activity
from kgstore.mining.net import PetriNet, build_reachability_graph
from kgstore.mining.replay import GreedyReplay, ReplayMoves
from kgstore.runtime.kernels import compile_kernel

_MAX_GRAPH_STATES = 8_000_000  # markings times steps
_MAX_R4PM_WORK = 20_000_000  # explored states times transitions
# Activities have codes from 0. These are the codes of a silent transition and of an activity that the net lacks.
_SILENT, _UNKNOWN = -1, -2


class Move(NamedTuple):
    """One move of an alignment."""

    step: int | None  # the index in the trace, or None for a model move
    transition: int | None  # the index in the net, or None for a log move


class Alignment(NamedTuple):
    """The alignment of one trace."""

    moves: list[Move]  # without silent transitions
    cost: int
    fitness: float  # 1 - cost / (length of the trace + length of the net's shortest run)
    is_optimal: bool  # false if the search reached its limit; the fitness is then a lower bound
    markings: list[int]  # the node of the reachability graph after each visible transition, if the graph was used


class MoveRecord(TypedDict):
    """The JSON form of a move."""

    move: Literal["both", "log", "model"]  # "both" is a synchronous move
    activity: str | None
    step: int | None  # counted from 1
    node: str | None  # the IRI of the model's activity


class Aligner:
    """Align traces with `net`. The constructor raises InputError if the net has no complete run."""

    def __init__(self, net: PetriNet) -> None:
        self.net = net
        self.graph = build_reachability_graph(net)
        self._activity_codes: dict[str, int] = {}
        codes = [
            _SILENT
            if transition.name is None
            else self._activity_codes.setdefault(normalize_activity(transition.name), len(self._activity_codes))
            for transition in net.transitions
        ]
        self.transition_codes = np.array(codes, np.int32)
        if (empty_trace_result := self._find_path(np.zeros(0, np.int32))) is None:
            raise InputError("found no complete run of the model: it deadlocks, or has too many states")
        self._shortest_run = empty_trace_result[0]
        self._shortest_run_length = len(self._extract_visible_moves(self._shortest_run)[0])

    def align(self, trace: Sequence[str]) -> Alignment:
        """Return the cheapest alignment of `trace` that can be found within the search limits."""
        codes = np.array([self._activity_codes.get(normalize_activity(name), _UNKNOWN) for name in trace], np.int32)
        is_known = codes != _UNKNOWN  # any other step can only be a log move, so the search omits it
        path, is_optimal = self._find_path(codes[is_known]) or (self._build_worst_path(is_known.sum()), False)
        moves, markings = self._extract_visible_moves(_insert_unknown_steps(path, is_known))
        cost = sum(None in move for move in moves)
        worst_cost = len(trace) + self._shortest_run_length
        return Alignment(moves, cost, max(1 - cost / worst_cost, 0.0) if worst_cost else 1.0, is_optimal, markings)

    def _find_path(self, codes: np.ndarray) -> tuple[np.ndarray, bool] | None:
        """Return a path for the activities `codes` and whether it is optimal, or None if no algorithm finds one."""
        graph = self.graph
        if graph is not None and graph.marking_count * (len(codes) + 1) <= _MAX_GRAPH_STATES:
            return None if graph.final_marking < 0 else (_search_graph(*graph, self.transition_codes, codes), True)
        replay_moves = self._replay.find_moves(codes.tolist())
        is_perfect = replay_moves is not None and self._replay.compute_cost(replay_moves) == 0
        if not is_perfect and (path := self._search_with_r4pm(codes)) is not None:
            return path, True
        return None if replay_moves is None else (_to_path(replay_moves), is_perfect)

    def _build_worst_path(self, step_count: int) -> np.ndarray:
        """Return the path without synchronous moves: each step as a log move, and then the net's shortest run."""
        return np.vstack([_to_path([(step, -1) for step in range(step_count)]), self._shortest_run])

    def _extract_visible_moves(self, path: np.ndarray) -> tuple[list[Move], list[int]]:
        transitions = self.net.transitions
        rows = [row for row in path.tolist() if row[1] < 0 or transitions[row[1]].name is not None]
        moves = [Move(None if step < 0 else step, None if fired < 0 else fired) for step, fired, _ in rows]
        return moves, [marking for _, fired, marking in rows if fired >= 0 and marking >= 0]

    def _search_with_r4pm(self, codes: np.ndarray) -> np.ndarray | None:
        costs = {"model_move_cost": 1, "log_move_cost": 1, "sync_move_cost": 0, "silent_move_cost": 0}
        options: Any = {"cost_fn": costs, "max_states": _MAX_R4PM_WORK // (len(self.transition_codes) + 50)}
        try:
            result: Any = align_trace(self._r4pm_net, list(map(str, codes.tolist())), options)
        except TypeError:  # r4pm raises it when it reaches `max_states`, or when the net has no complete run
            return None
        moves = (next(iter(tagged_move.values())) for tagged_move in result["moves"])
        return _to_path([(move.get("trace_event_index", -1), _parse_uuid(move.get("transition"))) for move in moves])

    @cached_property
    def _replay(self) -> GreedyReplay:
        return GreedyReplay(self.net, self.transition_codes.tolist())

    @cached_property
    def _r4pm_net(self) -> Any:
        """The net in r4pm's JSON format, which identifies places and transitions by UUID."""
        net = self.net
        place_ids = [_format_uuid(len(net.transitions) + place) for place in range(net.place_count)]
        transitions, arcs = {}, []
        for index, (transition, code) in enumerate(zip(net.transitions, self.transition_codes.tolist(), strict=True)):
            uuid = _format_uuid(index)
            transitions[uuid] = {"id": uuid, "label": None if code == _SILENT else str(code)}
            arcs += [{"type": "PlaceTransition", "nodes": [place_ids[place], uuid]} for place in transition.inputs]
            arcs += [{"type": "TransitionPlace", "nodes": [uuid, place_ids[place]]} for place in transition.outputs]
        return {
            "places": {place_id: {"id": place_id} for place_id in place_ids},
            "transitions": transitions,
            "arcs": [{"from_to": arc, "weight": 1} for arc in arcs],
            "initial_marking": {place_ids[place]: 1 for place in net.initial_marking},
            "final_markings": [{place_ids[place]: 1 for place in net.final_marking}],
        }


def build_move_records(
    alignment: Alignment, net: PetriNet, trace: Sequence[str], get_node_iri: Callable[[str], str] = str
) -> list[MoveRecord]:
    """Convert the `alignment` of `trace` with `net` to JSON. `get_node_iri` maps a transition's id to an IRI."""
    records: list[MoveRecord] = []
    for step, transition_index in alignment.moves:
        transition = None if transition_index is None else net.transitions[transition_index]
        records.append(
            {
                "move": "model" if step is None else "both" if transition else "log",
                "activity": trace[step] if step is not None else transition.name if transition else None,
                "step": None if step is None else step + 1,
                "node": get_node_iri(transition.id) if transition else None,
            }
        )
    return records


def _insert_unknown_steps(path: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Renumber the steps of `path`, which covers only the steps where `is_known`, and add the others as log moves."""
    steps = np.append(np.flatnonzero(is_known), -1)[path[:, 0]]
    log_moves = _to_path([(step, -1) for step in np.flatnonzero(~is_known).tolist()])
    rows = np.vstack([np.column_stack([steps, path[:, 1:]]), log_moves])
    return rows[np.argsort(np.append(np.maximum.accumulate(steps), log_moves[:, 0]), kind="stable")]


def _to_path(moves: ReplayMoves) -> np.ndarray:
    return np.array([(step, transition, -1) for step, transition in moves], np.int32).reshape(-1, 3)


def _format_uuid(index: int) -> str:
    return f"00000000-0000-0000-0000-{index:012d}"


def _parse_uuid(uuid: str | None) -> int:
    return -1 if uuid is None else int(uuid[-12:])


@compile_kernel
def _search_graph(
    edge_starts: np.ndarray,
    edge_targets: np.ndarray,
    edge_transitions: np.ndarray,
    final_marking: int,
    transition_codes: np.ndarray,
    trace: np.ndarray,
) -> np.ndarray:
    """Return the cheapest path for the activity codes `trace`, by a 0-1 breadth-first search.

    The first four arguments are a `ReachabilityGraph`. A search state is `steps consumed * marking_count + marking`.
    """
    marking_count = len(edge_starts) - 1
    state_count = marking_count * (len(trace) + 1)
    goal = marking_count * len(trace) + final_marking
    # Costs start at 1 and 0 means unreached, so that only the memory pages that the search visits are written.
    costs = np.zeros(state_count, np.int32)
    parents, parent_transitions = np.empty(state_count, np.int32), np.empty(state_count, np.int32)
    # Two stacks, indexed by the parity of the cost, hold the open states of the current cost and of the next.
    stacks, stack_sizes = np.empty((2, state_count), np.int32), np.zeros(2, np.int64)
    costs[0], stacks[1, 0], stack_sizes[1], current_cost = 1, 0, 1, 1
    while costs[goal] != current_cost:
        if stack_sizes[current_cost % 2] == 0:
            current_cost += 1
            continue
        stack_sizes[current_cost % 2] -= 1
        state = stacks[current_cost % 2, stack_sizes[current_cost % 2]]
        if costs[state] != current_cost:
            continue
        step, marking = divmod(state, marking_count)
        for edge in range(edge_starts[marking] - 1, edge_starts[marking + 1]):
            transition = edge_transitions[edge] if edge >= edge_starts[marking] else -1  # first, the log move
            for consumed in range(2):  # the number of steps that the move consumes
                if consumed and (
                    step == len(trace) or (transition >= 0 and transition_codes[transition] != trace[step])
                ):
                    continue
                successor = (step + consumed) * marking_count + (edge_targets[edge] if transition >= 0 else marking)
                cost = current_cost + (transition < 0 or not (consumed or transition_codes[transition] == _SILENT))
                if costs[successor] == 0 or cost < costs[successor]:
                    costs[successor], parents[successor], parent_transitions[successor] = cost, state, transition
                    stacks[cost % 2, stack_sizes[cost % 2]] = successor
                    stack_sizes[cost % 2] += 1
    length, state = 0, goal
    while state:
        length, state = length + 1, parents[state]
    path, state = np.empty((length, 3), np.int32), goal
    for row in range(length - 1, -1, -1):
        step = parents[state] // marking_count
        path[row, 0] = step if state // marking_count > step else -1
        path[row, 1], path[row, 2], state = parent_transitions[state], state % marking_count, parents[state]
    return path
