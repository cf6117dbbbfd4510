"""Backup and restore. A backup is a store of one generation, so it can be queried and served as it is."""

import shutil
from pathlib import Path

from kgstore.errors import StoreError
from kgstore.store.directory import StoreDirectory
from kgstore.store.disk import create_staging_directory, report_disk_full, sync_path, sync_tree
from kgstore.store.layout import CURRENT_FILE, ENTAILMENT_DIRECTORY, FORMAT_FILE, RESTORE_DIRECTORY_PREFIX


def create_backup(directory: StoreDirectory, target: Path) -> int:
    """Copy the current generation of `directory` to a new store at `target`, and return the generation's id."""
    if not _is_missing_or_empty(target):
        raise StoreError(f"{target} exists already. Name a new or empty directory.")
    if target.resolve().is_relative_to(directory.path.resolve()):
        raise StoreError(f"{target} is inside the store. Name a directory outside it.")
    with report_disk_full(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(target.parent, f".{target.name}.") as staging_path:
            with directory.open_snapshot() as snapshot:
                # `copytree` would copy permissions too, and the copy of a read-only store must be writable.
                for path in snapshot.path.rglob("*"):
                    if path.is_relative_to(snapshot.path / ENTAILMENT_DIRECTORY):
                        continue  # a cache, which a reader may be writing
                    copy_path = staging_path / path.relative_to(directory.path)
                    copy_path.parent.mkdir(parents=True, exist_ok=True)
                    copy_path.mkdir(exist_ok=True) if path.is_dir() else shutil.copyfile(path, copy_path)
            shutil.copyfile(directory.path / FORMAT_FILE, staging_path / FORMAT_FILE)
            (staging_path / CURRENT_FILE).write_text(f"{snapshot.manifest.id}\n")
            sync_tree(staging_path)
            staging_path.replace(target)
            sync_path(target.parent)
    return snapshot.manifest.id


def restore_backup(backup_path: Path, target: Path) -> None:
    """Give the store at `target` the content of the backup, which is only read, whatever its format.

    In an existing store this is a write like any other, so it can be rolled back.
    """
    backup = StoreDirectory(backup_path, migrate=False)
    if _is_missing_or_empty(target):
        create_backup(backup, target)
        return
    directory = StoreDirectory(target)
    # A transaction hard-links the files of its parent, so copy them first: the store must share none with the backup.
    with report_disk_full(target), create_staging_directory(target, RESTORE_DIRECTORY_PREFIX) as scratch:
        create_backup(backup, scratch / "copy")
        copy = StoreDirectory(scratch / "copy", migrate=False)
        copy.migrate_format()
        with copy.open_snapshot() as parent, directory.open_transaction("restore", backup.path.name, parent):
            pass


def _is_missing_or_empty(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))
