"""A list of strings stored as arrays, so that a memory-mapped model opens in constant time however many it holds."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from kgstore.ml.arrays import Arrays


class StringTable:
    """A read-only list of strings with lookup by value, over the `arrays` that `build_arrays` returns."""

    def __init__(self, arrays: Arrays) -> None:
        self._buffer = arrays["text"].data
        self._starts = arrays["starts"]
        self._sorted_hashes = arrays["hashes"]
        self._indices_by_hash = arrays["by_hash"]

    @staticmethod
    def build_arrays(values: Sequence[str]) -> Arrays:
        """Encode `values` as their concatenated UTF-8 bytes, their offsets, and an index sorted by CRC-32.

        The names of the arrays are part of the store format.
        """
        encoded_values = [_encode_utf8(value) for value in values]
        hashes = np.array([zlib.crc32(value) for value in encoded_values], dtype=np.int64)
        indices_by_hash = np.argsort(hashes, kind="stable").astype(np.int32)
        return {
            "text": np.frombuffer(b"".join(encoded_values) + b"\0", dtype=np.uint8),  # an empty file cannot be mapped
            "starts": np.cumsum([0, *map(len, encoded_values)], dtype=np.int64),
            "hashes": hashes[indices_by_hash],
            "by_hash": indices_by_hash,
        }

    def __len__(self) -> int:
        return len(self._indices_by_hash)

    def __getitem__(self, index: int | np.integer) -> str:
        return str(self._buffer[self._starts[index] : self._starts[index + 1]], "utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def find_index(self, value: str) -> int:
        """Return the index of the first occurrence of `value`, or -1."""
        value_hash = zlib.crc32(_encode_utf8(value))
        position = int(self._sorted_hashes.searchsorted(value_hash))
        while position < len(self) and self._sorted_hashes[position] == value_hash:
            if self[self._indices_by_hash[position]] == value:
                return int(self._indices_by_hash[position])
            position += 1
        return -1


def _encode_utf8(value: str) -> bytes:
    return value.encode("utf-8", "surrogatepass")
