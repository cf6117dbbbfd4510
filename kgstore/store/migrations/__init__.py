"""Converting a store of an older format to the current one. `format_1` says what changes, and this module how.

A generation is converted inside its own directory. The new manifest and artifact directory have other names than the
old ones, and are built from hard links and a few new files, so no existing file is modified. `migrate_store` does this:

1. Write the new files into every generation. The old format ignores them, and its writers never copy them. So after
   a crash the old store is intact, and a purge by either version deletes the new files with their generation.
2. Replace the format file. This is the commit point: from here on, older versions refuse to open the store.
3. Delete the old manifests, which also stops an older process that opened the store before from writing to it.

A generation counts as unconverted for as long as it has its old manifest, so an interrupted migration is simply
repeated. `delete_old_files` then removes the old artifact directories.

A store that cannot be converted (it is read-only, the disk is full, or an older version is reading it) is still
readable: `read_manifest` and `open_artifacts` present an unconverted generation in the current format.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kgstore.errors import StoreError
from kgstore.store.disk import sync_path, sync_tree, try_lock_exclusive, write_atomically
from kgstore.store.layout import (
    ARTIFACT_DIRECTORY,
    FORMAT_FILE,
    FORMAT_VERSION,
    GENERATIONS_DIRECTORY,
    INDEX_DIRECTORY,
    MANIFEST_FILE,
    OUTDATED_CONCEPTS_FILE,
)
from kgstore.store.migrations import format_1

logger = logging.getLogger(__name__)


def write_format_file(store_path: Path) -> None:
    """Mark the directory `store_path` as a store of the current format."""
    write_atomically(store_path / FORMAT_FILE, json.dumps({"product": "kgstore", "format": FORMAT_VERSION}))


def list_old_generations(store_path: Path) -> list[Path]:
    """Return the directories of the unconverted generations, newest first."""
    return _list_generations_with(store_path, format_1.MANIFEST_FILE)


def migrate_store(store_path: Path) -> None:
    """Convert every generation of the store at `store_path`. The caller holds the write lock.

    Raise `StoreError` if an older version of kgstore is reading the store, since it would fail in mid-request.
    """
    generation_paths = list_old_generations(store_path)
    with ExitStack() as locks:
        # Readers of format 1 hold a shared lock on the manifest; those of the current format, on the directory.
        if not all(locks.enter_context(try_lock_exclusive(path / format_1.MANIFEST_FILE)) for path in generation_paths):
            raise StoreError(
                f"The store at {store_path} must be converted to format {FORMAT_VERSION} before it can be written to, "
                "but an older version of kgstore has it open. Stop that server or command, and try again."
            )
        try:
            for path in generation_paths:
                _convert_generation(path)
            write_format_file(store_path)
        except BaseException:
            for path in generation_paths:
                _delete_new_files(path)
            raise
        for path in generation_paths:
            (path / format_1.MANIFEST_FILE).unlink()
            sync_path(path)
    logger.info("Converted the store at %s to format %d, which older versions cannot open.", store_path, FORMAT_VERSION)


def delete_old_files(store_path: Path) -> None:
    """Delete the old artifact directories after `migrate_store`. One that a reader may use is left to a later call."""
    for path in _list_generations_with(store_path, format_1.ARTIFACT_DIRECTORY):
        with try_lock_exclusive(path) as is_unused:
            if is_unused:
                shutil.rmtree(path / format_1.ARTIFACT_DIRECTORY)


def read_manifest(generation_path: Path) -> bytes:
    """Return the manifest of the generation at `generation_path`, as JSON of the current format."""
    with suppress(FileNotFoundError):
        return format_1.convert_manifest(generation_path)
    return (generation_path / MANIFEST_FILE).read_bytes()


@contextmanager
def open_artifacts(generation_path: Path) -> Iterator[Path]:
    """Yield the artifacts of a generation as a directory of the current format. The caller holds the reader's lock.

    For an unconverted generation this is a temporary directory of symbolic links. Converted content is in anonymous
    files, so even a killed process leaves no data outside the store, where a purge could not erase it.
    """
    if not (generation_path / format_1.MANIFEST_FILE).exists():
        yield generation_path / ARTIFACT_DIRECTORY
        return
    with tempfile.TemporaryDirectory(prefix="kgstore-view-") as view_directory, ExitStack() as anonymous_files:
        for relative_path, content in format_1.convert_artifacts(generation_path):
            if isinstance(content, bytes):
                file = anonymous_files.enter_context(tempfile.TemporaryFile())
                (target := Path(f"/proc/self/fd/{file.fileno()}")).write_bytes(content)
            else:
                target = content
            (link := view_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        yield Path(view_directory)


def _list_generations_with(store_path: Path, name: str) -> list[Path]:
    paths = (path.parent for path in (store_path / GENERATIONS_DIRECTORY).glob(f"*/{name}"))
    return sorted((path for path in paths if path.name.isdigit()), reverse=True)


def _convert_generation(generation_path: Path) -> None:
    _delete_new_files(generation_path)  # those of a killed migration
    (artifact_directory := generation_path / ARTIFACT_DIRECTORY).mkdir()
    for relative_path, content in format_1.convert_artifacts(generation_path):
        (path := artifact_directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.hardlink_to(content)
    if format_1.has_outdated_concepts(generation_path):
        (artifact_directory / INDEX_DIRECTORY).mkdir(exist_ok=True)
        (artifact_directory / INDEX_DIRECTORY / OUTDATED_CONCEPTS_FILE).touch()
    sync_tree(artifact_directory)
    write_atomically(generation_path / MANIFEST_FILE, format_1.convert_manifest(generation_path).decode())


def _delete_new_files(generation_path: Path) -> None:
    (generation_path / MANIFEST_FILE).unlink(missing_ok=True)
    shutil.rmtree(generation_path / ARTIFACT_DIRECTORY, ignore_errors=True)
