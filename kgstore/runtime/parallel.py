"""Parallel execution on this machine's cores or on a cluster. `map_parallel` is the single interface to both.

A *job* is one argument of the mapped function. The cluster, if there is one, is held in a context variable
(`use_executor`), so intermediate callers do not pass it on.
"""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, islice
from typing import Any, Protocol

lazy from threadpoolctl import ThreadpoolController

PREFETCH_PER_WORKER = 4  # jobs for each worker that may be submitted ahead of the consumer
_MIN_SECONDS_TO_FORK = 2.0  # of remaining work; copied pages and cold caches cost each child tenths of a second


class LocalMode(Enum):
    """How `map_parallel` runs jobs when there is no cluster."""

    FORK = auto()
    # Runs the first jobs in this process, which loads the kernels for all children and measures whether to fork at all.
    FORK_AFTER_WARM_UP = auto()
    THREADS = auto()  # for kernels that release the GIL
    SERIAL = auto()  # for libraries that are not fork-safe, such as torch


class Executor(Protocol):
    """A remote backend for `map_parallel`."""

    def map[J, R](self, function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
        """Yield `function(job)` for each of `jobs`, in order."""


_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_core_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)  # set while a worker runs a job
_worker_function: Callable[[Any], Any]  # set only in a forked worker


def map_parallel[J, R](function: Callable[[J], R], jobs: Iterable[J], mode: LocalMode = LocalMode.FORK) -> Iterator[R]:
    """Return `function(job)` for each of `jobs`, in order. The results do not depend on where they are computed.

    Jobs and results are pickled. For a cluster, `function` is pickled too, once, with everything that it references: it
    holds the data that the jobs share, and cannot access the store. `mode` applies only without a cluster. If `jobs` is
    an iterator, only a few run ahead of the consumer, which bounds memory.
    """
    if executor := _executor.get():
        return executor.map(function, jobs)
    if get_core_count() > 1 and mode is LocalMode.THREADS:
        return _map_threads(function, jobs)
    if get_core_count() == 1 or mode is LocalMode.SERIAL or _core_limit.get():
        return _map_serial(function, jobs)
    return _map_after_warm_up(function, jobs) if mode is LocalMode.FORK_AFTER_WARM_UP else _map_forked(function, jobs)


@contextmanager
def use_executor(executor: Executor | None) -> Iterator[None]:
    """Make `map_parallel` send its jobs to `executor` within the block, or run them locally if it is None."""
    with _executor.set(executor):
        yield


def iter_with_executor[R](executor: Executor | None, results: Iterator[R]) -> Iterator[R]:
    """Advance the generator `results` under `use_executor(executor)`, but leave its consumer's code outside of it."""
    while True:
        with use_executor(executor):
            next_results = list(islice(results, 1))
        if not next_results:
            return
        yield next_results[0]


@contextmanager
def limit_cores(core_count: int) -> Iterator[None]:
    """Restrict `map_parallel` within the block to `core_count` threads, with no forking and one BLAS thread."""
    with _core_limit.set(core_count), use_single_blas_thread():
        yield


def get_core_count() -> int:
    """Return the number of cores that the caller may use: the `limit_cores` value, or this process's CPU affinity."""
    return _core_limit.get() or os.process_cpu_count() or 1


def exit_with_parent() -> None:
    """Make this `multiprocessing` child exit when its parent does, so that a killed parent leaves no orphans."""
    parent = multiprocessing.parent_process()
    assert parent is not None

    def wait_for_parent() -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles interrupts
    threading.Thread(target=wait_for_parent, daemon=True).start()


def use_single_blas_thread() -> AbstractContextManager[object]:
    """Return a context that limits BLAS to one thread.

    The rounding of a sum depends on how many threads compute it, and the jobs already occupy all cores.
    """
    if "numpy" not in sys.modules:
        return nullcontext()
    return _get_threadpool_controller(len(sys.modules)).limit(limits=1, user_api="blas")


@lru_cache(1)
def _get_threadpool_controller(_module_count: int) -> ThreadpoolController:
    """Scan the loaded native libraries. That takes milliseconds, so it is repeated only after a new import."""
    return ThreadpoolController()


def _map_serial[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    for job in jobs:
        with use_single_blas_thread():
            result = function(job)
        yield result


def _map_threads[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    with use_single_blas_thread(), ThreadPoolExecutor(get_core_count()) as pool:
        return iter(list(pool.map(function, jobs)))


def _map_after_warm_up[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    """Run `jobs` serially until the estimated remaining time reaches `_MIN_SECONDS_TO_FORK`, then fork for the rest."""
    remaining_jobs = iter(jobs)
    for done_count, job in enumerate(remaining_jobs, 1):
        start_time = time.process_time()
        (result,) = _map_serial(function, [job])
        job_seconds = time.process_time() - start_time
        yield result
        # An iterator has no length, so it is assumed to be half consumed.
        remaining_count = len(jobs) - done_count if isinstance(jobs, Sequence) else done_count
        if remaining_count * job_seconds >= _MIN_SECONDS_TO_FORK:
            break
    yield from _map_forked(function, list(remaining_jobs) if isinstance(jobs, Sequence) else remaining_jobs)


def _map_forked[J, R](function: Callable[[J], R], jobs: Iterable[J]) -> Iterator[R]:
    remaining_jobs = iter(jobs)
    first_jobs = list(islice(remaining_jobs, get_core_count()))
    if len(first_jobs) < 2:
        yield from _map_serial(function, first_jobs)
        return
    max_pending = len(jobs) if isinstance(jobs, Sequence) else PREFETCH_PER_WORKER * len(first_jobs)
    # Fork rather than spawn: a spawned child would run a user's script again unless that has a main guard.
    pool = ProcessPoolExecutor(len(first_jobs), multiprocessing.get_context("fork"), _initialize_worker, (function,))
    try:
        # The first submission forks. The other threads of kgstore's process are idle pools (RocksDB, BLAS) and the
        # monitor of its query workers. No child uses those, so it cannot deadlock on their locks.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*is multi-threaded, use of fork\(\)", DeprecationWarning)
            results = pool.map(_run_job, chain(first_jobs, remaining_jobs), buffersize=max_pending)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker[J, R](function: Callable[[J], R]) -> None:
    """Prepare a forked child to run `function`, which it inherits without pickling."""
    global _worker_function
    _worker_function = function
    exit_with_parent()
    gc.freeze()  # a collection would copy the parent's memory pages, and could close its databases
    logger = logging.getLogger("kgstore")
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))  # only the parent reports progress


def _run_job(job: object) -> Any:
    with limit_cores(1):
        return _worker_function(job)
