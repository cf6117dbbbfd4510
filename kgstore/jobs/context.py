"""The state that a worker process retains between jobs: an open snapshot of the store, its models, and a cache.

A *snapshot* is a read-only view of one *generation*, the state of the store after one write.
"""

import socket
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from kgstore.errors import StoreError
from kgstore.store import StoreDirectory
from kgstore.store.manifest_cache import ManifestCache
from kgstore.workers.main import exit_as_obsolete, exit_when_obsolete
from kgstore.workers.protocol import ReplyWriter
lazy from kgstore.mapping.text_search import TextSearch
lazy from kgstore.predictions.online_inference import OnlinePredictor
lazy from kgstore.workers.jit_listener import register_compilation_listener


class WorkerContext:
    """The first argument of every job. It is reused until the store in `directory` has a newer generation.

    `channel` is the socket to the worker's parent, or None outside a worker.
    """

    output: ReplyWriter  # of the running job

    def __init__(self, directory: StoreDirectory, channel: socket.socket | None = None) -> None:
        self.directory = directory
        self.snapshot = directory.open_snapshot()
        self._channel = channel
        self._manifest_cache = ManifestCache(directory)
        self._unpurged_token = self.snapshot.manifest.token
        self._cache: dict[Hashable, Any] = {}

    @cached_property
    def models(self) -> OnlinePredictor:
        """The fitted models of the snapshot. The first access imports the numerical libraries."""
        if self._channel:
            register_compilation_listener(self._channel)
        return OnlinePredictor(self.snapshot)

    @cached_property
    def text_search(self) -> TextSearch:
        """The text search over the snapshot's facts."""
        return TextSearch(self.snapshot)

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `compute` only once for this snapshot."""
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def is_current(self, store_path: str) -> bool:
        """Return whether the snapshot is of the current generation of the store at `store_path`."""
        token = self.snapshot.manifest.token
        return str(self.directory.path) == store_path and self._manifest_cache.get_manifest().token == token

    def is_purged(self) -> bool:
        """Return whether a purge has followed the snapshot. The history is read only once for each later write."""
        with suppress(OSError, StoreError):  # the next job reports what is wrong with the store
            if (token := self._manifest_cache.get_manifest().token) != self._unpurged_token:
                if self.directory.find_last_purge() > self.snapshot.manifest.id:
                    return True
                self._unpurged_token = token
        return False


_context: WorkerContext | None = None  # of this worker process


def get_worker_context(store_path: str, output: ReplyWriter) -> WorkerContext:
    """Return the context for a job that writes to `output`, reopening the store at `store_path` if it has changed.

    This is the `context_factory` of every `WorkerPool` that runs these jobs. After a purge the worker exits instead,
    since its memory and its mapped files hold the erased data.
    """
    global _context
    _watch_for_purges()
    if _context and not _context.is_current(store_path):
        if _context.is_purged():
            exit_as_obsolete()
        _context.snapshot.close()
        _context = None
    _context = _context or WorkerContext(StoreDirectory(Path(store_path)), output.channel)
    _context.output, output.context_token = output, _context.snapshot.manifest.token
    return _context


@cache
def _watch_for_purges() -> None:
    """Make this worker exit soon after a purge, whether it is idle or runs a job. Only the first call has an effect."""
    exit_when_obsolete(lambda: (context := _context) is not None and context.is_purged())
