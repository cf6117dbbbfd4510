"""Fast commands do not import slow libraries."""

import os
import re
import subprocess

import pytest

from support.commands import KGSTORE_COMMAND
from support.server import create_tiny_store

SLOW_LIBRARIES = {
    *("flask", "lightgbm", "lxml", "numba", "numpy", "owlready2"),
    *("pandas", "pm4py", "rdflib", "scipy", "torch"),
}


@pytest.mark.parametrize("arguments", [["--help"], ["query", "SELECT * { ?s ?p ?o } LIMIT 1"]])
def test_command_and_its_worker_import_no_slow_library(store, arguments):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "KGSTORE_STORE": str(create_tiny_store(store).path)}
    result = subprocess.run([*KGSTORE_COMMAND, *arguments], env=environment, capture_output=True, text=True, check=True)
    imported_packages = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "pyoxigraph" in imported_packages
    assert imported_packages & SLOW_LIBRARIES == set()
