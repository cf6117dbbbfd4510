"""The result of a load, and its rendering as text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kgstore.errors import InputError
from kgstore.loading.formats import TABLE_SUFFIXES, get_suffix
from kgstore.mapping.joins.listing import JoinRecord, describe_join
from kgstore.mapping.joins.model import Status
from kgstore.readers.tables.columns import TableReport, format_skipped_rows
from kgstore.text.messages import format_count, format_truncated_list

MAX_LISTED_FILES = 8
_MAX_LISTED_JOINS, _MAX_LISTED_SUGGESTIONS = 20, 3


@dataclass
class LoadSummary:
    """What a load did. `added`, `changed`, `unchanged` and `removed` count files. `str()` gives the CLI's report."""

    added: int = 0
    changed: int = 0
    unchanged: int = 0
    removed: int = 0
    skipped_files: list[str] = field(default_factory=list)  # hidden, superseded, or of an unknown format
    errors: list[InputError] = field(default_factory=list)  # one for each invalid file
    record_counts: Counter[str] = field(default_factory=Counter)  # what was read, by plural noun such as "cases"
    ticket_counts: Counter[str] = field(default_factory=Counter)  # by "new", "updated" and "unchanged"
    row_counts: Counter[str] = field(default_factory=Counter)  # the same, and "removed", for the rows of other tables
    joins: list[JoinRecord] = field(default_factory=list)  # those that are new, or whose coverage has changed
    purged_count: int = 0  # tickets, cases and models that were excluded because of a previous purge
    detected_formats: list[str] = field(default_factory=list)  # one line for each file; only in a dry run
    tables: list[TableReport] = field(default_factory=list)  # one for each table of events or tickets that was read
    notes: list[str] = field(default_factory=list)
    dry_run: bool = False

    def __str__(self) -> str:
        optional_counts = {"removed": self.removed, "bad": len(self.errors), "skipped": len(self.skipped_files)}
        file_counts = f"{self.added:,} added, {self.changed:,} changed, {self.unchanged:,} unchanged" + "".join(
            f", {count:,} {status}" for status, count in optional_counts.items() if count
        )
        record_counts = ", ".join(
            format_count(self.record_counts[noun], noun.removesuffix("s"))
            for noun in sorted(+self.record_counts, key=lambda noun: noun == "triples")  # non-zero, triples last
        )
        lines = [
            *self.detected_formats,
            f"Files: {file_counts}." + (f" Read {record_counts}." if record_counts else ""),
        ]
        for noun, counts in (("Tickets", self.ticket_counts), ("Rows", self.row_counts)):
            statuses = ["new", "updated", "unchanged", *(["removed"] if counts["removed"] else [])]
            lines += [f"{noun}: {', '.join(f'{counts[status]:,} {status}' for status in statuses)}."] if counts else []
        lines += [*self._describe_tables(), *self._describe_joins()]
        if self.purged_count:
            lines.append(
                f"Excluded {format_count(self.purged_count, 'purged record')}; --revive loads purged data again."
            )
        if self.skipped_files:
            lines.append(f"Skipped (hidden, an older revision or an unknown format): {self.format_skipped_files()}.")
            if any(get_suffix(name) in TABLE_SUFFIXES for name in self.skipped_files):
                lines.append("'kgstore load FILE --as table' loads a table that is neither a log nor tickets.")
        lines += [*(f"Not loaded: {error}" for error in self.errors), *dict.fromkeys(self.notes)]
        return "\n".join([*lines, "This was a dry run: nothing was changed."] if self.dry_run else lines)

    def count_file(self, has_changes: bool, is_known: bool) -> None:
        """Count a table of tickets or rows. `is_known` says whether the store had any of them."""
        self.unchanged += not has_changes
        self.changed += has_changes and is_known
        self.added += has_changes and not is_known

    def to_json(self) -> dict[str, object]:
        """Return the fields as JSON values, with each error as its message."""
        tables = [
            vars(table) | {"skipped_rows": [row._asdict() for row in table.skipped_rows]} for table in self.tables
        ]
        return vars(self) | {"errors": list(map(str, self.errors)), "tables": tables}

    def _describe_joins(self) -> Iterator[str]:
        joins = [join for join in self.joins if join["status"] in (Status.FOUND, Status.ADDED)][:_MAX_LISTED_JOINS]
        joins += [join for join in self.joins if join["status"] == Status.SUGGESTED][:_MAX_LISTED_SUGGESTIONS]
        yield from map(describe_join, joins)
        if len(joins) < len(self.joins):
            yield f"'kgstore join' lists {len(self.joins) - len(joins):,} more."

    def _describe_tables(self) -> Iterator[str]:
        """Yield the roles, once for all tables that share them, and then each table's skipped rows and notes."""
        files_by_roles: dict[tuple[str, ...], list[str]] = {}
        for table in self.tables:
            files_by_roles.setdefault((table.format_roles(), *table.missing_roles), []).append(table.file)
        for (roles, *missing_roles), files in files_by_roles.items():
            file_names = format_truncated_list(files, MAX_LISTED_FILES)
            if roles and not self.dry_run:  # `detected_formats` has them
                yield f"Columns of {file_names}: {roles}."
            if missing_roles:
                yield f"No column of {file_names} for: {', '.join(missing_roles)}. --ROLE-column names one."
        for table in self.tables:
            yield from (f"Left out of {table.file}, {phrase}." for phrase in format_skipped_rows(table.skipped_rows))
            yield from (f"{table.file}: {note}" for note in table.notes)

    def format_skipped_files(self) -> str:
        """List skipped tables by name, since the user may have intended to load them. Count other files by suffix."""
        tables = [name for name in self.skipped_files if get_suffix(name) in TABLE_SUFFIXES]
        suffix_counts = Counter(
            suffix for suffix in map(get_suffix, self.skipped_files) if suffix not in TABLE_SUFFIXES
        )
        others = (f"{count:,} {'.' + suffix if suffix else 'other'}" for suffix, count in suffix_counts.most_common())
        return format_truncated_list([*tables, *others], MAX_LISTED_FILES)
