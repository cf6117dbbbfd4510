"""Fingerprints, which compare the content of two sources whatever their names, and so their IRIs, are.

A *feature* is one event of a log, or one statement of another source. Unlike a sketch, a fingerprint is computed from
the ledger's blocks and never stored. That is slow, so it is done only for sources that a cheaper test has singled out.
"""

import heapq
import re
from collections.abc import Iterator
from datetime import time
from pathlib import PurePosixPath
from urllib.parse import quote

from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.ledger_logs import LedgerLog
from kgstore.mapping.logs import LOGS
from kgstore.mapping.ntriples import format_string
from kgstore.mapping.vocabulary import KG
from kgstore.readers.event_logs.event_log import Event
from kgstore.store import Generation, SourceRecord

_MAX_FEATURE_COUNT = 200_000  # a larger source is sampled
_IGNORED_PREDICATES = {str(predicate) for predicate in (KG.collection, KG.sourcePath, KG.bounds, KG.waypoints)}


class Fingerprint:
    """The hashed features of the source of `record`, as `generation` holds it."""

    def __init__(self, generation: Generation, record: SourceRecord) -> None:
        self.has_times = False  # of events
        self.has_local_terms = False  # blank nodes or relative IRIs, which another source would store a second time
        self.model_hashes: set[int] = set()  # one for each whole model
        self._groups_by_feature: dict[int, int] = {}  # a group is a case; other sources are a single group
        self._modulus = 1  # only the features that are multiples of it are kept
        iter_features = self._iter_events if record.kind == LOGS else self._iter_statements
        for feature, group in iter_features(generation, record):
            if not feature % self._modulus:
                self._groups_by_feature[feature] = group
                if len(self._groups_by_feature) > _MAX_FEATURE_COUNT:
                    self._modulus *= 2
                    self._groups_by_feature = self._sample_features(self._modulus)

    def list_smallest_features(self, count: int) -> list[int]:
        """Return a sample of `count` features that similar sources are likely to share."""
        return heapq.nsmallest(count, self._groups_by_feature)

    def compute_overlap(self, other: Fingerprint) -> float:
        """Return the fraction of the smaller source's features that the other has too, in the groups of both."""
        first, second = self._sample_features(other._modulus), other._sample_features(self._modulus)
        groups = set(first.values()).intersection(second.values())
        min_count = min(sum(group in groups for group in features.values()) for features in (first, second))
        return len(first.keys() & second.keys()) / min_count if min_count else 0.0

    def is_contained_in(self, other: Fingerprint) -> bool:
        """Return whether `other` has every feature of this source."""
        return self._sample_features(other._modulus).keys() <= other._groups_by_feature.keys()

    def _sample_features(self, modulus: int) -> dict[int, int]:
        return {feature: group for feature, group in self._groups_by_feature.items() if not feature % modulus}

    def _iter_events(self, generation: Generation, record: SourceRecord) -> Iterator[tuple[int, int]]:
        log = LedgerLog(generation, record.source)
        if log.is_object_centric:
            self.has_times = True
            yield from (
                (_hash_event(hash(key), event), hash(key)) for key, event in log.read_object_log().events.items()
            )
            return
        for cases in log.read_cases_by_block(None).values():
            for case in cases:
                feature = case_hash = hash(case.id)
                for event in case.events:  # an event without a time is identified by the events before it
                    feature = _hash_event(case_hash if event.time else feature, event)
                    self.has_times |= event.time is not None
                    yield feature, case_hash

    def _iter_statements(self, generation: Generation, record: SourceRecord) -> Iterator[tuple[int, int]]:
        local_pattern = _build_local_pattern(generation.manifest.base, record)
        default_name = format_string(PurePosixPath(record.source.path).stem)  # of a model that has none
        for block in generation.ledger.read_blocks(record.source):
            neutral_block = block.delete_matches(local_pattern)
            self.has_local_terms |= neutral_block.byte_count < block.byte_count
            features = {
                hash((subject, predicate, value))
                for subject, predicate, value in neutral_block.iter_rows()
                if predicate not in _IGNORED_PREDICATES and (subject, value) != ("<>", default_name)
            }
            if record.kind != PLAIN_RDF:
                self.model_hashes.add(hash(frozenset(features)))
            yield from ((feature, 0) for feature in features)


def _hash_event(context_hash: int, event: Event) -> int:
    """Hash what identifies `event`. Without a time of day, events of unrelated logs differ only in their resource."""
    has_time_of_day = event.time is not None and event.time.time() != time.min
    local_time = event.time and event.time.replace(tzinfo=None)
    return hash((context_hash, event.activity, local_time, "" if has_time_of_day else event.resource))


def _build_local_pattern(base: str, record: SourceRecord) -> str:
    """Return a regular expression for the part of a term that depends on the name of the source of `record`."""
    if record.kind != PLAIN_RDF:
        return f"{re.escape(base)}(?:model|definition)/[^/>]+"
    path = re.escape(quote(record.source.path, safe="/@"))
    return rf"{re.escape(base)}document/[^/>]+/(?:{path})?|(?<=_:)s[0-9a-f]{{16}}n\d+"
