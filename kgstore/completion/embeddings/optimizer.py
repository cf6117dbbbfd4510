"""The trainable weights of an embedding, and their optimiser.

A step updates only the table rows that its batch used, so its cost does not grow with the number of entities.
"""

import numpy as np
import torch


class EmbeddingTable:
    """A matrix with one vector in each row, trained by row-wise AdaGrad. With `unit_norm`, each row has L2 norm 1."""

    def __init__(self, values: torch.Tensor, unit_norm: bool = False) -> None:
        self.values = torch.nn.functional.normalize(values) if unit_norm else values
        self._unit_norm = unit_norm
        self._accumulators = values.new_full((len(values),), 1e-12)  # the summed mean squared gradient of each row
        self._lookups: list[tuple[torch.Tensor, torch.Tensor]] = []  # the indices and the rows since the last update

    def __getitem__(self, indices: torch.Tensor) -> torch.Tensor:
        """Return a copy of the rows `indices`, whose gradient `apply_gradients` reads."""
        flat_indices = indices.reshape(-1)
        rows = self.values.index_select(0, flat_indices).requires_grad_()
        self._lookups.append((flat_indices, rows))
        return rows.view(*indices.shape, self.values.shape[1])

    def apply_gradients(self, learning_rate: float) -> None:
        """Update the rows that were looked up. Call it after `backward`."""
        lookups = [(indices, rows.grad) for indices, rows in self._lookups if rows.grad is not None]
        self._lookups.clear()
        if not lookups:
            return
        row_ids, inverse = torch.unique(torch.cat([indices for indices, _ in lookups]), return_inverse=True)
        gradients = self.values.new_zeros(len(row_ids), self.values.shape[1])
        gradients.index_add_(0, inverse, torch.cat([gradient for _, gradient in lookups]))
        accumulators = self._accumulators.index_select(0, row_ids) + gradients.square().mean(dim=1)
        self._accumulators.index_copy_(0, row_ids, accumulators)
        rows = self.values.index_select(0, row_ids).addcmul_(gradients, accumulators.rsqrt()[:, None] * -learning_rate)
        self.values.index_copy_(0, row_ids, torch.nn.functional.normalize(rows) if self._unit_norm else rows)


class Optimizer:
    """All weights of one training run, on `device`: tables (trained by AdaGrad) and dense tensors (by Adam)."""

    def __init__(self, device: torch.device, learning_rate: float, layer_learning_rate: float) -> None:
        self.device, self._learning_rate = device, learning_rate
        self._tables: list[EmbeddingTable] = []
        self._adam = torch.optim.Adam([{"params": []}], layer_learning_rate)

    def add_table(self, values: torch.Tensor, unit_norm: bool = False) -> EmbeddingTable:
        """Create a trainable table that starts from `values`."""
        self._tables.append(EmbeddingTable(values.to(self.device), unit_norm))
        return self._tables[-1]

    def add_dense(self, values: torch.Tensor) -> torch.Tensor:
        """Make `values` a trainable tensor on the device."""
        values = values.to(self.device).requires_grad_()
        self._adam.param_groups[0]["params"].append(values)
        return values

    def to_tensor(self, array: np.ndarray) -> torch.Tensor:
        """Copy `array` to the device, as a tensor that is not trained."""
        return torch.tensor(array, device=self.device)

    def update_weights(self, loss: torch.Tensor) -> None:
        """Backpropagate `loss`, and take one step for all weights."""
        loss.backward()
        for table in self._tables:
            table.apply_gradients(self._learning_rate)
        if self._adam.param_groups[0]["params"]:
            self._adam.step()
            self._adam.zero_grad()
