"""Activity names: when two spellings are the same activity, and which events of a case form its trace."""

from collections.abc import Mapping

from kgstore.readers.event_logs.event_log import Case
from kgstore.text.labels import compute_label_key


def normalize_activity(name: str) -> str:
    """Return the key that all spellings of the activity `name` share. A name of only punctuation is its own key."""
    return compute_label_key(name) or name


def map_to_canonical_names(name_counts: Mapping[str, int]) -> dict[str, str]:
    """Map each name in `name_counts` to the most frequent spelling of its activity. Ties are broken alphabetically."""
    canonical_names: dict[str, str] = {}
    for name in sorted(name_counts, key=lambda name: (-name_counts[name], name)):
        canonical_names.setdefault(normalize_activity(name), name)
    return {name: canonical_names[normalize_activity(name)] for name in name_counts}


def get_trace(case: Case) -> list[str]:
    """Return the activities of the events of `case` whose lifecycle state is "complete" or absent, or else of all."""
    completed = [event.activity for event in case.events if (event.lifecycle or "complete").lower() == "complete"]
    return completed or [event.activity for event in case.events]
