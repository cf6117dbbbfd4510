"""One training run of an embedding: the losses on the triples, the loop over batches, and early stopping.

A triple is scored from a *source* entity to a *target*, along a *step*, which is `2 * relation + is_backward`. Each
loss samples its own batches and negatives.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import override

import numpy as np
import torch
from pykeen.losses import MarginRankingLoss
from torch.autograd.function import FunctionCtx
from torch.nn import functional

from kgstore.completion.embeddings.embedding import Embedding
from kgstore.completion.embeddings.evaluation import Validator
from kgstore.completion.embeddings.event_models import compute_neighbourhoods, create_event_model
from kgstore.completion.embeddings.network import CombinedNetwork, Network, TekeNetwork
from kgstore.completion.embeddings.optimizer import Optimizer
from kgstore.completion.embeddings.parameters import Parameters
from kgstore.completion.embeddings.query_vectors import split_halves
from kgstore.completion.embeddings.runtime import find_device, use_seed_and_threads
from kgstore.completion.links.adjacency import add_inverse_edges
from kgstore.completion.links.data import LinkData
from kgstore.errors import KgstoreError
from kgstore.ml.arrays import Arrays
from kgstore.runtime.progress import track_progress

_CHECKPOINT_INTERVAL_BOUNDS = (50, 500)  # batches; within them, there is one checkpoint for each epoch
_MIN_AVERAGING_RATE = 0.2  # the weight of the newest checkpoint in the moving average
_DIVERGENCE_FACTOR = 4.0  # times (the first loss + 1)
_MIN_BATCHES_PER_EPOCH = 8

logger = logging.getLogger(__name__)


class DivergedError(KgstoreError):
    """The training loss exploded, or the weights are no longer finite."""


@dataclass(frozen=True)
class TrainingResult:
    """The best checkpoint of a run."""

    embedding: Embedding
    epochs: float  # completed at that checkpoint
    mrr: float | None  # the validator's mean reciprocal rank; None without a validator


def run_training(
    data: LinkData,
    parameters: Parameters,
    seed: int,
    device: str,
    validator: Validator | None,
    epochs: float | None = None,
) -> TrainingResult:
    """Train on `data` for at most `epochs` epochs, by default `parameters.epochs`.

    With a `validator`, stop after `parameters.patience` checkpoints without improvement, and return the best one.
    """
    torch_device = find_device(device)
    with use_seed_and_threads(seed, parameters.threads, torch_device):
        optimizer = Optimizer(torch_device, parameters.learning_rate, parameters.layer_learning_rate)
        trainer = Trainer(data, parameters, optimizer, seed)
        try:
            return trainer.run_epochs(validator, epochs or parameters.epochs)
        except KeyboardInterrupt:
            logger.warning(
                "Training %s was interrupted in batch %d. Nothing is published.",
                parameters.method,
                trainer.batch_number,
            )
            raise


class Trainer:
    """The network and the losses that `parameters` select, and the state of their training."""

    def __init__(self, data: LinkData, parameters: Parameters, optimizer: Optimizer, seed: int) -> None:
        rng = np.random.default_rng(seed % 2**64)
        self.batch_number = self._checkpoint_count = 0
        self._averaged_arrays: Arrays = {}
        self._parameters, self._optimizer = parameters, optimizer
        if parameters.method == "teke":
            neighbourhoods = compute_neighbourhoods(data, parameters, optimizer.device, rng)
            self.network: Network = TekeNetwork(data, parameters, optimizer, neighbourhoods)
        else:
            is_combined = parameters.has_event_loss and parameters.architecture == "combined"
            self.network = (CombinedNetwork if is_combined else Network)(data, parameters, optimizer)
        loss_class = MarginLoss if parameters.loss == "margin" else SoftmaxLoss
        self.graph_loss = loss_class(data, self.network, optimizer, rng)
        self.event_model = (
            create_event_model(data, parameters, optimizer, self.network.event_table, rng)
            if parameters.has_event_loss
            else None
        )

    def run_epochs(self, validator: Validator | None, epochs: float) -> TrainingResult:
        """Run the training loop; see `run_training`. Without a `validator`, the last checkpoint is the best."""
        parameters, graph_loss, event_model = self._parameters, self.graph_loss, self.event_model
        batch_count = max(1, min(parameters.batches, round(epochs * graph_loss.batches_per_epoch)))
        checkpoint_interval = int(np.clip(graph_loss.batches_per_epoch, *_CHECKPOINT_INTERVAL_BOUNDS))
        best: TrainingResult | None = None
        checkpoints_since_best, max_loss = 0, math.inf
        for loss in track_progress(
            islice(graph_loss, batch_count), f"Training {parameters.method}", "batches", batch_count
        ):
            self.batch_number += 1
            event_loss = parameters.alpha * event_model.compute_loss(graph_loss.batch_size) if event_model else 0.0
            self._optimizer.update_weights(loss + event_loss)
            if self.batch_number == 1:
                max_loss = _DIVERGENCE_FACTOR * (loss.item() + 1)
            if self.batch_number % checkpoint_interval and self.batch_number < batch_count:
                continue
            if not loss.item() < max_loss:  # also true for NaN
                raise self._create_divergence_error(f"its loss is {loss.item():.3g}")
            embedding = self._create_checkpoint()
            mrr = validator(embedding) if validator else None
            if best is None or mrr is None or mrr > (best.mrr or 0):
                best = TrainingResult(embedding, self.batch_number / graph_loss.batches_per_epoch, mrr)
                checkpoints_since_best = 0
            elif (checkpoints_since_best := checkpoints_since_best + 1) >= parameters.patience:
                break
        assert best is not None
        return best

    def _create_checkpoint(self) -> Embedding:
        """Update the moving average of the weights, which removes the noise of a high learning rate, and return it."""
        arrays = self.network.export_arrays()
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise self._create_divergence_error("its vectors are no longer finite")
        self._checkpoint_count += 1
        rate = max(_MIN_AVERAGING_RATE, min(1.0, 3 / (self._checkpoint_count + 1)))
        for name, average in self._averaged_arrays.items():
            if average.dtype.kind == "f":
                arrays[name] = average + rate * (arrays[name] - average)
        self._averaged_arrays = arrays
        return Embedding(arrays, self._parameters)

    def _create_divergence_error(self, symptom: str) -> DivergedError:
        return DivergedError(
            f"Training {self._parameters.method} diverged: after {self.batch_number} batches {symptom}. "
            f"Nothing is published. Try a lower --param learning_rate than {self._parameters.learning_rate:g}."
        )


class GraphLoss(ABC):
    """An endless iterator over the losses of shuffled batches of `rows`, whose columns 0 and 2 are entities."""

    def __init__(self, rows: np.ndarray, network: Network, optimizer: Optimizer, rng: np.random.Generator) -> None:
        self._network, self._optimizer, self._rng = network, optimizer, rng
        self._rows = rows.astype(np.int64)
        # An entity that occurs only in a log is never a negative: that would push it away from every query.
        self._graph_entities = np.unique(self._rows[:, [0, 2]])
        self.batch_size = max(2, min(network.parameters.batch_size, len(rows) // _MIN_BATCHES_PER_EPOCH))
        self.batches_per_epoch = max(1, len(rows) // self.batch_size)

    def __iter__(self) -> Iterator[torch.Tensor]:
        while True:
            batches = np.resize(self._rng.permutation(len(self._rows)), (self.batches_per_epoch, self.batch_size))
            yield from (self._compute_loss(self._rows[batch]) for batch in batches)

    @abstractmethod
    def _compute_loss(self, rows: np.ndarray) -> torch.Tensor: ...


class SoftmaxLoss(GraphLoss):
    """Cross-entropy over all entities, estimated from the batch's targets and one shared uniform sample."""

    def __init__(self, data: LinkData, network: Network, optimizer: Optimizer, rng: np.random.Generator) -> None:
        super().__init__(add_inverse_edges(data.triples), network, optimizer, rng)
        self._negative_count = min(network.parameters.negatives, len(self._graph_entities))
        target_shares = np.bincount(self._rows[:, 2], minlength=len(data.entities)) / len(self._rows)
        exclusion_probabilities = (1 - target_shares) ** self.batch_size * (
            1 - self._negative_count / len(self._graph_entities)
        )
        # The log-Q correction: minus the logarithm of the probability that an entity is a candidate in a batch.
        self._log_corrections = optimizer.to_tensor(-np.log1p(-exclusion_probabilities).astype(np.float32))

    @override
    def _compute_loss(self, rows: np.ndarray) -> torch.Tensor:
        network, parameters, to_tensor = self._network, self._network.parameters, self._optimizer.to_tensor
        negatives = self._rng.choice(self._graph_entities, self._negative_count, replace=False)
        candidates, columns = map(to_tensor, np.unique(np.append(rows[:, 2], negatives), return_inverse=True))
        sources, steps, targets = to_tensor(rows.T.copy())
        source_vectors, step_vectors = network.embed_entities(sources, steps), network.embed_steps(steps)
        scores = network.score_candidates(
            sources, steps, network.compute_queries(source_vectors, step_vectors), candidates
        )
        loss = SampledSoftmax.apply(scores, columns[: len(rows)], self._log_corrections[candidates], parameters.scale)
        predicts_relations = parameters.relation_weight and parameters.model in ("distmult", "complex")
        if parameters.penalty or predicts_relations:
            target_vectors = network.embed_entities(targets, steps)
        if parameters.penalty:  # N3 (Lacroix et al. 2018). RotatE's relations are angles, which have no magnitude.
            factors = (source_vectors, target_vectors, *(() if parameters.model == "rotate" else (step_vectors,)))
            penalty = sum(_compute_n3_penalty(factor, parameters.model in ("complex", "rotate")) for factor in factors)
            loss = loss + parameters.penalty * penalty / len(rows)
        if predicts_relations:  # relation prediction as an auxiliary objective (Chen et al. 2021)
            relation_queries = network.interaction.compute_relation_queries(source_vectors, target_vectors)
            step_logits = relation_queries @ network.embed_steps(network.all_steps).T
            loss = loss + parameters.relation_weight * functional.cross_entropy(step_logits, steps)
        return loss


class MarginLoss(GraphLoss):
    """Margin ranking loss with one negative for each triple. Bernoulli sampling selects the end that is corrupted."""

    def __init__(self, data: LinkData, network: Network, optimizer: Optimizer, rng: np.random.Generator) -> None:
        super().__init__(data.triples, network, optimizer, rng)
        subject_counts, object_counts = (  # the distinct entities at that end of each relation
            np.bincount(np.unique(data.triples[:, [1, end]], axis=0)[:, 0], minlength=len(data.relations))
            for end in (0, 2)
        )
        self._subject_corruption_rates = object_counts / np.maximum(subject_counts + object_counts, 1)
        self._ranking_loss = MarginRankingLoss(network.parameters.margin)

    @override
    def _compute_loss(self, rows: np.ndarray) -> torch.Tensor:
        is_backward = self._rng.random(len(rows)) < self._subject_corruption_rates[rows[:, 1]]
        positives = add_inverse_edges(rows)[np.arange(len(rows)) + len(rows) * is_backward]
        negatives = np.column_stack([positives[:, :2], self._rng.choice(self._graph_entities, len(rows))])
        scores = self._network.score_triples(*self._optimizer.to_tensor(np.vstack([positives, negatives]).T.copy()))
        return self._ranking_loss(*scores.chunk(2))


class SampledSoftmax(torch.autograd.Function):
    """Cross-entropy with an explicit gradient, because autograd makes three times as many passes over the scores."""

    @staticmethod
    @override
    def forward(
        context: FunctionCtx, scores: torch.Tensor, targets: torch.Tensor, log_corrections: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Return the mean loss for `scale * scores + log_corrections`. `targets` has each row's true column."""
        columns = targets[:, None]
        logits = torch.add(log_corrections, scores, alpha=scale)
        logits.scatter_(1, columns, scores.gather(1, columns) * scale)  # the target is not sampled, so not corrected
        probabilities = torch.softmax(logits, dim=1)
        target_probabilities = probabilities.gather(1, columns)
        errors = probabilities.scatter_(1, columns, target_probabilities - 1)
        context.save_for_backward(errors, scores.new_tensor(scale / len(scores)))
        return -target_probabilities.clamp(min=1e-37).log().mean()

    @staticmethod
    @override
    def backward(context: FunctionCtx, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        errors, factor = context.saved_tensors  # type: ignore[attr-defined]
        return errors.mul_(gradient * factor), None, None, None


def _compute_n3_penalty(vectors: torch.Tensor, is_complex: bool) -> torch.Tensor:
    """Return a value with the gradient of the summed cubed moduli, avoiding the infinite gradient of sqrt at 0."""
    squares = vectors.square()
    squares = torch.add(*split_halves(squares)) if is_complex else squares
    return 1.5 * (squares * squares.detach().sqrt()).sum()
