"""File operations that survive a crash, file locks, and one error for a full disk."""

import errno
import fcntl
import os
import shutil
import sqlite3
import subprocess
import traceback
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kgstore.errors import DiskFullError

_DISK_FULL_CODES = (errno.ENOSPC, errno.EDQUOT)


def sync_path(path: Path) -> None:
    """Flush the file or directory at `path` to disk."""
    with _open_descriptor(path) as descriptor:
        os.fsync(descriptor)


def sync_tree(directory: Path) -> None:
    """Flush `directory` recursively. A file with a second hard link is from a published generation, so is skipped."""
    for path in (*directory.rglob("*"), directory):
        if path.is_dir() or path.stat().st_nlink == 1:
            sync_path(path)


def write_atomically(path: Path, text: str) -> None:
    """Replace the content of `path` with `text`, durably. Readers see the old content or the new, never a part."""
    temporary_path = path.with_name(path.name + ".new")
    try:
        temporary_path.write_text(text, encoding="utf-8")
        sync_path(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    sync_path(path.parent)


@contextmanager
def create_staging_directory(parent: Path, prefix: str) -> Iterator[Path]:
    """Yield a new private directory in `parent`. It is deleted when the block ends, and also if this process is killed.

    For that, a child process in a session of its own waits for the end of a pipe that only this process has open.
    """
    path = parent.absolute() / f"{prefix}{uuid.uuid4().hex[:12]}"
    command = ["/bin/sh", "-c", 'read -r line; rm -rf -- "$0"', str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as cleaner:
        try:
            path.mkdir(mode=0o700)
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            cleaner.kill()


@contextmanager
def lock_shared(path: Path) -> Iterator[None]:
    """Hold a shared lock on the file or directory at `path`, waiting for an exclusive lock to end."""
    with _open_descriptor(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield


@contextmanager
def try_lock_exclusive(path: Path) -> Iterator[bool]:
    """Hold an exclusive lock on the file or directory at `path` if it is free, and yield whether it was."""
    with _open_descriptor(path) as descriptor:
        is_acquired = False
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = True
        yield is_acquired


@contextmanager
def report_disk_full(target: Path) -> Iterator[None]:
    """Raise `DiskFullError` if Python, RocksDB or SQLite reports a full disk inside the block.

    The message says that nothing was written to `target`, so the block must clean up after a failure. When blocks are
    nested, the outermost `target` is reported.
    """
    try:
        yield
    except (DiskFullError, OSError, RuntimeError, sqlite3.Error) as error:
        if _is_disk_full(error):
            traceback.clear_frames(error.__traceback__)  # a deleted file uses space for as long as a frame has it open
            raise DiskFullError(
                f"The disk is full, so nothing was written to {target}. Free some space, and try again."
            ) from None
        raise


def _is_disk_full(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    # Oxigraph and `copytree` report the cause only as text.
    return isinstance(error, DiskFullError) or any(os.strerror(code) in str(error) for code in _DISK_FULL_CODES)


@contextmanager
def _open_descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
