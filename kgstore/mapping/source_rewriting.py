"""Rewriting the triples of stored tickets, rows, logs and models under privacy options, with the IRIs that follow.

An IRI that was minted from a value must change with that value, or it would keep the value readable and would not
match the record when it is loaded again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from kgstore.mapping import iris
from kgstore.mapping.concepts import CONCEPT_KINDS
from kgstore.mapping.logs import EVENT_TYPE_SEGMENT, LogWriter, mint_case_iri
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.rows import TableDefinition, get_row_source, get_table_name, parse_row, serialize_row
from kgstore.mapping.stored_columns import RecordKind, StoredColumnFilter
from kgstore.mapping.stored_tickets import build_ticket
from kgstore.mapping.tickets import get_ticket_source, serialize_template, serialize_ticket
from kgstore.mapping.vocabulary import DCTERMS, KG, RDFS
from kgstore.readers.row_table import assign_content_id
from kgstore.readers.ticket import Template
from kgstore.readers.ticket_table import compute_content_id
from kgstore.store import Source
from kgstore.store.quad_block import QuadBlock

_IDENTIFIER, _LABEL, _TEMPLATE_NAME = map(str, (DCTERMS.identifier, RDFS.label, KG.templateName))
_STANDS_FOR = str(KG.standsFor)
_CONCEPT_KINDS = {str(predicate): kind for kind in CONCEPT_KINDS for predicate in kind.referencing_predicates}
_KINDS_BY_SEGMENT = {
    "ticket": RecordKind.TICKET,
    "definition": RecordKind.TEMPLATE,
    "model": RecordKind.MODEL,
    "row": RecordKind.ROW,
}


class SourceRewriter:
    """Applies `column_filter` to blocks with IRIs under `base`. `new_terms` maps each IRI that changes, as a term."""

    def __init__(self, base: str, column_filter: StoredColumnFilter) -> None:
        self.new_terms: dict[str, str] = {}
        self._base = base
        self._filter = column_filter
        self._content_id_counts: Counter[str] = Counter()
        self._row_hash_counts = defaultdict[str, Counter[str]](Counter)  # by table

    def rewrite_ticket(self, source: Source, block: QuadBlock) -> tuple[Source, QuadBlock]:
        """Return the new source and triples of the ticket in `block`. Its id can change, and with it the source."""
        if (new_block := self.rewrite_block(block)) is block:
            return source, block
        old, new = build_ticket("", block), build_ticket("", new_block)
        content_id, old_content_id = compute_content_id(new), compute_content_id(old)
        if not new.id or (old.id.partition("-")[0] == old_content_id != content_id):
            self._content_id_counts[content_id] += 1
            count = self._content_id_counts[content_id]
            new.id = content_id if count == 1 else f"{content_id}-{count}"
        new_block = QuadBlock.from_text(serialize_ticket(new, self._base, source.collection))
        self._add_renaming(block, new_block)
        return get_ticket_source(source.collection, new.id), new_block

    def rewrite_row(
        self, tables: Mapping[str, TableDefinition], source: Source, block: QuadBlock
    ) -> tuple[Source, QuadBlock]:
        """Do what `rewrite_ticket` does, for a row of one of `tables`, which are keyed by name."""
        table, old = tables[get_table_name(source)], parse_row(block)
        new = self._filter.filter_row(old, table.id_headers)
        if not new.id:
            assign_content_id(new, self._row_hash_counts[table.name])
        if new == old:
            return source, block
        new_block = QuadBlock.from_text(serialize_row(new, self._base, table))
        self._add_renaming(block, new_block)
        return get_row_source(source.collection, table.name, new.id), new_block

    def reserve_ticket_ids(self, ticket_ids: Iterable[str]) -> None:
        """Keep `rewrite_ticket` from giving one of `ticket_ids` to another ticket without an id column."""
        for ticket_id in ticket_ids:
            content_id, _, suffix = ticket_id.partition("-")
            count = int(suffix) if suffix.isdecimal() else 1
            self._content_id_counts[content_id] = max(self._content_id_counts[content_id], count)

    def plan_renaming(self, source: Source, block: QuadBlock) -> None:
        """Find the cases, event types and templates in `block` whose IRIs change. Do this first for all of `source`."""
        writer = LogWriter(self._base, source)
        for subject, predicate, term in block.iter_rows():
            if predicate not in (_IDENTIFIER, _LABEL, _TEMPLATE_NAME):
                continue
            kind = self._get_record_kind(subject)
            if (new_term := self._filter.filter_object(kind, predicate, term) if kind else term) in (term, None):
                continue
            name = parse_text(new_term or "")
            if kind is RecordKind.CASE:
                self.new_terms[subject] = f"<{mint_case_iri(writer.iri, name)}>"
            elif kind is RecordKind.EVENT_TYPE:
                self.new_terms[subject] = writer.serialize_event_types([name]).partition(" ")[0]
            elif kind is RecordKind.TEMPLATE:
                self.new_terms[subject] = serialize_template(Template(name), self._base, source).partition(" ")[0]

    def rewrite_block(self, block: QuadBlock) -> QuadBlock:
        """Return the triples of `block` with their new values and IRIs, or `block` itself if none changes."""
        lines, has_changes = [], False
        previous_subject, kind = "", None
        previous_predicate, previous_term, previous_new_term = "", "", None
        for subject, predicate, term in block.iter_rows():
            if subject != previous_subject:
                previous_subject, kind = subject, self._get_record_kind(subject)
                new_subject, previous_predicate = self.rename_term(subject), ""
            concept_kind = _CONCEPT_KINDS.get(predicate)
            new_term: str | None
            if concept_kind and previous_predicate == str(concept_kind.surface_form_predicate):
                new_term = term  # a reference follows the name that it was minted from
                if previous_new_term != previous_term:
                    new_term = previous_new_term and self._mint_concept_term(
                        concept_kind.path_segment, previous_new_term
                    )
            elif predicate == _STANDS_FOR and new_subject != subject:
                new_term = None  # it repeats the activity
            elif term.startswith("<"):
                new_term = self.rename_term(term)
            else:
                new_term = self._filter.filter_object(kind, predicate, term) if kind else term
            previous_predicate, previous_term, previous_new_term = predicate, term, new_term
            has_changes |= new_term != term or new_subject != subject
            if new_term:
                lines.append(f"{new_subject} {predicate} {new_term} .\n")
        return QuadBlock.from_text("".join(lines)) if has_changes else block

    def rename_term(self, term: str) -> str:
        """Return the new IRI of the resource `term`. That of an event follows the IRI of its case."""
        if not self.new_terms or term in self.new_terms:
            return self.new_terms.get(term, term)
        parent, _, segment = term.rpartition("/")
        return f"{new_parent[:-1]}/{segment}" if (new_parent := self.new_terms.get(f"{parent}>")) else term

    def _add_renaming(self, old_block: QuadBlock, new_block: QuadBlock) -> None:
        (old_term,), (new_term,) = old_block.subject_terms, new_block.subject_terms
        if old_term != new_term:
            self.new_terms[old_term] = new_term

    def _mint_concept_term(self, path_segment: str, name_term: str) -> str:
        return f"<{iris.mint_concept_iri(self._base, path_segment, parse_text(name_term))}>"

    def _get_record_kind(self, subject: str) -> RecordKind | None:
        segment, *path = subject.removeprefix(f"<{self._base}").split("/")
        if segment != "log":
            return _KINDS_BY_SEGMENT.get(segment)
        if len(path) < 3:
            return RecordKind.CASE if len(path) == 2 else RecordKind.LOG
        return RecordKind.EVENT_TYPE if path[1] == EVENT_TYPE_SEGMENT else RecordKind.EVENT
