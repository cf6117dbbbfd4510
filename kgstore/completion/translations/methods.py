"""The methods of the task `link` as methods of the task `activity`, over process models translated into triples.

They are transductive: a *draft* (a model whose target node needs a label) must be in the graph during training. A
fitted model therefore stores only the rankings of the drafts that it was trained with: the unnamed nodes of the stored
models, or the questions of an evaluation.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import ClassVar, TypedDict, override

import numpy as np
from pyoxigraph import NamedNode

from kgstore.completion.activity.draft import Draft, ModelGraph
from kgstore.completion.activity.holdout import (
    TRIAL_DEPTH,
    build_breadth_first_draft,
    list_inner_nodes,
    remove_unnamed_nodes,
    split_by_family,
)
from kgstore.completion.activity.repository import Repository
from kgstore.completion.calibration import Calibration, Trial, calibrate_model
from kgstore.completion.fitted import Fitted
from kgstore.completion.links.data import name_to_term, term_to_name
from kgstore.completion.links.method import LinkMethod
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.spec import Settings
from kgstore.completion.task import Method, Question
from kgstore.completion.translations.options import LINK_METHODS
from kgstore.completion.translations.training import LabelledDraft, LinkMethodTrainer, rank_entities
from kgstore.completion.translations.translation import TranslatedGraph
from kgstore.errors import InputError

_STORED_RANKING_LENGTH = 20
_FOLD_COUNT = 5
_TARGET_TRIAL_COUNT = 150  # no further fold is trained once there are this many calibration trials
_MAX_DRAFTS_PER_FOLD = 500

logger = logging.getLogger(__name__)


class _StoredAnswer(TypedDict):
    """One candidate with its evidence, as JSON in `Fitted.meta["answers"]`."""

    value: str
    iri: str
    probability: float  # uncalibrated
    sentence: str
    groundings: Sequence[str]
    precedents: Sequence[str]
    details: list[tuple[str, str]]


class TranslatedMethod(Method[Repository, Draft]):
    """Answers from stored rankings. The module's `__getattr__` creates a subclass for each method `name`."""

    name: ClassVar[str]
    predict_error = (
        "This method must be retrained for each new draft, so it answers only in 'evaluate' and, for the unnamed "
        "nodes of stored models, in 'complete'. The methods ranker, rules and rlrecommender answer for any draft."
    )

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self._calibration = Calibration(fitted.meta["calibration"])

    @classmethod
    @override
    def fit(cls, data: Repository, settings: Settings) -> Fitted:
        """Calibrate on held-out models, and then rank the labels of each unnamed node of `data`."""
        if not settings["post_filter"]:
            raise InputError("--no-post-filter is only for 'evaluate', because it lets nodes be proposed as labels.")
        train = LinkMethodTrainer(LINK_METHODS[cls.name], settings)
        trials, answers = list(_run_trials(train, data, settings, Draft.from_masked_node)), {}
        if drafts := data.list_unnamed_drafts():
            graph = TranslatedGraph(data, [], settings["translation"])
            method = train(graph)
            answers = {
                _hash_draft(draft): _build_answers(graph, method, draft, settings, explain=True) for draft in drafts
            }
        logger.info("%s", cls.predict_error)
        return calibrate_model({}, trials, {"answers": answers})

    @classmethod
    @override
    def fit_transductive(cls, data: Repository, settings: Settings, questions: Sequence[Question[Draft]]) -> Fitted:
        """Calibrate on held-out models, and then train and rank once for each round of `questions`."""
        train = LinkMethodTrainer(LINK_METHODS[cls.name], settings)
        trials = list(_run_trials(train, data, settings, build_breadth_first_draft))
        answers, rounds = {}, split_into_rounds(questions)
        for round_number, drafts in enumerate(rounds, 1):
            logger.info("Training with one draft of each model, round %d of %d ...", round_number, len(rounds))
            graph = TranslatedGraph(data, drafts, settings["translation"])
            method = train(graph)
            for draft, translated_draft in zip(drafts, graph.drafts, strict=True):
                answers[_hash_draft(draft)] = _build_answers(graph, method, translated_draft, settings, explain=False)
        return calibrate_model({}, trials, {"answers": answers})

    @override
    def rank(self, query: Draft, top: int) -> list[Prediction]:
        if (answers := self.fitted.meta["answers"].get(_hash_draft(query))) is None:
            raise InputError(self.predict_error or "")
        confidences = self._calibration.confidences(np.array([answer["probability"] for answer in answers]))
        return [
            Prediction(answer["value"], NamedNode(answer["iri"]), confidence, partial(_restore_evidence, answer))
            for answer, confidence in zip(answers[:top], confidences.tolist(), strict=False)
        ]


def __getattr__(attribute: str) -> type[TranslatedMethod]:
    """Return the class of the method `attribute`, in which "_" stands for "-". The classes differ only in `name`."""
    if (name := attribute.replace("_", "-")) not in LINK_METHODS:
        raise AttributeError(attribute)
    return type(attribute, (TranslatedMethod,), {"name": name})


def split_into_rounds(questions: Sequence[Question[Draft]]) -> list[list[Draft]]:
    """Split `questions` so that a round has at most one draft of each model: two would leak each other's labels."""
    drafts_by_model = defaultdict(list)
    for question in questions:
        if isinstance(question.query, Draft):
            drafts_by_model[question.group].append(question.query)
    return [list(filter(None, drafts)) for drafts in zip_longest(*drafts_by_model.values())]


def _run_trials(
    train: LinkMethodTrainer, data: Repository, settings: Settings, build_draft: Callable[[ModelGraph, int], Draft]
) -> Iterator[Trial]:
    """Yield calibration trials. In each fold, every held-out family of near-duplicate models is replaced by one draft.

    The drafts of the first fold are also the validation set for an embedding's early stopping.
    """
    rng, trial_count = np.random.default_rng(settings["seed"]), 0
    for training_models, holdout_models in split_by_family(data, _FOLD_COUNT, settings["seed"]):
        if trial_count >= _TARGET_TRIAL_COUNT or not any(any(model.names) for model in training_models):
            return
        targets = [
            (model, int(rng.choice(inner_nodes)))
            for model in map(remove_unnamed_nodes, holdout_models[:_MAX_DRAFTS_PER_FOLD])
            if (inner_nodes := list_inner_nodes(model))
        ]
        if not targets:
            continue
        drafts = [build_draft(model, node) for model, node in targets]
        graph = TranslatedGraph(replace(data, graphs=training_models), drafts, settings["translation"])
        validation = [
            LabelledDraft(draft, model.names[node] or "")
            for draft, (model, node) in zip(graph.drafts, targets, strict=True)
        ]
        method = train(graph, validation)
        for draft, answer in validation:
            ranking = rank_entities(graph, method, draft, settings["post_filter"], TRIAL_DEPTH)
            entities, scores = (ranking.entities, ranking.scores) if ranking else (np.zeros(0), np.zeros(0))
            yield Trial(np.exp(scores), entities == graph.find_label_entity(answer))
        trial_count += len(validation)


def _hash_draft(draft: Draft) -> str:
    graph = draft.graph
    return hashlib.sha1(ascii((graph.node_iris, graph.names, graph.edges, draft.target)).encode()).hexdigest()


def _build_answers(
    graph: TranslatedGraph, method: LinkMethod, draft: Draft, settings: Settings, explain: bool
) -> list[_StoredAnswer]:
    """Rank the labels of `draft`. Rules are left out: their counts and SPARQL refer to `graph`, which is not stored."""
    if (ranking := rank_entities(graph, method, draft, settings["post_filter"], _STORED_RANKING_LENGTH)) is None:
        return []
    answers: list[_StoredAnswer] = []
    for entity, probability in zip(ranking.entities.tolist(), np.exp(ranking.scores).tolist(), strict=True):
        iri, evidence = graph.data.entities[entity], ranking.explain(entity) if explain else Evidence("")
        answers.append(
            {
                "value": graph.label_names.get(iri, iri),
                "iri": iri,
                "probability": probability,
                "sentence": f"In translation {settings['translation']} of the models: {evidence.sentence}",
                "groundings": evidence.groundings,
                "precedents": evidence.precedents,
                "details": [(predicate.value, term_to_name(value)) for predicate, value in evidence.details],
            }
        )
    return answers


def _restore_evidence(answer: _StoredAnswer) -> Evidence:
    details = tuple((NamedNode(predicate), name_to_term(value)) for predicate, value in answer["details"])
    return Evidence(answer["sentence"], (), tuple(answer["groundings"]), tuple(answer["precedents"]), details)
