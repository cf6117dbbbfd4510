"""Helpers that run the CLI in a subprocess, build small inputs, and read a store's content."""

import io
import json
import subprocess
import sys
from itertools import pairwise

KGSTORE_COMMAND = [sys.executable, "-m", "kgstore"]


def run_kgstore(*arguments, store=None, input=None, expect_success=True):
    """Run `kgstore` with `arguments` on `store`, and assert that it ends as expected and without a traceback."""
    command = [*KGSTORE_COMMAND, *map(str, arguments), *(["--store", str(store.path)] if store else [])]
    result = subprocess.run(command, input=input, capture_output=True, text=True, timeout=300)
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == expect_success, result.stderr
    return result


def export_quads(store, predictions=False):
    """Return the facts of `store`, and optionally its `predictions`, as a set of N-Quads lines."""
    output = io.BytesIO()
    store.export(output, predictions=predictions)
    return set(output.getvalue().decode().split("\n")) - {""}


def build_chain_graph(model_id, *names):
    """Build a process graph whose nodes n0, n1, ... have `names` (None for unnamed) and follow one another."""
    nodes = {f"n{index}": name for index, name in enumerate(names)}
    return {"id": model_id, "nodes": nodes, "edges": [list(edge) for edge in pairwise(nodes)]}


def write_json_lines(path, *records):
    """Write `records` to `path` as JSON Lines, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
