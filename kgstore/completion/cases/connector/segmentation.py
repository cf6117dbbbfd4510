"""Segmenting a recording into runs of consecutive steps, each with one connector or none.

Each step is scored with its neighbours, and Viterbi decoding selects the labels. Changing the label has a cost, which
is lower at steps that typically start a segment, such as switching applications or opening a tab. A logistic
regression, the *boundary model*, recognises those steps. In the output, a segment is called a "stretch".
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack
lazy from sklearn.linear_model import LogisticRegression

from kgstore.completion.cases.connector.features import VIEW_COUNT, compute_position_weights
from kgstore.completion.cases.connector.method import MULTI_LABEL_GROUP, ConnectorEstimates
from kgstore.completion.cases.connector.scorer import LinearScorer
from kgstore.ml.logistic import compute_softmax_with_null
from kgstore.readers.event_logs.event_log import Case

NO_CONNECTOR = -1

_CONTEXT_RADIUS = 2  # steps on each side
_NO_CONNECTOR_SCORE = 0.3  # a step's margin is its score minus this
_SWITCH_COST = 1.2
_MIN_SWITCH_COST = 0.05
_BOUNDARY_DISCOUNT = 0.5  # of the switch cost, for each unit of the boundary model's score
_SEGMENT_MARGIN_SCALE = 1.5  # the summed margin at which a connector's segments mostly count as a whole recording
_MAX_BOUNDARY_SAMPLES = 20_000
_MIN_BOUNDARY_CLASS_SIZE = 20


class SoftmaxScale(NamedTuple):
    """The parameters of a softmax over connector scores and a null class, which stands for no known connector."""

    inverse_temperature: float = 8.0
    null_score: float = 0.25

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Apply the softmax along the last axis of `scores`."""
        return compute_softmax_with_null(self.inverse_temperature * (scores.astype(np.float64) - self.null_score))


class Segmentation(NamedTuple):
    """The labels and the scores of one recording."""

    recording_scores: np.ndarray  # (connector,): of all steps together
    step_labels: np.ndarray  # the connector of each step, or NO_CONNECTOR
    connectors: np.ndarray  # the connectors that have a segment
    segment_scores: np.ndarray  # (len(connectors), connector): of the steps that have each of those labels
    segment_margins: np.ndarray  # (len(connectors),): the summed margin of those steps

    def to_estimates(self, scale: SoftmaxScale) -> ConnectorEstimates:
        """Estimate each connector's probability from the whole recording or from its segments, whichever is higher."""
        estimates = scale.compute_probabilities(self.recording_scores)
        segment_probabilities = scale.compute_probabilities(self.segment_scores)
        segment_estimates = segment_probabilities[np.arange(len(self.connectors)), self.connectors]
        segment_estimates *= 1 - np.exp(-self.segment_margins / _SEGMENT_MARGIN_SCALE)
        estimates[self.connectors] = np.maximum(estimates[self.connectors], segment_estimates)
        return ConnectorEstimates(estimates, MULTI_LABEL_GROUP if len(self.connectors) > 1 else "")


def segment_recording(scorer: LinearScorer, boundary_weights: np.ndarray, steps: csr_array) -> Segmentation:
    """Label and score the recording whose step matrix is `steps`. `boundary_weights` is the boundary model."""
    step_count = steps.shape[0]
    rows = np.repeat(np.arange(step_count), 2 * _CONTEXT_RADIUS + 1)
    neighbours = rows + np.tile(np.arange(-_CONTEXT_RADIUS, _CONTEXT_RADIUS + 1), step_count)
    in_range = (neighbours >= 0) & (neighbours < step_count)
    windows = csr_array((np.ones(in_range.sum()), (rows[in_range], neighbours[in_range])), (step_count, step_count))
    margins = scorer.compute_scores(windows @ steps) - _NO_CONNECTOR_SCORE
    boundary_features = _extract_action_features(steps, len(boundary_weights) - 1)
    boundary_scores = boundary_features @ boundary_weights[:-1] + boundary_weights[-1]
    labels = _decode_labels(margins, np.maximum(_SWITCH_COST - _BOUNDARY_DISCOUNT * boundary_scores, _MIN_SWITCH_COST))
    connectors = np.unique(labels[labels != NO_CONNECTOR])
    masks = np.vstack([np.ones(step_count), labels == connectors[:, None]])  # all steps, then those of each connector
    pooling_weights = masks.copy()
    for row in pooling_weights:
        row[row > 0] = compute_position_weights(int(row.sum()))
    scores = scorer.compute_scores(csr_array(pooling_weights) @ steps)
    segment_margins = np.maximum((masks[1:] * margins.T[connectors]).sum(axis=1), 0)
    return Segmentation(scores[0], labels, connectors, scores[1:], segment_margins)


def list_segments(step_labels: np.ndarray) -> list[tuple[int, int, int]]:
    """Return each run of equal `step_labels` as (label, first step, last step), with steps counted from 1."""
    runs = groupby(range(len(step_labels)), step_labels.tolist().__getitem__)
    segments = ((label, list(steps)) for label, steps in runs)
    return [(label, steps[0] + 1, steps[-1] + 1) for label, steps in segments]


def fit_boundary_model(cases: Sequence[Case], step_matrices: Sequence[csr_array], term_count: int) -> np.ndarray:
    """Fit the boundary model to the labelled steps of `cases`, or return zeros if there are too few of them.

    The result has a weight for each of the `term_count` terms, and then an intercept. A step's score approximates the
    log of its probability of starting a segment, relative to that of an average step.
    """
    case_labels = [["", *(event.connector or "" for event in case.events)] for case in cases]
    rows = np.flatnonzero([bool(label) for labels in case_labels for label in labels[1:]])[-_MAX_BOUNDARY_SAMPLES:]
    is_boundary = np.array([previous != label for labels in case_labels for previous, label in pairwise(labels)])[rows]
    if min(is_boundary.sum(), (~is_boundary).sum()) < _MIN_BOUNDARY_CLASS_SIZE:
        return np.zeros(term_count + 1)
    all_steps = vstack([steps[:, : VIEW_COUNT * term_count] for steps in step_matrices], format="csr")
    features = _extract_action_features(all_steps[rows], term_count)
    model = LogisticRegression(alpha=1 / 3, max_iter=500).fit(features, is_boundary)
    return np.append(model.coef_[0], model.intercept_ - np.log(is_boundary.mean()))


def _extract_action_features(steps: csr_array, term_count: int) -> csr_array:
    """Return the action view of `steps` as binary features, with each row scaled to unit length."""
    features = steps[:, 1 : VIEW_COUNT * term_count : VIEW_COUNT].sign()
    row_sizes = np.diff(features.indptr)
    features.data /= np.sqrt(row_sizes).repeat(row_sizes)
    return features


def _decode_labels(margins: np.ndarray, switch_costs: np.ndarray) -> np.ndarray:
    """Find the labels that maximise the sum of `margins` (step, connector) minus `switch_costs` (step,), by Viterbi."""
    totals = np.column_stack([margins, np.zeros(len(margins))])  # the last state is NO_CONNECTOR
    for step in range(1, len(totals)):
        totals[step] += np.maximum(totals[step - 1], totals[step - 1].max() - switch_costs[step])
    path = totals.argmax(axis=1)
    for step in range(len(totals) - 2, -1, -1):
        if totals[step, path[step + 1]] >= totals[step, path[step]] - switch_costs[step + 1]:
            path[step] = path[step + 1]
    return np.where(path == margins.shape[1], NO_CONNECTOR, path)
