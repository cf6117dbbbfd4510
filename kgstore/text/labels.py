"""Normalisation of labels.

A *label* is the name of a process step, a template or a connector. Two names are the same label if they have the same
*label key*, which ignores case, spacing, Unicode compatibility forms, and punctuation that is not part of a number.
"""

import re
import unicodedata
from functools import lru_cache

_SIGNIFICANT_SYMBOLS = "<>=≤≥+#"  # these distinguish labels, as in "Amount > 100" and "Amount < 100"
_MINUS_SIGNS = str.maketrans("\u2010\u2011\u2012\u2013\u2014\u2212", "------")
# Characters that are no part of a word, and still change what a label means.
_SIGN_PATTERN = re.compile(
    r"""(
        (?<=\d) (?:[^\w<>=≤≥+\#]|_)++ (?=\d)     # between digits: "1.5", "1-5" and "1 5" are not "15"
        | (?<![\w.)-]) (?:-\.?|\.) (?=\d)        # the start of "-5" and ".5"
        | (?:(?<=\b\w)|(?<=\b\w\w)|(?<=\b\w\w\w)) -$  # a grade, such as "AA-"
        | !(?==) | [≠±¬×÷%‰$¢£¥₠-₿]
    )""",
    re.VERBOSE,
)
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x1f\x7f\ufffe\uffff]")  # not allowed in XML query results

# Matches, without spaces and punctuation, the default names that modelling tools give to a new step.
_PLACEHOLDER_PATTERN = re.compile(
    r"(new|neue[rs]?|untitled|unnamed)?"
    r"(task|activity|subprocess|aufgabe|aktivität|tâche|activité|tarea|actividad|tarefa|atividade|attività|taak|задача)"
    r"#?\d*|untitled\d*|unnamed\d*|unbenannt\d*|tbd|todo"
)


class _SeparatorTable(dict[int, int]):
    """A `str.translate` table that maps all but letters, marks, digits and `_SIGNIFICANT_SYMBOLS` to a space."""

    def __missing__(self, code_point: int) -> int:
        is_significant = unicodedata.category(chr(code_point))[0] in "LMN" or chr(code_point) in _SIGNIFICANT_SYMBOLS
        return self.setdefault(code_point, code_point if is_significant else ord(" "))


_SEPARATOR_TABLE = _SeparatorTable()


@lru_cache(maxsize=1 << 16)
def compute_label_key(name: str) -> str:
    """Return the normal form of `name`, which all spellings of one label share.

    >>> compute_label_key("Check  Stock!"), compute_label_key("check-stock")
    ('checkstock', 'checkstock')
    >>> compute_label_key("Step 1.1"), compute_label_key("Set -5"), compute_label_key("Set-5")
    ('step1.1', 'set-5', 'set5')
    """
    parts = _SIGN_PATTERN.split(_fold_text(name).translate(_MINUS_SIGNS).strip())
    parts[::2] = ["".join(text.translate(_SEPARATOR_TABLE).split()) for text in parts[::2]]
    parts[1::2] = ["".join(sign.split()) or "_" for sign in parts[1::2]]
    return "".join(parts)


def tokenize_label(name: str) -> list[str]:
    """Split `name` into case-folded, NFKC-normalised words, dropping punctuation."""
    return _fold_text(name).translate(_SEPARATOR_TABLE).split()


def is_label(name: str | None) -> bool:
    """Return whether `name` is a real label: it has a word, and is not a placeholder such as "Task 1"."""
    text = "".join(tokenize_label(name or ""))
    return bool(text) and not _PLACEHOLDER_PATTERN.fullmatch(text)


def normalize_whitespace(name: str | None) -> str | None:
    """Collapse each run of whitespace and control characters in `name` to a space. Return None if nothing remains."""
    return " ".join(_UNPRINTABLE_PATTERN.sub(" ", name or "").split()) or None


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
