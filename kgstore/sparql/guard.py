"""The guard that refuses network access by SERVICE and LOAD.

Oxigraph exposes no syntax tree, and a regular expression cannot distinguish the keyword in `1SERVICE<u>{}` from the
name `ex:serviceTask`. So the guard misspells every occurrence of the word in a copy of the text, and has Oxigraph
parse that: names, strings and IRIs still parse, but a keyword does not.
"""

import re
from collections.abc import Sequence

from kgstore.errors import RefusedError
from kgstore.sparql.syntax import Parser, find_query_error


def check_remote_calls(
    sparql: str, allowed_urls: Sequence[str], base_iri: str | None, find_error: Parser = find_query_error
) -> bool:
    """Raise `RefusedError` if `sparql` has a SERVICE or LOAD outside `allowed_urls`. Return whether it has any.

    Raises `SyntaxError` if either word occurs and `find_error` rejects the text.
    """
    local_sparql = _replace_allowed_calls(sparql, allowed_urls) if allowed_urls else sparql
    for keyword in ("service", "load"):
        if _has_keyword(local_sparql, keyword, base_iri, find_error):
            raise RefusedError(
                f"{keyword.upper()} is refused because it accesses the network. To allow a URL, pass it to "
                "--allow-service, and write it in full as <URL>, not as a prefixed name or a variable."
            )
    return local_sparql != sparql


def _has_keyword(sparql: str, keyword: str, base_iri: str | None, find_error: Parser) -> bool:
    """Return whether `sparql` uses the lower-case `keyword` outside names, strings and IRIs. True if unsure."""
    lowercase_text = sparql.lower()
    if keyword not in lowercase_text:
        return False
    # The misspelling must not occur in the text already, or one prefix could turn into another that is declared.
    letter = next((letter for letter in "qxzjkvwy" if keyword[:-1] + letter not in lowercase_text), None)
    if letter and not find_error(_misspell_keyword(sparql, keyword, letter), base_iri):
        return False
    if failure := find_error(sparql, base_iri):
        raise SyntaxError(failure.message)
    return True


def _misspell_keyword(sparql: str, keyword: str, letter: str) -> str:
    """Replace the last letter of each occurrence of `keyword` in `sparql` with `letter`, preserving its case."""
    return re.sub(
        keyword,
        lambda match: match[0][:-1] + (letter.upper() if match[0][-1].isupper() else letter),
        sparql,
        flags=re.IGNORECASE | re.ASCII,
    )


def _replace_allowed_calls(sparql: str, allowed_urls: Sequence[str]) -> str:
    """Rewrite each SERVICE or LOAD of one of `allowed_urls` as a local clause with the same grammar.

    Line breaks are preserved, because removing one would extend a comment over the code that follows it.
    """
    target = rf"(\s*)(?:silent(\s*))?((?-i:<(?:{'|'.join(map(re.escape, allowed_urls))})>))"
    for call_pattern, replacement in (
        (f"service{target}", r"GRAPH\1\2\3"),
        (rf"load{target}(\s*)into", r"ADD\1\2\3\4TO"),
        (f"load{target}", r"DROP GRAPH\1\2\3"),
    ):
        sparql = re.sub(call_pattern, replacement, sparql, flags=re.IGNORECASE | re.ASCII)
    return sparql
