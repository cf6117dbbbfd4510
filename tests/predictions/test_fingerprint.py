"""The fingerprint of training data."""

import hashlib
from dataclasses import make_dataclass
from http import HTTPMethod

import numpy as np
import pytest

from kgstore.completion.spec import PredictionContext
from kgstore.predictions.training import compute_fingerprint


def test_fingerprint_of_plain_values_matches_stored_format():
    values = [["é", 1, 2.5], (None, True), b"\x00"]
    assert compute_fingerprint(values) == hashlib.sha256("['é', 1, 2.5](None, True)b'\\x00'".encode()).hexdigest()


@pytest.mark.parametrize(
    "value",
    [make_dataclass("Point", ["x"])(1), PredictionContext(1, 2, 3, 4), HTTPMethod.GET, np.float64(1), {"a": 1}, {1}],
    ids=lambda value: type(value).__name__,
)
def test_other_types_are_rejected_at_any_depth(value):
    for values in ([value], ["a", [(1, value)]]):
        with pytest.raises(TypeError, match=f"got {type(value).__name__}"):
            compute_fingerprint(values)
