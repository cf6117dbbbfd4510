"""Run one load as a single transaction: either all of its files are stored, or none.

Files are streamed into the transaction as they are read. The checks that need all files run afterwards, and roll the
transaction back by raising `InputError`. `kgstore.loading` defines the terms source, collection and ledger.
"""

import logging
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

from kgstore.errors import InputError
from kgstore.facts.change import FactChange, SourceContent
from kgstore.loading.context import LoadContext
from kgstore.loading.event_logs import load_ocel, load_xes
from kgstore.loading.formats import ANY_TABLE, FORMATS, MODEL_FORMATS, TABLE_FORMATS, detect_format
from kgstore.loading.identity import check_overwritten_sources, find_superseded_sources
from kgstore.loading.inputs import InputFile, InputPath, get_collection_name, iter_input_files
from kgstore.loading.models import load_models
from kgstore.loading.options import PERSONAL_COLUMNS_KEY, Collection, LoadOptions
from kgstore.loading.privacy import StoredPrivacy
from kgstore.loading.rdf import load_rdf, parse_graph_option
from kgstore.loading.rows import find_absent_rows
from kgstore.loading.summary import MAX_LISTED_FILES, LoadSummary
from kgstore.loading.tables import load_table
from kgstore.mapping.joins.listing import list_joins, read_all_joins
from kgstore.mapping.models import MODELS
from kgstore.readers.privacy import COLUMN_PRIVACY_OPTIONS
from kgstore.runtime.memory import pause_garbage_collection
from kgstore.runtime.progress import track_progress
from kgstore.store import SourceRecord, StoreDirectory
from kgstore.store.layout import FORMAT_FILE
from kgstore.store.ledger import Ledger
from kgstore.store.quad_block import QuadBlock
from kgstore.text.messages import format_count, format_truncated_list

logger = logging.getLogger(__name__)


def load_paths(store_path: Path, base_iri: str | None, paths: Sequence[InputPath], options: LoadOptions) -> LoadSummary:
    """Load the files, directories and archives in `paths` into the store at `store_path`, and return a summary.

    A store that does not exist is created, with `base_iri` as the prefix of its IRIs. On `InputError`, nothing changes.
    """
    if options.format and options.format not in FORMATS:
        raise InputError(f"Unknown format {options.format!r} for --as. The formats are: {', '.join(FORMATS)}.")
    parse_graph_option(options.graph)  # validates it before any file is read
    collection_names = list(dict.fromkeys(get_collection_name(path, options.name) for path in paths))
    with ExitStack() as stack:
        if options.dry_run and not (store_path / FORMAT_FILE).exists():  # a dry run must not create the store
            store_path = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        directory = stack.enter_context(StoreDirectory.open_or_create(store_path, base_iri))
        change = FactChange(stack.enter_context(directory.open_transaction("load", ", ".join(collection_names))))
        context = LoadContext(change.transaction, options)
        stored_privacy = StoredPrivacy(context, change)
        stored_privacy.apply_new_options(collection_names)
        files = track_progress(iter_input_files(paths, options.name, store_path.resolve()), "Loading", "files")
        with pause_garbage_collection():
            if options.dry_run:
                _write_to_ledger_only(context.ledger, _iter_contents(context, files))
            else:
                change.put_sources(_discard_after_error(context, _iter_contents(context, files)))
        _check_results(context, paths)
        check_overwritten_sources(context)
        if options.sync:
            _remove_absent_models(context, change)
        for record in find_superseded_sources(context):
            _remove_source(context, change, record)
        for record in find_absent_rows(context):
            context.summary.row_counts["removed"] += 1
            if not options.dry_run:
                change.remove_source(record)
        if change.overwritten_edit_count:
            context.summary.notes.append(
                f"The files replaced {format_count(change.overwritten_edit_count, 'value')} that updates had set; "
                "'kgstore rollback' undoes the load."
            )
        stored_privacy.replace_new_names()
        for collection in context.collections.values():
            _finalize_collection(context, change, collection)
        _apply_and_report_joins(context, change)
    return context.summary


def _apply_and_report_joins(context: LoadContext, change: FactChange) -> None:
    """Apply `change`, and add the joins that it has found or changed to the summary."""
    if change.joins.has_unsearched_facts and not context.options.dry_run:
        change.force_publish()
    change.apply_changes()
    parent = context.transaction.parent
    context.summary.joins = list_joins(context.transaction, read_all_joins(parent)[0] if parent else ())


def _write_to_ledger_only(ledger: Ledger, contents: Iterable[SourceContent]) -> None:
    """Implement --dry-run: give the checks what they read, and change no fact, so that nothing is published."""
    for content in contents:
        if content.replaced_block_ids is None:
            ledger.delete_source(content.record.source)
        else:
            ledger.delete_blocks(content.replaced_block_ids)
        for block in content.blocks:
            ledger.add_block(content.record.source, block.compress() if isinstance(block, QuadBlock) else block)
        ledger.put_record(content.record)


def _discard_after_error(context: LoadContext, contents: Iterator[SourceContent]) -> Iterator[SourceContent]:
    """Yield `contents` until the load is certain to fail. Then only read them, to report every invalid file."""
    for content in contents:
        if context.options.skip_bad or not context.summary.errors:
            yield content
        else:
            deque(content.blocks, maxlen=0)


def _iter_contents(context: LoadContext, files: Iterable[InputFile]) -> Iterator[SourceContent]:
    """Pass each of `files` to the loader of its format. Consecutive model files are loaded together, in parallel."""
    for is_model, group in groupby(_detect_formats(context, files), lambda pair: pair[1] in MODEL_FORMATS):
        if is_model:
            yield from load_models(context, group)
            continue
        for file, format_name in group:
            try:
                if format_name in ("xes", "mxml"):
                    yield from load_xes(context, file, format_name.upper())
                elif format_name == "ocel":
                    yield from load_ocel(context, file)
                elif format_name in (ANY_TABLE, *TABLE_FORMATS):
                    yield from load_table(context, file, format_name)
                else:
                    yield from load_rdf(context, file, format_name)
            except InputError as error:
                context.record_error(file, error)


def _detect_formats(context: LoadContext, files: Iterable[InputFile]) -> Iterator[tuple[InputFile, str]]:
    """Yield each loadable file with its format name. Record the others in the summary, as skipped or invalid."""
    for file in files:
        context.input_sources.add(file.source)
        try:
            if file.error:
                context.unreadable_sources.append(file.source)
                raise file.error
            detected_format = file.stream and detect_format(
                file.source.path, file.read_head(), file.is_explicit, context.get_collection(file).read_options
            )
            if detected_format and not file.read_head().strip() and (file.is_explicit or detected_format != ANY_TABLE):
                raise InputError("the file is empty")
            if context.options.format and (file.is_explicit or detected_format):
                yield file, context.options.format
            elif detected_format:
                yield file, detected_format
            elif file.is_explicit:
                raise InputError(f"the format is not recognised; set it with --as ({', '.join(FORMATS)})")
            else:
                context.summary.skipped_files.append(file.display_path)
        except InputError as error:
            context.record_error(file, error)


def _check_results(context: LoadContext, paths: Sequence[InputPath]) -> None:
    """Raise `InputError` for invalid files, and for an empty load."""
    summary, options = context.summary, context.options
    is_empty = not (summary.added or summary.changed or summary.unchanged or summary.purged_count)
    if summary.errors and (is_empty or not options.skip_bad):
        advice = "" if is_empty else " --skip-bad loads the other files."
        raise InputError("\n".join([*map(str, summary.errors), f"Nothing was loaded.{advice}"]))
    if is_empty:
        skipped = f" Skipped: {summary.format_skipped_files()}." if summary.skipped_files else ""
        skipped += " --as table loads any table." if summary.skipped_files and not options.format else ""
        raise InputError(f"Found nothing to load in {', '.join(map(str, paths))}.{skipped}")


def _remove_absent_models(context: LoadContext, change: FactChange) -> None:
    """Implement --sync: remove the stored model files of each collection that are not among the input files."""
    if context.unreadable_sources:
        raise InputError(
            f"--sync cannot determine which models were deleted: '{context.unreadable_sources[0]}' is unreadable."
        )
    for name in context.collections:
        records = context.ledger.list_records(name, MODELS)
        if absent_records := [record for record in records if record.source not in context.input_sources]:
            logger.warning(
                "Removing %s from '%s' that the input no longer contains: %s",
                format_count(len(absent_records), "model file"),
                name,
                format_truncated_list([record.source.path for record in absent_records], MAX_LISTED_FILES),
            )
        for record in absent_records:
            _remove_source(context, change, record)


def _remove_source(context: LoadContext, change: FactChange, record: SourceRecord) -> None:
    context.summary.removed += 1
    if context.options.dry_run:
        context.ledger.delete_source(record.source)
    else:
        change.remove_source(record)


def _finalize_collection(context: LoadContext, change: FactChange, collection: Collection) -> None:
    """Check the privacy options of `collection`, report its inherited options and personal columns, and save both."""
    if flags := collection.format_inherited_flags():
        context.summary.notes.append(f"'{collection.name}' remembers {' '.join(flags)}.")
    personal_columns = collection.privacy_report.personal_columns
    known_personal_columns = set(collection.saved_options.get(PERSONAL_COLUMNS_KEY, ()))
    _check_privacy_options(collection, sorted(personal_columns - known_personal_columns))
    if personal_columns:
        collection.effective_options[PERSONAL_COLUMNS_KEY] = sorted(personal_columns | known_personal_columns)
        context.summary.notes.append(
            f"These columns of {collection.name} look personal: {', '.join(sorted(personal_columns))}. "
            "--drop, --keep, --pseudonymise and --mask keep such data out."
        )
    has_new_options = collection.effective_options != collection.saved_options
    if has_new_options and context.ledger.has_collection(collection.name) and not context.options.dry_run:
        collection.save_effective_options(change.transaction)
        change.force_publish()


def _check_privacy_options(collection: Collection, new_personal_columns: list[str]) -> None:
    """Raise `InputError` if a privacy option matched no column: a typo or a renamed column would leak personal data."""
    options = collection.read_options
    requested = {(option, name) for option in COLUMN_PRIVACY_OPTIONS for name in options.get_column_names(option)}
    has_explicit_options = collection.explicit_options.keys() & COLUMN_PRIVACY_OPTIONS
    for option, name in sorted(requested - collection.privacy_report.matched_options):
        if (option, name) not in options.inherited and not collection.has_unchanged_files:
            raise InputError(f"There is no column {name!r} for --{option}. Nothing was loaded.")
        if option != "keep" and new_personal_columns and not has_explicit_options:
            raise InputError(
                f"'{collection.name}' remembers --{option} {name!r}, but that column is missing, and "
                f"{new_personal_columns[0]!r} is new and looks personal. Nothing was loaded. "
                f"Pass --{option} again, with the column's current name."
            )
