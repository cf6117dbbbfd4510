"""Joins as users see them: the names of their columns, and the list of all joins with the suggested ones."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TypedDict

from pyoxigraph import NamedNode

from kgstore.errors import InputError
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.joins.detection import detect_joins
from kgstore.mapping.joins.index import KeyIndex
from kgstore.mapping.joins.model import Column, KeyJoin, Kind, RecordSet, Status
from kgstore.mapping.joins.stored import read_joins
from kgstore.mapping.rows import read_table_definitions
from kgstore.mapping.vocabulary import DCTERMS, KG, RDFS
from kgstore.readers.row_table import list_label_keys
from kgstore.readers.tables.headers import LOG_HEADERS, TICKET_HEADERS, compute_header_key, compute_header_keys
from kgstore.store import Generation
from kgstore.text.messages import format_truncated_list

JoinRecord = TypedDict(
    "JoinRecord",
    {"from": str, "to": str, "status": str, "coverage": float, "matched": int, "values": int, "property": str},
)

_COLUMN_NAMES = {DCTERMS.identifier: "id", KG.ticketType: "type", KG.templateName: "template"}
_ROLE_HEADERS = {Kind.TICKETS: TICKET_HEADERS, Kind.CASES: LOG_HEADERS, Kind.EVENTS: LOG_HEADERS}
_FILE_EXTENSIONS = re.compile(r"(?<=.)(\.[a-z][a-z0-9]{0,7})+$", re.IGNORECASE)
_MAX_LISTED_NAMES = 12


class ColumnNames:
    """Names `columns` of `generation` as SET.COLUMN, with the shortest name that distinguishes each set."""

    def __init__(self, generation: Generation, columns: Iterable[Column]) -> None:
        self._generation = generation
        self._columns = set(columns)
        self._set_names = {
            records: self._list_set_names(records) for records in {records for records, _ in self._columns}
        }
        self._name_counts = Counter(name for names in self._set_names.values() for name in set(names))

    def format_column(self, column: Column) -> str:
        """Return the name of `column`. That of a log or a model is the name of its set."""
        names = self._set_names[column.records]
        name = next((name for name in names if self._name_counts[name] == 1), names[-1])
        is_whole = column.records.kind in (Kind.LOG, Kind.MODEL)
        return name if is_whole else f"{name}.{_COLUMN_NAMES.get(column.predicate, column.header)}"

    def find_columns(self, text: str) -> list[Column]:
        """Return the columns that `text` can name. The name of a set alone stands for its key columns."""
        columns = []
        for column in sorted(self._columns, key=str):
            for name in self._set_names[column.records]:
                prefix, suffix = text[: len(name)], text[len(name) :]
                is_default = column.is_key or column.records.kind in (Kind.LOG, Kind.MODEL)
                if prefix.casefold() == name.casefold() and (
                    self._has_header(column, suffix[1:]) if suffix.startswith(".") else not suffix and is_default
                ):
                    columns.append(column)
        exact_columns = [column for column in columns if self.format_column(column) == text]
        return list(dict.fromkeys(exact_columns or columns))

    def create_unknown_name_error(self, parameter_name: str, text: str) -> InputError:
        """Return the error for a `text` that names no column, which lists the columns of its set, or else the sets."""
        names = sorted(set(map(self.format_column, self._columns)))
        columns = [name for name in names if name.casefold().startswith(f"{text.rpartition('.')[0].casefold()}.")]
        sets = sorted(
            {self.format_column(Column(records, DCTERMS.identifier)).removesuffix(".id") for records in self._set_names}
        )
        choices = format_truncated_list(columns or sets, _MAX_LISTED_NAMES) or "none"
        return InputError(
            f"{parameter_name} must be SET.COLUMN, got {text!r}. The {'columns' if columns else 'sets'} are: {choices}."
        )

    def _has_header(self, column: Column, text: str) -> bool:
        """Return whether `text` is the name of `column`, its predicate's IRI, or a header that its role can have."""
        kind, name = column.records.kind, _COLUMN_NAMES.get(column.predicate, column.header)
        keys = set(compute_header_keys([name, column.header]))
        if kind == Kind.ROWS and column.is_key:
            collection, _, table_name = column.records.name.rpartition("/")
            if column.predicate == RDFS.label:
                keys.update(list_label_keys(table_name))
            elif table := read_table_definitions(self._generation, collection).get(table_name):
                keys.add(compute_header_key(" ".join(table.id_headers)))
        elif kind in _ROLE_HEADERS and (column.is_key or column.predicate.value.startswith(KG.iri)):
            keys |= _ROLE_HEADERS[kind].collect_keys("case" if kind == Kind.CASES else name)
        return text.strip("<>") == column.predicate.value or compute_header_key(text) in keys

    def _list_set_names(self, records: RecordSet) -> list[str]:
        """Return the names of `records`, from the shortest to one that is unique."""
        kind, name = records
        if kind in (Kind.LOG, Kind.MODEL):
            label = get_display_name(self._generation, NamedNode(name))
            return [
                f"{kind}:{_FILE_EXTENSIONS.sub('', label)}",
                f"{kind}:{label}",
                _FILE_EXTENSIONS.sub("", label),
                label,
                name,
            ]
        if kind == Kind.RESOURCES:
            return [get_local_name(name) or "resources", f"{kind}:{get_local_name(name)}", name or "resources"]
        collection, table = name.rsplit("/", 1) if kind == Kind.ROWS and "/" in name else (name, None)
        stem = table or _FILE_EXTENSIONS.sub("", collection)
        short_names = [] if kind == Kind.EVENTS else [stem]
        return [*short_names, f"{kind}:{stem}", *([] if kind == Kind.EVENTS else [collection]), str(records)]


def read_all_joins(generation: Generation) -> tuple[list[KeyJoin], Collection[Column]]:
    """Return the stored and the suggested joins, and the columns that have been compared."""
    joins = read_joins(generation)
    with KeyIndex(generation) as index:
        detected = detect_joins(
            index.read_overlaps(), {join.pair: join.status for join in joins if join.status != Status.FOUND}
        )
        populated_sets = index.read_sample_digests().keys() | {RecordSet(Kind.RESOURCES, "")}
        columns = {column for column in index.known_columns if column.records in populated_sets}
    joins += (join for join in detected if join.status == Status.SUGGESTED)
    return joins, columns.union(*(join.pair for join in joins))


def list_joins(generation: Generation, known_joins: Collection[KeyJoin] = ()) -> list[JoinRecord]:
    """Return the joins of `generation` but `known_joins`: those with links, then the suggested, then the removed."""
    joins, columns = read_all_joins(generation)
    names = ColumnNames(generation, columns)
    ranks = {Status.SUGGESTED.value: 1, Status.REMOVED.value: 2}
    records = [build_join_record(names, join) for join in set(joins).difference(known_joins)]
    return sorted(records, key=lambda record: (ranks.get(record["status"], 0), record["from"], record["to"]))


def build_join_record(names: ColumnNames, join: KeyJoin) -> JoinRecord:
    """Describe `join`, whose columns are among those of `names`."""
    return {
        "from": names.format_column(join.source),
        "to": names.format_column(join.target),
        "status": join.status.value,
        "coverage": round(join.coverage, 4),
        "matched": join.matched_count,
        "values": join.value_count,
        "property": join.link_predicate.value,
    }


def describe_join(record: JoinRecord) -> str:
    """Return a sentence about `record`. For a suggested join, it has the command that adds it."""
    noun = "activities" if record["property"] == KG.followsModel.value else "values"
    percentage = 100 * record["matched"] // max(record["values"], 1)
    coverage = f"{record['matched']:,} of {record['values']:,} {noun} match ({percentage}%)"
    text = f"{record['from']} to {record['to']}"
    if record["status"] == Status.SUGGESTED:
        command = shlex.join(["kgstore", "join", "add", record["from"], record["to"]])
        return f"Suggested join of {text}: {coverage}, which could be a coincidence. To link them: {command}"
    return f"Removed the join of {text}." if record["status"] == Status.REMOVED else f"Joined {text}: {coverage}."
