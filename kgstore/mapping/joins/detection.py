"""Deciding which pairs of columns are joins, and which of those could be a coincidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from pyoxigraph import NamedNode

from kgstore.mapping.joins.model import KEY_PREDICATES, Column, ColumnPair, KeyJoin, Kind, Status
from kgstore.mapping.vocabulary import ATTRIBUTE, DCTERMS, KG, RDFS
from kgstore.readers.tables.headers import compute_header_key

_ROLE_PREDICATES = (KG.ticketType, KG.priority, KG.project, KG.reporter, KG.status, KG.templateName, KG.resource)
_KIND_RANKS = {kind: rank for rank, kind in enumerate(Kind)}
_REFERENCE_HEADER = re.compile(r"(id|key|code|ref|parent|number|no|nr)$", re.IGNORECASE)
_ALTERNATE_KEY_HEADER = re.compile(r"(id|identifier|key|code|tag|number|nummer|serial|sku|mail|login|name)$")
_COMMON_WORDS = frozenset(("yes", "no", "true", "false", "none", "null", "unknown", "other"))
_MAX_SMALL_INTEGER_DIGITS = 5
_MIN_SHARE = 0.5
_MIN_UNIQUE_SHARE = 0.95
_MIN_SHARE_OF_COMMON_KEYS = 0.8
_MIN_REFERENCED_KEYS = 3  # for a source that covers most of a target, and has many other values
_MIN_CODES = 10  # so many equal codes are no coincidence, whatever their share
_MIN_SAMPLE_SHARE = 0.2  # for the columns that can have millions of values


class Specificity(IntEnum):
    """How unlikely it is that two unrelated columns share a key."""

    COMMON = 0  # a small integer, one character, or a word such as "yes"
    LARGE_INTEGER = 1
    WORD = 2
    CODE = 3  # digits with other characters, such as "CI0042"


@dataclass
class Overlap:
    """The keys of a source column that identify a record of a target column, and how many source values have them."""

    key_counts: Counter[Specificity] = field(default_factory=Counter)
    value_count: int = 0


_find_digit = re.compile(r"\d").search


def classify_key(key: str) -> Specificity:
    """Return the specificity of `key`.

    >>> [classify_key(key).name for key in ("17", "4711001", "network", "ci0042")]
    ['COMMON', 'LARGE_INTEGER', 'WORD', 'CODE']
    """
    if key.isdigit():
        return Specificity.LARGE_INTEGER if len(key.lstrip("0")) > _MAX_SMALL_INTEGER_DIGITS else Specificity.COMMON
    if len(key) == 1 or key in _COMMON_WORDS:
        return Specificity.COMMON
    return Specificity.CODE if _find_digit(key) else Specificity.WORD


def is_source_predicate(kind: Kind, predicate: NamedNode) -> bool:
    """Return whether the values of `predicate` on a record of `kind` are searched for the keys of other records."""
    if kind == Kind.RESOURCES:
        return predicate not in KEY_PREDICATES[kind] and not predicate.value.startswith(RDFS.iri)
    return predicate in _ROLE_PREDICATES or predicate.value.startswith(ATTRIBUTE.iri)


def has_alternate_key_header(column: Column) -> bool:
    """Return whether `column` identifies its rows or resources if it is unique, as a serial number does."""
    is_key_header = _ALTERNATE_KEY_HEADER.search(compute_header_key(column.header)) is not None
    return is_key_header and column.records.kind in (Kind.ROWS, Kind.RESOURCES)


def is_nearly_unique(key_count: int, value_count: int) -> bool:
    """Return whether a column with `value_count` values, and `key_count` distinct ones, can be an alternate key."""
    return key_count >= max(2, _MIN_UNIQUE_SHARE * value_count)


def can_detect_join(source: Column, target: Column) -> bool:
    """Return whether `source` is compared with `target` without `kgstore join add`.

    Logs are not compared with logs, nor RDF with RDF. Two key columns are compared in one direction only.
    """
    source_kind, target_kind = source.records.kind, target.records.kind
    if not target.is_key:
        is_other_set = source.records != target.records and not source_kind == target_kind == Kind.RESOURCES
        return is_other_set and not source.is_key and has_alternate_key_header(target)
    if not source.is_key:
        is_within_logs = source_kind in (Kind.CASES, Kind.EVENTS) and target_kind == Kind.CASES
        return not is_within_logs and not source_kind == target_kind == Kind.RESOURCES
    if source_kind == target_kind == Kind.ROWS:
        is_first = source.records < target.records or (
            source.records != target.records and target.predicate == RDFS.label
        )
        return source.predicate == DCTERMS.identifier and is_first
    is_identifier = source.predicate == DCTERMS.identifier
    return _KIND_RANKS[source_kind] < _KIND_RANKS[target_kind] and (is_identifier or target_kind == Kind.RESOURCES)


def is_join_candidate(
    source: Column, sample_matches: Mapping[str, Sequence[Column]], alternate_keys: Container[Column]
) -> bool:
    """Return whether `source` is worth reading in full. `sample_matches` has the columns with each sampled key."""
    is_large = source.records.kind in (Kind.EVENTS, Kind.RESOURCES)
    is_reference = _REFERENCE_HEADER.search(source.header) is not None
    match_count = sum(
        any(
            can_detect_join(source, target)
            and (target.is_key or target in alternate_keys)
            and (
                is_reference
                or classify_key(key) != Specificity.COMMON
                or not (is_large or target.records == source.records)
            )
            for target in targets
        )
        for key, targets in sample_matches.items()
        if key not in _COMMON_WORDS
    )
    return match_count > is_large * _MIN_SAMPLE_SHARE * len(sample_matches)


def detect_joins(overlaps: Mapping[ColumnPair, Overlap], decisions: Mapping[ColumnPair, Status]) -> list[KeyJoin]:
    """Return the joins that `overlaps` show, and those that the user's `decisions` added or removed."""

    def create_join(source: Column, target: Column, status: Status) -> KeyJoin:
        matched, total = (overlaps.get((source, other), Overlap()) for other in (target, source))
        return KeyJoin(source, target, status, matched.value_count, total.value_count)

    candidates = defaultdict[Column, list[KeyJoin]](list)
    for (source, target), overlap in overlaps.items():
        if source != target and can_detect_join(source, target):
            totals = overlaps[source, source], overlaps[target, target]
            is_unique = target.is_key or is_nearly_unique(totals[1].key_counts.total(), totals[1].value_count)
            if is_unique and (status := _assess_overlap(overlap, *totals, has_source_key=source.is_key)):
                candidates[source].append(create_join(source, target, status))
    joins = [join for source_joins in candidates.values() for join in _select_targets(source_joins)]
    decided_sets = {(source, target.records) for source, target in decisions}
    return [
        *(join for join in joins if (join.source, join.target.records) not in decided_sets),
        *(create_join(source, target, status) for (source, target), status in decisions.items()),
    ]


def _assess_overlap(overlap: Overlap, source: Overlap, target: Overlap, has_source_key: bool) -> Status | None:
    """Return FOUND, SUGGESTED, or None if `overlap` is too small. `source` and `target` are the columns' totals."""
    counts, key_count = overlap.key_counts, overlap.key_counts.total()
    source_share = key_count / source.key_counts.total()
    is_plausible = (
        max(source_share, overlap.value_count / source.value_count) >= _MIN_SHARE
        or key_count >= max(_MIN_REFERENCED_KEYS, _MIN_SHARE * target.key_counts.total())
        or counts[Specificity.CODE] >= _MIN_CODES
    )
    if not is_plausible:
        return None
    # A counter that starts at 1 has large integers too.
    if counts[Specificity.COMMON] and 2 * (counts[Specificity.COMMON] + counts[Specificity.LARGE_INTEGER]) > key_count:
        return Status.SUGGESTED if has_source_key or source_share >= _MIN_SHARE_OF_COMMON_KEYS else None
    return Status.FOUND if key_count > 1 or counts[Specificity.CODE] else Status.SUGGESTED


def _select_targets(joins: Sequence[KeyJoin]) -> Iterator[KeyJoin]:
    """Yield the best of the `joins` of one source for each target set.

    A column of ticket ids also matches the tickets' cases, which it reaches through kg:hasCase. A column of ids also
    matches the other columns that refer to the same records, so an alternate key counts only if no key column does.
    """

    def compute_rank(join: KeyJoin) -> tuple[bool, int, int]:
        predicates = KEY_PREDICATES[join.target.records.kind]
        preference = predicates.index(join.target.predicate) if join.target.is_key else len(predicates)
        return join.is_active, join.matched_count, -preference

    if any(join.is_active and join.target.is_key for join in joins):
        joins = [join for join in joins if join.target.is_key]
    joins = sorted(joins, key=lambda join: join.target.predicate.value)  # for ties

    best_joins = {join.target.records: join for join in sorted(joins, key=compute_rank)}.values()
    ticket_ranks = [compute_rank(join) for join in best_joins if join.target.records.kind == Kind.TICKETS]
    has_active_join = any(join.is_active for join in best_joins)
    for join in best_joins:
        is_indirect = join.target.records.kind == Kind.CASES and any(
            rank >= compute_rank(join) for rank in ticket_ranks
        )
        if join.link_predicate == KG.hasCase or (not is_indirect and (join.is_active or not has_active_join)):
            yield join
