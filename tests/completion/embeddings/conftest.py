"""The data sets of the embedding tests."""

import numpy as np
import pytest

from kgstore import KGStore
from kgstore.completion.embeddings.runtime import require_libraries
from kgstore.completion.links.data import LinkData

require_libraries("torch", "pykeen")


@pytest.fixture(scope="session")
def alarm_data():
    """Six machines with eight alarms each. Alarm 7 of each machine has no triple, and occurs only in the log."""
    random = np.random.default_rng(0)
    triples = [
        (f"x:alarm{machine}{alarm}", "x:source", f"x:machine{machine}") for machine in range(6) for alarm in range(7)
    ]
    triples += [(f"x:machine{machine}", "x:feeds", f"x:machine{machine + 1}") for machine in range(5)]
    triples += [("x:alarm00", "x:causes", "x:alarm01"), ("x:alarm10", "x:causes", "x:alarm11")]
    cases = [[f"x:alarm{case % 6}{alarm}" for alarm in random.integers(8, size=12)] for case in range(120)]
    return LinkData.from_triples(triples, cases)


@pytest.fixture(scope="session")
def factory_store(tmp_path_factory, sample_data):
    """The sample factory, completed by an embedding. Read only: a test that writes uses `factory_store_copy`."""
    store = KGStore(tmp_path_factory.mktemp("factory") / "store")
    store.load(sample_data / "factory")
    store.complete("link", method="ekl-full", param=["epochs=25", "dim=32"])
    return store


@pytest.fixture
def factory_store_copy(factory_store, tmp_path):
    """A private copy of `factory_store`."""
    return KGStore(tmp_path / "store-copy").restore(factory_store.path)
