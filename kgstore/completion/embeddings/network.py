"""A knowledge graph embedding during training: its torch tables, and the scores that they give.

A *step* is a relation with a direction: `2 * relation` from subject to object, and `2 * relation + 1` backwards. It
leads from a *source* entity to a *target*. An *event* is an entity that occurs in an event log.
"""

import math
import warnings
from typing import Any, override

import numpy as np
import torch
from pykeen.nn import modules
from torch.nn import functional

from kgstore.completion.embeddings.event_models import Neighbourhoods
from kgstore.completion.embeddings.optimizer import Optimizer
from kgstore.completion.embeddings.parameters import Parameters
from kgstore.completion.embeddings.query_vectors import (
    CONVE_IMAGE_HEIGHT,
    DISTANCE_MODELS,
    HITTER_HEAD_COUNT,
    HITTER_LAYER_COUNT,
    compute_shallow_queries,
    mix_event_vectors,
    multiply_complex,
    split_halves,
)
from kgstore.completion.fitted import add_prefix
from kgstore.completion.links.data import LinkData
from kgstore.ml.arrays import Arrays

_INITIAL_STD = 0.03
_TUCKER_RELATION_DIM = 16
_CONVE_CHANNEL_COUNT = 16


class Interaction:
    """An adapter for the PyKEEN module of `parameters.model`, which holds the model's layers and scores single triples.

    It also computes query vectors, with which one matrix product scores many candidates. Each tensor argument has one
    row for each triple. A complex vector is its real parts followed by its imaginary parts.
    """

    def __init__(self, parameters: Parameters, device: torch.device) -> None:
        self._model = parameters.model
        self.module: Any = _create_module(parameters).to(device)  # its attributes depend on the model
        relation_dims = {"rotate": parameters.dim // 2, "tucker": _TUCKER_RELATION_DIM}
        self.relation_dim = relation_dims.get(self._model, parameters.dim)

    def score_triples(self, sources: torch.Tensor, relations: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return PyKEEN's score for each triple of vectors."""
        if self._model == "rotate":
            rotations = torch.polar(torch.ones_like(relations), relations)
            return self.module(_to_complex(sources), rotations, _to_complex(targets))
        if self._model == "complex":
            return self.module(_to_complex(sources), _to_complex(relations), _to_complex(targets))
        return self.module(sources, relations, (targets, 0.0) if self._model == "conve" else targets)

    def compute_queries(self, sources: torch.Tensor, relations: torch.Tensor) -> torch.Tensor:
        """Return the vectors with which the candidate targets are compared."""
        module = self.module
        if self._model == "tucker":
            sources = module.head_dropout(module.head_batch_norm(sources))
            products = (sources[:, :, None] * relations[:, None, :]).flatten(1) @ module.core_tensor.flatten(0, 1)
            return module.head_relation_dropout(module.head_relation_batch_norm(products))
        if self._model == "conve":
            images = torch.cat([sources, relations], dim=1).view(len(sources), 1, 2 * CONVE_IMAGE_HEIGHT, -1)
            return module.hr1d(module.hr2d(images).flatten(1))
        if self._model == "hitter":
            tokens = torch.stack([sources, relations]) + module.position_embeddings[:, None]
            return module.final(module.transformer(tokens).sum(dim=0))
        return compute_shallow_queries(torch, self._model, sources, relations)

    def compute_relation_queries(self, sources: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return the vectors whose dot product with a relation is the triple's score. For DistMult and ComplEx only."""
        if self._model == "distmult":
            return sources * targets
        real, imaginary = split_halves(sources)
        return multiply_complex(torch, (real, -imaginary), split_halves(targets))


class Network:
    """One vector for each entity. This is also EKL's shared architecture, whose event model trains the same vectors."""

    def __init__(self, data: LinkData, parameters: Parameters, optimizer: Optimizer) -> None:
        self.parameters = parameters
        self.interaction = Interaction(parameters, optimizer.device)
        for layer_weights in self.interaction.module.parameters():
            optimizer.add_dense(layer_weights)
        self._uses_distance = parameters.model in DISTANCE_MODELS
        self.event_table = self._entity_table = optimizer.add_table(
            torch.randn(len(data.entities), parameters.dim) * _INITIAL_STD, unit_norm=parameters.model == "transe"
        )
        shape = (len(data.relations) * (1 if self._uses_distance else 2), self.interaction.relation_dim)
        self._relation_table = optimizer.add_table(  # RotatE's relations are angles
            torch.rand(shape) * 2 * math.pi if parameters.model == "rotate" else torch.randn(shape) * _INITIAL_STD
        )
        self.all_steps = optimizer.to_tensor(np.arange(2 * len(data.relations)))
        self._biases = optimizer.add_table(torch.zeros(len(data.entities), 1)) if parameters.model == "conve" else None
        self._is_in_graph = np.bincount(data.triples[:, [0, 2]].ravel(), minlength=len(data.entities)) > 0
        self._is_in_log = (data.event_counts > 0) & (parameters.method != parameters.model)  # if the method reads logs

    def embed_entities(self, entities: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        """Return the vector of each of `entities`, as used with the corresponding one of `steps`."""
        return self._entity_table[entities]

    def embed_steps(self, steps: torch.Tensor) -> torch.Tensor:
        """Return the relation vector of each of `steps`."""
        if self._uses_distance:
            return self._relation_table[steps // 2] * _get_direction_signs(steps)
        return self._relation_table[steps]

    def compute_queries(self, source_vectors: torch.Tensor, step_vectors: torch.Tensor) -> torch.Tensor:
        """Apply dropout to `source_vectors`, and return the query vectors for `score_candidates`."""
        if self.parameters.dropout and self.parameters.model not in ("tucker", "conve"):  # their modules apply it
            source_vectors = functional.dropout(
                source_vectors, self.parameters.dropout, self.interaction.module.training
            )
        return self.interaction.compute_queries(source_vectors, step_vectors)

    def score_candidates(
        self, sources: torch.Tensor, steps: torch.Tensor, queries: torch.Tensor, candidates: torch.Tensor
    ) -> torch.Tensor:
        """Return the scores of the sorted `candidates` for each of `queries`: shape (len(queries), len(candidates)).

        A negative squared distance omits the query's own squared norm, which is equal for all candidates.
        """
        vectors = self.embed_entities(candidates, steps)
        if self._uses_distance:
            return torch.addmm(-vectors.square().sum(dim=1), 2 * queries, vectors.T)
        return self._add_biases(queries @ vectors.T, candidates)

    def score_triples(self, sources: torch.Tensor, steps: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return one score for each source, step and target."""
        source_vectors, target_vectors = self.embed_entities(sources, steps), self.embed_entities(targets, steps)
        scores = self.interaction.score_triples(source_vectors, self.embed_steps(steps), target_vectors)
        return self._add_biases(scores, targets)

    @torch.no_grad()
    def export_arrays(self) -> Arrays:
        """Return the arrays of an `Embedding`. An untrained entity gets zeros in place of its random vector."""
        layer_state = {name: _to_numpy(values) for name, values in self.interaction.module.state_dict().items()}
        is_trained = self._is_in_graph | self._is_in_log
        return {
            "entities": _to_numpy(self._entity_table.values) * is_trained[:, None],
            "trained": is_trained,
            "relations": _to_numpy(self.embed_steps(self.all_steps)),
            **({"biases": _to_numpy(self._biases.values[:, 0])} if self._biases else {}),
            **add_prefix("layers", layer_state),
        }

    def _add_biases(self, scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return scores + self._biases[targets][:, 0] if self._biases else scores


class CombinedNetwork(Network):
    """EKL's combined architecture: the event model has its own vectors, and each relation learns to mix the two."""

    def __init__(self, data: LinkData, parameters: Parameters, optimizer: Optimizer) -> None:
        super().__init__(data, parameters, optimizer)
        self.event_table = optimizer.add_table(torch.randn_like(self._entity_table.values), unit_norm=True)
        self._mixing_table = optimizer.add_table(torch.full((len(data.relations), 2 * parameters.dim), 0.5))
        self._is_event = optimizer.to_tensor(self._is_in_log)

    @override
    def embed_entities(self, entities: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        graph_vectors, log_vectors = self._entity_table[entities], self.event_table[entities]
        mixing_weights = self._mixing_table[steps // 2]
        return mix_event_vectors(torch, graph_vectors, log_vectors, self._is_event[entities], mixing_weights)

    @override
    def score_candidates(
        self, sources: torch.Tensor, steps: torch.Tensor, queries: torch.Tensor, candidates: torch.Tensor
    ) -> torch.Tensor:
        """Apply the mixing weights to the queries, because a candidate's mixed vector differs for each relation."""
        is_event = self._is_event[candidates][:, None]
        graph_vectors, log_vectors = self._entity_table[candidates], self.event_table[candidates] * is_event
        non_event_vectors, graph_vectors = graph_vectors * ~is_event, graph_vectors * is_event
        relations, relation_rows = torch.unique(steps // 2, return_inverse=True)
        mixing = self._mixing_table[relations]
        mixed_queries = torch.cat([queries, queries.repeat(1, 2) * mixing.index_select(0, relation_rows)], dim=1)
        stacked_vectors = torch.cat([non_event_vectors, graph_vectors, log_vectors], dim=1)
        if not self._uses_distance:
            return self._add_biases(mixed_queries @ stacked_vectors.T, candidates)
        graph_weights, log_weights = split_halves(mixing)
        squared_norms = (  # of each candidate's mixed vector, for each relation
            mixing.square() @ torch.cat([graph_vectors, log_vectors], dim=1).square().T
            + non_event_vectors.square().sum(dim=1)
            + 2 * graph_weights * log_weights @ (graph_vectors * log_vectors).T
        )
        return torch.addmm((-squared_norms).index_select(0, relation_rows), 2 * mixed_queries, stacked_vectors.T)

    @override
    def export_arrays(self) -> Arrays:
        arrays = super().export_arrays()
        return arrays | {
            "entities": arrays["entities"] * self._is_in_graph[:, None],
            "from_log": _to_numpy(self.event_table.values) * self._is_in_log[:, None],
            "is_event": self._is_in_log,
            "mixing": _to_numpy(self._mixing_table.values),
        }


class TekeNetwork(Network):
    """TEKE_E: TransE over h + A n(h) and r + B n(h, t), with fixed `neighbourhoods` n and learned A and B."""

    def __init__(
        self, data: LinkData, parameters: Parameters, optimizer: Optimizer, neighbourhoods: Neighbourhoods
    ) -> None:
        super().__init__(data, parameters, optimizer)
        self._neighbourhoods = neighbourhoods
        self._entity_contexts, self._pairs, self._pair_contexts = map(optimizer.to_tensor, neighbourhoods)
        self._entity_projection = optimizer.add_dense(torch.eye(parameters.dim))
        self._pair_projection = optimizer.add_dense(torch.zeros(parameters.dim, parameters.dim))
        self._pair_starts = optimizer.to_tensor(
            neighbourhoods.pairs[:, 0].searchsorted(np.arange(len(data.entities) + 1))
        )

    @override
    def embed_entities(self, entities: torch.Tensor, steps: torch.Tensor) -> torch.Tensor:
        return self._entity_table[entities] + self._entity_contexts[entities] @ self._entity_projection

    @override
    def score_candidates(
        self, sources: torch.Tensor, steps: torch.Tensor, queries: torch.Tensor, candidates: torch.Tensor
    ) -> torch.Tensor:
        """Correct TransE's scores for the few candidates that form a pair with the source."""
        rows, pairs = self._find_pairs(sources)
        partners = self._pairs[pairs, 1]
        columns = torch.searchsorted(candidates, partners).clamp(max=len(candidates) - 1)
        is_candidate = candidates[columns] == partners
        rows, pairs, columns = rows[is_candidate], pairs[is_candidate], columns[is_candidate]
        shifts = self._pair_contexts[pairs] @ self._pair_projection * _get_direction_signs(steps[rows])
        residuals = self.embed_entities(partners[is_candidate], steps) - queries.index_select(0, rows)
        corrections = (shifts * (2 * residuals - shifts)).sum(1)
        scores = super().score_candidates(sources, steps, queries, candidates)
        return scores.index_put_((rows, columns), corrections, accumulate=True)

    @override
    def score_triples(self, sources: torch.Tensor, steps: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        rows, pairs = self._find_pairs(sources)
        is_target = self._pairs[pairs, 1] == targets[rows]
        rows, pairs = rows[is_target], pairs[is_target]
        shifts = self._pair_contexts[pairs] @ self._pair_projection * _get_direction_signs(steps[rows])
        step_vectors = self.embed_steps(steps).index_add(0, rows, shifts)
        return self.interaction.score_triples(
            self.embed_entities(sources, steps), step_vectors, self.embed_entities(targets, steps)
        )

    @override
    def export_arrays(self) -> Arrays:
        arrays, (entity_contexts, pairs, pair_contexts) = super().export_arrays(), self._neighbourhoods
        graph_vectors = arrays["entities"] * self._is_in_graph[:, None]
        return arrays | {
            "entities": graph_vectors + entity_contexts @ _to_numpy(self._entity_projection),
            "first_pair": _to_numpy(self._pair_starts),
            "partners": pairs[:, 1],
            "shifts": pair_contexts @ _to_numpy(self._pair_projection),
        }

    def _find_pairs(self, sources: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return, for each pair that starts with one of `sources`, the index into `sources` and the pair's index."""
        starts = self._pair_starts[sources]
        counts = self._pair_starts[sources + 1] - starts
        rows = torch.repeat_interleave(counts)
        return rows, torch.arange(len(rows), device=rows.device) + (starts + counts - counts.cumsum(0))[rows]


def _create_module(parameters: Parameters) -> torch.nn.Module:
    dim, dropout = parameters.dim, parameters.dropout
    match parameters.model:
        case "transe":  # Bordes et al. 2013
            return modules.TransEInteraction(p=2, power_norm=True)
        case "distmult":  # Yang et al. 2015
            return modules.DistMultInteraction()
        case "complex":  # Trouillon et al. 2016
            return modules.ComplExInteraction()
        case "rotate":  # Sun et al. 2019
            return modules.RotatEInteraction()
        case "tucker":  # Balažević et al. 2019
            return modules.TuckERInteraction(dim, _TUCKER_RELATION_DIM, dropout, 0.0, dropout)
        case "conve":  # Dettmers et al. 2018
            return modules.ConvEInteraction(
                input_channels=1,
                output_channels=_CONVE_CHANNEL_COUNT,
                embedding_height=CONVE_IMAGE_HEIGHT,
                input_dropout=dropout,
                feature_map_dropout=dropout,
                output_dropout=dropout,
                embedding_dim=dim,
            )
        case _:  # HittER's entity transformer, without its context transformer (Chen et al. 2021)
            with warnings.catch_warnings(action="ignore"):  # torch warns of a fast path that two tokens do not need
                return modules.TransformerInteraction(dim, HITTER_LAYER_COUNT, HITTER_HEAD_COUNT, 0.0, 2 * dim)


def _to_complex(vectors: torch.Tensor) -> torch.Tensor:
    return torch.complex(*split_halves(vectors))


def _get_direction_signs(steps: torch.Tensor) -> torch.Tensor:
    """Return a column with 1 for each forward step and -1 for each backward one."""
    return (1 - 2 * (steps % 2))[:, None]


def _to_numpy(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy().copy()
