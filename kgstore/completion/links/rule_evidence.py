"""Rules as evidence: which rules are worth citing, their exact counts, and the facts that satisfy their bodies.

A *step* is a relation with a direction: `step & 1` is set from object to subject, and `step ^ 1` is the inverse. The
*head* of a rule is the step that it predicts. Its *body count* is the number of its distinct predictions, and its
*support* is how many of them are facts. If an entity has at most one value for the head, an entity with none neither
confirms nor refutes the rule, and is not counted.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
lazy from scipy.special import bdtrc

from kgstore.completion.links.cardinality import CardinalityModel
from kgstore.completion.links.constant_rules import IN_INTERVAL, NO_CONSTANT
from kgstore.completion.links.data import BLANK
from kgstore.completion.links.entity_index import EntityIndex
from kgstore.completion.links.explanation import format_path, format_step
from kgstore.completion.links.path_rules import count_groundings, reverse_bodies
from kgstore.completion.links.rule_set import TOP_RULE_COUNT, RuleSet
from kgstore.completion.links.rule_text import Argument, Body, Counts, RuleWriter
from kgstore.completion.links.walks import EDGES_PER_STEP, MAX_BODY_LENGTH, Walk, follow_body, start_walk
from kgstore.completion.prediction import Evidence, Rule
from kgstore.ml.arrays import as_read_only

_MAX_CACHED_RULES = 20_000
_COUNTING_EDGE_BUDGET = 1_000_000  # a rule that needs more is counted on a sample of its subjects
_SUBJECT_SAMPLE_SIZE = 50
_LENGTH_PENALTY = 0.03  # in precision, for each atom of a body
_SIGNIFICANCE_LEVEL = 0.01  # of the test that a rule holds more often than its conclusion does in general


class _CountedRule(NamedTuple):
    rule: Rule
    scope: str  # which matches were counted, as the end of a sentence
    population: int  # the entities or triples that the conclusion's general frequency refers to

    @property
    def precision(self) -> float:
        return self.rule.support / (self.rule.body_count + 2)


class _Grounding(NamedTuple):
    """A rule, and the facts that satisfy its body."""

    counted: _CountedRule
    facts: str
    entities: list[int]
    conclusion_count: int  # how many of `counted.population` have the conclusion

    @property
    def is_coincidence(self) -> bool:
        """Whether chance explains the rule's support, given how common its conclusion is."""
        rule, base_rate = self.counted.rule, self.conclusion_count / max(self.counted.population, 1)
        return bool(rule.body_count and bdtrc(rule.support - 1, rule.body_count, base_rate) > _SIGNIFICANCE_LEVEL)


def _get_sort_key(grounding: _Grounding) -> float:
    """Sort by descending precision. Of two rules that are about as precise, the shorter one is easier to check."""
    return _LENGTH_PENALTY * max(len(grounding.entities), 2) - grounding.counted.precision


class RuleCounter:
    """Counts and formats the rules of `rule_set` on the stored facts."""

    def __init__(self, index: EntityIndex, cardinality: CardinalityModel, rule_set: RuleSet) -> None:
        self._index, self._cardinality, self._rule_set = index, cardinality, rule_set
        self._writer = RuleWriter(index)
        self.get_path_rule = lru_cache(_MAX_CACHED_RULES)(self._build_path_rule)
        self.get_constant_rule = lru_cache(_MAX_CACHED_RULES)(self._build_constant_rule)

    def _build_path_rule(self, head: int, steps: tuple[int, ...]) -> _CountedRule:
        index, graph = self._index, self._rule_set.graph
        body = np.array([steps + (-1,) * (MAX_BODY_LENGTH - len(steps))], dtype=np.int32)
        starts = np.random.default_rng(0).permutation(graph.find_sources(steps[0]))
        is_decided_by_subject = self._cardinality.is_single_valued(head)
        if is_decided_by_subject:
            starts = starts[index.get_degrees(head)[starts] > 0]
        end_counts, hit_counts = count_groundings(graph, self._counting_walk, body, head, starts, _COUNTING_EDGE_BUDGET)
        rows, sample = np.flatnonzero(end_counts >= 0), None
        decided_end = "x" if is_decided_by_subject else None
        if len(rows) < len(starts):
            rows = np.flatnonzero((end_counts > 0) & (index.kinds[starts] != BLANK))[:_SUBJECT_SAMPLE_SIZE]
            sample = starts[rows].tolist()
        elif not is_decided_by_subject and self._cardinality.is_single_valued(head ^ 1):
            objects = np.intersect1d(graph.find_sources(steps[-1] ^ 1), graph.find_sources(head ^ 1))
            reversed_counts = count_groundings(
                graph, self._counting_walk, reverse_bodies(body), head ^ 1, objects, _COUNTING_EDGE_BUDGET
            )
            if (reversed_counts[0] >= 0).all():
                (end_counts, hit_counts), rows, decided_end = reversed_counts, np.arange(len(objects)), "y"
        counts = Counts(int(hit_counts[rows].sum()), int(end_counts[rows].sum()), decided_end, sample)
        rule_body = self._writer.build_path_body(steps, ["x", *"abcd"[: len(steps) - 1], "y"])
        return self._finish_rule(head, "y", rule_body, counts, len(graph.find_sources(head)))

    def _build_constant_rule(self, head: int, value: int, pattern: int) -> _CountedRule:
        index, patterns = self._index, self._rule_set.patterns
        members, (steps, constant) = patterns.get_members(pattern), patterns.get_body(pattern)
        if patterns.second_steps[pattern] == IN_INTERVAL:
            predicate, lower_bound, upper_bound = (column[constant] for column in self._rule_set.intervals)
            body = self._writer.build_interval_body(index.numeric_predicates[predicate], lower_bound, upper_bound)
        else:
            ends: list[Argument] = ["a"] if constant == NO_CONSTANT else [*"a" * (len(steps) - 1), constant]
            body = self._writer.build_path_body(steps, ["x", *ends])
        has_value, decided_end = index.get_degrees(head) > 0, None
        # If the predicate has only this one value, having none is what refutes the rule.
        is_flag = self._cardinality.is_flag(head)
        if self._cardinality.is_single_valued(head) and not is_flag:
            members, decided_end = members[has_value[members]], "x"
        support = np.isin(members, index.graph.get_neighbours(value, head ^ 1), assume_unique=True).sum()
        population = int((index.is_linkable if is_flag else has_value).sum())
        return self._finish_rule(head, value, body, Counts(int(support), len(members), decided_end), population)

    def _finish_rule(self, head: int, value: Argument, body: Body, counts: Counts, population: int) -> _CountedRule:
        scope = ""
        if end := counts.decided_end:
            scope = f" where the {format_step(self._index, head ^ (end == 'y'))} of {end.upper()} is known"
        return _CountedRule(self._writer.build_rule(head, value, body, counts), scope, population)

    @cached_property
    def _counting_walk(self) -> Walk:
        return Walk.allocate(self._rule_set.graph, _COUNTING_EDGE_BUDGET // 10)


class RuleExplainer:
    """Builds the evidence for the predictions of `rule_set`, with the counts of `counter`."""

    def __init__(self, index: EntityIndex, rule_set: RuleSet, counter: RuleCounter) -> None:
        self._index, self._rule_set, self.counter = index, rule_set, counter

    def explain_by_rules(self, entity: int, step: int, candidate: int, rule_ids: np.ndarray) -> Evidence | None:
        """Explain `candidate` as a value of `step` for `entity`, or return None if no rule can be cited.

        `rule_ids` is the candidate's row of `CandidateTable.top_rules`.
        """
        rule_ids = rule_ids[rule_ids >= 0]
        return self._build_evidence(self._ground_rule(entity, step, candidate, rule) for rule in rule_ids.tolist())

    def explain_by_patterns(self, entity: int, step: int, value: int, patterns: Sequence[int]) -> Evidence | None:
        """Explain `value` by the rules whose bodies are `patterns` of `entity`, or return None if none can be cited."""
        return self._build_evidence(self._ground_pattern(entity, step, value, pattern) for pattern in patterns)

    def _build_evidence(self, attempts: Iterable[_Grounding | None]) -> Evidence | None:
        """Cite the rules that are no coincidence, the most precise first. The sentence describes that one."""
        by_rule = {item.counted.rule: item for item in attempts if item and not item.is_coincidence}
        if not (groundings := sorted(by_rule.values(), key=_get_sort_key)[:TOP_RULE_COUNT]):
            return None
        (rule, scope, _), facts, *_ = groundings[0]
        counts = f"holds in {rule.support:,} of {rule.body_count:,} cases{scope}"
        sentence = f"{facts}. The rule ({rule.text}) {counts if rule.body_count else 'is too costly to count'}."
        iris = self._index.get_iris([node for grounding in groundings for node in grounding.entities])
        return Evidence(sentence[0].upper() + sentence[1:], tuple(item.counted.rule for item in groundings), iris)

    def _ground_rule(self, entity: int, step: int, candidate: int, rule_id: int) -> _Grounding | None:
        """Find the facts through which the rule `rule_id` predicts `candidate`."""
        path_rules, constant_rules = self._rule_set.path_rules, self._rule_set.constant_rules
        if (rule := rule_id - len(path_rules.bodies)) >= 0:
            edge = (entity, step, candidate) if constant_rules.heads[rule] == step else (candidate, step ^ 1, entity)
            return self._ground_pattern(*edge, int(constant_rules.patterns[rule]))
        body = path_rules.bodies[rule_id : rule_id + 1]
        if step & 1:  # a path rule is always shown from subject to object
            body, entity, step, candidate = reverse_bodies(body), candidate, step ^ 1, entity
        if not (path := self._find_path(body, entity, candidate)):
            return None
        steps = body[body >= 0].tolist()
        counted = self.counter.get_path_rule(step, tuple(steps))
        # A path that leads to a value which nearly everything has, such as a common class, says nothing.
        conclusion_count = int(self._index.get_degrees(step ^ 1)[candidate])
        is_common = conclusion_count > counted.precision * counted.population
        return _Grounding(counted, format_path(self._index, steps, path), path, conclusion_count * is_common)

    def _ground_pattern(self, member: int, head: int, value: int, pattern: int) -> _Grounding | None:
        """Find the facts through which `member` matches `pattern`, as the body of a rule for `value`."""
        index, graph, patterns = self._index, self._rule_set.graph, self._rule_set.patterns
        if index.kinds[value] == BLANK:  # SPARQL cannot name a blank node
            return None
        steps, constant = patterns.get_body(pattern)
        if patterns.second_steps[pattern] == IN_INTERVAL:
            intervals, numbers, path = self._rule_set.intervals, index.numbers, [member]
            number = numbers.values[intervals.get_mask(constant, numbers) & (numbers.entities == member)][0]
            predicate = index.format_predicate(index.numeric_predicates[intervals.predicates[constant]])
            facts = f"{index.format_entity(member)} {predicate} {number:.15g}"
        else:
            bindings = graph.get_neighbours(member, steps[0])  # of the body's second variable, if it has one
            bindings = bindings[(bindings != member) & (bindings != constant)]
            if len(steps) == 2:
                bindings = np.intersect1d(bindings, graph.get_neighbours(constant, steps[1] ^ 1), assume_unique=True)
            constants = [] if constant == NO_CONSTANT else [constant]
            path = [member, *bindings[: len(steps) - len(constants)].tolist(), *constants]
            facts = format_path(index, steps, path)
        counted = self.counter.get_constant_rule(head, value, pattern)
        return _Grounding(counted, facts, path, int(index.get_degrees(head ^ 1)[value]))

    def _find_path(self, body: np.ndarray, start: int, end: int) -> list[int]:
        """Return the entities of a path from `start` to `end` that matches `body`, or an empty list.

        A walk samples the edges of hubs, so it tries both directions and both edge budgets that rule application uses.
        """
        graph, walk = self._rule_set.graph, Walk.allocate(self._rule_set.graph)
        for edge_budget in (EDGES_PER_STEP, 0):
            for steps, source, target, order in ((body, start, end, 1), (reverse_bodies(body), end, start, -1)):
                start_walk(walk, source)
                depth, _ = follow_body(graph, walk, as_read_only(steps), 0, edge_budget, True)
                if target in walk.entities[depth, : walk.sizes[depth]]:
                    return walk.trace_path(depth, target)[::order]
        return []
