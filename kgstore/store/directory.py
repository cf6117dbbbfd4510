"""The store's directory: its generations, the pointer to the current one, and the lock that serialises writers.

A published generation never changes. A write copies the current one, changes the copy, flushes it to disk, and then
replaces the pointer atomically. So a crash leaves the previous generation intact, and readers never wait for a writer.
"""

import fcntl
import json
import logging
import os
import shutil
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pyoxigraph import NamedNode

from kgstore.errors import InputError, StoreError
from kgstore.store import migrations
from kgstore.store.compaction import COMPACT_ACTION, needs_compaction
from kgstore.store.disk import lock_shared, report_disk_full, sync_path, try_lock_exclusive, write_atomically
from kgstore.store.generation import Manifest, Snapshot
from kgstore.store.layout import (
    CURRENT_FILE,
    DATABASE_DIRECTORY,
    FORMAT_FILE,
    FORMAT_VERSION,
    GENERATIONS_DIRECTORY,
    LOCK_FILE,
    RESTORE_DIRECTORY_PREFIX,
)
from kgstore.store.transaction import Transaction

DEFAULT_BASE = "http://localhost:7878/id/"
RETAINED_GENERATIONS_PER_ACTION = 5
PURGE_ACTION = "purge"  # a write with this action deletes all earlier generations
# In the generations' directory, for as long as a reader has a purged generation open.
_PENDING_PURGE_FILE = "purging"
_READER_TIMEOUT_SECONDS = 2  # how long a purge waits for readers; a worker process stops well within it

logger = logging.getLogger(__name__)


class StoreDirectory:
    """An existing store. It holds no file open, so an instance stays valid while other processes write."""

    def __init__(self, path: Path, *, migrate: bool = True) -> None:
        """Open the store at `path`.

        Unless `migrate` is false, convert it to the current format, and delete what a killed writer has left.
        """
        self.path = path.absolute()
        self.generations_path = self.path / GENERATIONS_DIRECTORY
        self._pointer_path = self.path / CURRENT_FILE
        needs_migration = self._needs_migration()
        # A store that cannot be changed now can still be read. A write tries again, and reports the cause.
        with suppress(OSError, StoreError):
            if migrate and needs_migration:
                self.migrate_format()
            if migrate and self._has_leftovers():
                self._delete_leftovers()

    @classmethod
    @contextmanager
    def open_or_create(cls, path: Path, base: str | None = None) -> Iterator[Self]:
        """Open the store at `path`, or create one whose IRIs start with `base`.

        A store that is created here is deleted again if the block fails before it publishes a write.
        """
        if base is not None:
            _check_base(base)
        existed, is_new = path.exists(), False
        try:
            with ExitStack() as stack:
                with report_disk_full(path):
                    if not existed:
                        path.mkdir(mode=0o700, parents=True, exist_ok=True)
                    stack.enter_context(lock_shared(path))  # keeps another writer that fails from deleting the store
                    if is_new := _is_missing_or_empty(path):
                        _mark_as_store(path)
                    directory = cls(path)
                    directory._initialize(base)
                yield directory
        except BaseException:
            with suppress(OSError), try_lock_exclusive(path) as is_unused:
                if is_unused and is_new:
                    _delete_if_empty(path)
                if is_unused and not existed:
                    path.rmdir()  # fails if another writer has filled it
            raise

    def migrate_format(self) -> None:
        """Convert the store to the current format under the write lock, unless another process has done so."""
        with report_disk_full(self.path), _hold_write_lock(self.path):
            self._migrate_if_needed()

    def read_current_id(self) -> int:
        """Return the id of the current generation."""
        try:
            return int(self._pointer_path.read_bytes())
        except FileNotFoundError:
            raise StoreError(f"The store at {self.path} holds nothing yet. Fill it with 'kgstore load'.") from None

    def get_generation_path(self, generation_id: int) -> Path:
        """Return the directory of the generation `generation_id`, whether it exists or not."""
        return self.generations_path / f"{generation_id:06}"

    def open_snapshot(self, generation_id: int | None = None) -> Snapshot:
        """Open the retained generation `generation_id` for reading, by default the current one."""
        while True:  # repeats only if writers deleted the current generation before it could be locked
            current_id = self.read_current_id()
            requested_id = current_id if generation_id is None else generation_id
            if requested_id <= current_id:
                with suppress(FileNotFoundError):
                    return Snapshot(self.get_generation_path(requested_id), self._finish_pending_purge)
            if generation_id is not None:
                raise StoreError(
                    f"The store has no generation {generation_id}. 'kgstore history' lists the generations it keeps."
                )
            if self.read_current_id() == current_id:
                raise StoreError(f"The store at {self.path} is damaged: generation {current_id} is missing.")

    def read_history(self) -> list[Manifest]:
        """Return the manifests of the retained generations, oldest first."""
        current_id = self.read_current_id()
        manifests = []
        for path in self.generations_path.iterdir():
            if path.name.isdigit() and int(path.name) <= current_id:
                with suppress(FileNotFoundError):  # a writer is deleting it
                    manifests.append(Manifest.read(path))
        return sorted(manifests, key=lambda manifest: manifest.id)

    @contextmanager
    def open_transaction(
        self, action: str, description: str = "", parent: Snapshot | None = None
    ) -> Iterator[Transaction]:
        """Yield a copy of `parent` (by default, of the current generation), and publish it if the block succeeds.

        `action` and `description` go into the history. This waits for any other writer.
        """
        with self.lock_for_writing(), self.open_locked_transaction(action, description, parent) as transaction:
            yield transaction

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Wait for any other writer, and exclude others within the block."""
        with report_disk_full(self.path), _hold_write_lock(self.path):
            self._migrate_if_needed()
            self._delete_purged_generations()  # in case a purge was killed
            try:
                yield
            finally:
                if (self.generations_path / _PENDING_PURGE_FILE).exists():  # a reader could not get the lock
                    self._delete_purged_generations()

    @contextmanager
    def open_locked_transaction(
        self, action: str, description: str = "", parent: Snapshot | None = None
    ) -> Iterator[Transaction]:
        """Do what `open_transaction` does, inside a block of `lock_for_writing`."""
        if parent and parent.path.parent == self.generations_path:
            self.check_not_purged_since(parent)
        with self.open_snapshot() as current:
            parent = parent or current
            manifest = replace(
                _create_manifest(current.manifest.id + 1, action, description, parent.manifest.base),
                rollback_target=current.manifest.id,
                revisions=dict(parent.manifest.revisions),
                uncompacted_quad_count=parent.manifest.uncompacted_quad_count,
                small_file_count=parent.manifest.small_file_count,
            )
            with self._publish_generation(manifest, parent) as transaction:
                yield transaction
        if action == PURGE_ACTION and not transaction.is_abandoned:
            self._finish_purge()
        self._delete_old_generations()

    def compact_if_needed(self) -> None:
        """Compact the database if much of it is uncompacted, unless that means waiting for another process."""
        current = self.read_history()[-1]
        if needs_compaction(current, self.get_generation_path(current.id) / DATABASE_DIRECTORY):
            (self.path / LOCK_FILE).touch()  # a backup has none; this raises OSError in a read-only store
            with try_lock_exclusive(self.path / LOCK_FILE) as is_idle:
                can_write = is_idle and not self._needs_migration()
            if can_write:
                self.compact_database()

    def compact_database(self) -> bool:
        """Compact the database, which makes queries faster. Return False if it had no uncompacted quads."""
        if not self.read_history()[-1].uncompacted_quad_count:
            return False
        logger.info("Compacting the store, which makes queries faster ...")
        with self.open_transaction(COMPACT_ACTION, "the same content") as transaction:
            # A rollback skips this generation, and undoes the write before it.
            transaction.manifest.rollback_target = self.read_history()[-1].rollback_target
        return True

    def find_last_purge(self) -> int:
        """Return the id of the generation that the last purge created, or 0 if there was none."""
        return max((manifest.id for manifest in self.read_history() if manifest.action == PURGE_ACTION), default=0)

    def check_not_purged_since(self, snapshot: Snapshot) -> None:
        """Raise `StoreError` if a purge followed `snapshot`: results computed from it could hold the erased data."""
        if self.find_last_purge() > snapshot.manifest.id:
            raise StoreError("Data was purged from the store meanwhile, so nothing was written. Run the command again.")

    @contextmanager
    def _publish_generation(self, manifest: Manifest, parent: Snapshot | None) -> Iterator[Transaction]:
        self._delete_unpublished_generations(manifest.id)
        final_path = self.get_generation_path(manifest.id)
        staging_path = final_path.with_suffix(f".{uuid.uuid4().hex}")
        transaction = None
        try:
            transaction = Transaction(staging_path, manifest, parent)
            yield transaction
            if not transaction.is_abandoned:
                transaction.finalize_generation()
                staging_path.rename(final_path)
                sync_path(self.generations_path)
                write_atomically(self._pointer_path, f"{manifest.id}\n")
        finally:
            if transaction:
                transaction.close()
            shutil.rmtree(staging_path, ignore_errors=True)
            if final_path.exists() and not (self._pointer_path.exists() and self.read_current_id() == manifest.id):
                shutil.rmtree(final_path)

    def _needs_migration(self) -> bool:
        return self._read_format_version() < FORMAT_VERSION or bool(migrations.list_old_generations(self.path))

    def _migrate_if_needed(self) -> None:
        if self._needs_migration():
            migrations.migrate_store(self.path)
        migrations.delete_old_files(self.path)

    def _initialize(self, base: str | None) -> None:
        """Publish the empty generation 0 unless the store has a generation, and check that it uses `base`."""
        if not self._pointer_path.exists():
            with _hold_write_lock(self.path):
                if not self._pointer_path.exists():
                    self.generations_path.mkdir(exist_ok=True)
                    manifest = _create_manifest(0, "create", "an empty store", base or DEFAULT_BASE)
                    with self._publish_generation(manifest, None):
                        pass
        if base is not None and base != (actual_base := self.read_history()[-1].base):
            raise StoreError(f"The base of this store is {actual_base}; it is set once, when the store is created.")

    def _delete_unpublished_generations(self, next_id: int) -> None:
        """Delete the directories that a killed writer left."""
        for path in self.generations_path.iterdir():
            if path.is_dir() and (not path.name.isdigit() or int(path.name) >= next_id):
                shutil.rmtree(path)

    def _has_leftovers(self) -> bool:
        """Return whether a writer is running or may have been killed. This is cheap enough for every command."""
        names = os.listdir(self.generations_path)  # noqa: PTH208 - creates no Path objects
        if not all(map(str.isdigit, names)):
            return True
        return len(names) > 1 and Manifest.read(self.generations_path / max(names, key=int)).action == PURGE_ACTION

    def _delete_leftovers(self) -> None:
        """Delete unpublished and purged generations, unless a writer is running, which then does so itself."""
        (self.path / LOCK_FILE).touch()
        with try_lock_exclusive(self.path / LOCK_FILE) as is_idle:
            if is_idle:
                self._delete_unpublished_generations(self.read_current_id() + 1)
                self._delete_purged_generations()

    def _finish_pending_purge(self) -> None:
        """Delete the purged generations that were left for their readers. Each reader calls this when it closes."""
        with suppress(OSError, StoreError):
            if (self.generations_path / _PENDING_PURGE_FILE).exists():
                self._delete_leftovers()

    def _finish_purge(self) -> None:
        """Delete every copy of the data before the purge that was just published, waiting briefly for readers."""
        for path in self.path.glob(f"{RESTORE_DIRECTORY_PREFIX}*"):  # left by a restore that lost power
            shutil.rmtree(path)
        deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
        while not self._delete_purged_generations():
            if time.monotonic() > deadline:
                logger.warning("A running command still reads the erased data. Its files are deleted when it ends.")
                return
            time.sleep(0.02)

    def _delete_purged_generations(self) -> bool:
        """Delete the generations before the last purge, and return whether all are gone.

        One that a reader has open stays: RocksDB opens its files lazily, and hangs if they are missing.
        """
        purge_id, marker_path = self.find_last_purge(), self.generations_path / _PENDING_PURGE_FILE
        is_complete = True
        for path in self.generations_path.iterdir():
            if path.name.isdigit() and int(path.name) < purge_id:
                marker_path.touch()
                is_complete &= _try_delete_generation(path)
                sync_path(self.generations_path)
        if is_complete:
            marker_path.unlink(missing_ok=True)
        return is_complete

    def _delete_old_generations(self) -> None:
        """Retain the last few generations of each action, so that many small writes do not displace the loads."""
        action_counts: Counter[str] = Counter()
        for manifest in reversed(self.read_history()):
            action_counts[manifest.action] += 1
            if action_counts[manifest.action] > RETAINED_GENERATIONS_PER_ACTION:
                _try_delete_generation(self.get_generation_path(manifest.id))

    def _read_format_version(self) -> int:
        """Return the store's format. Raise `StoreError` if this is no store, or one of a newer format."""
        if not self.path.exists():
            raise StoreError(f"There is no store at {self.path}. Check --store, or create one with 'kgstore load'.")
        try:
            content = json.loads((self.path / FORMAT_FILE).read_bytes())
            product, version = content["product"], int(content["format"])
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
            product, version = None, 0
        if product != "kgstore":
            raise StoreError(
                f"{self.path} is not a kgstore store. Set --store to a store, or a new or empty directory."
            )
        if version > FORMAT_VERSION:
            raise StoreError(
                f"The store at {self.path} has format {version}, but this version of kgstore reads formats up to "
                f"{FORMAT_VERSION}. Upgrade kgstore."
            )
        return version


@contextmanager
def _hold_write_lock(store_path: Path) -> Iterator[None]:
    with (store_path / LOCK_FILE).open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.warning("Waiting for another writer to finish with %s ...", store_path)
            fcntl.flock(lock_file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock_file, fcntl.LOCK_UN)  # closing is not enough, since a forked child shares the lock


def _is_missing_or_empty(path: Path) -> bool:
    """Return whether `path` holds nothing but what another process that is creating a store there has written."""
    prefixes = (f"{FORMAT_FILE}.", LOCK_FILE)
    return not path.exists() or (path.is_dir() and all(child.name.startswith(prefixes) for child in path.iterdir()))


def _mark_as_store(path: Path) -> None:
    path.mkdir(exist_ok=True)
    path.chmod(0o700)
    with _hold_write_lock(path):  # two first loads would write the same temporary file
        migrations.write_format_file(path)


def _delete_if_empty(path: Path) -> None:
    """Delete the content of the store at `path` unless a write has been published in it."""
    if not (path / CURRENT_FILE).exists() or int((path / CURRENT_FILE).read_bytes()) == 0:
        shutil.rmtree(path / GENERATIONS_DIRECTORY, ignore_errors=True)
        for child in path.iterdir():
            child.unlink()


def _try_delete_generation(path: Path) -> bool:
    """Delete the generation at `path` unless a reader has it open, and return whether it was deleted."""
    with try_lock_exclusive(path) as is_unused:
        if is_unused:  # it is renamed first, so that no reader opens a partly deleted generation
            shutil.rmtree(path.rename(path.with_suffix(".retired")))
        return is_unused


def _create_manifest(generation_id: int, action: str, description: str, base: str) -> Manifest:
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Manifest(generation_id, uuid.uuid4().hex, now, action, description, base)


def _check_base(base: str) -> None:
    try:
        NamedNode(base)
    except ValueError as error:
        raise InputError(f"The base {base!r} is not an IRI: {error}") from None
    if not base.endswith("/"):
        raise InputError(f"The base {base!r} must end with a slash.")
