"""Stores that hold the sample factory."""

import pytest

from kgstore import KGStore


@pytest.fixture(scope="session")
def factory_store(tmp_path_factory, sample_data):
    """Return the sample factory, completed by the default method. Tests must not write to it."""
    store = KGStore(tmp_path_factory.mktemp("factory") / "store")
    store.load(sample_data / "factory")
    store.complete("link")
    return store


@pytest.fixture
def writable_factory_store(factory_store, tmp_path):
    """Return a private copy of `factory_store`."""
    return KGStore(tmp_path / "writable-factory").restore(factory_store.path)
