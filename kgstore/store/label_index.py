"""The label index: a derived index of every label and identifier in the facts, for substring search.

It consists of a few immutable files, called *segments*, as in a log-structured merge tree. A write adds a segment with
its new labels, merged with the last segments if those are small. A deleted label stays until the index is rebuilt, so
callers look each match up in the facts.
"""

import re
import unicodedata
from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, batched, count, islice, takewhile
from mmap import mmap
from typing import Final

from pyoxigraph import Literal, NamedNode

from kgstore.store.generation import Generation
from kgstore.store.layout import LABEL_SEGMENT_FILE
from kgstore.store.quad_block import parse_terms

LABEL_PREDICATES = (
    NamedNode("http://www.w3.org/2004/02/skos/core#prefLabel"),
    NamedNode("http://www.w3.org/2004/02/skos/core#altLabel"),
    NamedNode("http://www.w3.org/2000/01/rdf-schema#label"),
    NamedNode("http://purl.org/dc/terms/title"),
    NamedNode("http://purl.org/dc/terms/identifier"),
)

_MAX_SEGMENT_LABELS = 500_000  # bounds the memory that encoding a segment takes
_GROWTH_FACTOR = 4  # a new segment is merged with the previous one, unless that is this many times larger
_MAX_CANDIDATES = 500
_MAX_SCANNED_LINES = 20_000  # lines that contain the rarest word of a query, but may lack another
_MAX_QUERY_WORDS = 8
_COMBINING_ACCENTS = re.compile("[\u0300-\u036f]")
_UINT64: Final = "Q"
_UINT64_BYTES = 8


class LabelSegment:
    """One file of the label index, whose `content` `encode_labels` produced.

    A segment of n labels holds n, then 2n + 1 line offsets (all unsigned 64-bit integers), then n lines with the
    normalised labels, shortest first, and then n lines with the same labels as N-Triples terms.
    """

    def __init__(self, content: bytes | mmap) -> None:
        self._content = content
        (self.label_count,) = array(_UINT64, content[:_UINT64_BYTES])
        self._offsets = memoryview(content)[_UINT64_BYTES : _UINT64_BYTES * (2 * self.label_count + 2)].cast(_UINT64)

    @staticmethod
    def encode_labels(labels: Iterable[Literal]) -> bytes:
        """Return the content of a segment that holds `labels`."""
        sorted_labels = sorted(labels, key=lambda label: len(label.value))
        normalized_text = _normalize_text("".join([label.value.replace("\n", " ") + "\n" for label in sorted_labels]))
        lines = (normalized_text + "".join([f"{label}\n" for label in sorted_labels])).encode()
        line_sizes = (len(line) + 1 for line in lines.split(b"\n")[:-1])
        offsets = accumulate(line_sizes, initial=_UINT64_BYTES * (2 * len(sorted_labels) + 2))
        return array(_UINT64, [len(sorted_labels)]).tobytes() + array(_UINT64, offsets).tobytes() + lines

    def read_labels(self) -> list[Literal]:
        """Return all the labels of the segment."""
        return parse_terms(self._content[self._offsets[self.label_count] :].split(b"\n")[:-1])

    def find_matches(self, words: list[bytes]) -> dict[bytes, bytes]:
        """Return the normalised text, by term, of the shortest labels that contain all the normalised `words`."""
        rarest_word = max(words, key=lambda word: (word.isdigit(), len(word)))
        hits = self._iter_lines_containing(rarest_word)
        matches = (hit for hit in islice(hits, _MAX_SCANNED_LINES) if all(map(hit[1].__contains__, words)))
        lines = dict(islice(matches, _MAX_CANDIDATES))
        if len(words) > 1 and any(hits):  # the scan stopped early, and the exact phrase may come later
            lines |= dict(islice(self._iter_lines_containing(b" ".join(words)), _MAX_CANDIDATES))
        return {self._read_line(self.label_count + index): text for index, text in lines.items()}

    def _iter_lines_containing(self, substring: bytes) -> Iterator[tuple[int, bytes]]:
        start, end = self._offsets[0], self._offsets[self.label_count]
        while (offset := self._content.find(substring, start, end)) >= 0:
            index = bisect_right(self._offsets, offset) - 1
            start = self._offsets[index + 1]
            yield index, self._read_line(index)

    def _read_line(self, index: int) -> bytes:
        return self._content[self._offsets[index] : self._offsets[index + 1] - 1]


def search_labels(segments: Iterable[LabelSegment], query: str) -> list[Literal]:
    """Return labels that contain every word of `query`, ignoring case and accents.

    Labels in which the query starts at a word boundary come first, and among equals the shorter ones.
    """
    if not (words := _normalize_text(query).split()[:_MAX_QUERY_WORDS]):
        return []
    encoded_words = [word.encode(errors="replace") for word in words]
    texts = {term: text.decode() for segment in segments for term, text in segment.find_matches(encoded_words).items()}
    phrase = re.compile(rf"\b{re.escape(' '.join(words))}")
    return parse_terms(sorted(texts, key=lambda term: (not phrase.search(texts[term]), len(texts[term]), texts[term])))


def open_label_segments(generation: Generation) -> list[LabelSegment]:
    """Map the segments of `generation` into memory, oldest first."""
    contents = (generation.map_index_file(LABEL_SEGMENT_FILE.format(number=number)) for number in count())
    return list(map(LabelSegment, takewhile(bool, contents)))


def iter_all_labels(generation: Generation) -> Iterator[Literal]:
    """Yield each distinct label by scanning the facts of `generation`."""
    patterns = " UNION ".join(f"{{ ?resource {predicate} ?label }}" for predicate in LABEL_PREDICATES)
    solutions = generation.run_select(f"SELECT DISTINCT ?label {{ {patterns} }}")
    return (label for solution in solutions if type(label := solution[0]) is Literal)


def rebuild_index(transaction: Generation) -> None:
    """Replace all segments with the labels that the facts have."""
    _replace_segments(transaction, 0, iter_all_labels(transaction))


def apply_changes(transaction: Generation, added_labels: Collection[Literal]) -> None:
    """Add `added_labels` to the index."""
    segments, labels = open_label_segments(transaction), set(added_labels)
    while segments and segments[-1].label_count < min(_GROWTH_FACTOR * len(labels), _MAX_SEGMENT_LABELS):
        labels.update(segments.pop().read_labels())
    if labels:
        _replace_segments(transaction, len(segments), labels)


def _replace_segments(transaction: Generation, first_number: int, labels: Iterable[Literal]) -> None:
    for number in range(first_number, len(open_label_segments(transaction))):
        transaction.write_index_file(LABEL_SEGMENT_FILE.format(number=number), None)
    for number, batch in enumerate(batched(labels, _MAX_SEGMENT_LABELS, strict=False), first_number):
        transaction.write_index_file(LABEL_SEGMENT_FILE.format(number=number), LabelSegment.encode_labels(batch))


def _normalize_text(text: str) -> str:
    return _COMBINING_ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()
