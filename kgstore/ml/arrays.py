"""Helpers for NumPy arrays, and the type of a fitted model's named arrays."""

import numpy as np

type Arrays = dict[str, np.ndarray]


def as_read_only(array: np.ndarray) -> np.ndarray:
    """Return a read-only view of `array`, which is copied only if it is not C-contiguous.

    Numba compiles a kernel separately for writable and read-only arguments. The memory-mapped arrays of a stored model
    are read-only, so passing every array read-only avoids a second compilation.
    """
    view = np.asarray(array, order="C").view()
    view.flags.writeable = False
    return view


def find_sorted(sorted_keys: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each of `keys` in the non-empty `sorted_keys`, and whether the key occurs there.

    A key that does not occur still gets a valid index, so the indices can be used before they are masked.

    >>> [result.tolist() for result in find_sorted(np.array([2, 5]), np.array([5, 9]))]
    [[1, 1], [True, False]]
    """
    indices = np.minimum(sorted_keys.searchsorted(keys), len(sorted_keys) - 1)
    return indices, sorted_keys[indices] == keys
