"""Greedy alignment of a trace with a Petri net whose state space is too large to search.

For each step of the trace, the replay finds the cheapest sequence of transitions that enables one with the step's
activity, and fires it. If there is none, the step is a log move. The result is a valid alignment, but may not be the
cheapest one.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from kgstore.mining.net import PetriNet

type Marking = frozenset[int]  # the places that hold a token
type ReplayMoves = list[tuple[int, int]]  # the step and the transition of each move; -1 where the move has none

_SILENT_COST = 1e-6  # positive, so that a cheapest firing sequence has no cycle
_MAX_REPLAYED_STEPS = 2000  # later steps become log moves


class GreedyReplay:
    """Replay traces on `net`. `transition_codes` has each transition's activity code, negative if it is silent."""

    def __init__(self, net: PetriNet, transition_codes: Sequence[int]) -> None:
        self._net, self._transition_codes = net, transition_codes
        self._firing_costs = [_SILENT_COST if code < 0 else 1.0 for code in transition_codes]
        self._consumers_by_place, self._transitions_by_code = defaultdict(list), defaultdict(list)
        for index, transition in enumerate(net.transitions):
            self._transitions_by_code[transition_codes[index]].append(index)
            for place in transition.inputs:
                self._consumers_by_place[place].append(index)
        self._remaining_costs = self._estimate_remaining_costs()
        self._get_enabling_costs = lru_cache(256)(self._compute_enabling_costs)

    def find_moves(self, trace: Sequence[int]) -> ReplayMoves | None:
        """Align the activity codes `trace`, or return None if no replay reaches the final marking.

        The result is the cheaper of two replays: one that enables a step only through silent transitions, and one
        that also makes model moves.
        """
        replays = [moves for limit in (0.5, math.inf) if (moves := self._replay_trace(trace, limit)) is not None]
        return min(replays, key=self.compute_cost, default=None)

    def compute_cost(self, moves: ReplayMoves) -> int:
        """Count the log moves and the visible model moves in `moves`."""
        return sum(fired < 0 or (step < 0 and self._transition_codes[fired] >= 0) for step, fired in moves)

    def _replay_trace(self, trace: Sequence[int], max_enabling_cost: float) -> ReplayMoves | None:
        marking, moves = frozenset(self._net.initial_marking), list[tuple[int, int]]()
        for step, code in enumerate(trace):
            fired = -1
            if step < _MAX_REPLAYED_STEPS and (candidates := self._transitions_by_code.get(code)):
                costs, producers = self._get_enabling_costs(marking)
                best = min(candidates, key=costs.__getitem__)
                if costs[best] < max_enabling_cost and (result := self._enable_and_fire(marking, best, producers)):
                    marking, (*model_moves, fired) = result
                    moves += [(-1, transition) for transition in model_moves]
            moves.append((step, fired))
        final_moves = self._run_to_final_marking(marking)
        return None if final_moves is None else moves + [(-1, transition) for transition in final_moves]

    def _compute_enabling_costs(self, marking: Marking) -> tuple[list[float], dict[int, int]]:
        """Return the cost of enabling each transition from `marking`, and each place's cheapest producer.

        The producer of a marked place is -1. This is Knuth's (1977) generalisation of Dijkstra's algorithm.
        """
        transitions = self._net.transitions
        costs = [math.inf] * len(transitions)
        unmarked_input_counts = [len(transition.inputs) for transition in transitions]
        input_costs = [0.0] * len(transitions)
        producers: dict[int, int] = {}
        heap = sorted((0.0, place, -1) for place in marking)
        while heap:
            cost, place, producer = heapq.heappop(heap)
            if place in producers:
                continue
            producers[place] = producer
            for consumer in self._consumers_by_place[place]:
                unmarked_input_counts[consumer] -= 1
                input_costs[consumer] += cost
                if not unmarked_input_counts[consumer]:
                    costs[consumer] = input_costs[consumer]
                    for output in transitions[consumer].outputs:
                        heapq.heappush(heap, (costs[consumer] + self._firing_costs[consumer], output, consumer))
        return costs, producers

    def _enable_and_fire(
        self, marking: Marking, goal: int, producers: dict[int, int]
    ) -> tuple[Marking, list[int]] | None:
        """Fire the `producers` that the transition `goal` needs, and then `goal`.

        Return the new marking and the fired transitions, or None if two of them need the same token.
        """
        stack, fired = [goal], list[int]()
        while stack:
            transition = self._net.transitions[stack[-1]]
            if (place := next((place for place in transition.inputs if place not in marking), None)) is not None:
                if producers[place] < 0 or producers[place] in fired:
                    return None
                stack.append(producers[place])
            elif (next_marking := self._fire_transition(marking, stack[-1])) is None:
                return None
            else:
                marking = next_marking
                fired.append(stack.pop())
        return marking, fired

    def _run_to_final_marking(self, marking: Marking) -> list[int] | None:
        """Repeatedly fire the transition with the lowest detour cost. In a block-structured net, that is optimal."""
        transitions, final_marking, fired = self._net.transitions, frozenset(self._net.final_marking), list[int]()
        while marking != final_marking:
            consumers = sorted({consumer for place in marking for consumer in self._consumers_by_place[place]})
            enabled = [index for index in consumers if marking.issuperset(transitions[index].inputs)]
            fired.append(min(enabled, key=self._compute_detour_cost, default=-1))
            if (
                not enabled
                or len(fired) > 2 * len(transitions)
                or (next_marking := self._fire_transition(marking, fired[-1])) is None
            ):
                return None
            marking = next_marking
        return fired

    def _compute_detour_cost(self, index: int) -> float:
        """Return how much firing the transition `index` adds to the estimated total cost of finishing."""
        _, _, inputs, outputs = self._net.transitions[index]
        before, after = (sum(self._remaining_costs[place] for place in places) for places in (inputs, outputs))
        return self._firing_costs[index] + after - before if after < math.inf else after

    def _estimate_remaining_costs(self) -> list[float]:
        """Estimate each place's cost to the final marking, by Bellman-Ford. A join's inputs share the cost after it."""
        costs = [0.0 if place in self._net.final_marking else math.inf for place in range(self._net.place_count)]
        for _ in costs:
            previous_costs = list(costs)
            for firing_cost, transition in zip(self._firing_costs, self._net.transitions, strict=True):
                total = firing_cost + sum(costs[place] for place in transition.outputs)
                for place in transition.inputs:
                    costs[place] = min(costs[place], total / len(transition.inputs))
            if costs == previous_costs:
                break
        return costs

    def _fire_transition(self, marking: Marking, index: int) -> Marking | None:
        """Return the marking after the transition `index` fires, or None if a place would hold two tokens."""
        transition = self._net.transitions[index]
        remaining = marking.difference(transition.inputs)
        return remaining.union(transition.outputs) if remaining.isdisjoint(transition.outputs) else None
