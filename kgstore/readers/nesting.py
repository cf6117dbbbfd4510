"""Reject deeply nested JSON and Turtle before a recursive parser reads it."""

import re

from kgstore.errors import InputError
from kgstore.readers.limits import MAX_NESTING_DEPTH

# These match opening and closing brackets, and skip strings, IRIs and comments. An unterminated string extends to the
# end of the input, which keeps the scan linear.
JSON_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|(?P<open>[\[{])|(?P<close>[\]}])', re.DOTALL)
_TURTLE_TEMPLATE = rb"(?P<open>%b)|(?P<close>%b)|<[^<>]*+>?|#[^\r\n]*+|\\.|(\"{3}|'{3}|\"|')(?:\\.|(?!\3).)*+\3?"
TURTLE_TOKEN = re.compile(_TURTLE_TEMPLATE % (b"<<", b">>"), re.DOTALL)  # of triple terms
TURTLE_BRACKET_TOKEN = re.compile(_TURTLE_TEMPLATE % (rb"[(\[{]|<<", rb"[)\]}]|>>"), re.DOTALL)


def check_nesting_depth(content: bytes, token_pattern: re.Pattern[bytes], max_depth: int = MAX_NESTING_DEPTH) -> None:
    """Raise `InputError` if the brackets that `token_pattern` finds in `content` nest beyond `max_depth`."""
    depth = 0
    for token in token_pattern.finditer(content):
        depth += {"open": 1, "close": -1}.get(token.lastgroup or "", 0)
        if depth > max_depth:
            line_number = content.count(b"\n", 0, token.start()) + 1
            raise InputError(f"the data is nested more than {max_depth:,} deep, which is the limit", line_number)
