"""An unusable cluster causes a one-line error, and leaves the store unchanged."""

import socket
import sys

import pytest
from click.testing import CliRunner

from kgstore import KGStore
from kgstore.cli import cli
from kgstore.errors import ClusterError
from kgstore.readers.event_logs import xes_chunks
from kgstore.runtime.cluster import client
from support.cluster import start_cluster
from support.commands import run_kgstore
from support.files import build_xes, build_xes_event, write_file
from support.server import create_tiny_store, find_free_port


@pytest.fixture(autouse=True)
def _zero_worker_timeouts(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WORKER_TIMEOUT", 0)
    monkeypatch.setattr(client, "_WORKER_RESTART_TIMEOUT", 0)


@pytest.fixture
def get_load_error(store, tmp_path, monkeypatch):
    """A function that loads a log on the cluster at an address, and returns the message of the expected error."""
    monkeypatch.setattr(xes_chunks, "CHUNK_BYTES", 500)
    log = write_file(tmp_path / "log.xes", build_xes(*((number, build_xes_event("Pay")) for number in range(50))))
    initial_history = create_tiny_store(store).history()

    def load_log(address):
        with pytest.raises(ClusterError) as error:
            KGStore(store.path, cluster=address).load(log)
        assert store.history() == initial_history and "\n" not in str(error.value)
        return str(error.value)

    return load_log


@pytest.fixture
def cluster(tmp_path):
    with start_cluster(client_directory=tmp_path) as cluster:
        yield cluster


def test_missing_dask_is_reported(get_load_error, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install distributed" in get_load_error(f"127.0.0.1:{find_free_port()}")


@pytest.mark.parametrize(
    "arguments",
    [
        ["load", "-"],
        ["train"],
        ["complete"],
        ["evaluate", "activity"],
        ["predict", "activity", __file__],
        ["triage", "x"],
    ],
)
def test_command_rejects_a_malformed_address(completed_models, arguments):
    result = CliRunner().invoke(cli, [*arguments, "--cluster", "no address", "--store", str(completed_models.path)])
    assert "such as tcp://host:8786" in str(result.exception)


def test_unreachable_scheduler_creates_no_store(store, sample_data):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    result = run_kgstore("load", sample_data / "models", "--cluster", address, store=store, expect_success=False)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"Error: Cannot reach a Dask scheduler at {address}")
    assert not store.path.exists()


def test_open_port_without_a_scheduler_times_out(get_load_error, monkeypatch):
    monkeypatch.setattr(client, "_CONNECT_TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Cannot reach a Dask scheduler" in get_load_error(f"127.0.0.1:{listener.getsockname()[1]}")


def test_missing_incompatible_and_lost_workers_are_reported(cluster, get_load_error):
    assert "has no workers" in get_load_error(cluster.address)

    packages = cluster.packages_without_kgstore
    cluster.ensure_workers(1, package_directory=packages)
    assert "has no kgstore" in get_load_error(cluster.address)
    write_file(packages / "kgstore-0.0.1.dist-info" / "METADATA", "Name: kgstore\nVersion: 0.0.1\n")
    assert "has kgstore 0.0.1" in get_load_error(cluster.address)
    cluster.workers[0].process.kill()
    cluster.workers[0].process.wait()

    cluster.ensure_workers(1)
    with cluster.workers[0].kill_during_second_job():
        assert "has lost all of its workers" in get_load_error(cluster.address)

    cluster.ensure_workers(1)
    with cluster.workers[0].kill_during_second_job(cluster.scheduler):
        assert "was lost" in get_load_error(cluster.address)
