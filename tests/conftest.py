from importlib.resources import files
from pathlib import Path

import pytest

from kgstore import KGStore
from support.commands import run_kgstore
from support.requirements import skip_or_fail
from support.tree import ROOT

SHARED_DATA = ROOT.parent / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real benchmark data beside the checkout."""
    if not SHARED_DATA.is_dir():
        skip_or_fail("the benchmark data is missing: put it in ../shared/data (docs/figures.md lists its sources)")
    return SHARED_DATA


@pytest.fixture(scope="session")
def sample_data():
    """The directory of the packaged sample data."""
    return Path(str(files("kgstore") / "data")).resolve()


@pytest.fixture(scope="session")
def completed_models(tmp_path_factory, sample_data):
    """The sample models, completed by the default method. Read only: a test that writes uses `writable_models`."""
    store = KGStore(tmp_path_factory.mktemp("models") / "store")
    store.load(sample_data / "models")
    store.complete("activity")
    return store


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    """The store that `kgstore demo` builds: all sample data, with every task completed. Read only."""
    store = KGStore(tmp_path_factory.mktemp("demo") / "store")
    run_kgstore("demo", "--no-serve", store=store)
    return store


@pytest.fixture
def writable_models(completed_models, tmp_path):
    """A private copy of `completed_models`."""
    return KGStore(tmp_path / "own-store").restore(completed_models.path)


@pytest.fixture
def store(tmp_path):
    """A store that does not exist yet."""
    return KGStore(tmp_path / "store")


@pytest.fixture(autouse=True)
def _unset_store_variable(monkeypatch):
    monkeypatch.delenv("KGSTORE_STORE", raising=False)
