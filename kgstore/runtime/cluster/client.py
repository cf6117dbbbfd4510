"""The client side of a Dask cluster: submits jobs to the scheduler, tracks its workers, and translates its errors."""

import asyncio
import logging
import math
import operator
import pickle
import re
import threading
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version

from distributed import Client, Future, KilledWorker, Security, rpc

from kgstore.errors import ClusterError
from kgstore.runtime.cluster.serialization import SerializedFunction, deserialize_result, serialize_value
from kgstore.runtime.parallel import PREFETCH_PER_WORKER

# All times are in seconds.
_CONNECT_TIMEOUT = 5
_FIRST_WORKER_TIMEOUT = 3
_WORKER_RESTART_TIMEOUT = 10  # for a worker to come back after the last one was lost
_POLL_INTERVAL = 0.5
_MAX_JOBS_PER_WORKER = 2  # one running and one queued

logger = logging.getLogger(__name__)


class ClusterExecutor:
    """A connection to the Dask scheduler at `address`. Raises `ClusterError` unless it has a usable worker."""

    def __init__(self, address: str) -> None:
        self._address = address = address.strip().rstrip("/")
        self._workers: list[str] = []  # their addresses
        self._last_refresh_time = 0.0
        if not re.fullmatch(r"(\w+://)?[^\s/]+:\d{1,5}", address):
            raise ClusterError(f"--cluster must be a scheduler's address, such as tcp://host:8786, got {address!r}.")
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it would log our errors a second time
        try:
            with ThreadPoolExecutor(1) as thread:  # a notebook's main thread already runs an event loop
                thread.submit(asyncio.run, asyncio.wait_for(_check_scheduler(address), _CONNECT_TIMEOUT)).result()
            self._client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except Exception as error:
            cause = str(error.__cause__ or error).partition("\n")[0] or "no scheduler responded"
            raise ClusterError(f"Cannot reach a Dask scheduler at {address}: {cause}") from None
        try:
            with self._translate_errors():
                self._refresh_workers(_FIRST_WORKER_TIMEOUT, f"has no workers. Start one with 'dask worker {address}'")
        except BaseException:
            self.close()
            raise
        logger.info("Workers on the cluster at %s: %d.", address, len(self._workers))

    def close(self) -> None:
        """Disconnect from the scheduler."""
        with suppress(OSError):
            self._client.close()

    def map[J, R](self, function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
        """Yield `function(job)` for each of `jobs`, in order, computed on the cluster's workers."""
        serialized_jobs = map(serialize_value, jobs)
        with closing(_JobDispatcher(self._client, function)) as dispatcher:
            pending = dispatcher.pending_results
            while True:
                max_pending = math.inf if isinstance(jobs, Sequence) else PREFETCH_PER_WORKER * len(self._workers)
                while (
                    len(pending) < max_pending
                    and (worker := dispatcher.find_available_worker(self._workers))
                    and (job := next(serialized_jobs, None))
                ):
                    with self._translate_errors():
                        dispatcher.submit_job(worker, job)
                with self._translate_errors():
                    if not pending or time.monotonic() - self._last_refresh_time > _POLL_INTERVAL:
                        self._refresh_workers(_WORKER_RESTART_TIMEOUT, "has lost all of its workers")
                    if not pending:
                        return
                    if not pending[0].done():
                        dispatcher.wait_for_progress()
                        continue
                    serialized_result = pending.popleft().result()
                yield deserialize_result(serialized_result)

    def _refresh_workers(self, timeout: float, problem: str) -> None:
        """Update the list of workers and check the new ones. Report `problem` if none appears within `timeout`."""
        deadline = time.monotonic() + timeout
        while not (workers := sorted(self._client.nthreads())):
            if time.monotonic() > deadline:
                raise ClusterError(f"The cluster at {self._address} {problem}. Nothing was changed.")
            time.sleep(0.1)
        if new_workers := [worker for worker in workers if worker not in self._workers]:
            self._check_versions(new_workers)
        self._workers, self._last_refresh_time = workers, time.monotonic()

    def _check_versions(self, workers: list[str]) -> None:
        """Require this kgstore version on `workers`. The probe is a standard-library function, so any can run it."""
        expected = version("kgstore")
        for worker, installed in self._client.run(version, "kgstore", workers=workers, on_error="return").items():
            if isinstance(installed, PackageNotFoundError):
                raise ClusterError(f"The worker {worker} has no kgstore. Install version {expected} there.")
            if isinstance(installed, str) and installed != expected:
                raise ClusterError(f"The worker {worker} has kgstore {installed}. Install version {expected} there.")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert Dask's exceptions to `ClusterError`. A job's exception is part of its result, and not raised here."""
        try:
            yield
        except KilledWorker as error:
            raise ClusterError(
                f"{error.allowed_failures + 1} workers of the cluster died on the same job, perhaps because they ran "
                "out of memory. Nothing was changed."
            ) from None
        except OSError, CancelledError, RuntimeError:
            raise ClusterError(
                f"The connection to the scheduler at {self._address} was lost. Nothing was changed."
            ) from None
        except ImportError as error:  # from a worker that joined after the last version check
            raise ClusterError(f"A worker of the cluster cannot run kgstore: {error}.") from None


async def _check_scheduler(address: str) -> None:
    """Raise unless a scheduler listens at `address`. Dask's client would wait forever on any other open port."""
    connection_arguments = Security().get_connection_args("client")
    if address.startswith("tls://") and not connection_arguments["ssl_context"]:
        raise ConnectionError("Dask's configuration names no certificates; see docs/cluster.md")
    async with rpc(address, timeout=_CONNECT_TIMEOUT / 2, connection_args=connection_arguments) as peer:
        if (await peer.identity())["type"] != "Scheduler":
            raise ConnectionError("the address belongs to a worker")


class _JobDispatcher[J, R]:
    """Sends one `function` to the workers, and submits its jobs.

    The function is sent as a Dask task rather than as scattered data, so that the scheduler can recompute it when a
    worker is lost. Each worker holds a replica under a separate key, because Dask deletes redundant copies of one key
    and would transfer the function repeatedly.
    """

    def __init__(self, client: Client, function: Callable[[J], R]) -> None:
        self._client, self._function = client, function
        self._function_name = getattr(function, "func", function).__name__.strip("_<>")
        self._function_future: Future | None = None
        self._replica_by_worker: dict[str, Future] = {}
        self._worker_by_job: dict[Future, str] = {}  # unfinished jobs
        self._progress_event = threading.Event()
        # A result that is lost with its worker is recomputed, so fetching can block for any length of time.
        self._fetch_thread = ThreadPoolExecutor(1)
        self.pending_results: deque[futures.Future[bytes]] = deque()  # in the order of submission

    def close(self) -> None:
        self._fetch_thread.shutdown(wait=False, cancel_futures=True)

    def wait_for_progress(self) -> None:
        """Block until any job finishes, for at most `_POLL_INTERVAL`."""
        self._progress_event.wait(_POLL_INTERVAL)
        self._progress_event.clear()

    def find_available_worker(self, workers: Sequence[str]) -> str | None:
        """Return the least loaded of `workers`, or None if all have `_MAX_JOBS_PER_WORKER` unfinished jobs."""
        self._worker_by_job = {future: worker for future, worker in self._worker_by_job.items() if not future.done()}
        job_counts = Counter(self._worker_by_job.values())
        worker = min(workers, key=job_counts.__getitem__)
        return worker if job_counts[worker] < _MAX_JOBS_PER_WORKER else None

    def submit_job(self, worker: str, job: bytes) -> None:
        """Submit the serialised `job`, preferably to `worker`, and append its future to `pending_results`."""
        if self._function_future is None:
            payload = serialize_value(SerializedFunction(serialize_value(self._function)))
            self._function_future = self._submit_task("function", worker, pickle.loads, payload)
        replicas = self._replica_by_worker
        if worker not in replicas:
            replicas[worker] = self._submit_task("replica", worker, operator.getitem, [self._function_future], 0)
        job_future = self._submit_task(self._function_name, worker, operator.call, replicas[worker], job)
        self._worker_by_job[job_future] = worker
        self.pending_results.append(self._fetch_thread.submit(job_future.result))
        for future in (job_future, self.pending_results[-1]):
            future.add_done_callback(lambda _: self._progress_event.set())

    def _submit_task(self, name: str, worker: str, function: Callable[..., object], *arguments: object) -> Future:
        key = f"kgstore.{name}-{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, key=key, workers=[worker], allow_other_workers=True)
