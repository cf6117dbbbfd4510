"""Reading what a query says about its dataset, and rewriting the parts that Oxigraph would evaluate differently."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from pyoxigraph import Literal, NamedNode, QuerySolutions, Store

from kgstore.mapping.vocabulary import PREFIXES, XSD
from kgstore.sparql.syntax import get_prologue
from kgstore.sparql.tokenizer import Token, get_symbol, match_brackets, tokenize_sparql
from kgstore.store.generation import Resource, Term, is_reserved_graph

REPLACEMENT_FUNCTION = NamedNode("urn:kgstore:sparql:replacement")  # implemented by `translate_replacement`

# A query without any of these has an empty outline, and is not tokenized.
_OUTLINE_PATTERN = re.compile(r"from|replace|entailed|graph\s*+[?$#]")
# A string that means the same as a replacement in XPath and in Oxigraph.
_PORTABLE_REPLACEMENT_PATTERN = re.compile(r"(?:[^$\\]|\$[0-9](?!\w))*+")
_REPLACEMENT_SYNTAX_PATTERN = re.compile(r"\\[\\$]|\$[0-9]+|\$\{\w+\}|[\\$]")
_REGEX_SYNTAX_PATTERN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]|(?P<group>\((?!\?)|\(\?P?<)", re.DOTALL)


class Insertion(NamedTuple):
    """`text` to insert before the character at `offset` of a query."""

    offset: int
    text: str


class GraphPattern(NamedTuple):
    """A `GRAPH ?variable { ... }` pattern between two character offsets."""

    start: int
    end: int
    variable: str
    has_subquery: bool


class QueryOutline(NamedTuple):
    """The parts of a query that select graphs or need rewriting. Patterns inside SERVICE are left out."""

    default_graphs: Sequence[NamedNode] = ()  # FROM
    named_graphs: Sequence[NamedNode] = ()  # FROM NAMED
    graph_patterns: Sequence[GraphPattern] = ()
    reserved_graphs: Sequence[NamedNode] = ()  # all that the query names
    reserved_values: Sequence[NamedNode] = ()  # those that it names as a value, as in VALUES, and not after GRAPH
    replacement_insertions: Sequence[Insertion] = ()  # the calls of `REPLACEMENT_FUNCTION`


@lru_cache(64)
def build_outline(sparql: str, base_iri: str) -> QueryOutline:
    """Build the outline of `sparql`. Raise `SyntaxError` for an invalid IRI or an undeclared prefix."""
    if not _OUTLINE_PATTERN.search(sparql.lower()):
        return QueryOutline()
    prologue = get_prologue(sparql)
    tokens = _remove_service_patterns([token for token in tokenize_sparql(sparql) if token.start() >= len(prologue)])
    symbols, closing_indices = [*map(get_symbol, tokens), ""], match_brackets(tokens)
    indices = [index for index, token in enumerate(tokens) if token.lastgroup in ("iri", "prefixed_name")]
    iris = resolve_iris(prologue, [symbols[index] for index in indices], base_iri)
    mentions = [(symbols[index - 1], iris[symbols[index]]) for index in indices]  # each with the preceding symbol
    return QueryOutline(
        default_graphs=[iri for keyword, iri in mentions if keyword == "FROM"],
        named_graphs=[iri for keyword, iri in mentions if keyword == "NAMED"],
        graph_patterns=[
            GraphPattern(
                tokens[start - 2].start(), tokens[end].end(), symbols[start - 1], "SELECT" in symbols[start:end]
            )
            for start, end in closing_indices.items()
            if symbols[start - 2] == "GRAPH" and tokens[start - 1].lastgroup == "variable"
        ],
        reserved_graphs=[iri for iri in iris.values() if is_reserved_graph(iri)],
        reserved_values=[iri for keyword, iri in mentions if keyword != "GRAPH" and is_reserved_graph(iri)],
        replacement_insertions=[
            insertion
            for start in closing_indices
            if symbols[start - 1] == "REPLACE"
            for insertion in _wrap_replacement(_split_arguments(tokens, start, closing_indices))
        ],
    )


def resolve_iris(prologue: str, names: Sequence[str], base_iri: str | None) -> dict[str, NamedNode]:
    """Resolve `names`, which are prefixed names and `<IRI>`s, with the declarations in `prologue`."""
    names = list(dict.fromkeys(names))
    query = f"{prologue} SELECT ?iri {{ VALUES ?iri {{ {' '.join(names)} }} }}"
    solutions = Store().query(query, base_iri=base_iri, prefixes=PREFIXES)
    assert isinstance(solutions, QuerySolutions)
    return {name: solution[0] for name, solution in zip(names, solutions, strict=True)}


def exclude_graphs(patterns: Sequence[GraphPattern], graphs: Sequence[Resource]) -> Iterator[Insertion]:
    """Yield the insertions that keep the variable of each of `patterns` from matching any of `graphs`."""
    for pattern in patterns:
        condition = " || ".join(f"sameTerm({pattern.variable}, {graph})" for graph in graphs)
        # Oxigraph leaves the variable unbound if the pattern is a subquery.
        condition = f"BOUND({pattern.variable}) && ({condition})" if pattern.has_subquery else condition
        yield Insertion(pattern.start, "{ ")
        yield Insertion(pattern.end, f" FILTER (!({condition})) }}")


def apply_insertions(sparql: str, insertions: Sequence[Insertion]) -> str:
    """Return `sparql` with `insertions`. Those at one offset are ordered by their text, so leading spaces first."""
    parts, offset = [], 0
    for insertion in sorted(insertions):
        parts += [sparql[offset : insertion.offset], insertion.text]
        offset = insertion.offset
    return "".join(parts) + sparql[offset:]


@lru_cache(1024)
def translate_replacement(replacement: Term, pattern: Term, flags: Term | None = None) -> Literal | None:
    """Translate the `replacement` of a REPLACE call from XPath's syntax to that of Rust's regex crate.

    Oxigraph passes it on unchanged, so `$1_` would name a group and `\\$` would not be an escape. Returns None, which
    makes the call an error, for a `$` or backslash that XPath forbids. `${name}`, Oxigraph's extension, is preserved.
    """
    if not (isinstance(replacement, Literal) and replacement.datatype == XSD.string):
        return None
    if flags is not None and "q" in flags.value:
        return Literal(replacement.value.replace("$", "$$"))
    if {"$", "\\"}.intersection(_REPLACEMENT_SYNTAX_PATTERN.findall(replacement.value)):
        return None
    group_count = sum(match.lastgroup == "group" for match in _REGEX_SYNTAX_PATTERN.finditer(pattern.value))

    def translate_reference(match: re.Match[str]) -> str:
        if not (digits := match[0][1:]).isdigit():
            return {"\\\\": "\\", "\\$": "$$"}.get(match[0], match[0])
        length = len(digits)
        while int(digits[:length]) > max(group_count, 9):  # the remaining digits are literal text
            length -= 1
        return f"${{{int(digits[:length])}}}{digits[length:]}"

    return Literal(_REPLACEMENT_SYNTAX_PATTERN.sub(translate_reference, replacement.value))


def _remove_service_patterns(tokens: list[Token]) -> list[Token]:
    for index in reversed([index for index, token in enumerate(tokens) if get_symbol(token) == "SERVICE"]):
        closing_indices = match_brackets(tokens)
        if start := min((start for start in closing_indices if start > index), default=None):
            tokens = tokens[:index] + tokens[closing_indices[start] + 1 :]
    return tokens


def _split_arguments(tokens: list[Token], start: int, closing_indices: dict[int, int]) -> list[list[Token]]:
    """Return the tokens of each argument of the call whose opening parenthesis is at `start`."""
    arguments: list[list[Token]] = [[]]
    index = start + 1
    while index < closing_indices[start]:
        end = closing_indices.get(index, index) + 1
        if tokens[index][0] == ",":
            arguments.append([])
        else:
            arguments[-1] += tokens[index:end]
        index = end
    return arguments


def _wrap_replacement(arguments: list[list[Token]]) -> list[Insertion]:
    """Return the insertions that pass the third of the `arguments` of REPLACE through `REPLACEMENT_FUNCTION`."""
    if len(arguments) < 3 or not all(arguments):
        return []
    _, pattern, replacement, *flags = arguments
    is_constant = all(token.lastgroup == "string" for argument in (replacement, *flags) for token in argument)
    is_quoted = any("q" in argument[0][0] for argument in flags)
    if is_constant and not is_quoted and _PORTABLE_REPLACEMENT_PATTERN.fullmatch(replacement[0][0]):
        return []
    other_arguments = ", ".join(" ".join(token[0] for token in argument) for argument in (pattern, *flags))
    return [
        Insertion(replacement[0].start(), f" {REPLACEMENT_FUNCTION}("),
        Insertion(replacement[-1].end(), f", {other_arguments})"),
    ]
