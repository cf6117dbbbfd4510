"""Resolve the argument of a SPARQL function to a case."""

import json

from pyoxigraph import Literal, NamedNode

from kgstore.errors import InputError
from kgstore.mapping.logs import LOGS
from kgstore.mapping.saved_options import get_input_options
from kgstore.mapping.stored_logs import read_stored_case
from kgstore.mapping.what_if import ID_KEY, build_modified_case, parse_record
from kgstore.readers.event_logs.cases import parse_json_case
from kgstore.readers.event_logs.event_log import Case
from kgstore.store import Generation


def resolve_case(generation: Generation, term: object) -> Case:
    """Return the case for `term`: a stored case's IRI, or a JSON literal with events or a what-if record."""
    if (record := parse_record(term)) and ID_KEY in record:
        return build_modified_case(generation, record)
    if isinstance(term, Literal):
        try:
            events = json.loads(term.value)
        except ValueError, RecursionError:
            raise InputError('The literal is not a case. Give its events as JSON, as in ["Order", "Pay"].') from None
        return parse_json_case(events, get_input_options(generation, LOGS))
    case = read_stored_case(generation, term.value) if isinstance(term, NamedNode) else None
    if case is None:
        raise InputError(f"{term} is not a stored case.")
    return case
