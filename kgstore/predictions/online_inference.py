"""Online inference: rankings that are computed on request from the models of one generation, and are not stored."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import tee

from pyoxigraph import Literal

from kgstore.completion.prediction import Answer, Prediction, Slot, validate_top
from kgstore.completion.registry import get_task, get_task_for_slot
from kgstore.completion.spec import Settings, TaskSpec, validate_settings
from kgstore.completion.task import Question, answer_questions, attach_graph_to_questions
from kgstore.errors import InputError, NotTrainedError
from kgstore.mapping.vocabulary import KG
from kgstore.predictions.model_store import Model, find_card, load_model
from kgstore.predictions.rejections import RejectionFilter
from kgstore.predictions.stored_predictions import StoredPredictions
from kgstore.readers.options import DEFAULT_READ_OPTIONS
from kgstore.store import Generation
lazy from kgstore.completion.drift import adjust_ranking
lazy from kgstore.completion.parallel_ranking import ALL_EVIDENCE, NO_EVIDENCE, answer_parallel, map_batches
lazy from kgstore.mapping import what_if
lazy from kgstore.predictions.training import fit_model

logger = logging.getLogger(__name__)


class OnlinePredictor:
    """Ranks candidates with the models of `generation`, without the triples that reviewers have rejected.

    It caches each model that it opens, so keep one instance for as long as the generation is open. `fit_missing` is
    for commands, which have no time limit and may use all cores: a model that is missing or stale is then trained in
    memory, and batches are ranked in parallel.
    """

    def __init__(self, generation: Generation, fit_missing: bool = False) -> None:
        self.generation = generation
        self.rejections = RejectionFilter(generation)
        self._fit_missing = self.is_parallel = fit_missing
        self._models: dict[tuple[str, str | None], Model] = {}

    def get_model(self, spec: TaskSpec, method: str | None = None, overrides: Settings | None = None) -> Model:
        """Return the model of `method`, or the served model of the task `spec`. May raise NotTrainedError."""
        if (spec.name, method) not in self._models:
            self._models[spec.name, method] = self._load_or_fit_model(spec, method, overrides or {})
        return self._models[spec.name, method]

    def rank_slot(self, slot: Slot, top: int) -> Sequence[Prediction]:
        """Return the best `top` candidates for `slot`, from the served model of the task that predicts it."""
        spec = self._select_task(slot)
        model, task = self.get_model(spec), spec.task
        rejected_count = len(self.rejections.get_rejected_values(slot))
        ranking: Sequence[Prediction]
        if task.uses_stored_ranking(slot):
            ranking = StoredPredictions(self.generation).get_ranking(slot)[: top + rejected_count]
        else:
            rank = task.rank_slot_with_stale_model if model.card.is_stale(self.generation) else task.rank_slot
            ranking = rank(self.generation, model.method, slot, top + rejected_count, model.card.settings)
            ranking = self._adjust_ranking(model, slot, ranking)
        return self.rejections.filter_ranking(slot, ranking)[:top] if rejected_count else ranking

    def predict(
        self,
        task: str,
        content: bytes,
        top: int,
        method: str | None = None,
        overrides: Settings | None = None,
        explain: bool = False,
    ) -> Iterator[Answer]:
        """Yield an answer with at most `top` predictions for each input in `content`, a file or a request body.

        `overrides` replaces settings of the model. `explain` announces that the evidence will be read, so that
        parallel workers compute it.
        """
        validate_top(top)
        spec = get_task(task)
        validate_settings([spec], overrides or {})
        if method and (message := spec.load_method(method).predict_error):
            raise InputError(message)
        model = self.get_model(spec, method, overrides)
        settings = spec.add_read_options(self.generation, spec.resolve_settings(model.card.settings, overrides or {}))
        inputs = self._read_questions(spec, content, settings)
        questions, question_copies = tee(attach_graph_to_questions(model.method, self.generation, inputs))
        # Each ranking is deeper by its number of rejections, so that enough predictions remain after filtering.
        padded_questions = (
            replace(question, top=(question.top or top) + len(self.rejections.get_rejected_values(question.slot)))
            for question in question_copies
        )
        if self.is_parallel:
            answers = answer_parallel(model.method, padded_questions, top, ALL_EVIDENCE if explain else NO_EVIDENCE)
        else:
            answers = map_batches(partial(answer_questions, model.method, top=top), padded_questions, is_parallel=False)
        for answer, question in zip(answers, questions, strict=True):
            predictions = self.rejections.filter_ranking(question.slot, answer.predictions)
            predictions = self._adjust_ranking(model, question.slot, predictions[: question.top or top])
            yield replace(answer, predictions=predictions)

    def _read_questions(self, spec: TaskSpec, content: bytes, settings: Settings) -> Iterator[Question[object]]:
        """Read the inputs in `content`. What-if records need the store, so the task gets them one at a time."""
        if not (records := what_if.read_records(content, settings.get("reading", DEFAULT_READ_OPTIONS))):
            yield from spec.task.read_questions(content, settings)
        for position, record in enumerate(records, 1):
            record_id = what_if.get_record_id(record, position)
            try:
                if isinstance(record, InputError):
                    raise record
                yield from spec.task.build_record_questions(
                    self.generation, record_id, Literal(json.dumps(record)), settings
                )
            except InputError as error:
                yield Question(record_id, error)

    def _select_task(self, slot: Slot) -> TaskSpec:
        """Return the task of `slot`. If that is not trained, a task that has stored a ranking of `slot` replaces it."""
        spec = get_task_for_slot(self.generation, slot)
        if (spec.name, None) in self._models or find_card(self.generation, spec.name):
            return spec
        stored = StoredPredictions(self.generation)
        nodes = stored.find_in_slot(slot.known, slot.predicate, slot.inverse)
        return get_task(stored.get_run_value(nodes[0], KG.task)) if nodes else spec

    def _adjust_ranking(self, model: Model, slot: Slot | None, ranking: Sequence[Prediction]) -> Sequence[Prediction]:
        fitted = model.method.fitted
        is_open = "drift" in fitted.quality and slot is not None and slot.is_empty(self.generation)
        return adjust_ranking(fitted, ranking, is_open)

    def _load_or_fit_model(self, spec: TaskSpec, method: str | None, overrides: Settings) -> Model:
        if method:
            spec.load_method(method)  # reject an unknown name before it is used in a path
        command = f"kgstore train {spec.name}" + (f" --method {method}" if method else "")
        card = find_card(self.generation, spec.name, method)
        if card and not card.is_outdated and not (self._fit_missing and card.is_stale(self.generation)):
            return load_model(self.generation, spec, card)
        if not (self._fit_missing or card):
            raise NotTrainedError(f"No model is trained for the task {spec.name}. Run '{command}'.")
        settings = spec.resolve_settings(card.settings if card else overrides if spec.required_option else {})
        data = spec.read_training_data(self.generation, settings)
        reason = "The stored model is stale" if card else "No model is trained"
        logger.info("%s, so a temporary model is trained for this request. Run '%s' to store one.", reason, command)
        return fit_model(spec, self.generation, data, method or (card.explicit_method if card else None), settings)
