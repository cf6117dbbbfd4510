"""Keeping key joins and their links consistent with the other facts, through every change.

`kgstore.mapping.joins` defines the terms. Links belong to no source: they are written to the database directly.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from pyoxigraph import DefaultGraph, NamedNode, Quad

from kgstore.mapping.fact_kinds import JOINS, PLAIN_RDF
from kgstore.mapping.joins.detection import detect_joins
from kgstore.mapping.joins.followed_models import ModelMatcher
from kgstore.mapping.joins.index import KEY_INDEX_FILE, KeyIndex
from kgstore.mapping.joins.index_update import IndexUpdate
from kgstore.mapping.joins.links import Link, find_records, find_targets, iter_join_links
from kgstore.mapping.joins.model import ColumnPair, KeyJoin, Kind, RecordSet, Status, is_link_predicate
from kgstore.mapping.joins.records import RecordReader
from kgstore.mapping.joins.stored import build_join_quads, read_join_quads, read_joins
from kgstore.mapping.logs import LOGS
from kgstore.mapping.models import MODELS
from kgstore.mapping.rows import TABLES, get_table_name
from kgstore.mapping.tickets import TICKETS
from kgstore.mapping.vocabulary import JOIN, KG, RDF
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.store import Source, SourceRecord, Transaction
from kgstore.store.layout import OVERLAPPING_SOURCES_TOPIC
from kgstore.store.quad_block import QuadBlock

JOIN_ACTION = "join"

# Metadata of the ledger: the token of the last write that updated the joins, and the added joins that the index counts.
_TOPIC, _TOKEN_KEY, _ADDED_KEY = "joins", "token", "added"
# Up to this many changed subjects, or this share of the indexed values, point lookups are faster than scans.
_MIN_LOOKUP_LIMIT, _LOOKUP_SHARE = 2000, 0.05


class JoinTracker:
    """Collects which record sets a change to the facts of `transaction` touches, and then updates the joins."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._changed_sets: set[RecordSet] = set()
        self._changed_kinds: set[str] = set()
        self._has_arbitrary_changes = False  # from RDF or updates, which can state anything about any record
        self._new_decisions: dict[ColumnPair, Status] = {}
        self._is_index_required = False
        self._linked_subjects: set[str] = set()
        self._unlinked_subjects: set[str] = set()

    @property
    def has_unsearched_facts(self) -> bool:
        """Whether the store could have joins, and was last loaded by a version that found none."""
        is_searched = self._transaction.ledger.get_metadata(_TOPIC, _TOKEN_KEY) is not None
        return not is_searched and (self._needs_index() or self._has_instances(KG.EventLog, KG.ProcessModel))

    def track_source(self, record: SourceRecord) -> None:
        """Track that the source of `record` changes. Plain RDF that mentions loaded data needs the next method too."""
        self._changed_kinds.add(record.kind)
        collection = record.source.collection
        if record.kind == TICKETS:
            self._changed_sets.add(RecordSet(Kind.TICKETS, collection))
        elif record.kind == TABLES:
            self._changed_sets.add(RecordSet(Kind.ROWS, f"{collection}/{get_table_name(record.source)}"))
        elif record.kind == LOGS:
            self._changed_sets |= {RecordSet(Kind.CASES, collection), RecordSet(Kind.EVENTS, collection)}

    def track_arbitrary_change(self, block: QuadBlock) -> None:
        """Track a `block` of RDF or of an update. Only one with kgstore's IRIs can change a ticket or a case."""
        self._changed_kinds.add(PLAIN_RDF)
        self._has_arbitrary_changes = self._has_arbitrary_changes or any(
            map(block.may_mention, ("<urn:kgstore:", self._transaction.manifest.base))
        )

    def require_index(self) -> None:
        """Index the columns even if none would be compared, so that the user can name them."""
        self._is_index_required = True

    def put_decision(self, pair: ColumnPair, status: Status) -> None:
        """Record that the user adds or removes the join `pair`."""
        self._new_decisions[pair] = status

    def remove_orphaned_links(self, subjects: Iterable[str]) -> None:
        """Remove the links of those of the terms `subjects` that have no other fact, so that they count as gone."""
        transaction, links = self._transaction, list[Quad]()
        for term in subjects if transaction.get_index_path(KEY_INDEX_FILE).exists() else ():
            subject = NamedNode(term[1:-1]) if term[0] == "<" else None
            if subject and all(is_link_predicate(quad.predicate) for quad in transaction.iter_facts(subject)):
                links += transaction.iter_facts(subject)
        self._write_links(_format_links(links), set())

    def apply_changes(self) -> tuple[set[str], set[str]]:
        """Update the joins and their links. Return the terms of the subjects that gained a link, and that lost one."""
        transaction, ledger = self._transaction, self._transaction.ledger
        last_token = ledger.get_metadata(_TOPIC, _TOKEN_KEY)
        if last_token is None and transaction.manifest.action not in ("load", JOIN_ACTION):
            return set(), set()
        ledger.set_metadata(_TOPIC, _TOKEN_KEY, transaction.manifest.token)
        # The parent generation tells what changed only the first time that a transaction gets here.
        is_complete = last_token in (None, transaction.manifest.token) or bool(self._new_decisions)
        old_joins = read_joins(transaction)
        decisions = {join.pair: join.status for join in old_joins if join.status != Status.FOUND} | self._new_decisions
        if transaction.parent:  # an update may have deleted a description, and left its links
            old_joins += read_joins(transaction.parent)
        joins = self._update_model_joins(old_joins, decisions, is_complete)
        key_decisions = {pair: status for pair, status in decisions.items() if pair[0].records.kind != Kind.LOG}
        old_key_joins = [join for join in old_joins if join.source.records.kind != Kind.LOG]
        if old_key_joins or key_decisions or self._is_index_required or self._needs_index():
            with pause_garbage_collection():
                joins += self._update_key_joins(old_key_joins, key_decisions, is_complete)
        else:
            transaction.write_index_file(KEY_INDEX_FILE, None)
        old_quads = read_join_quads(transaction)
        new_quads = build_join_quads(join for join in joins if join.status != Status.SUGGESTED)
        if old_quads != new_quads:
            transaction.remove_block(QuadBlock.from_quads(old_quads - new_quads))
            transaction.add_blocks([QuadBlock.from_quads(new_quads - old_quads)])
        return self._linked_subjects, self._unlinked_subjects

    def _has_instances(self, *classes: NamedNode) -> bool:
        return all(self._transaction.has_fact(None, RDF.type, rdf_class) for rdf_class in classes)

    def _needs_index(self) -> bool:
        """Return whether the store has two columns that are compared. Logs, models or RDF alone have none."""
        return (
            self._has_instances(KG.Ticket)
            or self._has_instances(KG.Row)
            or (self._has_instances(KG.Case) and bool(self._transaction.ledger.list_records(kind=PLAIN_RDF)))
        )

    def _update_model_joins(
        self, old_joins: list[KeyJoin], decisions: dict[ColumnPair, Status], is_complete: bool
    ) -> list[KeyJoin]:
        """Return the joins of logs to models, and update their links."""
        transaction = self._transaction
        joins = list({join.pair: join for join in old_joins if join.source.records.kind == Kind.LOG}.values())
        previous_revisions = transaction.parent.manifest.revisions if transaction.parent else {}
        revisions = transaction.manifest.revisions
        is_current = all(revisions.get(kind) == previous_revisions.get(kind) for kind in (LOGS, MODELS))
        if is_current and not (is_complete or self._has_arbitrary_changes):
            return joins
        if not joins and not self._has_instances(KG.EventLog, KG.ProcessModel):
            return []
        matcher = ModelMatcher(transaction, decisions)
        joins = [
            join
            for log in set(transaction.iter_subjects(RDF.type, KG.EventLog))
            for join in matcher.iter_joins(log)
            if transaction.has_fact(NamedNode(join.target.records.name), RDF.type, KG.ProcessModel)
        ]
        links = {
            (f"<{join.source.records.name}>", str(KG.followsModel), f"<{join.target.records.name}>")
            for join in joins
            if join.is_active
        }
        self._write_links(_format_links(transaction.iter_facts(None, KG.followsModel)), links)
        return joins

    def _update_key_joins(
        self, old_joins: list[KeyJoin], decisions: dict[ColumnPair, Status], is_complete: bool
    ) -> list[KeyJoin]:
        """Update the key index, and return the joins of columns after updating their links."""
        transaction, reader = self._transaction, RecordReader(self._transaction)
        added_pairs = {pair for pair, status in decisions.items() if status == Status.ADDED}
        added_text = json.dumps(sorted(map(str, added_pairs)))
        if is_complete or transaction.ledger.get_metadata(_TOPIC, _ADDED_KEY) != added_text:
            transaction.write_index_file(KEY_INDEX_FILE, None)
            transaction.ledger.set_metadata(_TOPIC, _ADDED_KEY, added_text)
        is_new_index = not transaction.get_index_path(KEY_INDEX_FILE).exists()
        with KeyIndex(transaction) as index:
            update, scanned_sets = IndexUpdate(index, reader, added_pairs), set[RecordSet]()
            subjects = None if is_new_index else self._select_changed_subjects(index)
            if subjects is None or transaction.parent is None:
                scanned_sets = self._select_changed_sets(index, reader, is_new_index)
                update.rescan_sets(scanned_sets)
            else:
                update.apply_records(RecordReader(transaction.parent), subjects)
            joins = detect_joins(index.read_overlaps(), decisions)
            active_joins = [join for join in joins if join.is_active]
            toggled_pairs = {join.pair for join in old_joins if join.is_active} ^ {join.pair for join in active_joins}
            predicates = {
                join.link_predicate
                for join in (*old_joins, *active_joins)
                if join.pair in toggled_pairs or any(column.records in scanned_sets for column in join.pair)
            }
            self._relink_predicates(reader, active_joins, predicates)
            other_joins = [join for join in active_joins if join.link_predicate not in predicates]
            referrers = {
                NamedNode(term[1:-1])
                for join in other_joins
                for key in update.changed_keys.get(join.target, ())
                for term in find_records(reader, index, join.source, key)
            }
            self._relink_records(reader, index, other_joins, referrers.union(subjects or ()), predicates)
        return joins

    def _select_changed_subjects(self, index: KeyIndex) -> set[NamedNode] | None:
        """Return the subjects that have changed, or None if they are too many to look up."""
        transaction = self._transaction
        value_count = sum(overlap.value_count for pair, overlap in index.read_overlaps().items() if pair[0] == pair[1])
        limit = max(_MIN_LOOKUP_LIMIT, int(_LOOKUP_SHARE * value_count))
        changed, parent = transaction.journal.get_changed_subjects(), transaction.parent
        if parent is None or changed is None or len(changed) > limit:
            return None
        subjects = {subject for subject in changed if isinstance(subject, NamedNode)}
        # A case belongs to the collection of its log, and an event to that of its case.
        roots = {
            subject
            for subject in subjects
            for predicate, membership in ((KG.collection, KG.inLog), (KG.inLog, KG.inCase))
            if parent.has_fact(None, membership, subject)
            and transaction.get_fact_value(subject, predicate) != parent.get_fact_value(subject, predicate)
        }
        for membership in (KG.inLog, KG.inCase):
            members = (member for root in roots for member in transaction.iter_subjects(membership, root))
            roots = roots.union(islice(members, limit + 1))
        return subjects | roots if len(roots) <= limit else None

    def _select_changed_sets(self, index: KeyIndex, reader: RecordReader, is_new_index: bool) -> set[RecordSet]:
        record_sets, known_sets = set(self._changed_sets), {column.records for column in index.known_columns}
        if is_new_index or self._has_arbitrary_changes:
            record_sets |= known_sets | reader.list_record_sets()
        if is_new_index or PLAIN_RDF in self._changed_kinds:
            record_sets |= {records for records in known_sets if records.kind == Kind.RESOURCES}
            record_sets |= reader.list_resource_sets()
        return record_sets

    def _relink_predicates(self, reader: RecordReader, joins: list[KeyJoin], predicates: Collection[NamedNode]) -> None:
        """Replace all links that have one of `predicates` with those of `joins`."""
        old_links = {
            (subject, term, target)
            for predicate, term in zip(predicates, map(str, predicates), strict=True)
            for subject, target in reader.scan_predicate(predicate)
            if target[0] == "<"
        }
        links = {link for join in joins if join.link_predicate in predicates for link in iter_join_links(reader, join)}
        self._write_links(old_links, links)

    def _relink_records(
        self,
        reader: RecordReader,
        index: KeyIndex,
        joins: list[KeyJoin],
        subjects: Collection[NamedNode],
        current_predicates: Collection[NamedNode],
    ) -> None:
        """Replace the links of `subjects` with those of `joins`, apart from the links with `current_predicates`."""
        old_links, links = set[Link](), set[Link]()
        for subject in subjects:
            record, term = reader.read_record(subject), str(subject)
            old_links |= _format_links(quad for quad in record.links if quad.predicate not in current_predicates)
            links.update(
                (term, str(join.link_predicate), target)
                for join in joins
                if join.source.records == record.records
                for key in record.cells.get(join.source.predicate, ())
                for target in find_targets(reader, index, join.target, key) - {term}
            )
        self._write_links(old_links, links)

    def _write_links(self, old_links: set[Link], links: set[Link]) -> None:
        """Replace `old_links` with `links`, but keep a kg: link that the user has stated."""
        transaction, added_links, removed_links = self._transaction, links - old_links, old_links - links
        if subjects := {subject for subject, predicate, _ in removed_links if JOIN.iri not in predicate}:
            stated_links = (quad for block in self._iter_stated_blocks(subjects) for quad in block)
            removed_links -= _format_links(quad for quad in stated_links if quad.predicate.value.startswith(KG.iri))
        if not (added_links or removed_links):
            return
        transaction.remove_block(_serialize_links(removed_links))
        transaction.add_blocks([_serialize_links(added_links)])
        transaction.bump_revision(JOINS)
        self._linked_subjects.update(link[0] for link in added_links)
        self._unlinked_subjects.update(link[0] for link in removed_links)

    def _iter_stated_blocks(self, subjects: set[str]) -> Iterator[QuadBlock]:
        """Yield what updates and RDF files state about `subjects`, except for exports, whose links were derived."""
        ledger = self._transaction.ledger
        yield self._transaction.inserted_quads.select_subjects(subjects)
        for key in ledger.list_metadata_keys(OVERLAPPING_SOURCES_TOPIC):
            source = Source(*json.loads(key))
            if not any(block.has_object(KG.KeyJoin) for block in ledger.read_blocks(source)):
                yield from (block.select_subjects(subjects) for block in ledger.read_blocks(source))


def _format_links(quads: Iterable[Quad]) -> set[Link]:
    """Return the terms of those `quads` that are in the default graph, where links are kept."""
    return {
        (str(quad.subject), str(quad.predicate), str(quad.object))
        for quad in quads
        if quad.graph_name == DefaultGraph()
    }


def _serialize_links(links: Iterable[Link]) -> QuadBlock:
    return QuadBlock.from_text("".join([f"{subject} {predicate} {target} .\n" for subject, predicate, target in links]))
