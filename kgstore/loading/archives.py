"""Read compressed files (gzip, bzip2, xz, Zstandard) and archives (zip, tar) as streams, within size limits.

Nothing is extracted to disk, so the path of a member cannot be used for path traversal.
"""

import bz2
import gzip
import io
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, override

from kgstore.errors import InputError
from kgstore.readers.file_signatures import ZIP_SIGNATURE
from kgstore.readers.limits import MAX_ARCHIVE_MEMBERS, MEGABYTE, check_expansion, translate_memory_error

_DECOMPRESSORS_BY_SIGNATURE: dict[bytes, Callable[[IO[bytes]], object]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": zstd.open,
}
_EMPTY_ZIP_SIGNATURE = b"PK\x05\x06"
_ZIP64_END_RECORD = re.compile(rb"PK\x06\x06.{28}(.{8}).{16}PK\x06\x07", re.DOTALL)  # captures the entry count
_ZIP_TAIL_BYTES = 1 << 17  # covers the end records and the longest comment
_READ_ERRORS = (
    *(OSError, EOFError, NotImplementedError),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, tarfile.TarError),
)


@dataclass(frozen=True)
class Member:
    """A file inside a directory or an archive."""

    name: str  # its relative POSIX path
    open_stream: Callable[[], IO[bytes]]


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert the exceptions of I/O, decompression and archive libraries to `InputError`."""
    try:
        with translate_memory_error():
            yield
    except _READ_ERRORS as error:
        raise InputError(getattr(error, "strerror", None) or f"the file is damaged or truncated: {error}") from None


def peek_bytes(stream: IO[bytes], size: int) -> bytes:
    """Return the first `size` bytes of `stream`, which must be at its start, and rewind it."""
    head = stream.read(size)
    stream.seek(0)
    return head


class ArchiveReader:
    """Open one file of `file_size` bytes and everything nested in it, under one limit on total size and members."""

    def __init__(self, file_size: int) -> None:
        self._file_size = file_size
        self._decompressed_bytes = self._member_count = 0

    def decompress_stream(self, stream: IO[bytes]) -> IO[bytes]:
        """Return a stream of the decompressed content of `stream`, or `stream` itself if it is not compressed."""
        head = peek_bytes(stream, 8)
        for signature, open_decompressor in _DECOMPRESSORS_BY_SIGNATURE.items():
            if re.match(signature, head):
                return io.BufferedReader(_MeteredStream(open_decompressor(stream), self.record_usage))
        return stream

    def list_members(self, stream: IO[bytes]) -> list[Member] | None:
        """Return the regular files in the archive `stream`, or None if it is not an archive or is a workbook."""
        head = peek_bytes(stream, tarfile.BLOCKSIZE)
        if head[257:262] == b"ustar" and b"\0" in head[:265]:  # the magic field of a tar header
            return list(self._iter_tar_members(tarfile.open(fileobj=stream, mode="r:")))
        if not head.startswith((ZIP_SIGNATURE, _EMPTY_ZIP_SIGNATURE)):
            return None
        _check_member_count(_read_zip64_entry_count(stream))
        archive = zipfile.ZipFile(stream)
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # Office Open XML or OpenDocument
            stream.seek(0)
            return None
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        # The declared sizes can be trusted, because zipfile never reads beyond them.
        self.record_usage(sum(entry.file_size for entry in entries), len(entries))
        return [Member(_sanitize_path(entry.filename), partial(_open_zip_member, archive, entry)) for entry in entries]

    def record_usage(self, byte_count: int, member_count: int = 0) -> None:
        """Add `byte_count` and `member_count` to the totals. Raise `InputError` if either total exceeds its limit."""
        self._decompressed_bytes += byte_count
        self._member_count += member_count
        check_expansion(self._file_size, self._decompressed_bytes)
        _check_member_count(self._member_count)

    def _iter_tar_members(self, archive: tarfile.TarFile) -> Iterator[Member]:
        for entry in archive:
            self.record_usage(entry.size if entry.issparse() else 0, 1)
            if entry.isfile():
                open_stream: Callable[[], Any] = partial(archive.extractfile, entry)
                if entry.name.endswith("meta.json") and entry.size < MEGABYTE:
                    # Signavio's metadata is read out of order, and seeking backwards restarts the decompression.
                    open_stream = partial(io.BytesIO, open_stream().read())
                yield Member(_sanitize_path(entry.name), open_stream)


def _check_member_count(member_count: int) -> None:
    if member_count > MAX_ARCHIVE_MEMBERS:
        raise InputError(f"the archive exceeds the limit of {MAX_ARCHIVE_MEMBERS:,} members")


def _read_zip64_entry_count(stream: IO[bytes]) -> int:
    """Return the declared number of entries in a ZIP64 archive, or else 0. `zipfile` would load them all first."""
    stream.seek(max(stream.seek(0, io.SEEK_END) - _ZIP_TAIL_BYTES, 0))
    match = _ZIP64_END_RECORD.search(stream.read())
    return int.from_bytes(match[1], "little") if match else 0


def _open_zip_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    if entry.flag_bits & 1:
        raise InputError("the file is encrypted; extract the archive before loading")
    try:
        return io.BufferedReader(_MeteredStream(archive.open(entry), lambda _: None))  # already counted
    except ValueError as error:
        raise zipfile.BadZipFile(error) from None


def _sanitize_path(name: str) -> str:
    """Convert `name` to a relative POSIX path without `..` segments."""
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


class _MeteredStream(io.RawIOBase):
    """Wrap a decompressing `stream`: pass newly reached byte counts to `record_usage`, and translate read errors."""

    def __init__(self, stream: Any, record_usage: Callable[[int], None]) -> None:
        self._stream = stream
        self._record_usage = record_usage
        self._max_position = 0

    @override
    def readable(self) -> bool:
        return True

    @override
    def seekable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        with translate_read_errors():
            byte_count = self._stream.readinto(memoryview(buffer)[:MEGABYTE])
        self._record_position(self._stream.tell())
        return byte_count

    @override
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self.read(MEGABYTE):  # reach the end by reading, so that the limit applies
            pass
        position = offset if whence == io.SEEK_SET else self._stream.tell() + offset
        self._record_position(position)
        with translate_read_errors():
            return self._stream.seek(position)

    def _record_position(self, position: int) -> None:
        if position > self._max_position:
            new_byte_count, self._max_position = position - self._max_position, position
            self._record_usage(new_byte_count)
