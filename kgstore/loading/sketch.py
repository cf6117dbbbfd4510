"""Bottom-k MinHash sketches, which distinguish an edited file from an unrelated file with the same name.

The sketch of a set of strings is its `_SKETCH_SIZE` smallest CRC-32 hashes, in ascending order, as little-endian
unsigned 32-bit integers. Sketches are saved in the store, so this encoding is part of the store format.
"""

import heapq
import struct
import zlib
from collections.abc import Iterable

_SKETCH_SIZE = 32


def compute_sketch(features: Iterable[str]) -> bytes:
    """Return the sketch of the set `features`."""
    return _encode_sketch({zlib.crc32(feature.encode()) for feature in features})


def merge_sketches(first: bytes, second: bytes) -> bytes:
    """Return the sketch of the union of the sets that `first` and `second` represent."""
    return _encode_sketch({*decode_sketch(first), *decode_sketch(second)})


def is_mostly_different(first: bytes, second: bytes) -> bool:
    """Estimate from two sketches whether less than half of the smaller set is contained in the larger one."""
    sketches = [decode_sketch(first), decode_sketch(second)]
    # A full sketch has no information about hashes above its largest one.
    max_hash = min((hashes[-1] for hashes in sketches if len(hashes) == _SKETCH_SIZE), default=1 << 32)
    first_sample, second_sample = ({value for value in hashes if value <= max_hash} for hashes in sketches)
    return 2 * len(first_sample & second_sample) < min(len(first_sample), len(second_sample))


def _encode_sketch(hashes: set[int]) -> bytes:
    smallest_hashes = heapq.nsmallest(_SKETCH_SIZE, hashes)
    return struct.pack(f"<{len(smallest_hashes)}I", *smallest_hashes)


def decode_sketch(sketch: bytes) -> list[int]:
    """Return the hashes of `sketch`, in ascending order."""
    return [value for (value,) in struct.iter_unpack("<I", sketch)]
