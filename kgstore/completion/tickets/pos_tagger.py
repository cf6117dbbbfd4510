"""A rule-based part-of-speech tagger for English tickets, whose sentences often start with an imperative verb.

A word first gets a category from the grammar lexicon or from its suffix. Its neighbours then resolve an ambiguous
category. Stop words keep theirs: "determiner", "auxiliary", "function", or "cue" for a word that precedes a verb.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

NOUN, VERB, ADJECTIVE, ADVERB, NUMBER = "noun", "verb", "adjective", "adverb", "number"
_VERB_OR_NOUN, _PAST_VERB, _GERUND, _PLURAL_OR_VERB = "verb-or-noun", "past-verb", "gerund", "plural-or-verb"
_AMBIGUOUS_CATEGORIES = frozenset((_VERB_OR_NOUN, _PAST_VERB, _GERUND, _PLURAL_OR_VERB))
_SUFFIX_CATEGORIES = (
    (("ly",), ADVERB),
    (("able", "ible", "ful", "ous", "ive", "less", "ical"), ADJECTIVE),
    (("ise", "ize", "ify"), VERB),
    (("ed",), _PAST_VERB),
    (("ing",), _GERUND),
)


class PosTagger:
    """Tag words, using a `lexicon` of lower-case words and their categories."""

    def __init__(self, lexicon: Mapping[str, str]) -> None:
        verbs = ((word, category) for word, category in lexicon.items() if category in (VERB, _VERB_OR_NOUN))
        self._lexicon = {**dict(form for verb in verbs for form in _inflect_verb(*verb)), **lexicon}
        self._get_category = lru_cache(1 << 16)(self._find_category)

    def tag_words(self, words: Sequence[str], starts_sentence: Sequence[bool]) -> list[str]:
        """Return the part of speech of each of `words`. `starts_sentence` marks the first word of each sentence."""
        categories = list(map(self._get_category, words))
        tags = list(categories)
        for index in [index for index, category in enumerate(categories) if category in _AMBIGUOUS_CATEGORIES]:
            category, previous = categories[index], "" if starts_sentence[index] else tags[index - 1]
            following = categories[index + 1] if index + 1 < len(words) and not starts_sentence[index + 1] else ""
            if category == _PAST_VERB:
                tags[index] = ADJECTIVE if previous == "determiner" else VERB
            elif category == _GERUND:
                is_noun = previous in ("determiner", ADJECTIVE) or (previous == NOUN and not following)
                tags[index] = NOUN if is_noun else VERB
            elif previous == "cue":
                tags[index] = VERB
            elif previous in ("", ADVERB) and category == _VERB_OR_NOUN:  # an imperative, unless it is the subject
                is_subject = following in ("", "auxiliary", "cue", NUMBER, _PAST_VERB)
                tags[index] = NOUN if is_subject or words[index + 1].lower() in ("of", "for") else VERB
            else:
                takes_object = following == "determiner" and previous not in ("determiner", ADJECTIVE)
                tags[index] = VERB if takes_object else NOUN
        return tags

    def _find_category(self, word: str) -> str:
        """Return the category of `word` without its context."""
        folded = word.casefold()
        if folded in self._lexicon:
            return NOUN if word in ("IT", "US") else self._lexicon[folded]
        if not any(map(str.isalpha, word)):
            return NUMBER
        matches = (category for suffixes, category in _SUFFIX_CATEGORIES if folded.endswith(suffixes))
        return next(matches, NOUN) if len(folded) > 4 else NOUN


def _inflect_verb(verb: str, category: str) -> Iterator[tuple[str, str]]:
    """Yield the regular inflections of `verb` with their categories. Some are not English, which is harmless."""
    for root in (verb, verb[:-1] + "i") if verb.endswith("y") else (verb,):
        for suffix in ("s", "es"):
            yield root + suffix, VERB if category == VERB else _PLURAL_OR_VERB
        yield root.removesuffix("e") + "ed", _PAST_VERB
    yield verb.removesuffix("e") + "ing", _GERUND
