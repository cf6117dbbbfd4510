"""What the event methods learn from windows of the event logs. An *event* is an entity that occurs in a log.

EKL (Ringsquandl et al. 2018, "Event-enhanced learning for KG completion") trains the events' vectors with an additional
loss on the windows. TEKE_E (Wang and Li 2016) treats a log as text, and computes fixed context vectors: the mean of the
skip-gram vectors of an event's neighbours, weighted by co-occurrence.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch.nn import functional
lazy from sklearn.utils.extmath import randomized_svd

from kgstore.completion.embeddings.optimizer import EmbeddingTable, Optimizer
from kgstore.completion.embeddings.parameters import Parameters
from kgstore.completion.links.cooccurrence import count_event_pairs
from kgstore.completion.links.data import LinkData
from kgstore.ml.sparse import enumerate_within_groups

_SHARED_NEGATIVE_COUNT = 64  # sampled once for a batch; together they have the weight of `event_negatives` negatives
_MAX_NEIGHBOURS = 10  # of each event, the most frequent
_SKIP_GRAM_PAIRS_PER_EVENT = 100
_SKIP_GRAM_BATCH_SIZE = 1024


class WindowSampler:
    """Samples events and windows of consecutive events from the logs of `data`.

    An event's probability is proportional to the square root of its frequency, so that frequent ones do not dominate.
    """

    def __init__(self, data: LinkData, rng: np.random.Generator) -> None:
        self._data, self._rng = data, rng
        self._positions_by_event = np.argsort(data.events, kind="stable")
        self._event_starts = np.cumsum(data.event_counts) - data.event_counts  # offsets into `_positions_by_event`
        self._cumulative_weights = np.cumsum(np.sqrt(data.event_counts))

    def sample_events(self, count: int) -> np.ndarray:
        """Return `count` entity ids."""
        return self._cumulative_weights.searchsorted(self._rng.random(count) * self._cumulative_weights[-1], "right")

    def sample_windows(self, count: int, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return `count` centre events, the events at `offsets` from them, and which of those are in the centre's case.

        The last two have shape (count, len(offsets)). The sampled event is at one of the offsets and not in the
        centre, because a window trains the vectors of its context.
        """
        data, rng, sampled = self._data, self._rng, self.sample_events(count)
        occurrences = self._event_starts[sampled] + rng.integers(data.event_counts[sampled])
        positions = self._positions_by_event[occurrences][:, None]
        next_cases = data.case_starts.searchsorted(positions, "right")
        case_starts, case_ends = data.case_starts[next_cases - 1], data.case_starts[next_cases]
        centres = np.clip(positions - rng.choice(offsets, (count, 1)), case_starts, case_ends - 1)
        contexts = centres + offsets
        is_in_case = (contexts >= case_starts) & (contexts < case_ends)
        events = data.events[np.hstack([centres, np.where(is_in_case, contexts, centres)])].astype(np.int64)
        return events[:, 0], events[:, 1:], is_in_case


class ContextModel:
    """EKL Full and Cause: classify the centre event against negatives, from the concatenated vectors at `offsets`."""

    def __init__(
        self, optimizer: Optimizer, table: EmbeddingTable, sampler: WindowSampler, offsets: np.ndarray, negatives: int
    ) -> None:
        self._optimizer, self._table, self._sampler = optimizer, table, sampler
        self._offsets, self._negatives = offsets, negatives
        entity_count, dim = table.values.shape
        self._outputs = optimizer.add_table(torch.zeros(entity_count, len(offsets) * dim))

    def compute_loss(self, batch_size: int) -> torch.Tensor:
        """Return the mean loss of `batch_size` sampled windows. An event of a window is no negative for it."""
        centres, contexts, is_in_case = map(
            self._optimizer.to_tensor, self._sampler.sample_windows(batch_size, self._offsets)
        )
        negatives = self._optimizer.to_tensor(self._sampler.sample_events(_SHARED_NEGATIVE_COUNT))
        inputs = (self._table[contexts] * is_in_case[..., None]).flatten(1)
        is_in_window = (torch.cat([centres[:, None], contexts], dim=1)[..., None] == negatives).any(dim=1)
        return _compute_negative_sampling_loss(
            inputs, self._outputs[centres], self._outputs[negatives], ~is_in_window, self._negatives
        )


class WindowAutoencoder:
    """EKL Auto: reconstruct a window's vectors from their convolution, by the transposed convolution with tied filters.

    Unlike the paper's, the decoder has no sigmoid, because that could not produce the vectors' negative values.
    """

    def __init__(self, optimizer: Optimizer, table: EmbeddingTable, sampler: WindowSampler, window: int) -> None:
        self._optimizer, self._table, self._sampler = optimizer, table, sampler
        self._offsets = np.arange(window) - window // 2
        dim, kernel_size = table.values.shape[1], max(2, window - 1)
        self._filters = optimizer.add_dense(torch.randn(dim // 2, dim, kernel_size) / (dim * kernel_size) ** 0.5)
        self._hidden_bias = optimizer.add_dense(torch.zeros(dim // 2))
        self._output_bias = optimizer.add_dense(torch.zeros(dim))

    def compute_loss(self, batch_size: int) -> torch.Tensor:
        """Return the mean squared reconstruction error of `batch_size` sampled windows."""
        _, events, is_in_case = map(self._optimizer.to_tensor, self._sampler.sample_windows(batch_size, self._offsets))
        mask = is_in_case[:, None, :]
        inputs = self._table[events].transpose(1, 2) * mask
        hidden = torch.sigmoid(functional.conv1d(inputs, self._filters, self._hidden_bias))
        outputs = functional.conv_transpose1d(hidden - 0.5, self._filters, self._output_bias)
        return ((outputs - inputs) * mask).square().sum() / batch_size


def create_event_model(
    data: LinkData, parameters: Parameters, optimizer: Optimizer, table: EmbeddingTable, rng: np.random.Generator
) -> ContextModel | WindowAutoencoder:
    """Create the event model of `parameters.method`, and initialise the events' rows of `table`, which it trains."""
    if parameters.span:  # a rare event has too few windows to converge from a random initialisation
        events = np.flatnonzero(data.event_counts)
        initial_vectors = _compute_spectral_vectors(data, parameters.span, parameters.dim)[events]
        table.values[optimizer.to_tensor(events)] = optimizer.to_tensor(initial_vectors)
    sampler, window = WindowSampler(data, rng), parameters.window
    if parameters.method == "ekl-auto":
        return WindowAutoencoder(optimizer, table, sampler, window)
    offsets = build_symmetric_offsets(window) if parameters.method == "ekl-full" else np.arange(1 - window, 0)
    return ContextModel(optimizer, table, sampler, offsets, parameters.event_negatives)


class Neighbourhoods(NamedTuple):
    """TEKE_E's n(h) for each entity, and its n(h, t) for each pair of neighbouring events."""

    entity_vectors: np.ndarray  # (entity_count, dim); zero for an entity that is no event
    pairs: np.ndarray  # (pair_count, 2), sorted, with both orders of each pair
    pair_vectors: np.ndarray  # (pair_count, dim), the mean over the neighbours that both events have


def compute_neighbourhoods(
    data: LinkData, parameters: Parameters, device: torch.device, rng: np.random.Generator
) -> Neighbourhoods:
    """Train skip-gram vectors on the logs of `data`, and average them over each neighbourhood."""
    vectors = _train_skip_gram(data, parameters, device, WindowSampler(data, rng))
    counts = _count_neighbours(data, parameters.window)
    pairs = np.column_stack((counts + counts.T).nonzero()).astype(np.int64)
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    shared_counts = counts[pairs[:, 0]].minimum(counts[pairs[:, 1]])
    return Neighbourhoods(_average_vectors(counts, vectors), pairs, _average_vectors(shared_counts, vectors))


def _train_skip_gram(
    data: LinkData, parameters: Parameters, device: torch.device, sampler: WindowSampler
) -> np.ndarray:
    """Return unit vectors of shape (entity_count, dim). Each batch uses one offset of the window, in rotation."""
    optimizer = Optimizer(device, 0.1, parameters.layer_learning_rate)
    shape, offsets = (len(data.entities), parameters.dim), build_symmetric_offsets(parameters.window)
    inputs, outputs = optimizer.add_table(torch.randn(shape) / parameters.dim), optimizer.add_table(torch.zeros(shape))
    pair_count = int(np.count_nonzero(data.event_counts)) * _SKIP_GRAM_PAIRS_PER_EVENT
    for batch in range(max(50, pair_count // _SKIP_GRAM_BATCH_SIZE)):
        centres, contexts, is_in_case = sampler.sample_windows(_SKIP_GRAM_BATCH_SIZE, offsets[[batch % len(offsets)]])
        if is_in_case.any():
            sources, positives, negatives = map(
                optimizer.to_tensor,
                (centres[is_in_case[:, 0]], contexts[is_in_case], sampler.sample_events(_SHARED_NEGATIVE_COUNT)),
            )
            optimizer.update_weights(
                _compute_negative_sampling_loss(
                    inputs[sources], outputs[positives], outputs[negatives], 1.0, parameters.event_negatives
                )
            )
    return functional.normalize(inputs.values).cpu().numpy()


def _count_neighbours(data: LinkData, window: int) -> csr_array:
    """Count co-occurrences within `window` events, and keep the `_MAX_NEIGHBOURS` largest counts of each row."""
    shape = (len(data.entities),) * 2
    counts = sum(
        (count_event_pairs(data, distance) for distance in range(1, window // 2 + 1)),
        csr_array(shape, dtype=np.float32),
    )
    entries = (counts + counts.T).tocoo()
    order = np.lexsort((-entries.data, entries.row))
    largest = order[enumerate_within_groups(entries.row[order]) < _MAX_NEIGHBOURS]
    return csr_array((entries.data[largest], (entries.row[largest], entries.col[largest])), shape)


def _average_vectors(counts: csr_array, vectors: np.ndarray) -> np.ndarray:
    return (counts @ vectors / np.maximum(counts.sum(axis=1), 1)[:, None]).astype(np.float32)


def _compute_negative_sampling_loss(
    inputs: torch.Tensor,
    positives: torch.Tensor,
    negatives: torch.Tensor,
    negative_mask: torch.Tensor | float,
    negative_weight: int,
) -> torch.Tensor:
    """Return word2vec's loss, averaged over the rows of `inputs`, each of which has its own row of `positives`.

    All rows share `negatives`, whose total weight is `negative_weight`. `negative_mask` broadcasts to
    (len(inputs), len(negatives)), and is 0 where a negative does not apply to a row.
    """
    positive_loss = functional.softplus(-(inputs * positives).sum(dim=1)).sum()
    negative_loss = (functional.softplus(inputs @ negatives.T) * negative_mask).sum() * (
        negative_weight / len(negatives)
    )
    return (positive_loss + negative_loss) / len(inputs)


def build_symmetric_offsets(window: int) -> np.ndarray:
    """Return the offsets from the centre of the other events in a window of `window` events.

    >>> build_symmetric_offsets(5).tolist()
    [-2, -1, 1, 2]
    """
    distances = np.arange(1, window // 2 + 1)
    return np.concatenate([-distances[::-1], distances])


def _compute_spectral_vectors(data: LinkData, span: int, dim: int) -> np.ndarray:
    """Return unit vectors of shape (entity_count, dim), by SVD of the events' counts in segments of `span` events."""
    segments = np.cumsum(data.positions % span == 0)
    weights = data.event_counts[data.events].astype(np.float32) ** -0.5
    occurrences = csr_array((weights, (data.events, segments)), (len(data.entities), segments[-1] + 1))
    # With as many singular vectors as events, all events would be orthogonal.
    rank = min(dim, max(2, int(np.count_nonzero(data.event_counts)) // 4))
    vectors = randomized_svd(occurrences, rank, n_iter=3, random_state=0)[0]
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
    return np.pad(vectors, ((0, 0), (0, dim - vectors.shape[1])))
