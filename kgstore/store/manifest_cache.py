"""A cache of the manifest of a store's current generation, for processes that check it on every request.

A *generation* is the state of the store after one write, and its *manifest* describes it. A pointer file names the
current generation, and each write replaces that file.
"""

import os
from contextlib import suppress

from kgstore.store.directory import StoreDirectory
from kgstore.store.generation import Manifest
from kgstore.store.layout import CURRENT_FILE


class ManifestCache:
    """Follows the current generation of the store in `directory`, at the cost of one `stat` call for each lookup."""

    def __init__(self, directory: StoreDirectory) -> None:
        self._directory = directory
        self._pointer_path = str(directory.path / CURRENT_FILE)
        self._entry: tuple[tuple[int, int], Manifest] | None = None  # one attribute, so threads replace it atomically

    def get_manifest(self) -> Manifest:
        """Return the current manifest. It is read again only if the pointer file's inode or mtime has changed."""
        signature = (0, 0)
        with suppress(FileNotFoundError):  # `_read_manifest` then reports what is wrong with the store
            status = os.stat(self._pointer_path)  # noqa: PTH116 - three times as fast as Path.stat
            signature = (status.st_ino, status.st_mtime_ns)
        entry = self._entry
        if entry is None or entry[0] != signature:
            entry = self._entry = (signature, self._read_manifest())
        return entry[1]

    def _read_manifest(self) -> Manifest:
        with suppress(FileNotFoundError):
            return Manifest.read(self._directory.get_generation_path(self._directory.read_current_id()))
        # The generation was deleted meanwhile, or the store is damaged. `open_snapshot` retries, or reports that.
        with self._directory.open_snapshot() as snapshot:
            return snapshot.manifest
