import pytest

from kgstore import KGStore
from support.server import create_tiny_store, start_server


@pytest.fixture(scope="session")
def server(completed_models):
    """A read-only server with default settings, for the completed sample models."""
    with start_server(completed_models) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def shared_writable_server(tmp_path_factory):
    store = create_tiny_store(KGStore(tmp_path_factory.mktemp("writable") / "store"))
    with start_server(store, "--write") as server:
        server.store = store
        yield server


@pytest.fixture
def writable_server(shared_writable_server):
    """A server that accepts writes, with an emptied store."""
    assert shared_writable_server.update("DROP ALL").status_code == 204
    return shared_writable_server
