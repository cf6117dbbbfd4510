"""Parsing link queries: from a line of `predict`, or from a literal that describes a subject."""

import json

from pyoxigraph import Literal, NamedNode

from kgstore.completion.links.data import INPUT_ENTITY, LinkQuery, parse_term, term_to_name
from kgstore.completion.prediction import MAX_TOP
from kgstore.errors import InputError
from kgstore.mapping.iris import parse_user_iri

_QUERY_KEYS = ("id", "subject", "predicate", "object", "top")


def parse_query(record: object) -> tuple[LinkQuery, int | None]:
    """Return the query of the JSON value `record`, and its "top" if it has one."""
    if isinstance(record, InputError):
        raise record
    if not isinstance(record, dict) or record.get("predicate") is None:
        raise InputError('a link query must be a JSON object with a "predicate", and a "subject" or an "object"')
    if unknown_keys := [key for key in record if key not in _QUERY_KEYS]:
        raise InputError(
            f'a link query has no key "{unknown_keys[0]}"; its keys are {", ".join(_QUERY_KEYS)}. '
            'To describe the subject, give "subject" as a JSON object of its values'
        )
    inverse = record.get("subject") is None
    if inverse == (record.get("object") is None):
        raise InputError('a link query needs exactly one of "subject" and "object"; the other one is predicted')
    top = record.get("top")
    if top is not None and (type(top) is not int or not 1 <= top <= MAX_TOP):
        raise InputError(f'"top" must be an integer from 1 to {MAX_TOP:,}, got {top!r}')
    predicate = parse_user_iri(record["predicate"], '"predicate"').value
    if isinstance(record.get("subject"), dict):
        return _parse_description(record["subject"], predicate), top
    known = _parse_object(record["object"]) if inverse else parse_user_iri(record["subject"], '"subject"').value
    return LinkQuery(known, predicate, inverse), top


def _parse_object(value: object) -> str:
    """Return the entity name of `value`, which is an IRI or a literal in N-Triples syntax."""
    if not (isinstance(value, str) and value.startswith('"')):
        return parse_user_iri(value, '"object" is an IRI, or a literal in quotes').value
    try:
        return term_to_name(parse_term(value))
    except SyntaxError:
        raise InputError(
            f'"object" must be a literal in N-Triples syntax if it starts with a quote, got {value}'
        ) from None


def parse_subject_literal(subject: Literal, predicate: NamedNode) -> LinkQuery:
    """Return the query for `predicate` of the resource that `subject` describes, as a JSON object or by its label."""
    if not subject.value.lstrip().startswith("{"):
        return _parse_description({"rdfs:label": subject.value}, predicate.value)
    try:
        return _parse_description(json.loads(subject.value), predicate.value)
    except json.JSONDecodeError as error:
        raise InputError(f"the subject must be a resource, a label or a JSON object, got {subject}: {error}") from None


def _parse_description(description: dict[str, object], predicate: str) -> LinkQuery:
    """Return the query for `predicate` of the resource "@id", or an unsaved one, with the values of `description`."""
    replacements = []
    for key, cell in description.items():
        values = [] if cell is None else cell if isinstance(cell, list) else [cell]
        if not all(isinstance(value, str | int | float) for value in values):
            raise InputError(f'"{key}" must be a string, a number, a list of those or null, got {json.dumps(cell)}')
        if key != "@id":
            replacements.append(
                (key, tuple(value if isinstance(value, str) else json.dumps(value) for value in values))
            )
    known = str(description.get("@id") or INPUT_ENTITY)
    return LinkQuery(known, predicate, replacements=tuple(replacements))
