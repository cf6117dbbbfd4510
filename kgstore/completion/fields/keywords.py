"""Mapping the contributions of hashed features back to the words of a text, so that evidence can quote them."""

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from pyoxigraph import Literal, NamedNode

from kgstore.completion.fields.text import stem_word, tokenize_words
from kgstore.completion.fields.tfidf import Channel, FeatureCounts, count_features
from kgstore.mapping.ontology import load_ontology_triples
from kgstore.mapping.vocabulary import KG
from kgstore.ml.arrays import find_sorted

STOP_WORD_CATEGORIES = ("function", "determiner", "cue", "auxiliary")  # of the ontology's grammar lexicon

_MAX_CANDIDATE_WORDS = 500
_MAX_KEYWORDS = 5
_MAX_KEYWORD_LENGTH = 60
_MIN_RELATIVE_CONTRIBUTION = 1 / 8  # of a keyword, relative to the first one


def extract_content_words(text: str) -> list[str]:
    """Return the words of `text` that are not English stop words."""
    return [word for word in tokenize_words(text) if word.lower() not in _load_stop_words()]


def find_keywords(text: str, keys: np.ndarray, contributions: np.ndarray) -> list[str]:
    """Return up to five words of `text` whose features contribute most to a score, largest first.

    `keys` are sorted feature keys, and `contributions` has what each adds to the score.
    """
    if not len(keys):
        return []
    words, features = _count_word_features(text)
    indices, is_found = find_sorted(keys, features.keys)
    totals = np.bincount(features.rows, contributions[indices] * is_found, len(words))
    top_indices = np.argsort(-totals, kind="stable")[:_MAX_KEYWORDS].tolist()
    return [
        words[index][:_MAX_KEYWORD_LENGTH]
        for index in top_indices
        if totals[index] > max(0, totals[top_indices[0]] * _MIN_RELATIVE_CONTRIBUTION)
    ]


def build_word_details(words: Iterable[str]) -> tuple[tuple[NamedNode, Literal], ...]:
    """Build a `kg:matchedWord` statement of `Evidence.details` for each of `words`."""
    return tuple((KG.matchedWord, Literal(word)) for word in words)


@lru_cache(4)  # the evidence of all predictions for one text shares the result
def _count_word_features(text: str) -> tuple[list[str], FeatureCounts]:
    """Return the first content word of `text` for each stem, and the features of each such word as a row."""
    words_by_stem: dict[str, str] = {}
    for word in extract_content_words(text):
        words_by_stem.setdefault(stem_word(word), word)
    words = list(words_by_stem.values())[:_MAX_CANDIDATE_WORDS]
    # Each word is both head and body, so that it gets every feature that it could have in the text.
    (features,) = count_features([f"{word}\n{word}" for word in words], [Channel.BODY_NGRAMS])
    return words, features


@cache
def _load_stop_words() -> frozenset[str]:
    triples, categories = load_ontology_triples("triage-grammar"), set(map(Literal, STOP_WORD_CATEGORIES))
    word_lists = {subject for subject, predicate, value in triples if predicate == KG.category and value in categories}
    return frozenset(
        value.value for subject, predicate, value in triples if predicate == KG.word and subject in word_lists
    )
