"""Property paths, their values, and their form in English and in JSON."""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self, TypedDict

MAX_STEPS = 3
MAX_LINKS = 200  # a resource with more links along one step is a *hub*, whose links are never followed

_PREPOSITIONS = {"at", "by", "for", "from", "in", "of", "on", "to", "with"}


class ValueKind(StrEnum):
    """What a path makes of the terms that it reaches."""

    CATEGORY = "category"  # the set of terms
    NUMBER = "number"  # their mean
    COUNT = "count"  # how many there are


type Value = tuple[str, ...] | float | None  # the N-Triples terms of a category, a number, or None if unknown


class PathValue(NamedTuple):
    """The `value` of a path for one question. If its first step reached a single resource, `link` is that IRI."""

    value: Value
    link: str | None = None
    link_name: str | None = None


type PathValues = tuple[PathValue, ...]  # one for each selected path, or empty if none is known


class StepRecord(TypedDict):
    """The stored form of a `Step`."""

    predicate: str
    inverse: bool
    name: str
    class_name: str
    date: str | None
    namespace: str


class PathRecord(TypedDict):
    """The stored form of a `Path`."""

    steps: list[StepRecord]
    kind: str


@dataclass(frozen=True, slots=True)
class Step:
    """One step along `predicate`, from subject to object or, if `is_inverse`, from object to subject."""

    predicate: str  # an IRI
    is_inverse: bool
    name: str  # of the predicate, in words
    class_name: str = ""  # of the resources that it reaches, in words
    date_predicate: str | None = None  # says since when those resources exist; kg:inCase stands for a case's events
    namespace: str = ""  # of most of those resources, so that a cell can name one by its local name

    @property
    def is_verb(self) -> bool:
        """Whether `name` is a phrase such as "supported by", and no noun."""
        return self.name.rpartition(" ")[2] in _PREPOSITIONS

    @property
    def noun(self) -> str:
        """What the step reaches, as in "its asset"."""
        return (self.class_name or "linked resource") if self.is_inverse or self.is_verb else self.name


@dataclass(frozen=True, slots=True)
class Path:
    """A graph feature: `steps` from the subject of a question, and the `kind` of its value."""

    steps: tuple[Step, ...]
    kind: ValueKind

    @classmethod
    def from_json(cls, record: PathRecord) -> Self:
        """Invert `as_json`."""
        steps = (
            Step(step["predicate"], step["inverse"], step["name"], step["class_name"], step["date"], step["namespace"])
            for step in record["steps"]
        )
        return cls(tuple(steps), ValueKind(record["kind"]))

    def as_json(self) -> PathRecord:
        """Return the stored form."""
        steps = [
            StepRecord(
                predicate=step.predicate,
                inverse=step.is_inverse,
                name=step.name,
                class_name=step.class_name,
                date=step.date_predicate,
                namespace=step.namespace,
            )
            for step in self.steps
        ]
        return {"steps": steps, "kind": self.kind.value}

    def describe(self) -> str:
        """Return the path in words, such as "configuration item → support team"."""
        names = [step.noun if step.is_inverse else step.name for step in self.steps]
        if self.kind is ValueKind.COUNT:
            names[-1] = f"number of {self._format_counted_noun(is_plural=True)}"
        return " → ".join(names)

    def format_clause(self, value_text: str, link_name: str | None = None) -> str:
        """State that the path has the value `value_text`, as in "its asset CI0042 is supported by Network"."""
        *links, last = self.steps
        if self.kind is ValueKind.COUNT:
            is_plural = value_text.rpartition(" ")[2] != "1"
            predicate = f"has {value_text} {self._format_counted_noun(is_plural)}"
        elif last.is_inverse:
            predicate = f"is linked to the {last.noun} {value_text}"
        elif last.is_verb:
            predicate = f"is {last.name} {value_text}"
        elif not links:
            return f"its {last.name} is {value_text}"
        elif self.kind is ValueKind.NUMBER:
            predicate = f"has {_add_article(last.name)} of {value_text}"
        else:
            predicate = f"has the {last.name} {value_text}"
        if not links:
            return f"it {predicate}"
        subject = " ".join(filter(None, ("its", links[0].noun, link_name)))
        return " ".join((subject, *(f"has {_add_article(step.noun)} that" for step in links[1:]), predicate))

    def _format_counted_noun(self, is_plural: bool) -> str:
        last = self.steps[-1]
        noun = f"earlier {last.noun}" if last.date_predicate else last.noun
        if not is_plural or noun.endswith("s"):
            return noun
        return re.sub(r"(?<=[^aeiou])y$", "ie", noun) + "s"


def _add_article(noun: str) -> str:
    return f"{'an' if noun.startswith(tuple('aeio')) else 'a'} {noun}"
