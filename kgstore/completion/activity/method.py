"""The base class of the methods that rank labels from a `RepositoryIndex`. It turns a ranking into predictions."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, override

import numpy as np
from pyoxigraph import Literal

from kgstore.completion.activity.draft import Draft
from kgstore.completion.activity.holdout import MAX_CONTEXT_NODES, HoldoutDraft
from kgstore.completion.activity.index import RepositoryIndex
from kgstore.completion.activity.repository import Repository
from kgstore.completion.calibration import Calibration, Trial
from kgstore.completion.fitted import Fitted
from kgstore.completion.prediction import Evidence, Prediction
from kgstore.completion.task import Method
from kgstore.store.generation import Term


class LabelRanking(NamedTuple):
    """The candidate labels for a draft, best first."""

    labels: np.ndarray  # a negative entry n stands for `new_texts[~n]`
    estimates: np.ndarray  # uncalibrated probabilities
    explain: Callable[[int], Evidence]  # takes an entry of `labels`
    new_texts: Sequence[str] = ()  # candidates that are no label of a model with a weight above 0


class IndexedMethod(Method[Repository, Draft]):
    """A method whose fitted arrays include those of `build_index`."""

    def __init__(self, fitted: Fitted) -> None:
        super().__init__(fitted)
        self.index = RepositoryIndex(fitted)
        self._calibration = Calibration(fitted.meta.get("calibration", {}))

    @abstractmethod
    def rank_labels(self, draft: Draft, model_weights: np.ndarray) -> LabelRanking:
        """Rank the labels for `draft`. `model_weights` has shape (model_count,), and 0 masks a model out."""

    @override
    def rank(self, query: Draft, top: int) -> list[Prediction]:
        """Return at most `top` labels for the target of `query`, with calibrated confidences."""
        index, draft = self.index, query.select_nearest_nodes(MAX_CONTEXT_NODES)
        labels, estimates, explain, new_texts = self.rank_labels(draft, index.compute_weights_without(draft.graph))
        confidences = self._calibration.confidences(estimates, draft.calibration_group)

        def resolve_label(label: int) -> tuple[str, Term]:
            """Return the name and the RDF term of `label`. A text that no stored model has is a literal."""
            if label < 0 and (label := index.find_label(text := new_texts[~label])) < 0:
                return text, Literal(text)
            return index.label_names[label], index.get_label_iri(label)

        return [
            Prediction(*resolve_label(label), confidence, partial(explain, label))
            for label, confidence in zip(labels[:top].tolist(), confidences.tolist(), strict=False)
        ]

    def run_trials(self, holdouts: Iterable[HoldoutDraft], model_weights: np.ndarray) -> list[Trial]:
        """Rank each of `holdouts` with `model_weights`, and compare the ranking with the true label."""
        rankings = ((holdout, self.rank_labels(holdout.draft, model_weights)) for holdout in holdouts)
        return [
            holdout.build_trial(ranking.estimates, ranking.labels == holdout.true_label)
            for holdout, ranking in rankings
        ]
