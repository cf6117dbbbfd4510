"""Adding and removing joins on a user's request."""

from itertools import product

from kgstore.errors import InputError, StoreError
from kgstore.facts.change import FactChange, change_facts
from kgstore.facts.joins import JOIN_ACTION
from kgstore.mapping.joins.followed_models import get_label_column
from kgstore.mapping.joins.index import KEY_INDEX_FILE
from kgstore.mapping.joins.links import iter_join_links
from kgstore.mapping.joins.listing import ColumnNames, JoinRecord, build_join_record, read_all_joins
from kgstore.mapping.joins.model import Column, ColumnPair, KeyJoin, Kind, Status
from kgstore.mapping.joins.records import RecordReader
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import Generation, StoreDirectory

_WHOLE_KINDS = {Kind.LOG: KG.EventLog, Kind.MODEL: KG.ProcessModel}


def decide_join(directory: StoreDirectory, source_name: str, target_name: str, status: Status) -> JoinRecord:
    """Give the join of the columns `source_name` and `target_name` the `status` ADDED or REMOVED, and return it.

    Raise `InputError` for a name that is unknown or ambiguous, and for adding a join in which no value matches.
    """
    for name in (source_name, target_name):
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"FROM and TO must be names such as assets.id, got {name!r}.")
    verb = "add" if status == Status.ADDED else "remove"
    with change_facts(directory, JOIN_ACTION, f"{verb} {source_name} to {target_name}") as change:
        transaction = change.transaction
        if not transaction.get_index_path(KEY_INDEX_FILE).exists():
            search = FactChange(transaction)
            search.joins.require_index()
            search.force_publish()
            search.apply_changes()
        joins, columns = read_all_joins(transaction)
        names = ColumnNames(transaction, [*columns, *_list_whole_columns(transaction)])
        pair = _resolve_pair(transaction, names, joins, (source_name, target_name), status)
        if not any(join.pair == pair and join.status == status for join in joins):
            change.joins.put_decision(pair, status)
            change.force_publish()
    with directory.open_snapshot() as snapshot:
        joins, columns = read_all_joins(snapshot)
        return build_join_record(ColumnNames(snapshot, columns), next(join for join in joins if join.pair == pair))


def _list_whole_columns(generation: Generation) -> list[Column]:
    return [
        get_label_column(kind, resource.value)
        for kind, rdf_class in _WHOLE_KINDS.items()
        for resource in generation.iter_subjects(RDF.type, rdf_class)
    ]


def _resolve_pair(
    generation: Generation, names: ColumnNames, joins: list[KeyJoin], texts: tuple[str, str], status: Status
) -> ColumnPair:
    """Return the pair that `texts` name: a listed join if there is one, and else the pair with the most links."""
    sources, targets = map(names.find_columns, texts)
    for parameter_name, text, columns in zip(("FROM", "TO"), texts, (sources, targets), strict=True):
        if not columns:
            raise names.create_unknown_name_error(parameter_name, text)
    pairs = [
        (source, target)
        for source, target in product(sources, targets)
        if source != target
        and source.records.kind != Kind.MODEL
        and target.records.kind != Kind.LOG
        and (source.records.kind == Kind.LOG) == (target.records.kind == Kind.MODEL)
    ]
    if not pairs:
        raise InputError(f"FROM and TO must be two different columns, or a log and a model, got {texts}.")
    listed_pairs = [join.pair for join in joins if join.pair in pairs]
    if status == Status.REMOVED and not listed_pairs:
        raise StoreError(f"There is no join of {texts[0]!r} to {texts[1]!r}. 'kgstore join' lists the joins.")
    pairs = listed_pairs or pairs
    if len({(source.records, target.records) for source, target in pairs}) > 1:
        choices = ", ".join(" to ".join(map(names.format_column, pair)) for pair in pairs[:5])
        raise InputError(f"{texts[0]!r} to {texts[1]!r} could be any of these: {choices}.")
    if listed_pairs or pairs[0][0].records.kind == Kind.LOG:
        return pairs[0]
    reader = RecordReader(generation)
    link_counts = {pair: sum(1 for _ in iter_join_links(reader, KeyJoin(*pair, status))) for pair in pairs}
    if not any(link_counts.values()):
        raise InputError(f"No value of {texts[0]!r} occurs exactly once in {texts[1]!r}, so nothing would be linked.")
    return max(pairs, key=link_counts.__getitem__)
