"""Tasks and methods from other packages, used through the CLI."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cases import format_log_csv, load_log
from support.commands import run_kgstore

ASSETS = """@prefix : <urn:example:> .
:a1 a :Asset ; :owner :ann . :a2 a :Asset ; :owner :ann . :a3 a :Asset ; :owner :ann . :a4 a :Asset ; :owner :bob .
:a5 a :Asset ."""


@pytest.fixture(scope="module")
def plugin_directory(tmp_path_factory):
    """A directory in which pip installed `plugin_package`."""
    directory = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("plugin_package"), directory / "source")  # a build writes there
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet", "--target", directory / "site"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return directory / "site"


@pytest.fixture
def installed_plugin(plugin_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(plugin_directory), prepend=os.pathsep)


@pytest.fixture
def declare_entry_point(tmp_path, monkeypatch):
    """A function that installs a package with only one entry point and a module `broken` that fails to import."""

    def install_package(group, entry_point):
        metadata = tmp_path / "site" / "broken-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[{group}]\n{entry_point}\n")
        (metadata.parent / "broken.py").write_text("raise RuntimeError('no licence file')")
        monkeypatch.setenv("PYTHONPATH", str(metadata.parent), prepend=os.pathsep)

    return install_package


def load_assets(store, turtle=ASSETS):
    path = store.path.with_name("assets.ttl")
    path.write_text(turtle)
    store.load(path)


def predict_values(store, task, content):
    output = run_kgstore("predict", task, "-", "--format", "jsonl", store=store, input=content).stdout
    return [prediction["value"] for prediction in json.loads(output)["predictions"]]


def test_help_lists_plugins_without_importing_their_implementations(installed_plugin):
    help_text = run_kgstore("train", "--help").stdout
    assert "owner: the owner of an asset" in help_text
    assert "ranker, rules, most-frequent" in help_text
    assert "--min-assets" in help_text
    script = (
        "import sys, kgstore.cli; from kgstore.completion.registry import TASKS; TASKS['owner']; print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert {"example_plugin", "example_plugin.methods", "example_plugin.task", "numpy"} & {*modules} == {
        "example_plugin"
    }


def test_plugin_can_be_imported_before_kgstore(installed_plugin):
    script = "import example_plugin; from kgstore.completion.registry import TASKS; assert 'owner' in TASKS"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_plugin_method_serves_builtin_task_until_it_is_uninstalled(installed_plugin, store, monkeypatch):
    load_log(store, ["abb", "abb", "ac"])
    run_kgstore("train", "next-event", "--method", "most-frequent", store=store)
    assert predict_values(store, "next-event", format_log_csv(["a"])) == ["b", "a", "c"]

    monkeypatch.undo()
    result = run_kgstore("predict", "next-event", "-", store=store, input=format_log_csv(["a"]), expect_success=False)
    assert "has no method 'most-frequent'" in result.stderr and "plug-in" in result.stderr


def test_plugin_task_completes_predicts_evaluates_and_answers_sparql(installed_plugin, store):
    load_assets(store)
    run_kgstore("complete", "owner", store=store)
    records = store.explain("urn:example:a5")
    assert [(record["object"], record["confidence"]) for record in records] == [
        ("urn:example:ann", 0.75),
        ("urn:example:bob", 0.25),
    ]
    query = "SELECT (kgf:confidence(<urn:example:a5>, <urn:example:owner>, <urn:example:bob>) AS ?confidence) {}"
    assert "0.25" in run_kgstore("query", query, store=store).stdout
    (metrics,) = json.loads(run_kgstore("evaluate", "owner", "--format", "json", store=store).stdout)
    assert (metrics["method"], metrics["hits@1"]) == ("most-frequent", 1)
    run_kgstore("train", "owner", "--min-assets", 2, store=store)
    assert predict_values(store, "owner", "urn:example:new") == ["urn:example:ann"]


def test_store_stays_usable_after_its_plugin_task_is_uninstalled(installed_plugin, store, monkeypatch):
    load_assets(store)
    run_kgstore("complete", "owner", store=store)
    monkeypatch.undo()
    message = run_kgstore("complete", "owner", store=store, expect_success=False).stderr
    assert "no task 'owner'" in message and "plug-in" in message
    assert len(store.explain("urn:example:a5")) == 2
    load_assets(store, ASSETS + " :a5 :owner :ann .")
    assert [record["object"] for record in store.explain("urn:example:a5")] == ["urn:example:bob"]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("broken:Method", "RuntimeError: no licence file"),
        ("absent:Method", "No module named 'absent'"),
        ("json:loads", "'json:loads' is not a subclass of Method"),
    ],
)
def test_broken_method_fails_when_it_is_used(declare_entry_point, store, reference, message):
    declare_entry_point("kgstore.methods", f"next-event.broken = {reference}")
    load_log(store, ["ab"])
    assert run_kgstore("info", store=store).stderr == ""
    error = run_kgstore("train", "next-event", "--method", "broken", store=store, expect_success=False).stderr
    assert "Cannot load the method next-event.broken" in error and message in error


@pytest.mark.parametrize(
    ("group", "entry_point", "message"),
    [
        ("kgstore.tasks", "weather = broken:SPEC", "RuntimeError: no licence file"),
        ("kgstore.tasks", "weather = json:loads", "must be a TaskSpec named 'weather'"),
        ("kgstore.tasks", "link = broken:SPEC", "The task link is already registered"),
        ("kgstore.methods", "weather.guess = broken:Method", "must be TASK.METHOD"),
        ("kgstore.methods", "link.rules = broken:Method", "already has a method 'rules'"),
    ],
)
def test_invalid_entry_point_is_skipped_with_a_warning(declare_entry_point, group, entry_point, message):
    declare_entry_point(group, entry_point)
    result = run_kgstore("train", "--help")
    assert f"Ignoring the plug-in entry point {entry_point.split()[0]!r}" in result.stderr and message in result.stderr
    assert "next-event" in result.stdout and "weather" not in result.stdout
