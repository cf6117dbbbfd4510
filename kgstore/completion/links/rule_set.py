"""The rules of a graph: mining them all, and applying them to a slot to get candidates and their features.

A *slot* is an entity and a *step*, which is a relation with a direction; `step ^ 1` is the inverse step. The *head* of
a rule is the step that it predicts. A path rule predicts the end of a path. A constant rule predicts a fixed entity for
all entities that match its *body pattern*.
"""

import logging
import time
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.fitted import Fitted
from kgstore.completion.links import layout
from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.constant_rules import BodyPatterns, ConstantRules, find_body_patterns, mine_constant_rules
from kgstore.completion.links.data import BLANK, LinkData
from kgstore.completion.links.intervals import Intervals
from kgstore.completion.links.path_rules import (
    NO_RULES,
    HeadRules,
    PathRules,
    mine_path_rules,
)
from kgstore.completion.links.walks import (
    EDGES_PER_STEP,
    Walk,
    find_edge_range,
    find_lower_bound,
    follow_body,
    start_walk,
)
from kgstore.completion.spec import Settings
from kgstore.mapping.vocabulary import RDF
from kgstore.ml.arrays import Arrays
from kgstore.runtime.kernels import compile_kernel
from kgstore.runtime.parallel import LocalMode, map_parallel

# The feature columns that rules fill. MAX and SUM aggregate the confidences of the rules that predict the candidate.
TOP_RULE_COUNT = 3  # the first columns are the confidences of this many best rules
(
    PATH_COUNT,
    PATH_SUM,
    WALK_MAX,  # WALK: path rules, weighted by the random-walk probability of reaching the candidate
    WALK_SUM,
    DERIVED_PATH_MAX,  # path rules that use a relation derived from the event logs
    CONSTANT_PCA_MAX,  # CONSTANT: the slot's entity matches the body, and the candidate is the rule's constant
    CONSTANT_PCA_SUM,
    CONSTANT_COUNT,
    CONSTANT_MAX,
    MEMBER_MAX,  # MEMBER: the candidate matches the body, and the slot's entity is the rule's constant
    MEMBER_SUM,
    MEMBER_COUNT,
    MEMBER_PCA_MAX,
    PATH_MAX_BY_LENGTH,  # four columns: the other path rules of 1, 2, 3, and more steps
) = range(TOP_RULE_COUNT, TOP_RULE_COUNT + 14)
RULE_COLUMN_COUNT = PATH_MAX_BY_LENGTH + 4

_TOP_RULE_WEIGHTS = np.array([1.0, 0.3, 0.1], dtype=np.float32)

# The limits for one slot.
_MAX_CANDIDATES = 30_000
_PATH_EDGE_BUDGET = 200_000
_CONSTANT_RULE_BUDGET = 12_000  # rules, or members of their patterns

logger = logging.getLogger(__name__)


class CandidateTable(NamedTuple):
    """The candidates of one slot, one in each row. The caller must filter out the slot's entity and stored values."""

    size: np.ndarray  # one element: the number of rows in use
    entities: np.ndarray
    features: np.ndarray  # shape (capacity, column_count)
    top_rules: np.ndarray  # shape (capacity, TOP_RULE_COUNT): rule ids or -1; constant rules follow the path rules
    # The row of each entity. As in a sparse set, it is never initialised, and is valid only if `entities` confirms it.
    entity_rows: np.ndarray

    @classmethod
    def allocate(cls, graph: Adjacency, column_count: int) -> Self:
        """Allocate an empty table for the entities of `graph`."""
        capacity = min(graph.unseen_entity, _MAX_CANDIDATES) + 1  # the last row absorbs the writes of a full table
        return cls(
            size=np.zeros(1, dtype=np.int64),
            entities=np.empty(capacity, dtype=np.int32),
            features=np.empty((capacity, column_count), dtype=np.float32),
            top_rules=np.empty((capacity, TOP_RULE_COUNT), dtype=np.int32),
            entity_rows=np.empty(graph.unseen_entity + 1, dtype=np.uint32),
        )

    def get_candidates(self) -> Candidates:
        """Return views of the rows that are in use."""
        return Candidates(self.entities[: self.size[0]], self.features[: self.size[0]], self.top_rules[: self.size[0]])


class Candidates(NamedTuple):
    """The candidates of one slot. The fields are as in `CandidateTable`, with exactly one row for each candidate."""

    entities: np.ndarray
    features: np.ndarray
    top_rules: np.ndarray


class RuleSet(NamedTuple):
    """A graph, and the rules that were mined from it."""

    graph: Adjacency  # the facts, and the relations derived from the event logs
    patterns: BodyPatterns
    path_rules: PathRules
    constant_rules: ConstantRules
    intervals: Intervals

    @classmethod
    def mine(
        cls, data: LinkData, derived_triples: np.ndarray, kinds: np.ndarray, settings: Settings, time_budget: float
    ) -> Self:
        """Mine rules for the relations of `data`. Their bodies may also use `derived_triples`.

        `kinds` has the term kind of each entity. The work depends only on the data and `settings["effort"]`, so the
        result is deterministic unless it takes more than `time_budget` seconds.
        """
        deadline, seed = _Deadline(time_budget), settings["seed"]
        graph = Adjacency.from_triples(np.vstack([data.triples, derived_triples]), len(data.entities))
        intervals = Intervals.learn(data, graph)
        interval_steps = [2 * data.get_relation_id(data.numeric_predicates[index]) for index in intervals.predicates]
        patterns = find_body_patterns(
            graph,
            max(-1, 2 * data.get_relation_id(RDF.type.value)),
            kinds != BLANK,
            list(zip(interval_steps, intervals.find_members(data.numbers), strict=True)),
        )
        relations = data.triples[:, 1]
        sizes = np.bincount(relations, minlength=len(data.relations))
        pairs = np.split(data.triples[np.argsort(relations, kind="stable"), ::2], np.cumsum(sizes)[:-1])
        # The total effort grows with the numbers of relations and triples, and larger relations get more of it.
        effort = settings["effort"] * np.sqrt(max(1, len(sizes) / 20) * np.clip(len(relations) / 100_000, 1, 10))
        efforts = effort * sizes**0.75 / max((sizes**0.75).sum(), 1)

        def mine_rules(relation: int | None) -> ConstantRules | list[HeadRules]:
            """Mine the path rules of `relation` (none after the deadline), or for None all constant rules."""
            if relation is None:
                return mine_constant_rules(graph, patterns, 2 * len(sizes), effort)
            if deadline.has_passed():
                return []
            return mine_path_rules(graph, pairs[relation], relation, efforts[relation], seed)

        largest_first = np.argsort(-sizes, kind="stable").tolist()
        constant_rules, *results = map_parallel(mine_rules, [None, *largest_first], LocalMode.THREADS)
        assert isinstance(constant_rules, ConstantRules)
        mined = {
            relation: rules for relation, rules in zip(largest_first, results, strict=True) if isinstance(rules, list)
        }
        if skipped_count := sum(not rules for rules in mined.values()):
            message = "The time ran out before path rules were learned for %d predicates. Raise --time-budget."
            logger.warning(message, skipped_count)
        rules_by_head = [rules for relation in range(len(sizes)) for rules in mined[relation] or (NO_RULES, NO_RULES)]
        return cls(graph, patterns, PathRules.concatenate(rules_by_head), constant_rules, intervals)

    @classmethod
    def from_fitted(cls, fitted: Fitted) -> Self:
        """Read the rule set from `fitted`, which has the arrays of `to_arrays`."""
        return cls(
            layout.RULE_GRAPH.load_record(Adjacency, fitted),
            layout.BODY_PATTERNS.load_record(BodyPatterns, fitted),
            layout.PATH_RULES.load_record(PathRules, fitted),
            layout.CONSTANT_RULES.load_record(ConstantRules, fitted),
            layout.INTERVALS.load_record(Intervals, fitted),
        )

    def to_arrays(self) -> Arrays:
        """Return the arrays to store in a fitted model."""
        return (
            layout.RULE_GRAPH.to_arrays(self.graph)
            | layout.BODY_PATTERNS.to_arrays(self.patterns)
            | layout.PATH_RULES.to_arrays(self.path_rules)
            | layout.CONSTANT_RULES.to_arrays(self.constant_rules)
            | layout.INTERVALS.to_arrays(self.intervals)
        )

    def apply_rules(self, entity: int, step: int, column_count: int) -> CandidateTable:
        """Return a table of the values of `step` that rules predict for `entity`.

        It has `column_count` feature columns, of which those from `RULE_COLUMN_COUNT` on are 0.
        """
        graph, table = self.graph, CandidateTable.allocate(self.graph, column_count)
        _apply_path_rules(graph, self.path_rules, Walk.allocate(graph), table, entity, step)
        _apply_constant_rules(
            graph, self.patterns, self.constant_rules, table, entity, step, len(self.path_rules.bodies)
        )
        return table


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def has_passed(self) -> bool:
        return time.monotonic() >= self._end

    def __reduce__(self) -> tuple[type[_Deadline], tuple[float]]:
        """Pickle the remaining time, because the monotonic clock of another machine has another origin."""
        return _Deadline, (self._end - time.monotonic(),)


def aggregate_rule_confidences(features: np.ndarray) -> np.ndarray:
    """Return heuristic odds for each row of `features`. The best rule dominates, and the others break near ties."""
    top_confidences = features[:, :TOP_RULE_COUNT] @ _TOP_RULE_WEIGHTS
    return top_confidences + 0.3 * features[:, WALK_MAX] + 0.003 * np.log1p(features[:, PATH_SUM])


@compile_kernel
def insert_candidates(table: CandidateTable, candidates: np.ndarray, rows: np.ndarray) -> None:
    """Add those `candidates` to `table` that it lacks, with zero features. Write the row of each to `rows`."""
    size, entities, features, top_rules, entity_rows = table
    for position in range(len(candidates)):
        row = np.int64(entity_rows[candidates[position]])
        if row >= size[0] or entities[row] != candidates[position]:
            row = size[0]
            if row < len(entities) - 1:
                size[0] += 1
            entity_rows[candidates[position]] = row
            entities[row] = candidates[position]
            for column in range(features.shape[1]):
                features[row, column] = 0
            for column in range(TOP_RULE_COUNT):
                top_rules[row, column] = -1
        rows[position] = row


@compile_kernel
def _insert_top_rule(table: CandidateTable, rows: np.ndarray, rule_id: int, confidence: float) -> None:
    """Insert `rule_id` among the sorted top rules of each of `rows`, if its `confidence` is high enough."""
    features, top_rules = table.features, table.top_rules
    for row in rows:
        rank = TOP_RULE_COUNT
        while rank > 0 and features[row, rank - 1] < confidence:
            if rank < TOP_RULE_COUNT:
                features[row, rank], top_rules[row, rank] = features[row, rank - 1], top_rules[row, rank - 1]
            rank -= 1
        if rank < TOP_RULE_COUNT:
            features[row, rank], top_rules[row, rank] = confidence, rule_id


@compile_kernel
def _apply_path_rules(
    graph: Adjacency, rules: PathRules, walk: Walk, table: CandidateTable, entity: int, head: int
) -> None:
    """Add to `table` the ends of the paths from `entity` that match a rule of `head`."""
    features = table.features
    rows = np.empty(walk.entities.shape[1], dtype=np.int32)
    first_derived_step = len(rules.head_starts) - 1
    start_walk(walk, entity)
    total_cost = 0
    for rule in range(rules.head_starts[head], rules.head_starts[head + 1]):
        # Once a hub has exhausted the budget, the remaining rules follow only the minimum number of edges.
        edge_budget = EDGES_PER_STEP * (total_cost < _PATH_EDGE_BUDGET)
        depth, cost = follow_body(graph, walk, rules.bodies, rule, edge_budget, np.bool_(True))
        total_cost += cost
        end_count = walk.sizes[depth]
        if end_count == 0:
            continue
        confidence = rules.confidences[rule]
        insert_candidates(table, walk.entities[depth, :end_count], rows)
        _insert_top_rule(table, rows[:end_count], rule, confidence)
        max_column = PATH_MAX_BY_LENGTH + min(depth, 4) - 1
        for level in range(depth):
            if rules.bodies[rule, level] >= first_derived_step:
                max_column = DERIVED_PATH_MAX
        for position in range(end_count):
            row = rows[position]
            walk_score = rules.walk_confidences[rule] * walk.probabilities[depth, position]
            features[row, PATH_COUNT] += 1
            features[row, PATH_SUM] += confidence
            features[row, WALK_MAX] = max(features[row, WALK_MAX], walk_score)
            features[row, WALK_SUM] += walk_score
            features[row, max_column] = max(features[row, max_column], confidence)


@compile_kernel
def _apply_constant_rules(
    graph: Adjacency,
    patterns: BodyPatterns,
    rules: ConstantRules,
    table: CandidateTable,
    entity: int,
    head: int,
    first_rule_id: int,
) -> None:
    """Add to `table` the values of `head` that constant rules predict for `entity`, in both directions."""
    features = table.features
    low, high = find_edge_range(graph, entity, head)
    budget = _CONSTANT_RULE_BUDGET + 20 * min(high - low, _MAX_CANDIDATES)
    candidates, rows = np.empty(budget, dtype=np.int32), np.empty(budget, dtype=np.int32)
    matching_rules = np.empty(_CONSTANT_RULE_BUDGET, dtype=np.int32)

    # The rules of `head` whose body the entity matches, by a merge join on the pattern. They predict their constants.
    count, cursor, rules_end = 0, rules.head_starts[head], rules.head_starts[head + 1]
    patterns_start = patterns.entity_starts[entity]
    patterns_end = min(patterns.entity_starts[entity + 1], patterns_start + _CONSTANT_RULE_BUDGET)
    for pattern in patterns.entity_patterns[patterns_start:patterns_end]:
        cursor = find_lower_bound(rules.sorted_patterns, cursor, rules_end, pattern)
        while cursor < rules_end and rules.sorted_patterns[cursor] == pattern and count < len(matching_rules):
            matching_rules[count] = rules.pattern_order[cursor]
            candidates[count] = rules.constants[matching_rules[count]]
            count += 1
            cursor += 1
    insert_candidates(table, candidates[:count], rows)
    for position in range(count):
        rule, row = matching_rules[position], rows[position]
        confidence = rules.pca_confidences[rule]
        if confidence > features[row, TOP_RULE_COUNT - 1]:
            _insert_top_rule(table, rows[position : position + 1], first_rule_id + rule, confidence)
        features[row, CONSTANT_PCA_MAX] = max(features[row, CONSTANT_PCA_MAX], confidence)
        features[row, CONSTANT_PCA_SUM] += confidence
        features[row, CONSTANT_COUNT] += 1
        features[row, CONSTANT_MAX] = max(features[row, CONSTANT_MAX], rules.confidences[rule])

    # The rules of the inverse step whose constant is the entity. They predict those members of their body pattern
    # that are not yet stored values.
    rules_end = rules.head_starts[(head ^ 1) + 1]
    for rule in range(find_lower_bound(rules.constants, rules.head_starts[head ^ 1], rules_end, entity), rules_end):
        if rules.constants[rule] != entity or budget <= 0:
            break
        members_start = patterns.member_starts[rules.patterns[rule]]
        members_end = min(patterns.member_starts[rules.patterns[rule] + 1], members_start + 50 * budget)
        count, edge = 0, low
        for entry in range(members_start, members_end):
            member = patterns.members[entry]
            while edge < high and graph.targets[edge] < member:
                edge += 1
            if (edge == high or graph.targets[edge] != member) and count < budget:
                candidates[count] = member
                count += 1
        budget -= count + (edge - low) // 20
        confidence = rules.confidences[rule]
        insert_candidates(table, candidates[:count], rows)
        _insert_top_rule(table, rows[:count], first_rule_id + rule, confidence)
        for row in rows[:count]:
            features[row, MEMBER_MAX] = max(features[row, MEMBER_MAX], confidence)
            features[row, MEMBER_SUM] += confidence
            features[row, MEMBER_COUNT] += 1
            features[row, MEMBER_PCA_MAX] = max(features[row, MEMBER_PCA_MAX], rules.pca_confidences[rule])
