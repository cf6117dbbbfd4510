"""The options of a load, and how they combine with those that were saved for a collection.

A *collection* is a named group of loaded files. The store saves its reading and privacy options, so that later loads
into it need not repeat them. The saved keys are part of the store format: `READ_OPTION_NAMES`, "graph", "append" and
"personal".
"""

import json
import shlex
from dataclasses import dataclass
from typing import Any

from kgstore.errors import InputError
from kgstore.mapping import iris, ticket_queue
from kgstore.mapping.privacy_state import read_privacy_state
from kgstore.mapping.saved_options import get_inherited_names, get_or_create_secret, read_saved_options, save_options
from kgstore.mapping.tickets import TICKETS
from kgstore.readers.options import READ_OPTION_NAMES, ReadOptions
from kgstore.readers.privacy import COLUMN_PRIVACY_OPTIONS, PrivacyReport
from kgstore.store import Transaction
from kgstore.text.messages import format_flag

PERSONAL_COLUMNS_KEY = "personal"  # not an option: the columns that have appeared to contain personal data so far
_CUMULATIVE_OPTIONS = ("drop", "pseudonymise")  # naming another column must not expose a previously named one
_CASE_OPTIONS = ("case_column", "case_gap", "case_window")  # mutually exclusive


@dataclass(frozen=True, kw_only=True)
class LoadOptions(ReadOptions):
    """The keyword arguments of `KGStore.load`. docs/loading.md describes each one."""

    name: str | None = None  # of the collection
    format: str | None = None  # --as
    class_: str | None = None  # --class
    graph: str | None = None
    replace: bool = False
    append: bool = False
    sync: bool = False
    skip_bad: bool = False
    dry_run: bool = False
    forget_options: bool = False
    revive: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and (self.replace or self.sync):
            raise InputError(
                f"--{'sync' if self.sync else 'replace'} and --append are mutually exclusive; pass only one."
            )
        if self.class_ is not None and self.format not in (None, "table"):
            raise InputError(f"--class applies only to --as table, got --as {self.format}.")
        if self.name is not None and not self.name.strip():
            raise InputError(f"--name must not be blank, got {self.name!r}.")

    def to_saved_options(self) -> dict[str, Any]:
        """Return the options that are set and that a collection saves, with column names as lists."""
        return {
            option: list(self.get_column_names(option))
            if option.endswith("_column") or option in (*COLUMN_PRIVACY_OPTIONS, "closed_when")
            else value
            for option in (*READ_OPTION_NAMES, "graph")
            if (value := getattr(self, option)) not in (None, (), [])
        }


class Collection:
    """The options and privacy observations of the collection `name` during one load.

    `effective_options` are `saved_options`, from previous loads, overridden by `explicit_options`, from this one.
    """

    def __init__(self, transaction: Transaction, name: str, options: LoadOptions) -> None:
        self.name = name
        self.saved_options = read_saved_options(transaction, name)
        self.explicit_options = explicit = options.to_saved_options()
        if options.format == "table" or options.class_:  # each table remembers its own id column
            explicit.pop("id_column", None)
        inherited = {} if options.forget_options else self.saved_options
        if any(option in explicit for option in _CASE_OPTIONS):
            inherited = {option: value for option, value in inherited.items() if option not in _CASE_OPTIONS}
        self.effective_options = effective = inherited | explicit
        for option in effective.keys() & _CUMULATIVE_OPTIONS:
            effective[option] = sorted({*inherited.get(option, ()), *explicit.get(option, ())})
        if options.replace or options.sync:
            effective.pop("append", None)
        self.appends_logs = options.append or bool(effective.get("append"))
        self.read_options = ReadOptions(
            **{option: value for option, value in effective.items() if option in READ_OPTION_NAMES},
            secret=get_or_create_secret(transaction),
            known_names=read_privacy_state(transaction, name).name_hashes,
            inherited=get_inherited_names(inherited) - get_inherited_names(explicit),
        )
        self.privacy_report = PrivacyReport()
        self.has_unchanged_files = False  # these are not read, so `privacy_report` lacks their columns

    def format_inherited_flags(self) -> list[str]:
        """Return the options that come from previous loads, in command-line syntax."""
        flags = []
        for option, value in self.effective_options.items():
            is_inherited = option in self.saved_options and option not in self.explicit_options
            if value and is_inherited and option != PERSONAL_COLUMNS_KEY:
                flag, arguments = format_flag(option), value if isinstance(value, list) else [str(value)]
                flags += [flag] if value is True else [f"{flag} {shlex.quote(argument)}" for argument in arguments]
        return flags

    def save_effective_options(self, transaction: Transaction) -> None:
        """Save `effective_options`. A change of --closed-when outdates the ticket models and the ticket queue."""
        save_options(transaction, self.name, self.effective_options)
        if self.effective_options.get("closed_when") != self.saved_options.get("closed_when"):
            transaction.bump_revision(TICKETS)
            ticket_queue.apply_changed_conditions(transaction)

    def compute_digest(self, content_hash: str, options: tuple[str, ...] = READ_OPTION_NAMES) -> str:
        """Return `CONTENT:OPTIONS`, the digest by which a later load recognises a source as unchanged.

        `options` names those that can affect the source's triples. The digest is part of the store format.
        """
        values = {option: value for option in options if (value := self.effective_options.get(option))}
        return f"{content_hash[:32]}:{iris.compute_digest(json.dumps(values, sort_keys=True))}"
