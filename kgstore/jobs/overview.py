"""Summaries of a store for `kgstore info` and `kgstore history`.

A *generation* is the state of the store after one write. A *collection* is a named group of loaded *sources*: files, or
single tickets. A *task* is a kind of prediction, such as `activity`.
"""

from pathlib import Path
from typing import TypedDict

from kgstore.completion.registry import TASKS
from kgstore.mapping.vocabulary import KG
from kgstore.predictions.model_store import find_card
from kgstore.predictions.prediction_index import get_prediction_count
from kgstore.store import Generation, StoreDirectory
from kgstore.store.layout import FORMAT_VERSION
from kgstore.store.statistics import get_term_counts

_COUNTED_CLASSES = {
    "models": KG.ProcessModel,
    "activities": KG.Activity,
    "cases": KG.Case,
    "events": KG.Event,
    "tickets": KG.Ticket,
    "rows": KG.Row,
}


class ModelStatus(TypedDict):
    """The fitted model that serves a task."""

    method: str
    trained: str  # ISO 8601
    stale: bool  # the facts that it was trained on have changed
    calibrated: bool  # its confidences were fitted to its accuracy on held-out facts


class TaskStatus(ModelStatus):
    """A trained task."""

    task: str
    predictions: int  # the number that are stored


class CollectionInfo(TypedDict):
    """A collection, with the kind of data that it has and its number of sources."""

    name: str
    kind: str
    sources: int


class StoreInfo(TypedDict):
    """What a store contains."""

    path: str
    format: int  # the version of the layout on disk
    generation: int
    written: str  # the time of that generation, in ISO 8601
    base: str  # the prefix of the IRIs that kgstore mints
    counts: dict[str, int]  # of models, activities, cases, events, tickets and rows
    collections: list[CollectionInfo]
    tasks: list[TaskStatus]


class HistoryEntry(TypedDict):
    """A generation, and the write that created it."""

    id: int
    time: str  # ISO 8601
    action: str  # such as "load" or "complete"
    description: str


def read_store_info(generation: Generation, store_path: Path) -> StoreInfo:
    """Summarise `generation`, which belongs to the store at `store_path`."""
    manifest, class_counts = generation.manifest, get_term_counts(generation, "classes")
    return {
        "path": str(store_path.absolute()),
        "format": FORMAT_VERSION,
        "generation": manifest.id,
        "written": manifest.time,
        "base": manifest.base,
        "counts": {name: class_counts[rdf_class] for name, rdf_class in _COUNTED_CLASSES.items()},
        "collections": [
            {"name": name, "kind": kind, "sources": source_count}
            for name, kind, source_count in generation.ledger.list_collections()
        ],
        "tasks": [
            {"task": task, **status, "predictions": get_prediction_count(generation, task)}
            for task in TASKS
            if (status := read_model_status(generation, task))
        ],
    }


def read_model_status(generation: Generation, task: str) -> ModelStatus | None:
    """Describe the model that serves `task` in `generation`, or return None if the task is not trained."""
    if (card := find_card(generation, task)) is None:
        return None
    return ModelStatus(
        method=card.method, trained=card.trained, stale=card.is_stale(generation), calibrated=card.calibrated
    )


def read_history(directory: StoreDirectory) -> list[HistoryEntry]:
    """List the generations that the store in `directory` retains, the oldest first."""
    return [
        {"id": manifest.id, "time": manifest.time, "action": manifest.action, "description": manifest.description}
        for manifest in directory.read_history()
    ]
