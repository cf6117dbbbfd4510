"""What the store remembers about the privacy options of a collection, besides the options themselves."""

import json
from dataclasses import dataclass, field

from kgstore.store import Generation, Transaction

_TOPIC = "privacy"  # of the ledger's metadata, by collection. It and the JSON keys are part of the store format.


@dataclass
class PrivacyState:
    """The state of one collection."""

    applied_options: dict[str, object] = field(default_factory=dict)  # those that all of its stored data obeys
    name_hashes: frozenset[str] = frozenset()  # of the pseudonymised names; see `NameMatcher`
    # Event attributes, and "resource", that were pseudonymised from a stored value which is not the file's text, such
    # as 12.5 for "12.50". A later export gives other pseudonyms, so an append does not compare them.
    inexact_columns: frozenset[str] = frozenset()


def read_privacy_state(generation: Generation, collection: str) -> PrivacyState:
    """Return the state of `collection`."""
    if (text := generation.ledger.get_metadata(_TOPIC, collection)) is None:
        return PrivacyState()
    stored = json.loads(text)
    return PrivacyState(stored["options"], frozenset(stored["names"]), frozenset(stored["inexact"]))


def save_privacy_state(transaction: Transaction, collection: str, state: PrivacyState) -> None:
    """Replace the state of `collection` with `state`."""
    stored = {
        "options": state.applied_options,
        "names": sorted(state.name_hashes),
        "inexact": sorted(state.inexact_columns),
    }
    transaction.ledger.set_metadata(_TOPIC, collection, json.dumps(stored))
