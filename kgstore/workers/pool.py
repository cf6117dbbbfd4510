"""A pool of worker processes with a bounded queue, and a monitor thread that enforces each job's limits.

A worker is *warm* for a context token once it has run a warm-up job for that version of the data, which loads whatever
is slow to load. Requests that need such state prefer a warm worker.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from kgstore.errors import AbandonedError, BusyError, KgstoreError, MemoryLimitError, TimeLimitError, WorkerError
from kgstore.workers.process import ContextFactory, WorkerProcess
from kgstore.workers.protocol import ReplyChunk

_POLL_INTERVAL = 0.05  # seconds
_BYTES_PER_MB = 1 << 20
_SHUTDOWN_MESSAGE = "The server is shutting down."
_DISCONNECT_MESSAGE = "The client disconnected."


@dataclass(frozen=True)
class Limits:
    """The limits of one job. None means no limit."""

    timeout: float | None = None  # seconds; applies to the wait in the queue, and again to the run
    memory_mb: int | None = None


@dataclass(eq=False, slots=True)
class WorkerRequest:
    """One job's request for a worker. The caller sets the first four fields, and the pool tracks it in the others."""

    limits: Limits = field(default_factory=Limits)
    is_abandoned: Callable[[], bool] = lambda: False  # polled; True cancels the job
    is_write: bool = False  # writes would wait for one another's lock, so only one at a time gets a worker
    warm_token: str = ""  # prefer a worker that is warm for this context token
    worker: WorkerProcess | None = None
    start_time: float = 0.0  # of the wait in the queue, and then of the run
    rejection: KgstoreError | None = None  # why it left the queue without a worker
    dequeued_event: threading.Event | None = None


class WorkerPool:
    """Runs jobs on up to `size` worker processes, and queues up to `queue_size` more jobs. It is thread-safe.

    Workers start on demand, and exit after `idle_timeout` seconds without a job. `context_factory` creates the first
    argument of each job, inside the worker.
    """

    def __init__(
        self, size: int, queue_size: int, context_factory: ContextFactory, idle_timeout: float = math.inf
    ) -> None:
        self.size = size
        self.lost_worker_count = 0  # workers that crashed or were killed
        self._queue_size = queue_size
        self._context_factory = context_factory
        self._idle_timeout = idle_timeout
        self._lock = threading.Lock()
        self._idle_workers: list[WorkerProcess] = []  # a stack: the most recently used has the most useful caches
        self._running: set[WorkerRequest] = set()
        self._waiting: deque[WorkerRequest] = deque()
        self._is_monitoring = False
        self._is_closed = False

    @property
    def load(self) -> dict[str, int]:
        """The numbers of idle workers, running jobs and waiting jobs."""
        return {"idle": len(self._idle_workers), "running": len(self._running), "waiting": len(self._waiting)}

    def stream_job(
        self, request: WorkerRequest, context_key: str, job: Callable[..., object], *arguments: object
    ) -> Generator[ReplyChunk]:
        """Run `job(context, *arguments)` in a worker, with the context for `context_key`, and yield its reply.

        Closing the generator before the last chunk kills the worker.
        """
        while True:
            is_finished = False
            try:
                worker = request.worker or self._acquire_worker(request)
                worker.start_job(context_key, job, arguments)
                while isinstance(reply := worker.receive_reply(), ReplyChunk) and not reply.is_last:
                    yield reply
                is_finished = True
            finally:
                self._release_worker(request, is_finished)
            if not (worker.is_obsolete and isinstance(reply, WorkerError)):
                break
            request.worker = request.dequeued_event = None  # the job has not started, so another worker runs it
        if isinstance(reply, KgstoreError):
            raise reply
        yield reply

    def run_job[R](self, request: WorkerRequest, context_key: str, job: Callable[..., R], *arguments: object) -> R:
        """Run a job as `stream_job` does, but discard its output and return its return value."""
        return deque(self.stream_job(request, context_key, job, *arguments), maxlen=1)[0].value

    def start_workers(self) -> None:
        """Start workers until there are `size`, so that no job waits for a process to start."""
        with self._lock:
            while not self._is_closed and len(self._idle_workers) + len(self._running) < self.size:
                self._idle_workers.insert(0, self._start_worker())

    def reserve_cold_worker(self, warm_token: str, limits: Limits) -> WorkerRequest | None:
        """Reserve an idle worker that is not warm for `warm_token`, and mark it warm. Return None if there is none.

        The caller must run a warm-up job with the returned request, which has `limits`. Unless `size` is 1, one idle
        worker always remains for other jobs.
        """
        with self._lock:
            has_spare_worker = len(self._idle_workers) > (0 if self.size == 1 else 1)
            worker = next((worker for worker in self._idle_workers if worker.warm_token != warm_token), None)
            if worker is None or not has_spare_worker:
                return None
            self._idle_workers.remove(worker)
            worker.warm_token = warm_token
            request = WorkerRequest(limits, worker=worker, start_time=time.monotonic())
            self._running.add(request)
            return request

    def close(self) -> None:
        """Stop all workers. Running, waiting and later jobs fail with `BusyError`."""
        with self._lock:
            self._is_closed = True
            while self._waiting:
                self._dequeue_request(self._waiting[0], BusyError(_SHUTDOWN_MESSAGE))
            for request in self._running:
                assert request.worker
                request.worker.kill(BusyError(_SHUTDOWN_MESSAGE))
            while self._idle_workers:
                self._idle_workers.pop().close()

    def _acquire_worker(self, request: WorkerRequest) -> WorkerProcess:
        """Assign a worker to `request`, waiting in the queue if none is available."""
        with self._lock:
            if self._is_closed:
                raise BusyError(_SHUTDOWN_MESSAGE)
            if not self._try_assign_worker(request):
                if len(self._waiting) >= self._queue_size:
                    raise BusyError(
                        f"The server is busy, and its queue of {self._queue_size} requests is full. "
                        "Retry later, or raise --workers or --queue."
                    )
                request.start_time, request.dequeued_event = time.monotonic(), threading.Event()
                self._waiting.append(request)
        if request.dequeued_event:
            request.dequeued_event.wait()
        if request.rejection:
            raise request.rejection
        assert request.worker
        return request.worker

    def _try_assign_worker(self, request: WorkerRequest) -> bool:
        """Assign an idle or a new worker to `request`, and return whether that was possible. Requires the lock."""
        if len(self._running) >= self.size or (request.is_write and any(other.is_write for other in self._running)):
            return False
        idle_workers = self._idle_workers
        if request.warm_token:
            idle_workers.sort(key=lambda worker: (worker.warm_token == request.warm_token, bool(worker.warm_token)))
        while idle_workers and not idle_workers[-1].is_alive:
            self._discard_worker(idle_workers.pop())
        request.worker = idle_workers.pop() if idle_workers else self._start_worker()
        request.start_time = time.monotonic()
        self._running.add(request)
        return True

    def _release_worker(self, request: WorkerRequest, is_finished: bool) -> None:
        """End `request`. Its worker becomes idle if the job `is_finished` within its limits, or else is killed."""
        worker = request.worker
        # Memory that one job leaves allocated must not cause the next job to be killed.
        is_reusable = is_finished and not (worker and _exceeds_memory_limit(request, worker, time.monotonic()))
        with self._lock:
            if request in self._waiting:  # the caller was interrupted while it waited
                self._waiting.remove(request)
            self._running.discard(request)
            if worker and is_reusable and worker.kill_reason is None:
                worker.idle_since = time.monotonic()
                self._idle_workers.append(worker)
                worker = None
            self._dispatch_waiting_requests()
        if worker:
            self._discard_worker(worker)

    def _dispatch_waiting_requests(self) -> None:
        for request in list(self._waiting):
            if self._try_assign_worker(request):
                self._dequeue_request(request)

    def _dequeue_request(self, request: WorkerRequest, rejection: KgstoreError | None = None) -> None:
        """Remove `request` from the queue and wake its thread, which raises `rejection` if there is one."""
        assert request.dequeued_event
        request.rejection = rejection
        self._waiting.remove(request)
        request.dequeued_event.set()

    def _discard_worker(self, worker: WorkerProcess) -> None:
        self.lost_worker_count += not worker.is_obsolete
        worker.close()

    def _start_worker(self) -> WorkerProcess:
        if not self._is_monitoring:
            self._is_monitoring = True
            threading.Thread(target=self._monitor_workers, name="kgstore-pool", daemon=True).start()
        return WorkerProcess(self._context_factory)

    def _monitor_workers(self) -> None:
        """Poll the workers and the queue for as long as any worker exists."""
        now = time.monotonic()
        while self._is_monitoring:
            time.sleep(_POLL_INTERVAL)
            with self._lock:
                previous_time, now = now, time.monotonic()
                self._extend_deadlines_during_jit(now - previous_time)
                self._enforce_limits(now)
                self._prune_idle_workers(now)
                self._dispatch_waiting_requests()
                self._is_monitoring = bool(self._idle_workers or self._running)

    def _extend_deadlines_during_jit(self, elapsed_seconds: float) -> None:
        """Exclude `elapsed_seconds` from the timeouts of jobs that are compiling, and of jobs queued behind them."""
        if compiling := [request for request in self._running if request.worker and request.worker.is_compiling]:
            for request in (*compiling, *self._waiting):
                request.start_time += elapsed_seconds

    def _enforce_limits(self, now: float) -> None:
        for request in list(self._running):
            if request.worker and (violation := _find_limit_violation(request, request.worker, now)):
                request.worker.kill(violation)
                self._running.remove(request)  # immediately, because its caller may be blocked on a slow client
        for request in list(self._waiting):
            if request.is_abandoned():
                self._dequeue_request(request, AbandonedError(_DISCONNECT_MESSAGE))
            elif (timeout := request.limits.timeout) and now - request.start_time > timeout:
                message = f"No worker became available within {timeout:g} s. Raise --workers or --timeout."
                self._dequeue_request(request, BusyError(message))

    def _prune_idle_workers(self, now: float) -> None:
        """Remove the idle workers that have died or have exceeded the idle timeout."""
        for worker in list(self._idle_workers):
            if not worker.is_alive:
                self._idle_workers.remove(worker)
                self._discard_worker(worker)
            elif now - worker.idle_since > self._idle_timeout:
                self._idle_workers.remove(worker)
                worker.close()


def _find_limit_violation(request: WorkerRequest, worker: WorkerProcess, now: float) -> KgstoreError | None:
    """Return the reason to kill `worker`, which is running `request`, or None."""
    limits = request.limits
    if request.is_abandoned():
        return AbandonedError(_DISCONNECT_MESSAGE)
    if limits.timeout and now - request.start_time > limits.timeout:
        return TimeLimitError(f"Stopped at the time limit of {limits.timeout:g} s (--timeout).")
    if _exceeds_memory_limit(request, worker, now):
        return MemoryLimitError(f"Stopped at the memory limit of {limits.memory_mb:,} MB (--memory).")
    return None


def _exceeds_memory_limit(request: WorkerRequest, worker: WorkerProcess, now: float) -> bool:
    """Return whether `worker` exceeds the limit of `request`. Jobs shorter than `_POLL_INTERVAL` are not sampled."""
    memory_mb = request.limits.memory_mb
    is_sampled = now - request.start_time > _POLL_INTERVAL
    return memory_mb is not None and is_sampled and worker.measure_memory() > memory_mb * _BYTES_PER_MB
