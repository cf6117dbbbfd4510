"""Install kgstore as users do, in a new environment outside the checkout. These tests need a package index."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
import requests

from kgstore.completion.registry import TASKS
from support.tree import ROOT


def run_command(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class UserEnvironment:
    """A new virtual environment, with its own home directory and working directory."""

    def __init__(self, root):
        self.root = root
        self.bin = root / "env" / "bin"
        for name in ("home", "work"):
            (root / name).mkdir()
        run_command(sys.executable, "-m", "venv", root / "env")
        self.subprocess_options = {
            "cwd": root / "work",
            "env": {"PATH": os.environ["PATH"], "HOME": str(root / "home")},
        }

    def install(self, *requirements):
        run_command(
            self.bin / "pip", "install", "--no-compile", "--constraint", ROOT / "requirements-dev.lock", *requirements
        )

    def run_kgstore(self, *arguments):
        return run_command(self.bin / "kgstore", *arguments, **self.subprocess_options)

    def list_files(self):
        """Return each path with its modification time, except bytecode, which Python writes at first use."""
        paths = (path for path in self.root.rglob("*") if "__pycache__" not in path.parts)
        return {(str(path.relative_to(self.root)), path.is_file() and path.stat().st_mtime_ns) for path in paths}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    tracked = run_command("git", "ls-files", "-z", cwd=ROOT).split("\0")[:-1]
    for name in tracked:  # a copy, since setuptools builds in the source directory and reuses what it finds there
        (directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / "source" / name, follow_symlinks=False)
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", directory, directory / "source")
    return next(directory.glob("kgstore-*.whl"))


@pytest.fixture(scope="module")
def user_environment(tmp_path_factory, wheel):
    user_environment = UserEnvironment(tmp_path_factory.mktemp("machine"))
    user_environment.install(wheel)
    yield user_environment
    shutil.rmtree(user_environment.root)


def parse_demo_tasks(output):
    return set(re.findall(r"^([\w-]+): for ", output, re.MULTILINE))


def test_wheel_contains_exactly_the_package_files(wheel):
    tracked = run_command("git", "ls-files", "kgstore", "server", "ontology", "queries", "data", cwd=ROOT).splitlines()
    expected_files = {f"kgstore/{name.removeprefix('kgstore/')}" for name in tracked if not (ROOT / name).is_symlink()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected_files


def test_plain_install_excludes_extras(user_environment):
    installed = set(re.findall(r"^[\w.-]+", run_command(user_environment.bin / "pip", "freeze").lower(), re.MULTILINE))
    assert "pyoxigraph" in installed
    assert not installed & {"torch", "pykeen", "distributed"}


def test_demo_from_wheel_writes_only_to_store_and_cache(user_environment):
    before = user_environment.list_files()
    assert parse_demo_tasks(user_environment.run_kgstore("demo", "--no-serve", "--store", "store")) == set(TASKS)
    assert "conforms" in user_environment.run_kgstore("validate", "--reason", "--store", "store")
    assert "confidence" in user_environment.run_kgstore("query", "recommendations", "--store", "store")
    command = [user_environment.bin / "kgstore", "serve", "--port", "0", "--store", "store"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **user_environment.subprocess_options) as server:
        try:
            address = next(match[1] for line in server.stderr if (match := re.search(r" at (http://\S+/) ", line)))
            for path in ("", "static/pages.css", "sparql?query=ASK{}"):
                assert requests.get(address + path, timeout=60).status_code == 200
        finally:
            server.terminate()
    written = {name for name, _ in user_environment.list_files() ^ before}
    assert {name for name in written if not name.startswith(("work/store", "home/.cache/kgstore"))} == {"home/.cache"}


def test_make_rejects_old_python_in_one_line(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements-dev.lock"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 14, 0)")
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(tmp_path)}
    command = ["make", "demo", f"PYTHON={sys.executable}"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    (line,) = (result.stdout + result.stderr).splitlines()
    assert result.returncode and "kgstore needs Python 3.15 or later" in line
    assert not (tmp_path / ".venv").exists()


def test_demo_runs_from_git_url(user_environment):
    run_command(user_environment.bin / "pip", "uninstall", "--yes", "kgstore")
    user_environment.install(f"git+{ROOT.as_uri()}")
    assert parse_demo_tasks(user_environment.run_kgstore("demo", "--no-serve")) == set(TASKS)
    assert list((user_environment.root / "home" / ".cache" / "kgstore" / "tmp").iterdir()) == []
