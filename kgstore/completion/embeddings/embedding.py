"""A trained knowledge graph embedding as numpy arrays, which scores links without torch.

A *step* is a relation with a direction: `2 * relation` from subject to object, and `2 * relation + 1` backwards.
"""

import json
from functools import lru_cache
from typing import Self

import numpy as np

from kgstore.completion.embeddings.parameters import PARAMETERS_LAYOUT, Parameters
from kgstore.completion.embeddings.query_vectors import (
    DISTANCE_MODELS,
    LAYERED_QUERY_FUNCTIONS,
    compute_shallow_queries,
    mix_event_vectors,
)
from kgstore.completion.fitted import Fitted, add_prefix
from kgstore.ml.arrays import Arrays
from kgstore.ml.logistic import compute_log_softmax

_TABLE_CACHE_SIZE = 4  # relations


class Embedding:
    """Scores entities from `arrays`, as exported by a `Network` that was trained with `parameters`.

    | Array | Content |
    |---|---|
    | entities, trained | (entity_count, dim), and whether each entity has a vector |
    | relations | one row for each step |
    | layers.*, biases | the state of the model's layers, and ConvE's bias for each entity |
    | from_log, is_event, mixing | EKL's combined architecture; see `mix_event_vectors` |
    | first_pair, partners, shifts | TEKE: in CSR form, a vector for each pair of events, which adds to the relation's |
    """

    def __init__(self, arrays: Arrays, parameters: Parameters) -> None:
        self.arrays, self.parameters = arrays, parameters
        self.has_vector = arrays["trained"]
        self._layer_state = Fitted(arrays).get_arrays("layers")
        self._get_relation_table = lru_cache(_TABLE_CACHE_SIZE)(self._build_relation_table)

    def __reduce__(self) -> tuple[type[Self], tuple[Arrays, Parameters]]:
        """Pickle only the constructor's arguments, because the cache of tables cannot be pickled."""
        return type(self), (self.arrays, self.parameters)

    @classmethod
    def from_fitted(cls, fitted: Fitted) -> Self:
        """Read the embedding that `to_arrays` added to `fitted`."""
        stored_parameters = json.loads(fitted.arrays["parameters"].tobytes())
        return cls(fitted.get_arrays("vectors"), PARAMETERS_LAYOUT.from_stored(Parameters, stored_parameters))

    def to_arrays(self) -> Arrays:
        """Return the arrays to add to a fitted model. The parameters are one of them, as JSON bytes."""
        parameters = np.frombuffer(json.dumps(PARAMETERS_LAYOUT.to_stored(self.parameters)).encode(), dtype=np.uint8)
        return add_prefix("vectors", self.arrays) | {"parameters": parameters}

    def score_entities(self, entities: np.ndarray, step: int) -> np.ndarray:
        """Return the logits of the links by `step` from `entities`, with shape (len(entities), entity_count)."""
        arrays, model, relation = self.arrays, self.parameters.model, self.arrays["relations"][step]
        table, squared_norms = self._get_entity_table(step)
        if model in LAYERED_QUERY_FUNCTIONS:
            queries = LAYERED_QUERY_FUNCTIONS[model](self._layer_state, table[entities], relation)
        else:
            queries = compute_shallow_queries(np, model, table[entities], relation)
        scores = (queries * (2 if model in DISTANCE_MODELS else 1)) @ table.T
        if model in DISTANCE_MODELS:  # the negative squared distance, up to the query's own norm
            scores -= squared_norms
        if "biases" in arrays:
            scores += arrays["biases"]
        if "shifts" in arrays:
            for row, entity in enumerate(entities.tolist()):
                pairs = slice(*arrays["first_pair"][entity : entity + 2])
                partners, shifts = arrays["partners"][pairs], arrays["shifts"][pairs] * (-1) ** step
                scores[row, partners] += (shifts * (2 * (table[partners] - queries[row]) - shifts)).sum(axis=1)
        scores *= self.parameters.scale
        return scores

    def compute_log_probabilities(self, entity: int, step: int, candidates: np.ndarray) -> np.ndarray:
        """Return the log-softmax of the scores of `candidates` (ids or a mask) for a link from `entity` by `step`."""
        return compute_log_softmax(self.score_entities(np.array([entity]), step)[0, candidates])

    def compute_probabilities(self, entity: int, step: int, stored: np.ndarray) -> np.ndarray:
        """Return the softmax over all entities but `entity`, `stored` and those without a vector, which get 0.

        If `entity` has no vector, all get 0.
        """
        probabilities, is_candidate = np.zeros(len(self.has_vector), dtype=np.float32), self.has_vector.copy()
        is_candidate[stored] = is_candidate[entity] = False
        probabilities[is_candidate] = (
            np.exp(self.compute_log_probabilities(entity, step, is_candidate)) * self.has_vector[entity]
        )
        return probabilities

    def compute_cosines(self, entity: int, others: np.ndarray, step: int) -> np.ndarray:
        """Return the cosine between the vector of `entity` and that of each of `others`, as used for `step`."""
        table, squared_norms = self._get_entity_table(step)
        return table[others] @ table[entity] / np.sqrt(np.maximum(squared_norms[others] * squared_norms[entity], 1e-20))

    def _get_entity_table(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the entity vectors and their squared norms. Only the combined architecture varies them by relation."""
        return self._get_relation_table(step // 2 if "mixing" in self.arrays else 0)

    def _build_relation_table(self, relation: int) -> tuple[np.ndarray, np.ndarray]:
        arrays, table = self.arrays, self.arrays["entities"]
        if "mixing" in arrays:
            table = mix_event_vectors(np, table, arrays["from_log"], arrays["is_event"], arrays["mixing"][relation])
        return table, np.einsum("ij,ij->i", table, table)
