"""Converting a format-1 store is atomic, and a store that cannot be converted stays readable and unchanged."""

import fcntl
import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kgstore import KGStore, StoreError
from kgstore.errors import DiskFullError
from kgstore.store import StoreDirectory, label_index, statistics
from kgstore.store.migrations import format_1
from support.commands import export_quads
from support.files import find_marker_locations
from support.formats import RETRAINED_TASKS, extract_archive, get_stale_tasks, predict_top_answers
from support.server import start_server

# Opens the store argv[1], prints each change to the file system, and kills itself before the one numbered argv[2].
OPEN_STORE_SCRIPT = """
import itertools, os, pathlib, signal, sys
from kgstore.store import StoreDirectory

step_numbers = itertools.count()

def audit(event, arguments):
    is_write = event == "open" and arguments[2] & os.O_WRONLY
    if is_write or event in ("os.link", "os.mkdir", "os.rename", "os.remove", "os.rmdir"):
        if next(step_numbers) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        print(event, arguments[0])

sys.dont_write_bytecode = True
sys.addaudithook(audit)
StoreDirectory(pathlib.Path(sys.argv[1]))
"""
NEVER = -1


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The path of the unopened format-1 store, and its expected content."""
    store, expectations = extract_archive(1, tmp_path_factory.mktemp("format-1"))
    return store.path, expectations


@pytest.fixture
def expected(original):
    return original[1]


@pytest.fixture
def copy_old_store(original):
    def copy_to(path):
        subprocess.run(["cp", "-a", original[0], path], check=True)  # keeps the hard links between generations
        return KGStore(path)

    return copy_to


def start_open_process(store, fatal_step=NEVER):
    command = [sys.executable, "-c", OPEN_STORE_SCRIPT, store.path, str(fatal_step)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_files(store):
    return {path.relative_to(store.path): path.read_bytes() for path in store.path.rglob("*") if path.is_file()}


def read_format(store):
    return json.loads((store.path / "kgstore.json").read_bytes())["format"]


def assert_readable(store, expected):
    assert export_quads(store, predictions=True) == set(expected["all"])
    assert store.history() == expected["history"]
    assert get_stale_tasks(store) == RETRAINED_TASKS[1]
    with store.directory.open_snapshot() as snapshot:
        assert statistics.get_triple_count(snapshot) == len(expected["facts"])
        assert label_index.search_labels(label_index.open_label_segments(snapshot), "check stock")


def test_migration_converts_every_generation(copy_old_store, expected, tmp_path):
    store = copy_old_store(tmp_path / "store")
    assert_readable(store, expected)
    assert read_format(store) == 2
    contents = {frozenset(path.name for path in directory.iterdir()) for directory in store.path.glob("generations/*")}
    assert contents == {frozenset({"manifest.json", "graph", "ledger.sqlite", "artifacts"})}
    assert store.directory.read_history()[-1].uncompacted_quad_count == 12044
    assert store.rollback() == expected["history"][-2]["id"]
    store.rollback(expected["history"][0]["id"])
    assert store.info()["tasks"] == [] and store.info()["counts"]["tickets"] == expected["counts"]["tickets"]


def test_killed_migration_leaves_old_store_intact_and_is_repeated(copy_old_store, tmp_path):
    reference = copy_old_store(tmp_path / "reference")
    old_files = read_files(reference)
    steps = start_open_process(reference).communicate()[0].splitlines()
    new_files = read_files(reference)
    # Thousands of steps differ only in the generation or the artifact. Take the first and the last of each kind.
    numbers_by_kind = {}
    for number, step in enumerate(steps):
        name = re.search(r"(kgstore|manifest|generation|card)\.json|$", step)[0]
        numbers_by_kind.setdefault((step.split()[0], name), []).append(number)
    fatal_steps = {numbers[index] for numbers in numbers_by_kind.values() for index in (0, -1)}

    formats_after_kill = set()
    for fatal_step in sorted(fatal_steps):
        store = copy_old_store(tmp_path / "killed")
        process = start_open_process(store, fatal_step)
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        formats_after_kill.add(read_format(store))
        assert read_format(store) == 2 or read_files(store).items() >= old_files.items(), steps[fatal_step]
        directory = StoreDirectory(store.path)
        assert read_files(store).items() >= new_files.items(), steps[fatal_step]
        with directory.open_transaction("test") as transaction:  # any write deletes the remaining old files
            transaction.abandon()
        assert read_files(store) == new_files, steps[fatal_step]
        shutil.rmtree(store.path)
    assert formats_after_kill == {1, 2}


def test_purge_after_killed_migration_leaves_no_copy(copy_old_store, tmp_path):
    store = copy_old_store(tmp_path / "store")
    start_open_process(store, fatal_step=400).communicate()
    assert read_format(store) == 1 and list(store.path.glob("generations/*/artifacts"))
    assert find_marker_locations(store, "Grüße")
    store.remove("notes.trig", purge=True)
    assert find_marker_locations(store, "Grüße") == []
    assert len(list(store.path.glob("generations/*"))) == 1
    assert {path.name for path in store.path.iterdir()} == {"kgstore.json", "CURRENT", "write.lock", "generations"}


def test_concurrent_openers_migrate_once(copy_old_store, expected, tmp_path):
    store = copy_old_store(tmp_path / "store")
    processes = [start_open_process(store) for _ in range(4)]
    with ThreadPoolExecutor(len(processes)) as pool:
        outputs = list(pool.map(lambda process: process.communicate()[0], processes))
    assert [process.returncode for process in processes] == [0] * 4
    assert sum("os.link" in output for output in outputs) == 1
    assert_readable(store, expected)


def test_full_disk_leaves_old_store_unchanged_and_readable(copy_old_store, expected, disk):
    store = copy_old_store(disk.path / "store")
    old_files = disk.read_files()
    for free_bytes in (0, 4096, 16 * 4096):
        disk.limit_free_space(free_bytes)
        assert_readable(store, expected)
        with pytest.raises(DiskFullError):
            store.remove("notes.trig")
        assert disk.read_files() == old_files
    disk.delete_filler()
    assert_readable(store, expected)
    assert read_format(store) == 2


def test_read_only_replica_is_served_without_migration(copy_old_store, expected, disk):
    replica = copy_old_store(disk.path / "replica")
    disk.remount_read_only()
    assert_readable(replica, expected)
    assert predict_top_answers(replica, ["template"])["template"][0] == expected["answers"]["template"][0]
    with start_server(replica) as server:
        rows = server.select("SELECT (COUNT(*) AS ?n) { ?ticket a kg:Ticket }")
        assert rows == [{"n": str(expected["counts"]["tickets"])}]
        assert server.get("/tickets").status_code == 200
    assert read_format(replica) == 1


@pytest.mark.parametrize("is_read_only", [False, True])
def test_restore_does_not_change_old_backup(is_read_only, copy_old_store, expected, disk, store):
    backup = copy_old_store(disk.path / "backup")
    if is_read_only:
        subprocess.run(["chmod", "-R", "a-w", backup.path], check=True)
        disk.remount_read_only()
    old_files = disk.read_files()
    for history_length in (1, 2):  # into a new store, and then into an existing one
        store.restore(backup.path)
        assert export_quads(store, predictions=True) == set(expected["all"])
        assert read_format(store) == 2 and len(store.history()) == history_length
        assert get_stale_tasks(store) == RETRAINED_TASKS[1]
    assert all(path.stat().st_mode & 0o200 for path in store.path.rglob("*"))
    assert disk.read_files() == old_files


def test_migration_waits_until_older_version_closes_store(copy_old_store, expected, tmp_path):
    store = copy_old_store(tmp_path / "store")
    old_files = read_files(store)
    with max(store.path.glob("generations/*/generation.json")).open("rb") as manifest:
        fcntl.flock(manifest, fcntl.LOCK_SH)  # as a reader of format 1 does
        assert_readable(store, expected)
        with pytest.raises(StoreError, match="older version of kgstore has it open"):
            store.remove("notes.trig")
        assert read_files(store) == old_files
        snapshot = store.directory.open_snapshot()
    with snapshot:
        store.remove("notes.trig")
        assert read_format(store) == 2
        assert statistics.get_triple_count(snapshot) == len(expected["facts"])  # its old files are still there
    store.remove("orders")
    assert not list(store.path.glob("generations/*/files"))


def test_model_tables_rename_arrays_and_keys_of_matching_models_only(tmp_path, monkeypatch):
    tables = tmp_path / "format_1_models"
    tables.mkdir()
    (tables / "example.toml").write_text("""
        [[models]]
        tasks = ["example"]
        methods = ["*"]
        arrays = { "peers" = "neighbours" }
        [[models]]
        tasks = ["example"]
        methods = ["ranker"]
        arrays = { "peers.admirer" = "neighbours.user_ids" }
        meta = { "blend" = "stacker", "blend.*.own" = "rows" }
    """)
    monkeypatch.setattr(format_1, "files", lambda _: tmp_path)
    fitted = {"meta": {"blend": [{"own": 1}], "own": 2}, "quality": {"blend": 3}}
    for model in ("example/ranker", "example/rules", "plugin/ranker"):
        (directory := tmp_path / "files" / "models" / model).mkdir(parents=True)
        (directory / "fitted.json").write_text(json.dumps(fitted))
        for name in ("peers.admirer", "peers_2"):
            (directory / f"{name}.npy").touch()

    artifacts = dict(format_1.convert_artifacts(tmp_path))

    assert {str(path.relative_to("models")) for path in artifacts if path.name.startswith(("neigh", "peers."))} == {
        "example/ranker/neighbours.user_ids.npy",
        "example/rules/neighbours.admirer.npy",
        "plugin/ranker/peers.admirer.npy",
    }
    assert Path("models/example/ranker/peers_2.npy") in artifacts
    converted = json.loads(artifacts[Path("models/example/ranker/fitted.json")])
    assert converted == {"meta": {"stacker": [{"rows": 1}], "own": 2}, "quality": {"blend": 3}}
    assert artifacts[Path("models/plugin/ranker/fitted.json")] == tmp_path / "files/models/plugin/ranker/fitted.json"
