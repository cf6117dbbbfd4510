"""The input of the classifier and the regressor.

An input may lack a column, or the text, that nearly all training samples have. So the last stage of a model is refitted
without those, and its confidences hold for what the input has.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgstore.completion.fields.tfidf import Tags

TEXT_COLUMN = -1  # stands for the text among the indices of columns

_MIN_DENSE_SHARE = 0.9


class Inputs(NamedTuple):
    """The features of some samples."""

    texts: Sequence[str]  # cleaned
    tags: Tags
    columns: np.ndarray  # of shape (sample_count, column_count); see `columns`
    is_numeric: Sequence[bool]  # for each column

    def select_rows(self, rows: np.ndarray) -> Inputs:
        """Return the samples at the indices `rows`."""
        tags = {channel: [values[row] for row in rows] for channel, values in self.tags.items()}
        return Inputs([self.texts[row] for row in rows], tags, self.columns[rows], self.is_numeric)

    def find_dense_columns(self, rows: np.ndarray) -> list[int]:
        """Return the indices of the columns that nearly all of `rows` have."""
        counts = self._mark_known_values()[rows].sum(axis=0)
        return [
            index for index in range(TEXT_COLUMN, len(counts) - 1) if counts[index] >= _MIN_DENSE_SHARE * len(rows) > 0
        ]

    def group_by_missing_columns(self, dense_columns: Sequence[int]) -> dict[frozenset[int], list[int]]:
        """Group the samples' indices by the set of `dense_columns` that a sample lacks."""
        groups: dict[frozenset[int], list[int]] = {}
        for row, is_known in enumerate(self._mark_known_values().tolist()):
            groups.setdefault(frozenset(index for index in dense_columns if not is_known[index]), []).append(row)
        return groups

    def _mark_known_values(self) -> np.ndarray:
        return np.column_stack([np.isfinite(self.columns), np.array(list(map(bool, self.texts)), bool)])
