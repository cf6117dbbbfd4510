"""On a real file system that fills up, a write fails with one message, and leaves everything as it was."""

import pytest

from kgstore import KGStore
from kgstore.errors import DiskFullError
from support.commands import export_quads, run_kgstore
from support.server import start_server

PAGE_BYTES = 4096
COUNT_MODELS_QUERY = "SELECT (COUNT(*) AS ?models) { ?model a kg:ProcessModel }"


@pytest.fixture
def disk_store(disk, source_store):
    return KGStore(disk.path / "store").restore(source_store.path)


@pytest.fixture(scope="module")
def source_store(tmp_path_factory, sample_data):
    store = KGStore(tmp_path_factory.mktemp("origin") / "store")
    store.load(sample_data / "models" / "purchasing")
    store.complete("activity", method="rules", top=2)
    return store


@pytest.mark.parametrize("action", ["create", "load", "complete", "reject", "purge", "backup", "restore"])
def test_write_fails_cleanly_until_disk_has_space(action, disk, disk_store, sample_data, source_store):
    run_write = {
        "create": lambda: KGStore(disk.path / "new").load(sample_data / "tickets"),
        "load": lambda: disk_store.load(sample_data / "recordings"),
        "complete": lambda: disk_store.complete("activity", top=5),
        "reject": lambda: disk_store.reject(disk_store.review()[0]["prediction"]),
        "purge": lambda: disk_store.remove("purchasing/purchasing-italy.bpmn", purge=True),
        "backup": lambda: disk_store.backup(disk.path / "backup"),
        "restore": lambda: disk_store.restore(source_store.path),
    }[action]
    old_files, old_quads, failure_count = disk.read_files(), export_quads(disk_store, predictions=True), 0
    for free_bytes in (0, *(PAGE_BYTES * round(2.4**step) for step in range(11))):
        disk.limit_free_space(free_bytes)
        try:
            run_write()
            break
        except DiskFullError as error:
            assert "The disk is full" in str(error)
            assert disk.read_files() == old_files and disk.free_bytes == free_bytes
        failure_count += 1
    else:
        pytest.fail("the write never succeeded")
    assert failure_count > 3 and disk.read_files() != old_files
    disk.delete_filler()
    if action in ("load", "complete"):
        disk_store.rollback()
    if action in ("create", "load", "complete", "backup", "restore"):
        assert export_quads(disk_store, predictions=True) == old_quads


def test_cli_reports_full_disk_and_still_reads(disk, disk_store, sample_data):
    disk.limit_free_space(0)
    message = run_kgstore("load", sample_data / "orders", store=disk_store, expect_success=False).stderr
    assert (
        message
        == f"Error: The disk is full, so nothing was written to {disk_store.path}. Free some space, and try again.\n"
    )
    assert run_kgstore("query", COUNT_MODELS_QUERY, "--format", "csv", store=disk_store).stdout.split() == [
        "models",
        "12",
    ]


def test_server_returns_507_and_recovers(disk, disk_store):
    update, old_files = "INSERT DATA { <urn:x:new> a kg:ProcessModel }", disk.read_files()
    disk.limit_free_space(0)
    with start_server(disk_store, "--write") as server:
        for free_bytes in (0, 8 * PAGE_BYTES, 40 * PAGE_BYTES):
            disk.limit_free_space(free_bytes)
            response = server.update(update)
            assert response.status_code == 507 and "The disk is full" in response.text
            assert disk.read_files() == old_files and server.select(COUNT_MODELS_QUERY) == [{"models": "12"}]
        disk.delete_filler()
        assert server.update(update).status_code == 204
        assert server.select(COUNT_MODELS_QUERY) == [{"models": "13"}]
