"""Labels as TF-IDF vectors of character n-grams. Their cosine is the label similarity, and needs no language data."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kgstore.ml.arrays import as_read_only, find_sorted
from kgstore.ml.tfidf import compute_group_norms, compute_idf
from kgstore.runtime.kernels import compile_kernel
from kgstore.text.labels import tokenize_label

# The columns of `TextVectors.styles`, which tend to be equal among the labels of one author.
(
    WORD_COUNT,
    FIRST_WORD_SUFFIX,  # a hash of its last two characters
    LAST_WORD_SUFFIX,
    CAPITALISATION,  # bit 0: the first word is capitalised; bit 1: the last word
) = range(STYLE_COUNT := 4)

_MAX_LABEL_LENGTH = 200  # characters; the rest is ignored
_FIRST_CJK_CHARACTER = "\u2e80"


class TextVectors(NamedTuple):
    """Texts as the rows of a CSR matrix with binary term frequency, IDF weights and unit L2 norm.

    N-grams outside the vocabulary count in the norm, but are not stored.
    """

    starts: np.ndarray  # (text_count + 1,), offsets into `ngrams` and `weights`
    ngrams: np.ndarray
    weights: np.ndarray  # float32
    styles: np.ndarray  # (text_count, STYLE_COUNT)


class Vocabulary(NamedTuple):
    """The n-grams of the repository's labels. An n-gram's id is its index in `hashes`."""

    hashes: np.ndarray  # (ngram_count,), sorted CRC-32 values
    idf: np.ndarray  # (ngram_count + 1,); the last entry is for n-grams outside the vocabulary


def build_vocabulary(label_names: Sequence[str]) -> Vocabulary:
    """Collect the n-grams of `label_names`, and compute their inverse document frequencies."""
    hashes, frequencies = np.unique(np.concatenate([_hash_ngrams(name) for name in label_names]), return_counts=True)
    return Vocabulary(hashes, compute_idf(np.append(frequencies, 0), len(label_names)).astype(np.float32))


def encode_texts(vocabulary: Vocabulary, texts: Sequence[str]) -> TextVectors:
    """Return the vectors of `texts`, as read-only arrays."""
    text_hashes = [_hash_ngrams(text) for text in texts]
    hashes = np.concatenate([np.zeros(0, np.int64), *text_hashes])
    rows = np.repeat(np.arange(len(texts)), list(map(len, text_hashes)))
    ngrams, is_known = find_sorted(vocabulary.hashes, hashes)
    weights = vocabulary.idf[np.where(is_known, ngrams, -1)]
    weights /= compute_group_norms(weights, rows)
    starts = rows[is_known].searchsorted(np.arange(len(texts) + 1)).astype(np.int32)
    styles = np.array([_compute_style(text) for text in texts], dtype=np.int64).reshape(-1, STYLE_COUNT)
    return TextVectors(*map(as_read_only, (starts, ngrams[is_known].astype(np.int32), weights[is_known], styles)))


@compile_kernel
def compute_cosines(vectors: TextVectors, row: int, other_rows: np.ndarray, scratch: np.ndarray) -> np.ndarray:
    """Return the cosine between text `row` and each of `other_rows`.

    `scratch` is a float32 buffer of zeros with shape (ngram_count,), and is zero again on return.
    """
    for entry in range(vectors.starts[row], vectors.starts[row + 1]):
        scratch[vectors.ngrams[entry]] = vectors.weights[entry]
    cosines = np.zeros(len(other_rows), np.float32)
    for index in range(len(other_rows)):
        for entry in range(vectors.starts[other_rows[index]], vectors.starts[other_rows[index] + 1]):
            cosines[index] += scratch[vectors.ngrams[entry]] * vectors.weights[entry]
    for entry in range(vectors.starts[row], vectors.starts[row + 1]):
        scratch[vectors.ngrams[entry]] = 0
    return cosines


@compile_kernel
def build_ngram_table(vectors: TextVectors, ngram_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Transpose a few `vectors` into a dense table, and return `(ngram_rows, table)`.

    `table[ngram_rows[ngram], text]` is the n-gram's weight in the text. An n-gram's row is 1 plus the index of its
    first entry in `vectors.ngrams`. Row 0 holds zeros, for the n-grams that no text has.
    """
    ngram_rows = np.zeros(ngram_count, np.int32)
    table = np.zeros((len(vectors.ngrams) + 1, len(vectors.styles)), np.float32)
    for text in range(len(vectors.styles)):
        for entry in range(vectors.starts[text], vectors.starts[text + 1]):
            if ngram_rows[vectors.ngrams[entry]] == 0:
                ngram_rows[vectors.ngrams[entry]] = entry + 1
            table[ngram_rows[vectors.ngrams[entry]], text] = vectors.weights[entry]
    return ngram_rows, table


def compute_pairwise_cosines(vectors: TextVectors, ngram_count: int) -> np.ndarray:
    """Return the cosines between a few `vectors`, with shape (text_count, text_count)."""
    _, table = build_ngram_table(vectors, ngram_count)
    return table.T @ table


@lru_cache(maxsize=1 << 15)
def split_words(text: str) -> tuple[str, ...]:
    """Split the label `text` into case-folded words."""
    # A hyphen before a space marks where a word was broken to fit the label's box.
    return tuple(tokenize_label(text[:_MAX_LABEL_LENGTH].replace("- ", "")))


@lru_cache(maxsize=1 << 15)
def _hash_ngrams(text: str) -> np.ndarray:
    return np.array(sorted(set().union(*map(_hash_word_ngrams, split_words(text) or ("_",)))), dtype=np.int64)


@lru_cache(maxsize=1 << 15)
def _hash_word_ngrams(word: str) -> frozenset[int]:
    padded_word = f" {word} "
    # CJK scripts write a word in one or two characters, without spaces between words.
    lengths = (1, 2) if max(word) >= _FIRST_CJK_CHARACTER else (3,)
    ngrams = {padded_word[start : start + n] for n in lengths for start in range(len(padded_word) - n + 1)}
    return frozenset(zlib.crc32(ngram.encode()) for ngram in ngrams - {" "})


@lru_cache(maxsize=1 << 15)
def _compute_style(text: str) -> tuple[int, int, int, int]:
    words = split_words(text) or ("",)
    first_suffix, last_suffix = (zlib.crc32(word[-2:].encode()) for word in (words[0], words[-1]))
    return len(words), first_suffix, last_suffix, text[:1].isupper() + 2 * text.rpartition(" ")[2][:1].isupper()
