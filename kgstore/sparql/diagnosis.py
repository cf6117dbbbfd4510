"""Explaining a SPARQL syntax error with its line, a caret and its cause.

Oxigraph reports the furthest character that it read, which is up to a keyword's length beyond the error, and a list of
grammar rules. Parsing again with wide gaps between the tokens identifies the token that it rejects. The cause is then
found by trying small edits, and reporting the first that Oxigraph accepts.
"""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from difflib import get_close_matches
from itertools import pairwise, takewhile
from typing import NamedTuple

from kgstore.errors import InputError
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.sparql.syntax import UNSPACED_FUNCTIONS, ParseFailure, Parser
from kgstore.sparql.tokenizer import (
    CLOSING_BRACKETS,
    FUNCTION_NAMES,
    KEYWORDS,
    get_symbol,
    match_brackets,
    tokenize_sparql,
)

_GAP = " " * 16  # longer than any keyword
_SEARCH_DISTANCE = 40  # the number of tokens before the rejected one in which a cause is sought
_MIN_PROGRESS = 40  # the number of characters by which an edit must postpone the error, if others remain
_EXCERPT_RADIUS = 100  # characters on each side of the caret
_FRESH_VARIABLE = "?kgstore_fresh"
_OPERATORS = frozenset({"=", "!=", "<", ">", "<=", ">=", "&&", "||", "+", "-", "*", "/", "!"})
_FOREIGN_OPERATORS = {"AND": "&&", "OR": "||", "NOT": "!", "&": "&&", "|": "||", "<>": "!=", "==": "="}
_BLOCK_START_PATTERN = re.compile(r"\{[ \t]*[\r\n#]")
_IRI_START_PATTERN = re.compile(r"<(?:[a-z]+:/|urn:|[^\n?$<>()]+>)")
_TYPOGRAPHIC_QUOTES = "\u2018\u2019\u201c\u201d\u201e\u00ab\u00bb"
# Oxigraph's wording of the rules that the grammar does not express, and the cause to report.
_RULE_CAUSES = {
    "SELECT * is not authorized": "SELECT * cannot be combined with GROUP BY or an aggregate; list the variables",
    "variable that is unbound": "a selected expression uses a variable that is neither in GROUP BY nor aggregated",
    "IRI parsing failed": "this is not a valid IRI",
}


class _Cause(NamedTuple):
    offset: int  # of the caret
    message: str


class _Repair(NamedTuple):
    """An edit that replaces the characters from `start` to `end` with `text`, and the cause that it would prove."""

    start: int
    end: int
    text: str
    message: str


def diagnose_syntax_error(sparql: str, base_iri: str | None, find_error: Parser) -> InputError:
    """Build the error for `sparql`, which `find_error` rejects or which uses an undeclared prefix."""
    failure = find_error(sparql, base_iri) or ParseFailure(len(sparql), "")
    if failure.offset is None:
        return InputError(f"SPARQL syntax error: {failure.message}")
    cause = _Diagnosis(sparql, base_iri, find_error, failure.offset, failure.message).find_cause()
    line_start = sparql.rfind("\n", 0, cause.offset) + 1
    before = sparql[max(line_start, cause.offset - _EXCERPT_RADIUS) : cause.offset]
    after = sparql[cause.offset : cause.offset + _EXCERPT_RADIUS].partition("\n")[0]
    location = f"line {sparql.count('\n', 0, line_start) + 1}, column {cause.offset - line_start + 1}"
    excerpt, indent = re.sub(r"\s", " ", before + after).rstrip(), " " * sum(map(_get_display_width, before))
    return InputError(f"SPARQL syntax error at {location}: {cause.message}\n  {excerpt}\n  {indent}^")


def _get_display_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


class _Diagnosis:
    """The search for the cause of the error that `find_error` reported at `offset` with `message`."""

    def __init__(self, sparql: str, base_iri: str | None, find_error: Parser, offset: int, message: str) -> None:
        self._sparql, self._base_iri, self._find_error = sparql, base_iri, find_error
        self._offset, self._message = offset, message
        self._tokens = list(tokenize_sparql(sparql))
        # These have an extra last item for the end of the text.
        self._symbols = [*map(get_symbol, self._tokens), ""]
        self._kinds = [*(token.lastgroup for token in self._tokens), None]
        self._starts = [*(token.start() for token in self._tokens), len(sparql)]
        self._closing_indices = match_brackets(self._tokens)
        self._index = self._find_rejected_token()

    def find_cause(self) -> _Cause:
        """Return the most specific cause that applies."""
        return (
            self._find_unknown_prefix()
            or self._find_invalid_token()
            or self._find_working_repair(self._iter_spelling_repairs())
            or self._find_unclosed_brace()
            or self._find_working_repair(self._iter_scope_repairs())
            or self._find_variable_in_data()
            or self._find_working_repair(self._iter_punctuation_repairs())
            or self._find_invalid_row()
            or self._describe_rejected_token()
        )

    def _find_rejected_token(self) -> int:
        last = bisect_right(self._starts, self._offset) - 1
        first = max(0, last - len(_GAP))
        padded_text, padded_starts = self._sparql[: self._starts[first]], []
        for start, end in pairwise([*self._starts[first : last + 2], len(self._sparql)]):
            padded_text += "" if padded_text[-8:].upper().endswith(UNSPACED_FUNCTIONS) else _GAP
            padded_starts.append(len(padded_text))
            padded_text += self._sparql[start:end]
        failure = self._find_error(padded_text, self._base_iri)
        if failure is None or failure.offset is None:
            return max(0, last)
        return first + max(0, bisect_right(padded_starts, failure.offset) - 1)

    def _find_unknown_prefix(self) -> _Cause | None:
        declared = set(PREFIXES)
        for index, symbol in enumerate(self._symbols[: self._index + 1]):
            if self._kinds[index] != "prefixed_name":
                continue
            prefix = symbol.partition(":")[0]
            if self._symbols[index - 1] == "PREFIX":
                declared.add(prefix)
            elif self._sparql.startswith("://", self._starts[index] + len(prefix)):
                message = "a full IRI must be enclosed in < and >"
                return None if self._symbols[index - 1] == "<" else _Cause(self._starts[index], message)
            elif prefix not in declared:
                matches = get_close_matches(prefix.lower(), declared, 1)
                hint = f"write '{matches[0]}:', or declare" if matches else "declare"
                return _Cause(self._starts[index], f"unknown prefix '{prefix}:'; {hint} it with PREFIX {prefix}: <IRI>")
        return None

    def _find_invalid_token(self) -> _Cause | None:
        symbol, start = self._symbols[self._index], self._starts[self._index]
        # A missing quote pairs the remaining ones wrongly, so the unpaired one can follow the rejected token.
        line_end = start + len(self._sparql[start:].partition("\n")[0])
        line = range(
            bisect_right(self._starts, self._sparql.rfind("\n", 0, start)), bisect_right(self._starts, line_end)
        )
        if quotes := [index for index in line if self._symbols[index] in ("'", '"')]:
            is_mispaired = quotes[0] > self._index and self._kinds[self._index - 1] == "string"
            return _Cause(
                self._starts[self._index - 1 if is_mispaired else quotes[0]], "this string has no closing quote"
            )
        if symbol and symbol in _TYPOGRAPHIC_QUOTES:
            return _Cause(start, f"{symbol} is a typographic quote; write \" or '")
        if self._kinds[self._index] == "string" and (escape := re.match(r"""(?:[^\\]|\\[tbnrf"'\\uU])*+\\""", symbol)):
            return _Cause(start + escape.end() - 1, "invalid escape sequence; a backslash in a string is written \\\\")
        for index in reversed(range(line.start, self._index + 1)):
            if self._symbols[index] == "<" and _IRI_START_PATTERN.match(self._sparql, self._starts[index]):
                return _Cause(self._starts[index], 'this IRI has no closing >, or contains a space or one of <"{}|^`')
        if symbol == "@prefix":
            return _Cause(start, "@prefix is Turtle; write PREFIX, with no '.' after the IRI")
        return None

    def _find_working_repair(self, repairs: Iterator[_Repair]) -> _Cause | None:
        """Return the cause of the first repair that removes all errors, or else of the first that postpones this."""
        partial_cause = None
        for start, end, text, message in repairs:
            failure = self._find_error(self._sparql[:start] + text + self._sparql[end:], self._base_iri)
            if failure is None:
                return _Cause(start, message)
            if (failure.offset or 0) - len(text) + end - start > self._offset + _MIN_PROGRESS:
                partial_cause = partial_cause or _Cause(start, message)
        return partial_cause

    def _replace_token(self, index: int, text: str, message: str) -> _Repair:
        return _Repair(self._starts[index], self._starts[index] + len(self._symbols[index]), f" {text} ", message)

    def _insert_text(self, text: str, message: str) -> _Repair:
        """Insert `text` directly after the last accepted token, which may be lines before the rejected one."""
        offset = self._tokens[self._index - 1].end() if self._index else self._starts[0]
        return _Repair(offset, offset, f" {text} ", message)

    def _iter_spelling_repairs(self) -> Iterator[_Repair]:
        index, start = self._index, self._starts[self._index]
        for first in (start, self._starts[index - 1]):
            for operator, replacement in _FOREIGN_OPERATORS.items():
                if self._sparql[first : first + len(operator)].upper() == operator:
                    message = f"'{operator}' is not an operator; write '{replacement}'"
                    if not operator.isalpha() or self._symbols[index].upper() == operator:
                        yield _Repair(first, first + len(operator), replacement, message)
        if self._kinds[index] not in ("word", "keyword"):
            return
        # The tokenizer splits a word that consists of keywords, such as "asin".
        while index and self._kinds[index - 1] == "keyword" and self._tokens[index - 1].end() == start:
            index -= 1
            start = self._starts[index]
        word = re.split(r"\W", self._sparql[start : start + _EXCERPT_RADIUS], maxsplit=1)[0]
        end = start + len(word)
        if word in KEYWORDS and word in self._symbols[index]:
            return
        if word == "A":
            yield _Repair(start, end, "a", "'a', for rdf:type, must be written in lower case")
        matches = get_close_matches(word.upper(), KEYWORDS | FUNCTION_NAMES, 5, 0.6 if len(word) > 3 else 0.8)
        for keyword in matches if word.upper() not in matches else ():
            yield _Repair(start, end, keyword, f"unknown keyword '{word}'; did you mean {keyword}?")
        if self._symbols[self._index - 1] == "/":
            yield _Repair(start, end, f"<x:{word}>", f"'{word}' needs a prefix; '/' cannot be part of a prefixed name")
        if self._symbols[self._index + 1] != "(":
            message = f"'{word}' is not a term; write ?{word} for a variable, \"{word}\" for a string, or add a prefix"
            yield _Repair(start, end, f"?{word}", message)

    def _find_unclosed_brace(self) -> _Cause | None:
        """If a `}` is missing, blame the first `{` whose block contains a line that is not indented beyond its own."""
        if self._symbols.count("{") <= self._symbols.count("}"):
            return None
        open_braces: list[tuple[int, int]] = []  # the offset of each, and the indentation of its line
        indentation, line_end, suspects = 0, -1, list[int]()
        for symbol, start in zip(self._symbols[: self._index + 1], self._starts, strict=False):
            if start > line_end and symbol:
                indentation = start - self._sparql.rfind("\n", 0, start) - 1
                line_end = self._sparql.find("\n", start) % (len(self._sparql) + 1)
                if open_braces and indentation + (symbol == "}") <= open_braces[-1][1]:
                    suspects.append(open_braces[-1][0])
            if symbol == "{":
                open_braces.append((start, indentation))
            elif symbol == "}" and open_braces:
                open_braces.pop()
        if not open_braces:
            return None
        # A block that starts within a line usually ends on it.
        inline_suspects = [offset for offset in suspects if not _BLOCK_START_PATTERN.match(self._sparql, offset)]
        return _Cause((inline_suspects or suspects or [open_braces[-1][0]])[0], "this '{' has no closing '}'")

    def _iter_punctuation_repairs(self) -> Iterator[_Repair]:
        index, symbols = self._index, self._symbols
        symbol, previous = symbols[index], symbols[index - 1]
        if previous in _OPERATORS:
            yield self._insert_text("?x", f"an operand is missing after '{previous}'")
        if symbol in _OPERATORS and previous in ("(", ",", "&&", "||"):
            yield self._replace_token(index, f"?x {symbol}", f"an operand is missing before '{symbol}'")
        for open_bracket, close_bracket in CLOSING_BRACKETS.items():
            if symbols.count(open_bracket) > symbols.count(close_bracket):
                yield self._insert_text(close_bracket, f"'{close_bracket}' is missing after '{previous}'")
            elif symbols.count(open_bracket) < symbols.count(close_bracket):
                yield self._insert_text(open_bracket, f"'{open_bracket}' is missing after '{previous}'")
                if open_bracket == "{":
                    yield from self._iter_block_start_repairs()
                if symbol == close_bracket:
                    yield self._replace_token(index, "", f"this '{close_bracket}' has no opening '{open_bracket}'")
        yield self._insert_text(".", f"'.' is missing after '{previous}'")
        yield self._insert_text(";", f"';' is missing after '{previous}'")
        for earlier in reversed(range(max(0, index - _SEARCH_DISTANCE), index)):
            if symbols[earlier] in (".", ";", ","):
                starts_with_variable = self._kinds[earlier + 1] == "variable"
                separator, role = (".", "subject") if starts_with_variable else (";", "predicate")
                message = f"write '{separator}' instead of '{symbols[earlier]}' before a new {role}"
                yield self._replace_token(earlier, separator, message)
                break
        if previous in ("GROUP", "ORDER", "INSERT", "DELETE"):
            yield self._insert_text("BY", f"BY is missing after {previous}")
        yield self._insert_text("AS", f"AS is missing before '{symbol}'")
        yield self._insert_text("GRAPH", f"GRAPH is missing after '{previous}'")
        yield self._insert_text(",", f"',' or an operator is missing after '{previous}'")
        yield self._insert_text("&&", f"an operator is missing after '{previous}'")
        if symbol in (".", ";", ","):
            yield self._insert_text("?x", f"a term is missing after '{previous}'")
            yield self._replace_token(index, "", f"unexpected '{symbol}'; remove it")
        yield self._insert_text("?x", f"a variable or a value is missing after '{previous}'")
        yield self._insert_text("?x ?x", f"a predicate and an object are missing after '{previous}'")
        yield self._insert_text(f"AS {_FRESH_VARIABLE}", "the expression needs a name: write (expression AS ?name)")
        yield self._insert_text("WHERE {}", "WHERE { ... } is missing; a block of constant triples needs DATA instead")

    def _iter_block_start_repairs(self) -> Iterator[_Repair]:
        """Yield a `{` for each WHERE or UNION that ends a line, since a `{` on the next may start an inner block."""
        for token, next_token in pairwise(self._tokens[: self._index]):
            if get_symbol(token) in ("WHERE", "UNION") and "\n" in self._sparql[token.end() : next_token.start()]:
                yield _Repair(token.end(), token.end(), " { ", f"'{{' is missing after '{token[0]}'")

    def _find_variable_in_data(self) -> _Cause | None:
        """Find a variable in INSERT DATA or DELETE DATA, or a blank node in what is to be deleted."""
        for first, last in self._closing_indices.items():
            keywords = self._symbols[max(0, first - 2) : first]
            for index in range(first, last) if first < self._index <= last + 1 else ():
                if "DATA" in keywords and self._kinds[index] == "variable":
                    return _Cause(self._starts[index], "DATA allows no variable; use a template and WHERE { ... }")
                if "DELETE" in keywords and (self._kinds[index] == "blank_node" or self._symbols[index] == "["):
                    return _Cause(self._starts[index], "DELETE allows no blank node; match it with a variable")
        return None

    def _iter_scope_repairs(self) -> Iterator[_Repair]:
        """Yield repairs for the rules on variables, which Oxigraph checks only at the end of a block or query."""
        is_select_clause = False
        for index, symbol in enumerate(self._symbols[: self._index]):
            if symbol in ("SELECT", "{"):
                is_select_clause = symbol == "SELECT"
            elif self._kinds[index] == "variable" and self._symbols[index - 1] == "AS":
                yield self._replace_token(index, _FRESH_VARIABLE, f"{symbol} is already bound; AS needs a new variable")
            elif self._kinds[index] == "variable" and is_select_clause:
                is_repeated = symbol in takewhile(lambda text: text not in "({", self._symbols[index + 1 : self._index])
                problem = "twice" if is_repeated else "but is neither in GROUP BY nor aggregated"
                yield self._replace_token(index, f"(1 AS {_FRESH_VARIABLE})", f"{symbol} is selected {problem}")

    def _find_invalid_row(self) -> _Cause | None:
        """Find a row of VALUES whose length differs from the number of variables."""
        for index, symbol in enumerate(self._symbols[: self._index]):
            if symbol == "VALUES" and self._symbols[index + 1] == "(" and index + 1 in self._closing_indices:
                row = self._closing_indices[index + 1] + 2
                variable_count = row - index - 4
                while row in self._closing_indices and self._symbols[row] == "(":
                    end = self._closing_indices[row]
                    suffix_length = 2 * self._symbols[row:end].count("^^") + self._kinds[row:end].count("language")
                    if (value_count := end - row - 1 - suffix_length) != variable_count:
                        message = f"each row of this VALUES needs {variable_count} values, got {value_count}"
                        return _Cause(self._starts[row], message)
                    row = end + 1
        return None

    def _describe_rejected_token(self) -> _Cause:
        index, symbols = self._index, self._symbols
        symbol, start = symbols[index], self._starts[index]
        end_offset = self._tokens[-1].end() if self._tokens else 0
        for wording, message in _RULE_CAUSES.items():
            if wording in self._message:
                return _Cause(min(start, end_offset), message)
        if not symbol:
            return _Cause(end_offset, "unexpected end of the text")
        enclosing = max((first for first, last in self._closing_indices.items() if first < index <= last), default=0)
        if symbol in (",", ")") and symbols[enclosing - 1] in FUNCTION_NAMES:
            return _Cause(start, f"too {'many' if symbol == ',' else 'few'} arguments for {symbols[enclosing - 1]}")
        if self._kinds[index] == "word":
            return _Cause(start, f"unknown {'function' if symbols[index + 1] == '(' else 'keyword'} '{symbol}'")
        if symbol in FUNCTION_NAMES and symbols[index + 1] == "(":
            return _Cause(start, f"{symbol}(...) must be inside FILTER (...), BIND (... AS ?name) or (... AS ?name)")
        if symbols[index - 1] in ("FILTER", "HAVING", "BIND"):
            return _Cause(start, f"the expression after {symbols[index - 1]} must be enclosed in parentheses")
        if not symbol.isprintable() and len(symbol) == 1:
            return _Cause(start, f"unexpected character U+{ord(symbol):04X}")
        return _Cause(start, f"unexpected '{self._tokens[index][0][:_EXCERPT_RADIUS]}'")
