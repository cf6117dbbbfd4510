"""The archives in `tests/formats`: a small store of each format, with its source files and its expected content.

    PYTHONPATH=tests python -m support.formats

creates the archive of the current format. An existing archive is never overwritten.
"""

import json
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from kgstore import KGStore
from kgstore.store.layout import FORMAT_VERSION, LEDGER_FILE, ORIGINS_TOPIC
from support.commands import export_quads
from support.tree import ROOT

EXPECTATIONS_FILE = "held.json"
NOTES_TRIG = (
    '@prefix x: <http://example.org/notes#> . x:graph { x:a x:says "Grüße"@de ; x:weighs 2.5 ; x:has [ x:b x:c ] . }'
)
# For each collection, the sample files with the number of leading lines to take from each; None takes all.
SOURCE_LINE_COUNTS = {
    "models": {f"models/it-change/it-change-{name}.bpmn": None for name in ("brazil", "france", "italy", "spain")},
    "orders": {"orders/orders.csv": 200},
    "recordings": {"recordings/labelled.csv": 150, "recordings/new.csv": 12},
    "tickets": {"tickets/templates.csv": None, "tickets/tickets.csv": 90},
    "factory": {"factory/plant.ttl": None, "factory/alarms.csv": 100},
}
TICKET_CSV = b"id,summary\nnew,Cannot open the Purchasing folder\n"
TASK_INPUTS = {
    "activity": {"id": "d", "nodes": {"a": "Test change", "b": None}, "edges": [["a", "b"]], "target": "b"},
    "next-event": {"id": "c", "events": ["Enter order", "Check stock"]},
    "connector": b"case,activity,description\nr,Chat Click element,Tab Item 'Received' in Window 'Chat'\n",
    "complexity": TICKET_CSV,
    "template": TICKET_CSV,
    "similar": TICKET_CSV,
    "link": {"id": "q", "object": '"high"', "predicate": "http://example.org/factory/severity"},
}
# For each old format, the tasks whose models the migration cannot convert, and that are trained again instead.
RETRAINED_TASKS = {1: {"next-event", "connector", "complexity", "template", "similar", "link"}}


def get_stale_tasks(store):
    """Return the names of the tasks whose served model is stale."""
    return {task["task"] for task in store.info()["tasks"] if task["stale"]}


def get_archive_path(version):
    """Return the path of the archive of format `version`."""
    return ROOT / "tests" / "formats" / f"format-{version}.tar.xz"


def extract_archive(version, directory):
    """Extract the archive of format `version` into `directory`. Return its store, unopened, and its expectations."""
    with tarfile.open(get_archive_path(version)) as archive:
        archive.extractall(directory, filter="data")
    return KGStore(directory / "store"), json.loads((directory / EXPECTATIONS_FILE).read_text())


def predict_top_answers(store, tasks):
    """Return the value, the confidence and the evidence of the top prediction for the input of each of `tasks`."""
    predictions = {task: next(store.answers(task, TASK_INPUTS[task], top=1)).predictions[0] for task in tasks}
    return {task: [top.value, top.confidence, top.evidence.sentence] for task, top in predictions.items()}


def build_sample_store(directory):
    """Create `directory`/store, which uses every task and every kind of stored data, from `directory`/sources."""
    store, sources = KGStore(directory / "store"), directory / "sources"
    for collection, line_counts in SOURCE_LINE_COUNTS.items():
        (sources / collection).mkdir(parents=True)
        for name, line_count in line_counts.items():
            lines = (ROOT / "data" / name).read_bytes().splitlines(keepends=True)
            open_tickets = lines[-3:] if name == "tickets/tickets.csv" else []
            (sources / collection / Path(name).name).write_bytes(b"".join(lines[:line_count] + open_tickets))
        store.load(sources / collection, **({"pseudonymise": ["resource"]} if collection == "orders" else {}))
    (sources / "notes.trig").write_text(NOTES_TRIG, encoding="utf-8")
    store.load(sources / "notes.trig")
    store.remove("tickets/IT-1002", purge=True)
    store.discover("orders")
    store.train("link", method="transe", param=["dim=8", "epochs=3"])
    store.train("link", method="ranker")
    store.complete(top=2)
    store.reject(store.review("link", limit=1)[0]["prediction"])
    store.accept(store.review("template", limit=1)[0]["prediction"])
    store.complete(top=2)
    return store


def _delete_origins(store):
    """Delete the absolute paths that the sources were loaded from."""
    for ledger_path in store.path.glob(f"generations/*/{LEDGER_FILE}"):
        with closing(sqlite3.connect(ledger_path, autocommit=True)) as ledger:
            ledger.execute("DELETE FROM note WHERE topic = ?", [ORIGINS_TOPIC])
            ledger.execute("VACUUM")


def _anonymize_member(member):
    is_rocksdb_log = Path(member.name).name.startswith("LOG")  # it names this machine's directories
    return None if is_rocksdb_log else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    """Create the archive of the current format."""
    with tempfile.TemporaryDirectory() as scratch:
        directory, archive_path = Path(scratch) / "content", Path(scratch) / "archive"
        store = build_sample_store(directory)
        expectations = {
            "facts": sorted(export_quads(store)),
            "all": sorted(export_quads(store, predictions=True)),
            "counts": store.info()["counts"],
            "history": store.history(),
            "decisions": store.decisions(),
            "answers": predict_top_answers(store, TASK_INPUTS),
        }
        (directory / EXPECTATIONS_FILE).write_text(json.dumps(expectations))
        _delete_origins(store)
        with tarfile.open(archive_path, "w:xz") as archive:
            archive.add(directory, ".", filter=_anonymize_member)
        with get_archive_path(FORMAT_VERSION).open("xb") as output, archive_path.open("rb") as content:
            shutil.copyfileobj(content, output)


if __name__ == "__main__":
    main()
