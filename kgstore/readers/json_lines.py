"""Parse JSON and JSON Lines. In JSON Lines, an invalid line does not prevent the other lines from being read."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kgstore.errors import InputError

type JsonObject = dict[str, Any]  # decoded user input that has not been validated

_VALUE_START = re.compile(r"[^ \t\n,]")


def read_json(content: bytes) -> Any:
    """Parse `content` as a single JSON value."""
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg} (column {error.colno})", error.lineno) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None


def read_json_lines(content: bytes) -> Iterator[tuple[int, object | InputError]]:
    """Yield the 1-based line number and the value of each line of `content`, or an `InputError` as its value.

    Pretty-printed values and a single top-level array are accepted too. Each of their items has the number of the
    line on which it starts.
    """
    encoding = json.detect_encoding(content)
    try:
        text = codecs.decode(content, encoding, "surrogateescape")  # an invalid byte then fails only its line
    except UnicodeDecodeError:
        yield 1, InputError(f"not valid {encoding.upper()} text", 1)
        return
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    nonblank_lines = {line_number: line for line_number, line in enumerate(lines, 1) if line.strip()}
    if nonblank_lines and _is_single_document(list(nonblank_lines.values())):
        yield from _read_document("\n".join(lines))
    else:
        for line_number, line in nonblank_lines.items():
            yield line_number, _decode_value(line, line_number)


def _is_single_document(lines: list[str]) -> bool:
    """Return whether `lines` are an array or pretty-printed JSON, as opposed to one value per line."""
    first_line = lines[0].strip()
    if len(lines) == 1:
        return first_line.startswith("[")
    if not isinstance(_decode_value(first_line, 1), InputError):
        return False
    # A first line that is not valid JSON either opens a multi-line value or is simply invalid.
    is_array = first_line.startswith("[") and lines[-1].rstrip().endswith("]")
    return is_array or first_line in ("{", "[") or not isinstance(_decode_value("\n".join(lines), 1), InputError)


def _read_document(text: str) -> Iterator[tuple[int, object | InputError]]:
    """Yield the items of an array, or concatenated values as `jq` prints them. Stop after a syntax error."""
    decoder = json.JSONDecoder()
    if text.lstrip().startswith("["):
        if isinstance(error := _decode_value(text, 1), InputError):
            yield error.line or 1, error
            return
        text = text.replace("[", " ", 1).rstrip()[:-1]
    end, line_number = 0, 1
    while match := _VALUE_START.search(text, end):
        start = match.start()
        line_number += text.count("\n", end, start)
        try:
            _, end = decoder.raw_decode(text, start)
        except ValueError, RecursionError:
            end = len(text)
        yield line_number, _decode_value(text[start:end], line_number)
        line_number += text.count("\n", start, end)


def _decode_value(text: str, line_number: int) -> object | InputError:
    """Return the value of `text`, which starts on line `line_number`, or the error that it causes."""
    try:
        text.encode()  # fails on the surrogates that stand for invalid bytes
        return json.loads(text, object_pairs_hook=_build_object)
    except InputError as error:
        return InputError(error.cause, line_number)
    except UnicodeEncodeError as error:
        return InputError("not UTF-8 text; save the file as UTF-8", line_number + text.count("\n", 0, error.start))
    except json.JSONDecodeError as error:
        return InputError(f"not valid JSON: {error.msg} (column {error.colno})", line_number + error.lineno - 1)
    except ValueError:
        return InputError("a number has too many digits", line_number)
    except RecursionError:
        return InputError("the JSON is nested too deeply", line_number)


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Build a dict from `pairs`, rejecting duplicate keys. By default, `json` silently keeps the last value."""
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"the key {key!r} occurs twice in one object")
    return json_object
