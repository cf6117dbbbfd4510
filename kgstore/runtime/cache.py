"""The user's cache directory, which is the only location outside the store that kgstore writes to."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `$XDG_CACHE_HOME/kgstore` (or `~/.cache/kgstore`), without creating it."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kgstore" / name


@contextmanager
def redirect_temporary_files() -> Iterator[None]:
    """Send temporary files and Matplotlib's font cache to the cache directory, unless the user chose a location.

    This sets environment variables, so it is for the CLI's own process and not for library calls.
    """
    with ExitStack() as stack:
        with suppress(OSError, RuntimeError):  # with a read-only or missing home, the system's directory is used
            _lock_temporary_directory(get_cache_directory("tmp"), stack)
            os.environ.setdefault("TMPDIR", str(get_cache_directory("tmp")))
            os.environ.setdefault("MPLCONFIGDIR", str(get_cache_directory("matplotlib")))
        yield


def _lock_temporary_directory(directory: Path, stack: ExitStack) -> None:
    """Create `directory` and hold a shared lock on it until `stack` closes.

    Nothing else empties the directory, so a process that gets the lock exclusively first deletes the files that killed
    processes left behind.
    """
    directory.parent.mkdir(parents=True, exist_ok=True)
    lock_file = stack.enter_context(directory.with_suffix(".lock").open("a+"))
    with suppress(BlockingIOError):
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(directory, ignore_errors=True)
    fcntl.flock(lock_file, fcntl.LOCK_SH)
    directory.mkdir(mode=0o700, exist_ok=True)
