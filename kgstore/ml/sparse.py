"""Compressed sparse row (CSR) structures as plain arrays, which numba kernels accept and stored models can map."""

from typing import NamedTuple, Self

import numpy as np
lazy from scipy.sparse import csc_array, csr_array

from kgstore.ml.arrays import as_read_only


class RaggedArray(NamedTuple):
    """A list of lists: row `i` is `values[starts[i] : starts[i + 1]]`."""

    starts: np.ndarray
    values: np.ndarray


class CsrMatrix(NamedTuple):
    """A sparse matrix in SciPy's CSR layout: the entries of row `i` are those from `indptr[i]` to `indptr[i + 1]`."""

    indptr: np.ndarray
    indices: np.ndarray  # the column of each entry
    data: np.ndarray

    @classmethod
    def from_arrays(cls, indptr: np.ndarray, indices: np.ndarray, data: np.ndarray) -> Self:
        """Build a matrix of read-only int64, int32 and float32 arrays, so that kernels compile for one signature."""
        return cls(
            as_read_only(np.asarray(indptr, np.int64)),
            as_read_only(np.asarray(indices, np.int32)),
            as_read_only(np.asarray(data, np.float32)),
        )

    @classmethod
    def from_scipy(cls, matrix: csr_array | csc_array) -> Self:
        """Convert `matrix` with the types of `from_arrays`. A CSC matrix gives its transpose."""
        return cls.from_arrays(matrix.indptr, matrix.indices, matrix.data)

    def to_scipy(self, column_count: int) -> csr_array:
        """Convert to a SciPy array of shape (row_count, `column_count`)."""
        return csr_array((self.data, self.indices, self.indptr), (self.row_count, column_count))

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.indptr) - 1

    def get_row(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the column indices and the values of the entries in `row`."""
        entries = slice(self.indptr[row], self.indptr[row + 1])
        return self.indices[entries], self.data[entries]


def group_by_row(rows: np.ndarray, values: np.ndarray, row_count: int) -> RaggedArray:
    """Group the integers `values` by their `rows` (from 0 to `row_count` - 1), stably, into int32 arrays."""
    starts = np.append(0, np.cumsum(np.bincount(rows, minlength=row_count)))
    return RaggedArray(starts.astype(np.int32), values[np.argsort(rows, kind="stable")].astype(np.int32))


def expand_rows(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of every entry in `rows`, and for each entry the position of its row within `rows`.

    `starts` has the row offsets of a CSR matrix or a ragged array.
    """
    return expand_ranges(starts[rows], starts[rows + 1])


def expand_ranges(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate `range(starts[i], ends[i])` for all `i`. Return the values, and the `i` of each value.

    >>> [result.tolist() for result in expand_ranges(np.array([7, 2]), np.array([9, 3]))]
    [[7, 8, 2], [0, 0, 1]]
    """
    lengths = ends - starts
    range_ids = np.repeat(np.arange(len(lengths)), lengths)
    return np.arange(len(range_ids)) + (ends - lengths.cumsum())[range_ids], range_ids


def enumerate_within_groups(sorted_groups: np.ndarray) -> np.ndarray:
    """Number the elements of each run of equal values in `sorted_groups` from 0.

    >>> enumerate_within_groups(np.array([3, 3, 5, 5, 5])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(len(sorted_groups)) - sorted_groups.searchsorted(sorted_groups)
