"""Computing the links that joins give: for one record by point lookups, or for whole columns by scans."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from pyoxigraph import Literal, NamedNode

from kgstore.mapping.joins.index import KeyIndex, is_identifying
from kgstore.mapping.joins.model import Column, KeyJoin
from kgstore.mapping.joins.records import RecordReader, index_terms_by_key
from kgstore.mapping.joins.stored import read_joins
from kgstore.store import Generation

type Link = tuple[str, str, str]  # the terms of a triple


def find_records(reader: RecordReader, index: KeyIndex, column: Column, key: str) -> set[str]:
    """Return the terms of the records that have `key` in the indexed `column`."""
    return {record for term in index.find_terms(column, key) for record in reader.find_records(column, term)}


def find_targets(reader: RecordReader, index: KeyIndex, column: Column, key: str) -> set[str]:
    """Return the terms of the records that `key` identifies in `column`. An ambiguous key identifies none."""
    record_count = sum(index.find_terms(column, key).values())
    return find_records(reader, index, column, key) if is_identifying(column, record_count) else set()


def iter_join_links(reader: RecordReader, join: KeyJoin) -> Iterator[Link]:
    """Yield all links of `join`. No record links to itself."""
    targets, predicate = defaultdict(list), str(join.link_predicate)
    for record, key, _ in reader.scan_column(join.target):
        targets[key].append(record)
    for record, key, _ in reader.scan_column(join.source):
        if (matches := targets.get(key)) and is_identifying(join.target, len(matches)):
            yield from ((record, predicate, target) for target in matches if target != record)


def resolve_links(
    generation: Generation, kind: str, values: Mapping[NamedNode, Iterable[Literal]]
) -> list[tuple[NamedNode, NamedNode]]:
    """Return the (link predicate, target) pairs that a record of `kind` with `values`, by predicate, would get."""
    return _resolve_values(generation, kind, values, is_incoming=False)


def resolve_incoming_links(
    generation: Generation, kind: str, values: Mapping[NamedNode, Iterable[Literal]]
) -> list[tuple[NamedNode, NamedNode]]:
    """Return the (link predicate, source) pairs of the links that would point to such a record."""
    return _resolve_values(generation, kind, values, is_incoming=True)


def _resolve_values(
    generation: Generation, kind: str, values: Mapping[NamedNode, Iterable[Literal]], is_incoming: bool
) -> list[tuple[NamedNode, NamedNode]]:
    keys = {predicate: index_terms_by_key(map(str, literals)) for predicate, literals in values.items()}
    reader, find_terms, links = RecordReader(generation), find_records if is_incoming else find_targets, set()
    with KeyIndex(generation) as index:
        for join in read_joins(generation):
            near, far = join.pair[::-1] if is_incoming else join.pair
            for key in keys.get(near.predicate, ()) if join.is_active and near.records.kind == kind else ():
                links |= {(join.link_predicate, NamedNode(term[1:-1])) for term in find_terms(reader, index, far, key)}
    return sorted(links, key=str)
