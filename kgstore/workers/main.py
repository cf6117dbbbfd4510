"""The main loop of a worker process: receives jobs from the parent, runs them, and sends their replies."""

import os
import resource
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import NoReturn

from kgstore.errors import KgstoreError, WorkerError
from kgstore.workers.protocol import (
    OBSOLETE_IDLE_STATUS,
    OBSOLETE_RUNNING_STATUS,
    ReplyWriter,
    open_reader,
    receive_message,
    send_message,
)

_POLL_INTERVAL = 0.1  # seconds

_job_lock = threading.Lock()  # held while a job runs


def main() -> None:
    """Run jobs until the parent exits. `sys.argv[1]` is the file descriptor of the socket to the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles interrupts
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must not leave users' data in a core file
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _run_jobs(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)


def exit_as_obsolete() -> NoReturn:
    """End this worker, because it holds erased data. The pool gives a job that has not started to another worker."""
    os._exit(OBSOLETE_IDLE_STATUS if _job_lock.acquire(blocking=False) else OBSOLETE_RUNNING_STATUS)


def exit_when_obsolete(is_obsolete: Callable[[], bool]) -> None:
    """Poll `is_obsolete` in a background thread, and call `exit_as_obsolete` once it returns True."""

    def poll_condition() -> None:
        while not is_obsolete():
            time.sleep(_POLL_INTERVAL)
        exit_as_obsolete()

    threading.Thread(target=poll_condition, daemon=True).start()


def _run_jobs(channel: socket.socket) -> None:
    stream = open_reader(channel)
    while True:
        output = ReplyWriter(channel)
        try:
            (factory_name, context_key, job_name, arguments), _ = receive_message(stream)
        except EOFError, ConnectionError:
            return
        try:
            get_context, job = _import_function(*factory_name), _import_function(*job_name)
            context = get_context(context_key, output)
            with _job_lock:
                output.send_last_chunk(job(context, *arguments))
        except BrokenPipeError:
            return
        except Exception as error:
            send_message(channel, _convert_error(output.deferred_error or error))


@cache
def _import_function(module_name: str, function_name: str) -> Callable[..., object]:
    """Resolve a function by name. A pickled function would invoke the import system on both sides for every job."""
    return getattr(import_module(module_name), function_name)


def _convert_error(error: Exception) -> KgstoreError:
    """Return `error` if it is an expected failure. Otherwise print its traceback and return a `WorkerError`."""
    if isinstance(error, KgstoreError):
        return error
    traceback.print_exception(error)
    return WorkerError(f"The worker failed: {type(error).__name__}: {error}")


def _exit_with_parent() -> None:
    os.read(0, 1)  # the parent never writes to standard input, so this returns only when the parent has exited
    os._exit(1)
