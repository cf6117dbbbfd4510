"""Explicit names for the fields of stored records, so that renaming a Python field cannot change the store format."""

from collections.abc import Callable, Mapping


class RecordLayout:
    """The name on disk of each field of a dataclass or named tuple, declared as `field="stored_name"`."""

    def __init__(self, /, **stored_names: str) -> None:
        self._stored_names = stored_names

    def to_stored[Value](self, record: object) -> dict[str, Value]:
        """Return the declared fields of `record`, keyed by their stored names."""
        return {stored_name: getattr(record, field) for field, stored_name in self._stored_names.items()}

    def from_stored[Record](self, record_type: Callable[..., Record], values: Mapping[str, object]) -> Record:
        """Build a `record_type` from `values`, which are keyed by stored name. An absent field keeps its default."""
        return record_type(**{field: values[name] for field, name in self._stored_names.items() if name in values})
