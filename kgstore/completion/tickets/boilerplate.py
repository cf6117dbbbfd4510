"""Removing greetings, signatures, footers, mail headers and addresses from a ticket's text, in any language.

They are learned from the stored tickets. A *segment* is a line, or a sentence of one. A ticket's *topic* is its summary
or, if that is absent or generic, its least repeated segment. There are three kinds of pattern:

- A *fixed segment* recurs in tickets with unrelated topics. A recurring alert or error message is therefore retained.
- A *closing* is a fixed segment that ends a message. The short lines after it are a signature, even an unseen one.
- A *header* is the name in "name: value", where the value is seldom related to the topic, as in "Sent from: Ann".
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from math import log, sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

from kgstore.completion.fields.text import stem_word, tokenize_words
from kgstore.ml.arrays import Arrays

_MAX_TRAINING_TEXTS = 10_000
_MIN_SEGMENT_TICKETS, _MIN_PATTERN_TICKETS = 3, 5  # for a fixed segment; for a closing or a header
_MAX_SAMPLE_SIZE = 24  # of the occurrences of one pattern
_MAX_COHERENCE = 0.2  # of the topics of a fixed segment; see `_Topics.compute_coherence`
_MAX_RELEVANCE = 0.05  # the mean cosine between a pattern's text and its ticket's topic
_MIN_CLOSING_SHARE = 0.8  # of a closing's occurrences, those that follow some content
_MAX_SUMMARY_SHARE = 0.3  # of the tickets; a more frequent summary is generic, such as the subject of a web form
_MAX_SIGNATURE_SEGMENTS = 8
_MAX_SHORT_SEGMENT_WORDS = 8  # of a header, and of each segment of a signature

_SENTENCE_END = re.compile(r"(?<=[^\W\d]{3}[.!?]) +|(?<=[。!?])(?=[^\x00-\x7f])")
_ADDRESS = re.compile(r"(?:cid:|mailto:)?(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_WORD = re.compile(r"[^\W_]+")
_SOURCE_CODE = re.compile(r"\w\(|[{}]|;$|\w\.\w+\.[A-Z]")
_HEADER = re.compile(r"[>\s]*([^\W\d_][\w \-]{0,24}):(?:\s|$)")
# Model-written closings, for a store with too few tickets to learn them.
_BUILT_IN_CLOSING = re.compile(
    r"(with )?((best|kind|warm|thanks|thanks and) )?regards|(yours )?sincerely|cheers"
    r"|(mit )?(freundliche|viele|beste)n? gr(ü|ue)sse?n?|(bien )?cordialement|(un )?saludos?( cordiales)?|atentamente"
    r"|(cordiali|distinti) saluti|met vriendelijke groet(en)?|atenciosamente"
)

type _Vector = dict[str, float]  # TF-IDF weights by stem, of unit length


class _Segment(NamedTuple):
    text: str
    key: int  # equal for segments that differ only in case and punctuation; 0 without words
    header_key: int  # 0 unless it has the form "name: value"
    word_count: int  # excluding numbers
    is_built_in_closing: bool


class BoilerplateFilter:
    """Remove the patterns in `arrays`, which `fit` returns, from texts."""

    def __init__(self, arrays: Arrays) -> None:
        self._fixed_keys, self._closing_keys, self._header_keys = (
            frozenset(arrays[name].tolist()) for name in ("fixed", "closings", "headers")
        )

    @staticmethod
    def fit(texts: Sequence[str], has_summary: Sequence[bool]) -> Arrays:
        """Learn the patterns of `texts`. `has_summary` says for each whether its first line is a summary."""
        stride = len(texts) // _MAX_TRAINING_TEXTS + 1
        documents = [_split_segments(text) for text in texts[::stride]]
        topics = _Topics(documents, has_summary[::stride])
        segments, headers = defaultdict[int, dict[int, int]](dict), defaultdict[int, dict[int, int]](dict)
        for row, document in enumerate(documents):
            for index, segment in enumerate(document):
                segments[segment.key][row] = headers[segment.header_key][row] = index
        samples = _sample_occurrences(segments, _MIN_SEGMENT_TICKETS)

        def is_boilerplate(sample: Sequence[tuple[int, int]]) -> bool:
            is_unrelated = topics.is_unrelated((row, documents[row][index].text) for row, index in sample)
            return is_unrelated and topics.compute_coherence([row for row, _ in sample]) < _MAX_COHERENCE

        fixed_keys = {key for key, sample in samples.items() if is_boilerplate(sample)}
        closing_keys = [key for key in fixed_keys if _is_closing(samples[key], documents, fixed_keys, topics)]
        header_samples = _sample_occurrences(headers, _MIN_PATTERN_TICKETS)
        header_keys = [key for key, sample in header_samples.items() if is_boilerplate(sample)]
        keys_by_name = {"fixed": fixed_keys, "closings": closing_keys, "headers": header_keys}
        return {name: np.array(sorted(keys), np.uint32) for name, keys in keys_by_name.items()}

    def extract_content(self, text: str) -> str:
        """Return `text` without its boilerplate, or all of it if nothing else remains."""
        if "\n" not in text and not _SENTENCE_END.search(text):
            return _remove_addresses(text).strip() or text
        parts: list[str] = []
        signature_budget = 0
        for segment in _split_segments(text):
            if parts and (segment.key in self._closing_keys or segment.is_built_in_closing):
                signature_budget = _MAX_SIGNATURE_SEGMENTS
            elif signature_budget and segment.word_count <= _MAX_SHORT_SEGMENT_WORDS:
                signature_budget -= 1
            elif segment.key not in self._fixed_keys and segment.header_key not in self._header_keys:
                parts.append(segment.text)
                signature_budget = 0
        return "".join(parts).strip() or text


class _Topics:
    """The topic of each of `documents`, as a vector that is computed on first use."""

    def __init__(self, documents: Sequence[Sequence[_Segment]], has_summary: Sequence[bool]) -> None:
        ticket_counts = Counter(key for document in documents for key in {segment.key for segment in document})
        self._texts: list[str] = []
        for document, is_summary in zip(documents, has_summary, strict=True):
            segments = [segment for segment in document if segment.key]
            if is_summary and segments and ticket_counts[segments[0].key] <= _MAX_SUMMARY_SHARE * len(documents):
                segments = segments[:1]
            topic = min(segments, key=lambda segment: (ticket_counts[segment.key], -segment.word_count), default=None)
            self._texts.append(topic.text if topic else "")
        self._frequencies = Counter(stem for text in self._texts for stem in _extract_stems(text))
        self._vectorize_text = cache(self._compute_vector)
        self._baseline = self._compute_mean_cosine(range(0, len(documents), len(documents) // 1000 + 1))

    def is_unrelated(self, texts: Iterable[tuple[int, str]]) -> bool:
        """Return whether `texts`, each with the row of its document, have little in common with their topics."""
        pairs = ((self._vectorize_text(text), self._vectorize_text(self._texts[row])) for row, text in texts)
        cosines = (sum(weight * vector.get(stem, 0) for stem, weight in topic.items()) for vector, topic in pairs)
        return fmean(cosines) < _MAX_RELEVANCE

    def compute_coherence(self, rows: Sequence[int]) -> float:
        """Compute how alike the topics of `rows` are: about 0 for random documents, and 1 for equal topics."""
        return (self._compute_mean_cosine(rows) - self._baseline) / max(1 - self._baseline, 1e-9)

    def _compute_mean_cosine(self, rows: Sequence[int]) -> float:
        vectors, total = [self._vectorize_text(self._texts[row]) for row in rows], defaultdict[str, float](float)
        for vector in vectors:
            for stem, weight in vector.items():
                total[stem] += weight
        pair_sum = sum(weight**2 for weight in total.values()) - sum(map(bool, vectors))
        return pair_sum / max(len(rows) * (len(rows) - 1), 1)

    def _compute_vector(self, text: str) -> _Vector:
        weights = {stem: log((len(self._texts) + 2) / (self._frequencies[stem] + 1)) for stem in _extract_stems(text)}
        norm = sqrt(sum(weight**2 for weight in weights.values()))
        return {stem: weight / norm for stem, weight in weights.items()}


def _extract_stems(text: str) -> Iterable[str]:
    return dict.fromkeys(map(stem_word, tokenize_words(text)))


@lru_cache(maxsize=_MAX_TRAINING_TEXTS)  # training reads each text twice
def _split_segments(text: str) -> Sequence[_Segment]:
    """Split `text` into segments, without mail addresses. Each ends with a space or a newline."""
    segments = []
    for line in filter(None, map(str.strip, _remove_addresses(text).splitlines())):
        *sentences, last_sentence = _SENTENCE_END.split(line)
        for sentence in (*(sentence + " " for sentence in sentences), last_sentence + "\n"):
            words = _WORD.findall(sentence.casefold())
            normalized, word_count = " ".join(words), sum(map(str.isalpha, words))
            header = _HEADER.match(sentence) if word_count <= _MAX_SHORT_SEGMENT_WORDS else None
            is_closing = sentence == "--\n" or bool(_BUILT_IN_CLOSING.fullmatch(normalized))
            header_key = _hash_text(header[1].casefold().strip()) if header else 0
            segments.append(_Segment(sentence, _hash_text(normalized), header_key, word_count, is_closing))
    return segments


def _remove_addresses(text: str) -> str:
    return _ADDRESS.sub("", text) if "@" in text else text


def _hash_text(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))


def _sample_occurrences(occurrences: dict[int, dict[int, int]], min_count: int) -> dict[int, list[tuple[int, int]]]:
    """Return evenly spaced (row, segment index) pairs for each key of `occurrences` that has `min_count` of them."""
    return {
        key: list(indices.items())[:: len(indices) // _MAX_SAMPLE_SIZE + 1]
        for key, indices in occurrences.items()
        if key and len(indices) >= min_count
    }


def _is_closing(
    sample: Sequence[tuple[int, int]], documents: Sequence[Sequence[_Segment]], fixed_keys: set[int], topics: _Topics
) -> bool:
    """Return whether the segment in `sample` follows a message's body, and precedes lines unrelated to its topic."""
    if any(_SOURCE_CODE.search(documents[row][index].text) for row, index in sample):
        return False  # a common stack frame is followed by the frames that matter
    body_count = sum(any(segment.key not in fixed_keys for segment in documents[row][1:index]) for row, index in sample)
    tails = [
        (row, "".join(segment.text for segment in tail))
        for row, index in sample
        if (tail := documents[row][index + 1 : index + 1 + _MAX_SIGNATURE_SEGMENTS])
        and tail[0].word_count <= _MAX_SHORT_SEGMENT_WORDS
    ]
    return (
        len(tails) >= max(_MIN_PATTERN_TICKETS, len(sample) / 3)
        and body_count >= _MIN_CLOSING_SHARE * len(sample)
        and topics.is_unrelated(tails)
    )
