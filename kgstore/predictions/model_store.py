"""The fitted models in a generation of the store.

A task has one model for each method that was trained, and the one trained last is *served*: it answers the requests
that name no method. Each model has a *card*, which records how it was trained and on which state of the facts.
"""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from kgstore.completion.layout import SELECTED_PREDICATES_TOPIC
from kgstore.completion.spec import Settings, TaskSpec, get_derived_graph
from kgstore.completion.task import AnyMethod
from kgstore.predictions.layout import (
    CARD_FILE,
    CARD_LAYOUT,
    MODELS_DIRECTORY,
    OUTDATED_MODEL_REVISION,
    SERVED_METHOD_FILE,
)
from kgstore.store import Generation, Transaction
lazy from kgstore.completion.fitted import Fitted


@dataclass(frozen=True)
class ModelCard:
    """The metadata of a fitted model."""

    task: str
    method: str
    is_method_explicit: bool  # the user named the method; otherwise retraining selects the default again
    settings: Settings
    input_revisions: dict[str, str | None]  # the revision token of each kind of fact that the model depends on
    data_fingerprint: str | None  # the hash of `Task.get_fingerprint_values`, if the task defines them
    trained: str  # the time of training, in ISO 8601
    seconds: float  # the duration of training
    calibrated: bool
    predicates: list[str] = field(default_factory=list)  # the IRIs of `Task.get_predicates`

    @property
    def explicit_method(self) -> str | None:
        """The method to retrain with, or None for the task's default."""
        return self.method if self.is_method_explicit else None

    @property
    def is_outdated(self) -> bool:
        """Whether a migration left only this card, so that the model must be trained again. It is then stale too."""
        return OUTDATED_MODEL_REVISION in self.input_revisions

    def is_stale(self, generation: Generation) -> bool:
        """Return whether any kind of fact that the model depends on has another revision in `generation`."""
        return self.input_revisions != get_revisions(generation, self.input_revisions)


@dataclass(frozen=True)
class Model:
    """A fitted method with its card."""

    card: ModelCard
    method: AnyMethod


def get_revisions(generation: Generation, kinds: Iterable[str]) -> dict[str, str | None]:
    """Return the revision token of each of the `kinds` of fact, or None for a kind that was never written."""
    return {kind: generation.manifest.revisions.get(kind) for kind in kinds}


def list_trained_tasks(generation: Generation) -> list[str]:
    """Return the names of the tasks that have a model, including any whose plug-in is not installed."""
    return sorted(path.name for path in (generation.artifact_directory / MODELS_DIRECTORY).glob("*/"))


def find_card(generation: Generation, task: str, method: str | None = None) -> ModelCard | None:
    """Return the card of the model of `task` and `method` (by default, the served one), or None if there is none."""
    directory = _get_task_directory(generation, task)
    try:
        method = method or (directory / SERVED_METHOD_FILE).read_text()
        return _read_card(directory / method / CARD_FILE)
    except FileNotFoundError:
        return None


def add_remembered_option(generation: Generation, spec: TaskSpec, overrides: Settings) -> Settings:
    """Return `overrides`, with the served model's value of `spec.required_option` if they do not set it."""
    if (name := spec.required_option) and not overrides.get(name) and (card := find_card(generation, spec.name)):
        return {**overrides, name: card.settings.get(name)}
    return overrides


def has_stale_model(generation: Generation, spec: TaskSpec) -> bool:
    """Return whether any model of the task `spec` is stale, whether it is served or not."""
    card_paths = _get_task_directory(generation, spec.name).glob(f"*/{CARD_FILE}")
    return any(_read_card(path).is_stale(generation) for path in card_paths)


def load_model(generation: Generation, spec: TaskSpec, card: ModelCard) -> Model:
    """Open the stored model that `card` describes, with its arrays memory-mapped."""
    method_class = spec.load_method(card.method)
    return Model(card, method_class(Fitted.load(_get_task_directory(generation, spec.name) / card.method)))


def save_model(transaction: Transaction, model: Model) -> None:
    """Store `model` in place of any other of the same task and method, and make it the served one."""
    directory = _get_task_directory(transaction, model.card.task) / model.card.method
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    model.method.fitted.save(directory)
    (directory / CARD_FILE).write_text(json.dumps(CARD_LAYOUT.to_stored(model.card), indent=1))
    served_path = directory.parent / SERVED_METHOD_FILE
    served_path.unlink(missing_ok=True)  # a hard link shared with older generations, which must not change
    served_path.write_text(model.card.method)
    predicates = json.dumps(model.card.predicates) if model.card.predicates else None
    transaction.ledger.set_metadata(SELECTED_PREDICATES_TOPIC, model.card.task, predicates)


def drop_models(transaction: Transaction, task: str) -> None:
    """Delete every model of `task`, and its derived graph."""
    shutil.rmtree(_get_task_directory(transaction, task), ignore_errors=True)
    transaction.rdf.remove_graph(get_derived_graph(task))
    transaction.ledger.set_metadata(SELECTED_PREDICATES_TOPIC, task, None)


def _read_card(path: Path) -> ModelCard:
    return CARD_LAYOUT.from_stored(ModelCard, json.loads(path.read_bytes()))


def _get_task_directory(generation: Generation, task: str) -> Path:
    return generation.artifact_directory / MODELS_DIRECTORY / task
