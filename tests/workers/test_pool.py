"""The pool of worker processes. Its limits are tested through the server, in tests/server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from kgstore.jobs.context import get_worker_context
from kgstore.workers.pool import Limits, WorkerPool, WorkerRequest
from support import jobs
from support.server import create_tiny_store, wait_until


def test_compilation_time_counts_against_neither_running_nor_queued_jobs(store):
    def run_job(timeout, job, *arguments):
        return pool.run_job(WorkerRequest(Limits(timeout)), str(store.path), job, *arguments)

    create_tiny_store(store)
    with closing(WorkerPool(1, 1, get_worker_context)) as pool, ThreadPoolExecutor() as threads:
        run_job(None, jobs.compile_slowly, 0)  # completes the imports, which do count against a timeout
        process_id = run_job(None, jobs.get_process_id)
        compilation = threads.submit(run_job, 2, jobs.compile_slowly, 3)
        wait_until(lambda: pool.load["running"] or compilation.done())
        assert (run_job(2, jobs.get_process_id), compilation.result()) == (process_id, 7)
