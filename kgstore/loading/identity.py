"""The checks that a load neither overwrites a source with an unrelated file, nor stores a source a second time.

They run after all files are in the transaction's ledger, and compare it with the generation before. The *origin* of a
source is the absolute path of the file that it was last loaded from. `ticket_identity` has the checks for tickets.
"""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, partial
from pathlib import Path

from kgstore.errors import InputError
from kgstore.loading.context import LoadContext, LoadedSource
from kgstore.loading.fingerprint import Fingerprint
from kgstore.loading.sketch import decode_sketch, is_mostly_different
from kgstore.mapping.fact_kinds import PLAIN_RDF
from kgstore.mapping.logs import LOGS
from kgstore.mapping.models import MODELS
from kgstore.store import SourceRecord
from kgstore.text.messages import format_count

_MIN_OVERLAP = 0.5
_MIN_STRICT_OVERLAP = 0.9
_SAMPLE_SIZE = 64  # features by which a source is looked up
_MAX_CANDIDATES = 8  # sources that are kept for one feature, and compared with one new source
_SKETCH_KEY_LENGTH = 4  # hashes
_SHARED_RECORDS = {LOGS: "cases", MODELS: "models", PLAIN_RDF: "triples"}
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*"
# What an export or a file manager adds to a name: a date with any time, a week, the mark of a copy, or an extension.
VERSION_MARK = re.compile(
    rf"(?:\d\d?[-_. ]?)?{_MONTH}[-_. ]?(?:\d\d?[-_., ]+)?20\d\d"
    r"|(?:(?:19|20)\d\d[-_./]?[wq]?\d\d?|\d\d?[-_.]\d\d?[-_.]\d\d|\d{4}20\d\d)(?:[-_.:+ tz]*\d)*z?"
    r"|(?<![a-z])(?:week|[ck]w)[-_ ]?\d\d?|\(\d+\)|(?<![a-z])(?:copy(?: of| \d+)?|kopie|copie|copia)(?![a-z])"
    r"|(?:\.[a-z][a-z0-9]{0,6})+(?=/|$)"
)


def check_overwritten_sources(context: LoadContext) -> None:
    """Raise `InputError` if a file would overwrite a source that appears to be another file with the same name."""
    if context.options.replace:
        return
    conflicts = [(loaded, text) for loaded in context.loaded_sources if (text := _describe_conflict(context, loaded))]
    if conflicts:
        loaded, message = conflicts[0]
        others = f" The same holds for {format_count(len(conflicts) - 1, 'more file')}." if conflicts[1:] else ""
        raise InputError(
            f"{message}{others} Nothing was loaded. Use --replace to overwrite it, {_describe_append(loaded.record)}, "
            "or --name to load into another collection."
        )


def _describe_conflict(context: LoadContext, loaded: LoadedSource) -> str | None:
    """Return why `loaded` must not replace its stored version, if so. The same file may change more than another."""
    stored, new, parent = loaded.stored, loaded.record, context.transaction.parent
    if not stored or not parent or loaded.is_appended or _get_content_hash(stored) == _get_content_hash(new):
        return None
    message = f"'{new.source}' is already in the store, with mostly different content."
    if stored.kind != new.kind or (stored.sketch and not new.sketch) or is_mostly_different(stored.sketch, new.sketch):
        return message
    if _is_same_file(loaded.stored_origin, loaded.origin) or not parent.ledger.find_record(new.source):
        return None
    old_content, new_content = Fingerprint(parent, stored), Fingerprint(context.transaction, new)
    if old_content.is_contained_in(new_content):
        return None
    if (overlap := old_content.compute_overlap(new_content)) < _MIN_OVERLAP:
        return message
    # If the first file is gone, it has been moved. With --name, two directories or archives are versions of one.
    is_new_version = not _has_file(loaded.stored_origin) or (context.options.name and not loaded.is_explicit)
    if is_new_version or (new.kind == LOGS and overlap >= _MIN_STRICT_OVERLAP):
        return None
    return f"'{new.source}' was loaded from {loaded.stored_origin}, and {loaded.origin} lacks some of its content."


def find_superseded_sources(context: LoadContext) -> set[SourceRecord]:
    """Return the stored sources whose records a new source repeats, and which --replace allows to be removed.

    Raise `InputError` for such a source without --replace, or if it is in another collection.
    """
    superseded = set()
    for kind, noun in _SHARED_RECORDS.items():
        for new, other in _DuplicateFinder(context, kind).iter_duplicates():
            message = f"'{new.source}' shares {noun} with '{other.source}'."
            is_input = other.source in context.input_sources
            if is_input and not _is_new_export(context, new, other):
                if kind == LOGS:
                    context.summary.notes.append(
                        f"{message} They were loaded as separate logs; --append would merge them."
                    )
            elif other.source.collection != new.source.collection:
                raise InputError(
                    f"{message} Nothing was loaded. Use --name {shlex.quote(other.source.collection)} "
                    f"{'--append' if kind == LOGS else '--replace'} to update that collection, or --name "
                    f"{shlex.quote(new.source.collection)} to store them a second time."
                )
            elif not context.options.replace:
                raise InputError(
                    f"{message} Nothing was loaded. Use {_describe_append(new)}, "
                    f"{'' if is_input else '--replace to replace it, '}or --name to load into another collection."
                )
            elif not is_input:
                superseded.add(other)
    return superseded


def _describe_append(record: SourceRecord) -> str:
    return f"--append to {'add the new events to that log' if record.kind == LOGS else 'keep both'}"


def _is_new_export(context: LoadContext, new: SourceRecord, other: SourceRecord) -> bool:
    """Return whether `new` is a later export of `other`, although both are input files of this load."""
    if new.kind != LOGS:  # a directory of models can hold copies on purpose
        return new.source.collection != other.source.collection and _strip_version(new) == _strip_version(other)
    parent = context.transaction.parent
    return _strip_version(new) == _strip_version(other) or bool(parent and parent.ledger.find_record(other.source))


class _DuplicateFinder:
    """Finds the sources of `kind` whose content a new source repeats, without comparing every pair."""

    def __init__(self, context: LoadContext, kind: str) -> None:
        self._context, self._kind = context, kind
        self._get_fingerprint = cache(partial(Fingerprint, context.transaction))
        self._new_sources = {
            loaded.record.source
            for loaded in context.loaded_sources
            if loaded.record.kind == kind and not loaded.stored
        }

    def iter_duplicates(self) -> Iterator[tuple[SourceRecord, SourceRecord]]:
        """Yield each new source with the earlier sources that it repeats."""
        records_by_key = defaultdict[Hashable, list[SourceRecord]](list)
        for record in sorted(self._find_candidates(), key=lambda item: (item.source in self._new_sources, item.source)):
            fingerprint = self._get_fingerprint(record)
            features = [*fingerprint.list_smallest_features(_SAMPLE_SIZE), *fingerprint.model_hashes]
            features += [hash(_get_content_hash(record))] if record.digest else []
            same_name_records = records_by_key[_strip_version(record)]
            if record.source in self._new_sources:
                hit_counts = Counter(other for feature in features for other in records_by_key[feature])
                similar_records = (other for other, _ in hit_counts.most_common(_MAX_CANDIDATES))
                for other in dict.fromkeys([*same_name_records[-_MAX_CANDIDATES:], *similar_records]):
                    if self._is_duplicate(record, other):
                        yield record, other
                        if other.source in self._context.input_sources:  # one note is enough
                            break
            same_name_records.append(record)
            for feature in features:
                if len(records_by_key[feature]) < _MAX_CANDIDATES:
                    records_by_key[feature].append(record)

    def _find_candidates(self) -> set[SourceRecord]:
        """Return the sources that have a name, a content hash or a part of a sketch in common with a new source.

        With --name, the user has chosen the collection, so no other collection is searched.
        """
        context = self._context
        if not self._new_sources:
            return set()
        collection = next(iter(self._new_sources)).collection if context.options.name else None
        groups = defaultdict[Hashable, list[SourceRecord]](list)
        for record in context.ledger.list_records(collection, self._kind):
            hashes = decode_sketch(record.sketch)
            groups[_strip_version(record)].append(record)
            if self._kind == LOGS or record.source in self._new_sources or record.source not in context.input_sources:
                sketch_keys = hashes if self._kind == LOGS else [tuple(hashes[:_SKETCH_KEY_LENGTH])]
                for key in filter(None, (*sketch_keys, _get_content_hash(record).encode())):
                    groups[key].append(record)
        return {record for key, group in groups.items() if self._is_suspect(key, group) for record in group}

    def _is_suspect(self, key: Hashable, group: list[SourceRecord]) -> bool:
        if len(group) < 2 or all(record.source not in self._new_sources for record in group):
            return False
        is_name_in_several_collections = isinstance(key, str) and len({item.source.collection for item in group}) > 1
        has_absent_source = any(record.source not in self._context.input_sources for record in group)
        return self._kind == LOGS or is_name_in_several_collections or has_absent_source

    def _is_duplicate(self, new: SourceRecord, other: SourceRecord) -> bool:
        new_content, other_content = self._get_fingerprint(new), self._get_fingerprint(other)
        overlap = new_content.compute_overlap(other_content)
        if self._kind == LOGS:
            if _get_content_hash(new) == _get_content_hash(other):  # other options can give other case ids
                return True
            return overlap >= (_MIN_OVERLAP if new_content.has_times else _MIN_STRICT_OVERLAP)
        if self._context.options.append and new.source.collection == other.source.collection:
            return False
        is_version = overlap >= _MIN_OVERLAP and _strip_version(new) == _strip_version(other)
        if self._kind == MODELS:  # a variant can differ in one name, and the empty diagrams of a tool are all equal
            model_count = min(len(new_content.model_hashes), len(other_content.model_hashes))
            has_same_models = 2 * len(new_content.model_hashes & other_content.model_hashes) > model_count
            return is_version or (has_same_models and len(decode_sketch(new.sketch)) > 1)
        if other_content.has_local_terms:
            return is_version or overlap >= _MIN_STRICT_OVERLAP
        return is_version and not other_content.is_contained_in(new_content)  # equal triples are stored once


def _strip_version(record: SourceRecord) -> str:
    """Return what the names of several exports of the source of `record` have in common."""
    return re.sub(r"[\W_]", "", VERSION_MARK.sub("", str(record.source).lower()))


def _get_content_hash(record: SourceRecord) -> str:
    return record.digest.partition(":")[0]


def _is_same_file(stored_origin: str | None, origin: str) -> bool:
    """Compare two origins of one source by their directories, since each revision of a model has its own file name."""
    return stored_origin is not None and Path(stored_origin).parent.resolve() == Path(origin).parent.resolve()


def _has_file(origin: str | None) -> bool:
    """Return whether the file `origin`, or the archive that it is a member of, exists."""
    return origin is not None and any(path.is_file() for path in (Path(origin), *Path(origin).parents))
