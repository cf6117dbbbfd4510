"""Making a collection's stored data obey the privacy options of a load.

Before the files are read, new options are applied to what is stored, so that the files' records match the stored ones.
While they are read, only the names of earlier loads are replaced in other columns, for the same reason. Afterwards, the
names that this load has pseudonymised are replaced in the whole collection.
"""

from collections.abc import Iterable
from dataclasses import replace

from kgstore.facts.change import FactChange
from kgstore.facts.remove import erase_unreferenced_bytes
from kgstore.loading.context import LoadContext
from kgstore.loading.options import Collection
from kgstore.mapping.ntriples import parse_text
from kgstore.mapping.privacy_state import read_privacy_state, save_privacy_state
from kgstore.readers.privacy import COLUMN_PRIVACY_OPTIONS, PrivacyReport
from kgstore.readers.pseudonyms import NameMatcher
from kgstore.readers.tables.headers import compute_header_key
lazy from kgstore.facts.stored_privacy import CollectionRewrite


class StoredPrivacy:
    """The two steps above, for the load of `context`, whose files are written through `change`."""

    def __init__(self, context: LoadContext, change: FactChange) -> None:
        self._context = context
        self._change = change
        self._transaction = change.transaction
        self._reports: dict[str, PrivacyReport] = {}  # of the stored data, by collection

    def apply_new_options(self, collection_names: Iterable[str]) -> None:
        """Rewrite each of the collections whose privacy options change. Call this before any file is read."""
        for name in collection_names:
            collection = Collection(self._transaction, name, self._context.options)
            state = read_privacy_state(self._transaction, name)
            options = {
                option: value
                for option in (*COLUMN_PRIVACY_OPTIONS, "mask")
                if (value := collection.effective_options.get(option))
            }
            if options == state.applied_options:
                continue
            if options and self._transaction.ledger.has_collection(name):
                state.inexact_columns |= self._rewrite_collection(collection)
            save_privacy_state(self._transaction, name, replace(state, applied_options=options))
            if not self._context.options.dry_run:
                self._change.force_publish()

    def replace_new_names(self) -> None:
        """Replace the names that this load has pseudonymised wherever their collection still has them.

        Call this after all files are written, and before the privacy options are checked against the reports.
        """
        for name, collection in self._context.collections.items():
            collection.privacy_report.merge_report(self._reports.get(name, PrivacyReport()))
            state = read_privacy_state(self._transaction, name)
            if self._context.options.dry_run or collection.privacy_report.name_hashes <= state.name_hashes:
                continue
            state.name_hashes |= collection.privacy_report.name_hashes
            save_privacy_state(self._transaction, name, state)
            self._change.force_publish()
            options = replace(collection.read_options, known_names=state.name_hashes)
            if self._contains_name(name, NameMatcher(options.secret, state.name_hashes)):
                self._change.apply_changes()
                if CollectionRewrite(self._transaction, name, options).apply_options():
                    erase_unreferenced_bytes(self._transaction)  # this load has just written the names

    def _rewrite_collection(self, collection: Collection) -> set[str]:
        """Apply the options of `collection` to its stored data, and return the inexact columns."""
        rewrite = CollectionRewrite(self._transaction, collection.name, collection.read_options)
        if rewrite.apply_options():
            self._context.summary.notes.append(
                f"The privacy options also apply to what '{collection.name}' already held. The history still has the "
                "old values; 'kgstore remove --purge' erases it."
            )
        column_filter = rewrite.column_filter
        # An option that names a stored attribute is not misspelled. The header of a role is only a guess.
        matches = {
            (option, column)
            for option, column in column_filter.report.matched_options
            if compute_header_key(column) in column_filter.attribute_keys
        }
        self._reports[collection.name] = replace(column_filter.report, matched_options=matches)
        return column_filter.inexact_columns

    def _contains_name(self, collection_name: str, matcher: NameMatcher) -> bool:
        """Return whether a string in the collection has a name. This is much faster than a rewrite."""
        ledger = self._transaction.ledger
        for record in ledger.list_records(collection_name):
            for block in ledger.read_blocks(record.source):
                texts = (parse_text(term) for term in {row[2] for row in block.iter_rows()} if term.endswith('"'))
                if any(matcher.replace_names(text) != text for text in texts):
                    return True
        return False
