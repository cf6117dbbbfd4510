"""TF-IDF vectors of ticket texts over hashed features, and an index that searches them by cosine similarity.

Features fall into channels, such as word stems and character n-grams. A feature's key has 32 bits: 3 for its channel
and 29 for its hash. Stored models hold these keys, so the hashing must never change.
"""

import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from kgstore.completion.fields.text import extract_terms, tokenize_words
from kgstore.ml.arrays import Arrays
from kgstore.ml.knn import InvertedIndex
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.tfidf import compute_group_norms, compute_idf


class Channel(IntEnum):
    """A kind of feature. The head of a text is its first line, which is the summary if the ticket has one."""

    TERMS = 0
    TERM_BIGRAMS = 1
    HEAD_TERMS = 2
    HEAD_NGRAMS = 3  # character n-grams, which are robust to typing errors and to the inflections of any language
    BODY_NGRAMS = 4
    FIELDS = 5  # such as the ticket's type and priority
    CRITERIA = 6  # see `criteria`
    LAYOUT = 7  # such as the text's length and its number of lines


# Categorical features, which are not extracted from the text: for each channel, the tags of each text.
type Tags = Mapping[Channel, Sequence[Sequence[str]]]

_HASH_BITS = 29
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
_UNKNOWN_KEY = np.uint32(0xFFFFFFFF)
_MAX_HEAD_LENGTH = 160
_BODY_NGRAM_END = 400  # the character offset in a text at which body n-grams stop
_UNPRUNED_CHANNELS = (Channel.TERMS, Channel.FIELDS, Channel.LAYOUT)
_CHUNK_SIZE = 1024  # texts, which bounds the memory


class FeatureCounts(NamedTuple):
    """The feature counts of a chunk of texts, as a sparse matrix in coordinate form, sorted by row and then by key."""

    text_count: int
    rows: np.ndarray
    keys: np.ndarray
    counts: np.ndarray


class _Sequences(NamedTuple):
    """One sequence of integer symbols (hashes or code points) for each text, concatenated."""

    symbols: np.ndarray
    lengths: list[int]


def count_features(
    texts: Sequence[str], channels: Collection[Channel], tags: Tags | None = None
) -> list[FeatureCounts]:
    """Count the features of `texts` and their `tags`, in at least one chunk.

    Term bigrams and body n-grams are extracted only if they are in `channels`; the other text channels always are.
    """
    chunks = (slice(start, start + _CHUNK_SIZE) for start in range(0, max(1, len(texts)), _CHUNK_SIZE))
    return [
        _count_chunk(texts[chunk], channels, {channel: rows[chunk] for channel, rows in (tags or {}).items()})
        for chunk in chunks
    ]


def compute_tag_keys(channel: Channel, tags: Sequence[str]) -> np.ndarray:
    """Compute the feature key of each of `tags` in `channel`."""
    return _hash_tags(channel, [tags])[0].astype(np.uint32)


def _count_chunk(texts: Sequence[str], channels: Collection[Channel], tags: Tags) -> FeatureCounts:
    heads = [text.partition("\n")[0][:_MAX_HEAD_LENGTH] for text in texts]
    terms = _concatenate_sequences([_hash_terms(text) for text in texts])
    entries = _hash_ngrams(terms, Channel.TERMS, 1, 1)
    entries += _hash_ngrams(_concatenate_sequences([_hash_terms(head) for head in heads]), Channel.HEAD_TERMS, 1, 1)
    entries += _hash_ngrams(_encode_characters(heads), Channel.HEAD_NGRAMS, 3, 5)
    if Channel.TERM_BIGRAMS in channels:
        entries += _hash_ngrams(terms, Channel.TERM_BIGRAMS, 2, 2)
    if Channel.BODY_NGRAMS in channels:
        bodies = [text[len(head) : _BODY_NGRAM_END] for text, head in zip(texts, heads, strict=True)]
        entries += _hash_ngrams(_encode_characters(bodies), Channel.BODY_NGRAMS, 4, 5)
    for channel, channel_tags in tags.items():
        entries += _hash_tags(channel, channel_tags)
    distinct, counts = np.unique(np.concatenate(entries), return_counts=True)
    rows, keys = (distinct >> 32).astype(np.uint16), distinct.astype(np.uint32)
    return FeatureCounts(len(texts), rows, keys, counts.astype(np.uint16))


def _hash_tags(channel: Channel, tags: Sequence[Sequence[str]]) -> list[np.ndarray]:
    return _hash_ngrams(_concatenate_sequences([list(map(_hash_string, row)) for row in tags]), channel, 1, 1)


@lru_cache(maxsize=1 << 16)
def _hash_string(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))


@lru_cache(maxsize=1 << 16)
def _hash_word_terms(word: str) -> tuple[int, ...]:
    return tuple(map(_hash_string, extract_terms(word)))


@lru_cache(maxsize=1 << 14)  # a head is often the whole text, and all three tasks read the same tickets
def _hash_terms(text: str) -> tuple[int, ...]:
    return tuple(chain.from_iterable(map(_hash_word_terms, tokenize_words(text))))


def _concatenate_sequences(sequences: Sequence[Sequence[int]]) -> _Sequences:
    return _Sequences(np.fromiter(chain.from_iterable(sequences), np.uint64), list(map(len, sequences)))


def _encode_characters(texts: Iterable[str]) -> _Sequences:
    padded_texts = [f" {' '.join(text.casefold().split())} " for text in texts]
    code_points = np.frombuffer("".join(padded_texts).encode("utf-32-le", "surrogatepass"), "<u4")
    return _Sequences(code_points.astype(np.uint64), list(map(len, padded_texts)))


def _hash_ngrams(sequences: _Sequences, channel: Channel, min_size: int, max_size: int) -> list[np.ndarray]:
    """Return an array for each n-gram size. An entry has its text's index in the high 32 bits, and its key below."""
    symbols, lengths = sequences
    prefixes = (np.arange(len(lengths), dtype=np.uint64) << 32 | channel.value << _HASH_BITS).repeat(lengths)
    hashes = symbols * _HASH_MULTIPLIER
    entries = [prefixes | hashes >> 64 - _HASH_BITS] if min_size == 1 else []
    for offset in range(1, max_size):
        hashes = (hashes[:-1] ^ symbols[offset:]) * _HASH_MULTIPLIER
        if offset + 1 >= min_size:
            is_within_text = prefixes[:-offset] == prefixes[offset:]
            entries.append((prefixes[:-offset] | hashes >> 64 - _HASH_BITS)[is_within_text])
    return entries


class TfidfVectorizer:
    """Convert feature counts to TF-IDF vectors with sublinear term frequency, using the `arrays` that `fit` returns.

    Each channel of a vector is scaled to a fixed L2 norm. Unknown features count towards it, and are then dropped.
    """

    def __init__(self, arrays: Arrays) -> None:
        self.keys, self._idf, self._channel_norms = (np.asarray(arrays[name]) for name in ("keys", "idf", "lengths"))

    @staticmethod
    def fit(
        chunks: Sequence[FeatureCounts],
        channel_norms: Mapping[Channel, float],
        min_frequency: int = 1,
        max_features: int | None = None,
        idf_exponent: float = 1.0,
    ) -> Arrays:
        """Select the vocabulary of `chunks`, and compute its IDF weights, raised to `idf_exponent`.

        Only the channels in `channel_norms` are used. The `max_features` most frequent features are selected. Except in
        the channels of terms, fields and layout, a feature must occur in `min_frequency` texts.
        """
        norms = np.array([channel_norms.get(channel, 0) for channel in Channel], np.float32)
        used_keys = [chunk.keys[norms[chunk.keys >> _HASH_BITS] > 0] for chunk in chunks]
        keys, frequencies = np.unique(np.concatenate([np.empty(0, np.uint32), *used_keys]), return_counts=True)
        selected = np.flatnonzero((frequencies >= min_frequency) | np.isin(keys >> _HASH_BITS, _UNPRUNED_CHANNELS))
        if max_features is not None and len(selected) > max_features:
            selected = np.sort(selected[np.argsort(-frequencies[selected], kind="stable")[:max_features]])
        # The last column stands for all unknown features, and has the IDF of a feature that occurs once.
        idf = compute_idf(np.append(frequencies[selected], 1), sum(chunk.text_count for chunk in chunks))
        return {
            "keys": np.append(keys[selected], _UNKNOWN_KEY),
            "idf": (np.maximum(idf, 1) ** idf_exponent).astype(np.float32),
            "lengths": norms,
        }

    def transform(self, chunks: Sequence[FeatureCounts]) -> CsrMatrix:
        """Return a matrix with a row for each text in `chunks`, and a column for each of `self.keys`."""
        row_lengths, columns, values = zip(*map(self._transform_chunk, chunks), strict=True)
        indptr = np.concatenate([[0], *row_lengths]).cumsum()
        return CsrMatrix.from_arrays(indptr, np.concatenate(columns), np.concatenate(values))

    def _transform_chunk(self, chunk: FeatureCounts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        is_used = self._channel_norms[chunk.keys >> _HASH_BITS] > 0
        rows, keys = chunk.rows[is_used].astype(np.intp), chunk.keys[is_used]
        channels, columns = keys >> _HASH_BITS, self._find_columns(keys)
        values = (1 + np.log(chunk.counts[is_used], dtype=np.float32)) * self._idf[columns]
        values *= self._channel_norms[channels] / compute_group_norms(values, rows * len(Channel) + channels)
        is_known = columns >= 0
        return np.bincount(rows[is_known], minlength=chunk.text_count), columns[is_known], values[is_known]

    def _find_columns(self, keys: np.ndarray) -> np.ndarray:
        """Return the column of each of `keys`, or -1 for an unknown one."""
        order = keys.argsort()  # a search for sorted keys stays in the CPU cache, and is several times faster
        columns = np.empty(len(keys), np.int32)
        columns[order] = self.keys.searchsorted(keys[order])
        columns[self.keys[columns] != keys] = -1
        return columns


class TextIndex(InvertedIndex):
    """An inverted index of TF-IDF vectors of unit length, with their vectorizer, over the `arrays` from `fit`."""

    def __init__(self, arrays: Arrays) -> None:
        postings = CsrMatrix.from_arrays(arrays["starts"], arrays["texts"], arrays["values"])
        super().__init__(postings, int(arrays["size"][0]))
        self.vectorizer = TfidfVectorizer(arrays)

    @staticmethod
    def fit(chunks: Sequence[FeatureCounts], channel_weights: Mapping[Channel, float]) -> tuple[Arrays, CsrMatrix]:
        """Index the texts in `chunks`. Return the index's arrays, and the texts' vectors.

        `channel_weights` sum to 1, and give each channel's contribution to the cosine similarity.
        """
        arrays = TfidfVectorizer.fit(chunks, {channel: weight**0.5 for channel, weight in channel_weights.items()})
        vectors = TfidfVectorizer(arrays).transform(chunks)
        starts, texts, values = CsrMatrix.from_scipy(vectors.to_scipy(len(arrays["keys"])).tocsc())
        arrays |= {"starts": starts, "texts": texts, "values": values, "size": np.array([vectors.row_count])}
        return arrays, vectors

    def compute_contributions(self, queries: CsrMatrix, row: int, document: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted feature keys of `row` of `queries`, and what each adds to its cosine with `document`."""
        columns, values = queries.get_row(row)
        return self.vectorizer.keys[columns], values * self.get_term_values(document, columns)
