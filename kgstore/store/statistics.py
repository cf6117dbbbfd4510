"""The statistics: a derived index that counts the facts in three *dimensions*: by class, by property and by graph.

The counts of a dimension can be many, so they are in a file that small writes leave alone. Those writes add their
deltas to a small header instead. Counting every triple would slow a large load down, so such a load counts only the
classes, and leaves the other dimensions to the next long-running write.
"""

import json
import typing
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pyoxigraph import Literal, Triple

from kgstore.store.generation import Generation, Graph, Resource, Term, is_reserved_graph
from kgstore.store.journal import select_for_subjects
from kgstore.store.label_index import LABEL_PREDICATES
from kgstore.store.layout import STATISTICS_FILE, STATISTICS_LAYOUT, TERM_COUNTS_FILE
from kgstore.store.quad_block import RDF_TYPE, CompressedBlock, compress_bytes, parse_terms

type Dimension = typing.Literal["classes", "properties", "graphs"]
type TermCounts = Counter[str]  # by N-Triples term

_PATTERNS: dict[Dimension, str] = {
    "classes": f"?s {RDF_TYPE} ?key",
    "properties": "?s ?key ?o",
    "graphs": "GRAPH ?key { ?s ?p ?o }",
}
# Objects matter only for classes and labels. Every other predicate is grouped into one row.
_NEEDS_OBJECT = " || ".join(f"sameTerm(?p, {predicate})" for predicate in (RDF_TYPE, *LABEL_PREDICATES))
_PROFILE_QUERY = f"""SELECT ?p ?value (COUNT(*) AS ?n) {{ SUBJECTS LATERAL {{ ?s ?p ?o }}
    BIND (IF({_NEEDS_OBJECT}, ?o, ?p) AS ?value)
}} GROUP BY ?p ?value"""
_MAX_DELTAS = 500
_TRIPLES_PER_LOOKUP = 60  # a scan reads this many triples in the time that profiling one subject twice takes


class SubjectProfile(NamedTuple):
    """What some subjects contribute to the statistics and to the label index. One query yields both."""

    counts: dict[Dimension, TermCounts]
    labels: set[Literal]


@dataclass
class _Header:
    # For each dimension that is counted, the changes since its file was written.
    deltas: dict[Dimension, dict[str, int]] = field(default_factory=dict)
    triple_count: int | None = None


def get_term_counts(generation: Generation, dimension: Dimension, graphs: list[Graph] | None = None) -> Counter[Any]:
    """Return the number of facts for each class, property or named graph, keyed by pyoxigraph term.

    This scans the facts if `graphs` restricts the count to some graphs, or if `dimension` is not counted yet.
    """
    deltas = None if graphs else _read_header(generation).deltas.get(dimension)
    counts = (
        _count_terms(generation, dimension, graphs=graphs)
        if deltas is None
        else _read_counts(generation, dimension, deltas)
    )
    return Counter(dict(zip(parse_terms(map(str.encode, counts)), counts.values(), strict=True)))


def get_triple_count(generation: Generation) -> int | None:
    """Return the number of distinct triples in the facts, or None if the properties are not counted yet."""
    return _read_header(generation).triple_count


def is_scan_faster(generation: Generation, changed_subject_count: int) -> bool:
    """Return whether the store is so small that scanning it beats profiling `changed_subject_count` subjects."""
    triple_count = get_triple_count(generation)
    return triple_count is not None and triple_count < _TRIPLES_PER_LOOKUP * changed_subject_count


def profile_subjects(generation: Generation, subjects: Sequence[Resource]) -> SubjectProfile:
    """Count the facts about `subjects`, and collect their labels."""
    counts: dict[Dimension, TermCounts] = {dimension: Counter() for dimension in _PATTERNS}
    labels = set()
    rows = select_for_subjects(generation.rdf, subjects, _PROFILE_QUERY, generation.get_merged_graphs())
    for predicate, value, count in rows:
        counts["properties"][str(predicate)] += int(count.value)
        if predicate == RDF_TYPE:
            counts["classes"][_format_term(value)] += int(count.value)
        elif isinstance(value, Literal):
            labels.add(value)
    if subjects and generation.fact_graphs[1:]:
        counts["graphs"] = _count_terms(generation, "graphs", subjects)
    return SubjectProfile(counts, labels)


def rebuild_index(transaction: Generation, count_all: bool) -> None:
    """Discard the statistics and count the classes again, and with `count_all` the other dimensions too."""
    _complete_header(transaction, _Header(), count_all)


def apply_changes(transaction: Generation, before: SubjectProfile, after: SubjectProfile, count_all: bool) -> None:
    """Update the statistics from the profiles of the changed subjects `before` and `after` the write.

    With `count_all`, also count the dimensions that an earlier write left out.
    """
    header = _read_header(transaction)
    if header.triple_count is not None:
        header.triple_count += after.counts["properties"].total() - before.counts["properties"].total()
    for dimension, previous_deltas in header.deltas.items():
        deltas = after.counts[dimension].copy()
        deltas.update(previous_deltas)
        deltas.subtract(before.counts[dimension])
        header.deltas[dimension] = {term: delta for term, delta in deltas.items() if delta}
        if len(header.deltas[dimension]) > _MAX_DELTAS:
            _write_counts(
                transaction, header, dimension, _read_counts(transaction, dimension, header.deltas[dimension])
            )
    _complete_header(transaction, header, count_all)


def _read_header(generation: Generation) -> _Header:
    content = generation.read_index_file(STATISTICS_FILE)
    return STATISTICS_LAYOUT.from_stored(_Header, json.loads(content)) if content else _Header()


def _complete_header(transaction: Generation, header: _Header, count_all: bool) -> None:
    """Count the required dimensions that `header` lacks, and write it."""
    for dimension in _PATTERNS.keys() - header.deltas.keys():
        if count_all or dimension == "classes":
            _write_counts(transaction, header, dimension, _count_terms(transaction, dimension))
    transaction.write_index_file(STATISTICS_FILE, json.dumps(STATISTICS_LAYOUT.to_stored(header)).encode())


def _read_counts(generation: Generation, dimension: Dimension, deltas: dict[str, int]) -> TermCounts:
    content = generation.read_index_file(TERM_COUNTS_FILE.format(dimension=dimension))
    return Counter(json.loads(CompressedBlock(content).decompress_bytes())) + Counter(deltas)


def _write_counts(transaction: Generation, header: _Header, dimension: Dimension, counts: TermCounts) -> None:
    content = compress_bytes(json.dumps(counts).encode()).frame
    transaction.write_index_file(TERM_COUNTS_FILE.format(dimension=dimension), content)
    header.deltas[dimension] = {}
    if dimension == "properties":
        header.triple_count = counts.total()


def _count_terms(
    generation: Generation, dimension: Dimension, subjects: Sequence[Resource] = (), graphs: list[Graph] | None = None
) -> TermCounts:
    """Count by querying the facts, optionally only those about `subjects` or in `graphs`."""
    pattern = f"SUBJECTS LATERAL {{ {_PATTERNS[dimension]} }}" if subjects else _PATTERNS[dimension]
    query = f"SELECT ?key (COUNT(*) AS ?n) {{ {pattern} }} GROUP BY ?key"
    default_graph = graphs or generation.get_merged_graphs()
    # Oxigraph would look each subject up in every listed graph, whereas a scan is faster without the reserved graphs.
    named_graphs = generation.fact_graphs[1:] if dimension == "graphs" and not subjects else None
    rows = select_for_subjects(generation.rdf, subjects, query, default_graph, named_graphs)
    return Counter(
        {
            _format_term(key): int(count.value)
            for key, count in rows
            if dimension != "graphs" or not is_reserved_graph(key)
        }
    )


def _format_term(term: Term | Triple) -> str:
    return f"<<( {term} )>>" if isinstance(term, Triple) else str(term)
