"""A SPARQL tokenizer. Its patterns are the terminals of the SPARQL 1.2 grammar. Oxigraph validates the text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

type Token = re.Match[str]

KEYWORDS = frozenset(
    """ADD ALL AS ASC ASK BASE BIND BY CLEAR CONSTRUCT COPY CREATE DATA DEFAULT DELETE DESC DESCRIBE DISTINCT DROP
    EXISTS FILTER FROM GRAPH GROUP HAVING IN INSERT INTO LATERAL LIMIT LOAD MINUS MOVE NAMED NOT OFFSET OPTIONAL ORDER
    PREFIX REDUCED SELECT SEPARATOR SERVICE SILENT TO UNDEF UNION USING VALUES VERSION WHERE WITH""".split()  # noqa: SIM905
)
FUNCTION_NAMES = frozenset(
    """ABS ADJUST AVG BNODE BOUND CEIL COALESCE CONCAT CONTAINS COUNT DATATYPE DAY ENCODE_FOR_URI FLOOR GROUP_CONCAT
    HASLANG HASLANGDIR HOURS IF IRI ISBLANK ISIRI ISLITERAL ISNUMERIC ISTRIPLE ISURI LANG LANGDIR LANGMATCHES LCASE MAX
    MD5 MIN MINUTES MONTH NOW OBJECT PREDICATE RAND REGEX REPLACE ROUND SAMETERM SAMPLE SECONDS SHA1 SHA256 SHA384
    SHA512 STR STRAFTER STRBEFORE STRDT STRENDS STRLANG STRLANGDIR STRLEN STRSTARTS STRUUID SUBJECT SUBSTR SUM TIMEZONE
    TRIPLE TZ UCASE URI UUID YEAR""".split()  # noqa: SIM905
)
CLOSING_BRACKETS = {"{": "}", "(": ")", "[": "]", "<<": ">>", "<<(": ")>>", "{|": "|}"}  # by opening bracket

_PN_CHARS_BASE = (
    r"A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02ff\u0370-\u037d\u037f-\u1fff\u200c-\u200d\u2070-\u218f\u2c00-\u2fef"
    r"\u3001-\ud7ff\uf900-\ufdcf\ufdf0-\ufffd\U00010000-\U000effff"
)
_NON_INITIAL_CHARS = r"\u00b7\u0300-\u036f\u203f-\u2040"
_VARNAME_CHARS = f"{_PN_CHARS_BASE}_0-9{_NON_INITIAL_CHARS}"
_PLX = r"%[0-9A-Fa-f]{2}|\\[_~.\-!$&'()*+,;=/?\#@%]"
_COMPARISON_PATTERN = re.compile("<=?")


@cache
def _compile_token_pattern() -> re.Pattern[str]:
    keyword = "(?ai:{})".format("|".join(sorted(KEYWORDS | FUNCTION_NAMES | {"TRUE", "FALSE"}, key=len, reverse=True)))
    name_tail = rf"(?:\.*+[{_VARNAME_CHARS}-]++)*+"
    return re.compile(
        rf"""(?![ \t\r\n]) (?:(?P<comment>\#[^\r\n]*+)
        | (?P<string>\"\"\"(?:[^"\\]++|\\.|"(?!""))*+\"\"\" | '''(?:[^'\\]++|\\.|'(?!''))*+'''
            | "(?:[^"\\\r\n]++|\\.)*+" | '(?:[^'\\\r\n]++|\\.)*+')
        | (?P<iri><[^<>"{{}}|^`\x00-\x20]*+>)
        | (?P<variable>[?$](?![{_NON_INITIAL_CHARS}])[{_VARNAME_CHARS}]++)
        | (?P<number>[+-]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)[eE][+-]?[0-9]++ | [0-9]*+\.[0-9]++ | [0-9]++))
        | (?P<blank_node>_:(?![.{_NON_INITIAL_CHARS}-]){name_tail})
        | (?P<prefixed_name>(?![_.{_NON_INITIAL_CHARS}-]){name_tail}:
            (?:(?![.{_NON_INITIAL_CHARS}-])(?:\.*+(?:[{_VARNAME_CHARS}:-]++|{_PLX}))*+)?)
        | (?P<language>@[A-Za-z]++(?:--?[A-Za-z0-9]++)*+)
        | (?P<keyword>{keyword}(?={keyword}{{0,3}}(?![A-Za-z_])) | a(?!\w))  # Oxigraph needs no space between keywords
        | (?P<word>\w++)
        | <<\( | \)>> | << | >> | \{{\| | \|\}} | \^\^ | && | \|\| | [<>!]= | .)""",
        re.VERBOSE | re.DOTALL,
    )


@dataclass(slots=True)
class _Scope:
    """The content of a pair of brackets, or of the whole text."""

    is_expression: bool = False
    has_select: bool = False  # from SELECT to the end of its scope, parentheses enclose expressions


def tokenize_sparql(sparql: str) -> Iterator[Token]:
    """Yield the tokens of `sparql`, without comments.

    `token[0]` is a token's text. `token.lastgroup` is "string", "iri", "prefixed_name", "blank_node", "variable",
    "number", "language", "keyword", "word" (which is never valid), or None for punctuation. As in Oxigraph, a `<` after
    an operand is a comparison, even where it could start an IRI: `?a<STR(?b>1)`.
    """
    match_token, offset = _compile_token_pattern().search, 0
    scopes, closing_brackets = [_Scope(has_select=True)], set(CLOSING_BRACKETS.values())
    previous_texts, follows_operand = ("", ""), False
    while token := match_token(sparql, offset):
        if follows_operand and scopes[-1].is_expression:
            token = _COMPARISON_PATTERN.match(sparql, token.start()) or token
        kind, text, offset = token.lastgroup, token[0], token.end()
        if kind == "comment":
            continue
        yield token
        if kind == "keyword":
            text = text.upper()
            scopes[-1].has_select |= text == "SELECT"
        elif text in CLOSING_BRACKETS:
            is_constraint = previous_texts[1] == "BIND" or "FILTER" in previous_texts
            scopes.append(_Scope(text == "(" and (is_constraint or scopes[-1].is_expression or scopes[-1].has_select)))
        elif text in closing_brackets and len(scopes) > 1:
            scopes.pop()
        follows_operand = text in closing_brackets or text in ("TRUE", "FALSE") or kind not in (None, "keyword")
        previous_texts = (previous_texts[1], text)


def get_symbol(token: Token) -> str:
    """Return the text of `token`, in upper case if it is a keyword."""
    return token[0].upper() if token.lastgroup == "keyword" else token[0]


def match_brackets(tokens: list[Token]) -> dict[int, int]:
    """Map the index of each opening bracket in `tokens` to that of its closing bracket. Omit unclosed ones."""
    closing_indices, open_indices = {}, list[int]()
    for index, token in enumerate(tokens):
        if token[0] in CLOSING_BRACKETS:
            open_indices.append(index)
        elif open_indices and token[0] == CLOSING_BRACKETS[tokens[open_indices[-1]][0]]:
            closing_indices[open_indices.pop()] = index
    return closing_indices
