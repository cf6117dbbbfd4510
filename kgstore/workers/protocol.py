"""The messages between a worker process and its parent, over a socket pair.

A message is a pickled object followed by raw bytes. The parent sends one message for each job. The worker replies with
zero or more chunks of output, then a last chunk or a `KgstoreError`. At any time it may also send a bool, which
reports whether the JIT compiler is running.
"""

import io
import pickle
import socket
import struct
from collections.abc import Buffer
from typing import Any, BinaryIO, NamedTuple

# Output is buffered until it has this many bytes, so that most errors occur before any output was sent.
FIRST_CHUNK_BYTES = 1 << 20
# The exit statuses of a worker that held erased data: between two jobs, and during one.
OBSOLETE_IDLE_STATUS, OBSOLETE_RUNNING_STATUS = 75, 76
_CHUNK_BYTES = 1 << 17
_READ_BUFFER_BYTES = 1 << 16
_HEADER = struct.Struct("<QQ")  # the lengths of the pickled object and of the raw bytes


class ReplyChunk(NamedTuple):
    """A part of a job's reply."""

    content: bytes
    is_last: bool
    value: Any  # the job's return value in the last chunk if it has one, otherwise `ReplyWriter.format_name`
    context_token: str  # identifies the version of the data that the job read


def send_message(channel: socket.socket, message: object, content: bytes | bytearray = b"") -> None:
    """Send `message` pickled, and `content` raw, because pickling it would copy it twice more."""
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    prefix = _HEADER.pack(len(pickled), len(content)) + pickled
    for buffer in [prefix + content] if len(content) < _CHUNK_BYTES else [prefix, content]:
        channel.sendall(buffer)


def open_reader(channel: socket.socket) -> BinaryIO:
    """Open a buffered reader on `channel`. Unlike that of `socket.makefile`, its reads run no Python code."""
    return open(channel.fileno(), "rb", _READ_BUFFER_BYTES, closefd=False)


def receive_message(stream: BinaryIO) -> tuple[Any, bytes]:
    """Read the next message and its raw content from `stream`. Raise `EOFError` if the peer has exited."""
    if len(header := stream.read(_HEADER.size)) == _HEADER.size:
        lengths = _HEADER.unpack(header)
        pickled, content = map(stream.read, lengths)
        if (len(pickled), len(content)) == lengths:
            return pickle.loads(pickled), content
    raise EOFError


class ReplyWriter(io.RawIOBase):
    """The binary stream to which a job writes its output, which is sent over `channel` in chunks."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        self.context_token = ""
        self.format_name: str | None = None  # sent with every chunk, so the caller can set headers at the first one
        # Set by a callback whose native caller discards exceptions. The next write raises it.
        self.deferred_error: Exception | None = None
        self._buffer = bytearray()
        self._flush_threshold = FIRST_CHUNK_BYTES

    def writable(self) -> bool:
        """Return True."""
        return True

    def write(self, content: Buffer) -> int:
        """Append `content` to the output, and return its length in bytes."""
        if self.deferred_error:
            raise self.deferred_error
        self._buffer += content
        if len(self._buffer) >= self._flush_threshold:
            send_message(self.channel, (False, self.format_name, self.context_token), self._buffer)
            self._buffer.clear()
            self._flush_threshold = _CHUNK_BYTES
        return memoryview(content).nbytes

    def send_last_chunk(self, value: object) -> None:
        """Send the remaining output with `value`, the job's return value."""
        if self.deferred_error:
            raise self.deferred_error
        last_value = self.format_name if value is None else value
        send_message(self.channel, (True, last_value, self.context_token), self._buffer)
