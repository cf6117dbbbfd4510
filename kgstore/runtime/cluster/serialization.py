"""Serialisation of functions, jobs and results for a Dask cluster, and their execution on a worker.

Dask sees only bytes, so the scheduler does not need kgstore to be installed.
"""

import logging
import pickle
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
from distributed import get_worker

from kgstore.runtime.parallel import limit_cores

# Random seeds and thread limits are process-wide, so two concurrent jobs would change each other's results.
_JOB_LOCK = threading.Lock()

logger = logging.getLogger("kgstore")


def serialize_value(value: object) -> bytes:
    """Pickle `value`, which may be a closure. Protocol 5 keeps read-only arrays read-only."""
    return cloudpickle.dumps(value, protocol=5)


class SerializedFunction:
    """A pickled function, `payload`, that a worker unpickles once and then calls with each job."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._function: Callable[[object], object] | None = None

    def __call__(self, job: bytes) -> bytes:
        """Run the pickled `job`, and return the pickled tuple (result, exception, warning messages)."""
        with _JOB_LOCK, _capture_warnings() as warnings:
            try:
                self._function = self._function or pickle.loads(self._payload)
                with limit_cores(get_worker().state.nthreads):
                    return serialize_value((self._function(pickle.loads(job)), None, warnings))
            except Exception as error:
                error.add_note(f"On the worker {get_worker().address}:\n{traceback.format_exc()}")
                return serialize_value((None, error, warnings))

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return SerializedFunction, (self._payload,)

    def __sizeof__(self) -> int:
        """Return the payload's size, from which the scheduler estimates the cost of moving a job to another worker."""
        return len(self._payload)


def deserialize_result(serialized_result: bytes) -> Any:
    """Return a job's result as if it had run in this process: log its warnings, and raise its exception."""
    result, error, warnings = pickle.loads(serialized_result)
    for warning in warnings:
        logger.warning("%s", warning)
    if error is not None:
        raise error
    return result


class _WarningCollector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    logger.addHandler(collector := _WarningCollector())
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
