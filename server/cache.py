"""An in-memory LRU cache of response bodies.

A generation (one published version of the store) is immutable, so its responses stay valid until the next write.
"""

import threading
from collections import OrderedDict
from typing import NamedTuple

type Headers = list[tuple[str, str]]

_ENTRY_OVERHEAD_BYTES = 1024


class CacheEntry(NamedTuple):
    """A complete response with status 200."""

    headers: Headers
    body: bytes

    @property
    def size(self) -> int:
        """The estimated memory use in bytes."""
        return len(self.body) + _ENTRY_OVERHEAD_BYTES


class ResultCache:
    """A thread-safe LRU cache that holds up to `capacity_mb` megabytes of responses of one generation."""

    def __init__(self, capacity_mb: int) -> None:
        self._capacity = capacity_mb << 20
        self.max_entry_size = self._capacity // 8  # so that one result cannot evict all the others
        self.size = self.hit_count = self.miss_count = 0
        self._generation_token = ""
        self._entries: OrderedDict[str, CacheEntry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, generation_token: str, key: str) -> CacheEntry | None:
        """Return the entry for `key`, or None. A new `generation_token` clears the cache."""
        with self._lock:
            if generation_token != self._generation_token:
                self._generation_token, self.size = generation_token, 0
                self._entries.clear()
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                self.hit_count += 1
            else:
                self.miss_count += 1
            return entry

    def put(self, generation_token: str, key: str, entry: CacheEntry) -> None:
        """Store `entry`, unless it is too large or `generation_token` differs from that of the last `get`."""
        with self._lock:
            if generation_token != self._generation_token or key in self._entries or entry.size > self.max_entry_size:
                return
            self._entries[key] = entry
            self.size += entry.size
            while self.size > self._capacity:
                self.size -= self._entries.popitem(last=False)[1].size
