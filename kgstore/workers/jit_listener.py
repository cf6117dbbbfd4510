"""Reports to a worker's parent when numba is compiling.

Compilation happens once for each installation, so the pool does not count it against the timeout of the job that
triggers it. Importing this module imports numba.
"""

import socket
from functools import cache

from numba.core import event

from kgstore.workers.protocol import send_message


class _CompilationListener(event.Listener):
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._depth = 0  # compilations nest, because a function compiles those that it calls

    def on_start(self, _: event.Event) -> None:
        self._depth += 1
        send_message(self._channel, True)

    def on_end(self, _: event.Event) -> None:
        self._depth -= 1
        send_message(self._channel, self._depth > 0)


@cache  # registers once for each channel
def register_compilation_listener(channel: socket.socket) -> None:
    """Send True over `channel` whenever numba starts compiling, and False when it has finished."""
    event.register("numba:compile", _CompilationListener(channel))
