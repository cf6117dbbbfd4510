"""The embeddings as methods of the task `link`, which predicts the missing end of a triple."""

from functools import partial
from typing import ClassVar, Self, override

import numpy as np

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import create_validator
from kgstore.completion.embeddings.explanation import explain_link_by_analogy
from kgstore.completion.embeddings.fitting import TrainingConfig, select_training_config
from kgstore.completion.embeddings.options import EMBEDDING_METHODS
from kgstore.completion.fitted import Fitted
from kgstore.completion.links.calibration import ValidationFold, calibrate_link_model
from kgstore.completion.links.data import LinkData
from kgstore.completion.links.entity_index import build_index_arrays
from kgstore.completion.links.holdout import HoldoutQuery, split_fold
from kgstore.completion.links.method import LinkMethod, ScoredCandidates
from kgstore.completion.spec import Settings

_MAX_CALIBRATION_QUERIES = 2000


class EmbeddingMethod(LinkMethod):
    """Scores candidates with an `Embedding`. The module's `__getattr__` creates a subclass for each method `name`."""

    name: ClassVar[str]

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.embedding = Embedding.from_fitted(fitted)

    @classmethod
    @override
    def fit(cls, data: LinkData, settings: Settings) -> Fitted:
        """Train twice: without a tenth of the triples, for early stopping and calibration, and then on all of them."""
        config, fold_model, queries = train_on_holdout(cls.name, data, settings)
        arrays = cls.from_embedding(data, config.train_embedding(data)).fitted.arrays
        fold = ValidationFold(fold_model.fitted.arrays, queries, min(len(queries), _MAX_CALIBRATION_QUERIES))
        return calibrate_link_model(cls, data, arrays, [fold], {"epochs": round(config.epochs, 1)})

    @classmethod
    def from_embedding(cls, data: LinkData, embedding: Embedding) -> Self:
        """Create an uncalibrated method from an `embedding` of the entities of `data`."""
        return cls(Fitted(build_index_arrays(data) | embedding.to_arrays()))

    @override
    def score_candidates(self, entity: int, step: int) -> ScoredCandidates | None:
        if entity == self.index.unseen_entity or not self.embedding.has_vector[entity]:
            return None
        candidates = np.flatnonzero(self.embedding.has_vector).astype(np.int32)
        candidates = candidates[self.constraints.get_allowed_mask(entity, step, candidates)]
        scores = self.embedding.compute_log_probabilities(entity, step, candidates)
        explain = partial(explain_link_by_analogy, self.index, self.embedding, entity, step)
        return ScoredCandidates(candidates, scores, explain)


def train_on_holdout(
    method: str, data: LinkData, settings: Settings
) -> tuple[TrainingConfig, EmbeddingMethod, list[HoldoutQuery]]:
    """Train `method` with a tenth of `data` held out. Return the best configuration, its model and the queries."""
    training_data, queries = split_fold(data, settings["seed"])
    if not len(training_data.triples):
        training_data, queries = data, []
    config, embedding = select_training_config(method, training_data, settings, create_validator(queries, data))
    return config, EmbeddingMethod.from_embedding(training_data, embedding), queries


def __getattr__(attribute: str) -> type[EmbeddingMethod]:
    """Return the class of the method `attribute`, in which "_" stands for "-". The classes differ only in `name`."""
    if (name := attribute.replace("_", "-")) not in EMBEDDING_METHODS:
        raise AttributeError(attribute)
    return type(attribute, (EmbeddingMethod,), {"name": name})
