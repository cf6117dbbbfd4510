"""The query vector of each embedding model, computed from the vectors of the known entity and the relation.

Every model scores a candidate by comparing its vector with the query vector, so one matrix product scores a batch
against all candidates. The models without layers are written once for `xp`, which is the module numpy or torch. Those
with layers are evaluated in numpy from the `state_dict` of PyKEEN's module, so that prediction needs no torch.
A complex vector is stored as its real parts followed by its imaginary parts.
"""

from collections.abc import Callable
from types import ModuleType

import numpy as np
lazy from torch import Tensor

from kgstore.ml.arrays import Arrays

# These score by negative squared distance, and follow a relation backwards by negating its vector. The other models
# score by dot product, and learn a separate vector for each direction.
DISTANCE_MODELS = ("transe", "rotate")
HITTER_LAYER_COUNT = 3
HITTER_HEAD_COUNT = 4
CONVE_IMAGE_HEIGHT = 4  # rows into which one vector is reshaped
_NORM_EPSILON = 1e-5  # torch's default, for batch and layer normalisation


def split_halves[Array: (np.ndarray, Tensor)](vectors: Array) -> tuple[Array, Array]:
    """Split `vectors` in the middle of the last axis: for complex vectors, into real and imaginary parts."""
    half = vectors.shape[-1] // 2
    return vectors[..., :half], vectors[..., half:]


def multiply_complex[Array: (np.ndarray, Tensor)](
    xp: ModuleType, left: tuple[Array, Array], right: tuple[Array, Array]
) -> Array:
    """Return the element-wise product of `left` and `right`, each a pair of real and imaginary parts."""
    (a, b), (c, d) = left, right
    return xp.concatenate([a * c - b * d, a * d + b * c], axis=-1)


def mix_event_vectors[Array: (np.ndarray, Tensor)](
    xp: ModuleType, graph_vectors: Array, log_vectors: Array, is_event: Array, mixing_weights: Array
) -> Array:
    """Return the entity vectors of EKL's combined architecture, in which each event has two vectors.

    An event gets the element-wise weighted sum of both, by the two halves of a relation's `mixing_weights`. Any other
    entity gets its row of `graph_vectors`.
    """
    graph_weights, log_weights = split_halves(mixing_weights)
    return xp.where(is_event[..., None], graph_weights * graph_vectors + log_weights * log_vectors, graph_vectors)


def compute_shallow_queries[Array: (np.ndarray, Tensor)](
    xp: ModuleType, model: str, entities: Array, relations: Array
) -> Array:
    """Return the query vectors of a `model` without layers. `entities` has shape (query_count, dim)."""
    if model in ("transe", "distmult"):
        return entities + relations if model == "transe" else entities * relations
    factors = (xp.cos(relations), xp.sin(relations)) if model == "rotate" else split_halves(relations)
    return multiply_complex(xp, split_halves(entities), factors)


def _compute_tucker_queries(state: Arrays, entities: np.ndarray, relation: np.ndarray) -> np.ndarray:
    matrix = np.einsum("ijk,j->ik", state["core_tensor"], relation)
    products = _apply_batch_norm(state, "head_batch_norm", entities) @ matrix
    return _apply_batch_norm(state, "head_relation_batch_norm", products)


def _compute_conve_queries(state: Arrays, entities: np.ndarray, relation: np.ndarray) -> np.ndarray:
    count, filters = len(entities), state["hr2d.2.weight"][:, 0]
    images = np.hstack([entities, np.broadcast_to(relation, entities.shape)]).reshape(count, 2 * CONVE_IMAGE_HEIGHT, -1)
    patches = np.lib.stride_tricks.sliding_window_view(
        _apply_batch_norm(state, "hr2d.0", images), filters.shape[1:], (1, 2)
    )
    maps = _apply_batch_norm(state, "hr2d.3", np.tensordot(patches, filters, ((3, 4), (1, 2))) + state["hr2d.2.bias"])
    features = np.maximum(maps, 0).transpose(0, 3, 1, 2).reshape(count, -1)
    return np.maximum(_apply_batch_norm(state, "hr1d.2", _apply_linear(state, "hr1d.0.", features)), 0)


def _compute_hitter_queries(state: Arrays, entities: np.ndarray, relation: np.ndarray) -> np.ndarray:
    """Run a post-norm transformer encoder over two tokens: the entity and the relation."""
    tokens = np.stack([entities, np.broadcast_to(relation, entities.shape)], axis=1) + state["position_embeddings"]
    for layer in (f"transformer.layers.{index}." for index in range(HITTER_LAYER_COUNT)):
        projections = _apply_linear(state, layer + "self_attn.in_proj_", tokens)
        queries, keys, values = projections.reshape(len(entities), 2, 3, HITTER_HEAD_COUNT, -1).transpose(2, 0, 3, 1, 4)
        logits = queries @ keys.swapaxes(-1, -2) / queries.shape[-1] ** 0.5
        attention = np.exp(logits - logits.max(axis=-1, keepdims=True))
        attended = (attention / attention.sum(axis=-1, keepdims=True) @ values).swapaxes(1, 2).reshape(tokens.shape)
        tokens = _apply_layer_norm(
            state, layer + "norm1", tokens + _apply_linear(state, layer + "self_attn.out_proj.", attended)
        )
        hidden = np.maximum(_apply_linear(state, layer + "linear1.", tokens), 0)
        tokens = _apply_layer_norm(state, layer + "norm2", tokens + _apply_linear(state, layer + "linear2.", hidden))
    return _apply_linear(state, "final.", tokens.sum(axis=1))


# Each takes the module's state, entity vectors of shape (query_count, dim), and one relation vector.
LAYERED_QUERY_FUNCTIONS: dict[str, Callable[[Arrays, np.ndarray, np.ndarray], np.ndarray]] = {
    "tucker": _compute_tucker_queries,
    "conve": _compute_conve_queries,
    "hitter": _compute_hitter_queries,
}


def _apply_linear(state: Arrays, prefix: str, inputs: np.ndarray) -> np.ndarray:
    outputs = inputs.reshape(-1, inputs.shape[-1]) @ state[prefix + "weight"].T + state[prefix + "bias"]
    return outputs.reshape(*inputs.shape[:-1], -1)


def _apply_batch_norm(state: Arrays, name: str, inputs: np.ndarray) -> np.ndarray:
    return _scale_and_shift(state, name, inputs - state[f"{name}.running_mean"], state[f"{name}.running_var"])


def _apply_layer_norm(state: Arrays, name: str, inputs: np.ndarray) -> np.ndarray:
    return _scale_and_shift(
        state, name, inputs - inputs.mean(axis=-1, keepdims=True), inputs.var(axis=-1, keepdims=True)
    )


def _scale_and_shift(state: Arrays, name: str, centred: np.ndarray, variance: np.ndarray) -> np.ndarray:
    return centred / np.sqrt(variance + _NORM_EPSILON) * state[f"{name}.weight"] + state[f"{name}.bias"]
