"""Finding resources by words in their labels, ids and ticket text, ignoring case and accents.

A *concept* is a resource that all uses of one name share, such as the `kg:Label` of every activity "Check stock".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, product
from typing import Any

from pyoxigraph import Literal

from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.store.generation import Generation, Resource
from kgstore.store.label_index import (
    LABEL_PREDICATES,
    LabelSegment,
    iter_all_labels,
    open_label_segments,
    search_labels,
)

_MAX_RESOURCES_PER_LABEL = 50


class TextSearch:
    """Searches the facts of `generation`. Each index is opened or built on first use, so keep the instance."""

    def __init__(self, generation: Generation, has_label_index: bool = True) -> None:
        """Without `has_label_index`, as for a view of other graphs, the labels are indexed in memory."""
        self._generation = generation
        self._has_label_index = has_label_index

    def iter_label_matches(self, query: str) -> Iterator[Resource]:
        """Yield the resources with a label or id that contains every word of `query`, the best match first.

        A resource with a `kg:hasLabel` concept yields that instead, so the same resource can occur several times. After
        the first such resource, the others with the same text mostly give the same concept, so they are read last.
        """
        generation, deferred_subjects = self._generation, []
        for label, predicate in product(search_labels(self._label_segments, query), LABEL_PREDICATES):
            quads = islice(generation.iter_facts(None, predicate, label), _MAX_RESOURCES_PER_LABEL)
            subjects: Iterator[Any] = (quad.subject for quad in quads)
            for subject in subjects:
                yield (concept := generation.get_fact_value(subject, KG.hasLabel)) or subject
                if concept:
                    deferred_subjects.append(subjects)
                    break
        yield from (generation.get_fact_value(subject, KG.hasLabel) or subject for subject in chain(*deferred_subjects))

    def iter_ticket_matches(self, query: str) -> Iterator[Resource]:
        """Yield the tickets whose summary, description and resolution together contain every word of `query`."""
        segment, tickets_by_text = self._ticket_index
        for text in search_labels([segment], query):
            yield from tickets_by_text[text.value]

    @cached_property
    def _label_segments(self) -> list[LabelSegment]:
        if self._has_label_index:
            return open_label_segments(self._generation)
        return [LabelSegment(LabelSegment.encode_labels(iter_all_labels(self._generation)))]

    @cached_property
    def _ticket_index(self) -> tuple[LabelSegment, dict[str, list[Resource]]]:
        parts_by_ticket = defaultdict(list)
        for predicate in (RDFS.label, KG.description, KG.resolution):
            pattern = f"?ticket {RDF.type} {KG.Ticket} ; {predicate} ?text FILTER (isLiteral(?text))"
            for ticket, text in self._generation.run_select(f"SELECT ?ticket ?text {{ {pattern} }}"):
                parts_by_ticket[ticket].append(text.value)
        tickets_by_text = defaultdict(list)
        for ticket in sorted(parts_by_ticket, key=str):
            tickets_by_text[" ".join(parts_by_ticket[ticket])].append(ticket)
        return LabelSegment(LabelSegment.encode_labels(map(Literal, tickets_by_text))), tickets_by_text


def iter_unique(resources: Iterable[Resource]) -> Iterator[Resource]:
    """Yield the first occurrence of each of `resources`."""
    seen = set()
    for resource in resources:
        if resource not in seen:
            seen.add(resource)
            yield resource
