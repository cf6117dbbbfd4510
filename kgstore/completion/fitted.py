"""The storage format of a fitted model: NumPy arrays and JSON.

A model is never pickled, so it is safe to open one from an untrusted store, and its arrays can be memory-mapped.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from kgstore.ml.arrays import Arrays, as_read_only
from kgstore.runtime.record_layout import RecordLayout

type JsonObject = dict[str, Any]

_JSON_FILE = "fitted.json"
_JSON_LAYOUT = RecordLayout(meta="meta", calibrated="calibrated", quality="quality")


@dataclass
class Fitted:
    """Everything that a method learned. Each of `arrays` is stored as NAME.npy, and the other fields as JSON."""

    arrays: Arrays
    meta: JsonObject = field(default_factory=dict)
    calibrated: bool = False  # whether there was enough data to calibrate the confidences
    quality: JsonObject = field(default_factory=dict)  # metrics on held-out facts; see `Calibration.quality`

    def __post_init__(self) -> None:
        # Read-only like the memory-mapped arrays of a stored model, so that numba compiles each kernel only once.
        self.arrays = {name: as_read_only(array) for name, array in self.arrays.items()}

    def get_arrays(self, prefix: str) -> Arrays:
        """Return the arrays named PREFIX.NAME, by NAME. This is the inverse of `add_prefix`."""
        start = prefix + "."
        return {name.removeprefix(start): array for name, array in self.arrays.items() if name.startswith(start)}

    def save(self, directory: Path) -> None:
        """Write the model into the existing `directory`."""
        for name, array in self.arrays.items():
            np.save(directory / f"{name}.npy", array, allow_pickle=False)
        (directory / _JSON_FILE).write_text(json.dumps(_JSON_LAYOUT.to_stored(self)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Open the model that `save` wrote into `directory`, with its arrays memory-mapped."""
        arrays = {path.stem: np.load(path, mmap_mode="r", allow_pickle=False) for path in directory.glob("*.npy")}
        return _JSON_LAYOUT.from_stored(partial(cls, arrays), json.loads((directory / _JSON_FILE).read_bytes()))


def add_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Rename each of `arrays` to PREFIX.NAME, so that several components can share one `Fitted`."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}
