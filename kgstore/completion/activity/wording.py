"""Comparing two labels word by word: whether one rewords the other, or says something else.

Character n-grams cannot tell "Activate" from "Deactivate". So the words of two labels are aligned, and the remaining
ones decide. The repository supplies the weight of each word, its usual spelling, and the *contrasts*: the words that
are the only difference between two steps of one model, which therefore distinguish steps in any language.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import cache, lru_cache
from itertools import combinations, product, takewhile
from math import log
from operator import eq
from statistics import fmean
from typing import NamedTuple

from kgstore.completion.activity.ngrams import split_words
from kgstore.completion.activity.repository_statistics import RepositoryStatistics
from kgstore.text.messages import quote_name

# The range of a wording's score for each kind of difference. Within it, the score rises with the shared words' weight.
_ADDITION_SCORES, _REPLACEMENT_SCORES, _OPPOSITE_SCORES = (0.3, 1.0), (0.1, 0.45), (0.01, 0.08)
_VARIANT_WEIGHT = 0.85  # of a word that is inflected or respelled, relative to an equal one
_MIN_VARIANT_RATIO = 0.8
_MAX_AFFIX_LENGTH = 3
_MIN_INSERTION_CONTRAST_SHARE = 0.25  # of the families that use a word, those where it alone distinguishes two steps
_MIN_SPELLING_RATIO = 4  # how many times more labels use a word than its misspelling

# Model-written, for repositories that are too small to show their own contrasts. `split_words` turns n't into t.
_NEGATION = re.compile(
    r"no|not|t|cannot|never|non|without|nicht|kein(e[nmrs]?)?|ohne|pas|sans|aucune?|sin|não|nao|sem|senza|niet|geen"
    r"|zonder|ikke|inte|ej|nie|не|нет|без|undo|(cancel|reject|revok|fail|declin|storn)\w*"
)
_NEGATION_CHARACTER = re.compile("[不未非无無没]")
_OPPOSITE_SUFFIXES = tuple(map(frozenset, (("in", "out"), ("on", "off"), ("up", "down"), ("ful", "less"))))
_OPPOSITE_PREFIXES = tuple(
    frozenset(pair.split("/")) for pair in ("on/off", "min/max", "pre/post", "an/ab", "auf/ab", "auf/aus")
)
_NEUTRAL_PREFIXES = ("ge", "be", "er", "ver")
_NEGATING_SUFFIXES = ("less", "los", "frei", "free", "off", "out")
_NEGATING_PREFIXES = ("anti", "counter", "nicht", "under", "over", "down", "rück", "zurück", "gegen")
# Wrongly decoded text, markup, and words that were broken to fit a shape.
_ENCODING_ERROR = re.compile(r"[ÃÂ][^\x00-\x7f]|â€|\ufffd|\w\?+\w|&#?\w+;|</?\w+/?>|\\n|[^\W\d]- +[a-zäöü]")


class WordingComparison(NamedTuple):
    """How two labels differ. `score` is in (0, 1], and `description` is a sentence."""

    score: float
    description: str


class Lexicon:
    """The words of the labels in `statistics`, with their frequencies and contrasts."""

    def __init__(self, statistics: RepositoryStatistics) -> None:
        self._words = {name: split_words(name) for name in statistics.label_names}
        self._label_counts = Counter(word for words in self._words.values() for word in set(words))
        self._trigram_counts = Counter(trigram for word in self._label_counts for trigram in _list_trigrams(word))
        self._max_counts_by_deletion: Counter[str] = Counter()
        for word, count in self._label_counts.items():
            for key in _list_deletions(word) if count >= _MIN_SPELLING_RATIO else ():
                self._max_counts_by_deletion[key] = max(self._max_counts_by_deletion[key], count)
        self._contrasts = self._find_contrasts(statistics)
        self.is_garbled = cache(self._detect_garbled_label)

    def compare_labels(self, name: str, other_name: str) -> WordingComparison:
        """Score how likely the wording of `name` and `other_name` is to mean the same."""
        words, other_words = self._words[name], self._words[other_name]
        extra, other_extra = [w for w in words if w not in other_words], [w for w in other_words if w not in words]
        opposition = self._describe_opposition(words, other_words, extra, other_extra)
        shared_weight = 2 * self._sum_weights(word for word in words if word in other_words)
        for word, other_word in product(tuple(extra), tuple(other_extra)):
            if word in extra and other_word in other_extra and _are_variants(word, other_word):
                extra.remove(word)
                other_extra.remove(other_word)
                shared_weight += _VARIANT_WEIGHT * self._sum_weights((word, other_word))
        coverage = min(1.0, shared_weight / max(self._sum_weights((*words, *other_words)), 1e-9))
        is_single_word = len(extra) <= 1 and len(other_extra) <= 1
        if not opposition and is_single_word and frozenset(("".join(extra), "".join(other_extra))) in self._contrasts:
            contrast = _quote_words([*extra, *other_extra], " / ")
            opposition = f"a stored model has two steps that differ only in {contrast}"
        if opposition:
            (low, high), description = _OPPOSITE_SCORES, f"They probably mean different things: {opposition}."
        elif extra and other_extra:
            low, high = _REPLACEMENT_SCORES
            description = f"One says {_quote_words(extra)} where the other says {_quote_words(other_extra)}."
        elif extra or other_extra:
            (low, high), description = _ADDITION_SCORES, f"One adds {_quote_words(extra or other_extra)}."
        else:
            (low, high), description = _ADDITION_SCORES, "They differ only in spelling, inflection or word order."
        return WordingComparison(low + (high - low) * coverage, description)

    def compute_plausibility(self, name: str) -> tuple[int, float]:
        """Return a sort key that is higher for a more usual spelling: by the rarest word, then by its trigrams."""
        word = min(self._words[name], key=self._label_counts.__getitem__, default="")
        return self._label_counts[word], fmean(log(self._trigram_counts[key] or 1) for key in _list_trigrams(word))

    def _detect_garbled_label(self, name: str) -> bool:
        """Return whether `name` has an encoding error, or a word that is one edit away from a far more common one."""
        return bool(_ENCODING_ERROR.search(name)) or any(
            self._max_counts_by_deletion[key] >= _MIN_SPELLING_RATIO * self._label_counts[word]
            for word in self._words[name]
            for key in _list_deletions(word)
        )

    def _sum_weights(self, words: Iterable[str]) -> float:
        """Sum the IDF of `words`. Short ones, which are mostly function words, weigh less."""
        label_count = len(self._words)
        return sum(log(1 + label_count / self._label_counts[word]) * min(len(word), 5) ** 2 for word in words)

    def _describe_opposition(
        self, words: Sequence[str], other_words: Sequence[str], extra: Sequence[str], other_extra: Sequence[str]
    ) -> str | None:
        """Return why two labels are opposites, or None. `extra` and `other_extra` are their unshared words."""
        if _is_negated(words) != _is_negated(other_words):
            return "only one is negated"
        for word, other_word in product(extra, other_extra):
            if _are_opposites(word, other_word):
                return f"{quote_name(word)} and {quote_name(other_word)} look like opposites"
        if len(words) == len(other_words) and not extra and not other_extra:
            swapped = [index for index, word in enumerate(words) if word != other_words[index]]
            if len(words) > 3 and len(swapped) == 2 and swapped[1] - swapped[0] > 1 and swapped[0] > 0:
                return f"{quote_name(words[swapped[0]])} and {quote_name(words[swapped[1]])} are swapped"
        return None

    def _find_contrasts(self, statistics: RepositoryStatistics) -> set[frozenset[str]]:
        """Return the pairs of words that alone distinguish two steps of a model. An inserted word is paired with ""."""
        pair_families, word_families = defaultdict(set), defaultdict(set)
        for graph, family in zip(statistics.graphs, statistics.families, strict=True):
            words_by_context = defaultdict[frozenset[str], set[str]](set)
            for words in (frozenset(self._words[name]) for name in graph.names if name is not None):
                words_by_context[words].add("")
                for word in words:
                    word_families[word].add(family)
                    words_by_context[words - {word}].add(word)
            for context, alternatives in words_by_context.items():
                for pair in combinations(alternatives, 2) if context and len(alternatives) <= 20 else ():
                    pair_families[frozenset(pair)].add(family)
        return {
            pair
            for pair, families in pair_families.items()
            if "" not in pair or len(families) >= max(2, _MIN_INSERTION_CONTRAST_SHARE * len(word_families[max(pair)]))
        }


def _quote_words(words: Sequence[str], separator: str = " ") -> str:
    return quote_name(separator.join(words))


def _list_trigrams(word: str) -> list[str]:
    return [f"  {word} "[start : start + 3] for start in range(len(word) + 1)]


def _list_deletions(word: str) -> list[str]:
    """Return `word` and its copies without one inner letter. Two words that share one are about one edit apart.

    The first letter and the last two stay, since a change there is usually another word or an inflection.
    """
    return [word, *(word[:index] + word[index + 1 :] for index in range(1, len(word) - 2))] if len(word) > 4 else []


def _count_common_prefix(word: str, other_word: str) -> int:
    return sum(takewhile(bool, map(eq, word, other_word, strict=False)))


def _is_negated(words: Sequence[str]) -> bool:
    return any(_NEGATION.fullmatch(word) or _NEGATION_CHARACTER.search(word) for word in words)


@lru_cache(maxsize=1 << 14)
def _are_opposites(word: str, other_word: str) -> bool:
    """Return whether two words share a stem under different affixes, as "load" and "unloaded" or "import", "export"."""
    match = SequenceMatcher(None, word, other_word).find_longest_match()
    prefixes = sorted((word[: match.a], other_word[: match.b]), key=len)
    suffixes = sorted((word[match.a + match.size :], other_word[match.b + match.size :]), key=len)
    if not prefixes[1]:
        stem_length = _count_common_prefix(word, other_word)
        endings = (frozenset((word[length:], other_word[length:])) for length in (stem_length, stem_length - 1))
        is_negated = not suffixes[0] and suffixes[1] in _NEGATING_SUFFIXES
        return stem_length >= 3 and (is_negated or any(ending in _OPPOSITE_SUFFIXES for ending in endings))
    if match.size < 4 or len(suffixes[1]) > _MAX_AFFIX_LENGTH or len(prefixes[1]) < 2:
        return False
    if prefixes[0][:1] == prefixes[1][:1] or sorted(prefixes[0]) == sorted(prefixes[1]):  # a typing error
        return frozenset(prefixes) in _OPPOSITE_PREFIXES
    if not prefixes[0] and prefixes[1] in _NEUTRAL_PREFIXES:
        return False
    return len(prefixes[1]) <= _MAX_AFFIX_LENGTH or prefixes[1] in _NEGATING_PREFIXES


@lru_cache(maxsize=1 << 14)
def _are_variants(word: str, other_word: str) -> bool:
    """Return whether two words are inflections or misspellings of each other."""
    stem_length, min_length = _count_common_prefix(word, other_word), min(len(word), len(other_word))
    if stem_length >= max(3, min_length - 1) or (stem_length >= 5 and min_length - stem_length <= _MAX_AFFIX_LENGTH):
        return max(len(word), len(other_word)) - stem_length <= 5
    is_transposed = min_length > 3 and sorted(word) == sorted(other_word)
    return is_transposed or (min_length > 3 and SequenceMatcher(None, word, other_word).ratio() >= _MIN_VARIANT_RATIO)
