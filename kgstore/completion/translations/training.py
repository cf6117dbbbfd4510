"""Training a method of the task `link` on process models that are translated into triples, and ranking labels with it.

A *draft* is a process model whose target node needs a label. The drafts must be part of the translated graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.draft import Draft
from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import MIN_VALIDATION_SIZE, Validator
from kgstore.completion.embeddings.fitting import TrainingConfig, select_training_config
from kgstore.completion.embeddings.methods import EmbeddingMethod
from kgstore.completion.embeddings.options import EMBEDDING_METHODS, EVENT_METHODS
from kgstore.completion.embeddings.parameters import parse_parameters, resolve_parameters
from kgstore.completion.links.method import LinkMethod, ScoredCandidates
from kgstore.completion.links.spec import LINK
from kgstore.completion.spec import Settings
from kgstore.completion.translations.translation import TranslatedGraph
from kgstore.ml.logistic import compute_log_softmax

# A node has only two or three triples. An embedding of the default size memorises them, and does not generalise.
_DEFAULTS = {"dim": 32, "patience": 8, "alpha": 0.3}
_MODEL_DEFAULTS: dict[str, dict[str, float]] = {
    "transe": {"learning_rate": 0.4, "scale": 2.0},
    "rotate": {"learning_rate": 1.0, "penalty": 0.3},
    "distmult": {"dim": 8, "penalty": 0.05, "relation_weight": 0.0},
    "complex": {"dim": 8, "penalty": 0.05, "relation_weight": 0.0},
    "conve": {"learning_rate": 0.5},
}


class LabelledDraft(NamedTuple):
    """A draft, and the true label of its target."""

    draft: Draft
    answer: str


class LinkMethodTrainer:
    """Trains the link method `method_name` on one translated graph after another.

    An embedding selects its hyperparameters and its number of epochs on the first graph, and reuses them afterwards.
    """

    def __init__(self, method_name: str, settings: Settings) -> None:
        self._method_name, self._settings = method_name, settings
        self._config: TrainingConfig | None = None

    def __call__(self, graph: TranslatedGraph, validation: Sequence[LabelledDraft] = ()) -> LinkMethod:
        """Train on `graph`. The first call stops an embedding early by `validation`, which are drafts in `graph`."""
        name, settings = self._method_name, self._settings
        if name not in EMBEDDING_METHODS:
            method_class = LINK.load_method(name)
            method = method_class(method_class.fit(graph.data, LINK.resolve_settings(settings)))
            assert isinstance(method, LinkMethod)
            return method
        data = graph.build_training_data(settings["augment"], name in EVENT_METHODS, settings["seed"])
        if self._config:
            return EmbeddingMethod.from_embedding(graph.data, self._config.train_embedding(data))
        model = resolve_parameters(name, parse_parameters(settings["param"])).model
        defaults = _DEFAULTS | _MODEL_DEFAULTS.get(model, {})
        self._config, embedding = select_training_config(
            name, data, settings, _create_validator(graph, validation), defaults
        )
        return EmbeddingMethod.from_embedding(graph.data, embedding)


def rank_entities(
    graph: TranslatedGraph, method: LinkMethod, draft: Draft, post_filter: bool, top: int
) -> ScoredCandidates | None:
    """Return the `top` best values of hasLabel for the target of `draft`, with log-probabilities as their scores.

    `post_filter` keeps only the repository's labels that `draft` lacks. None means that `method` has no scores.
    """
    target = graph.find_target_entity(draft)
    scored = method.score_candidates(target, graph.label_step) if target >= 0 else None
    if scored is None:
        return None
    mask = graph.compute_post_filter(draft)[scored.entities] if post_filter else np.ones(len(scored.entities), bool)
    entities, scores = scored.entities[mask], compute_log_softmax(scored.scores[mask])
    order = np.argsort(-scores, kind="stable")[:top]
    return ScoredCandidates(entities[order], scores[order], scored.explain)


def _create_validator(graph: TranslatedGraph, validation: Sequence[LabelledDraft]) -> Validator | None:
    """Return a function for the mean reciprocal rank of the true labels of `validation`, after the post-filter."""
    if len(validation) < MIN_VALIDATION_SIZE:
        return None
    targets = np.array([graph.find_target_entity(draft) for draft, _ in validation])
    answers = np.array([graph.find_label_entity(answer) for _, answer in validation])
    masks = np.array([graph.compute_post_filter(draft) for draft, _ in validation])
    rows = np.arange(len(validation))
    is_answerable = (targets >= 0) & (answers >= 0) & masks[rows, answers]

    def compute_mrr(embedding: Embedding) -> float:
        scores = embedding.score_entities(targets, graph.label_step)
        ranks = ((scores >= scores[rows, answers][:, None]) & masks).sum(axis=1)
        return float(np.mean(is_answerable / np.maximum(ranks, 1)))

    return compute_mrr
