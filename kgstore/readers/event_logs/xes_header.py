"""The declarations at the start of an XES log: extensions, global attributes and classifiers (IEEE 1849).

A *classifier* lists the attribute keys whose values together identify an event's activity or, with the scope "trace",
its case. The declarations are kept as attributes of the log, such as `xes:classifier›1›keys`, for the export.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count

from kgstore.readers.attributes import NESTING_SEPARATOR, Attributes, to_value_list

# The keys of the attributes that have dedicated fields in `Event`.
NAME_KEY = "concept:name"
TIME_KEY = "time:timestamp"
RESOURCE_KEY = "org:resource"
LIFECYCLE_KEY = "lifecycle:transition"
CONNECTOR_KEY = "connector"

# Keys that an export adds where XES alone would not load again as the same records.
SHADOWED_KEY_PREFIX = "kgstore:original:"  # of an attribute whose own key is taken by a field of its event
ACTIVITY_KEY = "kgstore:activity"  # marks an event whose activity is its `concept:name`, despite the classifier
ITEM_KEY = "kgstore:value"  # of the items of a <list> that stands for one attribute with several values

DECLARATION_PREFIX = "xes:"
DECLARATION_FIELDS = {"extension": ("name", "prefix", "uri"), "classifier": ("name", "scope", "keys")}  # by tag
# Every export declares these, so they are not stored.
STANDARD_EXTENSIONS = {"concept": "Concept", "time": "Time", "org": "Organizational", "lifecycle": "Lifecycle"}
_STANDARD_TRANSITIONS = frozenset(
    {"schedule", "assign", "withdraw", "reassign", "start", "suspend", "resume", "complete"}
    | {"pi_abort", "ate_abort", "autoskip", "manualskip", "unknown"}
)


@dataclass(frozen=True)
class Classifier:
    """The attribute keys in `key_list`, which are separated by spaces. A key with a space is in single quotes."""

    key_list: str
    omits_standard_transitions: bool = False  # so that the start and the completion of a step have one activity

    @cached_property
    def keys(self) -> list[str]:
        """The keys, in their declared order."""
        return [quoted or plain for quoted, plain in re.findall(r"'([^']+)'|(\S+)", self.key_list)]

    def classify_event(self, attributes: Attributes) -> str:
        """Join the values that `attributes` has for the keys with "+", as ProM and pm4py do.

        >>> Classifier("concept:name 'work item'").classify_event({"concept:name": "Check", "work item": 7})
        'Check+7'
        """
        values = []
        for key in (self.key_list,) if self.key_list in attributes else self.keys:  # some tools omit the quotes
            if (value := attributes.get(key, "")) != "":
                text = value if isinstance(value, str) else str(to_value_list(value)[-1])
                if not (
                    key == LIFECYCLE_KEY and self.omits_standard_transitions and text.lower() in _STANDARD_TRANSITIONS
                ):
                    values.append(text)
        return "+".join(values)


def format_declaration_name(tag: str, *path: object) -> str:
    """Return the name of the log attribute for a part of a declaration.

    >>> format_declaration_name("classifier", 1, "keys")
    'xes:classifier›1›keys'
    """
    return NESTING_SEPARATOR.join((DECLARATION_PREFIX + tag, *map(str, path)))


def iter_declarations(attributes: Attributes, tag: str) -> Iterator[dict[str, str]]:
    """Yield the XML attributes of each <extension> or <classifier> (the `tag`) among a log's `attributes`, in order."""
    for number in count(1):
        names = {field: format_declaration_name(tag, number, field) for field in DECLARATION_FIELDS[tag]}
        if not (fields := {field: str(attributes[name]) for field, name in names.items() if name in attributes}):
            return
        yield fields


def list_classifiers(attributes: Attributes, scope: str) -> Mapping[str, str]:
    """Return the key list of each classifier with `scope` ("event" or "trace") among a log's `attributes`, by name."""
    return {
        fields.get("name", fields["keys"]): fields["keys"]
        for fields in iter_declarations(attributes, "classifier")
        if fields.get("scope", "event") == scope and fields.get("keys")
    }


def find_default_classifier(attributes: Attributes) -> Classifier | None:
    """Return the first event classifier among a log's `attributes` that has more than resources and transitions.

    Return None if there is none, or if it has only `concept:name`.
    """
    for key_list in list_classifiers(attributes, "event").values():
        classifier = Classifier(key_list, omits_standard_transitions=True)
        if not all(
            key.lower().startswith(("org:", "lifecycle:")) or key.lower() == "resource" for key in classifier.keys
        ):
            return None if classifier.keys == [NAME_KEY] else classifier
    return None
