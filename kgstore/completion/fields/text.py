"""Cleaning, tokenization and stemming of a ticket's text, in any script."""

import html
import re
import unicodedata
from functools import lru_cache

from Stemmer import Stemmer

from kgstore.errors import InputError
from kgstore.readers.ticket import Ticket

NO_TEXT_MESSAGE = "The ticket has no text: give it a summary or a description."
MAX_TEXT_LENGTH = 4000  # in characters; the rest is usually a pasted log or an old thread, and is ignored
_MAX_MARKUP_LENGTH = 200_000

_HTML_MARKER = re.compile(r"<(?:html|body|br ?/?>|/(?:p|div|span|td|li|b|a)>)", re.IGNORECASE)
_HIDDEN_ELEMENT = re.compile(r"<(style|script|head)\b.*?(?:</\1>|\Z)|<!--.*?(?:-->|\Z)", re.IGNORECASE | re.DOTALL)
_LINE_BREAK_TAG = re.compile(r"<(?:br|/?(?:p|div|tr|td|li|h\d))\b[^<>]*>", re.IGNORECASE)
_TAG = re.compile(r"</?[a-z!][^<>]*(?:>|\Z)", re.IGNORECASE)

# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han. Character bigrams serve as words.
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED_SCRIPTS}]+")
# Unlike \w, it includes combining marks.
WORD_CHARACTER = f"[\\w\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff{_UNSPACED_SCRIPTS}]"
_WORD = re.compile(f"{WORD_CHARACTER}+")
_IDENTIFIER_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")

_stemmer = Stemmer("english", 0)


def clean_text(text: str) -> str:
    """Remove the markup of an HTML mail from `text`, normalize it to NFKC, and truncate it to `MAX_TEXT_LENGTH`."""
    text = text[:_MAX_MARKUP_LENGTH]
    if _HTML_MARKER.search(text):
        text = html.unescape(_TAG.sub("", _LINE_BREAK_TAG.sub("\n", _HIDDEN_ELEMENT.sub("", text))))
    return unicodedata.normalize("NFKC", text.strip()[:MAX_TEXT_LENGTH])[:MAX_TEXT_LENGTH]


def require_text(ticket: Ticket) -> str:
    """Return the cleaned text of `ticket`. Raise `InputError` if it is empty."""
    if not (text := clean_text(ticket.text)):
        raise InputError(NO_TEXT_MESSAGE)
    return text


def tokenize_words(text: str) -> list[str]:
    """Split `text` into words, keeping their case.

    >>> tokenize_words("VPN down: 网络不通")
    ['VPN', 'down', '网络', '络不', '不通']
    """
    return _WORD.findall(text if text.isascii() else _UNSPACED_RUN.sub(_split_into_bigrams, text))


@lru_cache(maxsize=1 << 16)
def stem_word(word: str) -> str:
    """Case-fold `word` and apply the English Snowball stemmer, which leaves other scripts unchanged."""
    return _stemmer.stemWord(word.casefold())


def extract_terms(word: str) -> list[str]:
    """Return the stem of `word`, and those of its parts if it is an identifier such as `BlockReader` or `job_2645`."""
    parts = _IDENTIFIER_PART.findall(word) if word.isascii() else []
    return [stem_word(word), *(map(stem_word, parts) if len(parts) > 1 else ())]


def _split_into_bigrams(run: re.Match[str]) -> str:
    return f" {' '.join(run[0][start : start + 2] for start in range(max(1, len(run[0]) - 1)))} "
