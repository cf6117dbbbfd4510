"""A destructive command removes only what it names, and whatever can enter the store can be erased from it."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from click.testing import CliRunner

from kgstore import InputError, KgstoreError
from kgstore.cli import cli
from kgstore.facts.change import change_facts
from kgstore.store import StoreDirectory, directory
from support.commands import export_quads
from support.files import build_xes, build_xes_event, find_marker_locations, get_stored_tickets, write_file
from support.server import wait_until
from support.updates import apply_update

MARKER = "Zyxquorblat"
TICKET_CSV = f"id,summary,status,created\nT-1,{MARKER},Done,2020-01-01\nT-2,No VPN,Open,2020-01-01\n"
OCEL = {
    "objectTypes": [],
    "eventTypes": [],
    "objects": [{"id": MARKER, "type": MARKER}],
    "events": [
        {
            "id": MARKER,
            "type": MARKER,
            "time": "2020-01-01T10:00:00Z",
            "relationships": [{"objectId": MARKER, "qualifier": MARKER}],
        }
    ],
}
FILES = {
    "tickets.csv": f"id,summary,template,reporter {MARKER} address\n{MARKER},{MARKER},{MARKER},{MARKER}\n",
    "templates.csv": f"template,text\n{MARKER},{MARKER}\n",
    "log.csv": f"case,activity,connector,resource\n{MARKER},{MARKER},{MARKER},{MARKER}\n",
    "log.xes": build_xes((MARKER, build_xes_event(MARKER))),
    "log.jsonocel": json.dumps(OCEL),
    "model.bpmn": '<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL"><process>'
    f'<task id="{MARKER}" name="{MARKER}"/></process></definitions>',
    "triples.tsv": f"{MARKER}\t{MARKER}\t{MARKER}\n",
    "graphs.trig": f'<urn:{MARKER}> {{ [] <urn:{MARKER}> ("{MARKER}"@ar--rtl "\\u0000"^^<urn:{MARKER}> 01) }}',
}


@pytest.fixture
def desk_store(store, tmp_path):
    store.load(write_file(tmp_path / "desk.csv", TICKET_CSV), name="desk")
    return store


@pytest.mark.parametrize("file_name", FILES)
def test_every_kind_of_file_can_be_erased(file_name, store, tmp_path):
    store.load(write_file(tmp_path / f"{MARKER}-{file_name}", FILES[file_name]))
    apply_update(store, f'INSERT {{ ?s <urn:note> "{MARKER}" }} WHERE {{ ?s a ?class ; kg:collection ?name }}')
    store.remove(f"{MARKER}-{file_name}", purge=True)
    assert (export_quads(store), find_marker_locations(store, MARKER)) == (set(), [])


@pytest.mark.parametrize(
    ("insertion", "deletion", "names"),
    [
        (f'INSERT DATA {{ <urn:a> <urn:p> [ <urn:q> "{MARKER}" ] }}', None, ["urn:a"]),
        (f"INSERT DATA {{ GRAPH <urn:{MARKER}> {{ [] <urn:p> 1 }} }}", "DROP NAMED", []),
        (f"INSERT DATA {{ <mailto:{MARKER}@example.org> <urn:p> 1 }}", None, [f"mailto:{MARKER}@example.org"]),
        (f"CREATE GRAPH <urn:{MARKER}>", f"DROP GRAPH <urn:{MARKER}>", []),
        (f'INSERT DATA {{ [] <urn:p> "{MARKER}" }}', "DELETE WHERE { ?s <urn:p> ?o }", []),
    ],
)
def test_every_kind_of_insertion_can_be_erased(insertion, deletion, names, store, tmp_path):
    store.load(write_file(tmp_path / "other.nt", "<urn:x> <urn:y> <urn:z> ."))
    old_quads = export_quads(store)
    for update in filter(None, (insertion, deletion)):
        apply_update(store, update)
    store.remove(*names, purge=True)
    assert (export_quads(store), find_marker_locations(store, MARKER)) == (old_quads, [])


def test_purge_erases_loaded_value_that_an_update_deleted(desk_store):
    apply_update(desk_store, f'DELETE WHERE {{ ?ticket rdfs:label "{MARKER}" }}')
    desk_store.remove(purge=True)
    assert find_marker_locations(desk_store, MARKER) == []


@pytest.mark.parametrize("options", [{"mask": True}, {"pseudonymise": "id"}])
def test_purged_ticket_stays_out_when_an_option_changes_its_id(options, store, tmp_path):
    store.load(file := write_file(tmp_path / "desk.csv", "id,summary\nCall 0451234567,Jam\nT-2,No VPN\n"))
    store.remove("Call 0451234567", purge=True)
    store.load(file, **options)
    assert [ticket.summary for ticket in get_stored_tickets(store).values()] == ["No VPN"]


def test_older_than_keeps_open_tickets(desk_store):
    removal = desk_store.remove("desk", older_than="90d", purge=True)
    assert (removal.still_open, list(get_stored_tickets(desk_store))) == (1, ["T-2"])


@pytest.mark.parametrize(
    "arguments",
    [
        ["remove", "desk/"],
        ["remove", "/T-1"],
        ["remove", "desk", "--store", ""],
        ["--store=", "rollback"],
        ["restore", ""],
        ["load", "--sync", ""],
    ],
)
def test_command_refuses_unset_shell_variable(arguments, desk_store, monkeypatch):
    old_history = desk_store.history()
    monkeypatch.chdir(desk_store.path)
    with pytest.raises((click.ClickException, InputError), match=r"is empty|one side of a slash"):
        CliRunner(env={"KGSTORE_STORE": str(desk_store.path)}).invoke(
            cli, arguments, standalone_mode=False, catch_exceptions=False
        )
    assert desk_store.history() == old_history


@pytest.mark.parametrize(
    ("method", "argument"),
    [("remove", None), ("remove", []), ("rollback", ""), ("rollback", False), ("restore", ""), ("load", "")],
)
def test_method_refuses_unreadable_argument(method, argument, desk_store):
    with pytest.raises(InputError, match="must"):
        getattr(desk_store, method)(argument)


@pytest.mark.skipif(sys.platform != "linux", reason="requires file names that are not UTF-8")
def test_remove_takes_latin_1_file_name(store, tmp_path):
    name = os.fsdecode("büro.csv".encode("latin-1"))
    store.load(write_file(tmp_path / name, TICKET_CSV))
    assert store.remove(name).counts == {"tickets": 2}


def test_rollback_selects_its_target_under_the_lock(desk_store, caplog):
    with ThreadPoolExecutor() as executor:
        with change_facts(desk_store.directory, "load", "running") as change:
            change.force_publish()
            rollback = executor.submit(desk_store.rollback)
            wait_until(lambda: "Waiting for another writer" in caplog.text)
        assert rollback.result() == 1


def test_failed_first_load_leaves_the_store_to_a_concurrent_one(tmp_path):
    with StoreDirectory.open_or_create(path := tmp_path / "store") as good_directory:
        with pytest.raises(InputError), StoreDirectory.open_or_create(path):
            raise InputError("invalid")
        assert good_directory.read_current_id() == 0


def test_reader_finishes_and_then_deletes_the_purged_generation(desk_store, monkeypatch):
    monkeypatch.setattr(directory, "_READER_TIMEOUT_SECONDS", 0)
    with desk_store.directory.open_snapshot() as snapshot:
        desk_store.remove("T-1", purge=True)
        assert any(MARKER in str(quad) for quad in snapshot.rdf) and snapshot.path.exists()
    assert not snapshot.path.exists()


def test_purge_stops_running_query_and_next_query_is_answered(desk_store):
    patterns = " ".join(f"?s{index} ?p{index} ?o{index} ." for index in range(9))
    assert desk_store.query("ASK { ?s ?p ?o }")
    with ThreadPoolExecutor() as executor:
        query = executor.submit(desk_store.query, f"SELECT (COUNT(*) AS ?n) {{ {patterns} }}", timeout=60)
        time.sleep(0.3)
        desk_store.remove("T-1", purge=True)
        with pytest.raises(KgstoreError, match="purged"):
            query.result()
    assert len(desk_store.query("SELECT * { ?ticket a kg:Ticket }")) == 1
    assert find_marker_locations(desk_store, MARKER) == []


def test_killed_backup_leaves_nothing(desk_store, tmp_path):
    script = (
        "import os, sys; from kgstore import KGStore; from kgstore.store import backup;"
        "backup.sync_tree = lambda _: os.kill(os.getpid(), 9); KGStore(sys.argv[1]).backup(sys.argv[2])"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script, desk_store.path, tmp_path / "backups/new"], check=False
        ).returncode
        == -9
    )
    wait_until(lambda: not any((tmp_path / "backups").iterdir()))


@pytest.mark.parametrize(
    "statement",
    [
        "ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))(); time.sleep(30)",
        "exec('try: signal.raise_signal(signal.SIGINT)\\nfinally: raise SystemError')",
    ],
)
def test_interrupt_in_native_code_prints_one_line(statement):
    imports = "import ctypes, signal, time; from kgstore.cli import cli, main"
    script = f"{imports}\n@cli.command()\ndef run(): {statement}\nmain()"
    result = subprocess.run([sys.executable, "-c", script, "run"], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (1, "Aborted!\n")
