"""Mining rules with a constant in the head, such as r(X, c) <- a(X, d).

A *step* is a relation with a direction, and `step ^ 1` is its inverse. The body of such a rule is a *body pattern*: one
of a(X, d); a(X, A); a(X, A), type(A, d); and a(X, A) with A in an interval, where d is a constant and A is any entity
or number. The *members* of a pattern are the entities X that match it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.path_rules import CONFIDENCE_SMOOTHING
from kgstore.ml.arrays import as_read_only
from kgstore.ml.sparse import enumerate_within_groups, expand_rows
from kgstore.runtime.kernels import compile_kernel

NO_CONSTANT = -1
IN_INTERVAL = 1 << 30  # the second step of a pattern whose constant is the index of an interval

_MAX_CLASSES = 200  # only the largest classes occur in two-step patterns
_PAIR_BUDGET = 50_000_000  # pairs of a fact and a pattern that are counted, at an effort of 1
_MAX_RULES_PER_CONSTANT = 250
_MAX_RULES = 4_000_000
_MIN_CONFIDENCE = 0.002


class BodyPatterns(NamedTuple):
    """The body patterns that have at least two members, sorted by their number of members, and indexed both ways."""

    first_steps: np.ndarray  # negative for an interval of a predicate that is not a relation
    second_steps: np.ndarray  # the step of rdf:type, `IN_INTERVAL`, or -1 for a pattern of one step
    constants: np.ndarray  # an entity, or `NO_CONSTANT`
    member_starts: np.ndarray  # the offset of each pattern in `members`
    members: np.ndarray
    entity_starts: np.ndarray  # the offset of each entity in `entity_patterns`
    entity_patterns: np.ndarray  # the patterns that each entity matches, the rarest first

    def get_body(self, pattern: int) -> tuple[list[int], int]:
        """Return the one or two steps of `pattern`, which must not be an interval, and its constant."""
        steps = (self.first_steps[pattern], self.second_steps[pattern])
        return [int(step) for step in steps if step >= 0], int(self.constants[pattern])

    def get_members(self, pattern: int) -> np.ndarray:
        """Return the sorted entities that match `pattern`."""
        return self.members[self.member_starts[pattern] : self.member_starts[pattern + 1]]

    def build_matrix(self) -> csr_array:
        """Return the float32 membership matrix, of shape (entity_count, pattern_count)."""
        ones = np.ones(len(self.entity_patterns), dtype=np.float32)
        shape = (len(self.entity_starts) - 1, len(self.first_steps))
        return csr_array((ones, self.entity_patterns, self.entity_starts), shape=shape)


class ConstantRules(NamedTuple):
    """The rules head(X, constant) <- pattern(X), sorted by head, by constant, and by descending confidence."""

    heads: np.ndarray  # steps
    constants: np.ndarray
    patterns: np.ndarray
    confidences: np.ndarray  # among all members of the pattern
    # Among the members that have some value for the head: the partial completeness assumption (PCA) of AMIE.
    pca_confidences: np.ndarray
    head_starts: np.ndarray  # the offset of each head's rules
    pattern_order: np.ndarray  # the indices of the rules, sorted by head and pattern
    sorted_patterns: np.ndarray  # patterns[pattern_order]

    def get_supports(self, rules: np.ndarray, member_counts: np.ndarray) -> np.ndarray:
        """Return the support of each of `rules`, whose patterns have `member_counts`."""
        return np.round(self.confidences[rules] * (member_counts + CONFIDENCE_SMOOTHING))


def find_body_patterns(
    graph: Adjacency, type_step: int, is_nameable: np.ndarray, intervals: Sequence[tuple[int, np.ndarray]] = ()
) -> BodyPatterns:
    """Find the body patterns of `graph`.

    `type_step` is the step of rdf:type, or -1. `is_nameable` marks the entities that may be constants, which excludes
    blank nodes because SPARQL cannot name them. `intervals` has the step and the members of each interval.
    """
    entity_count = graph.unseen_entity + 1
    sources, group_steps = graph.get_group_sources(), graph.group_steps  # a group is the edges of one source and step
    edge_groups = np.repeat(np.arange(len(sources)), np.diff(graph.group_starts))
    is_not_loop = sources[edge_groups] != graph.targets
    edge_groups, targets = edge_groups[is_not_loop], graph.targets[is_not_loop]
    # For each form of pattern: the groups that match it, whether it has a second step, and the constants.
    matches = [(edge_groups, 0, targets), (np.unique(edge_groups), 0, NO_CONSTANT)]
    is_type_edge = group_steps[edge_groups] == type_step
    if is_type_edge.any():
        classes, class_sizes = np.unique(targets[is_type_edge], return_counts=True)
        is_type_edge &= np.isin(targets, classes[np.argsort(-class_sizes, kind="stable")[:_MAX_CLASSES]])
        group_targets = csr_array((np.ones(len(targets)), (edge_groups, targets)), shape=(len(sources), entity_count))
        type_edges = (sources[edge_groups[is_type_edge]], targets[is_type_edge])
        entity_types = csr_array((np.ones(is_type_edge.sum()), type_edges), shape=(entity_count, entity_count))
        typed_groups, target_classes = (group_targets @ entity_types).nonzero()
        is_distinct = sources[typed_groups] != target_classes
        matches.append((typed_groups[is_distinct], 1, target_classes[is_distinct]))

    # Each pattern is encoded as one integer, so that `np.unique` can count its members. Interval i is ~i.
    members = np.concatenate([sources[groups] for groups, _, _ in matches] + [members for _, members in intervals])
    member_codes = [
        (2 * group_steps[groups].astype(np.int64) + has_second_step) * entity_count + (constants + 1)
        for groups, has_second_step, constants in matches
    ] + [np.full(len(members), ~interval) for interval, (_, members) in enumerate(intervals)]
    codes, code_ids, sizes = np.unique(np.concatenate(member_codes), return_inverse=True, return_counts=True)
    selected = np.argsort(sizes, kind="stable")
    selected = selected[((sizes >= 2) & np.append(True, is_nameable)[codes.clip(0) % entity_count])[selected]]
    pattern_ids = np.full(len(codes), -1)
    pattern_ids[selected] = np.arange(len(selected))
    is_selected = pattern_ids[code_ids] >= 0
    entries = (np.ones(is_selected.sum(), dtype=np.int8), (members[is_selected], pattern_ids[code_ids[is_selected]]))
    by_entity = csr_array(entries, shape=(entity_count, len(selected)))
    by_entity.sort_indices()
    by_pattern = by_entity.tocsc()
    step_codes, constant_codes = np.divmod(codes[selected], entity_count)
    bodies = (step_codes // 2, np.where(step_codes % 2, type_step, -1), constant_codes - 1)
    for pattern in np.flatnonzero(codes[selected] < 0).tolist():
        interval = ~codes[selected[pattern]]
        bodies[0][pattern], bodies[1][pattern], bodies[2][pattern] = intervals[interval][0], IN_INTERVAL, interval
    arrays = (*bodies, by_pattern.indptr, by_pattern.indices, by_entity.indptr, by_entity.indices)
    return BodyPatterns(*(as_read_only(array.astype(np.int32)) for array in arrays))


def mine_constant_rules(graph: Adjacency, patterns: BodyPatterns, step_count: int, effort: float) -> ConstantRules:
    """Mine the rules whose head is one of the first `step_count` steps. `effort` scales the work budget."""
    sources, group_sizes = graph.get_group_sources(), np.diff(graph.group_starts)
    member_counts, pattern_counts = np.diff(patterns.member_starts), np.diff(patterns.entity_starts)
    degrees = np.bincount(sources, group_sizes, graph.unseen_entity + 1)
    max_patterns = max(int(pattern_counts.max()), 1)  # for each entity
    while max_patterns > 8 and degrees @ np.minimum(pattern_counts, max_patterns) > effort * _PAIR_BUDGET:
        max_patterns //= 2
    step_order = np.argsort(graph.group_steps, kind="stable")
    step_starts = np.searchsorted(graph.group_steps[step_order], np.arange(step_count + 1))
    max_rules = int(np.clip(_MAX_RULES // max(1, int((group_sizes >= 2).sum())), 2, _MAX_RULES_PER_CONSTANT))
    rules_by_head = []
    for head in range(step_count):
        # The denominators of the PCA confidence: the members of each pattern that have any value for the head.
        subjects = sources[step_order[step_starts[head] : step_starts[head + 1]]]
        _, pca_patterns, pca_counts = _count_patterns(
            patterns, np.array([0, len(subjects)]), subjects, head, max_patterns
        )
        pca_order = np.argsort(pca_patterns)
        pca_patterns, pca_counts = pca_patterns[pca_order], pca_counts[pca_order]

        # The supports. A group of the inverse step lists the entities that have one constant as a value.
        groups = step_order[step_starts[head ^ 1] : step_starts[(head ^ 1) + 1]]
        groups = groups[group_sizes[groups] >= 2]
        set_starts = np.append(0, np.cumsum(group_sizes[groups]))
        subjects = graph.targets[expand_rows(graph.group_starts, groups)[0]]
        set_ids, bodies, supports = _count_patterns(patterns, set_starts, subjects, head, max_patterns)
        constants = sources[groups][set_ids]
        confidences = supports / (member_counts[bodies] + CONFIDENCE_SMOOTHING)
        pca_confidences = supports / (pca_counts[np.searchsorted(pca_patterns, bodies)] + CONFIDENCE_SMOOTHING)

        is_tautology = (patterns.first_steps[bodies] == head) & (patterns.constants[bodies] == constants)
        rules = np.flatnonzero(~is_tautology & (pca_confidences >= _MIN_CONFIDENCE))
        rules = rules[np.argsort(set_ids[rules] - confidences[rules], kind="stable")]  # by constant, then confidence
        rules = rules[enumerate_within_groups(set_ids[rules]) < max_rules]
        scores = (confidences[rules].astype(np.float32), pca_confidences[rules].astype(np.float32))
        rules_by_head.append((np.full(len(rules), head, dtype=np.int32), constants[rules], bodies[rules], *scores))
    heads, constants, bodies, *all_scores = map(np.concatenate, zip(*rules_by_head, strict=True))
    pattern_order = np.argsort(heads.astype(np.int64) * len(member_counts) + bodies, kind="stable").astype(np.int32)
    head_starts = np.cumsum([0, *(len(head_rules[0]) for head_rules in rules_by_head)])
    arrays = (heads, constants, bodies, *all_scores, head_starts, pattern_order, bodies[pattern_order])
    return ConstantRules(*map(as_read_only, arrays))


def _count_patterns(
    patterns: BodyPatterns, set_starts: np.ndarray, entities: np.ndarray, head: int, max_patterns: int
) -> np.ndarray:
    """Find the patterns with at least two members in each set `entities[set_starts[i] : set_starts[i + 1]]`.

    Return three rows: the set `i`, the pattern, and the number of members. Only the `max_patterns` most common patterns
    of each entity are counted.
    """
    pattern_counts = np.minimum(patterns.entity_starts[entities + 1] - patterns.entity_starts[entities], max_patterns)
    output = np.empty((3, pattern_counts.sum() // 2), dtype=np.int32)
    return output[:, : _write_pattern_counts(patterns, set_starts, entities, head, max_patterns, output)]


@compile_kernel
def _write_pattern_counts(
    patterns: BodyPatterns,
    set_starts: np.ndarray,
    entities: np.ndarray,
    head: int,
    max_patterns: int,
    output: np.ndarray,
) -> int:
    counts = np.zeros(len(patterns.first_steps), dtype=np.int32)
    nonzero_patterns = np.empty(len(patterns.first_steps), dtype=np.int32)
    output_size = 0
    for set_id in range(len(set_starts) - 1):
        nonzero_count = 0
        for position in range(set_starts[set_id], set_starts[set_id + 1]):
            end = patterns.entity_starts[entities[position] + 1]
            for entry in range(max(patterns.entity_starts[entities[position]], end - max_patterns), end):
                pattern = patterns.entity_patterns[entry]
                if counts[pattern] == 0:
                    nonzero_patterns[nonzero_count] = pattern
                    nonzero_count += 1
                counts[pattern] += 1
        for pattern in nonzero_patterns[:nonzero_count]:
            # A pattern that the head itself implies would inflate the rule's confidence.
            is_implied_by_head = patterns.first_steps[pattern] == head and (
                patterns.constants[pattern] == NO_CONSTANT or patterns.second_steps[pattern] >= 0
            )
            if counts[pattern] >= 2 and not is_implied_by_head:
                output[0, output_size], output[1, output_size], output[2, output_size] = (
                    set_id,
                    pattern,
                    counts[pattern],
                )
                output_size += 1
            counts[pattern] = 0
    return output_size
