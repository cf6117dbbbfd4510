"""The weighting steps of TF-IDF. Tokenization and term frequencies depend on the kind of text, and are the caller's."""

import numpy as np


def compute_idf(document_frequencies: np.ndarray, document_count: int, *, smooth: bool = True) -> np.ndarray:
    """Compute the inverse document frequency of terms that occur in `document_frequencies` of `document_count` texts.

    With `smooth` it is 1 + ln((1 + n) / (1 + df)), as in scikit-learn, which is also defined for an unseen term.
    Otherwise it is ln(n / df).
    """
    if smooth:
        return 1 + np.log((1 + document_count) / (1 + document_frequencies))
    return np.log(document_count / document_frequencies)


def compute_group_norms(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each of `values`, the L2 norm of its group. `groups` are integers from 0, such as row indices.

    >>> compute_group_norms(np.array([3.0, 4.0, 2.0]), np.array([0, 0, 1])).tolist()
    [5.0, 5.0, 2.0]
    """
    return np.sqrt(np.bincount(groups, values * values))[groups]
