"""The store that `kgstore demo` builds: the packaged sample data, with predictions for every task.

On a first run, most of the time goes into compiling numba kernels, and half of those belong to the task `activity`.
A second process therefore takes that task, and starts compiling while this one still loads the sample.
"""

import logging
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from kgstore.api import KGStore
from kgstore.completion.activity.spec import ACTIVITY
from kgstore.completion.registry import TASKS
from kgstore.errors import StoreError
from kgstore.mapping.concepts import get_display_name
from kgstore.mapping.iris import get_local_name
from kgstore.mapping.vocabulary import KG, PREDICTIONS_GRAPH, PROV, RDF
from kgstore.mining import DISCOVERED_COLLECTION
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.predictions.training import TaskOutcome
from kgstore.runtime.parallel import exit_with_parent, get_core_count, limit_cores
from kgstore.store.directory import CURRENT_FILE

logger = logging.getLogger(__name__)

_SAMPLE_DIRECTORY = Path(str(files("kgstore") / "data"))
_COLLECTION_PREFIX = "sample-"
_FORMATS_BY_DIRECTORY = {"assets": "table"}  # the other formats are detected
_PREDICTED_FIELD = "assignment group"
_WARM_UP_MODEL_COUNT = 3
_PROGRESS_INTERVAL_SECONDS = 3


class ExamplePrediction(NamedTuple):
    """One stored prediction, described for a person."""

    task: str
    subject: str
    value: str
    confidence: float
    evidence: str


def build_demo_store(store: KGStore) -> list[TaskOutcome]:
    """Load the sample into `store`, discover a model of its order log, and complete every task.

    Raises StoreError if `store` holds other data, whose predictions the sample would change.
    """
    _check_no_user_data(store)
    # Spawned, because a forked child cannot use the database library that its parent has started.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exit_with_parent)
    try:
        warm_up = pool.submit(_compile_activity_kernels)
        for directory in sorted(filter(Path.is_dir, _SAMPLE_DIRECTORY.iterdir())):
            summary = store.load(
                directory, name=_COLLECTION_PREFIX + directory.name, format=_FORMATS_BY_DIRECTORY.get(directory.name)
            )
            logger.info("%s: %s", directory.name, summary)
        with _report_elapsed_time():
            for model in store.discover(_COLLECTION_PREFIX + "orders"):
                logger.info("Discovered a model of %s, with fitness %.2f.", model.name, model.quality.fitness)
            logger.info("Training and completing %s in a second process ...", ACTIVITY.name)
            activity_outcomes = pool.submit(_complete_on_half_the_cores, store, ACTIVITY.name)
            other_tasks = (name for name in TASKS if name != ACTIVITY.name)
            with _halve_core_limit():
                other_outcomes = store.complete(*other_tasks, field=[_PREDICTED_FIELD])
            warm_up.result()
            return activity_outcomes.result() + other_outcomes
    finally:
        pool.terminate_workers()


def iter_example_predictions(store: KGStore) -> Iterator[ExamplePrediction]:
    """Yield each task's most confident prediction for its first predicate, among those that no axiom entails."""
    with store.directory.open_snapshot() as snapshot:
        for task, spec in TASKS.items():
            predicate_pattern = f"; {RDF.predicate} {next(iter(spec.predicates))}" if spec.predicates else ""
            rows = snapshot.run_select(f"""SELECT ?prediction ?subject {{ GRAPH {PREDICTIONS_GRAPH} {{
                ?run {KG.task} "{task}" . ?prediction {PROV.wasGeneratedBy} ?run ; {RDF.subject} ?subject ;
                    {KG.confidence} ?confidence {predicate_pattern}
                FILTER NOT EXISTS {{ ?prediction {KG.evidence}/{KG.entailed} true }} }} }}
                ORDER BY DESC(?confidence) ?prediction LIMIT 1""")
            for prediction, subject in rows:
                record = StoredPredictions(snapshot).get_record(prediction)
                model = snapshot.get_fact_value(subject, KG.inProcess)
                name = get_display_name(snapshot, model or subject)
                predicate_name = unquote(get_local_name(record["predicate"]))
                yield ExamplePrediction(
                    task,
                    f"an unnamed task in “{name}”" if model else name,
                    record["value"] if spec.predicates else f"{predicate_name}: {record['value']}",
                    record["confidence"],
                    record["evidence"]["sentence"],
                )


def _check_no_user_data(store: KGStore) -> None:
    collections = store.info()["collections"] if (store.path / CURRENT_FILE).exists() else []
    names = {collection["name"] for collection in collections} - {DISCOVERED_COLLECTION}
    if not all(name.startswith(_COLLECTION_PREFIX) for name in names):
        raise StoreError(f"The store at {store.path} holds your own data. Choose another directory with --store.")


def _compile_activity_kernels() -> None:
    """Complete `activity` on a temporary store of a few models, which compiles the kernels of that task."""
    with tempfile.TemporaryDirectory() as directory:
        store = KGStore(Path(directory) / "store")
        store.load(*sorted(_SAMPLE_DIRECTORY.glob("models/*/*.bpmn"))[:_WARM_UP_MODEL_COUNT])
        _complete_on_half_the_cores(store, ACTIVITY.name)


def _complete_on_half_the_cores(store: KGStore, task: str) -> list[TaskOutcome]:
    with _halve_core_limit():
        return store.complete(task)


def _halve_core_limit() -> AbstractContextManager[None]:
    return limit_cores(max(1, get_core_count() // 2))


@contextmanager
def _report_elapsed_time() -> Iterator[None]:
    """Log the elapsed time at regular intervals while the block runs, since the compiler reports no progress."""
    start_time, finished = time.monotonic(), threading.Event()

    def log_until_finished() -> None:
        while not finished.wait(_PROGRESS_INTERVAL_SECONDS):
            logger.info("  still working (%.0f s); a first run also compiles code", time.monotonic() - start_time)

    threading.Thread(target=log_until_finished, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
