"""Pseudonyms, and the replacement of pseudonymised names where they occur in other text.

A *name* is a short value of a pseudonymised column. It is remembered only as keyed hashes: one of its words, and one of
its first word, by which a search skips all other words cheaply.
"""

import hashlib
import hmac
import re
from collections.abc import Set
from functools import lru_cache

PSEUDONYM = re.compile(r"p-[0-9a-f]{16}")
_WORD = re.compile(r"[^\W_]+")
_MAX_NAME_WORDS = 6
_MIN_NAME_LENGTH = 3
_MAX_SEPARATOR_LENGTH = 2  # between the words of a name, as in "Lee, Ann"
_NON_NAMES = frozenset(("none", "null", "nan", "n a", "unknown", "unassigned", "anonymous", "true", "false"))
_CACHE_SIZE = 1 << 16


def compute_pseudonym(secret: bytes, text: str) -> str:
    """Return the pseudonym of `text` under the key `secret`, ignoring letter case and spacing."""
    return compute_exact_pseudonym(secret, " ".join(text.casefold().split()))


def compute_exact_pseudonym(secret: bytes, text: str) -> str:
    """Return a pseudonym that differs for any two values of `text`. A pseudonym is its own pseudonym."""
    if PSEUDONYM.fullmatch(text):
        return text
    return "p-" + hmac.new(secret, text.encode(), hashlib.sha256).hexdigest()[:16]


class NameMatcher:
    """Finds the names whose hashes, under the key `secret`, are among `hashes`.

    A name of several words matches in any letter case and with any separator. One word must match exactly, since the
    name "Mark" is also an ordinary word.
    """

    def __init__(self, secret: bytes, hashes: Set[str]) -> None:
        self._secret = secret
        self._hashes = hashes
        self._is_first_word = lru_cache(_CACHE_SIZE)(lambda word: self._hash_first_word(word) in hashes)

    def compute_hashes(self, name: str) -> tuple[str, ...]:
        """Return the hashes by which `name` is found, or none if it is too short or too long, or has no letter."""
        words = _WORD.findall(name)
        text = " ".join(words)
        if len(text) < _MIN_NAME_LENGTH or len(words) > _MAX_NAME_WORDS or text.casefold() in _NON_NAMES:
            return ()
        if PSEUDONYM.fullmatch(name) or not any(map(str.isalpha, text)):
            return ()
        return self._hash_first_word(words[0]), self._hash_words(words)

    def replace_names(self, text: str, min_word_count: int = 1) -> str:
        """Replace each name of at least `min_word_count` words in `text` with its pseudonym."""
        if not self._hashes or not any(map(self._is_first_word, _WORD.findall(text))):
            return text
        words, parts, offset = list(_WORD.finditer(text)), [], 0
        for index, word in enumerate(words):
            if word.start() >= offset and self._is_first_word(word[0]):
                name_words = self._match_longest_name(words[index : index + _MAX_NAME_WORDS])
                if len(name_words) >= min_word_count:
                    parts.append(text[offset : word.start()])
                    offset = name_words[-1].end()
                    parts.append(compute_pseudonym(self._secret, text[word.start() : offset]))
        return "".join(parts) + text[offset:]

    def _match_longest_name(self, words: list[re.Match[str]]) -> list[re.Match[str]]:
        """Return the longest prefix of `words` that is a name."""
        gaps = (i for i in range(1, len(words)) if words[i].start() - words[i - 1].end() > _MAX_SEPARATOR_LENGTH)
        words = words[: next(gaps, len(words))]
        while words and self._hash_words([word[0] for word in words]) not in self._hashes:
            words.pop()
        return words

    def _hash_first_word(self, word: str) -> str:
        return self._hash_text(f"^{word.casefold()}")

    def _hash_words(self, words: list[str]) -> str:
        return self._hash_text(words[0] if len(words) == 1 else " ".join(words).casefold())

    def _hash_text(self, text: str) -> str:
        return hashlib.blake2b(text.encode(), key=self._secret, digest_size=8).hexdigest()
