"""The parent's handle on one worker process."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

lazy import psutil

from kgstore.errors import BusyError, KgstoreError, WorkerError
from kgstore.workers.protocol import (
    OBSOLETE_IDLE_STATUS,
    OBSOLETE_RUNNING_STATUS,
    ReplyChunk,
    ReplyWriter,
    open_reader,
    receive_message,
    send_message,
)

# A module-level function that runs in the worker before each job. It takes the job's context key and its output stream,
# and returns the job's first argument.
type ContextFactory = Callable[[str, ReplyWriter], object]

# A new interpreter, because forking is unsafe beside threads and multiprocessing would run the user's script again.
_STARTUP_CODE = "import sys; sys.path[:] = sys.argv[2:]; from kgstore.workers.main import main; main()"
# The workers already occupy all cores, so a thread pool in each would only add contention.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerProcess:
    """A child process that runs one job at a time, each with a context from `context_factory`."""

    def __init__(self, context_factory: ContextFactory) -> None:
        self._factory_name = (context_factory.__module__, context_factory.__name__)
        self._channel, child_channel = socket.socketpair()
        with child_channel:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _STARTUP_CODE, str(child_channel.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[child_channel.fileno()],
                env=_SINGLE_THREAD_ENVIRONMENT | dict(os.environ),
                start_new_session=True,  # a signal to the parent's process group must not abort running jobs
            )
        self._stream = open_reader(self._channel)
        self.kill_reason: KgstoreError | None = None  # set by `kill`
        self.idle_since = time.monotonic()
        self.is_compiling = False
        self.warm_token = ""  # the token of the context for which it has run a warm-up job

    @property
    def is_alive(self) -> bool:
        """Whether the process is running and has not been killed."""
        return self.kill_reason is None and self._process.poll() is None

    @property
    def is_obsolete(self) -> bool:
        """Whether the process has exited between two jobs, because it held erased data."""
        return self._process.poll() == OBSOLETE_IDLE_STATUS

    def start_job(self, context_key: str, job: Callable[..., object], arguments: tuple[object, ...]) -> None:
        """Make the worker call `job(context, *arguments)` with the context for `context_key`."""
        with suppress(ConnectionError):  # `receive_reply` reports why the worker has exited
            send_message(self._channel, (self._factory_name, context_key, (job.__module__, job.__name__), arguments))

    def receive_reply(self) -> ReplyChunk | KgstoreError:
        """Wait for the next chunk of the running job, and return it or the error that ended the job."""
        try:
            message, content = receive_message(self._stream)
            while isinstance(message, bool):
                self.is_compiling = message
                message, content = receive_message(self._stream)
        except EOFError, ConnectionError:
            reason = self.kill_reason or self._build_crash_error()
            self.kill(reason)
            return reason
        return message if isinstance(message, KgstoreError) else ReplyChunk(content, *message)

    def measure_memory(self) -> int:
        """Return the process's private resident memory in bytes. Memory-mapped files are shared, and do not count."""
        try:
            usage = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(usage.rss - getattr(usage, "shared", 0))

    def kill(self, reason: KgstoreError) -> None:
        """Kill the process. `receive_reply` then returns the first `reason` that was given."""
        self.kill_reason = self.kill_reason or reason
        self._process.kill()

    def close(self) -> None:
        """Kill the process, wait for it, and close its socket."""
        self._process.kill()
        self._process.communicate()
        self._stream.close()
        self._channel.close()

    def _build_crash_error(self) -> KgstoreError:
        status = self._process.wait()
        if status == OBSOLETE_RUNNING_STATUS:
            return BusyError("Stopped, because data was purged from the store meanwhile. Try again.")
        cause = signal.Signals(-status).name if status < 0 else f"exit status {status}"
        hint = " The usual cause is a query that is nested very deeply, or is very long." if cause == "SIGSEGV" else ""
        return WorkerError(f"The worker crashed ({cause}).{hint}")
