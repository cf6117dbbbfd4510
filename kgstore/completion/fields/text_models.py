"""The text models that the classifier and the regressor share: two linear models and an index of nearest neighbours.

The long-term model weights all samples equally. The recent one favours the newest, since practice drifts. Whatever
combines their scores is fitted by forward chaining, which matches how it is used: each validation sample is scored by
models that were trained on older samples only.

Reviewed samples are biased, since a reviewer picks them and has seen the prediction. They train only the final models,
and are never validation samples.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kgstore.completion.fields.tfidf import Channel, FeatureCounts, Tags, TextIndex, TfidfVectorizer, count_features
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.ml.knn import Neighbours
from kgstore.ml.sparse import CsrMatrix
from kgstore.ml.svm import DualCoordinateDescent, compute_linear_scores

type Vectors = dict[str, CsrMatrix]  # the TF-IDF vectors for each text model

# The L2 norm of each feature channel in each linear model. The models' names are the prefixes of their stored arrays.
_CHANNEL_NORMS = {
    "long_term": dict(zip(Channel, (0.9, 0.5, 0.3, 0.75, 0.6, 0.2, 0.25, 0.45), strict=True)),
    "recent": dict(zip(Channel, (0.8, 0.5, 0.5, 0, 0, 0.5, 0.25, 0.3), strict=True)),
}
_IDF_EXPONENT = 0.6
_EPOCH_COUNT = 3
_MAX_WEIGHT_COUNT = 30_000_000
_RECENCY_HALF_LIFE = 0.05  # of a sample's weight in the recent model, as a fraction of the number of samples

_NEIGHBOUR_CHANNEL_WEIGHTS = {Channel.TERMS: 0.7, Channel.HEAD_TERMS: 0.15, Channel.FIELDS: 0.15}
_NEIGHBOUR_COUNT = 30
# A block's size is how far ahead its samples are predicted. With small blocks, recent samples would seem too reliable.
_MIN_BLOCK_SIZE, _MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT = 300, 2, 4


class SampleWeights(NamedTuple):
    """The weights of the first training samples. Later samples are unseen."""

    long_term: np.ndarray
    recent: np.ndarray
    source_count: int  # of the seen samples, those that are not reviews

    @classmethod
    def compute_weights(
        cls, source_count: int, review_weights: np.ndarray, seen_count: int | None = None
    ) -> SampleWeights:
        """Weight the oldest `seen_count` samples, or by default all `source_count` of them and the reviews."""
        if seen_count is None:
            seen_count = source_count
        else:
            review_weights = review_weights[:0]
        recent = 0.5 ** (np.arange(seen_count)[::-1] / max(_RECENCY_HALF_LIFE * source_count, 100))
        # A review of weight 1 counts as an average sample, not as the newest.
        recent = np.append(recent, review_weights * (recent.mean() if seen_count else 1))
        return cls(np.append(np.ones(seen_count), review_weights), recent, seen_count)


class TextScores(NamedTuple):
    """The output of the text models. The scores have shape (sample_count, target_count)."""

    long_term: np.ndarray
    recent: np.ndarray
    neighbours: Neighbours


class TextModels:
    """Score texts with the arrays of a `TextTrainer`. Only the first `seen_count` samples can be neighbours."""

    def __init__(self, fitted: Fitted, seen_count: int) -> None:
        self.weights = {name: np.asarray(fitted.arrays[f"{name}.weights"]) for name in _CHANNEL_NORMS}
        self.vectorizers = {name: TfidfVectorizer(fitted.get_arrays(name)) for name in (*_CHANNEL_NORMS, "index")}
        self._index = TextIndex(fitted.get_arrays("index"))
        self._is_seen = (np.arange(self._index.document_count) < seen_count).astype(np.float32)

    def vectorize_counts(self, counts: Sequence[FeatureCounts]) -> Vectors:
        """Convert the result of `count_all_features` to vectors."""
        return {name: vectorizer.transform(counts) for name, vectorizer in self.vectorizers.items()}

    def score_rows(self, vectors: Vectors, rows: np.ndarray) -> TextScores:
        """Score `rows` of `vectors`, and find their nearest neighbours."""
        long_term, recent = (compute_linear_scores(vectors[name], rows, self.weights[name]) for name in self.weights)
        neighbours = self._index.find_neighbours(vectors["index"], rows, _NEIGHBOUR_COUNT, self._is_seen)
        return TextScores(long_term, recent, neighbours)

    def compute_contributions(
        self, vectors: Vectors, row: int, target: int, competitors: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted feature keys of `row`, and what each adds to the margin of `target`.

        The margin is that target's score minus the mean score of `competitors`.
        """
        keys, contributions = [], []
        for name, model_weights in self.weights.items():
            columns, values = vectors[name].get_row(row)
            weights = model_weights[columns[:, None], [target, *competitors]]
            keys.append(self.vectorizers[name].keys[columns])
            contributions.append(values * (weights[:, 0] - weights[:, 1:].sum(axis=1) / max(1, len(competitors))))
        distinct_keys, key_indices = np.unique(np.concatenate(keys), return_inverse=True)
        return distinct_keys, np.bincount(key_indices, np.concatenate(contributions))


class TextTrainer:
    """Train the text models on `texts`: `source_count` samples, oldest first, then reviews, then class descriptions.

    `targets` and `class_count` are those of `DualCoordinateDescent`, and `error_cost` is its C. The weights in `arrays`
    are the solvers' own, so training updates them in place.
    """

    def __init__(
        self, texts: Sequence[str], tags: Tags, targets: np.ndarray, class_count: int, error_cost: float, seed: int
    ) -> None:
        counts = count_all_features(texts, tags)
        min_frequency, max_features = 2 if len(texts) > 500 else 1, _MAX_WEIGHT_COUNT // max(class_count, 30)
        self.arrays: Arrays = {}
        self.vectors: Vectors = {}
        self._solvers = {}
        self._error_cost, self._text_count = error_cost, len(texts)
        for name, channel_norms in _CHANNEL_NORMS.items():
            vocabulary = TfidfVectorizer.fit(counts, channel_norms, min_frequency, max_features, _IDF_EXPONENT)
            vectors = self.vectors[name] = TfidfVectorizer(vocabulary).transform(counts)
            self._solvers[name] = DualCoordinateDescent(vectors, len(vocabulary["keys"]), targets, class_count, seed)
            self.arrays |= add_prefix(name, vocabulary | {"weights": self._solvers[name].weights})
        index_arrays, self.vectors["index"] = TextIndex.fit(counts, _NEIGHBOUR_CHANNEL_WEIGHTS)
        self.arrays |= add_prefix("index", index_arrays)

    def iter_validation_blocks(
        self, source_count: int, validation_count: int, review_weights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, SampleWeights, TextScores]]:
        """Yield the rows of each validation block, with the weights of the older samples and the block's scores.

        The blocks hold the newest `validation_count` samples. There is at least one, which may be empty. After the
        last, the models are trained on all texts.
        """
        description_count = self._text_count - source_count - len(review_weights)
        validation_start = min(max(source_count - validation_count, 1), source_count)
        block_count = np.clip(validation_count // _MIN_BLOCK_SIZE, _MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT)
        edges = np.unique(np.linspace(validation_start, source_count, block_count + 1).astype(int))
        for start, end in list(pairwise(edges.tolist())) or [(source_count, source_count)]:
            weights = SampleWeights.compute_weights(source_count, review_weights, start)
            self._continue_training(weights, description_count)
            rows = np.arange(start, end)
            yield rows, weights, TextModels(Fitted(self.arrays), start).score_rows(self.vectors, rows)
        self._continue_training(SampleWeights.compute_weights(source_count, review_weights), description_count)

    def _continue_training(self, weights: SampleWeights, description_count: int) -> None:
        def train_model(name: str, seen_weights: np.ndarray) -> None:
            costs = np.zeros(self._text_count, np.float32)
            costs[: len(seen_weights)] = seen_weights
            costs[self._text_count - description_count :] = 1
            self._solvers[name].run_epochs(self._error_cost * costs, _EPOCH_COUNT)

        with ThreadPoolExecutor() as pool:
            recent_weights = 0.05 * weights.long_term + 3 * weights.recent
            list(pool.map(train_model, self._solvers, (weights.long_term, recent_weights)))


def count_all_features(texts: Sequence[str], tags: Tags) -> list[FeatureCounts]:
    """Count the features of `texts` in every channel, including `tags` and the texts' layout."""
    return count_features(texts, tuple(Channel), {**tags, Channel.LAYOUT: list(map(_extract_layout_tags, texts))})


def _extract_layout_tags(text: str) -> tuple[str, ...]:
    """Describe the layout of `text`, which indicates its origin: a form, a mail, a monitoring system or a call."""
    head, _, body = text.partition("\n")
    head, body = head.strip(), body.strip()
    return (
        "",  # every text has this tag, which serves as the intercept
        f"length {(len(text) ** 2).bit_length()}",
        f"head {(len(head) ** 2).bit_length()}",
        f"lines {text.count('\n').bit_length()}",
        f"repeats {body == head} {body.startswith(head[:20])}",
        f"head starts {head.partition(' ')[0].casefold()}",
        f"body starts {body.partition(' ')[0].casefold()}",
    )
