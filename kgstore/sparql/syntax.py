"""Parsing SPARQL with Oxigraph without executing it."""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from pyoxigraph import Literal, Store, Variable

from kgstore.errors import InputError
from kgstore.mapping.vocabulary import PREFIXES
from kgstore.sparql.functions import build_custom_aggregates
from kgstore.sparql.tokenizer import CLOSING_BRACKETS, get_symbol, tokenize_sparql

QUERY_KEYWORDS = ("SELECT", "CONSTRUCT", "ASK", "DESCRIBE")
UPDATE_KEYWORDS = ("INSERT", "DELETE", "WITH", "LOAD", "CLEAR", "DROP", "CREATE", "ADD", "COPY", "MOVE")
UNSPACED_FUNCTIONS = ("BNODE", "CONCAT", "COALESCE")  # Oxigraph rejects a space before their parenthesis
MAX_NESTING_DEPTH = 256  # Oxigraph's parser is recursive, and overflows the stack at about 1,000

# Each of these makes Oxigraph raise RuntimeError after it has parsed the text and before it executes any of it.
_FAILING_SUBSTITUTION = {Variable(f"absent{secrets.token_hex(8)}"): Literal("")}
_FAILING_OPERATION = " DROP GRAPH <urn:kgstore:absent> ; "

_WHITESPACE = r"(?:\s|#[^\r\n]*+)*+"  # including comments
DECLARATION_PATTERN = re.compile(
    rf"""(?:prefix{_WHITESPACE}[^\s:#<]*+:|base){_WHITESPACE}<[^>]*+>|version{_WHITESPACE}["'][\w.-]*+["']""",
    re.IGNORECASE | re.ASCII,
)
_PROLOGUE_PATTERN = re.compile(f"(?:{_WHITESPACE}(?:{DECLARATION_PATTERN.pattern}))*+", re.IGNORECASE | re.ASCII)
_UNSUPPORTED_SPELLING_PATTERN = re.compile(r"(?i:bnode|concat|coalesce)[\s#]|(?!true|false)(?i:true|false)")
_ERROR_POSITION_PATTERN = re.compile(r"error at (?P<line>\d+):(?P<column>\d+)")


class ParseFailure(NamedTuple):
    """A syntax error as Oxigraph reports it."""

    offset: int | None  # the furthest character that the parser read; None if the error has no position
    message: str


type Parser = Callable[[str, str | None], ParseFailure | None]  # takes the text and the base IRI


def find_query_error(sparql: str, base_iri: str | None) -> ParseFailure | None:
    """Parse `sparql` as a query, and return its syntax error, if it has one."""
    try:
        with suppress(RuntimeError):
            Store().query(
                sparql,
                base_iri=base_iri,
                prefixes=PREFIXES,
                substitutions=_FAILING_SUBSTITUTION,  # type: ignore[arg-type]
                custom_aggregate_functions=build_custom_aggregates(),
            )
    except SyntaxError as error:
        return _convert_error(sparql, error)
    return None


def find_update_error(sparql: str, base_iri: str | None, extra_declarations: str = "") -> ParseFailure | None:
    """Parse `sparql` as an update, with `extra_declarations` after its own, and return its syntax error, if any."""
    prologue, insertion = get_prologue(sparql), f" {extra_declarations}{_FAILING_OPERATION}"
    failing_update = prologue + insertion + sparql[len(prologue) :]
    try:
        with suppress(RuntimeError):
            Store().update(
                failing_update,
                base_iri=base_iri,
                prefixes=PREFIXES,
                custom_aggregate_functions=build_custom_aggregates(),
            )
    except SyntaxError as error:
        offset, message = _convert_error(failing_update, error)
        return ParseFailure(offset and max(min(offset, len(prologue)), offset - len(insertion)), message)
    return None


def get_prologue(sparql: str) -> str:
    """Return the start of `sparql` up to the end of its leading PREFIX, BASE and VERSION declarations."""
    return next(_PROLOGUE_PATTERN.finditer(sparql))[0]


def get_first_keyword(sparql: str) -> str:
    """Return the symbol that follows the prologue of `sparql`, or "" if there is none."""
    return next(map(get_symbol, tokenize_sparql(sparql[len(get_prologue(sparql)) :])), "")


def normalize_spelling(sparql: str) -> str:
    """Respell what the standard allows and Oxigraph rejects, `TRUE` and `CONCAT (`, without changing the length."""
    if not _UNSUPPORTED_SPELLING_PATTERN.search(sparql):
        return sparql
    parts, offset = [], 0
    for token, next_token in pairwise(tokenize_sparql(sparql)):
        if (symbol := get_symbol(token)) in ("TRUE", "FALSE"):
            parts += [sparql[offset : token.start()], symbol.lower()]
            offset = token.end()
        elif symbol in UNSPACED_FUNCTIONS and next_token[0] == "(":
            parts += [sparql[offset : token.end()], "(", sparql[token.end() : next_token.start()]]
            offset = next_token.end()
    return "".join(parts) + sparql[offset:]


def check_nesting_depth(sparql: str) -> None:
    """Raise `InputError` if the brackets of `sparql` are nested more than `MAX_NESTING_DEPTH` deep."""
    if sum(map(sparql.count, ("{", "(", "[", "<<"))) <= MAX_NESTING_DEPTH:
        return
    depth, closing_brackets = 0, set(CLOSING_BRACKETS.values())
    for token in tokenize_sparql(sparql):
        depth += (token[0] in CLOSING_BRACKETS) - (token[0] in closing_brackets)
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"The SPARQL text is nested too deeply: the limit is {MAX_NESTING_DEPTH} open brackets.")


def _convert_error(sparql: str, error: SyntaxError) -> ParseFailure:
    message = " ".join(str(error.msg).split())
    if not (position := _ERROR_POSITION_PATTERN.match(message)):
        return ParseFailure(None, message)
    line_start = len(sparql) - len(sparql.split("\n", int(position["line"]) - 1)[-1])
    return ParseFailure(line_start + int(position["column"]) - 1, message)
