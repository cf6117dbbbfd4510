"""The cache directory: the commands' temporary files, and compiled kernels."""

import subprocess
import sys

import pytest

from support.commands import KGSTORE_COMMAND, build_chain_graph, run_kgstore, write_json_lines
from support.server import wait_until


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """The directory for the temporary files of the test's commands. It does not exist yet."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TMPDIR", raising=False)
    return tmp_path / "cache" / "kgstore" / "tmp"


def test_temporary_files_are_deleted_only_after_their_process_has_died(temporary_directory, store):
    command = [*KGSTORE_COMMAND, "load", "-", "--name", "waiting", "--dry-run", "--store", store.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as blocked_process:
        try:
            wait_until(lambda: list(temporary_directory.glob("*/CURRENT")))
            run_kgstore("--version")
            assert list(temporary_directory.glob("*/CURRENT"))
            assert temporary_directory.stat().st_mode & 0o077 == 0
        finally:
            blocked_process.kill()
    run_kgstore("--version")
    assert list(temporary_directory.iterdir()) == []


def test_command_runs_when_cache_directory_cannot_be_created(temporary_directory, store, tmp_path):
    (tmp_path / "cache").write_text("a file")
    models = write_json_lines(tmp_path / "models.jsonl", build_chain_graph("m", "Receive order", "Send invoice"))
    assert "1 added" in run_kgstore("load", models, "--dry-run", store=store).stdout


def test_kernel_runs_without_a_writable_cache(tmp_path):
    (tmp_path / "__pycache__").touch()  # unlike permissions, a file at a directory's path also stops root
    script = tmp_path / "script.py"
    script.write_text("from kgstore.runtime.kernels import compile_kernel\nprint(compile_kernel(lambda: 7)())")
    environment = {"XDG_CACHE_HOME": str(tmp_path / "__pycache__"), "HOME": str(tmp_path / "__pycache__")}
    environment["PYTHONPATH"] = ":".join(sys.path)
    result = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert result.stdout == "7\n" and "Set XDG_CACHE_HOME" in result.stderr
