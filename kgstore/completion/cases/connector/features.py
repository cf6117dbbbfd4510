"""The steps of a desktop recording as a sparse bag-of-terms matrix.

A *term* is a hashed feature of a step: its activity, the pair of it and the previous activity, or a word, a word pair
or a character n-gram of its text. An *action term* describes what the user did, and any other the window they did it
in. Each term has a column in each of two *views*: one of all terms, and one of action terms only. The second exists
because a window title can be stale or long, and would then outweigh the action.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from kgstore.mining.activities import normalize_activity
from kgstore.ml.arrays import find_sorted
from kgstore.readers.event_logs.event_log import DESCRIPTION_ATTRIBUTE, WINDOW_ATTRIBUTE, Event

VIEW_COUNT = 2  # the column of a term in a view is VIEW_COUNT * term index + view; the action view is 1

_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")
_MAX_TEXT_LENGTH = 500
_NGRAM_LENGTH = 4  # characters; n-grams match inflections and compounds of a word
_WINDOW_WEIGHT = 2.0
_FIRST_WINDOW_WEIGHT = 0.4  # the first window usually shows the user's previous work
_TRANSIENT_WINDOWS = ("", "Task Switcher")


class StepTerms(NamedTuple):
    """The term occurrences of one recording. Each field has one item for each occurrence."""

    steps: np.ndarray
    hashes: np.ndarray
    weights: np.ndarray
    is_action: np.ndarray


def get_step_text(event: Event, attribute: str) -> str:
    """Return the `attribute` of `event` as truncated text, which is empty if it is missing."""
    return str(event.attributes.get(attribute) or "")[:_MAX_TEXT_LENGTH]


def extract_terms(events: Sequence[Event]) -> StepTerms:
    """Extract the terms of the non-empty sequence of steps `events`."""
    windows = [get_step_text(event, WINDOW_ATTRIBUTE) for event in events]
    first_window = next((window for window in windows if window not in _TRANSIENT_WINDOWS), None)
    activities = [normalize_activity(event.activity) for event in events]
    hashes: list[int] = []
    groups = []  # (term count, step, weight, is_action) for each run of `hashes`
    for step, (event, window) in enumerate(zip(events, windows, strict=True)):
        # A description such as "Edit 'To' in Window 'Inbox'; Text:'Ben'" has a control, a location and typed text.
        description, _, typed = (get_step_text(event, DESCRIPTION_ATTRIBUTE) or event.activity).partition("; Text:")
        control, _, location = description.partition(" in ")
        bigrams = [f"{previous}>{activities[step]}" for previous in activities[step - 1 : step]]
        phrases = _hash_terms({f"={activities[step]}", *bigrams, *map(" ".join, pairwise(_split_words(control)))})
        window_weight = _FIRST_WINDOW_WEIGHT if window == first_window else _WINDOW_WEIGHT
        for group_hashes, weight, is_action in (
            (phrases + _hash_text(f"{control} {typed}"), 1.0, True),
            (_hash_text(location) + _hash_text(window), window_weight, False),
        ):
            hashes += group_hashes
            groups.append((len(group_hashes), step, weight, is_action))
    sizes, steps, weights, action_flags = (np.array(column) for column in zip(*groups, strict=True))
    return StepTerms(steps.repeat(sizes), np.array(hashes, np.int64), weights.repeat(sizes), action_flags.repeat(sizes))


def build_step_matrix(terms: StepTerms, vocabulary: np.ndarray) -> csr_array:
    """Return the weights of `terms`, with a row for each step and a column for each term and view.

    `vocabulary` has the sorted hashes of the training terms. The recording's other terms get columns after those.
    """
    distinct_hashes, inverse = np.unique(terms.hashes, return_inverse=True)
    term_indices, is_known = find_sorted(vocabulary, distinct_hashes)
    unknown_count = (~is_known).sum()
    term_indices[~is_known] = len(vocabulary) + np.arange(unknown_count)
    shape = (terms.steps[-1] + 1, VIEW_COUNT * (len(vocabulary) + unknown_count))
    occurrences = np.concatenate([np.arange(len(inverse)), np.flatnonzero(terms.is_action)])
    views = np.arange(len(occurrences)) >= len(inverse)
    columns = VIEW_COUNT * term_indices[inverse[occurrences]] + views
    return csr_array((terms.weights[occurrences], (terms.steps[occurrences], columns)), shape)


def compute_position_weights(step_count: int) -> np.ndarray:
    """Return decreasing weights for consecutive steps: the first open the application, and the last often leave it."""
    return 1.6 - 1.2 * np.arange(step_count) / step_count


def pool_steps(step_matrices: Sequence[csr_array], column_count: int) -> csr_array:
    """Return a row for each of `step_matrices`: the position-weighted sum of its steps, cut to `column_count`."""
    rows = [
        csr_array(compute_position_weights(steps.shape[0])[None]) @ steps[:, :column_count] for steps in step_matrices
    ]
    return vstack(rows, format="csr")


@lru_cache(maxsize=1 << 12)
def _hash_text(text: str) -> list[int]:
    return [term for word in dict.fromkeys(_split_words(text)) for term in _hash_word(word)]


def _split_words(text: str) -> list[str]:
    return _WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=1 << 16)
def _hash_word(word: str) -> list[int]:
    padded = f"<{word}>"
    ngrams = (padded[start : start + _NGRAM_LENGTH] for start in range(len(padded) - _NGRAM_LENGTH + 1))
    return _hash_terms([f":{word}", *ngrams])


def _hash_terms(terms: Iterable[str]) -> list[int]:
    return sorted(zlib.crc32(term.encode("utf-8", "surrogatepass")) for term in terms)
