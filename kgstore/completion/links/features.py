"""Candidate generation and feature extraction for the link method `ranker`.

A *slot* is an entity and a *step*, which is a relation with a direction; `step ^ 1` is the inverse step. Candidates
come from the rules, the step's frequent values, the entities that lack such a link, an EASE model, the event logs,
similar names, the votes of similar entities and, optionally, an embedding.
"""

from itertools import count
from typing import NamedTuple, Self

import numpy as np

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.links import layout, rule_set
from kgstore.completion.links.constant_rules import NO_CONSTANT, BodyPatterns
from kgstore.completion.links.cooccurrence import MIN_LOG_ODDS, CooccurrenceScores, EventNeighbours
from kgstore.completion.links.neighbours import (
    COLUMNS_PER_MEASURE,
    SOURCE_VOTE_SHARE,
    TARGET_VOTE_SHARE,
    NameIndex,
    NeighbourIndex,
    add_neighbour_votes,
)
from kgstore.completion.links.rule_set import RULE_COLUMN_COUNT, Candidates, CandidateTable, insert_candidates
from kgstore.completion.links.rules import RuleBasedMethod
from kgstore.ml.knn import select_top_k
from kgstore.ml.logistic import sigmoid
from kgstore.ml.sparse import CsrMatrix
from kgstore.runtime.kernels import compile_kernel

# The ids of the similarity measures in the `NeighbourIndex`.
EVENT_MEASURES = range(len(EventNeighbours._fields))
NAME_MEASURES = range(len(EVENT_MEASURES), len(EVENT_MEASURES) + 1)

# The statistics of an entity as a possible value of a step.
(
    _VALUE_COUNT,  # how often it is a value of the step
    _CAPACITY,  # the probability that it is a value once more
    _DEGREE,
    _COHORT_COVERAGE,  # this and the two other fields of `Coverage` are for the inverse step
    _ROLE_COVERAGE,
    _VALUE_SHARE,  # its share of the step's triples
    _EVENT_COUNT,
    _ROLE_LOG_ODDS,
    _OUT_DEGREE,  # how many values of the step it has itself
    _STEP_COUNT,  # how many distinct steps it has
    _STATISTIC_COUNT,
) = range(11)
# Those that also describe the slot's own entity.
_SOURCE_STATISTICS = [_VALUE_COUNT, _CAPACITY, _DEGREE, _COHORT_COVERAGE, _EVENT_COUNT, _ROLE_LOG_ODDS]

# The feature columns after those of the rules. Stored trees depend on their order.
_columns = count(RULE_COLUMN_COUNT)
RULE_ODDS, EASE, COOCCURRENCE, RIDGE, NAME_SIMILARITY, EMBEDDING, PRIOR_ODDS = (next(_columns) for _ in range(7))
# Each of these has a second column, in which it is divided by its maximum over the slot's candidates.
_NORMALIZED_SOURCES = [
    PRIOR_ODDS,
    rule_set.WALK_SUM,
    rule_set.PATH_SUM,
    rule_set.CONSTANT_PCA_SUM,
    rule_set.MEMBER_SUM,
    EASE,
    COOCCURRENCE,
    NAME_SIMILARITY,
    EMBEDDING,
]
_NORMALIZED = {source: next(_columns) for source in _NORMALIZED_SOURCES}
_CANDIDATE_COLUMNS = [next(_columns) for _ in range(_STATISTIC_COUNT)]
_SLOT_COLUMNS = [next(_columns) for _ in range(len(_SOURCE_STATISTICS) + 5)]  # equal for all candidates
_IS_ADJACENT, _FIRST_VOTE_COLUMN = next(_columns), next(_columns)
_COLUMN_COUNT = _FIRST_VOTE_COLUMN + COLUMNS_PER_MEASURE * NAME_MEASURES.stop
_VOTE_SHARE_COLUMNS = [
    first_column + offset
    for first_column in range(_FIRST_VOTE_COLUMN, _COLUMN_COUNT, COLUMNS_PER_MEASURE)
    for offset in (SOURCE_VOTE_SHARE, TARGET_VOTE_SHARE)
]

# The number of candidates from each source. Some grow with the number of values that the slot already has.
_FREQUENT_CANDIDATES = 40
_UNLINKED_CANDIDATES = 120
_COOCCURRENCE_CANDIDATES = 150
_NAME_CANDIDATES = 300
_EMBEDDING_CANDIDATES = 30

_MIN_UNLINKED_COVERAGE = 0.3
_MAX_ADJACENT_EDGES = 10_000

_MAX_EASE_PATTERNS = 1500
_MIN_EASE_MEMBERS = 4
_EASE_L2_PENALTY = 60.0


def get_vote_columns(measures: range) -> list[int]:
    """Return the feature columns of the neighbours' votes by `measures`."""
    offsets = range(COLUMNS_PER_MEASURE * measures.start, COLUMNS_PER_MEASURE * measures.stop)
    return [_FIRST_VOTE_COLUMN + offset for offset in offsets]


def add_normalized_columns(columns: list[int]) -> list[int]:
    """Return `columns`, followed by the columns that hold their normalised copies."""
    return columns + [_NORMALIZED[column] for column in columns if column in _NORMALIZED]


# A higher value in one of these never lowers a candidate's score.
MONOTONE_COLUMNS = add_normalized_columns(
    [*range(RULE_COLUMN_COUNT), RULE_ODDS, EASE, COOCCURRENCE, RIDGE, EMBEDDING, PRIOR_ODDS]
)


class EaseModel(NamedTuple):
    """A ridge regression of each frequent body pattern on all the others (EASE; Steck, 2019).

    A *body pattern* is a property of an entity, such as having a given value for a step. Separate rules count
    correlated evidence repeatedly and cannot lower a candidate's score, whereas these weights are fitted jointly.
    """

    patterns: BodyPatterns  # sorted by frequency, so the model covers the last ones
    weights: np.ndarray  # square: from an entity's pattern (row) to a predicted pattern (column)

    @classmethod
    def fit(cls, patterns: BodyPatterns) -> Self:
        """Fit the weights, in closed form, to the members of the most frequent `patterns`."""
        size = min(_MAX_EASE_PATTERNS, int((np.diff(patterns.member_starts) >= _MIN_EASE_MEMBERS).sum()))
        first_pattern = len(patterns.first_steps) - size
        memberships = patterns.build_matrix()[:, first_pattern:]
        # A pattern that a link implies must not be used to predict that link.
        is_implied = (patterns.constants == NO_CONSTANT) | (patterns.second_steps >= 0)
        memberships.data[is_implied[first_pattern:][memberships.indices]] = 0
        gram = (memberships.T @ memberships).toarray()
        inverse = np.linalg.inv(gram + np.float32(_EASE_L2_PENALTY) * np.eye(size, dtype=np.float32))
        weights = -inverse / np.diag(inverse)
        np.fill_diagonal(weights, 0)
        return cls(patterns, weights)

    @property
    def first_pattern(self) -> int:
        """The id of the pattern in row 0 and column 0 of `weights`."""
        return len(self.patterns.first_steps) - len(self.weights)

    def score_values(self, entity: int, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of `step` that the model covers, and the score of each for `entity`."""
        columns = self._find_columns(step)
        scores = self.weights[self._find_rows(entity)[:, None], columns].sum(axis=0)
        return self.patterns.constants[self.first_pattern + columns], scores

    def score_sources(self, entities: np.ndarray, step: int, value: int) -> np.ndarray:
        """Return the score of `value` as a value of `step` for each of `entities`; 0 if the model does not cover it."""
        if not len(columns := self._find_columns(step, value)):
            return np.zeros(len(entities), dtype=np.float32)
        return _sum_pattern_weights(self.patterns, self.first_pattern, self.weights[:, columns[0]].copy(), entities)

    def find_top_patterns(self, entity: int, step: int, value: int, max_patterns: int) -> list[int]:
        """Return up to `max_patterns` patterns of `entity` with the largest positive weights for `value`."""
        rows = self._find_rows(entity)
        weights = self.weights[rows[:, None], self._find_columns(step, value)].sum(axis=1)
        order = np.argsort(-weights, kind="stable")[:max_patterns]
        return (self.first_pattern + rows[order[weights[order] > 0]]).tolist()

    def _find_rows(self, entity: int) -> np.ndarray:
        start, end = self.patterns.entity_starts[entity : entity + 2]
        rows = self.patterns.entity_patterns[start:end] - self.first_pattern
        return rows[rows >= 0]

    def _find_columns(self, step: int, value: int | None = None) -> np.ndarray:
        """Return the columns of the patterns step(X, `value`), or of those with any constant if `value` is None."""
        patterns, covered = self.patterns, slice(self.first_pattern, None)
        has_value = patterns.constants[covered] >= 0 if value is None else patterns.constants[covered] == value
        return np.flatnonzero(
            (patterns.first_steps[covered] == step) & (patterns.second_steps[covered] < 0) & has_value
        )


class _TargetStatistics(NamedTuple):
    statistics: np.ndarray  # shape (entity_count + 1, _STATISTIC_COUNT)
    unlinked_entities: np.ndarray  # those that are no value of the step although similar ones are, most expected first


class FeatureExtractor:
    """Generates candidates and their features from the fitted arrays of `method`."""

    def __init__(self, method: RuleBasedMethod) -> None:
        fitted = method.fitted
        self._method = method
        self.neighbours = layout.NEIGHBOURS.load_record(NeighbourIndex, fitted)
        self.ease_model = EaseModel(method.rule_set.patterns, fitted.arrays[layout.EASE_WEIGHTS])
        self.embedding = Embedding.from_fitted(fitted) if fitted.get_arrays("vectors") else None
        self._cooccurrence = layout.COOCCURRENCE.load_record(CooccurrenceScores, fitted)
        self.name_index = NameIndex(
            layout.NAME_TFIDF.load_record(CsrMatrix, fitted), layout.NAME_POSTINGS.load_record(CsrMatrix, fitted)
        )
        self._get_target_statistics = method.index.cache_by_step(self._compute_target_statistics)

    def extract_features(self, entity: int, step: int) -> Candidates:
        """Return the allowed candidate values of `step` for `entity`, with all their features."""
        entities, features, _ = candidates = self._generate_candidates(entity, step)
        if not len(entities):
            return candidates
        features[:, EASE] += self.ease_model.score_sources(entities, step ^ 1, entity)
        features[:, _CANDIDATE_COLUMNS[0] : _SLOT_COLUMNS[0]] = self._get_target_statistics(step).statistics[entities]
        features[:, _IS_ADJACENT] = self._get_adjacent_mask(entity)[entities]
        _write_prior_odds(features)
        maxima = features[:, _NORMALIZED_SOURCES].max(axis=0)
        normalized = features[:, _NORMALIZED_SOURCES] / np.maximum(maxima, 1e-6)
        features[:, _NORMALIZED[PRIOR_ODDS] : _CANDIDATE_COLUMNS[0]] = normalized
        features[:, _SLOT_COLUMNS[0] : _IS_ADJACENT] = (
            *self._get_target_statistics(step ^ 1).statistics[entity][_SOURCE_STATISTICS],
            self._method.cardinality.get_mean_cardinality(step),
            self._method.cardinality.get_mean_cardinality(step ^ 1),
            step,
            maxima[0],  # of the prior odds
            features[:, PRIOR_ODDS].sum(),
        )
        return candidates

    def _generate_candidates(self, entity: int, step: int) -> Candidates:
        """Collect the allowed candidates of every source, with the features that the sources supply."""
        method, index = self._method, self._method.index
        stored_count = int(index.get_degrees(step)[entity])
        statistics, unlinked_entities = self._get_target_statistics(step)
        table = method.rule_set.apply_rules(entity, step, _COLUMN_COUNT)
        frequent_values = method.get_frequent_values(step)[: _FREQUENT_CANDIDATES + min(stored_count, 1000)]
        _add_candidates(table, np.append(frequent_values, unlinked_entities[: _UNLINKED_CANDIDATES + 2 * stored_count]))
        _add_candidates(table, *self.ease_model.score_values(entity, step), EASE)
        for entities, log_odds, ridge_scores in self._cooccurrence.iter_scores(entity, step):
            top = _select_top_positive(log_odds.astype(np.float32), _COOCCURRENCE_CANDIDATES + 2 * stored_count)
            _add_candidates(table, entities[top], log_odds[top], COOCCURRENCE)
            _add_candidates(table, entities[top], ridge_scores[top], RIDGE)
        if len(self.name_index.vectors.indices):
            entities, similarities = self.name_index.find_similar(entity)
            top = _select_top_positive(similarities * (0.2 + statistics[entities, _COHORT_COVERAGE]), _NAME_CANDIDATES)
            _add_candidates(table, entities[top], similarities[top], NAME_SIMILARITY)
        if len(self.neighbours.entities):
            inverse_degrees = index.get_degrees(step ^ 1)
            add_neighbour_votes(index.graph, self.neighbours, table, entity, step, inverse_degrees, _FIRST_VOTE_COLUMN)
        if self.embedding:
            probabilities = self.embedding.compute_probabilities(entity, step, index.graph.get_neighbours(entity, step))
            _add_candidates(table, _select_top_positive(probabilities, _EMBEDDING_CANDIDATES))
        entities, features, top_rules = table.get_candidates()
        if self.embedding:
            features[:, EMBEDDING] = probabilities[entities]
        rows = np.flatnonzero(method.get_candidate_mask(entity, step, entities))
        return Candidates(entities[rows], features[rows], top_rules[rows])

    def _get_adjacent_mask(self, entity: int) -> np.ndarray:
        """Return, for each entity of the graph, whether any triple links it with `entity`."""
        graph = self._method.index.graph
        low, high = graph.group_starts[graph.entity_starts[entity : entity + 2]]
        is_adjacent = np.zeros(graph.unseen_entity + 1, dtype=bool)
        is_adjacent[graph.targets[low : min(high, low + _MAX_ADJACENT_EDGES)]] = True
        return is_adjacent

    def _compute_target_statistics(self, step: int) -> _TargetStatistics:
        index, cardinality, graph = self._method.index, self._method.cardinality, self._method.index.graph
        value_counts, coverage = index.get_degrees(step ^ 1), cardinality.get_coverage(step ^ 1)
        columns = {
            _VALUE_COUNT: value_counts,
            _CAPACITY: cardinality.get_capacities(step ^ 1),
            _DEGREE: np.diff(graph.group_starts[graph.entity_starts]),
            _COHORT_COVERAGE: coverage.in_cohort,
            _ROLE_COVERAGE: coverage.max_over_roles,
            _VALUE_SHARE: value_counts / max(value_counts.sum(), 1),
            _EVENT_COUNT: index.event_counts,
            _ROLE_LOG_ODDS: coverage.role_log_odds,
            _OUT_DEGREE: index.get_degrees(step),
            _STEP_COUNT: np.diff(graph.entity_starts),
        }
        statistics = np.stack([columns[column] for column in range(_STATISTIC_COUNT)], axis=1, dtype=np.float32)
        unlinked = np.flatnonzero((value_counts == 0) & (coverage.in_cohort > _MIN_UNLINKED_COVERAGE))
        unlinked = unlinked[np.argsort(-coverage.role_log_odds[unlinked], kind="stable")]
        return _TargetStatistics(statistics, unlinked.astype(np.int32))


def update_prior_odds(features: np.ndarray) -> None:
    """Recompute the prior odds and their normalised copy in place, after other columns of `features` have changed."""
    features[:, _NORMALIZED[PRIOR_ODDS]] /= features[:, PRIOR_ODDS]
    _write_prior_odds(features)
    features[:, _NORMALIZED[PRIOR_ODDS]] *= features[:, PRIOR_ODDS]


def _write_prior_odds(features: np.ndarray) -> None:
    """Fill the columns `RULE_ODDS` and `PRIOR_ODDS`, a heuristic estimate of the odds that the trees then correct."""
    capacities, value_shares, coverage = (
        features[:, _CANDIDATE_COLUMNS[statistic]] for statistic in (_CAPACITY, _VALUE_SHARE, _COHORT_COVERAGE)
    )
    features[:, RULE_ODDS] = rule_set.aggregate_rule_confidences(features) * capacities
    other_odds = (
        0.5 * sigmoid(MIN_LOG_ODDS + features[:, COOCCURRENCE])
        + 0.03 * features[:, _VOTE_SHARE_COLUMNS].sum(axis=1)
        + 0.05 * features[:, NAME_SIMILARITY]
        + 0.05 * value_shares
        + 1e-3 * coverage
    )
    features[:, PRIOR_ODDS] = features[:, RULE_ODDS] + capacities * other_odds + 1e-5
    features[:, PRIOR_ODDS] *= np.exp(2 * features[:, RIDGE])  # breaks ties between candidates in the same leaves


def _add_candidates(
    table: CandidateTable, entities: np.ndarray, scores: np.ndarray | None = None, column: int = 0
) -> None:
    """Insert `entities` into `table` and, if `scores` is given, add it to their feature `column`."""
    if len(entities):
        rows = np.empty(len(entities), dtype=np.int32)
        insert_candidates(table, np.array(entities, dtype=np.int32), rows)
        if scores is not None:
            table.features[rows, column] += scores


def _select_top_positive(scores: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of up to `max_count` of the largest positive `scores`, in no particular order."""
    positive = np.flatnonzero(scores > 0)
    return positive[select_top_k(scores[positive], max_count)]


@compile_kernel
def _sum_pattern_weights(
    patterns: BodyPatterns, first_pattern: int, weights: np.ndarray, entities: np.ndarray
) -> np.ndarray:
    """Sum `weights[pattern - first_pattern]` over the patterns of each of `entities`, from `first_pattern` on."""
    sums = np.zeros(len(entities), dtype=np.float32)
    for position, entity in enumerate(entities):
        entry = patterns.entity_starts[entity + 1] - 1
        while entry >= patterns.entity_starts[entity] and patterns.entity_patterns[entry] >= first_pattern:
            sums[position] += weights[patterns.entity_patterns[entry] - first_pattern]
            entry -= 1
    return sums
