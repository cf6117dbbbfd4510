"""Linking the activities of event logs to the graph's entities: by IRI, a chosen property, label or local name."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from pyoxigraph import Triple

from kgstore.completion.links.data import IRI, ActivityLink, get_term_kind
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.iris import get_local_name, is_iri
from kgstore.mapping.stored_logs import iter_activity_sequences
from kgstore.mapping.vocabulary import KG, RDF, RDFS
from kgstore.store import Generation
from kgstore.text.labels import compute_label_key
from kgstore.text.messages import format_truncated_list

_MAX_LOGGED_ACTIVITIES = 12

logger = logging.getLogger(__name__)


class _TextIndex(NamedTuple):
    exact: dict[str, set[str]]  # the entities that have each text
    normalized: dict[str, set[str]]  # the same, ignoring case and punctuation


class EntityMatcher:
    """Finds the entities for an activity. `keys` and `labels` map entities to their texts."""

    def __init__(self, entities: set[str], keys: Mapping[str, list[str]], labels: Mapping[str, list[str]]) -> None:
        self._entities, self._keys, self._labels = entities, keys, labels

    def find_entities(self, activity: str) -> list[str]:
        """Return the matches of the first of IRI, keys, labels and local names that has any, exact ones preferred."""
        if activity in self._entities and get_term_kind(activity) == IRI:
            return [activity]
        key = compute_label_key(activity)
        matches = (index.exact.get(activity) or (key and index.normalized.get(key)) for index in self._indexes)
        return sorted(next(filter(None, matches), ()))

    @cached_property
    def _indexes(self) -> list[_TextIndex]:
        local_names = {name: [unquote(get_local_name(name))] for name in self._entities if get_term_kind(name) == IRI}
        indexes = []
        for texts_by_entity in (self._keys, self._labels, local_names):
            indexes.append(index := _TextIndex(defaultdict(set), defaultdict(set)))
            for entity in texts_by_entity.keys() & local_names.keys():
                for text in texts_by_entity[entity]:
                    index.exact[text].add(entity)
                    index.normalized[compute_label_key(text)].add(entity)
        return indexes


def link_logs(generation: Generation, matcher: EntityMatcher) -> tuple[list[list[str]], list[ActivityLink]]:
    """Return the cases, as entity names, of the logs that mention the graph, and the links of their activities."""
    event_types_by_log = defaultdict(list)
    event_types = {quad.subject for quad in generation.iter_facts(None, RDF.type, KG.EventType)}
    for node in sorted((node for node in event_types if not isinstance(node, Triple)), key=str):
        label, log = (generation.get_fact_value(node, predicate) for predicate in (RDFS.label, KG.inLog))
        if label is not None and log is not None:
            event_types_by_log[log].append((node.value, label.value))
    cases, links = [], []
    new_entities: dict[str, str] = {}  # an unmatched activity is the same entity in all logs
    for log, log_event_types in event_types_by_log.items():
        title = get_display_name(generation, log)
        matches = {activity: matcher.find_entities(activity) for _, activity in log_event_types}
        if not any(matches.values()):
            message = "The log %s is ignored: none of its activities matches an entity. --event-property can link them."
            logger.info(message, title)
            continue
        log_links = []
        for event_type, activity in log_event_types:
            entities = matches[activity] or [
                new_entities.setdefault(activity, activity if is_iri(activity) else event_type)
            ]
            log_links.append(ActivityLink(event_type, activity, tuple(entities), is_new=not matches[activity]))
        unambiguous = {link.activity: link.entities[0] for link in log_links if len(link.entities) == 1}
        sequences = iter_activity_sequences(generation, [log.value])
        cases += [list(filter(None, map(unambiguous.get, activities))) for activities in sequences]
        links += log_links
        _report_links(title, log_links)
    return list(filter(None, cases)), links


def _report_links(log_title: str, links: Sequence[ActivityLink]) -> None:
    unmatched = sorted(link.activity for link in links if link.is_new)
    ambiguous = sorted(
        f"{link.activity} ({format_truncated_list(link.entities, 3)})" for link in links if len(link.entities) > 1
    )
    counts = (f"{len(links) - len(unmatched) - len(ambiguous):,}", f"{len(links):,}")
    logger.info("The log %s: %s of %s activities are linked to entities.", log_title, *counts)
    for activities, message in (
        (unmatched, "These activities match no entity, and become new entities: %s."),
        (ambiguous, "These activities match several entities, and are ignored: %s."),
    ):
        if activities:
            logger.warning(message, format_truncated_list(activities, _MAX_LOGGED_ACTIVITIES))
    if max(len(unmatched), len(ambiguous)) > _MAX_LOGGED_ACTIVITIES:
        logger.warning("After training, 'kgstore query link-activities' lists them all.")
