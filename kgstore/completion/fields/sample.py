"""What a field model predicts, and one resource as the model sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from kgstore.completion.fields.tfidf import Channel
from kgstore.completion.graph_features import Focus, PathValues


class Target(TypedDict):
    """The property to predict, and what it is predicted from. Its SPARQL patterns bind the subject ?s."""

    predicate: str  # an IRI
    name: str  # of the property, in words
    noun: str  # of the subjects, in the plural
    text_predicates: list[str]  # their values, joined by newlines, are a subject's text
    value_names: dict[str, str]  # of the subject's own categorical properties that are always features, by IRI
    scope: str  # matches the subjects that lack the property
    population: str  # matches the samples that rules count
    head: str  # matches those of the population that have the term which replaces ?value


@dataclass(frozen=True, slots=True)
class Sample:
    """One resource, stored or not."""

    focus: Focus
    name: str = ""
    text: str = ""  # not cleaned
    values: Mapping[str, str] = field(default_factory=dict)  # by the keys of `Target.value_names`
    tags: Mapping[Channel, Sequence[str]] = field(default_factory=dict)  # further categorical features
    path_values: PathValues = ()

    @property
    def iri(self) -> str:
        """The IRI of the resource, or "" if it is not stored."""
        return self.focus.resource.value if self.focus.resource else ""
