"""The attention network, which weights the precedents of a draft: the stored nodes that resemble its target node.

The network has one ReLU hidden layer and a linear skip connection. It maps a precedent's features to one logit for
each head, and a softmax over the draft's precedents gives the attention. The skip connection starts from
`PRIOR_WEIGHTS`, so that a repository too small for training still gets answers.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kgstore.completion.activity.precedents import PRECEDENT_FEATURE_COUNT, PRIOR_WEIGHTS
from kgstore.ml.arrays import Arrays

# Each head learns to attend to the precedents whose label is:
(
    EXACT_HEAD,  # the true label
    FUZZY_HEAD,  # similar to it, such as the same step in other words
    NEAR_EXACT_HEAD,  # spelled almost like it
) = range(_HEAD_COUNT := 3)

_HIDDEN_SIZE = 48
_EPOCH_COUNT = 5
_BATCH_SIZE = 16  # drafts
_LEARNING_RATE = 0.015
_WARM_UP_STEPS = 20
_WEIGHT_DECAY = 0.01
_QUANTIZATION_STEP = 2.0**-12  # int16 then covers (-8, 8)
_PRIOR = np.array([[PRIOR_WEIGHTS.get(column, 0)] for column in range(PRECEDENT_FEATURE_COUNT)], dtype=np.float32)


class AttentionExample(NamedTuple):
    """The precedents of one training draft."""

    quantized_features: np.ndarray  # int16, (precedent_count, PRECEDENT_FEATURE_COUNT)
    log_weights: np.ndarray  # (precedent_count,), the log weight of each precedent's model
    relevance: np.ndarray  # (precedent_count, _HEAD_COUNT), in [0, 1]


def build_example(
    features: np.ndarray, log_weights: np.ndarray, is_true_label: np.ndarray, similarities: np.ndarray
) -> AttentionExample:
    """Build a training example. `similarities` has the cosine between each precedent's label and the true label.

    The features are stored in fixed point, which halves the memory of training and decodes much faster than float16.
    """
    relevance = np.column_stack([is_true_label, np.where(similarities > 0.3, similarities**2, 0), similarities**6])
    quantized_features = np.rint(np.clip(features, -7.9, 7.9) / _QUANTIZATION_STEP).astype(np.int16)
    return AttentionExample(quantized_features, log_weights, relevance)


def decode_features(*quantized_blocks: np.ndarray) -> np.ndarray:
    """Concatenate the rows of `quantized_blocks`, and convert them from fixed point to float32."""
    features = np.concatenate(quantized_blocks, dtype=np.float32)
    features *= _QUANTIZATION_STEP
    return features


def initialize_network(seed: int) -> Arrays:
    """Return the parameters of an untrained network, whose logits depend on `PRIOR_WEIGHTS` alone."""
    return {
        "hidden": np.random.default_rng(seed)
        .normal(0, 0.4, (PRECEDENT_FEATURE_COUNT, _HIDDEN_SIZE))
        .astype(np.float32),
        "hidden_bias": np.zeros(_HIDDEN_SIZE, np.float32),
        "output": np.zeros((_HIDDEN_SIZE, _HEAD_COUNT), np.float32),
        "direct": np.zeros((PRECEDENT_FEATURE_COUNT, _HEAD_COUNT), np.float32),  # the skip connection
    }


def compute_attention(network: Arrays, features: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the attention, of shape (precedent_count, _HEAD_COUNT), and the log-sum-exp of the exact head's logits."""
    _, logits = _run_forward_pass(network, features, log_weights)
    max_logits = logits.max(axis=0, initial=-30)
    exponentials = np.exp(logits - max_logits)
    totals = exponentials.sum(axis=0) + 1e-9
    return exponentials / totals, float(max_logits[EXACT_HEAD] + np.log(totals[EXACT_HEAD]))


def train_network(examples: Sequence[AttentionExample], seed: int) -> Arrays:
    """Maximise the logarithm of the attention-weighted relevance of `examples`.

    The optimiser is AdamW with betas (0.9, 0.99), a linear warm-up and a linear decay of the learning rate.
    """
    network = initialize_network(seed)
    examples = [example for example in examples if example.relevance.any()]
    rng = np.random.default_rng(seed)
    first_moments, second_moments = ({name: np.zeros_like(array) for name, array in network.items()} for _ in range(2))
    order = np.concatenate([rng.permutation(len(examples)) for _ in range(_EPOCH_COUNT)])
    step_count = len(order) // _BATCH_SIZE
    for step in range(step_count):
        learning_rate = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / step_count)
        batch = [examples[index] for index in order[step * _BATCH_SIZE : (step + 1) * _BATCH_SIZE]]
        for name, gradient in _compute_gradients(network, batch).items():
            first_moments[name] += 0.1 * (gradient - first_moments[name])
            second_moments[name] += 0.01 * (gradient**2 - second_moments[name])
            scale = np.sqrt(second_moments[name] / (1 - 0.99 ** (step + 1))) + 1e-6
            network[name] -= learning_rate * (first_moments[name] / scale + _WEIGHT_DECAY * network[name])
    return network


def _run_forward_pass(network: Arrays, features: np.ndarray, log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the hidden activations and the logits."""
    hidden = features @ network["hidden"]
    hidden += network["hidden_bias"]
    np.maximum(hidden, 0, out=hidden)
    return hidden, hidden @ network["output"] + features @ (_PRIOR + network["direct"]) + log_weights[:, None]


def _compute_gradients(network: Arrays, batch: Sequence[AttentionExample]) -> Arrays:
    features = decode_features(*(example.quantized_features for example in batch))
    log_weights = np.concatenate([example.log_weights for example in batch], dtype=np.float32)
    relevance = np.concatenate([example.relevance for example in batch], dtype=np.float32)
    sizes = [len(example.log_weights) for example in batch]
    starts = np.cumsum([0, *sizes[:-1]])

    def reduce_by_draft(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce the rows of each draft, and broadcast the result back to them."""
        return np.repeat(operation.reduceat(values, starts), sizes, axis=0)

    hidden, logits = _run_forward_pass(network, features, log_weights)
    attention = np.exp(np.maximum(logits - reduce_by_draft(np.maximum, logits), -30))
    attention /= reduce_by_draft(np.add, attention)
    mean_relevance = reduce_by_draft(np.add, attention * relevance)
    # The constant in the denominator bounds the gradient of a draft whose true label gets almost no attention.
    logit_gradients = attention * (mean_relevance - relevance) / (mean_relevance + 0.003) / len(batch)
    hidden_gradients = logit_gradients @ network["output"].T
    hidden_gradients *= hidden > 0
    return {
        "hidden": features.T @ hidden_gradients,
        "hidden_bias": np.ones(len(hidden_gradients), np.float32) @ hidden_gradients,
        "output": hidden.T @ logit_gradients,
        "direct": features.T @ logit_gradients,
    }
