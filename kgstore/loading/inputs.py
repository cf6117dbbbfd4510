"""Expand the paths of a command into input files: walk directories, decompress files and open archives recursively.

Signavio exports each *revision* of a process model as a separate file, and the model's title in a metadata file. All
revisions map to one source name, so that a later one replaces an earlier one, and only the latest is read.
"""

import hashlib
import io
import json
import os
import re
import sys
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, override

lazy import pandas as pd

from kgstore.errors import InputError
from kgstore.loading.archives import ArchiveReader, Member, peek_bytes, translate_read_errors
from kgstore.loading.formats import get_suffix
from kgstore.readers.delimited_triples import find_triple_header
from kgstore.readers.limits import MAX_ARCHIVE_DEPTH, MEGABYTE, check_file_size, read_limited, translate_memory_error
from kgstore.readers.tables.table import format_cell
from kgstore.readers.unsupported_formats import find_unsupported_binary_format
from kgstore.store import Source
from kgstore.text.labels import normalize_whitespace
lazy from kgstore.readers.tables.data_frames import serialize_data_frame

_STDIN_PATH = Path("-")
_DATA_FRAME_NAME = "dataframe"
_HEAD_BYTES = 1 << 16
_MAX_BUFFERED_BYTES = 4 * MEGABYTE  # a smaller file is read into memory, so that rewinding it is free
# Groups: the stem and the revision number in the layout of SGX, or else in that of BPMAI.
_REVISION_NAME = re.compile(r"(.*model_\w+)/model_(\d{1,9})_\.json|(.+)_rev(\d{1,9})\.json")


@dataclass(frozen=True)
class InputFile:
    """One file to load. It has a decompressed `stream`, an `error`, or neither if it is to be skipped."""

    source: Source  # the collection and path under which the store records it
    display_path: str  # for messages; includes the enclosing archives
    is_explicit: bool  # the user named this file itself, so an unknown format is an error
    title: str | None = None  # of the process model in it, from a metadata file
    stream: IO[bytes] | None = None  # valid only until the next file is requested
    error: InputError | None = None

    def rewind_stream(self) -> IO[bytes]:
        """Return `stream`, positioned at its start."""
        assert self.stream is not None
        self.stream.seek(0)
        return self.stream

    def read_head(self) -> bytes:
        """Return enough leading bytes to detect the format."""
        return self.rewind_stream().read(_HEAD_BYTES)

    @translate_memory_error()
    def read_content(self) -> bytes:
        """Return the entire content. Raise `InputError` if it exceeds the size limit."""
        return read_limited(self.rewind_stream())

    def compute_content_hash(self) -> str:
        """Return the hexadecimal SHA-256 of the content."""
        return hashlib.file_digest(self.rewind_stream(), "sha256").hexdigest()  # type: ignore[call-overload]


@dataclass(frozen=True, eq=False)
class MemoryFile:
    """The `content` of a file that exists only in memory. `name` stands for its file name."""

    name: str
    content: bytes

    @override
    def __str__(self) -> str:
        return self.name


type InputPath = Path | MemoryFile


def convert_to_input_path(value: str | os.PathLike[str] | pd.DataFrame) -> InputPath:
    """Convert an argument of `KGStore.load`. Raise `InputError` if `value` is neither a path nor a DataFrame."""
    if isinstance(value, str | os.PathLike):
        return Path(value).expanduser()
    if not isinstance(value, pd.DataFrame):
        raise InputError(
            f"load takes paths and pandas DataFrames, each as its own argument, got {type(value).__name__}."
        )
    if find_triple_header(",".join(map(str, value.columns))):
        return MemoryFile(_DATA_FRAME_NAME, value.to_csv(index=False).encode())
    return MemoryFile(_DATA_FRAME_NAME, serialize_data_frame(value))


def read_input_file(path: Path) -> bytes:
    """Return the decompressed content of the file `path`, or of the only data file in the archive `path`.

    The path `-` is standard input. Raise `InputError` for content beyond the limits or in an unsupported binary format.
    """
    if path != _STDIN_PATH and path.is_dir():
        raise InputError("expected a file, but this is a directory", file=str(path))
    contents = []
    name = get_collection_name(path, None)
    root = InputFile(Source(name, name), _normalize_name(str(path)), is_explicit=True)
    for file in _expand_path(path, root, None, limit_pipe_size=True):
        try:
            if file.error:
                raise file.error
            if file.stream:
                if unsupported := find_unsupported_binary_format(file.read_head(), get_suffix(file.source.path)):
                    raise unsupported.create_error()
                contents.append(file.read_content())
        except InputError as error:
            raise error.with_file(file.display_path) from None
        if len(contents) > 1:
            break
    if len(contents) != 1:
        raise InputError("expected an archive with exactly one file", file=str(path))
    return contents[0]


def get_collection_name(path: InputPath, name: str | None) -> str:
    """Return the collection that `path` is loaded into: `name` (the --name option), or else the base name of `path`."""
    if isinstance(path, MemoryFile):
        base_name = path.name
    else:
        base_name = "stdin" if path == _STDIN_PATH else Path(os.path.abspath(path)).name  # noqa: PTH100
    return _normalize_name(name or _strip_revision(base_name))


def iter_input_files(
    paths: Sequence[InputPath], name: str | None = None, store_path: Path | None = None
) -> Iterator[InputFile]:
    """Yield each file in `paths` once, for the collection `name`. The path `-` is standard input.

    The store's own directory, the resolved `store_path`, is excluded. Unreadable files are yielded with their error.
    """
    display_paths: dict[Source, str] = {}
    superseded_names = _find_superseded_revisions(map(str, paths))
    for path in {
        path.resolve() if isinstance(path, Path) and path != _STDIN_PATH else path: path for path in paths
    }.values():
        source = Source(get_collection_name(path, name), get_collection_name(path, None))
        root = InputFile(source, _normalize_name(str(path)), is_explicit=str(path) not in superseded_names)
        for file in _expand_path(path, root, store_path) if root.is_explicit else [root]:
            if file.stream:
                if file.source in display_paths:
                    raise InputError(
                        f"{display_paths[file.source]} and {file.display_path} would both be stored as the source "
                        f"'{file.source}'. Load them separately, each with a different --name."
                    )
                display_paths[file.source] = file.display_path
            yield file


def _expand_path(
    path: InputPath, root: InputFile, store_path: Path | None, limit_pipe_size: bool = False
) -> Iterator[InputFile]:
    try:
        with translate_read_errors():
            if isinstance(path, MemoryFile):
                yield replace(root, stream=io.BytesIO(path.content))
            elif path != _STDIN_PATH and path.is_dir():
                yield from _expand_members(root, _list_directory_members(path, store_path))
            else:
                with _open_seekable(path, limit_pipe_size) as stream:
                    yield from _expand_stream(root, stream)
    except InputError as error:
        yield replace(root, error=error)


@contextmanager
def _open_seekable(path: Path, limit_pipe_size: bool) -> Iterator[IO[bytes]]:
    """Open `path`, copying a pipe to a temporary file. With `limit_pipe_size`, the pipe must fit in memory."""
    with open(sys.stdin.fileno() if path == _STDIN_PATH else path, "rb", closefd=path != _STDIN_PATH) as stream:
        if stream.seekable() and stream.tell() == 0:
            yield stream
        else:
            with tempfile.TemporaryFile() as copy:  # it is unlinked, so a crash leaves nothing behind
                while data := stream.read(MEGABYTE):
                    copy.write(data)
                    if limit_pipe_size:
                        check_file_size(copy.tell())
                copy.seek(0)
                yield copy


def _list_directory_members(directory: Path, store_path: Path | None) -> list[Member]:
    """List the files below `directory` by relative path, except those in hidden directories and in `store_path`."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    members = []
    for parent, subdirectories, file_names in directory.walk(on_error=raise_input_error):
        subdirectories[:] = [
            name for name in subdirectories if not name.startswith(".") and (parent / name).resolve() != store_path
        ]
        members += [
            Member(path.relative_to(directory).as_posix(), partial(path.open, "rb"))  # type: ignore[arg-type]
            for path in map(parent.joinpath, file_names)
            if path.is_file()
        ]
    return sorted(members, key=lambda member: member.name)


def _expand_stream(
    file: InputFile,
    raw_stream: IO[bytes],
    archive_reader: ArchiveReader | None = None,
    depth: int = 0,
    prefix: str = "",
) -> Iterator[InputFile]:
    """Yield `file` with its decompressed stream, or the files inside it if it is an archive.

    `depth` is the number of enclosing archives, whose limits `archive_reader` tracks. `prefix` is prepended to the
    source paths of members.
    """
    archive_reader = archive_reader or ArchiveReader(os.fstat(raw_stream.fileno()).st_size)
    stream = archive_reader.decompress_stream(raw_stream)
    if len(head := peek_bytes(stream, _MAX_BUFFERED_BYTES)) < _MAX_BUFFERED_BYTES:
        stream = io.BytesIO(head)
    if (members := archive_reader.list_members(stream)) is None:
        yield replace(file, stream=stream)
    elif depth == MAX_ARCHIVE_DEPTH:
        raise InputError(f"archives are nested more than {MAX_ARCHIVE_DEPTH} deep, which is the limit")
    else:
        yield from _expand_members(file, members, archive_reader, depth + 1, prefix)


def _expand_members(
    parent: InputFile,
    members: list[Member],
    archive_reader: ArchiveReader | None = None,
    depth: int = 0,
    prefix: str = "",
) -> Iterator[InputFile]:
    """Yield the files of the directory or archive `parent`. Hidden files and superseded revisions get no stream."""
    members_by_name = {member.name: member for member in members}
    superseded_names = _find_superseded_revisions(members_by_name)
    titles = [_read_model_title(member.name, members_by_name) for member in members]
    for member, title in zip(members, titles, strict=True):
        name = _normalize_name(member.name)
        source = Source(parent.source.collection, prefix + _strip_revision(name))
        file = InputFile(source, f"{parent.display_path}/{name}", is_explicit=False, title=title)
        is_hidden = any(segment.startswith((".", "~$")) or segment == "__MACOSX" for segment in name.split("/"))
        if is_hidden or member.name in superseded_names:
            yield file
            continue
        try:
            with translate_read_errors(), member.open_stream() as stream:
                yield from _expand_stream(file, stream, archive_reader, depth, f"{prefix}{name}/")
        except InputError as error:
            if archive_reader:
                archive_reader.record_usage(0)  # raises beyond a limit, to fail the archive instead of each member
            yield replace(file, error=error)


def _normalize_name(name: str) -> str:
    """Convert a file name to valid NFC text, so that it is the same on every operating system."""
    return unicodedata.normalize("NFC", name.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace"))


def _strip_revision(name: str) -> str:
    """Return the name that all revisions of a model share. Other names are returned unchanged.

    >>> _strip_revision("sales/model_9f2/model_3_.json"), _strip_revision("order_rev12.json")
    ('sales/model_9f2.json', 'order.json')
    """
    return f"{match[1] or match[3]}.json" if (match := _REVISION_NAME.fullmatch(name)) else name


def _find_superseded_revisions(names: Iterable[str]) -> set[str]:
    """Return the `names` that are revisions of a model for which `names` has a later revision."""
    revisions = sorted((int(match[2] or match[4]), match[0]) for match in map(_REVISION_NAME.fullmatch, names) if match)
    latest_names = {_strip_revision(name): name for _, name in revisions}
    return {name for _, name in revisions} - set(latest_names.values())


def _read_model_title(name: str, members_by_name: Mapping[str, Member]) -> str | None:
    """Return the title from the metadata file of the model `name`, in the layout of SGX or BPMAI, if it is readable."""
    stem = _strip_revision(name).removesuffix(".json")
    if member := members_by_name.get(f"{stem}/model_meta.json") or members_by_name.get(f"{stem}.meta.json"):
        with suppress(OSError, ValueError, AttributeError, RecursionError, InputError), member.open_stream() as stream:
            metadata = json.loads(stream.read(MEGABYTE))
            return normalize_whitespace(format_cell(metadata.get("name") or metadata.get("model", {}).get("modelName")))
    return None
