"""The operations `train`, which stores a model for each task, and `complete`, which also stores its predictions.

Both compute on a snapshot without holding the write lock, and publish all results in one transaction at the end. They
process one task at a time, and keep only its model and compressed quads in memory while they process the next.

A *fingerprint* is a hash of a task's training data, which tells whether a change to the facts requires retraining.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain
from types import NoneType

from kgstore.completion.registry import TASKS, get_task
from kgstore.completion.spec import Settings, TaskSpec, get_derived_graph, validate_settings
from kgstore.completion.task import PlainValue
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping import ticket_queue
from kgstore.mapping.tickets import TICKETS
from kgstore.predictions.invalidation import drop_dangling_predictions, drop_run
from kgstore.predictions.materialisation import Run, RunChanges, materialise_run
from kgstore.predictions.model_store import (
    Model,
    ModelCard,
    add_remembered_option,
    drop_models,
    find_card,
    get_revisions,
    load_model,
    save_model,
)
from kgstore.predictions.run_record import compute_run_key, has_facts, read_run_record, record_no_training_data
from kgstore.predictions.slot_ownership import SlotOwnership, drop_competing_predictions
from kgstore.predictions.thresholds import InferenceCriterion
from kgstore.runtime.memory import release_memory
from kgstore.store import Generation, StoreDirectory, Transaction
from kgstore.store.quad_block import CompressedBlock, compress_blocks, serialize_blocks
lazy from kgstore.completion.drift import detect_drift

_SCALAR_TYPES = {str, int, float, bool, bytes, NoneType}
_SEQUENCE_TYPES = {tuple, list}

logger = logging.getLogger(__name__)


@dataclass
class TaskOutcome:
    """The result of `train` or `complete` for one task. Only `complete` sets the fields after `quality`."""

    card: ModelCard
    refitted: bool  # false if the stored model was reused
    quality: Settings  # the model's metrics on held-out facts
    slots: Counter[str] = field(default_factory=Counter)  # the number of slots with predictions, by predicate IRI
    predictions: int = 0  # the number of stored predictions
    inferred: int = 0  # the number of those that reached the confidence threshold
    changes: RunChanges | None = None  # None if the stored predictions were reused
    uncalibrated: int = 0  # the number of stored predictions whose confidence is uncalibrated
    threshold: float | None = None  # the confidence threshold, given or selected
    target_precision: float | None = None  # what `threshold` was selected for
    expected_precision: float | None = None  # the mean confidence of the inferred triples, if they are calibrated
    ceded_predicates: dict[str, str] = field(default_factory=dict)  # see `SlotOwnership`

    def as_json(self) -> dict[str, object]:
        """Return the JSON form, which `complete --format json` prints."""
        return {
            "task": self.card.task,
            "method": self.card.method,
            "settings": self.card.settings,
            "trained": self.card.trained,
            "refitted": self.refitted,
            "calibrated": self.card.calibrated,
            "quality": self.quality,
            "gaps": self.slots.total(),
            "gaps_by_predicate": dict(self.slots),
            "predictions": self.predictions,
            "uncalibrated": self.uncalibrated,
            "inferred": self.inferred,
            "threshold": self.threshold,
            "target_precision": self.target_precision,
            "expected_precision": self.expected_precision,
            "ceded_predicates": self.ceded_predicates,
            "changes": self.changes and self.changes.as_json(),
        }


@dataclass
class _TaskUpdate:
    """What to publish for one task. A field is None if its stored counterpart is up to date."""

    outcome: TaskOutcome
    model: Model | None = None
    derived_blocks: list[CompressedBlock] | None = None
    run: Run | None = None


def train_tasks(
    directory: StoreDirectory, tasks: Sequence[str], method: str | None, overrides: Settings
) -> list[TaskOutcome]:
    """Train and store a model for each of `tasks` or, if it is empty, for each task that has training data.

    A `method` of None selects each task's default. `overrides` holds the settings that the user gave.
    """
    specs = _prepare_training(directory, tasks, method, overrides)
    with directory.open_snapshot() as snapshot:
        updates = []
        for spec in specs:
            settings = spec.resolve_settings(add_remembered_option(snapshot, spec, overrides))
            updates.append(
                _retrain_model(spec, snapshot, spec.read_training_data(snapshot, settings), method, settings)
            )
            release_memory()
    with directory.open_transaction("train", _describe_updates(updates)) as transaction:
        directory.check_not_purged_since(snapshot)
        for update in updates:
            _publish_update(transaction, update)
        _refresh_ticket_queue(transaction, [spec.name for spec in specs])
    return [update.outcome for update in updates]


def complete_tasks(
    directory: StoreDirectory,
    tasks: Sequence[str],
    method: str | None,
    overrides: Settings,
    top: int,
    threshold: float,
    precision: float | None = None,
) -> list[TaskOutcome]:
    """Bring the models and stored predictions of `tasks` up to date. If they all are, nothing is written.

    Each slot gets at most `top` predictions, and those that reach `threshold`, or else `precision`, are also inferred.
    The other parameters are those of `train_tasks`, but they default to the served model's method and settings. If
    `tasks` is empty, the models and predictions of tasks that have lost all their training data are deleted.
    """
    criterion = InferenceCriterion(threshold, precision)
    specs = _prepare_training(directory, tasks, method, overrides)
    with directory.open_snapshot() as snapshot:
        updates: list[_TaskUpdate] = []
        for spec in specs:
            ownership = SlotOwnership(snapshot, spec.name, [update.outcome.card for update in updates])
            updates.append(_complete_task(spec, snapshot, method, overrides, ownership, top, criterion))
            release_memory()
        skipped_specs = [] if tasks else [spec for spec in TASKS.values() if spec not in specs]
        empty_specs = [spec for spec in skipped_specs if not has_facts(snapshot, spec)]
        obsolete_tasks = [spec.name for spec in empty_specs if find_card(snapshot, spec.name)]
    pending = [update for update in updates if update.model or update.run]
    if pending or obsolete_tasks:
        description = _describe_updates(pending) or f"dropped {', '.join(obsolete_tasks)}"
        with directory.open_transaction("complete", description) as transaction:
            directory.check_not_purged_since(snapshot)
            for spec in empty_specs:
                record_no_training_data(transaction, spec, snapshot)
            for task in obsolete_tasks:
                drop_run(transaction, task)
                drop_models(transaction, task)
            for update in pending:
                _publish_update(transaction, update)
            if transaction.manifest.revisions != snapshot.manifest.revisions:  # a concurrent write changed the facts
                drop_dangling_predictions(transaction)
            _refresh_ticket_queue(transaction, [*obsolete_tasks, *(update.outcome.card.task for update in pending)])
    return [update.outcome for update in updates]


def fit_model(
    spec: TaskSpec,
    generation: Generation,
    data: object,
    method: str | None,
    settings: Settings,
    data_fingerprint: str | None = None,
) -> Model:
    """Train `method` (None for the default) on `data`, which was read from `generation`. Nothing is stored.

    `data_fingerprint` is recorded on the model's card.
    """
    name = spec.resolve_method_name(method, data)
    fitted_method, seconds = spec.fit_method(name, data, settings)
    if (profiles := spec.task.get_question_profiles(generation, data)) and (drift := detect_drift(profiles)):
        fitted_method.fitted.quality["drift"] = drift
    card = ModelCard(
        task=spec.name,
        method=name,
        is_method_explicit=method is not None,
        settings=spec.get_model_settings(settings),
        input_revisions=_get_input_revisions(spec, generation, data, settings),
        data_fingerprint=data_fingerprint,
        trained=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=seconds,
        calibrated=fitted_method.fitted.calibrated,
        predicates=[predicate.value for predicate in spec.task.get_predicates(data)],
    )
    return Model(card, fitted_method)


def _prepare_training(
    directory: StoreDirectory, tasks: Sequence[str], method: str | None, overrides: Settings
) -> list[TaskSpec]:
    """Validate the request and select its tasks. Only then compact the store, so that a bad request changes nothing."""
    with directory.open_snapshot() as snapshot:
        specs = _select_tasks(snapshot, tasks, method, overrides)
    validate_settings(specs, overrides)
    directory.compact_if_needed()  # the final write would do it, but doing it first also speeds up reading
    return specs


def _select_tasks(
    generation: Generation, tasks: Sequence[str], method: str | None, overrides: Settings
) -> list[TaskSpec]:
    if tasks:
        specs = [get_task(name) for name in dict.fromkeys(tasks)]
        if method:
            for spec in specs:
                spec.load_method(method)  # raises if the task has no such method
        return specs
    specs = [spec for spec in TASKS.values() if method is None or method in spec.methods]
    if not specs:
        raise InputError(f"No task has a method {method!r}. 'kgstore train --help' lists the methods.")
    specs = [
        spec
        for spec in specs
        if overrides.get(spec.required_option or "")
        or _has_current_model(generation, spec)
        or has_facts(generation, spec)
    ]
    if not specs:
        raise NotTrainedError("The store holds nothing to learn from. Add data with 'kgstore load' first.")
    return specs


def _has_current_model(generation: Generation, spec: TaskSpec) -> bool:
    card = find_card(generation, spec.name)
    return card is not None and not card.is_stale(generation)


def _complete_task(
    spec: TaskSpec,
    generation: Generation,
    method: str | None,
    overrides: Settings,
    ownership: SlotOwnership,
    top: int,
    criterion: InferenceCriterion,
) -> _TaskUpdate:
    """Compute the smallest update that equals training and ranking from scratch: nothing, a run, or a model and run."""
    card = find_card(generation, spec.name)
    settings = spec.resolve_settings(card.settings if card else {}, overrides)
    read_data = cache(partial(spec.read_training_data, generation, settings))
    is_same_request = card and method in (None, card.method) and spec.get_model_settings(settings) == card.settings
    if card and is_same_request and not card.is_stale(generation):
        update = _TaskUpdate(TaskOutcome(card, refitted=False, quality={}))
    elif (
        card
        and is_same_request
        and card.data_fingerprint
        and card.data_fingerprint == _compute_data_fingerprint(spec, generation, read_data())
    ):
        # The facts changed, but the training data did not: only the revisions on the card need updating.
        card = replace(card, input_revisions=_get_input_revisions(spec, generation, read_data(), settings))
        update = _TaskUpdate(TaskOutcome(card, refitted=False, quality={}), load_model(generation, spec, card))
    else:
        update = _retrain_model(
            spec, generation, read_data(), method or (card.explicit_method if card else None), settings
        )

    outcome = update.outcome
    run_key = compute_run_key(generation, outcome.card, settings, top, criterion)
    record = read_run_record(generation, spec.name)
    if (
        outcome.refitted
        or record is None
        or record.key != run_key
        or record.ceded_predicates != ownership.get_other_owners([*record.slot_counts, *record.ceded_predicates])
    ):
        release_memory()
        logger.info("Completing %s ...", spec.name)
        model = update.model or load_model(generation, spec, outcome.card)
        rank_slots = partial(spec.task.rank_missing_slots, generation, read_data(), model.method, settings=settings)
        update.run = materialise_run(generation, model, rank_slots, ownership, top, criterion, run_key)
        record = update.run.record
    outcome.quality, outcome.slots = record.quality, Counter(record.slot_counts)
    outcome.predictions, outcome.inferred = record.prediction_count, record.inferred_count
    outcome.uncalibrated = record.uncalibrated_count if outcome.card.calibrated else record.prediction_count
    outcome.threshold = criterion.threshold if record.threshold is None else record.threshold
    outcome.target_precision, outcome.expected_precision = criterion.precision, record.expected_precision
    outcome.ceded_predicates = record.ceded_predicates
    return update


def _retrain_model(
    spec: TaskSpec, generation: Generation, data: object, method: str | None, settings: Settings
) -> _TaskUpdate:
    model = fit_model(spec, generation, data, method, settings, _compute_data_fingerprint(spec, generation, data))
    derived_blocks = compress_blocks(spec.task.iter_derived_quads(data, model.method))
    outcome = TaskOutcome(model.card, refitted=True, quality=model.method.fitted.quality)
    return _TaskUpdate(outcome, model, derived_blocks)


def _get_input_revisions(
    spec: TaskSpec, generation: Generation, data: object, settings: Settings
) -> dict[str, str | None]:
    return get_revisions(generation, spec.task.get_input_kinds(generation, data, settings) or spec.inputs)


def _compute_data_fingerprint(spec: TaskSpec, generation: Generation, data: object) -> str | None:
    values = spec.task.get_fingerprint_values(generation, data)
    return None if values is None else compute_fingerprint(values)


def compute_fingerprint(values: Iterable[PlainValue]) -> str:
    """Return the SHA-256 of `values` written as Python literals, in hexadecimal.

    Raise TypeError for anything but str, int, float, bool, bytes, None, and tuples and lists of them. Subclasses are
    rejected too: the `repr` of a named tuple, an enum or a NumPy scalar includes identifiers, so a rename or a library
    upgrade would change the fingerprint of the same data.
    """
    digest = hashlib.sha256()
    for value in values:
        _check_is_plain(value)
        digest.update(repr(value).encode())
    return digest.hexdigest()


def _check_is_plain(value: object) -> None:
    """Check the types in `value` one nesting level at a time, which is much faster than a call for each item."""
    level = [value]
    while level:
        if unsupported := set(map(type, level)) - _SCALAR_TYPES - _SEQUENCE_TYPES:
            raise TypeError(
                "A fingerprint value must be a str, int, float, bool, bytes, None, tuple or list, got "
                f"{', '.join(sorted(value_type.__name__ for value_type in unsupported))}."
            )
        level = list(chain.from_iterable(item for item in level if isinstance(item, (tuple, list))))


def _publish_update(transaction: Transaction, update: _TaskUpdate) -> None:
    if update.model:
        drop_competing_predictions(transaction, update.model.card)
        save_model(transaction, update.model)
    if update.derived_blocks is not None:
        old_quads = transaction.rdf.quads_for_pattern(None, None, None, get_derived_graph(update.outcome.card.task))
        transaction.replace_blocks(serialize_blocks(old_quads), update.derived_blocks)
    if update.run:
        update.outcome.changes = update.run.publish(transaction)


def _refresh_ticket_queue(transaction: Transaction, tasks: list[str]) -> None:
    """Update the index of open tickets, which includes their predictions, after a write that changed `tasks`."""
    if any(TICKETS in TASKS[task].inputs for task in tasks):
        ticket_queue.rebuild_index(transaction)
    else:
        ticket_queue.apply_changes(transaction, transaction.journal.get_affected_subjects())


def _describe_updates(updates: list[_TaskUpdate]) -> str:
    return ", ".join(f"{update.outcome.card.task} by {update.outcome.card.method}" for update in updates)
