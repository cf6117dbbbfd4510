"""Named queries, which are the `.rq` files shipped with kgstore, and parameter binding for any query.

A *parameter* is a `VALUES ?name { ... }` clause with one variable. The clause's content is the default value.
"""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from importlib.resources import files
from itertools import takewhile
from numbers import Integral, Real
from pathlib import Path

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError
from kgstore.mapping.iris import parse_iri
from kgstore.mapping.vocabulary import KG, PREFIXES, XSD
from kgstore.sparql.tokenizer import Token, tokenize_sparql
from kgstore.store import Generation, StoreDirectory
lazy from kgstore.facts.name_resolution import resolve_instance, resolve_resource

_NUMBER_OR_BOOLEAN_PATTERN = re.compile(r"[+-]?(\d+|\d*\.\d+)([eE][+-]?\d+)?|true|false", re.ASCII)
_BARE_IRI_PATTERN = re.compile(r"([a-z][a-z0-9+.-]*://|urn:|mailto:)\S+")
_RESOURCE_PARAMETER_PATTERN = re.compile(r"VALUES \?(\w+) \{ UNDEF \} +# the IRI or name of one (\w+)")
_CLASSES_BY_NOUN = {"log": KG.EventLog, "case": KG.Case, "recording": KG.Case}


@dataclass(frozen=True)
class NamedQuery:
    """A shipped query. `name` is its file name without the extension."""

    name: str
    text: str

    @property
    def summary(self) -> str:
        """The comment on the first line, which says what the query returns."""
        return self.text.partition("\n")[0].lstrip("# ")

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters, in order of appearance."""
        return list(dict.fromkeys(name for name, _, _ in _iter_parameter_clauses(self.text)))


def load_named_queries() -> dict[str, NamedQuery]:
    """Load the shipped queries, by name, in alphabetical order."""
    return {
        name: NamedQuery(name, file.read_text(encoding="utf-8"))
        for file in sorted((files("kgstore") / "queries").iterdir(), key=lambda file: file.name)
        if (name := file.name.removesuffix(".rq")) != file.name
    }


def resolve_query_text(source: str | os.PathLike[str]) -> str:
    """Return the SPARQL for `source`, which is SPARQL text, the name of a shipped query, or the path of a file."""
    if isinstance(source, str) and re.search(r"[{<]|^\s*(describe\s|$)", source, re.IGNORECASE):
        return source
    queries = load_named_queries()
    if isinstance(source, str) and source in queries:
        return queries[source].text
    path = Path(source).expanduser()
    if path.exists():
        return decode_query(path.read_bytes())
    if isinstance(source, str) and " " in source and not source.endswith((".rq", ".sparql")):
        return source  # probably malformed SPARQL, for which the parser has the better message
    raise InputError(f"There is no query or file {str(source)!r}. The named queries are: {', '.join(queries)}.")


def resolve_update_text(source: str | os.PathLike[str]) -> str:
    """Return the SPARQL for `source`, which is the text of an update or the path of a file."""
    if source and (path := Path(source).expanduser()).exists():
        return decode_query(path.read_bytes())
    if isinstance(source, str) and re.search(r"[\s{<]", source) and not source.endswith((".ru", ".rq", ".sparql")):
        return source
    raise InputError(f"{str(source)!r} is neither a SPARQL update nor an existing file.")


def decode_query(content: bytes) -> str:
    """Decode `content` as UTF-8, with or without a byte order mark. Raise `InputError` for any other encoding."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("The query is not UTF-8 text.") from None


def bind_parameters(sparql: str, bindings: Mapping[str, object]) -> str:
    """Return `sparql` with each parameter in `bindings` set to its value, or to its list, tuple or set of values.

    Values are serialised as RDF terms, so they cannot inject syntax. If a parameter's default is a single string, a
    `str` value is always a string literal. Otherwise its type is inferred from its form.
    """
    if not bindings:
        return sparql
    bindings = {name.lstrip("?$"): value for name, value in bindings.items()}
    clauses = list(_iter_parameter_clauses(sparql))
    declared = dict.fromkeys(name for name, _, _ in clauses)
    for name in bindings.keys() - declared.keys():
        hint = f"It has: {', '.join(declared)}." if declared else f"Declare it with VALUES ?{name} {{ UNDEF }}."
        raise InputError(f"The query has no parameter {name!r}. {hint}")
    for name, opening_brace, default_tokens in reversed(clauses):  # from the end, so that earlier offsets stay valid
        if name in bindings:
            is_string = len(default_tokens) == 1 and default_tokens[0].lastgroup == "string"
            terms = " ".join(_format_term(value, is_string) for value in _to_list(bindings[name]))
            sparql = f"{sparql[: opening_brace.end()]} {terms}{sparql[(default_tokens or [opening_brace])[-1].end() :]}"
    return sparql


def resolve_resource_names(directory: StoreDirectory, sparql: str, bindings: Mapping[str, object]) -> dict[str, object]:
    """Return `bindings` with each name replaced by its resource, for the parameters whose comment asks for one.

    Raise a `KgstoreError` if a name identifies no resource, or several.
    """
    bindings = {name.lstrip("?$"): value for name, value in bindings.items()}
    for name, noun in _RESOURCE_PARAMETER_PATTERN.findall(sparql):
        if name in bindings:
            with directory.open_snapshot() as snapshot:
                bindings[name] = [_resolve_name(snapshot, noun, value) for value in _to_list(bindings[name])]
    return bindings


def _resolve_name(generation: Generation, noun: str, value: object) -> object:
    if hasattr(value, "n3") or not isinstance(value, str | int) or _infer_term(str(value)).startswith("<"):
        return value
    if noun in _CLASSES_BY_NOUN:
        return NamedNode(resolve_instance(generation, _CLASSES_BY_NOUN[noun], str(value), noun))
    return resolve_resource(generation, str(value))


def _to_list(binding: object) -> list[object]:
    return list(binding) if isinstance(binding, list | tuple | set) else [binding]


def _iter_parameter_clauses(sparql: str) -> Iterator[tuple[str, Token, list[Token]]]:
    """Yield the variable name, the opening brace and the content of each single-variable VALUES clause."""
    tokens = list(tokenize_sparql(sparql))
    for index, (keyword, variable, brace) in enumerate(zip(tokens, tokens[1:], tokens[2:], strict=False)):
        if keyword[0].upper() == "VALUES" and variable.lastgroup == "variable" and brace[0] == "{":
            yield variable[0][1:], brace, list(takewhile(lambda token: token[0] != "}", tokens[index + 3 :]))


def _format_term(value: object, is_string: bool) -> str:
    """Serialise `value` as a SPARQL term. With `is_string`, a `str` is a string literal whatever its form."""
    if isinstance(value, NamedNode | Literal):
        return str(value)
    if hasattr(value, "n3"):  # an rdflib term
        return str(value.n3())
    if isinstance(value, bool):
        return str(Literal(value))
    if isinstance(value, Real):
        return str(Literal(int(value) if isinstance(value, Integral) else float(value)))
    if isinstance(value, date):
        return str(Literal(value.isoformat(), datatype=XSD.dateTime if isinstance(value, datetime) else XSD.date))
    if not isinstance(value, str):
        raise InputError(f"A parameter must be a string, number, boolean, date or RDF term, got {value!r}.")
    return str(Literal(value)) if is_string else _infer_term(value)


def _infer_term(text: str) -> str:
    """Serialise `text` as a number, boolean or IRI if it has that form, and otherwise as a string literal."""
    prefix, colon, local_name = text.partition(":")
    if _NUMBER_OR_BOOLEAN_PATTERN.fullmatch(text):
        return text
    if re.fullmatch(r"<\S+:\S*>", text):
        return str(parse_iri(text[1:-1]))
    if _BARE_IRI_PATTERN.fullmatch(text):
        return str(parse_iri(text))
    if colon and prefix in PREFIXES and re.fullmatch(r"\w+", local_name):
        return str(parse_iri(PREFIXES[prefix] + local_name))
    return str(Literal(text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text))
