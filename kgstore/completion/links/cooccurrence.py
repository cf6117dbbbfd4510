"""Co-occurrence statistics of event logs: which events are similar, and which links an event's context suggests.

An *event* is an entity that occurs as an activity in a log. A *step* is a relation with a direction, and `step ^ 1` is
its inverse.

The events that share a value, such as the alarms of one machine, may attract or exclude each other, within a few
positions or over a whole case. So for each step, a softmax regression learns from the events that have a value how to
weight the excess or deficit of co-occurrences at each scale.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, eye_array, hstack
lazy from scipy.sparse.linalg import lsqr
lazy from scipy.special import softmax

from kgstore.completion.links.adjacency import Adjacency
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.neighbours import NeighbourPairs
from kgstore.ml.arrays import as_read_only
from kgstore.ml.linear import fit_conditional_logit

MIN_LOG_ODDS = -12.0

_DERIVED_TRIPLES_PER_EVENT = 3  # for each derived relation

# Window sizes are numbers of consecutive events of one case.
_SIMILARITY_WINDOW_SIZE = 12
_WINDOW_SIZES = (1 << 30, 2048, 512, 128, 32, 8)  # the first is a whole case; each is compared with the previous one
_RIDGE_WINDOW_SIZES = (512, 128)

_MAX_CELLS = 12_000_000  # pairs of an event and a value that are scored
_CELLS_PER_BATCH = 250_000
_MIN_EXAMPLES = 10
_MAX_RIDGE_VALUES = 8
_MIN_RIDGE_EXAMPLES = 30


class EventNeighbours(NamedTuple):
    """The nearest neighbours of each event by five measures. The order of the fields gives the measures their ids."""

    successors: NeighbourPairs
    similar_context: NeighbourPairs  # events with the same direct predecessors and successors
    same_windows: NeighbourPairs  # events that occur in the same windows of the same cases
    predecessors: NeighbourPairs
    similar_unordered_context: NeighbourPairs  # events with the same events within three positions, on either side

    def derive_triples(self, first_relation: int) -> np.ndarray:
        """Return kg:oftenFollowedBy, kg:behavesLike and kg:occursWith triples, numbered from `first_relation`."""
        measures = (self.successors, self.similar_context, self.same_windows)
        nearest = (pairs.select_nearest(_DERIVED_TRIPLES_PER_EVENT) for pairs in measures)
        return np.vstack(
            [
                np.column_stack([pairs.entities, np.full_like(pairs.entities, relation), pairs.neighbours])
                for relation, pairs in enumerate(nearest, first_relation)
            ]
        )


def count_event_pairs(data: LinkData, distance: int) -> csr_array:
    """Return an entity-by-entity matrix of how often one event occurs `distance` positions before another in a case."""
    events, entity_count = data.events, len(data.entities)
    later = np.flatnonzero(data.positions >= distance)
    later = later[events[later] != events[later - distance]]
    pairs = (events[later - distance], events[later])
    return csr_array((np.ones(len(later), np.float32), pairs), (entity_count, entity_count))


def _count_in_windows(data: LinkData, size: int, shift: int = 0) -> csr_array:
    """Cut each case into windows of `size` events, offset by `shift`, and return an entity-by-window count matrix."""
    window_ids = np.cumsum((data.positions == 0) | (data.positions % size == shift), dtype=np.int32)
    shape = (len(data.entities), window_ids.max(initial=0) + 1)
    return csr_array((np.ones(len(window_ids), np.float32), (data.events, window_ids)), shape)


def find_event_neighbours(data: LinkData) -> EventNeighbours:
    """Find the nearest neighbours of the events in the logs of `data`."""

    def normalize_rows(counts: csr_array) -> csr_array:
        return diags_array(1 / np.maximum(counts.sum(axis=1), 1)) @ counts

    def weight_context(counts: csr_array) -> csr_array:
        """Apply an IDF weight, because an event that is in the context of all others is uninformative."""
        idf = np.log1p(len(data.entities) / np.maximum((counts > 0).sum(axis=0), 1))
        return normalize_rows(counts).sqrt() @ diags_array(idf)

    successor_counts = count_event_pairs(data, 1)
    predecessor_counts = successor_counts.T.tocsr()
    nearby_counts = successor_counts + count_event_pairs(data, 2) + count_event_pairs(data, 3)
    contexts = [weight_context(successor_counts), weight_context(predecessor_counts)]
    windows = [_count_in_windows(data, _SIMILARITY_WINDOW_SIZE, shift) for shift in (0, _SIMILARITY_WINDOW_SIZE // 2)]
    return EventNeighbours(
        successors=NeighbourPairs.from_similarities(normalize_rows(successor_counts)),
        similar_context=NeighbourPairs.from_vectors(hstack(contexts, format="csr")),
        same_windows=NeighbourPairs.from_vectors(hstack(windows, format="csr").sqrt()),
        predecessors=NeighbourPairs.from_similarities(normalize_rows(predecessor_counts)),
        similar_unordered_context=NeighbourPairs.from_vectors(weight_context(nearby_counts + nearby_counts.T)),
    )


class CooccurrenceScores(NamedTuple):
    """Precomputed float16 scores, with a row for each event and a column for each pair of a step and a value."""

    events: np.ndarray  # the entity of each row, sorted
    steps: np.ndarray  # the step of each column, sorted
    values: np.ndarray  # the value of each column, sorted within a step
    log_odds: np.ndarray  # that the event has the value, minus `MIN_LOG_ODDS`; 0 if it was not scored
    ridge_scores: np.ndarray  # for a frequent value, a ridge regression on the windows in which the event occurs

    def iter_scores(self, entity: int, step: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield candidate values of `step` for `entity`, with their `log_odds` and `ridge_scores`.

        `entity` may be an event, a value of events, or both.
        """
        row = int(self.events.searchsorted(np.int32(entity)))
        if row < len(self.events) and self.events[row] == entity:
            columns = slice(*self.steps.searchsorted([step, step + 1]))
            yield self.values[columns], self.log_odds[row, columns], self.ridge_scores[row, columns]
        for column in np.flatnonzero((self.steps == step ^ 1) & (self.values == entity)):
            yield self.events, self.log_odds[:, column], self.ridge_scores[:, column]


class _FactoredCounts:
    """The event-by-event co-occurrence counts at one scale, as the product `left @ right`, which is never formed."""

    def __init__(self, left: csr_array, right: csr_array) -> None:
        self.left, self.right, self.diagonal = left, right, left.multiply(right.T).sum(axis=1)


class CooccurrenceTrainer:
    """Fits `CooccurrenceScores`. The constructor computes what depends only on the logs, so that folds can share it."""

    def __init__(self, data: LinkData) -> None:
        self._events = events = np.flatnonzero(data.event_counts).astype(np.int32)
        self._counts = data.event_counts[events].astype(np.float32)
        windows = {size: _count_in_windows(data, size)[events] for size in _WINDOW_SIZES}
        # One more scale treats the events of about equal frequency as co-occurring.
        frequency_bins = np.round(20 * np.log(self._counts)).astype(np.int32)
        shape = (len(events), frequency_bins.max(initial=0) + 1)
        by_frequency = csr_array((np.sqrt(self._counts), (np.arange(len(events)), frequency_bins)), shape)
        self._scales = [_FactoredCounts(counts, counts.T.tocsr()) for counts in (*windows.values(), by_frequency)]
        for distance in (1, 2):
            pairs = count_event_pairs(data, distance)[events][:, events]
            self._scales.append(
                _FactoredCounts(pairs + pairs.T, eye_array(len(events), dtype=np.float32, format="csr"))
            )
        self._ridge_features = [diags_array(self._counts**-0.5) @ windows[size].sqrt() for size in _RIDGE_WINDOW_SIZES]

    def fit(self, graph: Adjacency) -> CooccurrenceScores:
        """Score the most frequent values of each step for which enough events have a value in `graph`."""
        events = self._events
        steps, counts = np.unique(graph.group_steps[np.isin(graph.get_group_sources(), events)], return_counts=True)
        steps = steps[counts >= _MIN_EXAMPLES]
        no_scores = np.zeros((len(events), 0), dtype=np.float16)
        column_blocks = [(np.zeros(0, np.int32), np.zeros(0, np.int32), no_scores, no_scores)]
        for step in steps.tolist():
            sources, targets = graph.find_edges(step)
            is_event = np.isin(sources, events)
            values, columns, sizes = np.unique(targets[is_event], return_inverse=True, return_counts=True)
            rows = events.searchsorted(sources[is_event])
            labels = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(events), len(values)))
            selected = np.sort(np.argsort(-sizes, kind="stable")[: _MAX_CELLS // len(steps) // len(events)])
            if len(selected) > 1 and sizes[selected][sizes[selected] > 1].sum() >= _MIN_EXAMPLES:
                labels = labels[:, selected]
                scores = (self._compute_log_odds(labels), self._compute_ridge_scores(labels))
                column_blocks.append((np.full(len(selected), step, np.int32), values[selected], *scores))
        return CooccurrenceScores(*map(as_read_only, (events, *map(np.hstack, zip(*column_blocks, strict=True)))))

    def _compute_log_odds(self, labels: csr_array) -> np.ndarray:
        """Fit the softmax regression to the event-by-value 0/1 matrix `labels`, and score the events with it."""
        weighted_labels = (diags_array(self._counts**-0.5) @ labels).tocsr()  # a rare event's occurrences weigh more
        products = [scale.right @ weighted_labels for scale in self._scales]
        products = [matrix.toarray() if 8 * matrix.nnz > np.prod(matrix.shape) else matrix for matrix in products]
        batch_size = max(1, _CELLS_PER_BATCH // labels.shape[1])
        rows, columns = labels.nonzero()
        examples = np.flatnonzero(labels.sum(axis=0)[columns] > 1)
        examples = examples[:: 1 + len(examples) // batch_size]
        features = self._build_features(labels, weighted_labels, products, rows[examples])
        weights = fit_conditional_logit(features, columns[examples], l2_penalty=8, max_iterations=30)
        value_counts = labels.sum(axis=1)
        is_multivalued = value_counts[value_counts > 0].mean() > 1.02
        scored_rows = np.flatnonzero((value_counts == 0) | is_multivalued)
        log_odds = np.zeros(labels.shape, dtype=np.float16)
        for batch in np.array_split(scored_rows, 1 + len(scored_rows) // batch_size):
            features = self._build_features(labels, weighted_labels, products, batch)
            scores = np.tensordot(weights, features, 1).astype(np.float64)
            probabilities = softmax(scores, axis=1) if len(batch) else scores
            odds = (probabilities + np.exp(MIN_LOG_ODDS)) / (1 - probabilities + 1e-12)
            log_odds[batch] = np.log(odds) - MIN_LOG_ODDS + 0.01
        return log_odds

    def _build_features(
        self,
        labels: csr_array,
        weighted_labels: csr_array,
        products: Sequence[csr_array | np.ndarray],
        rows: np.ndarray,
    ) -> np.ndarray:
        """Return the features of the events `rows`, of shape (feature_count, len(rows), value_count).

        They are each value's log frequency, and the Pearson residuals of the co-occurrences with its events at each
        scale, also multiplied by the event's log frequency. An event's own labels are left out of all its counts.
        `products` has `scale.right @ weighted_labels` for each scale.
        """
        row_labels, counts = weighted_labels[rows].toarray(), self._counts[rows, None]
        base_rates = np.maximum(self._counts @ weighted_labels - counts * row_labels, 0) + 0.01
        base_rates /= base_rates.sum(axis=1, keepdims=True)
        features = [np.log(labels.sum(axis=0) - (row_labels > 0) + np.float32(0.1))]
        previous_rates = base_rates
        for scale_index, (scale, product) in enumerate(zip(self._scales, products, strict=True)):
            observed = scale.left[rows] @ product
            observed = observed if isinstance(observed, np.ndarray) else observed.toarray()
            observed = np.maximum(observed - scale.diagonal[rows, None] * row_labels, 0)
            totals = observed.sum(axis=1, keepdims=True)
            for rates in (base_rates, previous_rates) if 0 < scale_index < len(_WINDOW_SIZES) else (base_rates,):
                residuals = (observed - totals * rates) / np.sqrt(totals * rates + 0.1)
                features.append(residuals / (residuals.std(axis=1, keepdims=True) + 0.3))
            previous_rates = (observed + 10 * base_rates) / (totals + 10)
        log_frequencies = np.log(counts) / 3 - 1
        return np.stack(features + [feature * log_frequencies for feature in features], dtype=np.float32)

    def _compute_ridge_scores(self, labels: csr_array) -> np.ndarray:
        """Score the most frequent columns of `labels` by a ridge regression on the windows in which an event occurs."""
        sizes, labelled_rows = labels.sum(axis=0), np.flatnonzero(labels.sum(axis=1))
        columns = np.argsort(-sizes, kind="stable")[:_MAX_RIDGE_VALUES]
        columns = columns[sizes[columns] >= max(_MIN_RIDGE_EXAMPLES, len(labelled_rows) / 20)]
        scores = np.zeros(labels.shape, dtype=np.float16)
        for features in self._ridge_features if len(columns) else ():
            examples = features[labelled_rows]
            for column in columns.tolist():
                targets = labels[:, [column]].toarray()[labelled_rows, 0]
                scores[:, column] += features @ lsqr(examples, targets - targets.mean(), damp=2.5, iter_lim=12)[0]
        return scores
