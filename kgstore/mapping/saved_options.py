"""The load options that are saved for each collection. Its later loads, and the inputs of `predict`, inherit them."""

import json
import secrets
from collections.abc import Mapping
from typing import Any

from kgstore.readers.options import READ_OPTION_NAMES, ReadOptions
from kgstore.readers.privacy import COLUMN_PRIVACY_OPTIONS
from kgstore.store import Generation, Transaction
from kgstore.store.layout import SAVED_OPTIONS_TOPIC, SECRET_KEY, SECRET_TOPIC

_LOAD_ONLY_OPTIONS = {"encoding", "case_gap", "case_window", "closed_when"}


def read_saved_options(generation: Generation, collection: str) -> dict[str, Any]:
    """Return the options that are saved for `collection`, by name."""
    return json.loads(generation.ledger.get_metadata(SAVED_OPTIONS_TOPIC, collection) or "{}")


def save_options(transaction: Transaction, collection: str, options: Mapping[str, object]) -> None:
    """Replace the saved options of `collection` with `options`."""
    transaction.ledger.set_metadata(SAVED_OPTIONS_TOPIC, collection, json.dumps(options) if options else None)


def read_closed_conditions(generation: Generation) -> dict[str | None, list[str]]:
    """Return the values of `load --closed-when` for each collection that has some."""
    return {
        collection: conditions
        for collection in generation.ledger.list_metadata_keys(SAVED_OPTIONS_TOPIC)
        if (conditions := read_saved_options(generation, collection).get("closed_when"))
    }


def get_or_create_secret(transaction: Transaction) -> bytes:
    """Return the store's key for pseudonyms and tombstones. It is not a fact, so no export or query shows it."""
    if transaction.ledger.get_metadata(SECRET_TOPIC, SECRET_KEY) is None:
        transaction.ledger.set_metadata(SECRET_TOPIC, SECRET_KEY, secrets.token_hex(nbytes=32))
    return _read_secret(transaction)


def get_inherited_names(options: Mapping[str, object]) -> frozenset[tuple[str, str]]:
    """Return (option, name) for each string in the values of `options`, such as the name of a column."""
    lists = ((option, [value] if isinstance(value, str) else value) for option, value in options.items())
    return frozenset((option, name) for option, names in lists if isinstance(names, list) for name in names)


def get_input_options(generation: Generation, kind: str) -> ReadOptions:
    """Return the options for reading an input that resembles the stored sources of `kind`.

    The privacy options of all their collections apply together. Any other applies if no two collections disagree on it.
    """
    collection_options = [
        read_saved_options(generation, collection)
        for collection in generation.ledger.list_metadata_keys(SAVED_OPTIONS_TOPIC)
        if generation.ledger.has_collection(collection, kind)
    ]
    options: dict[str, Any] = {}
    for option in set(READ_OPTION_NAMES) - _LOAD_ONLY_OPTIONS:
        values = [saved[option] for saved in collection_options if saved.get(option)]
        if values and option in COLUMN_PRIVACY_OPTIONS:
            options[option] = sorted({name for names in values for name in names})
        elif values and all(value == values[0] for value in values):
            options[option] = values[0]
    return ReadOptions(**options, secret=_read_secret(generation), inherited=get_inherited_names(options))


def _read_secret(generation: Generation) -> bytes:
    return bytes.fromhex(generation.ledger.get_metadata(SECRET_TOPIC, SECRET_KEY) or "")
