"""The cached results that let `complete` skip a task without importing or reading anything.

A *run* is the set of predictions that `complete` stored for one task. Its record holds a hash of all that the run
depended on, and the run is reused while that hash stays equal. A task that had no training data is recorded too.
"""

import json
from dataclasses import dataclass, field

from pyoxigraph import NamedNode

from kgstore.completion.spec import Settings, TaskSpec
from kgstore.mapping.decisions import StoredDecisions
from kgstore.mapping.iris import compute_digest
from kgstore.predictions.layout import NO_TRAINING_DATA_TOPIC, RUN_KEY_CARD_LAYOUT, RUN_RECORD_LAYOUT, RUN_RECORD_TOPIC
from kgstore.predictions.model_store import ModelCard, find_card, get_revisions
from kgstore.predictions.thresholds import InferenceCriterion
from kgstore.store import Generation, Transaction


@dataclass(frozen=True)
class RunRecord:
    """The key and the statistics of a task's stored run."""

    key: str  # see `compute_run_key`
    quality: Settings  # the model's metrics on held-out facts
    slot_counts: dict[str, int]  # the number of slots that have predictions, by predicate IRI
    prediction_count: int
    inferred_count: int  # the number of predictions that reached the confidence threshold
    uncalibrated_count: int = 0
    threshold: float | None = None  # set if a target precision selected it
    expected_precision: float | None = None  # the mean confidence of the inferred triples, if they are calibrated
    ceded_predicates: dict[str, str] = field(default_factory=dict)  # see `SlotOwnership`


def compute_run_key(
    generation: Generation, card: ModelCard, settings: Settings, top: int, criterion: InferenceCriterion
) -> str:
    """Hash the inputs of a run, including the reviewers' decisions. Runs with equal keys store equal predictions."""
    card_fields: dict[str, object] = RUN_KEY_CARD_LAYOUT.to_stored(card)
    # The input revisions matter only with run-only options, which read facts that the data fingerprint does not cover.
    if settings == card.settings:
        card_fields["fingerprint"] = None
    decisions = sorted(
        " ".join(map(str, (*decision.triple, decision.verdict, decision.effect, decision.replaced_value)))
        for decision in StoredDecisions(generation)
        if decision.task == card.task
    )
    threshold = float(criterion.threshold) if criterion.precision is None else {"precision": criterion.precision}
    return compute_digest(json.dumps([card_fields, settings, top, threshold, decisions], sort_keys=True))


def read_run_record(generation: Generation, task: str) -> RunRecord | None:
    """Return the record of the run of `task`, or None if there is no run or a prediction was dropped or archived."""
    text = generation.ledger.get_metadata(RUN_RECORD_TOPIC, task)
    return RUN_RECORD_LAYOUT.from_stored(RunRecord, json.loads(text)) if text else None


def write_run_record(transaction: Transaction, task: str, record: RunRecord | None) -> None:
    """Store `record` for `task`. None deletes the record, so that the next `complete` repeats the run."""
    text = json.dumps(RUN_RECORD_LAYOUT.to_stored(record)) if record else None
    transaction.ledger.set_metadata(RUN_RECORD_TOPIC, task, text)


def has_facts(generation: Generation, spec: TaskSpec) -> bool:
    """Return whether the task `spec` has training data. Metadata is checked first, to avoid importing the task."""
    if spec.required_option:
        card = find_card(generation, spec.name)
        return card is not None and any(generation.has_fact(None, NamedNode(iri)) for iri in card.predicates)
    return may_have_facts(generation, spec) and spec.task.has_facts(generation)


def may_have_facts(generation: Generation, spec: TaskSpec) -> bool:
    """Return False if the metadata of `generation` shows that the task `spec` has no training data."""
    if spec.required_option:
        return find_card(generation, spec.name) is not None
    empty_revisions = generation.ledger.get_metadata(NO_TRAINING_DATA_TOPIC, spec.name)
    return spec.inputs[0] in generation.manifest.revisions and empty_revisions != _format_revisions(generation, spec)


def record_no_training_data(transaction: Transaction, spec: TaskSpec, generation: Generation) -> None:
    """Record that the task `spec` has no training data while its inputs have the revisions of `generation`."""
    transaction.ledger.set_metadata(NO_TRAINING_DATA_TOPIC, spec.name, _format_revisions(generation, spec))


def _format_revisions(generation: Generation, spec: TaskSpec) -> str:
    return json.dumps(get_revisions(generation, spec.inputs))
