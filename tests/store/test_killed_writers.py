"""Whenever a writer is killed, the store holds exactly the old or the new content."""

import random
import re
import subprocess
import time

import pytest

from kgstore import KGStore
from support.commands import KGSTORE_COMMAND, export_quads, run_kgstore


def export_normalized_quads(store):
    """Export the quads without the IRIs and start times of runs, which differ between equal runs."""
    return {
        re.sub(r"run/[^>]*", "run", line)
        for line in export_quads(store, predictions=True)
        if "startedAtTime" not in line
    }


def start_write(store, command):
    """Start `command`, and return its process once it has begun its next generation, or has ended."""
    old_paths = set(store.directory.generations_path.iterdir())
    process = subprocess.Popen([*KGSTORE_COMMAND, *map(str, command), "--store", store.path], stderr=subprocess.DEVNULL)
    while process.poll() is None and set(store.directory.generations_path.iterdir()) <= old_paths:
        time.sleep(0.001)
    return process


@pytest.mark.parametrize("action", ["load", "complete"])
def test_killed_writer_leaves_old_or_new_content(action, sample_data, tmp_path):
    source_store = KGStore(tmp_path / "origin")
    source_store.load(sample_data / "models" / "purchasing")
    source_store.complete("activity", method="rules", top=3)
    command = ["load", sample_data / "models", "--name", "all"] if action == "load" else ["complete", "activity"]
    reference_store = KGStore(tmp_path / "finished").restore(source_store.path)
    process = start_write(reference_store, command)
    start_time = time.monotonic()
    while (
        reference_store.directory.read_current_id() == source_store.directory.read_current_id()
        and process.poll() is None
    ):
        time.sleep(0.001)
    write_seconds = time.monotonic() - start_time
    assert process.wait() == 0
    old_quads, new_quads = export_normalized_quads(source_store), export_normalized_quads(reference_store)
    assert old_quads != new_quads

    rng = random.Random(7)
    interrupted_stores = []
    for attempt in range(6):
        store = KGStore(tmp_path / f"attempt{attempt}").restore(source_store.path)
        process = start_write(store, command)
        time.sleep(attempt and rng.uniform(0, 1.2 * write_seconds))
        process.kill()
        process.wait()
        actual_quads = export_normalized_quads(store)
        assert actual_quads in (old_quads, new_quads)
        interrupted_stores += [store] * (actual_quads == old_quads)

    run_kgstore(*command, store=interrupted_stores[-1])
    assert export_normalized_quads(interrupted_stores[-1]) == new_quads
    assert all(path.name.isdigit() for path in interrupted_stores[-1].directory.generations_path.iterdir())
