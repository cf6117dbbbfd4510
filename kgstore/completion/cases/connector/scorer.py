"""A linear classifier that scores a bag of terms for each connector.

Terms are weighted by how well they discriminate between connectors (one minus their normalised entropy). The score is
the sum of two linear models. The cosine with the connector's centroid generalises best to new processes, and a ridge
regression separates similar connectors. See `features` for the terms and their two views, which have equal weight.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from kgstore.completion.cases.connector.features import VIEW_COUNT

_ENTROPY_SMOOTHING = 0.02
# The exponent of a term's weight. It is higher with few examples, where a common term can seem specific by chance.
_MIN_WEIGHT_EXPONENT = 1.5
_ONE_EXAMPLE_WEIGHT_EXPONENT = 4.0
_RIDGE_PENALTY = 1.5
_RIDGE_WEIGHT = 0.5  # relative to the centroid model
_UNKNOWN_TERM_WEIGHT = 0.2  # a term that no example has adds to the norm, and so lowers every score
_NORM_SMOOTHING = 0.5  # added to the squared norm, so that a few weak terms are not scaled up to unit length


class LinearScorer(NamedTuple):
    """The weights of the classifier."""

    term_weights: np.ndarray  # (column,); NaN for a column that no example has
    coefficients: np.ndarray  # (column, connector)

    @classmethod
    def fit(cls, examples: csr_array, labels: np.ndarray, connector_count: int) -> Self:
        """Fit to `examples`, term counts with one row for each of `labels`. A connector with no example scores 0."""
        classes = np.unique(labels)
        one_hot = (labels[:, None] == classes).astype(np.float64)
        document_frequencies = examples.sign().T @ one_hot  # (column, class)
        distribution = document_frequencies / one_hot.sum(axis=0) + _ENTROPY_SMOOTHING
        distribution /= distribution.sum(axis=1, keepdims=True)
        entropy = -(distribution * np.log(distribution)).sum(axis=1) / np.log(max(len(classes), 2))
        exponent = max(_MIN_WEIGHT_EXPONENT, _ONE_EXAMPLE_WEIGHT_EXPONENT / np.sqrt(len(one_hot) / len(classes)))
        term_weights = np.where(document_frequencies.any(axis=1), np.maximum(1 - entropy, 0) ** exponent, np.nan)
        scorer = cls(term_weights, np.zeros((len(term_weights), connector_count), np.float32))
        # Both models are solved in dual form, as a weight for each example and class.
        vectors = scorer.compute_vectors(examples)
        gram = (vectors @ vectors.T).toarray()
        centroid_duals = one_hot / np.sqrt(((gram @ one_hot) * one_hot).sum(axis=0) + 1e-9)
        ridge_duals = np.linalg.solve(gram + _RIDGE_PENALTY * np.eye(len(one_hot)), one_hot - 1 / len(classes))
        scorer.coefficients[:, classes] = vectors.T @ (centroid_duals + _RIDGE_WEIGHT * ridge_duals)
        return scorer

    def compute_vectors(self, term_counts: csr_array) -> csr_array:
        """Weight each row of `term_counts` and scale it to nearly unit length. Unknown terms count only in the norm."""
        row_count, column_count = term_counts.shape[0], len(self.term_weights)
        columns = np.minimum(term_counts.indices, column_count - 1)
        weights = np.where(term_counts.indices < column_count, self.term_weights[columns], np.nan)
        values = np.log1p(term_counts.data) * np.nan_to_num(weights, nan=_UNKNOWN_TERM_WEIGHT)
        # Each view of each row is normalised separately.
        groups = (
            VIEW_COUNT * np.repeat(np.arange(row_count), np.diff(term_counts.indptr)) + term_counts.indices % VIEW_COUNT
        )
        values /= np.sqrt(VIEW_COUNT * (np.bincount(groups, values**2) + _NORM_SMOOTHING))[groups]
        return csr_array((values * ~np.isnan(weights), columns, term_counts.indptr), (row_count, column_count))

    def compute_scores(self, term_counts: csr_array) -> np.ndarray:
        """Return the score of each row of `term_counts`, with shape (row_count, connector_count)."""
        return self.compute_vectors(term_counts).astype(np.float32) @ self.coefficients
