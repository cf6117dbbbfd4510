"""The rule-based assessment of a ticket's text, after Revina and Rizun (2019).

The paper is "Multi-Criteria Knowledge-Based Recommender System for Decision Support in Complex Business Processes". It
derives three criteria from measures of the text, and the perceived complexity from those, by the tables in `rulebook`:

- Readability, from the counts of words (L), nouns (n), distinct nouns (unique_n), verbs (v), adjectives (adj) and
  adverbs (adv), and from the Zipf coefficient (b).
- Anticipated effort, from the fractions of positive, neutral and negative sentiment (pos, neut, neg).
- Cognition, from the fractions of routine, semi-cognitive and cognitive keywords (rout, semi, cog).
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple, TypedDict

from pyoxigraph import NamedNode

from kgstore.completion.fields.keywords import STOP_WORD_CATEGORIES
from kgstore.completion.fields.text import WORD_CHARACTER, stem_word
from kgstore.completion.tickets.pos_tagger import ADJECTIVE, ADVERB, NOUN, NUMBER, VERB, PosTagger
from kgstore.completion.tickets.rulebook import (
    CRITERION_MEASURES,
    CRITERION_VALUES,
    NAMESPACE,
    Rulebook,
    TableRow,
    build_complexity_table,
    build_criterion_table,
)

# A word, which may contain apostrophes, and separators between digits.
_TOKEN = re.compile(f"({WORD_CHARACTER}+(?:(?:'|(?<=\\d)[.,:](?=\\d)){WORD_CHARACTER}+)*)")
_SENTENCE_END = re.compile(r"[.!?:;\n]| - ")
_EMPHASIS_MARKS = tuple("!*=-#")
_NON_CONTENT_TAGS = frozenset((*STOP_WORD_CATEGORIES, NUMBER))


class Criteria(NamedTuple):
    """The values of the three criteria."""

    readability: str
    effort: str
    cognition: str

    @property
    def term(self) -> NamedNode:
        """The IRI of this combination of values."""
        return NamedNode(f"{NAMESPACE}criteria:{':'.join(self).replace(' ', '-')}")

    def to_dict(self) -> dict[str, str]:
        """Return the values, keyed by the criteria's names in the rulebook."""
        return dict(zip(CRITERION_VALUES, self, strict=True))


CRITERIA_COMBINATIONS = [Criteria(*values) for values in product(*CRITERION_VALUES.values())]


class LexiconMatch(NamedTuple):
    """A phrase of a lexicon that covers the tokens from `start` up to `end`."""

    lexicon: str
    category: str
    start: int
    end: int


class MatchRecord(TypedDict):
    """A lexicon match as JSON. `word` is the text from the character offset `start` up to `end`."""

    start: int
    end: int
    word: str
    lexicon: str
    category: str


class Assessment(NamedTuple):
    """The result of applying a rulebook to `text`."""

    text: str
    criteria: Criteria
    rows: tuple[TableRow, ...]  # the rows that gave the three criteria, and the one that gave the perceived complexity
    measures: tuple[float, ...]  # in the order of CRITERION_MEASURES
    matches: list[LexiconMatch]

    @property
    def perceived_complexity(self) -> str:
        """The complexity level that the criteria give."""
        return self.rows[-1].outcome

    def locate_matches(self) -> list[MatchRecord]:
        """Return the lexicon matches with their character offsets, in the order of the text."""
        spans = [token.span() for token in _TOKEN.finditer(_normalize_apostrophes(self.text))] if self.matches else []
        located = sorted((spans[match.start][0], spans[match.end - 1][1], match) for match in self.matches)
        return [
            {"start": start, "end": end, "word": self.text[start:end], "lexicon": lexicon, "category": category}
            for start, end, (lexicon, category, _, _) in located
        ]


def fit_zipf_coefficient(frequencies: Iterable[int]) -> float:
    """Fit frequency = a + b / rank by least squares to all `frequencies` but the lowest, and return b.

    >>> round(fit_zipf_coefficient([2] + [1] * 10), 3)
    1.022
    """
    ranked = sorted(frequencies, reverse=True)[:-1]
    if len(ranked) < 2 or ranked[0] == 1:
        return 0.0
    inverse_ranks, sum_of_squares = _compute_centred_inverse_ranks(len(ranked))
    return sum(map(float.__mul__, inverse_ranks, ranked, strict=True)) / sum_of_squares


@cache
def _compute_centred_inverse_ranks(count: int) -> tuple[list[float], float]:
    """Return 1 / rank minus its mean for the ranks from 1 to `count`, and the sum of the squares of those."""
    mean = sum(1 / rank for rank in range(1, count + 1)) / count
    centred = [1 / rank - mean for rank in range(1, count + 1)]
    return centred, sum(value * value for value in centred)


class _PhraseMatcher[Value]:
    """Find the phrases of `lexicon` in a text, comparing word stems."""

    def __init__(self, lexicon: Mapping[str, Value]) -> None:
        self._phrases_by_first_stem: dict[str, list[tuple[tuple[str, ...], Value]]] = {}
        entries = (
            (tuple(map(stem_word, _TOKEN.findall(_normalize_apostrophes(phrase)))), value)
            for phrase, value in lexicon.items()
        )
        for stems, value in sorted(entries, key=lambda entry: -len(entry[0])):
            if stems:
                self._phrases_by_first_stem.setdefault(stems[0], []).append((stems, value))

    def find_phrases(self, stems: tuple[str, ...]) -> list[tuple[int, int, Value]]:
        """Return the start, end and value of each leftmost-longest match in `stems`. Matches do not overlap."""
        matches, end, phrases = [], 0, self._phrases_by_first_stem
        for start in [index for index, stem in enumerate(stems) if stem in phrases]:
            for phrase, value in phrases[stems[start]] if start >= end else ():
                if stems[start : start + len(phrase)] == phrase:
                    end = start + len(phrase)
                    matches.append((start, end, value))
                    break
        return matches


class Assessor:
    """Apply `rulebook` to texts: `assess_text(text)` returns an `Assessment`.

    `complexity_rows` has the row of the complexity table that applies to each combination of criteria.
    """

    def __init__(self, rulebook: Rulebook) -> None:
        self._thresholds, lexicons = rulebook["thresholds"], rulebook["lexicons"]
        self._sentiment = _PhraseMatcher({phrase: float(value) for phrase, value in lexicons["sentiment"].items()})
        self._taxonomy = _PhraseMatcher({phrase: str(value) for phrase, value in lexicons["taxonomy"].items()})
        self._tagger = PosTagger({word: str(value) for word, value in lexicons["grammar"].items()})
        tables = {name: build_criterion_table(rulebook, name) for name in CRITERION_MEASURES}
        self._find_row = lru_cache(1 << 14)(
            lambda name, measures: tables[name].find_row(dict(zip(CRITERION_MEASURES[name], measures, strict=True)))
        )
        self.assess_text = lru_cache(1 << 10)(self._assess_text)  # triage assesses each ticket of a batch twice
        table = build_complexity_table(rulebook)
        self.complexity_rows = {criteria: table.find_row(criteria.to_dict()) for criteria in CRITERIA_COMBINATIONS}

    def _assess_text(self, text: str) -> Assessment:
        segments = _TOKEN.split(_normalize_apostrophes(text))
        words, separators = segments[1::2], segments[::2]  # separators[i] precedes words[i]
        stems = tuple(map(stem_word, words))
        matches: list[LexiconMatch] = []
        readability = self._measure_readability(words, separators, stems)
        effort = self._measure_effort(words, separators, stems, matches)
        cognition = self._measure_cognition(stems, matches)
        rows = list(map(self._find_row, CRITERION_MEASURES, (readability, effort, cognition), strict=True))
        criteria = Criteria(rows[0].outcome, rows[1].outcome, rows[2].outcome)
        measures = readability + effort + cognition
        return Assessment(text, criteria, (*rows, self.complexity_rows[criteria]), measures, matches)

    def _measure_readability(self, words: list[str], separators: list[str], stems: Sequence[str]) -> tuple[float, ...]:
        tags = self._tagger.tag_words(words, [True, *map(_is_sentence_end, separators[1:])])
        nouns = [
            stems[index]
            for index, tag in enumerate(tags)
            # Adjacent upper-case nouns count as one name, as "SAP XYZ" does in the paper's example.
            if tag == NOUN
            and not (
                words[index].isupper()
                and index
                and separators[index] == " "
                and tags[index - 1] == NOUN
                and words[index - 1].isupper()
            )
        ]
        content_stems = [stem for stem, tag in zip(stems, tags, strict=True) if tag not in _NON_CONTENT_TAGS]
        has_repetition = len(set(content_stems)) < len(content_stems)
        zipf_coefficient = fit_zipf_coefficient(Counter(content_stems).values()) if has_repetition else 0.0
        return len(words), len(nouns), len(set(nouns)), *map(tags.count, (VERB, ADJECTIVE, ADVERB)), zipf_coefficient

    def _measure_effort(
        self, words: list[str], separators: list[str], stems: tuple[str, ...], matches: list[LexiconMatch]
    ) -> tuple[float, ...]:
        """Return the fractions of positive, neutral and negative sentiment, and append to `matches`."""
        totals = [0.0, 0.0, 0.0]
        for start, end, valence in self._sentiment.find_phrases(stems):
            if _is_emphasised(words, separators, start, end):
                boost = self._thresholds["emphasis"]
                valence += boost if valence > 0 else -boost if valence < 0 else self._thresholds["neutral_emphasis"]
            polarity = 0 if valence > 0 else 2 if valence < 0 else 1
            totals[polarity] += 1 + abs(valence)
            matches.append(LexiconMatch("sentiment", ("positive", "neutral", "negative")[polarity], start, end))
        return _compute_fractions(totals)

    def _measure_cognition(self, stems: tuple[str, ...], matches: list[LexiconMatch]) -> tuple[float, ...]:
        """Return the fractions of routine, semi-cognitive and cognitive keywords, and append to `matches`."""
        totals = [0.0, 0.0, 0.0]
        for start, end, category in self._taxonomy.find_phrases(stems):
            totals[CRITERION_VALUES["cognition"].index(category)] += 1
            matches.append(LexiconMatch("taxonomy", category, start, end))
        return _compute_fractions(totals)


def _normalize_apostrophes(text: str) -> str:
    return text.replace("’", "'")


@lru_cache(1 << 10)
def _is_sentence_end(separator: str) -> bool:
    return bool(_SENTENCE_END.search(separator))


def _is_emphasised(words: list[str], separators: list[str], start: int, end: int) -> bool:
    """Return whether `words[start:end]` is upper case or touches an emphasis mark. A hyphen between words is none."""
    has_mark_before = separators[start].endswith(_EMPHASIS_MARKS) and (separators[start] != "-" or start == 0)
    has_mark_after = separators[end].startswith(_EMPHASIS_MARKS) and (separators[end] != "-" or end == len(words))
    return has_mark_before or has_mark_after or "".join(words[start:end]).isupper()


def _compute_fractions(totals: list[float]) -> tuple[float, ...]:
    grand_total = sum(totals) or 1
    return totals[0] / grand_total, totals[1] / grand_total, totals[2] / grand_total
