"""Running jobs for a long-lived server, on a pool of workers that keep the store's models loaded.

A *job* is a module-level function that takes a `WorkerContext` and its own arguments. A *generation* is one published
version of the store. A worker is *warm* once it has loaded the models of the current generation.
"""

import logging
import threading
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path

from pyoxigraph import NamedNode

from kgstore.errors import KgstoreError, MemoryLimitError, TimeLimitError
from kgstore.jobs.context import WorkerContext, get_worker_context
from kgstore.jobs.pages import console  # noqa: F401 - imported in advance
from kgstore.jobs.pages.home import build_home_page
from kgstore.jobs.pages.modeller import page  # noqa: F401 - imported in advance
from kgstore.jobs.pages.resource import build_resource_page
from kgstore.jobs.pages.search import build_search_page
from kgstore.jobs.predict import warm_up_models
from kgstore.mapping.vocabulary import KG, RDF
from kgstore.store import StoreDirectory
from kgstore.store.manifest_cache import ManifestCache
from kgstore.workers.pool import Limits, WorkerPool, WorkerRequest
from kgstore.workers.protocol import ReplyChunk

type Job[*Args, Result] = Callable[[WorkerContext, *Args], Result]

_POLL_INTERVAL_SECONDS = 0.25
_WARM_UP_TIMEOUT_SECONDS = 120

logger = logging.getLogger(__name__)


class JobDispatcher:
    """Runs jobs on the store at `store_path` in `worker_count` processes, each job under `limits`.

    Up to `queue_size` jobs may wait for a worker. `get_manifest()` returns the manifest of the current generation, and
    the event `ready` is set after the first warm-up.
    """

    def __init__(self, store_path: Path, worker_count: int, queue_size: int, limits: Limits) -> None:
        self.get_manifest = ManifestCache(StoreDirectory(store_path)).get_manifest
        self.get_manifest()  # report a missing store at start-up, not at the first job
        self.pool = WorkerPool(worker_count, queue_size, context_factory=get_worker_context)
        self.ready = threading.Event()
        self._store_path = str(store_path)
        self._limits = limits
        self._closed = threading.Event()
        self._warm_up_thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the workers, unless they are started. A server that forks must call this after the fork."""
        if self._warm_up_thread is None:
            self._warm_up_thread = threading.Thread(target=self._keep_workers_warm, name="kgstore-warm-up", daemon=True)
            self._warm_up_thread.start()

    def close(self) -> None:
        """Stop the workers and the warm-up thread."""
        self._closed.set()
        self.pool.close()

    def run_job[*Args, Result](
        self,
        is_abandoned: Callable[[], bool],
        job: Job[*Args, Result],
        *arguments: *Args,
        uses_models: bool = False,
        is_write: bool = False,
    ) -> Result:
        """Run `job(context, *arguments)` in a worker, and return its result.

        The job is killed once `is_abandoned()` is true. `uses_models` prefers a warm worker, and `is_write` marks a job
        that changes the store. The worker imports the job's module, so that module should not import Flask.
        """
        request = self._build_request(is_abandoned, uses_models, is_write)
        return self.pool.run_job(request, self._store_path, job, *arguments)

    def stream_job[*Args](
        self, is_abandoned: Callable[[], bool], job: Job[*Args, object], *arguments: *Args, uses_models: bool = False
    ) -> Generator[ReplyChunk]:
        """Run a job like `run_job`, and yield the chunks that it writes to `context.output`."""
        return self.pool.stream_job(self._build_request(is_abandoned, uses_models), self._store_path, job, *arguments)

    def _build_request(
        self, is_abandoned: Callable[[], bool], uses_models: bool, is_write: bool = False
    ) -> WorkerRequest:
        return WorkerRequest(
            self._limits, is_abandoned, is_write=is_write, warm_token=self.get_manifest().token if uses_models else ""
        )

    def _keep_workers_warm(self) -> None:
        """Replace lost workers, and warm up idle ones for the current generation, until `close`."""
        limits = Limits(_WARM_UP_TIMEOUT_SECONDS, self._limits.memory_mb)
        previous_token = failed_token = None
        while not self._closed.is_set():
            with suppress(KgstoreError, OSError):  # a job will get the same error, and report it
                self.pool.start_workers()
                token = self.get_manifest().token
                # The generation must have lasted one interval: during a burst of writes, a warm-up would be wasted.
                should_warm_up = previous_token in (None, token) and token != failed_token
                if should_warm_up and (request := self.pool.reserve_cold_worker(token, limits)):
                    try:
                        self.pool.run_job(request, self._store_path, warm_up_worker)
                    except (MemoryLimitError, TimeLimitError) as error:
                        logger.warning("The models were not opened in advance. %s", error)
                        failed_token = token  # every replacement worker would exceed the same limit
                    finally:
                        self.ready.set()
                    continue
                previous_token = token
            self._closed.wait(_POLL_INTERVAL_SECONDS)


def warm_up_worker(context: WorkerContext) -> None:
    """Prepare an idle worker, so that no request waits for imports or for models to load.

    Building a few pages loads the libraries, the ontology and the lexicons.
    """
    warm_up_models(context)
    build_home_page(context)
    build_search_page(context, "kgstore", 1)
    quad = next(context.snapshot.iter_facts(None, RDF.type, KG.Ticket), None)
    if quad and isinstance(quad.subject, NamedNode):
        with suppress(KgstoreError):  # a request will get the same error, and report it
            build_resource_page(context, quad.subject.value, {}, 1)
